"""Inference of the dimension and axis order of coordinate rows whose headings name no axes."""

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext

_ORDERS = ("xyxy", "xxyy")
_SAMPLE_SIZE = 50

RowLayout = tuple[int, str]
"""The number of dimensions, and one of ``_ORDERS``."""


def unflatten_rows(rows: np.ndarray, context: ReadContext, order: str | None = None) -> np.ndarray:
    """``(n_specimens, n_points, dims)`` from one row per specimen; ``order`` is the format's own, if it defines one."""
    width = rows.shape[1]
    if not (layouts := _list_layouts(width, context, order)):
        raise InputError(f"{width} values per specimen do not form whole points with dims={context.dims or '2 or 3'}.")
    return reshape_rows(rows, layouts[0] if len(layouts) == 1 else _infer_layout(rows, layouts, context))


def reshape_rows(rows: np.ndarray, layout: RowLayout) -> np.ndarray:
    dims, order = layout
    return rows.reshape(len(rows), -1, dims) if order == "xyxy" else rows.reshape(len(rows), dims, -1).swapaxes(1, 2)


def _sample_rows(rows: np.ndarray) -> np.ndarray:
    """The first complete rows, scaled to a maximum of 1."""
    is_complete = ~np.isnan(rows).any(axis=1)
    sample = np.nan_to_num((rows[is_complete] if is_complete.any() else rows)[:_SAMPLE_SIZE])
    return sample / (np.abs(sample).max() or 1)


def _list_layouts(width: int, context: ReadContext, order: str | None = None) -> list[RowLayout]:
    order = context.coordinate_order or order
    return [
        (dims, candidate)
        for candidate in ([order] if order else _ORDERS)
        for dims in ([context.dims] if context.dims else (2, 3))
        if width % dims == 0
    ]


def _count_degrees_of_freedom(rows: np.ndarray) -> int:
    """What remains of the variation between ``rows`` after a 3D similarity transform of each."""
    return (len(rows) - 1) * (rows.shape[1] - 7)


def _select_superimposed(rows: np.ndarray, layouts: list[RowLayout]) -> list[RowLayout]:
    """The layouts that satisfy a superimposition's constraint to within rounding, or all if none does."""
    rows = rows[~np.isnan(rows).any(axis=1)][:_SAMPLE_SIZE]
    if not 0 < (scale := np.abs(rows).max(initial=0)) < 1e15:
        return layouts
    decimals = next((count for count in range(12) if (rows.round(count) == rows).all()), 12)
    resolution = 10.0**-decimals + 1e-12 * scale
    shapes = {layout: reshape_rows(rows, layout) for layout in layouts}
    centroids = {layout: shapes[layout].mean(axis=1) for layout in layouts}
    selected = [layout for layout in layouts if np.abs(centroids[layout]).max() <= resolution / 2]
    if not selected and len(rows) >= 3:
        # Bookstein coordinates fix two landmarks; other superimpositions may share a nonzero centroid.
        baselines = {layout: shape[0, ~np.ptp(shape, axis=0).any(axis=1)] for layout, shape in shapes.items()}
        selected = [layout for layout in layouts if len(baselines[layout]) >= 2]
        selected = [layout for layout in selected if not np.ptp(baselines[layout][:, 1])] or selected
        ranges = {layout: np.ptp(centroids[layout], axis=0).max() for layout in layouts}
        if not selected and min(ranges.values()) <= resolution:
            selected = [layout for layout in layouts if ranges[layout] <= max(resolution, 1.5 * min(ranges.values()))]
    return selected or layouts


