"""Shape variation: the morphospace, its modes and their spectrum."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.plots.renderer import Renderer
from preshape.plots.specimens import compute_principal_components, to_specimens
from preshape.plots.style import BLACK, GRAY, get_palette, prepare_axes, scatter_groups

_GLYPH_RADIUS = 0.13  # as a fraction of the largest score


def morphospace(source: Any, groups: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the first two principal components, with shapes along each axis; the arguments are as in `aligned`.

    Only label-blind shapes are drawn: for a model fitted with groups, its initial shapes. A `PermutationTest` has
    better ones.
    """
    sample, ax = to_specimens(source, groups, label_blind=True), prepare_axes(ax)
    components = compute_principal_components(sample.shapes)
    scores = components.scores[:, :2]
    scatter_groups(ax, scores, sample.groups)
    radius = _GLYPH_RADIUS * max(np.abs(scores).max(), 1e-9)
    low, high = np.minimum(scores.min(axis=0), -radius), np.maximum(scores.max(axis=0), radius)
    renderer = Renderer.from_reference(ax, components.mean, sample.kind, sample.faces, sample.links)
    spacing = 4.2 if sample.kind == "landmarks" and sample.links is None else 2.6  # in radii; loose points need a gap
    for axis in range(2):
        glyph_count = int(np.clip((high - low)[axis] / (spacing * radius) + 1, 1, 5))
        for score in np.linspace(low[axis], high[axis], glyph_count) if glyph_count > 1 else [0.0]:
            x, y = np.where(np.arange(2) == axis, score, low - 2.4 * radius)
            shape = components.mean + score * components.modes[axis]
            renderer.translate(x, y, radius).draw_shape(shape, BLACK if sample.faces is None else "#dddddd", weight=0.7)
    ax.axhline(0, color=GRAY, lw=0.5, zorder=0)
    ax.axvline(0, color=GRAY, lw=0.5, zorder=0)
    limits = np.column_stack([low - 3.9 * radius, high + 1.5 * radius])
    labels = [f"PC{axis + 1} ({components.proportions[axis]:.0%} of the variance)" for axis in range(2)]
    ax.set(xlim=limits[0], ylim=limits[1], xlabel=labels[0], ylabel=labels[1], aspect="equal")
    return ax


def modes(source: Any, n_modes: int = 3, *, before: bool = False, ax: Axes | None = None) -> Axes:
    """Draw the mean, displaced by two standard deviations each way along the leading principal components.

    Args:
        source: As in `aligned`.
        n_modes: The number of components.
        before: Whether to use a model's initial shapes, from before EM.
    """
    sample = to_specimens(source)
    components = compute_principal_components(source.initial_shapes_ if before else sample.shapes)
    n_modes = min(n_modes, len(sample.shapes) - 1, len(components.modes))
    steps = 2 * components.scores.std(axis=0, ddof=1)[:n_modes, None, None] * components.modes[:n_modes]
    extremes = components.mean + np.stack([-steps, steps])
    renderer = Renderer.create_frameless(
        ax, extremes.reshape(-1, extremes.shape[-1]), sample.kind, sample.faces, sample.links
    )
    titles = [f"mode {i + 1} ({components.proportions[i]:.0%}), {sign}2 SD" for sign in "-+" for i in range(n_modes)]
    grid = renderer.create_grid(titles, n_modes)
    for index, (cell, shape) in enumerate(zip(grid, np.concatenate(extremes), strict=True)):
        if sample.faces is None:
            cell.draw_overlay(components.mean[None], GRAY)
            cell.draw_lines(np.stack([components.mean, shape], axis=1), GRAY, linewidths=0.5)
        cell.draw_shape(shape, get_palette(2)[index // n_modes] if sample.faces is None else "#dddddd")
    return renderer.ax


def spectrum(model: HierarchicalShapeModel, n_modes: int = 10, *, ax: Axes | None = None) -> Axes:
    """Draw the variances of a fitted ``model``'s first ``n_modes`` principal components, before and after EM."""
    ax, after = prepare_axes(ax), to_specimens(model).shapes
    for name, shapes, color in (("before the fit", model.initial_shapes_, GRAY), ("after", after, get_palette(1)[0])):
        variances = compute_principal_components(shapes).scores.var(axis=0, ddof=1)[: min(n_modes, len(shapes) - 1)]
        ax.plot(np.arange(len(variances)) + 1, variances, "o-", color=color, label=name)
    ax.set(xlabel="mode", ylabel="variance", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax
