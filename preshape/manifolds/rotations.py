"""Rotations in 2D and 3D. Points are rows, so a rotation acts as ``points @ rotation``."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from preshape.manifolds.numerics import safe_sqrt, solve_small
from preshape.runtime.precision import use_highest_precision


def generators(dims: int) -> Float[np.ndarray, "generators dims dims"]:
    """A basis of the skew-symmetric matrices: one in 2D, three in 3D."""
    eye = np.eye(dims, dtype=np.float32)
    return np.array([np.outer(eye[i], eye[j]) - np.outer(eye[j], eye[i]) for i in range(dims) for j in range(i)])


def rotate(points: Float[Array, "... points dims"], matrix: Float[Array, "... dims dims"]) -> Array:
    """``points @ matrix`` as elementwise operations, which XLA fuses and runs faster than a thin matrix product."""
    return sum(points[..., axis, None] * matrix[..., None, axis, :] for axis in range(matrix.shape[-1]))  # type: ignore[return-value]


def apply_cayley_map(coefficients: Float[Array, "... generators"], dims: int) -> Float[Array, "... dims dims"]:
    """``(I + S/2) (I - S/2)^-1`` for ``S = coefficients . generators``; the angle is ``2 arctan(|coefficients|/2)``."""
    skew = jnp.sum(coefficients[..., None, None] * generators(dims), axis=-3)
    squared = jnp.sum(coefficients**2, axis=-1)[..., None, None]
    return jnp.eye(dims, dtype=coefficients.dtype) + (skew + rotate(skew, skew) / 2) / (1 + squared / 4)


def from_unit_vector(vector: Float[Array, "... size"]) -> Float[Array, "... dims dims"]:
    """The rotation of a unit complex number ``(..., 2)`` or a unit quaternion ``(..., 4)``, real part first."""
    if vector.shape[-1] == 2:
        return jnp.stack([vector, jnp.stack([-vector[..., 1], vector[..., 0]], axis=-1)], axis=-2)
    outer = vector[..., None, None, :, None] * vector[..., None, None, None, :]
    return jnp.sum(outer * _build_quaternion_forms(), axis=(-2, -1))


def project(matrix: Float[Array, "... dims dims"]) -> Float[Array, "... dims dims"]:
    """The proper rotation R that maximizes ``trace(R' matrix)``, for ``(..., dims, dims)`` matrices."""
    return _project_2d(matrix) if matrix.shape[-1] == 2 else _project_3d(matrix)


def _project_2d(matrix: Float[Array, "... 2 2"]) -> Float[Array, "... 2 2"]:
    cosine, sine = matrix[..., 0, 0] + matrix[..., 1, 1], matrix[..., 0, 1] - matrix[..., 1, 0]
    length = safe_sqrt(cosine**2 + sine**2)
    divisor = jnp.where(length > 0, length, 1)
    cosine, sine = jnp.where(length > 0, cosine / divisor, 1), sine / divisor
    return jnp.stack([jnp.stack([cosine, sine], axis=-1), jnp.stack([-sine, cosine], axis=-1)], axis=-2)


def _build_quaternion_forms() -> Float[np.ndarray, "3 3 4 4"]:
    """Entry (i, j) of the unit quaternion q's rotation is ``q' forms[i, j] q``."""
    eye, forms = np.eye(3), np.zeros((3, 3, 4, 4), np.float32)
    pairs = np.einsum("ia,jb->ijab", eye, eye)
    forms[..., 0, 0] = eye
    forms[..., 0, 1:] = forms[..., 1:, 0] = np.cross(eye[:, None], eye)
    forms[..., 1:, 1:] = pairs + pairs.swapaxes(2, 3) - np.multiply.outer(eye, eye)
    return forms


@jax.custom_jvp
@use_highest_precision()
def _project_3d(matrix: Float[Array, "... 3 3"]) -> Float[Array, "... 3 3"]:
    """Horn's quaternion method by repeated squaring, which vectorizes better than a batch of small SVDs."""
    forms, precision = _build_quaternion_forms(), jnp.finfo(matrix.dtype)
    largest = jnp.max(jnp.abs(matrix), axis=(-2, -1), keepdims=True)
    # Twice the largest entry exceeds the least singular value, so the shift makes the top eigenvalue dominant.
    shifted = jnp.tensordot(matrix / jnp.where(largest > 0, largest, 1), forms, 2) + 2 * jnp.eye(4, dtype=matrix.dtype)

    def square(carry: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        power, _, count = carry
        squared_norm = jnp.sum(power**2, axis=(-2, -1), keepdims=True)
        return rotate(power, power) / squared_norm, squared_norm, count + 1

    def should_continue(carry: tuple[Array, Array, int]) -> Array:
        # The norm is 1 at rank one and converges quadratically. With tied eigenvalues any leading vector is optimal.
        return (carry[2] < precision.nmant + 8) & ((carry[2] < 2) | jnp.any(carry[1] < 1 - precision.eps**0.5))

    power = jax.lax.while_loop(should_continue, square, (shifted, largest, 0))[0]
    pivot = jnp.argmax(jnp.diagonal(power, axis1=-2, axis2=-1), axis=-1)
    quaternion = jnp.take_along_axis(power, pivot[..., None, None], axis=-1)
    outer = quaternion * quaternion.mT / jnp.sum(quaternion**2, axis=-2, keepdims=True)
    return jnp.tensordot(outer, forms, ((-2, -1), (2, 3)))


@_project_3d.defjvp
@use_highest_precision()
def _project_3d_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # Differentiate "R' matrix is symmetric"; an SVD's gradient would be NaN at repeated singular values.
    (matrix,), (tangent,) = primals, tangents
    rotation, basis = _project_3d(matrix), generators(matrix.shape[-1])
    norm = safe_sqrt(jnp.sum(matrix**2, axis=(-2, -1), keepdims=True))
    inverse = rotation.mT / jnp.where(norm > 0, norm, 1)
    system = jnp.einsum("aij,bik,...kj->...ab", basis, basis, inverse @ matrix)
    coefficients = solve_small(system, jnp.einsum("aij,...ij->...a", basis, inverse @ tangent))
    return rotation, rotation @ jnp.einsum("...a,aij->...ij", coefficients, basis)
