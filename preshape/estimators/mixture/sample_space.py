"""How `DPMixture`, `DPClassifier` and `bayes_factor` turn specimens into points of one space."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.base import clone

from preshape.errors import InputError
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.hierarchical.label_blind import LABEL_BLIND_OPTIONS, fit_without_labels, needs_fit
from preshape.estimators.mixture.tangent_chart import align_signs
from preshape.io.dataset import Dataset, reorder_points
from preshape.io.validation import build_input_error, stack_landmarks, to_dataset
from preshape.manifolds import kendall
from preshape.models.mixture.kernel import MixtureKernel
from preshape.models.mixture.real_watson_kernel import RealWatsonKernel
from preshape.models.mixture.vmf_kernel import VonMisesFisherKernel
from preshape.models.mixture.watson_kernel import WatsonKernel
from preshape.registration.base import reflect_points
from preshape.registration.handedness import Reflect, validate_reflect
from preshape.registration.kinds import KINDS, detect_kind
from preshape.runtime.batching import map_padded_rows
from preshape.stats.replicates import convert_latlon_to_vectors
from preshape.stats.units import Codes, average_rows, get_first_rows

IsotropicKernel = VonMisesFisherKernel | RealWatsonKernel | WatsonKernel

MAX_SPECIMENS = 50_000
MAX_COORDINATES, MAX_AXIS_COORDINATES = 10_000, 32
_LENGTH_TOLERANCE = 0.02  # accepts unit vectors that were rounded to two decimals

_compute_preshapes = jax.jit(kendall.preshape)


def _stack_vectors(data: Dataset) -> np.ndarray:
    for index, x in enumerate(data.points):
        if len(x) != 1:
            raise build_input_error(data, f"has {len(x)} points, but a direction is one point", index)
    return _require_finite(data, np.concatenate(data.points))


def _require_finite(data: Dataset, points: np.ndarray) -> np.ndarray:
    missing = np.isnan(points).reshape(len(points), -1).any(axis=1)
    if missing.any():
        raise build_input_error(data, "has a missing (NaN) coordinate", int(missing.argmax()))
    return points


def _read_directions(data: Dataset) -> np.ndarray:
    vectors = _stack_vectors(data)
    if vectors.shape[1] < 2:
        raise build_input_error(data, "a direction needs two or more coordinates; give angles as (cos, sin) pairs")
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if (is_invalid := np.abs(lengths[:, 0] - 1) > _LENGTH_TOLERANCE).any():
        hint = (
            'for latitude and longitude in degrees, pass kind="latlon"'
            if vectors.shape[1] == 2
            else "landmarks go in an (n, landmarks, dimensions) array"
        )
        index = int(is_invalid.argmax())
        cause = f"has length {lengths[index, 0]:.4g}, but directions are unit vectors: divide each by its length"
        raise build_input_error(data, f"{cause}; {hint}", index)
    return vectors / lengths


def _read_axes(data: Dataset) -> np.ndarray:
    """Unit vectors whose largest coordinate is positive, so that no result depends on the input's signs."""
    vectors = _read_directions(data)
    return vectors * np.sign(np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1, keepdims=True), axis=1))


def _read_latlon(data: Dataset) -> np.ndarray:
    degrees = _stack_vectors(data)
    if degrees.shape[1] != 2:
        raise build_input_error(data, f'kind="latlon" needs 2 columns (latitude, longitude), not {degrees.shape[1]}')
    if (is_invalid := (np.abs(degrees) > [90, 360]).any(axis=1)).any():
        index = int(is_invalid.argmax())
        cause = "has latitude {:g} and longitude {:g}; give degrees, latitude first".format(*degrees[index])
        raise build_input_error(data, cause, index)
    return convert_latlon_to_vectors(degrees)


def _read_landmarks(data: Dataset) -> np.ndarray:
    return map_padded_rows(_compute_preshapes, stack_landmarks(data))


def _read_raw(data: Dataset) -> np.ndarray:
    for index, x in enumerate(data.points):
        if x.shape != data.points[0].shape:
            raise build_input_error(data, f"has shape {x.shape}, but the first has {data.points[0].shape}", index)
    points = _require_finite(data, np.stack(data.points))
    return points[:, 0] if points.shape[1] == 1 else points


_READERS = {
    "directions": _read_directions,
    "axes": _read_axes,
    "latlon": _read_latlon,
    "landmarks": _read_landmarks,
    "raw": _read_raw,
}


@dataclass(frozen=True)
class SampleSpace:
    """The space that a mixture was fitted on, and the conversion of specimens to its points.

    Attributes:
        kind: How specimens are given: ``directions``, ``axes``, ``latlon``, ``landmarks``, or ``raw`` (custom kernels).
        point_shape: The shape of one point: ``(d + 1,)`` for a unit vector, ``(k, dims)`` for a preshape.
        shape_model: For all shapes but complete, fixed landmarks, the fit that gives corresponding points.
        chiral_mean: For complete landmarks that may be mirrored, the preshape whose handedness specimens take.
        point_labels: The landmarks' names, by which those of new specimens are ordered.
    """

    kind: str
    point_shape: tuple[int, ...]
    shape_model: HierarchicalShapeModel | None = None
    chiral_mean: np.ndarray | None = None
    point_labels: list[str] | None = None

    @property
    def is_axial(self) -> bool:
        return self.kind == "axes"

    @property
    def has_dense_points(self) -> bool:
        """Whether the points are dense correspondences from a fit, so that adjacent ones are strongly correlated."""
        return self.shape_model is not None and self.kind != "landmarks"

    def to_points(self, X: Any) -> np.ndarray:
        """New specimens as points of this space."""
        data = reorder_points(to_dataset(X), self.point_labels)
        points = (
            _READERS[self.kind](data) if self.shape_model is None else self.shape_model.transform(data).astype(float)
        )
        if points.shape[1:] != self.point_shape:
            raise build_input_error(
                data, f"has shape {points.shape[1:]}; the model was fitted to {self.point_shape}", 0
            )
        if self.chiral_mean is None:
            return points
        return reflect_points(points, np.linalg.det(points.mT @ self.chiral_mean) < 0)

    def to_specimens(self, points: np.ndarray) -> np.ndarray:
        """Points of this space in the form that the specimens had."""
        if self.kind != "latlon":
            return points
        x, y, z = points.T
        return np.degrees(np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])


