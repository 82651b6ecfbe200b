from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from preshape.errors import InputError
from preshape.stats import permutation
from preshape.stats.blocks import should_average_cells
from preshape.stats.linear_model import GroupedRows
from preshape.stats.pairwise import MAX_T, adjust_holm, run_pairwise_tests
from preshape.stats.permutation import count_labelings


def run_group_test(rng, responses, groups, n_permutations=9999, covariates=None, strata=None):
    return permutation.run_group_test(rng, GroupedRows(responses, groups, covariates, strata), n_permutations)


def compute_reference_statistic(responses, groups, nuisance):
    """The equations of docs/tests.md, with dense matrices."""
    term = np.eye(groups.max() + 1)[groups][:, 1:]
    design = np.c_[term, nuisance]
    inverse = np.linalg.pinv(design)
    reduced, full = (
        responses - nuisance @ np.linalg.pinv(nuisance) @ responses,
        responses - design @ inverse @ responses,
    )
    ridge = np.sum(reduced**2) / (len(groups) - nuisance.shape[1])
    metric = np.linalg.inv(0.6 * reduced.T @ reduced + 0.4 * full.T @ full + ridge * np.eye(responses.shape[1]))
    variances = np.vecdot(full @ metric, full) / (1 - np.diag(design @ inverse))
    weights = inverse[: term.shape[1]]
    covariance, effects = weights * (variances / (1 - 0.4 * variances)) @ weights.T, weights @ responses
    return np.trace(np.linalg.solve(covariance, effects @ metric @ effects.T)) / term.shape[1]


