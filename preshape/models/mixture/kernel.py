"""The interface between a Dirichlet-process mixture and its sample space."""

from abc import ABC, abstractmethod

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Inexact
from numpyro.distributions import Distribution

Scalar = Float[Array, ""]


class MixtureKernel(ABC):
    """A kernel ``K(x; atom, kappa)`` together with a conjugate base measure for its atoms.

    A subclass is a frozen dataclass of arrays, registered with ``jax.tree_util.register_dataclass``. The abstract
    members suffice for every sampler and estimator; overriding the others affects only speed.
    """

    @property
    @abstractmethod
    def dimension(self) -> int | Array:
        """The real dimension of the space."""

    @abstractmethod
    def component(self, atom: Array, kappa: Scalar) -> Distribution:
        """The distribution ``K(x; atom, kappa)``; leading axes of ``atom`` are batch axes."""

    @abstractmethod
    def statistic(self, point: Array) -> Inexact[Array, "..."]:
        """One point's sufficient statistic; a cluster is summarized by their sum ``total`` and its size ``count``."""

    @abstractmethod
    def atom_posterior(self, total: Array, count: Scalar, kappa: Scalar) -> Distribution:
        """The posterior of a cluster's atom, which for an empty cluster is the base measure."""

    @abstractmethod
    def log_evidence(self, total: Array, count: Scalar, kappa: Scalar) -> Scalar:
        """A cluster's log marginal likelihood, ``log ∫ prod_i K(x_i; atom, kappa) P0(d atom)``."""

    def log_predictive(self, total: Array, count: Scalar, points: Array, kappa: Scalar) -> Float[Array, " points"]:
        """The log density of each of ``points`` as the cluster's next member."""
        joined = jax.vmap(lambda point: self.log_evidence(total + self.statistic(point), count + 1, kappa))(points)
        return joined - self.log_evidence(total, count, kappa)

    def sketch(self, point: Array) -> Inexact[Array, "..."]:
        """A low-dimensional additive statistic of one point, from which ``guide`` computes proposals."""
        return self.statistic(point)

    def guide(
        self, sketches: Array, counts: Float[Array, " slots"], sketch: Array, kappa: Scalar
    ) -> Float[Array, " slots"]:
        """Each cluster's approximate ``log_predictive`` at one point, up to a constant, from summed sketches.

        It defines Metropolis-Hastings proposals, so its error lowers the acceptance rate and causes no bias.
        """
        evidence = jax.vmap(self.log_evidence, (0, 0, None))
        return evidence(sketches + sketch, counts + 1, kappa) - evidence(sketches, counts, kappa)

    def base_measure(self, point: Array) -> Distribution:
        """The prior ``P0`` of an atom; ``point`` is any point of the space."""
        return self.atom_posterior(jnp.zeros_like(self.statistic(point)), jnp.zeros(()), jnp.ones(()))
