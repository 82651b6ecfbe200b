"""StereoMorph shape files: tab-separated matrices between tags such as ``<landmarks.pixel>``."""

import re

import numpy as np

from preshape.errors import InputError
from preshape.io.context import PIXEL_UNIT, Specimen
from preshape.io.text import Line, parse_number, parse_points, split_cells, split_lines

_TAG = re.compile(r"<(?P<slash>/?)(?P<name>[^<>=]+?)(?P<attributes> type=[^<>]*)?>(?P<value>[^<]*)(?P<end></.*>)?")

Elements = dict[tuple[str, ...], tuple[str, list[Line]]]
"""The attributes and lines of each element, by its path below ``<shapes>``."""


def parse_stereomorph(text: str) -> list[Specimen]:
    elements = _parse_elements(text)
    values = {path[0]: lines[0][1] for path, (_, lines) in elements.items() if len(path) == 1 and lines}
    scale = parse_number(values.get("scaling", ""))
    scale = scale if scale is not None and scale > 0 else None
    # Pixel coordinates with their scale let the reader scale all specimens or none; 3D elements have no suffix.
    suffixes = ("", ".pixel", ".scaled") if scale else ("", ".scaled", ".pixel")
    names = {path[0] for path in elements if path}
    suffix = next((suffix for suffix in suffixes if {f"landmarks{suffix}", f"curves{suffix}"} & names), "")
    points, labels = _parse_matrix(*elements.get((f"landmarks{suffix}",), ("", [])))
    curve_paths = sorted(path for path in elements if len(path) == 2 and path[0] == f"curves{suffix}")
    curves = [_parse_matrix(*elements[path])[0] for path in curve_paths]
    specimen = Specimen(points, kind="landmarks", curves=curves, unit=values.get("scaling.units"), point_labels=labels)
    if suffix == ".pixel":
        specimen.scale, specimen.unit = scale, specimen.unit if scale else PIXEL_UNIT
        for block in (points, *curves):
            block[:, 1] *= -1  # y points upward, as in StereoMorph's own scaled coordinates
    if curves and not len(points):
        specimen.points, specimen.kind, specimen.curves = np.concatenate(curves), None, curves * (len(curves) > 1)
    return [specimen]


def _parse_elements(text: str) -> Elements:
    elements: Elements = {}
    path: list[str] = []
    for number, line in split_lines(text):
        tag = _TAG.fullmatch(line)
        if tag and not tag["slash"]:
            path.append(tag["name"].strip())
            elements[tuple(path[1:])] = (tag["attributes"] or "", [(number, tag["value"])] * bool(tag["value"]))
            if tag["end"]:
                path.pop()
        elif not path or (tag and tag["name"] != path[-1]):
            raise InputError(f"line {number}: {line[:40]!r} belongs to no open element.")
        elif tag:
            path.pop()
        else:
            elements[tuple(path[1:])][1].append((number, line))
    if path:
        raise InputError(f"<{path[-1]}> is never closed; the file is truncated.")
    return elements


def _parse_matrix(attributes: str, lines: list[Line]) -> tuple[np.ndarray, tuple[str, ...] | None]:
    lines = lines["colnames=TRUE" in attributes :]
    if (declared := re.search(r"nrow=(\d{1,12})", attributes)) and int(declared[1]) != len(lines):
        raise InputError(f"a matrix declares {declared[0]} but has {len(lines)} rows.")
    rows = [(number, split_cells(line)) for number, line in lines]
    labels = tuple(row.pop(0) for _, row in rows) if "rownames=TRUE" in attributes else None
    return parse_points(rows), labels
