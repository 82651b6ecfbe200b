from dataclasses import dataclass

import arviz as az
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from mixture_oracles import Enumeration, build_sphere_grid, build_triangle_grid
from numpyro.distributions import Normal
from scipy import stats
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score

import preshape as ps

SHORT_RUN = {"n_chains": 1, "n_warmup": 30, "n_draws": 20, "random_state": 0}
CAPS = [stats.vonmises_fisher([0, 0, 1], 30), stats.vonmises_fisher([1, 0, 0], 30)]
pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning")


def simulate_caps(n, seed):
    rng = np.random.default_rng(seed)
    return np.concatenate([cap.rvs(n // 2, random_state=rng) for cap in CAPS])


@pytest.fixture(scope="module")
def caps():
    return ps.DPMixture(random_state=0).fit(simulate_caps(60, 0))


def test_fit_recovers_two_clusters_and_kappa(caps):
    truth = np.repeat([0, 1], 30)
    assert caps.converged_
    assert adjusted_rand_score(truth, caps.labels_) == 1
    assert np.abs(caps.co_clustering() - (truth[:, None] == truth)).mean() < 0.1
    np.testing.assert_array_equal(caps.co_clustering([0, 59]), caps.co_clustering()[np.ix_([0, 59], [0, 59])])
    assert caps.summary().loc["kappa", "2.5%"] < 30 < caps.summary().loc["kappa", "97.5%"]
    assert caps.posterior_["posterior"]["n_clusters"].dims == ("chain", "draw")
    assert not jax.config.jax_enable_x64


def test_density_integrates_to_one_and_draws_follow_it(caps):
    grid, area = build_sphere_grid(1000)
    mass, draws = np.exp(caps.score_samples(grid)) * area, caps.sample(4000)
    assert mass.sum() == pytest.approx(1, abs=2e-3)
    np.testing.assert_allclose(draws.mean(axis=0), mass @ grid, atol=0.025)
    np.testing.assert_allclose(draws.var(axis=0)[1], mass @ grid[:, 1] ** 2 - (mass @ grid[:, 1]) ** 2, rtol=0.12)


def test_credible_band_covers_true_density(caps):
    points = simulate_caps(60, 1)
    (lower, upper), truth = caps.credible_band(points), np.log(np.mean([cap.pdf(points) for cap in CAPS], axis=0))
    assert np.mean((lower < truth) & (truth < upper)) > 0.85
    assert np.median(upper - lower) < 1.5
    assert np.all((lower < caps.score_samples(points)) & (caps.score_samples(points) < upper))


def test_loaded_and_refitted_models_reproduce_results(caps, tmp_path):
    caps.save(tmp_path / "caps.nc")
    loaded, points = ps.load(tmp_path / "caps.nc"), simulate_caps(4, 2)
    np.testing.assert_array_equal(loaded.score_samples(points), caps.score_samples(points))
    np.testing.assert_array_equal(loaded.sample(3), caps.sample(3))
    np.testing.assert_array_equal(clone(caps).fit(simulate_caps(60, 0)).partitions_, caps.partitions_)


def test_posterior_supports_loo_and_compare(caps):
    x = simulate_caps(60, 0)
    loo = az.loo(caps.posterior_, pointwise=True)
    assert float(loo.pareto_k.max()) < 0.7
    assert loo.elpd == pytest.approx(np.log(np.mean([cap.pdf(x) for cap in CAPS], axis=0)).sum() - 5, abs=8)
    assert loo.elpd < caps.score_samples(x).sum()
    diffuse = ps.DPMixture(kappa_prior=3.0, n_chains=2, n_warmup=30, n_draws=100, random_state=0).fit(x)
    assert az.compare({"diffuse": diffuse.posterior_, "default": caps.posterior_}).index[0] == "default"


def test_posterior_supports_predictive_and_trace_plots(caps):
    tree = caps.posterior_
    observed, replicated = (tree[group]["distance"] for group in ("observed_data", "posterior_predictive"))
    assert float(replicated.mean()) == pytest.approx(float(observed.mean()), abs=0.05)
    assert set(tree["log_likelihood"]["draw"].values) <= set(tree["posterior"]["draw"].values)
    assert set(az.plot_ppc_dist(tree).viz["plot"].data_vars) == {"coordinates", "distance"}
    assert set(az.plot_trace(tree).viz["plot"].data_vars) == {"kappa", "n_clusters"}
    plt.close("all")


def test_latlon_input_matches_unit_vectors():
    x = simulate_caps(60, 0)
    degrees = np.degrees(np.c_[np.arcsin(x[:, 2]), np.arctan2(x[:, 1], x[:, 0])])
    model = ps.DPMixture(kind="latlon", **SHORT_RUN).fit(degrees)
    np.testing.assert_allclose(model.score_samples(degrees), ps.DPMixture(**SHORT_RUN).fit(x).score_samples(x))
    latitudes = model.sample(200)[:, 0]
    assert np.mean(latitudes > 55) == pytest.approx(0.5, abs=0.15)


def test_zero_resultant_gives_uniform_base_measure():
    half = stats.uniform_direction(3).rvs(30, random_state=0)
    model = ps.DPMixture(**SHORT_RUN | {"n_draws": 200}).fit(np.stack([half, -half], axis=1).reshape(-1, 3))
    assert model.model_.kernel.concentration < 1e-12
    np.testing.assert_allclose(4 * np.pi * np.exp(model.score_samples(build_sphere_grid(60)[0])), 1, atol=0.4)


def test_duplicates_dominant_prior_and_short_chains_warn():
    with pytest.warns(ps.DataWarning) as caught, pytest.warns(ps.ConvergenceWarning, match="has not converged"):
        model = ps.DPMixture(**SHORT_RUN).fit(np.repeat(simulate_caps(6, 0), 10, axis=0))
    messages = " ".join(str(warning.message) for warning in caught)
    assert "54 of 60 specimens repeat" in messages
    assert "dominated by its prior" in messages
    assert not model.converged_


@pytest.mark.parametrize("kernel", ["isotropic", "tangent"])
def test_triangle_density_integrates_to_one(kernel):
    triangles = np.array([[0, 0], [1, 0], [0.5, 0.9]]) + 0.12 * np.random.default_rng(0).normal(size=(8, 3, 2))
    grid, area = build_triangle_grid(1000)
    model = ps.DPMixture(kernel=kernel, n_components=1, reflect=False, **SHORT_RUN).fit(triangles)
    assert np.exp(model.score_samples(grid)).sum() * area == pytest.approx(1, abs=0.01)


def test_3d_shapes_with_more_coordinates_than_specimens_cluster_in_any_pose():
    rng, truth = np.random.default_rng(0), np.repeat([0, 1], 4)
    shapes = (rng.normal(size=(40, 3)) + 0.1 * rng.normal(size=(2, 40, 3)))[truth] + 0.01 * rng.normal(size=(8, 40, 3))
    posed = 3 * shapes @ Rotation.random(8, rng=rng).as_matrix() + 5
    model = ps.DPMixture(**SHORT_RUN).fit(posed)
    assert model.kernel_ == "tangent"
    assert adjusted_rand_score(truth, model.labels_) == 1
    np.testing.assert_allclose(model.score_samples(shapes), model.score_samples(posed))
    assert np.median([ps.shape_distance(drawn, shapes[0]) for drawn in model.sample(20)]) < 0.2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LineKernel(ps.models.MixtureKernel):
    """Normal components on the line, with only the members that the interface demands."""

    base_precision: float
    dimension = 1

    def component(self, atom, kappa):
        return Normal(atom, kappa**-0.5).to_event(1)

    def statistic(self, point):
        return jnp.concatenate([point, point**2])

    def atom_posterior(self, total, count, kappa):
        precision = self.base_precision + count * kappa
        return self.component(kappa * total[:1] / precision, precision)

    def log_evidence(self, total, count, kappa):
        precision = self.base_precision + count * kappa
        scale = count * jnp.log(kappa / (2 * jnp.pi)) + jnp.log(self.base_precision / precision)
        return (scale - kappa * total[1] + (kappa * total[0]) ** 2 / precision) / 2


def test_custom_kernel_matches_exact_posterior_and_predictive():
    x = np.array([[-2.0], [-1.4], [0.1], [1.2], [1.5], [0.6]])
    known, full = (
        Enumeration(
            rows, lambda rows, kappa: stats.multivariate_normal(cov=4 + np.eye(len(rows)) / kappa).logpdf(rows.T), [3.0]
        )
        for rows in (x[:5], x)
    )
    model = ps.DPMixture(kernel=LineKernel(0.25), kappa_prior=3.0, random_state=0).fit(x[:5])
    assert model.summary().loc["n_clusters", "mean"] == pytest.approx(known.mean_n_clusters, abs=0.08)
    held_out = az.loo(
        ps.DPMixture(kernel=LineKernel(0.25), kappa_prior=3.0, random_state=0).fit(x).posterior_, pointwise=True
    )
    assert float(held_out.elpd_i[5]) == pytest.approx(full.log_evidence - known.log_evidence, abs=0.05)
    is_all_singletons = model.posterior_["posterior"]["n_clusters"].to_numpy() == 5
    log_joint = stats.norm(0, np.sqrt(4 + 1 / 3)).logpdf(x[:5]).sum() - np.log(120)
    assert is_all_singletons.any()
    np.testing.assert_allclose(model.posterior_["sample_stats"]["lp"].to_numpy()[is_all_singletons], log_joint)
    assert model.score_samples(x[5:])[0] == pytest.approx(full.log_evidence - known.log_evidence, abs=0.03)


SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
QUADS = SQUARE + 0.1 * np.random.default_rng(0).normal(size=(5, 4, 2))


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ([[1, 0, 0], [0, 2, 0]], {}, "specimen '1' has length 2"),
        ([[48.9, 2.4], [35.7, 139.7]], {}, 'kind="latlon"'),
        ([[2.4, 48.9], [139.7, 35.7]], {"kind": "latlon"}, "specimen '1' has latitude 139.7"),
        ([[1, 0, 0], [0, np.nan, 1]], {}, "specimen '1' has a missing"),
        ([0.1, 0.2], {}, "shape"),
        ([[1, 0, 0]], {}, "two or more specimens"),
        ([[0, 0, 1]] * 4, {}, "all identical"),
        ([SQUARE, 2 * SQUARE[[1, 2, 3, 0]] + 1], {}, "all identical"),
        (np.tile([1.0, 0], (50_001, 1)), {}, "at most 50,000"),
        (np.random.default_rng(0).normal(size=(3, 101, 2)), {"kernel": "isotropic"}, "at most 100 planar"),
        (SQUARE + 1e-5 * QUADS, {"kernel": "isotropic"}, "kappa <= 4e"),
        (QUADS, {"kernel": "watson"}, "kernel must be"),
        (QUADS, {"kernel": LineKernel(1.0)}, "needs a kappa_prior"),
        (QUADS, {"kernel": ps.models.WatsonKernel(SQUARE, 1.0)}, "preshape"),
        (QUADS, {"kappa_prior": "conjugate"}, "for directions"),
        (QUADS, {"kappa_prior": ps.models.GammaPrior(1.0, -1.0)}, "positive"),
        (QUADS, {"precision": 0}, "precision must be"),
        (QUADS, {"sampler": "nuts"}, "sampler must be"),
        (QUADS, {"n_draws": 2.5}, "n_draws must be"),
    ],
)
def test_invalid_input_raises_input_error(X, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.DPMixture(**options).fit(X)


def test_wrong_shape_and_unfitted_model_raise(caps):
    with pytest.raises(ps.InputError, match=r"fitted to \(3,\)"):
        caps.score_samples([[1.0, 0.0]])
    with pytest.raises(NotFittedError):
        ps.DPMixture().sample()
