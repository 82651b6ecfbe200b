"""Shrinkage priors for covariances whose dimension exceeds the number of specimens."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from preshape.manifolds.chart import Chart
from preshape.manifolds.topology import Topology
from preshape.models.distributions.gaussian import inverse_root, invert
from preshape.runtime.precision import use_highest_precision

Covariance = Float[Array, "tangent tangent"]

LENGTH_SCALES = (1.2, 0.6, 0.3, 0.15, 0.075)  # in radii
_MIN_RANDOM_VARIANCE = 0.01  # relative to the residual covariance
_SCORING_STEPS = 30
_WEIGHT_GRID = np.geomspace(1, 1000, 40)


class Shrinkage(NamedTuple):
    """The priors of the M-step: the shrinkage target of each covariance and its weight in pseudo-observations.

    Attributes:
        within: The target of the covariance pooled over groups.
        between: The target of the population covariance.
        smooth: The smooth part of ``within``, unweighted.
        pooled_weight: The weight of ``within`` in the pooled covariance.
        group_weight: The weight of the pooled covariance in each group's.
        population_weight: The weight of ``between`` in the population covariance.
    """

    within: Covariance
    between: Covariance
    smooth: Covariance
    pooled_weight: Float[Array, ""]
    group_weight: Float[Array, ""]
    population_weight: Float[Array, ""]


@dataclass(frozen=True)
class CovariancePrior:
    """The default priors. Change the weights, or subclass and replace `components` or `shrinkage`.

    With the last three at zero, EM is plain maximum likelihood, which needs more specimens and groups than dimensions.

    Attributes:
        smooth_weight: How many specimens the smooth covariance counts for, beside the initial shapes; and how
            many levels the common structure counts for in a random effect's covariance.
        start_share: How much those two together count in the pooled covariance; at 1, as much as the draws do.
        group_weight: How many specimens the pooled covariance counts for in each group's.
        population_weight: How many groups the overall covariance counts for in the population's.
    """

    smooth_weight: float = 8.0
    start_share: float = 1.0
    group_weight: float = 50.0
    population_weight: float = 20.0

    @use_highest_precision()
    def components(self, chart: Chart, topology: Topology) -> Float[Array, "components tangent tangent"]:
        """Gaussian processes along the shape at several length scales, and white noise."""
        n_points, dims = chart.pole.shape
        separations = topology.separations(chart.pole * n_points**0.5)
        kernels = jnp.exp(-0.5 * (separations / np.array(LENGTH_SCALES, separations.dtype)[:, None, None]) ** 2)
        modes = chart.basis.reshape(n_points, dims, -1)
        smooth = jnp.einsum("sdi,cst,tdj->cij", modes, kernels, modes)
        return jnp.concatenate([smooth, jnp.eye(modes.shape[-1], dtype=modes.dtype)[None]])

    def shrinkage(
        self,
        chart: Chart,
        topology: Topology,
        within: Covariance,
        total: Covariance,
        within_degrees: Array,
        total_degrees: Array,
        floor: Array,
    ) -> Shrinkage:
        """Priors scaled to the initial shapes: their own covariance, of low rank, plus a smooth part.

        The likelihood is almost invariant to tangential sliding, so the first part preserves the correspondence.

        Args:
            within: The initial shapes' covariance about their group means.
            total: Their covariance about the overall mean.
            floor: The minimum variance in any direction.
        """
        components = self.components(chart, topology)

        def compute_target(observed: Covariance, df: Array) -> tuple[Covariance, Covariance]:
            fraction, smooth = (
                df / (df + self.smooth_weight + 1e-6),
                fit_covariance_mixture(components, observed, floor),
            )
            return fraction * observed + (1 - fraction) * smooth, smooth

        dfs = jnp.stack([within_degrees, total_degrees])
        targets, smooth = jax.vmap(compute_target)(jnp.stack([within, total]), dfs)
        weights = self.start_share * (within_degrees + self.smooth_weight), self.group_weight, self.population_weight
        return Shrinkage(targets[0], targets[1], smooth[0], *(jnp.asarray(weight, within.dtype) for weight in weights))

    @use_highest_precision()
    def shrink_random_covariances(
        self, estimates: Float[Array, "effects n n"], degrees_of_freedom: Float[Array, " effects"], within: Covariance
    ) -> Float[Array, "effects n n"]:
        """Positive-definite covariances of the random effects, from unbiased ``estimates``.

        Each keeps its trace, and is shrunk towards the structure of the residual covariance ``within``.
        """
        traces = jnp.maximum(jnp.trace(estimates, axis1=1, axis2=2), 0)[:, None, None]
        fractions = (degrees_of_freedom / (degrees_of_freedom + self.smooth_weight + 1e-6))[:, None, None]
        shrunk = fractions * estimates + (1 - fractions) * traces * within / jnp.trace(within)
        values, vectors = jnp.linalg.eigh(shrunk)
        return vectors * jnp.maximum(values, 0)[:, None] @ vectors.mT + _MIN_RANDOM_VARIANCE * within


@dataclass(frozen=True)
class ImputationPrior(CovariancePrior):
    """The default when landmarks are missing: the pooled covariance shrinks to the smooth one alone.

    A prior built from the initial shapes would fix each missing landmark at its initial imputation. The weight
    maximizes the marginal likelihood, since a small weight overfits the dependence between landmarks.
    """

    @use_highest_precision()
    def shrinkage(
        self,
        chart: Chart,
        topology: Topology,
        within: Covariance,
        total: Covariance,
        within_degrees: Array,
        total_degrees: Array,
        floor: Array,
    ) -> Shrinkage:
        default = super().shrinkage(chart, topology, within, total, within_degrees, total_degrees, floor)
        root, weights = inverse_root(default.smooth), jnp.asarray(_WEIGHT_GRID, within.dtype)[:, None]
        scatter = within_degrees * jnp.maximum(jnp.linalg.eigvalsh(root @ within @ root.T), 0)

        def log_normalizer(df: Array, scales: Array) -> Array:
            return jnp.sum(gammaln((df - jnp.arange(len(within))) / 2) - df / 2 * jnp.log(scales), axis=1)

        wishart = weights + len(within) + 1  # the degrees of the inverse Wishart whose mean is the smooth covariance
        evidence = log_normalizer(wishart + within_degrees, weights + scatter) - log_normalizer(wishart, weights)
        return default._replace(within=default.smooth, pooled_weight=weights[evidence.argmax(), 0])


@use_highest_precision()
def fit_covariance_mixture(components: Float[Array, "_ n n"], observed: Covariance, floor: Array) -> Covariance:
    """The positive mixture of ``components``, plus ``floor``, under which ``observed`` is most likely."""
    noise = floor * jnp.eye(len(observed), dtype=observed.dtype)

    def mixture(coefficients: Array) -> Covariance:
        return jnp.tensordot(coefficients, components, 1) + noise

    def update(step: int, coefficients: Array) -> Array:
        precision = invert(mixture(coefficients))[0]
        observed_traces = jnp.sum(components * (precision @ observed @ precision), axis=(1, 2))
        return coefficients * (jnp.maximum(observed_traces, 0) / jnp.sum(components * precision, axis=(1, 2))) ** 0.75

    start = (jnp.trace(observed) + floor) / jnp.trace(components, axis1=1, axis2=2) / len(components)
    return mixture(jax.lax.fori_loop(0, _SCORING_STEPS, update, start))
