import pytest
from sample_datasets import build_dataset

import preshape as ps


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": list("aabaaccc")}, "'cedar' is alone in group 'b'"),
        ({"y": ["a"] * 8}, "every specimen is in 'a'"),
        ({"n_permutations": 0}, "n_permutations"),
        ({"blocks": "tree"}, "no covariate 'tree'; there are: age, sex, plant"),
        ({"blocks": [1, 2]}, "2 block labels for 8 specimens"),
        ({"blocks": list("aaaabbcc")}, "group 0 is a single block"),
        ({"blocks": list("aabccdee")}, "'date' is in a block that holds several groups"),
    ],
)
def test_untestable_design_raises(options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.permutation_test(build_dataset(), **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [("kind", "blob"), ("n_points", 3), ("n_chains", 1), ("rank", 0), ("dtype", "half"), ("smoothness", -1)],
)
def test_error_names_the_invalid_option(name, value):
    with pytest.raises(ps.InputError, match=name):
        ps.HierarchicalShapeModel(**{name: value}).fit(build_dataset())
