"""A mixture's draws as an ArviZ tree, with pointwise log likelihoods and replicated datasets for a subset of draws."""

from contextlib import suppress

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float, Int, PRNGKeyArray

from preshape.estimators.mixture.defaults import MixtureSetup
from preshape.estimators.mixture.sample_space import IsotropicKernel
from preshape.estimators.mixture.tangent_chart import compute_tangent_vectors
from preshape.estimators.posterior import build_posterior
from preshape.inference.mixture.chain import MixtureDraws, compute_slot_count
from preshape.inference.mixture.predictive import compute_log_leave_one_out, sample_dataset, sample_new_assignments
from preshape.inference.mixture.state import MixtureContext
from preshape.models.mixture.real_watson_kernel import RealWatsonKernel
from preshape.runtime.batching import pad_rows
from preshape.runtime.threads import map_in_threads

_MAX_GROUP_VALUES = 8_000_000  # 32 MB in single precision
_LIKELIHOOD_DRAW_LIMITS, _SWEEPS_PER_LIKELIHOOD_DRAW = (100, 400), 24
_PREDICTIVE_DRAWS = 50  # the number that az.plot_ppc_dist shows
_DIMS = {"coordinates": ["specimen", "coordinate"], "distance": ["specimen"], "specimens": ["specimen"]}


def build_mixture_posterior(
    key: PRNGKeyArray, setup: MixtureSetup, points: np.ndarray, context: MixtureContext, runs: list[MixtureDraws]
) -> xr.DataTree:
    """The tree for the chains ``runs``, which were sampled given ``points``."""
    stats = {name: np.stack([run.trace[name] for run in runs]) for name in runs[0].trace}
    draws = {name: stats.pop(name) for name in ("kappa", "n_clusters")}
    del stats["log_odds"], stats["log_score"]
    observed = _summarize_points(setup, points)
    if observed["coordinates"].size * _PREDICTIVE_DRAWS > _MAX_GROUP_VALUES:
        del observed["coordinates"]
    count = np.clip(draws["kappa"].size // _SWEEPS_PER_LIKELIHOOD_DRAW, *_LIKELIHOOD_DRAW_LIMITS)
    likelihood_indices = _select_draws(runs, min(count, _MAX_GROUP_VALUES // len(points)))
    predictive_indices = _select_draws(runs, _PREDICTIVE_DRAWS)
    n_slots = compute_slot_count(max(int(run.partitions.max()) for run in runs) + 1)

    padded_size = len(context.points)

    def get_draw(run: MixtureDraws, index: int) -> tuple:
        return context, pad_rows(run.partitions[index].astype(np.int32), padded_size), run.kappas[index]

    def compute_likelihoods(run: MixtureDraws) -> np.ndarray:
        rows = [compute_log_leave_one_out(*get_draw(run, index), n_slots) for index in likelihood_indices]
        return (np.array(rows)[:, : len(points)] + offset).astype(np.float32)

    def replicate(run: MixtureDraws, key: PRNGKeyArray) -> dict[str, np.ndarray]:
        rng, summaries = np.random.default_rng(np.asarray(jax.random.key_data(key))), []
        for index, draw_key in zip(predictive_indices, jax.random.split(key, len(predictive_indices)), strict=True):
            slots = pad_rows(sample_new_assignments(rng, run.partitions[index], setup.model.precision), padded_size)
            table_size = max(n_slots, compute_slot_count(slots.max()))
            sampled = np.asarray(sample_dataset(draw_key, *get_draw(run, index), slots, table_size))[: len(points)]
            summary = _summarize_points(setup, sampled if setup.chart is None else setup.chart.to_points(sampled, rng))
            summaries.append({name: summary[name] for name in observed})
        return _stack(summaries)

    offset = 0 if setup.chart is None else setup.chart.compute_log_density_offset(points)
    predictive = None
    with suppress(NotImplementedError):  # a custom kernel's distributions need no sampler
        predictive = _stack(map_in_threads(replicate, runs, jax.random.split(key, len(runs))))
    thin = draws["kappa"].shape[1] // len(runs[0].kappas)
    indices = {"log_likelihood": likelihood_indices, "posterior_predictive": predictive_indices}
    return build_posterior(
        draws,
        stats,
        _DIMS,
        log_likelihood={"specimens": np.stack(map_in_threads(compute_likelihoods, runs))},
        observed_data=observed,
        posterior_predictive=predictive,
        draw_indices={group: thin * (values + 1) - 1 for group, values in indices.items()},
    )


def _stack(variables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return jax.tree.map(lambda *rows: np.stack(rows), *variables)


def _select_draws(runs: list[MixtureDraws], count: int) -> Int[np.ndarray, " draws"]:
    """Evenly spaced indices of each run's partitions, about ``count`` over all runs."""
    return np.unique(np.linspace(0, len(runs[0].kappas) - 1, -(-count // len(runs))).astype(int))


def _summarize_points(setup: MixtureSetup, points: np.ndarray) -> dict[str, Float[np.ndarray, "n ..."]]:
    """Tangent coordinates at the base measure's location, and their norms; with a custom kernel, the points' own."""
    kernel = setup.model.kernel
    if setup.chart is not None:
        points = compute_tangent_vectors(setup.chart.pole, points, setup.chart.is_axial)
    elif isinstance(kernel, IsotropicKernel):
        points = compute_tangent_vectors(np.asarray(kernel.loc), points, isinstance(kernel, RealWatsonKernel))
    coordinates = points.reshape(len(points), -1).astype(np.float32)
    return {"coordinates": coordinates, "distance": np.linalg.norm(coordinates, axis=1)}
