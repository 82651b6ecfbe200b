"""Kendall's shape space in 2D and 3D, on arrays ``(..., points, dims)``.

A preshape is centered and has unit norm. A shape is a preshape up to rotation, and its tangent vectors are the
*horizontal* ones: those orthogonal to translation, scaling and rotation.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from preshape.manifolds import rotations, sphere
from preshape.manifolds.numerics import solve_small
from preshape.runtime.precision import use_highest_precision

Points = Float[Array, "... points dims"]

_TRANSPORT_STEPS = 48


def flatten(x: Points) -> Float[Array, "... coordinates"]:
    """Reshape ``(..., points, dims)`` to ``(..., points * dims)``."""
    return x.reshape(*x.shape[:-2], x.shape[-2] * x.shape[-1])


def _unflatten(vector: Float[Array, "... coordinates"], like: Points) -> Points:
    return vector.reshape(*vector.shape[:-1], *like.shape[-2:])


def dimension(n_points: int, dims: int) -> int:
    """The dimension of shape space for k = ``n_points``: 2k - 4 in 2D and 3k - 7 in 3D."""
    return n_points * dims - dims - 1 - dims * (dims - 1) // 2


def center(x: Points) -> Points:
    """``x`` with its centroid at the origin."""
    return x - x.mean(axis=-2, keepdims=True)


def preshape(x: Points) -> Points:
    """``center(x) / |center(x)|``, with the Frobenius norm."""
    return _unflatten(sphere.project(flatten(center(x))), x)


def rotation(x: Points, target: Points, reflect: bool = False) -> Float[Array, "... dims dims"]:
    """The ``(..., dims, dims)`` rotation R that minimizes ``|x @ R - target|``; any orthogonal R with ``reflect``."""
    return _solve_rotation(jnp.sum(x[..., :, None] * target[..., None, :], axis=-3), reflect)


def _solve_rotation(product: Float[Array, "... dims dims"], reflect: bool) -> Float[Array, "... dims dims"]:
    proper = rotations.project(product)
    if not reflect:
        return proper
    mirror = jnp.ones(product.shape[-1], product.dtype).at[0].set(-1)[:, None]
    improper = mirror * rotations.project(mirror * product)
    return jnp.where(jnp.sum((improper - proper) * product, axis=(-2, -1), keepdims=True) > 0, improper, proper)


def align(x: Points, target: Points, reflect: bool = False) -> Points:
    """``x @ rotation(x, target, reflect)``, for centered configurations."""
    return rotations.rotate(x, rotation(x, target, reflect))


def distance(a: Points, b: Points, reflect: bool = False) -> Float[Array, "..."]:
    """The Riemannian distance ``min_R arccos <preshape(a) R, preshape(b)>``, in [0, pi/2], for any configurations.

    >>> triangle = jnp.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
    >>> bool(distance(triangle, 5 - 3 * triangle) < 1e-6)
    True
    """
    a, b = preshape(a), preshape(b)
    return sphere.distance(flatten(a), flatten(align(b, a, reflect)))


def compute_pose_directions(x: Points) -> Float[Array, "... directions points dims"]:
    """The derivatives of ``x`` with respect to its log scale and to each rotation generator."""
    x = x[..., None, :, :]
    return jnp.concatenate([x, rotations.rotate(x, jnp.asarray(rotations.generators(x.shape[-1])))], axis=-3)


@use_highest_precision()
def _combine_pose_directions(x: Points, products: Float[Array, "... directions"]) -> Points:
    """The combination of ``x``'s pose directions that has the given inner products with them."""
    directions = flatten(compute_pose_directions(x))
    weights = solve_small(directions @ directions.mT, products)
    return _unflatten(jnp.sum(weights[..., None] * directions, axis=-2), x)


def _compute_pose_products(x: Points, vector: Points) -> Float[Array, "... directions"]:
    return jnp.sum(compute_pose_directions(x) * vector[..., None, :, :], axis=(-2, -1))


def project_horizontal(x: Points, vector: Points) -> Points:
    """The orthogonal projection of ``vector`` onto the horizontal space at the preshape ``x``."""
    vector = center(vector)
    return vector - _combine_pose_directions(x, _compute_pose_products(x, vector))


def geodesic(x: Points, velocity: Points) -> tuple[Points, Points]:
    """Preshape and velocity after unit time; a horizontal velocity stays horizontal."""
    end, end_velocity = sphere.geodesic(flatten(x), flatten(velocity))
    return _unflatten(end, x), _unflatten(end_velocity, x)


def exp(x: Points, vector: Points) -> Points:
    """The exponential map ``cos|v| x + sin|v| v / |v|`` at the preshape ``x``, for a horizontal ``vector`` v."""
    return geodesic(x, vector)[0]


