"""The exact blocked Gibbs sampler of Papaspiliopoulos (2008), which slices the stick-breaking weights."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from preshape.inference.gibbs import Info
from preshape.inference.mixture.collapsed import sample_kappa
from preshape.inference.mixture.state import (
    MixtureContext,
    MixtureState,
    build_mixture_state,
    sample_atoms,
    sample_index,
)
from preshape.models.mixture.kernel import Scalar
from preshape.models.mixture.model import compute_stick_weights

_KAPPA_STEPS = 3


def _sample_stick_order(
    key: PRNGKeyArray, counts: Float[Array, " slots"], precision: Scalar | float
) -> Int[Array, " slots"]:
    """The slot at each stick-breaking index, or -1 if it is unoccupied, sampled given the partition."""

    def sample_next(remaining: Array, uniform: Scalar) -> tuple[Array, Array]:
        slot = sample_index(jnp.append(precision, remaining), uniform) - 1
        return jnp.where(jnp.arange(len(counts)) == slot, 0, remaining), slot

    return jax.lax.scan(sample_next, counts, jax.random.uniform(key, counts.shape))[1]


def blocked_gibbs(key: PRNGKeyArray, state: MixtureState, context: MixtureContext) -> tuple[MixtureState, Info]:
    """Draw the weights, slices, atoms and label probabilities, then every point's cluster at once, then kappa.

    Other blocks treat slots as exchangeable, so this one first samples the clusters' stick-breaking order, and can
    therefore follow any of them in a schedule.
    """
    if context.temperature is not None:
        raise ValueError("blocked_gibbs requires context.temperature=None; use reallocate and SplitMerge")
    order_key, stick_key, slice_key, atom_key, label_key, choice_key, kappa_key = jax.random.split(key, 7)
    model, position, n_slots = context.model, state.position, len(state.table.log_factors)
    is_observed = jnp.arange(len(context.points)) < context.n

    sources = _sample_stick_order(order_key, state.table.counts, model.precision)
    table = jax.tree.map(lambda sums: jnp.concatenate([sums, jnp.zeros_like(sums[:1])])[sources], state.table)
    indices = (sources == position.assignments[:, None]).argmax(axis=-1)
    tail_counts = context.n - jnp.cumsum(table.counts)
    stick_weights = compute_stick_weights(jax.random.beta(stick_key, 1 + table.counts, model.precision + tail_counts))
    weights, remaining_mass = stick_weights[:-1], stick_weights[-1]
    slices = jnp.where(is_observed, weights[indices] * jax.random.uniform(slice_key, indices.shape), 1)
    overflowed = state.overflowed | (tail_counts[-1] > 0) | (remaining_mass > slices.min())

    atoms = sample_atoms(atom_key, model.kernel, table.totals, table.counts, position.kappa)
    logits = jax.lax.map(lambda atom: model.kernel.component(atom, position.kappa).log_prob(context.points), atoms).T
    if table.class_counts.shape[-1] > 1:
        log_class_probabilities = jax.nn.log_softmax(jax.random.loggamma(label_key, model.alpha + table.class_counts))
        logits += log_class_probabilities.T[context.labels.argmax(axis=-1)]
    probabilities = jax.nn.softmax(jnp.where(weights > slices[:, None], logits, -jnp.inf))
    choices = jax.vmap(sample_index)(probabilities, jax.random.uniform(choice_key, indices.shape))
    assignments = jnp.where(is_observed, choices, -1)

    def log_likelihood(kappa: Scalar) -> tuple[Scalar, None]:
        log_probs = model.kernel.component(atoms[assignments], kappa).log_prob(context.points)
        return jnp.sum(log_probs, where=is_observed), None

    start = position.kappa, *log_likelihood(position.kappa)
    kappa, _, acceptance = sample_kappa(kappa_key, context, start, log_likelihood, _KAPPA_STEPS)
    state = build_mixture_state(context, position._replace(assignments=assignments, kappa=kappa), n_slots)
    return state._replace(overflowed=overflowed), {"kappa_acceptance": acceptance}
