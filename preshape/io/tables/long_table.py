"""Long tables, which have one row for each point."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, format_items
from preshape.io.tables.layout import GROUP_HEADINGS, LABEL_HEADINGS, POINT_HEADINGS, find_id_column
from preshape.io.tables.table import Table, normalize_heading
from preshape.io.tables.values import clear_missing_markers, merge_levels, normalize_level
from preshape.io.text import is_number, parse_number

_DESIGN_HEADINGS = {
    *("replicate", "rep", "repeat", "trial", "session", "observer", "operator", "side", "view", "frame", "date"),
    *("sex", "species", "population", "site", "treatment"),
}


def extract_long_specimens(table: Table, points: np.ndarray, others: list[int], context: ReadContext) -> list[Specimen]:
    """Specimens from each row's ``points`` and the ``others`` columns, which identify its specimen and point."""
    point_column = table.find_column(POINT_HEADINGS, others)
    others = [column for column in others if column != point_column]
    has_one_label = point_column is not None and len(set(table.columns[point_column])) == 1
    id_column = _find_specimen_column(table, points, others, has_one_label, context)
    others = [column for column in others if column != id_column]
    group_column = table.find_column(GROUP_HEADINGS, others)
    row_count = len(points)
    names = [""] * row_count if id_column is None else table.columns[id_column]
    for column in (id_column, point_column):
        if column is not None and "" in table.columns[column]:
            line_number = table.line_numbers[table.columns[column].index("")]
            raise InputError(f"line {line_number}: the cell under {table.field_names[column]!r} is empty.")
    groups = [""] * row_count
    if group_column is not None:
        groups = merge_levels(table.field_names[group_column], table.columns[group_column], names, context)
    keys = list(zip(names, groups, strict=True))
    label_column = _find_label_column(table, others, keys, point_column)
    others = [column for column in others if column != label_column]
    if point_column is None and label_column is not None:
        has_unique_labels = len(set(zip(keys, table.columns[label_column], strict=True))) == row_count
        point_column = label_column if has_unique_labels else None
    if point_column is None:
        design = [table.columns[i] for i in others if normalize_heading(table.headings[i]) in _DESIGN_HEADINGS]
        specimen_rows = _group_consecutive_rows(list(zip(names, keys, *filter(all, design), strict=True)), table)
    else:
        by_label = _group_rows_by_label(keys, table.columns[point_column], table)
        if label_column not in (None, point_column) and isinstance(next(iter(by_label[0])), float):
            by_label = [dict(sorted(rows.items())) for rows in by_label]
        specimen_rows = [list(rows.values()) for rows in by_label]
    id_heading = None if id_column is None else table.headings[id_column] or None
    specimens = [Specimen(points[rows], names[rows[0]], id_column=id_heading) for rows in specimen_rows]
    if (label_column := point_column if label_column is None else label_column) is not None and not has_one_label:
        for specimen, rows in zip(specimens, specimen_rows, strict=True):
            specimen.point_labels = tuple(map(table.columns[label_column].__getitem__, rows))
    name_counts = Counter(specimen.name for specimen in specimens)
    if repeated := format_items(repr(name) for name, count in name_counts.items() if count > 1):
        context.add_warning(f"The rows of {repeated} restart or change group, and form several specimens.")
    for column in others:
        cells = groups if column == group_column else table.columns[column]
        values = [{cells[row] for row in rows} - {""} for rows in specimen_rows]
        if 1 < max(map(len, values)) <= 3:  # possibly one value in several spellings, or beside missing markers
            cells = clear_missing_markers(table.field_names[column], cells, context)
            if all(len({normalize_level(cells[row]) for row in rows} - {""}) <= 1 for rows in specimen_rows):
                cells = merge_levels(table.field_names[column], cells, names, context)
                values = [{cells[row] for row in rows} - {""} for rows in specimen_rows]
        if all(len(distinct) <= 1 for distinct in values):
            cells = table.resolve_numbers([next(iter(distinct), "") for distinct in values])
            for specimen, cell in zip(specimens, cells, strict=True):
                specimen.fields[table.field_names[column]] = cell
        else:
            # Without point numbers, such a column may be all that distinguishes two specimens.
            report = context.add_warning if point_column is None and id_column is not None else context.add_note
            report(f"The column {table.field_names[column]!r} varies within a specimen and is left out.")
    return specimens


