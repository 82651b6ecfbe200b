"""A permutation test of equal mean shapes, on shapes that were fitted without the labels."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from preshape.estimators.group_study import GroupStudy, run_group_tests, tabulate_pairs
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.sample import estimate_shapes, get_dataset, validate_permutation_count
from preshape.registration.pipeline import Registration
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.pairwise import HOLM, estimate_distances
from preshape.stats.permutation import STATISTIC_NAME


@dataclass(frozen=True)
class PermutationTest:
    """The result of `permutation_test`.

    Attributes:
        statistic: The studentized pseudo-F: squared differences of means over their variances, which are not pooled.
        p_value: The share of labelings, the observed one included, whose statistic is at least as large.
        null_distribution: Those labelings' statistics.
        exact: Whether every distinct labeling was used.
        pairwise: For each pair of groups: ``first``, ``second``, ``statistic``, ``p_value``, the family-wise
            ``adjusted_p_value``, and the Procrustes ``distance`` between the adjusted means, with a 95% interval from
            ``lower`` to ``upper``.
        permuted: What was permuted: ``specimens``, ``whole blocks``, ``specimens within blocks`` or ``group means
            within blocks``.
        shapes: The label-blind shapes, one per record.
        model: The fit that estimated them; None for complete landmarks, which need only Procrustes analysis.
        replicate_indices: Each record's specimen; the records of one specimen were averaged.
        mirrored: Whether each record was mirrored.
        term_codings: How each term of the formula was coded.
        adjustment: The method behind ``adjusted_p_value``.
        statistic_name: The statistic's name, for reports.
    """

    statistic: float
    p_value: float
    null_distribution: np.ndarray
    exact: bool
    pairwise: pd.DataFrame
    permuted: str
    shapes: np.ndarray
    model: HierarchicalShapeModel | None
    replicate_indices: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    mirrored: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    term_codings: dict[str, str] = field(default_factory=dict)
    adjustment: str = HOLM
    statistic_name: str = STATISTIC_NAME

    def __repr__(self) -> str:
        summary = f"{'all ' if self.exact else ''}{len(self.null_distribution)} labelings of {self.permuted}"
        lines = [f"PermutationTest({self.statistic_name}={self.statistic:.4g}, p_value={self.p_value:.4g}, {summary})"]
        record_count, specimen_count = len(self.replicate_indices), len(np.unique(self.replicate_indices))
        if specimen_count < record_count:
            lines.append(f"{record_count} records were averaged as replicates of {specimen_count} specimens")
        return "\n  ".join([*lines, *(f"{term}: {coding}" for term, coding in self.term_codings.items())])


def permutation_test(
    X: Any,
    y: Any = None,
    *,
    n_permutations: int = 9999,
    formula: str | None = None,
    blocks: Any = None,
    random_state: RandomState = None,
    registration: Registration | None = None,
    **options: Any,
) -> PermutationTest:
    """Test whether two or more groups differ in mean shape. Replicates that share a name are averaged first.

    Args:
        X: A dataset, a list of ``(points, dims)`` arrays, one array, or a `ShapeSample`.
        y: The groups, or their column, or several columns joined by colons; by default the dataset's.
        n_permutations: How many random labelings to use, unless there are so few that all can be.
        formula: Covariates to adjust for, such as ``"log(size) + age"``. A column of a few repeated integers is a
            factor; ``I(column)`` makes it a slope. A random effect, ``(1 | plant)``, acts as ``blocks``.
        blocks: What the specimens are nested in, such as the plant of each leaf: one label per record, or the name of
            a covariate, ``group`` or ``specimen``, or several names joined by colons.
        random_state: A seed or a generator.
        registration: The result of `HierarchicalShapeModel.register` for ``X``, to avoid repeating it.
        **options: For the label-blind `HierarchicalShapeModel`, such as ``kind`` and ``upright``.

    >>> landmarks = np.random.default_rng(0).normal(size=(8, 5, 2))
    >>> len(permutation_test(landmarks, [0, 0, 0, 0, 1, 1, 1, 1]).null_distribution)
    35
    """
    data, seed = get_dataset(X), to_seed(random_state)
    validate_permutation_count(n_permutations)
    study = GroupStudy.build(data, y, formula, blocks)
    sample = estimate_shapes(X, random_state=seed, registration=registration, specimens=study.specimens, **options)
    design = study.build_design(sample)
    units = study.build_units(sample, design, sample.shapes.reshape(len(data), -1))
    overall, tests = run_group_tests(data, units, n_permutations, np.random.default_rng(seed))
    pairwise = tabulate_pairs(study.classes, tests)
    pairwise[["distance", "lower", "upper"]] = np.column_stack(estimate_distances(units.rows, tests.pairs))
    details = study.specimens, sample.mirrored, design.codings, tests.adjustment
    return PermutationTest(*overall, pairwise, units.description, sample.shapes, sample.model, *details)
