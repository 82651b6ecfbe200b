"""Sampling units: integer codes that say which rows belong together."""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.csgraph import connected_components

type Codes = Int[np.ndarray, " n"]
type Pairs = Int[np.ndarray, "2 pairs"]


def combine_codes(*columns: np.ndarray) -> Codes:
    """The index of each row's combination of values, numbered by first appearance.

    >>> combine_codes(np.array([7, 7, 3, 7]), np.array([0, 1, 0, 0])).tolist()
    [0, 1, 2, 0]
    """
    codes = np.zeros(len(columns[0]), int)
    for column in columns:
        codes = pd.factorize(codes * len(codes) + pd.factorize(column)[0])[0]
    return codes


def label_components(links: Pairs, row_count: int) -> Codes:
    """Each row's connected component in the graph of ``links``, numbered by first appearance."""
    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(row_count, row_count))
    return combine_codes(connected_components(graph, directed=False)[1])


def merge_units(*partitions: Codes) -> Codes:
    """The smallest units that split no unit of any of ``partitions``."""
    rows = np.arange(len(partitions[0]))
    return label_components(np.hstack([[rows, get_first_rows(units)[units]] for units in partitions]), len(rows))


def get_first_rows(units: Codes) -> Int[np.ndarray, " units"]:
    """The index of each unit's first row."""
    return np.unique(units, return_index=True)[1]


def average_rows(values: Float[np.ndarray, "n *shape"], units: Codes) -> Float[np.ndarray, "units *shape"]:
    """The mean of ``values`` over each unit's rows."""
    weights = sparse.csr_array((1 / np.bincount(units)[units], (units, np.arange(len(units)))))
    return (weights @ values.reshape(len(units), -1)).reshape(weights.shape[0], *values.shape[1:])
