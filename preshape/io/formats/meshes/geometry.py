"""Topology shared by the mesh formats: triangulation, vertex merging, curve ordering and fragment detection."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from mapbox_earcut import triangulate_float64
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, depth_first_order
from scipy.spatial import KDTree

from preshape.errors import InputError

Cells = Sequence[Sequence[int]] | np.ndarray
"""The vertex indices of each cell; an array if all cells have the same size."""

_MAJOR_COMPONENT_RATIO = 0.2  # of the largest component's area or length
_MAX_RELATIVE_GAP = 0.25  # of a minor component's own diameter
_SURFACE_SAMPLE_COUNT = 50_000


@dataclass
class Geometry:
    """The contents of a mesh file, with zero-based vertex indices."""

    vertices: np.ndarray
    polygons: Cells = ()
    strips: Cells = ()
    polylines: Cells = ()
    point_cells: Cells = ()

    def validate(self) -> None:
        if self.vertices.ndim != 2 or self.vertices.shape[1] != 3 or not len(self.vertices):
            raise InputError("the mesh has no 3D vertices.")
        if len(invalid := np.flatnonzero(~np.isfinite(self.vertices).all(axis=1))):
            raise InputError(f"vertex {invalid[0] + 1} is not three finite numbers.")
        for name, cells in (("face", self.polygons), ("strip", self.strips), ("line", self.polylines)):
            indices, sizes = flatten_cells(cells)
            if len(invalid := np.flatnonzero((indices < 0) | (indices >= len(self.vertices)))):
                index = np.searchsorted(sizes.cumsum(), invalid[0], "right")
                name = "triangle" if (name, sizes[index]) == ("face", 3) else name
                raise InputError(f"{name} {index + 1} uses a vertex that is not among the {len(self.vertices)}.")


def flatten_cells(cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The concatenated vertex indices, and the size of each cell."""
    if isinstance(cells, np.ndarray):
        return cells.astype(np.int64).ravel(), np.full(len(cells), cells.shape[1])
    return np.fromiter(chain.from_iterable(cells), np.int64), np.fromiter(map(len, cells), np.int64)