def _infer_layout(rows: np.ndarray, layouts: list[RowLayout], context: ReadContext) -> RowLayout:
    sample, width = _sample_rows(rows), rows.shape[1]
    shapes = {layout: reshape_rows(sample, layout) for layout in layouts}
    # In the true layout, superimposed shapes are centered and raw shapes differ mainly by a similarity transform.
    layouts = _select_superimposed(rows, layouts)
    offsets = {layout: np.median(np.abs(shapes[layout].mean(axis=1)).max(axis=1)) for layout in layouts}
    if min(offsets.values()) < 1e-3:
        layouts = [layout for layout in layouts if offsets[layout] <= 30 * min(offsets.values()) + 1e-12]
    residuals = {}
    if _count_degrees_of_freedom(sample) >= 20:
        residuals = {layout: _compute_residual_variance(shapes[layout]) for layout in layouts}
        layouts = [layout for layout in layouts if residuals[layout] <= 4 * min(residuals.values())]
    # Weaker evidence: consecutive landmarks tend to be neighbors, and to move together between specimens.
    steps = {layout: np.diff(shapes[layout], axis=1) for layout in layouts}
    if len({order for _, order in layouts}) == 2:
        scores = [{layout: np.sqrt(np.mean(steps[layout] ** 2)) for layout in layouts}]
        if _count_degrees_of_freedom(sample) >= 50:
            scores += [residuals, {layout: steps[layout].var(axis=0).mean() + 1e-14 for layout in layouts}]
        interleaved, axis_major = (
            np.prod([min(score[layout] for layout in layouts if layout[1] == order) for score in scores])
            for order in _ORDERS
        )
        # The upper bound is about two standard errors below 1 for landmarks in random order.
        if 0.05 * interleaved <= axis_major < (1 - 1.2 / np.sqrt(width)) * interleaved:
            raise InputError(
                "the rows appear to be all x, then all y, but no heading gives the order; pass "
                "coordinate_order='xxyy' if so, or coordinate_order='xyxy' for x1, y1, x2, y2."
            )
        layouts = [layout for layout in layouts if (layout[1] == "xxyy") == (axis_major < 0.05 * interleaved)]
    report = context.add_note
    if len(layouts) == 2:
        planar, spatial = (
            np.abs(steps[layout]).mean() * (steps[layout].std(axis=0).mean() + 1e-12) for layout in layouts
        )
        if layouts[0][1] == "xxyy" or 0.8 * planar <= spatial <= 1.1 * planar:
            raise InputError(f"{width} values per specimen fit 2D and 3D points equally; pass dims=2 or dims=3.")
        layouts, report = [layouts[int(spatial < planar)]], context.add_warning
    dims, order = layouts[0]
    report(
        f"The {width} values a specimen are read as {width // dims} points in {dims}D, in the order {order}; "
        "dims= and coordinate_order= override that."
    )
    return dims, order


def _compute_residual_variance(shapes: np.ndarray) -> float:
    """Median residual variance of the similarity transform that fits each shape from its predecessor."""
    centered = shapes - shapes.mean(axis=1, keepdims=True)
    sizes = (centered**2).sum(axis=(1, 2))
    traces = np.linalg.svd(centered[1:].swapaxes(1, 2) @ centered[:-1], compute_uv=False).sum(axis=1)
    residuals = sizes[1:] - traces**2 / np.maximum(sizes[:-1], 1e-300)
    return max(float(np.median(residuals)), 1e-14) / (shapes[0].size - (4 if shapes.shape[2] == 2 else 7))


def starts_with_id(rows: np.ndarray, context: ReadContext) -> bool:
    """Whether the first column is an identifier rather than a coordinate."""
    width = rows.shape[1]
    if width < 7 or not _list_layouts(width - 1, context):
        return False
    is_integer = bool((rows[:, 0] % 1 == 0).all())
    sample = _sample_rows(rows)
    first, others = sample[:, 0], sample[:, 1:]
    is_distinct = len(set(first)) == len(first)
    if not _list_layouts(width, context):
        return is_integer or (is_distinct and len(first) > 1)
    if not is_integer or len(first) < 3 or np.ptp(first) == 0:
        return False
    is_increasing = (np.diff(sample, axis=0) > 0).all(axis=0)
    is_sequence = len(first) > 5 or (np.diff(rows[:, 0]) == 1).all()
    if is_sequence and is_increasing[0] and not is_increasing[1:].any():
        return True
    if _count_degrees_of_freedom(others) >= 50:
        with_first, without_first = (
            min(_compute_residual_variance(reshape_rows(x, layout)) for layout in _list_layouts(x.shape[1], context))
            for x in (sample, others)
        )
        if max(with_first, without_first) > 3 * min(with_first, without_first):
            return without_first < with_first
    # Differences between columns of one axis cancel each specimen's translation.
    deviations = [(sample[:, lag:] - sample[:, :-lag]).std(axis=0) for lag in (2, 3)]
    medians = np.median(others, axis=0)
    return bool(
        any(deviation[0] > 3 * deviation[1:].max() > 0 for deviation in deviations)
        or np.abs(np.median(first) - medians).min() > np.ptp(others) / (2 if is_distinct else 1)
        or (is_distinct and 5 * first.std() < others.std(axis=0).min())
    )
