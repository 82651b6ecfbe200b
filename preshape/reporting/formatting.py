"""Formats numbers and lists for sentences."""

from collections.abc import Iterable
from typing import Any

SIGNIFICANCE_LEVEL = 0.05
_MAX_LISTED_ITEMS = 8

_SPACED_COLUMNS = (
    *("sum_of_squares", "error_term", "distance_from_population", "uncertainty_of_mean", "farthest_point"),
    *("points_that_move", "point_that_moves_most", "standard_error", "log_density", "replicated_5%", "replicated_95%"),
)
HEADINGS: dict[Any, str] = {name: name.replace("_", " ") for name in _SPACED_COLUMNS} | {
    "r_squared": "R²",
    "f_statistic": "F",
    "effect_size": "Z",
    "p_value": "p",
    "adjusted_p_value": "adjusted p",
    "lower": "95% from",
    "upper": "to",
    "r_hat": "R-hat",
    "ess": "effective draws",
}
"""How a page heads the columns that CSV files name for programs."""


def format_count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def format_convergence(has_converged: bool) -> str:
    return "converged" if has_converged else "did NOT converge"


def format_list(items: Iterable[Any]) -> str:
    """``a, b and c``; a long list is truncated with the number of omitted items."""
    names = [str(item) for item in items]
    if len(names) > _MAX_LISTED_ITEMS:
        names = [*names[: _MAX_LISTED_ITEMS - 1], f"{len(names) - _MAX_LISTED_ITEMS + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def format_names(names: Iterable[Any]) -> str:
    return format_list(f"'{name}'" for name in names)


def format_p_value(p_value: float) -> str:
    """Two significant digits, or more if rounding would cross `SIGNIFICANCE_LEVEL`."""
    candidates = (f"{p_value:.{digits}g}" for digits in range(2, 18))
    return "p = " + next(x for x in candidates if (float(x) <= SIGNIFICANCE_LEVEL) == (p_value <= SIGNIFICANCE_LEVEL))