def _enumerate_triangles(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the ``size - 2`` triangles of every cell: the cell's index, its offset, and the index within it."""
    counts = np.maximum(sizes - 2, 0)
    cell = np.repeat(np.arange(len(sizes)), counts)
    return cell, (sizes.cumsum() - sizes)[cell], np.arange(len(cell)) - (counts.cumsum() - counts)[cell]


def _compute_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Face normals whose length is twice the face's area."""
    first, second, third = vertices[faces.T]
    return np.cross(second - first, third - first)


def _normalize_scale(vertices: np.ndarray) -> np.ndarray:
    """Coordinates within [-1, 1], whose products cannot overflow."""
    return vertices / (np.abs(vertices).max() or 1)


def triangulate_strips(strips: Cells) -> np.ndarray:
    """Consistently wound triangles, without the degenerate ones that join strips."""
    indices, sizes = flatten_cells(strips)
    _, offset, step = _enumerate_triangles(sizes)
    faces = indices[(offset + step)[:, None] + np.array([[0, 1, 2], [1, 0, 2]])[step % 2]]
    return faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


def triangulate_polygons(vertices: np.ndarray, polygons: Cells) -> np.ndarray:
    """Triangles with each polygon's winding: a fan, or ear clipping where the fan would leave the polygon."""
    indices, sizes = flatten_cells(polygons)
    if (sizes == 3).all():
        return indices.reshape(-1, 3)
    vertices = _normalize_scale(vertices)
    polygon, offset, step = _enumerate_triangles(sizes)
    faces = indices[np.column_stack([offset, offset + step + 1, offset + step + 2])]
    normals, polygon_normals = _compute_normals(vertices, faces), np.zeros((len(sizes), 3))
    np.add.at(polygon_normals, polygon, normals)
    is_inverted = np.vecdot(normals, polygon_normals[polygon]) < 0
    for index in np.unique(polygon[is_inverted]):
        start, normal = np.searchsorted(polygon, index), polygon_normals[index]
        ring = indices[offset[start] : offset[start] + sizes[index]]
        projection = np.ascontiguousarray(np.delete(vertices[ring], np.abs(normal).argmax(), axis=1))
        ears = ring[triangulate_float64(projection, np.array([len(ring)], np.uint32))].reshape(-1, 3)
        faces[start : start + len(ring) - 2] = -1  # ear clipping omits triangles of zero area
        is_reversed = _compute_normals(vertices, ears).sum(axis=0) @ normal < 0
        faces[start : start + len(ears)] = ears[:, ::-1] if is_reversed else ears
    return faces[faces[:, 0] >= 0]


def merge_vertices(vertices: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One vertex for each position, in order of first appearance, and ``cells`` reindexed to match."""
    _, first, inverse = np.unique(vertices + 0.0, axis=0, return_index=True, return_inverse=True)
    return vertices[np.sort(first)], np.argsort(np.argsort(first))[inverse.ravel()][cells]


def _build_graph(vertex_count: int, cells: np.ndarray) -> coo_array:
    edges = cells[:, :-1].ravel(), cells[:, 1:].ravel()
    return coo_array((np.ones(len(edges[0]), bool), edges), (vertex_count, vertex_count))


def _label_components(vertex_count: int, cells: np.ndarray) -> np.ndarray:
    return connected_components(_build_graph(vertex_count, cells), directed=False)[1]


def order_curve(vertices: np.ndarray, polylines: Cells) -> tuple[np.ndarray, bool, int] | None:
    """The curve's points in order, whether it is closed, and the number of segments in fragments that were dropped.

    The direction is that of the first segment. Returns None if ``polylines`` branch or form several major curves.
    """
    segments = np.array([pair for line in polylines for pair in pairwise(line)], np.int64).reshape(-1, 2)
    vertices, segments = merge_vertices(vertices, segments)
    segments = segments[segments[:, 0] != segments[:, 1]]
    if not len(segments):
        return None
    path, dropped_count = [*segments[:, 0], segments[-1, 1]], 0
    if len(polylines) > 1:  # a single polyline is already ordered, and may intersect itself
        segments = segments[np.sort(np.unique(np.sort(segments), axis=0, return_index=True)[1])]
        labels = _label_components(len(vertices), segments)[segments[:, 0]]
        steps = np.diff(_normalize_scale(vertices)[segments], axis=1)[:, 0]
        lengths = np.bincount(labels, np.linalg.norm(steps, axis=1))
        is_kept = labels == lengths.argmax()
        segments, dropped_count = segments[is_kept], int((~is_kept).sum())
        if lengths.sum() > (1 + _MAJOR_COMPONENT_RATIO) * lengths.max() or np.bincount(segments.ravel()).max() > 2:
            return None
        path = _traverse_segments(segments, len(vertices))
    is_closed = bool(path[0] == path[-1])
    return vertices[path[:-1] if is_closed else path], is_closed, dropped_count


def _traverse_segments(segments: np.ndarray, vertex_count: int) -> list[int]:
    """The vertices along connected, unbranched ``segments``; a cycle ends with its first vertex."""
    start, following = segments[0]
    if not len(ends := np.flatnonzero(np.bincount(segments.ravel()) == 1)):
        return [start, *depth_first_order(_build_graph(vertex_count, segments[1:]), following, directed=False)[0]]
    path = depth_first_order(_build_graph(vertex_count, segments), ends[0], directed=False)[0].tolist()
    return path if path.index(start) < path.index(following) else path[::-1]


def find_fragments(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """A mask of the vertices in minor components detached from the specimen, and of distant unreferenced vertices."""
    labels = _label_components(len(vertices), faces)
    if not labels.any():
        return np.zeros(len(vertices), bool)
    import trimesh

    vertices = _normalize_scale(vertices)
    positions, position_indices = merge_vertices(vertices, np.arange(len(vertices)))  # joins seams and triangle soups
    labels = _label_components(len(positions), position_indices[faces])[position_indices]
    face_labels, component_count = labels[faces[:, 0]], labels.max() + 1
    areas = np.bincount(face_labels, np.linalg.norm(_compute_normals(vertices, faces), axis=1) / 2, component_count)
    is_kept = areas >= _MAJOR_COMPONENT_RATIO * areas.max()
    if is_kept.all():
        return ~is_kept[labels]
    lower, upper = np.full((component_count, 3), np.inf), np.full((component_count, 3), -np.inf)
    np.minimum.at(lower, labels, vertices)
    np.maximum.at(upper, labels, vertices)
    mesh = trimesh.Trimesh(vertices, faces, process=False)
    # Vertices alone overestimate the distance to large faces.
    samples, sample_faces = trimesh.sample.sample_surface(mesh, _SURFACE_SAMPLE_COUNT, seed=0)
    points, point_labels = np.concatenate([vertices, samples]), np.concatenate([labels, face_labels[sample_faces]])
    max_gaps = _MAX_RELATIVE_GAP * (upper - lower).max(axis=1) + np.sqrt(areas.sum() / _SURFACE_SAMPLE_COUNT)
    is_frontier = is_kept.copy()
    while is_frontier.any() and (is_pending := ~is_kept[point_labels]).any():
        pending_labels, tree = point_labels[is_pending], KDTree(points[is_frontier[point_labels]])
        gaps = tree.query(points[is_pending], distance_upper_bound=max_gaps[~is_kept].max())[0]
        is_frontier = np.bincount(pending_labels[gaps <= max_gaps[pending_labels]], minlength=component_count) > 0
        is_kept |= is_frontier
    # Nearby unreferenced vertices stay, since vertex indices can be correspondence.
    box = np.array([lower[is_kept].min(axis=0), upper[is_kept].max(axis=0)])
    is_nearby = (np.abs(lower - box.mean(axis=0)) <= np.ptp(box, axis=0).max()).all(axis=1)
    return ~(is_kept | (is_nearby & (areas == 0)))[labels]
