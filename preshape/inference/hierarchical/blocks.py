"""The hierarchical model's Gibbs blocks. Each takes its density from the NumPyro model and preserves the posterior."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, PRNGKeyArray, PyTree

from preshape.inference import kendall_hmc
from preshape.inference.gibbs import Block, Info, Schedule
from preshape.inference.hierarchical.context import (
    TRAJECTORY_ANGLES,
    Context,
    DataTerm,
    HMCParameters,
    State,
    VariantMetrics,
)
from preshape.inference.hierarchical.jumps import individuals_by_jumps
from preshape.inference.kendall_hmc import DenseMetric, DensityAndGradient, GradientInfo, HMCState, Metric, RoundMetric
from preshape.manifolds.numerics import vecmat
from preshape.models.distributions.gaussian import inverse_root, multiply_indexed
from preshape.models.hierarchical.model import Coefficients, Individuals
from preshape.models.hierarchical.program import Program

_SOLVER_TOLERANCE, _MAX_SOLVER_STEPS = 1e-5, 2000  # relative to the noise, in whitened coordinates
_STEP_SIZE_JITTER = 0.15  # relative; avoids periodic trajectories and lets chains leave regions of high curvature


def _run_hmc(
    key: PRNGKeyArray, start: HMCState, evaluate: DensityAndGradient, metric: Metric, hmc: HMCParameters, name: str
) -> tuple[HMCState, Info]:
    jitter_key, key = jax.random.split(key)
    jitter = jax.random.uniform(jitter_key, minval=1 - _STEP_SIZE_JITTER, maxval=1 + _STEP_SIZE_JITTER)
    step_size = jnp.minimum(hmc.step_size, TRAJECTORY_ANGLES[name] / hmc.n_steps) * jitter
    end, info = kendall_hmc.transition(key, start, evaluate, step_size, metric, hmc.n_steps)
    return end, {
        f"{name}_acceptance": info.acceptance_rate,
        f"{name}_diverging": info.is_divergent,
        f"{name}_energy": info.energy,
    }


def _run_geodesic_hmc(
    key: PRNGKeyArray, position: PyTree, log_density: Callable, hmc: HMCParameters, name: str
) -> tuple[PyTree, Info]:
    evaluate = kendall_hmc.differentiate(log_density, RoundMetric())
    end, info = _run_hmc(key, HMCState(position, *evaluate(position)), evaluate, RoundMetric(), hmc, name)
    return end.position, info


@jax.jit
def _evaluate_prior(context: Context, state: State) -> tuple[Array, State]:
    """The joint log density without the factor ``data``, and its gradient."""
    return evaluate_terms(context, state, "prior")


def evaluate_terms(context: Context, state: State, name: str) -> tuple[Array, State]:
    """The population's term plus every specimen's term ``name``, and the gradient as a `State`."""
    state = state._replace(cache=None)

    def sum_terms(state: State, individuals: Individuals) -> Array:
        compute_term = partial(context.condition(state).model.compute_term, name)
        values = jax.vmap(compute_term, (0, None, 0))(individuals, state.coefficients, state.latents)
        return jnp.where(individuals.present, values, 0).sum()

    def evaluate_batch(individuals: Individuals, latents: Array) -> PyTree:
        value, gradient = jax.value_and_grad(sum_terms)(state._replace(latents=latents), individuals)
        return gradient.latents, (value, gradient._replace(latents=None))

    latent_gradient, sums = context.scan_over(evaluate_batch, state.latents)
    value, gradient = jax.value_and_grad(context.population_log_density)(state)
    value, gradient = jax.tree.map(jnp.add, sums, (value, gradient._replace(latents=None)))
    return value, gradient._replace(latents=latent_gradient)


def individuals_by_hmc(key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    """Update each specimen's local sites by HMC in the tangent chart, with its own dense mass matrix."""
    context = context.condition(state)

    def update(
        individual: Individuals, key: PRNGKeyArray, start: DataTerm, metric: DenseMetric, step_size: Array
    ) -> PyTree:
        def add_prior(term: DataTerm) -> tuple[Array, GradientInfo]:
            arguments = "prior", individual, state.coefficients, term.latent
            value, gradient = jax.value_and_grad(context.model.compute_term, 3)(*arguments)
            return value + term.value, GradientInfo(metric.force(term.latent, gradient + term.gradient), term)

        def evaluate(latent: Array) -> tuple[Array, GradientInfo]:
            return add_prior(context.data_term(individual, latent))

        hmc = context.hmc["individual"]._replace(step_size=step_size)
        end, info = _run_hmc(key, HMCState(start.latent, *add_prior(start)), evaluate, metric, hmc, "individual")
        return end.logdensity_grad.aux, info

    per_specimen = context.data_terms(state), context.metrics.individuals, context.hmc["individual"].step_size
    terms, info = context.map_over(update, context.specimen_keys(key), *per_specimen)
    return state.with_latents(terms), info


