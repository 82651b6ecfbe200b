"""The von Mises-Fisher kernel on spheres."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from preshape.models.distributions.directional import VonMisesFisher
from preshape.models.distributions.normalizers import vmf_log_normalizer
from preshape.models.mixture.kernel import MixtureKernel, Scalar


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class VonMisesFisherKernel(MixtureKernel):
    """Von Mises-Fisher components on unit vectors, with atoms from ``VonMisesFisher(loc, concentration)``."""

    loc: Float[Array, " ambient"]
    concentration: Scalar | float

    @property
    def dimension(self) -> int:
        return len(self.loc) - 1

    def component(self, atom: Array, kappa: Scalar) -> VonMisesFisher:
        return VonMisesFisher(atom, kappa, validate_args=False)

    def statistic(self, point: Float[Array, " ambient"]) -> Float[Array, " ambient"]:
        return jnp.asarray(point)

    def _compute_resultant(self, total: Array, kappa: Scalar) -> Array:
        return self.concentration * self.loc + kappa * total

    def atom_posterior(self, total: Array, count: Scalar, kappa: Scalar) -> VonMisesFisher:
        resultant = self._compute_resultant(total, kappa)
        length = jnp.linalg.norm(resultant)
        return VonMisesFisher(jnp.where(length > 0, resultant / length, self.loc), length, validate_args=False)

    def _compute_log_normalizer(self, lengths: Array) -> Array:
        return vmf_log_normalizer(self.dimension, lengths) + lengths

    def log_evidence(self, total: Array, count: Scalar, kappa: Scalar) -> Scalar:
        lengths = jnp.stack([jnp.linalg.norm(self._compute_resultant(total, kappa)), self.concentration, kappa])
        joint, base, single = self._compute_log_normalizer(lengths)
        return joint - base - count * single

    def log_predictive(self, total: Array, count: Scalar, points: Array, kappa: Scalar) -> Float[Array, " points"]:
        lengths = jnp.linalg.norm(self._compute_resultant(jnp.vstack([total + points, total]), kappa), axis=-1)
        log_normalizers = self._compute_log_normalizer(jnp.append(lengths, kappa))
        return log_normalizers[:-2] - log_normalizers[-2] - log_normalizers[-1]

    def guide(self, sketches: Array, counts: Array, sketch: Array, kappa: Scalar) -> Float[Array, " slots"]:
        """The ratio of normalizers, by the integral of Amos's bound on a ratio of Bessel functions."""
        half_dimension, resultants = self.dimension / 2, self._compute_resultant(sketches, kappa)
        before, after = (
            jnp.sqrt((half_dimension + 1) ** 2 + (vectors**2).sum(axis=-1))
            for vectors in (resultants, resultants + kappa * sketch)
        )
        return after - before - half_dimension * jnp.log((half_dimension + after) / (half_dimension + before))