class Sample(NamedTuple):
    """Training specimens, their points, their space, and which input records were mirrored."""

    data: Dataset
    points: np.ndarray
    space: SampleSpace
    mirrored: np.ndarray


def to_mixture_dataset(X: Any, kind: str, kernel: Any) -> Dataset:
    """`to_dataset`, with ``kind="axes"`` if the options imply it, so that replicate detection ignores signs."""
    data = to_dataset(X)
    if not (kind == "axes" or (kind == "auto" and (data.kind == "axes" or isinstance(kernel, RealWatsonKernel)))):
        return data
    if (size := data.points[0].shape[1]) > MAX_AXIS_COORDINATES:
        raise build_input_error(data, f'has {size} coordinates; kind="axes" takes at most {MAX_AXIS_COORDINATES}', 0)
    return replace(data, kind="axes")


def read_sample(
    X: Any,
    kind: str,
    kernel: Any,
    shape_model: HierarchicalShapeModel | None = None,
    seed: int = 0,
    reflect: Reflect = "auto",
    units: Codes | None = None,
    selected: np.ndarray | None = None,
) -> Sample:
    """The validated training specimens, with one point for each of ``units``: the mean of its records."""
    data = to_mixture_dataset(X, kind, kernel)
    if len(data) < 2:
        raise build_input_error(data, "a mixture needs two or more specimens")
    if len(data) > MAX_SPECIMENS:
        raise build_input_error(data, f"there are {len(data):,} specimens, and mixtures take at most {MAX_SPECIMENS:,}")
    if kind == "auto" and shape_model is not None:
        kind = shape_model.kind
    kind = _detect_kind(X, data, kernel) if kind == "auto" else kind
    if kind not in _READERS | KINDS:
        raise InputError(f"kind must be auto, {', '.join(_READERS | KINDS)}, not {kind!r}")
    validate_reflect(reflect)
    shape_model = HierarchicalShapeModel(**LABEL_BLIND_OPTIONS) if shape_model is None else clone(shape_model)
    shape_model.set_params(reflect=shape_model.reflect if reflect == "auto" else reflect)
    sample = _read_records(data, kind, shape_model, seed, units)
    return sample if units is None else average_sample(sample, units, selected)


def _read_records(data: Dataset, kind: str, model: HierarchicalShapeModel, seed: int, units: Codes | None) -> Sample:
    if kind in KINDS and (needs_fit(data, kind) or data.has_semilandmarks):
        model = fit_without_labels(data, model, seed, model.set_params(kind=kind).register(data, specimens=units))
        return Sample(data, model.shapes_, SampleSpace(kind, model.shapes_.shape[1:], model), model.mirrored_)
    if (size := data.points[0].size) > MAX_COORDINATES:
        raise build_input_error(data, f"has {size:,} coordinates; mixtures take at most {MAX_COORDINATES:,}", 0)
    points = _READERS[kind](data)
    if kind != "landmarks":
        return Sample(data, points, SampleSpace(kind, points.shape[1:]), np.zeros(len(data), bool))
    registration = model.set_params(kind=kind).register(data, specimens=np.arange(len(data)))
    mirrored, template = registration.records.mirrored, registration.template
    chiral_mean = template / np.linalg.norm(template) if registration.kind.reflect else None
    space = SampleSpace(kind, points.shape[1:], None, chiral_mean, data.point_labels)
    return Sample(data, reflect_points(points, mirrored), space, mirrored)


def _detect_kind(X: Any, data: Dataset, kernel: Any) -> str:
    if isinstance(kernel, MixtureKernel) and not isinstance(kernel, IsotropicKernel):
        return "raw"
    if data.kind is not None:
        return data.kind
    if all(len(x) == 1 for x in data.points):
        return "directions"
    return "landmarks" if getattr(X, "ndim", 1) == 3 else detect_kind(data)[0]


def average_sample(sample: Sample, units: Codes, selected: np.ndarray | None = None) -> Sample:
    """The extrinsic mean of each unit's ``selected`` rows (default: all), after aligning shapes to the first."""
    if selected is not None:
        sample, units = sample._replace(data=sample.data[selected], points=sample.points[selected]), units[selected]
    points, first_rows = sample.points, get_first_rows(units)
    if len(first_rows) == len(points):
        return sample
    if sample.space.is_axial:
        points = align_signs(points, points[first_rows[units]])
    elif points.ndim == 3 and sample.space.kind != "raw" and sample.space.shape_model is None:
        left, _, right = np.linalg.svd(points.mT @ points[first_rows[units]])
        points = points @ left @ right
    means, axes = average_rows(points, units), tuple(range(1, points.ndim))
    if np.allclose(np.sum(points**2, axis=axes), 1, atol=1e-4):
        means /= np.sqrt(np.sum(means**2, axis=axes, keepdims=True))
    return sample._replace(data=sample.data[first_rows], points=means)
