"""Round trips are exact, and a corrupted file either parses or raises InputError."""

import json
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

import preshape as ps
from preshape.io import write_mesh

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
coordinates = st.floats(-1e30, 1e30)
labels = st.text("ab 01=+-@'\",;#é<\\", min_size=1, max_size=6).map(lambda text: text.strip(" ,;")).filter(bool)


def format_lines(rows, separator=" ", prefix=""):
    return "".join(prefix + separator.join(map(repr, row)) + "\n" for row in np.asarray(rows).tolist())


def flatten_shapes(shapes):
    return shapes.reshape(len(shapes), -1)


def format_wide_header(shapes):
    return ",".join(f"{axis}{i + 1}" for i in range(shapes.shape[1]) for axis in "xyz")


SINGLE_SPECIMEN_FORMATTERS = {
    "a.pts": lambda s: f"Version 1.0\n{len(s[0])}\n" + format_lines(s[0], prefix="S "),
    "a.particles": lambda s: format_lines(s[0]),
    "a.fcsv": lambda s: "# CoordinateSystem = LPS\n# columns = id,x,y,z\n" + format_lines(s[0], ",", "p,"),
    "a.mrk.json": lambda s: json.dumps({"markups": [{"controlPoints": [{"position": p} for p in s[0].tolist()]}]}),
}
FORMATTERS = SINGLE_SPECIMEN_FORMATTERS | {
    "a.tps": lambda s: "".join(f"LM3={len(p)}\n{format_lines(p)}CURVES=1\nPOINTS=1\n1 2 3\nID=a\nSCALE=1\n" for p in s),
    "a.nts": lambda s: f"1 {len(s)}L {s[0].size} 0 dim=3\n{'a ' * len(s)}\n{format_lines(flatten_shapes(s))}",
    "morphologika.txt": lambda s: (
        f"[individuals]\n{len(s)}\n[landmarks]\n{len(s[0])}\n[dimensions]\n3\n[groups]\ng {len(s)}\n"
        f"[rawpoints]\n{format_lines(np.concatenate(s))}"
    ),
    "wide.csv": lambda s: f"id,{format_wide_header(s)}\n" + format_lines(flatten_shapes(s), ",", "a,"),
    "bare.txt": lambda s: format_lines(flatten_shapes(s), "\t", "a\t"),
    "long.csv": lambda s: (
        "id;group;point;x;y;z\n"
        + "".join(format_lines([p], ";", f"s{i};g;{j};") for i, shape in enumerate(s) for j, p in enumerate(shape))
    ),
}


def read_without_warnings(path, **options):
    with warnings.catch_warnings(action="ignore", category=ps.DataWarning):
        return ps.read(path, **options)


@pytest.mark.parametrize("name", FORMATTERS)
@settings(seeded, max_examples=25)
@given(arrays(float, st.tuples(st.integers(1, 3), st.integers(3, 5), st.just(3)), elements=coordinates))
def test_each_format_parses_exactly(save, name, shapes):
    if name == "bare.txt":
        shapes[0, 0, 0] = 0.5  # with no header, a leading column of integers is taken for labels
    data = read_without_warnings(save(name, FORMATTERS[name](shapes)), missing=(), dims=3, coordinate_order="xyxy")
    assert_array_equal(data.points, shapes[:1] if name in SINGLE_SPECIMEN_FORMATTERS else shapes)


@pytest.mark.parametrize("name", ["a.tps", "a.csv", "a.tsv"])
@settings(seeded, max_examples=60)
@given(st.data(), st.sampled_from([2, 3]), st.lists(st.tuples(labels, labels), min_size=1, max_size=4))
def test_write_then_read_is_exact(tmp_path, name, draws, dims, names_and_groups):
    shapes = arrays(float, st.tuples(st.integers(2, 5), st.just(dims)), elements=coordinates | st.just(np.nan))
    points = [draws.draw(shapes) for _ in names_and_groups]
    for shape in points:
        shape[np.isnan(shape).any(axis=1)] = np.nan
    ps.write(tmp_path / name, points, *zip(*names_and_groups, strict=True), overwrite=True)
    data = read_without_warnings(tmp_path / name, text_columns="group")
    assert list(zip(data.names, data.groups, strict=True)) == names_and_groups
    for before, after in zip(points, data, strict=True):
        assert_array_equal(after, before)


MUTATIONS = [
    *(bytes([byte]) for byte in b"\n\r\t ,;.-=\"'#0129\0\xff"),
    *(b"", b"NA", b"inf", b"1e999", b"1e308", b"99999999999", b"9" * 5000, "²".encode(), b"\nLM=0\n", b"[names]"),
]


@pytest.mark.parametrize("name", [*FORMATTERS, "a.ply", "a.vtk", "a.obj", "a.off", "a.stl"])
def test_corrupted_file_parses_or_raises_input_error(save, tmp_path, name):
    rng = np.random.default_rng(0)
    shapes = rng.normal(size=(3, 4, 3)).round(2)
    if name in FORMATTERS:
        save(name, FORMATTERS[name](shapes))
    else:
        write_mesh(tmp_path / name, shapes[0], [[0, 1, 2], [0, 2, 3]])
    original = (tmp_path / name).read_bytes()
    error_count = 0
    for _ in range(400):
        content = original[: rng.integers(len(original))] if rng.random() < 0.2 else original
        for _ in range(rng.integers(1, 4)):
            start = rng.integers(len(content) + 1)
            content = (
                content[:start] + MUTATIONS[rng.integers(len(MUTATIONS))] + content[start + rng.choice([0, 1, 3, 20]) :]
            )
        try:
            data = read_without_warnings(save(name, content))
        except ps.InputError as error:
            assert name in str(error)
            error_count += 1
        else:
            assert len(data.names) == len(data.covariates) == len(data) > 0
            assert all(points.shape[1] in (2, 3) and not np.isinf(points).any() for points in data)
    assert 0 < error_count < 400


@pytest.mark.parametrize("name", ["a.nts", "morphologika.txt", "a.pts", "a.mrk.json"])
def test_formats_with_counts_reject_truncation(save, name):
    text = FORMATTERS[name](np.arange(24.0).reshape(2, 4, 3))
    for end in range(text.rindex(" ") + 1):
        with pytest.raises(ps.InputError):
            read_without_warnings(save(name, text[:end]))
