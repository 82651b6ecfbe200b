"""Figures. Each function draws on the matplotlib axes ``ax``, or on a new figure, and returns the axes."""

from preshape.plots.analyses import allometry, asymmetry, canonical_variates, disparity, phylomorphospace, pls_scores
from preshape.plots.diagnostics import chain_trace, em_trace
from preshape.plots.differences import deformation_grid, difference, intervals
from preshape.plots.evidence import co_clustering, confusion_matrix, ladders, permutation_histogram
from preshape.plots.means import group_means
from preshape.plots.shapes import aligned, correspondence
from preshape.plots.sphere import directions
from preshape.plots.variation import modes, morphospace, spectrum

__all__ = [
    "aligned",
    "allometry",
    "asymmetry",
    "canonical_variates",
    "chain_trace",
    "co_clustering",
    "confusion_matrix",
    "correspondence",
    "deformation_grid",
    "difference",
    "directions",
    "disparity",
    "em_trace",
    "group_means",
    "intervals",
    "ladders",
    "modes",
    "morphospace",
    "permutation_histogram",
    "phylomorphospace",
    "pls_scores",
    "spectrum",
]
