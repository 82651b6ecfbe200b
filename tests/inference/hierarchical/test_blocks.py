from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from numpyro.infer.util import log_density
from scipy import stats
from shape_oracles import compute_z_scores
from tiny_hierarchy import DESIGN, GROUPS, PRESENT, Study

from preshape.inference import gibbs
from preshape.inference.hierarchical import blocks, context, em, laplace, m_step, sharding, tuning
from preshape.inference.hierarchical.context import HMCParameters, State
from preshape.inference.hierarchical.steps import SWEEPS_PER_STEP
from preshape.models.hierarchical import model
from preshape.models.hierarchical.covariance_prior import Shrinkage
from preshape.models.hierarchical.program import Model, Program

pytestmark = pytest.mark.usefixtures("double_precision")

REPLICATES = 6000
MAX_Z_SCORE = 5  # standard errors, for the largest of a few thousand moments


def compute_max_moment_error(whitened):
    """The largest error, in standard errors, among means, products and the overall variance of standard normals."""
    n, size = whitened.shape
    products = (whitened.T @ whitened / n - np.eye(size)) * np.sqrt(n / (1 + np.eye(size)))
    return max(
        np.abs(compute_z_scores(whitened)).max(),
        np.abs(products).max(),
        abs(compute_z_scores((whitened**2).mean(axis=1), 1)),
    )


@jax.jit
def tune_context(hierarchy, likelihood, individuals, latents):
    initial = tuning.init_context(Model(Program.get_default(hierarchy), hierarchy, likelihood), individuals, latents)
    return replace(initial, metrics=tuning.refresh_metrics(initial, State(hierarchy.row_means, latents)))


def build_context(study):
    """Tuned at a fixed point, since tuning to the state would break the invariance that is tested."""
    placeholders = study.build_individuals(np.zeros((5, *study.chart.pole.shape)))
    return tune_context(study.build_hierarchy(), study.likelihood, placeholders, np.zeros((5, study.chart.pole.size)))


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0, 0, 0))
def run_sweeps(schedule, context, key, state, points):
    observed = context.individuals.observed._replace(points=points)
    context = replace(context, individuals=context.individuals._replace(observed=observed))
    return gibbs.run_chain(schedule, key, state, context, 4)[0]


def run_geweke_test(study, schedule, context):
    """Exact joint draws stay joint draws under sweeps and fresh data. Returns the largest error and the mixing rate."""
    rng = np.random.default_rng(1)
    coefficients, shapes, poses, points = study.simulate(rng, REPLICATES)
    state = start = State(coefficients, np.concatenate([shapes, poses], axis=-1))
    for key in jax.random.split(jax.random.key(0), 3):
        points = rng.normal(study.apply_pose(shapes, poses), study.noise)
        observed = points * study.weights[..., None]
        state = jax.device_get(run_sweeps(schedule, context, jax.random.split(key, REPLICATES), state, observed))
        shapes, poses = np.split(state.latents, [shapes.shape[-1]], axis=-1)
    mixing_rates = [np.var(a - b, axis=0) / np.var(a, axis=0) / 2 for a, b in zip(start[:2], state[:2], strict=True)]
    mixing_rate = min(mixing_rates[0][:2].min(), mixing_rates[1][PRESENT, : shapes.shape[-1]].min())
    return compute_max_moment_error(study.whiten(state.coefficients, shapes, poses, points)), mixing_rate


@pytest.mark.parametrize(("dims", "beta"), [(2, 0.0), (3, 20.0)])
def test_default_sweep_preserves_joint_distribution(dims, beta):
    study = Study.build(dims, beta)
    error, mixing_rate = run_geweke_test(study, blocks.DEFAULT_SCHEDULE, build_context(study))
    assert error < MAX_Z_SCORE
    assert mixing_rate > 0.4


