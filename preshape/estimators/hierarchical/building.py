"""The model-building stage: from a registration and group labels to the hierarchy's data, chart and priors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from preshape.errors import InputError
from preshape.estimators.hierarchical.moments import Moments, bound_outliers, estimate_moments
from preshape.io import Dataset
from preshape.io.validation import build_input_error
from preshape.manifolds import kendall
from preshape.manifolds.chart import Chart
from preshape.models.distributions.gaussian import Tails
from preshape.models.hierarchical.covariance_prior import CovariancePrior, ImputationPrior
from preshape.models.hierarchical.likelihoods import Currents, GaussianLandmarks, Likelihood, PointSets, Varifolds
from preshape.models.hierarchical.model import Frame, Individuals, Smoothness, compute_pose_size, hierarchical_model
from preshape.registration.base import Matches, Specimen, align_matches, reflect_points
from preshape.registration.pipeline import Registration
from preshape.runtime.batching import map_batches
from preshape.runtime.compilation import jit_large
from preshape.stats.design import Design, build_covariate_table
from preshape.stats.phylogenetics import SpeciesCovariance
from preshape.stats.random_effects import RandomEffect, build_random_effects, is_nested, sort_effects
from preshape.stats.sampling_units import Blocks
from preshape.stats.units import Codes, average_rows, get_first_rows
from preshape.stats.variance_components import VarianceComponents

MAX_FULL_RANK = 256
REDUCED_RANK = 160

_MIN_TAIL_DEGREES = 30  # bounds the influence of an outlier, and inflates the variance of Gaussian data by only 7%
_SMOOTH_BASIS_LENGTH_SCALE = 0.5  # in radii
_LIKELIHOODS = {"closed": Currents, "open": Currents, "surface": Varifolds, "cloud": PointSets}

_compute_tangent_basis = jax.jit(kendall.tangent_basis)


class ModelConfig(NamedTuple):
    """The options of `HierarchicalShapeModel` that specify the model."""

    model: Callable | None
    formula: str | None
    likelihood: Likelihood | None
    prior: CovariancePrior | None
    smoothness: float
    rank: int | None
    tail_degrees: float | None


class Problem(NamedTuple):
    """The hierarchical model for one study, with each specimen's initial latent vector.

    Attributes:
        effects: The random effects, in the order of their rows of coefficients.
        components: The registered shapes' decomposition by those effects.
    """

    function: Callable
    design: Design
    chart: Chart
    likelihood: Likelihood
    prior: CovariancePrior
    smoothness: Smoothness | None
    individuals: Individuals
    latents: Float[np.ndarray, "specimens latent"]
    tails: Tails | None
    effects: list[RandomEffect]
    moments: Moments
    components: VarianceComponents

    @property
    def fixed_row_count(self) -> int:
        """The number of rows of coefficients for the groups and the formula's columns."""
        return len(self.design.group_centers) + len(self.design.terms)


def build_problem(
    registration: Registration, classes: np.ndarray, groups: Codes, blocks: Blocks | None, config: ModelConfig
) -> Problem:
    """Fill in the defaults of ``config`` from the registered specimens. ``groups`` has one index for each record."""
    data, prepared, matches, records = (getattr(registration, x) for x in ("data", "prepared", "matches", "records"))
    groups = groups[get_first_rows(records.specimens)]
    table = build_covariate_table(data, average_rows(records.sizes, records.specimens))
    table = table if "group" in table else table.assign(group=classes[groups].astype(str))
    design = Design.build(config.formula, data, table, groups, classes)
    design_matrix = design.build_matrix(design.evaluate(data, table), groups)

    scales = registration.kind.estimate_scales(prepared, matches, align_matches(matches, registration.template))
    likelihood = config.likelihood or _LIKELIHOODS.get(registration.kind_name, GaussianLandmarks)()
    likelihood = likelihood.with_defaults(*scales, registration.topology)
    has_missing_landmarks = any(np.isnan(points).any() for points in data.points)
    prior = config.prior or (ImputationPrior() if has_missing_landmarks else CovariancePrior())
    chart, smoothness = _build_chart(registration, config.rank), None
    if config.smoothness:
        smoothness = Smoothness.from_edges(chart, registration.topology.edges(chart.pole), config.smoothness)
    specimens, size = registration.kind.apply_matches(prepared.specimens, matches), chart.basis.shape[1]
    individuals, latents = build_individuals(chart, likelihood, specimens, matches, groups, design_matrix)
    df = config.tail_degrees or max(size, _MIN_TAIL_DEGREES)
    tails, shapes = Tails.build(df, size) if np.isfinite(df) else None, latents[:, :size].astype(float)
    shapes, factors = bound_outliers(shapes, design_matrix, groups) if tails else (shapes, np.ones(len(shapes)))

    effects = build_random_effects(design, data, table)
    effects += [] if blocks is None else blocks.to_effects(shapes, groups, design_matrix[:, len(classes) :])
    effects = sort_effects(effects + _build_phylogenetic_effect(data, groups))
    try:
        moments, components = estimate_moments(shapes, design_matrix, groups, effects)
    except InputError as error:
        raise build_input_error(data, str(error)) from None
    individuals = _add_effects(individuals._replace(influence=(factors**2).astype(latents.dtype)), effects)
    parts = design, chart, likelihood, prior, smoothness, individuals, latents, tails, effects, moments, components
    return Problem(config.model or hierarchical_model, *parts)


