"""Orthogonal projections onto the span of model terms, in time linear in the levels of nested random effects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from preshape.errors import InputError
from preshape.stats.linear_model import Matrix
from preshape.stats.random_effects import RandomEffect

type ModelTerm = Matrix | RandomEffect

_RANK_TOLERANCE = 1e-8
_MAX_DENSE_ELEMENTS = 10**8


class Subspace(NamedTuple):
    """An orthonormal basis, in which the random effects with the most levels are sparse and all else is dense."""

    sparse_basis: sparse.csr_array
    dense_basis: Matrix

    @classmethod
    def build(cls, terms: Sequence[ModelTerm], row_count: int) -> Subspace:
        """The span of an intercept and ``terms``."""
        effects = [term for term in terms if isinstance(term, RandomEffect)]
        levels = max((x.levels for x in effects), key=np.max, default=np.zeros(row_count, int))
        absorbed = [x for x in effects if np.array_equal(x.levels, levels)]
        loadings = [x.loadings for x in absorbed] or [np.ones(row_count)]
        subspace = cls(_orthonormalize_within(levels, loadings), np.empty((row_count, 0)))
        columns = [np.ones((row_count, 1)), *(x - x.mean(axis=0) for x in terms if not isinstance(x, RandomEffect))]
        for effect in (x for x in effects if not subspace.contains(x.build_matrix())):
            if row_count * effect.level_count > _MAX_DENSE_ELEMENTS:
                limit = _MAX_DENSE_ELEMENTS // row_count
                raise InputError(
                    f"the crossed effect {effect.name!r} has {effect.level_count:,} levels; the limit is {limit:,}"
                )
            columns.append(effect.build_matrix().toarray())
        return subspace._replace(dense_basis=subspace.compute_complement(np.hstack(columns)))

    @property
    def rank(self) -> int:
        return self.sparse_basis.shape[1] + self.dense_basis.shape[1]

    def project(self, values: Matrix) -> Matrix:
        """The least-squares fit of ``values``."""
        return self.sparse_basis @ (self.sparse_basis.T @ values) + self.dense_basis @ (self.dense_basis.T @ values)

    def compute_sum_of_squares(self, values: Any, axis: int | None = None) -> Any:
        """The squared norm of the projection of dense or sparse ``values``; with ``axis=0``, of each column."""
        return sum(((basis.T @ values) ** 2).sum(axis=axis) for basis in self)

    def contains(self, values: Any) -> bool:
        """Whether every column of dense or sparse ``values`` lies in the subspace."""
        return bool(self.compute_sum_of_squares(values) >= (1 - _RANK_TOLERANCE) * (values**2).sum())

    def compute_complement(self, columns: Matrix) -> Matrix:
        """An orthonormal basis of what ``columns`` add to the subspace."""
        norms = np.linalg.norm(columns, axis=0)
        columns = columns / np.where(norms > 0, norms, 1)
        axes, singular_values, _ = np.linalg.svd(columns - self.project(columns), full_matrices=False)
        return axes[:, singular_values > _RANK_TOLERANCE]


def _orthonormalize_within(levels: np.ndarray, loadings: list[np.ndarray]) -> sparse.csr_array:
    """Gram-Schmidt within each level. A level in which a loading adds nothing gets no column for it."""
    vectors: list[np.ndarray] = []
    columns, is_kept = [], []
    for vector in loadings:
        scale = np.sqrt(np.bincount(levels, vector**2))
        for previous in vectors:
            vector = vector - previous * np.bincount(levels, previous * vector)[levels]
        norms = np.sqrt(np.bincount(levels, vector**2))
        is_kept.append(norms > _RANK_TOLERANCE * scale)
        columns.append(levels + len(vectors) * len(norms))
        vectors.append(vector / np.where(is_kept[-1], norms, np.inf)[levels])
    offsets = len(vectors) * np.arange(len(levels) + 1)
    basis = sparse.csr_array((np.column_stack(vectors).ravel(), np.column_stack(columns).ravel(), offsets))
    return basis if np.all(is_kept) else basis[:, np.concatenate(is_kept)]
