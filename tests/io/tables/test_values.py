import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

import preshape as ps

pytestmark = pytest.mark.usefixtures("ignore_data_warnings")
TPS = "".join(f"LM=1\n{index} 2\nID={index}\n" for index in range(1, 5))


@pytest.fixture
def ignore_data_warnings(recwarn):
    """Records the warnings that would otherwise fail a test."""


@pytest.fixture
def read_column(read, save):
    def read_column(cells, heading="value", **options):
        rows = "".join(f"{index};{cell}\n" for index, cell in enumerate(cells, 1))
        data = read("a.tps", TPS, table=save("t.csv", f"specimen;{heading}\n{rows}"), **options)
        return list(data.groups if heading == "group" else data.covariates[heading])

    return read_column


@pytest.mark.parametrize("counter", ["", "X", "Unnamed: 0", "No.", "#", "row", "index", "...1", "id"])
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize(("heading", "template"), [("specimen", "00{}"), ("specimen", "{}.0"), ("name", "{}.jpg")])
def test_join_ignores_row_numbers(read, save, counter, start, heading, template):
    rows = "".join(f"{row},{template.format(i)},{i * 1.5}\n" for row, i in enumerate([3, 4, 1, 2], start))
    data = read("a.tps", TPS, table=save("t.csv", f"{counter},{heading},mass\n{rows}"))
    assert list(data.covariates["mass"]) == [1.5, 3, 4.5, 6]


def test_join_prefers_any_matching_column_to_row_numbers(read):
    table = pd.DataFrame({"voucher": [3, 4, 1, 2], "mass": [4.5, 6, 1.5, 3]}, index=[1, 2, 3, 4])
    assert list(read("a.tps", TPS, table=table).covariates["mass"]) == [1.5, 3, 4.5, 6]
    assert list(read("a.tps", TPS, table=table[["mass"]]).covariates["mass"]) == [4.5, 6, 1.5, 3]


@pytest.mark.parametrize(
    ("table", "id_column"),
    [(",specimen\n1,c\n2,d\n3,a\n4,b\n", "column 1"), ("fish,rank\n1,2\n2,1\n3,4\n4,3\n", "fish")],
)
def test_ambiguous_join_requires_id_column(read, save, table, id_column):
    with pytest.raises(ps.InputError, match="id_column="):
        read("a.tps", TPS, table=save("t.csv", table))
    assert read("a.tps", TPS, table=save("t.csv", table), id_column=id_column).covariates.iloc[0, 0] in ("c", 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("options", [{}, {"encoding": "cp1252"}])
def test_byte_order_mark_declares_encoding(read, encoding, options):
    assert read("a.txt", "\ufeffid\tx\ty\nCôte\t1\t2\nCôte\t3\t4\n".encode(encoding), **options).names == ["Côte"]


@pytest.mark.parametrize(("shapes", "table"), [("utf-8", "cp1252"), ("cp1252", "utf-8")])
@pytest.mark.parametrize("name", ["a", "é"])
def test_each_file_has_own_encoding(save, shapes, table, name):
    path = save("a.tps", f"LM=1\n1 2\nID={name}\nGROUP=Côte\n".encode(shapes))
    second = save("t.csv", f"id,site\n{name},Forêt\n".encode(table))
    for options in ({}, {"encoding": "cp1252"}):
        with pytest.raises(ps.InputError, match="encoding="):
            ps.read(path, table=second, **options)
    data = ps.read(path, table=second, encoding=shapes, table_encoding=table)
    assert (data.names, list(data.groups), list(data.covariates["site"])) == ([name], ["Côte"], ["Forêt"])


@pytest.mark.parametrize("name", ["a", "é"])
def test_encoding_applies_to_table(save, name):
    path = save("a.tps", f"LM=1\n1 2\nID={name}\n".encode("cp1252"))
    data = ps.read(path, table=save("t.csv", f"id,site\n{name},Forêt\n".encode("cp1252")), encoding="cp1252")
    assert list(data.covariates["site"]) == ["Forêt"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Male", "male", "male", "MALE "], ["male"] * 4),
        (["site A", "Site  A", "siteA", "site B"], ["site A"] * 3 + ["site B"]),
        (["m", "M", "F", "f"], ["m", "m", "F", "F"]),
        (["AA", "Aa", "aa", "AA"], None),
        (["AaBb", "AABB", "aabb", "A/a"], None),
        (["+", "-", "+", "-"], None),
        (["none", "low", "high", "none"], None),
    ],
)
@pytest.mark.parametrize("heading", ["group", "value"])
def test_level_spellings_are_merged(read_column, heading, cells, expected):
    assert read_column(cells, heading) == (expected or cells)


def test_short_codes_that_differ_in_case_need_text_columns(read_column):
    teeth = ["M1", "m1", "P4", "p4"]
    with pytest.raises(ps.InputError, match=r"specimen '2'.*text_columns='group'"):
        read_column(teeth, "group")
    assert read_column(teeth, "group", text_columns="group") == teeth


