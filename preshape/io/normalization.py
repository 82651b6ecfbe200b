"""Format-independent passes over parsed specimens: summary records, dimensions, missing points, scales and kinds."""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np

from preshape.errors import InputError
from preshape.io.context import MISSING_CODES, PIXEL_UNIT, ReadContext, Specimen, format_items
from preshape.io.metadata import UNKNOWN_UNIT

_SUMMARY_NAMES = ("mean", "average", "consensus")
_STATISTIC_NAMES = ("sd", "std", "stdev", "se", "variance", "median", "min", "max")


def drop_summaries(specimens: list[Specimen], groups: Any, context: ReadContext) -> tuple[list[Specimen], Any]:
    """Remove records such as a mean or a consensus from ``specimens``, and from ``groups`` if it lists labels."""
    names = [specimen.name.lower() for specimen in specimens]
    is_specimen = [name not in (*_SUMMARY_NAMES, *_STATISTIC_NAMES) for name in names]
    # With fewer other records, the names may be group means such as small, average and large.
    if set(names).isdisjoint(_SUMMARY_NAMES) or sum(is_specimen) < (2 if "consensus" in names else 3):
        return specimens, groups
    dropped = [repr(specimen.name) for specimen, keep in zip(specimens, is_specimen, strict=True) if not keep]
    context.add_warning(f"{format_items(dropped)} summarizes the specimens and is dropped; rename it to keep it.")
    if np.ndim(groups) == 1 and len(groups) == len(specimens):
        groups = list(compress(groups, is_specimen))
    return list(compress(specimens, is_specimen)), groups


def check_dims(specimens: list[Specimen], context: ReadContext) -> None:
    """Require one dimension throughout, and assign it to specimens without points."""
    first = next(specimen for specimen in specimens if len(specimen.points))
    dims = context.dims or first.points.shape[1]
    for specimen in specimens:
        for points in (specimen.points, *specimen.curves):
            if len(points) and points.shape[1] != dims:
                expected = f"dims={dims} was passed" if context.dims else f"{first.name!r} starts with {dims}D points"
                raise InputError(f"specimen {specimen.name!r} has {points.shape[1]}D points, but {expected}.")
        if not len(specimen.points):
            specimen.points, specimen.kind = np.empty((0, dims)), first.kind
    if empty := [repr(specimen.name) for specimen in specimens if not len(specimen.points)]:
        context.add_warning(f"{format_items(empty)} have no points; exclude them from a fit.")


def mask_missing_points(specimens: list[Specimen], codes: tuple[float, ...] | None, context: ReadContext) -> None:
    """Set coded and partly missing points to NaN; ``codes=None`` selects each format's default codes."""
    rows = np.concatenate([block for s in specimens for block in (s.points, *s.curves) if len(block)])
    is_constant = (rows[:, 0] == rows[:, 1]) & (rows[:, 0] == rows[:, -1])
    present_codes = set(rows[is_constant, 0].tolist()).intersection((-1, *MISSING_CODES) if codes is None else codes)
    if not present_codes and not np.isnan(rows).any():
        return
    is_nonnegative = not ((rows < 0) & ~np.isin(rows, (-1, *MISSING_CODES))).any()
    # Among positive coordinates on the scale of pixels, (-1, -1) is the code of tpsDig in any format.
    extra_codes = (-1,) if is_nonnegative and (rows > 10).mean() > 0.5 else ()
    names_by_code: dict[float, dict[str, None]] = {}
    for specimen in specimens:
        default_codes = (*specimen.missing_codes, *extra_codes) if specimen.missing_codes else ()
        for points in (specimen.points, *specimen.curves):
            for code in present_codes.intersection(default_codes if codes is None else codes):
                if (is_coded := (points == code).all(axis=1)).any():
                    points[is_coded] = np.nan
                    names_by_code.setdefault(code, {})[specimen.name] = None
            points[np.isnan(points).any(axis=1)] = np.nan
    if incomplete := [specimen.name for specimen in specimens if np.isnan(specimen.points).any()]:
        context.add_note(f"Some points are missing in {format_items(incomplete)}.")
    if codes is not None:
        return
    for code, names in names_by_code.items():
        report = context.add_note if code == -1 and is_nonnegative else context.add_warning
        report(f"Points at {code:g} on every axis count as missing in {format_items(names)}; missing=() keeps them.")
    kept = dict.fromkeys(s.name for s in specimens if s.missing_codes and (s.points == -1).all(axis=1).any())
    if kept and is_nonnegative:
        context.add_warning(f"Points at -1 on every axis are kept in {format_items(kept)}; missing=-1 drops them.")


def apply_scales(specimens: list[Specimen], context: ReadContext) -> bool:
    """Scale all specimens or none, and return whether they then share a unit of length."""
    unscaled = [specimen.name for specimen in specimens if specimen.scale is None]
    if not unscaled:
        for specimen in specimens:
            try:
                with np.errstate(over="raise"):
                    for points in (specimen.points, *specimen.curves):
                        points *= specimen.scale
            except FloatingPointError:
                raise InputError(f"SCALE={specimen.scale} of specimen {specimen.name!r} overflows.") from None
        context.add_note("Each specimen's coordinates are multiplied by its SCALE.")
    elif len(unscaled) < len(specimens):
        context.add_warning(
            f"{len(unscaled)} of {len(specimens)} specimens have no SCALE ({format_items(unscaled, 3)}), so none is "
            "applied and sizes count as unknown; shapes are not affected."
        )
        return False
    units = sorted({specimen.unit for specimen in specimens if specimen.unit is not None})
    if PIXEL_UNIT in units:
        context.add_note("Coordinates are in pixels, so sizes count as unknown.")
    elif UNKNOWN_UNIT in units:
        context.add_note("The file states that sizes are unknown.")
    elif len(units) > 1:
        context.add_warning(f"The files use different units ({format_items(units)}), so sizes count as unknown.")
    else:
        return True
    return False


def infer_kind(specimens: list[Specimen], context: ReadContext) -> str | None:
    examples = {specimen.kind: specimen.name for specimen in reversed(specimens)}
    if len(examples) == 1:
        return specimens[0].kind
    if examples.keys() == {"surface", "cloud"}:
        context.add_warning(f"Meshes such as {examples['cloud']} have no faces, so all are read as point clouds.")
        return "cloud"
    kinds = format_items(f"{kind or 'unspecified points'} in {name}" for kind, name in examples.items())
    context.add_warning(f"The specimens are of different kinds: {kinds}.")
    return None


def check_point_counts(specimens: list[Specimen], context: ReadContext) -> None:
    """Warn of deviating point counts, if the points are landmarks or at least two thirds of the counts are equal."""
    specimens = [specimen for specimen in specimens if len(specimen.points)]
    mode, frequency = Counter(len(specimen.points) for specimen in specimens).most_common(1)[0]
    kinds = {specimen.kind for specimen in specimens}
    should_agree = kinds == {"landmarks"} or (kinds == {None} and frequency >= max(2, 0.66 * len(specimens)))
    if should_agree and frequency < len(specimens):
        others = format_items(f"{s.name} ({len(s.points)})" for s in specimens if len(s.points) != mode)
        context.add_warning(f"The usual number of points is {mode}, but not in {others}; some may be lost or cut off.")
