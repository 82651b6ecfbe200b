import numpy as np
import pytest

from preshape.estimators.mixture.bayes_factor import BayesFactor
from preshape.reporting.formatting import format_p_value
from preshape.reporting.sections.group_tests import _format_bayes_factor_answer


@pytest.mark.parametrize(
    ("log10", "p_value", "converged", "expected"),
    [
        (0.2, 0.4, True, "do not say whether"),
        (-1.3, 0.9, True, "strong evidence that the groups 'a' and 'b' are alike"),
        (3.0, 0.3, True, "does not confirm"),
        (-0.7, 0.01, True, "points to a difference"),
        (9.0, 0.001, False, "not reliable"),
    ],
)
def test_bayes_factor_verdict(log10, p_value, converged, expected):
    result = BayesFactor(log10, 0.1, p_value, np.zeros(4), np.zeros(2), np.array(["a", "b"]), "", "", converged)
    assert expected in " ".join(_format_bayes_factor_answer(result, 999))


def test_p_value_rounding_does_not_cross_significance_level():
    assert [format_p_value(p) for p in (0.0504, 0.05, 0.02857)] == ["p = 0.0504", "p = 0.05", "p = 0.029"]