@pytest.mark.parametrize("marker", ["NA", "n/a", "N.A.", "?", "-", ".", "#N/A", "NULL", "nan", "unknown", "-999"])
def test_missing_markers_are_not_levels(read_column, marker):
    cells = ["oak", marker, "ash", "ash"]
    assert list(pd.isna(read_column(cells))) == [False, True, False, False]
    assert_array_equal(read_column(["1.5", marker, "2", "3"]), [1.5, nan, 2, 3])
    with pytest.raises(ps.InputError, match=r"'2' have no group.*text_columns"):
        read_column(cells, "group")
    assert read_column(cells, "group", text_columns=["group"]) == cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5%", "12,5 %", "", "100%"], [5, 12.5, nan, 100]),
        (["5 mm", "6mm", "7", "8.5 mm"], [5, 6, 7, 8.5]),
        (["1.250", "1.000.000", "3", "4"], [1250, 1e6, 3, 4]),
        (["1 250,5", "2", "3", "4"], [1250.5, 2, 3, 4]),
        (["31", "9999", "45", "-99"], [31, nan, 45, nan]),
        (["950", "999", "1020", "870"], [950, 999, 1020, 870]),
        (["1970-01-02", "1970-02-01 12:00:00", "?", "1971/01/01"], [1, 31.5, nan, 365]),
        (["02/01/1970", "13/01/1970", "01.02.1970", "1-1-71"], [1, 12, 31, 365]),
        (["1/2/1970", "1/13/1970", "2/1/1970", "1/1/1971 6:00 PM"], [1, 12, 31, 365.75]),
        (["2 Jan 1970", "January 13, 1970", "1-Feb-70", "Jan 1971"], [1, 12, 31, 365]),
    ],
)
def test_covariates_become_numbers(read_column, cells, expected):
    assert_allclose(read_column(cells), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/1970"] * 4, "date_order="),
        (["13/01/1970", "01/13/1970", "", ""], "not a date"),
        (["1", "2", "about 3", "4"], "specimen '3': 'about 3' is not a number"),
        (["5%", "0.1", "7%", "8%"], "different units"),
        (["1.250", "980", "1.100", "875"], "decimal="),
    ],
)
def test_ambiguous_covariates_are_rejected(read_column, cells, message):
    with pytest.raises(ps.InputError, match=f"t.csv: column 'value'.*{message}"):
        read_column(cells)
    assert read_column(cells, text_columns="value")[0] == cells[0]


def test_date_heading_identifies_compact_dates(read_column):
    assert read_column(["19700102", "19700201", "1970-03", "1971-01"], "date") == [1, 31, 59, 365]


def test_hierarchical_codes_are_factors(read_column):
    assert read_column(["1.1.1", "1.1.2", "1.2.1", "2.1.1"]) == ["1.1.1", "1.1.2", "1.2.1", "2.1.1"]


def test_spellings_vary_within_specimen(read):
    data = read("a.csv", "id,group,site,point,x,y\na,male,East,1,0,0\na,Male,east,2,1,1\na,male,n/a,3,1,2\n")
    assert (list(data.groups), list(data.covariates["site"])) == (["male"], ["East"])


def test_date_order_resolves_dates(read_column):
    assert [read_column(["01/02/1970"] * 4, date_order=order)[0] for order in ("dmy", "mdy")] == [31, 1]


def test_thousands_dots_are_resolved_or_rejected(read):
    text = "x;y;mass\n735;1.050;2\n980;1.365;2\n"
    with pytest.raises(ps.InputError, match=r"dot in '1\.050'.*decimal="):
        read("a.csv", text)
    with pytest.raises(ps.InputError, match="decimal="):
        read("a.csv", "x;y\n1.050;1.365\n")
    assert read("a.csv", "x,y\n1.050,1.365\n")[0].tolist() == [[1.05, 1.365]]
    for data in (read("a.csv", text, decimal=","), read("a.csv", text.replace(";2", ";2,5"))):
        assert_array_equal(data[0], [[735, 1050], [980, 1365]])


def test_decimal_option_keeps_typed_numbers(read, tmp_path):
    table = pd.DataFrame({"specimen": [1, 2, 3, 4], "mass": [1.234, 2.125, 3.375, 400]})
    table.to_excel(tmp_path / "t.xlsx", index=False)
    table.to_csv(tmp_path / "t.csv", index=False)
    for source in (table, tmp_path / "t.xlsx", tmp_path / "t.csv"):
        assert_array_equal(read("a.tps", TPS, table=source, decimal=",").covariates["mass"], table["mass"])
    pd.DataFrame({"x": [1.234, "2,5"], "y": [3.125, 4], "mass": 1.125}).to_excel(tmp_path / "a.xlsx", index=False)
    data = ps.read(tmp_path / "a.xlsx", decimal=",")
    assert (data[0].tolist(), data.covariates["mass"][0]) == ([[1.234, 3.125], [2.5, 4]], 1.125)


def test_formula_without_cached_value_is_rejected(read, tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "x", "y"], *([index, 1, "=1+1" if index == 2 else 2] for index in range(1, 5))):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ps.InputError, match="cell C3 has a formula"):
        ps.read(tmp_path / "a.xlsx")
    with pytest.raises(ps.InputError, match="cell C3 has a formula"):
        read("a.tps", TPS, table=tmp_path / "a.xlsx")


def test_minus_one_is_missing_among_pixel_coordinates(read):
    assert np.isnan(read("a.csv", "x,y\n-1,-1\n120,200\n150,210\n")[0][0]).all()
