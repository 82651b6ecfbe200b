"""Convergence diagnostics of ``(chain, draw, ...)`` arrays, computed by ArviZ."""

from typing import Literal

import numpy as np
from arviz_stats.base import array_stats
from jaxtyping import Float

_TAIL_PROBABILITY = 0.05


def compute_rhat(draws: Float[np.ndarray, "chain draw *shape"]) -> Float[np.ndarray, "*shape"]:
    """Rank-normalized, folded split R-hat; 1 for a constant. A single chain is compared between its quarters."""
    if len(draws) == 1:
        draws = np.concatenate(np.split(draws[:, draws.shape[1] % 2 :], 2, axis=1))
    with np.errstate(divide="ignore", invalid="ignore"):
        rhat = array_stats.rhat(draws.astype(float), chain_axis=0, draw_axis=1, method="rank")
    return np.where(np.ptp(draws, axis=(0, 1)) == 0, 1.0, rhat)


def compute_ess(
    draws: Float[np.ndarray, "chain draw *shape"], method: Literal["bulk", "tail"] = "bulk"
) -> Float[np.ndarray, "*shape"]:
    """The effective sample size of the ranks, or the smaller of the 5% and 95% quantiles'; all draws for a constant."""
    if method not in ("bulk", "tail"):
        raise ValueError(f"method must be 'bulk' or 'tail', not {method!r}")
    probability = _TAIL_PROBABILITY if method == "tail" else None
    return np.asarray(array_stats.ess(draws.astype(float), chain_axis=0, draw_axis=1, method=method, prob=probability))
