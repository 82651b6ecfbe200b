"""The unit sphere, on arrays ``(..., dims)``."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from preshape.manifolds.numerics import safe_norm

Vectors = Float[Array, "... dims"]

_SERIES_THRESHOLD = 1e-6  # of a squared angle; the dropped terms are below float64 rounding


def _inner(a: Vectors, b: Vectors) -> Float[Array, "... 1"]:
    return jnp.sum(a * b, axis=-1, keepdims=True)


def project(x: Vectors) -> Vectors:
    """``x / |x|``, the nearest point of the sphere."""
    return x / jnp.sqrt(_inner(x, x))


def project_tangent(x: Vectors, vector: Vectors) -> Vectors:
    """``vector - <x, vector> x``, the projection onto the tangent space at ``x``."""
    return vector - _inner(x, vector) * x


def distance(a: Vectors, b: Vectors) -> Float[Array, "..."]:
    """The great-circle distance ``2 arctan(|a - b| / |a + b|)``, which unlike ``arccos`` is accurate near 0 and pi.

    >>> round(float(distance(jnp.array([1.0, 0.0]), jnp.array([0.0, 1.0]))), 4)
    1.5708
    """
    return 2 * jnp.arctan2(safe_norm(a - b), safe_norm(a + b))


def geodesic(x: Vectors, velocity: Vectors) -> tuple[Vectors, Vectors]:
    """Position and velocity after unit time."""
    squared = _inner(velocity, velocity)
    is_small = squared < _SERIES_THRESHOLD
    angle = jnp.sqrt(jnp.where(is_small, 1, squared))
    cosine = jnp.where(is_small, 1 - squared / 2 + squared**2 / 24, jnp.cos(angle))
    sinc = jnp.where(is_small, 1 - squared / 6 + squared**2 / 120, jnp.sin(angle) / angle)
    return cosine * x + sinc * velocity, cosine * velocity - squared * sinc * x


def exp(x: Vectors, vector: Vectors) -> Vectors:
    """The exponential map ``cos|v| x + sin|v| v / |v|`` at ``x``, for a tangent ``vector`` v."""
    return geodesic(x, vector)[0]


def log(x: Vectors, target: Vectors) -> Vectors:
    """The logarithm map: the shortest tangent v with ``exp(x, v) = target``; zero at the antipode."""
    tangent = project_tangent(x, target - x)
    squared, cosine = _inner(tangent, tangent), _inner(x, target)
    use_series = (squared == 0) | ((squared < _SERIES_THRESHOLD) & (cosine > 0))
    sine = jnp.sqrt(jnp.where(use_series, 1, squared))
    return tangent * jnp.where(use_series, 1 + squared / 6 + 3 * squared**2 / 40, jnp.arctan2(sine, cosine) / sine)


def transport(x: Vectors, target: Vectors, vector: Vectors) -> Vectors:
    """Parallel transport of a tangent ``vector`` along the shortest path from ``x`` to ``target``."""
    return vector - _inner(target, vector) / (1 + _inner(x, target)) * (x + target)


def extrinsic_mean(x: Float[Array, "n dims"]) -> Float[Array, " dims"]:
    """The normalized Euclidean mean of ``(n, dims)`` unit vectors."""
    return project(x.mean(axis=0))


def solve_fixed_point(update: Callable[[Array], Array], start: Array, max_steps: int = 500) -> Array:
    """Iterate ``update`` from ``start`` to convergence; gradients use the implicit function theorem."""
    tolerance = 8 * jnp.finfo(start.dtype).eps

    def iterate(step: Callable[[Array], Array], value: Array) -> Array:
        def should_continue(carry: tuple[Array, Array, Array]) -> Array:
            value, previous, count = carry
            return (jnp.max(jnp.abs(value - previous)) > tolerance * jnp.max(jnp.abs(value))) & (count < max_steps)

        carry = step(value), value, jnp.array(0)
        return jax.lax.while_loop(should_continue, lambda c: (step(c[0]), c[0], c[2] + 1), carry)[0]

    def solve_linear(linear: Callable[[Array], Array], rhs: Array) -> Array:
        return iterate(lambda value: value + rhs - linear(value), rhs)

    return jax.lax.custom_root(
        lambda value: value - update(value),
        start,
        lambda residual, value: iterate(lambda value: value - residual(value), value),
        lambda linear, rhs: jax.lax.custom_linear_solve(linear, rhs, solve_linear, solve_linear),
    )


def frechet_mean(x: Float[Array, "n dims"]) -> Float[Array, " dims"]:
    """The minimizer of the mean squared `distance` to ``(n, dims)`` unit vectors, found from the extrinsic mean."""

    def update(mean: Array) -> Array:
        mean = project(mean)
        return exp(mean, log(mean, x).mean(axis=0))

    return solve_fixed_point(update, extrinsic_mean(x))
