"""Procrustes ANOVA, phylogenetic generalized least squares and allometry."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from preshape.errors import InputError
from preshape.estimators.group_test import PermutationTest, permutation_test
from preshape.estimators.sample import (
    ShapeSample,
    estimate_shapes,
    get_dataset,
    validate_formula,
    validate_permutation_count,
)
from preshape.io.validation import build_input_error, encode_labels
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.anova import compute_table
from preshape.stats.design import Design
from preshape.stats.formula import get_term_name, parse_formula, parse_random_terms
from preshape.stats.linear_model import Matrix
from preshape.stats.phylogenetics import SpeciesCovariance
from preshape.stats.random_effects import RandomEffect, build_random_effects, is_nested, sort_effects
from preshape.stats.replicates import find_fit_units
from preshape.stats.sampling_units import Blocks, encode_blocks
from preshape.stats.subspace import Subspace
from preshape.stats.units import Codes, average_rows, combine_codes, get_first_rows
from preshape.stats.variance_components import VarianceComponents


@dataclass(frozen=True)
class LinearTerms:
    """A formula evaluated on a sample, with replicates averaged and any phylogenetic covariance whitened away.

    Attributes:
        specimens: Each record's row in ``responses``.
        fixed: The columns of each fixed term.
    """

    specimens: Codes
    responses: Matrix
    fixed: dict[str, Matrix]
    effects: list[RandomEffect]
    codings: dict[str, str]

    @classmethod
    def build(
        cls, sample: ShapeSample, formula: str | None, blocks: Any = None, responses: Matrix | None = None
    ) -> LinearTerms:
        """The terms of ``formula``, with ``blocks`` as random effects. ``responses`` default to the shapes."""
        data, table = sample.data, sample.table
        groups = np.zeros(len(data), int) if data.groups is None else combine_codes(np.asarray(data.groups))
        rows = get_first_rows(specimens := find_fit_units(data, groups, formula))
        design = Design.encode(formula, data, table, specimens)
        columns = design.build_columns(terms := parse_formula(formula), data, table)
        labels, values = columns.columns.get_level_values(0), average_rows(columns.to_numpy(), specimens)
        effects = build_random_effects(design, data, table)
        effects = [RandomEffect(x.name, combine_codes(x.levels[rows]), x.loadings[rows]) for x in effects]
        responses = average_rows(sample.vectors if responses is None else responses, specimens)
        if blocks is not None:
            codes = combine_codes(encode_blocks(data, blocks, groups)[rows])
            effects += _build_block_effects(blocks if isinstance(blocks, str) else "block", codes, responses, values)
        codings = design.codings
        if data.tree is not None:
            tree = SpeciesCovariance.from_dataset(data[rows])
            responses, values = np.split(tree.whiten(np.hstack([responses, values])), [responses.shape[1]], axis=1)
            species = RandomEffect.from_labels(data.tree.column, tree.species)
            is_fixed = Subspace.build([values], len(rows)).contains(species.build_matrix())
            effects += [species] * (species.level_count < len(rows) and not is_fixed)
            codings["phylogeny"] = f"generalized least squares under Brownian motion, for {species.level_count} species"
        fixed = {name: values[:, labels == name] for name in map(get_term_name, terms)}
        effects = [x._replace(name=f"(1 | {x.name})") if x.name in fixed else x for x in sort_effects(effects)]
        return cls(specimens, responses, fixed, effects, codings | {x.name: x.describe() for x in effects})

    @property
    def columns(self) -> Matrix:
        """All fixed terms' columns."""
        return np.hstack([self.responses[:, :0], *self.fixed.values()])

    def compute_residuals(self) -> Matrix:
        """Independent rows of residuals about the fixed terms: with random effects, the means of the coarsest."""
        residuals = self.responses - Subspace.build([self.columns], len(self.responses)).project(self.responses)
        residuals = average_rows(residuals, self.effects[0].levels) if self.effects else residuals
        return residuals - residuals.mean(axis=0)


def _build_block_effects(name: str, blocks: Codes, responses: Matrix, columns: Matrix) -> list[RandomEffect]:
    """`Blocks.to_effects`, with the cells of the formula's factors as the groups."""
    is_indicator = np.isin(columns, (0, 1)).all(axis=0)
    cells = combine_codes(0 * blocks, *columns.T[is_indicator])
    return Blocks(name, blocks, not is_nested(blocks, cells)).to_effects(responses, cells, columns[:, ~is_indicator])


@dataclass(frozen=True)
class Anova:
    """The result of `compute_anova`.

    Attributes:
        table: One row for each term and for the ``residual``: ``df``, the sequential ``sum_of_squares``, ``r_squared``,
            ``f_statistic`` against the mean square of its ``error_term``, ``effect_size`` and ``p_value``.
        variance_components: For each random effect and the residual: its ``variance`` in squared Procrustes distance,
            a 95% posterior interval from ``lower`` to ``upper``, and its ``share``.
        term_codings: How each term was coded.
    """

    table: pd.DataFrame
    variance_components: pd.DataFrame
    term_codings: dict[str, str]
    formula: str
    n_permutations: int
    sample: ShapeSample = field(repr=False)
    blocks: Any = field(repr=False)
    seed: int = field(repr=False)

    def __repr__(self) -> str:
        return "\n".join([self.table.to_string(), *(f"{term}: {x}" for term, x in self.term_codings.items())])

    def compare_levels(self, term: str) -> PermutationTest:
        """Tests and Procrustes distances between the levels of a factor, or between the cells of ``"a:b"``.

        They are adjusted for the formula's random effects, and for its terms that share no column with ``term``.
        """
        columns = {name.strip().strip("`") for name in term.split(":")}
        others = [get_term_name(x) for x in parse_formula(self.formula) if not any(y.columns & columns for y in x)]
        others += [f"(1 | {get_term_name(x.grouping)})" for x in parse_random_terms(self.formula)]
        options: dict[str, Any] = {
            "blocks": self.blocks,
            "n_permutations": self.n_permutations,
            "random_state": self.seed,
        }
        return permutation_test(self.sample, term, formula=" + ".join(others), **options)


