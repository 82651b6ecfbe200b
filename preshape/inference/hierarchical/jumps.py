"""Metropolis jumps between the local correspondences that the chains have found for a specimen.

At a notch or a tip, the posterior has one mode for each model point that can sit there, and HMC seldom crosses between
them. Translating the latent vector by the difference between two modes does.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from preshape.inference.gibbs import Info
from preshape.inference.hierarchical.context import Context, DataTerm, Jumps, State
from preshape.models.hierarchical.model import Individuals

_DIRECTION_COUNT = 2
_WINDOWS_PER_CHAIN = 8
_CLUSTERING_ITERATIONS = 10


def estimate_jumps(residuals: Float[np.ndarray, "chain draw latent"], size: int) -> Jumps:
    """One specimen's jumps, from draws of its latent vector minus its mean shape in the first ``size`` coordinates.

    The principal axes of window means are the directions that mix most slowly. Each is split by 2-means.
    """
    windows = np.array([x.mean(axis=0) for chain in residuals for x in np.array_split(chain, _WINDOWS_PER_CHAIN)])
    normals = np.linalg.svd(windows[:, :size] - windows[:, :size].mean(axis=0), full_matrices=False)[2][
        :_DIRECTION_COUNT
    ]
    draws = np.concatenate(residuals)
    scores = normals @ draws[:, :size].T
    thresholds = (scores.min(axis=1) + scores.max(axis=1)) / 2
    for _ in range(_CLUSTERING_ITERATIONS):
        is_upper = scores > thresholds[:, None]
        upper, lower = (x / np.maximum(x.sum(axis=1, keepdims=True), 1) for x in (is_upper, ~is_upper))
        thresholds = np.vecdot(upper + lower, scores) / 2
    return Jumps((upper - lower) @ draws, normals, thresholds)  # type: ignore[arg-type]


def individuals_by_jumps(key: PRNGKeyArray, state: State, context: Context) -> tuple[State, Info]:
    """Propose to move each specimen to the other side of one of its thresholds; a no-op without ``context.jumps``.

    A proposal that does not cross the threshold is rejected, so the move is its own inverse.
    """
    if context.jumps is None:
        return state, {}
    context = context.condition(state)

    def update(individual: Individuals, key: PRNGKeyArray, start: DataTerm, jumps: Jumps) -> DataTerm:
        def evaluate(term: DataTerm) -> tuple[Array, Array]:
            log_prior = context.model.compute_term("prior", individual, state.coefficients, term.latent)
            return log_prior + term.value, normal @ (term.latent[: len(mean)] - mean) > threshold

        choice_key, accept_key = jax.random.split(key)
        index, mean = (
            jax.random.randint(choice_key, (), 0, len(jumps.thresholds)),
            individual.compute_mean(state.coefficients),
        )
        offset, normal, threshold = (x[index] for x in jumps)
        log_density, is_upper = evaluate(start)
        proposal = context.data_term(individual, start.latent + jnp.where(is_upper, -offset, offset))
        new_log_density, new_is_upper = evaluate(proposal)
        is_accepted = (new_is_upper != is_upper) & (
            jnp.log(jax.random.uniform(accept_key)) < new_log_density - log_density
        )
        return jax.tree.map(lambda new, old: jnp.where(is_accepted, new, old), proposal, start)

    return state.with_latents(
        context.map_over(update, context.specimen_keys(key), context.data_terms(state), context.jumps)
    ), {}