def _find_label_column(
    table: Table, others: list[int], keys: list[tuple[str, str]], point_column: int | None
) -> int | None:
    """A column of landmark names: one that varies within specimens and has about one value for each point."""
    named = table.find_column(LABEL_HEADINGS, others)
    for column in others:
        cells = table.columns[column]
        if (column != named and (point_column is not None or is_number(cells[0]))) or not all(cells):
            continue
        point_count = max(Counter(keys).values()) if point_column is None else len(set(table.columns[point_column]))
        pair_count = len(set(zip(keys, cells, strict=True)))
        if pair_count == len(set(keys)) or len(set(cells)) >= 2 * point_count:
            continue
        if pair_count == len(cells) or (column == named and 2 * len(set(cells)) >= point_count):
            return column
    return None


def _find_specimen_column(
    table: Table, points: np.ndarray, others: list[int], has_one_label: bool, context: ReadContext
) -> int | None:
    are_directions = points.shape[1] == 3 and np.allclose(np.hypot.reduce(points, axis=1), 1, atol=1e-3)

    def count_rows_per_name(column: int) -> float:
        return np.inf if are_directions or has_one_label else len(points) / len(set(table.columns[column]))

    named = find_id_column(table, others, context)
    if named is not None and (context.has_id_column or count_rows_per_name(named) > 1):
        return named
    # Measurements such as an area can repeat too, but they are seldom in the first columns.
    labels = [column for column in others if column < 2 or not is_number(table.columns[column][0])]
    candidates = [column for column in labels if count_rows_per_name(column) >= 2 and all(table.columns[column])]
    best = max(candidates, key=lambda column: len(set(table.columns[column])), default=None)
    if best is None or len(set(table.columns[best])) == 1:
        if others:
            context.add_note("No column names specimens, so all rows are one specimen's points.")
        return None
    context.add_warning(f"The column {table.field_names[best]!r} is taken to name the specimens; id_column= overrides.")
    return best


def _group_consecutive_rows(keys: list[tuple[Any, ...]], table: Table) -> list[list[int]]:
    runs = [list(rows) for _, rows in groupby(range(len(keys)), keys.__getitem__)]
    run_counts = Counter(keys[rows[0]][0] for rows in runs)
    for rows in runs:
        if len(rows) == 1 and run_counts[name := keys[rows[0]][0]] > 1:
            raise InputError(
                f"line {table.line_numbers[rows[0]]}: this row of {name!r} is separated from the others or has "
                "another group; keep each specimen's rows together, or number them in a column named point."
            )
    return runs


def _group_rows_by_label(keys: list[tuple[str, str]], cells: Sequence[str], table: Table) -> list[dict[Any, int]]:
    """Each specimen's rows; a name whose points start again from its first label begins another specimen."""
    specimens: list[dict[Any, int]] = []
    current: dict[tuple[str, str], dict[Any, int]] = {}
    numbers = {cell: parse_number(cell) for cell in set(cells) if is_number(cell)}
    labels = [numbers[cell] for cell in cells] if len(numbers) == len(set(cells)) else cells
    has_one_label = len(set(labels)) == 1
    for row, (key, label) in enumerate(zip(keys, labels, strict=True)):
        rows = current.get(key)
        if rows is not None and label in rows:
            if not has_one_label and (len(rows) == 1 or label != next(iter(rows))):
                line, first_line = table.line_numbers[row], table.line_numbers[rows[label]]
                raise InputError(f"line {line}: specimen {key[0]!r} has this point already, on line {first_line}.")
            rows = None
        if rows is None:
            rows = current[key] = {}
            specimens.append(rows)
        rows[label] = row
    first_rows: dict[str, dict[Any, int]] = {}
    for rows in specimens:
        row = next(iter(rows.values()))
        earlier = first_rows.setdefault(keys[row][0], rows)
        if earlier.keys().isdisjoint(rows):
            raise InputError(f"line {table.line_numbers[row]}: specimen {keys[row][0]!r} changes its group here.")
    return specimens
