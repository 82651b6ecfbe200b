"""Permutation tests of a studentized pseudo-F statistic, which keep their level under unequal variances."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from preshape.errors import InputError
from preshape.stats.linear_model import GroupedRows, LinearModel, Matrix
from preshape.stats.units import Codes

type Permutations = Int[np.ndarray, "batch n"]

STATISTIC_NAME = "studentized pseudo-F"
TIE_TOLERANCE = 1e-9
_BATCH_ELEMENTS = 2**15
# The share of the tested effect, and of a row's own residual, that is removed from the scatter that measures it. At 0
# the test is liberal if the small group has the smaller variance, and at 1 if it has the larger. Chosen by simulation.
_DOWNDATE = 0.4


class TermTest(NamedTuple):
    """``null_distribution`` includes the observed labeling; ``exact`` says that it holds every distinct one."""

    statistic: float
    p_value: float
    null_distribution: Float[np.ndarray, " labelings"]
    exact: bool


def run_group_test(rng: np.random.Generator, rows: GroupedRows, n_permutations: int = 9999) -> TermTest:
    """Test that the mean of the responses, which were computed without the labels, is equal in all groups.

    Rows are permuted within their strata. For independent rows without covariates or strata, few labelings are
    enumerated.
    """
    model, groups, responses = rows.build_model(), rows.groups, rows.decorrelate(rows.responses)
    sizes = tuple(np.unique(groups, return_counts=True)[1].tolist())
    is_one_way = not (model.nuisance_basis.size or model.strata.any()) and rows.covariance is None
    # There are at least n - 1 labelings; that bound avoids factorials of large n.
    if is_one_way and len(groups) <= n_permutations + 2 and count_labelings(sizes) <= n_permutations + 1:
        return run_term_test(rng, responses, model, np.argsort(groups, kind="stable")[_enumerate_labelings(sizes)])
    return run_term_test(rng, responses, model, n_permutations)


def run_term_test(
    rng: np.random.Generator, responses: Matrix, model: LinearModel, permutations: int | Permutations = 9999
) -> TermTest:
    """Test the term of ``model`` by permuting the reduced model's residuals (Freedman and Lane's method).

    ``permutations`` is a number of random permutations, or an array of all distinct ones.
    """
    if not model.is_testable:
        raise InputError(
            f"after adjusting for formula and blocks, the groups have {model.term_df} degrees of freedom and the "
            f"residuals {model.residual_df}; a test needs at least 1 of each"
        )
    whitened, row_count = model.whiten(responses), len(responses)
    batch_size = max(4, _BATCH_ELEMENTS // (model.basis.shape[1] * max(row_count, whitened.shape[1])))
    identity, exact = np.arange(row_count)[None], isinstance(permutations, np.ndarray)
    batches: Iterable[Permutations]
    if isinstance(permutations, np.ndarray):
        batches = np.split(permutations, range(batch_size, len(permutations), batch_size))
    else:
        batches = draw_permutations(rng, model.strata, permutations, batch_size)
    observed = _compute_statistics(model, whitened, [identity])
    null = np.r_[[] if exact else observed, _compute_statistics(model, whitened, batches)]
    return TermTest(float(observed[0]), compute_p_value(observed[0], null), null, exact)


def compute_p_value(statistic: float, null_distribution: Float[np.ndarray, " labelings"]) -> float:
    """The share of ``null_distribution`` that is at least ``statistic``, up to rounding."""
    return float(np.mean(null_distribution >= statistic - TIE_TOLERANCE * (1 + statistic)))


def _compute_statistics(model: LinearModel, whitened: Matrix, batches: Iterable[Permutations]) -> np.ndarray:
    """The statistic with row i of ``whitened`` assigned to row ``permutation[i]`` of the design.

    The design is permuted, and the metric follows by low-rank updates of the whitening (Woodbury's identity), so no
    permutation copies the responses.
    """
    basis, squared_norms, statistics = model.basis.T.copy(), np.vecdot(whitened, whitened), []
    identity, term = np.eye(len(basis)), slice(model.term_df)
    for permutations in batches:
        design = basis.take(permutations, axis=1).swapaxes(0, 1).copy()
        flat = design.reshape(-1, len(whitened)) @ whitened
        projections = (flat @ whitened.T).reshape(design.shape)
        coefficients = flat.reshape(*design.shape[:2], whitened.shape[1])
        products = coefficients @ coefficients.mT
        update = _solve(identity - _DOWNDATE * products, identity)
        offsets = projections - products @ design  # the coefficients' inner products with each residual
        permuted = squared_norms + np.einsum("bqn,bqn->bn", offsets, _DOWNDATE * update @ offsets - design)
        permuted -= np.einsum("bqn,bqn->bn", design, projections)
        squared_residuals = np.empty_like(permuted)
        squared_residuals.ravel()[permutations + len(whitened) * np.arange(len(permuted))[:, None]] = permuted
        variances = model.estimate_variances(squared_residuals)
        covariance = model.estimate_covariance(variances / (1 - _DOWNDATE * variances))
        ratios = _solve(covariance, (update @ products)[:, term, term])
        statistics.append(np.trace(ratios, axis1=1, axis2=2) / model.term_df)
    return np.concatenate(statistics)


def _solve(matrices: np.ndarray, right_sides: np.ndarray) -> np.ndarray:
    return right_sides / matrices if matrices.shape[-1] == 1 else np.linalg.solve(matrices, right_sides)


def compute_min_p_value(null_distribution: Float[np.ndarray, " labelings"]) -> float:
    """The p-value of the most extreme labeling."""
    return float(np.mean(null_distribution >= null_distribution.max() * (1 - TIE_TOLERANCE)))


def count_labelings(sizes: tuple[int, ...]) -> int:
    """The number of partitions into groups of these sizes; groups of equal size are interchangeable."""
    multiplicities = np.unique(sizes, return_counts=True)[1]
    return math.factorial(sum(sizes)) // math.prod(math.factorial(count) for count in (*sizes, *multiplicities))


@lru_cache(maxsize=16)
def _enumerate_labelings(sizes: tuple[int, ...]) -> Permutations:
    """One permutation for each partition that `count_labelings` counts, of rows sorted by group."""

    def enumerate_rest(free: tuple[int, ...], group: int, first_rows: dict[int, int]) -> Iterator[tuple[int, ...]]:
        if not free:
            yield ()
            return
        size = sizes[group]
        for chosen in combinations([row for row in free if row > first_rows.get(size, -1)], size):
            rest = tuple(row for row in free if row not in chosen)
            yield from (chosen + others for others in enumerate_rest(rest, group + 1, first_rows | {size: chosen[0]}))

    return np.array(list(enumerate_rest(tuple(range(sum(sizes))), 0, {}))).argsort(axis=1)


def iterate_permutations(rng: np.random.Generator, size: int, count: int) -> Iterator[Int[np.ndarray, " size"]]:
    """The identity, and then ``count`` random permutations."""
    yield np.arange(size)
    yield from (rng.permutation(size) for _ in range(count))


def draw_permutations(rng: np.random.Generator, strata: Codes, count: int, batch_size: int) -> Iterator[Permutations]:
    """Batches of uniform random permutations within ``strata``."""
    order = np.argsort(strata, kind="stable")
    sizes = np.bincount(strata)[strata[order]]
    tables = [order[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
    inverse = np.concatenate(tables, axis=None).argsort()
    for start in range(0, count, batch_size):
        size = min(batch_size, count - start)
        shuffled = [rng.permuted(np.tile(table, (size, 1)), axis=1).reshape(size, -1) for table in tables]
        yield np.hstack(shuffled).take(inverse, axis=1)
