"""Geodesic Hamiltonian Monte Carlo as a NumPyro kernel, for programs with shape, direction and Euclidean sites.

The position is a point of a product manifold. A preshape site has two factors, its shape and its rotation, so the
kernel is exact whether or not the program is invariant to rotation. The metric multiplies each factor's own metric by
a constant, which leaves geodesics and, up to a constant, volume unchanged. BlackJAX's No-U-Turn sampler selects the
length of each trajectory.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from blackjax.adaptation.window_adaptation import build_schedule
from blackjax.mcmc import metrics, nuts
from blackjax.mcmc.integrators import IntegratorState
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import ImproperUniform, biject_to
from numpyro.distributions import constraints as numpyro_constraints
from numpyro.infer import init_to_uniform
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn, initialize_model, potential_energy
from numpyro.primitives import Messenger

from preshape.inference import kendall_hmc
from preshape.inference.kendall_hmc import GradientInfo, RoundMetric, TrajectoryState
from preshape.io.validation import validate_count
from preshape.manifolds import kendall, rotations, sphere
from preshape.models.distributions import constraints

type Sites = dict[str, Array]


class Factors(NamedTuple):
    """Arrays for the factors of the product manifold, keyed by site name.

    Attributes:
        euclidean: The unconstrained coordinates of the sites that are neither directions nor preshapes.
        spheres: The direction sites, and each preshape site's rotation as a unit complex number or quaternion.
        shapes: The preshape sites before that rotation.
    """

    euclidean: Sites
    spheres: Sites
    shapes: Sites

    @classmethod
    def from_sites(cls, sites: Sites, supports: dict[str, Any]) -> Factors:
        """The position of ``sites``, with identity rotations; ``supports`` has the direction and preshape sites."""
        factors = cls({}, {}, {})
        for name, value in sites.items():
            if name not in supports:
                factors.euclidean[name] = value
            elif supports[name] == constraints.unit_vector:
                factors.spheres[name] = sphere.project(value)
            else:
                factors.shapes[name] = kendall.preshape(value)
                identity = jnp.eye(2 if value.shape[-1] == 2 else 4, dtype=value.dtype)[0]
                factors.spheres[name] = jnp.broadcast_to(identity, (*value.shape[:-2], len(identity)))
        return factors

    def to_sites(self) -> Sites:
        """The inverse of `from_sites`, which applies each rotation to its preshape."""
        matrices = {name: rotations.from_unit_vector(self.spheres[name]) for name in self.shapes}
        return self.euclidean | self.spheres | jax.tree.map(rotations.rotate, self.shapes, matrices)


class ProductMetric(NamedTuple):
    """A `kendall_hmc.Metric` with one scale for each Euclidean coordinate, direction, rotation and shape."""

    scales: Factors

    def project_momentum(self, position: Factors, noise: Factors) -> Factors:
        """The orthogonal projection onto the tangent space of each sphere and the horizontal space of each shape."""
        spheres = jax.tree.map(sphere.project_tangent, position.spheres, noise.spheres)
        shapes = jax.tree.map(kendall.project_horizontal, position.shapes, noise.shapes)
        return Factors(noise.euclidean, spheres, shapes)

    def force(self, position: Factors, gradient: Factors) -> Factors:
        """The projected gradient in whitened coordinates."""
        return jax.tree.map(jnp.multiply, self.scales, self.project_momentum(position, gradient))

    def drift(self, position: Factors, momentum: Factors, time: Array) -> tuple[Factors, Factors]:
        """Follow each factor's geodesic for ``time`` times its scale, and transport the momentum."""
        end, end_momentum = Factors({}, {}, {}), Factors({}, {}, {})
        for index, drift in enumerate((_drift_euclidean, _drift_on_sphere, RoundMetric().drift)):
            for name, value in position[index].items():
                scaled_time = time * self.scales[index][name]
                end[index][name], end_momentum[index][name] = drift(value, momentum[index][name], scaled_time)
        return end, end_momentum

    def compute_durations(self, step_size: Array) -> tuple[Array, Array]:
        """The durations of each half kick and of the drift."""
        return step_size / 2, step_size


def _drift_euclidean(position: Array, momentum: Array, time: Array) -> tuple[Array, Array]:
    return position + time * momentum, momentum


def _drift_on_sphere(position: Array, momentum: Array, time: Array) -> tuple[Array, Array]:
    end, velocity = sphere.geodesic(position, time * momentum)
    return sphere.project(end), velocity / time


