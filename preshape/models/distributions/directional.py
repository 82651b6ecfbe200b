"""NumPyro distributions on spheres and on planar shape space, with exact samplers.

A planar shape is given by any of its preshapes: a ``(k, 2)`` array that is centered and has norm one. Its density is
with respect to the shape space's volume and does not depend on the preshape's rotation, which draws take uniformly.
Unit vectors and preshapes may be rounded to four decimals: they are normalized before use.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Complex, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.util import validate_sample

from preshape.models.distributions.constraints import hermitian, preshape, unit_vector
from preshape.models.distributions.normalizers import (
    bingham_log_normalizer,
    complex_watson_log_normalizer,
    real_watson_log_normalizer,
    solve_unit_sum_shift,
    vmf_log_normalizer,
)


def _normalize(vectors: ArrayLike) -> Array:
    """Remove the rounding error that the constraints tolerate; a zero vector, such as padding, stays zero."""
    vectors = jnp.asarray(vectors)
    squared_norm = squared_modulus(vectors).sum(axis=-1, keepdims=True)
    return vectors / jnp.sqrt(jnp.where(squared_norm > 0, squared_norm, 1))


def _to_complex_preshape(points: Float[ArrayLike, "*batch k 2"]) -> Complex[Array, "*batch k"]:
    z = as_complex(points)
    return _normalize(z - z.mean(axis=-1, keepdims=True))


def as_complex(points: Float[ArrayLike, "*batch k 2"]) -> Complex[Array, "*batch k"]:
    points = jnp.asarray(points, dtype=float)
    return jax.lax.complex(points[..., 0], points[..., 1])


def _as_real(z: Complex[Array, "*batch k"]) -> Float[Array, "*batch k 2"]:
    return jnp.stack([z.real, z.imag], axis=-1)


def squared_modulus(z: Complex[Array, "*batch"]) -> Float[Array, "*batch"]:
    return z.real**2 + z.imag**2


def _orthonormalize(noise: Array, axis: Array) -> Array:
    residual = noise - axis * (axis.conj() * noise).sum(axis=-1, keepdims=True)
    return residual / jnp.linalg.norm(residual, axis=-1, keepdims=True)


def rejection_sample(key: PRNGKeyArray, shape: tuple[int, ...], propose: Callable[..., tuple[Array, Array]]) -> Array:
    """The first proposal that is not rejected, for each entry of an array of ``shape``.

    ``propose`` says which to reject, not which to keep, so that NaN parameters give NaN and not an endless loop.
    """

    def retry(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        attempt, values, pending = carry
        proposed, rejected = propose(jax.random.fold_in(key, attempt))
        return attempt + 1, jnp.where(pending, proposed, values), pending & rejected

    start = jnp.array(0), jnp.zeros(shape), jnp.ones(shape, bool)
    return jax.lax.while_loop(lambda carry: carry[2].any(), retry, start)[1]


def _sample_minor_moduli(key: PRNGKeyArray, gaps: Float[Array, "*batch p"]) -> Float[Array, "*batch p"]:
    """A Bingham draw's squared moduli along all but the leading eigenvector: exponentials on a simplex."""
    shift = solve_unit_sum_shift(gaps)[..., None]

    def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
        noise = jax.random.exponential(key, (*gaps.shape[:-1], gaps.shape[-1] + 1))
        moduli = noise[..., 1:] / (gaps + shift)
        leading = 1 - moduli.sum(axis=-1, keepdims=True)
        return moduli, (leading <= 0) | (noise[..., :1] < shift * leading)

    return rejection_sample(key, gaps.shape, propose)


