"""A displacement between group means or along a covariate: as arrows, intervals or a thin-plate-spline grid."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.ticker import MaxNLocator
from scipy.interpolate import RBFInterpolator

from preshape.estimators.hierarchical.differences import Difference
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.plots import style
from preshape.plots.renderer import CURVE_KINDS, Renderer

_MIN_VISIBLE_LENGTH, _MAX_VISIBLE_LENGTH = 0.2, 2.0  # in radii
_MAX_SPLINE_KNOTS = 300
_GRID_LINE_COUNT = 17


def select_magnification(displacements: np.ndarray, magnify: float | None) -> float:
    """``magnify``, or a factor of 1, 2 or 5 times a power of ten that brings the largest displacement into range."""
    largest = np.linalg.norm(displacements, axis=1).max()
    if magnify is not None:
        return magnify
    if largest == 0 or _MIN_VISIBLE_LENGTH < largest < _MAX_VISIBLE_LENGTH:
        return 1.0
    decade = 10 ** np.floor(np.log10(_MIN_VISIBLE_LENGTH / largest))
    steps = [step for step in (2, 5) if step * decade * largest <= _MIN_VISIBLE_LENGTH]
    return float(max(steps, default=1) * decade)


def format_scale_title(factor: float) -> str:
    """The title that states a magnification."""
    return "Change at true scale" if factor == 1 else f"Change drawn {factor:g} times its true size"


def difference(
    model: HierarchicalShapeModel, change: Difference, *, magnify: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a displacement, and color the points whose simultaneous credible interval excludes zero.

    The shape drawn is the displacement's midpoint, so each arrow is centered on its point.

    Args:
        model: The fitted model.
        change: The result of ``model.compare(first, second)``, or a value of ``model.effects()``.
        magnify: The arrows' scale factor; by default a round one that makes them visible. Surfaces have no arrows.
    """
    renderer = Renderer.create_frameless(ax, change.base, model.kind_, model.faces_, model.links_)
    if model.faces_ is not None:
        limit = np.abs(change.estimate).max()
        scale = ScalarMappable(Normalize(-limit, limit), colormaps["RdBu_r"])
        for view in renderer.create_views(opaque=True):
            view.draw_shape(change.base, scale.to_rgba(change.estimate * change.differs))
        style.add_colorbar(renderer.ax, scale, "movement along the normal (Procrustes units)")
        return renderer.ax

    displacements = change.estimate[:, None] * change.directions
    factor = select_magnification(displacements, magnify)
    colors = to_rgba_array([style.GRAY, style.RED])[change.differs.astype(int)]
    for view in renderer.create_views():
        view.draw_overlay(change.base[None], style.BLACK, 1.0)
        starts, ends = (view.project(change.base + sign * factor * displacements / 2) for sign in (-1, 1))
        options: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "width": 0.004, "zorder": 3}
        view.ax.quiver(*starts.T, *(ends - starts).T, color=colors, **options)
        view.ax.update_datalim(np.concatenate([starts, ends]))
        view.draw_point_numbers(change.base)
    renderer.ax.autoscale_view()
    renderer.ax.set_title(format_scale_title(factor), fontsize=10)
    style.add_legend(renderer.ax, [f"credible at {100 * change.level:g}%", "uncertain"], [style.RED, style.GRAY])
    return renderer.ax


def intervals(change: Difference, *, ax: Axes | None = None) -> Axes:
    """Draw each point's displacement in ``change``, with simultaneous credible intervals."""
    ax, numbers = style.prepare_axes(ax), np.arange(len(change.estimate)) + 1
    colors = to_rgba_array([style.GRAY, style.RED])[change.differs.astype(int)]
    ax.axhline(0, color=style.BLACK, lw=0.6)
    ax.vlines(numbers, change.lower, change.upper, colors=colors, lw=np.clip(100 / len(numbers), 0.4, 2))
    ax.scatter(numbers, change.estimate, s=np.clip(600 / len(numbers), 2, 20), c=colors)
    ax.set(xlabel="point", ylabel="movement (Procrustes units)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def deformation_grid(
    model: HierarchicalShapeModel, change: Difference, *, magnify: float | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a grid warped by a thin-plate spline, on three planes in 3D; the arguments are as in `difference`."""
    factor, dims = select_magnification(change.displacement, magnify), change.base.shape[1]
    start, end = (change.base + sign * factor * change.displacement / 2 for sign in (-1, 1))
    knots = style.subsample_indices(len(start), _MAX_SPLINE_KNOTS)
    # Nonzero smoothing keeps the system nonsingular where two points coincide.
    kernel = "thin_plate_spline" if dims == 2 else "linear"
    spline = RBFInterpolator(start[knots], end[knots], kernel=kernel, degree=1, smoothing=1e-9)
    renderer = Renderer.create_frameless(ax, 1.25 * np.concatenate([start, end]), model.kind_, None, model.links_)
    for view in renderer.create_views():
        projected, inverse_rotation = view.rotate(start)[:, :2], np.linalg.inv(view.frame @ view.view)[:2]
        step = np.ptp(projected, axis=0).max() / (_GRID_LINE_COUNT - 3)
        xs, ys = (np.arange(low - step, high + 1.5 * step, step) for low, high in np.sort(projected, axis=0)[[0, -1]].T)
        for fixed, varying, order in ((xs, ys, 1), (ys, xs, -1)):
            grid = np.meshgrid(fixed, np.linspace(varying[0], varying[-1], 40), indexing="ij")
            lines = np.stack(grid[::order], axis=-1)
            warped = spline(lines.reshape(-1, 2) @ inverse_rotation).reshape(len(fixed), -1, dims)
            view.draw_lines(warped, "#888888", linewidths=0.5)
        view.draw_overlay(end[None], style.get_palette(1), 1.6 if model.kind_ in CURVE_KINDS else 2.0, zorder=3)
    renderer.ax.set_title(format_scale_title(factor), fontsize=10)
    return renderer.ax
