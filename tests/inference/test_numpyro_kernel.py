import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import MCMC
from scipy import special
from shape_oracles import compute_shape_cosine, to_preshape

from preshape.inference import KendallHMC
from preshape.models import ComplexWatson, VonMisesFisher, constraints

AXIS = np.array([0.6, 0.0, 0.8])
CONCENTRATIONS = np.array([2.0, 1e4])
TRIANGLE = to_preshape(np.array([[0.0, 0.0], [1.0, 0.0], [0.3, 0.8]]))
EXTRA_FIELDS = ("energy", "accept_prob", "potential_energy", "num_steps", "adapt_state.step_size")


def mixed_model():
    """Independent, skewed factors with closed-form moments. Both shape sites have a non-uniform rotation."""
    with numpyro.plate("replicate", 2):
        direction = numpyro.sample("direction", dist.ImproperUniform(constraints.unit_vector, (), (3,)))
        numpyro.factor("direction_tilt", CONCENTRATIONS * (direction @ AXIS))
    bound = numpyro.sample("bound", dist.Exponential(500.0))
    numpyro.sample("bounded", dist.Uniform(0.0, bound))

    planar = numpyro.sample("planar", dist.ImproperUniform(constraints.preshape, (), (3, 2)))
    numpyro.factor("planar_shape", ComplexWatson(TRIANGLE, 4.0).log_prob(planar))
    edge = planar[1] - planar[0]
    numpyro.factor("planar_tilt", numpyro.deterministic("edge_cosine", edge[0] / jnp.linalg.norm(edge)))

    # Triangles in 3D form a hemisphere, on which the height, their normalized area, is uniform.
    spatial = numpyro.sample("spatial", dist.ImproperUniform(constraints.preshape, (), (3, 3)))
    normal = 2 / 3**0.5 * jnp.cross(spatial[1] - spatial[0], spatial[2] - spatial[0])
    height = numpyro.deterministic("height", jnp.linalg.norm(normal))
    normal_cosine = numpyro.deterministic("normal_cosine", normal @ AXIS / height)
    numpyro.factor("spatial_tilt", 3 * jnp.log(height) + 2 * normal_cosine)


def compute_vmf_mean_cosine(concentration):
    return 1 / np.tanh(concentration) - 1 / concentration


@pytest.fixture(scope="module")
def mcmc():
    with jax.enable_x64(True):
        options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
        result = MCMC(KendallHMC(mixed_model), num_warmup=300, num_samples=1000, **options)
        result.run(jax.random.key(0), extra_fields=EXTRA_FIELDS)
        return result


def test_moments_equal_their_closed_forms(mcmc):
    draws = jax.device_get(mcmc.get_samples(group_by_chain=True))
    cases = {
        "diffuse direction": (draws["direction"][:, :, 0] @ AXIS, compute_vmf_mean_cosine(2.0)),
        "concentrated direction": (draws["direction"][:, :, 1] @ AXIS, compute_vmf_mean_cosine(1e4)),
        "bound": (draws["bound"], 2e-3),
        "bounded": (draws["bounded"], 1e-3),
        "planar shape": (compute_shape_cosine(draws["planar"], TRIANGLE) ** 2, 1 / -np.expm1(-4.0) - 1 / 4),
        "planar rotation": (draws["edge_cosine"], special.i1(1.0) / special.i0(1.0)),
        "spatial shape": (draws["height"], 4 / 5),
        "spatial rotation": (draws["normal_cosine"], compute_vmf_mean_cosine(2.0)),
    }
    for name, (values, expected) in cases.items():
        ess = az.ess(values.astype(float), method="mean")
        assert ess > 400, name
        assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(ess), name


def test_draws_stay_on_their_manifolds(mcmc):
    draws = jax.device_get(mcmc.get_samples())
    assert_allclose(np.linalg.norm(draws["direction"], axis=-1), 1, atol=1e-12)
    for name in ("planar", "spatial"):
        assert_allclose(draws[name], to_preshape(draws[name]), atol=1e-12)


def test_scales_adapt_to_each_element_of_a_plate(mcmc):
    scales = np.asarray(mcmc.last_state.adapt_state.scales.spheres["direction"])[..., 0]
    assert_allclose(scales[:, 1], CONCENTRATIONS[1] ** -0.5, rtol=0.3)
    assert (scales[:, 0] > 0.3).all()


@pytest.mark.usefixtures("double_precision")
def test_arviz_reads_the_draws_and_diagnostics(mcmc):
    tree = az.from_numpyro(mcmc)
    stats = tree["sample_stats"]
    assert tree["posterior"]["spatial"].shape == (4, 1000, 3, 3)
    assert stats["diverging"].mean() < 0.01
    assert 0.7 < stats["acceptance_rate"].mean() < 0.95
    assert (stats["step_size"].max("draw") == stats["step_size"].min("draw")).all()
    # The mean kinetic energy is half the dimension: 2 * 2 + 2, 2 + 1 in 2D and 2 + 3 in 3D.
    fields = jax.device_get(mcmc.get_extra_fields())
    assert np.mean(fields["energy"] - fields["potential_energy"]) == pytest.approx(14 / 2, abs=0.25)


def direction_model(observed):
    numpyro.sample("projected", dist.ProjectedNormal(np.array([0.0, 1.0])))
    location = numpyro.sample("location", VonMisesFisher(np.array([1.0, 0.0, 0.0]), 3.0))
    numpyro.sample("observed", VonMisesFisher(location, 5.0), obs=observed)


def test_sequential_chains_in_single_precision_match_the_conjugate_posterior():
    @jax.jit
    def run(key, observed):
        options = {"num_chains": 2, "chain_method": "sequential", "progress_bar": False}
        mcmc = MCMC(KendallHMC(direction_model), num_warmup=200, num_samples=2000, **options)
        mcmc.run(key, observed, init_params={"location": np.eye(3)[:2]})
        return mcmc.get_samples()

    draws = jax.device_get(run(jax.random.key(0), AXIS.astype(np.float32)))
    natural = 3 * np.eye(3)[0] + 5 * AXIS
    concentration = np.linalg.norm(natural)
    expected = natural / concentration * compute_vmf_mean_cosine(concentration)
    assert_allclose(np.mean(draws["location"], axis=0), expected, atol=0.03)
    assert np.mean(draws["projected"][:, 1] > 0) == pytest.approx(special.ndtr(1.0), abs=0.04)


@pytest.mark.parametrize(
    ("model", "init_params", "message"),
    [
        (lambda: numpyro.sample("label", dist.Bernoulli(0.5)), None, "discrete site 'label'"),
        (lambda: None, None, "at least one latent site"),
        (lambda: numpyro.sample("x", dist.Normal()), {"y": 0.0}, r"init_params has \['y'\]"),
    ],
)
def test_unsupported_input_raises(model, init_params, message):
    with pytest.raises(ValueError, match=message):
        KendallHMC(model).init(jax.random.key(0), 10, init_params, (), {})


@pytest.mark.parametrize(("name", "value"), [("step_size", 0), ("target_accept_prob", 1), ("max_tree_depth", 0)])
def test_invalid_option_raises(name, value):
    with pytest.raises(ValueError, match=name):
        KendallHMC(direction_model, **{name: value})
