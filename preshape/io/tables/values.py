"""Conversion of a field's cells to factor levels or numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from preshape.errors import InputError
from preshape.io.context import MISSING_CODES, ReadContext, VerbatimCell, format_items
from preshape.io.tables.layout import ID_HEADINGS
from preshape.io.tables.separators import normalize_numbers
from preshape.io.tables.table import normalize_heading
from preshape.io.text import MISSING_TOKENS, parse_numbers

# "none" is an ordinary treatment level, so it is missing only among numbers.
_MISSING_LABEL = re.compile(
    r"(?i:|n[/.]a\.?|n[/.]d\.?|<na>|null|unknown|unk|missing|not (?:available|recorded|applicable)|\?+|\.+|-9999?"
    r"|[-\N{EN DASH}\N{EM DASH}]+|#(?:n/a|nv|div/0!|value!|ref!|num!|null!|name\?))|NA|na|NaN|nan|NAN|NaT"
)
_GENOTYPE = re.compile(r"(?:([^\W\d_])(\d?)[/|]?\1\2[ /;_-]?)+")
_CASE_INSENSITIVE_CODES = ({"m", "f", "u", "j"}, {"l", "r"}, {"y", "n"}, {"wt", "ko"}, {"no"})
_FREE_TEXT_FIELDS = {
    *map(normalize_heading, ID_HEADINGS),
    *("comment", "comments", "note", "notes", "remarks", "description", "folder"),
}
_QUANTITY = re.compile(
    r"(?P<prefix>[$€£]?) ?(?P<number>[-+\N{MINUS SIGN}]?[.,]?\d(?:[\d.,]|[ '\u2019\u202f](?=\d))*+(?:[eE][-+]?\d+)?)"
    r"\s?(?P<unit>%|‰|€|°[CF]?|[µμumck]?m[23²³]?|[µμumk]?g|m[lL]|px|days?|weeks?|months?|years?|yrs?|)"
)
_CODE = re.compile(r"0\d+$|[-+]?\d{16}|\d+\.\d\d?\.\d")
_SUFFIXED_CODE = re.compile(r"[A-Za-z]*\d+(?:[A-Za-z]|[-_]\d+)?")
_DATE = re.compile(
    r"(?P<date>\d{1,4}[-/.] ?\d\d?[-/.] ?\d{2,4}|\d{4}[-/.]\d\d?[-/.]\d|(?:\d\d?[-/. ]*)?"
    r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/. ]+(?:\d\d?,? )?\d{2,4})"
    r"(?:[T ](?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[AP]M)?"
    r"(?P<zone>Z|[-+]\d\d:?\d\d)?)?",
    re.IGNORECASE,
)
_COMMON_DATE_FORMATS = (
    "%Y %m %d",
    *(form.replace("%b", month) for form in ("%d %b %Y", "%d %b %y", "%b %d %Y", "%b %Y") for month in ("%b", "%B")),
)
_DATE_FORMATS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}


def normalize_level(label: str) -> str:
    """``label`` without letter case, whitespace (except between digits) and an integer's ``.0``."""
    return re.sub(r"(?<!\d) | (?!\d)|(?<=\d)\.0+$", "", " ".join(label.casefold().split()))


def _is_text_column(field: str, context: ReadContext) -> bool:
    return normalize_heading(field) in map(normalize_heading, context.text_columns)


def clear_missing_markers(field: str, cells: Sequence[str], context: ReadContext) -> list[str]:
    """``cells`` with an empty string for each marker of a missing value."""
    if _is_text_column(field, context):
        return list(cells)
    markers = {cell for cell in set(cells) if _MISSING_LABEL.fullmatch(cell) and not isinstance(cell, VerbatimCell)}
    markers -= {"", "-"} if "+" in cells else {""}
    if markers:
        context.add_note(f"In {field!r}, {format_items(map(repr, sorted(markers)))} marks a missing value.")
    return ["" if cell in markers else cell for cell in cells]


def merge_levels(field: str, cells: Sequence[str], names: Sequence[str], context: ReadContext) -> list[str]:
    """``cells`` with the most frequent spelling of each level; genotypes such as AA, Aa and aa stay distinct."""
    if _is_text_column(field, context):
        return list(cells)
    spellings: dict[str, list[str]] = {}
    for cell, _ in Counter(cells).most_common():
        key = normalize_level(cell)
        is_genotype = any(_GENOTYPE.fullmatch(word) for word in (key, *re.split(r"[ _]", cell.casefold())))
        spellings.setdefault("".join(cell.split()) if is_genotype else key, []).append(cell)
    codes = {key for key in spellings if 0 < sum(map(str.isalpha, key)) <= 2}
    replacements: dict[str, str] = {}
    for key, variants in spellings.items():
        if len(variants) == 1:
            continue
        differs_in_case = len({"".join(filter(str.isalpha, variant)) for variant in variants}) > 1
        # Case is meaningful in many short codes: the teeth M1 and m1, the alleles A and a.
        if differs_in_case and key in codes and not any(codes <= known for known in _CASE_INSENSITIVE_CODES):
            raise InputError(
                f"specimen {names[cells.index(variants[1])]!r} has the {field} {variants[1]!r} and others have "
                f"{variants[0]!r}; use one spelling, or pass text_columns={field!r} if they are different levels."
            )
        context.add_warning(f"In {field!r}, {format_items(map(repr, variants[1:]))} is read as {variants[0]!r}.")
        replacements |= dict.fromkeys(variants, variants[0])
    return [replacements.get(cell, cell) for cell in cells]