@pytest.mark.parametrize(("sizes", "width", "split_count"), [((4, 4), 3, 35), ((4, 4), 20, 35), ((3, 5), 20, 56)])
def test_null_distribution_equals_enumeration(sizes, width, split_count):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat([0, 1], sizes))
    responses = rng.normal(size=(8, width)) + 0.3 * groups[:, None]
    result = run_group_test(rng, responses, groups)
    splits = (np.isin(range(8), chosen).astype(int) for chosen in combinations(range(8), sizes[0]))
    expected = np.sort([compute_reference_statistic(responses, split, np.ones((8, 1))) for split in splits])
    assert result.exact
    assert_allclose(np.sort(result.null_distribution), expected[:: len(expected) // split_count], rtol=1e-8)
    assert result.p_value == pytest.approx(np.mean(expected >= result.statistic * (1 - 1e-8)))


def test_statistic_with_covariates_and_strata_equals_dense_computation():
    rng, groups, strata = np.random.default_rng(1), np.arange(20) % 3, np.arange(20) // 7
    responses, covariates = rng.normal(size=(20, 4)), rng.normal(size=(20, 2)) + groups[:, None]
    expected = compute_reference_statistic(responses, groups, np.c_[np.eye(3)[strata], covariates])
    assert_allclose(run_group_test(rng, responses, groups, 9, covariates, strata).statistic, expected, rtol=1e-8)


def test_large_univariate_sample_gives_welchs_t_squared():
    rng, groups = np.random.default_rng(6), np.repeat([0, 1], [1000, 4000])
    values = rng.normal(size=5000) * (2 - groups) + 0.1 * groups
    expected = stats.ttest_ind(values[:1000], values[1000:], equal_var=False).statistic ** 2
    assert_allclose(run_group_test(rng, values[:, None], groups, 9).statistic, expected, rtol=0.005)


def test_unequal_variances_keep_the_level():
    rng, groups = np.random.default_rng(7), np.repeat([0, 1, 2], [8, 30, 30])
    samples = (rng.normal(size=(68, 8)) * (1 + (groups == 0))[:, None] for _ in range(400))
    assert 0.02 <= np.mean([run_group_test(rng, x, groups, 39).p_value <= 0.05 for x in samples]) <= 0.085


def test_paired_test_of_20000_rows_finds_a_small_shift():
    rng, groups, strata = np.random.default_rng(8), np.arange(20_000) % 2, np.arange(20_000) // 2
    responses = rng.normal(size=(20_000, 4)) + 50 * rng.normal(size=(10_000, 4))[strata] + 0.05 * groups[:, None]
    assert run_group_test(rng, responses, groups, 99, strata=strata).p_value == 0.01


def test_pairs_of_many_small_groups_reach_significance():
    rng, groups = np.random.default_rng(9), np.arange(165) // 5
    responses = rng.normal(size=(165, 8)) + 9 * rng.normal(size=(11, 8))[groups // 3]
    tests = run_pairwise_tests(rng, GroupedRows(responses, groups), 199)
    is_different = np.not_equal(*tests.pairs // 3)
    assert tests.adjustment == MAX_T
    assert np.mean(tests.adjusted_p_values[is_different] <= 0.05) > 0.95
    assert tests.adjusted_p_values[~is_different].min() > 0.05


@pytest.mark.parametrize(("block_count", "cell_spread", "expected"), [(12, 0, True), (3, 3, True), (3, 0, False)])
def test_cells_are_averaged_if_many_or_correlated(block_count, cell_spread, expected):
    rng, cells = np.random.default_rng(10), np.arange(8 * block_count) // 4
    design = cells % 2, np.empty((len(cells), 0)), cells // 2
    noise, effects = rng.normal(size=(2, 200, len(cells), 6))
    rate = np.mean([should_average_cells(x, *design) for x in noise + cell_spread * effects[:, cells]])
    assert rate == pytest.approx(float(expected), abs=0.03)


@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 3, 2), (1, 2, 3)])
def test_each_distinct_labeling_is_enumerated_once(sizes):
    rng, groups = np.random.default_rng(2), np.repeat(range(3), sizes)
    labelings = (np.array(x) for x in product(range(3), repeat=len(groups)) if sorted(x) == groups.tolist())
    distinct = {(x[:, None] == x).tobytes() for x in labelings}
    null = run_group_test(rng, rng.normal(size=(len(groups), 3)), groups).null_distribution
    assert len(null) == len(np.unique(null.round(9))) == count_labelings(sizes) == len(distinct)


def test_ties_are_preserved_and_p_value_is_positive():
    rng = np.random.default_rng(3)
    groups, many = np.repeat([0, 1], 4), np.repeat([0, 1], 20)
    assert run_group_test(rng, np.full((8, 5), 0.1), groups).p_value == 1
    assert run_group_test(rng, np.eye(8), groups).p_value == 1
    assert run_group_test(rng, rng.normal(size=(2, 5))[groups], groups).p_value == pytest.approx(1 / 35)
    assert run_group_test(rng, rng.normal(size=(40, 5)) + 9 * many[:, None], many, 99).p_value == 0.01


def test_holm_equals_a_worked_example():
    assert_allclose(adjust_holm(np.array([0.04, 0.005, 0.03, 0.01, 0.6])), [0.09, 0.025, 0.09, 0.04, 0.6])
    assert_allclose(adjust_holm(np.array([0.7, 0.6])), 1)


def test_groups_collinear_with_strata_raise_input_error():
    rng, groups = np.random.default_rng(4), np.repeat([0, 1], 4)
    with pytest.raises(InputError, match="0 degrees of freedom"):
        run_group_test(rng, rng.normal(size=(8, 3)), groups, strata=groups)


@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("design", ["plain", "confounder", "strata", "both"])
def test_type_one_error_rate_is_nominal(design, width):
    rng, groups, n_studies = np.random.default_rng(5), np.repeat([0, 1], [8, 12]), 1000
    strata = np.array([0, 0, 0, 0, 0, 1, 1, 2, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2])
    rejected = 0
    for _ in range(n_studies):
        responses, options = rng.standard_t(5, (20, width)) * np.linspace(0.2, 2, width), {}
        if design in ("confounder", "both"):
            options["covariates"] = rng.normal(size=(20, 1)) + 1.5 * groups[:, None]
            responses += options["covariates"] * rng.normal(size=width)
        if design in ("strata", "both"):
            options["strata"] = strata
            responses += 3 * rng.normal(size=(3, width))[strata]
        rejected += run_group_test(rng, responses, groups, 39, **options).p_value <= 0.05
    assert stats.binomtest(rejected, n_studies, 0.05).pvalue > 0.002
