"""Every block against the posterior found by enumerating all partitions."""

from functools import cache, partial

import jax
import numpy as np
import pytest
from mixture_oracles import (
    Enumeration,
    compute_gaussian_evidence,
    compute_log_urn_probability,
    compute_real_watson_evidence,
    compute_vmf_evidence,
    compute_watson_evidence,
    to_preshapes,
)
from scipy import stats

from preshape import InputError, inference, models
from preshape.inference.mixture import collapsed, predictive
from preshape.inference.mixture.chain import MAX_SLOTS, _compute_initial_position, run_sweeps
from preshape.inference.mixture.collapsed import sample_kappa
from preshape.inference.mixture.partitions import compute_co_clustering
from preshape.inference.mixture.state import MixturePosition
from preshape.models.distributions.normalizers import vmf_log_normalizer

LABELS = np.array([0, 0, 1, 1, 0, 1])
PRECISION = 1.5
GIBBS = inference.Schedule((inference.reallocate, inference.UpdateKappa()))
SPLIT_MERGE = inference.Schedule((inference.SplitMerge(), inference.UpdateKappa()))
ALL_BLOCKS = inference.Schedule((inference.SPLIT_MERGE_SCHEDULE, inference.SLICE_SCHEDULE))
MIXED = inference.Schedule((inference.SplitMerge(1), inference.blocked_gibbs))
pytestmark = pytest.mark.usefixtures("double_precision")


@cache
def build_case(name):
    """Six widely spread points, where the guides are inaccurate and proposals are often rejected."""
    rng = np.random.default_rng(3)
    if name == "watson":
        x = to_preshapes(rng.normal(size=(4, 2)) + 0.7 * rng.normal(size=(6, 4, 2)))
        base, distribution = {"loc": x[0], "concentration": 3.0}, (models.WatsonKernel, compute_watson_evidence)
    elif name == "real_watson":
        x = stats.vonmises_fisher([0, 0, 1], 2).rvs(6, random_state=rng)
        base, distribution = (
            {"loc": x[0], "concentration": 1.0},
            (models.RealWatsonKernel, compute_real_watson_evidence),
        )
    elif name == "vmf":
        x = stats.vonmises_fisher([0, 0, 1], 2).rvs(6, random_state=rng)
        base, distribution = {"loc": x[0], "concentration": 1.0}, (models.VonMisesFisherKernel, compute_vmf_evidence)
    else:
        x = 0.5 * rng.normal(size=(6, 3)) * [1, 1, 0]
        base, distribution = (
            {"variances": np.array([1.0, 0.2, 0.0])},
            (models.GaussianKernel, compute_gaussian_evidence),
        )
    kappas = np.geomspace(0.1, 100, 25)
    log_prior = stats.gamma(3, scale=4).logpdf(kappas) + np.log(kappas)
    exact = Enumeration(x, partial(distribution[1], **base), kappas, log_prior, LABELS, PRECISION)
    model = models.MixtureModel(distribution[0](**base), models.GammaPrior(3.0, 0.25), PRECISION)
    return inference.build_mixture_context(model, x, LABELS, 2, padded_size=8), exact


@pytest.mark.parametrize(
    ("name", "schedule"),
    [
        ("watson", GIBBS),
        ("vmf", SPLIT_MERGE),
        ("watson", inference.SLICE_SCHEDULE),
        ("gaussian", MIXED),
        ("real_watson", inference.SPLIT_MERGE_SCHEDULE),
    ],
    ids=["reallocate", "split_merge", "slice", "recomposed", "axes"],
)
def test_sampler_matches_enumeration(name, schedule, monkeypatch):
    monkeypatch.setattr(collapsed, "_THINNING_MIN_SIZE", 2)  # exercises the thinning of split-merge proposals
    context, exact = build_case(name)
    chain = inference.init_chain(jax.random.key(0), context, 1)._replace(n_slots=64)
    chain = inference.warm_up(schedule, jax.random.key(1), context, chain, 50)
    _, draws = inference.sample_mixture(schedule, jax.random.key(2), context, chain, 8000, 1)
    assert draws.trace["n_clusters"].mean() == pytest.approx(exact.mean_n_clusters, abs=0.09)
    assert np.log(draws.kappas).mean() == pytest.approx(exact.mean_log_kappa, abs=0.06)
    np.testing.assert_allclose(compute_co_clustering(draws.partitions), exact.co_clustering, atol=0.05)


