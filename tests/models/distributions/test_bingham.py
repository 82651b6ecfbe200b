import jax
import numpy as np
import pytest
from mixture_oracles import build_sphere_grid, compute_log_bingham_normalizer
from scipy import special, stats

from preshape.models import Bingham
from preshape.models.distributions.bingham import compute_real_bingham_log_normalizer

pytestmark = pytest.mark.usefixtures("double_precision")
compute_log_normalizer = jax.jit(compute_real_bingham_log_normalizer)


def test_normalizer_matches_quadrature_including_ties():
    values = [0, 1e-9, 0.3, 2, 15, 400, 1e4]
    gaps = np.array([[0, first, second] for first in values for second in values])
    expected = [compute_log_bingham_normalizer(-row) for row in gaps]
    np.testing.assert_allclose(compute_log_normalizer(gaps), expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("m", [2, 5, 32])
def test_normalizer_matches_kummer_function_for_bipolar_and_girdle_matrices(m):
    kappas = np.array([0, 0.5, 8, 40, 600, 1e6])
    log_area = np.log(2) + m / 2 * np.log(np.pi) - special.gammaln(m / 2)
    for count in (1, m - 1):
        expected = log_area + np.log(special.hyp1f1(count / 2, m / 2, -kappas))
        gaps = kappas[:, None] * (np.arange(m) < count)
        np.testing.assert_allclose(compute_log_normalizer(gaps), expected, atol=1e-9, rtol=0)


def test_samples_match_the_moments_of_the_density():
    rotation, (grid, area) = stats.ortho_group(3).rvs(random_state=0), build_sphere_grid(20_000)
    matrices = np.array([rotation * values @ rotation.T for values in ([0, 0, 0], [-3, 1, 4], [0, 30, 30], [0, 9, 60])])
    distribution = Bingham(matrices)
    masses = area * np.exp(jax.jit(distribution.log_prob)(grid[:, None]))
    samples = np.asarray(distribution.sample(jax.random.key(0), (20_000,)))
    np.testing.assert_allclose(masses.sum(axis=0), 1, atol=1e-3)
    np.testing.assert_allclose(samples.mean(axis=0), 0, atol=0.025)
    actual, expected = (samples @ rotation) ** 2, masses.T @ (grid @ rotation) ** 2
    np.testing.assert_allclose(actual.mean(axis=0), expected, rtol=0.035)
