"""The sampler on NumPyro programs other than the default one."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from shape_oracles import compute_z_scores
from tiny_hierarchy import DESIGN, GROUPS, PRESENT, Study

import preshape as ps
from preshape.inference import gibbs
from preshape.inference.hierarchical import blocks, m_step, tuning
from preshape.inference.hierarchical.context import State
from preshape.models.hierarchical.model import data_model, individual_model, population_model
from preshape.models.hierarchical.program import Model, inspect_program

pytestmark = pytest.mark.usefixtures("double_precision")

REPLICATES = 1500


def heavy_tailed_model(hierarchy, likelihood, individuals):
    """Student-t coefficients with an unknown scale, Student-t shapes, and an unknown noise level."""
    scale, noise = (numpyro.sample(name, dist.LogNormal(0.0, 0.3)) for name in ("scale", "noise"))
    coefficients = numpyro.sample("coefficients", dist.StudentT(8.0, hierarchy.row_means, 0.06 * scale).to_event(2))
    with numpyro.plate("specimen", len(individuals.group)):
        weight, mean = numpyro.sample("weight", dist.Gamma(5.0, 5.0)), individuals.design @ coefficients
        transform = dist.transforms.AffineTransform(mean, weight[:, None] ** -0.5)
        residual = hierarchy.individual(0 * mean, individuals.group)
        shape = numpyro.sample("shape", dist.TransformedDistribution(residual, transform))
        pose = numpyro.sample("pose", dist.Normal(jnp.zeros(4), 0.2).to_event(1))
        data_model(hierarchy.chart, replace(likelihood, noise=noise * likelihood.noise), individuals, shape, pose)


def build_program(extension):
    def program(hierarchy, likelihood, individuals):
        coefficients = population_model(hierarchy)
        with numpyro.plate("specimen", len(individuals.group)):
            shape, pose = individual_model(hierarchy, individuals, coefficients)
            data_model(hierarchy.chart, likelihood, individuals, shape, pose)
        extension(coefficients, shape)

    return program


def inspect(function):
    study = Study.build()
    return inspect_program(
        function, study.build_hierarchy(), study.likelihood, study.build_individuals(np.zeros((5, 4, 2)))
    )


@pytest.fixture(scope="module")
def joint():
    """Exact draws from the joint distribution, and a context tuned at a fixed point."""
    with jax.enable_x64(True):
        study, program = Study.build(), inspect(heavy_tailed_model)
        hierarchy, predictive = study.build_hierarchy(), jax.jit(Predictive(heavy_tailed_model, num_samples=REPLICATES))
        draws = jax.device_get(predictive(jax.random.key(0), hierarchy, study.likelihood, study.build_individuals()))
        latents = np.dstack([draws["shape"], draws["pose"], np.log(draws["weight"])])
        states = State(draws["coefficients"], latents, np.log(np.c_[draws["scale"], draws["noise"]]), program)
        origin = State(hierarchy.row_means, np.zeros((5, 9)), np.zeros(2), program)
        individuals = study.build_individuals(study.apply_pose(np.zeros((5, 4)), np.zeros((5, 4))) + study.noise)
        context = tuning.init_context(Model(program, hierarchy, study.likelihood), individuals, origin.latents)
        return study, states, replace(context, metrics=jax.jit(tuning.refresh_metrics)(context, origin))


def run_geweke_test(joint, program):
    """Sweeps alternate with new data. Returns the largest z-score of a change of moments, and the least mixing rate."""
    study, start, context = joint
    schedule, context = blocks.complete_schedule(blocks.DEFAULT_SCHEDULE, program), replace(context, program=program)

    @jax.jit
    @jax.vmap
    def run_sweeps(key, state, points):
        individuals = context.individuals._replace(observed=context.individuals.observed._replace(points=points))
        conditioned = replace(context, individuals=individuals)
        state = state._replace(cache=conditioned.data_terms(state))
        return gibbs.run_chain(schedule, key, state, conditioned, 3)[0]._replace(cache=None)

    rng, state = np.random.default_rng(1), start._replace(program=program)
    for key in jax.random.split(jax.random.key(1), 3):
        noise = study.noise * np.exp(state["noise"])[:, None, None, None]
        points = rng.normal(study.apply_pose(state["shape"], state["pose"]), noise) * study.weights[..., None]
        state = jax.device_get(run_sweeps(jax.random.split(key, REPLICATES), state, points))

    def compute_features(state):
        residuals = (state["shape"] - DESIGN @ state.coefficients) * np.exp(state["weight"] / 2)[..., None]
        offsets = (state.coefficients - context.hierarchy.row_means) / np.exp(state["scale"])[:, None, None]
        parts = offsets, state.shared, state.latents[:, PRESENT], residuals[:, PRESENT]
        return np.hstack([x.reshape(REPLICATES, -1) for x in parts])

    before, after = compute_features(start), compute_features(state)
    changes = np.hstack([after - before, np.abs(after) - np.abs(before)])
    return np.abs(compute_z_scores(changes)).max(), np.min(np.var(after - before, axis=0) / np.var(before, axis=0) / 2)


def test_sweep_preserves_joint_distribution_of_non_gaussian_variant(joint):
    error, mixing_rate = run_geweke_test(joint, joint[2].program)
    assert error < 4.5 and mixing_rate > 0.2


def test_geweke_test_detects_conjugate_block_on_non_gaussian_variant(joint):
    assert run_geweke_test(joint, replace(joint[2].program, is_conjugate=True))[0] > 4.5


def test_m_step_weights_the_scatter_of_a_scale_mixture(joint):
    _, states, context = joint
    draws = jax.tree.map(lambda x: x[:12].reshape(3, 4, *x.shape[1:]), states)
    residuals = (draws["shape"] - DESIGN @ draws.coefficients) * np.exp(draws["weight"] / 2)[..., None]
    expected = np.einsum("cdni,cdnj,ng->gij", residuals, residuals, np.eye(2)[GROUPS] * PRESENT[:, None]) / 12
    assert_allclose(jax.jit(m_step.compute_statistics)(draws, context)[0].scatters, expected, atol=1e-12)


def test_state_is_keyed_by_site_name(joint):
    state = jax.tree.map(lambda x: x[0], joint[1])
    updated = state.update(weight=np.arange(5.0), noise=2.0)
    assert list(state.sites) == ["coefficients", "shape", "pose", "weight", "scale", "noise"]
    assert_allclose(updated.latents, np.c_[state["shape"], state["pose"], np.arange(5)])
    assert_allclose(updated.shared, [state["scale"], 2])
    with pytest.raises(KeyError, match="no sites"):
        state.update(weights=0)


@pytest.mark.parametrize(
    ("extension", "expected"),
    [
        (lambda coefficients, shape: numpyro.sample("unrelated", dist.Normal()), True),
        (lambda coefficients, shape: numpyro.factor("penalty", -jnp.abs(coefficients).sum()), False),
    ],
)
def test_conjugacy_is_detected(extension, expected):
    assert inspect(build_program(extension)).is_conjugate == expected


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (build_program(lambda coefficients, shape: numpyro.factor("coupling", shape.sum() ** 2)), "may not depend on"),
        (
            build_program(lambda coefficients, shape: numpyro.sample("switch", dist.Bernoulli(0.5))),
            "'switch' is discrete",
        ),
        (lambda hierarchy, likelihood, individuals: population_model(hierarchy), "needs a sample site 'shape'"),
    ],
)
def test_unsupported_program_raises(program, message):
    with pytest.raises(ps.InputError, match=message):
        inspect(program)


def record_site(key, state, context, name):
    return state.update(**{name: state[name]}), {"joint_log_density": context.joint_log_density(state)}


@pytest.mark.slow
def test_variant_is_fitted_saved_and_used_for_prediction(tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(16) % 2
    points = np.array([[0, 0], [2, 0], [2.5, 1], [0.3, 1.4]]) + 0.02 * rng.normal(size=(16, 4, 2))
    points[groups == 1, 2] += 0.2
    points[0] += 0.15 * rng.normal(size=(4, 2))
    schedule = gibbs.Schedule((blocks.DEFAULT_SCHEDULE, partial(record_site, name="weight")))
    model = ps.HierarchicalShapeModel(model=heavy_tailed_model, schedule=schedule, target_ess=50, random_state=0)
    model.fit(points, groups).save(tmp_path / "variant.nc")
    loaded = ps.load(tmp_path / "variant.nc", parts=[heavy_tailed_model, record_site])
    posterior = loaded.posterior_["posterior"]
    assert posterior["weight"].dims == ("chain", "draw", "specimen") and (posterior["scale"] > 0).all()
    assert posterior["weight"].mean(("chain", "draw")).to_numpy().argmin() == 0
    assert np.isfinite(loaded.posterior_["sample_stats"]["joint_log_density"]).all()
    assert list(loaded.predict(points[1:])) == list(groups[1:])
    assert ps.shape_distance(loaded.sample(500, group=1).mean(axis=0), points[1::2].mean(axis=0)) < 0.02
