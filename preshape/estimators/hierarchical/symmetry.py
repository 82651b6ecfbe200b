"""Shrinkage of asymmetric differences, for classifying outlines whose mean has a mirror symmetry.

The asymmetry of such outlines is mostly individual, so the asymmetric part of a small group's mean is mostly noise.
Only prediction uses this; the fitted means and their intervals do not.
"""

import numpy as np
from jaxtyping import Float

from preshape.manifolds.chart import Chart
from preshape.manifolds.topology import Loop, Topology

_SYMMETRY_PRIOR_DEGREES_OF_FREEDOM = 50  # at which the asymmetric part of a covariance is shrunk by half
_MIN_SIGNAL_TO_NOISE = 0.05


def find_reflection(chart: Chart, topology: Topology, tolerance: float) -> Float[np.ndarray, "tangent tangent"] | None:
    """The matrix that reflects chart coordinates, if the pole is within ``tolerance`` of its mirror image."""
    n_points, dims = chart.pole.shape
    if not isinstance(topology, Loop) or dims != 2:
        return None
    pole, modes = (np.asarray(x) @ [1, 1j] for x in (chart.pole, chart.basis.T.reshape(-1, n_points, 2)))
    reversals = (np.arange(n_points)[:, None] - np.arange(n_points)) % n_points
    products = pole[reversals] @ pole
    best = np.abs(products).argmax()
    if 2 - 2 * np.abs(products[best]) > tolerance**2:
        return None
    reflected = modes[:, reversals[best]].conj() * products[best] / np.abs(products[best])
    return np.stack([reflected.real, reflected.imag], axis=-1).reshape(len(modes), -1) @ chart.basis


def shrink_asymmetry(
    reflection: np.ndarray, means: np.ndarray, covariances: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """James-Stein estimates of the means' asymmetric differences, and covariances pooled with their reflections."""
    projection = (np.eye(len(reflection)) - reflection) / 2
    offsets = (means - means.mean(axis=0)) @ projection
    noise = np.trace(projection.T @ covariances @ projection, axis1=1, axis2=2) / counts
    signal = max(np.sum(offsets**2) / max(len(means) - 1, 1) - noise.mean(), _MIN_SIGNAL_TO_NOISE * noise.mean())
    weight = 0.5 / (1 + (counts.sum() - len(counts)) / _SYMMETRY_PRIOR_DEGREES_OF_FREEDOM)
    pooled = (1 - weight) * covariances + weight * reflection.T @ covariances @ reflection
    return means - offsets * (noise / (signal + noise))[:, None], pooled
