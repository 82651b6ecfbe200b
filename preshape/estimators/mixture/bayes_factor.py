"""A Bayes factor and a permutation p-value for a difference in distribution between groups."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import PRNGKeyArray

from preshape.errors import ConvergenceWarning
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.mixture.defaults import MixtureOptions, build_setup, warn_about_data
from preshape.estimators.mixture.fitting import estimate_sweep_cost, init_overdispersed_chain, warn_if_prior_dominates
from preshape.estimators.mixture.sample_space import Sample, average_sample, read_sample, to_mixture_dataset
from preshape.inference.mixture import chain as mcmc
from preshape.inference.mixture import tempering
from preshape.inference.mixture.chain import SPLIT_MERGE_SCHEDULE, MixtureDraws
from preshape.inference.mixture.state import MixtureContext, build_mixture_context
from preshape.io import Dataset
from preshape.io.validation import build_input_error, encode_labels, validate_count, validate_group_sizes
from preshape.registration.handedness import Reflect
from preshape.runtime.batching import compute_padded_size
from preshape.runtime.devices import prefer_cpu
from preshape.runtime.precision import use_precision
from preshape.runtime.progress import create_progress_bar
from preshape.runtime.seeds import RandomState, to_seed
from preshape.runtime.threads import map_in_threads
from preshape.stats.replicates import find_replicates
from preshape.stats.sampling_units import assign_blocks
from preshape.stats.units import Codes, average_rows, combine_codes, get_first_rows

MAX_SPECIMENS = 5_000
MAX_GROUPS = 50
_PILOT_TEMPERATURES = np.linspace(0, 1, 11)
_N_WARMUP = 100
_PILOT_DRAWS = 30
_COST_PER_LADDER, _MIN_DRAWS = 100_000, 30
_MAX_VARIANCE_RATIO = 1.1


@dataclass(frozen=True)
class BayesFactor:
    """The evidence that the groups differ in distribution.

    Attributes:
        log10: The log10 Bayes factor; positive favors a difference.
        standard_error: Its Monte-Carlo error. It does not cover the choice of prior.
        p_value: From permuting the labels; it is valid whatever the prior, and at least ``1 / (n_permutations + 1)``.
        ladders: Each independent ladder's estimate; those at even indices ascend in temperature.
        temperatures: The powers of the label likelihood, from 0 to 1.
        groups: The distinct labels.
        kind: The kind of specimen.
        kernel: The kernel's name.
        converged: Whether the ladders agree well enough to quote ``log10``.
        model: The label-blind fit that gave corresponding points, where one was needed.
        unit_count: The number of independent units that were compared: specimens, or means of blocks.
        mirrored: Whether each record was reflected.
    """

    log10: float
    standard_error: float
    p_value: float
    ladders: np.ndarray
    temperatures: np.ndarray
    groups: np.ndarray
    kind: str
    kernel: str
    converged: bool
    model: HierarchicalShapeModel | None = None
    unit_count: int | None = None
    mirrored: np.ndarray | None = None

    def __str__(self) -> str:
        return f"log10 Bayes factor {self.log10:.3f} +- {self.standard_error:.3f}, permutation p = {self.p_value:.3g}"


@use_precision()
def bayes_factor(
    X: Any,
    y: Any = None,
    *,
    blocks: Any = None,
    kind: str = "auto",
    shape_model: Any = None,
    reflect: Reflect = "auto",
    kernel: Any = "auto",
    kappa_prior: Any = "gamma",
    precision: float = 1.0,
    alpha: float = 1.0,
    n_components: int | None = None,
    n_ladders: int = 12,
    n_draws: int | None = None,
    n_permutations: int = 999,
    progress: bool | None = None,
    random_state: RandomState = None,
) -> BayesFactor:
    """Compare H1, "each cluster has its own group probabilities", with H0, "all clusters share them".

    ``BF = E_H0[R]``, where ``R = prod_h DM(counts_h) / DM(counts)`` and ``DM`` is the Dirichlet-multinomial
    probability. No prior depends on the labels. Replicates that share a name are averaged.

    Args:
        X: The specimens. `DPMixture` describes them and the options not listed here.
        y: The ``(n,)`` group labels; by default the dataset's.
        blocks: As in `permutation_test`; the specimens of one group in one block are averaged. Crossed blocks must
            hold every group, and their pairing is not used.
        alpha: The Dirichlet concentration of the group probabilities.
        n_ladders: The number of independent temperature ladders.
        n_draws: Sweeps per temperature and ladder; by default fewer for more specimens.
        n_permutations: The number of label permutations for the p-value.
    """
    validate_count("n_ladders", n_ladders, 4)
    validate_count("n_permutations", n_permutations, 1)
    if n_draws is not None:
        validate_count("n_draws", n_draws, 10)
    seed, data = to_seed(random_state), to_mixture_dataset(X, kind, kernel)
    groups, labels = encode_labels(data, y)
    if data.tree is not None:
        raise build_input_error(data, "a Bayes factor cannot allow for the tree; use permutation_test or compute_anova")
    read = partial(read_sample, X, kind, kernel, shape_model, seed, reflect)
    sample, labels = _read_units(data, groups, labels, blocks, read)
    setup = build_setup(sample, MixtureOptions(kernel, kappa_prior, precision, alpha, n_components))
    warn_about_data(sample, setup)
    with prefer_cpu():
        points = setup.to_coordinates(sample.points)
        context = build_mixture_context(setup.model, points, labels, len(groups), compute_padded_size(len(labels)))
        temperatures, ladders = _run_ladders(jax.random.key(seed), context, n_ladders, n_draws, progress)

    estimates = np.array([tempering.estimate_log_bayes_factor(temperatures, _get_log_odds(x)) for x in ladders])
    estimates /= np.log(10)
    standard_error, converged = _estimate_error(estimates)
    if not converged:
        message = f"the ladders disagree, from {estimates.min():.2f} to {estimates.max():.2f}; increase n_draws"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    blind = mcmc.concatenate_draws([ladder[0] for ladder in ladders[::2]])  # descending ladders start from the labels
    warn_if_prior_dominates(setup.model, len(labels), float(np.median(blind.kappas)), blind.trace["n_clusters"].mean())
    rng = np.random.default_rng(seed)
    p_value = tempering.compute_permutation_p_value(blind.partitions, labels, alpha, n_permutations, rng)
    evidence = float(estimates.mean()), standard_error, p_value, estimates, temperatures, groups
    details = sample.space.shape_model, len(labels), sample.mirrored
    return BayesFactor(*evidence, sample.space.kind, setup.kernel_name, converged, *details)


def _read_units(data: Dataset, groups: np.ndarray, labels: Codes, blocks: Any, read: Any) -> tuple[Sample, Codes]:
    """The mean and the group of each cell (one group in one block); ``read`` is a partial `read_sample`."""
    validate_group_sizes(data, groups, labels)
    specimens = find_replicates(data, labels, include_correlated=True)
    validate_group_sizes(data[rows := get_first_rows(specimens)], groups, labels[rows])
    _, block_codes, is_crossed = assign_blocks(data, blocks, groups, labels, specimens)
    specimen_labels = labels[rows]
    cells = combine_codes(block_codes, specimen_labels)
    cell_labels = specimen_labels[get_first_rows(cells)]
    if is_crossed and len(cell_labels) < (block_codes.max() + 1) * len(groups):
        cause = "some blocks lack a group, so a Bayes factor would confound blocks with groups"
        raise build_input_error(data, f"{cause}; permutation_test adjusts for such blocks")
    if len(cell_labels) > MAX_SPECIMENS or len(groups) > MAX_GROUPS:
        cause = f"a Bayes factor takes at most {MAX_SPECIMENS:,} specimens in {MAX_GROUPS} groups"
        raise build_input_error(data, f"{cause}, not {len(cell_labels):,} in {len(groups)}")
    sample = read(specimens, _select_balanced(specimens, labels))
    return average_sample(sample, cells, _select_balanced(cells, specimen_labels)), cell_labels


def _select_balanced(units: Codes, labels: Codes) -> np.ndarray:
    """The indices of the rows to average: equally many per unit if the groups' units differ in size.

    A mean of more rows has a smaller variance, which would count as a difference in distribution.
    """
    sizes = np.bincount(units)
    variances = average_rows(1 / sizes, labels[get_first_rows(units)])
    max_size = sizes.min() if variances.max() > _MAX_VARIANCE_RATIO * variances.min() else sizes.max()
    return np.flatnonzero(pd.Series(units).groupby(units).cumcount() < max_size)


def _get_log_odds(ladder: list[MixtureDraws]) -> np.ndarray:
    return np.array([draws.trace["log_odds"] for draws in ladder])


def _run_ladders(
    key: PRNGKeyArray, context: MixtureContext, n_ladders: int, n_draws: int | None, progress: bool | None
) -> tuple[np.ndarray, list[list[MixtureDraws]]]:
    """The temperatures chosen from two pilot ladders, and each full ladder's draws in ascending order."""
    warmup_key, pilot_key, key = jax.random.split(key, 3)
    blind = context._replace(temperature=0.0)
    pilot_chain = mcmc.init_chain(warmup_key, blind, 1)
    pilot_chain = mcmc.warm_up(SPLIT_MERGE_SCHEDULE, warmup_key, blind, pilot_chain, _N_WARMUP, mcmc.MAX_WARMUP_ROUNDS)

    def run(key: PRNGKeyArray, index: int, temperatures: np.ndarray, n_draws: int) -> list[MixtureDraws]:
        start_key, key = jax.random.split(jax.random.fold_in(key, index))
        is_descending, step = index % 2 == 1, (-1) ** index
        chain = init_overdispersed_chain(start_key, blind, pilot_chain, index % 4 >= 2, is_descending)
        ladder = tempering.run_ladder(
            SPLIT_MERGE_SCHEDULE, key, context, chain, temperatures[::step], _N_WARMUP, n_draws
        )
        bar.update()
        return ladder[::step]

    with create_progress_bar("Sampling temperature ladders", n_ladders + 2, progress) as bar:
        pilots = map_in_threads(lambda index: run(pilot_key, index, _PILOT_TEMPERATURES, _PILOT_DRAWS), range(2))
        mean_log_odds = np.mean([_get_log_odds(ladder) for ladder in pilots], axis=(0, 2))
        temperatures = tempering.refine_temperatures(_PILOT_TEMPERATURES, mean_log_odds)
        budget = int(_COST_PER_LADDER / estimate_sweep_cost(context, pilot_chain) / len(temperatures))
        draws = n_draws or max(_MIN_DRAWS, budget)
        return temperatures, map_in_threads(lambda index: run(key, index, temperatures, draws), range(n_ladders))


def _estimate_error(estimates: np.ndarray) -> tuple[float, bool]:
    """The standard error of the ladders' mean, and whether it is small relative to that mean.

    Incomplete equilibration biases ascending ladders down and descending ones up. More ladders do not reduce this
    hysteresis, so the error is at least half the difference between the two directions.
    """
    hysteresis = abs(estimates[::2].mean() - estimates[1::2].mean()) / 2
    error = float(max(estimates.std(ddof=1) / np.sqrt(len(estimates)), hysteresis))
    return error, bool(error <= 0.15 + 0.02 * abs(estimates.mean()))