def _build_phylogenetic_effect(data: Dataset, groups: Codes) -> list[RandomEffect]:
    """The effect of ``data.tree``; none if there is no tree, or if each species has a group mean of its own."""
    if data.tree is None:
        return []
    species, _, covariance = SpeciesCovariance.from_dataset(data)
    return [] if is_nested(groups, species) else [RandomEffect.from_covariance(species, covariance)]


def _add_effects(individuals: Individuals, effects: list[RandomEffect]) -> Individuals:
    """``individuals`` with a phylogeny as columns of their design, and independent effects as indices."""
    dtype, independent = individuals.design.dtype, [x for x in effects if x.mixing is None]
    design = np.hstack([individuals.design, *(x.build_matrix() for x in effects if x.mixing is not None)]).astype(dtype)
    if not independent:
        return individuals._replace(design=design)
    offsets = np.cumsum([0, *(x.level_count for x in independent[:-1])])
    levels, loadings = (np.column_stack(x) for x in zip(*((x.levels, x.loadings) for x in independent), strict=True))
    return individuals._replace(
        design=design, levels=(levels + offsets).astype(np.int32), loadings=loadings.astype(dtype)
    )


def _build_chart(registration: Registration, rank: int | None) -> Chart:
    """The chart at the mean of the registered shapes.

    Above `MAX_FULL_RANK` dimensions it spans only their principal components and the smoothest other deformations,
    so that the cost per specimen does not grow with the cube of the number of points.
    """
    mean = align_matches(registration.matches, registration.template).mean(axis=0)
    pole, dims = mean / np.linalg.norm(mean), mean.shape[1]
    basis = np.asarray(_compute_tangent_basis(pole))
    rank = rank or (basis.shape[1] if basis.shape[1] <= MAX_FULL_RANK else REDUCED_RANK)
    if rank >= basis.shape[1]:
        return Chart(pole, basis)
    coordinates = align_matches(registration.matches, pole).reshape(-1, pole.size) @ basis
    components = np.linalg.svd(coordinates, full_matrices=False)[2][: rank * 3 // 4]
    distances = np.asarray(registration.topology.separations(jnp.asarray(pole * np.sqrt(len(pole)))))
    eigenvectors = np.linalg.eigh(np.exp(-distances / _SMOOTH_BASIS_LENGTH_SCALE))[1][:, ::-1]
    fields = np.kron(eigenvectors[:, 1 : rank + 1], np.eye(dims)).T @ basis
    # Some combinations of the smoothest fields are nearly poses. The SVD drops them, whereas QR would amplify them.
    fields = fields[: rank - len(components) + compute_pose_size(dims)]
    others = np.linalg.svd(fields - fields @ components.T @ components, full_matrices=False)[2]
    return Chart(pole, basis @ np.linalg.qr(np.vstack([components, others])[:rank].T)[0])


@jit_large
@partial(jax.vmap, in_axes=(None, None, 0))
def _decompose(chart: Chart, likelihood: Likelihood, inputs: tuple[jax.Array, Specimen]) -> tuple:
    """The latent vector and the frame's matrix that reproduce the matched points, and the specimen's observation."""
    points, specimen = inputs
    n_points, dims = points.shape
    rotation = kendall.rotation(kendall.center(points), chart.pole)
    scale = jnp.sum(kendall.center(points) @ rotation * chart.pole) / n_points**0.5
    latent = jnp.pad(chart.coordinates(points), (0, compute_pose_size(dims)))
    return latent, scale * rotation.T, likelihood.observe(specimen)


def build_individuals(
    chart: Chart, likelihood: Likelihood, specimens: Specimen, matches: Matches, groups: np.ndarray, design: np.ndarray
) -> tuple[Individuals, np.ndarray]:
    """The specimens in the frames of their matches, and the matches' latent vectors."""
    inputs = reflect_points(matches.points, matches.mirrored), specimens
    latents, matrices, observed = map_batches(partial(_decompose, chart, likelihood), inputs, size=16)
    frame = Frame(reflect_points(matrices, matches.mirrored), matches.points.mean(axis=1).astype(latents.dtype))
    present = np.ones(len(groups), bool)
    return Individuals(observed, frame, groups.astype(np.int32), design.astype(latents.dtype), present), latents
