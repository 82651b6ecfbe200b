import numpy as np
from sklearn.neighbors import kneighbors_graph

from preshape.inference.mixture.partitions import (
    compute_co_clustering,
    find_representative_partition,
    merge_adjacent_clusters,
)


def test_representative_partition_recovers_truth_from_noisy_draws():
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [60, 40, 20])
    noisy = np.where(rng.random((100, 120)) < 0.15, rng.integers(5, size=(100, 120)), truth)
    draws = np.array([np.unique(rng.permutation(5)[row], return_inverse=True)[1] for row in noisy])
    assert (noisy != truth).any(axis=1).all()
    np.testing.assert_array_equal(find_representative_partition(draws), truth)


def test_co_clustering_counts_do_not_overflow_uint8():
    draws = np.repeat([[0, 0, 1], [0, 1, 1]], [300, 100], axis=0)
    np.testing.assert_allclose(compute_co_clustering(draws), [[1, 0.75, 0], [0.75, 1, 0.25], [0, 0.25, 1]])


def test_only_adjacent_clusters_are_merged():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(150, 10)) + 12 * (np.arange(150) >= 100)[:, None]
    components = 3 * (np.arange(150) >= 100) + rng.integers(3, size=150)
    assert np.array_equal(merge_adjacent_clusters(components, kneighbors_graph(points, 12)), np.arange(150) >= 100)
