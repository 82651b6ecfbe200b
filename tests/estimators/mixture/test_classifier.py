from functools import partial

import numpy as np
import pytest
from mixture_oracles import Enumeration, compute_vmf_evidence
from scipy import special, stats
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import preshape as ps

SHORT_RUN = {"n_chains": 1, "n_warmup": 30, "n_draws": 40, "random_state": 0}
POLE = np.array([0.0, 0.0, 1.0])
pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning")


def simulate_stripes(n, seed):
    """Two long, thin and close classes, which only a shared covariance tells apart from a few specimens."""
    rng, labels = np.random.default_rng(seed), np.arange(n) % 2
    x = np.c_[0.15 * rng.normal(size=n), 0.003 * rng.normal(size=n) + 0.04 * labels, np.ones(n)]
    return x / np.linalg.norm(x, axis=1, keepdims=True), np.array(["south", "north"])[labels]


def test_joint_model_matches_enumeration():
    x, labels = stats.vonmises_fisher(POLE, 5).rvs(6, random_state=1), np.array([0, 0, 1, 0, 1])
    kappas = np.geomspace(0.3, 200, 25)
    log_prior, evidence = (
        stats.gamma(4, scale=5).logpdf(kappas) + np.log(kappas),
        partial(compute_vmf_evidence, loc=POLE, concentration=4.0),
    )
    exact = special.softmax(
        [Enumeration(x, evidence, kappas, log_prior, np.append(labels, y)).log_evidence for y in (0, 1)]
    )
    options = {"kernel": ps.models.VonMisesFisherKernel(POLE, 4.0), "kappa_prior": ps.models.GammaPrior(4.0, 0.2)}
    model = ps.DPClassifier(**options, random_state=0).fit(x[:5], labels)
    assert abs(exact[0] - 0.5) > 0.05
    np.testing.assert_allclose(model.predict_proba(x[5:])[0], exact, atol=0.02)


def test_kernel_with_higher_held_out_score_has_larger_weight(tmp_path):
    model, (x, y) = ps.DPClassifier(**SHORT_RUN).fit(*simulate_stripes(24, 0)), simulate_stripes(60, 1)
    assert model.kernel_weights_["tangent"] > 0.8
    assert model.kernel_scores_["tangent"] > model.kernel_scores_["isotropic"]
    assert model.score(x, y) > 0.95
    np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)
    model.save(tmp_path / "stripes.nc")
    np.testing.assert_array_equal(ps.load(tmp_path / "stripes.nc").predict_proba(x), model.predict_proba(x))


def test_pipeline_supports_cross_validation():
    assert (
        cross_val_score(
            make_pipeline(ps.DPClassifier(**SHORT_RUN)), *simulate_stripes(48, 2), cv=StratifiedKFold(2)
        ).mean()
        > 0.9
    )


@pytest.mark.slow
def test_singleton_class_is_predicted_at_its_specimen():
    x, y = simulate_stripes(24, 3)
    x[0], y[0] = np.array([0, 0.6, 0.8]), "lone"
    assert ps.DPClassifier(**SHORT_RUN).fit(x, y).predict(x[:3]).tolist() == ["lone", "north", "south"]


def test_random_labels_in_high_dimensions_give_tempered_probabilities():
    rng = np.random.default_rng(0)
    shapes = rng.normal(size=(30, 3)) + 0.02 * rng.normal(size=(84, 30, 3))
    model = ps.DPClassifier(n_components=8, **SHORT_RUN).fit(shapes[:24], np.arange(24) % 2)
    assert model.kernel_powers_["tangent"] < 1
    assert model.predict_proba(shapes[24:]).max(axis=1).mean() < 0.65


@pytest.mark.parametrize(
    ("labels", "message"), [(["a"] * 4, "two or more classes"), (["a", "b"], "2 group labels"), (None, "needs groups")]
)
def test_invalid_labels_raise_input_error(labels, message):
    with pytest.raises(ps.InputError, match=message):
        ps.DPClassifier().fit(simulate_stripes(4, 0)[0], labels)
