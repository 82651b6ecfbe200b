"""Adaptation of mass matrices and step sizes. They change during EM and are fixed for the final draws."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from jaxtyping import Array, ArrayLike, Float, PyTree

from preshape.inference.gibbs import Info
from preshape.inference.hierarchical import laplace
from preshape.inference.hierarchical.blocks import evaluate_terms
from preshape.inference.hierarchical.context import (
    TRAJECTORY_ANGLES,
    Context,
    HMCParameters,
    Metrics,
    State,
    VariantMetrics,
)
from preshape.inference.kendall_hmc import MAX_STEP_SIZE, TARGET_ACCEPTANCE, DenseMetric
from preshape.models.distributions.gaussian import inverse_root
from preshape.models.hierarchical.model import Individuals
from preshape.models.hierarchical.program import Model, count_values

Latents = Float[Array, "specimens latent"]
Adaptation = dict[str, DualAveragingAdaptationState]
"""The dual-averaging state of the ``individual``, ``mean`` and ``shared`` step sizes."""

MAX_STEPS = 16
_MIN_SHARED_PRECISION = 0.25
_INITIAL_STEP_SIZE = 0.7
_GAUSSIAN_STEP_SIZE = 1.35  # a larger adapted step size indicates a nearly Gaussian target
_STEP_COUNT_TOLERANCE = 0.45  # steps by which a trajectory may be shorter than its integration time
_REGULARIZATION = 0.16  # dual averaging's gamma at gain 1: an acceptance error moves the log step size by about as much


def init_context(model: Model, individuals: Individuals, latents: Latents) -> Context:
    """A context with initial step sizes and placeholder metrics, which `refresh_metrics` replaces."""
    program, hierarchy, likelihood, shared = model
    (count, size), precisions = latents.shape, hierarchy.row_precisions
    zeros, rows, variant = jnp.zeros((count, size, size), np.float32), DenseMetric.from_root(precisions), None
    if not program.has_default_prior:
        couplings = jnp.zeros((count, precisions.shape[-1], size), latents.dtype)
        variant = VariantMetrics(
            couplings, precisions, jnp.eye(count_values(program.shared_sites), dtype=latents.dtype)
        )
    hmc = {
        name: HMCParameters(jnp.full(shape, _INITIAL_STEP_SIZE, latents.dtype), jnp.array(3, np.int32))
        for name, shape in {"individual": (count,), "mean": (), "shared": ()}.items()
    }
    roots = jnp.concatenate([precisions, hierarchy.precisions])
    metrics = Metrics(zeros, DenseMetric(zeros, zeros), rows, rows, jnp.ones(count, latents.dtype), roots, variant)
    return Context(hierarchy, likelihood, individuals, metrics, hmc, program, shared)


def refresh_metrics(context: Context, state: State, weight: ArrayLike = 1.0) -> Metrics:
    """The metrics for ``context.hierarchy``, with the curvatures at ``state`` given ``weight`` in their averages."""
    context, hierarchy, variant = context.condition(state), context.hierarchy, context.metrics.variant
    group_couplings, group_information = hierarchy.couplings(), hierarchy.information()
    (n_groups, size), row_count = group_couplings.shape[:2], len(state.coefficients)

    def refresh_specimen(individual: Individuals, latent: Array, previous: Array, previous_weight: Array) -> PyTree:
        current = laplace.compute_curvature(context.model, individual, latent)
        curvature = previous + jnp.float32(weight) * (current - previous)
        scale = laplace.compute_weight(hierarchy, individual, state.coefficients, latent)
        scale = previous_weight + weight * (scale - previous_weight)
        precision = laplace.compute_prior_precision(context.model, individual, state.coefficients, latent, scale)
        root = laplace.compute_covariance_root(precision, curvature)
        # The information is a Schur complement. For the default prior, its first term is added for each group below.
        coupling = scale * group_couplings[individual.group]
        factor = root[:, :size] @ coupling if variant is None else root @ precision[:, :size]
        information = (0 if variant is None else precision[:size, :size]) - factor.T @ factor
        return curvature, root.astype(np.float32), scale, None if variant is None else precision[:size], information

    def refresh_batch(individuals: Individuals, *inputs: Array) -> PyTree:
        curvatures, roots, scales, couplings, information = jax.vmap(refresh_specimen)(individuals, *inputs)
        memberships = (individuals.present * scales)[:, None] * (individuals.group[:, None] == jnp.arange(n_groups))
        terms = memberships, individuals.present[:, None, None] * information
        sums = [individuals.sum_by_row(x, row_count, power=2) for x in terms]
        return (curvatures, DenseMetric.from_root(roots), scales, couplings), sums

    inputs = state.latents, context.metrics.curvatures, context.metrics.weights
    (curvatures, individuals, scales, couplings), (counts, information) = context.scan_over(refresh_batch, *inputs)
    conditional = hierarchy.row_precisions + jnp.tensordot(counts, group_information, 1)
    marginal = information + (conditional if variant is None else hierarchy.row_precisions)
    if variant is not None:
        precision = variant.shared_precision
        if context.program.shared_sites:
            precision += weight * (_compute_shared_precision(context, state) - precision)
        variant = VariantMetrics(couplings, information, precision)
    row_metrics = map(DenseMetric.from_root, inverse_root(jnp.stack([conditional, marginal])))
    roots = jnp.linalg.cholesky(jnp.concatenate([hierarchy.row_precisions, group_information])).mT
    return Metrics(curvatures, individuals, next(row_metrics), next(row_metrics), scales, roots, variant)


def _compute_shared_precision(context: Context, state: State) -> Float[Array, "shared shared"]:
    term = "specimen" if context.program.data_uses_shared else "prior"
    hessian = jax.jacfwd(lambda x: evaluate_terms(context, state._replace(shared=x), term)[1].shared)(state.shared)
    return laplace.compute_absolute_value(hessian) + _MIN_SHARED_PRECISION * jnp.eye(len(hessian), dtype=hessian.dtype)


def init_adaptation(context: Context) -> Adaptation:
    """Dual-averaging states centered on the context's step sizes."""

    def init(step_size: Array) -> DualAveragingAdaptationState:
        state = dual_averaging_adaptation(TARGET_ACCEPTANCE)[0](step_size)._replace(mu=jnp.log(step_size))
        return jax.tree.map(lambda x: jnp.full_like(step_size, x), state)

    return {name: init(hmc.step_size) for name, hmc in context.hmc.items()}


