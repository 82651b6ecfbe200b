from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import special_ortho_group
from simulated_studies import (
    HEXAGON,
    NOISE,
    VARIANCE,
    build_balanced_tree,
    build_study,
    draw_brownian_noise,
    draw_noise,
)

import preshape as ps
from preshape.stats.covariation import PointCovariances

OPTIONS = {"n_permutations": 99, "random_state": 0}
FACE = np.array([[0, 1.5], [0, -1.2], [1, 0.8], [-1, 0.8], [0.7, -0.6], [-0.7, -0.6]])
PAIRS = np.array([[2, 3], [4, 5]])


def test_disparity_is_unbiased_covers_and_keeps_its_level():
    rng, groups, scales = np.random.default_rng(0), np.repeat([0, 1, 2], [4, 20, 12]), np.array([1, 1, 2])
    means = HEXAGON + 3 * draw_noise(rng, 3)[groups]
    results = [
        ps.compute_disparity(means + scales[groups, None, None] * draw_noise(rng, 36), groups, **OPTIONS)
        for _ in range(60)
    ]
    expected = VARIANCE * scales**2
    assert_allclose(np.mean([x.variances for x in results], axis=0), expected, rtol=0.12)
    covers = [(x.intervals["lower"] <= expected) & (expected <= x.intervals["upper"]) for x in results]
    assert 0.88 <= np.mean(covers) <= 0.99
    equal, _, unequal = np.mean([x.pairwise["p_value"] <= 0.05 for x in results], axis=0)
    assert equal <= 0.13 and unequal > 0.95


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_matching_symmetry_recovers_its_components(is_mirrored):
    rng, rows = np.random.default_rng(0), np.arange(160)
    individuals, sides = rows // 4, rows // 2 % 2
    shapes = (
        HEXAGON + 3 * draw_noise(rng, 40)[individuals] + draw_noise(rng, 80)[rows // 2] + 0.5 * draw_noise(rng, 160)
    )
    shapes[sides == 1, 0] += 0.05
    shapes[sides == 1] *= [-1 if is_mirrored else 1, 1]
    result = ps.compute_asymmetry(
        build_study(rng, shapes, animal=individuals, side=np.array(list("LR"))[sides]), "animal", "side", **OPTIONS
    )
    assert result.table["df"].to_dict() == {"individual": 39, "side": 1, "individual:side": 39, "residual": 80}
    assert (result.table["p_value"][:3] == 0.01).all()
    assert_allclose(result.variance_components["variance"], VARIANCE * np.array([9, 1, 0.25]), rtol=0.25)
    distance = ps.shape_distance(HEXAGON, HEXAGON + 0.05 * (np.arange(6) == 0)[:, None])
    assert result.directional["lower"] < distance < result.directional["upper"] < 1.5 * distance


def test_object_symmetry_keeps_its_level_without_asymmetry():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(50):
        shapes = FACE + 3 * draw_noise(rng, 10)
        shapes = (shapes + shapes[:, [0, 1, 3, 2, 5, 4]] * [-1, 1]).repeat(2, axis=0) / 2 + draw_noise(rng, 20)
        data = replace(build_study(rng, shapes, animal=np.arange(20) // 2), landmark_pairs=PAIRS)
        result = ps.compute_asymmetry(data, "animal", **OPTIONS)
        p_values.append(result.table["p_value"][:3])
    individual, directional, fluctuating = np.sum(np.array(p_values) <= 0.05, axis=0)
    assert individual == 50 and max(directional, fluctuating) <= 6
    symmetric = result.symmetric_shapes[0]
    assert ps.shape_distance(symmetric, symmetric[[0, 1, 3, 2, 5, 4]] * [-1, 1]) < 1e-4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs landmark_pairs="),
        ({"side": "side"}, "'s4' has no record of the side 'R'"),
        ({"side": "animal"}, "2 values, not 3"),
    ],
)
def test_invalid_symmetry_raises(options, message):
    rng = np.random.default_rng(0)
    data = build_study(rng, FACE + draw_noise(rng, 5), animal=[0, 0, 1, 1, 2], side=list("LRLRL"))
    with pytest.raises(ps.InputError, match=message):
        ps.compute_asymmetry(data, "animal", **options)


def test_phylogenetic_signal_is_one_under_brownian_motion():
    rng, (tree, covariance) = np.random.default_rng(0), build_balanced_tree(5)
    brownian, independent = (
        [
            ps.compute_phylogenetic_signal(
                build_study(rng, HEXAGON + draw_brownian_noise(rng, x), tree=tree), **OPTIONS
            )
            for _ in range(25)
        ]
        for x in (covariance, np.eye(32))
    )
    assert np.mean([x.statistic for x in brownian]) == pytest.approx(1, abs=0.06)
    assert all(x.p_value == 0.01 and x.pagel_lambda["lower"] > 0.6 for x in brownian)
    assert sum(x.p_value <= 0.05 for x in independent) <= 4 and all(x.pagel_lambda["median"] < 0.4 for x in independent)


def test_covariance_ratio_is_the_definition_averaged_over_rotations():
    rng, modules = np.random.default_rng(0), np.arange(6) // 3
    rows = (rng.normal(size=(30, 18)) @ rng.normal(size=(18, 18))).reshape(30, 6, 3)
    sums = []
    for rotation in special_ortho_group.rvs(3, 2000, random_state=rng):
        squares = (lambda x: x.T @ x)((rows @ rotation).reshape(30, 18)) ** 2 * (1 - np.eye(18))
        sums.append([squares[:9, 9:].sum(), squares[:9, :9].sum(), squares[9:, 9:].sum()])
    between, first, second = np.mean(sums, axis=0)
    actual = PointCovariances.from_residuals(rows.reshape(30, 18), 3).compute_ratios(modules)
    assert actual == pytest.approx(np.sqrt(between / np.sqrt(first * second)), rel=0.003)


def test_modularity_finds_true_modules_only():
    rng, modules = np.random.default_rng(0), np.arange(24) % 2
    shapes = rng.normal(size=(24, 2)) + draw_noise(rng, 60, (24, 2))
    shapes += (
        np.einsum("nmk,pkd->npd", *[rng.normal(size=x) for x in ((60, 1, 2), (24, 2, 2))])
        * NOISE
        * (modules == 0)[:, None]
    )
    shapes += (
        np.einsum("nmk,pkd->npd", *[rng.normal(size=x) for x in ((60, 1, 2), (24, 2, 2))])
        * NOISE
        * (modules == 1)[:, None]
    )
    true, false = (
        ps.compute_modularity(shapes, x, kind="landmarks", **OPTIONS) for x in (modules, np.arange(24) // 12)
    )
    assert true.p_value == 0.01 and true.interval[1] < 0.7 and false.p_value > 0.1


def test_pls_recovers_a_latent_correlation_and_keeps_its_level():
    rng, results = np.random.default_rng(0), []
    for _ in range(25):
        x, y, latent = rng.normal(size=(50, 4)), rng.normal(size=(50, 3)), rng.normal(size=(50, 1))
        results.append([ps.compute_pls(x + size * latent, y + size * latent, **OPTIONS) for size in (0, 1)])
    expected = np.sqrt(4 / 5 * 3 / 4)
    assert sum(null.p_value <= 0.05 for null, _ in results) <= 4
    assert sum(real.interval[0] < expected < real.interval[1] for _, real in results) >= 21
    real = results[0][1]
    assert real.statistic == pytest.approx(np.corrcoef(real.x_scores[:, 0], real.y_scores[:, 0])[0, 1])


def test_pls_superimposes_raw_landmarks_and_matches_datasets_by_name():
    rng = np.random.default_rng(0)
    shapes = HEXAGON + draw_noise(rng, 20)
    first, second = build_study(rng, shapes), build_study(rng, shapes)
    assert ps.compute_pls(first, second[rng.permutation(20)], **OPTIONS).statistic == pytest.approx(1)
    assert ps.compute_pls(np.array(first.points), np.array(second.points), **OPTIONS).statistic == pytest.approx(1)
    with pytest.raises(ps.InputError, match="'s0' has no single match"):
        ps.compute_pls(first, replace(second, names=["other", *second.names[1:]]))