def _sample_phases(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    return jnp.exp(2j * jnp.pi * jax.random.uniform(key, shape))


class _SphericalDistribution(Distribution):
    """A distribution of unit vectors that is rotationally symmetric about ``loc``."""

    support = unit_vector

    def __init__(
        self,
        loc: Float[ArrayLike, "*batch ambient"],
        concentration: Float[ArrayLike, "*batch"],
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.concentration = jnp.asarray(loc, dtype=float), jnp.asarray(concentration, dtype=float)
        if self.loc.ndim < 1 or self.loc.shape[-1] < 2:
            raise ValueError(f"loc must be a unit vector of two or more coordinates, not of shape {self.loc.shape}.")
        batch_shape = jnp.broadcast_shapes(self.loc.shape[:-1], self.concentration.shape)
        super().__init__(batch_shape, self.loc.shape[-1:], validate_args=validate_args)

    def _sample_at_angle(self, key: PRNGKeyArray, cosine: Array, sine: Array) -> Float[Array, "*sample ambient"]:
        """Uniform draws among the unit vectors whose angle from ``loc`` has the given cosine and sine."""
        loc = _normalize(self.loc)
        tangent = _orthonormalize(jax.random.normal(key, cosine.shape + self.event_shape), loc)
        return cosine[..., None] * loc + sine[..., None] * tangent


class VonMisesFisher(_SphericalDistribution):
    """Density ``exp(concentration * loc . x) / c`` on the unit sphere, with respect to surface measure.

    >>> VonMisesFisher(jnp.array([0.0, 0.0, 1.0]), 50.0).sample(jax.random.key(0), (4,)).shape
    (4, 3)
    """

    arg_constraints: ClassVar = {"loc": unit_vector, "concentration": constraints.nonnegative}  # type: ignore[misc]

    @validate_sample
    def log_prob(self, value: Float[ArrayLike, "*sample ambient"]) -> Float[Array, "*sample"]:
        versine = ((_normalize(value) - _normalize(self.loc)) ** 2).sum(axis=-1) / 2  # 1 - cosine, without cancellation
        return -self.concentration * versine - vmf_log_normalizer(self.event_shape[0] - 1, self.concentration)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*sample ambient"]:
        """Wood's rejection sampler, in terms of ``1 - cosine``."""
        shape, d, kappa = sample_shape + self.batch_shape, self.event_shape[0] - 1, self.concentration
        b = d / (2 * kappa + jnp.hypot(2 * kappa, d))

        def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
            gamma_key, accept_key = jax.random.split(key)
            first, second = jax.random.gamma(gamma_key, d / 2, (2, *shape))
            denominator = second + b * first
            versine = 2 * b * first / denominator
            log_envelope = d * jnp.log((1 + b) * (first + second) / (2 * denominator))
            log_ratio = kappa * (2 * b / (1 + b) - versine) + log_envelope
            return versine, jax.random.exponential(accept_key, shape) < -log_ratio

        versine_key, tangent_key = jax.random.split(key)
        versine = rejection_sample(versine_key, shape, propose)
        return self._sample_at_angle(tangent_key, 1 - versine, jnp.sqrt(versine * (2 - versine)))


class Watson(_SphericalDistribution):
    """Density ``exp(concentration * (loc . x)^2) / c`` on the unit sphere, with respect to surface measure.

    It models axes, for which x and -x are the same observation. A positive ``concentration`` gives a bipolar
    distribution, with modes at ``loc`` and ``-loc``; a negative one gives a girdle about the equator of ``loc``.

    >>> Watson(jnp.array([0.0, 0.0, 1.0]), jnp.array([50.0, -50.0])).sample(jax.random.key(0), (4,)).shape
    (4, 2, 3)
    """

    arg_constraints: ClassVar = {"loc": unit_vector, "concentration": constraints.real}  # type: ignore[misc]

    @validate_sample
    def log_prob(self, value: Float[ArrayLike, "*sample ambient"]) -> Float[Array, "*sample"]:
        x, loc, kappa = _normalize(value), _normalize(self.loc), self.concentration
        cosine = (x * loc).sum(axis=-1)
        squared_sine = ((x - cosine[..., None] * loc) ** 2).sum(axis=-1)  # 1 - cosine^2, without cancellation
        exponent = kappa * jnp.where(kappa > 0, -squared_sine, cosine**2)
        return exponent - real_watson_log_normalizer(self.event_shape[0] - 1, kappa)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*sample ambient"]:
        """Rejection sampling from an angular central Gaussian envelope.

        The density is proportional to ``exp(-rate * u)``, where u is the squared sine of the angle from the mode.
        """
        shape, size = sample_shape + self.batch_shape, self.event_shape[0]
        is_bipolar, rate = self.concentration > 0, jnp.abs(self.concentration)
        mode_rank = jnp.where(is_bipolar, 1, size - 1)
        # The optimal envelope has mode_rank / b + (size - mode_rank) / (b + 2 rate) = 1.
        half = size / 2 - rate
        root = jnp.hypot(half, jnp.sqrt(2 * rate * mode_rank))
        b = jnp.where(half > 0, root + half, 2 * rate * mode_rank / (root - half))

        def propose(key: PRNGKeyArray) -> tuple[Array, Array]:
            modal_key, normal_key, accept_key = jax.random.split(key, 3)
            modal = jax.random.gamma(modal_key, mode_rank / 2, shape)
            normal = jax.random.gamma(normal_key, (size - mode_rank) / 2, shape) * b / (b + 2 * rate)
            u = normal / (modal + normal)
            log_ratio = size / 2 * jnp.log((b + 2 * rate * u) / size) + (size - b) / 2 - rate * u
            return u, jax.random.exponential(accept_key, shape) < -log_ratio

        angle_key, sign_key, tangent_key = jax.random.split(key, 3)
        u = rejection_sample(angle_key, shape, propose)
        cosine, sine = jnp.sqrt(jnp.where(is_bipolar, 1 - u, u)), jnp.sqrt(jnp.where(is_bipolar, u, 1 - u))
        return self._sample_at_angle(tangent_key, jax.random.rademacher(sign_key, shape, u.dtype) * cosine, sine)


class ComplexWatson(Distribution):
    """Density ``exp(concentration * |z* loc|^2) / c`` on planar shapes; ``loc`` is a ``(k, 2)`` preshape.

    >>> square = jnp.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]]) / 2
    >>> ComplexWatson(square, 500.0).sample(jax.random.key(0), (3,)).shape
    (3, 4, 2)
    """

    arg_constraints: ClassVar = {"loc": preshape, "concentration": constraints.nonnegative}  # type: ignore[misc]
    support = preshape

    def __init__(
        self,
        loc: Float[ArrayLike, "*batch k 2"],
        concentration: Float[ArrayLike, "*batch"],
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.concentration = jnp.asarray(loc, dtype=float), jnp.asarray(concentration, dtype=float)
        if self.loc.ndim < 2 or self.loc.shape[-2] < 3 or self.loc.shape[-1] != 2:
            raise ValueError(f"loc must be a (k, 2) preshape with k >= 3, not of shape {self.loc.shape}.")
        batch_shape = jnp.broadcast_shapes(self.loc.shape[:-2], self.concentration.shape)
        super().__init__(batch_shape, self.loc.shape[-2:], validate_args=validate_args)

    @validate_sample
    def log_prob(self, value: Float[ArrayLike, "*sample k 2"]) -> Float[Array, "*sample"]:
        z, mode = _to_complex_preshape(value), _to_complex_preshape(self.loc)
        squared_sine = squared_modulus(z - mode * (mode.conj() * z).sum(axis=-1, keepdims=True)).sum(axis=-1)
        return -self.concentration * squared_sine - complex_watson_log_normalizer(
            self.event_shape[0] - 2, self.concentration
        )

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*sample k 2"]:
        shape, mode = sample_shape + self.batch_shape, _to_complex_preshape(self.loc)
        modulus_key, tangent_key, phase_key = jax.random.split(key, 3)
        gaps = jnp.broadcast_to(self.concentration[..., None], (*shape, self.event_shape[0] - 2))
        squared_sine = _sample_minor_moduli(modulus_key, gaps).sum(axis=-1, keepdims=True)
        noise = as_complex(jax.random.normal(tangent_key, shape + self.event_shape))
        tangent = _orthonormalize(noise - noise.mean(axis=-1, keepdims=True), mode)
        z = jnp.sqrt(1 - squared_sine) * mode + jnp.sqrt(squared_sine) * tangent
        return _as_real(z * _sample_phases(phase_key, (*shape, 1)))


def compute_centered_spectrum(matrix: Complex[Array, "*batch k k"]) -> tuple[Array, Array]:
    """The ``k - 1`` eigenvalues, ascending, and eigenvectors of a Hermitian form on centered configurations."""
    centered = matrix - matrix.mean(axis=-1, keepdims=True)
    centered -= centered.mean(axis=-2, keepdims=True)
    # Shifting the constant vector below every other eigenvalue separates it even among ties.
    shift = jax.lax.stop_gradient(1 + 2 * jnp.linalg.norm(centered, axis=(-2, -1), keepdims=True))
    values, vectors = jnp.linalg.eigh(centered - shift / matrix.shape[-1])
    return values[..., 1:], vectors[..., 1:]


class ComplexBingham(Distribution):
    """Density ``exp(z* matrix z) / C`` on planar shapes, where ``z`` is the preshape as ``k`` complex numbers.

    ``matrix`` is Hermitian and ``(k, k)``; only its action on centered configurations counts.

    >>> ComplexBingham(jnp.diag(jnp.arange(5.0))).sample(jax.random.key(0), (3,)).shape
    (3, 5, 2)
    """

    arg_constraints: ClassVar = {"matrix": hermitian}  # type: ignore[misc]
    support = preshape

    def __init__(self, matrix: Complex[ArrayLike, "*batch k k"], *, validate_args: bool | None = None) -> None:
        self.matrix = jnp.asarray(matrix, dtype=complex)
        shape = self.matrix.shape
        if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] < 3:
            raise ValueError(f"matrix must be (k, k) with k >= 3, not of shape {shape}.")
        super().__init__(shape[:-2], (shape[-1], 2), validate_args=validate_args)

    @validate_sample
    def log_prob(self, value: Float[ArrayLike, "*sample k 2"]) -> Float[Array, "*sample"]:
        z, (values, _) = _to_complex_preshape(value), compute_centered_spectrum(self.matrix)
        form = jnp.einsum("...i,...ij,...j->...", z.conj(), self.matrix, z, precision="highest").real
        return form - values[..., -1] - bingham_log_normalizer(values[..., -1:] - values)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*sample k 2"]:
        modulus_key, phase_key = jax.random.split(key)
        values, vectors = compute_centered_spectrum(self.matrix)
        gaps = values[..., -1:] - values[..., :-1]
        minor = _sample_minor_moduli(modulus_key, jnp.broadcast_to(gaps, sample_shape + gaps.shape))
        moduli = jnp.concatenate([minor, 1 - minor.sum(axis=-1, keepdims=True)], axis=-1)
        coordinates = jnp.sqrt(moduli) * _sample_phases(phase_key, moduli.shape)
        return _as_real(jnp.einsum("...ij,...j->...i", vectors, coordinates, precision="highest"))
