"""Renders shapes of any kind on 2D axes. 3D shapes are projected, so several shapes and views can share one axes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba_array
from scipy.spatial.transform import Rotation

from preshape.estimators.hierarchical.differences import find_boundary
from preshape.manifolds.topology import Mesh, Topology
from preshape.plots.style import BLACK, GRAY, escape_label, prepare_axes

CURVE_KINDS = ("closed", "open")
_CELL_SPACING = 2.3  # between the centers of adjacent shapes of unit radius

_MAX_VECTOR_POINTS = 3000
_MAX_NUMBERED_LANDMARKS = 40
_OBLIQUE = Rotation.from_euler("zx", [-20, -40], degrees=True).as_matrix().T
_VIEW_NAMES = ("top", "side", "end", "bottom", "other side", "other end")
_VIEWS = Rotation.from_euler("xy", [(0, 0), (-90, 0), (0, -90), (180, 0), (90, 0), (0, 90)], degrees=True)


@dataclass(frozen=True)
class Renderer:
    """Draws shapes at one offset and in one orthographic view.

    Attributes:
        frame: Rotates and scales centered points so that the reference shape fits in the unit ball.
        view: A further rotation, after which the first two coordinates are drawn.
        links: The pairs of landmarks that a single shape's wireframe joins.
    """

    ax: Axes
    kind: str
    faces: np.ndarray | None
    frame: np.ndarray
    view: np.ndarray
    links: np.ndarray | None = None
    offset: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def from_reference(
        cls,
        ax: Axes,
        reference: np.ndarray,
        kind: str,
        faces: np.ndarray | None = None,
        links: np.ndarray | None = None,
    ) -> Self:
        """A renderer for shapes like the ``(points, dims)`` reference; in 3D, oblique to its principal plane."""
        frame, view = np.eye(2), np.eye(2)
        if reference.shape[1] == 3:
            frame, view = np.linalg.eigh(reference.T @ reference)[1][:, ::-1], _OBLIQUE
            frame = frame * np.where(frame[np.abs(frame).argmax(axis=0), range(3)] < 0, -1, 1)
            boundary = find_boundary(reference, Topology() if faces is None else Mesh(faces))[0]
            if np.sum(reference[boundary] @ frame[:, 2]) > 0:  # view an open surface from outside
                frame[:, 2] *= -1
            frame[:, 1] *= np.sign(np.linalg.det(frame))  # keep the determinant positive
        return cls(ax, kind, faces, frame / np.linalg.norm(reference, axis=1).max(), view, links)

    @classmethod
    def create_frameless(
        cls,
        ax: Axes | None,
        reference: np.ndarray,
        kind: str,
        faces: np.ndarray | None = None,
        links: np.ndarray | None = None,
    ) -> Self:
        """`from_reference`, with the axis lines hidden and an equal aspect ratio."""
        ax = prepare_axes(ax)
        ax.set_aspect("equal")
        ax.set_axis_off()
        return cls.from_reference(ax, reference, kind, faces, links)

    def translate(self, x: float, y: float, scale: float = 1.0) -> Self:
        return replace(self, offset=(x, y), frame=self.frame * scale)

    def create_grid(self, titles: list[Any], columns: int | None = None) -> list[Self]:
        """A renderer for each cell of a titled grid."""
        columns = columns or (len(titles) if len(titles) <= 4 else int(np.ceil(np.sqrt(1.5 * len(titles)))))
        offsets = [(_CELL_SPACING * (i % columns), -1.1 * _CELL_SPACING * (i // columns)) for i in range(len(titles))]
        for (x, y), title in zip(offsets, titles, strict=True):
            size = min(9, max(4, 640 / columns / max(len(escape_label(title)), 1)))
            self.ax.text(x, y + 1.12, escape_label(title), ha="center", fontsize=size, color=BLACK)
            self.ax.update_datalim([(x - 1, y - 1), (x + 1, y + 1.25)])
        return [self.translate(x, y) for x, y in offsets]

    def create_views(self, opaque: bool = False) -> list[Self]:
        """This renderer in 2D; in 3D, three orthogonal views, or six for an ``opaque`` surface."""
        if len(self.view) == 2:
            return [self]
        grid = self.create_grid(list(_VIEW_NAMES[: 6 if opaque and self.faces is not None else 3]), 3)
        return [replace(cell, view=view.T) for cell, view in zip(grid, _VIEWS.as_matrix(), strict=False)]

    def rotate(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ (self.frame @ self.view)

    def project(self, points: np.ndarray) -> np.ndarray:
        return self.rotate(points)[..., :2] + self.offset

    def draw_lines(self, paths: np.ndarray, colors: Any, **style: Any) -> None:
        """``(paths, points, dims)`` polylines."""
        style["rasterized"] = paths[..., 0].size > _MAX_VECTOR_POINTS
        self.ax.add_collection(LineCollection(list(self.project(paths)), colors=colors, **style))

    def draw_points(self, points: np.ndarray, colors: Any, size: float, **style: Any) -> None:
        x, y = self.project(points).reshape(-1, 2).T
        self.ax.scatter(x, y, s=size, color=colors, linewidths=0, rasterized=len(x) > 300, **style)

    def draw_wireframe(self, shape: np.ndarray, color: Any, weight: float = 1.0) -> None:
        """Join the linked landmarks of a ``(points, dims)`` shape, if there are links."""
        if self.links is not None:
            self.draw_lines(shape[self.links], color, linewidths=0.8 * weight)

    def draw_overlay(self, shapes: np.ndarray, colors: Any, weight: float = 1.0, **style: Any) -> None:
        """Overlay ``(n, points, dims)`` shapes, with one color or one each: curves as lines, others as points."""
        if self.kind in CURVE_KINDS:
            paths = np.concatenate([shapes, shapes[:, :1]], axis=1) if self.kind == "closed" else shapes
            self.draw_lines(paths, colors, linewidths=weight, **style)
        else:
            if len(shapes) == 1:
                self.draw_wireframe(shapes[0], colors, weight)
            point_colors = np.repeat(np.broadcast_to(to_rgba_array(colors), (len(shapes), 4)), shapes.shape[1], axis=0)
            self.draw_points(shapes, point_colors, weight * np.clip(400 / shapes.shape[1], 2, 12), **style)

    def draw_shape(self, shape: np.ndarray, colors: Any, weight: float = 1.5) -> None:
        """Draw a ``(points, dims)`` shape in one color or one per point; a surface is shaded and depth-sorted."""
        point_colors = np.broadcast_to(to_rgba_array(colors), (len(shape), 4))
        if self.faces is not None:
            self._draw_surface(shape, point_colors)
        elif self.kind in CURVE_KINDS and len(to_rgba_array(colors)) == 1:
            self.draw_overlay(shape[None], colors, weight)
        else:
            self.draw_wireframe(shape, colors if len(to_rgba_array(colors)) == 1 else GRAY, weight)
            order = np.argsort(self.rotate(shape)[:, -1])
            size = weight * np.clip(900 / len(shape), 4, 10) * (1 if self.links is None else min(weight, 1) ** 4)
            self.draw_points(shape[order], point_colors[order], size, zorder=3)

    def _draw_surface(self, shape: np.ndarray, colors: np.ndarray) -> None:
        corners = self.rotate(shape)[self.faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        illumination = np.abs(normals @ [-0.3, 0.4, 0.866]) / np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
        order = np.argsort(corners[..., 2].mean(axis=1))
        shaded = (colors[self.faces].mean(axis=1)[:, :3] * (0.55 + 0.45 * illumination[:, None]))[order]
        triangles = corners[order, :, :2] + self.offset
        self.ax.add_collection(
            PolyCollection(triangles, facecolors=shaded, edgecolors=shaded, linewidths=0.3, rasterized=True)
        )

    def draw_point_numbers(self, shape: np.ndarray) -> None:
        """Annotate each landmark, or eight points of a curve, with its one-based index."""
        if self.kind in CURVE_KINDS or len(shape) <= _MAX_NUMBERED_LANDMARKS:
            step = -(-len(shape) // 8) if self.kind in CURVE_KINDS else 1
            for index, position in list(enumerate(self.project(shape)))[::step]:
                self.ax.annotate(str(index + 1), position, (4, 4), textcoords="offset points", fontsize=8, color=BLACK)