def compute_anova(
    X: Any,
    formula: str = "group",
    *,
    blocks: Any = None,
    n_permutations: int = 9999,
    random_state: RandomState = None,
    **options: Any,
) -> Anova:
    """Procrustes ANOVA with sequential sums of squares. If the dataset has a tree, it is phylogenetic GLS.

    Fixed terms come first, as written but with interactions last, and then the random effects from the fewest levels
    to the most. A term's error is the coarsest random effect within whose units it does not vary, or else the
    residual. Its p-value comes from permuting those units' residuals, with a statistic that allows unequal variances.

    Args:
        X: A dataset, a list of ``(points, dims)`` arrays, one array, or a `ShapeSample`.
        formula: The terms, such as ``"species * log(size) + (1 | site/plant)"``.
        blocks: As in `permutation_test`; they are a random intercept. Correlated specimens that share a block
            and all factors' levels add another, ``block:group``.
        n_permutations: The number of permutations for each term.
        random_state: A seed or a generator.
        **options: As in `estimate_shapes`.
    """
    validate_permutation_count(n_permutations)
    validate_formula(get_dataset(X), formula)
    if not parse_formula(formula) and not parse_random_terms(formula):
        raise InputError(f"the formula {formula!r} has no term to test")
    sample = estimate_shapes(X, random_state=(seed := to_seed(random_state)), **options)
    terms, rng = LinearTerms.build(sample, formula, blocks), np.random.default_rng(seed)
    try:
        table = compute_table(rng, terms.responses, terms.fixed | {x.name: x for x in terms.effects}, n_permutations)
    except InputError as error:
        raise build_input_error(sample.data, str(error)) from None
    components = VarianceComponents.estimate(terms.responses, terms.columns, terms.effects).summarize(rng)
    return Anova(table, components, terms.codings, formula, n_permutations, sample, blocks, seed)


@dataclass(frozen=True)
class Allometry:
    """The result of `compute_allometry`.

    Attributes:
        anova: The tests of ``log(size)`` and, with groups, of ``group`` and of unequal slopes, ``log(size):group``.
        slopes: For each group, the change of shape per unit of log size.
        scores: For each record: its ``centroid_size``, its ``score`` along the pooled within-group slope, and the
            ``fitted`` score on its own group's line.
    """

    anova: Anova
    slopes: dict[Any, Float[np.ndarray, "points dims"]] = field(repr=False)
    scores: pd.DataFrame = field(repr=False)

    @property
    def table(self) -> pd.DataFrame:
        return self.anova.table


def compute_allometry(
    X: Any,
    y: Any = None,
    *,
    blocks: Any = None,
    n_permutations: int = 9999,
    random_state: RandomState = None,
    **options: Any,
) -> Allometry:
    """Test whether shape changes with size, and whether it does so alike in the groups ``y``, if there are any.

    The other arguments are as in `compute_anova`.
    """
    data = get_dataset(X)
    classes, groups = encode_labels(data, ["all"] * len(data) if y is None and data.groups is None else y)
    sample = estimate_shapes(X, random_state=(seed := to_seed(random_state)), **options)
    sample = replace(
        sample,
        data=replace(data, groups=classes[groups], covariates=data.covariates.drop(columns="group", errors="ignore")),
    )
    formula = "log(size)" + " * group" * (len(classes) > 1)
    anova = compute_anova(sample, formula, blocks=blocks, n_permutations=n_permutations, random_state=seed)
    return Allometry(anova, *regress_on_size(sample, classes, groups))


def regress_on_size(
    sample: ShapeSample, classes: np.ndarray, groups: Codes
) -> tuple[dict[Any, np.ndarray], pd.DataFrame]:
    """The ``slopes`` and the ``scores`` of `Allometry`, by ordinary least squares."""
    sizes = sample.table["size"].to_numpy(float)
    offsets = np.log(sizes) - average_rows(np.log(sizes), groups)[groups]
    products = average_rows(offsets[:, None] * sample.vectors, groups)
    slopes = products / np.maximum(average_rows(offsets**2, groups), 1e-24)[:, None]
    direction = np.bincount(groups) @ products
    direction /= np.linalg.norm(direction)
    scores = sample.vectors @ direction
    fitted = average_rows(scores, groups)[groups] + offsets * (slopes @ direction)[groups]
    columns = {"centroid_size": sizes * np.sqrt(sample.shapes.shape[1]), "score": scores, "fitted": fitted}
    table = pd.DataFrame({"group": classes[groups]} | columns, pd.Index(sample.data.names, name="specimen"))
    return dict(zip(classes.tolist(), slopes.reshape(-1, *sample.shapes.shape[1:]), strict=True)), table
