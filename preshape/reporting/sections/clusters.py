"""The section on a clustering."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from preshape import plots
from preshape.estimators.mixture.density import DPMixture
from preshape.reporting.formatting import format_convergence, format_count
from preshape.reporting.report import WIDE_FIGURE_SIZE, Report
from preshape.reporting.sections.specimens import build_specimen_table


def add_clusters(report: Report, mixture: DPMixture) -> None:
    """Report the partition of a fitted ``mixture``, its uncertainty and its diagnostics."""
    clusters, sizes, table = mixture.labels_ + 1, np.bincount(mixture.labels_), mixture.summary()
    low, high = table.loc["n_clusters", ["2.5%", "97.5%"]]
    n_components = int(mixture.components_.max()) + 1
    report.answer += [
        f"The {len(clusters):,} specimens are best summarized as {format_count(len(sizes), 'cluster')}"
        + (f"; the largest holds {sizes.max():,} and the smallest {sizes.min():,}." if len(sizes) > 1 else "."),
        f"The model's own draws hold {np.floor(low):.0f} to {np.ceil(high):.0f} clusters (95% interval), small and "
        "transient ones included. A cluster need not be a natural group: one elongated group can take several.",
    ]
    if n_components > len(sizes):
        report.answer.append(
            f"For that reason the {n_components} that best summarize the draws were joined where they touch. "
            "The interval, the co-clustering probabilities and the support describe them before joining."
        )
    if not mixture.converged_:
        report.answer.insert(1, "The chains did not converge, so these clusters are not to be relied on.")
    report.diagnostics.append(
        f"The mixture {format_convergence(mixture.converged_)}: R-hat {table['r_hat'].max():.3f}, "
        f"effective sample size {table['ess'].min():.0f} (the worse of kappa and the number of clusters)."
    )
    report.summary |= {
        "n_clusters": len(sizes),
        "cluster_sizes": sizes,
        "clusters": clusters,
        "kernel": mixture.kernel_,
    }
    report.summary |= {"converged": mixture.converged_, "posterior": table.rename_axis("variable")}

    caption = "Dark: two specimens share a cluster in most draws. Red squares are the clusters reported."
    draw = partial(plots.co_clustering, mixture)
    report.results.add_plot("co_clustering", "How sure the clusters are", caption, draw, size=(4.6, 4.6))
    if report.data.groups is not None and len(report.summary["groups"]) > 1:
        _compare_with_groups(report, clusters)
    component_column = {"before joining": mixture.components_ + 1} if n_components > len(sizes) else {}
    columns = {"cluster": clusters, **component_column, "support": _compute_support(mixture)}
    caption = "Support is the average probability of sharing a cluster with each other member; empty for a lone one."
    report.results.add_table("clusters", "Each specimen's cluster", caption, build_specimen_table(report.data, columns))
    caption = "Kappa is the clusters' concentration: larger is tighter."
    report.checks.add_table("posterior", "The mixture's posterior", caption, report.summary["posterior"])
    caption = "One color a chain. They start from one cluster or from many, and should overlap."
    report.checks.add_plot("chains", "The chains", caption, plots.chain_trace, mixture, size=WIDE_FIGURE_SIZE)
    report.methods.append("The clustering was chosen to minimize the mean variation of information from the draws.")
    if mixture.space_.has_dense_points:
        report.methods.append("Clusters that shared more nearest-neighbor links than chance would give were joined.")


def _compute_support(mixture: DPMixture) -> np.ndarray:
    """Each specimen's mean posterior probability of sharing a cluster with its component's other members."""
    labels, co_clustered_counts = mixture.components_, np.zeros(len(mixture.components_))
    for partition in mixture.partitions_:
        joint_codes = partition.astype(int) * (labels.max() + 1) + labels
        co_clustered_counts += np.bincount(joint_codes)[joint_codes] - 1
    peer_counts = np.bincount(labels)[labels] - 1
    return co_clustered_counts / len(mixture.partitions_) / np.where(peer_counts > 0, peer_counts, np.nan)


def _compare_with_groups(report: Report, clusters: np.ndarray) -> None:
    report.summary["adjusted_rand_index"] = agreement = adjusted_rand_score(report.data.groups, clusters)
    report.answer.append(
        f"The given groups were not used. Their agreement with the clusters is {agreement:.2f} (adjusted Rand index: "
        "1 is perfect, and 0 is chance)."
    )
    table = pd.crosstab(np.asarray(report.data.groups), clusters, rownames=["group"]).add_prefix("cluster ")
    report.results.add_table("clusters_by_group", "Clusters and given groups", "Counts of specimens.", table)
