"""TPS files, as tpsDig, tpsRelw and geomorph write them."""

import re
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import PureWindowsPath

import numpy as np

from preshape.errors import InputError
from preshape.io.context import MISSING_CODES, ReadContext, Specimen
from preshape.io.metadata import COMMENT_PREFIX, NO_MISSING_CODES_COMMENT, parse_comment
from preshape.io.text import is_number, parse_count, parse_number, parse_point_block, split_lines, split_values

_KEY_LINE = re.compile(r"\n([^\n=#]*+)=(.*)")
_LANDMARK_KEYS = ("LM", "LM3")
_POINT_KEYS = frozenset({*_LANDMARK_KEYS, "POINTS", "POINTS3"})


@dataclass(slots=True)
class _Entry:
    """A ``KEY=value`` line and the text that follows it."""

    line_number: int
    key: str
    value: str
    body: str
    points: np.ndarray | None = None

    @property
    def lines(self) -> list[tuple[int, str]]:
        return split_lines(self.body, "#\"'", self.line_number)

    def parse_points(self, dims: int | None) -> np.ndarray:
        if self.points is not None:
            return self.points
        count = parse_count("".join(self.value.split()[:1]), self.line_number)
        return parse_point_block(self.lines, count, self.line_number, dims)

    def reject_coordinates(self, cause: str) -> None:
        for number, line in self.lines:
            if all(map(is_number, split_values(line)[:2])):
                raise InputError(f"line {number}: {line[:40]!r} {cause}.")


def parse_tps(text: str, context: ReadContext) -> list[Specimen]:
    entries = _split_entries(text)
    _parse_points_in_bulk([entry for entry in entries if entry.key in _POINT_KEYS and entry.value != "0"])
    records = _group_records(entries)
    specimens = []
    for number, record in enumerate(records, 1):
        try:
            specimens.append(_parse_record(record, context))
        except InputError as error:
            name = _get_name(record)
            raise InputError(f"specimen {number}{f' ({name})' * bool(name)}: {error}") from None
    if len(records) > 1 and not text.endswith("\n"):  # the last line may be truncated
        *others, last = (record[-1] for record in records)
        if last.lines and not any(other.lines for other in others):
            raise InputError(f"line {last.lines[-1][0]}: the last record lacks its closing lines; it is truncated.")
        if last.key == "SCALE" and all(len(last.value) < len(other.value) for other in others):
            context.add_warning(f"Line {last.line_number}, SCALE={last.value}, is short and may be truncated.")
    return specimens


def _split_entries(text: str) -> list[_Entry]:
    """The file's entries; the first has an empty key and contains any preamble."""
    parts = _KEY_LINE.split(f"\n{text}")
    keys, values, bodies = ["", *parts[1::3]], ["", *parts[2::3]], parts[::3]
    values = [value.strip().rstrip(",; \t") for value in values]
    if '"' in text:  # spreadsheets quote a whole line that contains a comma
        values = [value.strip('"') if key[:1] == '"' else value for key, value in zip(keys, values, strict=True)]
    line_numbers = accumulate([body.count("\n") + 1 for body in bodies], initial=0)
    return list(map(_Entry, line_numbers, [key.strip(' \t"').upper() for key in keys], values, bodies, strict=False))


def _parse_points_in_bulk(entries: list[_Entry]) -> None:
    """Fast path: set each entry's ``points`` in one pass, if every line is exactly one point."""
    blocks = [entry.body.strip() for entry in entries]
    counts = [block.count("\n") + 1 for block in blocks]
    if not blocks or not all(blocks) or list(map(str, counts)) != [entry.value for entry in entries]:
        return
    try:
        points = np.loadtxt("\n".join(blocks).split("\n"), comments=None, ndmin=2)
    except ValueError:
        return
    allowed_dims = (3,) if any(entry.key == "LM3" for entry in entries) else (2, 3)
    if len(points) == sum(counts) and points.shape[1] in allowed_dims and not np.isinf(points).any():
        for entry, count, end in zip(entries, counts, accumulate(counts), strict=True):
            entry.points = points[end - count : end]


