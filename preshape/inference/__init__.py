"""Algorithms: Kendall HMC, Gibbs schedules, Monte-Carlo EM and mixture samplers."""

from preshape.inference import kendall_hmc
from preshape.inference.gibbs import Repeat, Schedule, run_chain
from preshape.inference.hierarchical.blocks import (
    DEFAULT_SCHEDULE,
    GEODESIC_SCHEDULE,
    individuals_by_geodesics,
    individuals_by_hmc,
    means_by_geodesics,
    means_given_individuals,
    means_with_individuals,
)
from preshape.inference.hierarchical.context import Context, State
from preshape.inference.hierarchical.jumps import individuals_by_jumps
from preshape.inference.mixture.chain import SLICE_SCHEDULE, SPLIT_MERGE_SCHEDULE, init_chain, sample_mixture, warm_up
from preshape.inference.mixture.collapsed import SplitMerge, UpdateKappa, reallocate
from preshape.inference.mixture.slice_sampler import blocked_gibbs
from preshape.inference.mixture.state import build_mixture_context
from preshape.inference.numpyro_kernel import KendallHMC

__all__ = [
    "DEFAULT_SCHEDULE",
    "GEODESIC_SCHEDULE",
    "SLICE_SCHEDULE",
    "SPLIT_MERGE_SCHEDULE",
    "Context",
    "KendallHMC",
    "Repeat",
    "Schedule",
    "SplitMerge",
    "State",
    "UpdateKappa",
    "blocked_gibbs",
    "build_mixture_context",
    "individuals_by_geodesics",
    "individuals_by_hmc",
    "individuals_by_jumps",
    "init_chain",
    "kendall_hmc",
    "means_by_geodesics",
    "means_given_individuals",
    "means_with_individuals",
    "reallocate",
    "run_chain",
    "sample_mixture",
    "warm_up",
]
