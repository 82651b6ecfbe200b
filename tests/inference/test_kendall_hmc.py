import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from shape_oracles import compute_z_scores, to_preshape

from preshape.inference import kendall_hmc
from preshape.manifolds import Chart

pytestmark = pytest.mark.usefixtures("double_precision")

each_case = pytest.mark.parametrize(("dims", "dense"), [(2, False), (2, True), (3, False), (3, True)])
TILT = np.array([4.5, -1.5, 3.0, 2.0, -1.0, 1.0])


def compute_features(x):
    """Functions of shape alone, the last of which changes sign in a mirror; NumPy or JAX."""
    xp, edges = x.__array_namespace__(), x[..., 1:, :] - x[..., :1, :]
    a, b, c = (edges[..., i, :] for i in range(3))
    volume = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0] if x.shape[-1] == 2 else xp.sum(xp.cross(a, b) * c, axis=-1)
    products = [xp.sum(u * v, axis=-1) for u, v in ((a, a), (a, b), (b, b), (c, c), (b, c))]
    return xp.stack([*products, 3 * volume], axis=-1) / 2


def log_target(x):
    """Broad, skewed and chiral."""
    return compute_features(x) @ TILT


def sample_by_importance(dims):
    """Normalized Gaussians are uniform on the preshape sphere, where each shape counts as its orbit's volume."""
    x = to_preshape(np.random.default_rng(0).normal(size=(600_000, 4, dims)))
    orbits = np.sqrt(np.linalg.det(np.eye(3) - x.mT @ x)) if dims == 3 else 1
    weights = np.exp(log_target(x)) / orbits
    return x, weights / weights.sum()


def build_metric_options(dims, dense):
    x = to_preshape(np.random.default_rng(1).normal(size=(2000, 4, dims)))
    pole = x[log_target(x).argmax()]
    if not dense:
        return pole, {}
    chart = jax.jit(Chart.at)(pole)
    return pole, {"chart": chart, "covariance": 0.06 * (np.eye(chart.basis.shape[1]) + 0.3)}


@each_case
def test_integrator_is_reversible_and_of_second_order(dims, dense):
    pole, options = build_metric_options(dims, dense)
    rng = np.random.default_rng(2)
    position = 0.05 * rng.normal(size=len(options["covariance"])) if dense else pole
    density = kendall_hmc.pull_back_density(log_target, options["chart"]) if dense else log_target

    @jax.jit
    def integrate_and_reverse(noise, step_size, n_steps):
        metric = kendall_hmc.DenseMetric.from_covariance(options["covariance"]) if dense else kendall_hmc.RoundMetric()
        evaluate = kendall_hmc.differentiate(density, metric)
        step = kendall_hmc.build_integrator(evaluate, metric)

        def integrate(state, _):
            end = jax.lax.fori_loop(0, n_steps, lambda _, state: step(state, step_size), state)
            return end._replace(momentum=-end.momentum), end

        start = kendall_hmc.TrajectoryState(position, metric.project_momentum(position, noise), *evaluate(position))
        back, ends = jax.lax.scan(integrate, start, length=2)
        return start, jax.tree.map(lambda x: x[0], ends), back

    noise, errors = 0.5 * rng.normal(size=position.shape), []
    for n_steps in (8, 16):
        start, end, back = jax.device_get(integrate_and_reverse(noise, 0.4 / n_steps, n_steps))
        assert np.linalg.norm(end.position - position) > 0.05
        assert_allclose(back.position, position, atol=1e-12)
        assert_allclose(back.momentum, start.momentum, atol=1e-12)
        errors.append(np.subtract(*(np.sum(s.momentum**2) / 2 - s.logdensity for s in (end, start))))
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)
    if not dense:
        x, momentum = end.position, end.momentum
        assert_allclose([*momentum.sum(axis=0), np.vdot(x, momentum)], 0, atol=1e-12)
        assert_allclose(x.T @ momentum, momentum.T @ x, atol=1e-12)


@each_case
def test_chains_preserve_the_moments_of_a_broad_skewed_target(dims, dense):
    uniform, weights = sample_by_importance(dims)
    assert 1 / np.sum(weights**2) > 50_000  # the reference is far more precise than the chains
    starts = uniform[np.random.default_rng(3).choice(len(weights), 2000, p=weights)]
    # Long steps, so that Metropolis has much to correct.
    algorithm = kendall_hmc.as_top_level_api(
        log_target, 1.0 if dense else 0.5, 3, **build_metric_options(dims, dense)[1]
    )

    def run_chain(key, position):
        def step(state, key):
            state, info = algorithm.step(key, state)
            return state, (state.position, info.acceptance_rate)

        return jax.lax.scan(step, algorithm.init(position), jax.random.split(key, 12))[1]

    draws, acceptance = jax.device_get(jax.jit(jax.vmap(run_chain))(jax.random.split(jax.random.key(0), 2000), starts))
    assert_allclose(draws, to_preshape(draws), atol=1e-12)
    assert 0.3 < acceptance.mean() < 0.95
    assert np.corrcoef(log_target(starts), log_target(draws[:, -1]))[0, 1] < 0.3
    for power in (1, 2):
        actual = (compute_features(draws[:, 4:]) ** power).mean(axis=1)
        assert np.abs(compute_z_scores(actual, weights @ compute_features(uniform) ** power)).max() < 4


@pytest.mark.parametrize("dense", [False, True])
def test_adaptation_reaches_its_target_acceptance(dense):
    pole, options = build_metric_options(2, dense)

    def log_concentrated_target(x):
        return 40 * log_target(x)

    @jax.jit
    def run(key):
        state, step_size = kendall_hmc.adapt(
            key, log_concentrated_target, jnp.asarray(pole), 3, num_steps=1000, **options
        )
        step = kendall_hmc.as_top_level_api(log_concentrated_target, step_size, 3, **options).step
        _, info = jax.lax.scan(lambda state, key: step(key, state), state, jax.random.split(key, 3000)[1000:])
        return info.acceptance_rate.mean()

    assert run(jax.random.key(0)) == pytest.approx(kendall_hmc.TARGET_ACCEPTANCE, abs=0.05)


def test_dense_metric_requires_a_chart():
    with pytest.raises(ValueError, match="both a chart and a covariance"):
        kendall_hmc.as_top_level_api(log_target, 0.1, 3, covariance=np.eye(4))
