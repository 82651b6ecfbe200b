"""Correspondence of landmarks by label."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, format_items
from preshape.io.curves import compute_step_lengths, drop_missing_rows
from preshape.io.text import parse_number

_NUMBERED_LABEL = re.compile(r"(.*\D)(\d{1,9})")
_REPEAT_SEPARATOR = " #"
_MIN_OUTLINE_POINTS = 16
_MATCH_HINT = "pass match_points='position' to match points by row, or match_points='label' to trust the labels"

Keys = tuple[Any, ...]
"""One specimen's normalized labels: all numbers or all names."""


def normalize_label(label: str) -> str:
    """``label`` without letter case, whitespace and separators."""
    return re.sub(r"(?<!\d)[\s_.-]+|[\s_.-]+(?!\d)", "", label.casefold())


def find_label_indices(labels: Sequence[str], expected: Sequence[str]) -> list[int]:
    """The index in ``labels`` of each expected label, or -1; spelling is normalized unless that merges two labels."""
    keys, expected_keys = ([normalize_label(label) for label in side] for side in (labels, expected))
    if len(set(keys)) < len(keys) or len(set(expected_keys)) < len(expected_keys):
        keys, expected_keys = list(labels), list(expected)
    indices = {key: index for index, key in enumerate(keys)}
    return [indices.get(key, -1) for key in expected_keys]


def select_rows(points: np.ndarray, indices: Sequence[int]) -> np.ndarray:
    """``points[indices]``, with a row of NaN for the index -1."""
    return np.vstack([points, np.full(points.shape[1], np.nan)])[list(indices)]


def match_point_labels(specimens: list[Specimen], context: ReadContext) -> list[str] | None:
    """Reorder all specimens' points to one sequence of labels, and return those labels unless they are just 1..k."""
    specimens = [specimen for specimen in specimens if len(specimen.points)]
    if context.match_points == "position" or not any(specimen.point_labels for specimen in specimens):
        return None
    parse_keys = cache(_parse_keys)
    automatic, numbered, named = [], [], []
    for specimen in specimens:
        if not (keys := parse_keys(specimen.point_labels or ())):
            continue
        if isinstance(keys[0], str):
            named.append((specimen, keys))
        elif specimen.has_automatic_labels and not context.match_points:
            automatic.append((specimen, keys))
        else:
            numbered.append((specimen, keys))
    _check_automatic_labels(automatic)
    numbers = _match_numbers(numbered, context) if numbered else None
    if not named:
        return numbers if len(numbered) == len(specimens) else None
    if len(named) < len(specimens) and len({keys for _, keys in named}) > 1:
        unlabeled = next(specimen for specimen in specimens if all(specimen is not other for other, _ in named))
        raise InputError(
            f"specimen {unlabeled.name!r} has no landmark names, and those of the others differ in order or number; "
            "name its landmarks, or pass match_points='position' to match points by row."
        )
    labels = _match_names(named, context)
    return labels if all(len(specimen.points) == len(labels) for specimen in specimens) else None


def _parse_keys(labels: tuple[str, ...]) -> Keys:
    """Numbers for labels such as 3 or LM3, names otherwise, and no keys if the labels distinguish nothing."""
    if len(set(labels)) < 2:
        return ()
    numbers = [parse_number(label) if label[-1:].isdigit() else None for label in labels]
    if None in numbers:
        matches = [match for match in map(_NUMBERED_LABEL.fullmatch, labels) if match]
        if len(matches) == len(labels) and len({normalize_label(match[1]) for match in matches}) == 1:
            numbers = [float(match[2]) for match in matches]
    if None not in numbers:
        return tuple(numbers) if len(set(numbers)) == len(numbers) else ()
    counts: Counter[str] = Counter()
    names = []
    for label in labels:
        counts[label] += 1
        names.append(label if counts[label] == 1 else f"{label}{_REPEAT_SEPARATOR}{counts[label]}")
    return tuple(names)


def _check_automatic_labels(labeled: list[tuple[Specimen, Keys]]) -> None:
    """Slicer numbers points as they are created, so permuted numbers may be a correction or a mistake."""
    first_by_numbers: dict[frozenset[float], tuple[Specimen, Keys]] = {}
    for specimen, keys in labeled:
        first, first_keys = first_by_numbers.setdefault(frozenset(keys), (specimen, keys))
        if keys != first_keys:
            names = f"specimens {first.name!r} and {specimen.name!r}"
            raise InputError(f"{names} list the same numbered labels in different orders; {_MATCH_HINT}.")


def _match_names(labeled: list[tuple[Specimen, Keys]], context: ReadContext) -> list[str]:
    schemes = Counter(keys for _, keys in labeled)
    ordered = sorted(schemes, key=lambda keys: (-len(keys), -schemes[keys]))
    normalize = normalize_label if all(len(set(map(normalize_label, keys))) == len(keys) for keys in schemes) else str
    spellings: dict[str, str] = {}
    canonical = {keys: tuple(spellings.setdefault(normalize(key), key) for key in keys) for keys in ordered}
    labels = list(spellings.values())
    _align_points([(specimen, canonical[keys]) for specimen, keys in labeled], labels, context)
    return labels


