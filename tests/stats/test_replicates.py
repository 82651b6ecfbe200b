from argparse import Namespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import preshape as ps
from preshape.cli.commands.classify import _build_folds
from preshape.stats.replicates import find_replicates

UNITS = np.arange(36) // 3
GROUPS = UNITS // 6


def build_dataset(error, names=UNITS):
    rng = np.random.default_rng(0)
    shapes = rng.normal(size=(6, 2)) + 0.05 * (rng.normal(size=(12, 6, 2))[UNITS] + error * rng.normal(size=(36, 6, 2)))
    posed = (shapes @ [1, 1j]) * np.exp(rng.normal(size=(36, 1)) * (1 + 3j))
    return ps.Dataset(list(np.stack([posed.real, posed.imag], axis=-1)), list(map(str, names)), GROUPS)


@pytest.mark.parametrize("names", [UNITS, UNITS % 6])
def test_replicates_are_found_despite_mirroring_and_missing_landmarks(names):
    data = build_dataset(0.2, names)
    data.points[1] = data.points[1] * [-1, 1]
    data.points[4][2] = np.nan
    assert_array_equal(find_replicates(data), UNITS)


def test_restarting_names_and_records_in_different_groups_stay_separate():
    assert_array_equal(find_replicates(build_dataset(100, np.arange(36) % 6)), np.arange(36))
    assert_array_equal(find_replicates(build_dataset(0.2), np.arange(36) % 3), np.arange(36))


def test_include_correlated_joins_noisy_replicates():
    data = build_dataset(1.5)
    assert find_replicates(data).max() + 1 > 24
    assert_array_equal(find_replicates(data, include_correlated=True), UNITS)


def test_outline_replicates_are_found_in_any_parametrization():
    rng, outlines = np.random.default_rng(1), []
    for amplitudes in rng.normal(0, 0.08, (12, 4))[UNITS]:
        angles = rng.uniform(0, 7) + rng.choice([1, -1]) * np.linspace(0, 2 * np.pi, rng.integers(80, 120))[:-1]
        radii = 1 + np.cos(np.outer(angles, [2, 3, 4, 5])) @ amplitudes
        outlines.append(radii[:, None] * np.c_[np.cos(angles), np.sin(angles)])
    assert_array_equal(find_replicates(ps.Dataset(outlines, list(map(str, UNITS)))), UNITS)


def test_permutation_test_and_folds_use_specimens_as_units():
    data = build_dataset(0.2)
    assert len(ps.permutation_test(data, random_state=0).null_distribution) == 462
    run = Namespace(data=data, seed=0, options=Namespace(blocks=None, folds=None))
    folds = _build_folds(run, np.arange(2), GROUPS)
    assert len(folds) == 5
    assert all(set(UNITS[training]).isdisjoint(UNITS[held_out]) for training, held_out in folds)


@pytest.mark.filterwarnings("ignore::preshape.errors.ConvergenceWarning")
@pytest.mark.slow
def test_mixtures_fit_replicate_means():
    data, options = build_dataset(0.2), {"n_draws": 10, "kernel": "isotropic", "random_state": 0}
    mixture = ps.DPMixture(n_chains=2, n_warmup=10, **options).fit(data)
    assert (len(mixture.mixture_.coordinates), len(mixture.labels_), mixture.partitions_.shape[1]) == (12, 36, 36)
    classifier = ps.DPClassifier(n_chains=2, n_warmup=10, **options | {"kernel": "tangent"}).fit(data)
    assert len(classifier.mixtures_["tangent"].coordinates) == 12
    assert list(classifier.kernel_scores_) == ["tangent"]
    assert ps.bayes_factor(data, blocks=UNITS // 2, n_ladders=4, **options).unit_count == 6
