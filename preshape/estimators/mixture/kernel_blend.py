"""Stacking weights and tempering powers for a classifier's kernels, by cross-validation."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray
from scipy.special import log_softmax, logsumexp, softmax

from preshape.errors import InputError
from preshape.estimators.mixture.defaults import MixtureOptions, MixtureSetup, build_setup
from preshape.estimators.mixture.fitting import SamplingConfig, fit_mixture
from preshape.estimators.mixture.sample_space import Sample
from preshape.runtime.threads import map_in_threads
from preshape.stats.replicates import split_folds
from preshape.stats.units import get_first_rows

_N_FOLDS = 5
_MAX_HELD_OUT = 400
_FOLD_CONFIG = SamplingConfig(n_chains=1, n_warmup=50, n_draws=80, n_kept=20, progress=False, builds_posterior=False)
_POWERS = np.geomspace(1, 0.01, 41)


class Blend(NamedTuple):
    """By kernel: its weight, the power on its probabilities, and its mean held-out log score."""

    weights: dict[str, float]
    powers: dict[str, float]
    scores: dict[str, float]


def blend_kernels(
    key: PRNGKeyArray,
    sample: Sample,
    labels: np.ndarray,
    units: np.ndarray,
    candidates: list[MixtureOptions],
    setups: list[MixtureSetup],
) -> Blend:
    """The blend of one or two ``candidates``, whose full-sample models are ``setups``; no fold splits ``units``."""
    names = [setup.kernel_name for setup in setups]
    needs_validation = len(setups) > 1 or setups[0].chart is not None
    folds = _predict_held_out(key, sample, labels, units, candidates) if needs_validation else []
    if not folds:
        return Blend(dict.fromkeys(names, 1 / len(names)), dict.fromkeys(names, 1.0), {})
    targets, *log_joints = (np.concatenate(parts) for parts in zip(*folds, strict=True))

    powers, scores = {}, {}
    for setup, log_joint in zip(setups, log_joints, strict=True):
        # The tangent kernel takes its covariance as known, so with few specimens it is overconfident.
        grid = _POWERS[:1] if setup.chart is None else _POWERS
        log_probabilities = log_softmax(grid[:, None, None] * log_joint, axis=-1)[:, np.arange(len(targets)), targets]
        best = log_probabilities.sum(axis=1).argmax()
        powers[setup.kernel_name], scores[setup.kernel_name] = float(grid[best]), log_probabilities[best]
    weights = _compute_stacking_weights(np.array(list(scores.values())))
    means = {name: float(values.mean()) for name, values in scores.items()}
    return Blend(dict(zip(names, weights.tolist(), strict=True)), powers, means)


def _predict_held_out(
    key: PRNGKeyArray, sample: Sample, labels: np.ndarray, units: np.ndarray, candidates: list[MixtureOptions]
) -> list[list[np.ndarray]]:
    """For each stratified fold, its labels and then each candidate's log joint density of its specimens.

    Every fold fits its own covariance: one that used the held-out labels would favor the tangent kernel.
    """
    n, n_classes = len(labels), labels.max() + 1
    unit_counts = np.bincount(labels[get_first_rows(units)])
    eligible = np.flatnonzero(unit_counts[labels] > 1)  # a class of one unit stays in every training set
    if not eligible.size:
        return []
    seed = int(jax.random.bits(key, dtype="uint32"))
    folds = split_folds(labels[eligible], units[eligible], min(_N_FOLDS, int(unit_counts.max())), seed)

    def predict(fold: int) -> list[np.ndarray]:
        is_held_out, fold_key = np.isin(np.arange(n), eligible[folds[fold][1]]), jax.random.fold_in(key, fold)
        training, y = sample._replace(points=sample.points[~is_held_out]), labels[~is_held_out]
        if len(np.unique(y)) < n_classes:
            return []
        try:
            setups = [build_setup(training, options, y) for options in candidates]
        except InputError:  # the training specimens are all identical
            return []
        fits = (fit_mixture(fold_key, setup, training.points, _FOLD_CONFIG, y, n_classes, n) for setup in setups)
        return [labels[is_held_out], *(fit.compute_log_joint(sample.points[is_held_out]) for fit in fits)]

    indices = range(len(folds))[: -(-_MAX_HELD_OUT * _N_FOLDS // n)]
    return [fold for fold in map_in_threads(predict, indices) if fold]


def _compute_stacking_weights(
    log_probabilities: Float[np.ndarray, "kernels specimens"],
) -> Float[np.ndarray, " kernels"]:
    """The posterior mean, from a uniform prior, of the kernels' mixing weights given the held-out labels."""
    if len(log_probabilities) == 1:
        return np.ones(1)
    weights = (np.arange(200) + 0.5) / 200
    blends = np.c_[weights, 1 - weights]
    return softmax(logsumexp(log_probabilities + np.log(blends)[..., None], axis=1).sum(axis=1)) @ blends
