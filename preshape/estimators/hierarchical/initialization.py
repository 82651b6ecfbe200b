"""Initial values for Monte-Carlo EM."""

from functools import partial

import jax
import jax.numpy as jnp

from preshape.estimators.hierarchical.moments import Moments
from preshape.inference.hierarchical import m_step, tuning
from preshape.inference.hierarchical.context import Context, State
from preshape.inference.hierarchical.steps import Estimate, Priors
from preshape.manifolds.chart import Chart
from preshape.models.distributions.gaussian import Tails
from preshape.models.hierarchical.covariance_prior import CovariancePrior
from preshape.models.hierarchical.likelihoods import Likelihood
from preshape.models.hierarchical.model import Hierarchy, Individuals, Smoothness
from preshape.models.hierarchical.program import Model, count_values
from preshape.runtime.compilation import jit_large

_MIN_PRIOR_SCALE = 0.05  # the minimum prior standard deviation in any direction, relative to the likelihood's noise


@partial(jit_large, static_argnames="prior")
def compute_initial_values(
    chart: Chart,
    likelihood: Likelihood,
    moments: Moments,
    smoothness: Smoothness | None,
    tails: Tails | None,
    prior: CovariancePrior,
) -> tuple[Hierarchy, Estimate, Priors]:
    """The parameters at which EM starts, and priors scaled to the registered shapes."""
    counts, (within_df, total_df), random_dfs = moments.counts, *jnp.split(moments.degrees_of_freedom, [2])
    min_variance = (_MIN_PRIOR_SCALE * likelihood.noise) ** 2 / len(chart.pole)
    shrinkage = prior.shrinkage(
        chart, likelihood.topology, moments.within, moments.total, within_df, total_df, min_variance
    )
    random_covariances = prior.shrink_random_covariances(
        moments.random_covariances, random_dfs, (moments.residual_mean_square + shrinkage.within) / 2
    )
    effect_covariances = jnp.concatenate([shrinkage.between[None], random_covariances])[moments.row_components]
    means, scatters = moments.coefficients[: len(counts)], (counts * moments.scales)[:, None, None] * shrinkage.within
    statistics = m_step.Statistics(counts, scatters, means, means.T @ means)
    parameters = m_step.maximize(statistics, shrinkage._replace(population_weight=1 + shrinkage.population_weight))
    tails = jax.tree.map(lambda x: jnp.asarray(x, counts.dtype), tails)  # as EM returns them, to share compilations
    hierarchy = Hierarchy.from_parameters(chart, parameters, effect_covariances, smoothness, tails)
    return (
        hierarchy,
        Estimate(parameters, statistics),
        Priors(shrinkage, effect_covariances, random_covariances, smoothness),
    )


@partial(jax.jit, static_argnames="n_chains")
def build_chains(
    model: Model, individuals: Individuals, coefficients: jax.Array, latents: jax.Array, n_chains: int
) -> tuple[State, Context]:
    """Identical chains, in which a variant's additional sites have the unconstrained value zero, and their context."""
    program = model.program
    latents = jnp.pad(latents, ((0, 0), (0, count_values(program.local_sites[2:]))))
    shared = jnp.zeros(count_values(program.shared_sites), latents.dtype) if program.shared_sites else None
    states = jax.tree.map(
        lambda x: jnp.broadcast_to(x, (n_chains, *x.shape)), State(coefficients, latents, shared, program)
    )
    return states, tuning.init_context(model, individuals, latents)
