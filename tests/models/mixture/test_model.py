from functools import partial

import jax
import numpy as np
import pytest
from mixture_oracles import (
    compute_gaussian_evidence,
    compute_log_urn_probability,
    compute_log_vmf_normalizer,
    compute_real_watson_evidence,
    compute_vmf_evidence,
    compute_watson_evidence,
    to_preshapes,
)
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import integrate, stats

from preshape import models
from preshape.models.mixture.model import compute_log_label_evidence

POLE = np.array([0.0, 0.0, 1.0])
pytestmark = pytest.mark.usefixtures("double_precision")


def build_cluster_case(name, spread):
    rng = np.random.default_rng(0)
    if name == "watson":
        x = to_preshapes(rng.normal(size=(6, 2)) + spread * rng.normal(size=(8, 6, 2)))
        base = {"loc": x[0], "concentration": 0.5 / spread**2}
        return models.WatsonKernel(**base), partial(compute_watson_evidence, **base), x[1:]
    if name in ("vmf", "real_watson"):
        x = POLE + spread * rng.normal(size=(7, 3))
        x, base = x / np.linalg.norm(x, axis=1)[:, None], {"loc": POLE, "concentration": 2.0}
        if name == "vmf":
            return models.VonMisesFisherKernel(**base), partial(compute_vmf_evidence, **base), x
        return models.RealWatsonKernel(**base), partial(compute_real_watson_evidence, **base), x
    variances = np.array([2.0, 0.3, 0.0])
    x = spread * rng.normal(size=(7, 3)) * (variances > 0)
    return models.GaussianKernel(variances), partial(compute_gaussian_evidence, variances=variances), x


@jax.jit
def compute_evidence_and_predictive(kernel, members, others, kappa):
    total, count = jax.vmap(kernel.statistic)(members).sum(axis=0), jax.numpy.asarray(1.0 * len(members))
    return kernel.log_evidence(total, count, kappa), kernel.log_predictive(total, count, others, kappa)


@pytest.mark.parametrize("spread", [0.02, 0.15, 0.4, 3.0])
@pytest.mark.parametrize("name", ["watson", "real_watson", "vmf", "gaussian"])
def test_cluster_evidence_and_predictive_are_exact(name, spread):
    (kernel, evidence, x), kappa = build_cluster_case(name, spread), 3 / spread**2
    actual, predictive = compute_evidence_and_predictive(kernel, x[:4], x[4:], kappa)
    assert actual == pytest.approx(evidence(x[:4], kappa), abs=1e-7)
    expected = [evidence(x[[0, 1, 2, 3, i]], kappa) - evidence(x[:4], kappa) for i in (4, 5, 6)]
    np.testing.assert_allclose(predictive, expected, atol=1e-7)


def test_label_evidence_is_the_urn_probability():
    labels = np.array([0, 2, 2, 0, 2])
    assert compute_log_label_evidence(np.bincount(labels), 0.7) == pytest.approx(
        compute_log_urn_probability(labels, 3, 0.7)
    )


def test_kappa_prior_densities_match_scipy():
    kappas, n, d = np.array([0.5, 3.0, 40.0]), 20, 2

    def log_prior(prior):
        return np.asarray(jax.jit(lambda prior: prior.law(n, d).log_prob(kappas))(prior))

    np.testing.assert_allclose(log_prior(models.GammaPrior(2.0, 0.1)), stats.gamma(2, scale=10).logpdf(kappas))
    by_size = stats.gamma(2, scale=10 * np.log(n) / n).logpdf(kappas)
    np.testing.assert_allclose(log_prior(models.SampleSizeGammaPrior(2.0, 0.1)), by_size)
    weibull = stats.weibull_min(92, scale=39).logpdf(kappas)
    np.testing.assert_allclose(log_prior(models.WeibullPrior(92.0, 39.0, power=92.0)), weibull)
    conjugate = n * compute_log_vmf_normalizer(d, kappas) + (2 + n * d / 2 - 1) * np.log(kappas) - kappas * (n + 0.1)
    assert np.ptp(log_prior(models.ConjugatePrior(2.0, 0.1)) - conjugate) < 1e-9


def test_generalized_gamma_is_normalized_and_matches_its_samples():
    distribution, grid = models.WeibullPrior(92.0, 50.0).law(10, 12), np.linspace(1e-9, 60, 6001)
    mass = integrate.cumulative_trapezoid(np.exp(distribution.log_prob(grid)), grid, initial=0)
    assert mass[-1] == pytest.approx(1, abs=1e-6)
    assert (
        stats.kstest(np.interp(distribution.sample(jax.random.key(0), (2000,)), grid, mass), "uniform").pvalue > 0.001
    )


def test_numpyro_program_simulates_and_scores_the_joint_model():
    model = models.MixtureModel(models.VonMisesFisherKernel(POLE, 2.0), models.GammaPrior(3.0, 0.1), precision=3.0)
    program = partial(models.dp_mixture, model, n_classes=2, n_atoms=30)
    simulate = Predictive(partial(program, np.tile(POLE, (2, 1)), observed=False), num_samples=3000)
    draws = jax.device_get(jax.jit(simulate)(jax.random.key(0)))
    is_same_cluster = draws["clusters"][:, 0] == draws["clusters"][:, 1]
    assert is_same_cluster.mean() == pytest.approx(1 / (1 + 3.0), abs=0.025)
    assert np.mean(np.ptp(draws["labels"][is_same_cluster], axis=1) == 0) == pytest.approx(2 / 3, abs=0.05)

    one = {name: values[0] for name, values in draws.items()}
    points, labels, clusters = one.pop("points"), one.pop("labels"), one["clusters"]
    weights = one["fractions"] * np.append(1, np.cumprod(1 - one["fractions"])[:-1])
    expected = (
        stats.gamma(3, scale=10).logpdf(one["kappa"])
        + stats.beta(1, 3).logpdf(one["fractions"]).sum()
        + stats.vonmises_fisher(POLE, 2.0).logpdf(one["atoms"]).sum()
        + np.log(weights[clusters] * one["label_probabilities"][clusters, labels]).sum()
        + sum(
            stats.vonmises_fisher(one["atoms"][h], one["kappa"]).logpdf(x)
            for h, x in zip(clusters, points, strict=True)
        )
    )
    assert jax.jit(lambda values: log_density(program, (points, labels), {}, values)[0])(one) == pytest.approx(expected)
