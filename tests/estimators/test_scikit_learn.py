"""scikit-learn's estimator checks. Those that fit generate feature tables, which subclasses embed as shapes."""

import numpy as np
import pytest
from sklearn.utils import estimator_checks

import preshape as ps

pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning", "ignore::preshape.DataWarning")

DATA_FREE_CHECKS = [
    "check_estimator_cloneable",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_estimator_repr",
    "check_no_attributes_set_in_init",
    "check_estimators_unfitted",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_mixin_order",
    "check_parameters_default_constructible",
    "check_get_params_invariance",
    "check_set_params",
]
FITTING_CHECKS = [
    "check_estimators_fit_returns_self",
    "check_estimators_overwrite_params",
    "check_dont_overwrite_parameters",
    "check_readonly_memmap_input",
]


def to_directions(X):
    vectors = np.c_[X[:, :2], np.full(len(X), 20)]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class TableHierarchy(ps.HierarchicalShapeModel):
    def fit(self, X, y=None):
        return super().fit(np.eye(4, 2) * [1, 2] + 0.01 * X[:, None, :2] * np.arange(4)[:, None] ** 2, y % 2)


class TableMixture(ps.DPMixture):
    def fit(self, X, y=None):
        return super().fit(to_directions(X))


class TableClassifier(ps.DPClassifier):
    def fit(self, X, y=None):
        return super().fit(to_directions(X), y % 2)


@pytest.mark.parametrize("check", DATA_FREE_CHECKS)
@pytest.mark.parametrize("estimator", [ps.HierarchicalShapeModel, ps.DPMixture, ps.DPClassifier])
def test_estimator_api(estimator, check):
    getattr(estimator_checks, check)(estimator.__name__, estimator())


@pytest.mark.parametrize("check", FITTING_CHECKS)
@pytest.mark.parametrize(
    "estimator",
    [
        TableHierarchy(max_draws=8, max_em_steps=1),
        TableMixture(n_chains=1, n_warmup=10, n_draws=10),
        TableClassifier(kernel="isotropic", n_chains=1, n_warmup=10, n_draws=10),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_fit_api(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)
