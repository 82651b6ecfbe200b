"""Cross-validated canonical variates."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes
from sklearn.covariance import ledoit_wolf

from preshape.estimators.group_study import GroupStudy
from preshape.estimators.sample import estimate_shapes, get_dataset
from preshape.io.validation import build_input_error
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.covariation import reduce_columns
from preshape.stats.linear_model import Matrix
from preshape.stats.replicates import split_folds
from preshape.stats.units import Codes, average_rows, combine_codes, get_first_rows

_FOLD_COUNT = 10
_MAX_AXES = 10


def compute_canonical_variates(
    X: Any, y: Any = None, *, blocks: Any = None, random_state: RandomState = None, **options: Any
) -> pd.DataFrame:
    """Each record's ``group`` and its scores ``CV1``, ``CV2``... on discriminant axes that were fitted without it.

    Axes fitted to all specimens separate any groups when there are many coordinates; these do not. Replicates, and
    the specimens of one block, are held out together. The arguments are as in `permutation_test`.
    """
    data, seed = get_dataset(X), to_seed(random_state)
    study = GroupStudy.build(data, y, None, blocks)
    sample = estimate_shapes(X, random_state=seed, specimens=study.specimens, **options)
    groups, features = study.groups, reduce_columns(sample.vectors)
    units = study.specimens if study.blocks is None else study.blocks.codes[study.specimens]
    unit_counts = np.bincount(groups[get_first_rows(combine_codes(units, groups))])
    reference = average_rows(features @ _fit_axes(features, groups), groups)
    scores = np.empty((len(data), reference.shape[1]))
    for train, test in split_folds(groups, units, int(np.clip(unit_counts.max(), 2, _FOLD_COUNT)), seed):
        if len(np.unique(groups[train])) < len(study.classes) or len(train) <= len(study.classes):
            raise build_input_error(data, "there are too few specimens or blocks in a group to hold some out")
        axes = _fit_axes(features[train], groups[train])
        means = average_rows(features[train] @ axes, groups[train])
        scores[test] = features[test] @ axes @ orthogonal_procrustes(means, reference)[0]
    columns = {f"CV{number}": column for number, column in enumerate(scores.T[:_MAX_AXES], 1)}
    return pd.DataFrame({"group": study.classes[groups]} | columns, pd.Index(data.names, name="specimen"))


def _fit_axes(features: Matrix, groups: Codes) -> Matrix:
    """Fisher's discriminant axes, of unit variance under the Ledoit-Wolf estimate of the within-group covariance."""
    means = average_rows(features, groups)
    values, vectors = np.linalg.eigh(ledoit_wolf(features - means[groups], assume_centered=True)[0])
    whitening = vectors / np.sqrt(np.maximum(values, 1e-6 * values.max() + 1e-24))
    return (
        whitening @ np.linalg.svd((means - means.mean(axis=0)) @ whitening, full_matrices=False)[2][: len(means) - 1].T
    )
