"""Single specimens with one point on each line: ``.pts`` and ShapeWorks ``.particles``."""

import re

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen
from preshape.io.text import parse_count, parse_number, parse_point_block, split_lines, split_values


def parse_pts(text: str, context: ReadContext) -> list[Specimen]:
    """Landmark Editor's and Checkpoint's named points, the braced lists of face annotations, or bare points."""
    lines = split_lines(text, "#")
    has_version = bool(lines) and lines[0][1].lower().startswith("version")
    if not (lines := lines[has_version:]):
        raise InputError("the file has no points; it may be truncated.")
    count_line, declared = lines[0][0], re.fullmatch(r"(?i)(?:n_points\s*:\s*)?([0-9]+)", lines[0][1])
    lines = lines[bool(declared) :]
    if lines and lines[0][1] == "{":
        if lines[-1][1] != "}":
            raise InputError(f"line {lines[-1][0]}: the closing brace is absent; the file is truncated.")
        lines = lines[1:-1]
    first_values, labels = split_values(lines[0][1]) if lines else [], None
    if first_values and (parse_number(first_values[0]) is None or (has_version and len(first_values) == 4)):
        rows = [re.split(r"[\s,;]+", line, maxsplit=1) for _, line in lines]
        labels = tuple(row[0] for row in rows)
        lines = [(number, "".join(row[1:])) for (number, _), row in zip(lines, rows, strict=True)]
    points = parse_point_block(lines, parse_count(declared[1], count_line) if declared else len(lines), count_line)
    return [Specimen(points, kind="landmarks" if has_version else None, point_labels=labels)]


def parse_particles(text: str, context: ReadContext) -> list[Specimen]:
    lines = split_lines(text, "#")
    return [Specimen(parse_point_block(lines, len(lines), 1, 3), kind="landmarks")]
