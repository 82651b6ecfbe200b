import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import preshape as ps

TRIANGLE = "LM=3\n1.5 2\n3 4\n5 7\n"
POINTS = np.array([[1.5, 2], [3, 4], [5, 7]])


@pytest.mark.parametrize(
    "text",
    [
        TRIANGLE + "ID=a b",
        "\ufefflm = 3\r\n1,5\t2\r\n\r\n3 4\r\n5 7\r\nid=a b \r\n\x1a",
        "My fish\nLM=3,\n1.5,2\n3,4\n5,7\nID=a b,\n",
        "LM=3;\r1,5;2\r3;4\r5;7\rID=a b;\r",
        "ID=a b\nLM=3\n1.5 2 3 4\n5 7\n",
        "lm=3\ta b\n15E-001 2\n3 4\n5 7\nCOMMENT=LM=4\nand more\n",
        TRIANGLE + "IMAGE=C:\\fish\\a b.JPG\nSCALE=\n",
    ],
)
@pytest.mark.parametrize("name", ["a.TPS", "a.txt"])
def test_equivalent_records_parse_identically(read, name, text):
    data = read(name, text)
    assert_array_equal(data.points, [POINTS])
    assert (data.names, data.kind, data.sizes_known) == (["a b"], "landmarks", True)


@pytest.mark.parametrize("key", ["LM", "LM3"])
def test_3d_points_are_parsed(read, key):
    assert_array_equal(read("a.tps", f"{key}=2\n1 2 3\n4 5 6\n")[0], [[1, 2, 3], [4, 5, 6]])


def test_scale_is_applied_after_missing_codes(read):
    data = read("a.tps", "LM=4\n-1 -1\n2 4\n-1.0 -1.0\nNA 3\nCURVES=1\nPOINTS=2\n2 2\n-1 -1\nSCALE=0,5\n")
    assert_array_equal(data[0], [[nan, nan], [1, 2], [nan, nan], [nan, nan]])
    assert_array_equal(data.curves[0], [[[1, 1], [nan, nan]]])


@pytest.mark.parametrize("absent", ["", "SCALE=\n", "SCALE=0\n"])
def test_no_scale_is_applied_unless_all_have_one(read, save, tmp_path, absent):
    with pytest.warns(ps.DataWarning, match="1 of 2 specimens have no SCALE"):
        single_file = read("a.tps", f"{TRIANGLE}SCALE=2\n{TRIANGLE}{absent}")
    save("b/1.tps", f"{TRIANGLE}SCALE=2\n"), save("b/2.tps", TRIANGLE + absent)
    with pytest.warns(ps.DataWarning, match="1 of 2 specimens have no SCALE"):
        separate_files = ps.read(tmp_path / "b")
    for data in (single_file, separate_files):
        assert_array_equal(data.points, [POINTS, POINTS])
        assert not data.sizes_known


def test_negative_coordinates_are_not_missing(read):
    assert_array_equal(read("a.tps", "LM=3\n-1 2\n-3 -3\n4 -1\n")[0], [[-1, 2], [-3, -3], [4, -1]])
    with pytest.warns(ps.DataWarning, match=r"missing=\(\)"):
        assert_array_equal(read("a.tps", "LM=2\n-1 -1\n-3 2\n")[0], [[nan, nan], [-3, 2]])
    assert_array_equal(read("a.tps", "LM=2\n-1 -1\n-3 2\n", missing=())[0], [[-1, -1], [-3, 2]])


@pytest.mark.parametrize(("key", "kind"), [("CURVES", None), ("OUTLINES", "closed")])
def test_single_curve_without_landmarks_becomes_points(read, key, kind):
    data = read("a.tps", TRIANGLE.replace("LM=", f"LM=0\n{key}=1\nPOINTS="))
    assert_array_equal(data.points, [POINTS])
    assert (data.kind, data.curves) == (kind, None)


@pytest.mark.parametrize(("curves", "rows"), [("keep", [0, 1, 2]), ("append", [0, 1, 2, 2, 1]), ("only", [2, 1])])
def test_curves_option_selects_points(read, curves, rows):
    data = read("a.tps", TRIANGLE + "CURVES=2\nPOINTS=1\n5 7\nPOINTS=1\n3 4\n", curves=curves)
    assert_array_equal(data[0], POINTS[rows])


def test_image_and_variables_keys_give_names_and_covariates(read):
    text = "".join(f"{TRIANGLE}IMAGE=d\\f{i}.jpg\nID=0\nVARIABLES=Sex={s},Mass={i},5\n" for i, s in enumerate("mf"))
    assert read("a.tps", text).names == ["0", "0"]
    data = read("a.tps", text, groups="sex", id_column="image")
    assert (data.names, list(data.groups)) == (["f0", "f1"], ["m", "f"])
    assert data.covariates.to_dict("list") == {"Mass": [0.5, 1.5]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TRIANGLE + "LM=3\n1 2\n3 4\n", r"a.tps: specimen 2: line 7: 2 points.*truncated"),
        (TRIANGLE + "LM=3\n1 2\n3 4\n5", "line 8: '5' should be 2 coordinates"),
        (TRIANGLE + "ID=a\nLM=3\n1 2\n3 4\n5 7", "line 9.*truncated"),
        (TRIANGLE + "8 9\nID=a\n", r"specimen 1 \(a\): line 5: 4 points"),
        (TRIANGLE + "ID=a\n1 2\n", "line 6.*LM= or POINTS= line is absent"),
        (TRIANGLE + "CURVES=2\nPOINTS=1\n1 2\n", "1 of its 2 curves"),
        (TRIANGLE + "SCALE=big\n", "line 5: SCALE=big"),
        (TRIANGLE + "SCALE=1\nSCALE=2\n", "second, different SCALE"),
        (TRIANGLE + "LM=1\n1 2 3\n", "has 3D points"),
        ("LM=3\n1 2 3\n4 5 6\n", "2 points end here"),
        ("LM=999999999999\n1 2\n", "declares 999999999999"),
        ("LM=1\n1_0 2\n", "line 2: '1_0' is not a number"),
        ("LM=1\n1e999 2\n", "not a number"),
        ("LM=0\nID=a\n", "has no points"),
        ("1 2\n" + TRIANGLE, "before any LM="),
    ],
)
def test_invalid_file_raises_input_error(read, text, message):
    with pytest.raises(ps.InputError, match=message):
        read("a.tps", text)


def test_empty_record_keeps_its_index(read):
    with pytest.warns(ps.DataWarning, match="'a' have no points"):
        data = read("a.tps", "LM=0\nID=a\nLM3=1\n1 2 3\nID=b\n")
    assert [points.shape for points in data] == [(0, 3), (1, 3)]


def test_truncated_scale_warns(read):
    with pytest.warns(ps.DataWarning, match="may be truncated"):
        read("a.tps", f"{TRIANGLE}SCALE=0.0195\n{TRIANGLE}SCALE=0.01")


def test_non_utf8_text_requires_encoding(read):
    text = TRIANGLE + "ID=Müller\n"
    with pytest.raises(ps.InputError, match="encoding='cp1252'"):
        read("a.tps", text.encode("cp1252"))
    for encoding in ("cp1252", "utf-16"):
        assert read("a.tps", text.encode(encoding), encoding=encoding).names == ["Müller"]
