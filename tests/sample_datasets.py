"""A small dataset with covariates, and the public entry points that validate one."""

import numpy as np
import pandas as pd
import pytest

import preshape as ps

NAMES = ["ash", "beech", "cedar", "date", "elm", "fig", "gum", "hazel"]
GROUPS = np.repeat([0, 1], 4)
TABLE = pd.DataFrame({"age": [3.0, 1, 4, 1, 5, 9, 2, 6], "sex": list("fmfmmffm"), "plant": list("aabbccdd")})
ENTRY_POINTS = {
    "fit": lambda *data, **options: ps.HierarchicalShapeModel(**options).fit(*data),
    "test": ps.permutation_test,
}
each_entry_point = pytest.mark.parametrize("entry_point", ENTRY_POINTS.values(), ids=ENTRY_POINTS)


def build_arcs(n_points=24, arc_fraction=1.0):
    angles = np.linspace(0, 2 * np.pi * arc_fraction, n_points, endpoint=False)
    noise = np.random.default_rng(0).normal(0, 0.01, (8, n_points, 2))
    return np.column_stack([1.5 * np.cos(angles), np.sin(angles)]) + noise


def build_dataset(points=None, **columns):
    return ps.Dataset(list(build_arcs() if points is None else points), NAMES, GROUPS, TABLE.assign(**columns))