def log(x: Points, target: Points) -> Points:
    """The logarithm map: the shortest horizontal v for which ``exp(x, v)`` has the shape of the preshape ``target``."""
    return _unflatten(sphere.log(flatten(x), flatten(align(target, x))), x)


def transport(x: Points, target: Points, vector: Points) -> Points:
    """Parallel transport of a horizontal ``vector`` from ``x`` to ``target``, in ``target``'s orientation.

    There is no closed form in 3D, so both cases integrate the transport equation (Runge-Kutta, error about 1e-9).
    """
    velocity, step = log(x, target), 1 / _TRANSPORT_STEPS

    def compute_derivative(time: Array, value: Points) -> Points:
        position, scaled = geodesic(x, time * velocity)
        direction = jnp.where(time > 0, scaled / jnp.where(time > 0, time, 1), velocity)
        return -_combine_pose_directions(position, _compute_pose_products(direction, value))

    def integrate_step(value: Points, time: Array) -> tuple[Points, None]:
        k1 = compute_derivative(time, value)
        k2 = compute_derivative(time + step / 2, value + step / 2 * k1)
        k3 = compute_derivative(time + step / 2, value + step / 2 * k2)
        k4 = compute_derivative(time + step, value + step * k3)
        return value + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    times = jnp.arange(_TRANSPORT_STEPS, dtype=velocity.dtype) * step
    value, _ = jax.lax.scan(integrate_step, vector + jnp.zeros_like(velocity), times)
    return rotations.rotate(value, rotation(target, x).mT)


def extrinsic_mean(x: Float[Array, "n points dims"], reflect: bool = False) -> Float[Array, "points dims"]:
    """The full Procrustes mean of ``(n, points, dims)`` preshapes, aligned to the first.

    In 2D it is the leading eigenvector of ``mean(z z*)``, the extrinsic mean of the Veronese-Whitney embedding.
    """
    n, n_points, dims = x.shape
    axes = x.mT.reshape(-1, n_points)  # so that two matrix products serve for all the specimens

    @use_highest_precision()
    def update(mean: Array) -> Array:
        products = (axes @ mean).reshape(n, dims, dims)
        matrices = _solve_rotation(products, reflect)
        cosines = jnp.sum(matrices * products, axis=(1, 2), keepdims=True)
        return align(preshape(((cosines * matrices).reshape(-1, dims).T @ axes).T), x[0])

    start = _compute_leading_eigenvector(jax.lax.stop_gradient(x)) if x.shape[-1] == 2 and not reflect else x[0]
    return sphere.solve_fixed_point(update, start)


@use_highest_precision()
def _compute_leading_eigenvector(x: Float[Array, "n points 2"]) -> Float[Array, "points 2"]:
    """The global optimum in 2D, to which the iteration converges slowly for dispersed shapes."""
    z = jax.lax.complex(x[..., 0], x[..., 1])
    if len(z) < z.shape[1]:
        leading = jnp.linalg.eigh(z.conj() @ z.T)[1][:, -1] @ z
    else:
        leading = jnp.linalg.eigh(z.T @ z.conj())[1][:, -1]
    return preshape(jnp.stack([leading.real, leading.imag], axis=-1))


def frechet_mean(x: Float[Array, "n points dims"]) -> Float[Array, "points dims"]:
    """The minimizer of the mean squared `distance` to ``(n, points, dims)`` preshapes, aligned to the first."""

    def update(mean: Array) -> Array:
        mean = preshape(mean)
        return align(exp(mean, log(mean, x).mean(axis=0)), x[0])

    return sphere.solve_fixed_point(update, extrinsic_mean(x))


def tangent_basis(pole: Float[Array, "points dims"]) -> Float[Array, "coordinates tangent"]:
    """Orthonormal columns that span the horizontal vectors at the preshape ``pole``."""
    n_points, dims = pole.shape
    translations = jnp.tile(jnp.eye(dims, dtype=pole.dtype), n_points)
    directions = compute_pose_directions(pole)
    if dims == 3:
        # Rotation about the axis of collinear points is a zero vector, for which QR would drop an arbitrary direction,
        # perhaps one along the axis. Rotating a generic perturbation of the pole gives one that is normal to it.
        epsilon = jnp.finfo(pole.dtype).eps
        generic = center(jnp.cos(jnp.arange(pole.size, dtype=pole.dtype) ** 2).reshape(pole.shape))
        is_collinear = jnp.linalg.svd(jax.lax.stop_gradient(pole), compute_uv=False)[1] < epsilon**0.5 / 16
        directions = directions.at[1:].set(compute_pose_directions(pole + is_collinear * epsilon**0.5 * generic)[1:])
    vertical = jnp.concatenate([translations, flatten(directions)])
    return jnp.linalg.qr(vertical.T, mode="complete")[0][:, len(vertical) :]
