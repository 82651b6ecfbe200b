"""Dispatch from a file's suffix to its reader, which is imported on first use; text formats receive decoded text."""

from pathlib import Path, PureWindowsPath
from pkgutil import resolve_name

from preshape.errors import InputError
from preshape.io.context import ReadContext, Specimen, prefix_errors
from preshape.io.text import normalize_unicode, read_text

MESH_SUFFIXES = (".ply", ".stl", ".obj", ".off", ".vtk")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pbm", ".pgm", ".ppm")
_FORMATS = (
    ("landmark files", "tps:parse_tps", [".tps"]),
    ("landmark files", "nts:parse_nts", [".nts", ".dta"]),
    ("landmark files", "slicer:parse_fcsv", [".fcsv"]),
    ("landmark files", "slicer:parse_markups", [".mrk.json"]),
    ("landmark files", "point_lists:parse_pts", [".pts"]),
    ("landmark files", "point_lists:parse_particles", [".particles"]),
    ("meshes", "meshes.reader:read_mesh", MESH_SUFFIXES),
    ("images", "images.silhouette:read_silhouette", _IMAGE_SUFFIXES),
    ("tables", "delimited:parse_delimited", [".csv", ".tsv", ".tab", ".txt", ".dat"]),
    ("tables", "workbook:read_workbook", WORKBOOK_SUFFIXES),
    ("tables", "slicer:parse_markups", [".json"]),
)
_READERS = {suffix: f"{__package__}.{reader}" for _, reader, suffixes in _FORMATS for suffix in suffixes}
CATEGORIES = {suffix: category for category, _, suffixes in _FORMATS for suffix in suffixes}


def split_suffix(name: str) -> tuple[str, str]:
    """Split a file name into its stem and its lowercase suffix, which is empty if it is unsupported."""
    suffix = next((suffix for suffix in _READERS if name.lower().endswith(suffix)), "")
    return name[: len(name) - len(suffix)], suffix


def strip_path(name: str) -> str:
    """Remove the directories and the suffix from ``name`` if it is the path of a supported file."""
    stem, suffix = split_suffix(PureWindowsPath(name).name)
    return stem if suffix else name


def read_file(path: Path, context: ReadContext, in_directory: bool = False) -> list[Specimen]:
    stem, suffix = split_suffix(normalize_unicode(path.name))
    with prefix_errors(path):
        if not path.is_file():
            raise InputError("no such file or directory.")
        if not suffix:
            raise InputError(f"the suffix is not one of {' '.join(_READERS)}.")
        is_binary = suffix in (*MESH_SUFFIXES, *WORKBOOK_SUFFIXES, *_IMAGE_SUFFIXES)
        specimens = resolve_name(_READERS[suffix])(path if is_binary else read_text(path, context), context)
        if not any(len(specimen.points) for specimen in specimens):
            raise InputError("the file has no points.")
    for number, specimen in enumerate(specimens, 1):
        if in_directory and len(specimens) == 1:  # single-specimen files often all have the ID 0
            specimen.fields |= {"id": specimen.name} if specimen.name else {}
            specimen.name, specimen.id_column = stem, None
        specimen.name = specimen.name or (stem if len(specimens) == 1 else f"{f'{stem} ' * in_directory}{number}")
    return specimens