@pytest.mark.parametrize(("name", "schedule"), [("watson", GIBBS), ("gaussian", MIXED)], ids=["collapsed", "slice"])
def test_chain_is_independent_of_initial_table_size(name, schedule):
    context, _ = build_case(name)
    small_size = 4 if name == "watson" else 32
    context = context._replace(model=context.model._replace(precision=context.model.precision * 3))
    start = inference.init_chain(jax.random.key(0), context, 1)
    run = partial(inference.sample_mixture, schedule, jax.random.key(1), context, n_sweeps=50, thin=1)
    (grown, small), (_, large) = run(start._replace(n_slots=small_size)), run(start._replace(n_slots=64))
    assert grown.n_slots > small_size
    np.testing.assert_array_equal(small.partitions, large.partitions)
    np.testing.assert_allclose(small.kappas, large.kappas)


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (models.ConjugatePrior(2.0, 0.1), stats.gamma(2 + 6 * 2 / 2, scale=1 / (0.1 + 0.4))),
        (models.WeibullPrior(3.0, 9.0, power=3.0), None),
    ],
    ids=["conjugate", "weibull"],
)
def test_kappa_sampler_matches_conditional_distribution(prior, distribution):
    # Six directions whose versines from their atoms add up to 0.4; without a distribution, no data at all.
    context, _ = build_case("vmf")
    context = context._replace(model=context.model._replace(kappa_prior=prior))

    def log_likelihood(kappa):
        return (distribution is not None) * (-0.4 * kappa - 6 * vmf_log_normalizer(2, kappa)), None

    def run_kappa_chain(key):
        return sample_kappa(key, context, (10.0, *log_likelihood(10.0)), log_likelihood, 60)[0]

    kappas = jax.jit(jax.vmap(run_kappa_chain))(jax.random.split(jax.random.key(0), 2000))
    assert stats.kstest(kappas, (distribution or stats.weibull_min(3, scale=9)).cdf).pvalue > 0.001


@pytest.mark.parametrize(("name", "evidence"), [("vmf", compute_vmf_evidence), ("gaussian", compute_gaussian_evidence)])
def test_leave_one_out_density_sums_over_the_assignment_of_each_point(name, evidence):
    context, _ = build_case(name)
    x, assignments = np.asarray(context.points), np.array([0, 0, 0, 1, 1, 2, 0, 0], np.int32)

    def compute_log_factor(rows):
        if not len(rows):
            return 0
        log_evidence = evidence(x[rows], 4.0, **jax.device_get(vars(context.model.kernel)))
        return log_evidence + compute_log_urn_probability(LABELS[rows], 2)

    actual = predictive.compute_log_leave_one_out(context, assignments, 4.0, 8)
    for i in range(6):
        clusters = [[j for j in range(6) if j != i and assignments[j] == h] for h in range(3)]
        terms = [(len(rows), rows) for rows in clusters if rows] + [(PRECISION, [])]
        density = sum(w * np.exp(compute_log_factor([*rows, i]) - compute_log_factor(rows)) for w, rows in terms)
        assert actual[i] == pytest.approx(np.log(density / (5 + PRECISION)))


def test_new_assignments_follow_the_polya_urn():
    rng, partition = np.random.default_rng(0), np.array([0, 0, 0, 1])
    draws = np.array([predictive.sample_new_assignments(rng, partition, 1.5) for _ in range(5000)])
    np.testing.assert_allclose(np.bincount(np.minimum(draws[:, -1], 2)) / 5000, np.array([3, 1, 1.5]) / 5.5, atol=0.025)
    assert np.mean(np.maximum(draws.max(axis=1), 1) - 1) == pytest.approx(sum(1.5 / np.arange(5.5, 9)), abs=0.04)


def test_exceeding_max_slots_raises_input_error():
    context, _ = build_case("vmf")
    chain = inference.init_chain(jax.random.key(0), context, 1)._replace(n_slots=2 * MAX_SLOTS)
    with pytest.raises(InputError, match="more than 1024 clusters"):
        inference.sample_mixture(GIBBS, jax.random.key(0), context, chain, 10)


def test_init_chain_uses_requested_cluster_count():
    context, _ = build_case("vmf")
    start = partial(inference.init_chain, jax.random.key(0), context)
    assert start(1).position.assignments.tolist() == [0] * 6 + [-1] * 2
    assert sorted(start(30).position.assignments[:6].tolist()) == list(range(6))
    np.testing.assert_array_equal(start(1, by_label=True).position.assignments[:6], LABELS)


def test_slice_sampler_with_temperature_raises_value_error():
    context, _ = build_case("vmf")
    chain = inference.init_chain(jax.random.key(0), context, 1)
    with pytest.raises(ValueError, match="temperature=None"):
        inference.sample_mixture(
            inference.SLICE_SCHEDULE, jax.random.key(0), context._replace(temperature=0.5), chain, 10
        )


@pytest.mark.parametrize("name", ["watson", "real_watson", "vmf", "gaussian"])
def test_every_compiled_path_lowers_for_accelerators_in_single_precision(name):
    context, _ = build_case(name)

    def run_compiled_paths(key, context, assignments, kappa):
        draw = context, assignments, kappa
        return (
            run_sweeps(ALL_BLOCKS, 8, key, 0, MixturePosition(assignments, kappa, kappa), context),
            _compute_initial_position(context, assignments, 2),
            predictive.compute_log_joint_predictive(*draw, context.points, 8),
            predictive.sample_log_density(key, *draw, context.points, 8),
            predictive.compute_log_leave_one_out(*draw, 8),
            predictive.sample_predictive(key, *draw, 8, 4),
        )

    arrays = jax.device_get(context), np.zeros(8, np.int32), np.float32(1)
    with jax.enable_x64(False):
        leaves, tree = jax.tree.flatten(arrays)
        flat = jax.jit(lambda *leaves: jax.tree.leaves(run_compiled_paths(jax.random.key(0), *tree.unflatten(leaves))))
        code = jax.export.export(flat, platforms=["cuda", "tpu"])(*leaves).mlir_module()
    assert "stablehlo.while" in code
    assert "callback" not in code
    assert "xf64>" not in code
