"""The ``curves=`` option, and the interpretation of specimens that consist only of curves."""

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen
from preshape.io.metadata import UNSPECIFIED_KIND, build_curve_labels

_SEPARATE_CURVES_NOTE = "The curves beside the landmarks are in .curves; curves='append' or 'only' makes them points."
_MAX_GAP_IN_STEPS = 2
_MAX_RELATIVE_GAP = 0.03  # of the specimen's extent


def apply_curve_mode(
    specimens: list[Specimen], requested_mode: str | None, labels: list[str] | None, context: ReadContext
) -> list[str] | None:
    """Set each specimen's points and kind from its landmarks and curves, and return the resulting point labels."""
    stored_mode = specimens[0].metadata.get("shape_curves", "keep")
    mode = requested_mode or stored_mode
    if labels is not None and mode != "keep":
        curve_labels = {tuple(build_curve_labels(specimen.curves)) for specimen in specimens}
        labels = [*labels, *curve_labels.pop()] if mode == "append" and len(curve_labels) == 1 else None
    without_landmarks = [specimen for specimen in specimens if len(specimen.curves) > 1 and specimen.kind is None]
    for specimen in (specimen for specimen in specimens if specimen.kind == "landmarks"):
        if mode != "keep":
            if not any(map(len, specimen.curves)) and not (specimen.curves and mode == "append"):
                raise InputError(f"curves={mode!r} needs curves, and specimen {specimen.name!r} has none.")
            blocks = [specimen.points] * (mode == "append") + [curve for curve in specimen.curves if len(curve)]
            specimen.points, specimen.kind = np.concatenate(blocks), "landmarks" if mode == "append" else None
        elif specimen.curves:
            context.add_note(_SEPARATE_CURVES_NOTE)
    if without_landmarks and mode != "only" and (mode == "append" or not _join_curves(without_landmarks, context)):
        for specimen in without_landmarks:
            specimen.kind = "landmarks"
    for specimen in specimens:
        if (kind := specimen.metadata.get("shape_kind")) and (mode == stored_mode or not specimen.curves):
            specimen.kind = None if kind == UNSPECIFIED_KIND else kind
    return labels


def _join_curves(specimens: list[Specimen], context: ReadContext) -> bool:
    """Join each specimen's curves into one outline if they connect; return False if they are semilandmarks."""
    if all(chains := [_chain_curves(specimen.curves) for specimen in specimens]):
        for specimen, chain in zip(specimens, chains, strict=True):
            specimen.curves, specimen.points = chain, np.concatenate(chain)
        context.add_note("The curves of each specimen connect end to end, and are joined into one outline.")
        return True
    has_equal_counts = len({tuple(map(len, specimen.curves)) for specimen in specimens}) == 1
    if not has_equal_counts or any(_is_closed(curve) for specimen in specimens for curve in specimen.curves):
        raise InputError(
            f"specimen {specimens[chains.index([])].name!r} has no landmarks and several separate curves; pass "
            "curves='append' if their points are corresponding semilandmarks, or curves='only' to concatenate "
            "them into one outline. Either keeps the individual curves in Dataset.curves."
        )
    context.add_warning("The separate curves of each specimen are read as semilandmarks; curves='only' joins them.")
    return False


def drop_missing_rows(curve: np.ndarray) -> np.ndarray:
    return curve[~np.isnan(curve).any(axis=1)]


def compute_step_lengths(curve: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(np.diff(curve, axis=0), axis=1)


def _is_closed(curve: np.ndarray) -> bool:
    """Whether the ends of ``curve`` are about one step apart."""
    if len(curve := drop_missing_rows(curve)) < 4:
        return False
    steps = compute_step_lengths(curve)
    return bool(np.hypot.reduce(curve[0] - curve[-1]) <= min(_MAX_GAP_IN_STEPS * steps.max(), steps.sum() / 3))


def _chain_curves(curves: list[np.ndarray]) -> list[np.ndarray]:
    """``curves``, each oriented to start where the previous one ends; empty if they do not connect."""
    curves = [curve for curve in curves if len(drop_missing_rows(curve))]
    if len(curves) < 2:
        return curves
    complete = list(map(drop_missing_rows, curves))
    steps = np.concatenate(list(map(compute_step_lengths, complete)))
    extent = np.ptp(np.concatenate(complete), axis=0).max()
    max_gap = np.clip(_MAX_GAP_IN_STEPS * np.median(steps) if len(steps) else 0, _MAX_RELATIVE_GAP * extent, extent / 4)
    if sum(map(_is_closed, complete)) > 1:
        return []
    for first_direction in (1, -1):
        directions, end = [first_direction], complete[0][::first_direction][-1]
        for curve in complete[1:]:
            start_gap, end_gap = np.hypot.reduce(curve[[0, -1]] - end, axis=1)
            if min(start_gap, end_gap) > max_gap:
                break
            directions.append(1 if start_gap <= end_gap else -1)
            end = curve[:: directions[-1]][-1]
        else:
            return [curve[::direction] for curve, direction in zip(curves, directions, strict=True)]
    return []
