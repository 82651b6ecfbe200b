from dataclasses import replace

import numpy as np
import pytest
from jax._src import monitoring
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import preshape as ps
from preshape.estimators.hierarchical import sampling, symmetry
from preshape.estimators.hierarchical.texture import TextureModel
from preshape.manifolds import Chart, Loop
from preshape.registration import roughness
from preshape.registration.curves import resample_by_arc_length

FAST_OPTIONS = {"upright": True, "target_ess": 60, "random_state": 0}


def fit(data, **options):
    return ps.HierarchicalShapeModel(**FAST_OPTIONS | options).fit(data)


def compute_distances(shapes):
    return np.linalg.norm(shapes[:, None] - shapes, axis=(2, 3))


def compute_first_mode_share(shapes):
    spectrum = np.linalg.svd((shapes - shapes.mean(axis=0)).reshape(len(shapes), -1), compute_uv=False) ** 2
    return spectrum[0] / spectrum.sum()


@pytest.fixture(scope="module")
def boxes():
    return ps.box_bumps(random_state=0)


@pytest.fixture(scope="module")
def model(boxes):
    return fit(boxes, target_ess=400)


def test_bump_apex_corresponds_and_one_mode_dominates(boxes, model):
    top = np.abs(model.fitted_[:, :, 1] - 2).mean(axis=0).argmin()
    assert np.ptp(model.fitted_[:, top, 0] - boxes.covariates["bump"]) < 0.15  # the bump's position has a range of 2
    assert compute_first_mode_share(model.shapes_) > 0.95


def test_posterior_has_arviz_schema_and_converges(model):
    import arviz

    posterior, stats = model.posterior_["posterior"], model.posterior_["sample_stats"]
    assert posterior["shape"].dims == ("chain", "draw", "specimen", "point", "axis")
    assert list(posterior["group"]) == ["left", "right"]
    assert np.allclose((posterior["shape"] ** 2).sum(("point", "axis")), 1, atol=1e-5)
    assert not stats["diverging"].any() and 0.7 < stats["acceptance_rate"].mean() < 1
    means = posterior.to_dataset()[["group_mean"]].isel(point=slice(None, None, 4))
    assert model.converged_ and arviz.rhat(means)["group_mean"].max() < 1.02
    assert arviz.ess(means)["group_mean"].min() > 300


def test_groups_differ_only_at_the_bump(model):
    difference = model.compare("left", "right")
    x, y = model.fitted_.mean(axis=0).T
    assert difference.differs.sum() >= 4 and (y[difference.differs] > 1.4).all()
    assert np.all(np.sign(difference.estimate[difference.differs]) == np.sign(x[difference.differs]))


def test_new_specimens_are_classified_and_given_corresponding_points(model):
    new = ps.box_bumps(random_state=1)
    assert list(model.predict(new)) == list(new.groups)
    assert np.allclose(model.predict_proba(new).sum(axis=1), 1)
    assert np.linalg.norm(model.transform(new) - model.shapes_, axis=(1, 2)).max() < 0.03
    assert np.allclose(model.predict_proba(new[[5]]), model.predict_proba(new)[5], atol=1e-4)


def test_classical_analyses_take_outlines(boxes):
    sample, options = ps.estimate_shapes(boxes, **FAST_OPTIONS), {"n_permutations": 199, "random_state": 0}
    table = ps.compute_anova(sample, **options).table
    assert table.loc["group", "r_squared"] > 0.8 and table.loc["group", "p_value"] < 0.06
    assert ps.compute_disparity(sample, **options).p_value > 0.05
    assert len(ps.compute_modularity(sample, lambda mean: mean[:, 0] > 0, **options).null_distribution) == 64
    assert ps.compute_pls(sample, np.r_[np.linspace(-1, -0.4, 4), np.linspace(0.4, 1, 4)], **options).statistic > 0.98
    # Boxes with the bump on the left are mirror images of those with it on the right.
    asymmetry = ps.compute_asymmetry(boxes[:4], **FAST_OPTIONS, n_permutations=19)
    assert asymmetry.table.loc["side", "r_squared"] > 0.8


