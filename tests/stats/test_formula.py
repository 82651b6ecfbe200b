from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import preshape as ps
from preshape.stats.design import Design, build_covariate_table

GROUPS, AGE, SITE = np.arange(24) % 2, np.arange(1.0, 25), np.arange(24) // 6 + 1
COLUMNS = pd.DataFrame({"age": AGE.astype(int), "site": SITE, "egg count": 10**5 * AGE.astype(int)})
DATA = ps.Dataset(list(np.random.default_rng(0).normal(size=(24, 5, 2))), list(map(str, range(24))), GROUPS, COLUMNS)
TABLE = build_covariate_table(DATA)


def build_design(formula):
    return Design.build(formula, DATA, TABLE, GROUPS)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I((age + 1)^2 + age)", [(AGE + 1) ** 2 + AGE]),
        ("age + age^2", [AGE, AGE**2]),
        ("log(age)^2", [np.log(AGE) ** 2]),
        ("(age + I(site))^2", [AGE, SITE, AGE * SITE]),
        ("I(`egg count`**4)", [(1e5 * AGE) ** 4]),
        ("site", [SITE == 2, SITE == 3, SITE == 4]),
        ("C(site)", [SITE == 2, SITE == 3, SITE == 4]),
        ("site + I(site^2)", [SITE, SITE**2]),
        ("group + age", [AGE]),
    ],
)
def test_columns_equal_closed_form(formula, expected):
    assert_allclose(build_design(formula).evaluate(DATA, TABLE), np.transpose(expected))


@pytest.mark.parametrize("formula", ["I(center(age) * center(age))", "scale(scale(age)**2)", "poly(age, 2):site"])
def test_stateful_transforms_keep_training_state(formula):
    design = build_design(formula)
    assert_allclose(design.evaluate(DATA[3:5], TABLE[3:5]), design.evaluate(DATA, TABLE)[3:5])


@pytest.mark.parametrize("formula", ["I(9**9**9)", "(age + site)**999999999", "poly(age, 10**9)", "I('a' * 10**12)"])
def test_unbounded_formula_raises_input_error(formula):
    with pytest.raises(ps.InputError):
        build_design(formula)


def test_design_without_integer_factors_field_keeps_slopes_and_rejects_xor():
    legacy = replace(build_design("I(site)"), formula="site", integer_factors=None)
    assert_allclose(legacy.evaluate(DATA, TABLE), SITE[:, None])
    with pytest.raises(ps.InputError, match="XOR"):
        replace(legacy, formula="I(site^2)").evaluate(DATA, TABLE)


def test_result_states_codings_and_accepts_group_by_name():
    result = ps.permutation_test(DATA, formula="site + group * age", n_permutations=9, random_state=0)
    assert "site: factor with 4 levels" in repr(result)
    assert result.term_codings["age"] == "numeric slope"
    assert ps.permutation_test(DATA, blocks="group:site", random_state=0).permuted == "whole blocks"
