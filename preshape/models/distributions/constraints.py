"""NumPyro constraints for unit vectors and preshapes, and their ``biject_to`` transforms.

Densities on `unit_vector` are with respect to surface measure. Densities on `preshape` are with respect to the
Riemannian volume of Kendall's shape space times the uniform probability distribution of the rotation.

No smooth bijection maps Euclidean space onto a sphere, so the transforms use parameter expansion. An unconstrained
vector v in n dimensions has the direction ``y = v / |v|`` and an auxiliary radius with a proper density q. The density
of v is ``p(y) q(|v|) / |v|^(n - 1)``, whose marginal for y is exactly p; ``log_abs_det_jacobian`` is the log of the
factor that multiplies ``p(y)``.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.constraints import ParameterFreeConstraint
from numpyro.distributions.transforms import ParameterFreeTransform
from scipy.linalg import helmert

from preshape.manifolds import kendall, sphere
from preshape.manifolds.numerics import safe_norm
from preshape.runtime.precision import use_highest_precision

__all__ = ["hermitian", "preshape", "unit_vector"]

_COORDINATE_TOLERANCE = 1e-4  # twice the error of rounding to four decimals
_HERMITIAN_TOLERANCE = 1e-5
_RADIUS_SCALE = 0.2  # the standard deviation of the auxiliary radius, whose median is sqrt(n)


class _UnitVector(ParameterFreeConstraint):
    """``(..., n)`` vectors of norm one, up to rounding to four decimals."""

    event_dim = 1

    def __call__(self, x: Any) -> Array:
        return jnp.abs(safe_norm(jnp.asarray(x)) - 1) <= _COORDINATE_TOLERANCE * math.sqrt(jnp.shape(x)[-1])

    def feasible_like(self, prototype: Any) -> Array:
        return _UnitVectorTransform()(jnp.zeros(jnp.shape(prototype)))


class _Preshape(ParameterFreeConstraint):
    """``(..., points, dims)`` configurations that are centered and of norm one, up to rounding to four decimals."""

    event_dim = 2

    def __call__(self, x: Any) -> Array:
        x = jnp.asarray(x)
        return unit_vector(kendall.flatten(x)) & (jnp.abs(x.mean(axis=-2)) <= _COORDINATE_TOLERANCE).all(axis=-1)

    def feasible_like(self, prototype: Any) -> Array:
        transform = _PreshapeTransform()
        return transform(jnp.zeros(transform.inverse_shape(jnp.shape(prototype))))


class _Hermitian(ParameterFreeConstraint):
    """``(..., k, k)`` complex matrices that equal their conjugate transposes."""

    event_dim = 2

    def __call__(self, x: Any) -> Array:
        error, magnitude = (jnp.abs(matrix).max(axis=(-2, -1)) for matrix in (x - x.mT.conj(), x))
        return error < _HERMITIAN_TOLERANCE * (1 + magnitude)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype)


unit_vector, preshape, hermitian = _UnitVector(), _Preshape(), _Hermitian()


def _build_offset(size: int) -> Float[np.ndarray, " size"]:
    """A vector of norm ``sqrt(size)`` that, as Helmert coordinates, is not a collinear shape."""
    vector = np.cos(np.arange(size) ** 2)
    return vector * math.sqrt(size) / np.linalg.norm(vector)


def _add_offset(x: Any) -> Array:
    """Translate so that zero, about which NumPyro initializes, is at the median radius and not at the singularity."""
    return x + jnp.asarray(_build_offset(x.shape[-1]), x.dtype)


class _UnitVectorTransform(ParameterFreeTransform):
    """Radial projection, with a log-normal auxiliary radius. The inverse returns the point at the median radius."""

    domain = constraints.real_vector
    codomain = unit_vector

    def __call__(self, x: Any) -> Array:
        return sphere.project(_add_offset(x))

    def _inverse(self, y: Any) -> Array:
        return -_add_offset(-math.sqrt(jnp.shape(y)[-1]) * sphere.project(jnp.asarray(y, float)))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        size, log_radius = x.shape[-1], jnp.log(safe_norm(_add_offset(x)))
        return norm.logpdf(log_radius, math.log(size) / 2, _RADIUS_SCALE / math.sqrt(size)) - size * log_radius


class _PreshapeTransform(ParameterFreeTransform):
    """`_UnitVectorTransform` on ``(points - 1, dims)`` Helmert coordinates, corrected for the volume of each orbit."""

    domain = constraints.real_matrix
    codomain = preshape

    @use_highest_precision()
    def __call__(self, x: Any) -> Array:
        direction = _UnitVectorTransform()(kendall.flatten(x)).reshape(x.shape)
        return jnp.asarray(helmert(x.shape[-2] + 1).T, direction.dtype) @ direction

    @use_highest_precision()
    def _inverse(self, y: Any) -> Array:
        y = jnp.asarray(y, float)
        direction = jnp.asarray(helmert(y.shape[-2]), y.dtype) @ y
        return jnp.reshape(_UnitVectorTransform().inv(kendall.flatten(direction)), direction.shape)

    @use_highest_precision()
    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        radial_term = _UnitVectorTransform().log_abs_det_jacobian(kendall.flatten(x), None)
        if x.shape[-1] == 2:
            return radial_term - math.log(2 * math.pi)
        # In 3D the rotations of y fill a volume of 8 pi^2 sqrt(det(I - y'y)) of the preshape sphere.
        return radial_term - math.log(8 * math.pi**2) - jnp.linalg.slogdet(jnp.eye(3, dtype=y.dtype) - y.mT @ y)[1] / 2

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[:-2], shape[-2] + 1, shape[-1]

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return *shape[:-2], shape[-2] - 1, shape[-1]


biject_to.register(unit_vector, lambda _: _UnitVectorTransform())
biject_to.register(preshape, lambda _: _PreshapeTransform())
