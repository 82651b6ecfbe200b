"""Hamiltonian Monte Carlo on Kendall's shape space, as a BlackJAX algorithm.

One kernel serves two metrics. `RoundMetric` moves preshapes along geodesics with horizontal momenta. `DenseMetric`
moves their coordinates in a `Chart`, preconditioned by a covariance. Both are exact: the integrator is reversible
and preserves volume, and Metropolis corrects the rest.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from blackjax.adaptation.step_size import dual_averaging_adaptation
from blackjax.base import SamplingAlgorithm
from blackjax.mcmc import hmc
from blackjax.mcmc.proposal import static_binomial_sampling
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from preshape.manifolds import kendall
from preshape.manifolds.chart import Chart
from preshape.manifolds.numerics import vecmat

__all__ = ["DenseMetric", "RoundMetric", "adapt", "as_top_level_api", "build_kernel", "init"]

LogDensity = Callable[[PyTree], Array]

TARGET_ACCEPTANCE = 0.9
DIVERGENCE_THRESHOLD = 1000  # of the energy error
MAX_STEP_SIZE = jnp.pi / 2
DUAL_AVERAGING_GAMMA = 0.2  # at the default, 0.05, the iterates oscillate and their average is too small
_INITIAL_STEP_SIZE = 0.1

init = hmc.init


class RoundMetric(NamedTuple):
    """Kendall's own metric. Positions are preshapes, and densities are with respect to the volume of shape space.

    A position may be a tuple ``(preshape, others)``, whose others are plain Euclidean coordinates such as a pose.
    """

    def force(self, position: PyTree, gradient: PyTree) -> PyTree:
        """The gradient without the parts that would translate, scale or rotate the shape."""
        if isinstance(position, tuple):
            return self.force(position[0], gradient[0]), gradient[1]
        return kendall.project_horizontal(position, gradient)

    def drift(self, position: PyTree, momentum: PyTree, time: Array) -> tuple[PyTree, PyTree]:
        """Follow the geodesic. The momentum is transported too; otherwise the chain is biased."""
        if isinstance(position, tuple):
            shape, velocity = self.drift(position[0], momentum[0], time)
            return (shape, position[1] + time * momentum[1]), (velocity, momentum[1])
        shape, velocity = kendall.geodesic(position, time * momentum)
        return kendall.preshape(shape), velocity / time

    def compute_durations(self, step_size: Array) -> tuple[Array, Array]:
        """How long each half kick and the drift last."""
        return step_size / 2, step_size

    def project_momentum(self, position: PyTree, noise: PyTree) -> PyTree:
        """A horizontal standard normal."""
        return self.force(position, noise)


class DenseMetric(NamedTuple):
    """A covariance ``root' root`` on chart coordinates, with any Euclidean ones appended.

    Leading axes make it block diagonal. The root may be float32: it shapes proposals and is no part of the target.
    """

    root: Float[Array, "... n n"]
    transposed_root: Float[Array, "... n n"]

    @classmethod
    def from_root(cls, root: Float[Array, "... n n"]) -> DenseMetric:
        return cls(root, root.mT)

    @classmethod
    def from_covariance(cls, covariance: Float[Array, "... n n"]) -> DenseMetric:
        return cls.from_root(jnp.linalg.cholesky(covariance).mT)

    def force(self, position: Array, gradient: Array) -> Array:
        """The gradient in whitened coordinates, where the momentum lives."""
        return vecmat(gradient.astype(self.root.dtype), self.transposed_root).astype(gradient.dtype)

    def velocity(self, momentum: Array) -> Array:
        """A whitened vector in the chart's coordinates."""
        return vecmat(momentum.astype(self.root.dtype), self.root).astype(momentum.dtype)

    def solve(self, gradient: Array) -> Array:
        """The covariance times ``gradient``: Newton's step."""
        return self.velocity(self.force(gradient, gradient))

    def drift(self, position: Array, momentum: Array, time: Array) -> tuple[Array, Array]:
        return position + time * self.velocity(momentum), momentum

    def compute_durations(self, step_size: Array) -> tuple[Array, Array]:
        """Three shears that make an exact rotation: a Gaussian of the metric's covariance has no energy error.

        The step size is therefore an angle, and a total of pi/2 gives an independent draw.
        """
        return jnp.tan(step_size / 2), jnp.sin(step_size)

    def project_momentum(self, position: Array, noise: Array) -> Array:
        return noise


