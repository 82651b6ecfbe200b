"""Identification of coordinate columns by their headings."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from preshape.errors import InputError
from preshape.io.context import ReadContext, format_items
from preshape.io.tables.table import Table, normalize_heading

ID_HEADINGS = (
    *("specimen", "specimen id", "specimen name", "id", "name", "individual", "individual id", "ind", "indiv"),
    *("sample", "sample id", "subject", "shape", "shape id", "object", "outline", "file", "file name", "image"),
)
POINT_HEADINGS = (
    *("point", "point id", "point index", "point number", "landmark", "landmark id", "landmark index"),
    *("landmark number", "landmark name", "lm", "lm id", "coord id", "vertex", "node", "pt"),
    *("point no", "landmark no", "lm no", "lmk"),
)
LABEL_HEADINGS = ("landmark name", "landmark label", "point name", "point label", "landmark", "label", "name")
GROUP_HEADINGS = ("group", "groups")

_UNIT_SUFFIX = re.compile(r"[(\[][^(\[]*[)\]]$")
_AXIS_LAST = re.compile(r"(?P<point>.*)(?P<axis>[xyz])", re.DOTALL)
_AXIS_FIRST = re.compile(r"(?P<axis>[xyz])(?P<point>.*)", re.DOTALL)
_FLAT_HEADING = re.compile(r"(\D*coord(?:inate)?s?|v|x)([0-9]{1,9})")
_ANGLE_HEADINGS = (  # of the elevation and the azimuth; a measured direction precedes the location of its site
    ("inclination|incl|inc", "declination|decl|dec"),
    ("plunge", "trend|azimuth|bearing"),
    ("^i(?=[gs]?$)", "^d(?=[gs]?$)"),
    ("latitude|lat", "longitude|long|lng|lon"),
)
_DESCRIPTOR = re.compile(
    r"centroid|cent(?:er|re)|mean|origin|offset|scale|ruler|image|pixel|res(?:olution)?|utm|site|gps"
)
_NUMBERED_POINT = re.compile(r"(\D*)([0-9]{1,9})")


@dataclass(frozen=True)
class Layout:
    """``long``: a row is a point. ``wide``: a row is a specimen. ``flat``: wide, with headings that name no axes."""

    form: Literal["long", "wide", "flat", "angles", "LPS", "RAS"]
    columns: list[int]
    dims: int = 0
    extra_headings: tuple[str, ...] = ()
    point_labels: tuple[str, ...] | None = None


def find_id_column(table: Table, candidates: Sequence[int], context: ReadContext) -> int | None:
    """The column that ``id_column=`` names, or else the first match of ``ID_HEADINGS``."""
    requested = table.find_column([context.id_column], candidates) if context.id_column else None
    context.has_id_column |= requested is not None
    return table.find_column(ID_HEADINGS, candidates) if requested is None else requested


def find_layout(headings: Sequence[str]) -> Layout | None:
    names = [normalize_heading(_UNIT_SUFFIX.sub("", heading[:200])) for heading in headings]
    layout = _find_axis_columns(names, headings) or _find_flat_columns(names)
    if layout is None:
        layout = _find_angle_columns(names, headings, _ANGLE_HEADINGS)
        for system in ("LPS", "RAS"):  # a table of 3D Slicer control points
            if layout is None and {"label", *system.lower()} <= set(names):
                return Layout(system, [names.index(axis) for axis in system.lower()], 3)
        return layout
    if layout.form == "long" and layout.dims == 2 and not {*map(normalize_heading, POINT_HEADINGS)} & {*names}:
        return _find_angle_columns(names, headings, _ANGLE_HEADINGS[:2]) or layout  # x and y locate the site
    return layout


def _find_axis_columns(names: list[str], headings: Sequence[str]) -> Layout | None:
    points = max(
        (_group_axes_by_point(names, pattern) for pattern in (_AXIS_LAST, _AXIS_FIRST)), key=_count_complete_points
    )
    complete = {point: axes for point, axes in points.items() if {"x", "y"} <= axes.keys()}
    if not complete:
        return None
    numbered = [point for point, repeat in complete if repeat or _NUMBERED_POINT.fullmatch(point)]
    if ("", 0) in complete and len(numbered) < 2:  # other pairs, such as tip_x and tip_y, describe the specimen
        complete = {("", 0): complete["", 0]}
    if len(numbered) >= 2:
        complete = {key: axes for key, axes in complete.items() if not _DESCRIPTOR.fullmatch(key[0])}
    dims = 3 if any("z" in axes for axes in complete.values()) else 2
    series = {re.sub("[0-9]+", "0", point) for point, _ in complete} if len(complete) > 1 else set()
    for (point, repeat), axes in points.items():
        if len(axes) < dims and ((point, repeat) in complete or re.sub("[0-9]+", "0", point) in series):
            absent_axes = " or ".join(axis for axis in "xyz"[:dims] if axis not in axes)
            raise InputError(f"the column {headings[min(axes.values())]!r} has no {absent_axes} column.")
    ordered = list(complete)
    matches = [match for point, _ in ordered if (match := _NUMBERED_POINT.fullmatch(point))]
    if len(matches) == len(ordered) and len({match[1] for match in matches}) == 1:  # x1, x10, x2 in lexicographic order
        ordered.sort(key=lambda key: (key[1], int(key[0].removeprefix(matches[0][1]))))
    columns = [complete[point][axis] for point in ordered for axis in "xyz"[:dims]]
    unnumbered = [
        headings[complete[key]["x"]] for key in ordered if not key[1] and not _NUMBERED_POINT.fullmatch(key[0])
    ]
    if len(complete) == len(unnumbered) == 2:
        raise InputError(f"{' and '.join(map(repr, unnumbered))} could each be the coordinates; name one pair x, y.")
    is_renumbered = f"{''.join(unnumbered)}.1" in headings  # as pandas and R rename repeated headings
    extra = unnumbered if len(matches) > len(unnumbered) and not is_renumbered else []
    labels = None
    if all(point and not repeat for point, repeat in ordered):
        axis = r"(?i)[\W_]*x\W*$" if names[columns[0]] == f"{ordered[0][0]}x" else r"(?i)^\W*x[\W_]*"
        labels = tuple(re.sub(axis, "", _UNIT_SUFFIX.sub("", headings[column]).strip()) for column in columns[::dims])
    return Layout("long" if len(complete) == 1 else "wide", columns, dims, tuple(extra), labels)


def _group_axes_by_point(names: list[str], pattern: re.Pattern[str]) -> dict[tuple[str, int], dict[str, int]]:
    """Each point's columns by axis; a point is a name, and the count of earlier columns with the same heading."""
    points: dict[tuple[str, int], dict[str, int]] = {}
    counts: Counter[str] = Counter()
    has_row_names = names[:1] == ["x"] and names[1:2] != ["y"] and names.count("x") > names.count("y")
    for column, name in enumerate(names):
        if (match := pattern.fullmatch(name)) and not (column == 0 and has_row_names):  # R calls its row names X
            points.setdefault((match["point"], counts[name]), {})[match["axis"]] = column
            counts[name] += 1
    return points


