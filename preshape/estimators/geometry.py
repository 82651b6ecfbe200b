"""Procrustes analysis and shape distance, with validated inputs and NumPy results."""

from typing import Any

import jax
import numpy as np

from preshape.io.validation import stack_landmarks, to_dataset
from preshape.manifolds import kendall
from preshape.manifolds import procrustes as analysis
from preshape.runtime.batching import to_numpy
from preshape.runtime.precision import use_precision

_procrustes = jax.jit(analysis.procrustes, static_argnames="reflect")
_distance = jax.jit(kendall.distance, static_argnames="reflect")


def procrustes(X: Any, *, reflect: bool = False) -> analysis.Procrustes:
    """Generalized Procrustes analysis of ``X``, a `Dataset` or ``(n, points, dims)`` corresponding points.

    Returns ``mean`` (the full Procrustes mean), ``aligned`` (the preshapes rotated onto it) and ``distances``
    (Riemannian, from it). Specimens are mirrored only if ``reflect`` is true.
    """
    landmarks = stack_landmarks(to_dataset(X))
    with use_precision():
        return to_numpy(_procrustes(landmarks, reflect))


def shape_distance(a: np.ndarray, b: np.ndarray, *, reflect: bool = False) -> float:
    """The Riemannian distance, from 0 to pi/2, between the shapes of two ``(points, dims)`` arrays.

    >>> round(shape_distance([[0, 0], [2, 0], [1, 3**0.5]], [[0, 0], [1, 0], [2, 0]]), 4)  # pi / 4
    0.7854
    """
    first, second = stack_landmarks(to_dataset([a, b]))
    with use_precision():
        return float(_distance(first, second, reflect))
