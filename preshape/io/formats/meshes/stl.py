"""STL files. trimesh rejects padded binary files and ASCII facets that are not triangles."""

import re

import numpy as np

from preshape.errors import InputError
from preshape.io.formats.meshes.geometry import Geometry

_STL_HEADER_BYTES = 84
_STL_FACET = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])


def parse_stl(content: bytes) -> Geometry:
    declared_count = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    stored_count, remainder = divmod(len(content) - _STL_HEADER_BYTES, _STL_FACET.itemsize)
    if declared_count <= stored_count:  # ASCII characters in the count field exceed any file within the size limit
        facets = np.frombuffer(content, _STL_FACET, stored_count, _STL_HEADER_BYTES)["vertices"]
        # Streaming writers leave the count at 0; other writers pad the file.
        vertices = facets[: declared_count or (0 if remainder else stored_count)].reshape(-1, 3)
        return Geometry(vertices, np.arange(len(vertices)).reshape(-1, 3))
    text = content.lower().replace(b",", b".")
    if not re.search(rb"end ?solid", text[max(text.rfind(b"endloop"), 0) :].rpartition(b"outer loop")[2]):
        raise InputError("the declared facets or a final 'endsolid' are absent; the file is truncated or not STL.")
    loops = [block.partition(b"endloop")[0].split() for block in re.split(rb"outer\s+loop", text)[1:]]
    for number, tokens in enumerate(loops, 1):
        if len(tokens) < 12 or len(tokens) % 4 or set(tokens[::4]) != {b"vertex"}:
            raise InputError(f"facet {number} is not three or more 'vertex x y z' lines.")
    vertices = np.array([token for tokens in loops for token in tokens if token != b"vertex"], float).reshape(-1, 3)
    ends = np.cumsum([len(tokens) // 4 for tokens in loops]).tolist()
    return Geometry(vertices, [range(start, end) for start, end in zip([0, *ends], ends, strict=False)])
