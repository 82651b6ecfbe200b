"""Sections on a fitted hierarchical model: means, fitted points, diagnostics and methods."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from preshape import plots
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.io import Dataset, write_mesh
from preshape.io.validation import deduplicate_names
from preshape.registration.similarity import fit_similarity
from preshape.reporting.formatting import format_convergence, format_count, format_list
from preshape.reporting.report import WIDE_FIGURE_SIZE, Plot, Report
from preshape.reporting.sections.specimens import add_points, build_specimen_table
from preshape.stats.units import get_first_rows

_MISFIT_P_VALUE = 0.01
_LIKELIHOOD_NAMES = {"Currents": "currents", "Varifolds": "varifolds", "PointSets": "point sets"}


def add_hierarchy_diagnostics(report: Report, model: HierarchicalShapeModel, name: str | None = None) -> None:
    """Report the convergence and settings of the fit called ``name``, or by default of a short label-blind fit."""
    statistics, likelihood = model.diagnostics_, model.likelihood_
    details = f"{statistics['em_steps']} EM steps, then {statistics['chains']} chains of {statistics['draws']:,} draws"
    details += f"; R-hat {statistics['rhat']:.3f} (99th percentile over coordinates), effective sample size "
    details += f"{statistics['ess']:.0f} (5th percentile), {format_count(statistics['divergences'], 'divergence')}."
    settings = {"n_points": model.shapes_.shape[1], "likelihood": type(likelihood).__name__, "diagnostics": statistics}
    settings |= {"noise": float(likelihood.noise), "width": float(likelihood.width), "converged": model.converged_}
    if name:
        report.diagnostics.append(f"The {name} {format_convergence(model.converged_)}: {details}")
    else:
        report.diagnostics.append(f"The label-blind fit was kept short: {details} No interval is read from it.")
    report.summary |= settings if name else {"label_blind_fit": settings}


def add_hierarchy_methods(report: Report, model: HierarchicalShapeModel) -> None:
    """Add the model's settings and its sentences of the methods."""
    likelihood, n_points = model.likelihood_, model.shapes_.shape[1]
    scales = f"noise {float(likelihood.noise):.3g}"
    if likelihood_name := _LIKELIHOOD_NAMES.get(type(likelihood).__name__):
        scales = f"compared with the data as {likelihood_name}, {scales} and kernel width {float(likelihood.width):.3g}"
    poses = "near the given ones" if model.upright else "over all rotations"
    report.settings.append(f"Model: {n_points} points, {scales} (in radii)")
    report.methods.append(
        f"Shapes were modeled as {n_points} corresponding points in Kendall's shape space ({scales}, in units of a "
        "shape's root-mean-square radius), with heavy-tailed specimens drawn about their group's mean, and "
        f"group means about the population's. Poses were sought {poses}. Covariances were estimated by Monte-Carlo "
        "EM; shapes and means were drawn by Hamiltonian Monte Carlo given those estimates."
    )
    add_term_codings(report, model.term_codings_)


def add_term_codings(report: Report, codings: dict[str, str]) -> None:
    """State how each term of the formula was coded, once per report."""
    if codings and "term_codings" not in report.summary:
        report.summary["term_codings"] = codings
        report.settings += [f"Term {term}: {coding}" for term, coding in codings.items()]
        inferred = {term: coding for term, coding in codings.items() if ":" not in term and "integers" in coding}
        report.answer += [f"The term {term} was coded as: {coding}." for term, coding in inferred.items()]


def add_means(report: Report, model: HierarchicalShapeModel, cells: dict[Any, Any]) -> None:
    """Tabulate the groups, and plot and write the means of ``cells``, by name."""
    has_groups, table = len(model.classes_) > 1, model.summary()
    caption = "Each 95% credible band holds for all points at once. It shows how well a mean is known, not how much "
    caption += "specimens vary." + " The population is the unweighted average of these groups." * has_groups
    caption += " A surface's color is the half-width of its band." * (model.faces_ is not None)
    title = "The groups' mean shapes" if len(cells) > 1 else "The mean shape"
    index = sum(item.name in ("anova", "variance_components") for item in report.results)  # only these precede it
    report.results.insert(index, Plot("group_means", title, caption, partial(plots.group_means, model, cells=cells)))
    caption = "Spread is a specimen's typical distance from its group's mean. Distances are between unit-size shapes."
    report.results.add_table("groups", "The groups" if has_groups else "The sample", caption, table)
    report.summary["group_summary"] = table

    names, means = list(map(str, cells)), list(map(model.predict_shape, cells.values()))
    if has_groups:
        names, means = [*names, "population"], [*means, model.mean_shape_]
    add_points(report, "group_means", "The mean shapes, of unit size.", Dataset(means, names))
    if model.kind_ in ("surface", "cloud") and means[0].shape[1] == 3:
        for number, (name, mean) in enumerate(zip(names, means, strict=True), 1):
            write = partial(write_mesh, vertices=mean * np.sqrt(len(mean)), faces=model.faces_)
            report.add_file(f"shapes/mean_{number}.ply", f"The mean shape of '{name}', of unit radius.", write)


