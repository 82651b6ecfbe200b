import pytest
from numpy.testing import assert_allclose, assert_array_equal

import preshape as ps


def test_nts_column_labels_give_order(read):
    assert_array_equal(read("a.nts", "1 1 4L 0\nx1 x2 y1 y2\n1 2 3 4\n")[0], [[1, 3], [2, 4]])


@pytest.mark.parametrize(
    "headings",
    ["dec,inc", "Declination (°),Inclination (°)", "dir_dec,dir_inc", "Dec_tc,Inc_tc", "trend,plunge", "D,I"],
)
def test_measured_direction_precedes_site_location(read, headings):
    data = read("a.csv", f"site,lat,lon,{headings}\na,41,12,90,0\nb,41,12,180,30\n")
    assert_allclose(data.points, [[[0, 1, 0]], [[-(0.75**0.5), 0, 0.5]]], atol=1e-15)
    assert (data.kind, list(data.covariates)) == ("directions", ["lat", "lon"])


def test_two_direction_pairs_are_rejected(read):
    with pytest.raises(ps.InputError, match="could each be the direction"):
        read("a.csv", "dec_g,inc_g,dec_s,inc_s\n1,2,3,4\n")


def test_replicate_column_separates_specimens(read):
    with pytest.warns(ps.DataWarning, match="several specimens"):
        data = read("a.csv", "id,replicate,x,y\na,1,0,0\na,1,1,1\na,2,0,2\na,2,1,3\n")
    assert_array_equal(data.points, [[[0, 0], [1, 1]], [[0, 2], [1, 3]]])
