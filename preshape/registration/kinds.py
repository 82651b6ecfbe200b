"""Selection of the kind of shape and of the number of model points."""

import numpy as np
import pandas as pd
from scipy.stats import chi2

from preshape.errors import InputError
from preshape.io import Dataset
from preshape.io.validation import build_input_error, validate_shapes
from preshape.manifolds.kendall import dimension
from preshape.registration.base import Kind
from preshape.registration.curves import Closed, Open
from preshape.registration.landmarks import Landmarks
from preshape.registration.surfaces import Cloud, Surface

KINDS: dict[str, type[Kind]] = {
    "closed": Closed,
    "open": Open,
    "surface": Surface,
    "cloud": Cloud,
    "landmarks": Landmarks,
}

_MIN_CURVE_POINTS = 16
_MAX_SAMPLE_SIZE = 200
_MIN_JUMP, _MAX_CURVE_JUMP = 2, 5  # in median steps
_MIN_POLYGON_POINTS, _MIN_POLYGONS = 5, 4
_MAX_STEP_TO_SEPARATION = 0.85  # the ratio is 0.76 for a regular pentagon and 1 for points in random order
_MAX_SQUARED_LANDMARK_DISTANCE = 0.04


def select_kind(
    data: Dataset, name: str, n_points: int | None, upright: bool, reflect: object
) -> tuple[str, str, Kind]:
    """Resolve the estimator options to ``(name, reason, kind)``; ``name="auto"`` calls `detect_kind`."""
    if name != "auto" and name not in KINDS:
        raise InputError(f"kind must be auto, {', '.join(KINDS)}; not {name!r}")
    name, reason = detect_kind(data) if name == "auto" else (name, "as asked")
    kind = KINDS[name]
    if kind is Landmarks:
        n_points = int(np.bincount([len(x) for x in data.points]).argmax())
    elif n_points is None:
        n_points = kind.default_points
    elif not isinstance(n_points, int | np.integer) or n_points < kind.min_points:
        raise InputError(f"n_points must be an integer of at least {kind.min_points}, not {n_points!r}")
    if n_points > kind.max_points:
        raise build_input_error(data, f"n_points={n_points} exceeds the limit of {kind.max_points} for kind={name!r}")
    options = int(n_points), bool(upright), reflect != "auto" and bool(reflect)
    if kind is Landmarks:
        return name, reason, Landmarks(*options, data.sliders, data.surface_sliders)
    if data.has_semilandmarks:
        raise build_input_error(data, f"sliders and surface_sliders are for landmarks, not for kind={name!r}")
    return name, reason, kind(*options)