class WindowMoments(NamedTuple):
    """Running means over an adaptation window: of the Euclidean coordinates, their variances, and squared gradients."""

    n_draws: Array
    means: Sites
    variances: Sites
    squared_gradients: Factors

    @classmethod
    def zeros_like(cls, position: Factors) -> WindowMoments:
        zeros = jax.tree.map(jnp.zeros_like, position)
        return cls(jnp.zeros((), int), zeros.euclidean, zeros.euclidean, zeros)

    def update(self, values: Sites, gradient: Factors) -> WindowMoments:
        """Welford's update with the Euclidean ``values`` and the projected ``gradient`` of one draw."""

        def update_mean(mean: Array, value: Array) -> Array:
            return mean + (value - mean) / (self.n_draws + 1)

        means = jax.tree.map(update_mean, self.means, values)
        products = jax.tree.map(lambda x, old, new: (x - old) * (x - new), values, self.means, means)
        squares = jax.tree.map(update_mean, self.squared_gradients, jax.tree.map(jnp.square, gradient))
        return WindowMoments(self.n_draws + 1, means, jax.tree.map(update_mean, self.variances, products), squares)

    def estimate_scales(self) -> Factors:
        """Scales that are the standard deviation for an isotropic Gaussian factor.

        A Euclidean coordinate gets ``(var(x) / E[g^2])^(1/4)``. A manifold of dimension d gets
        ``(E[|g|^2] / d + d)^(-1/2)``, which needs no mean point and is finite for the uniform distribution.
        """
        euclidean, spheres, shapes = self.squared_gradients

        def estimate(squared_norm: Array, dimension: int) -> Array:
            return (squared_norm / dimension + dimension) ** -0.5

        return Factors(
            jax.tree.map(lambda variance, square: (variance / square) ** 0.25, self.variances, euclidean),
            jax.tree.map(lambda x: estimate(x.sum(axis=-1, keepdims=True), x.shape[-1] - 1), spheres),
            jax.tree.map(lambda x: estimate(x.sum((-2, -1), keepdims=True), kendall.dimension(*x.shape[-2:])), shapes),
        )


class AdaptationState(NamedTuple):
    """The current ``step_size`` and ``scales``, and the statistics from which warmup updates them."""

    step_size: Array
    scales: Factors
    dual_averaging: DualAveragingAdaptationState
    moments: WindowMoments


class KendallHMCState(NamedTuple):
    """A chain's state. The field names are those of NumPyro's HMC, and each can be in ``extra_fields``.

    Attributes:
        i: The number of transitions so far.
        z: Directions and preshapes as they are, and the other latent sites in unconstrained coordinates.
        energy: The Hamiltonian of the selected point of the last trajectory.
        accept_prob: The mean Metropolis acceptance probability over the last trajectory.
    """

    i: Array
    z: Sites
    potential_energy: Array
    energy: Array
    num_steps: Array
    accept_prob: Array
    diverging: Array
    adapt_state: AdaptationState
    rng_key: PRNGKeyArray


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _get_base_support(site: dict[str, Any]) -> Any:
    support = site["fn"].support
    while isinstance(support, numpyro_constraints.independent):
        support = support.base_constraint
    return support


