"""The state that the hierarchical model's Gibbs blocks sample, and the context that they condition on."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from preshape.inference.kendall_hmc import DenseMetric
from preshape.models.hierarchical.likelihoods import Likelihood
from preshape.models.hierarchical.model import Coefficients, Hierarchy, Individuals
from preshape.models.hierarchical.program import Model, Program, split_values
from preshape.runtime.devices import is_cpu_selected

# Upper bounds on specimens x points^2 in one batch. The cache sets the bound on a CPU, and memory on an accelerator.
_CPU_BATCH_PAIRS, _ACCELERATOR_BATCH_PAIRS = 2**18, 2**24
_MAX_BATCH_SIZE = 256

TRAJECTORY_ANGLES = {"individual": 2.1, "mean": 2.8, "shared": 2.1}
"""HMC integration time for each block, in radians of the Gaussian approximation's orbit.

All exceed pi / 2 because the metrics underestimate the largest variances.
"""


class DataTerm(NamedTuple):
    """A specimen's log likelihood and its gradient at ``latent``, which are most of a sweep's cost."""

    latent: Float[Array, "*specimens latent"]
    value: Float[Array, "*specimens"]
    gradient: Float[Array, "*specimens latent"]


class State(NamedTuple):
    """One chain's position. ``state["name"]`` is the unconstrained value of a sample site, and `update` sets some.

    Attributes:
        coefficients: The group means, then the fixed and random effects, in chart coordinates.
        latents: For each specimen, its local sites as one vector: shape coordinates, pose, and any others.
        shared: The other sites as one vector.
        program: The layout of those two vectors.
        cache: The data terms at ``latents``. Only built-in blocks that keep it valid receive one; others get None.
    """

    coefficients: Coefficients
    latents: Float[Array, "specimens latent"]
    shared: Float[Array, " shared"] | None = None
    program: Program | None = None
    cache: DataTerm | None = None

    def __getitem__(self, key: Any) -> Any:
        return self.sites[key] if isinstance(key, str) else tuple.__getitem__(self, key)

    @property
    def sites(self) -> dict[str, Array]:
        """Every sample site's unconstrained value, by name."""
        assert self.program is not None
        shared = {} if self.shared is None else split_values(self.program.shared_sites, self.shared)
        return {"coefficients": self.coefficients} | split_values(self.program.local_sites, self.latents) | shared

    def update(self, **sites: Array) -> State:
        """This state with new unconstrained values for the named sites."""
        assert self.program is not None
        if unknown := sites.keys() - self.sites.keys():
            raise KeyError(f"the model has no sites {sorted(unknown)}; its sites are {list(self.sites)}")
        values = self.sites | sites
        latents = jnp.hstack([values[name].reshape(len(self.latents), -1) for name, _ in self.program.local_sites])
        shared = [jnp.ravel(values[name]) for name, _ in self.program.shared_sites]
        return State(values["coefficients"], latents, jnp.concatenate(shared) if shared else None, self.program)

    def with_latents(self, terms: DataTerm) -> State:
        """This state at ``terms.latent``, with ``terms`` as the cache if it has one."""
        return self._replace(latents=terms.latent, cache=None if self.cache is None else terms)


class VariantMetrics(NamedTuple):
    """The parts of the Gaussian approximation that have a closed form only in the default model.

    Attributes:
        couplings: The derivative of the gradient in each specimen's latent vector with respect to its mean shape.
        information: The precision that the specimens add to each row of coefficients, with their latent vectors
            integrated out.
        shared_precision: The conditional precision of the shared sites, averaged over recent draws.
    """

    couplings: Float[Array, "specimens tangent latent"]
    information: Float[Array, "rows tangent tangent"]
    shared_precision: Float[Array, "shared shared"]


class Jumps(NamedTuple):
    """Translations between a specimen's modes.

    Attributes:
        offsets: The difference from the lower mode to the upper.
        normals: The directions in which the specimen's residual separates the two, at ``thresholds``.
    """

    offsets: Float[Array, "*specimens directions latent"]
    normals: Float[Array, "*specimens directions tangent"]
    thresholds: Float[Array, "*specimens directions"]


class HMCParameters(NamedTuple):
    """The adapted step size, and the number of leapfrog steps for the block's integration time."""

    step_size: Float[Array, "*specimens"]
    n_steps: Array


class Metrics(NamedTuple):
    """Gaussian approximations of the posterior, used as inverse mass matrices.

    Attributes:
        curvatures: Each specimen's Gauss-Newton matrix, averaged over recent draws.
        individuals: The covariance of each specimen's latent vector given the coefficients.
        conditional: The covariance of each row of coefficients given all other variables.
        marginal: The covariance of each row with the latent vectors integrated out.
        weights: Each specimen's Student-t weight, averaged over recent draws.
        precision_roots: Square roots of the rows' prior precisions, and then of each group's `Hierarchy.information`.
    """

    curvatures: Float[Array, "specimens latent latent"]
    individuals: DenseMetric
    conditional: DenseMetric
    marginal: DenseMetric
    weights: Float[Array, " specimens"]
    precision_roots: Float[Array, "rows+groups tangent tangent"]
    variant: VariantMetrics | None = None


