"""Box-bumps: shapes that vary in one known way, for testing whether a method finds correspondence."""

import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.io import Dataset
from preshape.runtime.seeds import RandomState, to_seed

_HALF_LENGTH, _HEIGHT, _HALF_WIDTH, _BUMP_RADIUS = 2.0, 1.5, 1.0, 0.5


def box_bumps(n_per_group: int = 4, noise: float = 0.02, dims: int = 2, random_state: RandomState = None) -> Dataset:
    """Boxes with a bump on top, on the ``left`` in one group and the ``right`` in the other.

    In 2D they are outlines of 64 points, each from a random start; in 3D, meshes with their vertices shuffled. The
    covariate ``bump`` is the bump's position on a box that runs from -2 to 2.
    """
    if dims not in (2, 3) or n_per_group < 1:
        raise InputError(f"box_bumps requires dims in (2, 3) and n_per_group >= 1, not {dims=} and {n_per_group=}")
    rng = np.random.default_rng(to_seed(random_state))
    offsets = np.linspace(0.4, 1.0, n_per_group) if dims == 2 else np.linspace(0.2, 0.5, n_per_group)
    bumps = np.concatenate([-offsets[::-1], offsets])
    groups = np.repeat(["left", "right"], n_per_group)
    names = [f"{group} {i % n_per_group + 1}" for i, group in enumerate(groups)]
    data = Dataset([], names, groups, pd.DataFrame({"bump": bumps}))
    data.kind, data.faces = ("closed", None) if dims == 2 else ("surface", [])
    for bump in bumps:
        if data.faces is None:
            points = np.roll(_build_outline(bump), rng.integers(64), axis=0)
        else:
            points, faces = _build_mesh(bump)
            order = rng.permutation(len(points))
            points = points[order]
            data.faces.append(order.argsort()[faces])
        data.points.append(points + noise * rng.standard_normal(points.shape))
    return data


def _build_outline(bump: float) -> np.ndarray:
    arc = bump + 1j * _HEIGHT + _BUMP_RADIUS * np.exp(1j * np.linspace(0, np.pi, 13))
    left, right, top = -_HALF_LENGTH, _HALF_LENGTH, 1j * _HEIGHT
    corners = np.array([left, right, right + top, *arc, left + top, left])
    outline = np.interp(np.arange(64), [0, 20, 27, *range(36, 49), 57, 64], corners)
    return np.column_stack([outline.real, outline.imag])


def _build_mesh(bump: float) -> tuple[np.ndarray, np.ndarray]:
    from trimesh.creation import box

    mesh = box((2 * _HALF_LENGTH, 2 * _HALF_WIDTH, _HEIGHT)).subdivide().subdivide().subdivide().subdivide().subdivide()
    x, y, z = np.array(mesh.vertices).T
    height = _BUMP_RADIUS * np.exp(-((x - bump) ** 2 + y**2) / (2 * (0.7 * _BUMP_RADIUS) ** 2))
    return np.column_stack([x, y, z + height * np.isclose(z, _HEIGHT / 2)]), np.array(mesh.faces)
