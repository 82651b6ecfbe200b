"""Sampling a mixture's chains to convergence, and prediction from their draws."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import PRNGKeyArray

from preshape.errors import ConvergenceWarning, DataWarning, InputError
from preshape.estimators.mixture.defaults import MixtureSetup
from preshape.estimators.mixture.posterior_groups import build_mixture_posterior
from preshape.inference.gibbs import Block
from preshape.inference.mixture import chain as mcmc
from preshape.inference.mixture.chain import MixtureChain, MixtureDraws, init_chain, sample_mixture, warm_up
from preshape.inference.mixture.predictive import compute_log_joint_predictive, sample_log_density, sample_predictive
from preshape.inference.mixture.state import MixtureContext, build_mixture_context
from preshape.io.validation import validate_count
from preshape.models.mixture.kappa_priors import FixedKappa
from preshape.models.mixture.model import MixtureModel
from preshape.runtime.batching import compute_padded_size, pad_rows
from preshape.runtime.devices import prefer_cpu
from preshape.runtime.progress import create_progress_bar
from preshape.runtime.threads import map_in_threads
from preshape.stats.diagnostics import compute_ess, compute_rhat

_SCHEDULES = {"split_merge": mcmc.SPLIT_MERGE_SCHEDULE, "slice": mcmc.SLICE_SCHEDULE}
_SWEEPS_PER_ROUND = 100
_COST_PER_CHAIN, _SWEEP_LIMITS = 1_500_000, (300, 5000)
_POINT_BATCH_SIZES = (64, 512, 4096)
_DRAW_BATCH_SIZE = 64
_MAX_DENSITY_TERMS, _MAX_THINNING = 4000, 8  # a density costs one term for each cluster of each draw
_UNOCCUPIED_CLUSTERS = 12  # per unit of precision; the stick-breaking mass beyond them is under 0.001
_TARGET_RHAT, _MAX_RHAT, _MIN_ESS = 1.01, 1.05, 100
_MAX_PRIOR_GRADIENT_RATIO = 0.5
_POSTERIOR_STREAM = 3  # the samplers split off keys 0 to 2


class SamplingConfig(NamedTuple):
    """Sampler options. With ``n_draws=None``, sampling stops at ``target_ess`` or at the sweep budget."""

    sampler: Any = "split_merge"
    n_chains: int = 4
    n_warmup: int | None = None
    n_draws: int | None = None
    target_ess: float = 800
    n_kept: int = 400
    progress: bool | None = None
    builds_posterior: bool = True


def _get_schedule(sampler: Any) -> Block:
    """The schedule that ``sampler`` names or is."""
    if callable(sampler):
        return sampler
    if not isinstance(sampler, str) or sampler not in _SCHEDULES:
        raise InputError(f"sampler must be {', '.join(_SCHEDULES)} or a Schedule, not {sampler!r}")
    return _SCHEDULES[sampler]


def _count_clusters(chain: MixtureChain) -> int:
    return len(set(np.asarray(chain.position.assignments).tolist()) - {-1})


def estimate_sweep_cost(context: MixtureContext, reference: MixtureChain) -> float:
    """A sweep's approximate cost in single-point updates. Unlike elapsed time, it gives reproducible budgets."""
    statistic = jax.eval_shape(context.model.kernel.statistic, context.points[0])
    return 20 + int(context.n) * (1 + context.points[0].size / 100) + _count_clusters(reference) * statistic.size / 30


