"""Least squares for one term of a multivariate linear model, in time and memory linear in the number of strata."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from preshape.stats.units import Codes, average_rows, combine_codes

type Matrix = Float[np.ndarray, "n columns"]

_RANK_TOLERANCE = 1e-8
_MIN_VARIANCE = 1e-12  # of whitened responses; keeps the statistic finite, and ties exact, if a group is constant


@dataclass(frozen=True)
class LinearModel:
    """A tested term, adjusted for covariates and for one intercept per stratum.

    Attributes:
        strata: Each row's stratum. Its intercepts are absorbed by centering and never become columns.
        nuisance_basis: An orthonormal basis of the covariates, centered within strata.
        term_basis: An orthonormal basis of the term's columns, orthogonal to the strata and the covariates.
    """

    strata: Codes
    nuisance_basis: Matrix
    term_basis: Matrix

    @classmethod
    def build(cls, term: Matrix, covariates: Matrix | None = None, strata: Codes | None = None) -> Self:
        """The model for these columns; redundant ones are dropped."""
        strata = np.zeros(len(term), int) if strata is None else combine_codes(strata)
        empty = np.empty((len(term), 0))
        nuisance_basis = _compute_basis(empty if covariates is None else covariates, strata, empty)
        return cls(strata, nuisance_basis, _compute_basis(term, strata, nuisance_basis))

    @cached_property
    def basis(self) -> Matrix:
        """The term's basis, then the covariates'."""
        return np.hstack([self.term_basis, self.nuisance_basis])

    @cached_property
    def leverages(self) -> Float[np.ndarray, " n"]:
        return 1 / np.bincount(self.strata)[self.strata] + np.vecdot(self.basis, self.basis)

    @property
    def term_df(self) -> int:
        return self.term_basis.shape[1]

    @property
    def residual_df(self) -> int:
        return len(self.strata) - int(self.strata.max()) - 1 - self.nuisance_basis.shape[1] - self.term_df

    @property
    def is_testable(self) -> bool:
        return self.term_df > 0 and self.residual_df > 0

    def compute_residuals(self, responses: Matrix, *, reduced: bool = False) -> Matrix:
        """Residuals of the full model or, if ``reduced``, of the model without the term."""
        return _project_out(responses, self.strata, self.nuisance_basis if reduced else self.basis)

    def whiten(self, responses: Matrix) -> Matrix:
        """The reduced model's residuals, whitened by their scatter matrix plus a ridge of their total variance.

        The term is not used, so one whitening serves every permutation.
        """
        axes, singular_values, _ = np.linalg.svd(self.compute_residuals(responses, reduced=True), full_matrices=False)
        ridge = np.sum(singular_values**2) / (self.residual_df + self.term_df)
        kept = singular_values > 1e-12 * np.linalg.norm(responses)
        return axes[:, kept] * singular_values[kept] / np.sqrt(singular_values[kept] ** 2 + ridge)

    def estimate_variances(self, squared_residuals: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch n"]:
        """Each row's HC2 variance from its squared residual norm; the pooled variance where its leverage is 1."""
        variances = squared_residuals / np.maximum(1 - self.leverages, _RANK_TOLERANCE)
        if (is_saturated := self.leverages > 1 - _RANK_TOLERANCE).any():
            variances[..., is_saturated] = squared_residuals.sum(axis=-1, keepdims=True) / self.residual_df
        return np.maximum(variances, _MIN_VARIANCE)

    def estimate_covariance(self, variances: Float[np.ndarray, "*batch n"]) -> Float[np.ndarray, "*batch q q"]:
        """The sandwich covariance of the coefficients on ``term_basis``, summed over the responses."""
        weighted = variances[..., None, :] * self.term_basis.T
        return (weighted.reshape(-1, len(self.strata)) @ self.term_basis).reshape(*weighted.shape[:-1], -1)


class GroupedRows(NamedTuple):
    """Responses whose group means are compared, adjusted for covariates and for one intercept per stratum.

    Attributes:
        covariance: The covariance between the rows; None if they are independent.
    """

    responses: Matrix
    groups: Codes
    covariates: Matrix | None = None
    strata: Codes | None = None
    covariance: Float[np.ndarray, "n n"] | None = None

    def select(self, mask: np.ndarray) -> GroupedRows:
        """The masked rows."""
        covariance = None if self.covariance is None else self.covariance[np.ix_(mask, mask)]
        return GroupedRows(*(None if x is None else x[mask] for x in self[:4]), covariance)  # type: ignore[arg-type, call-arg, misc]

    def decorrelate(self, values: Matrix) -> Matrix:
        """``values`` with independent rows."""
        return values if self.covariance is None else compute_whitening(self.covariance) @ values

    def build_model(self) -> LinearModel:
        """The model of the decorrelated responses, whose term is the groups."""
        covariates = None if self.covariates is None else self.decorrelate(self.covariates)
        return LinearModel.build(self.decorrelate(encode_groups(self.groups)), covariates, self.strata)


def compute_whitening(covariance: Float[np.ndarray, "n n"]) -> Float[np.ndarray, "n n"]:
    """A matrix that makes rows with ``covariance`` independent, and maps a constant to a constant.

    Ordinary least squares with an intercept, on values multiplied by it, is generalized least squares.
    """
    values, vectors = np.linalg.eigh(covariance)
    whitening = vectors / np.sqrt(values) @ vectors.T
    image = whitening.sum(axis=1)
    normal = image / np.linalg.norm(image) - len(image) ** -0.5
    return whitening - 2 * np.outer(normal, normal @ whitening) / max(
        normal @ normal, 1e-24
    )  # Householder's reflection


def encode_groups(groups: Codes) -> Matrix:
    """One indicator column for each distinct value, in sorted order."""
    return (groups[:, None] == np.unique(groups)).astype(float)


def _project_out(columns: Matrix, strata: Codes, basis: Matrix) -> Matrix:
    centered = columns - average_rows(columns, strata)[strata]
    return centered - basis @ (basis.T @ centered)


def _compute_basis(columns: Matrix, strata: Codes, excluded: Matrix) -> Matrix:
    # Scaled before the projection, so that rounding error left in a redundant column does not count as a direction.
    centered = columns - columns.mean(axis=0)
    norms = np.maximum(np.linalg.norm(centered, axis=0), 1e-6 * np.linalg.norm(columns, axis=0))
    residuals = _project_out(centered / np.where(norms > 0, norms, 1), strata, excluded)
    axes, singular_values, _ = np.linalg.svd(residuals, full_matrices=False)
    return axes[:, singular_values > _RANK_TOLERANCE]
