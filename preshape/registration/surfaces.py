"""Meshes and point clouds in any pose: clustered into uniform patches and matched to a deformable template."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from preshape.io import Dataset
from preshape.io.validation import build_input_error, validate_shapes
from preshape.manifolds.topology import Mesh, Scatter
from preshape.registration import point_matching
from preshape.registration.base import (
    InitialTemplate,
    Kind,
    Matches,
    PreparedSample,
    Specimen,
    build_matches,
    estimate_spread,
    reflect_points,
)
from preshape.registration.elastic import Match
from preshape.registration.similarity import compute_centroid_and_radius
from preshape.runtime.batching import map_batches
from preshape.runtime.compilation import jit_large

_PATCHES_PER_POINT = 1.5
_SAMPLES_PER_PATCH = 12
_LLOYD_STEPS = 4
_POSE_COUNT = 3
_RELATIVE_NOISE = 0.15  # of the spacing of the points, which is also the width


class Samples(NamedTuple):
    """The elements of a specimen, with their areas (or ones) and unit normals (or zeros)."""

    points: np.ndarray
    weights: np.ndarray
    normals: np.ndarray


def sample_farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """``count`` indices by farthest-point sampling, starting at the outermost point."""
    columns = np.ascontiguousarray(points.T, np.float32)
    indices = [int(np.argmax(np.sum((points - points.mean(axis=0)) ** 2, axis=1)))]
    nearest = np.full(len(points), np.inf, np.float32)
    for _ in range(count - 1):
        np.minimum(nearest, np.sum((columns - columns[:, indices[-1], None]) ** 2, axis=0), out=nearest)
        indices.append(int(nearest.argmax()))
    return np.array(indices)


def cluster_patches(samples: Samples, count: int) -> Specimen:
    """``count`` even patches by k-means. Surplus patches, where there are too few samples, have no weight."""
    points, weights, normals = samples
    seed_count = _SAMPLES_PER_PATCH * count
    seeds = points[np.argsort(np.sum(points**2, axis=1))[:: max(1, len(points) // seed_count)]]
    centers = seeds[sample_farthest_points(seeds, count)]
    for _ in range(_LLOYD_STEPS):
        members = coo_array((weights, (KDTree(centers).query(points)[1], np.arange(len(points)))), (count, len(points)))
        totals = members.sum(axis=1)
        centers = np.where(totals[:, None] > 0, members @ points / np.maximum(totals, 1e-300)[:, None], centers)
    if not normals.any():
        return Specimen(centers, totals / totals.sum(), np.zeros_like(centers))
    # The leading axis of the normals' scatter needs no consistent winding; the summed normal gives its sign.
    scatter = members @ (normals[:, :, None] * normals[:, None]).reshape(-1, 9)
    axes = np.linalg.eigh(scatter.reshape(-1, 3, 3))[1][..., -1]
    return Specimen(centers, totals, axes * np.where(np.sum(axes * (members @ normals), axis=1) < 0, -1, 1)[:, None])


@partial(jit_large, static_argnames="upright")
def _match_clouds(template: jax.Array, modes: jax.Array, spacing: jax.Array, clouds: jax.Array, upright: bool) -> Match:
    def match_cloud(cloud: jax.Array) -> Match:
        rotations = point_matching.find_best_rotations(template, cloud, 1 if upright else _POSE_COUNT, upright)
        return jax.vmap(partial(point_matching.match_points, template, modes, cloud, spacing=spacing))(rotations)

    return jax.lax.map(match_cloud, clouds)


_compute_modes = jax.jit(point_matching.compute_deformation_modes)


def _estimate_spacing(points: np.ndarray) -> float:
    """The median distance from a point to its three nearest neighbors."""
    return float(np.median(KDTree(points).query(points, 4)[0][:, 1:]))


@dataclass(frozen=True)
class Cloud(Kind):
    """Unordered points, in 2D or 3D. They count as a distribution, so sample every specimen alike."""

    default_points = 256
    min_points = 16
    template_iterations = 3

    def extract_samples(self, data: Dataset, index: int) -> Samples:
        points = data.points[index]
        return Samples(points, np.ones(len(points)), np.zeros_like(points))

    def _standardize(self, data: Dataset, index: int) -> tuple[Samples, np.ndarray, np.ndarray]:
        points, weights, normals = self.extract_samples(data, index)
        origin, radius = compute_centroid_and_radius(points, weights)
        return Samples((points - origin) / radius, weights / radius**2, normals), origin, radius

    def prepare(self, data: Dataset) -> PreparedSample:
        validate_shapes(data, min_points=4)

        def prepare_specimen(index: int) -> PreparedSample:
            samples, origin, radius = self._standardize(data, index)
            specimen = cluster_patches(samples, int(_PATCHES_PER_POINT * self.n_points))
            return PreparedSample(specimen, np.asarray(specimen.points), origin, radius, np.empty(0))

        return jax.tree.map(lambda *parts: np.stack(parts), *map(prepare_specimen, range(len(data))))

    def build_initial_template(self, data: Dataset, prepared: PreparedSample, index: int) -> InitialTemplate:
        samples = self._standardize(data, index)[0]
        if (count := len(np.unique(samples.points, axis=0))) < self.n_points:
            raise build_input_error(data, f"has {count} distinct points, fewer than n_points={self.n_points}", index)
        points = np.asarray(cluster_patches(samples, self.n_points).points)
        return points - points.mean(axis=0), Scatter()

    def find_candidates(self, template: np.ndarray, prepared: PreparedSample, mirrored: bool) -> Matches:
        template = template.astype(np.float32)
        match = partial(
            _match_clouds,
            template,
            _compute_modes(template),
            np.float32(_estimate_spacing(template)),
            upright=self.upright,
        )
        points, cost = map_batches(match, reflect_points(prepared.guides, mirrored).astype(np.float32), size=2)
        return build_matches(points, cost, mirrored, mirrored)

    def estimate_scales(self, prepared: PreparedSample, matches: Matches, shapes: np.ndarray) -> tuple[float, float]:
        spacing = _estimate_spacing(shapes.mean(axis=0))
        return min(_RELATIVE_NOISE * spacing, max(estimate_spread(shapes), _RELATIVE_NOISE * spacing / 4)), spacing


@dataclass(frozen=True)
class Surface(Cloud):
    """Triangle meshes, open or closed. Neither their winding nor the size of their triangles matters."""

    def _subdivide(self, data: Dataset, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The mesh with its long edges split, so that every patch holds several triangles."""
        from trimesh.remesh import subdivide_to_size

        if data.faces is None or not np.size(data.faces[index]):
            raise build_input_error(data, 'has no faces; use kind="cloud" for bare points', index)
        vertices, faces = data.points[index], np.asarray(data.faces[index])
        if vertices.shape[1] != 3 or faces.ndim != 2 or faces.shape[1] != 3 or faces.dtype.kind not in "iu":
            raise build_input_error(data, "is not a mesh of triangles in 3D", index)
        if faces.min() < 0 or faces.max() >= len(vertices):
            raise build_input_error(data, f"has a face that names a vertex outside 0 to {len(vertices) - 1}", index)
        double_areas = np.linalg.norm(_compute_face_normals(vertices, faces), axis=1)
        if double_areas.sum() <= 1e-9 * np.ptp(vertices[faces.ravel()], axis=0).max() ** 2:
            raise build_input_error(data, "has no area", index)
        patch_size = np.sqrt(double_areas.sum() / 2 / (_PATCHES_PER_POINT * self.n_points))
        return subdivide_to_size(vertices, faces[double_areas > 0], 0.75 * patch_size, max_iter=16)

    def extract_samples(self, data: Dataset, index: int) -> Samples:
        vertices, faces = self._subdivide(data, index)
        vectors = _compute_face_normals(vertices, faces) / 2
        areas = np.linalg.norm(vectors, axis=1)
        return Samples(vertices[faces].mean(axis=1), areas, vectors / np.maximum(areas, 1e-300)[:, None])

    def build_initial_template(self, data: Dataset, prepared: PreparedSample, index: int) -> InitialTemplate:
        """Uniform patches of specimen ``index``, with a triangle wherever three patches meet."""
        points = super().build_initial_template(data, prepared, index)[0]
        vertices, faces = self._subdivide(data, index)
        vertices = (vertices - prepared.origins[index]) / prepared.radii[index]
        vertices, merged = np.unique(vertices.round(9), axis=0, return_inverse=True)
        faces = merged.ravel()[faces]
        # Assign vertices by geodesic distance, so that no patch crosses a fold.
        ends = np.unique(np.sort(faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0).T
        lengths = np.linalg.norm(vertices[ends[0]] - vertices[ends[1]], axis=1)
        graph = coo_array((lengths, tuple(ends)), (len(vertices),) * 2)
        used = np.unique(faces)
        seeds = used[KDTree(vertices[used]).query(points)[1]]
        sources = dijkstra(graph, directed=False, indices=seeds, min_only=True, return_predecessors=True)[2]
        patch = np.full(len(vertices) + 1, -1)
        patch[seeds] = np.arange(len(seeds))
        corners = patch[np.maximum(sources, -1)][faces]
        corners = corners[(corners != np.roll(corners, 1, axis=1)).all(axis=1) & (corners >= 0).all(axis=1)]
        corners = corners[np.unique(np.sort(corners), axis=0, return_index=True)[1]]
        padding = -len(corners) % (self.n_points // 4)
        return points, Mesh(np.pad(corners, ((0, padding), (0, 0))).astype(np.int32))


def _compute_face_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    a, b, c = vertices[faces.T]
    return np.cross(b - a, c - a)
