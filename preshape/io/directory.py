"""Selection and reading of the specimen files in a directory tree."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, VerbatimCell, format_items, prefix_errors
from preshape.io.formats.registry import CATEGORIES, read_file, split_suffix
from preshape.io.text import normalize_unicode

MAX_FILES = 200_000


def read_directory(directory: Path, pattern: str | None, table: Path | None, context: ReadContext) -> list[Specimen]:
    with prefix_errors(directory):
        files = _select_files(directory, pattern, table, context)
    by_stem: dict[Path, tuple[Path, list[Specimen]]] = {}
    for file in files:
        context.current_file = file.as_posix()
        specimens = read_file(directory / file, context, in_directory=True)
        stem, suffix = split_suffix(file.name)
        first_file, first_specimens = by_stem.setdefault(file.with_name(stem or file.name), (file, specimens))
        if first_file != file:
            if not _have_equal_points(first_specimens, specimens):
                raise InputError(
                    f"{directory}: {first_file} and {file} have the same stem but different points; rename one, or "
                    f"select a format, as with pattern='*{suffix}'."
                )
            context.add_note("A copy of another file in a second format is skipped.")
        for specimen in specimens if len(file.parts) > 1 else ():
            if group := specimen.fields.get("group"):
                specimen.fields["group in file"] = group
            specimen.fields["group"] = VerbatimCell(normalize_unicode(file.parts[0]))
            if len(file.parts) > 2:
                specimen.fields["folder"] = file.parent.as_posix()
    context.current_file = ""
    return [specimen for _, specimens in by_stem.values() for specimen in specimens]


def _have_equal_points(first: list[Specimen], second: list[Specimen]) -> bool:
    return len(first) == len(second) and all(
        a.points.shape == b.points.shape and np.allclose(a.points, b.points, rtol=1e-4, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )


def _select_files(directory: Path, pattern: str | None, table: Path | None, context: ReadContext) -> list[Path]:
    files = [file for file in _list_files(directory) if not table or (directory / file).resolve() != table.resolve()]
    if pattern:
        files = [f for f in files if any(fnmatchcase(n.lower(), pattern.lower()) for n in (f.name, f.as_posix()))]
    by_category: dict[str, list[Path]] = {}
    for file in files:
        stem, suffix = split_suffix(file.name)
        if suffix and stem.lower() not in ("readme", "license", "licence"):
            by_category.setdefault(CATEGORIES[suffix], []).append(file)
    # A few tables among other files are metadata; as many tables as images could be their landmarks.
    table_count = len(by_category.get("tables", []))
    if table_count and ("landmark files" in by_category or 3 * table_count <= sum(map(len, by_category.values()))):
        del by_category["tables"]
    if not by_category:
        raise InputError(f"the directory has no supported files{f' that match {pattern=}' * bool(pattern)}.")
    selected, *others = by_category.values()
    if others:
        suffix = split_suffix(selected[0].name)[1]
        raise InputError(f"the directory has {' and '.join(by_category)}; select some, as with pattern='*{suffix}'.")
    if all(any(file.name.endswith(f"{frame}.particles") for file in selected) for frame in ("local", "world")):
        raise InputError("the directory has local and world particles; select one, as with pattern='*world.particles'.")
    if skipped := sorted(set(files) - set(selected)):
        context.add_note(f"These files are not read as specimens: {format_items(map(Path.as_posix, skipped))}.")
    return sorted(selected, key=lambda file: list(map(_build_natural_key, file.parts)))


def _list_files(directory: Path) -> list[Path]:
    """The relative paths of all files except hidden ones and lock files."""

    def raise_error(error: OSError) -> None:
        raise InputError(f"{error.filename} cannot be listed ({error.strerror}).")

    files: list[Path] = []
    visited: set[Path] = set()
    for parent, subdirectories, names in directory.walk(on_error=raise_error, follow_symlinks=True):
        if parent.resolve() in visited:
            raise InputError(f"{parent} links to a directory that is already included.")
        visited.add(parent.resolve())
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__MACOSX"))]
        files += [(parent / name).relative_to(directory) for name in names if not name.startswith((".", "~$"))]
        if len(files) > MAX_FILES:
            raise InputError(f"the directory exceeds the limit of {MAX_FILES:,} files.")
    return files


def _build_natural_key(name: str) -> tuple[list[str | int], str]:
    """A sort key that orders leaf2 before leaf10."""
    return [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"([0-9]+)", name))], name
