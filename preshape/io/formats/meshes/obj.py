"""OBJ files. trimesh splits and reorders vertices by texture, and vertex order can be correspondence."""

import re

import numpy as np

from preshape.errors import InputError
from preshape.io.formats.meshes.geometry import Geometry
from preshape.io.text import normalize_newlines, parse_points, split_lines


def parse_obj(content: bytes) -> Geometry:
    vertex_rows: list[tuple[int, list[str]]] = []
    cells: dict[str, list[list[int]]] = {"f": [], "l": [], "p": []}
    content = re.sub(rb"(?m)^[vflp][ \t](?:.*\\\r?\n)+", lambda lines: re.sub(rb"\\\r?\n", b" ", lines[0]), content)
    for number, (keyword, *tokens) in tokenize_rows(content):
        if keyword == "v":
            vertex_rows.append((number, tokens))
        elif keyword in cells:
            if keyword == "f" and len(tokens) < 3:
                raise InputError(f"line {number}: the face has fewer than 3 vertices; the file may be truncated.")
            indices = [int(token.partition("/")[0]) for token in tokens]
            cells[keyword].append([index - 1 if index >= 0 else len(vertex_rows) + index for index in indices])
    return Geometry(parse_vertices(vertex_rows), cells["f"], polylines=cells["l"], point_cells=cells["p"])


def tokenize_rows(content: bytes) -> list[tuple[int, list[str]]]:
    """The line number and tokens of each line that is not blank or a comment."""
    text = normalize_newlines(content.decode("ascii", "replace"))
    return [(number, line.split()) for number, line in split_lines(re.sub(r"#.*", "", text))]


def parse_vertices(rows: list[tuple[int, list[str]]]) -> np.ndarray:
    return parse_points([(number, [token.replace(",", ".") for token in tokens[:3]]) for number, tokens in rows], 3)