def test_samples_have_the_fitted_mean_and_covariance(model):
    shapes = model.sample(4000, group="right").reshape(4000, -1)
    assert np.linalg.norm(shapes.mean(axis=0) - model.group_means_[1].ravel()) < 0.01
    covariance = model.group_covariances_[1]
    tangents = shapes / (shapes @ model.chart_.pole.ravel())[:, None]
    assert np.linalg.norm(np.cov(tangents.T) - covariance) < 0.1 * np.linalg.norm(covariance)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_fit_is_invariant_to_units_order_and_parametrization(boxes, model, unit):
    def retrace(points, index):
        points = np.repeat(np.roll(points, 7 * index, axis=0)[:: (-1) ** index], 1 + index % 3, axis=0)
        return unit * (np.vstack([points, points[:1]]) + 50 * index)

    order = np.array([3, 6, 0, 5, 1, 7, 2, 4])
    other = fit(replace(boxes, points=[retrace(x, i) for i, x in enumerate(boxes.points)])[order])
    assert np.abs(compute_distances(other.shapes_) - compute_distances(model.shapes_[order])).max() < 0.01
    assert np.abs(other.fitted_ / unit - 50 * order[:, None, None] - model.fitted_[order]).mean() < 0.02


def test_outlines_of_ten_thousand_points_give_the_same_shapes(boxes, model):
    dense = fit(replace(boxes, points=[resample_by_arc_length(x, 10_000, closed=True) for x in boxes.points]))
    assert np.abs(compute_distances(dense.shapes_) - compute_distances(model.shapes_)).max() < 0.01


@pytest.mark.parametrize("copies", [[0, 0, 1, 2, 4, 4, 5, 6], [0] * 8])
def test_duplicates_get_the_same_shape(boxes, copies):
    shapes = fit(replace(boxes[copies], groups=boxes.groups)).shapes_
    assert np.linalg.norm(shapes[0] - shapes[1]) < 0.005


@pytest.mark.slow
def test_corrupted_outline_is_the_only_outlier(boxes, model):
    spiked = [x.copy() for x in boxes.points]
    spiked[2][np.argmin(np.linalg.norm(spiked[2], axis=1))] = 0, -1.2
    scores = fit(replace(boxes, points=spiked)).specimen_scores_
    assert list(scores.index[scores["suspect"]]) == ["left 3"]
    assert not model.specimen_scores_["suspect"].any()


def test_mirrored_specimen_is_named_and_reflected_unless_disabled():
    hook = np.array([[0, 0], [4, 0], [4, 1], [1, 1], [1, 2.2], [0, 2.2]], float)
    rng = np.random.default_rng(0)
    outlines = [resample_by_arc_length(hook + 0.04 * rng.normal(size=hook.shape), 100, True) for _ in range(8)]
    outlines[5] = outlines[5] * [-1, 1]
    data = ps.Dataset(outlines, list("abcdefgh"), np.arange(8) % 2)
    with pytest.warns(ps.DataWarning, match="mirrored: 'f'"):
        plain = fit(data, upright=False, reflect=False, target_ess=5)
    with pytest.warns(ps.DataWarning, match="'f' were mirrored"):
        allowed = fit(data, upright=False)
    assert list(np.flatnonzero(fit(data, upright=False, reflect=True, target_ess=5).mirrored_)) == [5]
    assert not plain.mirrored_.any() and list(np.flatnonzero(allowed.mirrored_)) == [5]
    assert compute_distances(allowed.shapes_)[5].max() < 0.1 < compute_distances(plain.shapes_)[5, 0]
    assert np.linalg.norm(allowed.fitted_[5][:, None] - outlines[5], axis=-1).min(axis=1).max() < 0.15


def test_cross_validation_triggers_no_recompilation(model):
    data, compiled = ps.box_bumps(5, random_state=2), []

    def record_compilation(event, duration, **_):
        compiled.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    model.predict(data[:2])
    monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        scores = cross_val_score(clone(model).set_params(target_ess=30), data, data.groups, cv=StratifiedKFold(3))
    finally:
        monitoring.unregister_event_duration_listener(record_compilation)
    assert scores.mean() == 1 and not compiled


