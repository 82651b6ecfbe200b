"""Sections on tests of group differences: the permutation test and the Bayes factor."""

from typing import Any

import numpy as np
import pandas as pd

from preshape import plots
from preshape.estimators.group_test import PermutationTest
from preshape.estimators.mixture.bayes_factor import BayesFactor
from preshape.reporting.formatting import SIGNIFICANCE_LEVEL, format_list, format_names, format_p_value
from preshape.reporting.report import WIDE_FIGURE_SIZE, Report
from preshape.reporting.sections.hierarchy import add_term_codings
from preshape.stats.permutation import compute_min_p_value

_STRENGTHS = {2.0: "very strong", 1.0: "strong", 0.5: "moderate"}  # Jeffreys's thresholds of log10


def add_permutation_test(report: Report, test: PermutationTest, options: dict[str, Any]) -> None:
    """Report ``test``; ``options`` holds whichever of its formula, blocks and n_permutations were set."""
    blocks = options.get("blocks")
    terms = format_list(filter(None, [options.get("formula"), blocks and f"nesting in {blocks}"]))
    adjustments = f", allowing for {terms}" if terms else ""
    null = test.null_distribution
    report.answer += _format_permutation_answer(report, test, adjustments)
    caption = "Gray: how far apart the groups come out when the labels are permuted. Red: with the real labels. "
    caption += "The p-value is the share of labelings at or beyond the red line."
    report.results.add_plot(
        "permutations", "The permutation test", caption, plots.permutation_histogram, test, size=WIDE_FIGURE_SIZE
    )
    caption = f"Quote the adjusted p-values, which allow for testing every pair ({test.adjustment}). "
    caption += "The distance is the Procrustes distance between the means, with its 95% interval."
    if test.pairwise["statistic"].isna().any():
        caption += " A pair without a statistic cannot be compared once the covariates and blocks are allowed for."
    pairs = test.pairwise.sort_values("statistic", ascending=False, ignore_index=True)
    report.results.add_table("pairwise_tests", "Each pair of groups", caption, pairs)
    fields = ("statistic", "statistic_name", "p_value", "exact", "permuted", "pairwise", "adjustment")
    report.summary["test"] = options | {name: getattr(test, name) for name in fields} | {"labellings": len(null)}
    add_term_codings(report, test.term_codings)
    shapes = "Procrustes-aligned landmarks" if test.model is None else "shapes fitted without the labels"
    report.methods.append(
        f"Mean shapes were compared by a {test.statistic_name} statistic (a Welch-type ratio with HC2 variances, after "
        f"ridge whitening) on {shapes}{adjustments}, against {'all ' * test.exact}{len(null):,} "
        f"labelings of {test.permuted}, the observed one included."
    )
    if len(pairs) > 1:
        report.methods.append(f"Pairwise p-values were adjusted by {test.adjustment}.")


def _format_permutation_answer(report: Report, test: PermutationTest, adjustments: str) -> list[str]:
    classes, null, pairs = np.unique(np.asarray(report.data.groups)), test.null_distribution, test.pairwise
    min_p_value = compute_min_p_value(null)
    statistics = format_p_value(test.p_value)
    if test.p_value <= min_p_value:
        statistics += f", the least that {len(null):,} labelings can give"
    details = f"The test permuted {test.permuted}; the {test.statistic_name} is {test.statistic:.4g}."
    record_count, specimen_count = len(test.replicate_indices), len(np.unique(test.replicate_indices))
    if specimen_count < record_count:
        details += f" The {record_count:,} records are replicates of {specimen_count:,} specimens, and were averaged."
    if test.p_value > SIGNIFICANCE_LEVEL:
        verdict = f"No clear difference in mean shape was found between {format_names(classes)}{adjustments}"
        caveat = "That does not show that the groups are alike."
        if min_p_value > SIGNIFICANCE_LEVEL:
            caveat = f"With so few distinct labelings, no data could have given p below {min_p_value:.2g}."
        return [f"{verdict} ({statistics}).", f"{caveat} {details}"]
    if len(pairs) == 1:
        return [f"The groups {format_names(classes)} differ in mean shape{adjustments} ({statistics}).", details]
    significant = pairs[pairs["adjusted_p_value"] <= SIGNIFICANCE_LEVEL].sort_values("statistic", ascending=False)
    pair_list = format_list(
        f"'{row.first}' from '{row.second}' ({format_p_value(row.adjusted_p_value)})"
        for row in significant.itertuples()
    )
    pair_summary = f"Allowing for multiple tests, {len(significant)} of {len(pairs)} pairs can be told apart"
    return [
        f"The {len(classes)} groups do not all have the same mean shape{adjustments} ({statistics}).",
        f"{pair_summary}: {pair_list}." if pair_list else f"{pair_summary}.",
        details,
    ]


