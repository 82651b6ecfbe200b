"""Normal and Student-t distributions given by a precision, so that a density and its gradient cost one product."""

import math
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from preshape.manifolds.numerics import vecmat
from preshape.runtime.precision import use_highest_precision

Matrices = Float[Array, "... n n"]
Indices = Int[Array, "..."]

_MAX_UNGATHERED_MATRICES = 6


def inverse_root(matrix: Matrices) -> Matrices:
    """The lower-triangular W with ``W' W`` the inverse of a positive-definite ``matrix``."""
    identity = jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
    return solve_triangular(jnp.linalg.cholesky(matrix), identity, lower=True)


def log_diagonal(matrix: Matrices) -> Float[Array, "..."]:
    """The log determinant of a triangular matrix."""
    return jnp.log(jnp.diagonal(matrix, axis1=-2, axis2=-1)).sum(axis=-1)


@use_highest_precision()
def invert(matrix: Matrices) -> tuple[Matrices, Float[Array, "..."]]:
    """The inverse of a positive-definite matrix, and the inverse's log determinant."""
    root = inverse_root(matrix)
    return root.mT @ root, 2 * log_diagonal(root)


@use_highest_precision()
def multiply_indexed(vector: Array, matrices: Matrices, index: Indices) -> Array:
    """``vector @ matrices[index]``. With few matrices, multiplying by all is faster than a gather."""
    if len(matrices) > _MAX_UNGATHERED_MATRICES:
        return vecmat(vector, matrices[index])
    products = jnp.einsum("g...i,gij->g...j", jnp.broadcast_to(vector, (len(matrices), *vector.shape)), matrices)
    return sum((jnp.where((index == i)[..., None], product, 0) for i, product in enumerate(products)), 0 * vector)


@jax.custom_jvp
def _quadratic_form(offset: Array, precisions: Matrices, index: Indices) -> Array:
    return jnp.sum(multiply_indexed(offset, precisions, index) * offset, axis=-1)


def _quadratic_form_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (offset, _, index), product = primals, multiply_indexed(*primals)
    value = jnp.sum(product * offset, axis=-1)
    terms = [] if isinstance(tangents[0], SymbolicZero) else [2 * jnp.sum(product * tangents[0], axis=-1)]
    if not isinstance(tangents[1], SymbolicZero):
        terms.append(jnp.sum(multiply_indexed(offset, tangents[1], index) * offset, axis=-1))
    return value, sum(terms[1:], terms[0])


_quadratic_form.defjvp(_quadratic_form_jvp, symbolic_zeros=True)


class Gaussian(Distribution):
    """``N(loc, inverse(precisions[index]))``; ``log_dets`` are the precisions' log determinants."""

    arg_constraints: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        "loc": constraints.real_vector,
        "precisions": constraints.positive_definite,
        "log_dets": constraints.real,
        "index": constraints.nonnegative_integer,
    }
    support = constraints.real_vector

    def __init__(self, loc: Float[Array, "... n"], precisions: Matrices, log_dets: Array, index: Indices) -> None:
        self.loc, self.precisions, self.log_dets, self.index = loc, precisions, log_dets, index
        super().__init__(jnp.broadcast_shapes(loc.shape[:-1], jnp.shape(index)), loc.shape[-1:], validate_args=False)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        noise = jax.random.normal(key, self.shape(sample_shape), self.loc.dtype)
        return self.loc + vecmat(noise, inverse_root(self.precisions)[self.index])

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        constant = self.log_dets[self.index] - self.event_shape[0] * jnp.log(2 * jnp.pi)
        return (constant - _quadratic_form(value - self.loc, self.precisions, self.index)) / 2

    def compute_weights(self, value: Array) -> Array:
        """The posterior mean of the factor that scales the precision of ``value``, which is always 1."""
        return jnp.ones(value.shape[:-1], value.dtype)

    def sample_weights(self, key: PRNGKeyArray, value: Array) -> Array:
        """A posterior draw of that factor."""
        return self.compute_weights(value)


class Tails(NamedTuple):
    """Student's degrees of freedom, their log normalizer, and a factor that scales the inverse precision."""

    degrees_of_freedom: Array | float
    log_constant: Array | float
    scale: Array | float = 1.0

    @classmethod
    def build(cls, degrees_of_freedom: float, size: int) -> Tails:
        """The tails of a distribution in ``size`` dimensions."""
        half = degrees_of_freedom / 2
        return cls(2 * half, math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(2 * half * math.pi))


class StudentT(Gaussian):
    """`Gaussian` with its precision scaled by a weight that has the distribution ``Gamma(df / 2, scale df / 2)``."""

    pytree_data_fields = ("tails",)

    def __init__(self, loc: Array, precisions: Matrices, log_dets: Array, index: Indices, tails: Tails) -> None:
        self.tails = tails
        super().__init__(loc, precisions, log_dets, index)

    def sample(self, key: PRNGKeyArray | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        (key, weight_key), half = jax.random.split(key), self.tails.degrees_of_freedom / 2
        weights = jax.random.gamma(weight_key, half, sample_shape + self.batch_shape, self.loc.dtype) / (
            half * self.tails.scale
        )
        return self.loc + (super().sample(key, sample_shape) - self.loc) / jnp.sqrt(weights)[..., None]

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        (df, constant, scale), size = self.tails, self.event_shape[0]
        log_det, squared = (
            self.log_dets[self.index] - size * jnp.log(scale),
            _quadratic_form(value - self.loc, self.precisions, self.index),
        )
        return constant + (log_det - (df + size) * jnp.log1p(squared / (df * scale))) / 2

    def compute_weights(self, value: Array) -> Array:
        df, _, scale = self.tails
        return (df + self.event_shape[0]) / (
            df * scale + _quadratic_form(value - self.loc, self.precisions, self.index)
        )

    def sample_weights(self, key: PRNGKeyArray, value: Array) -> Array:
        half, means = (self.tails.degrees_of_freedom + self.event_shape[0]) / 2, self.compute_weights(value)
        return means * jax.random.gamma(key, half, means.shape, means.dtype) / half
