"""Legacy VTK files, ASCII or binary; the lightweight mesh libraries do not read their usual ``POLYDATA`` form."""

import re
from itertools import pairwise

import numpy as np

from preshape.errors import InputError
from preshape.io.formats.meshes.geometry import Geometry

_HEADER = re.compile(rb"(?i)\s*# vtk[^\n]*\n(?:[^\n]*\n)??\s*(ASCII|BINARY)\s+DATASET\s+(POLYDATA|UNSTRUCTURED_GRID)")
_SECTION_PATTERN = (
    rb"(POINTS|VERTICES|LINES|POLYGONS|TRIANGLE_STRIPS|CELLS|CELL_TYPES|POINT_DATA|CELL_DATA)"
    rb"\s+([0-9]+)(?:[ \t]+(\w+))?[ \t\r]*\n?"
)
_SECTION = re.compile(rb"(?i)\s*" + _SECTION_PATTERN)
_SKIPPED_BLOCK = re.compile(rb"(?is)\s*(?:METADATA|FIELD)\b.*?(?:\n(?=[ \t]*" + _SECTION_PATTERN + rb")|\Z)")
_ARRAY_HEADER = re.compile(rb"(?i)\s*(?:OFFSETS|CONNECTIVITY)[ \t]+(\w+)[ \t\r]*\n?")
_ASCII_ARRAY_END = re.compile(rb"(?i)\s(?!nan|inf)[a-z]|\Z")
_DTYPES = {"float": "f4", "double": "f8", "char": "i1", "short": "i2", "int": "i4", "long": "i8", "vtkidtype": "i4"}
_DTYPES |= {"unsigned_char": "u1", "unsigned_short": "u2", "unsigned_int": "u4", "unsigned_long": "u8"}
_DTYPES |= {f"vtktype{name}": np.dtype(name).str[1:] for name in ("int32", "int64", "uint32", "uint64")}
_SECTIONS = {"VERTICES": "point_cells", "LINES": "polylines", "TRIANGLE_STRIPS": "strips", "POLYGONS": "polygons"}
_CELL_CATEGORIES = dict.fromkeys((0, 1, 2), "point_cells") | dict.fromkeys((3, 4, 21), "polylines") | {6: "strips"}
_CELL_CATEGORIES |= dict.fromkeys((5, 7, 8, 9, 22, 23), "polygons")
# Pixels and quadratic cells do not list their nodes along the boundary.
_NODE_ORDERS = {8: (0, 1, 3, 2), 21: (0, 2, 1), 22: (3, 1, 4, 2, 5, 0), 23: (4, 1, 5, 2, 6, 3, 7, 0)}


class _Cursor:
    def __init__(self, content: bytes, offset: int, is_binary: bool) -> None:
        self.content, self.offset, self.is_binary = content, offset, is_binary

    def consume_pattern(self, pattern: re.Pattern[bytes]) -> list[str]:
        """The groups of ``pattern`` at the offset, or an empty list if it does not match there."""
        if not (match := pattern.match(self.content, self.offset)):
            return []
        self.offset = match.end()
        return [group.decode() for group in match.groups(b"")]

    def read_array(self, count: int, type_name: str) -> np.ndarray:
        dtype = np.dtype(">" + _DTYPES[type_name.lower()])
        if self.is_binary:
            available_count = (len(self.content) - self.offset) // dtype.itemsize
            values = np.frombuffer(self.content, dtype, min(count, available_count), self.offset)
            self.offset += values.nbytes
        else:
            end = max(self.offset, next(_ASCII_ARRAY_END.finditer(self.content, self.offset - 1)).start())
            tokens = self.content[self.offset : end].replace(b",", b".").rstrip(b"\0\x1a").split()
            values, self.offset = np.array(tokens, float if dtype.kind == "f" else np.int64), end
        if len(values) != count:
            location = "" if self.is_binary else f"line {len(self.content[: self.offset].splitlines())}: "
            cause = "; the file is truncated" * (len(values) < count)
            raise InputError(f"{location}an array has {len(values)} values, but declares {count}{cause}.")
        return values

    def read_cells(self, count: int, size: int) -> list[list[int]]:
        if header := self.consume_pattern(_ARRAY_HEADER):  # format 5: OFFSETS, then CONNECTIVITY
            offsets = self.read_array(count, header[0]).tolist()
            if not (match := _ARRAY_HEADER.search(self.content, self.offset)):
                raise InputError("the OFFSETS have no CONNECTIVITY; the file is truncated.")
            self.offset = match.end()
            indices = self.read_array(size, match[1].decode()).tolist()
            if offsets != sorted(offsets) or (offsets and (offsets[0], offsets[-1]) != (0, size)):
                raise InputError(f"the OFFSETS do not increase from 0 to the declared size {size}.")
            return [indices[start:stop] for start, stop in pairwise(offsets)]
        values, cells, start = self.read_array(size, "int").tolist(), [], 0
        while start < size and values[start] >= 0:
            cells.append(values[start + 1 : start + 1 + values[start]])
            start += 1 + values[start]
        if size and (start, len(cells)) != (size, count):
            raise InputError(f"the cell sizes do not match the declared {count} cells in {size} values.")
        return cells


def parse_vtk(content: bytes) -> Geometry:
    if b"\n" not in content:
        content = content.replace(b"\r", b"\n")
    if not (header := _HEADER.match(content)):
        raise InputError("the file is not legacy VTK with POLYDATA or an UNSTRUCTURED_GRID.")
    cursor = _Cursor(content, header.end(), header[1].upper() == b"BINARY")
    vertices = np.empty((0, 3))
    cells: dict[str, list[list[int]]] = {category: [] for category in _CELL_CATEGORIES.values()}
    untyped_cells: list[list[int]] = []
    while True:
        cursor.consume_pattern(_SKIPPED_BLOCK)
        if not (section := cursor.consume_pattern(_SECTION)):
            if remainder := content[cursor.offset :].strip(b" \t\r\n\0\x1a"):
                raise InputError(f"{remainder[:20]!r} is not a section header; the file is truncated or corrupted.")
            break
        name, count, argument = section[0].upper(), int(section[1]), section[2]
        if name.endswith("_DATA"):
            break
        if name == "POINTS":
            vertices = cursor.read_array(3 * count, argument).reshape(-1, 3)
        elif name == "CELLS":
            untyped_cells = cursor.read_cells(count, int(argument))
        elif name == "CELL_TYPES":
            for cell, cell_type in zip(untyped_cells, cursor.read_array(count, "int").tolist(), strict=True):
                if cell_type not in _CELL_CATEGORIES:
                    raise InputError(f"cells of type {cell_type} are not a surface; extract the surface.")
                order = _NODE_ORDERS.get(cell_type)
                cells[_CELL_CATEGORIES[cell_type]].append([cell[node] for node in order] if order else cell)
            untyped_cells = []
        else:
            cells[_SECTIONS[name]] += cursor.read_cells(count, int(argument))
    if untyped_cells:
        raise InputError("the CELLS have no CELL_TYPES; the file is truncated.")
    return Geometry(vertices, **cells)
