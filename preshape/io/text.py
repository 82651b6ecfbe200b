"""Decoding, tokenization and number parsing shared by the text formats."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from preshape.errors import InputError
from preshape.io.context import MEGABYTE, ReadContext, check_byte_count

MAX_TEXT_BYTES = 200 * MEGABYTE
MISSING_TOKENS = frozenset({"", "na", "nan", "n/a", "#n/a", "?", ".", "null", "none"})

Line = tuple[int, str]
"""A line's one-based number and its text."""


def read_text(path: Path, context: ReadContext) -> str:
    check_byte_count(path.stat().st_size, MAX_TEXT_BYTES)
    content = path.read_bytes()
    declared = json.detect_encoding(content)  # "utf-8" unless the first bytes declare a Unicode encoding
    encoding = context.encoding if declared == "utf-8" else declared
    try:
        text = content.decode(encoding)
    except UnicodeError as error:
        hint = f"pass its encoding, such as {context.encoding_option}='cp1252' for Windows"
        raise InputError(f"the file is not {encoding} text ({error}); {hint}.") from None
    if "\0" in text:
        raise InputError("the file is binary, not text.")
    if not encoding.lower().startswith("utf") and not text.isascii():
        context.non_ascii_files.add(path)
    if not text or text.isspace():
        raise InputError("the file is empty.")
    return normalize_unicode(normalize_newlines(text.removeprefix("\ufeff")))


def normalize_newlines(text: str) -> str:
    return text.removesuffix("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def normalize_unicode(text: str) -> str:
    """Convert to NFC with ordinary spaces: macOS decomposes accents, and editors insert no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def split_lines(text: str, comment_prefixes: str = "", start: int = 1) -> list[Line]:
    """The lines that are neither blank nor comments, without the trailing separators that spreadsheets add."""
    stripped = (line.strip().rstrip(",; \t") for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(stripped, start) if line and line[0] not in comment_prefixes]


def split_values(line: str) -> list[str]:
    """Tokenize a line; commas are decimal marks if spaces or semicolons already separate the values."""
    values = line.replace(";", " ").split()
    if "," not in line:
        return values
    if "." in line or len(values) == 1 or ", " in line:
        return line.replace(";", " ").replace(",", " ").split()
    return [value.replace(",", ".") for value in values]


def split_cells(line: str) -> list[str]:
    """Split at tabs if there are any, otherwise at spaces."""
    return [cell.strip() for cell in line.split("\t")] if "\t" in line else line.split()


def parse_number(text: str) -> float | None:
    """A finite number with either decimal mark, NaN for a missing-value token, or None."""
    return _parse_float(text.replace(",", "."))


def _parse_float(text: str) -> float | None:
    if text.lower() in MISSING_TOKENS:
        return math.nan
    try:
        number = float(text.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None
    return None if "_" in text or math.isinf(number) else number


def is_number(text: str) -> bool:
    return (number := parse_number(text)) is not None and not math.isnan(number)


def parse_numbers(texts: Sequence[str], format_location: Callable[[int], str]) -> np.ndarray:
    """Parse numbers with decimal points; an error names ``format_location(index)`` of the first invalid one."""
    try:
        numbers = np.array(texts, dtype=float)
        if not np.isinf(numbers).any() and "_" not in "".join(texts):
            return numbers
    except ValueError:
        pass
    parsed = list(map(_parse_float, texts))
    if None in parsed:
        index = parsed.index(None)
        raise InputError(f"{format_location(index)}: {texts[index][:40]!r} is not a number.")
    return np.array(parsed, dtype=float)


def parse_count(text: str, line_number: int) -> int:
    if not re.fullmatch(r"[0-9]{1,12}", text):
        raise InputError(f"line {line_number}: {text[:40]!r} is not a count.")
    return int(text)


def parse_points(rows: Sequence[tuple[int, list[str]]], dims: int | None = None) -> np.ndarray:
    """``(n_points, dims)`` coordinates from the line number and tokens of each point."""
    width = dims or (len(rows[0][1]) if rows else 2)
    for number, tokens in rows:
        if len(tokens) != width or width not in (2, 3):
            expected = f"{width if width in (2, 3) else '2 or 3'} coordinates"
            raise InputError(f"line {number}: {' '.join(tokens)[:60]!r} should be {expected}; it may be truncated.")
    texts = [token for _, tokens in rows for token in tokens]
    return parse_numbers(texts, lambda index: f"line {rows[index // width][0]}").reshape(-1, width)


def parse_point_block(lines: Sequence[Line], count: int, count_line: int, dims: int | None = None) -> np.ndarray:
    """Parse the ``count`` points that line number ``count_line`` declares, usually one on each line."""
    rows, width = [(number, split_values(line)) for number, line in lines], dims or 2
    if len(rows) < count and all(len(row) % width == 0 for _, row in rows):  # several points on a line
        rows = [(number, row[start : start + width]) for number, row in rows for start in range(0, len(row), width)]
    if len(rows) != count:
        raise InputError(
            f"line {rows[-1][0] if rows else count_line}: {len(rows)} points end here, but line {count_line} "
            f"declares {count}{'; the file is truncated or lacks lines' * (len(rows) < count)}."
        )
    return parse_points(rows, dims)


def format_rows(*blocks: np.ndarray, prefix: str = "") -> list[str]:
    """Format the rows of ``blocks`` side by side, with the shortest digits that parse back exactly."""
    rows = zip(*(block.reshape(len(block), -1).tolist() for block in blocks if len(block)), strict=True)
    return [prefix + " ".join(repr(value) for part in row for value in part).replace("nan", "NA") for row in rows]
