import jax
import numpy as np
import pytest
from mixture_oracles import (
    build_sphere_grid,
    build_triangle_grid,
    compute_log_complex_bingham_normalizer,
    to_helmert_coordinates,
    to_preshapes,
)
from numpyro.distributions import Categorical, MixtureSameFamily
from scipy import linalg, special, stats

from preshape.models import ComplexBingham, ComplexWatson, VonMisesFisher, Watson

TRIANGLE = to_preshapes(np.array([[0.0, 0.0], [1.0, 0.0], [0.3, 0.8]]))
FORM = np.array([[4, 1 + 2j, 0], [1 - 2j, -3, 1j], [0, -1j, 1]])


pytestmark = pytest.mark.usefixtures("double_precision")


def draw_samples(distribution, n):
    return np.asarray(jax.jit(lambda distribution: distribution.sample(jax.random.key(0), (n,)))(distribution))


@pytest.mark.parametrize(
    ("factory", "grid"),
    [
        (lambda: VonMisesFisher(np.array([0.6, 0.0, 0.8]), 7.0), build_sphere_grid),
        (lambda: Watson(np.array([0.6, 0.0, 0.8]), 7.0), build_sphere_grid),
        (lambda: Watson(np.array([0.6, 0.0, 0.8]), -7.0), build_sphere_grid),
        (lambda: ComplexWatson(TRIANGLE, 1.5), build_triangle_grid),
        (lambda: ComplexBingham(FORM), build_triangle_grid),
    ],
)
def test_density_integrates_to_one(factory, grid):
    points, area = grid(20_000)
    assert np.exp(jax.jit(lambda distribution: distribution.log_prob(points))(factory())).sum() * area == pytest.approx(
        1, abs=1e-4
    )


@pytest.mark.parametrize("d", [1, 1000])
def test_vmf_draws_match_the_distribution_of_their_angle(d):
    loc, kappas = np.ones(d + 1) / np.sqrt(d + 1), np.array([1e-6, 3.0, 2000.0, 1e8])
    draws = draw_samples(VonMisesFisher(loc, kappas), 1000)
    np.testing.assert_allclose(np.linalg.norm(draws, axis=-1), 1, atol=1e-9)
    for kappa, points in zip(kappas, draws.swapaxes(0, 1), strict=True):
        grid = np.linspace(0, min(np.pi, 10 * np.sqrt(d / kappa)), 20_001)[1:-1]
        mass = special.softmax(kappa * np.cos(grid) + (d - 1) * np.log(np.sin(grid))).cumsum()
        angles = 2 * np.arcsin(np.linalg.norm(points - loc, axis=-1) / 2)
        assert stats.kstest(np.interp(angles, grid, mass), "uniform").pvalue > 0.001
        assert stats.binomtest(int(np.sum(points[:, 0] > points[:, 1])), 1000).pvalue > 0.001


def test_real_watson_draws_match_the_distribution_of_their_angle():
    d = 3
    loc, kappas = np.ones(d + 1) / np.sqrt(d + 1), np.array([-1e5, -30.0, -2.0, 0.0, 2.0, 30.0, 1e5])
    cosines, grid = draw_samples(Watson(loc, kappas), 1000) @ loc, np.linspace(0, np.pi, 200_001)[1:-1]
    for kappa, values in zip(kappas, cosines.T, strict=True):
        mass = special.softmax(kappa * np.cos(grid) ** 2 + (d - 1) * np.log(np.sin(grid))).cumsum()
        assert stats.kstest(np.interp(np.arccos(values), grid, mass), "uniform").pvalue > 0.001


