"""The units that the hierarchy is fitted to: specimens of one handedness, with replicate records averaged."""

from dataclasses import replace

import numpy as np
from jaxtyping import Int
from sklearn.neighbors import KNeighborsRegressor

from preshape.io import Dataset
from preshape.registration.base import Kind, PreparedSample
from preshape.registration.landmarks import Landmarks
from preshape.registration.similarity import Similarity, fit_similarity

_INTERPOLATION_NEIGHBORS = 4


def average_replicates(
    kind: Kind, data: Dataset, prepared: PreparedSample, units: Int[np.ndarray, " records"]
) -> tuple[Dataset, Similarity]:
    """One specimen for each unit, and the similarity from its coordinates to those of each of its records.

    Corresponding points are averaged in the first record's coordinates. A curve, mesh or cloud keeps that record's
    resolution: its points are moved by the interpolated displacement from that record to the average.
    """
    matches, first = kind.register(data, prepared)[2], np.unique(units, return_index=True)[1]
    points = matches.points * prepared.radii[:, None, None] + prepared.origins[:, None]
    is_known = (
        np.asarray(prepared.specimens.weights) > 0 if isinstance(kind, Landmarks) else np.ones(points.shape[:2], bool)
    )
    is_shared = is_known & is_known[first[units]]
    weights = np.where(is_shared.sum(axis=1, keepdims=True) >= 3, is_shared, 1.0)
    similarity = fit_similarity(
        points[first[units]], points, weights, matches.mirrored != matches.mirrored[first[units]]
    )

    sums, counts = np.zeros((len(first), *points.shape[1:])), np.zeros((len(first), points.shape[1], 1))
    np.add.at(sums, units, is_known[..., None] * (points - similarity.shift) @ np.linalg.inv(similarity.matrix))
    np.add.at(counts, units, is_known[..., None])
    means = list(sums / np.where(counts > 0, counts, np.nan))
    if not isinstance(kind, Landmarks):
        for unit, index in enumerate(first):
            interpolator = KNeighborsRegressor(_INTERPOLATION_NEIGHBORS, weights="distance")
            interpolator.fit(points[index], means[unit] - points[index])
            means[unit] = data.points[index] + interpolator.predict(data.points[index])
    return replace(data[first], points=means), similarity
