"""The join of a covariate table to the specimens by ID."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from preshape.errors import InputError
from preshape.io.context import ReadContext, check_cell_count, format_items
from preshape.io.formats.delimited import parse_grid
from preshape.io.formats.registry import WORKBOOK_SUFFIXES, strip_path
from preshape.io.formats.workbook import read_sheets
from preshape.io.tables.fields import Fields
from preshape.io.tables.layout import find_id_column
from preshape.io.tables.table import HEAD_ROW_COUNT, Table, format_cell, normalize_heading
from preshape.io.tables.values import normalize_level
from preshape.io.text import is_number, read_text

_ROW_NUMBER_HEADING = re.compile(
    r"x?1?|v1|unnamed\d*|level0|(?:row|line|record|obs|serial|seq)?(?:s|id|names?|n[or]?|num(?:ber)?|index)?|idx|order"
)


def join_table(
    names: list[str], fields: Fields, source: Path | pd.DataFrame, encoding: str | None, context: ReadContext
) -> str | None:
    """Add each specimen's row of ``source`` to ``fields``, and return the heading of the join column."""
    context = replace(context, sheet=None, encoding_option="table_encoding")
    if encoding:
        context.encoding, context.non_ascii_files = encoding, set()
    table = _read_table(source, context) if isinstance(source, Path) else _convert_frame(source, context)
    id_column = table.find_column([context.id_column] if context.id_column else [], range(len(table.columns)))
    if id_column is None:
        id_column = _find_join_column(table, names, context)
        context.add_note(f"The table is joined by its column {table.field_names[id_column]!r}.")
    ids = table.columns[id_column]
    normalize, _ = _select_normalizer(names, ids)
    if len(context.non_ascii_files) > 1 and isinstance(source, Path) and source in context.non_ascii_files:
        # Only matching IDs with non-ASCII letters confirm that both files have the same encoding.
        non_ascii_keys = {normalize(name) for name in names if not name.isascii()}
        if not non_ascii_keys or not non_ascii_keys <= set(map(normalize, ids)):
            raise InputError(
                f"the table and the shapes both have non-ASCII text, and encoding={context.encoding!r} may describe "
                "only one of them; pass table_encoding= for this file and encoding= for the shapes."
            )
    rows = _match_rows(table, id_column, list(map(normalize, names)), list(map(normalize, ids)), context)
    check_cell_count(len(names), len(table.columns))
    existing = {normalize_heading(field): field for field in fields}
    for column, (field, cells) in enumerate(zip(table.field_names, table.columns, strict=True)):
        if column != id_column:
            field, values = existing.get(normalize_heading(field), field), [cells[row] for row in rows]
            _merge_field(fields, field, table.resolve_numbers(values), names)
    return table.headings[id_column] or None


def _match_rows(table: Table, column: int, keys: list[str], row_keys: list[str], context: ReadContext) -> list[int]:
    """The index of the row for each of ``keys``."""
    rows: dict[str, int] = {}
    for row, key in enumerate(row_keys):
        first = rows.setdefault(key, row)
        if key and any(cells[first] != cells[row] for cells in table.columns):
            lines = f"lines {table.line_numbers[first]} and {table.line_numbers[row]}"
            raise InputError(f"{lines} give different values for the same ID, {key!r}.")
    counts, field = Counter(keys), table.field_names[column]
    if unmatched := format_items(repr(key) for key in counts if key not in rows):
        raise InputError(f"column {field!r} has no row for {unmatched}; add them, or pass another id_column=.")
    if unused := format_items(repr(key) for key in rows if key not in counts):
        context.add_warning(f"The table's rows for {unused} match no specimen.")
    if repeated := format_items(repr(key) for key, count in counts.items() if count > 1):
        context.add_warning(f"Several specimens are named {repeated} and get the same row of the table.")
    return [rows[key] for key in keys]


def _normalize_id(name: str) -> str:
    """Remove a file's suffix and an integer's leading zeros and ``.0``."""
    return re.sub(r"^0*(\d+?)(?:\.0+)?$", r"\1", strip_path(name))


def _select_normalizer(names: list[str], ids: Sequence[str]) -> tuple[Callable[[str], str], float]:
    """The strictest normalization under which the most ``names`` are among ``ids``, and the fraction that are."""
    fractions: dict[Callable[[str], str], float] = {}
    for normalize in (str, strip_path, _normalize_id):
        keys = set(map(normalize, set(names)))
        if normalize is not _normalize_id or len(keys) == len(set(map(strip_path, set(names)))):
            fractions[normalize] = len(keys.intersection(map(normalize, set(ids)))) / len(keys)
            if fractions[normalize] == 1:
                break
    return max(fractions.items(), key=lambda item: item[1])


