"""Extraction of specimens from a grid: header detection, and the layouts with one row for each specimen."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, format_items, prefix_errors
from preshape.io.formats.slicer import build_specimen
from preshape.io.tables.flat_rows import starts_with_id, unflatten_rows
from preshape.io.tables.layout import Layout, find_id_column, find_layout
from preshape.io.tables.long_table import extract_long_specimens
from preshape.io.tables.table import HEAD_ROW_COUNT, Grid, Row, Table
from preshape.io.text import MISSING_TOKENS, is_number

_HEADING_HINT = "name the columns specimen, x, y (and z), or x1, y1, x2, y2 and so on"


def extract_specimens(grid: Grid, context: ReadContext) -> list[Specimen]:
    only_in_last_row = set(grid.rows[-1]) - set(grid.rows[-2:][0])
    if any(cell.lower().rstrip(":") in ("total", "totals", "grand total", "sum") for cell in only_in_last_row):
        raise InputError(f"line {grid.line_numbers[-1]}: this row is a total, not a specimen; remove it.")
    if not (header := find_header(grid)):
        return _extract_headerless(grid, context)
    table = grid.to_table(header[0], context)
    layout = find_layout(table.headings)  # dropping empty columns changes the indices
    assert layout is not None
    columns, values = layout.columns, table.parse_columns(layout.columns, context)
    others = sorted(set(range(len(table.columns))) - set(columns))
    match layout.form:
        case "long":
            return extract_long_specimens(table, values, others, context)
        case "wide":
            if layout.extra_headings:
                context.add_warning(f"The unnumbered {format_items(layout.extra_headings)} count as landmarks too.")
            shapes = values.reshape(len(values), -1, layout.dims)
            return _build_specimens(table, shapes, others, context, point_labels=layout.point_labels)
        case "flat":
            is_morphoj = "coord" in table.headings[columns[0]].lower()
            label_count = 0 if is_morphoj else _count_numeric_labels(table, columns, values, context)
            if label_count and find_id_column(table, others, context) is None:
                table = replace(table, headings=["id" if i == columns[0] else h for i, h in enumerate(table.headings)])
            first, last = table.headings[columns[label_count]], table.headings[columns[-1]]
            context.add_note(f"The coordinates are the columns {first} to {last}.")
            shapes = unflatten_rows(values[:, label_count:], context, "xyxy" if is_morphoj else None)
            return _build_specimens(table, shapes, sorted(others + columns[:label_count]), context)
        case "angles":
            vectors = _convert_angles(table, values, columns, context)
            return _build_specimens(table, vectors, others, context, kind="directions")
        case _:  # a table of 3D Slicer control points
            if (defined := table.find_column(["defined"], others)) is not None:
                values[np.array(table.columns[defined]) == "0"] = np.nan
            labels = table.columns[table.find_column(["label"], others) or 0]
            return [build_specimen(values, layout.form, labels, context)]


def find_header(grid: Grid) -> tuple[int, Layout] | None:
    """The index and layout of the row whose cells name coordinate columns."""
    for index, row in enumerate(grid.rows[:HEAD_ROW_COUNT]):
        with prefix_errors(f"line {grid.line_numbers[index]}"):
            layout = find_layout(row)
        if layout and sum(map(is_number, row)) < 2:
            # A title such as "Coordinates, x, y" is followed by another header.
            below = grid.rows[index : index + 2][-1]
            if below == row or any(map(is_number, below)) or not find_layout(below):
                return index, layout
    return None


def _build_specimens(
    table: Table, shapes: np.ndarray, others: list[int], context: ReadContext, **attributes: Any
) -> list[Specimen]:
    """One specimen for each row, with its name and fields from the ``others`` columns."""
    id_column = find_id_column(table, others, context)
    if id_column is None and others[:1] == [0]:
        is_label = not table.headings[0] or not any(map(is_number, table.columns[0]))
        if is_label and (not any(table.headings) or len(set(table.columns[0])) == len(shapes) > 1):
            id_column = 0
    names = [""] * len(shapes) if id_column is None else table.columns[id_column]
    attributes["id_column"] = None if id_column is None else table.headings[id_column] or None
    fields = {table.field_names[i]: table.resolve_numbers(table.columns[i]) for i in others if i != id_column}
    return [
        Specimen(points, names[row], fields={field: cells[row] for field, cells in fields.items()}, **attributes)
        for row, points in enumerate(shapes)
    ]


def _convert_angles(table: Table, angles: np.ndarray, columns: list[int], context: ReadContext) -> np.ndarray:
    """``(n_rows, 1, 3)`` unit vectors from elevations and azimuths."""
    first, second = headings = [table.headings[column] for column in columns]
    is_radians = [re.search(r"(?i)[\W_]rad(ians?)?\W*$", heading) is not None for heading in headings]
    degrees = np.where(is_radians, np.degrees(angles), angles)
    for row in np.flatnonzero(~(np.abs(degrees) <= [90.01, 360.01]).all(axis=1)):
        values = f"{first} {angles[row, 0]:g} and {second} {angles[row, 1]:g}"
        raise InputError(f"line {table.line_numbers[row]}: {values} are not within ±90 and ±360 degrees.")
    unit = "radians" if any(is_radians) else "degrees"
    context.add_note(f"{first} and {second} are read as {unit} and become unit vectors.")
    elevation, azimuth = np.radians(degrees).T
    vectors = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    return np.stack(vectors, axis=-1)[:, None]


def _extract_headerless(grid: Grid, context: ReadContext) -> list[Specimen]:
    start = next((i for i, row in enumerate(grid.rows[:HEAD_ROW_COUNT]) if sum(map(is_number, row)) >= 2), None)
    above = grid.rows[(start or 1) - 1]
    # Under unknown headings, a size or an age could be mistaken for a coordinate.
    if start is None or (start and 2 * sum(map(bool, above)) > sum(map(bool, grid.rows[start]))):
        raise InputError(f"no coordinates are found under {format_items(map(repr, above))[:200]}; {_HEADING_HINT}.")
    if _has_column_numbers(grid.rows[start : start + 2]):
        context.add_warning(f"Line {grid.line_numbers[start]} only numbers the columns, and is taken for a header.")
        start += 1
    elif start:
        context.add_note(f"The lines above line {grid.line_numbers[start]} are left out.")
    table = Grid(grid.rows[start:], grid.line_numbers[start:], grid.separator).to_table(None, context)
    numeric = [i for i, cells in enumerate(table.columns) if _is_mostly_numeric(cells[:HEAD_ROW_COUNT])]
    columns = [i for offset, i in enumerate(numeric, 1) if numeric[-1] - i == len(numeric) - offset]  # the last run
    values = table.parse_columns(columns, context)
    label_count = _count_numeric_labels(table, columns, values, context)
    columns, values = columns[label_count:], values[:, label_count:]
    if len(columns) == len(table.columns) and len(columns) in (2, 3):
        return [Specimen(values)]
    if len(columns) < 6:
        raise InputError(f"the table has no header, and its columns are ambiguous; {_HEADING_HINT}.")
    (context.add_note if context.dims and not label_count else context.add_warning)(
        f"There is no header; each row is read as a specimen with coordinates in columns {columns[0] + 1} to "
        f"{columns[-1] + 1}. Name the columns x1, y1, ... if some of these are sizes or codes."
    )
    others = sorted(set(range(len(table.columns))) - set(columns))
    return _build_specimens(table, unflatten_rows(values, context), others, context)


def _has_column_numbers(rows: list[Row]) -> bool:
    """Whether the first of two rows is 0, 1, 2, ... or 1, 2, 3, ..., as pandas writes for unnamed columns."""
    numbers = [cell for cell in rows[0] if is_number(cell)]
    is_sequence = any(numbers == [str(first + i) for i in range(len(numbers))] for first in (0, 1))
    return is_sequence and len(rows) == 2 and (len(numbers) > 3 or not rows[1][-1].isdigit())


def _is_mostly_numeric(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if cell.lower() not in MISSING_TOKENS]
    return 2 * sum(map(is_number, present)) >= len(present)


def _count_numeric_labels(table: Table, columns: list[int], values: np.ndarray, context: ReadContext) -> int:
    """The number of leading columns that are specimen or group numbers, not coordinates."""
    if context.id_column and table.find_column([context.id_column], columns[:1]) is not None:
        return 1
    if not columns:
        return 0
    is_integer = (np.nan_to_num(values) % 1 == 0).all(axis=0)
    count = int(np.argmin(is_integer))
    if len(columns) <= 3:
        has_runs = np.isin(np.diff(values[:, 0]), (0, 1)).all() or (count == 1 and len(set(values[:, 0])) > 1)
        return int(is_integer[0] and len(columns) == 3 and len(values) > 3 and has_runs)
    # Registered shapes can start with a landmark at a fixed position, and pixel coordinates are often integers.
    is_label = np.ptp(values[:, :count], axis=0).any() or (not any(table.headings) and values[:, :count].all())
    if count and is_label and (values[:, count:] % 1 == 0).mean() < 0.25:
        return count
    return int(starts_with_id(values, context))
