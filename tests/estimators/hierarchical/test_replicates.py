from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from shape_oracles import randomize_pose

import preshape as ps

pytestmark = pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning")

MEAN = np.array([[0, 0], [3, 0.2], [5, 1], [4, 2], [1.5, 1.6], [2.5, 0.9]])
NAMES, GROUPS = np.array(list("abcdefghijkl")), np.arange(12) % 2


def fit(data, **options):
    return ps.HierarchicalShapeModel(**{"target_ess": 100, "random_state": 0} | options).fit(data)


def test_replicated_landmarks_give_the_intervals_of_their_means():
    rng, units = np.random.default_rng(0), np.repeat(np.arange(12), 2)
    means, errors = MEAN + 0.1 * rng.normal(size=(12, 6, 2)), 0.01 * rng.normal(size=(12, 1, 6, 2))
    records = randomize_pose(rng, (means[:, None] + errors * [[[1]], [[-1]]]).reshape(24, 6, 2))
    expected = fit(ps.Dataset(list(means), list(NAMES), GROUPS))
    actual = fit(ps.Dataset(list(records), list(NAMES[units]), GROUPS[units]))
    assert_array_equal(actual.replicate_indices_, units)
    assert_allclose(actual.summary()["uncertainty_of_mean"], expected.summary()["uncertainty_of_mean"], rtol=0.1)
    assert max(map(ps.shape_distance, actual.shapes_, means[units], strict=True)) < 0.002
    assert (np.abs(actual.fitted_ - records).max(axis=(1, 2)) < 0.03 * actual.sizes_).all()


def test_replicated_outlines_are_averaged():
    rng, boxes = np.random.default_rng(0), ps.box_bumps(noise=0, random_state=0)
    records = boxes[np.repeat(np.arange(8), 2)]
    records = replace(
        records,
        points=[
            np.roll(x, rng.integers(64), 0) + 0.01 * rng.normal(size=x.shape) + rng.normal(size=2) for x in records
        ],
    )
    model = fit(records, upright=True, target_ess=5)
    assert model.summary()["n"].tolist() == [4, 4]
    for fitted, points in zip(model.fitted_, records, strict=True):
        assert np.linalg.norm(fitted[:, None] - points, axis=-1).min(axis=1).max() < 0.2


def test_new_landmarks_are_ordered_by_label():
    points = MEAN + 0.03 * np.random.default_rng(0).normal(size=(12, 6, 2)) + 0.2 * GROUPS[:, None, None] * np.eye(6, 2)
    data, order = ps.Dataset(list(points), list(NAMES), GROUPS, point_labels=list("uvwxyz")), [1, 0, 2, 3, 5, 4]
    reordered = replace(data, points=list(points[:, order]), point_labels=list("vuwxzy"))
    for model in (fit(data), ps.DPClassifier(n_draws=50, random_state=0).fit(data)):
        assert_allclose(model.predict_proba(reordered), model.predict_proba(data))
