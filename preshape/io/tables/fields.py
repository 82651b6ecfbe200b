"""Groups and covariates from the specimens' text fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, check_cell_count, format_items
from preshape.io.tables.layout import GROUP_HEADINGS
from preshape.io.tables.table import format_cell, normalize_heading
from preshape.io.tables.values import clear_missing_markers, merge_levels, parse_covariate

Fields = dict[str, list[str]]
"""For each field, one cell for each specimen; an empty cell is a missing value."""


def collect_fields(specimens: list[Specimen]) -> Fields:
    names = dict.fromkeys(name for specimen in specimens for name in specimen.fields)
    check_cell_count(len(specimens), len(names))
    return {name: [specimen.fields.get(name, "") for specimen in specimens] for name in names}


def find_field(fields: Fields, names: Sequence[str]) -> str | None:
    normalized = {normalize_heading(field): field for field in reversed(fields)}
    matches = (name if name in fields else normalized.get(normalize_heading(name)) for name in names)
    return next((field for field in matches if field is not None), None)


def pop_groups(names: list[str], fields: Fields, groups: Any, context: ReadContext) -> tuple[Any, str | None]:
    """The group labels or None, and the heading of their field, which is removed from ``fields``."""
    heading = None
    if groups is None or isinstance(groups, str):
        heading = find_field(fields, GROUP_HEADINGS if groups is None else [groups])
        if heading is None and groups is not None:
            raise InputError(f"there is no column {groups!r} for groups=; columns: {format_items(fields, 20) or None}.")
        cells = [] if heading is None else fields.pop(heading)
    elif np.ndim(groups) != 1 or len(cells := list(map(format_cell, groups))) != len(names):
        raise InputError(f"groups must be a column heading, or one label for each of the {len(names)} specimens.")
    field = heading or GROUP_HEADINGS[0]
    labels = clear_missing_markers(field, cells, context)
    if groups is None and not any(labels):
        return None, None
    if ungrouped := format_items(repr(name) for name, label in zip(names, labels, strict=True) if not label):
        marker = next((cell for cell, label in zip(cells, labels, strict=True) if cell and not label), None)
        hint = f" {marker!r} marks a missing value; pass text_columns={field!r} if it is a group." if marker else ""
        raise InputError(f"{ungrouped} have no group, from a column or a subdirectory; assign or remove them.{hint}")
    return np.array(list(map(str, merge_levels(field, labels, names, context)))), heading


def build_covariates(fields: Fields, names: list[str], context: ReadContext) -> pd.DataFrame:
    columns = {field: parse_covariate(field, cells, names, context) for field, cells in fields.items()}
    return pd.DataFrame(columns, index=None if columns else pd.RangeIndex(len(names)))