class Metric(Protocol):
    """The geometry that the integrator needs. Momenta are whitened: the kinetic energy is ``|momentum|^2 / 2``."""

    def force(self, position: PyTree, gradient: PyTree) -> PyTree: ...
    def drift(self, position: PyTree, momentum: PyTree, time: Array) -> tuple[PyTree, PyTree]: ...
    def compute_durations(self, step_size: Array) -> tuple[Array, Array]: ...
    def project_momentum(self, position: PyTree, noise: PyTree) -> PyTree: ...


class GradientInfo(NamedTuple):
    """What a trajectory keeps of the density at a position, besides its value.

    Attributes:
        force: The metric's `force`.
        aux: Whatever the caller wants back from the position that the transition ends at.
    """

    force: PyTree
    aux: PyTree


class HMCState(NamedTuple):
    """The state between two calls of `transition`."""

    position: PyTree
    logdensity: Array
    logdensity_grad: GradientInfo


class TrajectoryState(NamedTuple):
    """A point of phase space, with the log density and its gradient there."""

    position: PyTree
    momentum: PyTree
    logdensity: Array
    logdensity_grad: GradientInfo


class HMCInfo(NamedTuple):
    """The diagnostics of one transition; ``energy`` is the Hamiltonian after the Metropolis test."""

    acceptance_rate: Array
    is_accepted: Array
    is_divergent: Array
    energy: Array
    num_integration_steps: ArrayLike


DensityAndGradient = Callable[[PyTree], tuple[Array, GradientInfo]]
Integrator = Callable[[TrajectoryState, Array], TrajectoryState]


def differentiate(logdensity_fn: LogDensity, metric: Metric) -> DensityAndGradient:
    """A function that returns the log density and a `GradientInfo` whose ``aux`` is the gradient."""

    def evaluate(position: PyTree) -> tuple[Array, GradientInfo]:
        value, gradient = jax.value_and_grad(logdensity_fn)(position)
        return value, GradientInfo(metric.force(position, gradient), gradient)

    return evaluate


def build_integrator(evaluate: DensityAndGradient, metric: Metric) -> Integrator:
    """A reversible, volume-preserving leapfrog step."""

    def step(state: TrajectoryState, step_size: Array) -> TrajectoryState:
        kick_time, drift_time = metric.compute_durations(step_size)

        def kick(momentum: PyTree, gradient_info: GradientInfo) -> PyTree:
            return jax.tree.map(lambda p, force: p + kick_time * force, momentum, gradient_info.force)

        position, momentum = metric.drift(state.position, kick(state.momentum, state.logdensity_grad), drift_time)
        logdensity, gradient_info = evaluate(position)
        return TrajectoryState(position, kick(momentum, gradient_info), logdensity, gradient_info)

    return step


def draw_normal(key: PRNGKeyArray, like: Array) -> Array:
    """Standard normals with the shape and dtype of ``like``, drawn in float32 at a third of the cost of float64."""
    return jax.random.normal(key, like.shape, "float32").astype(like.dtype)


def transition(
    key: PRNGKeyArray,
    state: HMCState,
    evaluate: DensityAndGradient,
    step_size: ArrayLike,
    metric: Metric,
    n_steps: ArrayLike,
    divergence_threshold: float = DIVERGENCE_THRESHOLD,
) -> tuple[HMCState, HMCInfo]:
    """``n_steps`` leapfrog steps from a fresh momentum, and the Metropolis test. A NaN energy is a divergence."""

    def compute_energy(point: TrajectoryState) -> Array:
        return jnp.sum(ravel_pytree(point.momentum)[0] ** 2) / 2 - point.logdensity

    momentum_key, accept_key = jax.random.split(key)
    flat, unravel = ravel_pytree(state.position)
    noise = unravel(draw_normal(momentum_key, flat))
    momentum, step = metric.project_momentum(state.position, noise), build_integrator(evaluate, metric)
    start = TrajectoryState(state.position, momentum, state.logdensity, state.logdensity_grad)
    proposal = jax.lax.fori_loop(0, n_steps, lambda _, point: step(point, jnp.asarray(step_size)), start)
    log_ratio: Any = compute_energy(start) - compute_energy(proposal)
    log_ratio = jnp.where(jnp.isnan(log_ratio), -jnp.inf, log_ratio)
    end, (is_accepted, acceptance_rate, _) = static_binomial_sampling(accept_key, log_ratio, start, proposal)
    info = HMCInfo(acceptance_rate, is_accepted, -log_ratio > divergence_threshold, compute_energy(end), n_steps)
    return HMCState(end.position, end.logdensity, end.logdensity_grad), info