def _match_numbers(labeled: list[tuple[Specimen, Keys]], context: ReadContext) -> list[str] | None:
    orders = {keys: np.argsort(keys) for keys in {keys for _, keys in labeled}}
    ascending = {keys: tuple(sorted(keys)) for keys in orders}
    for specimen, keys in labeled:
        specimen.points = specimen.points[orders[keys]]
    schemes = set(ascending.values())
    numbers = sorted(set().union(*schemes))
    if len(schemes) > 1:
        labeled = [(specimen, ascending[keys]) for specimen, keys in labeled]
        if not context.match_points and not _are_numbered_landmarks(labeled, schemes, numbers):
            return None
        _align_points(labeled, numbers, context)
    if _is_enumeration(numbers) or any(number % 1 for number in numbers):
        return None
    return [f"{number:.0f}" for number in numbers]


def _is_enumeration(numbers: Sequence[float]) -> bool:
    return numbers[0] in (0, 1) and numbers[-1] - numbers[0] == len(numbers) - 1


def _are_numbered_landmarks(labeled: list[tuple[Specimen, Keys]], schemes: set[Keys], numbers: list[float]) -> bool:
    """Whether numbers that differ between specimens identify landmarks, rather than count each specimen's points."""
    counts = [len(keys) for _, keys in labeled]
    reference = labeled[counts.index(max(counts))][0]
    kind = reference.metadata.get("shape_kind", "landmarks")
    if kind != "landmarks" or 2 * sum(counts) <= len(numbers) * len(counts):
        return False
    if len({keys[-1] for keys in schemes}) > 1 and _is_outline(reference.points):
        return False
    if not all(map(_is_enumeration, schemes)):
        return True
    # Only trailing points are absent: most specimens must be complete, and the others must match their first points.
    incomplete = [specimen.points for specimen, keys in labeled if len(keys) < max(counts)]
    is_minority = len({keys[0] for keys in schemes}) == 1 and 0 < 2 * len(incomplete) <= len(counts)
    return is_minority and all(_have_similar_shape(points, reference.points[: len(points)]) for points in incomplete)


def _is_outline(points: np.ndarray) -> bool:
    """Whether consecutive points are close and evenly spaced, as along an outline."""
    if len(points := drop_missing_rows(points)) < _MIN_OUTLINE_POINTS:
        return False
    steps = compute_step_lengths(points)
    return bool(steps.max() < min(10 * np.median(steps), 0.3 * np.ptp(points, axis=0).max()))


def _have_similar_shape(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the full Procrustes distance, with reflection allowed, is under 0.25."""
    is_present = ~np.isnan(first + second).any(axis=1)
    if is_present.sum() < 3:
        return False
    scale = max(np.abs(first[is_present]).max(), np.abs(second[is_present]).max()) or 1
    first, second = (x[is_present] / scale - (x[is_present] / scale).mean(axis=0) for x in (first, second))
    trace = np.linalg.norm(first.T @ second, "nuc")
    return bool(trace**2 > (1 - 0.25**2) * (first**2).sum() * (second**2).sum())


def _align_points(labeled: list[tuple[Specimen, Keys]], labels: list[Any], context: ReadContext) -> None:
    """Give each specimen one row for each of ``labels``, with NaN for the absent ones."""
    if not context.match_points:
        _check_labels(labeled, labels)
    indices = {}
    for keys in {keys for _, keys in labeled} - {tuple(labels)}:
        rows = {key: row for row, key in enumerate(keys)}
        indices[keys] = [rows.get(label, -1) for label in labels]
    for specimen, keys in labeled:
        if keys in indices:
            specimen.points = select_rows(specimen.points, indices[keys])
    if reordered := [specimen.name for specimen, keys in labeled if keys in indices and len(keys) == len(labels)]:
        context.add_note(f"The points of {format_items(reordered)} are reordered by label.")
    if incomplete := [specimen.name for specimen, keys in labeled if len(keys) < len(labels)]:
        context.add_warning(f"Points that have no row count as missing in {format_items(incomplete)}.")


def _check_labels(labeled: list[tuple[Specimen, Keys]], labels: list[Any]) -> None:
    """Reject labels that may be typos: those that never occur with some other label, and rare ones."""
    if all(len(keys) == len(labels) for _, keys in labeled):
        return
    counts = Counter(key for _, keys in labeled for key in keys)
    are_names = isinstance(labels[0], str)
    for label in sorted(reversed(labels), key=counts.__getitem__):
        is_repeat = are_names and _REPEAT_SEPARATOR in label and counts[label] < len(labeled)
        if 2 * counts[label] > len(labeled) and not is_repeat:
            continue
        with_label = [(specimen, keys) for specimen, keys in labeled if label in keys]
        cooccurring = {key for _, keys in with_label for key in keys}
        alternatives = [key for key in labels if key not in cooccurring and (are_names or counts[key] > counts[label])]
        if alternatives or is_repeat or (are_names and counts[label] == 1 and len(labeled) > 3):
            text, *others = (repr(key if are_names else f"{key:g}") for key in (label, *alternatives))
            cause = f"where others have {format_items(others)}" if others else "that others lack"
            name = with_label[0][0].name
            raise InputError(f"specimen {name!r} has a point labeled {text} {cause}; correct it, or {_MATCH_HINT}.")
