from itertools import permutations

import numpy as np
import pytest
from mixture_oracles import compute_log_urn_probability

from preshape.inference.mixture.tempering import (
    compute_permutation_p_value,
    estimate_log_bayes_factor,
    refine_temperatures,
)


def test_bridge_sampling_recovers_gaussian_normalizer():
    # If log R is N(mean, variance) at the bottom, tempering shifts it, and log E[R] = mean + variance / 2.
    temperatures, mean, variance = np.linspace(0, 1, 11), -3.0, 40.0
    log_odds = np.random.default_rng(0).normal(mean + variance * temperatures[:, None], np.sqrt(variance), (11, 4000))
    assert estimate_log_bayes_factor(temperatures, log_odds) == pytest.approx(mean + variance / 2, abs=0.1)


def test_temperatures_are_refined_where_divergence_is_large():
    refined = refine_temperatures(np.array([0, 0.5, 1]), np.array([0, 1, 33]))
    np.testing.assert_allclose(refined, [0, 0.5, 0.625, 0.75, 0.875, 1])


def test_p_value_matches_every_permutation():
    partitions = np.array([[0, 0, 0, 1, 1, 1], [0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 0, 0], [0, 1, 1, 2, 2, 2]])
    labels = np.array([0, 0, 1, 1, 2, 2])

    def compute_mean_odds(y):
        return np.mean(
            [np.exp(sum(compute_log_urn_probability(y[row == h], 3, 0.5) for h in set(row))) for row in partitions]
        )

    null = np.array([compute_mean_odds(np.array(y)) for y in set(permutations(labels))])
    expected = np.mean(null >= compute_mean_odds(labels) * (1 - 1e-9))
    assert 0.02 < expected < 0.5
    actual = compute_permutation_p_value(partitions, labels, 0.5, 20_000, np.random.default_rng(0))
    assert actual == pytest.approx(expected, abs=0.008)
