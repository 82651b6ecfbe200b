"""Whether the rows that share a block and a group are independent, in blocks that hold several groups."""

import numpy as np
from scipy import stats
from scipy.special import gammaln

from preshape.stats.linear_model import LinearModel, Matrix, encode_groups
from preshape.stats.units import Codes, combine_codes, get_first_rows

_SUFFICIENT_LABELINGS, _MIN_LABELINGS = 100, 20  # of the cell means; fewer than 20 cannot give p <= 0.05
_POOLING_LEVEL, _STRICT_LEVEL = 0.25, 0.01
_MAX_REPLICATE_COUNT = 5
_REPLICATE_VARIANCE_RATIO = 9  # between cells to within; an intraclass correlation of 0.9


def should_average_cells(responses: Matrix, groups: Codes, covariates: Matrix, blocks: Codes) -> bool:
    """Whether the unit of a test within ``blocks`` is the cell (one group in one block) and not the row.

    Cell means keep the level whatever the correlation within cells, and with many blocks they cost little power. With
    few, rows are the units unless the block-by-group interaction shows that they are correlated.
    """
    cells = combine_codes(blocks, groups)
    cell_size = len(cells) / (cells.max() + 1)
    if cell_size == 1:
        return False
    cell_counts = np.bincount(blocks[get_first_rows(cells)])
    log_labeling_count = gammaln(cell_counts + 1).sum() - gammaln(cell_counts.max() + 1)
    additive = LinearModel.build(encode_groups(groups), covariates, blocks)
    cell_df = cells.max() + 1 - len(cell_counts) - additive.basis.shape[1]
    if log_labeling_count >= np.log(_SUFFICIENT_LABELINGS) and cell_df >= len(cell_counts) / 2:
        return True
    full = LinearModel.build(np.empty((len(cells), 0)), covariates, cells)
    interaction_df = additive.residual_df - full.residual_df
    if min(interaction_df, full.residual_df) < 1:
        return False
    additive_residuals = additive.compute_residuals(responses)
    within = np.sum(full.compute_residuals(responses) ** 2) + 1e-300
    ratio = (np.sum(additive_residuals**2) - within) / interaction_df / (within / full.residual_df)
    # Box's approximation: both degrees of freedom are multiplied by the effective number of dimensions.
    eigenvalues = np.linalg.svdvals(additive_residuals) ** 2 + 1e-100
    dimension = eigenvalues.sum() ** 2 / np.sum(eigenvalues**2)
    p_value = stats.f.sf(ratio, dimension * interaction_df, dimension * full.residual_df)
    if log_labeling_count >= np.log(_MIN_LABELINGS):
        return bool(p_value <= _POOLING_LEVEL)
    # Large cells are samples from a few fixed blocks, unless their rows are as close as repeated measurements.
    is_replicated = cell_size <= _MAX_REPLICATE_COUNT or ratio > 1 + _REPLICATE_VARIANCE_RATIO * cell_size
    return bool(p_value <= _STRICT_LEVEL and is_replicated)
