"""Excel workbooks."""

import re
import warnings
import zipfile
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from preshape.errors import InputError
from preshape.io.context import (
    ReadContext,
    Specimen,
    VerbatimCell,
    check_byte_count,
    check_cell_count,
    format_items,
    prefix_errors,
    translate_errors,
)
from preshape.io.tables.specimens import extract_specimens, find_header
from preshape.io.tables.table import Grid, format_cell, pad_row, unescape_cell
from preshape.io.text import MAX_TEXT_BYTES, is_number


def read_workbook(path: Path, context: ReadContext) -> list[Specimen]:
    """The specimens of the sheets that ``sheet=`` names, or of all that share the first data sheet's layout."""
    grids = read_sheets(path, context)
    sheets = {}
    for title in grids if context.sheet or len(grids) == 1 else _select_sheets(grids):
        with prefix_errors(f"sheet {title!r}") if len(grids) > 1 else nullcontext():
            grids[title].check_formulas()
            sheets[title] = extract_specimens(grids[title], context)
    if not context.sheet:
        # A covariate sheet with x and y columns parses as one unnamed specimen.
        if any(specimens[0].name for specimens in sheets.values()):
            sheets = {title: found for title, found in sheets.items() if found[0].name or len(found) > 1}
        _check_distinct_specimens(sheets)
    if skipped := [repr(title) for title in grids if title not in sheets]:
        context.add_warning(f"The sheets {format_items(skipped)} are not read; pass sheet= to choose.")
    if len(sheets) > 1:
        context.add_note(f"The sheets {format_items(map(repr, sheets))} are read; groups='sheet' makes each a group.")
        for title, specimens in sheets.items():
            for number, specimen in enumerate(specimens, 1):
                specimen.name = specimen.name or (title if len(specimens) == 1 else f"{title} {number}")
                specimen.fields.setdefault("sheet", VerbatimCell(title))
    return list(chain.from_iterable(sheets.values()))


def _select_sheets(grids: dict[str, Grid]) -> list[str]:
    """The titles of the sheets with the first layout; points precede directions, and those a headerless matrix."""
    layouts: dict[str, tuple[int, str, int]] = {}
    for title, grid in grids.items():
        try:
            if header := find_header(grid):
                layouts[title] = int(header[1].form == "angles"), header[1].form, header[1].dims
            elif all(any(sum(map(is_number, row)) >= 2 for row in rows) for rows in (grid.rows[:2], grid.rows[-1:])):
                layouts[title] = 2, "headerless", len(grid.rows[-1])
        except InputError:
            if not layouts:  # a malformed header in the first data sheet
                raise
    first = min(layouts.values(), key=lambda layout: layout[0], default=None)
    return [title for title, layout in layouts.items() if layout == first] or list(grids)[:1]


def _check_distinct_specimens(sheets: dict[str, list[Specimen]]) -> None:
    """Reject sheets that may be versions of the same specimens, such as raw and superimposed coordinates."""
    first_titles: dict[str, str] = {}
    for title, specimens in sheets.items():
        for name in (specimen.name for specimen in specimens if specimen.name or len(specimens) > 1):
            if first_titles.setdefault(name, title) != title:
                raise InputError(
                    f"the sheets {first_titles[name]!r} and {title!r} both have "
                    f"{f'specimen {name!r}' if name else 'unnamed specimens'}; pass sheet={title!r} to read one, or "
                    f"sheet={list(sheets)} if all their specimens are distinct."
                )


def read_sheets(path: Path, context: ReadContext) -> dict[str, Grid]:
    """The non-empty sheets by title; only those that ``sheet=`` names, if it is given."""
    from openpyxl import load_workbook

    grids = {}
    with translate_errors("an Excel workbook"), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
        archive = zipfile.ZipFile(file)
        check_byte_count(sum(part.file_size for part in archive.infolist()), 5 * MAX_TEXT_BYTES)
        sheets = {sheet.title: sheet for sheet in load_workbook(file, read_only=True, data_only=True).worksheets}
        parts = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        has_formulas = any(re.search(rb"<(?:\w+:)?f[ >]", archive.read(name)) for name in parts)
        formulas = load_workbook(file, read_only=True) if has_formulas else None
        for title in [context.sheet] if isinstance(context.sheet, str) else context.sheet or sheets:
            if title not in sheets:
                raise InputError(f"the workbook has no sheet {title!r}, only {format_items(sheets)}.")
            if (grid := _read_grid(sheets[title])).rows:
                grids[title] = grid
                if formulas:
                    is_stale = b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
                    grid.uncached_formula = _find_uncached_formula(sheets[title], formulas[title], is_stale)
    if not grids:
        raise InputError("the workbook is empty.")
    return grids


def _read_grid(sheet: Any) -> Grid:
    sheet.reset_dimensions()  # the size that a sheet declares is often wrong
    rows, width, row_count = {}, 0, 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        width, row_count = max(width, len(values)), row_count + bool(values)
        check_cell_count(row_count, width)
        if any(row := tuple(unescape_cell(format_cell(v)) if isinstance(v, str) else format_cell(v) for v in values)):
            rows[number] = row
    width = max(map(len, rows.values()), default=0)
    return Grid([pad_row(row, width) for row in rows.values()], list(rows))


def _find_uncached_formula(values: Any, formulas: Any, is_stale: bool) -> str | None:
    """The first formula cell without a cached value; a writer that requests recalculation may store 0 instead."""
    formulas.reset_dimensions()
    for cached, cell in zip(chain.from_iterable(values.rows), chain.from_iterable(formulas.rows), strict=True):
        is_uncached = (cached.value is None and cached.data_type != "str") or (is_stale and cached.value == 0)
        if cell.data_type == "f" and is_uncached:
            return cell.coordinate
    return None
