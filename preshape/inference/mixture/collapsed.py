"""Gibbs blocks on the partition and kappa, with weights, atoms and label probabilities integrated out.

Moves are proposed from the kernel's approximate ``guide`` and accepted by its exact evidence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from preshape.inference.gibbs import Info
from preshape.inference.mixture.state import (
    ClusterTable,
    Index,
    MixtureContext,
    MixtureState,
    refresh_table,
    sample_index,
    update_table,
)
from preshape.models.mixture.kappa_priors import FixedKappa
from preshape.models.mixture.kernel import Scalar
from preshape.models.mixture.model import compute_label_probabilities

_BATCH_GROWTH, _BATCH_DECAY = 1.03, 0.8  # stationary at an acceptance rate of about 0.9
_SIZE_POWER = 0.5  # clusters are selected with probability proportional to this power of their size
_THINNING_MIN_SIZE, _THINNING_MIN_FRACTION = 200, 1 / 10  # proposals on more points than both are randomly skipped
_PARTNER_POWER = 0.4  # tempers the guide, so that merges of distant clusters are also proposed


def _sample_order(key: PRNGKeyArray, context: MixtureContext) -> Int[Array, " padded"]:
    """The indices of the points in random order, followed by those of the padding."""
    indices = jnp.arange(len(context.points), dtype=jnp.int32)
    return jax.lax.sort((jax.random.uniform(key, indices.shape) + (indices >= context.n), indices), num_keys=1)[1]


class _GuideSums(NamedTuple):
    """The part of the cluster table that proposals read."""

    class_counts: Float[Array, "slots classes"]
    sketches: Array

    def add(self, point: Index, context: MixtureContext, signs: Float[Array, " slots"]) -> _GuideSums:
        """The sums with ``point`` added ``signs`` times to each slot."""
        sketches = self.sketches + jnp.expand_dims(signs, range(1, self.sketches.ndim)) * context.sketches[point]
        return _GuideSums(self.class_counts + jnp.tensordot(signs, context.labels[point], axes=0), sketches)

    def compute_logits(self, point: Index, context: MixtureContext, kappa: Scalar) -> Float[Array, " slots"]:
        """The approximate log weight of assigning ``point`` to each slot; an empty slot represents a new cluster."""
        model, counts = context.model, self.class_counts.sum(axis=-1)
        logits = jnp.log(jnp.where(counts > 0, counts, model.precision))
        if self.class_counts.shape[-1] > 1:
            probabilities = compute_label_probabilities(self.class_counts, model.alpha)
            logits += context.label_power * jnp.log((probabilities * context.labels[point]).sum(axis=-1))
        return logits + model.kernel.guide(self.sketches, counts, context.sketches[point], kappa)


def _accept_or_reject(
    state: MixtureState,
    context: MixtureContext,
    moves: Int[Array, "padded 2"],
    n_moves: Index,
    log_proposal_ratio: Scalar,
    uniform: Scalar,
) -> tuple[MixtureState, Bool[Array, ""]]:
    """One Metropolis-Hastings test of the first ``n_moves`` rows of (point, destination slot), taken jointly."""
    (points, destinations), position = moves.T, state.position
    origins, is_move = position.assignments[points], jnp.arange(len(moves)) < n_moves

    def apply_moves(table: ClusterTable, count: Index, direction: int) -> ClusterTable:
        def apply_half_move(step: Index, table: ClusterTable) -> ClusterTable:
            index, is_addition = jnp.divmod(step, 2)  # with two writes per step, XLA would copy the table
            slot = jnp.where(is_addition, destinations[index], origins[index])
            return update_table(table, context, points[index], slot, direction * (2 * is_addition - 1))

        return jax.lax.fori_loop(0, 2 * count, apply_half_move, table)

    stale = jnp.zeros(len(state.table.log_factors), bool).at[jnp.stack([origins, destinations])].max(is_move)
    table = refresh_table(apply_moves(state.table, n_moves, 1), context, position.kappa, stale)
    accepted = jnp.log(uniform) < (table.log_factors - state.table.log_factors).sum() + log_proposal_ratio
    # Undoing rejected moves costs less than keeping a copy of the table.
    table = apply_moves(table, n_moves * ~accepted, -1)
    table = table._replace(log_factors=jnp.where(accepted, table.log_factors, state.table.log_factors))
    assignments = position.assignments.at[points].add((destinations - origins) * (is_move & accepted))
    return state._replace(position=position._replace(assignments=assignments), table=table), accepted


def reallocate(key: PRNGKeyArray, state: MixtureState, context: MixtureContext) -> tuple[MixtureState, Info]:
    """Collapsed Gibbs: every point in turn joins a cluster or starts one.

    The guide proposes assignments for a batch of points, and one Metropolis-Hastings test accepts or rejects the batch.
    Warm-up adapts the batch size between 1 and ``n``.
    """
    order_key, uniform_key = jax.random.split(key)
    order, slots = _sample_order(order_key, context), jnp.arange(len(state.table.log_factors))
    choice_uniforms, accept_uniforms = jax.random.uniform(uniform_key, (2, len(order)))

    def update_batch(carry: tuple[MixtureState, Index, Scalar]) -> tuple[MixtureState, Index, Scalar]:
        state, first, n_accepted = carry
        position = state.position

        def propose(index: Index, carry: tuple) -> tuple:
            sums, moves, n_moves, log_ratio, overflowed = carry
            point, old = order[index], position.assignments[order[index]]
            sums = sums.add(point, context, -1.0 * (slots == old))
            is_empty = sums.class_counts.sum(axis=-1) == 0
            empty_slot = (is_empty * (1 + (slots == old))).argmax()  # a singleton that remains one keeps its slot
            logits = sums.compute_logits(point, context, position.kappa)
            logits = jnp.where(is_empty & (slots != empty_slot), -jnp.inf, logits)
            new = sample_index(jnp.exp(logits - logits.max()), choice_uniforms[index])
            sums = sums.add(point, context, 1.0 * (slots == new))
            moves = jax.lax.dynamic_update_index_in_dim(moves, jnp.stack([point, new]), n_moves, axis=0)
            log_ratio = log_ratio + logits[old] - logits[new]
            return sums, moves, n_moves + (new != old), log_ratio, overflowed | ~is_empty[empty_slot]

        last = jnp.minimum(first + position.batch_size.astype(jnp.int32), context.n)
        no_moves = jnp.zeros((len(order), 2), jnp.int32), jnp.int32(0), jnp.zeros(())
        start = _GuideSums(state.table.class_counts, state.table.sketches), *no_moves, state.overflowed
        _, moves, n_moves, log_ratio, overflowed = jax.lax.fori_loop(first, last, propose, start)
        state, accepted = _accept_or_reject(state, context, moves, n_moves, log_ratio, accept_uniforms[first])
        tuned = jnp.clip(position.batch_size * jnp.where(accepted, _BATCH_GROWTH, _BATCH_DECAY), 1, context.n)
        position = state.position._replace(batch_size=jnp.where(context.adapt, tuned, position.batch_size))
        return MixtureState(position, state.table, overflowed), last, n_accepted + accepted * (last - first)

    start = state, jnp.int32(0), jnp.zeros(())
    state, _, n_accepted = jax.lax.while_loop(lambda carry: carry[1] < context.n, update_batch, start)
    return state, {"reallocation_acceptance": n_accepted / context.n}


@dataclass(frozen=True)
class SplitMerge:
    """``attempts`` proposals to split a cluster by sequential allocation, or to merge it with one nearby."""

    attempts: int = 6

    def __call__(self, key: PRNGKeyArray, state: MixtureState, context: MixtureContext) -> tuple[MixtureState, Info]:
        order_key, uniform_key = jax.random.split(key)
        order = _sample_order(order_key, context)
        uniforms = jax.random.uniform(uniform_key, (self.attempts, len(order) + 7))
        state, accepted = jax.lax.scan(partial(_split_or_merge, context, order), state, uniforms)
        return state, {"split_merge_acceptance": accepted.mean(dtype=float)}


def _split_or_merge(
    context: MixtureContext, order: Array, state: MixtureState, uniforms: Array
) -> tuple[MixtureState, Bool[Array, ""]]:
    """The first anchor stays in slot ``first``; the points allocated to the second enter or leave slot ``second``."""
    kind_uniform, thinning_uniform, slot_uniform, first_uniform, partner_uniform, second_uniform = uniforms[:6]
    accept_uniform, allocation_uniforms = uniforms[6], uniforms[7:]
    table, kappa, counts = state.table, state.position.kappa, state.table.counts
    assigned, ranks, slots = state.position.assignments[order], jnp.arange(len(order)), jnp.arange(len(counts))
    is_split, first = kind_uniform < 0.5, sample_index(counts**_SIZE_POWER, slot_uniform)
    first_rank = sample_index(1.0 * (assigned == first), first_uniform)

    def compute_partner_log_probs(sums: _GuideSums) -> Float[Array, " slots"]:
        logits = _PARTNER_POWER * sums.compute_logits(order[first_rank], context, kappa)
        return jax.nn.log_softmax(jnp.where((sums.class_counts.sum(axis=-1) > 0) & (slots != first), logits, -jnp.inf))

    table_sums = _GuideSums(table.class_counts, table.sketches)
    partner = sample_index(jnp.exp(compute_partner_log_probs(table_sums)), partner_uniform)
    second = jnp.where(is_split, counts.argmin().astype(jnp.int32), partner)
    origin, destination = jnp.where(is_split, first, second), jnp.where(is_split, second, first)
    second_rank = sample_index(1.0 * ((assigned == origin) & (ranks != first_rank)), second_uniform)
    overflowed = is_split & (counts[second] > 0)
    is_valid = jnp.where(is_split, counts[first] > 1, jnp.count_nonzero(counts) > 1) & ~overflowed
    # A move and its reverse involve the same points, so skipping by their number preserves detailed balance.
    size_limit = jnp.maximum(_THINNING_MIN_SIZE, _THINNING_MIN_FRACTION * context.n)
    is_valid &= thinning_uniform * (counts[first] + counts[second]) < size_limit
    is_free = ((assigned == first) | (assigned == second)) & (ranks != first_rank) & (ranks != second_rank) & is_valid
    (free_ranks,) = jnp.nonzero(is_free, size=len(order))

    def allocate(index: Index, carry: tuple) -> tuple:
        sums, moves, n_moves, log_allocation = carry
        point = order[free_ranks[index]]
        log_odds = jnp.diff(sums.compute_logits(point, context, kappa))[0]
        drawn = allocation_uniforms[index] < jax.nn.sigmoid(log_odds)
        joins_second = jnp.where(is_split, drawn, assigned[free_ranks[index]] == second)
        sums = sums.add(point, context, 1.0 * (jnp.arange(2) == joins_second))
        moves = jax.lax.dynamic_update_index_in_dim(moves, jnp.stack([point, destination]), n_moves, axis=0)
        log_allocation += jax.nn.log_sigmoid(jnp.where(joins_second, log_odds, -log_odds))
        return sums, moves, n_moves + joins_second, log_allocation

    anchors = order[jnp.stack([first_rank, second_rank])]
    moves = jnp.broadcast_to(jnp.stack([anchors[1], destination]), (len(order), 2))
    start = _GuideSums(context.labels[anchors], context.sketches[anchors]), moves, jnp.int32(1), jnp.zeros(())
    sums, moves, n_moves, log_allocation = jax.lax.fori_loop(0, is_free.sum(), allocate, start)

    # The probabilities of selecting these anchors, from the merged state and from the split state.
    split_sums = jax.tree.map(lambda rows, pair: rows.at[second].set(pair[1]), table_sums, sums)
    other_weight = jnp.sum(counts**_SIZE_POWER, where=(slots != first) & (slots != second))
    sizes = sums.class_counts.sum(axis=-1)
    size, weights = sizes.sum(), sizes**_SIZE_POWER
    log_split = log_allocation - jnp.log((other_weight / size**_SIZE_POWER + 1) * size * (size - 1))
    log_merge = compute_partner_log_probs(split_sums)[second]
    log_merge -= jnp.log((other_weight + weights.sum()) / weights[0] * sizes.prod())
    log_ratio = jnp.where(is_valid, jnp.where(is_split, log_merge - log_split, log_split - log_merge), -jnp.inf)
    state = state._replace(overflowed=state.overflowed | overflowed)
    return _accept_or_reject(state, context, moves, n_moves * is_valid, log_ratio, accept_uniform)


def sample_kappa(
    key: PRNGKeyArray,
    context: MixtureContext,
    start: tuple[Scalar, Scalar, PyTree],
    log_likelihood: Callable[[Scalar], tuple[Scalar, PyTree]],
    steps: int,
) -> tuple[Scalar, PyTree, Scalar]:
    """Random-walk Metropolis on log kappa from ``start = (kappa, *log_likelihood(kappa))``.

    Returns kappa, the auxiliary output of ``log_likelihood`` at it, and the acceptance rate.
    """
    model = context.model
    if isinstance(model.kappa_prior, FixedKappa):
        return start[0], start[2], jnp.ones(())
    prior = model.kappa_prior.law(context.n, model.kernel.dimension)
    step_size = 2.5 / jnp.sqrt(1.0 + context.n * model.kernel.dimension / 2)

    def step(current: tuple, noise: Array) -> tuple[tuple, Array]:
        normal, (accept_uniform, exponent) = jax.scipy.special.ndtri(noise[0]), noise[1:]
        # The posterior is narrow, so warm-up also proposes long steps, to converge from a distant initial value.
        log_step = normal * jnp.where(context.adapt, step_size**exponent, step_size)
        kappa = current[0] * jnp.exp(log_step)
        proposed = kappa, *log_likelihood(kappa)
        log_ratio = proposed[1] - current[1] + prior.log_prob(kappa) - prior.log_prob(current[0]) + log_step
        accepted = jnp.log(accept_uniform) < log_ratio
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposed, current), accepted

    (kappa, _, cache), accepted = jax.lax.scan(step, start, jax.random.uniform(key, (steps, 3)))
    return kappa, cache, accepted.mean(dtype=float)


@dataclass(frozen=True)
class UpdateKappa:
    """``steps`` Metropolis steps on kappa given the partition, valid for any prior."""

    steps: int = 2

    def __call__(self, key: PRNGKeyArray, state: MixtureState, context: MixtureContext) -> tuple[MixtureState, Info]:
        def log_likelihood(kappa: Scalar) -> tuple[Scalar, Array]:
            log_factors = refresh_table(state.table, context, kappa).log_factors
            return log_factors.sum(), log_factors

        start = state.position.kappa, state.table.log_factors.sum(), state.table.log_factors
        kappa, log_factors, acceptance = sample_kappa(key, context, start, log_likelihood, self.steps)
        position, table = state.position._replace(kappa=kappa), state.table._replace(log_factors=log_factors)
        return state._replace(position=position, table=table), {"kappa_acceptance": acceptance}
