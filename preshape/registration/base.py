"""The interface of a kind of shape: preprocessing, template estimation and initial correspondence."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from preshape.io import Dataset
from preshape.manifolds.topology import Topology
from preshape.registration.similarity import fit_similarity

type InitialTemplate = tuple[Float[np.ndarray, "points dims"], Topology]

_MAX_TEMPLATE_SAMPLE_SIZE = 192
_NEIGHBOR_DISTANCE_RATIO = 0.3
_MAX_NEIGHBOR_SEARCH_SIZE = 1000


class Specimen(NamedTuple):
    """One observed specimen, centered and scaled to a root-mean-square radius of one.

    Attributes:
        points: Landmarks, or the centers of the elements of a discretized curve, surface or cloud.
        weights: Each element's length, area or mass; 1 for a landmark, 0 for a missing one or padding.
        directions: Each element's unit tangent or normal; zero for unconnected points.
    """

    points: Float[Array, "elements dims"]
    weights: Float[Array, " elements"]
    directions: Float[Array, "elements dims"]


class PreparedSample(NamedTuple):
    """Specimens at one resolution, centered and of unit radius; ``point * radius + origin`` is in the user's units.

    Attributes:
        guides: The points that a template is matched to.
        roughness: Measures of detail too fine for the model's points; for most kinds, none.
    """

    specimens: Specimen
    guides: np.ndarray
    origins: np.ndarray
    radii: np.ndarray
    roughness: np.ndarray

    def take(self, indices: np.ndarray) -> PreparedSample:
        return jax.tree.map(lambda x: x[indices], self)


class Matches(NamedTuple):
    """For each specimen and candidate pose, the points that correspond to a template's.

    Attributes:
        cost: The matching cost; infinite for a duplicate candidate.
        mirrored: Whether the pose is a reflection.
        is_reversed: Whether the points run against the specimen's direction.
    """

    points: np.ndarray
    cost: np.ndarray
    mirrored: np.ndarray
    is_reversed: np.ndarray

    def select(self, specimens: np.ndarray, candidates: np.ndarray) -> Matches:
        return Matches(*(x[specimens, candidates] for x in self))

    def select_best(self) -> Matches:
        return self.select(np.arange(len(self.cost)), self.cost.argmin(axis=1))


def concatenate_matches(parts: list[Matches], axis: int = 1) -> Matches:
    """Concatenate along the candidate axis, or with ``axis=0`` along the specimen axis."""
    return Matches(*(np.concatenate(arrays, axis=axis) for arrays in zip(*parts, strict=True)))


def reflect_points(points: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
    """``(..., points, dims)`` with the first coordinate negated where the ``(...)`` ``mask`` is true."""
    return points * np.where(np.asarray(mask)[..., None, None] & (np.arange(points.shape[-1]) == 0), -1, 1)


def build_matches(points: np.ndarray, cost: np.ndarray, mirrored: bool, is_reversed: bool) -> Matches:
    """`Matches` in the specimens' own handedness, from ``points`` matched on their reflections if ``mirrored``."""
    flags = np.full(cost.shape, mirrored), np.full(cost.shape, is_reversed)
    return Matches(reflect_points(points.astype(float), mirrored), cost, *flags)


def align_matches(matches: Matches, template: np.ndarray) -> np.ndarray:
    """The matched points, scaled to unit radius and aligned to ``template``."""
    points, centered = reflect_points(matches.points, matches.mirrored), template - template.mean(axis=0)
    target = centered * np.sqrt(len(template)) / np.linalg.norm(centered)
    return fit_similarity(points, target, np.ones(len(template))).apply(points)


def estimate_spread(shapes: np.ndarray) -> float:
    """A robust standard deviation per coordinate of aligned ``(n, points, dims)`` shapes."""
    return float(np.sqrt(np.median(np.mean((shapes - np.median(shapes, axis=0)) ** 2, axis=(1, 2)))))


