"""Directions and a mixture's density, on the circle and the sphere."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from preshape.errors import InputError
from preshape.estimators.mixture.density import DPMixture
from preshape.estimators.mixture.sample_space import read_sample
from preshape.plots.style import BLACK, GRAY, prepare_axes, scatter_groups

_MIN_LOCAL_MAP_COSINE = np.cos(np.radians(50))
_DENSITY_DECADES = 4


def directions(X: Any, groups: Any = None, *, mixture: DPMixture | None = None, ax: Axes | None = None) -> Axes:
    """Draw ``(n, 2 or 3)`` unit vectors ``X``, colored by ``(n,)`` ``groups``, over any ``mixture``'s density.

    The map is equal-area: Hammer's projection, or Lambert's about the mean if all directions are near it. Directions
    in the plane are drawn by their angle, under the density and its pointwise 95% band.
    """
    sample = read_sample(X, "directions" if mixture is None else mixture.kind_, "auto")
    vectors, groups = sample.points, sample.data.groups if groups is None else groups
    if vectors.ndim != 2 or vectors.shape[1] > 3:
        raise InputError("only directions in two or three dimensions can be drawn")
    ax = prepare_axes(ax)
    if vectors.shape[1] == 2:
        _draw_circle(ax, vectors, groups, mixture)
    else:
        _draw_sphere(ax, vectors, groups, mixture)
    return ax


def _draw_circle(ax: Axes, vectors: np.ndarray, groups: Any, mixture: DPMixture | None) -> None:
    angles = np.degrees(np.arctan2(vectors[:, 1], vectors[:, 0]))
    scatter_groups(ax, np.column_stack([angles, np.zeros(len(angles))]), groups)
    ax.set(xlabel="angle from the x axis (degrees)", xlim=(-180, 180), xticks=range(-180, 181, 60))
    if mixture is None:
        ax.set_yticks([])
        return
    degrees = np.union1d(np.linspace(-180, 180, 361), np.quantile(angles, np.linspace(0, 1, 100)))
    grid = _to_unit_vectors(np.zeros_like(degrees), np.radians(degrees))[:, :2]
    ax.fill_between(degrees, *np.exp(mixture.credible_band(grid)), color=GRAY, alpha=0.5, lw=0)
    ax.plot(degrees, np.exp(mixture.score_samples(grid)), color=BLACK)
    ax.set_ylabel("density (per radian)")


def _to_unit_vectors(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    cosines = np.cos(latitudes)
    return np.stack([cosines * np.cos(longitudes), cosines * np.sin(longitudes), np.sin(latitudes)], axis=-1)


def _project_lambert(vectors: np.ndarray) -> np.ndarray:
    """The azimuthal equal-area map about the x axis."""
    return vectors[..., 1:] * np.sqrt(2 / np.maximum(1 + vectors[..., :1], 1e-12))


def _project_hammer(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    return _project_lambert(_to_unit_vectors(latitudes, longitudes / 2)) * [2, 1]


def _draw_sphere(ax: Axes, vectors: np.ndarray, groups: Any, mixture: DPMixture | None) -> None:
    mean = vectors.sum(axis=0) / max(float(np.linalg.norm(vectors.sum(axis=0))), 1e-300)
    if (vectors @ mean).min() > _MIN_LOCAL_MAP_COSINE:
        positions, grid, grid_positions = _draw_local_map(ax, vectors, mean)
    else:
        positions, grid, grid_positions = _draw_global_map(ax, vectors)
    if mixture is not None:
        log10 = mixture.score_samples(mixture.space_.to_specimens(grid.reshape(-1, 3))) / np.log(10)
        levels = np.ceil(2 * log10.max()) / 2 - np.arange(_DENSITY_DECADES, -0.1, -0.5)
        values, (xs, ys) = log10.reshape(grid.shape[:2]), np.moveaxis(grid_positions, -1, 0)
        filled = ax.contourf(xs, ys, values, levels, cmap="Greys", vmax=levels[-1] + 2, extend="min", zorder=0)
        colorbar_axes = ax.inset_axes((0.25, -0.2 if ax.axison else -0.08, 0.5, 0.03))
        ax.figure.colorbar(filled, cax=colorbar_axes, orientation="horizontal", label="log10 density (per steradian)")
    scatter_groups(ax, positions, groups)
    ax.set_aspect("equal")


def _draw_local_map(ax: Axes, vectors: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the map positions of ``vectors``, a grid of directions, and its positions, in degrees near the center."""
    latitude, longitude = np.arcsin(np.clip(mean[2], -1, 1)), np.arctan2(mean[1], mean[0])
    east = np.array([-np.sin(longitude), np.cos(longitude), 0])
    frame = np.stack([mean, east, np.cross(mean, east)])
    positions = _project_lambert(vectors @ frame.T)
    ticks = np.linspace(-1, 1, 70) * max(1.4 * np.abs(positions).max(), 1e-6)
    grid_positions = np.stack(np.meshgrid(ticks, ticks), axis=-1)
    squares = np.sum(grid_positions**2, axis=-1, keepdims=True)
    grid = np.concatenate([1 - squares / 2, grid_positions * np.sqrt(1 - squares / 4)], axis=-1) @ frame
    ax.set_title(f"About latitude {np.degrees(latitude):.1f}, longitude {np.degrees(longitude):.1f}", fontsize=10)
    ax.set(xlabel="east (about degrees)", ylabel="north (about degrees)")
    return np.degrees(positions), grid, np.degrees(grid_positions)


def _draw_global_map(ax: Axes, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    latitudes, longitudes = np.radians(np.mgrid[-90:91:2, -180:181:2])
    grid_positions = _project_hammer(latitudes, longitudes)
    for line in (*grid_positions[15:-1:15], *grid_positions.swapaxes(0, 1)[::30]):
        ax.plot(*line.T, color=GRAY, lw=0.4, zorder=1)
    for degrees in range(-60, 61, 30):
        x, y = 1.03 * _project_hammer(np.array(np.radians(degrees)), np.array(-np.pi))
        ax.text(x, y, f"{degrees}°", ha="right", va="center", fontsize=8)
    ax.set_title("Longitude runs from -180° to 180°, with a line every 60°", fontsize=10)
    ax.set_axis_off()
    x, y, z = vectors.T
    positions = _project_hammer(np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x))
    return positions, _to_unit_vectors(latitudes, longitudes), grid_positions