def means_given_individuals(key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    """Draw the Student-t weights, and then all coefficients jointly from their Gaussian full conditional.

    The draw solves ``precision @ step = gradient + noise``, for noise whose covariance is the precision. Conjugate
    gradients do that in time linear in the number of rows, however the effects are nested or crossed. In a model
    without that conditional, `means_with_individuals` runs instead.
    """
    if not context.program.is_conjugate:
        return means_with_individuals(key, state, context)
    hierarchy, metric, (row_count, size) = context.hierarchy, context.metrics.conditional, state.coefficients.shape
    row_roots, group_roots = jnp.split(context.metrics.precision_roots, [row_count])
    couplings, information, (row_key, key) = hierarchy.couplings(), hierarchy.information(), jax.random.split(key)

    def perturb(individual: Individuals, key: PRNGKeyArray, shape: Array) -> tuple[Array, Array]:
        prior = hierarchy.individual(individual.compute_mean(state.coefficients), individual.group)
        weight_key, noise_key = jax.random.split(key)
        weight = individual.present * prior.sample_weights(weight_key, shape)
        gradient = multiply_indexed(shape - prior.loc, couplings.mT, individual.group)
        noise = multiply_indexed(kendall_hmc.draw_normal(noise_key, shape), group_roots, individual.group)
        return weight, weight * gradient + jnp.sqrt(weight) * noise

    def perturb_batch(individuals: Individuals, *inputs: Array) -> tuple[Array, Array]:
        weights, terms = jax.vmap(perturb)(individuals, *inputs)
        return weights, individuals.sum_by_row(terms, row_count)

    def apply_precision(whitened: Array) -> Array:
        def apply_batch(individuals: Individuals, weights: Array) -> Array:
            products = multiply_indexed(individuals.compute_mean(step), information, individuals.group)
            return individuals.sum_by_row(weights[:, None] * products, row_count)

        step = metric.velocity(whitened)
        return metric.force(step, vecmat(step, hierarchy.row_precisions) + context.sum_over(apply_batch, weights))

    weights, target = context.scan_over(perturb_batch, context.specimen_keys(key), state.latents[:, :size])
    target += vecmat(hierarchy.row_means - state.coefficients, hierarchy.row_precisions)
    target += vecmat(kendall_hmc.draw_normal(row_key, target), row_roots)
    whitened = cg(apply_precision, metric.force(target, target), tol=_SOLVER_TOLERANCE, maxiter=_MAX_SOLVER_STEPS)[0]
    return state._replace(coefficients=state.coefficients + metric.velocity(whitened)), {}


def means_with_individuals(key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    """Update the means and effects by HMC in a partially non-centered parametrization.

    Each latent vector moves with its conditional mean under the Gaussian approximation. The likelihood is almost
    invariant to sliding along a boundary, so in those directions a group mean can move only with its members.
    """
    context, individuals, metrics = context.condition(state), context.individuals, context.metrics
    metric = metrics.marginal if metrics.variant is None else _compute_marginal_metric(state, context, metrics.variant)
    couplings, start = context.hierarchy.couplings(), state.coefficients.reshape(metric.root.shape[:-1])

    def compute_gradient_change(change: Array) -> Array:
        change = change.reshape(state.coefficients.shape)
        if metrics.variant is not None:
            return vecmat(individuals.compute_mean(change), metrics.variant.couplings)
        if len(change) == len(couplings):  # only group means: one product for each group
            result = vecmat(change, couplings)[individuals.group]
        else:
            result = context.map_over(lambda x: multiply_indexed(x.compute_mean(change), couplings, x.group))
        return jnp.pad(metrics.weights[:, None] * result, ((0, 0), (0, state.latents.shape[1] - result.shape[1])))

    def move_to(position: Array, terms: DataTerm) -> State:
        return state.with_latents(terms)._replace(coefficients=position.reshape(state.coefficients.shape))

    def add_prior(position: Array, terms: DataTerm) -> tuple[Array, GradientInfo]:
        value, gradient = _evaluate_prior(context, move_to(position, terms))
        steps = metrics.individuals.solve(jnp.where(individuals.present[:, None], gradient.latents + terms.gradient, 0))
        (pullback,) = jax.vjp(compute_gradient_change, position)[1](steps)
        data_value, pullback = context.total((jnp.where(individuals.present, terms.value, 0).sum(), pullback))
        force = metric.force(position, gradient.coefficients.reshape(position.shape) + pullback)
        return value + data_value, GradientInfo(force, terms)

    def evaluate(position: Array) -> tuple[Array, GradientInfo]:
        latents = state.latents + metrics.individuals.solve(compute_gradient_change(position - start))
        return add_prior(position, context.map_over(context.data_term, latents))

    initial = HMCState(start, *add_prior(start, context.data_terms(state)))
    end, info = _run_hmc(key, initial, evaluate, metric, context.hmc["mean"], "mean")
    return move_to(end.position, end.logdensity_grad.aux), info


def _compute_marginal_metric(state: State, context: Context, variant: VariantMetrics) -> DenseMetric:
    """The covariance of the flattened coefficients given the shared sites. It does not depend on the coefficients."""
    reference, block_diagonal = context.hierarchy.row_means, jax.scipy.linalg.block_diag

    def log_prior(position: Array) -> Array:
        return context.population_log_density(state._replace(coefficients=position.reshape(reference.shape)))

    root = inverse_root(block_diagonal(*variant.information) - jax.hessian(log_prior)(reference.ravel()))
    return DenseMetric.from_root(
        jnp.where(jnp.isfinite(root).all(), root, block_diagonal(*context.metrics.marginal.root))
    )


def shared_by_hmc(key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    """Update the shared sites other than ``coefficients`` by HMC, given all the rest."""
    assert context.metrics.variant is not None and state.shared is not None
    metric = DenseMetric.from_root(inverse_root(context.metrics.variant.shared_precision))
    term = "specimen" if context.program.data_uses_shared else "prior"

    def evaluate(shared: Array) -> tuple[Array, GradientInfo]:
        value, gradient = evaluate_terms(context, state._replace(shared=shared), term)
        assert gradient.shared is not None
        return value, GradientInfo(metric.force(shared, gradient.shared), None)

    start = HMCState(state.shared, *evaluate(state.shared))
    end, info = _run_hmc(key, start, evaluate, metric, context.hmc["shared"], "shared")
    return state._replace(shared=end.position), info


def individuals_by_geodesics(key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    """Update each specimen by geodesic HMC on Kendall's shape space, unpreconditioned. Requires a full-rank chart."""
    chart, context = context.hierarchy.chart, context.condition(state)

    def update(individual: Individuals, key: PRNGKeyArray, latent: Array, step_size: Array) -> PyTree:
        def log_density(position: tuple[Array, Array]) -> Array:
            shape = chart.coordinates(position[0])
            latent = jnp.append(shape, position[1])
            return context.log_density(individual, state.coefficients, latent) - chart.log_volume(shape)

        shape, pose = jnp.split(latent, [chart.basis.shape[1]])
        hmc = context.hmc["individual"]._replace(step_size=step_size)
        (preshape, pose), info = _run_geodesic_hmc(key, (chart.shape(shape), pose), log_density, hmc, "individual")
        return jnp.append(chart.coordinates(preshape), pose), info

    keys, step_sizes = context.specimen_keys(key), context.hmc["individual"].step_size
    latents, info = context.map_over(update, keys, state.latents, step_sizes)
    return state._replace(latents=latents), info


def means_by_geodesics(key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    """Update the group means by geodesic HMC, jointly with the Euclidean effects. Requires a full-rank chart."""
    chart, n_groups = context.hierarchy.chart, len(context.hierarchy.precisions)

    def to_coefficients(position: tuple[Array, Array]) -> Coefficients:
        return jnp.concatenate([chart.coordinates(position[0]), position[1]])

    def log_density(position: tuple[Array, Array]) -> Array:
        coefficients = to_coefficients(position)
        # The gradient is already summed over devices, so autodiff is given the linearization.
        constant = jax.lax.stop_gradient(coefficients)
        value, gradient = _evaluate_prior(context, state._replace(coefficients=constant))
        log_volume = jax.vmap(chart.log_volume)(coefficients[:n_groups]).sum()
        return value + jnp.sum(gradient.coefficients * (coefficients - constant)) - log_volume

    start = chart.shape(state.coefficients[:n_groups]), state.coefficients[n_groups:]
    position, info = _run_geodesic_hmc(key, start, log_density, context.hmc["mean"], "mean")
    return state._replace(coefficients=to_coefficients(position)), info


DEFAULT_SCHEDULE = Schedule((individuals_by_hmc, individuals_by_jumps, means_given_individuals, means_with_individuals))
GEODESIC_SCHEDULE = Schedule((individuals_by_geodesics, means_by_geodesics))


def complete_schedule(block: Block, program: Program) -> Block:
    """``block`` followed by `shared_by_hmc` if ``program`` has shared sites, with `State.cache` kept valid."""
    return _protect_cache(Schedule((block, shared_by_hmc)) if program.shared_sites else block, program)


def _protect_cache(block: Block, program: Program) -> Block:
    if isinstance(block, Schedule):
        return Schedule(tuple(_protect_cache(part, program) for part in block.blocks))
    is_safe = block in DEFAULT_SCHEDULE.blocks or (block is shared_by_hmc and not program.data_uses_shared)
    return block if is_safe else partial(_run_without_cache, block)


def _run_without_cache(block: Block, key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    result, info = block(key, state._replace(cache=None), context.condition(state))
    result = result._replace(shared=state.shared if result.shared is None else result.shared, program=state.program)
    return result._replace(cache=context.data_terms(result)), info
