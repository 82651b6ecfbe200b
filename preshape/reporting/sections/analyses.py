"""Sections on the classical analyses: ANOVA, allometry, disparity, asymmetry, phylogeny and covariation."""

from typing import Any

import numpy as np

from preshape import plots
from preshape.errors import InputError
from preshape.estimators.analyses.anova import Anova, regress_on_size
from preshape.estimators.analyses.asymmetry import Asymmetry
from preshape.estimators.analyses.canonical_variates import compute_canonical_variates
from preshape.estimators.analyses.covariation import Modularity, PartialLeastSquares
from preshape.estimators.analyses.disparity import Disparity
from preshape.estimators.analyses.phylogenetic_signal import PhylogeneticSignal
from preshape.estimators.group_test import PermutationTest
from preshape.estimators.sample import ShapeSample
from preshape.plots.style import encode_groups
from preshape.reporting.formatting import SIGNIFICANCE_LEVEL, format_list, format_p_value
from preshape.reporting.report import WIDE_FIGURE_SIZE, Report
from preshape.reporting.sections.hierarchy import add_term_codings
from preshape.reporting.sections.specimens import build_specimen_table

_ANOVA_CAPTION = (
    "Sums of squares are sequential, in squared Procrustes distance. F is each mean square over that of its error "
    "term. The p-value and the effect size come from permuting that error term's units."
)
_COMPONENTS_CAPTION = "In squared Procrustes distance, with 95% posterior intervals."
_ASYMMETRY_TERMS = {"side": "directional asymmetry", "individual:side": "fluctuating asymmetry"}


def add_anova(report: Report, anova: Anova) -> None:
    """Report the table, any variance components, and the methods."""
    tested, is_gls = anova.table.dropna(subset="p_value"), anova.sample.data.tree is not None
    findings = {
        is_clear: format_list(
            f"{x.Index} (R² = {x.r_squared:.2f}, {format_p_value(x.p_value)})" for x in rows.itertuples()
        )
        for is_clear, rows in tested.groupby(tested["p_value"] <= SIGNIFICANCE_LEVEL)
    }
    allowing = "Allowing for the phylogeny, shape" if is_gls else "Shape"
    report.answer += [f"{allowing} varies with {findings[True]}."] if True in findings else []
    report.answer += [f"There is no clear effect of {findings[False]}."] if False in findings else []
    title = "Phylogenetic ANOVA (generalized least squares)" if is_gls else "Procrustes ANOVA"
    report.results.add_table("anova", title, _ANOVA_CAPTION, anova.table)
    report.summary["anova"] = anova.table
    if len(anova.variance_components) > 1:
        report.results.add_table(
            "variance_components", "Variance components", _COMPONENTS_CAPTION, anova.variance_components
        )
        report.summary["variance_components"] = anova.variance_components
    add_term_codings(report, anova.term_codings)
    report.methods.append(
        f"The terms {anova.formula} were tested by {'phylogenetic GLS' if is_gls else 'Procrustes ANOVA'} "
        f"with sequential sums of squares, by {anova.n_permutations:,} permutations of the reduced model's residuals "
        "among the units of each term's error term. Fixed terms used a statistic that allows for unequal variances."
    )


def add_cell_comparisons(report: Report, anova: Anova, term: str) -> PermutationTest | None:
    """Tabulate and return the tests between the levels of ``term``, if each has two or more units."""
    try:
        test = anova.compare_levels(term)
    except InputError as error:
        report.settings.append(f"The levels of {term} were not compared in pairs: {error}")
        return None
    caption = (
        f"Procrustes distances between means, with 95% intervals. Quote the adjusted p-values ({test.adjustment})."
    )
    report.results.add_table("pairwise_tests", f"Each pair of levels of {term}", caption, test.pairwise)
    return test


def add_ordinations(report: Report, sample: ShapeSample, groups: np.ndarray | None, blocks: Any, seed: int) -> None:
    """Draw whichever of shape against size, canonical variates and the phylomorphospace the data allow."""
    if sample.data.sizes_known and np.ptp(np.log(sample.sizes)) > 0.01 and "size" not in sample.data.covariates:
        scores = regress_on_size(sample, *encode_groups(groups, len(sample.shapes)))[1]
        caption = "Each specimen's shape, projected onto the direction in which shape changes with size within groups. "
        caption += (
            "That direction was fitted to these specimens, so they trend upward even without allometry: test log(size)."
        )
        report.results.add_plot("allometry", "Shape against size", caption, plots.allometry, scores)
        report.results.add_table("allometry", "Centroid sizes and regression scores", "", scores, is_shown=False)
    if sample.data.tree is not None:
        caption = (
            "The species' means, joined by the tree through its most likely ancestors; the open circle is the root."
        )
        report.results.add_plot("phylomorphospace", "The phylomorphospace", caption, plots.phylomorphospace, sample)
    try:
        scores = compute_canonical_variates(sample, groups, blocks=blocks, random_state=seed)
    except InputError:  # there are no groups, or they are too small to hold specimens out
        return
    caption = "Each specimen is placed on axes fitted without it, so groups separate only if they really differ."
    size = {} if "CV2" in scores else {"size": WIDE_FIGURE_SIZE}
    report.results.add_plot(
        "canonical_variates", "Cross-validated canonical variates", caption, plots.canonical_variates, scores, **size
    )
    report.results.add_table(
        "canonical_variates", "Canonical variate scores", "Cross-validated.", scores, is_shown=False
    )


