import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

import preshape as ps

POINTS = np.array([[[1.5, 2], [3, 4], [5, 7]], [[1200.5, 1], [2, -3], [4, 6]]])
LONG = (
    "specimen,group,point,x,y\nb é,m,1,1.5,2\nb é,m,2,3,4\nb é,m,3,5,7\n007,f,1,1200.5,1\n007,f,2,2,-3\n007,f,3,4,6\n"
)
HEADER, *ROWS = LONG.splitlines(keepends=True)


def format_wide_table(header):
    return f"ID,Group,{header}\nb é,m,1.5,2,3,4,5,7\n007,f,1200.5,1,2,-3,4,6\n"


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        "\ufeff" + LONG.replace("\n", "\r\n"),
        "sep=;\n" + LONG.replace(",", ";").replace(".", ","),
        LONG.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        LONG.replace("1200.5", '"1,200.5"'),
        LONG.replace(",", "\t").replace("\n", "\t\r"),
        LONG.replace(",", ", "),
        LONG.replace("b é", '"b é"').replace(",", "  "),
        LONG.replace("é", "e\u0301", 1).replace(" ", "\xa0", 1).replace("-", "\u2212"),
        "Skulls, second season,,,\n,,,,\n" + LONG.replace("\n007", "\n\n007"),
        "Specimen ID,GROUP,Landmark,X (mm),Y (mm)\n" + "".join(ROWS),
        HEADER + "-,-,-,mm,(mm)\n" + "".join(ROWS),
        HEADER + "".join(ROWS[:3]) + HEADER + "".join(ROWS[3:]),
        HEADER + "".join(ROWS[i] for i in (2, 5, 0, 3, 1, 4)),
        HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
        "X," + HEADER + "".join(f"{i},{row}" for i, row in enumerate(ROWS)),
        "y,x,shape,group\n2,1.5,b é,m\n4,3,b é,m\n7,5,b é,m\n1,1200.5,007,f\n-3,2,007,f\n6,4,007,f\n",
        format_wide_table("x1,y1,x2,y2,x3,y3"),
        format_wide_table("1.X,1.Y,2.X,2.Y,3.X,3.Y"),
        format_wide_table("nose_x,nose_y,eye_x,eye_y,tail_x,tail_y"),
        format_wide_table("x,y,x,y,x,y"),
        format_wide_table("X,Y,X.1,Y.1,X.2,Y.2"),
        "id,group,x1,x10,x2,y1,y10,y2\nb é,m,1.5,5,3,2,7,4\n007,f,1200.5,4,2,1,6,-3\n",
    ],
)
def test_equivalent_tables_parse_identically(read, text):
    data = read("a.csv", text)
    assert_array_equal(data.points, POINTS)
    assert (data.names, list(data.groups), data.kind) == (["b é", "007"], ["m", "f"], None)


