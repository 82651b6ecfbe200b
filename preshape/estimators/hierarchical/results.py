"""The summary stage: from a posterior to the estimator's fitted attributes."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Bool, Float, Int

from preshape.estimators.hierarchical import model_checks
from preshape.estimators.hierarchical.building import Problem
from preshape.estimators.hierarchical.pointwise import Pointwise, compute_pointwise
from preshape.estimators.hierarchical.prediction import Predictor
from preshape.estimators.hierarchical.sampling import Posterior
from preshape.estimators.hierarchical.strata import ErrorStrata
from preshape.estimators.posterior import build_posterior
from preshape.inference.hierarchical import em
from preshape.io.validation import deduplicate_names, format_names
from preshape.manifolds.chart import Chart
from preshape.models.hierarchical.likelihoods import Likelihood
from preshape.models.hierarchical.model import Hierarchy, Parameters
from preshape.registration.pipeline import Registration
from preshape.runtime.batching import map_batches
from preshape.stats.diagnostics import compute_rhat

_MULTIMODAL_RHAT = 1.2
_MIN_DRAWS_FOR_MULTIMODALITY = 200


class FittedAttributes:
    """What a fit leaves. Arrays over records are in the input's order; shapes are preshapes in one frame."""

    kind_: str
    kind_reason_: str
    notes_: list[str]
    names_: list[str]
    classes_: np.ndarray
    groups_: np.ndarray
    sizes_: Float[np.ndarray, " records"]
    replicate_indices_: Int[np.ndarray, " records"]
    mirrored_: Bool[np.ndarray, " records"]
    likely_mirrored_: Bool[np.ndarray, " records"]
    initial_shapes_: Float[np.ndarray, "records points dims"]
    shapes_: Float[np.ndarray, "records points dims"]
    fitted_: Float[np.ndarray, "records points dims"]
    mean_shape_: Float[np.ndarray, "points dims"]
    group_means_: Float[np.ndarray, "groups points dims"]
    coefficients_: Float[np.ndarray, "rows tangent"]
    degrees_of_freedom_: float
    strata_: ErrorStrata | None
    variance_components_: pd.DataFrame | None
    links_: Int[np.ndarray, "links 2"] | None
    chart_: Chart
    likelihood_: Likelihood
    parameters_: Parameters
    hierarchy_: Hierarchy
    predictor_: Predictor
    posterior_: xr.DataTree
    em_trace_: Float[np.ndarray, "steps chains 2"]
    diagnostics_: dict[str, Any]
    converged_: bool
    specimen_scores_: pd.DataFrame
    predictive_checks_: pd.DataFrame


def summarize_fit(
    registration: Registration,
    problem: Problem,
    posterior: Posterior,
    classes: np.ndarray,
    target_ess: float,
    seed: int,
) -> FittedAttributes:
    """All fitted attributes except ``predictor_``."""
    fit, records, chart, individuals = FittedAttributes(), registration.records, problem.chart, problem.individuals
    draws, specimens, names = posterior.draws, records.specimens, registration.data.names
    fit.kind_, fit.kind_reason_, fit.notes_ = registration.kind_name, registration.kind_reason, registration.notes
    fit.names_, fit.replicate_indices_, fit.sizes_, fit.mirrored_, fit.likely_mirrored_, _ = records
    fit.classes_, fit.groups_ = classes, classes[individuals.group[specimens]]
    fit.chart_, fit.likelihood_ = chart, problem.likelihood
    fixed_rows, fit.links_ = np.arange(problem.fixed_row_count), registration.data.get_wireframe()
    fit.parameters_, fit.em_trace_ = posterior.parameters, posterior.monitors
    fit.hierarchy_, fit.strata_ = (
        posterior.model.hierarchy.select(fixed_rows),
        ErrorStrata.from_posterior(problem, posterior),
    )
    fit.degrees_of_freedom_ = float(problem.components.degrees_of_freedom.sum() + problem.prior.smooth_weight)
    fit.variance_components_ = problem.components.summarize(np.random.default_rng(seed))

    shapes, points = np.moveaxis(draws.sums / (draws.n_sweeps * posterior.monitors.shape[1]), 1, 0)
    shapes /= np.linalg.norm(shapes, axis=(1, 2), keepdims=True)
    fit.initial_shapes_ = chart.shape(problem.latents[specimens, : chart.basis.shape[1]])
    fit.shapes_, fit.fitted_ = shapes[specimens], registration.to_records(points)
    fit.coefficients_ = draws["coefficients"].mean(axis=(0, 1))[fixed_rows]
    fit.mean_shape_ = chart.shape(posterior.parameters.mean)
    fit.group_means_ = chart.shape(problem.design.to_means_and_effects(fit.coefficients_)[0])
    pointwise = compute_pointwise(posterior, seed)
    fit.posterior_ = _build_posterior_tree(problem, posterior, pointwise, names, classes)

    fit.diagnostics_ = _collect_diagnostics(posterior, chart, target_ess)
    fit.converged_ = bool(fit.diagnostics_["em_settled"] and fit.diagnostics_["draws_suffice"])
    residuals = chart.project(shapes) - individuals.design[:, fixed_rows] @ fit.coefficients_
    mismatch = map_batches(partial(_compute_mismatch, problem.likelihood), (points, individuals.observed), size=16)
    scores = model_checks.score_specimens(
        names, individuals.group, residuals, posterior.priors.shrinkage.smooth, mismatch
    )
    scores["farthest_point"] = np.linalg.norm(chart.vector(residuals), axis=-1).argmax(axis=1) + 1
    fit.specimen_scores_ = scores.iloc[specimens]
    fit.predictive_checks_ = model_checks.run_predictive_checks(
        draws, pointwise.replicates, posterior.individuals, fit.hierarchy_.precisions.mean(axis=0)
    )
    return fit


