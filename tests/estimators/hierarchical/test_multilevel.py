"""Fits with random effects, group-specific slopes, unequal spreads, a gross error and a phylogeny."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from simulated_studies import HEXAGON, VARIANCE, build_balanced_tree, build_study, draw_brownian_noise, draw_noise

import preshape as ps
from preshape.estimators.hierarchical.moments import bound_outliers, estimate_moments
from preshape.stats.random_effects import RandomEffect

pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning")

PLANTS = np.arange(96) // 6
GROUPS = np.array(["a", "b"])[PLANTS // 8]
AGES = np.tile([-1.0, -0.5, -0.2, 0.2, 0.5, 1.0], 16)
SLOPE = 0.15 * (np.arange(12) == 3).reshape(6, 2)
SPREADS = np.where(GROUPS == "a", 1, 2)[:, None, None]


@pytest.fixture(scope="module")
def study():
    rng = np.random.default_rng(0)
    shapes = HEXAGON + 2 * draw_noise(rng, 16)[PLANTS] + SPREADS * draw_noise(rng, 96)
    shapes += ((GROUPS == "b") * AGES)[:, None, None] * SLOPE
    shapes[5, [2, 3]] = shapes[5, [3, 2]]
    return build_study(rng, shapes, GROUPS, plant=PLANTS, age=AGES)


@pytest.fixture(scope="module")
def model(study):
    return ps.HierarchicalShapeModel(formula="group * age + (1 | plant)", random_state=0).fit(study)


def test_uncertainty_is_that_of_the_plant_means(model):
    assert model.converged_ and not model.compare("a", "b").differs.any()
    expected = np.sqrt(VARIANCE * (4 + np.array([1, 4]) / 6) / 8)
    assert_allclose(model.summary()["uncertainty_of_mean"], expected, rtol=0.2)
    assert_allclose(model.variance_components_["variance"], [4 * VARIANCE, 2.5 * VARIANCE], rtol=0.3)
    simulated = model.sample(2000, "a")
    assert simulated.var(axis=0).sum() == pytest.approx(5 * VARIANCE, rel=0.3)


def test_groups_keep_their_spreads_despite_a_gross_error(model):
    assert_allclose(model.summary()["spread"], np.sqrt(VARIANCE) * np.array([1, 2]), rtol=0.15)
    scores = model.specimen_scores_
    assert list(scores.index[scores["suspect"]]) == ["s5"] and scores.loc["s5", "farthest_point"] in (3, 4)


def test_slopes_contrasts_and_predictions_agree_with_the_truth(model):
    effects, young, old = model.effects(), {"group": "b", "age": -1}, {"group": "b", "age": 1}
    assert not effects["age in a"].differs.any() and effects["age in b"].differs[1]
    assert_allclose(model.compare(young, old).displacement, 2 * effects["age in b"].displacement, atol=0.002)
    assert_allclose(
        model.compare({"age": -1}, {"age": 1}).displacement, sum(x.displacement for x in effects.values()), atol=0.002
    )
    assert ps.shape_distance(model.predict_shape(old), HEXAGON + SLOPE) < 1.5 * np.sqrt(VARIANCE * 5 / 8)
    before, after = (
        np.linalg.norm(np.tensordot(AGES[48:], x[48:], 1)) for x in (model.shapes_, model.adjust_shapes({"age": 0}))
    )
    assert after < 0.1 * before
    with pytest.raises(ps.InputError, match="'size' is not in the model's formula; a cell can set 'group', 'age'"):
        model.adjust_shapes()


def test_blocks_are_a_random_intercept_and_survive_saving(model, study, tmp_path):
    ps.HierarchicalShapeModel(formula="group * age", blocks="plant", random_state=0).fit(study).save(
        tmp_path / "model.nc"
    )
    loaded = ps.load(tmp_path / "model.nc")
    assert_allclose(loaded.compare("a", "b").upper, model.compare("a", "b").upper)
    assert loaded.term_codings_["plant"] == "random intercept with 16 levels"


def test_random_effect_without_repeats_raises(study):
    with pytest.raises(ps.InputError, match="'plant:age' leaves no residual"):
        ps.HierarchicalShapeModel(formula="(1 | plant:age)").fit(study)


def test_outlier_is_bounded_in_more_dimensions_than_specimens():
    rng, groups = np.random.default_rng(0), np.arange(20) % 2
    shapes = rng.normal(size=(20, 200)) * (1 + 2 * groups)[:, None]
    shapes[0, 0] += 1000
    factors = bound_outliers(shapes, np.eye(2)[groups], groups)[1]
    assert factors[0] < 0.03 and (factors[1:] == 1).all()


def test_phylogenetic_moments_are_unbiased_with_one_specimen_per_species():
    rng, covariance = np.random.default_rng(0), build_balanced_tree(5)[1]
    effect, design = RandomEffect.from_covariance(np.arange(32), covariance), np.ones((32, 1))
    samples = ((draw_brownian_noise(rng, covariance) + 2 * draw_noise(rng, 32)).reshape(32, 12) for _ in range(200))
    moments = [estimate_moments(x, design, np.zeros(32, int), [effect])[1].compute_covariances() for x in samples]
    assert_allclose(np.trace(np.mean(moments, axis=0), axis1=1, axis2=2), 12 * 0.02**2 * np.array([1, 4]), rtol=0.1)
