import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.model_selection import cross_val_score

import preshape as ps


@pytest.fixture
def data():
    points = [np.full((3 + i, 3), i) for i in range(4)]
    faces = [np.full((1, 3), i) for i in range(4)]
    groups, covariates = np.array(list("xyxy")), pd.DataFrame({"mass": range(4)})
    return ps.Dataset(points, list("abcd"), groups, covariates, faces=faces, kind="surface")


@pytest.mark.parametrize("key", [slice(1, None, 2), [1, -1], np.array([False, True, False, True])])
def test_indexing_subsets_all_attributes(data, key):
    subset = data[key]
    assert (subset.names, list(subset.groups), subset.kind) == (["b", "d"], ["y", "y"], "surface")
    assert subset.covariates["mass"].to_dict() == {0: 1, 1: 3}
    assert [faces[0, 0] for faces in subset.faces] == [1, 3]
    assert subset[np.int64(1)] is data[-1]


def test_cross_validation_splits_dataset(data):
    class MassScorer(BaseEstimator):
        def fit(self, X, y):
            return self

        def score(self, X, y):
            return X.covariates["mass"].sum()

    assert list(cross_val_score(MassScorer(), data, data.groups, cv=2)) == [1, 5]


def test_repr_summarizes_dataset(data):
    assert repr(data) == "Dataset: 4 specimens; 3 to 6 points in 3D; kind surface; groups x (2), y (2); covariates mass"
