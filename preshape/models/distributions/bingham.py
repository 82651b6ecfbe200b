"""The real Bingham distribution on spheres, with an exact sampler."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from preshape.models.distributions.directional import VonMisesFisher, rejection_sample
from preshape.models.distributions.normalizers import solve_unit_sum_shift

# Tied eigenvalues slow the integrand's decay, so higher dimensions need a longer contour.
_MIN_NODES, _NODES_PER_DIMENSION, _CONTOUR_STEP = 48, 2, 0.22


def _compute_rsqrt(z: Complex[Array, "*batch"]) -> Complex[Array, "*batch"]:
    """``z^(-1/2)`` in the upper half plane, without the trigonometric functions that XLA's version calls."""
    modulus = jnp.sqrt(z.real**2 + z.imag**2)
    larger = jnp.sqrt((modulus + jnp.abs(z.real)) / 2)
    smaller, is_right = z.imag / (2 * larger), z.real >= 0
    real, imaginary = jnp.where(is_right, larger, smaller), jnp.where(is_right, smaller, larger)
    return jax.lax.complex(real / modulus, -imaginary / modulus)


def compute_real_bingham_log_normalizer(gaps: Float[Array, "*batch m"]) -> Float[Array, "*batch"]:
    """``log C(A) - max(eigenvalues)``, where ``gaps = max(eigenvalues) - eigenvalues``.

    ``C(A) = ∫ exp(x' A x) dx`` over the unit sphere equals ``2 pi^(m/2)`` times the inverse Laplace transform of
    ``det(t - A)^(-1/2)`` at 1. The midpoint rule evaluates it on a parabola through the saddle point.

    >>> round(float(jnp.exp(compute_real_bingham_log_normalizer(jnp.zeros(3))) / jnp.pi), 4)
    4.0
    """
    shift = solve_unit_sum_shift(2 * jax.lax.stop_gradient(gaps)) / 2  # the integral does not depend on its path
    weights = 1 / (shift[..., None] + gaps)
    curvature = jax.lax.stop_gradient((weights**2).sum(axis=-1, keepdims=True)) / 2
    step, bend = _CONTOUR_STEP / jnp.sqrt(curvature), curvature / 6
    height = (jnp.arange(_MIN_NODES + _NODES_PER_DIMENSION * gaps.shape[-1]) + 0.5) * step
    path = 1j * height - bend * height**2
    # Each factor takes its own principal root; the root of their product would cross the branch cut.
    integrand = jnp.exp(path) * _compute_rsqrt(1 + path[..., None] * weights[..., None, :]).prod(axis=-1)
    integral = (step * ((1 + 2j * bend * height) * integrand).real).sum(axis=-1)
    return (gaps.shape[-1] / 2 - 1) * math.log(math.pi) + shift + jnp.log(weights).sum(-1) / 2 + jnp.log(2 * integral)


class Bingham(Distribution):
    """Density ``exp(x' matrix x) / C`` on the unit sphere, with respect to surface measure.

    ``matrix`` has shape ``(..., m, m)``; only its symmetric part affects the density.

    >>> Bingham(jnp.diag(jnp.array([0.0, 5.0, 50.0]))).sample(jax.random.key(0), (4,)).shape
    (4, 3)
    """

    arg_constraints: ClassVar = {"matrix": constraints.real_matrix}  # type: ignore[misc]
    support = VonMisesFisher.support

    def __init__(self, matrix: Float[ArrayLike, "*batch m m"], *, validate_args: bool | None = None) -> None:
        self.matrix = jnp.asarray(matrix, dtype=float)
        shape = self.matrix.shape
        if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 2:
            raise ValueError(f"matrix must be (m, m) with m >= 2, not of shape {shape}.")
        super().__init__(shape[:-2], shape[-1:], validate_args=validate_args)

    @validate_sample
    def log_prob(self, value: Float[ArrayLike, "*sample m"]) -> Float[Array, "*sample"]:
        x, eigenvalues = jnp.asarray(value), jnp.linalg.eigvalsh(self.matrix)
        form = jnp.einsum("...i,...ij,...j->...", x, self.matrix, x, precision="highest") / (x**2).sum(axis=-1)
        return form - eigenvalues[..., -1] - compute_real_bingham_log_normalizer(eigenvalues[..., -1:] - eigenvalues)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*sample m"]:
        """Rejection sampling with an angular central Gaussian envelope."""
        eigenvalues, eigenvectors = jnp.linalg.eigh(self.matrix)
        gaps, shape, m = eigenvalues[..., -1:] - eigenvalues, self.shape(sample_shape), self.event_shape[0]
        shift = solve_unit_sum_shift(2 * gaps)[..., None]

        def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
            normal_key, accept_key = jax.random.split(key)
            x = jax.random.normal(normal_key, shape) * jax.lax.rsqrt(shift + 2 * gaps)
            x /= jnp.linalg.norm(x, axis=-1, keepdims=True)
            ratio = (shift + 2 * (gaps * x**2).sum(axis=-1, keepdims=True)) / m
            return x, jax.random.exponential(accept_key, ratio.shape) < m / 2 * (ratio - 1 - jnp.log(ratio))

        return jnp.einsum("...ij,...j->...i", eigenvectors, rejection_sample(key, shape, propose), precision="highest")
