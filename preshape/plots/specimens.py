"""Aligned shapes with their names and groups, and their principal components."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from preshape.errors import InputError
from preshape.estimators.group_test import PermutationTest
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.hierarchical.model_checks import score_specimens
from preshape.estimators.sample import ShapeSample, estimate_shapes
from preshape.io.validation import build_input_error, to_dataset, validate_shapes
from preshape.registration.handedness import Reflect


@dataclass(frozen=True)
class Specimens:
    """``(n, points, dims)`` shapes in one frame, with ``(n,)`` masks as in `HierarchicalShapeModel`."""

    shapes: np.ndarray
    names: list[str]
    groups: np.ndarray | None
    kind: str
    faces: np.ndarray | None
    suspect: np.ndarray
    mirrored: np.ndarray
    likely_mirrored: np.ndarray
    links: np.ndarray | None = None
    sizes: np.ndarray | None = None


def to_specimens(source: Any, groups: Any = None, label_blind: bool = False) -> Specimens:
    """The shapes of a fitted hierarchy, a permutation test or a `ShapeSample`, or Procrustes-aligned landmarks.

    A fit with labels shrinks each shape toward its group; ``label_blind`` selects its initial shapes instead.
    """
    if isinstance(source, PermutationTest):
        source = source.shapes if source.model is None else source.model
    if isinstance(source, Specimens):
        sample = source
    elif isinstance(source, ShapeSample):
        sample = (
            replace(to_specimens(source.model), groups=source.data.groups) if source.model else _flag_outliers(source)
        )
    elif isinstance(source, HierarchicalShapeModel):
        check_is_fitted(source)
        labels = source.groups_ if len(source.classes_) > 1 else None
        shapes = source.initial_shapes_ if label_blind and labels is not None else source.shapes_
        flags = source.specimen_scores_["suspect"].to_numpy(), source.mirrored_, source.likely_mirrored_
        sample = Specimens(
            shapes, source.names_, labels, source.kind_, source.faces_, *flags, source.links_, source.sizes_
        )
    else:
        sample = align_specimens(source)
    if groups is not None and np.shape(groups) != (len(sample.shapes),):
        raise InputError(f"groups must be one label for each of the {len(sample.shapes)} specimens")
    return sample if groups is None else replace(sample, groups=np.asarray(groups))


def align_specimens(X: Any, reflect: Reflect = "auto", upright: bool = False) -> Specimens:
    """Complete landmarks after Procrustes analysis, with outliers and likely mirror images marked."""
    data = to_dataset(X)
    if data.kind not in (None, "landmarks"):
        raise build_input_error(data, f"the points of {data.kind} shapes do not correspond yet; pass a fitted model")
    validate_shapes(data)
    return _flag_outliers(estimate_shapes(data, kind="landmarks", reflect=reflect, upright=upright))


def _flag_outliers(sample: ShapeSample) -> Specimens:
    data, ones = sample.data, np.ones(len(sample.data))
    scores = score_specimens(data.names, ones, np.linalg.norm(sample.vectors, axis=1, keepdims=True), np.eye(1), ones)
    flags = scores["suspect"].to_numpy(), sample.mirrored, sample.likely_mirrored
    return Specimens(
        sample.shapes, data.names, data.groups, "landmarks", None, *flags, data.get_wireframe(), sample.sizes
    )


class PrincipalComponents(NamedTuple):
    """``mean + scores @ modes`` reconstructs the shapes; ``proportions`` are of the variance."""

    mean: np.ndarray
    modes: np.ndarray
    scores: np.ndarray
    proportions: np.ndarray


def compute_principal_components(shapes: np.ndarray) -> PrincipalComponents:
    """The components of aligned ``(n, points, dims)`` shapes, each signed so that its largest loading is positive."""
    mean = shapes.mean(axis=0)
    residuals = (shapes - mean).reshape(len(shapes), -1)
    _, singular_values, modes = np.linalg.svd(residuals, full_matrices=False)
    modes *= np.sign(modes[range(len(modes)), np.abs(modes).argmax(axis=1)])[:, None]
    proportions = singular_values**2 / max(np.sum(singular_values**2), 1e-300)
    return PrincipalComponents(mean, modes.reshape(-1, *mean.shape), residuals @ modes.T, proportions)
