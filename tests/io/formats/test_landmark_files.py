import json

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import preshape as ps

POINTS = np.array([[[1.5, -2.5], [3, 4]], [[5, 6], [7, 8]]])
MORPHOLOGIKA = (
    "[Individuals]\n2\n[landmarks]\n2\n[dimensions]\n2\n[names]\nold male\nb\n[groups]\nx 1 y 1\n"
    "[labels]\nSex Age\n[labelvalues]\nM 3\nF 4\n[rawpoints]\n'#1\n1.5\t-2.5\n3 4\n\n'#2\n5 6\n7 8\n[wireframe]\n1 2\n"
)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ('" a comment\n1 2 4 0\n 1.5-2.5 3 4 5\n6 7 8\n', ["1", "2"]),
        ("1 2L 4 0 dim=2\nA1-2 b\n1.5 -2.5 3 4\n5 6 7 8\n", ["A1-2", "b"]),
        ("'Landmark\n1 2L 4 1 9999 Dim=2\n\nold male\nb\n\n1,5 -2,5\n3 4\n5 6\n7 8\n", ["old male", "b"]),
        ("1 2L 4L 0\n10 11\nx1 y1 x2 y2\n1.5, -2.5, 3, 4\n5, 6, 7, 8\n", ["10", "11"]),
        ("1 2b 4 0\na\n1.5 -2.5\n3 4\nb\n5 6\n7 8\n", ["a", "b"]),
        ("1 2E 4 0\n1.5 -2.5 3 4 a\n5 6 7 8 b\n", ["a", "b"]),
    ],
)
def test_nts_label_positions_are_parsed(read, text, names):
    data = read("a.nts", text)
    assert_array_equal(data.points, POINTS)
    assert data.names == names


def test_nts_missing_code_is_applied(read):
    data = read("skull.nts", "1 2 3 1 -99 dim=3\n1 2 3\n-99 -99 -99\n")
    assert_array_equal(data.points, [[[1, 2, 3], [nan] * 3]])
    assert (data.names, data.kind) == (["skull"], "landmarks")


def test_nts_dimension_is_inferred(read):
    assert read("a.nts", "1 1 6 0\n1 2 3\n4 5 6\n")[0].shape == (2, 3)
    assert read("a.nts", "1 1 6 0\n1 2\n3 4\n5 6\n")[0].shape == (3, 2)
    assert read("a.nts", "1 1 6 0\n1 2 3 4 5 6\n", dims=3)[0].shape == (2, 3)
    with pytest.warns(ps.DataWarning, match="dims="):
        read("a.nts", "1 1 6 0\n1 2 3 4 5 6\n")


def test_morphologika_sections_are_parsed(read):
    data = read("a.txt", MORPHOLOGIKA)
    assert_array_equal(data.points, POINTS)
    assert (data.names, list(data.groups), data.kind) == (["old male", "b"], ["x", "y"], "landmarks")
    assert data.covariates.to_dict("list") == {"Sex": ["M", "F"], "Age": [3, 4]}


def format_fcsv(system, *rows):
    columns = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
    return f"# Markups fiducial file version = 5.6\n# CoordinateSystem = {system}\n# columns = {columns}\n" + "".join(
        f'p,{position},0,0,0,1,1,1,0,"tip, left",,{ending}\n' for position, ending in rows
    )


def format_markups(system, *points, **attributes):
    return json.dumps(
        {"markups": [{"type": "Fiducial", "coordinateSystem": system, "controlPoints": points} | attributes]}
    )


