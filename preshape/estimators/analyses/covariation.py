"""Modularity, and integration between two blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.estimators.analyses.anova import LinearTerms
from preshape.estimators.sample import ShapeSample, estimate_shapes, validate_permutation_count
from preshape.io import Dataset
from preshape.io.validation import build_input_error
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.covariation import (
    PointCovariances,
    SingularAxes,
    compute_bootstrap_interval,
    compute_pls_correlation,
    reduce_columns,
)
from preshape.stats.linear_model import Matrix
from preshape.stats.permutation import compute_p_value, iterate_permutations
from preshape.stats.units import Codes

_MIN_SPECIMENS = 4
_MAX_SUPERIMPOSED_VARIANCE = 0.25  # of Procrustes coordinates, which have unit size


@dataclass(frozen=True)
class Modularity:
    """The result of `compute_modularity`.

    Attributes:
        statistic: The covariance ratio, averaged over pairs of modules. Below 1, points covary more within modules
            than between them.
        interval: Its 95% Bayesian-bootstrap interval.
        p_value: The share of alternative partitions whose ratio is at least as small.
        pairwise: The ``statistic`` of each ``first`` and ``second`` module.
    """

    statistic: float
    interval: tuple[float, float]
    p_value: float
    pairwise: pd.DataFrame
    null_distribution: np.ndarray = field(repr=False)
    sample: ShapeSample = field(repr=False)


def compute_modularity(
    X: Any,
    partition: Any,
    *,
    formula: str | None = None,
    n_permutations: int = 9999,
    random_state: RandomState = None,
    **options: Any,
) -> Modularity:
    """Test whether the points of each module covary more with each other than with the rest.

    Landmarks are compared with random partitions of the same sizes. Neighbors on a curve or a surface always covary,
    so there the alternatives are contiguous too: shifts along the curve, or slices in random directions.

    Args:
        X: As in `compute_anova`.
        partition: Each point's module, or a function that gives them from the ``(points, dims)`` mean shape.
        formula: Terms whose effects are removed first, such as ``"group + log(size)"``. With random effects,
            the means of the coarsest one's levels are analyzed.
        n_permutations: The number of alternative partitions.
        random_state: A seed or a generator.
        **options: As in `estimate_shapes`.
    """
    validate_permutation_count(n_permutations)
    sample = estimate_shapes(X, random_state=(seed := to_seed(random_state)), **options)
    mean, rng = sample.shapes.mean(axis=0), np.random.default_rng(seed)
    names, modules = _encode_partition(sample, partition)
    residuals = LinearTerms.build(sample, formula).compute_residuals()
    _validate_row_count(residuals)

    def compute_statistic(rows: Matrix) -> float:
        return float(PointCovariances.from_residuals(rows, mean.shape[1]).compute_ratios(modules).mean())

    covariances = PointCovariances.from_residuals(residuals, mean.shape[1])
    null = np.array(
        [covariances.compute_ratios(x).mean() for x in _iterate_partitions(rng, sample, modules, n_permutations)]
    )
    pairwise = pd.DataFrame(combinations(names, 2), columns=["first", "second"]).assign(
        statistic=covariances.compute_ratios(modules)
    )
    lower, upper = compute_bootstrap_interval(rng, compute_statistic, residuals)
    return Modularity(
        float(null[0]), (max(lower, 0), upper), compute_p_value(1 / null[0], 1 / null), pairwise, null, sample
    )


def _encode_partition(sample: ShapeSample, partition: Any) -> tuple[np.ndarray, Codes]:
    mean = sample.shapes.mean(axis=0)
    labels = np.asarray(partition(mean) if callable(partition) else partition)
    if labels.shape != (len(mean),) or pd.isna(labels).any():
        raise build_input_error(
            sample.data, f"partition needs a module for each of the {len(mean)} points, not {labels.size} values"
        )
    names, modules, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    if len(names) < 2 or sizes.min() < 2:
        raise build_input_error(
            sample.data, f"partition needs 2 or more modules of 2 or more points, not sizes {sizes.tolist()}"
        )
    return names, modules


def _iterate_partitions(rng: np.random.Generator, sample: ShapeSample, modules: Codes, count: int) -> Iterator[Codes]:
    """``modules``, and then the alternatives to it."""
    if sample.kind == "landmarks":
        yield from (modules[order] for order in iterate_permutations(rng, len(modules), count))
    elif sample.kind in ("closed", "open"):
        yield from (np.roll(modules, shift) for shift in range(len(modules)))
    else:
        yield modules
        mean, ordered = sample.shapes.mean(axis=0), np.sort(modules)
        yield from (ordered[(mean @ x).argsort().argsort()] for x in rng.normal(size=(count, mean.shape[1])))


def _validate_row_count(rows: Matrix) -> None:
    if len(rows) < _MIN_SPECIMENS:
        raise InputError(f"covariation needs at least {_MIN_SPECIMENS} independent specimens, not {len(rows)}")


@dataclass(frozen=True)
class PartialLeastSquares:
    """The result of `compute_pls`.

    Attributes:
        statistic: The correlation between the blocks' scores on the first pair of axes.
        interval: Its 95% Bayesian-bootstrap interval, corrected for the upward bias of ``statistic``.
        p_value: Of the test that the blocks are independent.
        covariance_shares: Each pair of axes' share of the total squared covariance.
        x_scores: The ``(n, axes)`` scores of ``X``; ``y_scores`` are those of ``Y``.
        x_loadings: The axes of ``X``, each shaped like one of its specimens; ``y_loadings`` are those of ``Y``.
    """

    statistic: float
    interval: tuple[float, float]
    p_value: float
    covariance_shares: np.ndarray = field(repr=False)
    x_scores: np.ndarray = field(repr=False)
    y_scores: np.ndarray = field(repr=False)
    x_loadings: np.ndarray = field(repr=False)
    y_loadings: np.ndarray = field(repr=False)
    null_distribution: np.ndarray = field(repr=False)


def compute_pls(
    X: Any,
    Y: Any = None,
    *,
    partition: Any = None,
    formula: str | None = None,
    n_permutations: int = 9999,
    random_state: RandomState = None,
    **options: Any,
) -> PartialLeastSquares:
    """Two-block partial least squares: the directions in which two sets of measurements covary most.

    Args:
        X: Shapes, as in `compute_anova`, or an ``(n, variables)`` table. An array of Procrustes coordinates, such as
            some points of `procrustes`'s result, is not superimposed again.
        Y: The second block, likewise. Two datasets are matched by their names, and anything else by position.
        partition: In place of ``Y``, two modules of ``X`` as in `compute_modularity`.
        formula: Terms whose effects are removed first. It, and any tree, come from the first block that is a dataset.
        n_permutations: The number of permutations.
        random_state: A seed or a generator.
        **options: As in `estimate_shapes`.
    """
    validate_permutation_count(n_permutations)
    rng = np.random.default_rng(seed := to_seed(random_state))
    if (Y is None) == (partition is None):
        raise InputError("pass either Y or partition")
    x_sample: ShapeSample | None
    if Y is None:
        x_sample, y_sample = estimate_shapes(X, random_state=seed, **options), None
        names, modules = _encode_partition(x_sample, partition)
        if len(names) != 2:
            raise InputError(f"partition must have 2 modules, not {len(names)}")
        x, y = (x_sample.vectors.reshape(x_sample.shapes.shape)[:, modules == index] for index in range(2))
    else:
        (x, x_sample), (y, y_sample) = _read_block(X, "X", seed, options), _read_block(Y, "Y", seed, options)
    if len(x) != len(y):
        raise InputError(f"X has {len(x)} specimens, but Y has {len(y)}")
    if x_sample and y_sample and all(isinstance(block, Dataset | ShapeSample) for block in (X, Y)):
        y = y[_match_names(x_sample.data, y_sample.data)]
    joined, split = np.hstack([block.reshape(len(x), -1) for block in (x, y)]), [x[0].size]
    joined = joined - joined.mean(axis=0)
    if (sample := x_sample or y_sample) is None and formula:
        raise InputError("formula needs X or Y to be a dataset, which holds its columns")
    residuals = joined if sample is None else LinearTerms.build(sample, formula, responses=joined).compute_residuals()
    _validate_row_count(residuals)
    blocks = np.split(residuals, split, axis=1)
    first, second = map(reduce_columns, blocks)
    null = np.array(
        [
            compute_pls_correlation(first, second[order])
            for order in iterate_permutations(rng, len(first), n_permutations)
        ]
    )

    def compute_fisher_z(rows: Matrix) -> float:
        return np.arctanh(min(compute_pls_correlation(*np.split(rows, [first.shape[1]], axis=1)), 1 - 1e-15))

    lower, upper = (
        np.tanh(compute_bootstrap_interval(rng, compute_fisher_z, np.hstack([first, second]))).clip(0).tolist()
    )
    axes, count = SingularAxes.fit(*blocks), min(first.shape[1], second.shape[1])
    loadings = axes.left[:, :count], axes.right[:, :count]
    x_scores, y_scores = map(np.matmul, np.split(joined, split, axis=1), loadings, strict=True)
    x_axes, y_axes = (
        vectors.T.reshape(count, *block.shape[1:]) for block, vectors in zip((x, y), loadings, strict=True)
    )
    shares, p_value = axes.covariances[:count] ** 2 / np.sum(axes.covariances**2), compute_p_value(null[0], null)
    return PartialLeastSquares(
        float(null[0]), (lower, upper), p_value, shares, x_scores, y_scores, x_axes, y_axes, null
    )


def _read_block(block: Any, name: str, seed: int, options: dict[str, Any]) -> tuple[np.ndarray, ShapeSample | None]:
    """The block's values, and its sample if it had to be superimposed."""
    is_shapes = isinstance(block, Dataset | ShapeSample) or (isinstance(block, list) and np.ndim(block[0]) == 2)
    if not is_shapes:
        try:
            values = np.asarray(block, float)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be shapes or a table of numbers: {error}") from None
        is_shapes = values.ndim == 3 and not _are_procrustes_coordinates(values)
    if is_shapes:
        sample = estimate_shapes(block, random_state=seed, **({} if isinstance(block, ShapeSample) else options))
        return sample.vectors.reshape(sample.shapes.shape), sample
    if not (is_finite := np.isfinite(values.reshape(len(values), -1)).all(axis=1)).all():
        raise InputError(f"{name} has a missing or infinite value in row {is_finite.argmin() + 1}")
    if not np.ptp(values, axis=0).any():
        raise InputError(f"{name} is constant")
    return values.reshape(len(values), -1) if values.ndim == 1 else values, None


def _are_procrustes_coordinates(points: np.ndarray) -> bool:
    """Whether ``points`` could be some or all of the points of superimposed preshapes."""
    squares = np.sum(points**2, axis=(1, 2))
    return bool(squares.max() <= 1.001 and points.var(axis=0).sum() <= _MAX_SUPERIMPOSED_VARIANCE * squares.mean())


def _match_names(first: Dataset, second: Dataset) -> np.ndarray:
    """The index in ``second`` of each specimen of ``first``."""
    if list(first.names) == list(second.names):
        return np.arange(len(first))
    if len(set(second.names)) < len(second) or set(first.names) != set(second.names):
        index = next((i for i, name in enumerate(first.names) if name not in second.names), 0)
        raise build_input_error(
            first, f"has no single match in {second.source or 'Y'}; pass arrays to match by position", index
        )
    return pd.Index(second.names).get_indexer(first.names)
