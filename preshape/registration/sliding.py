"""Semilandmarks: points that slide along their curve or surface to minimize the Procrustes distance to a template."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from preshape.registration.similarity import fit_similarity

type Specimens = Float[np.ndarray, "n points dims"]

_ITERATIONS = 10
_PLANE_POINT_COUNT = 7  # a point and its first ring of neighbors


def slide_semilandmarks(
    points: Specimens,
    template: Float[np.ndarray, "points dims"],
    sliders: Int[np.ndarray, "curve_points 3"] | None,
    surface_sliders: Int[np.ndarray, "surface_points 1"] | None,
) -> Specimens:
    """Alternate between aligning ``template`` to each specimen and moving its semilandmarks towards the template's.

    A point on a curve moves along the chord between its two neighbors, and one on a surface within the plane that
    fits its nearest points.
    """
    before, middle, after = np.empty((3, 0), int) if sliders is None else sliders.T
    on_surface = middle[:0] if surface_sliders is None else np.setdiff1d(surface_sliders, middle)
    neighbors = KDTree(template).query(template[on_surface], min(_PLANE_POINT_COUNT, len(template)))[1]
    patches = points[:, neighbors] - points[:, neighbors].mean(axis=2, keepdims=True)
    normals, points = np.linalg.eigh(patches.mT @ patches)[1][..., 0], points.copy()
    for _ in range(_ITERATIONS):
        offsets = fit_similarity(template, points, np.ones(len(template))).apply(template) - points
        chords = points[:, after] - points[:, before]
        steps = np.vecdot(offsets[:, middle], chords) / np.maximum(np.vecdot(chords, chords), 1e-300)
        points[:, middle] += steps[..., None] * chords
        points[:, on_surface] += (
            offsets[:, on_surface] - np.vecdot(offsets[:, on_surface], normals)[..., None] * normals
        )
    return points
