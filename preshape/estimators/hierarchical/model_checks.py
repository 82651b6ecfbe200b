"""Model checks: outlier scores for specimens, and posterior predictive checks."""

import numpy as np
import pandas as pd
from jaxtyping import ArrayLike, Float, Int

from preshape.estimators.hierarchical.draws import DrawBuffer
from preshape.models.hierarchical.model import Individuals

OUTLIER_SCORE = 4.0
_MIN_LOG_SCALE = 0.15  # keeps scores moderate among nearly identical specimens
_MIN_REFERENCE_GROUP_SIZE = 6  # the members of a smaller group are compared with the whole sample
_CHECKED_DRAWS = 200


def score_specimens(
    names: list[str],
    groups: Int[ArrayLike, " n"],
    residuals: Float[np.ndarray, "n tangent"],
    covariance: Float[ArrayLike, "tangent tangent"],
    mismatch: Float[np.ndarray, " n"],
) -> pd.DataFrame:
    """Each specimen's larger robust z-score within its group, of log Mahalanobis distance and of log mismatch.

    Args:
        names: The table's index.
        groups: Each specimen's group.
        residuals: Each shape's coordinates about its mean.
        covariance: A covariance with few parameters, so that an outlier cannot mask itself by inflating it.
        mismatch: The distance of each fitted shape from its data.
    """
    distance = np.sqrt(np.mean(residuals * np.linalg.solve(np.asarray(covariance), residuals.T).T, axis=1))
    logs = pd.DataFrame(np.log(np.column_stack([distance, mismatch]) + 1e-12))

    def compute_medians(values: pd.DataFrame) -> pd.DataFrame:
        grouped = values.groupby(groups)
        is_large = grouped.transform("count") >= _MIN_REFERENCE_GROUP_SIZE
        return grouped.transform("median").where(is_large).fillna(values.median())

    offsets = logs - compute_medians(logs)
    scales = 1.4826 * np.maximum(compute_medians(offsets.abs()), offsets.abs().median().to_numpy())
    score = np.max(np.asarray(offsets / np.maximum(scales, _MIN_LOG_SCALE)), axis=1)
    columns = {"distance": distance, "mismatch": mismatch, "score": score, "suspect": score > OUTLIER_SCORE}
    return pd.DataFrame(columns, index=pd.Index(names, name="specimen"))


def run_predictive_checks(
    draws: DrawBuffer,
    replicates: Float[np.ndarray, "chain draw specimen tangent"],
    individuals: Individuals,
    precision: np.ndarray,
) -> pd.DataFrame:
    """Test statistics of the stored specimens' residuals, and their distributions over ``replicates``."""
    stride = -(-replicates.shape[0] * replicates.shape[1] // _CHECKED_DRAWS)
    arrays = draws["latents"][..., : len(precision)], replicates, draws["coefficients"]
    shapes, replicates, coefficients = (np.concatenate(x[:, ::stride]) for x in arrays)
    means, first_mode = individuals.compute_mean(coefficients), np.linalg.eigh(precision)[1][:, 0]

    def compute_statistics(residuals: np.ndarray) -> pd.DataFrame:
        distances, scores = np.linalg.norm(residuals, axis=-1), residuals @ first_mode
        scores = (scores - scores.mean(axis=1, keepdims=True)) / scores.std(axis=1, keepdims=True)
        statistics = {
            "median distance from the mean": np.median(distances, axis=1),
            "largest distance from the mean": distances.max(axis=1),
            "skewness of the first mode": np.abs(np.mean(scores**3, axis=1)),
            "kurtosis of the first mode": np.mean(scores**4, axis=1),
        }
        return pd.DataFrame(statistics)

    observed, replicated = compute_statistics(shapes - means), compute_statistics(replicates - means)
    quantiles = {"replicated_5%": replicated.quantile(0.05), "replicated_95%": replicated.quantile(0.95)}
    return pd.DataFrame({"observed": observed.mean(), **quantiles, "p_value": (replicated >= observed).mean()})