def build_kernel(divergence_threshold: float = DIVERGENCE_THRESHOLD) -> Callable[..., tuple[hmc.HMCState, HMCInfo]]:
    """``kernel(rng_key, state, logdensity_fn, step_size, metric, num_integration_steps)``."""

    def kernel(
        rng_key: PRNGKeyArray,
        state: hmc.HMCState,
        logdensity_fn: LogDensity,
        step_size: ArrayLike,
        metric: Metric,
        num_integration_steps: ArrayLike,
    ) -> tuple[hmc.HMCState, HMCInfo]:
        position, logdensity, gradient = state
        start = HMCState(position, jnp.asarray(logdensity), GradientInfo(metric.force(position, gradient), gradient))
        evaluate = differentiate(logdensity_fn, metric)
        end, info = transition(rng_key, start, evaluate, step_size, metric, num_integration_steps, divergence_threshold)
        return hmc.HMCState(end.position, end.logdensity, end.logdensity_grad.aux), info

    return kernel


def pull_back_density(logdensity_fn: LogDensity, chart: Chart) -> LogDensity:
    """A density on shape space as a density of chart coordinates: the Jacobian is included."""
    return lambda coordinates: logdensity_fn(chart.shape(coordinates)) + chart.log_volume(coordinates)


def as_top_level_api(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    num_integration_steps: int,
    *,
    chart: Chart | None = None,
    covariance: Float[Array, "tangent tangent"] | None = None,
) -> SamplingAlgorithm:
    """Sample preshapes from ``logdensity_fn``, a density against the volume of shape space that ignores rotation.

    Give a ``chart`` and a ``covariance`` of its coordinates for the dense metric; positions are preshapes either way.
    """
    kernel, n_steps = build_kernel(), num_integration_steps
    if (chart is None) != (covariance is None):
        raise ValueError("a dense metric needs both a chart and a covariance")
    if chart is None or covariance is None:
        return SamplingAlgorithm(
            lambda position, rng_key=None: init(position, logdensity_fn),
            lambda rng_key, state: kernel(rng_key, state, logdensity_fn, step_size, RoundMetric(), n_steps),
        )
    metric, density = DenseMetric.from_covariance(covariance), pull_back_density(logdensity_fn, chart)

    def start(position: Array, rng_key: PRNGKeyArray | None = None) -> hmc.HMCState:
        return init(chart.coordinates(position), density)._replace(position=position)

    def step(rng_key: PRNGKeyArray, state: hmc.HMCState) -> tuple[hmc.HMCState, HMCInfo]:
        chart_state = state._replace(position=chart.coordinates(state.position))
        chart_state, info = kernel(rng_key, chart_state, density, step_size, metric, n_steps)
        return chart_state._replace(position=chart.shape(chart_state.position)), info

    return SamplingAlgorithm(start, step)


def adapt(
    rng_key: PRNGKeyArray,
    logdensity_fn: LogDensity,
    position: Array,
    num_integration_steps: int,
    num_steps: int = 300,
    **metric: Any,
) -> tuple[hmc.HMCState, Array]:
    """Run dual averaging; return the last state and a step size for `as_top_level_api` with the same ``metric``."""

    def build_algorithm(step_size: ArrayLike) -> SamplingAlgorithm:
        step_size = jnp.minimum(step_size, MAX_STEP_SIZE).astype(position.dtype)
        return as_top_level_api(logdensity_fn, step_size, num_integration_steps, **metric)

    da_init, da_update, da_final = dual_averaging_adaptation(TARGET_ACCEPTANCE, gamma=DUAL_AVERAGING_GAMMA)

    def step(carry: tuple[hmc.HMCState, Any], key: PRNGKeyArray) -> tuple[tuple[hmc.HMCState, Any], None]:
        state, adaptation = carry
        state, info = build_algorithm(jnp.exp(adaptation.log_step_size)).step(key, state)
        return (state, da_update(adaptation, info.acceptance_rate)), None

    start = build_algorithm(_INITIAL_STEP_SIZE).init(position), da_init(_INITIAL_STEP_SIZE)
    state, adaptation = jax.lax.scan(step, start, jax.random.split(rng_key, num_steps))[0]
    return state, jnp.minimum(da_final(adaptation), MAX_STEP_SIZE).astype(position.dtype)
