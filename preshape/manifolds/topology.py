"""The connectivity of a shape's points: a closed or open polyline, a triangle mesh, or none."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from preshape.manifolds.kernel_norm import Measure
from preshape.manifolds.numerics import safe_norm
from preshape.runtime.precision import use_highest_precision

Vertices = Float[Array, "points dims"]
MeasureFactory = Callable[[Array, Array], Measure]

_NEIGHBOR_COUNT = 4


@use_highest_precision()
def _build_segment_measure(vertices: Vertices, edges: Int[np.ndarray, "edges 2"], factory: MeasureFactory) -> Measure:
    # As matrix products, because XLA turns shifted slices and their gradients into scalar loops. Points run along the
    # last axis so that loops vectorize; XLA cancels the transposes between functions.
    starts, ends = np.eye(len(vertices), dtype=vertices.dtype)[:, edges.T].swapaxes(0, 1)
    return factory((vertices.T @ ((starts + ends) / 2)).T, (vertices.T @ (ends - starts)).T)


class Topology:
    """The base class, whose defaults are those of unconnected points."""

    def measure(self, vertices: Vertices, factory: MeasureFactory) -> Measure:
        """The current or varifold that ``factory`` builds from the elements' centers and vectors."""
        raise TypeError("unconnected points have no tangents or normals; use a point-set or landmark likelihood")

    def separations(self, vertices: Vertices) -> Float[Array, "points points"]:
        """``(points, points)`` distances on which a Gaussian kernel is positive definite."""
        return safe_norm(vertices[:, None] - vertices)

    def edges(self, vertices: Vertices) -> Int[np.ndarray, "edges 2"]:
        """The ``(edges, 2)`` indices of adjacent points, each pair once."""
        nearest = np.argsort(self.separations(vertices), axis=1)[:, 1 : _NEIGHBOR_COUNT + 1]
        pairs = np.stack(np.broadcast_arrays(np.arange(len(vertices))[:, None], nearest), axis=-1)
        return np.unique(np.sort(pairs.reshape(-1, 2)), axis=0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Scatter(Topology):
    """Landmarks or a cloud; each point's neighbors are its four nearest."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Path(Topology):
    """An open curve."""

    def measure(self, vertices: Vertices, factory: MeasureFactory) -> Measure:
        return _build_segment_measure(vertices, self.edges(vertices), factory)

    def separations(self, vertices: Vertices) -> Float[Array, "points points"]:
        arc_lengths = jnp.cumulative_sum(safe_norm(jnp.diff(vertices, axis=0)), include_initial=True)
        return jnp.abs(arc_lengths[:, None] - arc_lengths)

    def edges(self, vertices: Vertices) -> Int[np.ndarray, "edges 2"]:
        return np.arange(len(vertices) - 1)[:, None] + np.arange(2)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loop(Topology):
    """A closed curve."""

    def measure(self, vertices: Vertices, factory: MeasureFactory) -> Measure:
        return _build_segment_measure(vertices, self.edges(vertices), factory)

    def separations(self, vertices: Vertices) -> Float[Array, "points points"]:
        arc_lengths = Path().separations(jnp.concatenate([vertices, vertices[:1]]))
        length = arc_lengths[0, -1]
        return length / jnp.pi * jnp.sin(jnp.pi * arc_lengths[:-1, :-1] / length)  # chords of a circle of equal length

    def edges(self, vertices: Vertices) -> Int[np.ndarray, "edges 2"]:
        return (np.arange(len(vertices))[:, None] + np.arange(2)) % len(vertices)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mesh(Topology):
    """Triangles. A face that repeats a vertex is padding."""

    faces: Int[np.ndarray, "faces 3"]

    @property
    def triangles(self) -> Int[np.ndarray, "triangles 3"]:
        """The faces without the padding."""
        faces = np.asarray(self.faces)
        return faces[faces[:, 0] != faces[:, 1]]

    def measure(self, vertices: Vertices, factory: MeasureFactory) -> Measure:
        """Each vertex takes a third of its faces' features: there are half as many vertices as faces."""
        a, b, c = (vertices[corner] for corner in self.faces.T)
        thirds = factory((a + b + c) / 3, jnp.cross(b - a, c - a) / 2).features / 3
        features = jnp.zeros((len(vertices), thirds.shape[1]), thirds.dtype).at[self.faces].add(thirds[:, None])
        return Measure(vertices, features)

    def edges(self, vertices: Vertices) -> Int[np.ndarray, "edges 2"]:
        pairs = np.unique(np.sort(np.asarray(self.faces)[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)), axis=0)
        return pairs[pairs[:, 0] != pairs[:, 1]]
