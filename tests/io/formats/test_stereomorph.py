import pytest
from numpy.testing import assert_array_equal

import preshape as ps

STEREOMORPH = """<shapes type=list>
\t<scaling type=vector names=FALSE length=1 as.numeric=TRUE >0.5</scaling>
\t<landmarks.pixel type=matrix rownames=TRUE colnames=FALSE nrow=2 ncol=2 as.numeric=TRUE >
\t\tsnout tip\t10\t20
\t\teye\t30\t60
\t</landmarks.pixel>
\t<curves.pixel type=list>
\t\t<jaw type=matrix rownames=FALSE colnames=FALSE nrow=2 ncol=2 as.numeric=TRUE >
\t\t\t2\t4
\t\t\t6\t8
\t\t</jaw>
\t</curves.pixel>
</shapes>
"""


def test_stereomorph_scales_landmarks_and_curves(read):
    data = read("a.txt", STEREOMORPH, curves="append")
    assert_array_equal(data[0], [[5, -10], [15, -30], [1, -2], [3, -4]])
    assert (data.point_labels[:2], data.kind, data.sizes_known) == (["snout tip", "eye"], "landmarks", True)
    data = read("a.txt", STEREOMORPH.replace("0.5", "NA"))
    assert (data[0].tolist(), data.sizes_known) == ([[10, -20], [30, -60]], False)


def test_truncated_stereomorph_is_rejected(read):
    for end in range(1, len(STEREOMORPH) - 1):
        with pytest.raises(ps.InputError):
            read("a.txt", STEREOMORPH[:end])
