"""A curve's roughness, such as that of a serrated leaf margin, as a second observation for classification.

Serrations do not correspond between specimens, so they average out of every mean shape, and a kernel-norm likelihood
cannot estimate a noise level for each group. Their amplitude is measured directly and has its own distribution.
"""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

_DIAGONAL_PRIOR_DEGREES_OF_FREEDOM = 4
_MAX_DEGREES_OF_FREEDOM = 30
_MIN_LOG_SCALE = 0.05


class TextureModel(NamedTuple):
    """Gaussian groups of log roughness with one unknown covariance, so that the predictive density is Student's t."""

    means: Float[np.ndarray, "groups octaves"]
    counts: Int[np.ndarray, " groups"]
    covariance: Float[np.ndarray, "octaves octaves"]

    @classmethod
    def fit(cls, roughness: Float[np.ndarray, "n octaves"], groups: Int[np.ndarray, " n"]) -> Self:
        """The group means, and the pooled covariance shrunk towards its diagonal."""
        counts, weight = np.bincount(groups), _DIAGONAL_PRIOR_DEGREES_OF_FREEDOM
        means = np.eye(len(counts))[groups].T @ roughness / counts[:, None]
        residuals, df = roughness - means[groups], max(len(groups) - len(counts), 1)
        scatter = residuals.T @ residuals
        covariance = (scatter + weight * np.diag(np.diag(scatter)) / df) / (df + weight)
        return cls(means, counts, covariance + _MIN_LOG_SCALE**2 * np.eye(len(covariance)))

    def compute_log_likelihoods(self, roughness: Float[np.ndarray, "n octaves"]) -> Float[np.ndarray, "n groups"]:
        """The log predictive densities up to a constant; zero for a kind of shape that has no roughness."""
        size, df = roughness.shape[1], np.clip(self.counts.sum() - len(self.counts), 1, _MAX_DEGREES_OF_FREEDOM)
        offsets, inflation = roughness[:, None] - self.means, 1 + 1 / self.counts
        squared_distances = np.sum(offsets @ np.linalg.inv(self.covariance) * offsets, axis=-1) / inflation
        return -(df + size) / 2 * np.log1p(squared_distances / df) - size / 2 * np.log(inflation)