def update_adaptation(adaptation: Adaptation, info: Info, gain: ArrayLike) -> Adaptation:
    """One dual-averaging update from a sweep's acceptance rates. At ``gain`` zero the step sizes do not change."""
    update = dual_averaging_adaptation(TARGET_ACCEPTANCE, gamma=_REGULARIZATION / jnp.asarray(gain))[1]  # type: ignore[arg-type]
    return {
        name: update(state, info.get(f"{name}_acceptance", TARGET_ACCEPTANCE)) for name, state in adaptation.items()
    }


def apply_adaptation(context: Context, adaptation: Adaptation) -> Context:
    """``context`` with the adaptation's current step sizes."""
    sizes = {name: jnp.minimum(jnp.exp(state.log_step_size), MAX_STEP_SIZE) for name, state in adaptation.items()}
    return replace(context, hmc={name: hmc._replace(step_size=sizes[name]) for name, hmc in context.hmc.items()})


def pool_hmc_parameters(context: Context, by_chain: Adaptation) -> dict[str, HMCParameters]:
    """The geometric means of the chains' step sizes, and the numbers of leapfrog steps that they require."""

    def pool(name: str, hmc: HMCParameters) -> HMCParameters:
        step_size = jnp.exp(jnp.log(hmc.step_size).mean(axis=0))
        required = jnp.minimum(TRAJECTORY_ANGLES[name] / step_size, MAX_STEPS)
        if required.ndim:
            # All specimens take the same number of steps: a power mean, which is weighted towards the largest.
            powers, count = context.total(
                (jnp.sum(context.individuals.present * required**4), context.individuals.present.sum())
            )
            required = (powers / count) ** 0.25
        n_steps = jnp.clip(jnp.ceil(required - _STEP_COUNT_TOLERANCE), 2, MAX_STEPS).astype(np.int32)
        # For a Gaussian, one step of pi / 2 is an independent draw; a longer trajectory would only negate the offset.
        n_steps = n_steps if step_size.ndim else jnp.where(step_size > _GAUSSIAN_STEP_SIZE, 1, n_steps)
        return hmc._replace(step_size=step_size, n_steps=n_steps)

    return {name: pool(name, hmc) for name, hmc in apply_adaptation(context, by_chain).hmc.items()}
