from itertools import product

import numpy as np
import pytest
from sample_datasets import GROUPS, build_arcs, build_dataset, each_entry_point

import preshape as ps


def corrupt_specimen(corrupt):
    points = list(build_arcs())
    points[2] = corrupt(points[2])
    return build_dataset(points)


def replace_point(value):
    return lambda x: np.where(np.arange(len(x))[:, None] == 4, value, x)


CORRUPTIONS = {
    "infinite coordinate at point 5": replace_point(np.inf),
    "too few points": lambda x: x[:2],
    "single point": lambda x: x[:1],
    "has shape": lambda x: x[:0],
    "zero size": lambda x: 0 * x + 0.1,
    "3 coordinates per point": lambda x: np.c_[x, x[:, 0]],
    "not an array of real numbers": lambda x: x @ [1, 1j],
    "(too few points|missing)": lambda x: np.nan * x,
}


@each_entry_point
@pytest.mark.parametrize(
    ("kind", "message"),
    # Two points make an open curve.
    [
        case
        for case in product(["closed", "open", "cloud", "landmarks"], CORRUPTIONS)
        if case != ("open", "too few points")
    ],
)
def test_error_names_the_invalid_specimen(entry_point, kind, message):
    with pytest.raises(ps.InputError, match=f"specimen 'cedar' .*{message}"):
        entry_point(corrupt_specimen(CORRUPTIONS[message]), kind=kind)


@each_entry_point
@pytest.mark.parametrize("kind", ["auto", "closed", "open", "cloud"])
def test_only_landmarks_may_be_missing(entry_point, kind):
    with pytest.raises(ps.InputError, match=r"specimen 'cedar' has a missing .* at point 5"):
        entry_point(corrupt_specimen(replace_point(np.nan)), kind=kind)


@each_entry_point
def test_landmarks_require_equal_counts_and_one_observation_each(entry_point):
    with pytest.raises(ps.InputError, match="specimen 'cedar' has 23 landmarks, but most have 24"):
        entry_point(corrupt_specimen(lambda x: x[1:]), kind="landmarks")
    with pytest.raises(ps.InputError, match="landmark 5 is missing in every specimen"):
        entry_point(build_dataset(map(replace_point(np.nan), build_arcs())), kind="landmarks")


@each_entry_point
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (GROUPS[1:], "7 group labels for 8 specimens"),
        (np.eye(8), r"shape \(8, 8\)"),
        ([0, 0, None, 0, 1, 1, 1, 1], "'cedar' has no group label"),
        ([0, 0, np.nan, 0, 1, 1, 1, 1], "'cedar' has no group label"),
        (["a", "a", "", "a", "b", "b", "b", "b"], "'cedar' has no group label"),
    ],
)
def test_invalid_labels_raise(entry_point, labels, message):
    with pytest.raises(ps.InputError, match=message):
        entry_point(build_dataset(), labels)


@each_entry_point
@pytest.mark.parametrize(("X", "message"), [([], "no specimens"), ("leaves.csv", "preshape.read"), (3, "not int")])
def test_invalid_input_type_raises(entry_point, X, message):
    with pytest.raises(ps.InputError, match=message):
        entry_point(X)


def test_masked_landmark_is_missing():
    landmarks = np.random.default_rng(0).normal(size=(4, 5, 2))
    landmarks[2, 3] = -999
    with pytest.raises(ps.InputError, match=r"'2' has a missing \(NaN\) coordinate at point 4"):
        ps.procrustes(np.ma.masked_equal(landmarks, -999))
