"""Draws in ArviZ's schema."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from preshape import __version__

type Variables = Mapping[str, np.ndarray]


def build_posterior(
    draws: Variables,
    sample_stats: Variables,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    *,
    log_likelihood: Variables | None = None,
    observed_data: Variables | None = None,
    posterior_predictive: Variables | None = None,
    draw_indices: Variables | None = None,
) -> xr.DataTree:
    """A tree with one group for each non-empty mapping of variables; ``draws`` becomes the group ``posterior``.

    Arrays have shape ``(chain, draw, ...)``, except that those of ``observed_data`` lack the first two axes.

    Args:
        dims: The names of each variable's other axes, by variable name in any group.
        coords: The labels along each of those axes; by default, indices.
        draw_indices: By group name, the posterior draws that a thinned group holds.

    >>> tree = build_posterior({"mu": np.zeros((2, 5))}, {}, {"y": ["specimen"]}, observed_data={"y": np.ones(3)})
    >>> list(tree), tree["observed_data"]["y"].dims
    (['posterior', 'observed_data'], ('specimen',))
    """

    def build_group(group: str, variables: Variables) -> xr.Dataset:
        leading = () if group == "observed_data" else ("chain", "draw")
        dataset = xr.Dataset(
            {name: ((*leading, *(dims or {}).get(name, ())), values) for name, values in variables.items()},
            attrs={"inference_library": "preshape", "inference_library_version": __version__},
        )
        labels = dict(coords or {}) | ({"draw": draw_indices[group]} if draw_indices and group in draw_indices else {})
        return dataset.assign_coords({dim: labels.get(str(dim), np.arange(n)) for dim, n in dataset.sizes.items()})

    groups = {"posterior": draws, "sample_stats": sample_stats, "log_likelihood": log_likelihood}
    groups |= {"observed_data": observed_data, "posterior_predictive": posterior_predictive}
    return xr.DataTree.from_dict({name: build_group(name, values) for name, values in groups.items() if values})