@pytest.mark.slow
def test_geodesic_sweep_preserves_joint_distribution():
    study, n_steps = Study.build(), np.int32(3)
    parameters = {
        "individual": HMCParameters(np.full(5, 0.05), n_steps),
        "mean": HMCParameters(np.float64(0.03), n_steps),
    }
    error, mixing_rate = run_geweke_test(study, blocks.GEODESIC_SCHEDULE, replace(build_context(study), hmc=parameters))
    assert error < MAX_Z_SCORE
    assert mixing_rate > 0.2


def test_geweke_test_detects_block_that_counts_padding():
    study = Study.build()
    correct = build_context(study)
    unmasked = correct.individuals._replace(present=np.ones(5, bool))
    broken = replace(correct, individuals=unmasked._replace(design=DESIGN * np.where(PRESENT, 1, 3)[:, None]))
    assert run_geweke_test(study, blocks.DEFAULT_SCHEDULE, broken)[0] > MAX_Z_SCORE


@pytest.mark.parametrize(("dims", "beta"), [(2, 0.0), (3, 20.0)])
def test_block_density_equals_numpyro_and_scipy(dims, beta, monkeypatch):
    monkeypatch.setattr(context, "_CPU_BATCH_PAIRS", 16)  # one specimen per batch, as in large studies
    study = Study.build(dims, beta)
    coefficients, shapes, poses, points = (x[0] for x in study.simulate(np.random.default_rng(2), 1))
    state = State(coefficients, np.hstack([shapes, poses]))

    @jax.jit
    def densities(hierarchy, individuals):
        def declared(coefficients):
            values = {"coefficients": coefficients, "shape": shapes, "pose": poses}
            return log_density(model.hierarchical_model, (hierarchy, study.likelihood, individuals), {}, values)[0]

        run = tuning.init_context(
            Model(Program.get_default(hierarchy), hierarchy, study.likelihood), individuals, state.latents
        )
        priors, gradient = blocks._evaluate_prior(run, state)
        return jax.value_and_grad(declared)(coefficients), (
            priors + run.data_terms(state).value @ PRESENT,
            gradient.coefficients,
        )

    def compute_log_densities(values, means, covariances):
        return np.array([stats.multivariate_normal.logpdf(*x) for x in zip(values, means, covariances, strict=True)])

    specimens = (
        compute_log_densities(shapes, *study.compute_shape_moments(coefficients))
        + stats.norm.logpdf(poses, 0, model.POSE_SCALE).sum(axis=1)
        + np.sum(study.weights * stats.norm.logpdf(points, study.apply_pose(shapes, poses), study.noise).sum(axis=2), 1)
    )
    expected = compute_log_densities(coefficients, *study.compute_row_moments()).sum() + specimens[PRESENT].sum()
    declared, run = densities(study.build_hierarchy(), study.build_individuals(points))
    assert_allclose([declared[0], run[0]], expected, rtol=1e-12)
    assert_allclose(run[1], declared[1], rtol=1e-10)


@pytest.mark.slow
def test_cache_changes_no_draw_after_a_block_that_moves_the_latents():
    def shrink(key, state, context):
        return state._replace(latents=0.9 * state.latents), {}

    study = Study.build()
    coefficients, shapes, poses, points = (x[0] for x in study.simulate(np.random.default_rng(2), 1))
    fixed = replace(build_context(study), individuals=study.build_individuals(points))
    schedule = gibbs.Schedule((shrink, blocks.DEFAULT_SCHEDULE, gibbs.Repeat(shrink, 2), blocks.means_with_individuals))
    state, key = State(coefficients, np.hstack([shapes, poses])), jax.random.key(0)

    states = jax.tree.map(lambda x: x[None], state)
    draws = em.run_sweeps(sharding.compile_steps(), schedule, key, states, fixed, 0.0).draws
    run_without_cache = jax.jit(schedule)
    for index, sweep_key in enumerate(jax.random.split(jax.random.split(key, 1)[0], SWEEPS_PER_STEP)):
        state = run_without_cache(sweep_key, state, fixed)[0]
        assert state.cache is None
        assert_allclose(draws.latents[0, index], state.latents, atol=1e-6)


