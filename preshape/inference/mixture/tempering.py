"""The Bayes factor for labels depending on clusters, by a ladder of tempered mixtures.

Given a partition, the odds ``R`` of dependence are known exactly. The target at ``temperature`` is the label-blind
posterior times ``R**temperature``, and the Bayes factor is the ratio of the normalizers at temperatures 1 and 0.
"""

from collections.abc import Iterable
from itertools import pairwise

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from scipy.optimize import brentq
from scipy.special import expit, gammaln, logsumexp

from preshape.inference.gibbs import Block
from preshape.inference.mixture.chain import MAX_WARMUP_ROUNDS, MixtureChain, MixtureDraws, sample_mixture, warm_up
from preshape.inference.mixture.partitions import Partitions, build_membership_matrix
from preshape.inference.mixture.state import MixtureContext

PerTemperature = Float[np.ndarray, " temperatures"]

_MAX_TEMPERATURES = 80
_BURN_IN_FRACTION = 0.15
_BATCH_ELEMENTS = 4_000_000


def run_ladder(
    schedule: Block,
    key: PRNGKeyArray,
    context: MixtureContext,
    chain: MixtureChain,
    temperatures: Iterable[float],
    n_warmup: int,
    n_draws: int,
) -> list[MixtureDraws]:
    """One chain's draws at each temperature, after a full warm-up at the first and a short burn-in at the others."""
    runs: list[MixtureDraws] = []
    for temperature in temperatures:
        key, warmup_key, draw_key = jax.random.split(key, 3)
        tempered = context._replace(temperature=float(temperature))
        n_burn_in = int(_BURN_IN_FRACTION * n_draws) + 1 if runs else n_warmup
        chain = warm_up(schedule, warmup_key, tempered, chain, n_burn_in, 1 if runs else MAX_WARMUP_ROUNDS)
        chain, draws = sample_mixture(schedule, draw_key, tempered, chain, n_draws, thin=max(1, n_draws // 50))
        runs.append(draws)
    return runs


def _estimate_log_ratio(lower: np.ndarray, upper: np.ndarray) -> float:
    """Bennett's estimate of a log ratio of normalizers, from the log ratio of densities at draws from each."""
    pooled = np.append(lower, upper)
    return brentq(lambda c: expit(lower - c).mean() - expit(c - upper).mean(), pooled.min() - 1, pooled.max() + 1)


def estimate_log_bayes_factor(temperatures: PerTemperature, log_odds: Float[np.ndarray, "temperatures draws"]) -> float:
    """The natural log Bayes factor from one ladder."""
    steps = zip(np.diff(temperatures), pairwise(log_odds), strict=True)
    return sum(_estimate_log_ratio(step * lower, step * upper) for step, (lower, upper) in steps)


def refine_temperatures(temperatures: PerTemperature, mean_log_odds: PerTemperature) -> PerTemperature:
    """``temperatures`` subdivided wherever adjacent targets overlap too little for bridge sampling."""
    # Their Jeffreys divergence, which falls with the square of the step.
    distances = np.sqrt(np.diff(temperatures) * np.abs(np.diff(mean_log_odds)))
    step_counts = np.maximum(np.ceil(distances * min(1, _MAX_TEMPERATURES / max(distances.sum(), 1))), 1).astype(int)
    steps = zip(pairwise(temperatures), step_counts, strict=True)
    return np.append(np.concatenate([np.linspace(*ends, n, endpoint=False) for ends, n in steps]), temperatures[-1])


def compute_permutation_p_value(
    partitions: Partitions, labels: Int[np.ndarray, " n"], alpha: float, n_permutations: int, rng: np.random.Generator
) -> float:
    """The permutation p-value of the mean of ``R`` over label-blind ``partitions``.

    The partitions are independent of the labels, so the test is exact whether or not their chains mixed.
    """
    members, first_rows = build_membership_matrix(partitions)
    one_hot, n_classes = np.eye(labels.max() + 1), labels.max() + 1
    # Only these terms of log R differ between permutations or partitions; a lookup table replaces gammaln calls.
    log_rising = gammaln(alpha + np.arange(len(labels) + 1)) - gammaln(alpha)
    size_terms = gammaln(n_classes * alpha) - gammaln(n_classes * alpha + members.sum(axis=1))

    def compute_statistics(labelings: np.ndarray) -> np.ndarray:
        counts = (members @ one_hot[labelings.T].reshape(len(labels), -1)).astype(int)
        terms = log_rising[counts].reshape(len(counts), len(labelings), -1).sum(axis=-1) + size_terms[:, None]
        return logsumexp(np.add.reduceat(terms, first_rows), axis=0)

    batch_size = max(1, _BATCH_ELEMENTS // (max(members.shape) * n_classes))
    sizes = np.diff(np.append(np.arange(0, n_permutations, batch_size), n_permutations))
    null = np.concatenate([compute_statistics(rng.permuted(np.tile(labels, (size, 1)), axis=1)) for size in sizes])
    return float(1 + np.sum(null >= compute_statistics(labels[None])[0] - 1e-8)) / (1 + n_permutations)