@pytest.mark.parametrize(
    ("factory", "shape"),
    [
        (lambda locs: VonMisesFisher(locs, 500.0), (3,)),
        (lambda locs: Watson(locs, -500.0), (3,)),
        (lambda locs: ComplexWatson(locs, 500.0), (3, 2)),
        (lambda locs: ComplexBingham(np.stack([FORM, -FORM])), (3, 2)),
    ],
)
def test_mixture_accepts_values_rounded_to_four_decimals(factory, shape):
    def normalize(x):
        return to_preshapes(x) if len(shape) == 2 else x / np.linalg.norm(x, axis=-1, keepdims=True)

    rounded, weights = normalize(np.random.default_rng(0).normal(size=(200, *shape))).round(4), np.array([0.3, 0.7])

    @jax.jit
    def evaluate(rounded, exact):
        mixture = MixtureSameFamily(Categorical(weights), factory(rounded[:2]), validate_args=True)
        return mixture.log_prob(rounded), mixture.support(1.01 * rounded), factory(exact[:2]).log_prob(exact[:, None])

    actual, accepts_scaled, components = jax.device_get(evaluate(rounded, normalize(rounded)))
    np.testing.assert_allclose(actual, special.logsumexp(components, axis=1, b=weights), atol=1e-9)
    assert np.isfinite(actual).all() and not accepts_scaled.any()


@pytest.mark.parametrize("k", [4, 500])
def test_watson_draws_match_the_distribution_of_their_distance(k):
    loc, kappas = to_preshapes(np.random.default_rng(0).normal(size=(k, 2))), np.array([1e-6, 3.0, 520.0, 1e8])
    draws = draw_samples(ComplexWatson(loc, kappas), 1000 if k < 10 else 60)
    np.testing.assert_allclose(draws, to_preshapes(draws), atol=1e-9)
    squared_sines = 1 - np.abs(to_helmert_coordinates(draws) @ to_helmert_coordinates(loc).conj()) ** 2
    for kappa, values in zip(kappas, squared_sines.T, strict=True):
        grid = np.linspace(0, min(1, 20 * k / kappa), 100_001)[1:]
        mass = special.softmax((k - 3) * np.log(grid) - kappa * grid).cumsum()
        assert stats.kstest(np.interp(values, grid, mass), "uniform").pvalue > 0.001


def test_bingham_draws_have_the_moments_that_the_normalizer_implies():
    rng = np.random.default_rng(1)
    values, axes = np.array([-6.0, 0.0, 0.0, 2.5]), stats.unitary_group.rvs(4, random_state=rng)
    lift = linalg.helmert(5).T @ axes
    draws = draw_samples(ComplexBingham(lift * values @ lift.conj().T), 20_000)
    z = to_helmert_coordinates(draws) @ axes.conj()
    steps = 1e-4 * np.eye(4)
    gradient = [
        (
            compute_log_complex_bingham_normalizer(np.diag(values + h))
            - compute_log_complex_bingham_normalizer(np.diag(values - h))
        )
        / 2e-4
        for h in steps
    ]
    np.testing.assert_allclose(z.T @ z.conj() / len(z), np.diag(gradient), atol=0.006)


def test_bingham_of_rank_one_is_watson_with_the_same_gradient():
    rng = np.random.default_rng(2)
    loc, point = to_preshapes(rng.normal(size=(2, 6, 2)))
    z = loc @ [1, 1j]
    factories = lambda kappa: ComplexBingham(kappa * np.outer(z, z.conj())), lambda kappa: ComplexWatson(loc, kappa)
    bingham, watson = (
        jax.jit(
            jax.vmap(jax.value_and_grad(lambda kappa, distribution=distribution: distribution(kappa).log_prob(point)))
        )(np.logspace(-6, 8, 8))
        for distribution in factories
    )
    np.testing.assert_allclose(bingham, watson, rtol=1e-6)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: VonMisesFisher(np.array([1.0, 1.0]), 1.0),
        lambda: VonMisesFisher(np.array([1.0, 0.0]), -1.0),
        lambda: Watson(np.array([1.0, 0.1]), 1.0),
        lambda: ComplexWatson(np.eye(3, 2) / np.sqrt(2), 1.0),
        lambda: ComplexWatson(np.ones((4, 3)), 1.0),
        lambda: ComplexBingham(np.triu(FORM)),
    ],
)
def test_invalid_parameters_raise(factory):
    with pytest.raises(ValueError, match=r"invalid|must be"):
        factory()
