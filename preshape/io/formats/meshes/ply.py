"""PLY files, ASCII or binary. trimesh rejects binary faces of mixed sizes and does not read triangle strips."""

import re
import struct
from typing import Any, NamedTuple

import numpy as np

from preshape.errors import InputError
from preshape.io.formats.meshes.geometry import Geometry

_TYPE_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f"}
_TYPE_CODES |= {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I", "float32": "f"}
_TYPE_CODES |= {"int64": "q", "uint64": "Q", "float16": "e", "double": "d", "float64": "d"}
_BYTE_ORDERS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}


class Property(NamedTuple):
    """A column of an element, with ``struct`` type codes; only a list has a ``length_code``."""

    name: str
    code: str
    length_code: str = ""


class ElementReader:
    """Reads consecutive elements. ASCII (``byte_order=None``) is converted to doubles and then read like binary."""

    def __init__(self, content: bytes, offset: int, byte_order: str | None) -> None:
        self.content, self.byte_order, self.offset = content, byte_order, 0
        self.buffer = content[offset:]
        if byte_order is None:
            self.buffer = np.fromstring(self.buffer.replace(b",", b".").strip(b" \t\r\n\0\x1a"), sep=" ").tobytes()

    def _get_format(self, code: str, count: int | str = "") -> str:
        return f"{self.byte_order}{count}{code}" if self.byte_order else f"={count}d"

    def _unpack_values(self, code: str, count: int = 1) -> tuple[Any, ...]:
        layout = self._get_format(code, count)
        values = struct.unpack_from(layout, self.buffer, self.offset)
        self.offset += struct.calcsize(layout)
        return values

    def _unpack_row(self, properties: list[Property]) -> list[Any]:
        return [
            self._unpack_values(code, int(self._unpack_values(length_code)[0]))
            if length_code
            else self._unpack_values(code)[0]
            for _, code, length_code in properties
        ]

    def _read_columns(self, row_count: int, properties: list[Property]) -> list[Any]:
        start, first_row = self.offset, self._unpack_row(properties)
        fields: list[Any] = []
        lengths = {}
        for (name, code, length_code), value in zip(properties, first_row, strict=True):
            if length_code:
                lengths[f"{name} length"] = len(value)
                fields.append((f"{name} length", self._get_format(length_code)))
            fields.append((name, self._get_format(code), np.shape(value)))
        end = start + row_count * (self.offset - start)
        if end <= len(self.buffer):  # one array view, if every row has the first row's list lengths
            rows = np.frombuffer(self.buffer, np.dtype(fields), row_count, start)
            if all((rows[name] == length).all() for name, length in lengths.items()):
                self.offset = end
                return [rows[name] for name, _, _ in properties]
        if start + row_count > len(self.buffer) or not lengths:
            raise struct.error
        return list(zip(first_row, *(self._unpack_row(properties) for _ in range(row_count - 1)), strict=True))

    def read_element(self, name: str, row_count: int, properties: list[Property]) -> dict[str, Any]:
        """The element's columns by property name; empty if it has no rows."""
        if not row_count or not properties:
            return {}
        try:
            columns = self._read_columns(row_count, properties)
        except struct.error:
            location = "" if self.byte_order else f"line {len(self.content.splitlines())}: "
            raise InputError(f"{location}the {row_count} declared {name} elements are truncated.") from None
        return {column.name: values for column, values in zip(properties, columns, strict=True)}

    def check_end(self) -> None:
        if self.buffer[self.offset :].strip(b" \t\r\n\0\x1a" if self.byte_order else b""):
            raise InputError("the file has more data than its header declares; correct the element counts.")


def parse_ply(content: bytes) -> Geometry:
    header_end = re.search(rb"(?i)[\r\n][ \t]*end_header[ \t]*(\r?)(\n|\r|\Z)", content)
    if not header_end or content.lstrip()[:3].lower() != b"ply":
        raise InputError("there is no header from 'ply' to 'end_header'; the file is truncated or not PLY.")
    byte_order = None
    elements: list[tuple[str, int, list[Property]]] = []
    for line in content[: header_end.start()].lower().splitlines():
        match line.decode("ascii", "replace").split():
            case ["format", encoding, *_]:
                byte_order = _BYTE_ORDERS[encoding]
            case ["element", name, count] if count.isdigit():
                elements.append((name, int(count), []))
            case ["property", "list", length_type, value_type, name] if {length_type, value_type} <= _TYPE_CODES.keys():
                elements[-1][2].append(Property(name, _TYPE_CODES[value_type], _TYPE_CODES[length_type]))
            case ["property", value_type, name, *_] if value_type in _TYPE_CODES:
                elements[-1][2].append(Property(name, _TYPE_CODES[value_type]))
            case ["element" | "property", *_]:
                raise InputError(f"the header line {line[:60].decode('ascii', 'replace')!r} is malformed.")
    reader = ElementReader(content, header_end.end(), byte_order)
    data = {name: reader.read_element(name, count, properties) for name, count, properties in elements}
    reader.check_end()

    def get_cells(name: str) -> Any:
        columns = data.get(name)
        return columns.get("vertex_index", columns.get("vertex_indices")) if columns else ()

    if not {"x", "y", "z"} <= data.get("vertex", {}).keys():
        raise InputError("the file has no vertex elements with the properties x, y and z.")
    if get_cells("face") is None or get_cells("tristrips") is None:
        raise InputError("the faces have no vertex_indices property.")
    geometry = Geometry(np.column_stack([data["vertex"][axis] for axis in "xyz"]), get_cells("face"))
    geometry.strips = [
        strip[strip != -1]  # -1 restarts a strip
        for row in map(np.asarray, get_cells("tristrips"))
        for strip in np.split(row, np.flatnonzero(row == -1))
    ]
    if {"vertex1", "vertex2"} <= data.get("edge", {}).keys():
        geometry.polylines = np.column_stack([data["edge"]["vertex1"], data["edge"]["vertex2"]])
    return geometry