def add_disparity(report: Report, result: Disparity) -> None:
    """Report the groups' variances and their tests."""
    table, variances = (
        result.intervals.assign(variance=result.variances)[["variance", "lower", "upper"]],
        result.variances,
    )
    verdict = "differ in disparity" if result.p_value <= SIGNIFICANCE_LEVEL else "do not clearly differ in disparity"
    report.answer.append(
        f"The groups {verdict} ({format_p_value(result.p_value)}). '{variances.idxmax()}' has "
        f"{variances.max() / variances.min():.2f} times the variance of '{variances.idxmin()}'."
    )
    report.results.add_plot(
        "disparity", "Disparity", _COMPONENTS_CAPTION, plots.disparity, result, size=WIDE_FIGURE_SIZE
    )
    report.results.add_table("disparity", "Procrustes variances", _COMPONENTS_CAPTION, table)
    caption = "The ratio is the second variance over the first, with its 95% interval. Quote the adjusted p-values."
    report.results.add_table("pairwise_tests", "Each pair of groups", caption, result.pairwise)
    report.summary |= {"disparity": table, "p_value": result.p_value, "pairwise": result.pairwise}
    report.methods.append(
        "Procrustes variances were compared by permuting the distances from the fitted means (Levene's test)."
    )


def add_asymmetry(report: Report, result: Asymmetry) -> None:
    """Report directional and fluctuating asymmetry."""
    for term, name in _ASYMMETRY_TERMS.items():
        r_squared, p_value = result.table.loc[term, ["r_squared", "p_value"]]
        if np.isnan(p_value):
            report.answer.append(
                f"Without replicates, {name} cannot be told from measurement error (R² = {r_squared:.2f})."
            )
        else:
            verdict = "There is" if p_value <= SIGNIFICANCE_LEVEL else "There is no clear"
            report.answer.append(f"{verdict} {name} (R² = {r_squared:.2f}, {format_p_value(p_value)}).")
    report.answer.append(
        "The sides' means are {:.4f} apart (95% interval {:.4f} to {:.4f}).".format(*result.directional)
    )
    report.results.add_table("anova", "Procrustes ANOVA of individuals and sides", _ANOVA_CAPTION, result.table)
    caption = f"{_COMPONENTS_CAPTION} Fluctuating asymmetry is individual:side, and measurement error is the residual."
    report.results.add_table("variance_components", "Variance components", caption, result.variance_components)
    report.results.add_plot("asymmetry", "Directional asymmetry", "Gray: the symmetric mean.", plots.asymmetry, result)
    report.results.add_table(
        "fluctuating", "Each individual's fluctuating asymmetry", "", result.fluctuating.to_frame(), is_shown=False
    )
    report.summary |= {"anova": result.table, "variance_components": result.variance_components}
    report.methods.append("Asymmetry was partitioned by a two-factor Procrustes ANOVA of individuals and sides.")


def add_phylogenetic_signal(report: Report, result: PhylogeneticSignal) -> None:
    """Report K and Pagel's lambda."""
    verdict = "Related species are" if result.p_value <= SIGNIFICANCE_LEVEL else "Related species are not clearly"
    report.answer += [
        f"{verdict} alike in shape (K = {result.statistic:.3f}, {format_p_value(result.p_value)}).",
        "K is 1 under Brownian motion.",
        "Pagel's lambda is {:.2f} (95% posterior interval {:.2f} to {:.2f}).".format(*result.pagel_lambda),
    ]
    report.summary |= {
        "statistic": result.statistic,
        "p_value": result.p_value,
        "pagel_lambda": result.pagel_lambda.to_dict(),
    }
    report.methods.append(
        "Phylogenetic signal was measured by Adams's multivariate K, and tested by permuting the tips."
    )


def add_modularity(report: Report, result: Modularity) -> None:
    """Report the covariance ratio."""
    verdict = "are" if result.p_value <= SIGNIFICANCE_LEVEL else "are not clearly"
    report.answer.append(
        f"The modules {verdict} more independent than other partitions {_format_statistic('covariance ratio', result)}."
    )
    report.results.add_table("modularity", "Each pair of modules", "Covariance ratios.", result.pairwise)
    report.summary |= {"statistic": result.statistic, "interval": result.interval, "p_value": result.p_value}
    report.methods.append(
        f"Modularity was measured by the covariance ratio, among {len(result.null_distribution):,} partitions."
    )


def add_pls(report: Report, result: PartialLeastSquares) -> None:
    """Report the first pair of singular axes."""
    verdict = "covary" if result.p_value <= SIGNIFICANCE_LEVEL else "do not clearly covary"
    report.answer.append(f"The two blocks {verdict} {_format_statistic('PLS correlation', result)}.")
    caption = f"The first pair of axes has {result.covariance_shares[0]:.0%} of the total squared covariance."
    report.results.add_plot("pls", "Partial least squares", caption, plots.pls_scores, result, report.data.groups)
    scores = build_specimen_table(
        report.data, {"first_block": result.x_scores[:, 0], "second_block": result.y_scores[:, 0]}
    )
    report.results.add_table("pls", "Scores on the first pair of axes", "", scores, is_shown=False)
    report.summary |= {"statistic": result.statistic, "interval": result.interval, "p_value": result.p_value}
    report.methods.append(
        "Integration was measured by two-block partial least squares, and tested by permuting one block."
    )


def _format_statistic(name: str, result: Modularity | PartialLeastSquares) -> str:
    interval = "bias-corrected 95% interval {:.2f} to {:.2f}".format(*result.interval)
    return f"({name} {result.statistic:.3f}, {interval}, {format_p_value(result.p_value)})"
