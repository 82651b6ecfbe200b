"""Tables of landmark indices: semilandmarks, wireframe links and bilateral pairs."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, format_items, prefix_errors
from preshape.io.formats.delimited import parse_grid
from preshape.io.formats.registry import WORKBOOK_SUFFIXES
from preshape.io.formats.workbook import read_sheets
from preshape.io.tables.table import Grid, normalize_heading, pad_row
from preshape.io.text import is_number, parse_number, read_text

type Indices = Int[np.ndarray, "rows columns"]

COLUMN_COUNTS = {"sliders": 3, "surface_sliders": 1, "links": 2, "landmark_pairs": 2}
_MAX_COLUMNS = 20
_SLIDER_HEADINGS = ["before", "slide", "after"]


def validate_indices(name: str, values: Any, point_count: int, origin: int = 0) -> Indices:
    """The zero-based table ``name`` from ``values``, whose first landmark is ``origin``.

    Raises:
        InputError: The table has the wrong width, or an index that is out of range or repeated where it may not be.
    """
    width, table = COLUMN_COUNTS[name], np.asarray(values)
    table = table[:, None] if table.ndim == 1 and width == 1 else table
    if table.ndim != 2 or table.shape[1] != width or table.dtype.kind not in "iuf":
        raise InputError(f"{name} must be numbers in {width} column{'s' * (width > 1)}, not of shape {table.shape}")
    if (is_invalid := ~np.isin(table, origin + np.arange(point_count))).any():
        raise InputError(
            f"{name} has {format_items(f'{x:g}' for x in np.unique(table[is_invalid]))}, first in row "
            f"{is_invalid.any(axis=1).argmax() + 1}, but the landmarks are {origin} to {point_count + origin - 1}"
        )
    table = table.astype(int)
    if (has_repeat := (np.diff(np.sort(table)) == 0).any(axis=1)).any():
        raise InputError(f"row {has_repeat.argmax() + 1} of {name} repeats a landmark: {table[has_repeat][0].tolist()}")
    unique = {"sliders": table[:, width // 2], "links": table[:0]}.get(name, table)
    if repeated := [index for index, count in Counter(unique.ravel().tolist()).items() if count > 1]:
        raise InputError(f"{name} lists the landmarks {format_items(repeated)} more than once")
    return table - origin


def read_indices(name: str, source: Any, point_count: int, labels: list[str] | None, context: ReadContext) -> Indices:
    """The table ``name`` from an array, which counts from 0, or a file, which counts from 1 or gives ``labels``."""
    if not isinstance(source, str | os.PathLike):
        return validate_indices(name, source, point_count)
    path, context = Path(source).expanduser(), replace(context, sheet=None, non_ascii_files=set())
    with prefix_errors(path):
        is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
        grid = next(iter(read_sheets(path, context).values())) if is_workbook else parse_grid(read_text(path, context))
        return validate_indices(name, _parse_indices(grid, COLUMN_COUNTS[name], labels or []), point_count, origin=1)


def _parse_indices(grid: Grid, width: int, labels: list[str]) -> np.ndarray:
    """The numeric columns below any title or header, without a leading column of row numbers."""
    numbers = {label: number for number, label in enumerate(labels, 1) if not is_number(label)}
    rows = [pad_row(row[:_MAX_COLUMNS], _MAX_COLUMNS) for row in grid.rows]
    values = pd.DataFrame([[numbers.get(cell) or parse_number(cell) for cell in row] for row in rows], dtype=float)
    has_nts_header = values.iloc[0].count() > max(values.iloc[1:].count(axis=1).max(), width)
    start = int(has_nts_header or values.notna().any(axis=1).argmax())
    table = values.iloc[start:].loc[:, lambda x: x.notna().mean() >= 0.5]
    if (is_invalid := table.isna().any(axis=1) | table.empty).any():
        index = is_invalid.idxmax()
        raise InputError(
            f"line {grid.line_numbers[index]}: {' '.join(grid.rows[index])[:60]!r} is not a row of landmarks"
        )
    if table.shape[1] == width + 1 and (np.diff(table.iloc[:, 0]) == 1).all():
        table = table.iloc[:, 1:]
    headings = [normalize_heading(cell) for cell in rows[start - 1]] if start else []
    if table.shape[1] == width and set(_SLIDER_HEADINGS) <= set(headings):
        return table.to_numpy()[:, np.argsort(np.argsort([headings.index(heading) for heading in _SLIDER_HEADINGS]))]
    return table.to_numpy()


def build_curve_sliders(specimens: list[Specimen]) -> Indices:
    """The sliders of curves that follow the landmarks in ``points``. The ends of each curve stay fixed."""
    lengths = [len(curve) for curve in specimens[0].curves]
    for specimen in specimens:
        if not specimen.curves or (actual := [len(curve) for curve in specimen.curves]) != lengths:
            found = f"has curves of {actual} points, not {lengths}" if specimen.curves else "has none"
            raise InputError(f"sliders='curves' needs the same curves on all specimens, and {specimen.name!r} {found}")
    ends = len(specimens[0].points) - sum(lengths) + np.cumsum(lengths)
    interiors = [np.arange(end - length + 1, end - 1) for end, length in zip(ends, lengths, strict=True)]
    return np.concatenate(interiors)[:, None] + [-1, 0, 1]
