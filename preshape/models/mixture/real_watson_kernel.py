"""The real Watson kernel on axes: unit vectors whose sign has no meaning."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from preshape.models.distributions.bingham import Bingham, compute_real_bingham_log_normalizer
from preshape.models.distributions.directional import Watson
from preshape.models.mixture.kernel import MixtureKernel, Scalar
from preshape.runtime.precision import use_highest_precision

_BATCH_SIZE = 256  # bounds the memory of the normalizer's quadrature


def _compute_log_normalizer(eigenvalues: Float[Array, "*batch m"]) -> Float[Array, "*batch"]:
    """The Bingham log normalizer, from ascending ``eigenvalues``."""
    return eigenvalues[..., -1] + compute_real_bingham_log_normalizer(eigenvalues[..., -1:] - eigenvalues)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RealWatsonKernel(MixtureKernel):
    """Components proportional to ``exp(kappa (x' atom)^2)``, with atoms from ``Watson(loc, concentration)``.

    The base measure is the Bingham distribution of ``concentration loc loc'``, and an atom's posterior that of
    ``concentration loc loc' + kappa sum_i x_i x_i'``.
    """

    loc: Float[Array, " m"]
    concentration: Scalar | float

    @property
    def dimension(self) -> int:
        return len(self.loc) - 1

    def component(self, atom: Array, kappa: Scalar) -> Watson:
        return Watson(atom, kappa, validate_args=False)

    def statistic(self, point: Float[Array, " m"]) -> Float[Array, "m m"]:
        return jnp.outer(point, point)

    def _compute_matrix(self, total: Array, kappa: Scalar) -> Float[Array, "*batch m m"]:
        return self.concentration * self.statistic(self.loc) + kappa * total

    def _compute_spectrum(self, concentration: Scalar | float) -> Float[Array, " m"]:
        return jnp.append(jnp.zeros(self.dimension), concentration)

    def atom_posterior(self, total: Array, count: Scalar, kappa: Scalar) -> Bingham:
        return Bingham(self._compute_matrix(total, kappa), validate_args=False)

    def log_evidence(self, total: Array, count: Scalar, kappa: Scalar) -> Scalar:
        eigenvalues = jnp.linalg.eigvalsh(self._compute_matrix(total, kappa))
        spectra = jnp.stack([eigenvalues, self._compute_spectrum(self.concentration), self._compute_spectrum(kappa)])
        joint, base, single = _compute_log_normalizer(spectra)
        return joint - base - count * single

    def log_predictive(self, total: Array, count: Scalar, points: Array, kappa: Scalar) -> Float[Array, " points"]:
        matrix = self._compute_matrix(total, kappa)
        updated = jax.lax.map(lambda point: jnp.linalg.eigvalsh(matrix + kappa * self.statistic(point)), points)
        spectra = jnp.vstack([updated, jnp.linalg.eigvalsh(matrix), self._compute_spectrum(kappa)])
        log_normalizers = jax.lax.map(_compute_log_normalizer, spectra, batch_size=_BATCH_SIZE)
        return log_normalizers[:-2] - log_normalizers[-2] - log_normalizers[-1]

    @use_highest_precision()
    def guide(self, sketches: Array, counts: Array, sketch: Array, kappa: Scalar) -> Float[Array, " slots"]:
        """A Watson density, widened by the atom's uncertainty and normalized by a saddle-point approximation.

        The square of a cluster's matrix, scaled to unit trace, approximates the projection on its leading eigenvector.
        """
        matrices, d = self._compute_matrix(sketches, kappa), self.dimension
        squared_norms = (matrices**2).sum(axis=(-2, -1)) + jnp.finfo(matrices.dtype).tiny
        squared_cosines = ((matrices @ sketch) * matrices).sum(axis=(-2, -1)) / squared_norms
        predictive_kappa = kappa / (1 + kappa * jax.lax.rsqrt(squared_norms))
        excess = predictive_kappa - (d + 1) / 2
        gap = (predictive_kappa + (d + 1) / 2 + jnp.sqrt(excess**2 + 2 * predictive_kappa)) / 2
        saddle = gap / (2 * gap - d)
        log_normalizer = saddle - (d * jnp.log(gap) + jnp.log(1 / saddle + d * saddle / gap**2)) / 2
        return predictive_kappa * (squared_cosines - 1) - log_normalizer
