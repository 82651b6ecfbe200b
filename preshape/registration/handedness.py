"""Detection of mirrored specimens, such as left and right wings in one sample.

A template absorbs a large mirrored minority, so the test is on the sample. Each specimen's score is its registration
cost when mirrored minus its cost as given, against a template estimated from other specimens. In a mirror-symmetric
population the scores have their mode at zero; in a chiral one their magnitudes are bounded away from zero, and their
signs give the handedness.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import gammaln

from preshape.errors import DataWarning, InputError
from preshape.io import Dataset
from preshape.io.validation import format_names
from preshape.registration.base import Kind, PreparedSample, align_matches, reflect_points, sort_by_typicality

type Reflect = bool | Literal["auto"]

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])
_MAX_SAMPLE_SIZE = 64
_TEMPLATE_ITERATIONS = 2
_FOLD_COUNT = 4
_MIN_LOG_LIKELIHOOD_RATIO = np.log(100)
_MIN_SCORE = 1e-7  # smaller scores are rounding error, as for coplanar points in 3D
# A density that decreases from zero has its first decile below a fifth of its median.
_MIN_DECILE_TO_MEDIAN = 0.25


class Handedness(NamedTuple):
    """Whether the population clearly differs from its mirror image, and the specimens of the rarer handedness."""

    is_chiral: bool
    minority: Bool[np.ndarray, " specimens"]


def validate_reflect(reflect: object) -> None:
    """Raise `InputError` unless ``reflect`` is "auto", True or False."""
    if not isinstance(reflect, bool | np.bool_) and reflect != "auto":
        raise InputError(f"reflect must be 'auto', True or False, not {reflect!r}")


def detect_handedness(kind: Kind, data: Dataset, prepared: PreparedSample) -> Handedness:
    """Test the sample for chirality. The result depends on neither the group labels nor the specimens' order."""
    if len(data) < 3:
        return Handedness(False, np.zeros(len(data), bool))
    kind, order = replace(kind, reflect=True), sort_by_typicality(prepared.specimens)
    indices = order[:: -(-len(order) // _MAX_SAMPLE_SIZE)]
    sample, template = prepared.take(indices), kind.build_initial_template(data, prepared, int(order[0]))[0]
    for _ in range(_TEMPLATE_ITERATIONS):
        shapes = align_matches(kind.match(template, sample).select_best(), template)
        template = kind.resample_template(shapes.mean(axis=0))

    scores, folds = np.zeros(len(order)), np.arange(len(indices)) % _FOLD_COUNT
    for fold in np.unique(folds):
        held_out = indices[folds == fold]
        fold_template = kind.resample_template(shapes[folds != fold].mean(axis=0))
        scores[held_out] = _compute_scores(kind, fold_template, prepared.take(held_out))
    if not _is_bounded_from_zero(np.abs(scores[indices])):
        return Handedness(False, np.zeros(len(order), bool))
    if len(remaining := np.setdiff1d(order, indices)):
        scores[remaining] = _compute_scores(kind, template, prepared.take(remaining))
    scores *= np.sign(np.sign(scores).sum()) or np.sign(scores[order[0]])
    # The threshold moves from zero, for equal numbers, to a quarter of the typical score for a rare minority.
    return Handedness(True, scores < (np.mean(scores < 0) - 0.5) / 2 * np.median(np.abs(scores)))


class Orientation(NamedTuple):
    """A sample after ``reflect`` has been applied to it.

    Attributes:
        data: The specimens, with those in ``mirrored`` reflected.
        prepared: The same specimens, prepared for registration.
        mirrored: The minority that ``reflect="auto"`` mirrored.
        likely_mirrored: The minority that the options did not allow to be mirrored.
        reflects_new: Whether new specimens may be mirrored.
        notes: The warning that names the minority, if there is one.
    """

    data: Dataset
    prepared: PreparedSample
    mirrored: Bool[np.ndarray, " specimens"]
    likely_mirrored: Bool[np.ndarray, " specimens"]
    reflects_new: bool
    notes: list[str]


def orient_sample(kind: Kind, data: Dataset, reflect: Reflect) -> Orientation:
    """Apply ``reflect="auto"``. With ``reflect=True`` the registration chooses each specimen's handedness instead."""
    validate_reflect(reflect)
    prepared, all_false = kind.prepare(data), np.zeros(len(data), bool)
    if kind.reflect:
        return Orientation(data, prepared, all_false, all_false, True, [])
    is_chiral, minority = detect_handedness(kind, data, prepared)
    mirrors_minority = reflect == "auto" and not kind.upright
    if not minority.any():
        return Orientation(data, prepared, all_false, all_false, is_chiral and mirrors_minority, [])
    names = format_names(data.names, minority)
    if mirrors_minority:
        note = f"Handedness is mixed, so {names} were mirrored; reflect=False (--no-reflect) keeps handedness."
        data = mirror_specimens(data, minority)
        orientation = Orientation(data, kind.prepare(data), minority, all_false, True, [note])
    else:
        note = f"These specimens fit far better mirrored: {names}. Check them, or set reflect=True (--reflect)."
        orientation = Orientation(data, prepared, all_false, minority, False, [note])
    warnings.warn(note, DataWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
    return orientation


def mirror_specimens(data: Dataset, mask: Bool[np.ndarray, " specimens"]) -> Dataset:
    """``data`` with the masked specimens reflected in their first coordinate; meshes keep their outward side."""
    points = [reflect_points(x) if is_masked else x for x, is_masked in zip(data.points, mask, strict=True)]
    faces = data.faces and [np.flip(x, -1) if is_masked else x for x, is_masked in zip(data.faces, mask, strict=True)]
    return replace(data, points=points, faces=faces)


def _compute_scores(kind: Kind, template: np.ndarray, prepared: PreparedSample) -> Float[np.ndarray, " specimens"]:
    direct, mirrored = (kind.find_candidates(template, prepared, flag).cost.min(axis=1) for flag in (False, True))
    return mirrored - direct


def _is_bounded_from_zero(magnitudes: Float[np.ndarray, " specimens"]) -> bool:
    """Likelihood ratio test of a log-Student-t distribution against half-Student-t ones, whose mode is zero."""
    decile, median = np.quantile(magnitudes, [0.1, 0.5])
    if median < _MIN_SCORE or decile < _MIN_DECILE_TO_MEDIAN * median:
        return False

    def maximize_log_likelihood(values: np.ndarray, df: float, scales: np.ndarray) -> float:
        kernels = -(df + 1) / 2 * np.log1p((values / scales[:, None]) ** 2 / df) - np.log(scales[:, None])
        log_constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df * np.pi) / 2
        return kernels.sum(axis=1).max() + len(values) * log_constant

    ratios = np.maximum(magnitudes / median, 1e-12)
    alternative = maximize_log_likelihood(np.log(ratios), 4, np.geomspace(0.05, 1, 20)) - np.log(ratios).sum()
    null = max(maximize_log_likelihood(ratios, df, np.geomspace(0.5, 3, 20)) for df in (1, 4, 100))
    return alternative - null - len(ratios) * np.log(2) > _MIN_LOG_LIKELIHOOD_RATIO
