"""Whitened tangent coordinates, in which the tangent-Gaussian kernel's shared covariance is the identity."""

from dataclasses import dataclass
from functools import partial
from types import ModuleType

import jax
import numpy as np
import scipy.linalg
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.neighbors import NearestNeighbors

from preshape.manifolds import kendall, sphere
from preshape.runtime.batching import map_padded_rows
from preshape.stats.units import average_rows

MAX_COMPONENTS = 64
_MAX_BLIND_COMPONENTS = 32
_MAX_NEIGHBORHOODS = 2000
_PADDING_MULTIPLE = 8
_RANK_TOLERANCE = 1e-7  # relative to the largest singular value


def _get_manifold(pole: jax.Array | np.ndarray) -> ModuleType:
    return sphere if pole.ndim == 1 else kendall


def get_dimension(pole: np.ndarray) -> int:
    """The real dimension of the sphere or shape space that ``pole`` lies in."""
    return len(pole) - 1 if pole.ndim == 1 else kendall.dimension(*pole.shape)


@jax.jit
def _log(pole: jax.Array, points: jax.Array) -> jax.Array:
    return _get_manifold(pole).log(pole, points).reshape(len(points), -1)


@jax.jit
def _exp(pole: jax.Array, vectors: jax.Array) -> jax.Array:
    project = sphere.project_tangent if pole.ndim == 1 else kendall.project_horizontal
    return _get_manifold(pole).exp(pole, project(pole, vectors.reshape(-1, *pole.shape)))