def _is_row_counter(cells: Sequence[str]) -> bool:
    return any(set(cells) == set(map(str, range(start, start + len(cells)))) for start in (0, 1))


def _find_join_column(table: Table, names: list[str], context: ReadContext) -> int:
    """The ID column; row numbers, which match numeric IDs by chance, are used only if no other column can be."""
    columns, headings = range(len(table.columns)), list(map(normalize_heading, table.headings))
    named = find_id_column(table, columns, context)
    if named is not None and headings[named] == "id" and _is_row_counter(table.columns[named]):
        named = find_id_column(table, [i for i in columns if i != named], context)
    if named is not None and _select_normalizer(names, table.columns[named])[1] > 0.5:
        return named
    normalizers, fractions = zip(*(_select_normalizer(names, cells) for cells in table.columns), strict=True)
    counters = [i for i in columns if headings[i] != "id" and _ROW_NUMBER_HEADING.fullmatch(headings[i])]
    counters = [i for i in counters if _is_row_counter(table.columns[i])]
    others = [i for i in columns if i not in counters]
    row_count, name_count = len(set(zip(*table.columns, strict=True))), len(set(names))
    is_unique = [len(set(cells)) == row_count for cells in table.columns]
    matching = [i for i in others if fractions[i] > 0.5 and (is_unique[i] or (fractions[i] == 1 and name_count > 2))]
    if not matching and (matching := [i for i in counters if fractions[i] == 1]):
        identifiers = [i for i in others if i == named or (is_unique[i] and not any(map(is_number, table.columns[i])))]
        if identifiers:
            raise InputError(
                f"only the row numbers in {table.field_names[matching[0]]!r} match the specimens' names, and "
                f"{table.field_names[identifiers[0]]!r} does not; pass id_column= to select the join column."
            )
    if not matching:
        best = max(others or columns, key=fractions.__getitem__)
        return best if fractions[best] or named is None else named
    matching = [i for i in matching if fractions[i] == 1] or matching[:1]
    if len({tuple(map(normalizers[i], table.columns[i])) for i in matching}) > 1:
        listed = format_items(repr(table.field_names[i]) for i in matching)
        raise InputError(f"the columns {listed} match the specimens' names in different orders; pass id_column=.")
    return matching[0]


def _merge_field(fields: Fields, field: str, values: list[str], names: list[str]) -> None:
    existing_values = fields.get(field, values)
    for name, old, new in zip(names, existing_values, values, strict=True):
        if old and new and old != new and (len(old) <= 2 or normalize_level(old) != normalize_level(new)):
            raise InputError(f"the table gives {name!r} the {field} {new!r}, but the data have {old!r}; rename one.")
    fields[field] = [new or old for old, new in zip(existing_values, values, strict=True)]


def _read_table(path: Path, context: ReadContext) -> Table:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        (title, grid), *others = read_sheets(path, context).items()
        grid.check_formulas()
        if others:
            context.add_warning(f"Only the table's first sheet, {title!r}, is read.")
    else:
        grid = parse_grid(read_text(path, context), is_numeric=False)
    head = grid.rows[:HEAD_ROW_COUNT]
    widths = [sum(map(bool, row)) + (not row[0] and all(row[1:])) for row in head]  # an index has no heading
    # Titles are narrower than the table; R's header lacks one cell.
    wide = [i for i, width in enumerate(widths) if width >= min(max(widths), max(2, max(widths) - 1))]
    with_id = (i for i in wide[:2] if find_id_column(Table(head[i], [], []), range(len(head[i])), context) is not None)
    return grid.to_table(next(with_id, wide[0]), context)


def _convert_frame(frame: pd.DataFrame, context: ReadContext) -> Table:
    frame = frame if isinstance(frame.index, pd.RangeIndex) else frame.reset_index(allow_duplicates=True)
    if frame.empty:
        raise InputError("the DataFrame is empty.")
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype) and pd.api.types.is_numeric_dtype(column.dtype.categories):
            context.text_columns.append(str(name))
    columns: list[Sequence[str]] = [list(map(format_cell, column)) for _, column in frame.items()]
    return Table(list(map(str, frame.columns)), columns, list(range(1, len(frame) + 1)))
