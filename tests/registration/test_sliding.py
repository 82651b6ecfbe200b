from dataclasses import replace

import numpy as np
import pytest
from simulated_studies import build_study

import preshape as ps

COUNT = 10
GRID = np.stack(np.meshgrid(*[np.linspace(-1, 1, 8)] * 2), axis=-1).reshape(-1, 2)
INTERIOR = np.flatnonzero(np.abs(GRID).max(axis=1) < 1)


def sample_curves(rng, heights, dims):
    """Arcs of 20 points, of which all but the ends lie at random positions along the arc."""
    x = np.linspace(-1, 1, 20) + np.pad(rng.uniform(-0.04, 0.04, (len(heights), 18)), ((0, 0), (1, 1)))
    points = np.stack([x, heights[:, None] * (1 - x**2), 0.3 * x**3][:dims], axis=-1)
    return points, {"sliders": np.arange(1, 19)[:, None] + [-1, 0, 1]}


def sample_surfaces(rng, heights, dims):
    xy = np.tile(GRID, (len(heights), 1, 1))
    xy[:, INTERIOR] += rng.uniform(-0.08, 0.08, (len(heights), len(INTERIOR), 2))
    return np.dstack([xy, heights[:, None] * (1 - np.sum(xy**2, axis=-1) / 2)]), {"surface_sliders": INTERIOR}


@pytest.mark.parametrize(("sample", "dims"), [(sample_curves, 2), (sample_curves, 3), (sample_surfaces, 3)])
def test_sliding_removes_spacing_and_keeps_shape(sample, dims):
    rng, heights = np.random.default_rng(0), np.linspace(0.4, 0.6, COUNT)
    points, tables = sample(rng, np.tile(heights, 2), dims)
    fixed = build_study(rng, points)
    before, after = (ps.estimate_shapes(x, reflect=False).vectors for x in (fixed, replace(fixed, **tables)))
    errors = [np.sum((x[:COUNT] - x[COUNT:]) ** 2) for x in (before, after)]
    assert errors[1] < 0.02 * errors[0]
    assert abs(np.corrcoef(np.linalg.svd(after)[0][:COUNT, 0], heights)[0, 1]) > 0.995


def test_sliders_on_outlines_raise():
    points, tables = sample_curves(np.random.default_rng(0), np.ones(3), 2)
    with pytest.raises(ps.InputError, match="are for landmarks, not for kind='open'"):
        ps.estimate_shapes(ps.Dataset(list(points), list("abc"), **tables), kind="open")
