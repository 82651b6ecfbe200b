"""Storage of the final draws within a memory budget, and the rule that stops sampling."""

from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from preshape.inference.gibbs import Info
from preshape.inference.hierarchical.context import Jumps, State
from preshape.inference.hierarchical.jumps import estimate_jumps
from preshape.inference.hierarchical.steps import SWEEPS_PER_STEP
from preshape.manifolds.chart import Chart
from preshape.models.hierarchical.model import Individuals
from preshape.stats.diagnostics import compute_ess, compute_rhat

MAX_RHAT = 1.01
MAX_STORED_BYTES = 2**29
_MIN_CAPACITY = 512
_MONITORED_COORDINATES = 256
_FIRST_CHECK = 2.5  # in multiples of target_ess; with fewer draws, even independent ones exceed the limit for R-hat
_MIN_JUMP_SWEEPS = 128
_SLOW_AUTOCORRELATION_TIME = 6  # in sweeps; R-hat - 1 is about that time divided by the number of sweeps
_MAX_PROJECTED_DRAWS = 2  # in multiples of max_draws; sampling stops early if more would be required


class Diagnostics(NamedTuple):
    """Over coordinates, the 99th percentile of rank-normalized R-hat and the 5th of bulk and of tail ESS."""

    rhat: float
    ess: float
    ess_tail: float

    def estimate_draw_ratio(self, target_ess: float) -> float:
        """Required draws divided by present ones."""
        return max((self.rhat - 1) / (compute_max_rhat(target_ess) - 1), target_ess / min(self.ess, self.ess_tail))


def compute_max_rhat(target_ess: float) -> float:
    """The limit for R-hat, whose noise grows below an ESS of 400."""
    return 1 + (MAX_RHAT - 1) * max(1, 400 / target_ess)


