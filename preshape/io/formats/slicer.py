"""3D Slicer markups, ``.fcsv`` and ``.mrk.json``; coordinates are converted to LPS."""

import csv
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, translate_errors
from preshape.io.text import parse_numbers, parse_points

_KINDS = {"Fiducial": "landmarks", "Curve": "open", "ClosedCurve": "closed"}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_STATUSES = ("undefined", "preview", "defined", "missing")
_STATUS_COLUMN = 14  # since Slicer 5, the named columns are followed by an index into _STATUSES and one more
_UNPLACED_STATUSES = [str(index) for index, status in enumerate(_STATUSES) if status != "defined"]
_AUTOMATIC_LABEL = re.compile(r"(?i)(?!(?:lm|landmark|point|pt)[-_]\d+$)(.+)[-_]\d+")  # <node>-<n>


def build_specimen(points: np.ndarray, system: str, labels: Sequence[str], context: ReadContext) -> Specimen:
    """A point list in millimeters."""
    nodes = {match and match[1] for match in map(_AUTOMATIC_LABEL.fullmatch, labels)}
    points, is_automatic = convert_to_lps(points, system, context), len(nodes) == 1 and None not in nodes
    return Specimen(points, kind="landmarks", unit="mm", point_labels=tuple(labels), has_automatic_labels=is_automatic)


def convert_to_lps(points: np.ndarray, system: str, context: ReadContext) -> np.ndarray:
    if system.upper() in ("LPS", "1"):
        return points
    if system.upper() not in ("RAS", "0"):
        raise InputError(f"the coordinate system is {system[:20]!r}; only RAS and LPS are read.")
    context.add_note("RAS coordinates are converted to LPS.")
    return points * [-1, -1, 1]


def parse_fcsv(text: str, context: ReadContext) -> list[Specimen]:
    settings = {"coordinatesystem": "RAS", "columns": _FCSV_COLUMNS}
    lines = []
    # Slicer can leave a stray line break before the status columns.
    text = re.sub(r"(?m)\n{1,2}(?=,\d,\d *$)", "", text)
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip('" \t').startswith("#"):
            key, _, value = line.replace('"', "").partition("=")
            settings[key.strip("# \t").lower()] = value.strip(" \t,;")
        elif line.strip(" \t,;"):
            lines.append((number, line))
    separator = max(",;\t", key=lines[0][1].count) if lines else ","
    separator = next((mark for mark in ";\t" if mark in settings["columns"]), separator)
    columns = [name.strip() for name in settings["columns"].lower().replace(separator, ",").split(",")]
    if not {"x", "y", "z"} <= set(columns):
        raise InputError("the '# columns' line does not name x, y and z.")
    axes = [columns.index(axis) for axis in "xyz"]
    with translate_errors("a Slicer point list"):
        rows = [[cell.strip() for cell in next(csv.reader([line], delimiter=separator))] for _, line in lines]
    coordinates = []
    for (number, _), row in zip(lines, rows, strict=True):
        if len(row) < max(max(axes) + 1, min(len(rows[0]), len(columns) - 2)):
            raise InputError(f"line {number}: the row has only {len(row)} fields; the file may be truncated.")
        is_unplaced = len(row) == _STATUS_COLUMN + 2 and row[_STATUS_COLUMN] in _UNPLACED_STATUSES
        coordinates.append((number, ["" if is_unplaced else row[axis].replace(",", ".") for axis in axes]))
    labels = [dict(zip(columns, row, strict=False)).get("label", "") for row in rows]
    return [build_specimen(parse_points(coordinates, 3), settings["coordinatesystem"], labels, context)]


def parse_markups(text: str, context: ReadContext) -> list[Specimen]:
    with translate_errors("Slicer markups JSON"):
        markups = json.loads(text)["markups"]
        shapes = [markup for markup in markups if markup.get("type", "Fiducial") in _KINDS]
        if len(shapes) != 1:
            raise InputError(f"the file has {len(shapes)} point lists or curves; save one in each file.")
        if len(markups) > 1:
            context.add_note("Markups other than the point list or curve are left out.")
        markup = shapes[0]
        control_points = markup.get("controlPoints", [])
        values = [repr(value) for point in control_points for value in _get_position(point)]
        points = parse_numbers(values, lambda i: f"control point {i // 3 + 1}").reshape(-1, 3)
        unit = markup.get("coordinateUnits", "mm")  # a name, or a code, its scheme and its meaning
        kind = _KINDS[markup.get("type", "Fiducial")]
        labels = [str(point.get("label") or "").strip() for point in control_points if kind == "landmarks"]
        specimen = build_specimen(points, markup.get("coordinateSystem", "LPS"), labels, context)
        specimen.kind, specimen.unit = kind, str(unit[0] if isinstance(unit, list) else unit)
        return [specimen]


def _get_position(point: dict[str, Any]) -> list[Any]:
    status = str(point.get("positionStatus", "defined")).strip().lower()
    if status not in _STATUSES:
        raise InputError(f"control point {point.get('label', '')!r} has the unknown positionStatus {status[:40]!r}.")
    if status != "defined" or not point.get("position"):
        return [None] * 3
    if len(point["position"]) != 3:
        raise InputError(f"the position of control point {point.get('label', '')!r} is not three numbers.")
    return list(point["position"])
