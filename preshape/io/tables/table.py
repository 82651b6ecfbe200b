"""Tabular text: a ``Grid`` of rows, and a ``Table`` of columns with headings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.io.context import ReadContext, VerbatimCell, check_cell_count
from preshape.io.tables.separators import AMBIGUOUS_NUMBER, convert_separators, normalize_numbers
from preshape.io.text import is_number, normalize_unicode, parse_numbers

HEAD_ROW_COUNT = 50  # the rows from which the separator and the header are inferred
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_UNITS = {"", "-", "mm", "cm", "m", "um", "µm", "px", "pixels", "deg", "degrees", "°", "g", "kg", "%"}

Row = tuple[str, ...]


def escape_cell(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def unescape_cell(cell: str) -> str:
    return (cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell).strip()


def format_cell(value: Any) -> str:
    """Convert a workbook's or a DataFrame's value to a cell."""
    if pd.isna(value):
        return ""
    return VerbatimCell(value) if isinstance(value, float | np.floating) else normalize_unicode(str(value)).strip()


def pad_row(row: Row, width: int) -> Row:
    return row + ("",) * (width - len(row))


def normalize_heading(heading: str) -> str:
    """Remove letter case, whitespace and punctuation."""
    return re.sub(r"[\W_]+", "", heading.casefold())


@dataclass
class Grid:
    """The non-empty rows of a file or sheet, and the number of the line on which each ends."""

    rows: list[Row]
    line_numbers: list[int]
    separator: str = ""
    uncached_formula: str | None = None

    def check_formulas(self) -> None:
        if cell := self.uncached_formula:
            raise InputError(f"cell {cell} has a formula without a stored value; recalculate and save the workbook.")

    def to_table(self, header_index: int | None, context: ReadContext) -> Table:
        """The rows below ``header_index``, or all rows under empty headings if it is None."""
        start = 0 if header_index is None else header_index + 1
        header = ("",) * len(self.rows[0]) if header_index is None else self.rows[header_index]
        if header_index:
            context.add_note(f"The header is line {self.line_numbers[header_index]}; the lines above it are left out.")
        indices = [i for i in range(start, len(self.rows)) if self.rows[i] != header]
        if start and indices and {cell.strip("()[]").lower() for cell in self.rows[indices[0]]} <= _UNITS:
            context.add_note(f"Line {self.line_numbers[indices.pop(0)]} gives units and is left out.")
        rows, line_numbers = [self.rows[i] for i in indices], [self.line_numbers[i] for i in indices]
        if not rows:
            raise InputError("the table has a header but no rows.")
        if all(len(row) == len(header) + 1 and row[-1] for row in rows) and len({r[0] for r in rows}) == len(rows):
            header = ("", *header)  # R writes no heading for its row names
        check_cell_count(len(rows), width := len(header))
        min_width = max((i + 1 for i, cell in enumerate(header if any(header) else rows[0]) if cell), default=0)
        for number, row in zip(line_numbers, rows, strict=True):
            if len(row) < min_width:
                raise InputError(f"line {number}: the row has {len(row)} of {min_width} cells; it may be truncated.")
            if any(row[width:]):
                raise InputError(f"line {number}: {len(row)} cells, not {width}; a cell may need quotation marks.")
        rows = [row if len(row) >= width else pad_row(row, width) for row in rows]
        columns = [(heading, [row[index] for row in rows]) for index, heading in enumerate(header)]
        columns = [(heading, cells) for heading, cells in columns if heading or any(cells)]
        return Table([heading for heading, _ in columns], [cells for _, cells in columns], line_numbers, self.separator)


@dataclass
class Table:
    """Columns of text and their headings, which may be empty or repeated."""

    headings: Sequence[str]
    columns: list[Sequence[str]]
    line_numbers: list[int]
    separator: str = ""

    @cached_property
    def field_names(self) -> list[str]:
        """The headings, with the column number appended to those that are empty or repeated."""
        first = {heading: number for number, heading in reversed(list(enumerate(self.headings, 1)))}
        return [h if h and first[h] == n else f"{h or 'column'} {n}" for n, h in enumerate(self.headings, 1)]

    def find_column(self, names: Sequence[str], candidates: Sequence[int]) -> int | None:
        """The index among ``candidates`` whose heading is the earliest of ``names``."""
        indices = {normalize_heading(self.headings[i] or self.field_names[i]): i for i in reversed(candidates)}
        return next((indices[name] for name in map(normalize_heading, names) if name in indices), None)

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks in those numbers of the whole table that cannot be integers with a thousands separator."""
        cells = {cell for cell in chain(*self.columns) if not isinstance(cell, VerbatimCell)}
        unambiguous = [cell for cell in cells if is_number(cell) and not AMBIGUOUS_NUMBER.fullmatch(cell)]
        return {mark for mark in ".," if any(mark in cell for cell in unambiguous)}

    def infer_decimal_mark(self, ambiguous_mark: str) -> str | None:
        """The table's decimal mark, if its separator or its other numbers determine it."""
        if ambiguous_mark == "." and self.separator == ",":
            return "."
        return min(self._decimal_marks) if len(self._decimal_marks) == 1 else None

    def resolve_numbers(self, cells: Sequence[str]) -> list[str]:
        """Convert ambiguous numbers such as 1.234 by this table's decimal mark, if it is known."""
        marked = [cell for cell in cells if ("." in cell or "," in cell) and not isinstance(cell, VerbatimCell)]
        is_ambiguous = marked and all(map(AMBIGUOUS_NUMBER.fullmatch, marked))
        if not is_ambiguous or not (decimal := self.infer_decimal_mark("," if "," in marked[0] else ".")):
            return list(cells)
        pairs = zip(cells, convert_separators(cells, decimal), strict=True)
        return [VerbatimCell(converted) if AMBIGUOUS_NUMBER.fullmatch(cell) else cell for cell, converted in pairs]

    def parse_columns(self, columns: Sequence[int], context: ReadContext) -> np.ndarray:
        """``(n_rows, len(columns))`` numbers, with one decimal mark throughout."""
        row_count = len(self.line_numbers)

        def format_location(index: int) -> str:
            return f"line {self.line_numbers[index % row_count]}, {self.field_names[columns[index // row_count]]}"

        cells = normalize_numbers([cell for column in columns for cell in self.columns[column]], context, self)
        return parse_numbers(cells, format_location).reshape(len(columns), row_count).T
