"""Brownian motion on a phylogeny: the species' covariance, generalized least squares and phylogenetic signal."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from preshape.errors import InputError
from preshape.io import Dataset
from preshape.io.validation import build_input_error
from preshape.stats.linear_model import Matrix, compute_whitening
from preshape.stats.units import Codes, average_rows, combine_codes, get_first_rows
from preshape.stats.variance_components import INTERVAL_QUANTILES, estimate_dimension

_MIN_EIGENVALUE = 1e-10
_LAMBDA_GRID = np.linspace(0, 1, 401)


class SpeciesCovariance(NamedTuple):
    """Each specimen's species, each species' node in the tree, and their covariance, scaled to a mean variance of 1."""

    species: Codes
    tips: Int[np.ndarray, " species"]
    covariance: Float[np.ndarray, "species species"]

    @classmethod
    def from_dataset(cls, data: Dataset) -> SpeciesCovariance:
        """The covariance that ``data.tree`` gives the species of ``data``."""
        if data.tree is None:
            raise build_input_error(data, "this needs a phylogeny: pass tree= (--tree) when reading the data")
        try:
            nodes = data.tree.find_tips(data.get_label_columns()[data.tree.column])
        except InputError as error:
            raise build_input_error(data, str(error)) from None
        tips = nodes[get_first_rows(species := combine_codes(nodes))]
        covariance = data.tree.compute_covariance(tips)[tips]
        heights = np.diag(covariance)
        separations = heights[:, None] + heights - 2 * covariance + np.diag(np.full(len(tips), np.inf))
        if min(separations.min(), heights.min()) <= _MIN_EIGENVALUE * heights.mean():
            names = [data.tree.labels[tips[index]] for index in divmod(separations.argmin(), len(tips))]
            pair = f"{names[0]!r} from {names[1]!r}"
            raise build_input_error(data, f"the tree has branches of length zero; the shortest separates {pair}")
        return cls(species, tips, covariance / heights.mean())

    def whiten(self, values: Matrix) -> Matrix:
        """``values`` with the species' means replaced by their whitened means."""
        means = average_rows(values, self.species)
        return values + (compute_whitening(self.covariance) @ means - means)[self.species]

    def compute_signal(self, means: Matrix, permutations: Iterable[np.ndarray]) -> Float[np.ndarray, " count"]:
        """Adams's multivariate K for each permutation of the species' ``means``: 1 is Brownian motion's expectation."""
        precision, count = np.linalg.inv(self.covariance), len(means)
        weights, gram = precision.sum(axis=0) / precision.sum(), means @ means.T
        contrast_precision = precision - np.outer(weights, precision.sum(axis=0))
        expectation = (np.trace(self.covariance) - count / precision.sum()) / (count - 1)

        def compute_ratio(permuted: np.ndarray) -> float:
            about_root = np.trace(permuted) + (count * weights - 2) @ permuted @ weights
            return about_root / np.vdot(contrast_precision, permuted)

        return np.array([compute_ratio(gram[order][:, order]) for order in permutations]) / expectation

    def estimate_lambda(self, means: Matrix) -> tuple[float, ...]:
        """The posterior median and 95% interval of Pagel's lambda, under a uniform prior.

        The restricted likelihood is that of as many independent, equally variable traits as ``means`` has effective
        dimensions.
        """
        contrasts = np.linalg.svd(np.ones((1, len(means))))[2][1:]
        heights = contrasts * np.diag(self.covariance) @ contrasts.T
        contrasts = np.linalg.solve(np.linalg.cholesky(heights), contrasts)
        values, vectors = np.linalg.eigh(contrasts @ self.covariance @ contrasts.T)
        scores, variances = vectors.T @ contrasts @ means, 1 + _LAMBDA_GRID[:, None] * (values - 1)
        deviance = np.log(variances).sum(axis=1) + len(values) * np.log(
            (np.vecdot(scores, scores) / variances).sum(axis=1)
        )
        dimension = estimate_dimension(scores / np.sqrt(variances[deviance.argmin(), :, None]), len(values))
        weights = softmax(-dimension / 2 * deviance)
        return tuple(
            np.quantile(_LAMBDA_GRID, [0.5, *INTERVAL_QUANTILES], weights=weights, method="inverted_cdf").tolist()
        )

    def estimate_ancestors(self, data: Dataset, means: Matrix) -> Float[np.ndarray, "nodes columns"]:
        """The most likely values at every node of ``data.tree``, given the species' ``means``."""
        assert data.tree is not None
        shared = data.tree.compute_covariance(self.tips)
        weights = np.linalg.solve(shared[self.tips], np.ones(len(means)))
        root = weights @ means / weights.sum()
        return root + shared @ np.linalg.solve(shared[self.tips], means - root)
