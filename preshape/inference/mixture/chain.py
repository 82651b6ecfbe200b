"""Initialization and sampling of one mixture chain, with a cluster table that grows when it is full."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int, PRNGKeyArray

from preshape.errors import InputError
from preshape.inference.gibbs import Block, Schedule, run_chain
from preshape.inference.mixture.collapsed import SplitMerge, UpdateKappa, reallocate
from preshape.inference.mixture.slice_sampler import blocked_gibbs
from preshape.inference.mixture.state import MixtureContext, MixturePosition, MixtureState, build_mixture_state
from preshape.models.mixture.kappa_priors import FixedKappa
from preshape.models.mixture.model import compute_log_label_evidence

SPLIT_MERGE_SCHEDULE = Schedule((reallocate, SplitMerge(), UpdateKappa()))
SLICE_SCHEDULE = Schedule((blocked_gibbs,))

MIN_SLOTS, MAX_SLOTS = 32, 1024
MAX_WARMUP_ROUNDS = 6
_SWEEPS_PER_CALL = 10
_INITIAL_BATCH_SIZE = 32.0


class MixtureChain(NamedTuple):
    """A chain between runs: its position, and the table size that it has required."""

    position: MixturePosition
    n_slots: int


class MixtureDraws(NamedTuple):
    """The output of `sample_mixture`.

    Attributes:
        trace: For each sweep, ``kappa``, ``n_clusters``, ``lp`` (the log joint density of the data, the partition and
            kappa), ``log_score`` (its cluster factors), ``log_odds`` (of the labels depending on the clusters) and
            the blocks' diagnostics.
        partitions: The clusters, numbered from 0, after every ``thin``-th sweep.
        kappas: Kappa after those sweeps.
    """

    trace: dict[str, Float[np.ndarray, " sweeps"]]
    partitions: Int[np.ndarray, "kept n"]
    kappas: Float[np.ndarray, " kept"]


def concatenate_draws(runs: Sequence[MixtureDraws]) -> MixtureDraws:
    """Successive runs as one."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *runs)


def compute_slot_count(n_clusters: int) -> int:
    """The smallest table size that exceeds ``n_clusters``."""
    return max(MIN_SLOTS, 2 ** int(n_clusters).bit_length())


