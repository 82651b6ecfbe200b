"""Prediction for new specimens: class probabilities, typicality and corresponding points."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from preshape.estimators.hierarchical import symmetry
from preshape.estimators.hierarchical.building import Problem, build_individuals
from preshape.estimators.hierarchical.sampling import Posterior
from preshape.estimators.hierarchical.texture import TextureModel
from preshape.inference.hierarchical import laplace
from preshape.io.dataset import Dataset, reorder_points
from preshape.io.validation import build_input_error
from preshape.models.hierarchical.likelihoods import Likelihood
from preshape.models.hierarchical.model import Hierarchy, Individuals
from preshape.models.hierarchical.program import Model, Program, count_values
from preshape.registration.base import Kind
from preshape.registration.pipeline import Registration
from preshape.runtime.batching import map_batches, to_numpy
from preshape.runtime.compilation import jit_large
from preshape.stats.design import Design, build_covariate_table
from preshape.stats.typicality import TYPICALITY_THRESHOLD, TypicalityModel, shrink_to_prior

_ROWS_PER_CHUNK = 1024
_BATCH_SIZE = 8
# Plug-in covariances make small groups overconfident. This coefficient minimized held-out log loss on real outlines.
_TEMPERATURE_COEFFICIENT = 7

_build_hierarchy = jax.jit(Hierarchy.from_parameters)


class Predictions(NamedTuple):
    """For each specimen: its class probabilities, its typicality and its most probable shape."""

    probabilities: Float[np.ndarray, "n classes"]
    typicality: Float[np.ndarray, " n"]
    shapes: Float[np.ndarray, "n points dims"]


class PredictionConfig(NamedTuple):
    """The constants of prediction, which are saved with the model.

    Attributes:
        temperature: The divisor of the log likelihoods.
        screening: The Laplace iterations and batches of importance samples for every pose and group.
        refinement: The same, for those within ``refinement_margin`` of the highest log likelihood.
        typicality_threshold: The typicality at which the probabilities are halfway to the prior.
    """

    temperature: float
    screening: tuple[int, int] = (1, 0)
    refinement: tuple[int, int] = (2, 6)
    refinement_margin: float = 25.0
    typicality_threshold: float = TYPICALITY_THRESHOLD


@jit_large
def _estimate_evidence(arguments: tuple, effort: tuple[int, int], batch: tuple) -> laplace.Evidence:
    key, model, coefficients = arguments

    def estimate(individual: Individuals, latent: jax.Array) -> laplace.Evidence:
        return laplace.estimate_evidence(key, model, individual, coefficients, latent, *effort)._replace(root=None)

    return jax.vmap(estimate)(*batch)


@dataclass(frozen=True)
class Predictor:
    """Fitted state that `predict` and `transform` require."""

    kind: Kind
    template: np.ndarray
    design: Design
    likelihood: Likelihood
    hierarchy: Hierarchy
    coefficients: np.ndarray
    texture_model: TextureModel | None
    seed: int
    config: PredictionConfig
    point_labels: list[str] | None
    program: Program | None
    shared: np.ndarray | None

    @property
    def model(self) -> Model:
        """The fitted program, or the default one, with its shared sites at their posterior means."""
        return Model(self.program or Program.get_default(self.hierarchy), self.hierarchy, self.likelihood, self.shared)

    @classmethod
    def from_posterior(
        cls, registration: Registration, problem: Problem, posterior: Posterior, use_texture: bool, seed: int
    ) -> Self:
        """The predictive distribution: each group's covariance, plus those of the random effects and of its mean.

        It is Gaussian, and the groups' scales are shrunk as far as their covariances are: in many dimensions, a scale
        from a few specimens would decide the class by itself.
        """
        groups, parameters, priors = np.asarray(problem.individuals.group), posterior.parameters, posterior.priors
        counts, dtype = np.bincount(groups), parameters.mean.dtype
        means, effects, _ = np.split(
            posterior.draws["coefficients"].mean(axis=(0, 1)), [len(counts), problem.fixed_row_count]
        )
        traces, weight = np.trace(parameters.group_covariances, axis1=1, axis2=2), problem.prior.group_weight
        factors = (counts + weight * np.average(traces, weights=counts) / traces) / (counts + weight)
        covariances = factors[:, None, None] * parameters.group_covariances + priors.random_covariances.sum(axis=0)
        tolerance = np.sqrt(np.trace(parameters.population_covariance))
        if (reflection := symmetry.find_reflection(problem.chart, registration.topology, tolerance)) is not None:
            means, covariances = symmetry.shrink_asymmetry(reflection, means, covariances, counts)
        mean_covariances, effect_covariances = np.split(posterior.coefficient_covariances, [len(counts)])
        covariances = (covariances + mean_covariances + effect_covariances.sum(axis=0)).astype(dtype)
        parameters = parameters._replace(group_covariances=covariances)
        return cls(
            registration.kind,
            registration.template,
            problem.design,
            problem.likelihood,
            to_numpy(
                _build_hierarchy(
                    problem.chart, parameters, priors.effect_covariances[: len(effects)], priors.smoothness
                )
            ),
            np.vstack([means, effects]).astype(dtype),
            TextureModel.fit(registration.prepared.roughness, groups) if use_texture else None,
            seed,
            PredictionConfig(float(1 + _TEMPERATURE_COEFFICIENT * np.mean(1 / counts))),
            registration.data.point_labels if registration.kind_name == "landmarks" else None,
            None if posterior.model.program.has_default_prior else posterior.model.program,
            posterior.model.shared,
        )

    def predict(self, data: Dataset, typicality_model: TypicalityModel) -> Predictions:
        """Register ``data`` to the template, and integrate each specimen's likelihood over shape and pose."""
        data, dims = reorder_points(data, self.point_labels), self.template.shape[1]
        if data.points[0].shape[1] != dims:
            raise build_input_error(data, f"is in {data.points[0].shape[1]}D, but the model is in {dims}D", 0)
        size = max(16, _ROWS_PER_CHUNK // len(self.hierarchy.precisions))
        chunks = [self._predict_chunk(data[i : i + size], typicality_model) for i in range(0, len(data), size)]
        return Predictions(*map(np.concatenate, zip(*chunks, strict=True)))

    def _predict_chunk(self, data: Dataset, typicality_model: TypicalityModel) -> Predictions:
        prepared, chart = self.kind.prepare(data), self.hierarchy.chart
        table = build_covariate_table(data, self.kind.compute_sizes(data, prepared, self.template))
        values, matches = self.design.evaluate(data, table), self.kind.match(self.template, prepared)
        n_groups, size = self.hierarchy.precisions.shape[:2]
        owners, poses = np.nonzero(np.isfinite(matches.cost))
        matches = matches.select(owners, poses)
        observed = self.kind.apply_matches(prepared.take(owners).specimens, matches)
        candidates, initial_latents = build_individuals(chart, self.likelihood, observed, matches, poses, poses)

        # One row for each candidate pose of each specimen in each group.
        indices, groups = np.divmod(np.arange(len(owners) * n_groups), n_groups)
        specimens, initial_latents = owners[indices], initial_latents[indices]
        design = self.design.build_matrix(values[specimens], groups).astype(initial_latents.dtype)
        rows = jax.tree.map(lambda x: x[indices], candidates)._replace(group=groups.astype(np.int32), design=design)
        initial_latents = np.pad(initial_latents, ((0, 0), (0, count_values(self.model.program.local_sites[2:]))))
        log_likelihoods, modes = self._integrate(data, specimens, rows, initial_latents)

        by_group, typicality = np.full((len(data), n_groups), -np.inf), np.zeros(len(data))
        np.logaddexp.at(by_group, (specimens, groups), log_likelihoods)
        if self.texture_model is not None:
            by_group += self.texture_model.compute_log_likelihoods(prepared.roughness)
        # Registered shapes, unlike modes, are not shrunk towards a group. Only a mode imputes missing landmarks.
        is_incomplete = np.array([np.isnan(points).any() for points in data.points])[specimens, None]
        coordinates = np.where(is_incomplete, modes, initial_latents)[:, :size]
        np.fmax.at(typicality, specimens, typicality_model.compute_p_values(coordinates, design, groups))
        probabilities = softmax(by_group / self.config.temperature, axis=1)
        probabilities = shrink_to_prior(probabilities, typicality, 1 / n_groups, self.config.typicality_threshold)
        best = np.lexsort((-log_likelihoods, specimens))[np.searchsorted(specimens, np.arange(len(data)))]
        return Predictions(probabilities, typicality, chart.shape(modes[best, :size]))

    def _integrate(
        self, data: Dataset, specimens: np.ndarray, rows: Individuals, latents: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log evidence and mode: by Laplace's method, refined by importance sampling if competitive."""
        model = jax.device_put((jax.random.key(self.seed), self.model, self.coefficients))

        def estimate(effort: tuple[int, int], batch: tuple) -> laplace.Evidence:
            return map_batches(partial(_estimate_evidence, model, effort), batch, _BATCH_SIZE, threads=True)

        modes, log_evidence = map(np.array, estimate(self.config.screening, (rows, latents))[:2])
        log_evidence, maxima = np.nan_to_num(log_evidence, nan=-np.inf), np.full(len(data), -np.inf)
        np.maximum.at(maxima, specimens, log_evidence)
        is_refined = log_evidence >= maxima[specimens] - self.config.refinement_margin
        refined = estimate(self.config.refinement, jax.tree.map(lambda x: x[is_refined], (rows, modes)))
        log_evidence[is_refined], modes[is_refined] = refined.sampled, refined.latent
        if (has_failed := ~np.isfinite(maxima[specimens]) | np.isnan(log_evidence)).any():
            message = "has no finite likelihood in any group: it is too unlike the training shapes"
            raise build_input_error(data, message, int(specimens[has_failed.argmax()]))
        return log_evidence, modes