@pytest.mark.parametrize("writes", [3, 14], ids=["em", "sampling"])
def test_interrupted_fit_resumes_to_the_same_result(boxes, tmp_path, monkeypatch, writes):
    expected, path, written, write = fit(boxes), tmp_path / "fit.nc", [], sampling.Checkpoint.write

    def write_and_interrupt(*arguments, **options):
        written.append(write(*arguments, **options))
        if len(written) == writes:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sampling, "CHECKPOINT_SECONDS", 0)
        patch.setattr(sampling.Checkpoint, "write", write_and_interrupt)
        patch.setattr(sampling, "_MIN_COMPUTE_TO_WRITE_RATIO", 0)
        fit(boxes, checkpoint=path)
    with pytest.raises(ps.InputError, match="not a checkpoint of these data"):
        fit(ps.box_bumps(random_state=1), checkpoint=path)
    assert np.array_equal(fit(boxes, checkpoint=path).shapes_, expected.shapes_) and not path.exists()


def test_fit_that_reaches_max_draws_warns(boxes):
    with pytest.warns(ps.ConvergenceWarning, match="R-hat"):
        assert not fit(boxes, max_draws=8, target_ess=400).converged_


@pytest.mark.slow
def test_float32_agrees_within_monte_carlo_error(boxes, model):
    single, double = (x.posterior_["posterior"] for x in (fit(boxes, dtype="float32", target_ess=400), model))
    for name in ("shape", "group_mean"):
        spread = double[name].std(("chain", "draw"))
        shift = (single[name].mean(("chain", "draw")) - double[name].mean(("chain", "draw"))) / spread
        # EM's own Monte-Carlo error moves the population mean too, so this is more than 1 / sqrt(ESS).
        assert np.sqrt((shift**2).mean()) < 0.3
        assert abs((single[name].std(("chain", "draw")) / spread).mean() - 1) < 0.1


def test_permutation_test_is_exact_and_label_blind(boxes):
    result = ps.permutation_test(boxes, upright=True, random_state=0)
    assert result.exact and len(result.null_distribution) == 35 and result.p_value == pytest.approx(1 / 35)
    shuffled = ps.permutation_test(boxes, np.arange(8) % 2, upright=True, random_state=0)
    assert np.array_equal(shuffled.shapes, result.shapes) and shuffled.p_value > 0.2


@pytest.mark.slow
def test_mixtures_take_raw_outlines(boxes):
    options = {"shape_model": ps.HierarchicalShapeModel(upright=True, target_ess=30), "random_state": 0}
    classifier = ps.DPClassifier(**options).fit(boxes)
    new = ps.box_bumps(random_state=1)
    assert classifier.kind_ == "closed" and list(classifier.space_.shape_model.classes_) == ["all"]
    assert list(classifier.predict(new)) == list(new.groups)


@pytest.mark.slow
def test_open_curves_correspond_from_either_end():
    rng, x = np.random.default_rng(0), np.linspace(0, 4, 80)
    peaks = np.linspace(0.9, 1.5, 8)
    curves = [np.c_[x, 0.7 * np.exp(-(((x - peak) / 0.35) ** 2))][:: (-1) ** i] for i, peak in enumerate(peaks)]
    rotations = [np.array([[c, s], [-s, c]]) for c, s in ((np.cos(a), np.sin(a)) for a in rng.uniform(0, 7, 8))]
    fitted = fit(
        [curve @ rotation for curve, rotation in zip(curves, rotations, strict=True)], upright=False, n_points=32
    )
    points = fitted.fitted_ @ np.array(rotations).mT
    assert fitted.kind_ == "open"
    assert np.ptp(points[:, 0, 0]) < 0.1 and np.ptp(points[:, -1, 0]) < 0.1
    assert np.ptp(points[:, points[:, :, 1].mean(axis=0).argmax(), 0] - peaks) < 0.15