def detect_kind(data: Dataset) -> tuple[str, str]:
    """``(name, reason)`` from the file format or the points. Raises `InputError` if the kind is ambiguous."""
    if data.kind == "directions" or all(len(x) == 1 for x in data.points):
        raise build_input_error(data, "these are directions, not shapes; use DPMixture, DPClassifier or bayes_factor")
    if data.has_semilandmarks or data.landmark_pairs is not None or data.links is not None:
        return "landmarks", "the points have sliders, pairs or links"
    if data.kind in KINDS:
        return data.kind, "the file's format says so"
    validate_shapes(data, min_points=2, allow_missing=True)
    has_equal_counts = len({len(x) for x in data.points}) == 1
    if has_equal_counts and data.point_labels is not None:
        return "landmarks", "the points have names"
    subsample = data.points[:: -(-len(data) // _MAX_SAMPLE_SIZE)]
    has_missing = any(np.isnan(x).any() for x in data.points)
    if has_equal_counts and len(data.points[0]) < _MIN_CURVE_POINTS:
        if not has_missing and _has_arbitrary_starts(np.array(subsample)):
            return "closed", "the points run around outlines from arbitrary starts"
        return "landmarks", f"every specimen has the same {len(data.points[0])} points"
    sample = [x[~np.isnan(x).any(axis=1)] for x in subsample]
    jump = _measure_common_jump(np.array(subsample)) if has_equal_counts else 0
    if jump > _MIN_JUMP and (has_missing or _have_corresponding_points(sample)):
        return "landmarks", "the points are not one curve: their order has jumps, at the same indices on every specimen"
    curve_fraction, closed_fraction = np.mean([_classify_sequence(x) for x in sample], axis=0)
    is_scattered, curve_fraction = curve_fraction <= 0.1, curve_fraction * (jump <= _MAX_CURVE_JUMP)
    if curve_fraction >= 0.9 and closed_fraction >= 0.9:
        return "closed", "the points run along curves that return to their start"
    if curve_fraction >= 0.9 and closed_fraction <= 0.1:
        return "open", "the points run along curves whose ends are far apart"
    if is_scattered and has_equal_counts and (has_missing or _have_corresponding_points(sample)):
        return "landmarks", "the points form no curve, and come in the same order on every specimen"
    if is_scattered and min(map(len, sample)) >= 100:
        return "cloud", "the points form no curve, and come in no common order"
    options = "closed or open" if curve_fraction >= 0.9 else "closed, open, cloud or landmarks"
    raise build_input_error(data, f"cannot tell what kind of shape these are; set kind (--kind) to {options}")


def _classify_sequence(points: np.ndarray) -> tuple[bool, bool]:
    """Whether consecutive points are neighbors along a curve, and whether the last is a neighbor of the first."""
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    radius = np.sqrt(points.var(axis=0).sum())
    closing_step = np.linalg.norm(points[-1] - points[0])
    return steps.mean() < 0.5 * radius, closing_step <= max(1.5 * steps.max(), 3 * steps.mean())


def _have_corresponding_points(specimens: list[np.ndarray]) -> bool:
    """Whether each point lies about as far from the centroid on every specimen."""
    radii = np.array([np.linalg.norm(x - x.mean(axis=0), axis=1) for x in specimens])
    radii /= radii.mean(axis=1, keepdims=True)
    return len(radii) > 1 and bool(radii.var(axis=0, ddof=1).mean() < 0.5 * radii.var())


def _measure_common_jump(points: np.ndarray) -> float:
    """The longest step, in median steps, that is also abruptly longer than an adjacent one on the median specimen."""
    steps = pd.DataFrame(np.linalg.norm(np.diff(points, axis=1), axis=-1))
    profile = steps.div(steps.where(steps > 0).median(axis=1), axis=0).median()
    return float(profile.where(profile > 1.5 * np.fmin(profile.shift(1), profile.shift(-1)), 0).max())


def _has_arbitrary_starts(points: np.ndarray) -> bool:
    """Whether the points run around polygons that correspond only after cyclic shifts."""
    count, dims = points.shape[1:]
    if count < _MIN_POLYGON_POINTS or len(points) < _MIN_POLYGONS:
        return False
    points = points - points.mean(axis=1, keepdims=True)
    points /= np.linalg.norm(points, axis=(1, 2), keepdims=True)
    separations = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)
    steps = np.linalg.norm(points - np.roll(points, 1, axis=1), axis=-1)
    if steps.mean() > _MAX_STEP_TO_SEPARATION * separations.mean() * count / (count - 1):
        return False
    shifts = (np.arange(count)[:, None] + np.arange(count)) % count
    relabeled = points[:, np.vstack([shifts, shifts[:, ::-1]])]
    # Squared Procrustes distances to the previous specimen, with reflection, so that mirroring is not a shift.
    products = relabeled.mT @ np.roll(points, 1, axis=0)[:, None]
    distances = 1 - np.linalg.svd(products, compute_uv=False).sum(axis=-1) ** 2
    given, best = distances[:, 0], distances.min(axis=1) + 1e-9
    # For a regular polygon with noise, the best relabeling is the minimum of 2 * count chi-squared variables.
    null_ratio = chi2.ppf(1 / (2 * count + 1), dimension(count, dims)) / dimension(count, dims)
    is_shifted = (best < 0.6 * null_ratio * given) | ((best < 0.9 * given) & (given > _MAX_SQUARED_LANDMARK_DISTANCE))
    return bool(is_shifted.mean() > 0.5)
