"""Quantities for each stored draw and specimen: log likelihoods, replicated shapes and a variant's own sites."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from preshape.estimators.hierarchical.sampling import Posterior
from preshape.models.distributions.gaussian import log_diagonal
from preshape.models.hierarchical.model import Individuals
from preshape.models.hierarchical.program import REQUIRED_SITES, Model
from preshape.runtime.batching import map_batches
from preshape.runtime.compilation import jit_large

_SPECIMEN_BATCH_SIZE, _DRAW_BATCH_SIZE = 8, 128


class Pointwise(NamedTuple):
    """Arrays whose leading axes are ``(chain, draw, specimen)``, or ``(chain, draw)`` for shared sites.

    Attributes:
        log_likelihood: The specimen's log likelihood given the draw's coefficients and shared sites, with its own
            shape, pose and other local sites integrated out by Laplace's method.
        replicates: The coordinates of a new shape with the specimen's group and covariates.
        shared_sites: The constrained values of a variant's additional sites outside the plate.
        local_sites: Those inside it.
    """

    log_likelihood: Float[np.ndarray, "chain draw specimen"]
    replicates: Float[np.ndarray, "chain draw specimen tangent"]
    shared_sites: dict[str, np.ndarray]
    local_sites: dict[str, np.ndarray]


def compute_pointwise(posterior: Posterior, seed: int) -> Pointwise:
    """Evaluate the stored draws of the stored specimens, in batches of fixed size."""
    draws, model = posterior.draws, jax.device_put(posterior.model)
    n_chains, n_draws = draws["coefficients"].shape[:2]
    shared = draws["shared"] if "shared" in draws.blocks else None
    samples = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (draws["coefficients"], shared, draws["latents"]))
    stored, key = posterior.individuals, jax.random.key(seed)

    def evaluate_specimens(indices: np.ndarray) -> PyTree:
        specimens = jax.tree.map(lambda x: x[indices], (stored, posterior.modes, posterior.roots)), indices

        def evaluate_draws(rows: np.ndarray) -> PyTree:
            batch = samples[0][rows], None if shared is None else samples[1][rows], samples[2][rows[:, None], indices]
            return _evaluate(key, model, specimens, (*batch, rows))

        results = map_batches(evaluate_draws, np.arange(n_chains * n_draws), _DRAW_BATCH_SIZE)
        return jax.tree.map(lambda x: x.swapaxes(0, 1), results)

    results = map_batches(evaluate_specimens, np.arange(len(posterior.modes)), _SPECIMEN_BATCH_SIZE, threads=True)
    result = Pointwise(
        *jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(n_chains, n_draws, len(x), *x.shape[2:]), results)
    )
    return result._replace(shared_sites={name: x[:, :, 0] for name, x in result.shared_sites.items()})


@jit_large
def _evaluate(key: PRNGKeyArray, model: Model, specimens: PyTree, draws: PyTree) -> PyTree:
    def evaluate(specimen: PyTree, coefficients: Array, shared: Array | None, latent: Array, row: Array) -> PyTree:
        ((individual, mode, root), index), conditioned = specimen, model._replace(shared=shared)
        # The expansion point and the Hessian are fixed. The gradient term accounts for the shift of the mode.
        value, gradient = jax.value_and_grad(conditioned.log_density, 2)(individual, coefficients, mode)
        log_volume = log_diagonal(root) + len(mode) / 2 * jnp.log(2 * jnp.pi)
        log_likelihood = value + jnp.sum((root.astype(mode.dtype) @ gradient) ** 2) / 2 + log_volume
        replicate = conditioned.sample_shape(
            jax.random.fold_in(jax.random.fold_in(key, index), row), individual, coefficients
        )
        sites = conditioned.get_values(individual, coefficients, latent.astype(mode.dtype))
        extra = ({name: x for name, x in group.items() if name not in REQUIRED_SITES} for group in sites)
        return log_likelihood, replicate.astype(np.float32), *extra

    return jax.vmap(jax.vmap(evaluate, (0, None, None, 0, None)), (None, 0, 0, 0, 0))(specimens, *draws)


@jax.jit
def sample_shapes(keys: PRNGKeyArray, model: Model, individuals: Individuals, coefficients: Array) -> Array:
    """The coordinates of one new shape for each of ``individuals``."""
    return jax.vmap(model.sample_shape, (0, 0, None))(keys, individuals, coefficients)
