"""Comparison of fitted hierarchical models by PSIS-LOO."""

from collections.abc import Mapping

import jax
import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.models.hierarchical.likelihoods import KernelLikelihood


def compare_models(models: Mapping[str, HierarchicalShapeModel]) -> pd.DataFrame:
    """Rank models of the same specimens by their expected log predictive density, with ``arviz.compare``.

    Args:
        models: Fitted models by name.

    Returns:
        ArviZ's table, with the best model first.

    Raises:
        InputError: The models have different specimens, or kernel-norm likelihoods that differ. Such a likelihood has
            no normalizing constant, so its values are comparable only for the same width, noise and weight.
    """
    from arviz_stats import compare

    (first_name, first), *others = models.items()
    for name, model in others:
        if model.names_ != first.names_ or not np.array_equal(model.replicate_indices_, first.replicate_indices_):
            raise InputError(f"the models {first_name!r} and {name!r} were fitted to different specimens")
        leaves, structures = zip(*(jax.tree.flatten(x.likelihood_) for x in (first, model)), strict=True)
        is_same = structures[0] == structures[1] and first.mean_shape_.shape == model.mean_shape_.shape
        is_same = is_same and all(
            np.shape(a) == np.shape(b) and np.allclose(a, b) for a, b in zip(*leaves, strict=True)
        )
        if not is_same and any(isinstance(x.likelihood_, KernelLikelihood) for x in (first, model)):
            raise InputError(f"the models {first_name!r} and {name!r} need the same likelihood and n_points")
    return compare({name: model.posterior_ for name, model in models.items()}, round_to="none")
