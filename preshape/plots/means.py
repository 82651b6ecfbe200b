"""Group means and the population mean, with credible bands."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from sklearn.utils.validation import check_is_fitted

from preshape.estimators.hierarchical.differences import Difference, convert_to_hotelling, summarize_displacement
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.plots.renderer import CURVE_KINDS, Renderer
from preshape.plots.style import BLACK, GRAY, add_colorbar, add_legend, get_palette

_MAX_GROUPS = 24
_MAX_OVERLAID_GROUPS = 4
_POPULATION = "population"


def group_means(
    model: HierarchicalShapeModel, level: float = 0.95, *, cells: dict[Any, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a fitted ``model``'s group and population means, with simultaneous credible bands of probability ``level``.

    Planar curves get ribbons, surfaces a color for the band's half-width, and other points ellipses. The population's
    band is that of the unweighted average of the groups. Up to four groups are overlaid; more are drawn in a grid.
    ``cells`` maps names to cells, as in ``model.compare``, to draw in place of the groups.
    """
    check_is_fitted(model)
    cells = dict(zip(model.classes_.tolist(), model.classes_.tolist(), strict=True)) if cells is None else cells
    names, topology = list(cells)[:_MAX_GROUPS], model.likelihood_.topology
    draws, colors = [model.draw_mean_shapes(cells[name]) for name in names], list(get_palette(len(cells))[: len(names)])
    dfs = [model.compute_degrees_of_freedom(cells[name]) for name in names]
    if len(model.classes_) > 1:
        population = np.concatenate(model.posterior_["posterior"]["group_mean"].to_numpy().mean(axis=2))
        names, draws, colors = [*names, _POPULATION], [*draws, population], [*colors, BLACK]
        dfs.append(model.compute_degrees_of_freedom({}))
    means = [x.mean(axis=0, dtype=float) for x in draws]
    bands = [
        summarize_displacement(m, x - m, topology, level, False, df) for m, x, df in zip(means, draws, dfs, strict=True)
    ]
    renderer = Renderer.create_frameless(
        ax, np.concatenate([band.base for band in bands]), model.kind_, model.faces_, model.links_
    )
    if model.faces_ is not None:
        _draw_surfaces(renderer.create_grid(names), bands)
    elif len(cells) <= _MAX_OVERLAID_GROUPS:
        for view in renderer.create_views():
            for band, mean_draws, color, df in zip(bands, draws, colors, dfs, strict=True):
                _draw_mean(view, band, mean_draws, color, df)
            view.draw_point_numbers(bands[-1].base)
        add_legend(renderer.ax, names, colors)
    else:
        for cell, band, mean_draws, color, df in zip(
            renderer.create_grid(names), bands, draws, colors, dfs, strict=True
        ):
            cell.draw_overlay(bands[-1].base[None], GRAY, 0.7)
            _draw_mean(cell, band, mean_draws, color, df)
    if len(cells) > _MAX_GROUPS:
        renderer.ax.set_title(f"The first {_MAX_GROUPS} of {len(cells)} groups", fontsize=10)
    return renderer.ax


def _draw_surfaces(grid: list[Renderer], bands: list[Difference]) -> None:
    margins = np.array([(band.upper - band.lower) / 2 for band in bands])
    scale = ScalarMappable(Normalize(0, 1.3 * margins.max()), colormaps["YlOrBr"])
    for cell, band, margin in zip(grid, bands, margins, strict=True):
        cell.draw_shape(band.base, scale.to_rgba(margin))
    add_colorbar(grid[0].ax, scale, "half-width of the band (Procrustes units)")


def _draw_mean(renderer: Renderer, band: Difference, draws: np.ndarray, color: Any, degrees_of_freedom: float) -> None:
    if renderer.kind in CURVE_KINDS and band.base.shape[1] == 2:
        order = np.arange(len(band.base) + (renderer.kind == "closed")) % len(band.base)
        inner, outer = (band.base + end[:, None] * band.directions for end in (band.lower, band.upper))
        regions = renderer.project(np.concatenate([inner[order], outer[order[::-1]]]))[None]
    else:
        regions = _compute_ellipses(renderer.project(draws * np.sqrt(len(band.base))), band.level, degrees_of_freedom)
    renderer.ax.add_collection(
        PolyCollection(list(regions), facecolors=color, alpha=0.25, linewidths=0, rasterized=len(regions) > 100)
    )
    renderer.draw_overlay(band.base[None], color, 0.9, zorder=3)


def _compute_ellipses(draws: np.ndarray, level: float, degrees_of_freedom: float = np.inf) -> np.ndarray:
    """``(points, 32, 2)`` polygons that jointly contain a fraction ``level`` of the ``(draws, points, 2)`` draws."""
    centers = draws.mean(axis=0)
    offsets = (draws - centers).swapaxes(0, 1)
    factors = np.linalg.cholesky(offsets.mT @ offsets / len(draws) + 1e-14 * np.eye(2))
    critical_value = np.quantile(np.linalg.norm(np.linalg.inv(factors) @ offsets.mT, axis=1).max(axis=0), level)
    if np.isfinite(degrees_of_freedom):
        critical_value = np.sqrt(convert_to_hotelling(critical_value**2, 2, degrees_of_freedom))
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    return centers[:, None] + critical_value * np.column_stack([np.cos(angles), np.sin(angles)]) @ factors.mT
