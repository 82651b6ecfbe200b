import numpy as np
import openpyxl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import preshape as ps


def test_sheets_with_one_layout_are_concatenated(tmp_path):
    sheets = {
        "notes": [["Digitized in May"], ["=1+1"]],
        "sites": [["id", "lat", "lon"], ["a", 41, 12]],
        "males": [["id", "x", "y"], ["a", 0, 1], ["a", 2, 3]],
        "females": [["id", "x", "y"], ["b", 4, 5], ["b", 6, 7]],
        "plots": [["id", "x", "y"], ["a", 40, 50], ["b", 60, 70]],
    }
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.warns(ps.DataWarning, match="'notes', 'sites', 'plots' are not read"):
        data = ps.read(tmp_path / "a.xlsx", groups="sheet")
    assert_array_equal(data.points, np.arange(8).reshape(2, 2, 2))
    assert (data.names, list(data.groups)) == (["a", "b"], ["males", "females"])


def test_repeated_specimens_require_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    for title in ("first", "second"):
        sheet = workbook.create_sheet(title)
        for row in (["Skulls"], [], ["id", "x1", "y1", "x2", "y2"], [title, 0.1, 2, 3, 4], [12, 5, 6, None, None]):
            sheet.append(row)
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(ps.InputError, match="both have specimen '12'; pass sheet="):
        ps.read(tmp_path / "a.xlsx")
    assert_array_equal(ps.read(tmp_path / "a.xlsx", sheet="first").points, [[[0.1, 2], [3, 4]], [[5, 6], [nan, nan]]])
    assert ps.read(tmp_path / "a.xlsx", sheet=["first", "second"]).names == ["first", "12", "second", "12"]
    assert ps.read(tmp_path / "a.xlsx", sheet="second").names == ["second", "12"]
    with pytest.raises(ps.InputError, match="no sheet 'third'"):
        ps.read(tmp_path / "a.xlsx", sheet="third")
