"""NTSYS matrices (``.nts``), and the ``.dta`` files of Landmark Editor."""

import re
from collections import Counter

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen
from preshape.io.tables.flat_rows import reshape_rows, unflatten_rows
from preshape.io.tables.layout import find_layout
from preshape.io.text import Line, parse_number, parse_numbers, split_lines, split_values

_HEADER = re.compile(
    r"1 (?P<rows>[0-9]{1,12}) ?(?P<row_labels>[LBE]?) (?P<columns>[0-9]{1,12})(?P<column_labels>L?)"
    r"(?: (?P<has_code>[01])(?: (?P<code>[^ =]+))?)?(?: DIM ?= ?(?P<dims>[23]))?"
)
_ADJACENT_NUMBERS = re.compile(r"-?\d*\.\d+(?:-\d*\.\d+)+")


def parse_nts(text: str, context: ReadContext) -> list[Specimen]:
    lines = split_lines(text, "\"'#")
    number, line = lines[0] if lines else (1, "")
    header = _HEADER.fullmatch(" ".join(line.upper().split()))
    if not header or not int(header["rows"]) or (width := int(header["columns"])) < 2:
        raise InputError(f"line {number}: {line[:40]!r} is not the header of an NTS matrix, like '1 20L 36 0 dim=2'.")
    *label_tokens, values = _split_sections(lines, header)
    labels, headings = ([token for _, token in tokens] for tokens in label_tokens)
    matrix = parse_numbers([token for _, token in values], lambda i: f"line {values[i][0]}").reshape(-1, width)
    if header["has_code"] == "1" and header["code"]:
        matrix[matrix == parse_number(header["code"])] = np.nan
    kind, point_labels = "landmarks" if header["dims"] else None, None
    if width <= 3:  # one specimen, with a row for each point
        return [Specimen(matrix, kind=kind, point_labels=tuple(labels))]
    line_widths = set(Counter(line_number for line_number, _ in values).values())
    line_dims = next((dims for dims in (2, 3) if line_widths == {dims} and width % dims == 0), None)
    if (layout := find_layout(headings)) and layout.form == "wide" and len(layout.columns) == width:
        shapes, point_labels = matrix[:, layout.columns].reshape(len(matrix), -1, layout.dims), layout.point_labels
    elif dims := int(header["dims"] or 0) or context.dims or line_dims:
        if width % dims:
            raise InputError(f"line {number}: {width} values per specimen do not form whole {dims}D points.")
        shapes = reshape_rows(matrix, (dims, context.coordinate_order or "xyxy"))
    else:
        shapes = unflatten_rows(matrix, context, "xyxy")
    names = labels or [""] * len(matrix)
    return [Specimen(points, name, kind, point_labels=point_labels) for points, name in zip(shapes, names, strict=True)]


def _split_sections(lines: list[Line], header: re.Match[str]) -> tuple[list[Line], list[Line], list[Line]]:
    """The tokens of the row labels, the column labels and the values."""
    row_count, width, label_position = int(header["rows"]), int(header["columns"]), header["row_labels"]
    label_count, heading_count = row_count * bool(label_position), width * bool(header["column_labels"])
    tokens, expected_count = _tokenize_lines(lines[1:]), label_count + heading_count + row_count * width
    if label_position == "L" and len(tokens) > expected_count:  # labels with spaces, one on each line
        whole_line_labels = [*lines[1 : 1 + row_count], *_tokenize_lines(lines[1 + row_count :])]
        tokens = whole_line_labels if len(whole_line_labels) == expected_count else tokens
    if len(tokens) != expected_count:
        raise InputError(
            f"line {lines[-1][0]}: the file ends after {max(len(tokens) - label_count - heading_count, 0)} values, "
            f"but the header has {row_count} rows of {width}{'; it is truncated' * (len(tokens) < expected_count)}."
        )
    label_slice = slice(label_count)
    if label_position in ("B", "E"):  # at the beginning or the end of each row
        label_slice = slice(heading_count + width * (label_position == "E"), None, width + 1)
    labels = tokens[label_slice]
    del tokens[label_slice]
    return labels, tokens[:heading_count], tokens[heading_count:]


def _tokenize_lines(lines: list[Line]) -> list[Line]:
    tokens = []
    for number, line in lines:
        for value in split_values(line):
            # In fixed-width columns a minus sign replaces the space.
            is_adjacent = "-" in value[1:] and _ADJACENT_NUMBERS.fullmatch(value)
            tokens += [(number, token) for token in (value.replace("-", " -").split() if is_adjacent else [value])]
    return tokens
