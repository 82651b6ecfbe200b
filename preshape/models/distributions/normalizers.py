"""Log normalizing constants, each minus its density's largest exponent to prevent overflow.

Shape densities are with respect to the Fubini-Study volume, and directional ones to surface measure.
"""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from numpy.polynomial import Polynomial
from scipy.special import gammaln

_DEBYE_ORDER = 30  # from this Bessel order on, the expansion below is good to double precision
_DEBYE_TERMS = 9
_CONTOUR_NODES = 128
_CONTOUR_STEP = 0.15
_NEWTON_STEPS = 12
_LEGENDRE_NODES = 64
_LOG_TAIL_CUTOFF = 40  # quadrature omits angles at which the integrand is below exp(-40) of its maximum


def complex_watson_log_normalizer(p: int, kappa: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    """``log c(kappa) - kappa`` of the complex Watson distribution on shapes of ``p + 2`` landmarks."""
    kappa = jnp.asarray(kappa, dtype=float)
    is_diffuse = kappa < p + 1
    # Each branch receives only values at which it is finite; otherwise the gradient of `where` is NaN.
    low, high = jnp.where(is_diffuse, kappa, 1.0), jnp.where(is_diffuse, p + 1.0, kappa)

    rising = p + np.arange(1, int(9 * math.sqrt(p)) + 31)
    series = jnp.cumprod(low[..., None] / rising, axis=-1).sum(axis=-1)
    diffuse = p * math.log(math.pi) - math.lgamma(p + 1) - low + jnp.log1p(series)

    counts = np.arange(p)
    poisson_cdf = jnp.exp(counts * jnp.log(high)[..., None] - high[..., None] - gammaln(counts + 1)).sum(axis=-1)
    return jnp.where(is_diffuse, diffuse, p * jnp.log(math.pi / high) + jnp.log1p(-poisson_cdf))


@cache
def _compute_debye_coefficients(order: float) -> np.ndarray:
    """The correction to Debye's expansion of ``I_order``, as one polynomial with its highest power first."""
    t = Polynomial([0, 1])
    term = total = Polynomial([1])
    for power in range(1, _DEBYE_TERMS):
        term = t**2 * (1 - t**2) * term.deriv() / 2 + ((1 - 5 * t**2) * term).integ() / 8
        total = total + term / order**power
    return total.coef[::-1]


def vmf_log_normalizer(d: int, kappa: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    """``log c(kappa) - kappa`` of the von Mises-Fisher distribution on the sphere of dimension ``d``."""
    kappa = jnp.asarray(kappa, dtype=float)

    def log_bessel(order: float) -> Array:  # log(I_order(kappa) / kappa**order) - kappa
        radius = jnp.sqrt(order**2 + kappa**2)
        coefficients = jnp.asarray(_compute_debye_coefficients(order), kappa.dtype)
        correction = jnp.polyval(coefficients, order / radius, unroll=32)
        leading = order**2 / (radius + kappa) - order * jnp.log(order + radius)
        return leading + jnp.log(correction / jnp.sqrt(2 * math.pi * radius))

    order = (d - 1) / 2
    steps = max(0, math.ceil(_DEBYE_ORDER - order))
    result = log_bessel(order + steps)
    if steps:  # the recurrence between Bessel orders is stable downwards
        scale = kappa + 2 * (order + steps)
        ratio, product = jnp.exp(result - log_bessel(order + steps + 1)), jnp.ones_like(kappa)
        for step in range(steps, 0, -1):
            ratio = 2 * (order + step) + kappa**2 / ratio
            product *= ratio / scale
        result += jnp.log(product) + steps * jnp.log(scale)
    return (order + 1) * math.log(2 * math.pi) + result


def real_watson_log_normalizer(d: int, kappa: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    """``log c(kappa) - max(kappa, 0)`` of the Watson distribution on the sphere of dimension ``d``, for real ``kappa``.

    ``c(kappa) = area(S^d) M(1/2, (d + 1)/2, kappa)``, where M is Kummer's function, whose series loses all accuracy
    at large ``|kappa|``. This applies Gauss-Legendre quadrature to the angle from the mode, over the interval that
    holds the mass: the mode is the axis for ``kappa > 0`` and the equator otherwise.
    """
    kappa = jnp.asarray(kappa, dtype=float)[..., None]
    is_bipolar, power = kappa > 0, d - 1
    magnitude = jnp.where(is_bipolar, kappa, -kappa)

    # In s = sin(angle) the log integrand is concave on [0, 1], so a parabola at its maximum bounds it from above.
    constant = jax.lax.stop_gradient(magnitude) + 1e-6
    peak = jnp.where(is_bipolar, jnp.minimum(jnp.sqrt(power / (2 * constant)), 1), 0)
    slope = jnp.where(is_bipolar, jnp.maximum(power - 2 * constant, 0), 0)
    half_width = 2 * _LOG_TAIL_CUTOFF / (slope + jnp.sqrt(slope**2 + 2 * _LOG_TAIL_CUTOFF * (2 * constant + power)))
    low, high = (jnp.arcsin(jnp.clip(peak + sign * half_width, 0, 1)) for sign in (-1, 1))

    nodes, weights = (jnp.asarray(x, kappa.dtype) for x in np.polynomial.legendre.leggauss(_LEGENDRE_NODES))
    angles = low + (high - low) * (nodes + 1) / 2
    log_jacobian = power * jnp.log(jnp.where(is_bipolar, jnp.sin(angles), jnp.cos(angles)))
    terms = jnp.log(weights * (high - low)) + log_jacobian - magnitude * jnp.sin(angles) ** 2
    return math.log(2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2) + jax.nn.logsumexp(terms, axis=-1)


def solve_unit_sum_shift(gaps: Float[Array, "*batch m"]) -> Float[Array, "*batch"]:
    """The least ``b >= 0`` at which ``sum(1 / (b + gaps)) <= 1``."""

    def newton_step(_: int, shift: Array) -> Array:
        # The sum's reciprocal is concave, so the iterates rise to the root without passing it.
        weights = 1 / (shift[..., None] + gaps)
        total = weights.sum(axis=-1)
        return shift + jnp.maximum(total - 1, 0) * total / (weights**2).sum(axis=-1)

    return jax.lax.fori_loop(0, _NEWTON_STEPS, newton_step, jnp.maximum(1 - gaps.min(axis=-1), 0))


def bingham_log_normalizer(gaps: Float[Array, "*batch m"]) -> Float[Array, "*batch"]:
    """``log C(A) - max(eigenvalues)`` of the complex Bingham; ``gaps = max(eigenvalues) - eigenvalues``.

    The textbook sum divides by differences of eigenvalues, which are often tied. This integrates
    ``exp(t) / det(t - A)`` along a parabola through its saddle point instead, which is stable at ties.
    """
    shift = solve_unit_sum_shift(jax.lax.stop_gradient(gaps))  # the integral does not depend on its path
    weights = 1 / (shift[..., None] + gaps)
    curvature = jax.lax.stop_gradient((weights**2).sum(axis=-1, keepdims=True))
    step, bend = _CONTOUR_STEP / jnp.sqrt(curvature), curvature / 6
    height = (jnp.arange(_CONTOUR_NODES) + 0.5) * step
    path = 1j * height - bend * height**2
    log_determinant = jnp.log(1 + path[..., None] * weights[..., None, :]).sum(axis=-1)
    integral = (step * ((1 + 2j * bend * height) * jnp.exp(path - log_determinant)).real).sum(axis=-1)
    return (gaps.shape[-1] - 2) * math.log(math.pi) + shift + jnp.log(weights).sum(axis=-1) + jnp.log(integral)