def test_predictive_simulates_the_model():
    study = Study.build(beta=20.0)
    predictive = jax.jit(Predictive(model.hierarchical_model, num_samples=REPLICATES))
    draws = jax.device_get(
        predictive(jax.random.key(0), study.build_hierarchy(), study.likelihood, study.build_individuals())
    )
    assert (
        compute_max_moment_error(study.whiten(*(draws[name] for name in ("coefficients", "shape", "pose", "points"))))
        < MAX_Z_SCORE
    )


def test_m_step_without_priors_is_maximum_likelihood():
    study = Study.build()
    coefficients, shapes, poses, _ = study.simulate(np.random.default_rng(3), 12)
    draws = jax.tree.map(lambda x: x.reshape(3, 4, *x.shape[1:]), State(coefficients, np.dstack([shapes, poses])))
    no_shrinkage = Shrinkage(*[np.eye(4)] * 3, 0.0, 0.0, 0.0)
    step = jax.jit(lambda draws, context: m_step.maximize(m_step.compute_statistics(draws, context)[0], no_shrinkage))
    actual = step(draws, build_context(study))

    def average_outer_products(x):
        return np.einsum("sni,snj->ij", x, x) / (x.shape[0] * x.shape[1])

    residuals, means = shapes - DESIGN @ coefficients, coefficients[:, :2]
    within = [average_outer_products(residuals[:, PRESENT & (group == GROUPS)]) for group in (0, 1)]
    assert_allclose(actual.group_covariances, within, atol=1e-13)
    assert_allclose(actual.mean, means.mean(axis=(0, 1)), atol=1e-13)
    assert_allclose(actual.population_covariance, average_outer_products(means - means.mean(axis=(0, 1))), atol=1e-13)


def test_empty_group_does_not_change_estimates():
    study = Study.build()
    coefficients, shapes, poses, _ = study.simulate(np.random.default_rng(3), 12)
    draws = jax.tree.map(lambda x: x.reshape(3, 4, *x.shape[1:]), State(coefficients, np.dstack([shapes, poses])))
    full = build_context(study)
    first_only = replace(full, individuals=full.individuals._replace(present=GROUPS == 0))
    actual = m_step.maximize(
        m_step.compute_statistics(draws, first_only)[0], Shrinkage(*[np.eye(4)] * 3, 0.0, 0.0, 0.0)
    )
    assert_allclose(actual.mean, coefficients[:, 0].mean(axis=0), atol=1e-13)
    assert_allclose(actual.population_covariance, np.cov(coefficients[:, 0].T, bias=True), atol=1e-13)
    assert np.isfinite(actual.group_covariances).all()


def test_evidence_equals_the_average_likelihood_of_prior_draws():
    study, rng = Study.build(noise=0.3), np.random.default_rng(4)
    coefficients, shapes, _, _ = (x[0] for x in study.simulate(rng, 1))
    points = rng.normal(study.apply_pose(shapes, np.zeros((5, 4))), study.noise)
    means, covariances = study.compute_shape_moments(coefficients)
    first = study._replace(frame=jax.tree.map(lambda x: x[0], study.frame))
    prior = rng.multivariate_normal(means[0], covariances[0], 400_000), rng.normal(0, 0.5, (400_000, 4))
    squares = np.sum((points[0] - first.apply_pose(*prior)) ** 2, axis=(1, 2))
    likelihoods = np.exp(-squares / (2 * study.noise**2)) / (2 * np.pi * study.noise**2) ** 4
    assert likelihoods.std() / likelihoods.mean() / np.sqrt(len(likelihoods)) < 0.03

    individual = jax.tree.map(lambda x: x[0], study.build_individuals(points))
    hierarchy = study.build_hierarchy()
    arguments = (
        Model(Program.get_default(hierarchy), hierarchy, study.likelihood),
        individual,
        coefficients,
        jnp.zeros(8),
    )
    actual = jax.jit(laplace.estimate_evidence)(jax.random.key(0), *arguments, 3, 200)
    assert actual.sampled == pytest.approx(np.log(likelihoods.mean()), abs=0.08)
    assert actual.laplace == pytest.approx(np.log(likelihoods.mean()), abs=0.2)