def relabel_contiguously(assignments: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """The same partition, with its clusters numbered from 0 without gaps."""
    return (np.cumsum(np.bincount(assignments) > 0) - 1)[assignments]


@jax.jit
def _compute_initial_position(
    context: MixtureContext, seeds: Int[Array, " padded"], n_seeds: int
) -> tuple[Array, Array]:
    """Each point's nearest seed point, and the grid value of kappa with the highest posterior for one cluster."""
    kernel, prior, is_observed = context.model.kernel, context.model.kappa_prior, jnp.arange(len(seeds)) < context.n

    def compute_log_likelihood(seed: Array, kappa: Array) -> Array:
        return jnp.asarray(kernel.component(context.points[seed], kappa).log_prob(context.points))

    if isinstance(prior, FixedKappa):
        kappa = jnp.asarray(prior.value)
    else:
        grid = jnp.logspace(-6, 14, 41)
        log_prior = prior.law(context.n, kernel.dimension).log_prob(grid) + jnp.log(grid)
        log_likelihoods = jax.lax.map(lambda k: compute_log_likelihood(seeds[0], k).sum(where=is_observed), grid)
        kappa = grid[jnp.nanargmax(log_prior + log_likelihoods)]

    def assign_to_seed(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        clusters, best = carry
        log_likelihood = compute_log_likelihood(seeds[index], kappa)
        return jnp.where(log_likelihood > best, index, clusters), jnp.maximum(log_likelihood, best)

    start = jnp.zeros(len(seeds), int), jnp.full(len(seeds), -jnp.inf)
    return jax.lax.fori_loop(0, n_seeds, assign_to_seed, start)[0], kappa


def init_chain(key: PRNGKeyArray, context: MixtureContext, n_clusters: int, by_label: bool = False) -> MixtureChain:
    """A chain at about ``n_clusters`` clusters around random points; ``by_label`` splits each of them by class."""
    n, size = int(context.n), len(context.points)
    seeds = np.resize(np.random.default_rng(np.asarray(jax.random.key_data(key))).permutation(n), size)
    clusters, kappa = jax.device_get(_compute_initial_position(context, seeds, min(n_clusters, n)))
    if by_label:
        clusters = clusters * context.labels.shape[-1] + np.asarray(context.labels).argmax(axis=-1)
    assignments = np.append(relabel_contiguously(clusters[:n]), np.full(size - n, -1)).astype(np.int32)
    position = MixturePosition(*jax.device_put((assignments, kappa, np.asarray(_INITIAL_BATCH_SIZE, kappa.dtype))))
    return MixtureChain(position, compute_slot_count(int(assignments.max()) + 1))


@partial(jax.jit, static_argnames=("schedule", "n_slots"))
def run_sweeps(
    schedule: Block,
    n_slots: int,
    key: PRNGKeyArray,
    call_index: int,
    position: MixturePosition,
    context: MixtureContext,
) -> tuple[MixturePosition, tuple[Array, Array, dict[str, Array]]]:
    """The position after ``_SWEEPS_PER_CALL`` sweeps, the overflow flag, and each sweep's assignments and trace."""

    model = context.model
    prior = model.kappa_prior.law(context.n, model.kernel.dimension)
    log_crp_constant = gammaln(model.precision) - gammaln(model.precision + context.n)

    def record(state: MixtureState) -> tuple[Array, dict[str, Array]]:
        table, alpha = state.table, model.alpha
        log_odds = compute_log_label_evidence(table.class_counts, alpha).sum(where=table.counts > 0)
        return state.position.assignments, {
            "kappa": state.position.kappa,
            "n_clusters": jnp.count_nonzero(table.counts),
            "log_score": table.log_factors.sum(),
            "lp": table.log_factors.sum() + log_crp_constant + prior.log_prob(state.position.kappa),
            "log_odds": log_odds - compute_log_label_evidence(table.class_counts.sum(axis=0), alpha),
        }

    # Rebuilding the table discards the rounding error of incremental updates.
    state = build_mixture_state(context, position, n_slots)
    key = jax.random.fold_in(key, call_index)
    state, (assignments, trace), info = run_chain(schedule, key, state, context, _SWEEPS_PER_CALL, record)
    return state.position, (state.overflowed, assignments, trace | info)


def sample_mixture(
    schedule: Block, key: PRNGKeyArray, context: MixtureContext, chain: MixtureChain, n_sweeps: int, thin: int = 10
) -> tuple[MixtureChain, MixtureDraws]:
    """The chain after ``n_sweeps`` (rounded up to tens), and its draws, with every ``thin``-th partition.

    Sweeps that fill the table are run again, with the same key, in a table twice the size. No block's random numbers
    depend on that size, so the chain is the one that an unbounded table would give.
    """
    (position, n_slots), n, runs = chain, int(context.n), []
    for call_index in range(-(-n_sweeps // _SWEEPS_PER_CALL)):
        while True:
            if n_slots > MAX_SLOTS:
                raise InputError(f"the mixture needs more than {MAX_SLOTS} clusters; lower precision or drop ties")
            end, results = run_sweeps(schedule, n_slots, key, call_index, position, context)
            overflowed, assignments, trace = jax.device_get(results)
            if not overflowed:
                break
            n_slots *= 2
        if not np.isfinite(trace["log_score"]).all():
            raise FloatingPointError("the kernel's log_evidence is not finite; check its parameters and kappa_prior")
        position = end
        kept = (call_index * _SWEEPS_PER_CALL + np.arange(1, _SWEEPS_PER_CALL + 1)) % thin == 0
        partitions = np.array([relabel_contiguously(row[:n]) for row in assignments[kept]], np.int16).reshape(-1, n)
        runs.append(MixtureDraws(trace, partitions, trace["kappa"][kept]))
    return MixtureChain(position, n_slots), concatenate_draws(runs)


def warm_up(
    schedule: Block, key: PRNGKeyArray, context: MixtureContext, chain: MixtureChain, n_sweeps: int, max_rounds: int = 1
) -> MixtureChain:
    """The chain after ``n_sweeps`` of adaptation, repeated up to ``max_rounds`` times while the posterior rises."""
    adapting = context._replace(adapt=True)
    for round_key in jax.random.split(key, max_rounds):
        chain, draws = sample_mixture(schedule, round_key, adapting, chain, n_sweeps, thin=n_sweeps)
        _, middle, late = np.array_split(draws.trace["log_score"], 3)
        if late.mean() - middle.mean() <= late.std():
            break
    return chain
