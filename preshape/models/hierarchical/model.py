"""The generative hierarchy: population -> groups -> individual shapes -> observed points.

Shapes are coordinates in a `Chart`, and every density here is with respect to Lebesgue measure on those coordinates.
Subtract ``chart.log_volume`` for the density with respect to the volume of shape space.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpyro.distributions import Normal

from preshape.manifolds import kendall, rotations
from preshape.manifolds.chart import Chart
from preshape.manifolds.numerics import vecmat
from preshape.models.distributions.gaussian import Gaussian, StudentT, Tails, invert
from preshape.models.hierarchical.likelihoods import Likelihood
from preshape.runtime.precision import use_highest_precision

POSE_SCALE = 0.5

Coefficients = Float[Array, "rows tangent"]
"""The group means, then one effect for each covariate, then one for each level of each random effect."""

Latent = Float[Array, " latent"]
"""A specimen's shape coordinates and its pose, concatenated."""


class Parameters(NamedTuple):
    """What EM estimates: M, C and each C_g."""

    mean: Float[Array, " tangent"]
    population_covariance: Float[Array, "tangent tangent"]
    group_covariances: Float[Array, "groups tangent tangent"]


class Smoothness(NamedTuple):
    """The penalty ``beta * sum |u_s - u_t|^2`` over neighbors, as ``c' stiffness c / 2 + c' tension``."""

    stiffness: Float[Array, "tangent tangent"]
    tension: Float[Array, " tangent"]

    @classmethod
    @use_highest_precision()
    def from_edges(cls, chart: Chart, edges: Int[np.ndarray, "edges 2"], beta: float) -> Smoothness:
        """The penalty on the unit-size shapes ``pole + basis @ c``."""
        modes = chart.basis.T.reshape(-1, *chart.pole.shape)
        differences = kendall.flatten(modes[:, edges[:, 0]] - modes[:, edges[:, 1]])
        pole_differences = kendall.flatten(chart.pole[edges[:, 0]] - chart.pole[edges[:, 1]])
        return cls(2 * beta * differences @ differences.T, 2 * beta * differences @ pole_differences)


class Hierarchy(NamedTuple):
    """The model's Gaussians for given parameters, inverted once.

    The smoothness penalty times a Gaussian is another Gaussian, whose mean is ``mean @ gain + shift``. Without the
    penalty both are None. With ``tails``, the shapes have Student-t distributions of that location and scale.
    """

    chart: Chart
    row_means: Coefficients
    row_precisions: Float[Array, "rows tangent tangent"]
    row_log_dets: Float[Array, " rows"]
    precisions: Float[Array, "groups tangent tangent"]
    log_dets: Float[Array, " groups"]
    gains: Float[Array, "groups tangent tangent"] | None = None
    shifts: Float[Array, "groups tangent"] | None = None
    tails: Tails | None = None

    @classmethod
    @use_highest_precision()
    def from_parameters(
        cls,
        chart: Chart,
        parameters: Parameters,
        effect_covariances: Float[Array, "effects tangent tangent"] | None = None,
        smoothness: Smoothness | None = None,
        tails: Tails | None = None,
    ) -> Hierarchy:
        """The hierarchy with one group for each of ``parameters.group_covariances``."""
        n_groups, size, _ = parameters.group_covariances.shape
        effects = parameters.group_covariances[:0] if effect_covariances is None else effect_covariances
        means = jnp.pad(jnp.broadcast_to(parameters.mean, (n_groups, size)), ((0, len(effects)), (0, 0)))
        population = jnp.broadcast_to(parameters.population_covariance, (n_groups, size, size))
        inverses, log_dets = invert(jnp.concatenate([population, effects, parameters.group_covariances]))
        rows, precisions = (means, inverses[:-n_groups], log_dets[:-n_groups]), inverses[-n_groups:]
        if smoothness is None:
            return cls(chart, *rows, precisions, log_dets[-n_groups:], tails=tails)
        covariances, log_dets = invert(precisions + smoothness.stiffness)
        shifts = -smoothness.tension @ covariances
        return cls(chart, *rows, precisions + smoothness.stiffness, -log_dets, precisions @ covariances, shifts, tails)

    def individual(self, mean: Float[Array, "... tangent"], group: Int[Array, "..."]) -> Gaussian:
        """The distribution of a member of ``group`` about ``mean``."""
        if self.gains is not None and self.shifts is not None:
            mean = vecmat(mean, self.gains[group]) + self.shifts[group]
        arguments = mean, self.precisions, self.log_dets, group
        return Gaussian(*arguments) if self.tails is None else StudentT(*arguments, self.tails)

    def select(self, rows: Int[np.ndarray, " selected"], group_count: int | None = None) -> Hierarchy:
        """This hierarchy with only ``rows`` of the coefficients, and only its first ``group_count`` groups."""
        by_row, by_group = (
            jax.tree.map(lambda x: x[rows], self[1:4]),
            jax.tree.map(lambda x: x[:group_count], self[4:8]),
        )
        fields = self.chart, *by_row, *by_group, self.tails
        return Hierarchy(*fields)  # type: ignore[arg-type, call-arg, misc]

    @use_highest_precision()
    def couplings(self) -> Float[Array, "groups tangent tangent"]:
        """How the gradient in an individual's shape changes with its mean."""
        return self.precisions if self.gains is None else self.gains @ self.precisions

    @use_highest_precision()
    def information(self) -> Float[Array, "groups tangent tangent"]:
        """The precision that one known shape adds to its mean's."""
        return self.precisions if self.gains is None else self.couplings() @ self.gains.mT


