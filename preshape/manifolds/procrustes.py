"""Generalized Procrustes analysis."""

from typing import NamedTuple

from jaxtyping import Array, Float

from preshape.manifolds import kendall, sphere


class Procrustes(NamedTuple):
    """The full Procrustes mean, the preshapes aligned to it, and their Riemannian distances from it."""

    mean: Float[Array, "points dims"]
    aligned: Float[Array, "n points dims"]
    distances: Float[Array, " n"]


def procrustes(x: Float[Array, "n points dims"], reflect: bool = False) -> Procrustes:
    """Remove position, size and rotation (with ``reflect``, handedness too) from ``(n, points, dims)`` landmarks."""
    preshapes = kendall.preshape(x)
    mean = kendall.extrinsic_mean(preshapes, reflect)
    aligned = kendall.align(preshapes, mean, reflect)
    return Procrustes(mean, aligned, sphere.distance(kendall.flatten(mean), kendall.flatten(aligned)))
