import json

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import preshape as ps
from preshape.io.dataset import reorder_points

LABELS = ["nasion", "bregma", "lambda", "basion"]
POINTS = np.array([[0.5, 1, 2], [3, 4.5, 5], [6, 7, 9.5], [2, 8, 1.5]])


def build_dataset(labels):
    return ps.Dataset([POINTS[: len(labels)]], ["a"], point_labels=labels)


def test_reorder_points_matches_labels():
    data = reorder_points(build_dataset(["Bregma", "nasion ", "basion", "lambda"])[:1], LABELS)
    assert_array_equal(data[0], POINTS[[1, 0, 3, 2]])
    assert data.point_labels == LABELS
    assert reorder_points(data, None) is data
    assert_array_equal(reorder_points(ps.Dataset([POINTS], ["a"]), LABELS)[0], POINTS)


def test_reorder_points_accepts_subset_and_superset():
    assert_array_equal(reorder_points(build_dataset(LABELS[1:]), LABELS)[0], [[nan] * 3, *POINTS[:3]])
    assert_array_equal(reorder_points(build_dataset(LABELS), LABELS[1:])[0], POINTS[1:])


@pytest.mark.parametrize("labels", [[*LABELS[:3], "basoin"], list("abcd"), LABELS[:2]])
def test_reorder_points_rejects_other_labels(labels):
    with pytest.raises(ps.InputError, match="'basion' are absent"):
        reorder_points(build_dataset(labels), LABELS)


def format_rows(template, labels, points):
    return "".join(template.format(label, *point) + "\n" for label, point in zip(labels, points, strict=True))


def format_markups(labels, points):
    control_points = [{"label": a, "position": b} for a, b in zip(labels, points.tolist(), strict=True)]
    return json.dumps({"markups": [{"controlPoints": control_points}]})


FORMATTERS = {
    "fcsv": lambda *a: "# CoordinateSystem = LPS\n# columns = label,x,y,z\n" + format_rows("{},{},{},{}", *a),
    "mrk.json": format_markups,
    "pts": lambda *a: f"Version 1.0\n{len(a[0])}\n" + format_rows("{} {} {} {}", *a),
    "nts": lambda *a: f"1 {len(a[0])}B 3 0 dim=3\n" + format_rows("{} {} {} {}", *a),
    "slicer.csv": lambda *a: "label,l,p,s\n" + format_rows("{},{},{},{}", *a),
    "long.csv": lambda *a: "landmark,x,y,z\n" + format_rows("{},{},{},{}", *a),
    "named.csv": lambda *a: "name,x,y,z\n" + format_rows("{},{},{},{}", *a),
    "wide.csv": lambda labels, points: (
        ",".join(f"{label}_{axis}" for label in labels for axis in "xyz") + "\n" + ",".join(map(str, points.ravel()))
    ),
    "txt": lambda *a: (
        "<shapes type=list>\n<landmarks type=matrix rownames=TRUE >\n"
        + format_rows("{}\t{}\t{}\t{}", *a)
        + "</landmarks>\n</shapes>\n"
    ),
}


@pytest.fixture
def read_specimens(save, tmp_path):
    """Reads a directory whose first specimen has `labels` on the given `rows` of POINTS."""

    def read_specimens(suffix, labels, rows, usual_labels=LABELS, **options):
        save(f"a.{suffix}", FORMATTERS[suffix](labels, POINTS[rows]))
        for name in "bc":
            save(f"{name}.{suffix}", FORMATTERS[suffix](usual_labels, POINTS))
        return ps.read(tmp_path, **options)

    return read_specimens


@pytest.mark.parametrize("suffix", FORMATTERS)
def test_files_are_matched_by_label(read_specimens, suffix):
    data = read_specimens(suffix, ["Bregma", "nasion", "basion", "lambda"], [1, 0, 3, 2])
    assert_array_equal(data.points, [POINTS] * 3)
    assert data.point_labels == LABELS
    with pytest.warns(ps.DataWarning, match="count as missing"):
        assert_array_equal(read_specimens(suffix, LABELS[1:], [1, 2, 3])[0], [[nan] * 3, *POINTS[1:]])


