"""Posterior displacements between shapes, with simultaneous credible intervals."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

from preshape.errors import InputError
from preshape.manifolds import rotations
from preshape.manifolds.kernel_norm import varifold
from preshape.manifolds.topology import Loop, Mesh, Path, Topology

Points = Float[np.ndarray, "points dims"]
Boundary = tuple[Int[np.ndarray, " boundary"], Float[np.ndarray, "boundary dims"]]

_REWEIGHTING_ITERATIONS = 50


@dataclass(frozen=True)
class Difference:
    """A change of shape, in units of the shape's root-mean-square radius.

    On planar curves and surfaces only the normal component counts, since sliding along a boundary changes no shape.
    Otherwise each point's whole displacement counts, and its credible region is an ellipsoid.

    Attributes:
        base: The reference shape, of unit radius.
        displacement: The posterior mean displacement of each point.
        directions: The unit vectors along which ``estimate`` is measured: the normals, outward where that is
            defined, or else the directions of ``displacement``.
        estimate: The posterior mean displacement along ``directions``.
        lower: The lower bounds of intervals that hold simultaneously with probability ``level``.
        upper: Their upper bounds.
        differs: Whether each point's interval or ellipsoid excludes zero.
    """

    base: Points
    displacement: Points
    directions: Points
    estimate: Float[np.ndarray, " points"]
    lower: Float[np.ndarray, " points"]
    upper: Float[np.ndarray, " points"]
    differs: Bool[np.ndarray, " points"]
    level: float


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def compute_normals(points: Points, topology: Topology) -> Points | None:
    """The unit normals of a planar curve or a mesh, outward where that is defined; None for other shapes."""
    if isinstance(topology, Loop | Path) and points.shape[1] == 2:
        is_closed = isinstance(topology, Loop)
        tangents = (
            np.roll(points, -1, axis=0) - np.roll(points, 1, axis=0) if is_closed else np.gradient(points, axis=0)
        )
        normals = tangents[:, ::-1] * [1, -1]
    elif isinstance(topology, Mesh):
        from trimesh import Trimesh

        mesh = Trimesh(points, topology.triangles, process=False)
        mesh.fix_normals()
        # The principal axis of the face normals is correct even where a face's winding is inconsistent.
        xx, xy, yy, xz, yz, zz = np.asarray(topology.measure(jnp.asarray(points), varifold).features, float).T
        xy, xz, yz = xy / 2**0.5, xz / 2**0.5, yz / 2**0.5
        normals = np.linalg.eigh(np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]).T)[1][..., -1]
        normals = normals * np.where(np.sum(normals * mesh.vertex_normals, axis=1) < 0, -1, 1)[:, None]
    else:
        return None
    return _normalize(normals if np.sum(normals * points) >= 0 else -normals)


def find_boundary(points: Points, topology: Topology) -> Boundary:
    """The indices of the boundary points of an open curve or mesh, and their outward unit conormals."""
    if not isinstance(topology, Mesh):
        ends, neighbors = np.array([[0, -1], [1, -2]])[:, : 2 * isinstance(topology, Path)]
        return ends, _normalize(points[ends] - points[neighbors])
    half_edges = topology.triangles[:, [[0, 1, 2], [1, 2, 0], [2, 0, 1]]].reshape(-1, 3)
    _, edges, counts = np.unique(np.sort(half_edges[:, :2]), axis=0, return_inverse=True, return_counts=True)
    starts, ends, opposite = half_edges[counts[edges.ravel()] == 1].T
    tangents = points[ends] - points[starts]
    return starts, _normalize(np.cross(tangents, np.cross(tangents, points[opposite] - points[starts])))


def convert_to_hotelling(critical_value: float, dims: int, degrees_of_freedom: float) -> float:
    """The Hotelling T-squared quantile with the same tail probability as the chi-squared ``critical_value``."""
    df = max(degrees_of_freedom - dims + 1, 1)
    return dims * (df + dims - 1) / df * stats.f.isf(stats.chi2.sf(critical_value, dims), dims, df)


def summarize_displacement(
    base: Points,
    draws: Float[np.ndarray, "draws points dims"],
    topology: Topology,
    level: float,
    resistant: bool,
    degrees_of_freedom: float = np.inf,
) -> Difference:
    """Summarize ``draws`` of a displacement of the preshape ``base`` by the maximum Mahalanobis distance over points.

    The draws condition on estimated covariances, some of which are underestimates. The intervals are therefore
    widened for the ``degrees_of_freedom`` of that estimate.
    """
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    (n_points, dims), radius = base.shape, np.sqrt(len(base))
    base, draws = base * radius, draws.astype(float) * radius
    normals = compute_normals(base, topology)
    frames = np.broadcast_to(np.eye(dims), (n_points, dims, dims)) if normals is None else normals[:, :, None]
    if resistant:
        draws = _remove_pose(base, draws, frames, find_boundary(base, Topology() if normals is None else topology))
    components = np.einsum("std,tdk->tsk", draws, frames)
    mean = components.mean(axis=1, keepdims=True)
    centered = components - mean
    covariance = centered.mT @ centered / (len(draws) - 1) + 1e-24 * np.eye(frames.shape[-1])
    precision = np.linalg.inv(covariance)
    critical_value = np.quantile(np.sum(centered @ precision * centered, axis=-1).max(axis=0), level)
    if np.isfinite(degrees_of_freedom):
        critical_value = convert_to_hotelling(critical_value, frames.shape[-1], degrees_of_freedom)
    axes = _normalize(mean) if normals is None else np.ones_like(mean)
    estimate, directions = np.sum(mean * axes, axis=(1, 2)), (frames @ axes.mT)[..., 0]
    margin = np.sqrt(critical_value * np.sum(axes @ covariance * axes, axis=(1, 2)))
    differs = np.sum(mean @ precision * mean, axis=(1, 2)) > critical_value
    return Difference(
        base, draws.mean(axis=0), directions, estimate, estimate - margin, estimate + margin, differs, level
    )


def _remove_pose(base: Points, draws: np.ndarray, frames: np.ndarray, boundary: Boundary) -> np.ndarray:
    """Subtract the pose fitted by iteratively reweighted least squares, which keeps a local difference local.

    Boundary points keep full weight: normals are invariant to sliding a flat sheet, which would hide a moved feature.
    """
    (n_points, dims), (ends, conormals) = base.shape, boundary

    def project(displacements: np.ndarray) -> np.ndarray:
        interior = np.einsum("ptd,tdk->ptk", displacements, frames).reshape(len(displacements), -1)
        return np.hstack([np.sum(displacements[:, ends] * conormals, axis=-1), interior])

    translations = np.broadcast_to(np.eye(dims)[:, None], (dims, n_points, dims))
    poses = np.concatenate([translations, base[None], base @ rotations.generators(dims)])
    design, components = project(poses), project(draws)
    mean, weights = components.mean(axis=0), np.ones(design.shape[1])
    for _ in range(_REWEIGHTING_ITERATIONS):
        # The ridge regularizes a pose that the normals do not identify, such as a circle's rotation.
        gram = design * weights @ design.T + 1e-3 * weights.sum() * np.eye(len(design))
        solver = np.linalg.solve(gram, design * weights)
        errors = np.linalg.norm((mean - solver @ mean @ design)[len(ends) :].reshape(n_points, -1), axis=1)
        weights[len(ends) :] = np.repeat((1 + (errors / (4 * np.median(errors) + 1e-12)) ** 2) ** -2, frames.shape[-1])
    return draws - np.tensordot(components @ solver.T, poses, 1)
