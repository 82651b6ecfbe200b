"""Least-squares similarity transformations between corresponding points, in NumPy."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float


class Similarity(NamedTuple):
    """The map ``points @ matrix + shift``."""

    matrix: Float[np.ndarray, "*records dims dims"]
    shift: Float[np.ndarray, "*records 1 dims"]

    def apply(self, points: Float[np.ndarray, "*records points dims"]) -> Float[np.ndarray, "*records points dims"]:
        """The image of ``points``."""
        return points @ self.matrix + self.shift


def compute_centroid_and_radius(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted centroids and root-mean-square radii of ``(..., points, dims)``."""
    fractions = (weights / weights.sum(axis=-1, keepdims=True))[..., None, :]
    origin = fractions @ points
    return origin[..., 0, :], np.sqrt((fractions @ (points - origin) ** 2).sum(axis=(-2, -1)))


def fit_similarity(
    source: Float[np.ndarray, "*records points dims"],
    target: Float[np.ndarray, "*records points dims"],
    weights: Float[np.ndarray, "*records points"],
    is_reflection: Bool[np.ndarray, "*records"] | bool = False,
) -> Similarity:
    """The similarity that matches the weighted centroids and radii and minimizes the squared distance."""
    (source_origin, source_radius), (origin, radius) = (
        compute_centroid_and_radius(x, weights) for x in (source, target)
    )
    left, _, right = np.linalg.svd(((source - source_origin[..., None, :]) * weights[..., None]).mT @ target)
    left[..., -1] *= np.where((np.linalg.det(left @ right) < 0) != is_reflection, -1, 1)[..., None]
    matrix = left @ right * (radius / source_radius)[..., None, None]
    return Similarity(matrix, origin[..., None, :] - source_origin[..., None, :] @ matrix)
