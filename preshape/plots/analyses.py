"""Figures of the classical analyses: allometry, canonical variates, phylogeny, disparity, asymmetry and PLS."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from preshape.estimators.analyses.anova import Allometry
from preshape.estimators.analyses.asymmetry import Asymmetry
from preshape.estimators.analyses.covariation import PartialLeastSquares
from preshape.estimators.analyses.disparity import Disparity
from preshape.estimators.sample import estimate_shapes
from preshape.plots import style
from preshape.plots.differences import format_scale_title, select_magnification
from preshape.plots.renderer import Renderer
from preshape.plots.specimens import compute_principal_components, to_specimens
from preshape.plots.variation import morphospace
from preshape.stats.phylogenetics import SpeciesCovariance
from preshape.stats.units import average_rows, get_first_rows

_MAX_NAMED_TIPS = 40


def allometry(result: Allometry | pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw shape against size, with each group's line, from `compute_allometry`'s result or its ``scores``."""
    scores, ax = result.scores if isinstance(result, Allometry) else result, style.prepare_axes(ax)
    style.scatter_groups(ax, scores[["centroid_size", "score"]].to_numpy(), scores["group"].to_numpy())
    lines = scores.sort_values("centroid_size").groupby("group")
    for (_, line), color in zip(lines, style.get_palette(len(lines)), strict=True):
        ax.plot(line["centroid_size"], line["fitted"], color=color, lw=1.2)
    ax.set(xscale="log", xlabel="centroid size (log scale)", ylabel="shape score along the common slope")
    is_narrow = scores["centroid_size"].max() < 10 * scores["centroid_size"].min()
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    ax.xaxis.set_minor_formatter(StrMethodFormatter("{x:g}") if is_narrow else NullFormatter())
    return ax


def canonical_variates(scores: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the first two axes of `compute_canonical_variates`; for two groups, the only one."""
    ax, groups = style.prepare_axes(ax), scores["group"].to_numpy()
    if "CV2" in scores:
        style.scatter_groups(ax, scores[["CV1", "CV2"]].to_numpy(), groups)
        ax.set(ylabel="CV2 (within-group standard deviations)", aspect="equal")
    else:
        classes, codes = style.encode_groups(groups, len(groups))
        jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(codes))
        style.scatter_groups(ax, np.c_[scores["CV1"], codes + jitter], groups)
        ax.set_yticks(range(len(classes)), list(map(style.escape_label, classes)))
        ax.set_ylim(-0.6, len(classes) - 0.4)
    ax.set_xlabel("CV1 (within-group standard deviations)")
    return ax


def phylomorphospace(source: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the species' means in `morphospace`, joined by the tree through its most likely ancestral shapes.

    Args:
        source: A dataset that has a tree, or its `ShapeSample`.
    """
    sample = estimate_shapes(source, random_state=0)
    data, tree = sample.data, SpeciesCovariance.from_dataset(sample.data)
    assert data.tree is not None
    means, rows = average_rows(sample.shapes, tree.species), get_first_rows(tree.species)
    groups = None if data.groups is None or data.tree.column == "group" else np.asarray(data.groups)[rows]
    ax = morphospace(replace(to_specimens(sample), shapes=means, groups=groups), ax=ax)
    nodes = tree.estimate_ancestors(data, compute_principal_components(means).scores[:, :2])
    ax.add_collection(
        LineCollection(list(np.stack([nodes[data.tree.parents[1:]], nodes[1:]], 1)), colors="#777777", lw=0.8)
    )
    ax.scatter(nodes[0, 0], nodes[0, 1], s=25, facecolor="white", edgecolor=style.BLACK, zorder=3)
    for tip in tree.tips if len(tree.tips) <= _MAX_NAMED_TIPS else ():
        label = style.escape_label(data.tree.labels[tip])
        ax.annotate(label, nodes[tip], (4, 3), textcoords="offset points", fontsize=7, style="italic")
    return ax


def disparity(result: Disparity, *, ax: Axes | None = None) -> Axes:
    """Draw each group's Procrustes variance with its 95% interval."""
    ax, positions = style.prepare_axes(ax), np.arange(len(result.variances))
    colors: Any = style.get_palette(len(positions))
    ax.hlines(positions, result.intervals["lower"], result.intervals["upper"], colors=colors)
    ax.scatter(result.variances, positions, c=colors)
    ax.set_yticks(positions, list(map(style.escape_label, result.variances.index)))
    ax.set(xlabel="Procrustes variance", xlim=(0, None), ylim=(len(positions) - 0.5, -0.5))
    return ax


def asymmetry(result: Asymmetry, *, magnify: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw the directional asymmetry: the symmetric mean in gray, and the mean of the second side over it."""
    sample, mean = to_specimens(result.sample), result.symmetric_shapes.mean(axis=0)
    offsets = result.asymmetries.mean(axis=0) / 2
    factor = select_magnification(offsets * np.sqrt(len(mean)), magnify)
    renderer = Renderer.create_frameless(ax, mean, sample.kind, None, sample.links)
    for view in renderer.create_views():
        view.draw_overlay(mean[None], style.GRAY)
        view.draw_lines(np.stack([mean, mean + factor * offsets], axis=1), style.GRAY, linewidths=0.5)
        view.draw_overlay((mean + factor * offsets)[None], style.get_palette(1), 1.4, zorder=3)
        view.draw_point_numbers(mean)
    renderer.ax.set_title(format_scale_title(factor), fontsize=10)
    return renderer.ax


def pls_scores(result: PartialLeastSquares, groups: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw the two blocks' scores on the first pair of axes, colored by ``(n,)`` ``groups``."""
    ax = style.prepare_axes(ax)
    style.scatter_groups(ax, np.c_[result.x_scores[:, 0], result.y_scores[:, 0]], groups)
    ax.set(xlabel="first block, PLS1", ylabel="second block, PLS1")
    return ax