def add_fitted_points(report: Report, model: HierarchicalShapeModel) -> None:
    """Write the fitted points, and tabulate any imputed landmarks."""
    description = "The model's points on each specimen, in its own coordinates."
    if len(model.classes_) > 1 or model.formula:
        description += " They lean toward what the labels and covariates predict, so do not test those on them."
    fitted = Dataset(list(model.fitted_), report.data.names, report.data.groups)
    add_points(report, "fitted_points", description, fitted, ("csv",))
    if model.kind_ == "landmarks" and len(table := _tabulate_imputed_landmarks(model, report.data)):
        caption = "In each specimen's own coordinates, with standard deviations and 95% intervals for each coordinate."
        report.results.add_table("imputed_landmarks", "Missing landmarks, estimated", caption, table)
        report.answer.append(f"The fit estimated {format_count(len(table), 'missing landmark')}, with uncertainty.")
        report.summary["n_imputed_landmarks"] = len(table)


def add_model_checks(
    report: Report, model: HierarchicalShapeModel, label_blind_model: HierarchicalShapeModel | None
) -> None:
    """Add convergence diagnostics, predictive checks, outlier scores and traces."""
    checks = model.predictive_checks_.rename_axis("feature")
    if label_blind_model is not None and label_blind_model is not model:
        add_hierarchy_diagnostics(report, label_blind_model)
    add_hierarchy_diagnostics(report, model, "main fit")
    report.summary["predictive_checks"] = checks
    if not model.converged_:
        report.answer.append("The main fit did not converge, so its means and intervals are not to be relied on.")
    misfits = checks.index[(checks["p_value"] < _MISFIT_P_VALUE) | (checks["p_value"] > 1 - _MISFIT_P_VALUE)]
    verdict = f"none of the {len(checks)} shows a clear misfit."
    if len(misfits):
        verdict = f"the data differ from what the model simulates in {format_list(f'the {x}' for x in misfits)}. "
        verdict += "Credible intervals rest on the model; a permutation test does not."
    report.diagnostics.append(f"Predictive checks: {verdict}")
    scores = build_specimen_table(report.data, model.specimen_scores_)
    scores = scores.sort_values("score", ascending=False, ignore_index=True)
    caption = "Distance is from the specimen's expected shape, and mismatch is between its fit and its tracing. The "
    caption += "score is the worse of the two, in robust standard deviations above the rest of its group."
    report.checks.add_table("specimen_scores", "The most unusual specimens", caption, scores, max_rows=8)
    caption = "Features of the fitted shapes, beside those of simulated ones. A p-value near 0 or 1 points to a misfit."
    report.checks.add_table("predictive_checks", "Does the model describe the data?", caption, checks)
    if label_blind_model is not None and model.kind_ != "landmarks":
        caption = "Poor correspondence adds variance and spreads it over many modes. Both curves are label-blind."
        draw = partial(plots.spectrum, label_blind_model)
        report.checks.add_plot("spectrum", "Variance by mode", caption, draw, size=WIDE_FIGURE_SIZE)
        caption = "The modes of the first matching of points, from which the fit started."
        draw = partial(plots.modes, label_blind_model, before=True)
        report.checks.add_plot("modes_before", "The modes before the fit", caption, draw)
    caption = "One line a chain. They should level off together."
    report.checks.add_plot("em", "The trace of EM", caption, plots.em_trace, model, size=WIDE_FIGURE_SIZE)
    caption = "One color a chain. They should overlap, with no drift."
    report.checks.add_plot("chains", "The chains", caption, plots.chain_trace, model, size=WIDE_FIGURE_SIZE)


def _tabulate_imputed_landmarks(model: HierarchicalShapeModel, data: Dataset) -> pd.DataFrame:
    """One row for each missing landmark: its estimate, standard deviation and 95% interval on each axis.

    Very large studies store draws for only some specimens; the others get an estimate alone.
    """
    stored = model.posterior_["posterior"]["shape"]
    draw_indices = {name: position for position, name in enumerate(stored["specimen"].to_numpy())}
    rows = []
    unit_names = np.array(deduplicate_names([data.names[index] for index in get_first_rows(model.replicate_indices_)]))
    for index, name in enumerate(unit_names[model.replicate_indices_]):
        if not (missing := np.isnan(data.points[index]).any(axis=1)).any():
            continue
        fitted = model.fitted_[index]
        offsets = np.full((2, *fitted.shape), np.nan)
        if name in draw_indices:
            draws = stored.to_numpy()[:, :, draw_indices[name]].reshape(-1, *fitted.shape).astype(float)
            offsets = fit_similarity(draws, fitted, 1.0 * ~missing, model.mirrored_[index]).apply(draws)
            offsets -= offsets.mean(axis=0)
        (lower, upper), standard_deviations = fitted + np.quantile(offsets, [0.025, 0.975], axis=0), offsets.std(axis=0)
        for point in np.flatnonzero(missing):
            row = {"specimen": data.names[index], "point": point + 1}
            for suffix, values in {"": fitted, "_sd": standard_deviations, "_lower": lower, "_upper": upper}.items():
                row |= {axis + suffix: value for axis, value in zip("xyz", values[point], strict=False)}
            rows.append(row)
    return pd.DataFrame(rows)