def test_slicer_points_are_lps_and_unplaced_points_missing(save, tmp_path):
    save("a.fcsv", format_fcsv("RAS", ("-1,-2,3", "\r,2,0"), ("0,0,0", ",0,0")))
    save("b.fcsv", format_fcsv("0", ("-1,-2,3", "node"), (",,", "node")))
    save("c.fcsv", format_fcsv("LPS", ("1,2,3", ",2,0"), ("7,7,7", ",3,0")))
    save(
        "d.mrk.json", format_markups("RAS", {"position": [-1, -2, 3]}, {"position": "", "positionStatus": "undefined"})
    )
    save(
        "e.mrk.json",
        format_markups("LPS", {"position": [1, 2, 3]}, {"position": [0, 0, 0], "positionStatus": "missing"}),
    )
    data = ps.read(tmp_path)
    assert_array_equal(data.points, [[[1, 2, 3], [nan] * 3]] * 5)
    assert (data.names, data.kind, data.sizes_known) == (list("abcde"), "landmarks", True)
    assert "a.fcsv, b.fcsv, d.mrk.json: RAS coordinates are converted to LPS." in data.notes


def test_slicer_tables_curves_and_units_are_parsed(read, save, tmp_path):
    assert_array_equal(read("t.csv", "label,r,a,s,defined\nF,1,2,3,1\nG,0,0,0,0\n")[0], [[-1, -2, 3], [nan] * 3])
    assert read("c/a.mrk.json", format_markups("LPS", {"position": [1, 2, 3]}, type="ClosedCurve")).kind == "closed"
    save("c/b.mrk.json", format_markups("LPS", {"position": [1, 2, 3]}, type="ClosedCurve", coordinateUnits="um"))
    with pytest.warns(ps.DataWarning, match="different units"):
        assert not ps.read(tmp_path / "c").sizes_known


@pytest.mark.parametrize(
    ("name", "text", "points"),
    [
        ("a.pts", "Version 1.0\r\n2\r\nS000  1e+000 2 3\r\nC000-001 4 5 6\r\n", [[1, 2, 3], [4, 5, 6]]),
        ("a.pts", "version: 1\nn_points:  2\n{\n1 2\n3 4\n}\n", [[1, 2], [3, 4]]),
        ("a.pts", "1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("a.particles", "1 2 3 \n-1 -1 -1 \n-4 5 6\n", [[1, 2, 3], [-1, -1, -1], [-4, 5, 6]]),
    ],
)
def test_point_lists_are_parsed(read, name, text, points):
    assert_array_equal(read(name, text).points, [points])


def test_9999_is_missing_code(read):
    with pytest.warns(ps.DataWarning, match="9999"):
        data = read("a.pts", "Version 1.0\n2\nS0 9999 9999 9999\nS1 9999 1 2\n")
    assert_array_equal(data[0], [[nan] * 3, [9999, 1, 2]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.nts", "1 2 4 0\n1 2 3 4\n5 6\n", "line 3.*6 values.*truncated"),
        ("a.nts", "1 1 4 0\n1 2 3 4\n5 6\n", "6 values"),
        ("a.nts", "3 2 2 0\n1 2 3\n", "line 1.*not the header"),
        ("a.nts", "1 1 4 0 dim=3\n1 2 3 4\n", "whole 3D points"),
        ("a.txt", MORPHOLOGIKA.partition("7 8")[0], "line 23.*truncated"),
        ("a.txt", MORPHOLOGIKA.replace("old male\n", ""), r"\[names\] covers 1"),
        ("a.txt", MORPHOLOGIKA.replace("y 1", "y 99999999999"), "counts more"),
        ("a.fcsv", format_fcsv("2", ("1,2,3", "")), "only RAS and LPS"),
        ("a.fcsv", format_fcsv("LPS", ("1,2,3", "")) + "p,1,2,3", "line 5.*truncated"),
        ("a.mrk.json", format_markups("LPS", {"position": [1, 2, 3]})[:-9], "truncated.*line 1"),
        ("a.mrk.json", format_markups("LPS", {"position": [1, 2]}), "not three numbers"),
        ("a.mrk.json", format_markups("LPS", {"position": [1, 2, 3], "positionStatus": "odd"}), "positionStatus"),
        ("a.pts", "Version 1.0\n3\nS0 1 2 3\n", "line 3.*truncated"),
        ("a.particles", "1 2 3\n4 5", "line 2"),
    ],
)
def test_invalid_file_raises_input_error(read, name, text, message):
    with pytest.raises(ps.InputError, match=f"{name}: .*{message}"):
        read(name, text)
