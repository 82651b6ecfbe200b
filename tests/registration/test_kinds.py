from dataclasses import replace

import numpy as np
import pytest
from sample_datasets import build_arcs, build_dataset

import preshape as ps
from preshape.registration.kinds import detect_kind, select_kind


def build_point_sets(n_points, shared):
    rng = np.random.default_rng(1)
    return rng.normal(size=(1 if shared else 8, n_points, 3)) + rng.normal(0, 0.02, (8, n_points, 3))


@pytest.mark.parametrize(
    ("points", "kind"),
    [
        (build_arcs(), "closed"),
        ([x[i:] if i < 2 else np.r_[x, x[:1]] for i, x in enumerate(build_arcs(60))], "closed"),
        (1e-6 * build_arcs(arc_fraction=0.5), "open"),
        (build_arcs(8), "landmarks"),
        (build_point_sets(200, shared=True), "landmarks"),
        (build_point_sets(200, shared=False), "cloud"),
    ],
)
def test_kind_is_detected(points, kind):
    assert detect_kind(build_dataset(points))[0] == kind


def test_kind_option_overrides_format_which_overrides_detection():
    data = replace(build_dataset(), kind="landmarks")
    assert select_kind(data, "auto", None, False, False)[0] == "landmarks"
    assert select_kind(data, "open", None, False, False)[0] == "open"


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([*build_arcs()[:4], *build_arcs(arc_fraction=0.5)[:4]], "cannot tell .* closed or open"),
        (build_point_sets(30, shared=False), "cannot tell"),
        (np.ones((8, 1, 3)), "directions, not shapes"),
    ],
)
def test_ambiguous_kind_raises(points, message):
    with pytest.raises(ps.InputError, match=message):
        detect_kind(build_dataset(points))


def build_arc(start, stop, count, radius=1.0):
    angles = np.linspace(start, stop, count, endpoint=False)
    return radius * np.c_[2 * np.cos(angles) + 0.3 * np.cos(2 * angles), np.sin(angles)]


@pytest.mark.parametrize(
    "mean",
    [
        np.vstack([build_arc(0, 2 * np.pi, 5), build_arc(0.1, 2 * np.pi, 50)]),
        np.vstack([build_arc(0, 6, 32), build_arc(6, 0, 32, radius=0.5)]),
    ],
    ids=["landmarks before semilandmarks", "two curves"],
)
def test_landmarks_with_semilandmarks_are_not_an_outline(mean):
    assert (
        detect_kind(build_dataset(list(mean + 0.01 * np.random.default_rng(0).normal(size=(6, *mean.shape)))))[0]
        == "landmarks"
    )


@pytest.mark.parametrize(("max_shift", "expected"), [(1, "landmarks"), (10, "closed")])
def test_short_outlines_are_recognized_by_arbitrary_starts(max_shift, expected):
    rng = np.random.default_rng(0)
    polygons = build_arc(0, 2 * np.pi, 10) + 0.03 * rng.normal(size=(12, 10, 2))
    assert detect_kind(build_dataset([np.roll(x, rng.integers(max_shift), axis=0) for x in polygons]))[0] == expected
