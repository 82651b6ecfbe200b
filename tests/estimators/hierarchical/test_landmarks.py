"""Fits to simulated landmarks. All have one size and one covariate, so that they share one compilation."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from shape_oracles import align_to, randomize_pose, to_preshape

import preshape as ps
from preshape.manifolds import Chart, Scatter
from preshape.models import ImputationPrior

N, SPREAD = 96, 0.03
BASE = np.array([[1.6, 0.0], [0.6, 0.8], [-0.5, 0.9], [-1.2, 0.1], [-0.7, -0.8], [0.2, -1.0]])
GROUPS = np.arange(N) % 2
DIFFERENCE, EFFECT, MODE = 2 * SPREAD * np.random.default_rng(0).normal(size=(3, *BASE.shape))


def simulate_deviations(rng, count=N):
    """One strong mode, so that landmarks are highly correlated."""
    return rng.normal(size=(count, 1, 1)) * MODE + SPREAD * rng.normal(size=(count, *BASE.shape))


def build_dataset(rng, shapes, groups=GROUPS, **covariates):
    return ps.Dataset(
        list(randomize_pose(rng, shapes)), [f"s{i}" for i in range(len(shapes))], groups, pd.DataFrame(covariates)
    )


def simulate_study(seed):
    """True shapes and their dataset; the second group is older."""
    rng = np.random.default_rng(seed)
    age = 10 * (rng.normal(size=N) + GROUPS)
    shapes = BASE + GROUPS[:, None, None] * DIFFERENCE + (age - age.mean())[:, None, None] / 10 * EFFECT
    shapes += simulate_deviations(rng)
    return shapes, build_dataset(rng, shapes, age=age)


def fit(data, formula="age"):
    return ps.HierarchicalShapeModel("landmarks", formula=formula, random_state=0).fit(data)


def align_to_pole(model, shapes):
    return align_to(to_preshape(shapes), model.chart_.pole)


def get_draws(model, name):
    return np.concatenate(model.posterior_["posterior"][name].to_numpy())


def compute_z_scores(draws, truth):
    return (draws.mean(axis=0) - truth) / draws.std(axis=0)


@pytest.fixture(scope="module")
def complete():
    shapes, data = simulate_study(1)
    return shapes, data, fit(data)


def test_em_recovers_means_and_covariances(complete):
    model = complete[2]
    means = align_to_pole(model, np.stack([BASE, BASE + DIFFERENCE]))
    assert model.converged_
    assert model.diagnostics_["divergences"] == 0
    assert np.abs(compute_z_scores(get_draws(model, "group_mean"), means)).max() < 3.5
    assert_allclose(model.mean_shape_, to_preshape(means.mean(axis=0)), atol=0.01)
    truth = np.cov(align_to_pole(model, BASE + simulate_deviations(np.random.default_rng(2), 20_000)).reshape(-1, 12).T)
    for actual in model.group_covariances_:
        assert np.linalg.norm(actual - truth) < 0.3 * np.linalg.norm(truth)


def test_posterior_of_the_effect_agrees_with_least_squares(complete):
    shapes, data, model = complete
    design = np.c_[np.eye(2)[GROUPS], data.covariates.age]
    coefficients, squares, *_ = np.linalg.lstsq(design, align_to_pole(model, shapes).reshape(N, -1))
    error = np.sqrt(squares / (N - 3) * np.linalg.inv(design.T @ design)[2, 2])
    draws = get_draws(model, "effect").reshape(-1, 12)
    assert np.abs((draws.mean(axis=0) - coefficients[2]) / error).max() < 0.5
    assert_allclose(draws.std(axis=0), error, rtol=0.15)


def test_intervals_cover_true_effect_and_adjusted_difference(complete):
    model, midpoint = complete[2], BASE + DIFFERENCE / 2
    for actual, step, per in ((model.effects()["age"], EFFECT, 10), (model.compare(0, 1), DIFFERENCE, 1)):
        truth = (
            (align_to_pole(model, midpoint + step / 2) - align_to_pole(model, midpoint - step / 2)) * np.sqrt(6) / per
        )
        along = np.sum(truth * actual.directions, axis=1)
        assert np.all((actual.lower < along) & (along < actual.upper))
        assert np.all(np.linalg.norm(actual.displacement - truth, axis=1) < actual.upper - actual.estimate)
        assert actual.differs.sum() >= 3


def test_fitted_points_are_in_each_specimens_own_units(complete):
    _, data, model = complete
    assert_allclose(model.fitted_, np.stack(data.points), atol=0.005)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_fit_is_invariant_to_units(complete, scale):
    _, data, model = complete
    scaled = fit(ps.Dataset([scale * x for x in data], data.names, GROUPS, data.covariates))
    assert_allclose(scaled.group_means_, model.group_means_, atol=5e-4)


def test_duplicate_specimens_and_coincident_landmarks_are_fitted():
    shapes, data = simulate_study(3)
    shapes[:, 1] = shapes[:, 0]
    shapes[4:] = shapes[np.arange(4, N) % 4]
    model = fit(ps.Dataset(list(shapes), data.names, GROUPS, data.covariates))
    assert_allclose(model.shapes_, align_to_pole(model, shapes), atol=1e-3)


def compute_min_imputation_error():
    """The residual scale of a regression on the other landmarks, group and age, from a large complete sample."""
    shapes, ages = zip(*((x, data.covariates.age) for x, data in map(simulate_study, range(10, 40))), strict=True)
    shapes, residuals = np.concatenate(shapes), []
    for missing_index in range(6):
        others = align_to(
            to_preshape(np.delete(shapes, missing_index, axis=1)), to_preshape(np.delete(BASE, missing_index, axis=0))
        )
        ages_about_mean = np.concatenate([age - age.mean() for age in ages])
        design = np.c_[others.reshape(len(shapes), -1), np.tile(np.eye(2)[GROUPS], (30, 1)), ages_about_mean]
        target = align_to(to_preshape(shapes), to_preshape(BASE))[:, missing_index]
        residuals.append(target - design @ np.linalg.lstsq(design, target, rcond=1e-8)[0])
    return np.std(residuals)


def test_missing_landmarks_are_imputed_with_calibrated_uncertainty():
    actual, residuals = [], []
    for seed in range(4):
        shapes, data = simulate_study(seed)
        incomplete, missing_index = np.arange(72), np.arange(72) // 2 % 6
        for specimen, point in zip(incomplete, missing_index, strict=True):
            data.points[specimen][point] = np.nan
        model = fit(data)
        truth = align_to_pole(model, shapes)[incomplete, missing_index]
        actual.append(compute_z_scores(get_draws(model, "shape")[:, incomplete, missing_index], truth))
        residuals.append(model.shapes_[incomplete, missing_index] - truth)
    assert 0.85 <= np.mean(np.abs(actual) < 1.645) <= 0.95
    assert np.std(actual) == pytest.approx(1, abs=0.12)
    assert np.std(residuals) < 1.15 * compute_min_imputation_error()


def test_size_counts_missing_landmarks():
    _, data = simulate_study(5)
    sizes = np.sqrt(np.stack(data.points).var(axis=1).sum(axis=1))
    for specimen in range(0, N, 3):
        data.points[specimen][0] = np.nan
    assert_allclose(fit(data, "log(size)").sizes_, sizes, rtol=0.06)


def simulate_p_values(make, count, **options):
    rng = np.random.default_rng(6)
    tests = (ps.permutation_test(make(rng), n_permutations=99, random_state=rng, **options) for _ in range(count))
    return np.array([test.p_value for test in tests])


def test_formula_removes_confounder_and_retains_true_difference(complete):
    def confounded(rng):
        age = rng.normal(size=N) + GROUPS
        return build_dataset(rng, BASE + age[:, None, None] * EFFECT + simulate_deviations(rng), age=age)

    assert np.mean(simulate_p_values(confounded, 10) <= 0.05) > 0.7
    assert 0.02 <= np.mean(simulate_p_values(confounded, 200, formula="age") <= 0.05) <= 0.09
    assert ps.permutation_test(complete[1], n_permutations=99, formula="age", random_state=0).p_value == 0.01


def test_blocks_keep_the_level_of_nested_specimens():
    def nested(rng):
        plant = np.arange(N) % 12
        return build_dataset(rng, BASE + simulate_deviations(rng)[plant] + simulate_deviations(rng), plant=plant)

    assert np.mean(simulate_p_values(nested, 10) <= 0.05) > 0.7
    assert 0.02 <= np.mean(simulate_p_values(nested, 200, blocks="plant") <= 0.05) <= 0.09


def test_blocks_are_permuted_whole_if_nested_and_within_if_crossed(complete):
    whole = ps.permutation_test(complete[1], blocks=np.arange(N) % 8, random_state=0)
    assert (whole.permuted, whole.exact, whole.p_value) == ("whole blocks", True, pytest.approx(1 / 35))
    within = ps.permutation_test(complete[1], blocks=np.arange(N) // 2, n_permutations=99, random_state=0)
    assert (within.permuted, within.p_value) == ("specimens within blocks", 0.01)


@pytest.mark.slow
def test_incomplete_specimens_are_tested_on_label_blind_fit():
    _, data = simulate_study(9)
    for specimen in range(0, N, 5):
        data.points[specimen][specimen % 6] = np.nan
    shuffled = np.random.default_rng(0).permutation(GROUPS)
    real, null = (ps.permutation_test(data, y, n_permutations=99, random_state=0) for y in (GROUPS, shuffled))
    assert_allclose(real.shapes, null.shapes, atol=1e-12)
    assert real.p_value == 0.01
    assert null.p_value > 0.05


def test_pairwise_tests_identify_the_different_group():
    rng, groups = np.random.default_rng(7), np.array(list("abc"))[np.arange(N) % 3]
    data = build_dataset(rng, BASE + (groups == "b")[:, None, None] * DIFFERENCE + simulate_deviations(rng), groups)
    pairs = ps.permutation_test(data, n_permutations=199, random_state=0).pairwise.set_index(["first", "second"])
    assert pairs.adjusted_p_value["a", "b"] == pairs.adjusted_p_value["b", "c"] == pytest.approx(0.015)
    assert pairs.adjusted_p_value["a", "c"] > 0.05


def test_imputation_is_calibrated_with_fewer_specimens_than_dimensions():
    """The prior alone, at 36 dimensions and 30 specimens: a new shape's coordinate, given its others."""
    rng = np.random.default_rng(8)
    with jax.enable_x64(True):
        chart = jax.jit(Chart.at)(to_preshape(rng.normal(size=(20, 2))))
        shrinkage = jax.jit(ImputationPrior().shrinkage)
        for decay in (0.2, 1.0):
            mixing = np.linalg.qr(rng.normal(size=(36, 36)))[0] * np.arange(1.0, 37)[:, None] ** -decay
            training, new = np.split(rng.normal(size=(1030, 36)) @ mixing, [30])
            actual = jax.device_get(shrinkage(chart, Scatter(), *[training.T @ training / 30] * 2, 30, 30, 1e-9))
            pooled = (training.T @ training + actual.pooled_weight * actual.within) / (30 + actual.pooled_weight)
            precision = np.linalg.inv(pooled)
            assert np.std(new @ precision / np.sqrt(np.diag(precision))) == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_shift_along_collinear_3d_landmarks_is_estimated():
    positions, groups = np.arange(6) + 0.02 * np.random.default_rng(0).normal(size=(30, 6)), np.arange(30) // 15
    positions[15:, 2] += 0.16
    model = ps.HierarchicalShapeModel(target_ess=100, random_state=0).fit(positions[..., None] * [1, 0, 0], groups)
    assert np.linalg.norm(model.compare(0, 1).displacement[2]) == pytest.approx(0.16 / positions.std() * 0.82, rel=0.15)


