"""Corresponding points estimated without the group labels, for the tests and the mixtures."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from preshape.errors import ConvergenceWarning
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.io import Dataset
from preshape.registration.pipeline import Registration

# Any label-blind shapes give a valid test, and posterior means converge long before intervals do.
LABEL_BLIND_OPTIONS: dict[str, Any] = {"target_ess": 50, "max_draws": 200}


def needs_fit(data: Dataset, kind: str) -> bool:
    """Whether points must be matched or imputed, which Procrustes analysis alone cannot do."""
    return kind != "landmarks" or bool(np.isnan(np.concatenate(data.points)).any())


def fit_without_labels(
    data: Dataset, model: HierarchicalShapeModel, seed: int, registration: Registration
) -> HierarchicalShapeModel:
    """A copy of ``model`` fitted to one group. Labels would shrink shapes to their group, and bias a test."""
    model = clone(model).set_params(
        formula=None, blocks=None, random_state=seed if model.random_state is None else model.random_state
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # no interval is taken from this fit
        return model.fit(replace(data, groups=None, tree=None), registration=registration)
