from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from shape_oracles import to_preshape
from simulated_studies import HEXAGON, VARIANCE, build_balanced_tree, build_study, draw_brownian_noise, draw_noise

import preshape as ps

PLANTS = np.arange(48) // 4
DIETS = np.array(list("abc"))[PLANTS // 4]
OPTIONS = {"n_permutations": 99, "random_state": 0}


@pytest.fixture(scope="module")
def nested():
    rng = np.random.default_rng(1)
    shapes = HEXAGON + 2 * draw_noise(rng, 12)[PLANTS] + draw_noise(rng, 48)
    shapes[DIETS == "c", 0] += 0.3
    return build_study(rng, shapes, diet=DIETS, plant=PLANTS % 4, sex=np.tile(list("fm"), 24))


def test_nested_design_uses_plants_as_the_error(nested):
    result = ps.compute_anova(nested, "diet * sex + (1 | diet:plant)", **OPTIONS)
    assert result.table["df"].to_dict() == {"diet": 2, "sex": 1, "diet:sex": 2, "diet:plant": 9, "residual": 33}
    assert list(result.table["error_term"][:3]) == ["diet:plant", "residual", "residual"]
    assert list(result.table["p_value"][:4] <= 0.05) == [True, False, False, True]
    assert_allclose(result.variance_components["variance"], [4 * VARIANCE, VARIANCE], rtol=0.3)
    assert result.term_codings["diet:plant"] == "random intercept with 12 levels"
    with_blocks = ps.compute_anova(nested, "diet", blocks="diet:plant", **OPTIONS)
    assert with_blocks.table.equals(ps.compute_anova(nested, "diet + (1 | diet:plant)", **OPTIONS).table)


def test_replicates_in_crossed_blocks_keep_the_level():
    rng, rows, p_values = np.random.default_rng(0), np.arange(48), []
    for _ in range(30):
        shapes = HEXAGON + draw_noise(rng, 16)[rows // 3] + 0.1 * draw_noise(rng, 48)
        data = build_study(rng, shapes, side=np.array(list("LR"))[rows // 3 % 2], pair=rows // 6)
        p_values.append(ps.compute_anova(data, "side", blocks="pair", **OPTIONS).table.loc["side", "p_value"])
    assert np.sum(np.array(p_values) <= 0.05) <= 4


def test_pairwise_distances_cover_the_truth_and_respect_nesting(nested):
    test = ps.compute_anova(nested, "diet + (1 | diet:plant)", **OPTIONS).compare_levels("diet")
    distance = ps.shape_distance(HEXAGON, HEXAGON + 0.3 * (np.arange(6) == 0)[:, None])
    expected, pairs = np.array([0, distance, distance]), test.pairwise
    assert test.permuted == "whole blocks" and ((pairs["lower"] <= expected) & (expected <= pairs["upper"])).all()
    assert (pairs["lower"][1:] > distance / 3).all()


def test_replicates_that_share_a_name_are_averaged(nested):
    copies = nested[np.arange(96) // 2]
    copies.points = list(np.array(copies.points) + 0.02 * draw_noise(np.random.default_rng(1), 96))
    assert ps.compute_anova(copies, "diet", **OPTIONS).table["df"].sum() == 47
    assert ps.compute_anova(copies, "diet + (1 | specimen)", **OPTIONS).table["df"].sum() == 95


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("diet + (1 | tree)", "uses 'tree', but the covariates are"),
        ("diet + (1 | diet)", r"'\(1 \| diet\)' follows from the terms before it"),
        ("diet * (1 | plant)", "cannot read the formula"),
        ("(1 | log(plant))", "levels of a random effect are columns"),
        ("1", "no term to test"),
    ],
)
def test_invalid_formula_raises(nested, formula, message):
    with pytest.raises(ps.InputError, match=message):
        ps.compute_anova(nested, formula)


def test_allometry_finds_unequal_slopes():
    rng, groups = np.random.default_rng(0), np.arange(40) % 2
    log_sizes, slope = rng.normal(0, 0.4, 40), 0.2 * (np.arange(12) == 3).reshape(6, 2)
    shapes = to_preshape(HEXAGON + (groups * log_sizes)[:, None, None] * slope + 0.3 * draw_noise(rng, 40))
    result = ps.compute_allometry(shapes * np.exp(log_sizes)[:, None, None], groups, **OPTIONS)
    assert result.table.loc["log(size):group", "p_value"] == 0.01
    assert_allclose(result.scores["centroid_size"], np.exp(log_sizes))
    norms = [np.linalg.norm(result.slopes[group]) for group in (0, 1)]
    assert_allclose(norms, [0, ps.shape_distance(HEXAGON - slope / 2, HEXAGON + slope / 2)], atol=0.008)


def test_phylogenetic_anova_equals_generalized_least_squares():
    rng, (tree, covariance) = np.random.default_rng(0), build_balanced_tree(4)
    data = build_study(rng, HEXAGON + draw_brownian_noise(rng, covariance), tree=tree, depth=rng.normal(size=16))
    vectors, precision = ps.estimate_shapes(data).vectors, np.linalg.inv(covariance)

    def compute_error(design):
        residuals = vectors - design @ np.linalg.solve(design.T @ precision @ design, design.T @ precision @ vectors)
        return np.trace(residuals.T @ precision @ residuals)

    expected = 1 - compute_error(np.c_[np.ones(16), data.covariates["depth"]]) / compute_error(np.ones((16, 1)))
    assert ps.compute_anova(data, "depth", **OPTIONS).table.loc["depth", "r_squared"] == pytest.approx(expected)


def test_clades_are_not_mistaken_for_an_effect():
    rng, (tree, covariance), species = np.random.default_rng(0), build_balanced_tree(4, "t"), np.arange(32) // 2
    p_values = []
    for _ in range(30):
        shapes = HEXAGON + draw_brownian_noise(rng, covariance)[species] + 0.2 * draw_noise(rng, 32)
        data = build_study(rng, shapes, species // 8, tree, species=[f"t{x}" for x in species])
        tests = (ps.permutation_test(x, **OPTIONS).p_value for x in (data, replace(data, tree=None)))
        p_values.append([ps.compute_anova(data, **OPTIONS).table.loc["group", "p_value"], *tests])
    anova, test, without_tree = np.sum(np.array(p_values) <= 0.05, axis=0)
    assert max(anova, test) <= 5 and without_tree >= 25
    with pytest.raises(ps.InputError, match="cannot allow for the tree"):
        ps.bayes_factor(data)


def test_canonical_variates_separate_only_real_groups():
    rng, groups = np.random.default_rng(0), np.arange(30) % 2
    shapes = rng.normal(size=(40, 2)) + draw_noise(rng, 30, (40, 2))
    shifted = shapes + 0.3 * groups[:, None, None] * (np.arange(40) == 0)[:, None]
    scores = (
        ps.compute_canonical_variates(x, groups, kind="landmarks", random_state=0)["CV1"] for x in (shapes, shifted)
    )
    null, real = (abs(np.corrcoef(x, groups)[0, 1]) for x in scores)
    assert null < 0.45 and real > 0.95
