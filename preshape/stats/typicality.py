"""Typicality: a p-value for "this specimen is from one of the training groups"."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

TYPICALITY_THRESHOLD = 0.002
"""The typicality below which a specimen is more probably from none of the training groups than from one of them."""

_LOCATION_PRIOR_COUNT = 3  # pseudo-observations that raise a group's mean log distance to the overall one
_MIN_LOG_SCALE = 0.15
_MIN_WEIGHT = 1e-9  # preserves the order of the class probabilities


class TypicalityModel(NamedTuple):
    """The distribution of held-out squared distances ``u' (S + ridge I)^-1 u`` from a linear model's prediction.

    ``S`` is the scatter of the training residuals, and ``u`` a residual divided by its leverage factor. In-sample
    distances are far too small when dimensions outnumber specimens, so the reference is the exact leave-one-out
    distances. Their logarithms are modeled as Gaussian with a mean for each group, which gives a Student-t p-value.
    """

    coefficients: Float[np.ndarray, "columns features"]
    inverse_gram: Float[np.ndarray, "columns columns"]
    components: Float[np.ndarray, "rank features"]
    eigenvalues: Float[np.ndarray, " rank"]
    ridge: float
    locations: Float[np.ndarray, " groups"]
    scales: Float[np.ndarray, " groups"]
    degrees_of_freedom: int

    @classmethod
    def fit(
        cls,
        features: Float[np.ndarray, "n features"],
        design: Float[np.ndarray, "n columns"],
        groups: Int[np.ndarray, " n"],
    ) -> Self:
        """Regress ``features`` on ``design``, whose first columns indicate ``groups``."""
        inverse_gram = np.linalg.pinv(design.T @ design)
        coefficients = inverse_gram @ design.T @ features
        leverages = np.vecdot(design @ inverse_gram, design)
        has_residual = leverages < 1 - 1e-9
        residuals, df = (features - design @ coefficients)[has_residual], round(len(features) - leverages.sum())
        _, singular_values, components = np.linalg.svd(residuals, full_matrices=False)
        ridge = np.sum(singular_values**2) / max(df, 1) + 1e-12
        counts = np.bincount(groups[has_residual], minlength=groups.max() + 1)
        model = cls(
            coefficients, inverse_gram, components, singular_values**2, ridge, 0 * counts, 1 + 0 * counts, df - 1
        )
        if df < 2:
            return model

        in_sample = model._compute_distances(residuals) / (1 - leverages[has_residual])
        log_distances = np.log(in_sample / np.maximum(1 - in_sample, 1e-12))  # Sherman-Morrison
        sums = np.bincount(groups[has_residual], log_distances, len(counts))
        locations = (sums + _LOCATION_PRIOR_COUNT * log_distances.mean()) / (counts + _LOCATION_PRIOR_COUNT)
        locations = np.maximum(locations, np.where(counts > 0, sums / np.maximum(counts, 1), -np.inf))
        scale = np.sqrt(np.sum((log_distances - locations[groups[has_residual]]) ** 2) / (df - 1))
        scales = max(scale, _MIN_LOG_SCALE) * np.sqrt(1 + 1 / (counts + _LOCATION_PRIOR_COUNT))
        return model._replace(locations=locations, scales=scales)

    def compute_p_values(
        self,
        features: Float[np.ndarray, "m features"],
        design: Float[np.ndarray, "m columns"],
        groups: Int[np.ndarray, " m"],
    ) -> Float[np.ndarray, " m"]:
        """The upper-tail probability of each row's distance; 1 with fewer than two residual degrees of freedom."""
        if self.degrees_of_freedom < 1:
            return np.ones(len(features))
        leverages = np.vecdot(design @ self.inverse_gram, design)
        distances = self._compute_distances(features - design @ self.coefficients) / (1 + leverages)
        return stats.t.sf(np.log(distances), self.degrees_of_freedom, self.locations[groups], self.scales[groups])

    def _compute_distances(self, residuals: Float[np.ndarray, "m features"]) -> Float[np.ndarray, " m"]:
        explained = (residuals @ self.components.T) ** 2 @ (self.eigenvalues / (self.eigenvalues + self.ridge))
        return np.maximum((np.vecdot(residuals, residuals) - explained) / self.ridge, 1e-12)


def shrink_to_prior(
    probabilities: Float[np.ndarray, "n classes"],
    typicality: Float[np.ndarray, " n"],
    prior: Float[np.ndarray, " classes"] | float,
    threshold: float = TYPICALITY_THRESHOLD,
) -> Float[np.ndarray, "n classes"]:
    """``w probabilities + (1 - w) prior``, with ``w = typicality^2 / (typicality^2 + threshold^2)``."""
    weights = np.maximum(typicality**2 / (typicality**2 + threshold**2), _MIN_WEIGHT)[:, None]
    return weights * probabilities + (1 - weights) * prior
