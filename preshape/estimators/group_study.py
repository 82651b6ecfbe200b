"""The design of a comparison between groups: its replicates, covariates and blocks, and the units that are permuted."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from preshape.errors import DataWarning, InputError
from preshape.estimators.sample import ShapeSample, validate_formula
from preshape.io import Dataset
from preshape.io.validation import build_input_error, encode_labels, validate_group_sizes
from preshape.stats.blocks import should_average_cells
from preshape.stats.design import Design
from preshape.stats.formula import get_term_name, parse_random_terms
from preshape.stats.linear_model import GroupedRows, Matrix, encode_groups
from preshape.stats.pairwise import HOLM, PairwiseTests, run_pairwise_tests
from preshape.stats.permutation import TermTest, compute_min_p_value, run_group_test
from preshape.stats.phylogenetics import SpeciesCovariance
from preshape.stats.random_effects import is_nested
from preshape.stats.replicates import find_replicates
from preshape.stats.sampling_units import Blocks, assign_blocks, encode_blocks, join_columns
from preshape.stats.units import Codes, average_rows, combine_codes, get_first_rows

CELL_MEANS = "group means within blocks"
_MAX_ADJUSTED_LEVELS = 100


class Units(NamedTuple):
    """The rows that are permuted, and their name for reports."""

    rows: GroupedRows
    description: str


class GroupStudy(NamedTuple):
    """The validated labels and design of a dataset.

    Attributes:
        groups: Each record's index in ``classes``.
        specimens: Each record's specimen; the records of one specimen are averaged.
        blocks: Of the given blocks, the formula's random effects and the tree's species: the coarsest that is nested
            in the groups, or else the finest. None if there are none.
        other_levels: For each record, the levels of the other random effects that need adjusting for.
        covariance: The blocks' covariance, if they are the species of a tree.
    """

    classes: np.ndarray
    groups: Codes
    specimens: Codes
    formula: str | None
    blocks: Blocks | None
    other_levels: list[Codes]
    covariance: np.ndarray | None

    @classmethod
    def build(cls, data: Dataset, y: Any, formula: str | None, blocks: Any) -> GroupStudy:
        """The study for the arguments of `permutation_test`."""
        validate_formula(data, formula)
        classes, groups = encode_labels(data, join_columns(data, y) if isinstance(y, str) else y)
        validate_group_sizes(data, classes, groups)
        specimens = find_replicates(data, groups, include_correlated=True)
        validate_group_sizes(data[rows := get_first_rows(specimens)], classes, groups[rows])
        names = [
            *(() if blocks is None else [blocks]),
            *(get_term_name(x.grouping) for x in parse_random_terms(formula)),
        ]
        candidates = [encode_blocks(data, name, groups) for name in names]
        tree = None if data.tree is None else SpeciesCovariance.from_dataset(data)
        if tree is not None and not is_nested(groups, tree.species):
            candidates.insert(0, tree.species)
        if not candidates:
            return cls(classes, groups, specimens, formula, None, [], None)
        nested = [x for x in candidates if is_nested(x, groups)]
        chosen = min(nested, key=np.max) if nested else max(candidates, key=np.max)
        others = [x for x in candidates if not is_nested(x, chosen) and x.max() < _MAX_ADJUSTED_LEVELS]
        covariance = tree.covariance if nested and tree is not None and chosen is tree.species else None
        assigned = assign_blocks(data, chosen, classes, groups, specimens)
        return cls(classes, groups, specimens, formula, assigned, others, covariance)

    def build_design(self, sample: ShapeSample) -> Design:
        """The formula's design for ``sample``."""
        return Design.build(self.formula, sample.data, sample.table, self.groups, self.classes, self.specimens)

    def build_covariates(self, sample: ShapeSample, design: Design) -> Matrix:
        """The columns that a comparison of the groups is adjusted for, with one row for each record."""
        columns = design.expand_slopes(
            design.evaluate(sample.data, design.training_table), self.groups, len(self.classes)
        )
        return np.hstack([columns, *map(encode_groups, self.other_levels)])

    def build_units(self, sample: ShapeSample, design: Design, responses: Matrix) -> Units:
        """The means of the records' ``responses`` and covariates over replicates, and over blocks or their cells."""
        responses, covariates = (
            average_rows(x, self.specimens) for x in (responses, self.build_covariates(sample, design))
        )
        groups = self.groups[get_first_rows(self.specimens)]
        if self.blocks is None:
            return Units(GroupedRows(responses, groups, covariates), "specimens")
        _, blocks, is_crossed = self.blocks
        if is_crossed and not should_average_cells(responses, groups, covariates, blocks):
            return Units(GroupedRows(responses, groups, covariates, blocks), "specimens within blocks")
        rows = get_first_rows(cells := combine_codes(blocks, groups))
        means = average_rows(responses, cells), groups[rows], average_rows(covariates, cells)
        if is_crossed:
            return Units(GroupedRows(*means, blocks[rows]), CELL_MEANS)
        description = "whole blocks" if self.covariance is None else "species, decorrelated by the tree"
        return Units(GroupedRows(*means, None, self.covariance), description)


def run_group_tests(
    data: Dataset, units: Units, count: int, rng: np.random.Generator
) -> tuple[TermTest, PairwiseTests]:
    """The overall and the pairwise tests, with ``count`` permutations each."""
    try:
        overall = run_group_test(rng, units.rows, count)
    except InputError as error:
        raise build_input_error(data, str(error)) from error
    if units.description == CELL_MEANS and count >= 99 and compute_min_p_value(overall.null_distribution) > 0.05:
        message = (
            "the specimens of one group in one block are correlated and were averaged, and so few blocks cannot "
            "give p <= 0.05; if those specimens are independent, name the blocks in formula instead"
        )
        warnings.warn(message, DataWarning, stacklevel=3)
    if units.rows.groups.max() > 1:
        return overall, run_pairwise_tests(rng, units.rows, count)
    statistics, p_values = np.array([overall.statistic]), np.array([overall.p_value])
    return overall, PairwiseTests(np.array([[0], [1]]), statistics, p_values, p_values, HOLM)


def tabulate_pairs(classes: np.ndarray, tests: PairwiseTests) -> pd.DataFrame:
    """One row for each pair of groups."""
    columns = ["first", "second", "statistic", "p_value", "adjusted_p_value"]
    return pd.DataFrame(dict(zip(columns, [*classes[tests.pairs], *tests[1:4]], strict=True)))
