"""Elastic matching of curves: square-root velocities and dynamic programming.

The template has T points, and the curve is sampled at equal steps of arc length, with an integer oversampling factor.
A match says where on the curve each template point lies.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from preshape.manifolds import kendall, rotations
from preshape.manifolds.numerics import safe_norm

Template = Float[Array, "points dims"]
Curve = Float[Array, "samples dims"]

_MAX_STRETCH = 3
_MAX_OFFSET = 1 / 6  # of the curve's length, from the rigid match
_INFEASIBLE_COST = 1e6


class Match(NamedTuple):
    """Points of the curve that correspond to the template's, and the squared elastic distance that remains."""

    points: Float[Array, "... points dims"]
    cost: Float[Array, "..."]


def find_rigid_starts(template: Template, curve: Curve, count: int, upright: bool = False) -> tuple[Array, Array]:
    """The ``count`` best starts on a closed curve with their rotations, from one FFT; a start may repeat."""
    oversampling = len(curve) // len(template)
    upsampled = jnp.zeros_like(curve).at[::oversampling].set(kendall.center(template))
    spectra = jnp.fft.rfft(curve.T)[:, None] * jnp.fft.rfft(upsampled.T).conj()
    products = jnp.moveaxis(jnp.fft.irfft(spectra, len(curve)), -1, 0)
    matrices = rotations.project(products)
    scores = jnp.trace(products, axis1=1, axis2=2) if upright else jnp.sum(matrices * products, axis=(1, 2))
    is_peak = (scores >= jnp.roll(scores, 1)) & (scores >= jnp.roll(scores, -1))
    peaks, starts = jax.lax.top_k(jnp.where(is_peak, scores, -jnp.inf), count)
    starts = jnp.where(jnp.isfinite(peaks), starts, starts[0])
    return starts, matrices[starts]


def match_closed(template: Template, curve: Curve, count: int = 4, upright: bool = False) -> Match:
    """One match for each of the ``count`` best rigid poses, since the best is often not the best elastic one.

    Both curves must have the same orientation. With ``upright`` the starts are scored without rotating the curve.
    """

    def match_from_start(start: Array, rotation: Array) -> Match:
        return _optimize_match(template, jnp.roll(curve, -start, axis=0), rotation, closed=True)

    return jax.vmap(match_from_start)(*find_rigid_starts(template, curve, count, upright))


def match_open(template: Template, curve: Curve) -> Match:
    """The match that keeps both ends; ``curve`` has ``oversampling * (T - 1) + 1`` samples."""
    oversampling = (len(curve) - 1) // (len(template) - 1)
    rotation = kendall.rotation(kendall.center(curve[::oversampling]), kendall.center(template))
    return _optimize_match(template, curve, rotation, closed=False)


def _optimize_match(template: Template, curve: Curve, rotation: Array, closed: bool) -> Match:
    """Alternate between the optimal warp and the optimal rotation."""

    def compute_edges(points: Array) -> Array:
        return jnp.roll(points, -1, axis=0) - points if closed else jnp.diff(points, axis=0)

    def compute_root_velocities(points: Array) -> Array:
        lengths = safe_norm(compute_edges(points))
        return compute_edges(points) / jnp.sqrt(jnp.where(lengths > 0, lengths, 1) * lengths.sum())[:, None]

    target = compute_root_velocities(template)
    unit_curve = curve / safe_norm(compute_edges(curve)).sum()

    def iterate(rotation: Array, _: None) -> tuple[Array, Match]:
        positions = _solve_warp(rotations.rotate(target, rotation.T), unit_curve, closed)
        indices = jnp.floor(positions).astype(int)
        start, end = curve[indices % len(curve)], curve[(indices + 1) % len(curve)]
        points = start + (positions - indices)[:, None] * (end - start)
        velocities = compute_root_velocities(points)
        rotation = kendall.rotation(velocities, target)
        return rotation, Match(points, jnp.sum((rotations.rotate(velocities, rotation) - target) ** 2))

    _, matches = jax.lax.scan(iterate, rotation, length=2)
    return Match(matches.points[-1], matches.cost[-1])


def _solve_warp(target: Float[Array, "edges dims"], curve: Curve, closed: bool) -> Float[Array, " points"]:
    """Positions on ``curve``, in samples, whose root velocities come nearest to ``target``.

    The state is a point's offset from its rigid position. A loop is followed for more than one period with free
    ends, and the middle is kept: one pass then finds the start as well.
    """
    n_edges, n_steps = len(target), len(curve) - (not closed)
    oversampling, max_offset = n_steps // n_edges, int(n_steps * _MAX_OFFSET) + 1
    overlap = n_edges // 4 if closed else 0
    strides = np.arange(1, _MAX_STRETCH * oversampling + 1)
    offsets = np.arange(-max_offset, max_offset + 1)

    # For every end and stride: chord / sqrt(arc length), and the cost term that is independent of the template.
    ends = np.arange((1 - overlap) * oversampling - max_offset, (n_edges + overlap) * oversampling + max_offset + 1)
    begins = ends - strides[:, None]
    arcs = (strides[:, None] / n_steps).astype(curve.dtype)
    chords = (curve.T[:, None, ends % len(curve)] - curve.T[:, begins % len(curve)]) / np.sqrt(arcs)
    base_cost = arcs + jnp.where(closed | ((begins >= 0) & (ends <= n_steps)), 0, _INFEASIBLE_COST).astype(curve.dtype)

    def forward(cost: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        index, velocity = row
        row_chords, row_cost = (
            jax.lax.dynamic_slice_in_dim(x, index * oversampling, len(offsets), -1) for x in (chords, base_cost)
        )
        padded = jnp.pad(cost, (len(strides) - oversampling, oversampling - 1), constant_values=_INFEASIBLE_COST)
        best, choice = jnp.full_like(cost, jnp.inf), jnp.zeros(len(cost), np.int8)
        for i, stride in enumerate(strides):
            previous = padded[strides[-1] - stride :][: len(cost)]
            total = previous + row_cost[i] - 2 * sum(v * c[i] for v, c in zip(velocity, row_chords, strict=True))
            best, choice = jnp.minimum(best, total), jnp.where(total < best, np.int8(stride), choice)
        return best, choice

    def backward(state: Array, choice: Array) -> tuple[Array, Array]:
        return jnp.clip(state + oversampling - choice[state], 0, 2 * max_offset), state

    rows = np.arange(-overlap, n_edges + overlap)
    boundary_cost = jnp.where(closed | (offsets == 0), 0, _INFEASIBLE_COST).astype(curve.dtype)
    cost, choices = jax.lax.scan(forward, boundary_cost, (jnp.arange(len(rows)), target[rows % n_edges]))
    state, states = jax.lax.scan(backward, jnp.argmin(cost + boundary_cost), choices, reverse=True)
    shifts = (jnp.append(state, states)[overlap : overlap + n_edges + 1] - max_offset).astype(curve.dtype)
    if closed:
        shifts = (shifts - (shifts[-1] - shifts[0]) * jnp.linspace(-0.5, 0.5, n_edges + 1, dtype=curve.dtype))[:-1]
    # Smooth the quantization that integer strides cause.
    smoothed = (jnp.roll(shifts, 1) + 2 * shifts + jnp.roll(shifts, -1)) / 4
    shifts = smoothed if closed else smoothed.at[np.array([0, -1])].set(0)
    return jnp.arange(len(shifts)) * oversampling + shifts
