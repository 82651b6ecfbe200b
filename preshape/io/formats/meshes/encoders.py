"""ASCII encoders for the mesh formats."""

from typing import Any

import numpy as np

from preshape.errors import InputError
from preshape.io.formats.meshes.geometry import Geometry
from preshape.io.text import format_rows


def encode_mesh(suffix: str, vertices: Any, faces: Any, values: Any) -> str:
    vertices = np.asarray(vertices, dtype=float)
    faces = np.empty((0, 3), int) if faces is None else np.asarray(faces)
    if faces.ndim != 2 or faces.shape[1] != 3 or faces.dtype.kind not in "iu":
        raise InputError(f"faces must be an (n_faces, 3) integer array, not {faces.shape} of {faces.dtype}.")
    Geometry(vertices, faces).validate()
    colors = np.empty((0, 3), np.uint8)
    if values is not None:
        values = np.asarray(values, dtype=float)
        if values.shape != (len(vertices),) or not np.isfinite(values).all():
            raise InputError(f"values must be one finite number for each of the {len(vertices)} vertices.")
        colors = _map_colors(values)
    match suffix:
        case ".ply":
            lines = _encode_ply(vertices, faces, values, colors)
        case ".vtk":
            lines = _encode_vtk(vertices, faces, values)
        case ".obj":
            lines = format_rows(vertices, (colors / 255).round(4), prefix="v ") + format_rows(faces + 1, prefix="f ")
        case ".off":
            lines = ["OFF" if values is None else "COFF", f"{len(vertices)} {len(faces)} 0"]
            lines += format_rows(vertices, np.insert(colors, 3, 255, axis=1)) + format_rows(faces, prefix="3 ")
        case _:
            import trimesh

            if values is not None or not len(faces):
                raise InputError("STL stores only triangles, without values; write a .ply or .vtk file.")
            lines = trimesh.exchange.stl.export_stl_ascii(trimesh.Trimesh(vertices, faces, process=False)).splitlines()
    return "\n".join([*lines, ""])


def _map_colors(values: np.ndarray) -> np.ndarray:
    """``(n_vertices, 3)`` RGB bytes, from a diverging colormap if both signs occur."""
    from matplotlib import colormaps

    if values.min() < 0 < values.max():
        return colormaps["RdBu_r"](0.5 + values / (2 * np.abs(values).max()), bytes=True)[:, :3]
    return colormaps["viridis"]((values - values.min()) / (np.ptp(values) or 1), bytes=True)[:, :3]


def _encode_ply(vertices: np.ndarray, faces: np.ndarray, values: np.ndarray | None, colors: np.ndarray) -> list[str]:
    header = ["ply", "format ascii 1.0", f"element vertex {len(vertices)}", *(f"property double {a}" for a in "xyz")]
    if values is not None:  # MeshLab displays a property named quality as a scalar field
        header += [*(f"property uchar {color}" for color in ("red", "green", "blue")), "property double quality"]
    header += [f"element face {len(faces)}", "property list uchar int vertex_indices"] * bool(len(faces))
    attributes = () if values is None else (colors, values)
    return [*header, "end_header", *format_rows(vertices, *attributes), *format_rows(faces, prefix="3 ")]


def _encode_vtk(vertices: np.ndarray, faces: np.ndarray, values: np.ndarray | None) -> list[str]:
    count = len(vertices)
    lines = ["# vtk DataFile Version 4.2", "preshape", "ASCII", "DATASET POLYDATA", f"POINTS {count} double"]
    lines += format_rows(vertices)
    if len(faces):
        lines += [f"POLYGONS {len(faces)} {4 * len(faces)}", *format_rows(faces, prefix="3 ")]
    else:
        lines += [f"VERTICES {count} {2 * count}", *format_rows(np.arange(count), prefix="1 ")]
    if values is not None:
        lines += [f"POINT_DATA {count}", "SCALARS value double 1", "LOOKUP_TABLE default", *format_rows(values)]
    return lines