@jax.jit  # traced once for all blocks
def _compute_data_term(model: Model, individual: Individuals, latent: Array) -> DataTerm:
    return DataTerm(
        latent, *jax.value_and_grad(model.compute_term, 3)("data", individual, model.hierarchy.row_means, latent)
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Context:
    """The model, the data and the samplers' parameters.

    Under ``shard_map`` each device holds a shard of the specimens, and ``axis`` names the mesh axis. A block that
    reduces over specimens with `sum_over` or `total` works on any number of devices.
    """

    hierarchy: Hierarchy
    likelihood: Likelihood
    individuals: Individuals
    metrics: Metrics
    hmc: dict[str, HMCParameters]
    program: Program
    shared: Float[Array, " shared"] | None = None
    jumps: Jumps | None = None
    axis: str | None = field(default=None, metadata={"static": True})

    @property
    def model(self) -> Model:
        """The NumPyro program with its arguments."""
        return Model(self.program, self.hierarchy, self.likelihood, self.shared)

    def condition(self, state: State) -> Context:
        """This context with the shared sites at their values in ``state``."""
        return replace(self, shared=state.shared)

    def joint_log_density(self, state: State) -> Float[Array, ""]:
        """The log density of all of ``state``'s unconstrained values and the data."""
        context = self.condition(state)

        def sum_batch(individuals: Individuals, latents: Array) -> Array:
            values = jax.vmap(context.log_density, (0, None, 0))(individuals, state.coefficients, latents)
            return jnp.where(individuals.present, values, 0).sum()

        return context.population_log_density(state) + context.sum_over(sum_batch, state.latents)

    def population_log_density(self, state: State) -> Float[Array, ""]:
        """The term of the sites outside the plate."""
        individual = jax.tree.map(lambda x: x[0], self.individuals)
        return self.condition(state).model.compute_term("population", individual, state.coefficients, state.latents[0])

    def log_density(self, individual: Individuals, coefficients: Coefficients, latent: Array) -> Float[Array, ""]:
        """One specimen's term of the joint log density."""
        return self.model.log_density(individual, coefficients, latent)

    def data_term(self, individual: Individuals, latent: Array) -> DataTerm:
        """The part of `log_density` that does not depend on the coefficients."""
        return _compute_data_term(self.model, individual, latent)

    def data_terms(self, state: State) -> DataTerm:
        """Every specimen's `data_term`, from the state's cache if it has one."""
        return self.map_over(self.condition(state).data_term, state.latents) if state.cache is None else state.cache

    def total(self, local: PyTree) -> PyTree:
        """The sum of ``local`` over devices."""
        return local if self.axis is None else jax.lax.psum(local, self.axis)

    def specimen_keys(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """One key per specimen, independent of the sharding."""
        count = len(self.individuals.group)
        offset = 0 if self.axis is None else count * jax.lax.axis_index(self.axis)
        return jax.vmap(jax.random.fold_in, (None, 0))(key, offset + jnp.arange(count))

    def map_over(self, function: Callable[..., PyTree], *per_specimen: PyTree) -> PyTree:
        """``function(individual, ...)`` for each specimen."""
        return self.scan_over(lambda *batch: (jax.vmap(function)(*batch), None), *per_specimen)[0]

    def sum_over(self, function: Callable[..., PyTree], *per_specimen: PyTree) -> PyTree:
        """The sum of ``function(individuals, ...)`` over batches of specimens and over devices."""
        return self.scan_over(lambda *batch: (None, function(*batch)), *per_specimen)[1]

    def scan_over(self, function: Callable[..., tuple[PyTree, PyTree]], *per_specimen: PyTree) -> tuple[PyTree, PyTree]:
        """Apply ``function`` to batches of specimens; concatenate its first results and sum its second."""
        count, inputs = len(self.individuals.group), (self.individuals, *per_specimen)
        pair_count = _CPU_BATCH_PAIRS if is_cpu_selected() else _ACCELERATOR_BATCH_PAIRS
        max_size = min(_MAX_BATCH_SIZE, max(1, pair_count // len(self.hierarchy.chart.pole) ** 2))
        size = next(size for size in range(min(count, max_size), 0, -1) if count % size == 0)
        if size == count:
            outputs, sums = function(*inputs)
            return outputs, self.total(sums)

        def accumulate(sums: PyTree, batch: PyTree) -> tuple[PyTree, PyTree]:
            outputs, terms = function(*batch)
            return jax.tree.map(jnp.add, sums, terms), outputs

        batches = jax.tree.map(lambda x: x.reshape(count // size, size, *x.shape[1:]), inputs)
        shapes = jax.eval_shape(lambda: function(*jax.tree.map(lambda x: x[0], batches))[1])
        sums, outputs = jax.lax.scan(accumulate, jax.tree.map(jnp.zeros_like, shapes), batches)
        return jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), outputs), self.total(sums)