def add_bayes_factor(report: Report, result: BayesFactor, n_permutations: int, blocks: str | None) -> None:
    """Report ``result``, which was computed with ``n_permutations`` and ``blocks``."""
    report.answer += _format_bayes_factor_answer(result, n_permutations)
    if result.unit_count and result.unit_count < len(report.data):
        units = f"each group in each block of {blocks}" if blocks else "each specimen's replicates"
        report.answer.append(
            f"The {len(report.data):,} records were reduced to {result.unit_count:,} means, of {units}."
        )
    report.diagnostics.append(
        f"The {len(result.ladders)} ladders {'agree' if result.converged else 'do NOT agree'}: they give log10 Bayes "
        f"factors from {result.ladders.min():.2f} to {result.ladders.max():.2f}."
    )
    statistics = {name: getattr(result, name) for name in ("log10", "standard_error", "p_value", "converged", "kernel")}
    report.summary |= {"bayes_factor": statistics | {"ladders": result.ladders}, "converged": result.converged}
    caption = "A positive log10 favors a difference. The error is that of the computation, not of the choice of prior."
    report.results.add_table("bayes_factor", "The Bayes factor", caption, pd.DataFrame([statistics]))
    caption = "Independent estimates, with their mean and two standard errors. Rising and falling ones should mingle."
    report.checks.add_plot("ladders", "The estimates behind it", caption, plots.ladders, result, size=WIDE_FIGURE_SIZE)
    report.methods.append(
        "The Bayes factor weighs group probabilities that vary between clusters against one set for all specimens. It "
        f"was estimated by {len(result.ladders)} ladders of {len(result.temperatures)} tempered posteriors. The "
        f"p-value comes from {n_permutations:,} permutations of the labels over clusterings that never saw them."
    )


def _format_bayes_factor_answer(result: BayesFactor, n_permutations: int) -> list[str]:
    groups, log10 = f"the groups {format_names(result.groups)}", result.log10
    estimate = f"log10 Bayes factor {log10:.2f}, Monte-Carlo error {result.standard_error:.2f}"
    strength = next((adjective for bound, adjective in _STRENGTHS.items() if abs(log10) >= bound), None)
    if not result.converged:
        verdict = f"The Bayes factor for {groups} is not reliable ({estimate}); raise --n-draws before quoting it."
    elif strength is None:
        verdict = f"The data do not say whether {groups} differ ({estimate})."
    else:
        claim = "are alike" if log10 < 0 else "differ" if len(result.groups) == 2 else "are not all alike"
        verdict = f"There is {strength} evidence that {groups} {claim} ({estimate})."
    is_minimum = result.p_value * (n_permutations + 1) < 1.5
    details = f"Permuting the labels gives {format_p_value(result.p_value)}"
    details += f", the least that {n_permutations:,} permutations can give." if is_minimum else "."
    if log10 >= min(_STRENGTHS) and result.p_value > SIGNIFICANCE_LEVEL:
        details += " That does not confirm the Bayes factor; it sees only differences that show without the labels."
    elif log10 < min(_STRENGTHS) and result.p_value <= SIGNIFICANCE_LEVEL:
        details += " That points to a difference which the Bayes factor does not show, and it holds under any prior."
    scope = "Both compare whole distributions, not only means."
    return [verdict, details, f"{scope} The Bayes factor depends on the prior."]
