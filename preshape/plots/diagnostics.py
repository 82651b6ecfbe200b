"""Convergence diagnostics: traces of EM and of the chains."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from preshape.errors import InputError
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.plots.style import escape_label, get_palette, prepare_axes
from preshape.stats.diagnostics import compute_rhat


def em_trace(model: HierarchicalShapeModel, *, ax: Axes | None = None) -> Axes:
    """Draw a fitted ``model``'s within-group standard deviation at each EM step, one line per chain."""
    ax = _plot_chains(ax, np.exp(model.em_trace_[..., 0]).T, alpha=0.9)
    ax.set(xlabel="EM step", ylabel="spread within groups")
    return ax


def chain_trace(source: Any, variable: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each chain's draws of a variable; of an array, the element with the worst R-hat.

    Args:
        source: A fitted model, or its posterior.
        variable: By default ``group_mean`` for a hierarchy and ``n_clusters`` for a mixture.
    """
    posterior = (source if isinstance(source, xr.DataTree) else source.posterior_)["posterior"]
    variable = variable or ("group_mean" if "group_mean" in posterior else "n_clusters")
    if variable not in posterior.data_vars:
        raise InputError(f"variable={variable!r} is not one of {', '.join(map(str, posterior.data_vars))}")
    draws = posterior[variable].to_numpy()
    draws = draws.reshape(*draws.shape[:2], -1)
    rhats = compute_rhat(draws)
    ax = _plot_chains(ax, draws[..., rhats.argmax()], alpha=0.7)
    qualifier = f", the worst of {len(rhats):,} coordinates" if len(rhats) > 1 else ""
    ax.set_title(f"R-hat {rhats.max():.3f}{qualifier}", fontsize=10)
    ax.set(xlabel="stored draw", ylabel=escape_label(variable.replace("n_clusters", "clusters").replace("_", " ")))
    return ax


def _plot_chains(ax: Axes | None, values: np.ndarray, alpha: float) -> Axes:
    ax = prepare_axes(ax)
    for chain, color in zip(values, get_palette(len(values)), strict=True):
        ax.plot(np.arange(len(chain)) + 1, chain, color=color, lw=0.8, alpha=alpha)
    ax.locator_params(axis="x", integer=True)
    return ax
