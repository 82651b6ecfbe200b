"""The interface between ``read`` and the format parsers: options, parsed specimens and error reporting."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from preshape.errors import InputError

MEGABYTE = 10**6
MAX_CELLS = 50_000_000
MISSING_CODES = (9999, -9999, -999)
PIXEL_UNIT = "pixels"


class VerbatimCell(str):
    """A cell that its source has typed, such as a workbook's number: no decimal mark or missing marker applies."""

    __slots__ = ()


@dataclass(slots=True)
class Specimen:
    """One parsed specimen, before scales, missing-value codes and groups are applied."""

    points: np.ndarray
    name: str = ""
    kind: str | None = None
    fields: dict[str, str] = field(default_factory=dict)
    curves: list[np.ndarray] = field(default_factory=list)
    faces: np.ndarray | None = None
    scale: float | None = None
    unit: str | None = None
    missing_codes: tuple[float, ...] = MISSING_CODES
    point_labels: tuple[str, ...] | None = None
    has_automatic_labels: bool = False
    id_column: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class ReadContext:
    """The options of one ``read`` call, and the notes and warnings that it accumulates."""

    id_column: str | None
    dims: int | None
    decimal: str | None
    encoding: str
    sheet: str | Sequence[str] | None
    foreground: str | int | None
    match_points: str | None
    coordinate_order: str | None
    date_order: str | None
    text_columns: list[str] = field(default_factory=list)
    encoding_option: str = "encoding"
    non_ascii_files: set[Path] = field(default_factory=set)
    current_file: str = ""
    has_id_column: bool = False
    files_by_note: dict[str, list[str]] = field(default_factory=dict)
    warnings: set[str] = field(default_factory=set)

    def add_note(self, message: str) -> None:
        self.files_by_note.setdefault(message, []).extend([self.current_file] if self.current_file else [])

    def add_warning(self, message: str) -> None:
        """Add a note that is also raised as a ``DataWarning``, because the decision could change a result."""
        self.add_note(message)
        self.warnings.add(message)


def format_items(items: Iterable[Any], limit: int = 6) -> str:
    """Join the first ``limit`` items with commas, and count the remainder."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Re-raise an InputError or OSError as an InputError whose message starts with ``location``."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{location}: the file cannot be read ({error.strerror or error}).") from error


@contextmanager
def translate_errors(format_name: str) -> Iterator[None]:
    """Re-raise a decoder's exception on a corrupted file, which can be of any type, as an InputError."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(f"the data is truncated, corrupted or not {format_name} ({error}).") from error


def check_byte_count(size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{size / MEGABYTE:,.0f} MB exceed this format's limit of {limit / MEGABYTE:,.0f} MB.")


def check_cell_count(row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_CELLS:
        raise InputError(f"{row_count:,} rows of {column_count:,} columns exceed the limit of {MAX_CELLS:,} cells.")