class Frame(NamedTuple):
    """The similarity ``points @ matrix + shift`` that approximately maps a unit-radius shape onto its specimen."""

    matrix: Float[Array, "... dims dims"]
    shift: Float[Array, "... dims"]


class Individuals(NamedTuple):
    """One specimen, or with a leading axis several.

    Attributes:
        observed: What `Likelihood.observe` returned, or None to simulate.
        design: The weights of the first rows of coefficients in the specimen's mean: 1 for its group, then its
            covariates.
        present: False for padding.
        levels: For each random effect, the specimen's index among the remaining rows.
        loadings: The weights of those rows.
        influence: The specimen's weight in EM's covariances, which is below 1 for a gross outlier.
    """

    observed: PyTree
    frame: Frame
    group: Int[Array, "..."]
    design: Float[Array, "... rows"]
    present: Bool[Array, "..."]
    levels: Int[Array, "... effects"] | None = None
    loadings: Float[Array, "... effects"] | None = None
    influence: Float[Array, "..."] | None = None

    @use_highest_precision()
    def compute_mean(self, coefficients: Float[Array, "*draws rows tangent"]) -> Float[Array, "*draws ... tangent"]:
        """The specimens' expected shapes. With NumPy fields and coefficients, the result is a NumPy array."""
        dense_count = self.design.shape[-1]
        mean = self.design @ coefficients[..., :dense_count, :]
        if self.levels is None or self.loadings is None:
            return mean
        return mean + (self.loadings[..., None] * coefficients[..., dense_count + self.levels, :]).sum(axis=-2)

    def sum_by_row(self, values: Float[Array, "specimens *shape"], row_count: int, power: int = 1) -> Array:
        """The transpose of `compute_mean` applied to ``values``, with the specimens' weights raised to ``power``."""
        with use_highest_precision():
            sums = jnp.tensordot(self.design**power, values, (0, 0))
        sums = jnp.pad(sums, [(0, row_count - len(sums))] + [(0, 0)] * (values.ndim - 1))
        if self.levels is None or self.loadings is None:
            return sums
        terms = jnp.einsum("ne,n...->ne...", self.loadings**power, values)
        return sums.at[self.design.shape[-1] + self.levels].add(terms)


def compute_pose_size(dims: int) -> int:
    """The number of pose parameters: translation, log scale and rotation."""
    return dims + 1 + dims * (dims - 1) // 2


@use_highest_precision()
def apply_pose(
    chart: Chart, shape: Float[Array, "... tangent"], pose: Float[Array, "... pose"], frame: Frame
) -> kendall.Points:
    """The model's points in the specimen's coordinates."""
    n_points, dims = chart.pole.shape
    scale = n_points**0.5 * jnp.exp(pose[..., dims, None, None])
    matrix = scale * rotations.rotate(rotations.apply_cayley_map(pose[..., dims + 1 :], dims), frame.matrix)
    # Points run along the last axis so that loops vectorize.
    by_axis = chart.basis.reshape(n_points, dims, -1).T.reshape(-1, dims * n_points)
    rows = chart.pole.T + (shape @ by_axis).reshape(*shape.shape[:-1], dims, n_points)
    rotated = sum(matrix[..., axis, :, None] * rows[..., axis, None, :] for axis in range(dims))
    return (rotated + (pose[..., :dims] + frame.shift)[..., None]).mT


def population_model(hierarchy: Hierarchy) -> Coefficients:
    """Draw the group means about the population's, and the fixed and random effects about zero."""
    with numpyro.plate("row", len(hierarchy.row_means)) as rows:
        prior = Gaussian(hierarchy.row_means, hierarchy.row_precisions, hierarchy.row_log_dets, rows)
        return jnp.asarray(numpyro.sample("coefficients", prior))


@use_highest_precision()
def individual_model(hierarchy: Hierarchy, individuals: Individuals, coefficients: Coefficients) -> tuple[Array, Array]:
    """Draw a shape and a pose."""
    shape = numpyro.sample("shape", hierarchy.individual(individuals.compute_mean(coefficients), individuals.group))
    pose_prior = Normal(jnp.zeros(compute_pose_size(hierarchy.chart.pole.shape[1])), POSE_SCALE, validate_args=False)
    return jnp.asarray(shape), jnp.asarray(numpyro.sample("pose", pose_prior.to_event(1)))


def data_model(chart: Chart, likelihood: Likelihood, individuals: Individuals, shape: Array, pose: Array) -> None:
    """Add the log likelihood as a factor or, if ``individuals.observed`` is None, sample noisy points."""
    points = apply_pose(chart, shape, pose, individuals.frame)
    if individuals.observed is None:
        numpyro.sample("points", Normal(points, likelihood.noise).to_event(2))
    else:
        numpyro.factor("data", jax.vmap(likelihood.log_prob)(points, individuals.observed))


def hierarchical_model(hierarchy: Hierarchy, likelihood: Likelihood, individuals: Individuals) -> None:
    """The whole NumPyro model, with sites ``coefficients``, ``shape``, ``pose``, and ``data`` or ``points``."""
    coefficients = population_model(hierarchy)
    with numpyro.plate("specimen", len(individuals.group)), numpyro.handlers.mask(mask=individuals.present):
        data_model(hierarchy.chart, likelihood, individuals, *individual_model(hierarchy, individuals, coefficients))
