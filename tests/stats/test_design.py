from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sample_datasets import GROUPS, TABLE, build_arcs, build_dataset, each_entry_point

import preshape as ps
from preshape.stats.design import Design, build_covariate_table


@each_entry_point
@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("weight", {}, "uses 'weight', but the covariates are: age, sex, plant, size"),
        ("age +", {}, "cannot read the formula"),
        ("shape ~ age", {}, "cannot read the formula"),
        ("age - 1", {}, "removes the intercept"),
        ("log(sex)", {}, "cannot evaluate"),
        ("log(4 - age)", {}, "'cedar' has no finite value"),
        ("age", {"age": [1, 2, np.nan, 4, 5, 6, 7, 8]}, "'cedar' has no value for 'age'"),
        ("center", {"center": ["a", "b", None, "a", "b", "a", "b", "a"]}, "'cedar' has no value for 'center'"),
        ("age + I(2 * age)", {}, "follows from the groups and the other terms"),
        ("site", {"site": list("xxxxyyyy")}, "follows from the groups"),
        ("age", {"age": 0.1}, "follows from the groups"),
    ],
)
def test_invalid_formula_raises(entry_point, formula, columns, message):
    with pytest.raises(ps.InputError, match=message):
        entry_point(build_dataset(**columns), kind="landmarks", formula=formula)


@each_entry_point
def test_size_term_raises_for_unknown_or_constant_sizes(entry_point):
    with pytest.raises(ps.InputError, match="sizes are unknown"):
        entry_point(replace(build_dataset(), sizes_known=False), kind="landmarks", formula="log(size)")
    centered = build_arcs() - build_arcs().mean(axis=1, keepdims=True)
    scaled = centered / np.sqrt(np.mean(centered**2, axis=(1, 2), keepdims=True) * 2)
    with pytest.raises(ps.InputError, match="same size"):
        entry_point(build_dataset(scaled.round(6)), kind="landmarks", formula="log(size)")


@pytest.mark.parametrize(
    "formula",
    [
        "print(age)",
        "I(age.sum())",
        "{age.values}",
        "I(age[0])",
        "I([x for x in age])",
        "I((lambda: age)())",
        "np.log(age)",
    ],
)
def test_formulas_cannot_run_code(formula):
    with pytest.raises(ps.InputError, match="may use only columns"):
        ps.HierarchicalShapeModel(formula=formula).fit(build_dataset())


def build_design(formula, data):
    table = build_covariate_table(data, np.arange(1.0, 9))
    return Design.build(formula, data, table, GROUPS), table


def test_design_reports_least_squares_in_the_formulas_own_units():
    data, y = build_dataset(), np.random.default_rng(0).normal(size=(8, 3))
    design, table = build_design("log(size) + sex + sqrt(age)", data)
    columns = np.c_[np.log(np.arange(1, 9)), TABLE.sex == "m", np.sqrt(TABLE.age)]
    expected = np.linalg.lstsq(np.c_[np.eye(2)[GROUPS], columns - columns.mean(axis=0)], y)[0]
    coefficients = np.linalg.lstsq(design.build_matrix(design.evaluate(data, table), GROUPS), y)[0]
    assert design.terms == ["log(size)", "sex[T.m]", "sqrt(age)"]
    assert_allclose(np.vstack(design.to_means_and_effects(coefficients)), expected)


def test_new_specimens_get_the_training_scalings_and_levels():
    data = build_dataset()
    design, table = build_design("scale(age) + sex", data)
    assert_allclose(design.evaluate(data[1:2], table[1:2]), design.evaluate(data, table)[1:2])
    with pytest.raises(ps.InputError, match="'ash' has sex = 'x', which the model has never seen"):
        design.evaluate(data, table.assign(sex="x"))
