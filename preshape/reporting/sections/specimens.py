"""Sections on the specimens: aligned shapes, outliers, mirror images and directions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from preshape import plots
from preshape.estimators.mixture.sample_space import read_sample
from preshape.io import Dataset, write
from preshape.plots.specimens import Specimens, compute_principal_components
from preshape.registration.handedness import Reflect
from preshape.reporting.formatting import format_count, format_names
from preshape.reporting.report import Report

_MAX_COMPONENTS = 20


def build_specimen_table(data: Dataset, columns: Any) -> pd.DataFrame:
    """One row per specimen: its name, its group if it has one, and ``columns``."""
    identifiers = {"specimen": data.names} | ({} if data.groups is None else {"group": data.groups})
    return pd.concat([pd.DataFrame(identifiers), pd.DataFrame(columns).reset_index(drop=True)], axis=1)


def get_display_names(data: Dataset) -> np.ndarray:
    """The ``(n,)`` names, prefixed with their groups if they are not unique."""
    if data.groups is None or len(set(data.names)) == len(data):
        return np.array(data.names)
    return np.array([f"{group}/{name}" for group, name in zip(data.groups, data.names, strict=True)])


def add_points(
    report: Report, name: str, description: str, data: Dataset, suffixes: Sequence[str] = ("csv", "tps")
) -> None:
    """Write ``data`` as landmarks to ``shapes/<name>`` in each format."""
    point_labels = report.data.point_labels if report.summary["kind"] == "landmarks" else None
    data = replace(data, kind="landmarks", point_labels=point_labels)
    for suffix in suffixes:
        labels = [*data.names, *([] if data.groups is None else map(str, data.groups))]
        if suffix == "tps" and any("\n" in x or "\r" in x or x.endswith((",", ";")) for x in labels):
            report.warn("TPS cannot hold names with line breaks or a last comma or semicolon, so only CSV is written.")
        else:
            report.add_file(f"shapes/{name}.{suffix}", description, partial(write, data=data))


def add_morphospace(report: Report, sample: Specimens, color_by: str = "group") -> None:
    """Plot label-blind shapes as principal component scores and superimposed."""
    colors = "" if sample.groups is None else f" Colors show the {color_by}s."
    caption = "Each dot is a specimen, on the two directions in which shapes vary most; the drawings show the shapes "
    caption += f"along each axis. No group label was used to place the dots.{colors}"
    report.results.add_plot("morphospace", "The specimens in morphospace", caption, plots.morphospace, sample)
    caption = f"Position, size and rotation are removed. Outliers and mirror images, if any, are named.{colors}"
    sample = replace(sample, names=get_display_names(report.data).tolist())
    report.results.add_plot("aligned", "The specimens, aligned", caption, plots.aligned, sample)


def add_specimens(report: Report, sample: Specimens, color_by: str = "group") -> None:
    """Label-blind shapes: their figures, their principal components and the points themselves."""
    add_morphospace(report, sample, color_by)
    scores = compute_principal_components(sample.shapes).scores[:, : min(_MAX_COMPONENTS, len(sample.shapes) - 1)]
    columns = {f"PC{i + 1}": column for i, column in enumerate(scores.T)}
    if report.data.sizes_known and sample.sizes is not None:
        columns["centroid_size"] = sample.sizes * np.sqrt(sample.shapes.shape[1])
    table = build_specimen_table(report.data, columns)
    report.results.add_table(
        "morphospace", "Principal component scores and centroid sizes", "Label-blind.", table, is_shown=False
    )
    description = "Corresponding points, aligned and of unit size. No label was used, so they suit further tests."
    data = report.data
    add_points(report, "points", description, Dataset(list(sample.shapes), data.names, data.groups, data.covariates))
    if sample.kind != "landmarks":
        add_correspondence(report, sample)


def add_correspondence(report: Report, sample: Specimens) -> None:
    caption = "Points of one color are taken as the same place on every specimen. Check that they are."
    draw = partial(plots.correspondence, replace(sample, names=get_display_names(report.data).tolist()))
    report.checks.add_plot("correspondence", "Which points correspond", caption, draw)


def add_directions(report: Report, kind: str, groups: Any, mixture: Any = None) -> None:
    """Plot directions in two or three dimensions, over the density of ``mixture`` if it is given."""
    vectors = read_sample(report.data, kind, "auto").points
    if vectors.shape[1] > 3:
        return
    caption = "Each dot is a specimen." + " The density is the one predicted for a new specimen." * bool(mixture)
    draw = partial(plots.directions, vectors if mixture is None else report.data, groups, mixture=mixture)
    report.results.add_plot("directions", "The directions", caption, draw)


def add_flagged_specimens(report: Report, sample: Specimens, reflect: Reflect, upright: bool) -> None:
    """Name the outliers and the mirrored specimens, and state in the methods what ``reflect`` did."""
    report.summary["suspect_specimens"] = outliers = get_display_names(report.data)[sample.suspect]
    if len(outliers):
        subject = format_count(len(outliers), "specimen")
        report.warn(f"{subject} stood out, and may be badly traced or unusual: {format_names(outliers)}.")
    add_mirrored(report, report.data, sample.mirrored)
    report.summary["likely_mirrored"] = get_display_names(report.data)[sample.likely_mirrored]
    fraction = f"{sample.mirrored.sum():,} of {len(sample.mirrored):,}"
    if reflect is True:
        sentence = f"Each specimen was mirrored if its mirror image fitted better ({fraction} were)."
    elif reflect is False or upright:
        sentence = "No specimen was mirrored: handedness was kept as part of shape."
    elif sample.mirrored.any():
        sentence = f"The sample clearly had two hands, so the specimens of the rarer one ({fraction}) were mirrored."
    else:
        sentence = "The sample was checked for mirror images and did not clearly have two hands, so none was mirrored."
    report.methods.append(sentence)


def add_mirrored(report: Report, data: Dataset, mask: np.ndarray, key: str = "mirrored") -> None:
    """Name every specimen of ``data`` in the ``(n,)`` mask, in the report and under ``key`` in the summary."""
    report.summary[key] = names = get_display_names(data)[mask]
    if len(names):
        report.settings.append(f"Mirrored in {Path(data.source).name}: {', '.join(names)}")
