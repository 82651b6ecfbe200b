"""Validation of specimens and labels, with errors that name the specimen."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.io import Dataset

# Points closer than this fraction of their magnitude differ only by rounding.
_RELATIVE_TOLERANCE = 1e-13


def build_input_error(data: Dataset, message: str, index: int | None = None) -> InputError:
    """An error that names the file and the specimen."""
    source = f"{data.source}: " if data.source else ""
    return InputError(source + (message if index is None else f"specimen {data.names[index]!r} {message}"))


def to_dataset(X: Any) -> Dataset:
    """A `Dataset` of float ``(points, dims)`` arrays from a dataset, a list of arrays or one array.

    A row of an ``(n, d)`` array is a specimen of one point. A mesh may be given as ``(vertices, faces)``. Masked
    values count as missing.
    """
    if type(X) is np.ndarray and X.ndim == 3 and X.dtype == float and X.size and not np.isinf(X).any():
        return Dataset(list(X), [str(i) for i in range(len(X))])  # fast path: no per-specimen checks
    if isinstance(X, Dataset):
        data = X
    elif isinstance(X, str | bytes) or not hasattr(X, "__len__") or getattr(X, "ndim", 1) == 0:
        raise InputError(f"expected specimens, not {type(X).__name__}; to use a file, pass preshape.read(path)")
    else:
        items = list(X.to_numpy() if isinstance(X, pd.DataFrame) else X)
        are_meshes = bool(items) and all(isinstance(x, tuple) and len(x) == 2 and np.ndim(x[0]) == 2 for x in items)
        data = Dataset([x[0] for x in items] if are_meshes else items, [str(i) for i in range(len(items))])
        if are_meshes:
            data = replace(data, faces=[np.asarray(x[1]) for x in items], kind="surface")
    if len(data) == 0:
        raise build_input_error(data, "there are no specimens")
    points = [_convert_points(data, index) for index in range(len(data))]
    for index, x in enumerate(points):
        if x.shape[1] != points[0].shape[1]:
            first = f"specimen {data.names[0]!r} has {points[0].shape[1]}"
            raise build_input_error(data, f"has {x.shape[1]} coordinates per point, but {first}", index)
    if np.isinf(np.concatenate(points)).any():
        index = next(index for index, x in enumerate(points) if np.isinf(x).any())
        point = np.isinf(points[index]).any(axis=1).argmax() + 1
        raise build_input_error(data, f"has an infinite coordinate at point {point}", index)
    return replace(data, points=points)


def _convert_points(data: Dataset, index: int) -> np.ndarray:
    try:
        x = np.asanyarray(data.points[index])
        if x.dtype.kind == "c":
            raise TypeError
        x = np.asarray(np.ma.filled(x.astype(float, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise build_input_error(data, "is not an array of real numbers", index) from error
    if x.ndim not in (1, 2) or x.size == 0:
        raise build_input_error(data, f"has shape {x.shape}; expected (points, dimensions)", index)
    return x if x.ndim == 2 else x[None]


def validate_shapes(data: Dataset, min_points: int = 3, allow_missing: bool = False) -> None:
    """Raise `InputError` for a specimen that is not 2D or 3D, or has too few points, missing points or zero size."""
    lengths, dims = np.array([len(x) for x in data.points]), data.points[0].shape[1]
    if lengths.min() == 1:
        index = int(lengths.argmin())
        raise build_input_error(data, "is a single point; give one (points, dimensions) array per specimen", index)
    if dims not in (2, 3):
        raise build_input_error(data, f"has {dims} coordinates per point; shapes need 2 or 3", 0)
    coordinates, starts = np.concatenate(data.points).T.copy(), lengths.cumsum() - lengths
    is_missing = np.isnan(coordinates).any(axis=0)
    n_observed = lengths - np.add.reduceat(is_missing, starts)
    if is_missing.any() and not allow_missing:
        index = int(np.argmax(n_observed < lengths))
        remedy = 'only HierarchicalShapeModel(kind="landmarks") imputes missing points'
        point = is_missing.argmax() - starts[index] + 1
        raise build_input_error(data, f"has a missing (NaN) coordinate at point {point}; {remedy}", index)
    if n_observed.min() < min_points:
        index = int(np.argmax(n_observed < min_points))
        raise build_input_error(data, f"has too few points: {n_observed[index]}; the minimum is {min_points}", index)
    coordinates[:, is_missing] = np.nan
    low, high = (extreme.reduceat(coordinates, starts, axis=1) for extreme in (np.fmin, np.fmax))
    is_degenerate = (high - low).max(axis=0) <= _RELATIVE_TOLERANCE * np.maximum(high, -low).max(axis=0)
    if is_degenerate.any():
        raise build_input_error(data, "has zero size: all its points coincide", int(is_degenerate.argmax()))


def stack_landmarks(data: Dataset, allow_missing: bool = False) -> np.ndarray:
    """``(n, points, dims)`` landmarks; every specimen must have the same number."""
    validate_shapes(data, allow_missing=allow_missing)
    counts = np.array([len(x) for x in data.points])
    modal_count = np.bincount(counts).argmax()
    if (counts != modal_count).any():
        index = int(np.argmax(counts != modal_count))
        raise build_input_error(data, f"has {counts[index]} landmarks, but most have {modal_count}", index)
    return np.array(data.points)


def encode_labels(data: Dataset, y: Any = None, what: str = "group") -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels and each specimen's index among them; ``y`` defaults to the dataset's groups."""
    labels = data.groups if y is None else y
    if labels is None:
        raise build_input_error(data, "this needs groups: pass labels, or read a file that has a group column")
    values = np.asarray(labels, dtype=object)
    if values.shape != (len(data),):
        count = len(values) if values.ndim == 1 else f"an array of shape {values.shape} as"
        raise build_input_error(data, f"there are {count} {what} labels for {len(data)} specimens")
    is_missing = pd.isna(values) | (values.astype(str) == "")
    if is_missing.any():
        raise build_input_error(data, f"has no {what} label", int(is_missing.argmax()))
    return np.unique(np.array(values.tolist()), return_inverse=True)


def validate_group_sizes(data: Dataset, classes: np.ndarray, codes: np.ndarray) -> None:
    """Raise `InputError` unless there are two or more groups, each of at least two specimens."""
    if len(classes) < 2:
        raise build_input_error(data, f"a test needs two or more groups; every specimen is in {classes[0].item()!r}")
    counts = np.bincount(codes)
    if counts.min() < 2:
        smallest = int(counts.argmin())
        message = f"is alone in group {classes[smallest].item()!r}; a test needs two or more specimens per group"
        raise build_input_error(data, message, int(np.argmax(codes == smallest)))


def validate_count(name: str, value: Any, minimum: int) -> None:
    """Raise `InputError` unless the option ``name`` is an integer of at least ``minimum``."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < minimum:
        raise InputError(f"{name} must be an integer of at least {minimum}, not {value!r}")


def deduplicate_names(names: list[str]) -> list[str]:
    """``names`` with the suffixes `` (2)``, `` (3)``... on repeated ones."""
    counts = pd.Series(names).groupby(names).cumcount()
    return [f"{name} ({count + 1})" if count else name for name, count in zip(names, counts, strict=True)]


def format_names(names: list[str], mask: np.ndarray, max_count: int = 8) -> str:
    """The first ``max_count`` of the masked names, and the number of the others."""
    text = ", ".join(repr(names[index]) for index in np.flatnonzero(mask)[:max_count])
    return text + (f" and {mask.sum() - max_count} more" if mask.sum() > max_count else "")
