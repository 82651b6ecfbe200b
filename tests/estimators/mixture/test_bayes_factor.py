from functools import partial

import numpy as np
import pytest
from mixture_oracles import compute_log10_bayes_factor, compute_vmf_evidence
from scipy import linalg, stats
from scipy.cluster.hierarchy import fcluster, linkage

import preshape as ps
from preshape.estimators.mixture.bayes_factor import _estimate_error, _read_units
from preshape.estimators.mixture.sample_space import read_sample
from preshape.inference.mixture.tempering import compute_permutation_p_value


def simulate_three_groups():
    rng, labels = np.random.default_rng(0), np.array([0, 0, 0, 1, 1, 2, 2])
    x = 0.3 * np.eye(3)[labels] + 0.07 * rng.normal(size=(7, 3)) + 0.5
    return x / np.linalg.norm(x, axis=1, keepdims=True), labels


def test_three_groups_match_enumeration_under_the_default_priors():
    x, labels = simulate_three_groups()
    length = np.linalg.norm(x.mean(axis=0))
    scale = 1 / (1 - length)
    kappas = scale * np.geomspace(0.05, 100, 40)
    evidence = partial(compute_vmf_evidence, loc=x.mean(axis=0) / length, concentration=scale)
    exact = compute_log10_bayes_factor(
        x, evidence, kappas, stats.expon(scale=10 * scale).logpdf(kappas) + np.log(kappas), labels
    )
    result = ps.bayes_factor(x, labels, n_draws=60, random_state=0)
    assert 0 < result.standard_error < 0.01
    assert result.log10 == pytest.approx(exact, abs=4 * result.standard_error)
    assert result.p_value == pytest.approx(2 / 210, abs=0.01)  # only swapping the two pairs does as well


@pytest.mark.slow
def test_bayes_factor_is_exact_when_null_chain_misses_the_split():
    """Its exact log10 is 6.717; the mean of the odds under the null gives 0."""
    signs = np.repeat([1, -1], 35)
    z = np.cos(0.0195) * np.eye(7)[0] + np.sin(0.0195) * signs[:, None] * np.eye(7)[1]
    mode, *shapes = np.stack([np.vstack([np.eye(7)[0], z]) @ linalg.helmert(8), np.zeros((71, 8))], axis=-1)
    kernel = ps.models.WatsonKernel(mode, 0.001)
    result = ps.bayes_factor(shapes, signs, kernel=kernel, kappa_prior=3000, n_ladders=8, random_state=0)
    assert result.standard_error < 0.12
    assert result.log10 == pytest.approx(6.717, abs=0.15)


@pytest.mark.parametrize(("replicate_counts", "is_crossed"), [((3, 3), False), ((6, 1), False), ((3, 3), True)])
def test_p_value_keeps_its_level_with_replicates(replicate_counts, is_crossed):
    """The level holds for any label-blind partitions, so Ward's method replaces the sampler."""
    rng, specimens = np.random.default_rng(0), np.repeat(np.arange(20), np.tile(replicate_counts, 10))
    names = list(map(str, range(len(specimens)) if is_crossed else specimens))
    p_values = []
    for _ in range(100):
        x = 0.05 * (rng.normal(size=(20, 8))[specimens] + 0.7 * rng.normal(size=(len(specimens), 8))) + 1
        data = ps.Dataset(list((x / np.linalg.norm(x, axis=1, keepdims=True))[:, None]), names)
        read = partial(read_sample, data, "directions", "auto", None, 0, False)
        sample, labels = _read_units(data, np.arange(2), specimens % 2, specimens // 2 if is_crossed else None, read)
        tree = linkage(sample.points, "ward")
        partitions = np.array([fcluster(tree, count, "maxclust") - 1 for count in (3, 6, 12)])
        p_values.append(compute_permutation_p_value(partitions, labels, 1.0, 99, rng))
    assert stats.binomtest(np.sum(np.less_equal(p_values, 0.05)), 100, 0.05, alternative="greater").pvalue > 0.01


def test_hysteresis_increases_error_and_fails_convergence():
    error, converged = _estimate_error(np.tile([4.0, 6.0], 50))
    assert error == 1
    assert not converged


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([0] * 7, {}, "two or more groups"),
        ([0] * 6 + [1], {}, "specimen '6' is alone"),
        ([0] * 4 + [1] * 3, {"n_ladders": 1}, "n_ladders must be"),
        ([0] * 4 + [1] * 3, {"alpha": -1}, "alpha must be"),
    ],
)
def test_invalid_input_raises_input_error(labels, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.bayes_factor(simulate_three_groups()[0], labels, **options)
