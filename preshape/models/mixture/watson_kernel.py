"""The complex Watson kernel on planar shapes."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float
from scipy.special import gammainccinv

from preshape.models.distributions.directional import (
    ComplexBingham,
    ComplexWatson,
    as_complex,
    compute_centered_spectrum,
    squared_modulus,
)
from preshape.models.distributions.normalizers import bingham_log_normalizer, complex_watson_log_normalizer
from preshape.models.mixture.kernel import MixtureKernel, Scalar
from preshape.runtime.precision import use_highest_precision

_TOLERANCE = 1e-10  # absolute error allowed in the leading-residue approximation
_MAX_POWER_STEPS = 30
_SECULAR_STEPS = 8


def _compute_min_gap(p: int) -> float:
    """The eigenvalue gap above which the leading residue equals the Bingham normalizer to within the tolerance."""
    return float(gammainccinv(p, _TOLERANCE))


def _compute_outer(z: Complex[Array, " k"]) -> Complex[Array, "k k"]:
    return z[:, None] * z.conj()


def _compute_log_normalizer(matrix: Complex[Array, "k k"]) -> Scalar:
    values, _ = compute_centered_spectrum(matrix)
    return values[-1] + bingham_log_normalizer(values[-1] - values)


@use_highest_precision()
def _compute_log_normalizer_fast(matrix: Complex[Array, "k k"]) -> Scalar:
    """`_compute_log_normalizer` of a centred, positive semi-definite matrix.

    One eigenvalue dominates a concentrated cluster's matrix. Power iteration and a Cholesky factorization then replace
    the eigendecomposition.
    """
    k, diagonal = len(matrix), jnp.diagonal(matrix).real
    tolerance = _TOLERANCE * _compute_min_gap(k - 2) + (8 * jnp.finfo(diagonal.dtype).eps * diagonal.sum()) ** 2

    def iterate(carry: tuple) -> tuple:
        steps, vector, _, _ = carry
        product = matrix @ vector
        value = (vector.conj() * product).real.sum()
        residual = squared_modulus(product - value * vector).sum()
        return steps + 1, product * jax.lax.rsqrt(value**2 + residual), value, residual

    start = jnp.array(0), (jnp.arange(k) == diagonal.argmax()).astype(matrix.dtype), jnp.zeros(()), tolerance + 1
    _, vector, largest, residual = jax.lax.while_loop(
        lambda carry: (carry[3] > tolerance) & (carry[0] < _MAX_POWER_STEPS), iterate, start
    )
    second_largest = jnp.sqrt(jnp.maximum(squared_modulus(matrix).sum() - largest**2, 0))  # an upper bound

    def compute_leading_residue() -> Scalar:
        # Its eigenvalues are gap / largest, and one along both the leading and the constant vector.
        factor = jnp.linalg.cholesky(jnp.eye(k) - matrix / largest + _compute_outer(vector), symmetrize_input=False)
        return largest + (k - 2) * jnp.log(math.pi / largest) - 2 * jnp.log(jnp.diagonal(factor).real).sum()

    is_concentrated = (residual <= tolerance) & (largest - second_largest > _compute_min_gap(k - 2))
    return jax.lax.cond(is_concentrated, compute_leading_residue, lambda: _compute_log_normalizer(matrix))


def _compute_updated_log_normalizers(
    values: Float[Array, " m"], updates: Float[Array, "points m"]
) -> tuple[Array, Array]:
    """Leading residues after rank-one updates, and whether all of them are accurate normalizers.

    ``values`` are ascending eigenvalues, and ``updates`` are each update's squared moduli along their eigenvectors.
    """
    p, gaps = len(values) - 1, values[-1] - values

    def take_newton_step(_: int, increase: Array) -> Array:  # on the secular equation, as in solve_unit_sum_shift
        terms = updates / (increase + gaps)
        total = terms.sum(axis=-1, keepdims=True)
        return increase + (total - 1) * total / (terms / (increase + gaps)).sum(axis=-1, keepdims=True)

    increase = jax.lax.fori_loop(0, _SECULAR_STEPS, take_newton_step, (updates - gaps).max(axis=-1, keepdims=True))
    terms = updates / (increase + gaps)
    log_derivative = jnp.log(increase + gaps).sum(axis=-1) + jnp.log((terms / (increase + gaps)).sum(axis=-1))
    largest = values[-1] + increase[:, 0]
    # The second eigenvalue is below the old largest (interlacing), and the increases sum to the update's trace.
    second_largest = jnp.minimum(values[-1], values[-2] + updates.sum(axis=-1) - increase[:, 0])
    is_solved = jnp.abs(terms.sum(axis=-1) - 1) < 64 * jnp.finfo(largest.dtype).eps
    is_accurate = jnp.all(is_solved & (largest - second_largest > _compute_min_gap(p)))
    return largest + p * math.log(math.pi) - log_derivative, is_accurate


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WatsonKernel(MixtureKernel):
    """Complex Watson components on ``(k, 2)`` preshapes, with atoms from ``ComplexWatson(loc, concentration)``."""

    loc: Float[Array, "k 2"]
    concentration: Scalar | float

    @property
    def dimension(self) -> int:
        return 2 * (len(self.loc) - 2)

    def component(self, atom: Array, kappa: Scalar) -> ComplexWatson:
        return ComplexWatson(atom, kappa, validate_args=False)

    def statistic(self, point: Float[Array, "k 2"]) -> Complex[Array, "k k"]:
        return _compute_outer(as_complex(point))

    def atom_posterior(self, total: Array, count: Scalar, kappa: Scalar) -> ComplexBingham:
        return ComplexBingham(self._compute_matrix(total, kappa), validate_args=False)

    def _compute_matrix(self, total: Array, kappa: Scalar) -> Complex[Array, "k k"]:
        return self.concentration * self.statistic(self.loc) + kappa * total

    def _compute_log_c(self, kappa: Scalar | float) -> Scalar:
        return complex_watson_log_normalizer(self.dimension // 2, kappa) + kappa

    def log_evidence(self, total: Array, count: Scalar, kappa: Scalar) -> Scalar:
        joint = _compute_log_normalizer_fast(self._compute_matrix(total, kappa))
        return joint - self._compute_log_c(self.concentration) - count * self._compute_log_c(kappa)

    @use_highest_precision()
    def log_predictive(self, total: Array, count: Scalar, points: Array, kappa: Scalar) -> Float[Array, " points"]:
        matrix, z = self._compute_matrix(total, kappa), as_complex(points)
        values, vectors = compute_centered_spectrum(matrix)
        residues, is_accurate = _compute_updated_log_normalizers(values, kappa * squared_modulus(z @ vectors.conj()))
        compute_exact = partial(jax.lax.map, lambda z: _compute_log_normalizer(matrix + kappa * _compute_outer(z)))
        joined = jax.lax.cond(is_accurate, lambda _: residues, compute_exact, z)
        return joined - values[-1] - bingham_log_normalizer(values[-1] - values) - self._compute_log_c(kappa)

    def sketch(self, point: Float[Array, "k 2"]) -> Float[Array, " 2k"]:
        """The preshape aligned to ``loc``, so that a cluster's sum is nearly proportional to its mean shape."""
        z = as_complex(point)
        aligned = z * jnp.exp(-1j * jnp.angle((as_complex(self.loc).conj() * z).sum()))
        return jnp.concatenate([aligned.real, aligned.imag])

    @use_highest_precision()
    def guide(self, sketches: Array, counts: Array, sketch: Array, kappa: Scalar) -> Float[Array, " slots"]:
        """A Watson density, widened by the atom's uncertainty and normalized by a saddle-point approximation."""
        p, k = self.dimension // 2, len(self.loc)
        centers = sketches + self.concentration / kappa * self.loc.T.ravel()
        perpendicular = jnp.concatenate([-sketch[k:], sketch[:k]])
        squared_length = (centers**2).sum(axis=-1) + jnp.finfo(centers.dtype).tiny
        squared_cosine = ((centers @ sketch) ** 2 + (centers @ perpendicular) ** 2) / squared_length
        predictive_kappa = kappa / (1 + jax.lax.rsqrt(squared_length))
        excess = predictive_kappa - p - 1
        gap = (predictive_kappa + p + 1 + jnp.sqrt(excess**2 + 4 * predictive_kappa)) / 2
        saddle = gap - predictive_kappa
        log_normalizer = saddle - p * jnp.log(gap) - jnp.log(1 + p * (saddle / gap) ** 2) / 2
        return predictive_kappa * (squared_cosine - 1) - log_normalizer
