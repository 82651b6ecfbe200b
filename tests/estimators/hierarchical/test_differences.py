import numpy as np
import pytest
from scipy import stats

from preshape.estimators.hierarchical.differences import summarize_displacement
from preshape.manifolds import Path, Scatter


def test_simultaneous_intervals_allow_for_estimated_covariances():
    rng, degrees, n_points = np.random.default_rng(0), 20, 20
    base, noise, flagged = rng.normal(size=(n_points, 2)), rng.normal(size=(1000, n_points, 1, 2)), []
    for _ in range(500):
        roots = np.linalg.cholesky(stats.wishart.rvs(degrees, np.eye(2) / degrees, n_points, rng))
        draws = rng.normal(size=(n_points, 2)) + (noise @ roots.mT)[:, :, 0]
        flagged.append(
            summarize_displacement(
                base, draws, Scatter(), 0.9, resistant=False, degrees_of_freedom=degrees
            ).differs.any()
        )
    assert np.mean(flagged) == pytest.approx(0.1, abs=0.04)


def test_bump_moving_along_open_curve_is_not_removed_as_translation():
    x = np.linspace(-2, 2, 64)
    base = np.c_[x, np.exp(-(x**2) / 0.1)]
    move = np.c_[0.1 * np.clip(2 - np.abs(x), 0, 1), 0 * x]  # the middle slides whole, and the ends stay
    draws = move + 1e-3 * np.random.default_rng(0).normal(size=(400, 64, 2))
    scale = np.linalg.norm(base - base.mean(axis=0))
    actual = summarize_displacement((base - base.mean(axis=0)) / scale, draws / scale, Path(), 0.95, resistant=True)
    assert actual.differs[(np.abs(x) > 0.1) & (np.abs(x) < 0.4)].all() and not actual.differs[np.abs(x) > 1].any()
    assert np.allclose(actual.displacement, move * 8 / scale, atol=0.01)
