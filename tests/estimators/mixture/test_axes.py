import numpy as np
import pytest
from mixture_oracles import build_sphere_grid
from numpy.testing import assert_array_equal
from sklearn.metrics import homogeneity_score

import preshape as ps

SHORT_RUN = {"kind": "axes", "n_chains": 1, "n_warmup": 30, "n_draws": 20, "random_state": 0}
LABELS = np.arange(24) % 2
# The first axis lies where the canonical sign changes, and on the equator of the second.
ORTHOGONAL, ADJACENT = np.array([[1, -1, 0], [0, 0, 1.4]]), np.array([[1, -1, 0], [1, -1, 0.5]])
pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning")


def simulate_axes(modes, seed=0):
    rng = np.random.default_rng(seed)
    x = (modes[LABELS] + 0.08 * rng.normal(size=(24, 3))) * rng.choice([-1, 1], (24, 1))
    return x / np.linalg.norm(x, axis=1, keepdims=True)


def flip_signs(x):
    return x * np.random.default_rng(1).choice([-1, 1], (len(x), 1))


@pytest.mark.parametrize(("kernel", "modes"), [("isotropic", ORTHOGONAL), ("tangent", ADJACENT)])
def test_mixture_separates_axes_and_has_a_normalized_symmetric_density(kernel, modes, tmp_path):
    x, (grid, area) = simulate_axes(modes), build_sphere_grid(1000)
    model = ps.DPMixture(kernel=kernel, **SHORT_RUN).fit(x)
    assert homogeneity_score(LABELS, model.labels_) == pytest.approx(1)
    assert model.n_clusters_ <= (2 if kernel == "isotropic" else 3)
    assert np.exp(model.score_samples(grid)).sum() * area == pytest.approx(1, abs=0.03)
    assert_array_equal(ps.DPMixture(kernel=kernel, **SHORT_RUN).fit(flip_signs(x)).partitions_, model.partitions_)
    assert model.posterior_["observed_data"]["distance"].max() <= np.pi / 2
    model.save(tmp_path / "axes.nc")
    assert_array_equal(ps.load(tmp_path / "axes.nc").score_samples(-x), model.score_samples(x))


def test_one_axis_is_one_cluster():
    assert ps.DPMixture(**SHORT_RUN).fit(simulate_axes(ORTHOGONAL[[0, 0]])).n_clusters_ == 1


def test_classifier_and_typicality_ignore_signs():
    model, new = ps.DPClassifier(**SHORT_RUN).fit(simulate_axes(ORTHOGONAL), LABELS), simulate_axes(ORTHOGONAL, 1)
    assert_array_equal(model.predict(new), LABELS)
    assert_array_equal(model.predict_proba(flip_signs(new)), model.predict_proba(new))
    assert model.score_typicality([[0.5**0.5, 0.5**0.5, 0]]) < 0.01 < 0.2 < np.median(model.score_typicality(new))


def test_replicates_of_opposite_sign_are_averaged():
    x, units = simulate_axes(ORTHOGONAL), np.arange(72) // 3
    records = flip_signs(x[units] + 0.003 * np.random.default_rng(2).normal(size=(72, 3)))
    data = ps.Dataset(list(records[:, None]), list(map(str, units)), LABELS[units])
    model = ps.DPMixture(**SHORT_RUN).fit(data)
    assert_array_equal(model.replicate_indices_, units)
    assert np.abs(np.vecdot(model.mixture_.coordinates, x)).min() > 0.9999
    result = ps.bayes_factor(data, kind="axes", n_ladders=4, n_draws=10, random_state=0)
    assert (result.unit_count, result.p_value) == (24, 0.001)
    assert result.log10 > 3


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (np.eye(33), {}, "at most 32"),
        ([[0, 0, 1], [0, 0, -1]], {}, "all identical"),
        (np.eye(3), {"kernel": ps.models.VonMisesFisherKernel(np.eye(3)[0], 1.0)}, "does not apply"),
        (np.eye(3), {"kappa_prior": "conjugate"}, "for directions"),
    ],
)
def test_invalid_input_raises_input_error(X, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.DPMixture(kind="axes", **options).fit(X)