@pytest.mark.slow
def test_geodesic_schedule_samples_effects_and_unsampled_blocks_do_not_converge():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4, 2)) + 0.05 * rng.normal(size=(12, 4, 2))
    options = {"formula": "log(size)", "max_draws": 40, "max_em_steps": 2, "target_ess": 1, "random_state": 0}
    with warnings.catch_warnings(action="ignore"):
        geodesic = ps.HierarchicalShapeModel(schedule=ps.inference.GEODESIC_SCHEDULE, **options).fit(points)
        frozen = ps.HierarchicalShapeModel(schedule=ps.inference.individuals_by_hmc, **options).fit(points)
    assert (geodesic.posterior_["posterior"]["effect"].std("draw") > 1e-3).all()
    assert frozen.diagnostics_["rhat"] == np.inf and not frozen.converged_


def test_log_likelihood_integrates_out_shape_and_pose(complete):
    """With little noise, its variation over draws and specimens is that of the shape's Student-t density."""
    shapes, data, model = complete
    means = get_draws(model, "group_mean")[:, GROUPS].astype(float)
    effects = get_draws(model, "effect") * (data.covariates.age - data.covariates.age.mean()).to_numpy()[:, None, None]
    residuals = model.chart_.project(align_to_pole(model, shapes)) - model.chart_.project(means + effects)
    covariances = model.parameters_.group_covariances[GROUPS]
    squares = np.einsum("snt,ntu,snu->sn", residuals, np.linalg.inv(covariances), residuals)
    df, _, scale = model.hierarchy_.tails
    deviances = (df + 8) * np.log1p(squares / (df * scale)) + np.linalg.slogdet(covariances)[1]
    errors = np.concatenate(model.posterior_["log_likelihood"]["points"].to_numpy()) + deviances / 2
    assert errors.std() < 0.1 * squares.std() / 2


def test_arviz_compares_models_and_checks_predictions(complete):
    import arviz as az

    _, data, model = complete
    table = ps.compare_models({"none": fit(data, "log(size)"), "age": model})
    assert list(table.index) == ["age", "none"]
    assert (az.loo(model.posterior_, pointwise=True).pareto_k < 0.7).all()
    assert (az.bfmi(model.posterior_)["energy"] > 0.5).all()
    observed, replicated = (model.posterior_[name]["distance"] for name in ("observed_data", "posterior_predictive"))
    assert float(replicated.mean()) == pytest.approx(float(observed.mean()), rel=0.05)
    assert az.plot_ppc_dist(model.posterior_, num_samples=3).viz["figure"].item().axes
