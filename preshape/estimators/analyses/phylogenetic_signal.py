"""Phylogenetic signal in shape."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from preshape.estimators.sample import ShapeSample, estimate_shapes, get_dataset, validate_permutation_count
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.permutation import compute_p_value, iterate_permutations
from preshape.stats.phylogenetics import SpeciesCovariance
from preshape.stats.units import average_rows


@dataclass(frozen=True)
class PhylogeneticSignal:
    """The result of `compute_phylogenetic_signal`.

    Attributes:
        statistic: Adams's multivariate K: 1 under Brownian motion, and less if relatives are less alike than that.
        p_value: Of the test that shape is unrelated to the tree.
        pagel_lambda: The posterior ``median`` of the share of variance that follows the tree, and its 95% interval
            from ``lower`` to ``upper``.
    """

    statistic: float
    p_value: float
    pagel_lambda: pd.Series
    null_distribution: np.ndarray = field(repr=False)
    sample: ShapeSample = field(repr=False)


def compute_phylogenetic_signal(
    X: Any, *, n_permutations: int = 9999, random_state: RandomState = None, **options: Any
) -> PhylogeneticSignal:
    """Measure how far the species' mean shapes follow the dataset's tree; the arguments are as in `compute_anova`."""
    validate_permutation_count(n_permutations)
    tree, seed = SpeciesCovariance.from_dataset(get_dataset(X)), to_seed(random_state)
    sample = estimate_shapes(X, random_state=seed, **options)
    means = average_rows(sample.vectors, tree.species)
    null = tree.compute_signal(means, iterate_permutations(np.random.default_rng(seed), len(means), n_permutations))
    pagel_lambda = pd.Series(tree.estimate_lambda(means), ["median", "lower", "upper"])
    return PhylogeneticSignal(float(null[0]), compute_p_value(null[0], null), pagel_lambda, null, sample)
