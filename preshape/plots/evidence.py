"""The results of tests, classifiers and clusterings."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from preshape.errors import InputError
from preshape.estimators.group_test import PermutationTest
from preshape.estimators.mixture.bayes_factor import BayesFactor
from preshape.estimators.mixture.density import DPMixture
from preshape.plots import style

_MAX_TICKS, _MAX_ANNOTATED_CLASSES, _MAX_ROWS = 40, 20, 600


def permutation_histogram(test: PermutationTest, *, ax: Axes | None = None) -> Axes:
    """Draw the null distribution of ``test`` and its observed statistic."""
    ax, null = style.prepare_axes(ax), test.null_distribution
    # On a linear axis, an extreme observed statistic would compress the null distribution into one bin.
    use_log_scale = null.min() > 0 and test.statistic > 8 * np.median(null)
    edges = np.geomspace(null.min(), null.max(), 61) if use_log_scale else np.histogram_bin_edges(null, 60)
    ax.stairs(np.histogram(null, edges)[0], edges, fill=True, color=style.GRAY)
    ax.axvline(test.statistic, color=style.RED)
    if use_log_scale:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(which="minor", labelbottom=False)
    ax.set(xlabel=f"separation of the groups ({test.statistic_name})", ylabel="labelings")
    ax.locator_params(axis="y", integer=True)
    style.add_legend(ax, [f"permuted {test.permuted}", "observed"], [style.GRAY, style.RED], "s")
    return ax


def ladders(result: BayesFactor, *, ax: Axes | None = None) -> Axes:
    """Each independent estimate of a Bayes factor, and their mean with two standard errors."""
    ax, numbers = style.prepare_axes(ax), np.arange(len(result.ladders))
    margin = 2 * result.standard_error
    ax.axhspan(result.log10 - margin, result.log10 + margin, color=style.GRAY, alpha=0.4, lw=0)
    ax.axhline(result.log10, color=style.BLACK, lw=0.8)
    ax.scatter(numbers + 1, result.ladders, c=style.get_palette(2)[numbers % 2], zorder=3)
    ax.set(xlabel="ladder", ylabel="log10 Bayes factor", xticks=numbers[:: -(-len(numbers) // 12)] + 1)
    style.add_legend(ax, ["rising", "falling"], style.get_palette(2))
    return ax


def count_confusions(actual: Any, predicted: Any) -> pd.DataFrame:
    """The ``(classes, classes)`` counts of ``(n,)`` labels, with ``actual`` in rows and ``predicted`` in columns."""
    if np.shape(actual) != np.shape(predicted) or not len(actual):
        raise InputError(f"actual and predicted must have one nonzero length, not {len(actual)} and {len(predicted)}")
    classes, codes = np.unique(np.concatenate([actual, predicted]), return_inverse=True)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, tuple(codes.reshape(2, -1)), 1)
    return pd.DataFrame(counts, pd.Index(classes, name="actual group"), classes)


def confusion_matrix(actual: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the counts of ``(n,)`` ``actual`` and held-out ``predicted`` labels, shaded by their row proportion."""
    table, ax = count_confusions(actual, predicted), style.prepare_axes(ax)
    counts = table.to_numpy()
    proportions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    style.add_colorbar(ax, ax.imshow(proportions, cmap="Blues", vmin=0, vmax=1), "share of the actual group")
    if len(counts) <= _MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(counts).tolist():
            color, size = "white" if proportions[row, column] > 0.55 else style.BLACK, 10 if len(counts) < 9 else 7
            ax.text(column, row, str(counts[row, column]), ha="center", va="center", color=color, fontsize=size)
    _set_tick_labels(ax, list(table.index))
    ax.set(xlabel="predicted group", ylabel="actual group")
    return ax


def co_clustering(mixture: DPMixture, *, ax: Axes | None = None) -> Axes:
    """Draw each pair's posterior probability of sharing a cluster of ``mixture``, for at most 600 specimens."""
    ax, n = style.prepare_axes(ax), len(mixture.labels_)
    indices = np.lexsort((mixture.components_, mixture.labels_))[style.subsample_indices(n, _MAX_ROWS)]
    image = ax.imshow(mixture.co_clustering(indices), cmap="Blues", vmin=0, vmax=1, interpolation="none")
    style.add_colorbar(ax, image, "probability of sharing a cluster")
    edges = np.r_[0, np.flatnonzero(np.diff(mixture.labels_[indices])) + 1, len(indices)] - 0.5
    for steps in ("steps-pre", "steps-post"):
        ax.plot(edges, edges, drawstyle=steps, color=style.RED, lw=0.7)
    _set_tick_labels(ax, [mixture.names_[index] for index in indices])
    ax.set_xlabel(f"{len(indices):,} of {n:,} specimens, by cluster" if len(indices) < n else "specimens, by cluster")
    return ax


def _set_tick_labels(ax: Axes, names: list[Any]) -> None:
    labels = [style.escape_label(name) for name in names] if len(names) <= _MAX_TICKS else []
    size = 9 if len(labels) <= 20 else 6
    ax.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
    ax.set_yticks(range(len(labels)), labels, fontsize=size)