def init_overdispersed_chain(
    key: PRNGKeyArray, context: MixtureContext, reference: MixtureChain, from_above: bool, by_label: bool
) -> MixtureChain:
    """A chain with one cluster or, if ``from_above``, with many more than the warmed-up ``reference`` has."""
    if not from_above:
        chain = init_chain(key, context, 1, by_label)
        return chain._replace(n_slots=max(chain.n_slots, reference.n_slots))
    n_slots = max(reference.n_slots, mcmc.compute_slot_count(int(1.4 * _count_clusters(reference))))
    n_clusters = max(1, (n_slots * 7 // 8) // (context.labels.shape[-1] if by_label else 1))
    # At the one-cluster estimate of kappa, these clusters would merge in one sweep.
    position = init_chain(key, context, n_clusters, by_label).position._replace(kappa=reference.position.kappa)
    return MixtureChain(position, n_slots)


def _compute_diagnostics(runs: list[MixtureDraws]) -> tuple[float, float, float]:
    """The maximum rank-normalized R-hat, and the minimum bulk and tail ESS, of kappa and the number of clusters."""
    draws = np.stack([np.c_[np.log(run.trace["kappa"]), run.trace["n_clusters"]] for run in runs])
    return float(compute_rhat(draws).max()), float(compute_ess(draws).min()), float(compute_ess(draws, "tail").min())


def _warm_up_chains(
    start_key: PRNGKeyArray, key: PRNGKeyArray, context: MixtureContext, config: SamplingConfig
) -> list[MixtureChain]:
    """Warmed-up chains, initialized alternately with one cluster and with many."""
    schedule, by_label = _get_schedule(config.sampler), context.labels.shape[-1] > 1
    length = (config.n_warmup, 1) if config.n_warmup else (200 if context.n <= 2000 else 100, mcmc.MAX_WARMUP_ROUNDS)
    first = warm_up(schedule, jax.random.fold_in(key, 0), context, init_chain(start_key, context, 1, by_label), *length)

    def warm_up_chain(index: int) -> MixtureChain:
        chain = init_overdispersed_chain(jax.random.fold_in(start_key, index), context, first, index % 2 == 1, by_label)
        return warm_up(schedule, jax.random.fold_in(key, index), context, chain, *length)

    return [first, *map_in_threads(warm_up_chain, range(1, config.n_chains))]


def _sample_chains(key: PRNGKeyArray, context: MixtureContext, config: SamplingConfig, bar: Any) -> list[MixtureDraws]:
    start_key, warmup_key, key = jax.random.split(key, 3)
    chains = _warm_up_chains(start_key, warmup_key, context, config)
    budget = int(np.clip(_COST_PER_CHAIN / estimate_sweep_cost(context, chains[0]), *_SWEEP_LIMITS))
    max_sweeps = bar.total = config.n_draws or budget
    # R-hat's sampling error is about n_chains / ess, so a smaller target allows a larger value.
    target_rhat = max(_TARGET_RHAT, 1 + 6 / config.target_ess)
    runs: list[MixtureDraws] = []
    for done in range(0, max_sweeps, _SWEEPS_PER_ROUND):
        key, *keys = jax.random.split(key, config.n_chains + 1)
        n_sweeps, thin = min(_SWEEPS_PER_ROUND, max_sweeps - done), 2 if max_sweeps <= 1000 else 5
        sample = partial(sample_mixture, _get_schedule(config.sampler), n_sweeps=n_sweeps, thin=thin)
        chains, latest = map(list, zip(*map_in_threads(sample, keys, [context] * len(keys), chains), strict=True))
        runs = [mcmc.concatenate_draws(pair) for pair in zip(runs, latest, strict=True)] if runs else latest  # type: ignore[arg-type, assignment]
        bar.update(n_sweeps)
        rhat, bulk_ess, tail_ess = _compute_diagnostics(runs)
        if not config.n_draws and bulk_ess >= config.target_ess and tail_ess >= _MIN_ESS and rhat <= target_rhat:
            break
    return runs


def warn_if_prior_dominates(model: MixtureModel, n: int, kappa: float, n_clusters: float) -> None:
    """Warn if the prior keeps kappa far below the value that the within-cluster dispersion implies."""
    if isinstance(model.kappa_prior, FixedKappa):
        return
    dimension = int(model.kernel.dimension)
    low, high = np.asarray(model.kappa_prior.law(n, dimension).log_prob(kappa * np.exp([-1e-3, 1e-3])))
    # In log kappa, the likelihood's normalizer has a gradient of half the residual degrees of freedom.
    if (low - high) / 2e-3 > _MAX_PRIOR_GRADIENT_RATIO * (n - n_clusters) * dimension / 2 + 3:
        message = (
            f"kappa (about {kappa:.3g}) is dominated by its prior, so cluster widths are overestimated; "
            f"pass a wider kappa_prior, such as GammaPrior(1, {0.001 / kappa:.0e})"
        )
        warnings.warn(message, DataWarning, stacklevel=5)


@dataclass(frozen=True)
class MixtureFit:
    """A model, its training data in the kernel's coordinates, and posterior draws."""

    setup: MixtureSetup
    coordinates: np.ndarray
    labels: np.ndarray | None
    n_classes: int
    padded_size: int
    partitions: np.ndarray
    kappas: np.ndarray
    posterior: xr.DataTree
    rhat: float
    ess: float

    @property
    def converged(self) -> bool:
        return self.rhat <= _MAX_RHAT and self.ess >= _MIN_ESS

    def warn_about_posterior(self) -> None:
        """Warn if the chains have not converged, or if the prior dominates kappa."""
        if not self.converged:
            message = (
                f"the {self.setup.kernel_name} mixture's kappa or number of clusters has not converged (R-hat "
                f"{self.rhat:.3f}, bulk or tail ESS {self.ess:.0f}); increase n_warmup and n_draws"
            ) + (', or with many correlated landmarks use kernel="tangent"' if self.coordinates.ndim == 3 else "")
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        n_clusters = float(self.partitions.max(axis=1).mean() + 1)
        warn_if_prior_dominates(self.setup.model, len(self.coordinates), float(np.median(self.kappas)), n_clusters)

    def _iterate_draws(self, thin: int = 1) -> Iterator[tuple[MixtureContext, np.ndarray, np.ndarray]]:
        data = self.coordinates, self.labels, self.n_classes, self.padded_size
        context = build_mixture_context(self.setup.model, *data)
        for partition, kappa in zip(self.partitions[::thin], self.kappas[::thin], strict=True):
            yield context, pad_rows(partition.astype(np.int32), self.padded_size), kappa

    def _compute_slot_count(self, extra_clusters: int = 0) -> int:
        return mcmc.compute_slot_count(int(self.partitions.max()) + 1 + extra_clusters)

    @prefer_cpu()
    def _evaluate_log_densities(self, points: np.ndarray, evaluate: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """``evaluate`` on padded batches of the points' coordinates, converted to the volume measure."""
        coordinates = self.setup.to_coordinates(points)
        size = next((size for size in _POINT_BATCH_SIZES if 2 * size >= len(points)), _POINT_BATCH_SIZES[-1])
        batches = [pad_rows(coordinates[start : start + size], size) for start in range(0, len(points), size)]
        values, chart = np.concatenate(map_in_threads(evaluate, batches))[: len(points)], self.setup.chart
        return values if chart is None else values + chart.compute_log_density_offset(points)[:, None]

    def compute_log_joint(self, points: np.ndarray) -> np.ndarray:
        """The ``(points, classes)`` log posterior predictive density."""
        thin = int(np.clip(np.sum(self.partitions.max(axis=1) + 1) // _MAX_DENSITY_TERMS, 1, _MAX_THINNING))
        n_slots = self._compute_slot_count()

        def evaluate(batch: np.ndarray) -> np.ndarray:
            terms = (np.asarray(compute_log_joint_predictive(*x, batch, n_slots)) for x in self._iterate_draws(thin))
            return reduce(np.logaddexp, terms) - np.log(len(self.kappas[::thin]))

        return self._evaluate_log_densities(points, evaluate)

    def compute_log_density_quantiles(self, key: PRNGKeyArray, points: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The ``(points, levels)`` posterior quantiles of the log density."""
        n_slots = self._compute_slot_count(int(_UNOCCUPIED_CLUSTERS * np.clip(self.setup.model.precision, 1, 50)))

        def evaluate(batch: np.ndarray) -> np.ndarray:
            keyed = zip(jax.random.split(key, len(self.kappas)), self._iterate_draws(), strict=True)
            log_densities = [sample_log_density(key, *draw, batch, n_slots) for key, draw in keyed]
            return np.quantile(log_densities, levels, axis=0).T

        return self._evaluate_log_densities(points, evaluate)

    @prefer_cpu()
    def sample(self, seed: int, size: int) -> np.ndarray:
        """Independent points from the posterior predictive density."""
        rng, parts, n_slots = np.random.default_rng(seed), [], self._compute_slot_count()
        counts = np.bincount(rng.integers(len(self.kappas), size=size), minlength=len(self.kappas))
        for count, draw in zip(counts, self._iterate_draws(), strict=True):
            for start in range(0, count, _DRAW_BATCH_SIZE):
                key = jax.random.key(rng.integers(2**63))
                parts.append(np.asarray(sample_predictive(key, *draw, n_slots, _DRAW_BATCH_SIZE))[: count - start])
        drawn = rng.permutation(np.concatenate(parts))
        return drawn if self.setup.chart is None else self.setup.chart.to_points(drawn, rng)


@prefer_cpu()
def fit_mixture(
    key: PRNGKeyArray,
    setup: MixtureSetup,
    points: np.ndarray,
    config: SamplingConfig,
    labels: np.ndarray | None = None,
    n_classes: int = 1,
    size: int | None = None,
) -> MixtureFit:
    """Sample the posterior of ``setup`` given ``points`` and any ``labels``, padded to at least ``size`` rows."""
    validate_count("n_chains", config.n_chains, 1)
    for name in ("n_warmup", "n_draws"):
        if getattr(config, name) is not None:
            validate_count(name, getattr(config, name), 10)
    coordinates, size = setup.to_coordinates(points), compute_padded_size(size or len(points))
    context = build_mixture_context(setup.model, coordinates, labels, n_classes, size)
    with create_progress_bar(f"Sampling the {setup.kernel_name} mixture", None, config.progress) as bar:
        runs = _sample_chains(key, context, config, bar)

    posterior = xr.DataTree()
    if config.builds_posterior:
        posterior = build_mixture_posterior(jax.random.fold_in(key, _POSTERIOR_STREAM), setup, points, context, runs)
    _, partitions, kappas = mcmc.concatenate_draws(runs)
    kept = np.unique(np.linspace(0, len(kappas) - 1, config.n_kept).astype(int))
    draws = partitions[kept], kappas[kept], posterior
    rhat, bulk_ess, tail_ess = _compute_diagnostics(runs)
    return MixtureFit(setup, coordinates, labels, n_classes, size, *draws, rhat, min(bulk_ess, tail_ess))
