"""The specimens: superimposed, and side by side."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from preshape.plots import style
from preshape.plots.renderer import CURVE_KINDS, Renderer
from preshape.plots.specimens import to_specimens

_MAX_POINTS, _MAX_SPECIMENS, _LETTERS = 20_000, 300, "ABCDEFGH"


def aligned(source: Any, groups: Any = None, *, ax: Axes | None = None) -> Axes:
    """Overlay the aligned specimens, and name outliers and mirror images.

    Args:
        source: A fitted `HierarchicalShapeModel`, a `PermutationTest`, or complete ``(n, points, dims)`` landmarks.
        groups: ``(n,)`` labels; by default the source's.
    """
    sample = to_specimens(source, groups)
    shapes, n = sample.shapes, len(sample.shapes)
    classes, codes = style.encode_groups(sample.groups, n)
    colors, mean = style.get_palette(len(classes)), shapes.mean(axis=0)
    drawn = style.subsample_indices(n, min(_MAX_SPECIMENS, max(10, _MAX_POINTS // len(mean))))
    drawn = np.random.default_rng(0).permutation(drawn)  # so that no group occludes the others
    flags = {"likely mirrored": sample.likely_mirrored, "outlier": sample.suspect, "mirrored": sample.mirrored}
    flagged = [(index, reason) for reason, mask in flags.items() for index in np.flatnonzero(mask)]
    renderer = Renderer.create_frameless(ax, mean, sample.kind, None, sample.links)
    for view in renderer.create_views():
        view.draw_overlay(shapes[drawn], colors[codes[drawn]], 0.7, alpha=float(np.clip(25 / len(drawn), 0.35, 0.8)))
        view.draw_wireframe(mean, style.BLACK)
        for letter, (index, _) in zip(_LETTERS, flagged, strict=False):
            view.draw_overlay(shapes[[index]], style.RED, 1.1, zorder=3)
            farthest = np.linalg.norm(view.project(shapes[index]) - view.project(mean), axis=1).argmax()
            x, y = view.project(shapes[index, farthest])
            view.ax.text(x, y, letter, color=style.RED, fontweight="bold")
    lines = [
        f"{x}: {style.escape_label(sample.names[i])} ({flag})" for x, (i, flag) in zip(_LETTERS, flagged, strict=False)
    ]
    lines += [f"and {len(flagged) - len(lines)} more"] * (len(flagged) > len(lines))
    renderer.ax.text(0, 0, "\n".join(lines), color=style.RED, fontsize=9, va="top", transform=renderer.ax.transAxes)
    renderer.ax.set_title(f"{len(drawn):,} of {n:,} specimens" if len(drawn) < n else f"{n} specimens", fontsize=10)
    style.add_legend(renderer.ax, classes, colors)
    return renderer.ax


def correspondence(source: Any, specimens: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw specimens side by side, with each model point in one color on all of them.

    Args:
        source: As in `aligned`.
        specimens: The indices to draw; by default twelve, evenly spaced.
    """
    sample = to_specimens(source)
    indices = style.subsample_indices(len(sample.shapes), 12) if specimens is None else np.atleast_1d(specimens)
    mean = sample.shapes.mean(axis=0)
    renderer = Renderer.create_frameless(
        ax, np.concatenate(sample.shapes[indices]), sample.kind, sample.faces, sample.links
    )
    if sample.kind in ("surface", "cloud"):
        colors = 0.15 + 0.85 * (mean - mean.min(axis=0)) / np.maximum(np.ptp(mean, axis=0), 1e-300)
        colors = np.pad(colors, ((0, 0), (0, 3 - mean.shape[1])), constant_values=0.5).clip(0, 1)
    else:
        colors = colormaps["hsv" if sample.kind == "closed" else "turbo"](np.arange(len(mean)) / len(mean))
    for cell, index in zip(renderer.create_grid([sample.names[i] for i in indices]), indices, strict=True):
        if sample.kind in CURVE_KINDS:
            cell.draw_overlay(sample.shapes[[index]], style.GRAY, 0.8)
            cell.draw_points(sample.shapes[index, 0], style.BLACK, 40)
        cell.draw_shape(sample.shapes[index], colors, weight=1.0)
    return renderer.ax
