"""Morphological disparity: the Procrustes variance of each group."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from preshape.estimators.group_study import GroupStudy, run_group_tests, tabulate_pairs
from preshape.estimators.sample import estimate_shapes, get_dataset, validate_permutation_count
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.linear_model import LinearModel, encode_groups
from preshape.stats.units import average_rows, get_first_rows
from preshape.stats.variance_components import INTERVAL_QUANTILES, draw_variance_factors


@dataclass(frozen=True)
class Disparity:
    """The result of `compute_disparity`.

    Attributes:
        variances: Each group's mean squared Procrustes distance from its fitted mean, without bias.
        intervals: Their 95% posterior intervals, from ``lower`` to ``upper``.
        p_value: Of the test that all groups vary equally.
        pairwise: For each pair: the test, as in `PermutationTest`, and the ``ratio`` of the second variance to the
            first, with its interval from ``lower`` to ``upper``.
    """

    variances: pd.Series
    intervals: pd.DataFrame
    p_value: float
    pairwise: pd.DataFrame


def compute_disparity(
    X: Any,
    y: Any = None,
    *,
    formula: str | None = None,
    blocks: Any = None,
    n_permutations: int = 9999,
    random_state: RandomState = None,
    **options: Any,
) -> Disparity:
    """Estimate and compare the groups' variances, about their means and the terms of ``formula``.

    The test is Levene's: a studentized permutation test of each specimen's distance from its fitted mean. The
    arguments are as in `permutation_test`.
    """
    data, seed = get_dataset(X), to_seed(random_state)
    validate_permutation_count(n_permutations)
    study, rng = GroupStudy.build(data, y, formula, blocks), np.random.default_rng(seed)
    sample = estimate_shapes(X, random_state=seed, specimens=study.specimens, **options)
    design, specimens = study.build_design(sample), study.specimens
    vectors, covariates = (average_rows(x, specimens) for x in (sample.vectors, study.build_covariates(sample, design)))
    model = LinearModel.build(encode_groups(groups := study.groups[get_first_rows(specimens)]), covariates)
    squares = model.estimate_variances(np.sum(model.compute_residuals(vectors) ** 2, axis=1))
    variances = average_rows(squares, groups)

    study = study._replace(formula=None, other_levels=[], covariance=None)
    units = study.build_units(sample, study.build_design(sample), np.c_[np.sqrt(squares), squares][specimens])
    distances, unit_squares = units.rows.responses.T
    overall, tests = run_group_tests(
        data, units._replace(rows=units.rows._replace(responses=distances[:, None])), n_permutations, rng
    )
    # A variance is a scaled chi-squared variable, with the degrees of freedom that its units' dispersion implies.
    counts = np.bincount(units.rows.groups)
    dispersion = np.sum((unit_squares / variances[units.rows.groups] - 1) ** 2) / max(np.sum(counts - 2), 1)
    draws = variances * draw_variance_factors(rng, 2 * (counts - 1) / max(dispersion, 1e-6))
    index, (first, second) = pd.Index(study.classes, name="group"), tests.pairs
    pairwise = tabulate_pairs(study.classes, tests).assign(ratio=variances[second] / variances[first])
    pairwise[["lower", "upper"]] = [
        np.quantile(draws[:, b] / draws[:, a], INTERVAL_QUANTILES) for a, b in tests.pairs.T
    ]
    intervals = pd.DataFrame(np.quantile(draws, INTERVAL_QUANTILES, axis=0).T, index, ["lower", "upper"])
    return Disparity(pd.Series(variances, index, name="variance"), intervals, overall.p_value, pairwise)
