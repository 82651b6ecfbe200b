"""Summaries of sampled partitions, each a row of cluster numbers from 0."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import xlogy

from preshape.inference.mixture.chain import relabel_contiguously

Partitions = Int[np.ndarray, "draws n"]

_CANDIDATE_COUNT = 40
_MAX_REFINEMENTS = 20


def build_membership_matrix(partitions: Partitions) -> tuple[sparse.csr_array, Int[np.ndarray, " draws"]]:
    """A row of indicators for every cluster of every draw, and each draw's first row."""
    sizes = partitions.max(axis=1).astype(int) + 1
    first_rows = np.cumsum(sizes) - sizes
    rows, columns = partitions + first_rows[:, None], np.broadcast_to(np.arange(partitions.shape[1]), partitions.shape)
    return sparse.csr_array((np.ones(rows.size), (rows.ravel(), columns.ravel()))), first_rows


def compute_co_clustering(partitions: Partitions) -> Float[np.ndarray, "n n"]:
    """The fraction of draws in which each pair of points shares a cluster.

    >>> compute_co_clustering(np.array([[0, 0, 1], [0, 1, 1]]))[0].tolist()
    [1.0, 0.5, 0.0]
    """
    pair_counts = np.zeros((partitions.shape[1],) * 2, np.min_scalar_type(len(partitions)))
    for partition in partitions:
        pair_counts += partition[:, None] == partition
    return pair_counts / len(partitions)


def _xlogx(counts: np.ndarray) -> np.ndarray:
    return xlogy(counts, counts)


def _diff_xlogx(counts: np.ndarray) -> np.ndarray:
    return _xlogx(counts + 1) - _xlogx(counts)


def find_representative_partition(partitions: Partitions) -> Int[np.ndarray, " n"]:
    """A partition of low mean variation of information from the draws, its clusters numbered from the largest.

    Greedy reassignment refines the best of a subset of the draws. Time and memory are linear in ``n``.
    """
    (members, _), (n_draws, n) = build_membership_matrix(partitions), partitions.shape

    def count_overlaps(labels: np.ndarray) -> np.ndarray:
        return (members @ build_membership_matrix(labels[None])[0].T).toarray()

    def compute_loss(labels: np.ndarray) -> float:
        return _xlogx(np.bincount(labels)).sum() - 2 * _xlogx(count_overlaps(labels)).sum() / n_draws

    def compute_gains(labels: np.ndarray) -> np.ndarray:
        """The decrease in loss if a single point moves to each cluster."""
        overlaps, sizes = count_overlaps(labels), np.bincount(labels)
        joining = _diff_xlogx(sizes) - 2 * (members.T @ _diff_xlogx(overlaps)) / n_draws
        staying = _diff_xlogx(sizes - 1) - 2 * (members.T @ _diff_xlogx(np.maximum(overlaps - 1, 0))) / n_draws
        return np.where(labels[:, None] == np.arange(len(sizes)), 0, staying[np.arange(n), labels][:, None] - joining)

    best = min(partitions[:: max(1, n_draws // _CANDIDATE_COUNT)].astype(int), key=compute_loss)
    for _ in range(_MAX_REFINEMENTS):
        gains = compute_gains(best)
        indices = np.argsort(-gains.max(axis=1))[: np.count_nonzero(gains.max(axis=1) > 1e-9)]
        # Simultaneous moves interact, so their number is halved until the loss decreases.
        while len(indices):
            moved = best.copy()
            moved[indices] = gains[indices].argmax(axis=1)
            if compute_loss(moved := relabel_contiguously(moved)) < compute_loss(best):
                best = moved
                break
            indices = indices[: len(indices) // 2]
        else:
            break
    return _relabel_by_size(best)


def _relabel_by_size(labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def merge_adjacent_clusters(labels: Int[np.ndarray, " n"], neighbors: sparse.sparray) -> Int[np.ndarray, " n"]:
    """Merge clusters greedily while two share more edges than expected at random.

    A mixture needs several components for a non-Gaussian group. Each merge increases the modularity of ``neighbors``.
    """
    members = build_membership_matrix(labels[None])[0]
    edge_counts = (members @ (neighbors + neighbors.T) @ members.T).toarray()
    while True:
        degrees = np.maximum(edge_counts.sum(axis=1), 1e-300)
        excess = np.triu(edge_counts / degrees[:, None] / degrees * degrees.sum(), 1)
        kept, merged = np.unravel_index(excess.argmax(), excess.shape)
        if excess[kept, merged] <= 1:
            return _relabel_by_size(labels)
        labels = np.where(labels == merged, kept, labels)
        for view in (edge_counts, edge_counts.T):
            view[kept], view[merged] = view[kept] + view[merged], 0
