"""OFF files. trimesh accepts a truncated file."""

import re

import numpy as np

from preshape.errors import InputError
from preshape.io.formats.meshes.geometry import Geometry
from preshape.io.formats.meshes.obj import parse_vertices, tokenize_rows
from preshape.io.formats.meshes.ply import ElementReader, Property
from preshape.io.text import parse_count


def parse_off(content: bytes) -> Geometry:
    if header := re.match(rb"OFF BINARY[ \r]*\n", content):
        reader = ElementReader(content, header.end() + 12, ">")
        return _read_off_elements(reader, *np.frombuffer(content, ">u4", 2, header.end()).tolist())
    (number, tokens), *rows = tokenize_rows(content)
    if not (keyword := re.match(r"(?i)(?:ST)?C?N?OFF", " ".join(tokens))):
        raise InputError(f"line {number}: an OFF file starts with the keyword OFF.")
    if not (counts := keyword.string[keyword.end() :].split()):
        (number, counts), *rows = rows
    vertex_count, face_count = (parse_count(count, number) for count in counts[:2])
    vertex_rows, face_rows = rows[:vertex_count], rows[vertex_count : vertex_count + face_count]
    if (
        len(rows) >= vertex_count + face_count
        and all(len(tokens) >= 3 for _, tokens in vertex_rows)
        and all(len(tokens) > parse_count(tokens[0], number) for number, tokens in face_rows)
    ):
        polygons = [[int(token) for token in tokens[1 : 1 + int(tokens[0])]] for _, tokens in face_rows]
        return Geometry(parse_vertices(vertex_rows), polygons)
    # Without per-row colors, line breaks are not significant.
    lines = {number: " ".join(tokens) for number, tokens in [(number, counts[3:]), *rows]}
    body = "\n".join(lines.get(number, "") for number in range(1, max(lines) + 1))
    return _read_off_elements(ElementReader(body.encode(), 0, None), vertex_count, face_count)


def _read_off_elements(reader: ElementReader, vertex_count: int, face_count: int) -> Geometry:
    coordinates = reader.read_element("vertex", vertex_count, [Property(axis, "f") for axis in "xyz"])
    properties = [Property("indices", "i", "i")] + [Property("color", "f", "i")] * bool(reader.byte_order)
    polygons = reader.read_element("face", face_count, properties).get("indices", ())
    reader.check_end()
    return Geometry(np.transpose(list(coordinates.values())), polygons)