def _count_complete_points(points: dict[tuple[str, int], dict[str, int]]) -> int:
    return sum({"x", "y"} <= axes.keys() for axes in points.values())


def _find_flat_columns(names: list[str]) -> Layout | None:
    """``RawCoord1, RawCoord2, ...`` or ``ProcCoord1, ...`` from MorphoJ, and R's ``V1, V2, ...``."""
    series: dict[str, list[tuple[int, int]]] = {}
    for column, name in enumerate(names):
        if match := _FLAT_HEADING.fullmatch(name):
            series.setdefault(match[1], []).append((int(match[2]), column))
    for prefix in sorted(series, key=lambda prefix: prefix != "rawcoord"):
        numbers, columns = zip(*sorted(series[prefix]), strict=True)
        if len(numbers) >= 6:
            if numbers != tuple(range(numbers[0], numbers[0] + len(numbers))):
                raise InputError(f"the columns {prefix}{numbers[0]} to {prefix}{numbers[-1]} skip or repeat a number.")
            return Layout("flat", list(columns))
    return None


def _find_angle_columns(
    names: list[str], headings: Sequence[str], patterns: Sequence[tuple[str, str]]
) -> Layout | None:
    """Elevation and azimuth columns whose headings share their affixes, as dir_inc and dir_dec do."""
    for pair in patterns:
        elevations, azimuths = (
            {
                (name[: match.start()], name[match.end() :]): column
                for column, name in reversed(list(enumerate(names)))
                if (match := re.search(pattern, name))
            }
            for pattern in pair
        )
        affixes = [affix for affix in elevations if affix in azimuths]
        affixes = [affix for affix in affixes if affix == ("", "")] or affixes
        if len(affixes) > 1:
            listed = format_items(sorted(repr(headings[azimuths[affix]]) for affix in affixes))
            raise InputError(f"{listed} could each be the direction; name one pair dec, inc or latitude, longitude.")
        if affixes:
            return Layout("angles", [elevations[affixes[0]], azimuths[affixes[0]]], 2)
    return None
