"""Covariation between sets of variables: the covariance ratio of modules, and two-block partial least squares."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from preshape.stats.linear_model import Matrix
from preshape.stats.variance_components import INTERVAL_QUANTILES

_BOOTSTRAP_DRAW_COUNT = 200


class PointCovariances(NamedTuple):
    """The squared covariances between points, summed over their coordinates.

    Attributes:
        squares: The squared Frobenius norm of each pair of points' block of the covariance matrix.
        variance_squares: Each point's sum of squared coordinate variances, averaged over all rotations of the axes.
    """

    squares: Float[np.ndarray, "points points"]
    variance_squares: Float[np.ndarray, " points"]

    @classmethod
    def from_residuals(cls, residuals: Matrix, dims: int) -> PointCovariances:
        """From centered rows of flattened ``(points, dims)`` coordinates."""
        blocks = (residuals.T @ residuals).reshape(residuals.shape[1] // dims, dims, -1, dims)
        squares = np.einsum("pdqe,pdqe->pq", blocks, blocks)
        return cls(squares, (np.einsum("pdpd->p", blocks) ** 2 + 2 * np.diag(squares)) / (dims + 2))

    def compute_ratios(self, modules: Int[np.ndarray, " points"]) -> Float[np.ndarray, " pairs"]:
        """Adams's covariance ratio for each pair of modules: covariances between them over those within them."""
        members = np.eye(modules.max() + 1)[modules]
        sums = members.T @ self.squares @ members
        within = np.diag(sums) - self.variance_squares @ members
        first, second = np.array(list(combinations(range(len(sums)), 2))).T
        return np.sqrt(sums[first, second] / np.sqrt(within[first] * within[second]))


class SingularAxes(NamedTuple):
    """The pairs of unit directions along which two blocks covary most, and the covariance along each pair."""

    left: Float[np.ndarray, "first axes"]
    covariances: Float[np.ndarray, " axes"]
    right: Float[np.ndarray, "second axes"]

    @classmethod
    def fit(cls, first: Matrix, second: Matrix) -> SingularAxes:
        """From centered blocks with the same rows."""
        left, values, right = np.linalg.svd(first.T @ second / (len(first) - 1), full_matrices=False)
        signs = np.sign(left[np.abs(left).argmax(axis=0), range(len(values))])
        return cls(left * signs, values, right.T * signs)


def compute_pls_correlation(first: Matrix, second: Matrix) -> float:
    """The correlation between two centered blocks' scores on their first pair of singular axes."""
    left, covariances, right = SingularAxes.fit(first, second)
    return float(
        covariances[0] * (len(first) - 1) / np.linalg.norm(first @ left[:, 0]) / np.linalg.norm(second @ right[:, 0])
    )


def reduce_columns(residuals: Matrix) -> Matrix:
    """The principal component scores of ``residuals``: a rotation with at most as many columns as rows."""
    axes, values, _ = np.linalg.svd(residuals, full_matrices=False)
    return (axes * values)[:, values > 1e-10 * values[0]]


def compute_bootstrap_interval(
    rng: np.random.Generator, statistic: Callable[[Matrix], float], residuals: Matrix
) -> tuple[float, float]:
    """A 95% Bayesian-bootstrap interval for ``statistic`` of centered rows, shifted to remove its bias."""
    weights = rng.dirichlet(np.ones(len(residuals)), _BOOTSTRAP_DRAW_COUNT)
    draws = np.array([statistic(np.sqrt(x)[:, None] * (residuals - x @ residuals)) for x in weights])
    lower, upper = np.quantile(draws, INTERVAL_QUANTILES) + 2 * (statistic(residuals) - draws.mean())
    return float(lower), float(upper)