def _group_records(entries: list[_Entry]) -> list[list[_Entry]]:
    # Most programs start a record with LM=, but some put ID= or IMAGE= before it.
    first_key = next((entry.key for entry in entries if entry.key in (*_LANDMARK_KEYS, "ID", "IMAGE", "SCALE")), None)
    if first_key is None:
        raise InputError("the file has no LM= line, so it is not a TPS file.")
    start_keys = _LANDMARK_KEYS if first_key in _LANDMARK_KEYS else (first_key,)
    starts = [index for index, entry in enumerate(entries) if entry.key in start_keys]
    for entry in entries[: starts[0]]:
        entry.reject_coordinates("comes before any LM= line")
    return [entries[start:stop] for start, stop in pairwise([*starts, len(entries)])]


def _get_name(record: list[_Entry]) -> str:
    values = {entry.key: entry.value for entry in record}
    after_count = values.get("LM", values.get("LM3", "")).split(maxsplit=1)[1:]
    return values.get("ID") or "".join(after_count) or PureWindowsPath(values.get("IMAGE", "")).stem


def _parse_record(record: list[_Entry], context: ReadContext) -> Specimen:
    landmarks = [entry for entry in record if entry.key in _LANDMARK_KEYS]
    if len(landmarks) != 1:
        raise InputError(f"line {record[0].line_number}: the record has {len(landmarks)} LM= lines, not one.")
    dims = 3 if landmarks[0].key == "LM3" else None
    specimen = Specimen(landmarks[0].parse_points(dims), _get_name(record), "landmarks")
    specimen.missing_codes, curves = (*MISSING_CODES, -1), specimen.curves
    counts = {"CURVES": 0, "OUTLINES": 0}
    for entry in record:
        if entry.key in _POINT_KEYS:
            curves += [] if entry is landmarks[0] else [entry.parse_points(dims)]
            continue
        if entry.key in counts:
            counts[entry.key] += parse_count(entry.value, entry.line_number)
        elif entry.key != "ID":
            _apply_attribute(specimen, entry)
        if entry.body.strip() and entry.lines:
            entry.reject_coordinates(f"follows {entry.key[:40]}=; an LM= or POINTS= line is absent")
            if entry.key != "COMMENT":
                context.add_warning(f"Lines of plain text after {entry.key[:40]}= are left out.")
    if len(curves) < (count := sum(counts.values())):
        raise InputError(f"line {record[-1].line_number}: truncated after {len(curves)} of its {count} curves.")
    if curves and not len(specimen.points):
        if len({curve.shape[1] for curve in curves}) > 1:
            raise InputError("the record mixes 2D and 3D curves.")
        specimen.points, specimen.curves = np.concatenate(curves), curves if len(curves) > 1 else []
        specimen.kind = "closed" if counts["OUTLINES"] == len(curves) == 1 else None
    return specimen


def _apply_attribute(specimen: Specimen, entry: _Entry) -> None:
    if entry.key == "SCALE":
        if (scale := parse_number(entry.value)) is None or scale < 0:
            raise InputError(f"line {entry.line_number}: SCALE={entry.value[:40]} is not a positive number.")
        if scale > 0:
            if specimen.scale not in (None, scale):
                raise InputError(f"line {entry.line_number}: the record has a second, different SCALE.")
            specimen.scale = scale
    elif entry.key == "COMMENT" and entry.value == NO_MISSING_CODES_COMMENT:
        specimen.missing_codes = ()
    elif entry.key == "COMMENT" and entry.value.startswith(f"{COMMENT_PREFIX}{{"):
        parse_comment(specimen, entry.value)
    elif entry.key == "VARIABLES" and "=" in entry.value:
        # A comma separates variables only if another name follows it; otherwise it is a decimal comma or text.
        for variable in re.split(r"[,;](?=[^,;=]*=)", entry.value):
            key, _, value = variable.partition("=")
            specimen.fields[key.strip()] = value.strip()
    elif entry.key in ("CHAIN", "RADII", "RADIIXY"):
        raise InputError(f"line {entry.line_number}: {entry.key}= outlines are unsupported; save them as x, y points.")
    else:
        specimen.fields[entry.key.lower()] = entry.value
