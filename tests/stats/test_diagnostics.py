import arviz_stats
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from preshape.stats.diagnostics import compute_ess, compute_rhat


def simulate_autoregression(rho, n_draws, width):
    noise = np.random.default_rng(0).normal(size=(4, n_draws + 200, width))
    return lfilter([1], [1, -rho], noise, axis=1)[:, 200:]


@pytest.mark.parametrize("rho", [-0.3, 0.0, 0.5, 0.9])
def test_ess_of_an_autoregression_equals_its_closed_form(rho):
    assert compute_ess(simulate_autoregression(rho, 4000, 20)).mean() == pytest.approx(
        16000 * (1 - rho) / (1 + rho), rel=0.06
    )


def test_diagnostics_are_accurate_for_float32_draws_with_large_mean():
    draws = simulate_autoregression(0.5, 500, 3)
    stored = (0.3 + 1e-5 * draws).astype(np.float32)
    assert_allclose(compute_ess(stored), compute_ess(draws), rtol=0.02)
    assert_allclose(compute_rhat(stored), compute_rhat(draws), atol=1e-3)


def test_constant_passes_and_stuck_or_drifting_chains_fail():
    constant, stuck = np.full((4, 100, 1), 0.1), np.arange(4.0)[:, None, None] * np.ones((100, 1))
    assert (compute_rhat(constant), compute_ess(constant)) == (1, 400)
    assert compute_rhat(stuck) > 10
    assert compute_ess(stuck) < 10
    assert compute_rhat(simulate_autoregression(0, 100, 1) + np.linspace(0, 4, 100)[:, None]) > 1.2


def test_nan_draw_gives_nan_diagnostics():
    draws = simulate_autoregression(0, 100, 2)
    draws[1, 50, 0] = np.nan
    assert np.isnan([compute_rhat(draws)[0], compute_ess(draws)[0]]).all()
    assert np.isfinite([compute_rhat(draws)[1], compute_ess(draws)[1]]).all()


def test_chain_with_a_smaller_variance_fails_rhat_despite_a_large_bulk_ess():
    draws = simulate_autoregression(0, 500, 1) * np.array([0.01, 1, 1, 1])[:, None, None]
    assert compute_rhat(draws) > 1.3
    assert compute_ess(draws, "bulk") > 1500


def test_diagnostics_equal_arviz():
    draws = np.exp(3 * simulate_autoregression(0.6, 200, 3))
    assert_allclose(compute_rhat(draws), arviz_stats.rhat(draws))
    assert_allclose(compute_ess(draws), arviz_stats.ess(draws, method="bulk"))
    assert_allclose(compute_ess(draws, "tail"), arviz_stats.ess(draws, method="tail", prob=0.05))
