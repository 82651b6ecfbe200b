"""Shared axes, colors, legends and label escaping."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

BLACK, GRAY, RED = "#222222", "#b5b5b5", "#c1121f"
_MAX_LEGEND_ENTRIES = 20

_COLORBLIND_PALETTE = to_rgba_array(["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6b5b00"])
_MARKERS = "os^Dv"
_MAX_LABEL_LENGTH = 32


def prepare_axes(ax: Axes | None) -> Axes:
    """``ax``, or the axes of a new pyplot figure."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def escape_label(name: Any) -> str:
    """``name`` with mathtext escaped, and elided in the middle if it exceeds the maximum length."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    if len(text) > _MAX_LABEL_LENGTH:
        text = f"{text[: _MAX_LABEL_LENGTH // 2]}…{text[1 - _MAX_LABEL_LENGTH // 2 :]}"
    return text.replace("$", r"\$")


def get_palette(n: int) -> np.ndarray:
    """``(n, 4)`` colors for groups."""
    if n <= len(_COLORBLIND_PALETTE):
        return _COLORBLIND_PALETTE[:n]
    return colormaps["tab20"](np.r_[0:20:2, 1:20:2][np.arange(n) % 20])


def encode_groups(groups: np.ndarray | None, n: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted groups and each specimen's index among them; without groups, all are in one."""
    return np.unique(np.full(n, "all") if groups is None else np.asarray(groups), return_inverse=True)


def add_legend(ax: Axes, names: Sequence[Any] | np.ndarray, colors: Any, markers: str = "o") -> None:
    """Add a legend to the right of ``ax`` if there are two or more ``names``."""
    if len(names) < 2:
        return
    labels = [escape_label(name) for name in names[:_MAX_LEGEND_ENTRIES]]
    handles = [Line2D([], [], color=colors[i], marker=markers[i % len(markers)], ls="") for i in range(len(labels))]
    title = f"{len(labels)} of {len(names)}; colors repeat" if len(names) > len(labels) else None
    ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, title=title)


def scatter_groups(ax: Axes, positions: np.ndarray, groups: np.ndarray | None) -> None:
    """Scatter ``(n, 2)`` positions, with a color and a marker for each of the ``(n,)`` groups."""
    classes, codes = encode_groups(groups, len(positions))
    colors, size = get_palette(len(classes)), np.clip(3000 / len(positions), 2, 28)
    x, y = positions.T
    for index, marker in enumerate(_MARKERS[: len(classes)]):
        indices = np.flatnonzero(codes % len(_MARKERS) == index)
        style: dict[str, Any] = {"alpha": 0.85, "linewidths": 0, "rasterized": len(positions) > 1000, "zorder": 3}
        ax.scatter(x[indices], y[indices], s=size, c=colors[codes[indices]], marker=marker, **style)
    add_legend(ax, classes, colors, _MARKERS)


def add_colorbar(ax: Axes, mappable: Any, label: str) -> None:
    """Add a colorbar as an inset, so that the figure's other axes are not resized."""
    ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0.15, 0.025, 0.7)), label=label)


def subsample_indices(n: int, max_count: int) -> np.ndarray:
    """At most ``max_count`` evenly spaced indices below ``n``."""
    return np.linspace(0, n - 1, min(n, max_count)).round().astype(int)
