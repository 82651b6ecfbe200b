import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide
from scipy import stats
from shape_oracles import compute_shape_cosine, to_preshape

from preshape.models import ComplexWatson, VonMisesFisher, constraints

pytestmark = pytest.mark.usefixtures("double_precision")

AXIS = np.array([0.6, 0.0, 0.8])
TRIANGLE = to_preshape(np.array([[0.0, 0.0], [1.0, 0.0], [0.3, 0.8]]))


@pytest.mark.parametrize(
    ("support", "shape", "volume"),
    [
        (constraints.unit_vector, (3,), 4 * np.pi),
        (constraints.preshape, (3, 2), np.pi),  # a sphere of radius 1/2
        (constraints.preshape, (3, 3), np.pi / 2),  # a hemisphere of radius 1/2
    ],
)
def test_jacobian_integrates_to_the_volume_of_the_manifold(support, shape, volume):
    transform = dist.biject_to(support)
    noise = np.random.default_rng(0).normal(size=(200_000, *transform.inverse_shape(shape)))

    @jax.jit
    def evaluate(noise):
        center = (transform.inv(transform(noise[0])) + transform.inv(-transform(noise[0]))) / 2
        values = transform(center + noise)
        error = transform(transform.inv(values)) - values
        return support(values).all(), abs(error).max(), transform.log_abs_det_jacobian(center + noise, values)

    is_in_support, round_trip_error, log_jacobians = jax.device_get(evaluate(noise))
    assert is_in_support and round_trip_error < 1e-12
    log_proposals = stats.norm.logpdf(noise).reshape(len(noise), -1).sum(axis=1)
    assert np.exp(log_jacobians - log_proposals).mean() == pytest.approx(volume, rel=0.02)


def latent_model(concentration):
    numpyro.sample("direction", VonMisesFisher(AXIS, concentration))
    numpyro.sample("shape", ComplexWatson(TRIANGLE, concentration))


def test_nuts_matches_the_closed_form_moments():
    @jax.jit
    def run(key):
        mcmc = MCMC(NUTS(latent_model), num_warmup=200, num_samples=3000, progress_bar=False)
        mcmc.run(key, 3.0)
        return mcmc.get_samples()

    draws = jax.device_get(run(jax.random.key(0)))
    assert_allclose(draws["direction"].mean(axis=0), AXIS * (1 / np.tanh(3) - 1 / 3), atol=0.05)
    assert np.mean(compute_shape_cosine(draws["shape"], TRIANGLE) ** 2) == pytest.approx(
        -1 / np.expm1(-3) - 1 / 3, abs=0.02
    )


def test_autoguide_recovers_concentrated_distributions():
    @jax.jit
    def run(key):
        guide = autoguide.AutoMultivariateNormal(latent_model)
        svi = SVI(latent_model, guide, numpyro.optim.Adam(lambda step: 0.05 * 0.998**step), Trace_ELBO())
        result = svi.run(key, 2000, 100.0, progress_bar=False)
        return result.losses[-500:].mean(), guide.sample_posterior(key, result.params, sample_shape=(2000,))

    loss, draws = jax.device_get(run(jax.random.key(0)))
    assert loss > 0  # the model is normalized, so the loss is a Kullback-Leibler divergence
    assert np.mean(1 - draws["direction"] @ AXIS) == pytest.approx(1 / 100, rel=0.3)
    assert np.mean(1 - compute_shape_cosine(draws["shape"], TRIANGLE) ** 2) == pytest.approx(1 / 100, rel=0.3)
