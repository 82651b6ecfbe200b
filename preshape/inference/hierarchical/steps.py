"""The pure functions that Monte-Carlo EM compiles. States have a leading chain axis."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, PyTree

from preshape.inference.gibbs import Block, Info
from preshape.inference.hierarchical import laplace, m_step, tuning
from preshape.inference.hierarchical.blocks import complete_schedule
from preshape.inference.hierarchical.context import Context, Metrics, State
from preshape.inference.kendall_hmc import DenseMetric
from preshape.models.hierarchical.covariance_prior import Shrinkage
from preshape.models.hierarchical.model import Hierarchy, Individuals, Parameters, Smoothness, apply_pose
from preshape.models.hierarchical.program import split_values

SWEEPS_PER_STEP = 8


class Priors(NamedTuple):
    """The hyperparameters that EM holds fixed.

    Attributes:
        effect_covariances: The prior covariance of each row of coefficients after the groups'.
        random_covariances: Those of the random effects, once for each effect.
    """

    shrinkage: Shrinkage
    effect_covariances: Float[Array, "effects tangent tangent"]
    random_covariances: Float[Array, "random tangent tangent"]
    smoothness: Smoothness | None = None


class Estimate(NamedTuple):
    """The parameters, and the running sufficient statistics that determine them."""

    parameters: Parameters
    statistics: m_step.Statistics


class SweepCarry(NamedTuple):
    """What one sweep passes to the next. ``keys`` has one key for each sweep of the step."""

    keys: PRNGKeyArray
    state: State
    adaptation: tuning.Adaptation


class Sweeps(NamedTuple):
    """The result of `SWEEPS_PER_STEP` sweeps of each chain.

    Attributes:
        draws: The state after each sweep.
        info: Each sweep's diagnostics, reduced over specimens: counts of flags and means of numbers.
    """

    states: State
    adaptation: tuning.Adaptation
    draws: State
    info: Info


def init_sweeps(key: PRNGKeyArray, states: State, context: Context, chains: Int[ArrayLike, " batch"]) -> SweepCarry:
    """The initial carry of the chains at indices ``chains``."""

    def init_chain(key: PRNGKeyArray, state: State) -> SweepCarry:
        state = state._replace(cache=context.data_terms(state))
        return SweepCarry(jax.random.split(key, SWEEPS_PER_STEP), state, tuning.init_adaptation(context))

    keys = jax.random.split(key, len(states.latents))
    return jax.vmap(init_chain)(*jax.tree.map(lambda x: x[chains], (keys, states)))


@partial(jax.vmap, in_axes=(None, 0, None, None, None))
def run_sweep(
    schedule: Block, carry: SweepCarry, context: Context, index: ArrayLike, gain: ArrayLike
) -> tuple[SweepCarry, tuple[State, Info]]:
    """Sweep number ``index`` of each chain: the next carry, and the draw with its diagnostics."""

    def reduce_over_specimens(values: Array) -> Array:
        if values.ndim == 0:
            return values
        total, count = context.total((jnp.sum(values * context.individuals.present), context.individuals.present.sum()))
        return total if values.dtype == bool else total / count

    adapted = tuning.apply_adaptation(context, carry.adaptation)
    state, info = complete_schedule(schedule, context.program)(carry.keys[index], carry.state, adapted)
    carry = SweepCarry(carry.keys, state, tuning.update_adaptation(carry.adaptation, info, gain))
    return carry, (state._replace(cache=None), jax.tree.map(reduce_over_specimens, info))


def update_estimate(sweeps: Sweeps, context: Context, estimate: Estimate, priors: Priors, weight: ArrayLike) -> PyTree:
    """One stochastic-approximation M-step, in which the draws have ``weight`` in the running statistics.

    Returns:
        The new estimate, its hierarchy, each chain's convergence monitors, and the pooled HMC parameters.
    """
    current, monitors = m_step.compute_statistics(sweeps.draws, context)
    statistics = jax.tree.map(lambda old, new: old + weight * (new - old), estimate.statistics, current)
    parameters = m_step.maximize(statistics, priors.shrinkage)
    if priors.smoothness is not None:
        parameters = m_step.apply_smoothness_correction(parameters, estimate.parameters, context.hierarchy, statistics)
    hierarchy = Hierarchy.from_parameters(
        context.hierarchy.chart, parameters, priors.effect_covariances, priors.smoothness, context.hierarchy.tails
    )
    hierarchy = m_step.rescale_tails(hierarchy, statistics)
    return Estimate(parameters, statistics), hierarchy, monitors, tuning.pool_hmc_parameters(context, sweeps.adaptation)


def refresh_metrics(context: Context, states: State, chain: ArrayLike, weight: ArrayLike) -> Metrics:
    """`tuning.refresh_metrics` at the position of one chain."""
    return tuning.refresh_metrics(context, jax.tree.map(lambda x: x[chain], states), weight)


def initialize_chains(key: PRNGKeyArray, states: State, context: Context, scale: ArrayLike) -> State:
    """Optimize the first chain's latent vectors, and start each chain ``scale`` standard deviations from them."""
    context = context.condition(jax.tree.map(lambda x: x[0], states))

    def initialize(individual: Individuals, key: PRNGKeyArray, latent: Array, metric: DenseMetric) -> Array:
        mode, _ = laplace.find_mode(partial(context.log_density, individual, states.coefficients[0]), latent, metric)
        return mode + scale * metric.velocity(jax.random.normal(key, states.latents[:, 0].shape, latent.dtype))

    latents = context.map_over(initialize, context.specimen_keys(key), states.latents[0], context.metrics.individuals)
    return states._replace(latents=latents.swapaxes(0, 1))


def reduce_draws(draws: State, context: Context) -> tuple[State, Float[Array, "specimens 2 points dims"]]:
    """The draws with float32 latent vectors, and each specimen's sums of its preshapes and of its posed points."""
    chart = context.hierarchy.chart

    def sum_draws(individual: Individuals, latents: Array) -> Array:
        shapes, poses = split_values(context.program.local_sites[:2], latents).values()
        return jnp.stack([chart.shape(shapes), apply_pose(chart, shapes, poses, individual.frame)]).sum(axis=(1, 2))

    sums = context.map_over(sum_draws, jnp.moveaxis(draws.latents, 2, 0))
    return draws._replace(latents=draws.latents.astype(np.float32)), sums