@dataclass(frozen=True)
class Kind(ABC):
    """One kind of shape, with its registration options.

    Attributes:
        n_points: The model's number of points.
        upright: Whether the specimens already have approximately the same orientation.
        reflect: Whether a specimen may be mirrored.
    """

    n_points: int
    upright: bool = False
    reflect: bool = False

    default_points: ClassVar[int] = 64
    min_points: ClassVar[int] = 8
    max_points: ClassVar[int] = 2000
    template_iterations: ClassVar[int] = 4

    @abstractmethod
    def prepare(self, data: Dataset) -> PreparedSample:
        """Validate the specimens and resample them to a common resolution."""

    @abstractmethod
    def build_initial_template(self, data: Dataset, prepared: PreparedSample, index: int) -> InitialTemplate:
        """A unit-radius template built from specimen ``index``, and its topology."""

    @abstractmethod
    def find_candidates(self, template: np.ndarray, prepared: PreparedSample, mirrored: bool) -> Matches:
        """Matches in several poses, all of them reflections or none."""

    @abstractmethod
    def estimate_scales(self, prepared: PreparedSample, matches: Matches, shapes: np.ndarray) -> tuple[float, float]:
        """The likelihood's noise and width, in radii, given the best matches and the same points aligned."""

    def compute_sizes(self, data: Dataset, prepared: PreparedSample, template: np.ndarray | None = None) -> np.ndarray:
        """Each whole specimen's root-mean-square radius, in the user's units."""
        return prepared.radii

    def apply_matches(self, specimens: Specimen, matches: Matches) -> Specimen:
        """The specimens as the likelihood observes them, given one match for each."""
        return specimens._replace(directions=np.where(matches.is_reversed[:, None, None], -1, 1) * specimens.directions)

    def resample_template(self, template: np.ndarray) -> np.ndarray:
        """A mean of matched points, resampled for use as the next template."""
        return template

    def match(self, template: np.ndarray, prepared: PreparedSample) -> Matches:
        """The candidate matches, including reflections if ``reflect`` is true."""
        reflections = (False, True) if self.reflect else (False,)
        return concatenate_matches([self.find_candidates(template, prepared, mirrored) for mirrored in reflections])

    def register(self, data: Dataset, prepared: PreparedSample) -> tuple[np.ndarray, Topology, Matches]:
        """An iterated mean template and each specimen's best match, independent of the labels and the input order."""
        order = sort_by_typicality(prepared.specimens)
        template, topology = self.build_initial_template(data, prepared, int(order[0]))
        sample = prepared.take(order[:: -(-len(order) // _MAX_TEMPLATE_SAMPLE_SIZE)])
        for _ in range(self.template_iterations):
            shapes = align_matches(self.match(template, sample).select_best(), template)
            template = self.resample_template(shapes.mean(axis=0))
        return template, topology, _select_consistent_poses(self.match(template, prepared), template, order)


def _select_consistent_poses(matches: Matches, template: np.ndarray, order: np.ndarray) -> Matches:
    """Each specimen's minimum-cost pose, unless another is much closer to an already assigned specimen.

    A shape far from the template has similar costs in several poses, so similar shapes could get different poses.
    """
    n, n_poses = matches.cost.shape
    if n_poses == 1:
        return matches.select_best()
    choice = matches.cost.argmin(axis=1)
    flattened = Matches(*(x.reshape(n * n_poses, *x.shape[2:]) for x in matches))
    shapes = align_matches(flattened, template).reshape(n, n_poses, -1).astype(np.float32)
    penalties = np.where(np.isfinite(matches.cost), 0, np.inf)
    for members in (order[first::stride] for stride in [-(-n // _MAX_NEIGHBOR_SEARCH_SIZE)] for first in range(stride)):
        member_shapes = shapes[members]
        fallback = _NEIGHBOR_DISTANCE_RATIO * np.sum((shapes[members, choice[members]] - template.ravel()) ** 2, axis=1)
        nearest, is_pending = np.full(member_shapes.shape[:2], np.inf), np.ones(len(member_shapes), bool)
        for _ in members:
            # Prim's algorithm, with the template as a neighbor of every minimum-cost pose.
            i = np.where(is_pending, np.minimum(nearest.min(axis=1), fallback), np.inf).argmin()
            if nearest[i].min() < min(fallback[i], _NEIGHBOR_DISTANCE_RATIO * nearest[i, choice[members[i]]]):
                choice[members[i]] = nearest[i].argmin()
            is_pending[i] = False
            squared_distances = 2 * (len(template) - member_shapes @ member_shapes[i, choice[members[i]]])
            nearest = np.minimum(nearest, squared_distances + penalties[members])
    return matches.select(np.arange(n), choice)


def sort_by_typicality(specimens: Specimen) -> np.ndarray:
    """Indices by decreasing typicality of descriptors that are invariant to pose and parametrization."""
    points, weights = specimens.points, specimens.weights
    fractions = weights / weights.sum(axis=1, keepdims=True)
    deviations = np.sqrt(np.abs(np.linalg.eigvalsh((fractions[..., None] * points).mT @ points)))
    radii = np.linalg.norm(points, axis=-1)
    moments = [np.sum(fractions * radii**power, axis=1) ** (1 / power) for power in (1, 4, 8)]
    descriptors = np.column_stack([deviations, *moments, np.log(weights.sum(axis=1))])
    distances = np.linalg.norm(descriptors - np.median(descriptors, axis=0), axis=1)
    return np.lexsort((descriptors[:, 0], distances.round(9), (weights > 0).sum(axis=1) * -1))
