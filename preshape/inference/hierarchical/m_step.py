"""The M-step: sufficient statistics of the draws, and the parameters that maximize the penalized Q function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from preshape.inference.hierarchical.context import Context, State
from preshape.models.distributions.gaussian import inverse_root, invert
from preshape.models.hierarchical.covariance_prior import Shrinkage
from preshape.models.hierarchical.model import Hierarchy, Individuals, Parameters

_SCALE_PRIOR_WEIGHT = 0.5  # in specimens; it matters only in the smallest groups


class Statistics(NamedTuple):
    """Expected sufficient statistics, estimated by averages over draws.

    Attributes:
        counts: Each group's size, without its gross outliers. An empty group is padding, and contributes nothing.
        scatters: Each group's sum of outer products of its members' residuals.
        means: Each group's mean.
        mean_products: The sum over groups of the outer products of their means.
    """

    counts: Float[Array, " groups"]
    scatters: Float[Array, "groups tangent tangent"]
    means: Float[Array, "groups tangent"]
    mean_products: Float[Array, "tangent tangent"]


def compute_statistics(draws: State, context: Context) -> tuple[Statistics, Float[Array, "chains 2"]]:
    """The statistics of ``(chain, draw, ...)`` draws, and two convergence monitors for each chain.

    A scatter is ``n C - 2 G``, with G the gradient of the specimens' log prior in the inverse of C. That is the sum of
    outer products of Gaussian residuals, and the weighted sum for a scale mixture such as Student's t.

    The monitors are the log within-group standard deviation and the specimens' log prior per dimension. A change of
    0.01 in either is a change of about 1% in that standard deviation.
    """
    hierarchy = context.hierarchy
    n_groups, size = hierarchy.precisions.shape[:2]

    def summarize_batch(individuals: Individuals, latents: Array) -> PyTree:
        weights = individuals.present * (1.0 if individuals.influence is None else individuals.influence)

        def compute_log_priors(precisions: Array, log_dets: Array) -> tuple[Array, Array]:
            unpenalized = hierarchy._replace(precisions=precisions, log_dets=log_dets, gains=None, shifts=None)

            def compute_log_prior(
                individual: Individuals, coefficients: Array, shared: Array | None, latent: Array
            ) -> Array:
                model = context.model._replace(hierarchy=unpenalized, shared=shared)
                return model.compute_term("prior", individual, coefficients, latent)

            by_draw = jax.vmap(jax.vmap(compute_log_prior, (None, 0, 0, 0)), (None, 0, 0, 0))
            values = jax.vmap(by_draw, (0, None, None, 0))(individuals, draws.coefficients, draws.shared, latents)
            sums = jnp.tensordot(weights, values, 1)
            return sums.mean(), sums.mean(axis=1)

        gradients, log_priors = jax.grad(compute_log_priors, (0, 1), has_aux=True)(
            hierarchy.precisions, hierarchy.log_dets
        )
        residuals = latents[..., :size] - jnp.moveaxis(individuals.compute_mean(draws.coefficients), 2, 0)
        squares = jnp.tensordot(weights, jnp.sum(residuals**2, axis=-1).mean(axis=-1), 1)
        counts = weights @ jax.nn.one_hot(individuals.group, n_groups, dtype=latents.dtype)
        return counts, gradients, jnp.stack([squares, log_priors], axis=-1)

    counts, (precision_gradients, log_det_gradients), monitors = context.sum_over(
        summarize_batch, jnp.moveaxis(draws.latents, 2, 0)
    )
    scatters = -(precision_gradients + precision_gradients.mT)
    if not context.program.has_default_prior:
        scatters += (counts - 2 * log_det_gradients)[:, None, None] * invert(hierarchy.precisions)[0]
    means = draws.coefficients[:, :, :n_groups] * (counts[:, None] > 0)
    rows, (variances, log_densities) = means.reshape(-1, size), monitors.T / counts.sum()
    statistics = Statistics(counts, scatters, means.mean(axis=(0, 1)), rows.T @ rows / (len(rows) // n_groups))
    return statistics, jnp.stack([jnp.log(variances) / 2, log_densities / size], axis=-1)


def maximize(statistics: Statistics, shrinkage: Shrinkage) -> Parameters:
    """The posterior modes under inverse-Wishart priors; with zero prior weights, the maximum likelihood estimates.

    A few specimens determine a covariance's trace, so each group shrinks to the pooled covariance at its own scale.
    """
    counts, scatters, means, mean_products = statistics

    def shrink(scatter: Array, count: Array, target: Array, weight: Array) -> Array:
        covariance = (scatter + weight * target) / (count + weight)
        jitter = 8 * jnp.finfo(target.dtype).eps * jnp.trace(target)
        return (covariance + covariance.mT) / 2 + jitter * jnp.eye(len(target), dtype=target.dtype)

    n_groups = jnp.sum(counts > 0, dtype=counts.dtype)
    mean = means.sum(axis=0) / n_groups
    between = mean_products - n_groups * jnp.outer(mean, mean)
    pooled = shrink(scatters.sum(axis=0), counts.sum(), shrinkage.within, shrinkage.pooled_weight)
    traces = jnp.trace(scatters, axis1=1, axis2=2)
    scales = (traces * counts.sum() / traces.sum() + _SCALE_PRIOR_WEIGHT) / (counts + _SCALE_PRIOR_WEIGHT)
    targets, weights = scales[:, None, None] * pooled, shrinkage.group_weight + (counts == 0)
    return Parameters(
        mean,
        shrink(between, n_groups, shrinkage.between, shrinkage.population_weight),
        jax.vmap(shrink)(scatters, counts, targets, weights),
    )


def rescale_tails(hierarchy: Hierarchy, statistics: Statistics) -> Hierarchy:
    """``hierarchy`` with the Student-t scale at which the specimens' weights average 1.

    Shrinkage makes in-sample Mahalanobis distances too small. At a scale of 1 every weight would then exceed 1, and
    the intervals would be narrower than the covariances imply.
    """
    if (tails := hierarchy.tails) is None:
        return hierarchy
    shortfall = (
        hierarchy.precisions.shape[-1] - jnp.sum(hierarchy.precisions * statistics.scatters) / statistics.counts.sum()
    )
    return hierarchy._replace(tails=tails._replace(scale=1 + jnp.maximum(shortfall, 0) / tails.degrees_of_freedom))


def apply_smoothness_correction(
    target: Parameters, current: Parameters, hierarchy: Hierarchy, statistics: Statistics
) -> Parameters:
    """A fixed-point update of each C_g under a smoothness penalty, whose normalizer leaves no closed form.

    At the maximum, the model's second moments about the group means equal the covariances in ``target``. Each C_g is
    transformed by the linear map that takes the former to the latter.
    """
    bias = hierarchy.individual(statistics.means, jnp.arange(len(statistics.counts))).loc - statistics.means
    moments = invert(hierarchy.precisions)[0] + bias[:, :, None] * bias[:, None, :]
    transform = jnp.linalg.cholesky(target.group_covariances) @ inverse_root(moments)
    return target._replace(group_covariances=transform @ current.group_covariances @ transform.mT)
