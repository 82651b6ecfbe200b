import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import preshape as ps


def draw_shapes(point_count, dims, translation=30):
    rng = np.random.default_rng(0)
    shapes = rng.uniform(200, 400, (point_count, dims)) + rng.normal(0, 2, (8, point_count, dims))
    return shapes + rng.normal(0, translation, (8, 1, dims))


def format_flat_table(shapes, ids=None, header=True):
    frame = pd.DataFrame(shapes.reshape(len(shapes), -1))
    if ids is not None:
        frame.insert(0, "id", ids)
    return frame.to_csv(index=False, header=header and [f"V{i + 1}" for i in range(frame.shape[1])])


@pytest.mark.parametrize("dims", [2, 3])
@pytest.mark.parametrize("is_centered", [False, True])
@pytest.mark.parametrize("is_axis_major", [False, True])
def test_coordinate_order_is_inferred(read, dims, is_centered, is_axis_major):
    shapes = draw_shapes(12, dims)
    shapes -= is_centered * shapes.mean(axis=1, keepdims=True)
    assert_array_equal(
        read("a.csv", format_flat_table(shapes.swapaxes(1, 2) if is_axis_major else shapes)).points, shapes
    )


@pytest.mark.parametrize("decimals", [2, 3, 6])
@pytest.mark.parametrize("superimposition", ["centered", "translated", "bookstein"])
@pytest.mark.parametrize("is_axis_major", [False, True])
def test_superimposition_determines_coordinate_order(read, decimals, superimposition, is_axis_major):
    points = (
        np.array([[0, 0], [9, 1], [2, 7], [8, 8], [4, 3]]) + np.random.default_rng(0).normal(0, 0.4, (20, 5, 2))
    ) @ [0.1, 0.1j]
    if superimposition == "bookstein":
        points = (points - points[:, :1]) / (points[:, 1:2] - points[:, :1])
    else:
        points += (superimposition == "translated") * (1 + 1j) - points.mean(axis=1, keepdims=True)
    shapes = np.stack([points.real, points.imag], axis=-1).round(decimals)
    with pytest.warns(ps.DataWarning, match="no header"):
        data = read("a.csv", format_flat_table(shapes.swapaxes(1, 2) if is_axis_major else shapes, header=False))
    assert_array_equal(data.points, shapes)


def test_weak_evidence_requires_coordinate_order(read):
    shapes = draw_shapes(8, 2, translation=0) + np.array([1000, 0])
    text = format_flat_table(shapes.swapaxes(1, 2))
    with pytest.raises(ps.InputError, match="coordinate_order="):
        read("a.csv", text)
    assert_array_equal(read("a.csv", text, coordinate_order="xxyy").points, shapes)


@pytest.mark.parametrize("ids", [range(8), [12, 3, 0, 9, 40, 7, 5, 21], range(2000, 9000, 900), range(300, 316, 2)])
@pytest.mark.parametrize(("point_count", "dims"), [(7, 2), (8, 2), (5, 3)])
@pytest.mark.parametrize("decimals", [0, 2])
@pytest.mark.parametrize("header", [False, True])
def test_numeric_id_is_not_coordinate(read, recwarn, ids, point_count, dims, decimals, header):
    shapes = draw_shapes(point_count, dims).round(decimals)
    data = read("a.txt", format_flat_table(shapes, ids, header))
    assert_array_equal(data.points, shapes)
    assert data.names == list(map(str, ids))
    assert_array_equal(read("a.txt", format_flat_table(shapes, None, header)).points, shapes)
