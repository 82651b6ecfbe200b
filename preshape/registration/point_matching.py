"""Matching a template to an unordered set of points: a search over rotations, then a smooth deformation."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.spatial.transform import Rotation

from preshape.manifolds import kendall, rotations
from preshape.registration.elastic import Match
from preshape.runtime.precision import use_highest_precision

Template = Float[Array, "points dims"]
Cloud = Float[Array, "samples dims"]

_COARSE_POINTS = 96
_RIGID_STEPS = 12
_DEFORMATION_STEPS = 20
_DEFORMATION_SCALE = 0.6  # radii
_STIFFNESS = (3e-3, 3e-4)  # first and last, for each point
_DAMPING = 0.02
_ENERGY_WEIGHT = 0.003
_ASSIGNMENT_WIDTH = 0.3  # in point spacings, as is _THICKNESS
_THICKNESS = 0.2
_MIN_POSE_SEPARATION = 0.35  # radians


def _build_rotation_grid(dims: int) -> Float[np.ndarray, "rotations dims dims"]:
    """12 rotations in 2D, or the 60 of the icosahedral group, which cover SO(3) to within 45 degrees."""
    return Rotation.create_group("I" if dims == 3 else "C12").as_matrix()[:, :dims, :dims]


def _compute_squared_distances(a: Template, b: Cloud) -> Float[Array, "points samples"]:
    return sum((x[:, None] - y) ** 2 for x, y in zip(a.T, b.T, strict=True))  # type: ignore[return-value]


def _compute_assignments(points: Template, cloud: Cloud, width: Array) -> tuple[Float[Array, "points samples"], Array]:
    """Symmetric soft nearest-neighbor weights, and the mean squared nearest-neighbor distance."""
    squared = _compute_squared_distances(points, cloud)
    to_cloud, to_points = squared.min(axis=1, keepdims=True), squared.min(axis=0, keepdims=True)
    forward, backward = (jnp.exp(jnp.maximum((x - squared) / (2 * width**2), -30)) for x in (to_cloud, to_points))
    forward, backward = forward / forward.sum(axis=1, keepdims=True), backward / backward.sum(axis=0, keepdims=True)
    return (forward + backward * len(points) / len(cloud)) / 2, (to_cloud.mean() + to_points.mean()) / 2


@use_highest_precision()
def _fit_rotation(template: Template, cloud: Cloud, rotation: Array) -> tuple[Array, Array]:
    def step(rotation: Array, width: Array) -> tuple[Array, Array]:
        weights, error = _compute_assignments(rotations.rotate(template, rotation), cloud, width)
        return kendall.rotation(template, weights @ cloud), error

    rotation, errors = jax.lax.scan(step, rotation, jnp.geomspace(0.15, 0.05, _RIGID_STEPS, dtype=cloud.dtype))
    return rotation, errors[-1]


@use_highest_precision()
def find_best_rotations(template: Template, cloud: Cloud, count: int, upright: bool) -> Float[Array, "count dims dims"]:
    """The best distinct local optima of ``template @ rotation`` against the cloud, both centered and of unit radius.

    Every prefix of the points must cover the shape evenly, as in farthest-point order.
    """
    dims = cloud.shape[1]
    starts = jnp.asarray(np.eye(dims)[None] if upright else _build_rotation_grid(dims), cloud.dtype)
    if not upright:
        # Measured from the principal axes, the starts and so the result are the same in any pose.
        template_axes, cloud_axes = (_compute_principal_axes(x) for x in (template, cloud))
        starts = template_axes @ starts @ cloud_axes.T
    coarse = template[:_COARSE_POINTS], cloud[: 2 * _COARSE_POINTS]
    optima, errors = jax.vmap(lambda rotation: _fit_rotation(*coarse, rotation))(starts)

    def select_best(errors: Array, _: None) -> tuple[Array, Array]:
        best = optima[jnp.argmin(errors)]
        is_duplicate = jnp.sum((optima - best) ** 2, axis=(1, 2)) < 2 * _MIN_POSE_SEPARATION**2
        return jnp.where(is_duplicate, jnp.inf, errors), best

    return jax.lax.scan(select_best, errors, length=count)[1]


@use_highest_precision()
def _compute_principal_axes(points: Cloud) -> Float[Array, "dims dims"]:
    axes = jnp.linalg.eigh(points.T @ points)[1]
    axes = axes * jnp.where(jnp.sum((points @ axes) ** 3, axis=0) < 0, -1, 1)
    return axes.at[:, 0].multiply(jnp.sign(jnp.linalg.det(axes)))


def compute_deformation_modes(template: Template, count: int = 48) -> Float[Array, "points modes"]:
    """The leading modes of a Gaussian process on the template, each scaled by its standard deviation."""
    kernel = jnp.exp(-_compute_squared_distances(template, template) / (2 * _DEFORMATION_SCALE**2))
    values, vectors = jnp.linalg.eigh(kernel)
    return (vectors * jnp.sqrt(jnp.maximum(values, 0)))[:, -count:]


@use_highest_precision()
def _estimate_normal_projectors(cloud: Cloud, spacing: Array) -> Float[Array, "samples dims dims"]:
    """For each sample, a matrix of unit trace that is nearly the projection on the normal where there is one."""
    logits = -_compute_squared_distances(cloud, cloud) / (2 * (0.7 * spacing) ** 2)
    weights = jax.nn.softmax(jnp.maximum(logits, -30), axis=1)
    centers = weights @ cloud
    covariance = jnp.tensordot(weights, cloud[:, :, None] * cloud[:, None], 1) - centers[:, :, None] * centers[:, None]
    precision = jnp.linalg.inv(covariance / spacing**2 + _THICKNESS**2 * jnp.eye(cloud.shape[1], dtype=cloud.dtype))
    sharpened = precision @ precision
    return sharpened / jnp.trace(sharpened, axis1=1, axis2=2)[:, None, None]


@use_highest_precision()
def match_points(
    template: Template, modes: Float[Array, "points modes"], cloud: Cloud, rotation: Array, spacing: Array
) -> Match:
    """Deform ``template @ rotation`` onto ``cloud`` with decreasing stiffness.

    Residuals are point-to-plane, so a feature can slide to its counterpart. The cost is the mean squared
    nearest-neighbor distance plus the deformation energy.
    """
    (n_points, dims), n_modes = template.shape, modes.shape[1]
    projectors = _estimate_normal_projectors(cloud, spacing)
    projected = jnp.einsum("sij,sj->si", projectors, cloud)
    products = (modes[:, :, None] * modes[:, None]).reshape(n_points, -1)

    def step(points: Array, stiffness: Array) -> tuple[Array, Array]:
        weights, error = _compute_assignments(points, cloud, _ASSIGNMENT_WIDTH * spacing)
        base = rotations.rotate(template, kendall.rotation(template, kendall.center(points)))
        hessians = jnp.tensordot(weights, projectors, 1)
        rhs = weights @ projected - jnp.einsum("tij,tj->ti", hessians, base) + _DAMPING * (points - base)
        hessians = hessians + _DAMPING * jnp.eye(dims, dtype=cloud.dtype)
        system = (hessians.reshape(n_points, -1).T @ products).reshape(dims, dims, n_modes, n_modes)
        system = system.swapaxes(1, 2).reshape(dims * n_modes, -1)
        system += stiffness * jnp.eye(dims * n_modes, dtype=cloud.dtype)
        coefficients = jax.scipy.linalg.solve(system, (rhs.T @ modes).ravel(), assume_a="pos").reshape(dims, n_modes)
        return base + modes @ coefficients.T, error + _ENERGY_WEIGHT * jnp.sum(coefficients**2)

    stiffnesses = n_points * jnp.geomspace(*_STIFFNESS, _DEFORMATION_STEPS, dtype=cloud.dtype)
    points, costs = jax.lax.scan(step, rotations.rotate(template, rotation), stiffnesses)
    return Match(points, costs[-1])
