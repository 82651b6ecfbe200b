import numpy as np
import pytest
from numpy.testing import assert_array_equal

import preshape as ps

ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
CIRCLE = 100 * np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])


def format_curves(*curves):
    blocks = (f"POINTS={len(curve)}\n" + "".join(f"{x} {y}\n" for x, y in curve) for curve in curves)
    return f"LM=0\nCURVES={len(curves)}\n{''.join(blocks)}ID=a\n"


@pytest.mark.parametrize("direction", [1, -1])
def test_connected_curves_form_one_outline(read, direction):
    data = read("a.tps", format_curves(CIRCLE[:20], CIRCLE[20:][::direction]))
    assert_array_equal(data[0], CIRCLE)
    assert data.kind is None


def test_separate_curves_with_equal_counts_are_semilandmarks(read, tmp_path):
    with pytest.warns(ps.DataWarning, match="semilandmarks"):
        data = read("a.tps", format_curves(CIRCLE[:10], CIRCLE[20:30]))
    assert (data.kind, len(data[0])) == ("landmarks", 20)
    for name in ("b.tps", "b.csv"):
        ps.write(tmp_path / name, data)
        assert ps.read(tmp_path / name).kind == "landmarks"


@pytest.mark.parametrize(
    "text",
    [
        format_curves(CIRCLE, 0.9 * CIRCLE),
        format_curves(CIRCLE[:10], CIRCLE[20:30]) + format_curves(CIRCLE[:9], CIRCLE[20:31]),
    ],
    ids=["closed", "unequal counts"],
)
def test_ambiguous_separate_curves_require_curves_option(read, text):
    with pytest.raises(ps.InputError, match=r"specimen 'a'.*separate curves.*curves='append'"):
        read("a.tps", text)
    assert [read("a.tps", text, curves=mode).kind for mode in ("append", "only")] == ["landmarks", None]
