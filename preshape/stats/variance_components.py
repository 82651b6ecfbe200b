"""Variance components by the method of moments (Henderson's method III), with Box and Tiao's posterior intervals."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from preshape.errors import InputError
from preshape.stats.linear_model import Matrix
from preshape.stats.random_effects import RandomEffect
from preshape.stats.subspace import ModelTerm, Subspace

RESIDUAL = "residual"
INTERVAL_QUANTILES = (0.025, 0.975)
_POSTERIOR_DRAW_COUNT = 4000


class VarianceComponents(NamedTuple):
    """The responses' sequential decomposition into strata: one for each random effect, and the residual.

    Attributes:
        parts: The projection of the responses onto each stratum.
        expectations: The weight of each component's covariance in the expected scatter matrix of each stratum.
        dimension: The effective number of independent responses.
    """

    names: list[str]
    parts: list[Matrix]
    degrees_of_freedom: Int[np.ndarray, " strata"]
    expectations: Float[np.ndarray, "strata components"]
    dimension: float

    @classmethod
    def estimate(cls, responses: Matrix, fixed: Matrix, effects: list[RandomEffect]) -> VarianceComponents:
        """Decompose the residuals of ``responses`` about the columns ``fixed``. A phylogeny must be the first effect.

        Raises:
            InputError: A random effect adds no degree of freedom to the terms before it.
        """
        row_count, matrices = len(responses), [effect.build_matrix() for effect in effects]
        terms: list[ModelTerm] = list(effects)
        if effects and effects[0].mixing is not None:
            # The rest of a phylogeny's columns are left to the other strata, whose expectations account for them.
            leading, terms[0] = _select_similar_columns(matrices[0][:, : row_count // 2])
            fixed = np.hstack([fixed, leading])
        spans = [Subspace.build([fixed, *terms[:count]], row_count) for count in range(len(terms) + 1)]
        degrees_of_freedom = np.diff([*(span.rank for span in spans), row_count])
        for effect in (x for x, df in zip(effects, degrees_of_freedom, strict=False) if df < 1):
            raise InputError(f"the random effect {effect.name!r} follows from the groups and the other terms")
        fits = [*(span.project(responses) for span in spans), responses]
        sums = [[*(span.compute_sum_of_squares(x) for span in spans), (x**2).sum()] for x in matrices]
        expectations = np.column_stack([*(np.diff(x) for x in sums), degrees_of_freedom])
        dimension = estimate_dimension(responses - fits[0], int(degrees_of_freedom.sum()))
        names, parts = [*(x.name for x in effects), RESIDUAL], [fine - coarse for coarse, fine in pairwise(fits)]
        return cls(names, parts, degrees_of_freedom, expectations, dimension)

    def compute_covariances(self) -> Float[np.ndarray, "components responses responses"]:
        """Unbiased estimates of each component's covariance, which need not be positive definite."""
        return np.tensordot(np.linalg.pinv(self.expectations), np.array([x.T @ x for x in self.parts]), 1)

    def summarize(self, rng: np.random.Generator) -> pd.DataFrame:
        """Each component's total ``variance``, its 95% interval from ``lower`` to ``upper``, and its ``share``.

        Each stratum's sum of squares is taken as a scaled chi-squared variable, with Jeffreys's prior on the scale.
        Without residual degrees of freedom, the last random effect includes the residual, which is omitted.
        """
        count = len(self.names) - (self.degrees_of_freedom[-1] == 0 and len(self.names) > 1)
        inverse, sums = np.linalg.pinv(self.expectations[:count, :count]), [np.sum(x**2) for x in self.parts[:count]]
        factors = draw_variance_factors(rng, self.dimension * self.degrees_of_freedom[:count])
        variances = np.maximum(inverse @ sums, 0)
        lower, upper = np.maximum(np.quantile(factors * sums @ inverse.T, INTERVAL_QUANTILES, axis=0), 0)
        columns = {"variance": variances, "lower": lower, "upper": upper, "share": variances / (variances.sum() or 1)}
        return pd.DataFrame(columns, pd.Index(self.names[:count], name="component"))


def _select_similar_columns(matrix: Matrix) -> list[Matrix]:
    """Split columns of descending norm where the rest have the most effective degrees of freedom for a variance."""
    variances = np.sum(matrix**2, axis=0)[::-1]
    return np.split(matrix, [int((variances.cumsum() ** 2 / (variances**2).cumsum())[::-1].argmax())], axis=1)


def draw_variance_factors(rng: np.random.Generator, degrees_of_freedom: np.ndarray) -> Float[np.ndarray, "draws n"]:
    """Posterior draws of the ratio of a variance to its estimate with ``degrees_of_freedom``."""
    degrees_of_freedom = np.maximum(degrees_of_freedom, 1)
    return degrees_of_freedom / rng.chisquare(degrees_of_freedom, (_POSTERIOR_DRAW_COUNT, len(degrees_of_freedom)))


def estimate_dimension(residuals: Matrix, degrees_of_freedom: int) -> float:
    """Box's effective dimension ``tr(S)^2 / tr(S^2)``, with the bias of a sample covariance removed."""
    gram = residuals @ residuals.T if len(residuals) < residuals.shape[1] else residuals.T @ residuals
    ratio, df = np.trace(gram) ** 2 / (np.sum(gram**2) or 1), degrees_of_freedom
    return float(np.clip(((df + 1) * ratio - 2) / max(df - ratio, 1), 1, residuals.shape[1]))
