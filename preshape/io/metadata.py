"""Dataset attributes that ``write`` stores with the coordinates: as table columns, or as JSON in a TPS comment."""

import json
import re
from itertools import groupby

import numpy as np

from preshape.errors import InputError
from preshape.io.context import Specimen, translate_errors

COMMENT_PREFIX = "preshape "
NO_MISSING_CODES_COMMENT = "-1 is a real coordinate here"
UNSPECIFIED_KIND = "unspecified"
UNKNOWN_UNIT = "unknown"
_METADATA_VALUES = {
    "shape_kind": ("closed", "open", "cloud", "landmarks", "directions", "axes", UNSPECIFIED_KIND),
    "shape_unit": (UNKNOWN_UNIT,),
    "shape_curves": ("keep", "append", "only"),
    "shape_missing_codes": ("off",),
}
_CURVE_LABEL = re.compile(r"curve (\d{1,9}) point (\d{1,9})")


def build_curve_labels(curves: list[np.ndarray]) -> list[str]:
    return [f"curve {number} point {row + 1}" for number, curve in enumerate(curves, 1) for row in range(len(curve))]


def parse_comment(specimen: Specimen, comment: str) -> None:
    with translate_errors("a comment that preshape wrote"):
        metadata = json.loads(comment.removeprefix(COMMENT_PREFIX))
        specimen.point_labels = tuple(map(str, metadata.pop("point_labels", ()))) or None
        specimen.fields |= {key: str(value) for key, value in metadata.items()}


def apply_metadata(specimen: Specimen) -> None:
    """Move the metadata out of ``specimen.fields``, and the rows of curves out of ``specimen.points``."""
    metadata = specimen.metadata
    for key, values in _METADATA_VALUES.items():
        if specimen.fields.get(key) in values:
            metadata[key] = specimen.fields.pop(key)
    specimen.unit = metadata.get("shape_unit", specimen.unit)
    if "shape_missing_codes" in metadata:
        specimen.missing_codes = ()
    if specimen.point_labels and len(specimen.point_labels) != len(specimen.points):
        raise InputError(f"specimen {specimen.name!r} has a different number of points than of point labels.")
    if "shape_curves" in metadata and specimen.point_labels and not specimen.curves:
        matches = list(map(_CURVE_LABEL.fullmatch, specimen.point_labels))
        curve_rows = sorted((int(match[1]), int(match[2]), row) for row, match in enumerate(matches) if match)
        runs = groupby(curve_rows, lambda item: item[0])
        specimen.curves = [specimen.points[[row for *_, row in run]] for _, run in runs]
        rows = [row for row, match in enumerate(matches) if not match]
        specimen.points, specimen.kind = specimen.points[rows], "landmarks"
        specimen.point_labels = tuple(specimen.point_labels[row] for row in rows)
        if not rows:
            specimen.points, specimen.kind, specimen.point_labels = np.concatenate(specimen.curves), None, None
