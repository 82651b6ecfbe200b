"""Tests of every pair of groups, adjusted for the family-wise error rate."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from preshape.errors import InputError
from preshape.stats.linear_model import GroupedRows, LinearModel, Matrix, encode_groups
from preshape.stats.permutation import TIE_TOLERANCE, compute_min_p_value, draw_permutations, run_group_test
from preshape.stats.units import Codes, Pairs, average_rows

type PerPair = Float[np.ndarray, " pairs"]

HOLM, MAX_T = "Holm's method", "step-down max-T resampling"
_MAX_HOLM_RESOLUTION = 0.025  # the smallest adjusted p-value that a typical pair must be able to reach
_BATCH_ELEMENTS = 2**19


class PairwiseTests(NamedTuple):
    """A pair that the covariates and strata leave untestable has a NaN statistic and p-values of 1."""

    pairs: Pairs
    statistics: PerPair
    p_values: PerPair
    adjusted_p_values: PerPair
    adjustment: str


def run_pairwise_tests(rng: np.random.Generator, rows: GroupedRows, n_permutations: int) -> PairwiseTests:
    """`run_group_test` on the rows of each pair of groups.

    Holm's method multiplies the smallest p-value by the number of pairs, so it cannot reject among many groups or
    small ones. The pairs are then compared with the distribution of their maximum statistic instead.
    """

    def run_pair_test(pair: np.ndarray) -> tuple[float, float, float]:
        try:
            test = run_group_test(rng, rows.select(np.isin(groups, pair)), n_permutations)
        except InputError:
            return np.nan, 1, 1
        return test.statistic, test.p_value, compute_min_p_value(test.null_distribution)

    groups = rows.groups
    pairs = np.array(np.triu_indices(groups.max() + 1, 1))
    statistics, p_values, min_p_values = np.array([run_pair_test(pair) for pair in pairs.T]).T
    tested, adjusted = np.isfinite(statistics), p_values.copy()
    use_holm = tested.sum() < 2 or tested.sum() * np.median(min_p_values[tested]) <= _MAX_HOLM_RESOLUTION
    if use_holm := use_holm or rows.covariance is not None:
        adjusted[tested] = adjust_holm(p_values[tested])
    else:
        model = rows.build_model()
        joint = _compute_max_t_p_values(
            rng, model, model.whiten(rows.responses), groups, pairs[:, tested], n_permutations
        )
        adjusted[tested] = np.maximum(joint, p_values[tested])
    return PairwiseTests(pairs, statistics, p_values, adjusted, HOLM if use_holm else MAX_T)


def estimate_distances(rows: GroupedRows, pairs: Pairs) -> tuple[PerPair, PerPair, PerPair]:
    """The distance between each pair's adjusted means, and the bounds of its 95% interval.

    Sampling error lengthens every distance, so the interval is centered on the unbiased estimate of its square.
    """
    model, responses = rows.build_model(), rows.decorrelate(rows.responses)
    to_means = (
        np.linalg.pinv(model.term_basis.T @ rows.decorrelate(encode_groups(rows.groups)), rtol=1e-8)
        @ model.term_basis.T
    )
    residuals = model.compute_residuals(responses)
    squares = np.vecdot(residuals, residuals)
    variances = model.estimate_variances(squares)
    residuals *= np.sqrt(variances / np.maximum(squares, 1e-300))[:, None]

    def estimate(weights: np.ndarray) -> tuple[float, float, float]:
        difference, weights = weights @ responses, weights**2
        df = weights.sum() ** 2 / np.sum(weights**2) * model.residual_df / len(weights)
        center = difference @ difference - weights @ variances
        margin = 2 * stdtrit(df, 0.975) * np.sqrt(weights @ (residuals @ difference) ** 2)
        return difference @ difference, center - margin, center + margin

    return tuple(np.sqrt(np.maximum([estimate(to_means[b] - to_means[a]) for a, b in pairs.T], 0)).T)


def adjust_holm(p_values: PerPair) -> PerPair:
    """Holm's step-down adjustment.

    >>> adjust_holm(np.array([0.01, 0.04])).tolist()
    [0.02, 0.04]
    """
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]


def _compute_max_t_p_values(
    rng: np.random.Generator, model: LinearModel, whitened: Matrix, groups: Codes, pairs: Pairs, n_permutations: int
) -> PerPair:
    """Westfall and Young's step-down adjusted p-values.

    The null samples are permuted residuals of the full model, so groups that do differ cannot distort the null
    distribution of those that do not. Each residual is rescaled from its own group's variance to its new group's.
    """
    to_means = np.linalg.pinv(model.term_basis.T @ encode_groups(groups))
    (first, second), row_count = pairs, len(groups)

    def compute_contrasts(products: np.ndarray) -> np.ndarray:
        means = to_means @ products @ to_means.T
        return means[:, first, first] + means[:, second, second] - 2 * means[:, first, second]

    def compute_statistics(samples: Float[np.ndarray, "n batch columns"]) -> Float[np.ndarray, "batch pairs"]:
        flat = samples.reshape(row_count, -1)
        coefficients = (model.term_basis.T @ flat).reshape(model.term_df, *samples.shape[1:]).swapaxes(0, 1)
        residuals = model.compute_residuals(flat).reshape(samples.shape)
        covariance = model.estimate_covariance(model.estimate_variances(np.vecdot(residuals, residuals).T))
        return compute_contrasts(coefficients @ coefficients.mT) / compute_contrasts(covariance)

    observed = compute_statistics(whitened[:, None])[0]
    residuals = model.compute_residuals(whitened)
    squared_norms = np.vecdot(residuals, residuals)
    variances = model.estimate_variances(squared_norms)
    scales = np.sqrt(average_rows(variances, groups))[groups]
    standardized = residuals * (np.sqrt(variances / np.maximum(squared_norms, 1e-24)) / scales)[:, None]
    order, counts = np.argsort(observed), np.ones(len(observed))
    batch_size = max(1, _BATCH_ELEMENTS // (row_count * max(whitened.shape[1], model.term_df)))
    for permutations in draw_permutations(rng, np.zeros(row_count, int), n_permutations, batch_size):
        null = compute_statistics(standardized[permutations.T] * scales[:, None, None])
        counts += np.sum(np.maximum.accumulate(null[:, order], axis=1) >= observed[order] - TIE_TOLERANCE, axis=0)
    return np.maximum.accumulate(counts[::-1])[::-1][np.argsort(order)] / (n_permutations + 1)
