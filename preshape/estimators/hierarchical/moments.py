"""Robust moment estimates from the registered shapes, at which EM starts and to which its priors are scaled."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from preshape.errors import InputError
from preshape.stats.linear_model import Matrix
from preshape.stats.random_effects import RandomEffect
from preshape.stats.units import Codes
from preshape.stats.variance_components import VarianceComponents

_OUTLIER_RATIO = (
    12  # of a squared residual norm to the median; a Gaussian with two dominant modes exceeds it in 1 of 4,000
)
_REWEIGHTING_ITERATIONS = 8


class Moments(NamedTuple):
    """Least-squares estimates, in which gross outliers are down-weighted.

    Attributes:
        coefficients: The fixed rows, and then each random effect's shrunk estimates.
        counts: Each group's size.
        scales: Each group's residual variance, relative to the pooled one.
        within: The residual covariance.
        residual_mean_square: That of the residual stratum, which with a phylogeny includes some of its effect.
        total: The covariance about the overall mean.
        degrees_of_freedom: Those of ``within``, of ``total`` and of each of ``random_covariances``.
        random_covariances: Unbiased estimates of the random effects' covariances, which may be indefinite.
        row_components: For each row after the groups', 0 if it is fixed, or else 1 plus its random effect's index.
    """

    coefficients: Float[np.ndarray, "rows tangent"]
    counts: Float[np.ndarray, " groups"]
    scales: Float[np.ndarray, " groups"]
    within: Float[np.ndarray, "tangent tangent"]
    residual_mean_square: Float[np.ndarray, "tangent tangent"]
    total: Float[np.ndarray, "tangent tangent"]
    degrees_of_freedom: Float[np.ndarray, " effects+2"]
    random_covariances: Float[np.ndarray, "effects tangent tangent"]
    row_components: Int[np.ndarray, " rows-groups"]

    def add_empty_group(self) -> Moments:
        """These moments of one group without effects, padded with a second group."""
        coefficients, counts, scales = (np.concatenate([x, 0 * x]) for x in self[:3])
        return self._replace(coefficients=coefficients, counts=counts, scales=scales)


def bound_outliers(shapes: Matrix, design: Matrix, groups: Codes) -> tuple[Matrix, Float[np.ndarray, " n"]]:
    """``shapes`` with each gross outlier moved towards its fitted value, and the factors that scaled the residuals.

    Distances are Euclidean: among few specimens, an outlier would mask its own Mahalanobis distance.
    """
    factors = np.ones(len(shapes))
    for _ in range(_REWEIGHTING_ITERATIONS):
        weighted = design.T * factors
        residuals = shapes - design @ np.linalg.solve(weighted @ design, weighted @ shapes)
        squares = pd.Series(np.vecdot(residuals, residuals) + 1e-24)
        has_residual = np.bincount(groups)[groups] > 1
        medians = np.fmax(squares.groupby(groups).transform("median"), squares[has_residual].median())
        factors, previous = np.minimum(_OUTLIER_RATIO * medians / squares, 1).to_numpy(), factors
        if np.allclose(factors, previous, rtol=0.01):
            break
    return shapes - (1 - factors[:, None]) * residuals, factors


def estimate_moments(
    shapes: Matrix, design: Matrix, groups: Codes, effects: list[RandomEffect]
) -> tuple[Moments, VarianceComponents]:
    """The moments of ``shapes``, for a ``design`` with orthogonal columns of which the first indicate ``groups``."""
    components, counts = VarianceComponents.estimate(shapes, design, effects), np.bincount(groups)
    (*random_dfs, df), covariances = components.degrees_of_freedom, components.compute_covariances()
    if effects and df < 1:
        raise InputError(f"the random effect {effects[-1].name!r} leaves no residual: it needs repeated levels")
    total = np.cov(shapes, rowvar=False).reshape(covariances.shape[1:])
    values, vectors = np.linalg.eigh(covariances[-1])  # indefinite only with a phylogeny
    within = vectors * np.maximum(values, 0) @ vectors.T if df else total / 4

    rows = [design.T @ shapes / np.sum(design**2, axis=0)[:, None]]
    residuals = shapes - design @ rows[0]
    for matrix, covariance in zip((x.build_matrix() for x in effects), covariances, strict=False):
        ridge = np.trace(within) / max(np.trace(covariance), 1e-24)
        rows.append(matrix.T @ residuals / ((matrix**2).sum(axis=0) + ridge)[:, None])
        residuals = residuals - matrix @ rows[-1]
    sums = np.bincount(groups, np.sum(components.parts[-1] ** 2, axis=1)) + 1e-24
    scales = np.where(counts > 1, sums / np.maximum(counts - 1, 1) * (counts - 1).sum() / sums.sum(), 1)
    row_components = np.repeat(np.arange(len(rows)), list(map(len, rows)))[len(counts) :]
    mean_square = components.parts[-1].T @ components.parts[-1] / max(df, 1)
    dfs = np.array([df, len(shapes) - 1, *random_dfs], float)
    return Moments(
        np.vstack(rows), 1.0 * counts, scales, within, mean_square, total, dfs, covariances[:-1], row_components
    ), components
