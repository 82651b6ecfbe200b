import csv

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import preshape as ps
from preshape.io import write_table

SHAPE = np.array([[-1, -1], [1, -1], [0.1, np.pi]])
FORMULAS = ["=1+1", "@x", "-a", "+b", "'=quoted", "'plain", "é"]


def test_formula_text_is_escaped_and_round_trips(tmp_path):
    ps.write(tmp_path / "a.csv", [SHAPE - 1] * 7, FORMULAS, FORMULAS)
    write_table(tmp_path / "t.csv", pd.DataFrame({"=d": -1.5, "kin": pd.Categorical(FORMULAS)}, index=FORMULAS))
    with (tmp_path / "t.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[:2] == [["index", "'=d", "kin"], ["'=1+1", "-1.5", "'=1+1"]]
    data = ps.read(tmp_path / "a.csv", table=tmp_path / "t.csv")
    assert data.names == list(data.groups) == FORMULAS
    assert data.covariates.to_dict("list") == {"=d": [-1.5] * 7, "kin": FORMULAS}


def test_tps_round_trip_keeps_curves_outlines_and_minus_one(tmp_path):
    ps.write(tmp_path / "a.tps", ps.Dataset([SHAPE], ["a"], curves=[[2 * SHAPE]]))
    ps.write(tmp_path / "b.tps", ps.Dataset([SHAPE], ["b"], kind="closed"))
    landmarks, outline = ps.read(tmp_path / "a.tps"), ps.read(tmp_path / "b.tps")
    assert_array_equal([landmarks[0], landmarks.curves[0][0] / 2, outline[0]], [SHAPE] * 3)
    assert outline.kind == "closed"


@pytest.mark.parametrize("name", ["a.tps", "a.csv"])
@pytest.mark.parametrize("kind", ["closed", "open", "cloud", "landmarks", None])
@pytest.mark.parametrize("sizes_known", [True, False])
def test_round_trip_keeps_kind_and_sizes_known(tmp_path, name, kind, sizes_known):
    ps.write(tmp_path / name, ps.Dataset([SHAPE, SHAPE * 9999], ["a", "b"], kind=kind, sizes_known=sizes_known))
    data = ps.read(tmp_path / name)
    assert (data.kind, data.sizes_known, list(data.covariates)) == (kind, sizes_known, [])
    assert_array_equal(data.points, [SHAPE, SHAPE * 9999])


@pytest.mark.parametrize("name", ["b.tps", "b.csv"])
@pytest.mark.parametrize("curves", ["keep", "append", "only"])
@pytest.mark.parametrize("labels", [None, ["tip", "base é", "x=1"]])
def test_round_trip_keeps_curves_and_point_labels(tmp_path, name, curves, labels):
    source = ps.Dataset([SHAPE], ["a"], curves=[[SHAPE + 3, SHAPE[:2] + 7]], kind="landmarks", point_labels=labels)
    ps.write(tmp_path / "a.tps", source)
    expected = ps.read(tmp_path / "a.tps", curves=curves)
    assert len(expected[0]) == {"keep": 3, "append": 8, "only": 5}[curves]
    assert curves == "only" or (expected.point_labels and expected.point_labels[:3]) == labels
    ps.write(tmp_path / name, expected)
    for data in (ps.read(tmp_path / name), ps.read(tmp_path / name, curves=curves)):
        assert_array_equal(data.points, expected.points)
        assert [curve.tolist() for curve in data.curves[0]] == [curve.tolist() for curve in source.curves[0]]
        assert (data.kind, data.point_labels) == (expected.kind, expected.point_labels)


def test_round_trip_does_not_pad_short_specimen(tmp_path):
    shape = np.random.default_rng(0).normal(size=(6, 2))
    ps.write(tmp_path / "a.csv", [shape, shape, shape[:5]])
    with pytest.warns(ps.DataWarning, match="usual number"):
        assert list(map(len, ps.read(tmp_path / "a.csv"))) == [6, 6, 5]


def test_table_round_trip_keeps_covariates(tmp_path):
    covariates = pd.DataFrame({"mass": [0.1, np.nan], "site": ["a, b", "c"]})
    ps.write(tmp_path / "a.csv", ps.Dataset([SHAPE - 1] * 2, ["a", "b"], covariates=covariates))
    pd.testing.assert_frame_equal(ps.read(tmp_path / "a.csv").covariates, covariates)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("a.xyz", ([SHAPE],), "must end in"),
        ("a.tps", (SHAPE,), r"write one as \[shape\]"),
        ("a.tps", ([SHAPE], ["a", "b"]), "names must be"),
        ("a.tps", ([SHAPE], ["a\nLM=1"]), "cannot store"),
        ("a.csv", ([SHAPE * np.inf],), "infinite"),
        ("absent/a.csv", ([SHAPE],), "cannot be written"),
    ],
)
def test_invalid_input_raises_and_creates_no_file(tmp_path, name, arguments, message):
    with pytest.raises(ps.InputError, match=message):
        ps.write(tmp_path / name, *arguments)
    assert not list(tmp_path.iterdir())
