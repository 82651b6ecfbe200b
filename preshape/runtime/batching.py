"""Padding and batching, so that inputs of similar sizes share one compilation."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, PyTree

from preshape.runtime.threads import map_in_threads


def compute_padded_size(size: int) -> int:
    """The smallest of 8, 12, 16, 24, 32, 48, 64, 80, 96, 112, 128, 160... that is at least ``size``."""
    step = max(4, 2 ** ((size - 1).bit_length() - (2 if size <= 64 else 3))) if size > 8 else 8
    return max(8, -(-size // step) * step)


def pad_rows(rows: ArrayLike, size: int) -> np.ndarray:
    """``rows`` padded to ``size`` with copies of the first row, which keep every computation finite."""
    rows = np.asarray(rows)
    return np.concatenate([rows, np.repeat(rows[:1], size - len(rows), axis=0)])


def to_numpy(tree: PyTree) -> PyTree:
    """``tree`` with every leaf converted to a NumPy array."""
    return jax.tree.map(np.asarray, tree)


def map_padded_rows(function: Callable[[Any], Any], rows: np.ndarray) -> np.ndarray:
    """Apply a compiled row-wise ``function`` to all of ``rows`` in one padded batch."""
    return map_batches(function, rows, compute_padded_size(len(rows)))


def map_batches(function: Callable[[PyTree], PyTree], items: PyTree, size: int, threads: bool = False) -> PyTree:
    """Apply a compiled ``function`` along the leading axis of ``items``, in padded batches of ``size`` rows."""
    row_count = len(jax.tree.leaves(items)[0])

    def run_batch(start: int) -> PyTree:
        indices = np.minimum(np.arange(start, start + size), row_count - 1)
        return to_numpy(function(jax.tree.map(lambda x: x[indices], items)))

    batches = (map_in_threads if threads else map)(run_batch, range(0, row_count, size))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:row_count], *batches)
