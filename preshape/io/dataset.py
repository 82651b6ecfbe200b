"""The container for the specimens of one study."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np
import pandas as pd

from preshape.errors import InputError
from preshape.io.context import format_items
from preshape.io.landmark_tables import COLUMN_COUNTS, validate_indices
from preshape.io.phylogeny import Phylogeny
from preshape.io.point_labels import find_label_indices, select_rows


@dataclass(eq=False, repr=False)
class Dataset:
    """Specimens in their file's order.

    ``data[3]`` is one specimen's points; a slice, a mask or a list of indices gives a smaller ``Dataset``.

    Attributes:
        points: One ``(n_points, dims)`` array for each specimen; a row of NaN is a missing landmark.
        names: ``(n_specimens,)`` names, which may repeat.
        groups: ``(n_specimens,)`` labels, or None.
        covariates: One row for each specimen.
        curves: For each specimen, its ``(n_curve_points, dims)`` curves, or None.
        faces: For each specimen, ``(n_faces, 3)`` vertex indices, or None.
        kind: The kind of shape that the format declares (``closed``, ``open``, ``surface``, ``cloud``, ``landmarks`` or
            ``directions``), or None.
        sizes_known: Whether all specimens share one unit of length.
        source: The file or directory, for messages.
        notes: What the reader inferred or repaired.
        point_labels: The landmark names in row order, or None if the points are unlabeled or only numbered.
        group_column: The heading of the column that gave ``groups``, or None.
        id_column: The heading of the column that gave ``names``, or None.
        sliders: ``(before, slide, after)`` rows of indices: the middle landmark slides along the curve through them.
        surface_sliders: The indices of the landmarks that slide on the surface.
        links: The pairs of indices that plots join by lines.
        landmark_pairs: The ``(left, right)`` indices of a bilaterally symmetric structure's paired landmarks.
        tree: The species' phylogeny, given as Newick or Nexus text. Its tips are the names, the groups or a covariate.
    """

    points: list[np.ndarray]
    names: list[str]
    groups: np.ndarray | None = None
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    curves: list[list[np.ndarray]] | None = None
    faces: list[np.ndarray] | None = None
    kind: str | None = None
    sizes_known: bool = True
    source: str = ""
    notes: list[str] = field(default_factory=list)
    point_labels: list[str] | None = None
    group_column: str | None = None
    id_column: str | None = None
    sliders: np.ndarray | None = None
    surface_sliders: np.ndarray | None = None
    links: np.ndarray | None = None
    landmark_pairs: np.ndarray | None = None
    tree: Phylogeny | None = None

    def __post_init__(self) -> None:
        for name in COLUMN_COUNTS:
            if (indices := getattr(self, name)) is not None and self.points:
                setattr(self, name, validate_indices(name, indices, max(map(len, self.points))))
        if isinstance(self.tree, str):
            self.tree = Phylogeny.parse(self.tree, self.get_label_columns())
        elif not isinstance(self.tree, Phylogeny | None):
            raise InputError(f"tree must be Newick or Nexus text, not {type(self.tree).__name__}; read takes a file")

    @property
    def has_semilandmarks(self) -> bool:
        return self.sliders is not None or self.surface_sliders is not None

    def get_wireframe(self) -> np.ndarray | None:
        """``links``, or else the segments of the curves through any ``sliders``."""
        if self.links is not None or self.sliders is None:
            return self.links
        return np.unique(np.sort(np.concatenate([self.sliders[:, :2], self.sliders[:, 1:]])), axis=0)

    def get_label_columns(self) -> dict[str, Any]:
        """The names as ``specimen``, any groups as ``group``, and the covariates."""
        groups = {} if self.groups is None else {"group": self.groups}
        return {"specimen": self.names} | groups | {name: column.to_numpy() for name, column in self.covariates.items()}

    def __len__(self) -> int:
        return len(self.points)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.points)

    @property
    def shape(self) -> tuple[int]:
        """``(specimens,)``; it makes scikit-learn split a dataset as a whole, with its kind, faces and covariates."""
        return (len(self),)

    @overload
    def __getitem__(self, key: int | np.integer) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: slice | list[Any] | np.ndarray | pd.Series) -> Dataset: ...
    def __getitem__(self, key: Any) -> Any:
        rows = np.asarray(key) if isinstance(key, int | np.integer) else np.arange(len(self))[key]
        if rows.ndim == 0:
            return self.points[int(rows)]

        def select_items(items: list[Any] | None) -> Any:
            return None if items is None else [items[row] for row in rows]

        return replace(
            self,
            points=select_items(self.points),
            names=select_items(self.names),
            groups=None if self.groups is None else np.asarray(self.groups)[rows],
            covariates=self.covariates.iloc[rows].reset_index(drop=True) if len(self.covariates) else self.covariates,
            curves=select_items(self.curves),
            faces=select_items(self.faces),
            notes=list(self.notes),
        )

    def __repr__(self) -> str:
        parts = [f"{len(self)} specimen{'s' * (len(self) != 1)}"]
        if self.points:
            min_count, max_count = min(map(len, self.points)), max(map(len, self.points))
            counts_text = f"{min_count} to {max_count}" if max_count > min_count else max_count
            parts.append(f"{counts_text} point{'s' * (max_count != 1)} in {np.shape(self.points[0])[-1]}D")
        if self.kind:
            parts.append(f"kind {self.kind}")
        if self.groups is not None:
            counts = pd.Series(self.groups).value_counts(sort=False)
            parts.append(f"groups {format_items(f'{group} ({count})' for group, count in counts.items())}")
        if len(self.covariates.columns):
            parts.append(f"covariates {format_items(self.covariates.columns)}")
        heading = f"Dataset from {self.source}" if self.source else "Dataset"
        return "\n  ".join([f"{heading}: {'; '.join(parts)}", *self.notes])


def reorder_points(data: Dataset, point_labels: Sequence[str] | None) -> Dataset:
    """Return ``data`` with ``(len(point_labels), dims)`` points in that order; unchanged if either has no labels.

    If ``data`` has all of ``point_labels``, its other landmarks are dropped. If it has most of them and no others,
    the absent ones become rows of NaN.

    Raises:
        InputError: The labels differ in any other way, as a typo or another labeling scheme would cause.
    """
    if data.point_labels is None or point_labels is None or list(data.point_labels) == list(point_labels):
        return data
    indices = find_label_indices(data.point_labels, point_labels)
    absent = [label for label, index in zip(point_labels, indices, strict=True) if index < 0]
    unexpected = [label for index, label in enumerate(data.point_labels) if index not in indices]
    if absent and (unexpected or 2 * len(absent) >= len(point_labels)):
        raise InputError(
            f"{data.source or 'The data'}: the landmarks {format_items(map(repr, absent))} are absent"
            f"{f' and {format_items(map(repr, unexpected))} are not expected' * bool(unexpected)}; correct the "
            "labels, or read with match_points='position' if the rows are in the expected order."
        )
    notes = [f"The landmarks {format_items(absent)} are absent and count as missing."] * bool(absent)
    notes += [f"The landmarks {format_items(unexpected)} are not expected and are dropped."] * bool(unexpected)
    points = [select_rows(points, indices) if len(points) else points for points in data.points]
    tables: Any = dict.fromkeys(COLUMN_COUNTS)  # their indices refer to the previous order
    return replace(data, points=points, point_labels=list(point_labels), notes=[*data.notes, *notes], **tables)
