"""The ``read`` pipeline: parse files, normalize specimens, join covariates and build a ``Dataset``."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from preshape.errors import DataWarning, InputError
from preshape.io import normalization
from preshape.io.context import ReadContext, format_items, prefix_errors
from preshape.io.curves import apply_curve_mode
from preshape.io.dataset import Dataset
from preshape.io.directory import read_directory
from preshape.io.formats.registry import read_file, strip_path
from preshape.io.landmark_tables import build_curve_sliders, read_indices
from preshape.io.metadata import apply_metadata
from preshape.io.phylogeny import Phylogeny
from preshape.io.point_labels import match_point_labels
from preshape.io.tables.fields import build_covariates, collect_fields, find_field, pop_groups
from preshape.io.tables.join import join_table
from preshape.io.tables.table import normalize_heading
from preshape.io.text import read_text

type IndexSource = str | os.PathLike[str] | Sequence[Any] | np.ndarray


def read(
    path: str | os.PathLike[str],
    *,
    groups: str | Sequence[Any] | np.ndarray | None = None,
    table: str | os.PathLike[str] | pd.DataFrame | None = None,
    id_column: str | None = None,
    pattern: str | None = None,
    curves: Literal["keep", "append", "only"] | None = None,
    missing: float | Sequence[float] | None = None,
    dims: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | Sequence[str] | None = None,
    foreground: Literal["dark", "light"] | int | None = None,
    table_encoding: str | None = None,
    match_points: Literal["label", "position"] | None = None,
    coordinate_order: Literal["xyxy", "xxyy"] | None = None,
    date_order: Literal["dmy", "mdy", "ymd"] | None = None,
    text_columns: str | Sequence[str] = (),
    sliders: IndexSource | None = None,
    surface_sliders: IndexSource | None = None,
    links: IndexSource | None = None,
    landmark_pairs: IndexSource | None = None,
    tree: str | os.PathLike[str] | None = None,
) -> Dataset:
    """Read specimens from a file, or from a directory in which each subdirectory is a group.

    Args:
        path: A landmark file, a table, a silhouette or a mesh, or a directory of one of these.
        groups: The heading of the group column, or ``(n_specimens,)`` labels. By default, a column named ``group``.
        table: A covariate table with one row for each ID.
        id_column: The column of specimen names, in the data or in ``table``; ``"image"`` for a TPS ``IMAGE=``.
        pattern: A glob that selects the files of a directory, such as ``"*.fcsv"``.
        curves: ``keep`` curves separate from the landmarks, ``append`` them to the landmarks, or use ``only`` them.
            By default ``keep``, or the mode that ``write`` stored.
        missing: Codes that mark a point as missing if all its coordinates equal one; ``()`` disables the defaults.
        dims: 2 or 3, for rows of coordinates whose file does not declare it.
        decimal: The decimal mark, ``"."`` or ``","``, for tables in which it is ambiguous.
        encoding: The encoding of text files that have no byte-order mark.
        sheet: The sheet or sheets of a workbook; by default all that have specimens in the same layout.
        foreground: ``dark``, ``light`` or the object's pixel value; by default, what differs from the image border.
        table_encoding: The encoding of ``table``, if it may differ from ``encoding``.
        match_points: ``label`` accepts labels that look like typos; ``position`` ignores labels and matches by row.
        coordinate_order: ``xyxy`` or ``xxyy`` (all x, then all y), for rows whose headings name no axes.
        date_order: The order of day, month and year, for dates such as 01/02/2024.
        text_columns: Columns to read as factors exactly as spelled: no numbers, missing markers or merged spellings.
        sliders: ``(before, slide, after)`` rows for semilandmarks on curves, or ``"curves"`` to append the file's own
            curves and slide all but their ends. This and the next three are a file, which counts landmarks from 1,
            or an array, which counts from 0.
        surface_sliders: The semilandmarks on a surface.
        links: The pairs of landmarks that plots join by lines.
        landmark_pairs: The ``(left, right)`` landmarks of a bilaterally symmetric structure.
        tree: A Newick or Nexus file, or its text, whose tips are the specimens' names, their groups or a covariate.

    Returns:
        A ``Dataset`` with one ``(n_points, dims)`` array for each specimen. Its ``notes`` list what was inferred;
        each inference that could change a result is also a ``DataWarning``.

    Raises:
        InputError: The data cannot be read; the message names the file, the location and the cause.
    """
    _check_choice("curves", curves, "keep", "append", "only")
    _check_choice("dims", dims, 2, 3)
    _check_choice("decimal", decimal, ".", ",")
    _check_choice("match_points", match_points, "label", "position")
    _check_choice("coordinate_order", coordinate_order, "xyxy", "xxyy")
    _check_choice("date_order", date_order, "dmy", "mdy", "ymd")
    is_pixel_value = isinstance(foreground, int | np.integer) and not isinstance(foreground, bool)
    if not is_pixel_value and foreground not in (None, "dark", "light"):
        raise InputError(f"foreground must be 'dark', 'light' or an integer label value, not {foreground!r}.")
    try:
        for name in (encoding, table_encoding or encoding):
            b" ".decode(name, "ignore")
        codes = None if missing is None else tuple(np.array(missing, dtype=float).ravel())
    except (LookupError, ValueError) as error:
        raise InputError(f"encoding=, table_encoding= or missing= is invalid: {error}.") from None
    context = ReadContext(
        id_column, dims, decimal, encoding, sheet, foreground, match_points, coordinate_order, date_order
    )
    context.text_columns += [text_columns] if isinstance(text_columns, str) else text_columns
    source = Path(path).expanduser()
    table_path = None if table is None or isinstance(table, pd.DataFrame) else Path(table).expanduser()
    is_directory = os.path.isdir(source)
    specimens = read_directory(source, pattern, table_path, context) if is_directory else read_file(source, context)

    with prefix_errors(source):
        specimens, groups = normalization.drop_summaries(specimens, groups, context)
        for specimen in specimens:
            apply_metadata(specimen)
        normalization.check_dims(specimens, context)
        normalization.mask_missing_points(specimens, codes, context)
        point_labels = match_point_labels(specimens, context)
        sizes_known = normalization.apply_scales(specimens, context)
        slides_curves = isinstance(sliders, str) and sliders == "curves"
        point_labels = apply_curve_mode(
            specimens, curves or ("append" if slides_curves else None), point_labels, context
        )
        sliders = build_curve_sliders(specimens) if slides_curves else sliders
        kind = normalization.infer_kind(specimens, context)
        normalization.check_point_counts(specimens, context)
        fields = collect_fields(specimens)
        names, id_heading = [specimen.name for specimen in specimens], specimens[0].id_column
        if id_column and (field := find_field(fields, [id_column])):
            names = [strip_path(cell) or name for cell, name in zip(fields.pop(field), names, strict=True)]
            id_heading = field
        elif id_column and table is None and not context.has_id_column:
            raise InputError(f"there is no column {id_column!r} for id_column=.")
    if table is not None:
        with prefix_errors(table_path or "table"):
            heading = join_table(names, fields, table_path or table, table_encoding, context)
        if not id_heading or (id_column and normalize_heading(heading or "") == normalize_heading(id_column)):
            id_heading = heading
    with prefix_errors(f"{source} with {table_path}" if table_path else source):
        labels, group_heading = pop_groups(names, fields, groups, context)
        covariates = build_covariates(fields, names, context)

    notes = []
    for message, files in context.files_by_note.items():
        notes.append(f"{format_items(dict.fromkeys(files), 3)}: {message}" if files else message)
        if message in context.warnings:
            warnings.warn(f"{source}: {notes[-1]}", DataWarning, stacklevel=2)
    faces = [specimen.faces for specimen in specimens if specimen.faces is not None]
    sources = {"sliders": sliders, "surface_sliders": surface_sliders, "links": links, "landmark_pairs": landmark_pairs}
    point_count = max(len(specimen.points) for specimen in specimens)
    tables: Any = {
        name: read_indices(name, x, point_count, point_labels, context) for name, x in sources.items() if x is not None
    }
    data = Dataset(
        points=[np.ascontiguousarray(specimen.points) for specimen in specimens],
        names=list(map(str, names)),
        groups=labels,
        covariates=covariates,
        curves=[specimen.curves for specimen in specimens] if any(specimen.curves for specimen in specimens) else None,
        faces=faces if len(faces) == len(specimens) else None,
        kind=kind,
        sizes_known=sizes_known,
        source=str(path),
        notes=notes,
        point_labels=point_labels,
        group_column=group_heading,
        id_column=id_heading,
        **tables,
    )
    if tree is not None:
        is_text = isinstance(tree, str) and tree.lstrip().upper().startswith(("(", "[", "#NEXUS"))
        with prefix_errors("tree" if is_text else tree):
            text = str(tree) if is_text else read_text(Path(tree).expanduser(), context)
            data.tree = Phylogeny.parse(text, data.get_label_columns())
    return data


def _check_choice(option: str, value: Any, *choices: Any) -> None:
    if value not in (None, *choices):
        raise InputError(f"{option} must be one of {(None, *choices)}, not {value!r}.")
