"""Sequential analysis of variance, in which each term is tested against the variation among its own units."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from preshape.errors import InputError
from preshape.stats.linear_model import LinearModel, Matrix
from preshape.stats.permutation import TermTest, compute_p_value, draw_permutations, run_term_test
from preshape.stats.random_effects import RandomEffect, is_nested
from preshape.stats.subspace import ModelTerm, Subspace
from preshape.stats.units import Codes, average_rows, get_first_rows
from preshape.stats.variance_components import RESIDUAL

_MAX_STUDENTIZED_COLUMNS = 40  # studentizing costs the cube of this for each permutation
_BACKFITTING_ITERATIONS = 30
_BATCH_ELEMENTS = 2**19
_ROUNDING_TOLERANCE = 1e-9


def compute_table(
    rng: np.random.Generator, responses: Matrix, terms: dict[str, ModelTerm], n_permutations: int
) -> pd.DataFrame:
    """The ANOVA table of ``terms``, in their order. Random effects are ordered from the coarsest to the finest.

    Raises:
        InputError: A term adds no degree of freedom to those before it.
    """
    row_count, names, values = len(responses), list(terms), list(terms.values())
    responses = responses - responses.mean(axis=0)
    spans = [Subspace.build(values[:count], row_count) for count in range(len(values) + 1)]
    dfs = np.diff([*(span.rank for span in spans), row_count])
    for name in (name for name, df in zip(names, dfs, strict=False) if df < 1):
        raise InputError(f"the term {name!r} follows from the terms before it, and has 0 degrees of freedom")
    sums = np.diff([*(span.compute_sum_of_squares(responses) for span in spans), np.sum(responses**2)]).clip(0)
    mean_squares = dict(zip([*names, RESIDUAL], sums / np.where(dfs > 0, dfs, np.nan), strict=True))
    effects = [term for term in values if isinstance(term, RandomEffect)]
    pairs = zip(values, spans, strict=False)
    bases = [x if isinstance(x, RandomEffect) else span.compute_complement(x - x.mean(axis=0)) for x, span in pairs]

    rows = []
    for index, (name, term) in enumerate(terms.items()):
        error = _find_error_term(term, effects) or _find_informative_effect(bases[index], effects, mean_squares)
        units = _Units.build(error, row_count)
        others = [x for other, x in enumerate(bases) if other != index]
        test = _run_test(rng, units, responses, bases[index], others, n_permutations)
        error_name = RESIDUAL if error is None else error.name
        with np.errstate(divide="ignore", invalid="ignore"):
            f_statistic = mean_squares[name] / mean_squares[error_name]
        p_value, effect_size = (np.nan, np.nan) if test is None else (test.p_value, compute_effect_size(test))
        rows.append((f_statistic, effect_size, p_value, error_name))
    columns = {"df": dfs, "sum_of_squares": sums, "r_squared": sums / (sums.sum() or 1)}
    tested = zip(*rows, (np.nan, np.nan, np.nan, ""), strict=True)
    columns |= dict(zip(("f_statistic", "effect_size", "p_value", "error_term"), map(np.array, tested), strict=True))
    return pd.DataFrame(columns, pd.Index([*names, RESIDUAL], name="term"))


def compute_effect_size(test: TermTest) -> float:
    """The standard deviate of the log statistic in its permutation distribution."""
    logs = np.log(np.maximum(np.r_[test.statistic, test.null_distribution], 1e-300))
    return float((logs[0] - logs[1:].mean()) / (logs[1:].std() or np.nan))


def _find_error_term(term: ModelTerm, effects: list[RandomEffect]) -> RandomEffect | None:
    """The coarsest random effect within whose units ``term`` does not vary; None stands for the residual."""
    is_random = isinstance(term, RandomEffect)
    columns = term.build_matrix() if isinstance(term, RandomEffect) else term - term.mean(axis=0)
    for index, effect in enumerate(effects):
        same_levels = [x for x in effects[: index + 1] if np.array_equal(x.levels, effect.levels)]
        is_own = is_random and any(x is term for x in same_levels)
        if not is_own and Subspace.build(same_levels, len(effect.levels)).contains(columns):
            return effect
    return None


def _find_informative_effect(
    basis: ModelTerm, effects: list[RandomEffect], mean_squares: dict[str, float]
) -> RandomEffect | None:
    """For a fixed term that varies within units too, the coarsest effect whose units' means determine it better."""
    if isinstance(basis, RandomEffect):
        return None
    for effect in (x for x in effects if x.is_intercept):
        share = Subspace.build([effect], len(basis)).compute_sum_of_squares(basis) / basis.shape[1]
        if share > 0.5 and share * mean_squares[RESIDUAL] > (1 - share) * mean_squares[effect.name]:
            return effect
    return None


