"""Closed outlines and open curves, in 2D and 3D: resampled by arc length and initialized by an elastic match."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import numpy as np
from scipy.ndimage import gaussian_filter1d

from preshape.io import Dataset
from preshape.io.validation import build_input_error, validate_shapes
from preshape.manifolds.topology import Loop, Path
from preshape.registration import elastic, roughness
from preshape.registration.base import (
    InitialTemplate,
    Kind,
    Matches,
    PreparedSample,
    Specimen,
    build_matches,
    concatenate_matches,
    estimate_spread,
    reflect_points,
)
from preshape.registration.similarity import compute_centroid_and_radius
from preshape.runtime.batching import map_batches
from preshape.runtime.compilation import jit_large

_SAMPLES_PER_EDGE = 24  # of the dense curve, from which the segments and the guide are computed
_SAMPLES_PER_SEGMENT = 16
_GUIDE_OVERSAMPLING = 4
_POSE_COUNT = 4
_MIN_RELATIVE_AREA = 1e-6  # of the squared perimeter
_RELATIVE_KERNEL_WIDTH = 1.1  # in point spacings; a narrower kernel resolves the individual points


def resample_by_arc_length(points: np.ndarray, n_steps: int, closed: bool) -> np.ndarray:
    """``n_steps + 1`` equally spaced points of a polygon; a closed one ends where it starts."""
    points = np.concatenate([points, points[:1]]) if closed else points
    arc_lengths = np.append(np.float64(0), np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum())
    targets = np.linspace(0, arc_lengths[-1], n_steps + 1)
    return np.column_stack([np.interp(targets, arc_lengths, coordinate) for coordinate in points.T])


@partial(jit_large, static_argnames=("closed", "upright"))
def _match_curves(template: jax.Array, guides: jax.Array, closed: bool, upright: bool) -> elastic.Match:
    if closed:
        match = partial(elastic.match_closed, template, count=1 if upright else _POSE_COUNT, upright=upright)
        return jax.vmap(match)(guides)
    return jax.tree.map(lambda x: x[:, None], jax.vmap(partial(elastic.match_open, template))(guides))


@dataclass(frozen=True)
class Curves(Kind):
    """The base class of closed and open curves."""

    closed: ClassVar[bool]
    max_points = 512

    @property
    def n_edges(self) -> int:
        return self.n_points - (not self.closed)

    def prepare(self, data: Dataset) -> PreparedSample:
        validate_shapes(data, min_points=3 if self.closed else 2)
        return jax.tree.map(lambda *x: np.stack(x), *(self._prepare_specimen(data, i) for i in range(len(data))))

    def _prepare_specimen(self, data: Dataset, index: int) -> PreparedSample:
        dense = resample_by_arc_length(self._canonicalize(data, index), _SAMPLES_PER_EDGE * self.n_edges, self.closed)
        midpoints = (dense[1:] + dense[:-1]) / 2
        origin, radius = compute_centroid_and_radius(midpoints, np.ones(len(midpoints)))
        dense, midpoints = (dense - origin) / radius, (midpoints - origin) / radius
        stride = _SAMPLES_PER_SEGMENT if self.n_edges % 2 == 0 else _SAMPLES_PER_EDGE // 2
        chords = np.diff(dense[::stride], axis=0)
        lengths = np.linalg.norm(chords, axis=1)
        centers = midpoints.reshape(len(chords), stride, -1).mean(axis=1)
        specimen = Specimen(centers, lengths, chords / np.maximum(lengths, 1e-300)[:, None])
        texture = roughness.compute_roughness(self._resample(dense, roughness.SAMPLE_COUNT), self.closed)
        return PreparedSample(specimen, self._build_guide(dense), origin, radius, texture)

    def _canonicalize(self, data: Dataset, index: int) -> np.ndarray:
        """A closed curve made counterclockwise and started at its outermost point, for invariance to the tracing."""
        points = data.points[index]
        if not self.closed:
            return points
        successors = np.roll(points, -1, axis=0)
        lengths = np.linalg.norm(successors - points, axis=1)
        centered = points - compute_centroid_and_radius((points + successors) / 2, lengths)[0]
        if points.shape[1] == 2:
            x, y = centered.T
            area = np.sum(x * np.roll(y, -1) - y * np.roll(x, -1)) / 2
            if abs(area) < _MIN_RELATIVE_AREA * lengths.sum() ** 2:
                raise build_input_error(data, "encloses no area, so it is not a closed outline", index)
            points, centered = (x[:: int(np.sign(area))] for x in (points, centered))
        return np.roll(points, -np.argmax(np.sum(centered**2, axis=1)), axis=0)

    def _build_guide(self, dense: np.ndarray) -> np.ndarray:
        """The curve smoothed to the model's resolution, which removes pixel steps."""
        sigma = _SAMPLES_PER_EDGE * 0.25
        if self.closed:
            smooth = gaussian_filter1d(dense[:-1], sigma, axis=0, mode="wrap")
        else:
            margin = int(4 * sigma) + 1
            extended = np.pad(dense, ((margin, margin), (0, 0)), mode="reflect", reflect_type="odd")
            smooth = gaussian_filter1d(extended, sigma, axis=0)[margin:-margin]
        return self._resample(smooth, _GUIDE_OVERSAMPLING * self.n_edges)

    def _resample(self, points: np.ndarray, n_edges: int) -> np.ndarray:
        return resample_by_arc_length(points, n_edges, self.closed)[: n_edges + (not self.closed)]

    def build_initial_template(self, data: Dataset, prepared: PreparedSample, index: int) -> InitialTemplate:
        return self.resample_template(prepared.guides[index]), Loop() if self.closed else Path()

    def resample_template(self, template: np.ndarray) -> np.ndarray:
        template = self._resample(template, self.n_edges)
        return template - template.mean(axis=0)

    def find_candidates(self, template: np.ndarray, prepared: PreparedSample, mirrored: bool) -> Matches:
        # A planar loop's signed area fixes its direction, which a reflection reverses. Otherwise try both.
        directions = (mirrored,) if self.closed and template.shape[1] == 2 else (False, True)
        matches = concatenate_matches([self._match(template, prepared.guides, mirrored, flag) for flag in directions])
        if self.upright and len(directions) == 2:
            overlap = np.sum(reflect_points(matches.points, mirrored) * template, axis=(2, 3))
            matches.cost[overlap < overlap.max(axis=1, keepdims=True)] = np.inf
        return matches

    def _match(self, template: np.ndarray, guides: np.ndarray, mirrored: bool, is_reversed: bool) -> Matches:
        match = partial(_match_curves, template.astype(np.float32), closed=self.closed, upright=self.upright)
        guides = reflect_points(guides[:, :: -1 if is_reversed else 1], mirrored).astype(np.float32)
        points, cost = map_batches(match, guides, size=8, threads=True)
        # Two rigid poses may converge to the same elastic match.
        is_duplicate = np.linalg.norm(points[:, :, None] - points[:, None], axis=-1).mean(axis=-1) < 0.1
        rank = cost.argsort(axis=1, kind="stable").argsort(axis=1)
        cost = np.where((is_duplicate & (rank[:, None] < rank[:, :, None])).any(axis=2), np.inf, cost)
        return build_matches(points, cost, mirrored, is_reversed)

    def estimate_scales(self, prepared: PreparedSample, matches: Matches, shapes: np.ndarray) -> tuple[float, float]:
        spacing = float(np.median(prepared.specimens.weights.sum(axis=1))) / self.n_edges
        width = _RELATIVE_KERNEL_WIDTH * spacing
        # The noise must cover the discretization error but stay well below the shape variation.
        return float(np.clip(estimate_spread(shapes) / 2, width / 50, width / 10)), width


@dataclass(frozen=True)
class Closed(Curves):
    """Outlines, with any start and direction."""

    closed = True


@dataclass(frozen=True)
class Open(Curves):
    """Curves with two ends, traced from either."""

    closed = False