@pytest.mark.parametrize("dims", [2, 3])
def test_morphoj_dimension_is_inferred(save, dims):
    rng = np.random.default_rng(0)
    raw = rng.normal(size=(24 // dims, dims)).cumsum(axis=0) + rng.normal(0, 5, size=(9, 1, dims))

    def save_export(prefix, shapes):
        frame = pd.DataFrame(shapes.reshape(9, -1), columns=[f"{prefix}{i + 1}" for i in range(24)])
        return save("a.txt", frame.assign(**{"Centroid Size": 2.5}).to_csv(sep="\t", index_label="Id"))

    centered = raw - raw.mean(axis=1, keepdims=True)
    data = ps.read(save_export("ProcCoord", centered))
    assert_array_equal(data.points, centered)
    assert list(data.covariates) == ["Centroid Size"]
    assert_array_equal(ps.read(save_export("RawCoord", raw)).points, raw)


def test_headerless_tables_are_parsed(read):
    shape = np.arange(8).reshape(4, 2) + np.array([0.5, 20.5])
    row = "\t".join(map(str, shape.ravel()))
    data = read("a.txt", f"fly 1\t{row}\t\nfly 2\t{row}\t\n", dims=2)
    assert_array_equal(data.points, [shape, shape])
    assert data.names == ["fly 1", "fly 2"]
    with pytest.warns(ps.DataWarning, match="columns 2 to 9"):
        assert_array_equal(read("a.txt", f"17\t{row}\n12\t{row}\n").points, [shape, shape])
    with pytest.warns(ps.DataWarning, match="only numbers the columns"):
        assert_array_equal(read("a.txt", "\t".join("01234567") + f"\n{row}\n", dims=2).points, [shape])
    assert_array_equal(read("a.txt", "1.5 2\n3 4\n5 7\n").points, POINTS[:1])


def test_columns_constant_within_specimen_become_covariates(read):
    data = read(
        "a.csv", "id,point,x,y,mass,code,error\na,1,0,0,2.5,01,1\na,2,1,1,,01,2\nb,1,0,0,NA,02,1\nb,2,1,1,NA,02,1\n"
    )
    pd.testing.assert_frame_equal(data.covariates, pd.DataFrame({"mass": [2.5, nan], "code": ["01", "02"]}))
    assert "'error' varies" in data.notes[0]


def test_absent_row_is_missing_landmark_unless_trailing(read):
    with pytest.warns(ps.DataWarning, match="missing in 007"):
        assert_array_equal(read("a.csv", LONG.replace(ROWS[4], ""))[1], [[1200.5, 1], [nan, nan], [4, 6]])
    assert [len(points) for points in read("a.csv", LONG.replace(ROWS[5], ""))] == [3, 2]


def test_repeated_id_starts_new_specimen(read):
    with pytest.warns(ps.DataWarning, match="several specimens"):
        data = read("a.csv", LONG.replace("007,f", "b é,m"))
    assert_array_equal(data.points, POINTS)
    assert data.names == ["b é", "b é"]


def test_inferred_id_column_warns(read):
    text = LONG.replace("specimen", "voucher")
    with pytest.warns(ps.DataWarning, match="'voucher' is taken"):
        assert read("a.csv", text).names == ["b é", "007"]
    assert read("a.csv", text, id_column="Voucher").names == ["b é", "007"]


def test_uniquely_named_rows_are_one_specimen_unless_directions(read):
    assert_array_equal(read("a.csv", "name,x,y\nnose,1.5,2\neye,3,4\ntail,5,7\n").points, POINTS[:1])
    assert read("a.csv", "name,x,y,z\na,1,0,0\nb,0,0.6,0.8\n").names == ["a", "b"]


def test_row_counter_is_not_id_column(read):
    text = "id," + HEADER.replace("specimen", "voucher") + "".join(f"{i},{row}" for i, row in enumerate(ROWS))
    with pytest.warns(ps.DataWarning, match="'voucher' is taken"):
        assert_array_equal(read("a.csv", text).points, POINTS)


def test_named_point_among_numbered_points_warns(read):
    with pytest.warns(ps.DataWarning, match="tip_x count as landmarks"):
        assert read("a.csv", format_wide_table("p1_x,p1_y,p2_x,p2_y,tip_x,tip_y")).point_labels == ["p1", "p2", "tip"]


def test_centroid_columns_are_covariates(read):
    data = read("a.csv", format_wide_table("p1_x,p1_y,p2_x,p2_y,centroid_x,centroid_y"))
    assert_array_equal(data.points, POINTS[:, :2])
    assert list(data.covariates) == ["centroid_x", "centroid_y"]


def test_heading_with_axis_initial_is_covariate(read):
    data = read("a.csv", "year1,zone2,x1,y1,x2,y2\n5,6,1,2,3,4\n")
    assert (data[0].tolist(), list(data.covariates)) == ([[1, 2], [3, 4]], ["year1", "zone2"])


def test_latitude_and_longitude_become_directions(read):
    data = read("a.csv", "Name,Longitude,Latitude\na,90,0\nb,180,30\n")
    assert_allclose(data.points, [[[0, 1, 0]], [[-(0.75**0.5), 0, 0.5]]], atol=1e-15)
    assert data.kind == "directions"


def test_ambiguous_comma_requires_decimal(read):
    text = "x\ty\n1,234\t5\n6\t7\n"
    with pytest.raises(ps.InputError, match="decimals or thousands"):
        read("a.tsv", text)
    assert [read("a.tsv", text, decimal=mark)[0][0, 0] for mark in ",."] == [1.234, 1234]
    with pytest.warns(ps.DataWarning, match="1,234 is read as a decimal mark"):
        assert read("a.tsv", "x\ty\n1,234\t5,678\n")[0][0, 0] == 1.234


def test_minus_one_requires_missing_option(read):
    with pytest.warns(ps.DataWarning, match="missing=-1"):
        assert_array_equal(read("a.csv", "x,y\n-1,-1\n1,2\n")[0], [[-1, -1], [1, 2]])
    assert_array_equal(read("a.csv", "x,y\n-1,-1\n1,2\n", missing=-1)[0], [[nan, nan], [1, 2]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG[:-3], "line 7.*truncated"),
        (LONG.replace("1.5", "1,5"), "line 2: 6 cells, not 5"),
        (LONG.replace("-3", "#REF!"), "line 6, y: '#REF!' is not a number"),
        (LONG.replace("007,f,2", ",f,2"), "line 6.*'specimen' is empty"),
        (LONG.replace("007,f,3", "007,f,2"), "line 7.*already, on line 6"),
        (LONG.replace("007,f,3", "007,m,3"), "line 7.*changes its group"),
        (LONG.replace("007,f", "007,"), "'007' have no group"),
        (format_wide_table("x1,y1,x2,y2,x3,size"), "'x3' has no y"),
        (format_wide_table("x1,y1,x2,y2,x3,y3") + "Total,,1,1,1,1,1,1\n", "line 4.*total"),
        (format_wide_table("a,b,c,d,e,f"), "no coordinates are found"),
        ('x,y,id\n1,2,"a\n3,4,a\n5,6,a\n', "never closed"),
        ("id,x,y\na,1,2\nb,1,2\na,3,4\nb,3,4\n", "line 2.*separated"),
        ("1,0.5,2\n1,1.5,3\n2,0.5,2\n2,1.5,3\n", "no header"),
        ("17,0.5,2\n17,1.5,3\n40,0.5,2\n40,1.5,3\n", "no header"),
        ("lat,lon\n120,30\n", "line 2: lat 120"),
        (HEADER, "no rows"),
        pytest.param("x,y" + "," * 10_000 + "\n1,2" * 10_000, "limit of 50,000,000 cells", id="padded"),
        ("x_px,y_px,x_mm,y_mm\n1,2,3,4\n", "could each be the coordinates"),
    ],
)
def test_invalid_file_raises_input_error(read, text, message):
    with pytest.raises(ps.InputError, match=f"a.csv: .*{message}"):
        read("a.csv", text)