def parse_covariate(field: str, cells: list[str], names: list[str], context: ReadContext) -> Any:
    """An array for numbers, quantities in one unit and dates; otherwise a list of levels, with None where missing."""
    cells = clear_missing_markers(field, cells, context)
    is_free_text = normalize_heading(field) in _FREE_TEXT_FIELDS
    if not _is_text_column(field, context):
        present = ["" if cell.lower() in MISSING_TOKENS else cell for cell in cells]
        try:
            for parse in (_parse_numbers,) if is_free_text else (_parse_dates, _parse_numbers):
                if (values := parse(field, present, names, context)) is not None:
                    return values
        except InputError as error:
            if not is_free_text:
                raise InputError(f"column {field!r}: {error} text_columns={field!r} reads it as a factor.") from None
    return [str(cell) or None for cell in (cells if is_free_text else merge_levels(field, cells, names, context))]


def _parse_numbers(field: str, cells: list[str], names: list[str], context: ReadContext) -> np.ndarray | None:
    matches = {cell: match for cell in set(cells) if (match := _QUANTITY.fullmatch(cell))}
    if not matches:
        return None
    others = [cell for cell in cells if cell and cell not in matches]
    numeric_excess = sum(cell in matches for cell in cells) - len(others)
    if numeric_excess < 0 or (numeric_excess == 0 and all(map(str.isdigit, matches))) or any(map(_CODE.match, matches)):
        return None
    if others and all(map(_SUFFIXED_CODE.fullmatch, [*matches, *others])):
        context.add_warning(f"The column {field!r} mixes integers with codes such as {others[0]!r}, so is a factor.")
        return None
    units = {match["prefix"] + match["unit"].removesuffix("s") for match in matches.values()}
    if len(units - {""}) > 1 or {"", "%"} <= units:
        raise InputError(f"the values have different units ({format_items(map(repr, sorted(units)))}); use one.")
    if unit := max(units):
        context.add_note(f"The values of {field!r} are read as numbers, in {unit}.")
        cells = [matches[cell]["number"] if cell in matches else cell for cell in cells]
    values = parse_numbers(normalize_numbers(cells, context), lambda index: f"specimen {names[index]!r}")
    is_code = np.isin(values, (*MISSING_CODES, 999, -99))
    if is_code.any() and len(valid := values[~is_code & ~np.isnan(values)]):
        is_code &= (np.abs(values) > 5 * np.abs(valid).max()) | ((values < 0) & (valid.min() >= 0))
        if is_code.any():
            context.add_warning(f"In {field!r}, the outlying code {values[is_code][0]:g} counts as missing.")
            return np.where(is_code, np.nan, values)
    return values.astype(np.int64) if all(cell.lstrip("+-").isdigit() for cell in cells) else values


def _parse_dates(field: str, cells: list[str], names: list[str], context: ReadContext) -> np.ndarray | None:
    """Days since 1970-01-01, or None unless most cells are dates."""
    is_declared = re.search(r"(?i)(?:^|[\W_])date|date$|month", field) is not None
    matches = {}
    for cell in set(cells):
        # Without a date heading, 20240131 and 2024-01 could be numbers or codes.
        compact = is_declared and re.fullmatch(r"((?:19|20)\d\d)(?:[-/](\d\d)|(\d\d)(\d\d))", cell)
        if match := _DATE.fullmatch(f"{compact[1]}-{compact[2] or compact[3]}-{compact[4] or 1}" if compact else cell):
            matches[cell] = match
    if not matches:
        return None
    candidates = []
    for order in [context.date_order] if context.date_order else _DATE_FORMATS:
        days = {cell: _count_days(match, order) for cell, match in matches.items()}
        candidates.append(np.array([days.get(cell, np.nan) for cell in cells]))
    best = min(candidates, key=lambda days: np.isnan(days).sum())
    invalid = [index for index, cell in enumerate(cells) if cell and np.isnan(best[index])]
    if len(invalid) > np.isfinite(best).sum() and not is_declared:
        return None
    if invalid:
        raise InputError(f"specimen {names[invalid[0]]!r}: {cells[invalid[0]]!r} is not a date in the column's order.")
    for other in candidates:
        if (np.isnan(other) == np.isnan(best)).all() and len(differing := np.flatnonzero(np.abs(other - best) > 0)):
            name, cell = names[differing[0]], cells[differing[0]]
            raise InputError(f"specimen {name!r}: {cell!r} is ambiguous; pass date_order='dmy', 'mdy' or 'ymd'.")
    context.add_note(f"The dates in {field!r} are read as days since 1970-01-01.")
    return best


def _count_days(match: re.Match[str], order: str) -> float:
    hours = int(match["hour"] or 0) + int(match["minute"] or 0) / 60 + float(match["second"] or 0) / 3600
    if match["half"]:
        hours = hours % 12 + 12 * (match["half"].upper() == "PM")
    if zone := (match["zone"] or "").strip("Zz"):
        hours -= int(f"{zone[0]}1") * (int(zone[1:3]) + int(zone[-2:]) / 60)
    text = " ".join(re.findall(r"\d+|[A-Za-z]+", match["date"]))
    for date_format in (*_COMMON_DATE_FORMATS, *_DATE_FORMATS[order]):
        with suppress(ValueError):
            return (datetime.strptime(text, date_format) - datetime(1970, 1, 1)).days + hours / 24
    return np.nan
