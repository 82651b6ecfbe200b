"""The sources of sampling error in a fit, which give the degrees of freedom of each contrast."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from preshape.estimators.hierarchical.building import Problem
from preshape.estimators.hierarchical.sampling import Posterior
from preshape.stats.random_effects import RandomEffect
from preshape.stats.units import Codes


class ErrorStrata(NamedTuple):
    """The random effects and the groups' residuals.

    Attributes:
        covariances: Each random effect's covariance.
        variances: The total variance of each random effect, and then of each group's residuals.
        degrees_of_freedom: The effective degrees of freedom of those estimates, in any one direction.
    """

    effects: list[RandomEffect]
    covariances: Float[np.ndarray, "effects tangent tangent"]
    variances: Float[np.ndarray, " effects+groups"]
    degrees_of_freedom: Float[np.ndarray, " effects+groups"]

    @classmethod
    def from_posterior(cls, problem: Problem, posterior: Posterior) -> ErrorStrata:
        """The strata of a fit."""
        dimension = problem.components.dimension
        covariances, dfs = posterior.priors.random_covariances, problem.components.degrees_of_freedom[:-1]
        # The shrunk part of a covariance depends only on its trace, which averages over ``dimension`` directions.
        unshrunk = (dfs / (dfs + problem.prior.smooth_weight + 1e-6)) ** 2
        return cls(
            problem.effects,
            covariances,
            np.trace(np.concatenate([covariances, posterior.parameters.group_covariances]), axis1=1, axis2=2),
            np.r_[dfs / (unshrunk + (1 - unshrunk) / dimension), dimension * (problem.moments.counts - 0.5)],
        )

    def compute_inverse_df(self, weights: Float[np.ndarray, " specimens"], groups: Codes) -> float:
        """The reciprocal of Satterthwaite's degrees of freedom for the sum of the shapes with these ``weights``."""
        sums = [np.sum((weights @ effect.build_matrix()) ** 2) for effect in self.effects]
        parts = self.variances * np.r_[sums, np.bincount(groups, weights**2)]
        return float(np.sum((parts / (parts.sum() or 1)) ** 2 / self.degrees_of_freedom))
