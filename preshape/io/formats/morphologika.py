"""Morphologika files, which consist of sections such as ``[names]`` and ``[rawpoints]``."""

import re

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen
from preshape.io.text import Line, parse_count, parse_point_block, split_cells, split_lines

_COUNT_SECTIONS = ("individuals", "landmarks", "dimensions")


def parse_morphologika(text: str, context: ReadContext) -> list[Specimen]:
    sections = _split_sections(text)
    for name in (*_COUNT_SECTIONS, "rawpoints"):
        if not sections.get(name):
            raise InputError(f"the [{name}] section is absent or empty; the file may be truncated.")
    count, point_count, dims = (parse_count(sections[name][0][1], sections[name][0][0]) for name in _COUNT_SECTIONS)
    if dims not in (2, 3):
        raise InputError(f"line {sections['dimensions'][0][0]}: [dimensions] must be 2 or 3, not {dims}.")
    points = parse_point_block(sections["rawpoints"], count * point_count, sections["individuals"][0][0], dims)
    specimens = [Specimen(shape, kind="landmarks") for shape in points.reshape(count, point_count, dims)]
    headings = [heading for _, line in sections.get("labels", []) for heading in split_cells(line)]
    for name in ("names", "groups", "labelvalues"):
        lines = sections.get(name, [])
        values = _expand_groups(lines, count) if name == "groups" else [line for _, line in lines]
        if values and len(values) != count:
            raise InputError(f"line {lines[0][0]}: [{name}] covers {len(values)} specimens, not {count}.")
        for specimen, value in zip(specimens, values, strict=False):
            if name == "names":
                specimen.name = value
            elif name == "groups":
                specimen.fields["group"] = value
            elif len(cells := [value] if len(headings) == 1 else split_cells(value)) == len(headings):
                specimen.fields |= dict(zip(headings, cells, strict=True))
            else:
                context.add_warning(f"Rows of [labelvalues] that do not have {len(headings)} values are left out.")
    return specimens


def _split_sections(text: str) -> dict[str, list[Line]]:
    sections: dict[str, list[Line]] = {}
    body: list[Line] = []
    for number, line in split_lines(text, "'\""):
        if heading := re.match(r"(?i)\[([a-z ]+)\]([^']*)", line):
            name, value = heading[1].lower().replace(" ", ""), heading[2].strip()
            if name in sections:
                raise InputError(f"line {number}: a second [{name}] section; save each study in its own file.")
            body = sections[name] = [(number, value)] if value else []
        else:
            body.append((number, line))
    return sections


def _expand_groups(lines: list[Line], specimen_count: int) -> list[str]:
    """One label for each specimen from ``name count name count ...``."""
    groups: list[str] = []
    for number, line in lines:
        if len(tokens := line.split()) % 2:
            raise InputError(f"line {number}: [groups] must have pairs of a name and a count.")
        for name, count in zip(tokens[::2], tokens[1::2], strict=True):
            if len(groups) + parse_count(count, number) > specimen_count:
                raise InputError(f"line {number}: [groups] counts more than the {specimen_count} specimens.")
            groups += [name] * int(count)
    return groups
