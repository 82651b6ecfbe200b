"""The sampler with Student-t shapes, crossed random effects and jumps."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.infer import Predictive
from scipy import stats
from shape_oracles import compute_z_scores
from tiny_hierarchy import DESIGN, GROUPS, PRESENT, Study

from preshape.inference import gibbs
from preshape.inference.hierarchical import blocks, tuning
from preshape.inference.hierarchical.context import Jumps, State
from preshape.inference.hierarchical.jumps import estimate_jumps
from preshape.models.distributions.gaussian import StudentT, Tails, invert
from preshape.models.hierarchical.model import Hierarchy, hierarchical_model
from preshape.models.hierarchical.program import Model, Program

pytestmark = pytest.mark.usefixtures("double_precision")

REPLICATES = 4000
LEVELS = np.array([[0, 2], [1, 2], [0, 3], [1, 3], [1, 2]])
LOADINGS = np.c_[np.ones(5), [1.0, -0.5, 0.7, 1.2, 2.0]]
FULL_DESIGN = np.hstack([DESIGN, np.sum(np.eye(4)[LEVELS] * LOADINGS[..., None], axis=1)])


def test_student_t_equals_scipy():
    covariances, value = Study.build().parameters.group_covariances, np.array([0.1, -0.3, 0.2, 0.05])
    actual = jax.jit(
        lambda: StudentT(0 * value, *invert(covariances), np.array(1), Tails.build(5, 4)).log_prob(value)
    )()
    assert_allclose(actual, stats.multivariate_t(shape=covariances[1], df=5).logpdf(value))


def test_sweep_preserves_joint_distribution():
    study, rng = Study.build(), np.random.default_rng(0)
    individuals = study.build_individuals()._replace(levels=LEVELS, loadings=LOADINGS)
    jumps = Jumps(
        *(np.tile(x, (5,) + (1,) * x.ndim) for x in (0.12 * np.eye(2, 8), np.eye(2, 4), np.array([0.04, -0.03])))
    )

    @jax.jit
    def simulate_and_tune(key, individuals):
        hierarchy = Hierarchy.from_parameters(
            study.chart, study.parameters, np.tile(study.effect_covariance, (5, 1, 1)), tails=Tails.build(4, 4)
        )
        draws = Predictive(hierarchical_model, num_samples=REPLICATES)(key, hierarchy, study.likelihood, individuals)
        model, origin = Model(Program.get_default(hierarchy), hierarchy, study.likelihood), np.zeros((5, 8))
        context = tuning.init_context(
            model, individuals._replace(observed=study.build_individuals(np.zeros((5, 4, 2))).observed), origin
        )
        return draws, replace(
            context, metrics=tuning.refresh_metrics(context, State(hierarchy.row_means, origin)), jumps=jumps
        )

    draws, context = simulate_and_tune(jax.random.key(0), individuals)

    @jax.jit
    @jax.vmap
    def run_sweeps(key, state, points):
        observed = context.individuals.observed._replace(points=points)
        conditioned = replace(context, individuals=context.individuals._replace(observed=observed))
        return gibbs.run_chain(blocks.DEFAULT_SCHEDULE, key, state, conditioned, 3)[0]

    def compute_features(state):
        residuals = state.latents[..., :4] - FULL_DESIGN @ state.coefficients
        squares = np.vecdot(residuals, np.matvec(np.linalg.inv(study.parameters.group_covariances)[GROUPS], residuals))
        parts = (
            state.coefficients - np.asarray(context.hierarchy.row_means),
            residuals[:, PRESENT],
            np.log(squares[:, PRESENT]),
        )
        return np.hstack([x.reshape(REPLICATES, -1) for x in parts])

    state = start = State(np.asarray(draws["coefficients"]), np.dstack([draws["shape"], draws["pose"]]))
    for key in jax.random.split(jax.random.key(1), 3):
        points = (
            rng.normal(study.apply_pose(*np.split(state.latents, 2, axis=-1)), study.noise) * study.weights[..., None]
        )
        state = jax.device_get(run_sweeps(jax.random.split(key, REPLICATES), state, points))
    before, after = compute_features(start), compute_features(state)
    assert np.abs(compute_z_scores(np.hstack([after - before, np.abs(after) - np.abs(before)]))).max() < 4.5
    assert np.min(np.var(after - before, axis=0) / np.var(before, axis=0) / 2) > 0.5


def test_jump_joins_two_modes():
    rng, offset = np.random.default_rng(0), np.array([4.0, 0, -3, 0, 1])
    is_upper = np.repeat(rng.random((4, 8)) < 0.3, 25, axis=1)
    jumps = estimate_jumps(0.5 * rng.normal(size=(4, 200, 5)) + is_upper[..., None] * offset, 4)
    assert_allclose(jumps.offsets[0] * np.sign(jumps.offsets[0, 0]), offset, atol=0.15)
    assert jumps.thresholds[0] == pytest.approx(jumps.normals[0] @ offset[:4] / 2, abs=0.1)
