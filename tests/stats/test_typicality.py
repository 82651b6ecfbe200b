import numpy as np
import pytest
from numpy.testing import assert_allclose

import preshape as ps
from preshape.stats.typicality import TypicalityModel

pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning")


@pytest.mark.parametrize(("counts", "spreads"), [((3, 3), (1, 1)), ((20, 20), (1, 1)), ((10, 40), (2, 1))])
@pytest.mark.parametrize("feature_count", [4, 120])
def test_p_values_keep_their_level_for_new_members(counts, spreads, feature_count):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], counts)
    scales, design = np.array(spreads)[groups, None] / np.arange(1, feature_count + 1), np.eye(2)[groups]
    samples = rng.normal(size=(200, 2, len(groups), feature_count)) * scales
    p_values = np.array(
        [TypicalityModel.fit(a, design, groups).compute_p_values(b, design, groups) for a, b in samples]
    )
    assert np.mean(p_values < 0.05) < 0.075
    assert np.mean(p_values[:, groups == 0] < 0.01) < 0.03
    assert 0.4 < p_values.mean() < 0.6


def test_p_value_is_one_without_residual_degrees_of_freedom():
    features, design = np.eye(2, 4), np.eye(2)
    assert_allclose(
        TypicalityModel.fit(features, design, np.arange(2)).compute_p_values(features + 9, design, np.arange(2)), 1
    )


@pytest.mark.parametrize("estimator", [ps.HierarchicalShapeModel(target_ess=20), ps.DPClassifier(n_draws=50)])
def test_unknown_shape_gets_prior_probabilities(estimator):
    rng, groups = np.random.default_rng(0), np.arange(12) % 2
    mean, other = rng.normal(size=(2, 6, 2))
    training, members = mean + 0.03 * rng.normal(size=(2, 12, 6, 2)) + 0.2 * groups[:, None, None] * np.eye(6, 2)
    model, unknown = estimator.set_params(random_state=0).fit(training, groups), other + 0 * members[:1]
    assert model.score_typicality(unknown) < 1e-4 < 0.01 < np.median(model.score_typicality(members))
    assert_allclose(model.predict_proba(unknown), 0.5, atol=0.01)
    assert np.median(model.predict_proba(members)[range(12), groups]) > 0.9
