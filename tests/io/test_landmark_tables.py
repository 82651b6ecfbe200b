import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import preshape as ps

POINTS = np.random.default_rng(0).normal(size=(3, 5, 2))


@pytest.fixture
def path(tmp_path):
    ps.write(tmp_path / "shapes.csv", ps.Dataset(list(POINTS), ["A a", "b", "c"], point_labels=list("vwxyz")))
    return tmp_path / "shapes.csv"


@pytest.mark.parametrize(
    "text",
    [
        "before,slide,after\n1,2,3\n2,3,4\n",
        "1 2 3\r\n\r\n2 3 4",
        "\ufeffTail sliders\nSlide;After;Before\n2;3;1\n3;4;2\n",
        '"","before","slide","after"\n"1",1,2,3\n"2",2,3,4\n',
        "1 2 3 0\n1 2 3\n2 3 4\n",
        "before,slide,after,note\n1,2,3,checked\n2,3,4,\n",
        "v,w,x\nw,x,y\n",
    ],
)
def test_slider_files_count_from_one(path, text):
    path.with_name("sliders.txt").write_text(text, "utf-8")
    assert_array_equal(ps.read(path, sliders=path.with_name("sliders.txt")).sliders, [[0, 1, 2], [1, 2, 3]])


def test_workbooks_single_columns_and_arrays(path):
    pd.DataFrame({"first": [1], "second": [5]}).to_excel(path.with_name("links.xlsx"), index=False)
    path.with_name("surface.csv").write_text("landmark\n2\n4\n")
    data = ps.read(
        path, links=path.with_name("links.xlsx"), surface_sliders=path.with_name("surface.csv"), landmark_pairs=[[0, 2]]
    )
    assert (data.links.tolist(), data.surface_sliders.tolist(), data[:2].landmark_pairs.tolist()) == (
        [[0, 4]],
        [[1], [3]],
        [[0, 2]],
    )


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("sliders", "0,1,2\n4,5,6\n", r"table.csv: sliders has 0, 6, first in row 1, but the landmarks are 1 to 5"),
        ("sliders", "1,2,3\n4,2,5\n", "lists the landmarks 2 more than once"),
        ("sliders", "1,2\n2,3\n", "3 columns"),
        ("landmark_pairs", "1,2\n2,3\n", "lists the landmarks 2 more than once"),
        ("links", "1,2\n3,3\n", "row 2 of links repeats a landmark"),
        ("links", "first,second\n#REF!,2\n3,4\n4,5\n", "line 2: '#REF! 2' is not a row of landmarks"),
        ("links", "1,2\n3,q\n4,5\n", "line 2: '3 q' is not a row of landmarks"),
    ],
)
def test_invalid_table_raises(path, option, text, message):
    path.with_name("table.csv").write_text(text)
    with pytest.raises(ps.InputError, match=message):
        ps.read(path, **{option: path.with_name("table.csv")})


def test_array_index_out_of_range_raises():
    with pytest.raises(ps.InputError, match=r"sliders has 5, .* landmarks are 0 to 4"):
        ps.Dataset(list(POINTS), list("abc"), sliders=[[3, 4, 5]])


def test_tps_curves_become_sliders(tmp_path):
    record = "LM=2\n0 0\n9 0\nCURVES=2\nPOINTS=3\n1 1\n2 2\n3 2\nPOINTS=4\n5 2\n6 2\n7 1\n8 1\nID={}\n"
    (tmp_path / "curves.tps").write_text(record.format("a") + record.format("b"))
    data = ps.read(tmp_path / "curves.tps", sliders="curves")
    assert len(data[0]) == 9 and data.sliders.tolist() == [[2, 3, 4], [5, 6, 7], [6, 7, 8]]


@pytest.mark.parametrize(
    "text",
    [
        "((A_a:1,b:1):2,c:3);",
        "[&R] (c:3,('a a':1,B:1)0.9:2):7\r\n",
        "#NEXUS\nbegin trees;\ntranslate 1 A_a, 2 b, 3 c;\ntree one = ((1:1,2:1):2,3:3);\nend;\n",
    ],
)
def test_tree_gives_shared_path_lengths(path, text):
    path.with_name("tree.txt").write_text(text)
    data = ps.read(path, tree=path.with_name("tree.txt"))
    tips = data.tree.find_tips(data.names)
    assert_array_equal(data.tree.compute_covariance(tips)[tips], [[3, 2, 0], [2, 3, 0], [0, 0, 3]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("((A_a:1,b:1):2,d:3);", "no specimen for the tips 'd' and no tip for 'c'"),
        ("((A_a,b),c);", "missing or negative length"),
        ("((A_a:1,b:1):2,c:3", "not valid Newick"),
        ("((A_a:1,b:1):2,c:3);((A_a:1,c:1):2,b:3);", "there are 2 trees"),
    ],
)
def test_invalid_tree_raises(path, text, message):
    with pytest.raises(ps.InputError, match=message):
        ps.read(path, tree=text)
