"""Inference and conversion of decimal marks and thousands separators."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, VerbatimCell
from preshape.io.text import is_number

if TYPE_CHECKING:
    from preshape.io.tables.table import Table

_LEADING_GROUP = r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}"
_SPACES = " '\u2019\u202f"
_SPACED_NUMBER = re.compile(rf"{_LEADING_GROUP}(?:[{_SPACES}]\d{{3}})+(?:[.,]\d*)?")
AMBIGUOUS_NUMBER = re.compile(rf"{_LEADING_GROUP}(?:[.,]\d{{3}})+")


def normalize_numbers(cells: list[str], context: ReadContext, table: Table | None = None) -> list[str]:
    """Convert ``cells`` to decimal points without thousands separators; ``table`` supplies further evidence."""
    if any(map("".join(cells).__contains__, _SPACES)):
        cells = [re.sub(f"[{_SPACES}]", "", cell) if _SPACED_NUMBER.fullmatch(cell) else cell for cell in cells]
    decimal = _infer_decimal_mark(cells, context, table)
    return cells if decimal is None else convert_separators(cells, decimal)


def convert_separators(cells: Sequence[str], decimal: str) -> list[str]:
    thousands = "." if decimal == "," else ","
    grouped = re.compile(rf"{_LEADING_GROUP}(\{thousands}\d{{3}})+(\{decimal}\d*)?")
    # A misplaced thousands separator is doubled, so that the cell fails to parse.
    return [
        cell
        if isinstance(cell, VerbatimCell) or cell == "."
        else cell.replace(thousands, "" if grouped.fullmatch(cell) else thousands * 2).replace(decimal, ".")
        for cell in cells
    ]


def _infer_decimal_mark(cells: list[str], context: ReadContext, table: Table | None) -> str | None:
    """The decimal mark of ``cells``, or None if they need no conversion."""
    with_commas = [cell for cell in cells if "," in cell and cell.strip("+-0123456789.,eE\N{MINUS SIGN}") == ""]
    if with_both := [cell for cell in with_commas if "." in cell]:
        return max(".,", key=with_both[0].rindex)
    with_dots = [cell for cell in cells if "." in cell and cell != "." and not isinstance(cell, VerbatimCell)]
    mark, marked = (",", with_commas) if with_commas else (".", with_dots)
    is_mixed = bool(with_commas) and any(map(is_number, with_dots))
    if not is_mixed:
        if not marked or not all(map(AMBIGUOUS_NUMBER.fullmatch, marked)):
            return "," if with_commas else None
        if any(cell.count(mark) > 1 for cell in marked):
            return "." if with_commas else ","
    if decimal := context.decimal or (table.infer_decimal_mark(mark) if table and not is_mixed else None):
        return decimal
    integers = [abs(float(cell)) for cell in cells if cell.removeprefix("-").isdecimal()]
    # A few small integers are usual among decimals, but semicolons suggest a locale with thousands dots.
    if mark == "." and not (table and table.separator == ";"):
        largest = max(abs(float(cell.replace("\N{MINUS SIGN}", "-"))) for cell in marked)
        if np.count_nonzero(integers) < 3 and max(integers, default=0) <= 2 * largest:
            return None
    if is_mixed or integers or mark == ".":
        raise InputError(
            f"the {'comma' if mark == ',' else 'dot'} in {marked[0][:40]!r} could mark decimals or thousands; "
            "pass decimal=',' or decimal='.', or save the numbers without thousands separators."
        )
    # A wrong choice scales all values by one factor, which does not affect shapes.
    context.add_warning(f"The comma in {marked[0]} is read as a decimal mark; pass decimal='.' if it marks thousands.")
    return ","
