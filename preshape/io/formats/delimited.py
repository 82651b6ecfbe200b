"""Delimited text, and detection of the other formats that share its suffixes."""

import csv
import io
import re
from collections import Counter

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen
from preshape.io.formats.morphologika import parse_morphologika
from preshape.io.formats.stereomorph import parse_stereomorph
from preshape.io.formats.tps import parse_tps
from preshape.io.tables.specimens import extract_specimens
from preshape.io.tables.table import HEAD_ROW_COUNT, Grid, unescape_cell
from preshape.io.text import is_number


def parse_delimited(text: str, context: ReadContext) -> list[Specimen]:
    if re.match(r"\s*<shapes[ >]", text):
        return parse_stereomorph(text)
    if re.search(r"(?i)\[(individuals|rawpoints)\]", text[:100_000]):
        return parse_morphologika(text, context)
    if re.search(r"(?im)^lm3? ?= ?[0-9]", text[:2000]):
        return parse_tps(text, context)
    return extract_specimens(parse_grid(text), context)


def parse_grid(text: str, is_numeric: bool = True) -> Grid:
    head = [line for line in text[:1_000_000].split("\n") if line.strip()][:HEAD_ROW_COUNT]
    separator = max("\t;|, ", key=lambda separator: _score_separator(head, separator)[0 if is_numeric else 1 :])
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    grid = Grid([], [], separator)
    clean_cell = unescape_cell if "'" in text else str.strip
    try:
        for row in reader:
            if any(cells := tuple(map(clean_cell, row))):
                grid.rows.append(cells)
                grid.line_numbers.append(reader.line_num)
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}; a quotation mark may be unclosed.") from None
    if not grid.rows:
        raise InputError("the file is empty.")
    if any(cell.count("\n") > 1 for cell in grid.rows[-1]) and text.count('"') % 2:
        raise InputError(f"a quotation mark after line {([0, *grid.line_numbers])[-2]} is never closed.")
    return grid


def _score_separator(lines: list[str], separator: str) -> tuple[int, int]:
    """The count of numeric cells, and the largest count of rows of equal width, that ``separator`` yields."""
    try:
        rows = [row for row in csv.reader(lines, delimiter=separator, skipinitialspace=True) if len(row) > 1]
    except csv.Error:
        return 0, 0
    if separator == " " and any(row[0].endswith((",", ";")) for row in rows[-1:]):
        return 0, 0
    counts = [sum(is_number(cell.strip()) for cell in row[:200]) for row in rows]
    return sum(count for count in counts if count > 1), max(Counter(map(len, rows)).values(), default=0)
