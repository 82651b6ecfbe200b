"""Replicates: records of one specimen, which share a name and are much closer to each other than to the rest."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import stats
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from preshape.io import Dataset
from preshape.io.validation import encode_labels, to_dataset
from preshape.stats.formula import get_column_names, parse_formula, parse_random_terms
from preshape.stats.units import Codes, Pairs, combine_codes, label_components

_NEIGHBOR_COUNT = 40  # comparisons of each record with its own name, and with other names
_MAX_LANDMARK_PAIRS = 300
_CURVE_POINT_COUNT = 128
_BATCH_SIZE = 4096
_FALSE_DISCOVERY_RATE = 0.01
_MAX_MEDIAN_QUANTILE = 0.15
_MAX_RATIO = 0.5  # of squared distances, same name to other names
_OUTLIER_FACTOR = 10
_MAX_WITHIN_VARIANCE_SHARE = 0.2  # of a covariate; more than this is not measurement error


def find_replicates(data: Dataset, groups: Any = None, *, include_correlated: bool = False) -> Codes:
    """Each record's unit index, numbered by first appearance. The records of one unit are replicates.

    Replicates share a name and a label in ``groups``, which defaults to the dataset's. Their distance, which ignores
    pose, handedness and parametrization, is judged against the distances between different names of that group.

    ``include_correlated`` also joins records of one name that are significantly, but not much, closer than the rest.
    Tests, folds and credible intervals need that for their error rates; a mixture's density does not.
    """
    record_count = len(data)
    if len(set(data.names)) == record_count:
        return np.arange(record_count)
    has_groups = groups is not None or data.groups is not None
    codes = encode_labels(data, groups)[1] if has_groups else np.zeros(record_count, int)
    cells = combine_codes(codes, np.array(data.names, object))
    candidates, references = _pair_within(cells), _pair_within(codes, cells)
    if not candidates.size or not references.size:
        return np.arange(record_count)
    scores = [_score_pairs(x, candidates, references) for x in _compute_descriptors(to_dataset(data))]
    ratios, quantiles = min(scores, key=lambda score: np.log(score[1]).sum())
    independent_share = (record_count - cells.max() - 1) / len(ratios)  # m records give m - 1 independent pairs
    is_replicate = _select_replicates(ratios, quantiles, independent_share)
    if include_correlated and _is_significant(quantiles[~is_replicate], independent_share):
        return cells
    return label_components(candidates[:, is_replicate], record_count)


def find_fit_units(data: Dataset, groups: Codes, formula: str | None) -> Codes:
    """The replicates that a fit averages: those that do not differ materially in any covariate of ``formula``."""
    units = find_replicates(data, groups, include_correlated=True)
    random_terms = parse_random_terms(formula)
    if {"specimen", data.id_column} & set(get_column_names(term.grouping for term in random_terms)):
        return np.arange(len(data))  # the formula models the replicates
    names = get_column_names([*parse_formula(formula), *(slope for term in random_terms for slope in term.slopes)])
    for _, column in data.covariates.filter(names).items():
        is_measurement = pd.api.types.is_numeric_dtype(column)
        if not is_measurement or column.groupby(units).var().mean() > _MAX_WITHIN_VARIANCE_SHARE * column.var():
            units = combine_codes(units, column.to_numpy())
    groupings = data.covariates.filter(get_column_names(term.grouping for term in random_terms))
    return combine_codes(units, *(column.to_numpy() for _, column in groupings.items()))


def split_folds(labels: Codes, units: Codes, fold_count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The training and held-out indices of stratified folds that split no unit; empty folds are omitted."""
    is_grouped = len(np.unique(units)) < len(units)
    splitter = (StratifiedGroupKFold if is_grouped else StratifiedKFold)(fold_count, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        return [fold for fold in splitter.split(labels, labels, units if is_grouped else None) if len(fold[1])]


def _pair_within(codes: Codes, excluded: Codes | None = None) -> Pairs:
    """Distinct pairs of records with equal ``codes``, linear in number.

    They are consecutive records or, given ``excluded``, a fixed random sample of those that differ in it.
    """
    count = len(codes)
    order = np.arange(count) if excluded is None else np.random.default_rng(0).permutation(count)
    order = order[np.argsort(codes[order], kind="stable")]
    pairs = np.hstack([[order[:-lag], order[lag:]] for lag in range(1, min(_NEIGHBOR_COUNT + 1, count))])
    pairs = pairs[:, np.equal(*codes[pairs])]
    return pairs if excluded is None else pairs[:, np.not_equal(*excluded[pairs])]


def _score_pairs(descriptors: np.ndarray, candidates: Pairs, references: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Each candidate's squared distance relative to its records' median reference, and that ratio's null quantile."""
    distances, null = (_compute_squared_distances(descriptors, pairs) for pairs in (candidates, references))
    medians = pd.Series(np.tile(null, 2)).groupby(references.ravel()).median()
    scales = np.sqrt(medians.reindex(range(len(descriptors))).fillna(medians.median()).to_numpy())
    ratios = np.nan_to_num(distances / scales[candidates].prod(axis=0), nan=1)
    null = np.sort(np.nan_to_num(null / scales[references].prod(axis=0), nan=1))
    # Linear below the smallest reference, which overestimates the quantile in two or more dimensions.
    return ratios, np.interp(ratios, np.r_[0, null], np.linspace(0, 1, len(null) + 1))


def _select_replicates(
    ratios: np.ndarray, quantiles: np.ndarray, independent_share: float
) -> Bool[np.ndarray, " pairs"]:
    """Pairs that are significantly close by themselves, and all but outliers if the typical pair is close.

    If names merely restart, ``quantiles`` are uniform.
    """
    is_replicate = (stats.false_discovery_control(quantiles) <= _FALSE_DISCOVERY_RATE) & (ratios <= _MAX_RATIO)
    is_typical = np.median(quantiles) <= _MAX_MEDIAN_QUANTILE and np.median(ratios) <= _MAX_RATIO
    if is_typical and _is_significant(quantiles, independent_share):
        is_replicate |= ratios <= _OUTLIER_FACTOR * np.median(ratios)
    return is_replicate


def _is_significant(quantiles: np.ndarray, independent_share: float) -> bool:
    """Fisher's combined test that ``quantiles`` are smaller than uniform ones."""
    statistic, shape = -independent_share * np.log(quantiles).sum(), independent_share * len(quantiles)
    return bool(shape and stats.gamma.sf(statistic, shape) <= _FALSE_DISCOVERY_RATE)


def _compute_squared_distances(descriptors: np.ndarray, pairs: Pairs) -> Float[np.ndarray, " pairs"]:
    """Between descriptors scaled to unit norm over the entries that both have; NaN if there are none."""
    distances = []
    for batch in np.split(pairs, range(_BATCH_SIZE, pairs.shape[1], _BATCH_SIZE), axis=1):
        first, second = np.where(np.isnan(descriptors[batch]).any(axis=0), 0, descriptors[batch])
        with np.errstate(invalid="ignore"):
            distances.append(
                2 - 2 * np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
            )
    return np.maximum(np.concatenate(distances), 1e-14)


def _compute_descriptors(data: Dataset) -> Iterator[Float[np.ndarray, "n features"]]:
    """Invariants under similarities and reflection, for each kind of shape that the records may be."""
    lengths = {len(x) for x in data.points}
    if lengths == {1}:
        vectors = np.concatenate(data.points)
        if data.kind == "axes":
            vectors = embed_axes(vectors)
        elif vectors.shape[1] == 2 and not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=0.05):
            vectors = convert_latlon_to_vectors(vectors)
        yield vectors
        return
    if len(lengths) == 1:
        points, pairs = np.array(data.points), np.array(np.triu_indices(len(data.points[0]), 1))
        first, second = np.random.default_rng(0).permutation(pairs, axis=1)[:, :_MAX_LANDMARK_PAIRS]
        yield np.linalg.norm(points[:, first] - points[:, second], axis=-1)
        if data.kind == "landmarks" or np.isnan(points).any():
            return
    known = [np.nan_to_num(x) if np.isnan(x).any(axis=1).all() else x[~np.isnan(x).any(axis=1)] for x in data.points]
    if data.faces is None:
        yield np.array([_compute_curve_descriptor(x) for x in known])
    yield np.array(
        [_compute_point_set_descriptor(x, data.faces[index] if data.faces else None) for index, x in enumerate(known)]
    )


def embed_axes(vectors: Float[np.ndarray, "n m"]) -> Float[np.ndarray, "n m*m"]:
    """The flattened outer products ``x x'``, which are invariant to the sign of ``x``."""
    return (vectors[:, :, None] * vectors[:, None]).reshape(len(vectors), -1)


def convert_latlon_to_vectors(degrees: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, "n 3"]:
    """Unit vectors from latitudes and longitudes."""
    latitude, longitude = np.radians(degrees).T
    return np.c_[np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]


def _compute_curve_descriptor(points: np.ndarray) -> np.ndarray:
    """Fourier amplitudes of chord lengths at several arc-length lags; they ignore the start and the direction."""
    loop = np.vstack([points, points[:1]])
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(loop, axis=0), axis=1).cumsum()]
    indices = np.arange(_CURVE_POINT_COUNT)
    samples = np.column_stack([np.interp(indices / len(indices) * arc_lengths[-1], arc_lengths, x) for x in loop.T])
    lags = np.arange(1, 9)[:, None] * len(indices) // 16
    chords = np.linalg.norm(samples[(indices + lags) % len(indices)] - samples, axis=-1)
    return np.abs(np.fft.rfft(chords)[:, :16]).ravel()


def _compute_point_set_descriptor(points: np.ndarray, faces: np.ndarray | None) -> np.ndarray:
    """Quantiles of the distances from the centroid and from the principal planes, weighted by area on a mesh."""
    weights = np.ones(len(points))
    if faces is not None and len(faces) and faces.max() < len(points):
        corners = points[faces]
        edges = corners[:, 1:] - corners[:, :1]
        points, weights = corners.mean(axis=1), np.sqrt(np.abs(np.linalg.det(edges @ edges.mT))) + 1e-300
    centered = points - np.average(points, axis=0, weights=weights)
    coordinates = centered @ np.linalg.eigh(centered.T * weights @ centered)[1]
    distances = np.c_[np.abs(coordinates), np.linalg.norm(centered, axis=1)]
    return np.quantile(distances, np.linspace(0.05, 0.95, 19), axis=0, weights=weights, method="inverted_cdf").ravel()
