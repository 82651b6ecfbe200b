"""Priors on a mixture's precision ``kappa``; some depend on the sample size, to make the posterior consistent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike
from numpyro.distributions import Delta, Distribution, Gamma, constraints

from preshape.models.distributions.normalizers import vmf_log_normalizer


class KappaPrior(ABC):
    """A subclass is a frozen dataclass of numbers, registered with ``jax.tree_util.register_dataclass``."""

    @abstractmethod
    def law(self, n: ArrayLike, dimension: Any) -> Distribution:
        """The prior for ``n`` points on a space of this real ``dimension``."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class FixedKappa(KappaPrior):
    """A known ``kappa``."""

    value: float

    def law(self, n: ArrayLike, dimension: Any) -> Distribution:
        return Delta(self.value, validate_args=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GammaPrior(KappaPrior):
    """``kappa^(shape - 1) exp(-rate kappa)``, which gives weak consistency."""

    shape: float
    rate: float

    def law(self, n: ArrayLike, dimension: Any) -> Distribution:
        return Gamma(self.shape, self.rate, validate_args=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SampleSizeGammaPrior(KappaPrior):
    """A Gamma prior of rate ``rate * n / log(n)``, which gives strong consistency."""

    shape: float
    rate: float

    def law(self, n: ArrayLike, dimension: Any) -> Distribution:
        return Gamma(self.shape, self.rate * n / jnp.log(jnp.maximum(n, 2)), validate_args=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WeibullPrior(KappaPrior):
    """``kappa^(power - 1) exp(-(kappa / scale)^shape)``, which gives strong consistency if ``shape`` is large.

    ``power = shape`` is the usual Weibull distribution, which concentrates at ``scale`` for such shapes. The default
    is nearly uniform on ``(0, scale)``.
    """

    shape: float
    scale: float
    power: float = 1.0

    def law(self, n: ArrayLike, dimension: Any) -> Distribution:
        return _GeneralizedGamma(self)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ConjugatePrior(KappaPrior):
    """``c(kappa)^n kappa^(shape + n d / 2 - 1) exp(-kappa (n + rate))``, for the von Mises-Fisher kernel only.

    It cancels the kernel's normalizer ``c``, so ``kappa`` is Gamma given the atoms. Its own normalizer is unknown:
    the distribution has an unnormalized density and no sampler.
    """

    shape: float
    rate: float

    def law(self, n: ArrayLike, dimension: Any) -> Distribution:
        return _TiltedGamma(Gamma(self.shape, self.rate, validate_args=False), n, dimension)


class _GeneralizedGamma(Distribution):
    support = constraints.positive
    pytree_data_fields = ("prior",)

    def __init__(self, prior: WeibullPrior) -> None:
        self.prior = prior
        super().__init__(validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        shape, scale, power = self.prior.shape, self.prior.scale, self.prior.power
        relative = value / scale
        return (power - 1) * jnp.log(relative) - relative**shape + jnp.log(shape / scale) - gammaln(power / shape)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        log_gamma = jax.random.loggamma(key, self.prior.power / self.prior.shape, sample_shape)
        return self.prior.scale * jnp.exp(log_gamma / self.prior.shape)


class _TiltedGamma(Distribution):
    support = constraints.positive
    pytree_data_fields = ("gamma", "n")
    pytree_aux_fields = ("d",)

    def __init__(self, gamma: Gamma, n: ArrayLike, d: int) -> None:
        self.gamma, self.n, self.d = gamma, n, d
        super().__init__(validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.gamma.log_prob(value) + self.n * (vmf_log_normalizer(self.d, value) + self.d / 2 * jnp.log(value))
