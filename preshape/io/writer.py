"""Atomic writers for specimens, tables and meshes."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.io import metadata
from preshape.io.atomic import atomic_write
from preshape.io.context import MISSING_CODES, prefix_errors
from preshape.io.dataset import Dataset
from preshape.io.formats.registry import MESH_SUFFIXES
from preshape.io.tables.layout import GROUP_HEADINGS
from preshape.io.tables.table import escape_cell, normalize_heading
from preshape.io.text import format_rows

FilePath = str | os.PathLike[str]


def write(
    path: FilePath,
    data: Dataset | Sequence[np.ndarray] | np.ndarray,
    names: Sequence[Any] | np.ndarray | None = None,
    groups: Sequence[Any] | np.ndarray | None = None,
    overwrite: bool = False,
) -> None:
    """Write specimens at full precision as TPS, or as a long table ``specimen, group, point, x, y[, z]``.

    Args:
        path: A path that ends in ``.tps``, ``.csv`` or ``.tsv``.
        data: A ``Dataset``, or an ``(n_points, dims)`` array for each specimen. A dataset's kind, curves, point
            labels and ``sizes_known`` are stored; a table also stores its covariates.
        names: ``(n_specimens,)`` names; by default the dataset's, or 1, 2, 3 and so on.
        groups: ``(n_specimens,)`` labels; by default the dataset's.
        overwrite: Whether an existing file may be replaced.
    """
    suffix = _check_suffix(path, (".tps", ".csv", ".tsv"))
    with prefix_errors(path):
        dataset = _validate_dataset(data, names, groups)
        if suffix == ".tps" and not isinstance(data, Dataset) and len(set(map(len, dataset.points))) == 1:
            dataset.kind = "landmarks"
        text = _format_tps(dataset) if suffix == ".tps" else _format_table(_build_long_table(dataset), suffix)
    _write_text(path, text, overwrite)


def write_table(path: FilePath, table: pd.DataFrame, overwrite: bool = False) -> None:
    """Write a table, with an apostrophe before text that a spreadsheet would evaluate, such as ``=1+1``.

    Args:
        path: A path that ends in ``.csv`` or ``.tsv``.
        table: The table. Its index is written too, unless it is an unnamed integer index.
        overwrite: Whether an existing file may be replaced.
    """
    if table.index.names != [None] or not pd.api.types.is_integer_dtype(table.index):
        table = table.reset_index(allow_duplicates=True)
    _write_text(path, _format_table(table, _check_suffix(path, (".csv", ".tsv"))), overwrite)


def write_mesh(path: FilePath, vertices: Any, faces: Any = None, values: Any = None, overwrite: bool = False) -> None:
    """Write a triangle mesh, or a point cloud if ``faces`` is None.

    Args:
        path: A path that ends in ``.ply``, ``.vtk``, ``.obj``, ``.off`` or ``.stl``.
        vertices: ``(n_vertices, 3)`` positions.
        faces: ``(n_faces, 3)`` vertex indices.
        values: ``(n_vertices,)`` scalars, such as a difference between groups. PLY stores the scalars and their
            colors, VTK the scalars, and OBJ and OFF the colors: blue to red around zero if both signs occur.
        overwrite: Whether an existing file may be replaced.
    """
    from preshape.io.formats.meshes.encoders import encode_mesh

    suffix = _check_suffix(path, MESH_SUFFIXES)
    with prefix_errors(path):
        text = encode_mesh(suffix, vertices, faces, values)
    _write_text(path, text, overwrite)


def _check_suffix(path: FilePath, suffixes: Sequence[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in suffixes:
        raise InputError(f"{path}: the path must end in {' or '.join(suffixes)}.")
    return suffix


def _write_text(path: FilePath, text: str, overwrite: bool) -> None:
    with atomic_write(path, overwrite) as temporary_path:
        temporary_path.write_text(text, "utf-8", "backslashreplace", newline="")


def _validate_dataset(data: Any, names: Any, groups: Any) -> Dataset:
    try:
        points = [np.asarray(shape, dtype=float) for shape in data]
    except TypeError, ValueError:
        raise InputError("data must be a Dataset or an array of points for each specimen.") from None
    if {shape.shape[1:] for shape in points} not in ({(2,)}, {(3,)}):
        raise InputError("all specimens must be (n_points, 2) or all (n_points, 3) arrays; write one as [shape].")
    dataset = data if isinstance(data, Dataset) else Dataset(points, [str(i + 1) for i in range(len(points))])
    names = [str(name) for name in (dataset.names if names is None else names)]
    groups = dataset.groups if groups is None else groups
    groups = None if groups is None else np.array([str(group) for group in groups])
    for parameter, labels in (("names", names), ("groups", groups)):
        if labels is not None and (len(labels) != len(points) or not all(label.strip() for label in labels)):
            raise InputError(f"{parameter} must be one non-empty label for each of the {len(points)} specimens.")
    for name, shape in zip(names, points, strict=True):
        if not len(shape) or np.isinf(shape).any():
            raise InputError(f"specimen {name!r} has no points or infinite coordinates.")
        if dataset.point_labels is not None and len(dataset.point_labels) != len(shape):
            raise InputError(f"specimen {name!r} has {len(shape)} points but {len(dataset.point_labels)} point_labels.")
    kind = "cloud" if dataset.kind == "surface" else dataset.kind  # faces are not written
    return replace(dataset, points=points, names=names, groups=groups, kind=kind)


def _split_curves(data: Dataset, index: int) -> tuple[np.ndarray, list[np.ndarray], str]:
    """A specimen's points that are on no curve, its curves, and the ``curves=`` of ``read`` that restores both."""
    points, curves = data.points[index], data.curves[index] if data.curves else []
    count = sum(map(len, curves))
    if count and np.array_equal(points[-count:], np.concatenate(curves), equal_nan=True):
        return points[:-count], curves, "append" if count < len(points) else "only"
    return points, curves, "keep"


