import numpy as np

from preshape.estimators.hierarchical.model_checks import score_specimens


def find_outliers(groups, residuals):
    names = [str(i) for i in range(len(groups))]
    return list(np.flatnonzero(score_specimens(names, groups, residuals, np.eye(20), np.ones(len(groups)))["suspect"]))


def test_large_group_is_scored_against_its_own_scale():
    groups = np.repeat([0, 1, 2], [20, 20, 10])
    residuals = np.random.default_rng(0).normal(size=(50, 20)) * np.array([1, 1, 6])[groups, None]
    assert find_outliers(groups, residuals) == []
    residuals[[3, 45]] *= 4
    assert find_outliers(groups, residuals) == [3, 45]


def test_small_group_is_scored_against_the_whole_sample():
    groups = np.repeat([0, 1], [20, 2])
    residuals = np.random.default_rng(0).normal(size=(22, 20))
    residuals[20:] *= 6
    assert find_outliers(groups, residuals) == [20, 21]
