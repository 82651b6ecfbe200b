import numpy as np
import pytest
from numpy.testing import assert_allclose

from preshape.errors import InputError
from preshape.stats.anova import compute_table
from preshape.stats.random_effects import RandomEffect
from preshape.stats.subspace import Subspace
from preshape.stats.variance_components import VarianceComponents

SUBJECTS = np.repeat(range(12), [3, 4, 5, 6] * 3)
TIMES = np.concatenate([np.arange(count) for count in np.bincount(SUBJECTS)]).astype(float)
TREATED = 1.0 * (SUBJECTS[:, None] >= 4)
INTERCEPT = RandomEffect.from_labels("subject", SUBJECTS)
SLOPE = RandomEffect("time | subject", SUBJECTS, TIMES - TIMES.mean())
SITE = RandomEffect.from_labels("site", SUBJECTS % 3)
RATER = RandomEffect.from_labels("rater", (np.arange(54) % 2 + (SUBJECTS >= 4) * (np.arange(54) % 3 == 0)).astype(int))


def to_columns(term):
    return term.build_matrix().toarray() if isinstance(term, RandomEffect) else term


def test_sums_of_squares_equal_sequential_least_squares():
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(54, 4))
    terms = {"treated": TREATED, "time": TIMES[:, None]} | {x.name: x for x in (RATER, SITE, INTERCEPT, SLOPE)}
    table, design, errors, ranks = compute_table(rng, responses, terms, 9), np.ones((54, 0)), [], []
    for term in (np.ones((54, 1)), *terms.values()):
        design = np.hstack([design, to_columns(term)])
        errors.append(np.sum((responses - design @ np.linalg.lstsq(design, responses)[0]) ** 2))
        ranks.append(np.linalg.matrix_rank(design))
    assert_allclose(table["sum_of_squares"], -np.diff([*errors, 0]))
    assert list(table["df"]) == list(np.diff([*ranks, 54]))
    assert list(table["error_term"]) == ["subject", "time | subject", "residual", "subject", "residual", "residual", ""]
    mean_squares = table["sum_of_squares"] / table["df"]
    assert table.loc["treated", "f_statistic"] == pytest.approx(mean_squares["treated"] / mean_squares["subject"])


@pytest.mark.parametrize(
    ("tested", "terms"),
    [
        ("treated", {"treated": TREATED, "subject": INTERCEPT}),
        ("treated", {"treated": TREATED, "rater": RATER, "subject": INTERCEPT}),
        ("time", {"time": TIMES[:, None], "subject": INTERCEPT, "slope": SLOPE}),
        (
            "treated:time",
            {
                "treated": TREATED,
                "time": TIMES[:, None],
                "treated:time": TREATED * TIMES[:, None],
                "subject": INTERCEPT,
                "slope": SLOPE,
            },
        ),
        ("size", {"size": np.sin(SUBJECTS[:, None]) + 0.002 * TIMES[:, None], "subject": INTERCEPT}),
        ("site", {"site": SITE, "subject": INTERCEPT}),
    ],
)
def test_term_keeps_its_level_and_has_power(tested, terms):
    rng = np.random.default_rng(0)
    terms = {name: x._replace(name=name) if isinstance(x, RandomEffect) else x for name, x in terms.items()}

    def is_rejected(size):
        parts = [
            (size if name == tested else 2) * to_columns(x) @ rng.normal(size=(to_columns(x).shape[1], 3))
            for name, x in terms.items()
        ]
        return compute_table(rng, sum(parts) + rng.normal(size=(54, 3)), terms, 39).loc[tested, "p_value"] <= 0.05

    assert 0.005 <= np.mean([is_rejected(0) for _ in range(120)]) <= 0.11
    assert np.mean([is_rejected(12) for _ in range(10)]) >= 0.8


def test_redundant_term_raises():
    with pytest.raises(InputError, match="'copy' follows from the terms before it"):
        compute_table(np.random.default_rng(0), np.eye(54), {"treated": TREATED, "copy": 2 * TREATED}, 9)


def test_nested_levels_stay_sparse():
    plants = np.arange(60_000) // 3
    effects = [RandomEffect.from_labels("site", plants // 4), RandomEffect.from_labels("plant", plants)]
    subspace = Subspace.build(effects, len(plants))
    assert (subspace.rank, subspace.sparse_basis.nnz, subspace.dense_basis.size) == (20_000, 60_000, 0)


def test_variance_components_are_unbiased_and_their_intervals_cover():
    rng, scales, expected = np.random.default_rng(0), np.array([2, 1, 1, 0.5]), np.array([3, 0.5, 1])
    tables = []
    for _ in range(200):
        parts = [
            np.sqrt(v) * to_columns(x) @ rng.normal(size=(12, 4))
            for v, x in zip(expected, (INTERCEPT, SLOPE), strict=False)
        ]
        responses = (sum(parts) + rng.normal(size=(54, 4)) + 9 * TREATED) * scales / np.linalg.norm(scales)
        tables.append(VarianceComponents.estimate(responses, TREATED, [INTERCEPT, SLOPE]).summarize(rng).to_numpy())
    variances, lower, upper, _ = np.transpose(tables, (2, 0, 1))
    assert_allclose(variances.mean(axis=0), expected, rtol=0.08)
    assert_allclose(np.mean((lower <= expected) & (expected <= upper), axis=0), 0.94, atol=0.05)