@dataclass
class DrawBuffer:
    """The stored draws. They are thinned when the buffer is full, and a large study stores a subset of its specimens.

    Attributes:
        stored_specimens: The indices of the stored specimens, evenly spaced.
        capacity: The maximum number of stored draws per chain.
        sums: For every specimen, the sums over all draws of its preshape and of its posed points.
        blocks: Consecutive ``(chain, draw, ...)`` arrays of each variable.
        next_check: The sweep count at which the diagnostics are next computed.
        diagnostics: The result of `diagnose` after ``diagnosed_sweeps`` sweeps.
        jumps: The fields of the stored specimens' `Jumps`; empty while the chains mix well without them.
    """

    stored_specimens: np.ndarray
    capacity: int
    sums: np.ndarray
    blocks: dict[str, list[np.ndarray]] = field(default_factory=dict)
    n_sweeps: int = 0
    n_divergences: int = 0
    thinning: int = 1
    next_check: int = 0
    diagnostics: list[float] = field(default_factory=list)
    diagnosed_sweeps: int = -1
    jumps: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def allocate(cls, count: int, chart: Chart, n_chains: int, target_ess: float) -> DrawBuffer:
        """An empty buffer for ``count`` specimens."""
        draw_bytes = 4 * n_chains * chart.pole.size
        capacity = max(MAX_STORED_BYTES // (count * draw_bytes), _MIN_CAPACITY, int(4 * target_ess / n_chains))
        indices = np.linspace(0, count - 1, min(count, max(8, MAX_STORED_BYTES // (capacity * draw_bytes))))
        sums = np.zeros((count, 2, *chart.pole.shape))
        return cls(indices.round().astype(int), capacity, sums, next_check=int(_FIRST_CHECK * target_ess / n_chains))

    def append(self, draws: State, sums: np.ndarray, info: Info) -> None:
        """Add the results of `SWEEPS_PER_STEP` sweeps."""
        self.sums += sums[: len(self.sums)]
        self.n_divergences += sum(int(values.sum()) for name, values in info.items() if name.endswith("diverging"))
        latents = np.take(draws.latents, self.stored_specimens, axis=2)
        variables: dict[str, Any] = {"latents": latents, "coefficients": draws.coefficients, **info}
        variables |= {} if draws.shared is None else {"shared": draws.shared}
        if len(indices := np.flatnonzero((self.n_sweeps + np.arange(SWEEPS_PER_STEP)) % self.thinning == 0)):
            for name, values in variables.items():
                self.blocks.setdefault(name, []).append(np.take(values, indices, axis=1))
        self.n_sweeps += SWEEPS_PER_STEP
        if self.n_sweeps > self.capacity * self.thinning:
            self.blocks = {name: [self[name][:, ::2].copy()] for name in self.blocks}
            self.thinning *= 2

    def __getitem__(self, name: str) -> np.ndarray:
        if len(self.blocks[name]) > 1:
            self.blocks[name] = [np.concatenate(self.blocks[name], axis=1)]
        return self.blocks[name][0]

    def diagnose(self, chart: Chart, max_rhat: float = np.inf) -> Diagnostics:
        """The diagnostics of a fixed random subset of the point coordinates, and of the shared sites.

        If R-hat exceeds ``max_rhat``, the effective sample sizes are not computed, and are infinite.
        """
        if self.diagnosed_sweeps == self.n_sweeps and np.isfinite(self.diagnostics[1]):
            return Diagnostics(*self.diagnostics)
        variables = [self._project(name, chart) for name in ("latents", "coefficients")]
        variables += [self["shared"][..., :_MONITORED_COORDINATES]] if "shared" in self.blocks else []
        if any(map(_has_constant_column, variables)):
            self.diagnostics = [np.inf, 1.0, 1.0]
        else:
            rhat = max(float(np.percentile(compute_rhat(x), 99, method="nearest")) for x in variables)
            sizes = (min(float(np.percentile(compute_ess(x, y), 5)) for x in variables) for y in ("bulk", "tail"))
            self.diagnostics = [rhat, *(sizes if rhat <= max_rhat else (np.inf, np.inf))]
        self.diagnosed_sweeps = self.n_sweeps
        return Diagnostics(*self.diagnostics)

    def _project(self, name: str, chart: Chart) -> np.ndarray:
        blocks, basis = self.blocks[name], np.asarray(chart.basis, np.float32)
        (n_chains, _, n_items, _), size = blocks[0].shape, basis.shape[1]
        count = min(len(basis), -(-_MONITORED_COORDINATES // n_items))
        projections = basis[np.random.default_rng(0).random((n_items, len(basis))).argsort(axis=1)[:, :count]].mT
        # Each block is projected separately, because concatenating them would copy every draw at every check.
        parts = (x[..., :size].reshape(-1, n_items, size).swapaxes(0, 1).astype("f") @ projections for x in blocks)
        return np.concatenate([x.swapaxes(0, 1).reshape(n_chains, -1, n_items * count) for x in parts], axis=1)

    def should_stop(self, chart: Chart, target_ess: float, max_sweeps: int) -> bool:
        """Whether the diagnostics pass or cannot within ``max_sweeps``. They are next computed when they should."""
        if self.n_sweeps >= max_sweeps or self.n_sweeps < self.next_check:
            return self.n_sweeps >= max_sweeps
        ratio = self.diagnose(chart, compute_max_rhat(1.1 * target_ess)).estimate_draw_ratio(1.1 * target_ess)
        self.next_check = int(self.n_sweeps * np.clip(np.nan_to_num(1.05 * ratio, nan=2), 1.15, 2.5))
        is_infeasible = self.n_sweeps >= max_sweeps / 5 and self.n_sweeps * ratio > _MAX_PROJECTED_DRAWS * max_sweeps
        return ratio <= 1 or is_infeasible

    def update_jumps(self, stored: Individuals) -> None:
        """Estimate ``jumps`` from all draws, if they were just diagnosed and R-hat shows that they mix slowly."""
        if self.diagnosed_sweeps != self.n_sweeps or self.n_sweeps < _MIN_JUMP_SWEEPS:
            return
        if (self.diagnostics[0] - 1) * self.n_sweeps > _SLOW_AUTOCORRELATION_TIME:
            latents, coefficients = self["latents"], self["coefficients"]
            padding = (0, 0), (0, 0), (0, latents.shape[-1] - (size := coefficients.shape[-1]))
            means = (jax.tree.map(itemgetter(i), stored).compute_mean(coefficients) for i in range(latents.shape[2]))
            jumps = [estimate_jumps(latents[:, :, i] - np.pad(mean, padding), size) for i, mean in enumerate(means)]
            self.jumps = [np.array(x, coefficients.dtype) for x in zip(*jumps, strict=True)]

    def get_jumps(self, count: int) -> Jumps | None:
        """``jumps`` for ``count`` specimens; those that are not stored have null jumps."""
        padded = [np.zeros((count, *x.shape[1:]), x.dtype) for x in self.jumps]
        for target, values in zip(padded, self.jumps, strict=True):
            target[self.stored_specimens] = values
        return Jumps(*padded) if padded else None


def _has_constant_column(columns: np.ndarray) -> bool:
    """Every variable is continuous, so one that is constant within a chain has not been sampled."""
    return bool((np.ptp(columns, axis=1) <= 1e-6 * np.abs(columns).max(axis=1))[:, columns.any(axis=(0, 1))].any())