class _InitializationHandler(Messenger):
    """Reject discrete latent sites, and replace NumPyro's sphere, which has no ``biject_to``, by `unit_vector`."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if not _is_latent(msg):
            return
        if msg["fn"].support.is_discrete:
            raise ValueError(
                f"KendallHMC cannot sample the discrete site {msg['name']!r}; marginalize it, as MixtureSameFamily does"
            )
        if _get_base_support(msg) is numpyro_constraints.sphere:
            msg["fn"] = ImproperUniform(constraints.unit_vector, msg["fn"].batch_shape, msg["fn"].event_shape)


class KendallHMC(MCMCKernel):
    """Projected geodesic HMC for ``numpyro.infer.MCMC``, with No-U-Turn trajectories and windowed adaptation.

    Latent sites with support `constraints.preshape` move on Kendall's shape space in 2D or 3D, and those with
    `constraints.unit_vector` or NumPyro's ``sphere`` on the sphere. Other continuous sites are transformed as in NUTS.

    Args:
        model: A NumPyro program without discrete latent sites.
        step_size: The initial step size, in units of each factor's scale.
        adapt_step_size: Whether warmup adapts the step size by dual averaging.
        adapt_mass_matrix: Whether warmup adapts a scale for each coordinate, direction, rotation and shape.
        target_accept_prob: The acceptance probability that the step size is adapted to.
        max_tree_depth: A trajectory has fewer than ``2 ** max_tree_depth`` steps.
        init_strategy: A NumPyro initialization strategy, such as ``init_to_value(values=...)``.

    >>> import numpyro
    >>> from preshape.models import VonMisesFisher
    >>> def model():
    ...     numpyro.sample("direction", VonMisesFisher(jnp.array([0.0, 1.0]), 5.0))
    >>> mcmc = numpyro.infer.MCMC(KendallHMC(model), num_warmup=50, num_samples=20, progress_bar=False)
    >>> mcmc.run(jax.random.key(0))
    >>> mcmc.get_samples()["direction"].shape
    (20, 2)
    """

    sample_field = "z"
    default_fields = ("z", "diverging")

    def __init__(
        self,
        model: Callable[..., Any],
        *,
        step_size: float = 0.1,
        adapt_step_size: bool = True,
        adapt_mass_matrix: bool = True,
        target_accept_prob: float = 0.8,
        max_tree_depth: int = 10,
        init_strategy: Callable[..., Any] = init_to_uniform,
    ) -> None:
        if not 0 < step_size < math.inf:
            raise ValueError(f"step_size must be positive and finite, not {step_size!r}")
        if not 0 < target_accept_prob < 1:
            raise ValueError(f"target_accept_prob must be between 0 and 1, not {target_accept_prob!r}")
        validate_count("max_tree_depth", max_tree_depth, 1)
        self.model = model
        self._step_size, self._target_accept_prob, self._init_strategy = step_size, target_accept_prob, init_strategy
        self._adapt_step_size, self._adapt_mass_matrix = adapt_step_size, adapt_mass_matrix
        self._max_tree_depth = max_tree_depth  # ArviZ reads this attribute
        self._supports: dict[str, Any] = {}
        self._num_warmup = 0

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Sites | None, model_args: Any, model_kwargs: Any
    ) -> KendallHMCState:
        """The initial state; a batch of keys gives a batch of states. ``init_params`` overrides entries of ``z``."""
        key = rng_key if jnp.issubdtype(rng_key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(rng_key)
        map_chains: Callable[..., Any] = jax.vmap if key.ndim else lambda function: function
        key, init_key = map_chains(lambda key: tuple(jax.random.split(key)))(key)
        options = {"init_strategy": self._init_strategy, "model_args": model_args, "model_kwargs": model_kwargs}
        parameters, _, _, trace = initialize_model(init_key, _InitializationHandler(self.model), **options)
        self._num_warmup, self._supports, sites = num_warmup, {}, dict(parameters.z)
        if not sites:
            raise ValueError("KendallHMC requires a model with at least one latent site")
        if unknown := sorted(set(init_params or {}) - set(sites)):
            raise ValueError(f"init_params has {unknown}, but the latent sites are {sorted(sites)}")
        for name, value in sites.items():
            if (support := _get_base_support(trace[name])) in (constraints.unit_vector, constraints.preshape):
                self._supports[name], sites[name] = support, jnp.asarray(biject_to(support)(value))
        sites |= {name: jnp.asarray(value, sites[name].dtype) for name, value in (init_params or {}).items()}
        return map_chains(self._init_chain)(key, sites)

    def _init_chain(self, key: PRNGKeyArray, sites: Sites) -> KendallHMCState:
        position = Factors.from_sites(sites, self._supports)
        moments, step_size = WindowMoments.zeros_like(position), jnp.asarray(self._step_size, float)
        scales = jax.tree.map(jnp.ones_like, moments.estimate_scales())
        dual_averaging = dual_averaging_adaptation(self._target_accept_prob)[0](step_size)
        # Weakly typed fields would change type in the first transition, which would then be compiled twice.
        dual_averaging = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), dual_averaging)
        adaptation = AdaptationState(step_size, scales, dual_averaging, moments)
        count, zero = jnp.zeros((), int), jnp.zeros(())
        return KendallHMCState(count, position.to_sites(), zero, zero, count, zero, jnp.array(False), adaptation, key)

    def _condition(self, sites: Sites) -> tuple[Callable[..., Any], Sites]:
        """The model with its direction and preshape sites substituted, and the remaining, unconstrained sites."""
        model = handlers.substitute(self.model, data={name: sites[name] for name in self._supports})
        return model, {name: value for name, value in sites.items() if name not in self._supports}

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Sites], Sites]:
        """A function from ``z`` to the values of the latent and deterministic sites."""

        def constrain(sites: Sites) -> Sites:
            model, unconstrained = self._condition(sites)
            return sites | constrain_fn(model, model_args, model_kwargs or {}, unconstrained, return_deterministic=True)

        return constrain

    def get_diagnostics_str(self, state: KendallHMCState) -> str:
        """The progress bar's text."""
        return f"{state.num_steps} steps of size {state.adapt_state.step_size:.2e}. acc. prob={state.accept_prob:.2f}"

    def sample(self, state: KendallHMCState, model_args: Any, model_kwargs: Any) -> KendallHMCState:
        """One transition of each chain, followed during warmup by one step of adaptation."""
        if state.i.ndim:
            return jax.vmap(partial(self.sample, model_args=model_args, model_kwargs=model_kwargs))(state)

        def log_density(position: Factors) -> Array:
            model, unconstrained = self._condition(position.to_sites())
            return -potential_energy(model, model_args, model_kwargs or {}, unconstrained)

        key, transition_key = jax.random.split(state.rng_key)
        adaptation, position = state.adapt_state, Factors.from_sites(state.z, self._supports)
        metric = ProductMetric(adaptation.scales)
        kernel = nuts.build_kernel(partial(_build_nuts_integrator, metric), kendall_hmc.DIVERGENCE_THRESHOLD)
        # Momenta are whitened, so only their distribution differs from that of the identity mass matrix.
        identity = metrics.gaussian_euclidean(jnp.ones_like(ravel_pytree(position)[0]))
        projected = identity._replace(
            sample_momentum=lambda key, x: metric.project_momentum(x, identity.sample_momentum(key, x))
        )
        start = nuts.init(position, log_density)
        end, info = kernel(transition_key, start, log_density, adaptation.step_size, projected, self._max_tree_depth)
        if self._num_warmup:
            gradient = metric.project_momentum(end.position, end.logdensity_grad)
            adapt = partial(self._adapt, state.i, end.position, gradient, info.acceptance_rate)
            adaptation = jax.lax.cond(state.i < self._num_warmup, adapt, lambda unchanged: unchanged, adaptation)
        diagnostics = info.energy, jnp.asarray(info.num_integration_steps, int), info.acceptance_rate, info.is_divergent
        return KendallHMCState(state.i + 1, end.position.to_sites(), -end.logdensity, *diagnostics, adaptation, key)

    def _adapt(
        self, iteration: Array, position: Factors, gradient: Factors, acceptance: Array, state: AdaptationState
    ) -> AdaptationState:
        """Stan's schedule: each window ends with new scales and a restart of the dual averaging."""
        da_init, da_update, da_final = dual_averaging_adaptation(self._target_accept_prob)
        step_size, scales, dual_averaging, moments = state

        def select[T](condition: Array, if_true: T, if_false: T) -> T:
            return jax.tree.map(partial(jnp.where, condition), if_true, if_false)

        if self._adapt_step_size:
            dual_averaging = da_update(dual_averaging, acceptance)
            is_last = iteration == self._num_warmup - 1
            step_size = jnp.where(is_last, da_final(dual_averaging), jnp.exp(dual_averaging.log_step_size))
            if not position.euclidean:  # geodesics have no energy error, so a uniform target sets no upper bound
                step_size = jnp.minimum(step_size, kendall_hmc.MAX_STEP_SIZE)
        if self._adapt_mass_matrix:
            is_in_window, is_window_end = jnp.asarray(build_schedule(self._num_warmup), bool)[iteration]
            moments = select(is_in_window, moments.update(position.euclidean, gradient), moments)
            estimates = jax.tree.map(
                lambda new, old: jnp.where(jnp.isfinite(new) & (new > 0), new, old), moments.estimate_scales(), scales
            )
            restarted = estimates, da_init(step_size), WindowMoments.zeros_like(position)
            scales, dual_averaging, moments = select(is_window_end, restarted, (scales, dual_averaging, moments))
        return AdaptationState(step_size, scales, dual_averaging, moments)


def _build_nuts_integrator(metric: ProductMetric, log_density: Any, kinetic_energy: Any) -> Callable[..., Any]:
    """The geodesic leapfrog step with BlackJAX's integrator interface, whose states hold the ambient gradient."""
    leapfrog = kendall_hmc.build_integrator(kendall_hmc.differentiate(log_density, metric), metric)

    def step(state: Any, step_size: Array) -> IntegratorState:
        gradient_info = GradientInfo(metric.force(state.position, state.logdensity_grad), state.logdensity_grad)
        end = leapfrog(TrajectoryState(state.position, state.momentum, state.logdensity, gradient_info), step_size)
        return IntegratorState(end.position, end.momentum, end.logdensity, end.logdensity_grad.aux)

    return step
