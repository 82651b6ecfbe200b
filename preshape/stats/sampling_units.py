"""The independent units of a study: blocks, and the means of replicates."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from preshape.io import Dataset
from preshape.io.validation import build_input_error, encode_labels
from preshape.stats.blocks import should_average_cells
from preshape.stats.design import build_covariate_table
from preshape.stats.linear_model import Matrix
from preshape.stats.random_effects import RandomEffect
from preshape.stats.units import Codes, combine_codes, get_first_rows


def get_columns(data: Dataset, table: pd.DataFrame, text: str) -> list[pd.Series]:
    """The column of ``table`` that ``text`` names, or the several that it joins by colons."""
    names = [text] if text in table else [name.strip().strip("`") for name in text.split(":")]
    for name in (name for name in names if name not in table):
        raise build_input_error(data, f"there is no covariate {name!r}; there are: {', '.join(map(str, table))}")
    return [table[name] for name in names]


def join_columns(data: Dataset, text: str) -> pd.Series:
    """Labels from `get_columns` of the dataset: one column's values, or several columns' joined by colons."""
    first, *others = get_columns(data, build_covariate_table(data), text)
    return first.astype("str").str.cat([x.astype("str") for x in others], sep=":") if others else first


def encode_blocks(data: Dataset, blocks: Any, groups: Codes) -> Codes:
    """Each record's block index; ``blocks`` is as in `permutation_test`."""
    columns = [blocks]
    if isinstance(blocks, str):
        table = build_covariate_table(data)
        columns = get_columns(data, table if "group" in table else table.assign(group=groups), blocks)
    return combine_codes(*(encode_labels(data, column, what="block")[1] for column in columns))


class Blocks(NamedTuple):
    """Each specimen's block, and whether the blocks are crossed with the groups, not nested in them."""

    name: str
    codes: Codes
    is_crossed: bool

    def to_effects(self, responses: Matrix, groups: Codes, covariates: Matrix) -> list[RandomEffect]:
        """The random effects that give a model the units that a test has with these blocks."""
        effects = [RandomEffect.from_labels(self.name, self.codes)]
        if self.is_crossed and should_average_cells(responses, groups, covariates, self.codes):
            effects.append(RandomEffect.from_labels(f"{self.name}:group", self.codes, groups))
        return [effect for effect in effects if 1 < effect.level_count < len(groups)]


def assign_blocks(data: Dataset, blocks: Any, classes: np.ndarray, groups: Codes, specimens: Codes) -> Blocks:
    """The blocks of ``specimens``, from ``blocks`` as in `permutation_test`.

    Without ``blocks`` each specimen is a block. If its records lie in several blocks, that set of blocks is its block.
    """
    first_rows, name = get_first_rows(specimens), blocks if isinstance(blocks, str) else "block"
    if blocks is None:
        return Blocks(name, np.arange(len(first_rows)), False)
    record_blocks = encode_blocks(data, blocks, groups)
    codes, groups = record_blocks[first_rows], groups[first_rows]
    if (codes[specimens] != record_blocks).any():
        codes = combine_codes(pd.Series(record_blocks).groupby(specimens).agg(frozenset).to_numpy())
    cells = get_first_rows(combine_codes(codes, groups))
    is_mixed, block_counts = np.bincount(codes[cells]) > 1, np.bincount(groups[cells])
    if is_mixed.sum() > (np.bincount(codes) > 1).sum() / 2:
        return Blocks(name, codes, True)
    if is_mixed.any():
        cause = "is in a block that holds several groups, while most blocks hold one; check the blocks and the labels"
        raise build_input_error(data, cause, int(first_rows[is_mixed[codes].argmax()]))
    if block_counts.min() < 2:
        label = classes[block_counts.argmin()].item()
        raise build_input_error(data, f"group {label!r} is a single block; each group needs two or more")
    return Blocks(name, codes, False)