class _Units(NamedTuple):
    """The exchangeable units of an error term: rows, the means of its levels, or their slopes.

    Each slope is a stratum of two units, itself and its negative, so that permuting them flips its sign.

    Attributes:
        weights: The linear map from rows to units.
        rows: A row of each unit.
        levels: Each row's level of the error term.
        pairs: For slopes, the random effect that pairs the units.
    """

    weights: sparse.csr_array
    rows: np.ndarray
    levels: Codes
    pairs: list[RandomEffect]

    @classmethod
    def build(cls, error: RandomEffect | None, row_count: int) -> _Units:
        error = error or RandomEffect(RESIDUAL, np.arange(row_count), np.ones(row_count))
        levels, loadings, rows = error.levels, error.loadings, get_first_rows(error.levels)
        loadings = loadings if error.is_intercept else loadings - average_rows(loadings, levels)[levels]
        is_used = (squares := np.bincount(levels, loadings**2)) > _ROUNDING_TOLERANCE
        weights = error._replace(loadings=loadings / np.where(is_used, squares, 1)[levels]).build_matrix().T.tocsr()
        if error.is_intercept:
            return cls(weights, rows, levels, [])
        pairs = RandomEffect.from_labels(error.name, np.tile(np.arange(is_used.sum()), 2))
        return cls(sparse.vstack([weights[is_used], -weights[is_used]]), np.tile(rows[is_used], 2), levels, [pairs])

    def aggregate(self, term: ModelTerm) -> list[ModelTerm]:
        """``term`` at the level of the units: nothing if it cancels there or varies within them."""
        if not isinstance(term, RandomEffect):
            columns = self.weights @ term
            return [columns[:, np.ptp(columns, axis=0) > _ROUNDING_TOLERANCE]]
        loadings = (self.weights @ term.loadings).round(12)
        is_coarser = is_nested(self.levels, term.levels) and term.level_count <= self.levels.max()
        return [RandomEffect(term.name, term.levels[self.rows], loadings)] if is_coarser and loadings.any() else []

    def remove_crossed_effects(self, responses: Matrix, effects: list[RandomEffect]) -> Matrix:
        """``responses`` without the intercepts that are crossed with the units, as estimated within the units."""
        factors = [x.levels for x in effects if x.is_intercept]
        crossed = [x for x in factors if not is_nested(x, self.levels) and not is_nested(self.levels, x)]
        for levels in crossed * _BACKFITTING_ITERATIONS:
            within = responses - average_rows(responses, self.levels)[self.levels]
            responses = responses - average_rows(within, levels)[levels]
        return responses


def _run_test(
    rng: np.random.Generator, units: _Units, responses: Matrix, term: ModelTerm, others: list[ModelTerm], count: int
) -> TermTest | None:
    """Permute the units' residuals from the model without ``term``; None if no degree of freedom is left."""
    responses = units.weights @ units.remove_crossed_effects(
        responses, [x for x in others if isinstance(x, RandomEffect)]
    )
    nuisance, tested = [*units.pairs, *(y for x in others for y in units.aggregate(x))], units.aggregate(term)
    effects = [x for x in nuisance if isinstance(x, RandomEffect)]
    strata = max((x.levels for x in effects if x.is_intercept), key=np.max, default=np.zeros(len(responses), int))
    covariates = np.hstack([responses[:, :0], *(x for x in nuisance if not isinstance(x, RandomEffect))])
    unabsorbed = [x for x in effects if not (x.is_intercept and is_nested(strata, x.levels))]
    if tested and not isinstance(tested[0], RandomEffect):
        width = tested[0].shape[1] + covariates.shape[1] + sum(x.level_count for x in unabsorbed)
        if width <= _MAX_STUDENTIZED_COLUMNS:
            model = LinearModel.build(
                tested[0], np.hstack([covariates, *(x.build_matrix().toarray() for x in unabsorbed)]), strata
            )
            return run_term_test(rng, responses, model, count) if model.is_testable else None
    reduced, full = (Subspace.build(x, len(responses)) for x in (nuisance, nuisance + tested))
    return (
        _run_f_test(rng, responses, reduced, full, strata, count) if reduced.rank < full.rank < len(responses) else None
    )


def _run_f_test(
    rng: np.random.Generator, responses: Matrix, reduced: Subspace, full: Subspace, strata: Codes, count: int
) -> TermTest:
    """The permutation test of the pooled F ratio, in time linear in the number of levels."""
    axes, singular_values, _ = np.linalg.svd(responses - reduced.project(responses), full_matrices=False)
    residuals, row_count = axes * singular_values, len(responses)
    total, df_ratio = np.sum(singular_values**2), (row_count - full.rank) / (full.rank - reduced.rank)

    def compute_ratios(permutations: np.ndarray) -> np.ndarray:
        columns = residuals[permutations.T].reshape(row_count, -1)
        before, after = (
            x.compute_sum_of_squares(columns, axis=0).reshape(len(permutations), -1).sum(axis=1)
            for x in (reduced, full)
        )
        return df_ratio * (after - before) / np.maximum(total - after, 1e-14 * total + 1e-300)

    batches = draw_permutations(rng, strata, count, max(1, _BATCH_ELEMENTS // residuals.size))
    null = np.concatenate([compute_ratios(x) for x in chain([np.arange(row_count)[None]], batches)])
    return TermTest(float(null[0]), compute_p_value(null[0], null), null, False)
