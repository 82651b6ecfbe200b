from decimal import Decimal, localcontext
from math import factorial

import jax
import numpy as np
import pytest
from mixture_oracles import compute_log_complex_bingham_normalizer
from scipy import integrate, special

from preshape.models.distributions.normalizers import (
    bingham_log_normalizer,
    complex_watson_log_normalizer,
    real_watson_log_normalizer,
    vmf_log_normalizer,
)

KAPPAS = np.array([1e-6, 0.01, 1.0, 6.99, 7.0, 45.0, 498.0, 600.0, 1e4, 1e8])


pytestmark = pytest.mark.usefixtures("double_precision")


def compute_value_and_gradient(normalizer, dimension):
    return jax.jit(jax.vmap(jax.value_and_grad(lambda kappa: normalizer(dimension, kappa))))(KAPPAS)


def compute_exact_watson(p, kappa):
    """``(pi / kappa)^p P(p, kappa)`` and the gradient of its log, in enough digits to survive the cancellation."""
    with localcontext(prec=40 + (11 * p if kappa < 1 else 3 * p if kappa < p else 0)):
        k = Decimal(kappa)
        terms = [k**j / factorial(j) for j in range(p)]
        decay = (-k).exp()
        tail = 1 - decay * sum(terms)
        ratio, gradient = +(tail / k**p), decay * terms[-1] / tail - p / k
    with localcontext(prec=30):
        return p * np.log(np.pi) + float((+ratio).ln()), float(gradient)


def compute_exact_vmf(d, kappa):
    order = (d - 1) / 2
    if kappa < 1000:  # the Bessel function itself underflows
        j = np.arange(2000)
        terms = 2 * j * np.log(kappa / 2) - special.gammaln(j + 1) - special.gammaln(order + j + 1)
        log_bessel, ratio = special.logsumexp(terms) - order * np.log(2) - kappa, special.softmax(terms) @ j * 2 / kappa
    else:
        log_bessel = np.log(special.ive(order, kappa)) - order * np.log(kappa)
        ratio = special.ive(order + 1, kappa) / special.ive(order, kappa)
    return (order + 1) * np.log(2 * np.pi) + log_bessel, ratio - 1


@pytest.mark.parametrize("p", [1, 6, 498])
def test_watson_value_and_gradient(p):
    values, gradients = compute_value_and_gradient(complex_watson_log_normalizer, p)
    expected = np.array([compute_exact_watson(p, kappa) for kappa in KAPPAS])
    np.testing.assert_allclose(values, expected[:, 0], rtol=1e-12)
    np.testing.assert_allclose(gradients, expected[:, 1], rtol=1e-9)


@pytest.mark.parametrize("d", [1, 2, 61, 1000])
def test_vmf_value_and_gradient(d):
    values, gradients = compute_value_and_gradient(vmf_log_normalizer, d)
    expected = np.array([compute_exact_vmf(d, kappa) for kappa in KAPPAS])
    np.testing.assert_allclose(values, expected[:, 0], rtol=1e-11)
    np.testing.assert_allclose(gradients, expected[:, 1], rtol=1e-6)


def integrate_real_watson(d, kappa):
    """The scaled log normalizer and its derivative, by adaptive quadrature over the angle from the mode."""

    def compute_log_integrand(angle):
        return (d - 1) * np.log(np.sin(angle) if kappa > 0 else np.cos(angle)) - abs(kappa) * np.sin(angle) ** 2

    def compute_integrands(angle):
        return np.exp(compute_log_integrand(angle) - peak) * np.array([1, np.sin(angle) ** 2 * max(abs(kappa), 1)])

    grid = np.geomspace(1e-6, np.pi / 2, 100)
    peak = compute_log_integrand(grid).max()
    mass, moment = integrate.quad_vec(compute_integrands, 0, np.pi / 2, points=grid[:-1:4], epsrel=1e-12)[0]
    log_area = np.log(2) + d / 2 * np.log(np.pi) - special.gammaln(d / 2)
    return log_area + np.log(2 * mass) + peak, (-1 if kappa > 0 else 1) * moment / mass / max(abs(kappa), 1)


@pytest.mark.parametrize("d", [1, 2, 13, 1000])
def test_real_watson_value_and_gradient(d):
    kappas = np.r_[-KAPPAS[::2], 0, KAPPAS, -1e8]
    actual = jax.jit(jax.vmap(jax.value_and_grad(lambda kappa: real_watson_log_normalizer(d, kappa))))(kappas)
    expected = np.transpose([integrate_real_watson(d, kappa) for kappa in kappas])
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize("m", [2, 7])
def test_bingham_with_distinct_and_tied_eigenvalues(m):
    rng = np.random.default_rng(0)
    gaps = rng.exponential(size=(60, m)) * np.geomspace(1e-4, 1e3, 60)[:, None]
    gaps[:, 0], gaps[::2, m // 2 :], gaps[::3, 1] = 0, gaps[::2, -1:], 0
    expected = [compute_log_complex_bingham_normalizer(-np.diag(row)) for row in gaps]
    np.testing.assert_allclose(jax.jit(bingham_log_normalizer)(gaps), expected, atol=1e-9)


@pytest.mark.parametrize("p", [1, 498])
def test_bingham_with_one_gap_is_watson(p):
    values, gradients = compute_value_and_gradient(
        lambda p, kappa: bingham_log_normalizer(kappa * (np.arange(p + 1) > 0)), p
    )
    expected = np.array([compute_exact_watson(p, kappa) for kappa in KAPPAS])
    np.testing.assert_allclose(values, expected[:, 0], rtol=1e-10)
    np.testing.assert_allclose(gradients, expected[:, 1], rtol=1e-7)
