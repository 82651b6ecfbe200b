"""The label-blind shapes on which every test and classical statistic is computed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from preshape.errors import InputError
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.hierarchical.label_blind import LABEL_BLIND_OPTIONS, fit_without_labels, needs_fit
from preshape.io import Dataset
from preshape.io.validation import to_dataset
from preshape.registration.kinds import select_kind
from preshape.registration.pipeline import Registration
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.design import build_covariate_table, check_columns
from preshape.stats.formula import get_column_names, parse_formula, parse_random_terms
from preshape.stats.linear_model import Matrix
from preshape.stats.units import Codes

MAX_PERMUTATIONS = 10**7


@dataclass(frozen=True)
class ShapeSample:
    """Corresponding points in one frame, found without any label. Every analysis accepts one in place of the data.

    Attributes:
        data: The input.
        shapes: One preshape for each record, aligned to their mean.
        sizes: Each record's root-mean-square radius; its centroid size is that times the square root of ``points``.
        mirrored: Whether each record was mirrored.
        likely_mirrored: Whether it fits far better mirrored, although the options did not allow that.
        model: The label-blind fit; None for complete landmarks, which need only Procrustes analysis.
    """

    data: Dataset
    kind: str
    shapes: Float[np.ndarray, "n points dims"]
    sizes: Float[np.ndarray, " n"]
    mirrored: Bool[np.ndarray, " n"]
    likely_mirrored: Bool[np.ndarray, " n"]
    model: HierarchicalShapeModel | None

    @classmethod
    def from_model(cls, data: Dataset, model: HierarchicalShapeModel) -> ShapeSample:
        """The sample of ``model``, which was fitted to ``data`` without labels or covariates."""
        return cls(data, model.kind_, model.shapes_, model.sizes_, model.mirrored_, model.likely_mirrored_, model)

    @cached_property
    def vectors(self) -> Matrix:
        """The shapes' orthogonal projections onto the tangent space at their mean, as rows."""
        rows = self.shapes.reshape(len(self.shapes), -1).astype(float)
        pole = rows.mean(axis=0) / np.linalg.norm(rows.mean(axis=0))
        return rows - np.outer(rows @ pole, pole)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The columns that a formula can name."""
        return build_covariate_table(self.data, self.sizes)


def estimate_shapes(
    X: Any,
    *,
    random_state: RandomState = None,
    registration: Registration | None = None,
    specimens: Codes | None = None,
    **options: Any,
) -> ShapeSample:
    """Superimpose landmarks and slide their semilandmarks, or find corresponding points by a label-blind fit.

    Args:
        X: A dataset, a list of ``(points, dims)`` arrays or one array. A `ShapeSample` is returned as it is.
        random_state: A seed or a generator.
        registration: The result of `HierarchicalShapeModel.register` for ``X``, to avoid repeating it.
        specimens: As in `HierarchicalShapeModel.register`; by default, each record is fitted separately.
        **options: For the label-blind `HierarchicalShapeModel`, such as ``kind`` and ``upright``.
    """
    if isinstance(X, ShapeSample):
        if options:
            raise InputError(f"{', '.join(options)} cannot change a ShapeSample; pass that to estimate_shapes")
        return X
    data, seed = to_dataset(X), to_seed(random_state)
    model, records = HierarchicalShapeModel(**(LABEL_BLIND_OPTIONS | options), random_state=seed), np.arange(len(data))
    if registration is None:
        is_averaged = specimens is not None and needs_fit(data, select_kind(data, model.kind, None, False, False)[0])
        registration = model.register(data, np.zeros_like(records), specimens if is_averaged else records)
    if needs_fit(data, registration.kind_name):
        return ShapeSample.from_model(data, fit_without_labels(data, model, seed, registration))
    _, specimens, sizes, mirrored, likely_mirrored, _ = registration.bind(data).records
    return ShapeSample(
        data, "landmarks", registration.align_shapes()[specimens], sizes, mirrored, likely_mirrored, None
    )


def get_dataset(X: Any) -> Dataset:
    """The validated input of an analysis."""
    return X.data if isinstance(X, ShapeSample) else to_dataset(X)


def validate_formula(data: Dataset, formula: str | None) -> None:
    """Raise `InputError`, before any costly fit, if ``formula`` is malformed or names a column that is incomplete."""
    terms = [
        *parse_formula(formula),
        *(x for term in parse_random_terms(formula) for x in (term.grouping, *term.slopes)),
    ]
    if names := [name for name in get_column_names(terms) if name != "group"]:  # the labels may be passed separately
        table = build_covariate_table(data, np.ones(len(data)))
        check_columns(names, table, data, table)


def validate_permutation_count(n_permutations: Any) -> None:
    """Raise `InputError` unless ``n_permutations`` is an integer within the limit."""
    if not isinstance(n_permutations, int | np.integer) or not 1 <= n_permutations <= MAX_PERMUTATIONS:
        raise InputError(f"n_permutations must be an integer from 1 to {MAX_PERMUTATIONS:,}, not {n_permutations!r}")
