"""The Gaussian kernel on whitened tangent coordinates."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, Normal

from preshape.models.mixture.kernel import MixtureKernel, Scalar


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GaussianKernel(MixtureKernel):
    """Components ``N(atom, I / kappa)``, with atoms from ``N(0, diag(variances))``.

    Coordinates in which a shared covariance is the identity make this the general shared-covariance mixture. An axis
    whose variance is zero is padding: points are zero along it and no density includes it, so data of
    similar dimensions share one compilation.
    """

    variances: Float[Array, " axes"]

    @property
    def dimension(self) -> Array:
        return jnp.count_nonzero(self.variances)

    def _build_normal(self, mean: Array, variance: Array) -> Distribution:
        is_active = self.variances > 0
        scale = jnp.sqrt(jnp.where(is_active, variance, 1))
        return Normal(mean, scale, validate_args=False).mask(is_active).to_event(1)

    def component(self, atom: Array, kappa: Scalar) -> Distribution:
        return self._build_normal(atom, 1 / kappa)

    def statistic(self, point: Float[Array, " axes"]) -> Float[Array, " axes+1"]:
        return jnp.append(point, (point**2).sum())

    def _compute_atom_moments(self, sums: Array, counts: Array, kappa: Scalar) -> tuple[Array, Array]:
        variance = self.variances / (1 + kappa * counts[..., None] * self.variances)
        return kappa * variance * sums, variance

    def atom_posterior(self, total: Array, count: Scalar, kappa: Scalar) -> Distribution:
        return self._build_normal(*self._compute_atom_moments(total[:-1], count, kappa))

    def log_evidence(self, total: Array, count: Scalar, kappa: Scalar) -> Scalar:
        mean, _ = self._compute_atom_moments(total[:-1], count, kappa)
        log_normalizer = count * self.dimension * jnp.log(kappa / (2 * math.pi))
        quadratic = kappa * (total[-1] - (mean * total[:-1]).sum())
        return (log_normalizer - quadratic - jnp.log1p(kappa * count * self.variances).sum()) / 2

    def log_predictive(self, total: Array, count: Scalar, points: Array, kappa: Scalar) -> Float[Array, " points"]:
        mean, variance = self._compute_atom_moments(total[:-1], count, kappa)
        return self._build_normal(mean, variance + 1 / kappa).log_prob(points)

    def sketch(self, point: Float[Array, " axes"]) -> Float[Array, " axes"]:
        return jnp.asarray(point)

    def guide(self, sketches: Array, counts: Array, sketch: Array, kappa: Scalar) -> Float[Array, " slots"]:
        """The predictive density, with one logarithm per cluster where ``log_predictive`` takes one per axis."""
        mean, variance = self._compute_atom_moments(sketches, counts, kappa)
        shrinkage = 1 / (1 + kappa * variance)
        determinant = jnp.maximum(shrinkage.prod(axis=-1), jnp.finfo(shrinkage.dtype).tiny)
        return (jnp.log(determinant) - kappa * (shrinkage * (sketch - mean) ** 2).sum(axis=-1)) / 2