@jax.jit
@partial(jax.vmap, in_axes=(None, 0))
def _compute_mismatch(likelihood: Likelihood, inputs: tuple) -> jax.Array:
    return likelihood.mismatch(*inputs)


def _build_posterior_tree(
    problem: Problem, posterior: Posterior, pointwise: Pointwise, names: list[str], classes: np.ndarray
) -> xr.DataTree:
    chart, terms, draws, size = problem.chart, problem.design.terms, posterior.draws, problem.chart.basis.shape[1]
    means, effects = problem.design.to_means_and_effects(draws["coefficients"][:, :, : problem.fixed_row_count])
    shapes, stored = draws["latents"][..., :size], posterior.individuals

    def compute_rms(vectors: np.ndarray) -> np.ndarray:
        return np.sqrt(np.vecdot(vectors, vectors).mean(axis=-1))

    variables = {"shape": chart.shape(shapes), "group_mean": chart.shape(means).astype(np.float32)}
    variables["within_spread"] = compute_rms(
        shapes - stored._replace(design=stored.design.astype("f")).compute_mean(draws["coefficients"].astype("f"))
    )
    if len(classes) > 1:
        variables["between_spread"] = compute_rms(means - means.mean(axis=2, keepdims=True))
    if terms:
        variables |= {
            "effect": chart.vector(effects).astype(np.float32),
            "effect_size": np.linalg.norm(effects, axis=-1),
        }
    dims = {
        name: [first, "point", "axis"]
        for name, first in (("shape", "specimen"), ("group_mean", "group"), ("effect", "term"))
    }
    dims |= {"effect_size": ["term"], "distance": ["specimen"], "points": ["specimen"]}
    for leading, sites in (([], pointwise.shared_sites), (["specimen"], pointwise.local_sites)):
        for name, values in sites.items():
            dims[name] = leading + [f"{name}_dim_{axis}" for axis in range(values.ndim - 2 - len(leading))]
            variables[name] = values

    stats = {name: draws[name] for name in draws.blocks if name not in ("latents", "coefficients", "shared")}
    divergences = (counts for name, counts in stats.items() if name.endswith("_diverging"))
    stats["diverging"] = sum(divergences, np.zeros(means.shape[:2])) > 0
    if "individual_energy" in stats:
        stats["acceptance_rate"] = stats.pop("individual_acceptance")
        stats["energy"] = len(names) * stats.pop("individual_energy")
    coords = {"specimen": np.array(deduplicate_names(names))[draws.stored_specimens], "group": classes, "term": terms}
    return build_posterior(
        variables,
        stats,
        dims,
        coords | {"axis": list("xyz"[: chart.pole.shape[1]])},
        log_likelihood={"points": pointwise.log_likelihood},
        observed_data={"distance": np.linalg.norm(problem.latents[draws.stored_specimens, :size], axis=-1)},
        posterior_predictive={"distance": np.linalg.norm(pointwise.replicates, axis=-1)},
    )


def _collect_diagnostics(posterior: Posterior, chart: Chart, target_ess: float) -> dict[str, Any]:
    monitors, draws = posterior.monitors, posterior.draws
    diagnostics = draws.diagnose(chart)
    return {
        "em_steps": len(monitors),
        "em_settled": any(em.has_converged(monitors[:count]) for count in range(len(monitors) + 1)),
        "chains": monitors.shape[1],
        "draws": draws.n_sweeps,
        **diagnostics._asdict(),
        "draws_suffice": bool(diagnostics.estimate_draw_ratio(target_ess) <= 1),
        "divergences": draws.n_divergences,
        **{name: float(draws[name].mean()) for name in draws.blocks if name.endswith("_acceptance")},
    }


def describe_nonconvergence(diagnostics: dict[str, Any], posterior: xr.DataTree) -> str:
    """The text of the `ConvergenceWarning`: which criteria failed, and which options to change."""
    messages = ["The fit did not converge."]
    if not diagnostics["em_settled"]:
        messages.append(f"EM had not converged after {diagnostics['em_steps']} steps; increase max_em_steps.")
    if not diagnostics["draws_suffice"]:
        template = "After {draws} draws per chain, R-hat is {rhat:.3f}, bulk ESS {ess:.0f} and tail ESS {ess_tail:.0f}."
        messages.append(template.format(**diagnostics))
        shapes, means = (posterior["posterior"][name] for name in ("shape", "group_mean"))
        if diagnostics["draws"] >= _MIN_DRAWS_FOR_MULTIMODALITY:
            rhats = np.array([compute_rhat(x).max() for x in np.moveaxis(shapes.to_numpy(), 2, 0)])
            if (is_multimodal := rhats > _MULTIMODAL_RHAT).any():
                names = format_names(shapes["specimen"].to_numpy().tolist(), is_multimodal)
                messages.append(f"The chains found different correspondences for {names}, as with dissimilar shapes.")
        messages.append(f"The group means' R-hat is at most {compute_rhat(means.to_numpy()).max():.3f}.")
        messages.append("Increase max_draws.")
    return " ".join(messages)