def test_texture_separates_serrated_from_smooth_margins():
    rng, angle = np.random.default_rng(0), np.linspace(0, 2 * np.pi, roughness.SAMPLE_COUNT, endpoint=False)

    def leaf(teeth):
        radius = 1 + teeth * rng.uniform(0.7, 1.3) * np.sin(rng.integers(35, 45) * angle)
        return roughness.compute_roughness(radius[:, None] * np.c_[np.cos(angle), np.sin(angle)], closed=True)

    groups = np.arange(26) % 2
    textures = np.array([leaf([0.002, 0.01][group]) for group in groups])
    predicted = TextureModel.fit(textures[:6], groups[:6]).compute_log_likelihoods(textures[6:]).argmax(axis=1)
    assert np.array_equal(predicted, groups[6:])


def test_asymmetry_shrinkage_vanishes_with_sample_size(double_precision):
    angle = np.arange(16) * np.pi / 8
    egg = np.c_[np.cos(angle) * (2 + 0.3 * np.cos(angle)), np.sin(angle)]
    egg -= egg.mean(axis=0)
    chart = Chart(*map(np.asarray, Chart.at(egg / np.linalg.norm(egg))))
    mirror = symmetry.find_reflection(chart, Loop(), tolerance=0.01)
    assert np.allclose(mirror @ mirror, np.eye(28))
    asymmetric = np.random.default_rng(0).normal(size=28) @ (np.eye(28) - mirror) / 2
    means, covariances = 0.3 * np.array([asymmetric, -asymmetric]), np.array([np.eye(28)] * 2)
    few, many = (symmetry.shrink_asymmetry(mirror, means, covariances, np.array([n, n]))[0] for n in (3, 1000))
    assert np.linalg.norm(few) < 0.2 * np.linalg.norm(means) and np.allclose(many, means, rtol=0.02)
    assert symmetry.find_reflection(chart._replace(pole=chart.shape(0.05 * asymmetric)), Loop(), tolerance=0.01) is None


def test_default_classifier_ignores_the_pixel_grid():
    rng, angle, grids = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 200, endpoint=False), np.arange(48) % 2
    radii = 1 + 0.05 * rng.normal(size=(48, 3)) @ np.cos(np.outer([2, 3, 4], angle))
    outlines = [
        np.round(r[:, None] * np.c_[2 * np.cos(angle), np.sin(angle)] * [25, 200][g])
        for r, g in zip(radii, grids, strict=True)
    ]
    training = ps.Dataset(outlines[:8], list("abcdefgh"), grids[:8], kind="closed")
    assert np.mean(fit(training).predict(outlines[8:]) == grids[8:]) < 0.7
    assert np.mean(fit(training, texture=True).predict(outlines[8:]) == grids[8:]) > 0.9


def test_shared_registration_gives_the_same_fit(boxes):
    model = ps.HierarchicalShapeModel(**FAST_OPTIONS)
    registration = model.register(boxes)
    assert np.array_equal(model.fit(boxes, registration=registration).shapes_, fit(boxes).shapes_)
    with pytest.raises(ps.InputError, match="registration was computed for other specimens"):
        model.fit(boxes[1:], registration=registration)


def test_scikit_learn_uses_dataset_groups_and_pipelines_take_flat_shapes():
    data = ps.box_bumps(5, random_state=2)[np.arange(10).reshape(2, 5).T.ravel()]
    model = ps.HierarchicalShapeModel(**FAST_OPTIONS | {"target_ess": 20})
    assert cross_val_score(model, data, cv=3).mean() == 1
    with pytest.raises(ps.InputError, match=r"'other'.* were not in the training data"):
        fit(ps.box_bumps(random_state=0)).score(replace(data[:2], groups=["other"] * 2))
    pipeline = make_pipeline(model.set_params(flatten=True), LinearDiscriminantAnalysis()).fit(
        data[:8], data.groups[:8]
    )
    assert pipeline.score(data[8:], data.groups[8:]) == 1


def test_models_with_different_kernel_likelihoods_are_not_compared(boxes, model):
    with pytest.raises(ps.InputError, match="need the same likelihood"):
        ps.compare_models({"default": model, "noisy": fit(boxes, likelihood=ps.models.Currents(noise=0.05))})
