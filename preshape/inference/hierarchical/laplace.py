"""Laplace approximations of one specimen's posterior: initial values, mass matrices and importance proposals."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import block_diag
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from preshape.inference.kendall_hmc import DenseMetric, LogDensity
from preshape.models.distributions.gaussian import inverse_root, log_diagonal
from preshape.models.hierarchical.model import POSE_SCALE, Coefficients, Hierarchy, Individuals, Latent, apply_pose
from preshape.models.hierarchical.program import Model, count_values

Matrix = Float[Array, "latent latent"]

_NEWTON_STEPS = 10
_MIN_PRECISION = 0.1  # of an unconstrained site
_RELATIVE_JITTER = 1e-6  # curvatures are float32


def compute_curvature(model: Model, individual: Individuals, latent: Latent) -> Matrix:
    """The likelihood's Gauss-Newton matrix in shape and pose, and its absolute Hessian in any other local sites."""
    chart, size = model.hierarchy.chart, model.hierarchy.chart.basis.shape[1]
    head, tail = jnp.split(latent, [count_values(model.program.local_sites[:2])])
    points, jvp = jax.linearize(lambda x: apply_pose(chart, x[:size], x[size:], individual.frame), head)
    curvature = model.likelihood.curvature(
        points, individual.observed, jax.vmap(jvp)(jnp.eye(len(head), dtype=head.dtype))
    )
    if len(tail):
        log_likelihood = partial(model.compute_term, "data", individual, model.hierarchy.row_means)
        curvature = block_diag(
            curvature, compute_absolute_value(jax.hessian(lambda x: log_likelihood(jnp.append(head, x)))(tail))
        )
    return curvature.astype(np.float32)


def compute_absolute_value(matrix: Matrix) -> Matrix:
    """A symmetric matrix with its eigenvalues replaced by their absolute values."""
    values, vectors = jnp.linalg.eigh(matrix)
    return vectors * jnp.abs(values) @ vectors.T


def compute_weight(hierarchy: Hierarchy, individual: Individuals, coefficients: Coefficients, latent: Latent) -> Array:
    """The posterior mean of the specimen's Student-t weight in the default model."""
    prior = hierarchy.individual(individual.compute_mean(coefficients), individual.group)
    return prior.compute_weights(latent[: coefficients.shape[-1]])


def compute_prior_precision(
    model: Model, individual: Individuals, coefficients: Coefficients, latent: Latent, weight: ArrayLike = 1
) -> Matrix:
    """A positive-definite approximation of minus the Hessian of a specimen's log prior at ``latent``.

    In the default model it is the precision of the Gaussian with the Student-t ``weight``.
    """
    if model.program.has_default_prior:
        precision = weight * model.hierarchy.precisions[individual.group]
        return block_diag(precision, jnp.eye(len(latent) - len(precision), dtype=precision.dtype) / POSE_SCALE**2)
    precision = -jax.hessian(model.compute_term, 3)("prior", individual, coefficients, latent)
    # Scaling to a unit diagonal keeps an eigenvalue's change of sign from mixing sites of very different scales.
    scales = jnp.sqrt(jnp.abs(jnp.diag(precision)) + _MIN_PRECISION)
    scales = jnp.outer(scales, scales)
    return compute_absolute_value(precision / scales) * scales + _MIN_PRECISION * jnp.eye(
        len(latent), dtype=latent.dtype
    )


def compute_covariance_root(prior_precision: Matrix, curvature: Matrix) -> Matrix:
    """A square root of the inverse of ``prior_precision + curvature``."""
    return inverse_root(prior_precision + curvature + _RELATIVE_JITTER * jnp.diag(jnp.diag(curvature)))


def find_mode(log_density: LogDensity, latent: Latent, metric: DenseMetric) -> tuple[Latent, Array]:
    """The best point, and its log density, after backtracking Newton steps with a fixed inverse Hessian."""

    def step(_: int, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        latent, value, direction, length = carry
        trial = latent + length * direction
        trial_value, gradient = jax.value_and_grad(log_density)(trial)
        accepted = trial, trial_value, metric.solve(gradient), jnp.minimum(1, 1.5 * length)
        return jax.tree.map(partial(jnp.where, trial_value > value), accepted, (latent, value, direction, length / 3))

    start = latent, jnp.asarray(-jnp.inf, latent.dtype), jnp.zeros_like(latent), jnp.ones((), latent.dtype)
    return jax.lax.fori_loop(0, _NEWTON_STEPS, step, start)[:2]


class Evidence(NamedTuple):
    """A specimen's posterior mode in one group, and its log likelihood with its local sites integrated out.

    Attributes:
        laplace: The Laplace approximation of the integral.
        sampled: Its importance-sampling estimate, with that approximation as the proposal.
        root: A square root of the approximation's covariance.
    """

    latent: Latent
    laplace: Float[Array, ""]
    sampled: Float[Array, ""]
    root: Matrix


def estimate_evidence(
    key: PRNGKeyArray,
    model: Model,
    individual: Individuals,
    coefficients: Coefficients,
    latent: Latent,
    n_rounds: int | Array,
    n_batches: int | Array,
    batch_size: int = 16,
) -> Evidence:
    """Find the mode from ``latent`` with ``n_rounds`` Hessian updates, then draw ``n_batches`` of antithetic samples.

    Most of the Monte-Carlo error cancels between groups that share ``key``.
    """
    log_density = partial(model.log_density, individual, coefficients)

    def optimize(_: int, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        precision = compute_prior_precision(model, individual, coefficients, carry[0])
        root = compute_covariance_root(precision, compute_curvature(model, individual, carry[0]))
        return *find_mode(log_density, carry[0], DenseMetric.from_root(root)), root

    start = latent, jnp.zeros((), latent.dtype), jnp.eye(len(latent), dtype=latent.dtype)
    mode, maximum, root = jax.lax.fori_loop(0, n_rounds, optimize, start)
    log_normalizer = log_diagonal(root) + len(latent) / 2 * jnp.log(2 * jnp.pi)

    def add_batch(index: int, total: Array) -> Array:
        half = jax.random.normal(jax.random.fold_in(key, index), (batch_size // 2, len(latent)), latent.dtype)
        noise = jnp.concatenate([half, -half])
        log_weights = jax.vmap(log_density)(mode + noise @ root) + jnp.sum(noise**2, axis=1) / 2
        return jnp.logaddexp(total, jax.nn.logsumexp(log_weights))

    total = jax.lax.fori_loop(0, n_batches, add_batch, jnp.asarray(-jnp.inf, latent.dtype))
    return Evidence(mode, maximum + log_normalizer, total - jnp.log(n_batches * batch_size) + log_normalizer, root)