def align_signs(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Each axis as the unit vector in the hemisphere of its reference."""
    return np.where(np.vecdot(points, references)[:, None] < 0, -points, points)


def compute_tangent_vectors(pole: np.ndarray, points: np.ndarray, is_axial: bool = False) -> np.ndarray:
    """The flattened tangent vector at ``pole`` of each point (the logarithm map); of an axis, the shorter one."""
    return map_padded_rows(partial(_log, pole), align_signs(points, pole) if is_axial else points)


@dataclass(frozen=True)
class TangentChart:
    """Coordinates on the leading principal components; the others are modeled as one isotropic Gaussian.

    Attributes:
        pole: The mean direction or preshape.
        center: The mean tangent vector.
        axes: Orthonormal columns that span the leading components.
        whitening: From scores on those axes to coordinates.
        variances: Of the atoms along each coordinate, then zeros that pad them to a few sizes.
        residual_variance: Of the data along each of the other components.
        is_axial: Whether antipodal points are identified.
    """

    pole: np.ndarray
    center: np.ndarray
    axes: np.ndarray
    whitening: np.ndarray
    variances: np.ndarray
    residual_variance: float
    is_axial: bool = False

    def to_coordinates(self, points: np.ndarray) -> np.ndarray:
        whitened = (
            (compute_tangent_vectors(self.pole, points, self.is_axial) - self.center) @ self.axes @ self.whitening
        )
        return np.pad(whitened, ((0, 0), (0, len(self.variances) - whitened.shape[1])))

    def compute_log_density_offset(self, points: np.ndarray) -> np.ndarray:
        """The term that converts a log density of coordinates to the volume measure (in 3D, the tangent space's)."""
        vectors, dimension = compute_tangent_vectors(self.pole, points, self.is_axial), get_dimension(self.pole)
        residuals = vectors - self.center - (vectors - self.center) @ self.axes @ self.axes.T
        offset = np.full(len(points), np.linalg.slogdet(self.whitening)[1] - self.is_axial * np.log(2))
        if residual_dimension := dimension - self.axes.shape[1]:
            scale = residual_dimension * np.log(2 * np.pi * self.residual_variance)
            offset -= (scale + (residuals**2).sum(axis=1) / self.residual_variance) / 2
        if self.pole.ndim == 2 and self.pole.shape[1] == 3:
            return offset
        radii = np.linalg.norm(vectors, axis=1)
        jacobian = np.sinc(radii / np.pi) ** (dimension - 1) * (np.abs(np.cos(radii)) if self.pole.ndim == 2 else 1)
        return offset - np.log(np.maximum(jacobian, np.finfo(float).tiny))

    def to_points(self, coordinates: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The points at ``coordinates``, with the other components drawn at random."""
        scores = coordinates[:, : len(self.whitening)] @ np.linalg.inv(self.whitening)
        noise = rng.normal(scale=np.sqrt(self.residual_variance), size=(len(scores), len(self.center)))
        vectors = self.center + noise + (scores - noise @ self.axes) @ self.axes.T
        return map_padded_rows(partial(_exp, self.pole), vectors)


def _estimate_covariance(residuals: np.ndarray, df: float) -> np.ndarray:
    # Ledoit and Wolf's weight is zero for a single pair of residuals, whose covariance is singular.
    weight = max(ledoit_wolf_shrinkage(residuals, assume_centered=True), 1 / df)
    covariance = residuals.T @ residuals / df
    return (1 - weight) * covariance + weight * np.trace(covariance) / len(covariance) * np.eye(len(covariance))


def _compute_class_residuals(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
    """Residuals from the class means, and their degrees of freedom."""
    codes = np.unique(labels, return_inverse=True)[1]
    return (scores - average_rows(scores, codes)[codes])[np.bincount(codes)[codes] > 1], len(scores) - len(set(codes))


def _compute_local_residuals(scores: np.ndarray) -> tuple[np.ndarray, float]:
    """Residuals from the mean of the nearest points, and their degrees of freedom.

    Whitening by the total covariance would instead contract the directions that separate the clusters.
    """
    scores = scores[:: -(-len(scores) // _MAX_NEIGHBORHOODS)]
    size = int(np.sqrt(len(scores)))
    neighbors = NearestNeighbors(n_neighbors=size).fit(scores).kneighbors(return_distance=False)
    return (scores - scores[neighbors].mean(axis=1)) / np.sqrt(1 + 1 / size), len(scores)


def fit_chart(
    pole: np.ndarray,
    points: np.ndarray,
    labels: np.ndarray | None = None,
    n_components: int | None = None,
    is_axial: bool = False,
) -> TangentChart:
    """The chart whose shared covariance is pooled within classes or, without ``labels``, within neighborhoods."""
    vectors = compute_tangent_vectors(pole, points, is_axial)
    center, n, dimension = vectors.mean(axis=0), len(points), get_dimension(pole)
    _, singular_values, directions = np.linalg.svd((vectors - center) / np.sqrt(n - 1), full_matrices=False)
    target_rank = n_components or (int(np.clip(n // 3, 1, _MAX_BLIND_COMPONENTS)) if labels is None else MAX_COMPONENTS)
    rank = min(target_rank, dimension, int(np.count_nonzero(singular_values > _RANK_TOLERANCE * singular_values[0])))
    axes, total = directions[:rank].T, np.diag(singular_values[:rank] ** 2)
    scores = (vectors - center) @ axes

    residuals, df = _compute_local_residuals(scores) if labels is None else _compute_class_residuals(scores, labels)
    if np.sum(residuals**2) <= _RANK_TOLERANCE**2 * np.sum(scores**2):  # only singletons or duplicates
        residuals, df = scores, 1
    variances, whitening = scipy.linalg.eigh(total, _estimate_covariance(residuals, df))
    # With a base measure narrower than a component, the all-singleton partition would undo the shrinkage and dominate.
    variances = np.maximum(variances, 1)
    discarded_variance = np.sum(singular_values[rank:] ** 2) / max(dimension - rank, 1)
    residual_variance = float(max(discarded_variance, 1e-6 * singular_values[rank - 1] ** 2))
    variances = np.pad(variances, (0, -rank % _PADDING_MULTIPLE))
    return TangentChart(pole, center, axes, whitening, variances, residual_variance, is_axial)
