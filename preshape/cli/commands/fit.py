"""``preshape fit``: corresponding points, group means, and an ANOVA or a permutation test."""

from dataclasses import replace
from functools import cache

import numpy as np

from preshape import plots
from preshape.cli.run import Run
from preshape.io.validation import encode_labels
from preshape.plots.specimens import to_specimens
from preshape.reporting.formatting import format_names
from preshape.reporting.sections.analyses import add_cell_comparisons, add_ordinations
from preshape.reporting.sections.differences import add_differences, add_effects
from preshape.reporting.sections.hierarchy import add_fitted_points, add_hierarchy_methods, add_means, add_model_checks
from preshape.reporting.sections.specimens import add_flagged_specimens, add_specimens
from preshape.stats.formula import get_column_names, parse_formula
from preshape.stats.replicates import find_fit_units, find_replicates
from preshape.stats.sampling_units import join_columns


def run_command(run: Run) -> None:
    run.resolve_kind()
    data, formula = run.data, run.options.formula
    codes = np.zeros(len(data), int) if data.groups is None else encode_labels(data)[1]
    register = cache(
        lambda: run.build_label_blind_model().register(data, specimens=find_fit_units(data, codes, formula))
    )
    skip_reason, groups = _get_test_skip_reason(run), data.groups
    is_label_blind = not (codes.any() or formula or run.options.blocks or data.tree) and run.needs_hierarchy()
    model = run.fit_hierarchy("main fit", data, register) if is_label_blind else None
    sample = run.estimate_shapes(register if run.needs_hierarchy() else lambda: None, model)

    test, cells = None, None
    if formula:
        is_named = {"group", data.group_column} & set(get_column_names(parse_formula(formula)))
        anova = run.run_anova(sample, formula if is_named or not codes.any() else f"{formula} + group")
        if groups is None and (columns := run.get_cell_columns()):
            test, groups = (
                add_cell_comparisons(run, anova, term := ":".join(columns)),
                join_columns(data, term).to_numpy(str),
            )
            cells = dict(
                sorted(dict(zip(groups.tolist(), data.covariates[columns].to_dict("records"), strict=True)).items())
            )
    if not skip_reason:
        test = run.run_permutation_test(sample)
    else:
        run.summary |= {"test": None, "why_no_test": skip_reason}
        if codes.any() or not formula:
            run.answer.append(f"{len(data):,} specimens were fitted. There is no test, because {skip_reason}.")
    model = model or run.fit_hierarchy("main fit", data, register)

    compared = cells or {label: label for label in model.classes_.tolist()}
    add_means(run, model, compared)
    add_differences(run, model, test, compared)
    add_effects(run, model, has_cell_figures=cells is not None)
    specimens = replace(to_specimens(sample), groups=groups, suspect=to_specimens(model).suspect)
    add_specimens(run, specimens)
    caption = "The mean, moved two standard deviations each way along the main directions of all variation."
    run.results.add_plot("modes", "How shapes vary", caption, plots.modes, specimens)
    add_ordinations(run, sample, groups, run.options.blocks, run.seed)
    add_fitted_points(run, model)
    add_model_checks(run, model, sample.model)
    add_hierarchy_methods(run, model)
    add_flagged_specimens(run, specimens, model.reflect, model.upright)
    if model.formula:
        run.methods.append(f"The mean also had the terms {model.formula}; group means are at their average values.")
    run.add_file("model.nc", "The fitted model, for preshape predict, preshape.load and ArviZ.", model.save)


def _get_test_skip_reason(run: Run) -> str | None:
    counts = run.summary["groups"]
    if not counts:
        return "no groups were given"
    if len(counts) == 1:
        return f"all specimens are in the one group {format_names(counts)}"
    specimens = find_replicates(run.data, include_correlated=True)
    singletons = [group for group in counts if len(set(specimens[run.data.groups == group])) == 1]
    message = f"a test needs two or more specimens in each group, and there is only one in {format_names(singletons)}"
    return message if singletons else None