@pytest.mark.parametrize("suffix", FORMATTERS)
def test_mistyped_label_is_rejected(read_specimens, suffix):
    arguments = suffix, [*LABELS[:3], "basoin"], [0, 1, 2, 3]
    with pytest.raises(ps.InputError, match=r"'basoin' where others have 'basion'.*match_points"):
        read_specimens(*arguments)
    assert_array_equal(read_specimens(*arguments, match_points="position").points, [POINTS] * 3)


@pytest.mark.parametrize(("suffix", "template"), [("pts", "S00{}"), ("fcsv", "{}"), ("mrk.json", "LM-{}")])
def test_numbered_labels_order_points(read_specimens, suffix, template):
    labels = [template.format(number) for number in range(1, 5)]
    data = read_specimens(suffix, labels[::-1], [3, 2, 1, 0], labels)
    assert_array_equal(data.points, [POINTS] * 3)
    assert data.point_labels is None


def test_automatic_slicer_labels_match_by_position(read_specimens):
    usual = ["F-1", "F-2", "F-3", "F-4"]
    data = read_specimens("fcsv", ["a-1", "a-5", "a-3", "a-4"], [0, 1, 2, 3], usual)
    assert_array_equal(data.points, [POINTS] * 3)
    assert data.point_labels is None
    with pytest.raises(ps.InputError, match="different orders"):
        read_specimens("fcsv", usual[::-1], [3, 2, 1, 0], usual)
    assert_array_equal(read_specimens("fcsv", usual[::-1], [3, 2, 1, 0], usual, match_points="label")[0], POINTS)


@pytest.mark.parametrize("heading", ["point", "label", "structure"])
def test_long_table_is_matched_by_label(read, heading):
    rows = format_rows("a,{},{},{},{}", LABELS, POINTS) + format_rows("b,{},{},{},{}", LABELS[::-1], POINTS[::-1])
    data = read("a.csv", f"specimen,{heading},x,y,z\n{rows}")
    assert_array_equal(data.points, [POINTS] * 2)
    assert data.point_labels == LABELS


def test_names_override_row_numbers_in_long_table(read):
    labels = [[f"{number},{label}" for number, label in enumerate(order)] for order in (LABELS, LABELS[::-1])]
    rows = format_rows("a,{},{},{},{}", labels[0], POINTS) + format_rows("b,{},{},{},{}", labels[1], POINTS[::-1])
    assert_array_equal(read("a.csv", f"specimen,point,label,x,y,z\n{rows}").points, [POINTS] * 2)


def test_label_column_constant_within_specimen_is_covariate(read):
    data = read("a.csv", "id,point,label,x,y\na,1,p,0,0\nb,1,q,0,1\na,2,p,1,0\nb,2,q,1,1\n")
    assert (data.point_labels, list(data.covariates["label"])) == (None, ["p", "q"])


def format_numbered_table(shapes):
    rows = (format_rows(f"s{i},{{}},{{}},{{}}", range(1, len(shape) + 1), shape) for i, shape in enumerate(shapes))
    return "specimen,point,x,y\n" + "".join(rows)


def test_absent_last_number_is_missing_in_landmarks_only(read):
    landmarks = np.random.default_rng(0).normal(size=(8, 2))
    with pytest.warns(ps.DataWarning, match="missing in s2"):
        data = read("a.csv", format_numbered_table([landmarks, landmarks, landmarks[:7]]))
    assert_array_equal(data[2], [*landmarks[:7], [nan, nan]])
    outline = np.exp(1j * np.linspace(0, 6, 40)).view(float).reshape(-1, 2)
    for shape, short in ((outline, outline[:-1]), (landmarks, landmarks[1:])):
        with pytest.warns(ps.DataWarning, match="usual number"):
            assert_array_equal(read("a.csv", format_numbered_table([shape, shape, short]))[2], short)


def test_mistyped_number_is_rejected(read):
    with pytest.raises(ps.InputError, match="'s1' has a point labeled '33'"):
        read("a.csv", format_numbered_table([POINTS[:, :2]] * 3).replace("s1,3,", "s1,33,"))