def _build_metadata(data: Dataset, implied_kind: str | None) -> dict[str, Any]:
    """The attributes that differ from what ``read`` infers, if it infers ``implied_kind``."""
    attributes = {} if data.kind == implied_kind else {"shape_kind": data.kind or metadata.UNSPECIFIED_KIND}
    return attributes if data.sizes_known else attributes | {"shape_unit": metadata.UNKNOWN_UNIT}


def _has_missing_code(points: np.ndarray) -> bool:
    """Whether a real point has the coordinates of a missing-value code."""
    return bool((np.isin(points[:, 0], (-1, *MISSING_CODES)) & (points == points[:, :1]).all(axis=1)).any())


def _format_tps(data: Dataset) -> str:
    lines = []
    for index, (name, points) in enumerate(zip(data.names, data.points, strict=True)):
        labels = {"ID": name} if data.groups is None else {"ID": name, "GROUP": str(data.groups[index])}
        for label in labels.values():
            if "\n" in label or "\r" in label or label.endswith((",", ";")):
                raise InputError(f"TPS cannot store the label {label!r}; write a .csv file.")
        landmarks, curves, mode = _split_curves(data, index)
        if is_outline := data.kind == "closed" and not curves:
            landmarks, curves = points[:0], [points]
        attributes = _build_metadata(data, "closed" if is_outline else "landmarks" if len(landmarks) else "")
        if mode != "keep":
            attributes["shape_curves"] = mode
        if data.point_labels and len(landmarks):
            attributes["point_labels"] = data.point_labels[: len(landmarks)]
        lines += [f"{'LM3' if points.shape[1] == 3 else 'LM'}={len(landmarks)}", *format_rows(landmarks)]
        lines += [f"{'OUTLINES' if is_outline else 'CURVES'}={len(curves)}"] * bool(curves)
        for curve in curves:
            lines += [f"POINTS={len(curve)}", *format_rows(curve)]
        lines += [f"{key}={label}" for key, label in labels.items()]
        if attributes:
            lines.append(f"COMMENT={metadata.COMMENT_PREFIX}{json.dumps(attributes)}")
        if any(map(_has_missing_code, (points, *curves))):
            lines.append(f"COMMENT={metadata.NO_MISSING_CODES_COMMENT}")
    return "\n".join([*lines, ""])


def _build_long_table(data: Dataset) -> pd.DataFrame:
    blocks, point_labels, modes = [], list[Any](), []
    for index in range(len(data)):
        landmarks, curves, mode = _split_curves(data, index)
        blocks.append(np.concatenate([landmarks, *curves]))
        modes.append(mode)
        point_labels += (data.point_labels or range(1, len(landmarks) + 1))[: len(landmarks)]
        point_labels += metadata.build_curve_labels(curves)
    points, counts = np.concatenate(blocks), list(map(len, blocks))
    indices = np.repeat(np.arange(len(data)), counts)
    columns: dict[str, Any] = {"specimen": np.array(data.names, dtype=object)[indices]}
    if data.groups is not None:
        columns["group"] = data.groups[indices]
    columns |= {"point": point_labels, **dict(zip("xyz", points.T, strict=False))}
    # Without a stated kind, a short specimen could be read as one that lacks its last landmarks.
    columns |= _build_metadata(data, None if len(set(counts)) == 1 else "")
    if data.curves:
        columns["shape_curves"] = np.array(modes)[indices]
    if _has_missing_code(points):
        columns["shape_missing_codes"] = "off"
    for name, values in data.covariates.items():
        is_reserved = normalize_heading(str(name)) in ("specimen", "point", "x", "y", "z", *GROUP_HEADINGS)
        columns[f"{name} (covariate)" if is_reserved else str(name)] = values.to_numpy()[indices]
    return pd.DataFrame(columns)


def _format_table(table: pd.DataFrame, suffix: str) -> str:
    table = table.rename(columns=escape_cell)
    for index, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            table.isetitem(index, column.astype(object).map(escape_cell))
    text = table.to_csv(sep="\t" if suffix == ".tsv" else ",", index=False, lineterminator="\r\n")
    return text if text.isascii() else f"\ufeff{text}"  # Excel needs the byte-order mark to decode UTF-8
