"""Surfaces, curves and point clouds from mesh files."""

from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from preshape.errors import InputError
from preshape.io.context import MEGABYTE, ReadContext, Specimen, check_byte_count, translate_errors
from preshape.io.formats.meshes import geometry
from preshape.io.formats.slicer import convert_to_lps

MAX_MESH_BYTES = 1000 * MEGABYTE


def read_mesh(path: Path, context: ReadContext) -> list[Specimen]:
    """A surface if the file has faces, else a curve if its lines form one, else a point cloud."""
    check_byte_count(path.stat().st_size, MAX_MESH_BYTES)
    content, format_name = path.read_bytes().removeprefix(b"\xef\xbb\xbf"), path.suffix[1:].lower()
    if not content:
        raise InputError("the file is empty.")
    with translate_errors(f"a mesh in {format_name.upper()} format"), np.errstate(invalid="raise"):
        mesh = resolve_name(f"{__package__}.{format_name}:parse_{format_name}")(content)
        vertices = mesh.vertices = np.array(mesh.vertices, dtype=float)
        mesh.validate()
        triangles = geometry.triangulate_polygons(vertices, mesh.polygons)
        faces = np.concatenate([triangles, geometry.triangulate_strips(mesh.strips)])
    if b"SPACE=RAS" in content[:500]:  # 3D Slicer's header comment
        vertices = convert_to_lps(vertices, "RAS", context)
    if not len(faces):
        return [_build_curve_or_cloud(vertices, mesh, context)]
    if format_name in ("stl", "obj"):
        vertices, faces = geometry.merge_vertices(vertices, faces)
    if (is_fragment := geometry.find_fragments(vertices, faces)).any():
        context.add_warning("Small detached fragments are dropped, and the vertices renumbered.")
        vertices, faces = vertices[~is_fragment], (np.cumsum(~is_fragment) - 1)[faces[~is_fragment[faces[:, 0]]]]
    return [Specimen(vertices, kind="surface", faces=faces, missing_codes=())]


def _build_curve_or_cloud(vertices: np.ndarray, mesh: geometry.Geometry, context: ReadContext) -> Specimen:
    polylines = [*mesh.polylines, *(polygon for polygon in mesh.polygons if len(polygon) == 2)]
    if polylines:
        is_on_line = np.isin(geometry.flatten_cells(mesh.point_cells)[0], geometry.flatten_cells(polylines)[0])
        if is_on_line.all() and (curve := geometry.order_curve(vertices, polylines)):
            points, is_closed, dropped_count = curve
            if dropped_count:
                context.add_warning("Short lines that are detached from the curve are dropped.")
            return Specimen(points, kind="closed" if is_closed else "open", missing_codes=())
        context.add_warning("The cells do not form a single unbranched curve, so the vertices are a point cloud.")
    return Specimen(vertices, kind="cloud", missing_codes=())
