"""The coverage of simultaneous 90% intervals for a difference of means, by kind of shape and by design.

    python benchmarks/interval_coverage.py KIND [STUDIES]

KIND is landmarks, closed or surface. Specimens are a base shape deformed by smooth random fields, whose covariance is
outside the prior's family. Each study has two pairs of groups, and each pair has a true difference. A contrast is
covered if the credible region of every point holds the true displacement. To save time, outlines and surfaces have few
model points, and sampling stops at an effective sample size of 150.
"""

import sys
import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

import preshape as ps
from preshape.registration.similarity import fit_similarity

LEVEL, SPREAD, FIELD_COUNT, TRUE_DIFFERENCE = 0.9, 0.035, 24, 0.7
POINT_COUNTS = {"landmarks": None, "closed": 24, "surface": 36}


class Design(NamedTuple):
    sizes: tuple[int, ...]
    spreads: tuple[float, ...] = (1, 1, 1, 1)
    plant_size: int = 0
    has_tree: bool = False


DESIGNS = {
    ("3 and 3", "8 at twice the spread and 18"): Design((3, 3, 8, 18), (1, 1, 2, 1)),
    ("4 plants of 2 in each group",) * 2: Design((8, 8, 8, 8), plant_size=2),
    ("Clades of 8 species",) * 2: Design((8, 8, 8, 8), has_tree=True),
    ("3 and 100", "12 and 13"): Design((3, 100, 12, 13)),
}


def build_base(kind):
    if kind == "surface":
        u, v = (x.ravel() for x in np.mgrid[-1:1:10j, -1:1:10j])
        corners = np.arange(100).reshape(10, 10)[:-1, :-1].reshape(-1, 1)
        faces = np.vstack([corners + np.array([0, 1, 10]), corners + np.array([1, 11, 10])])
        return np.c_[1.3 * u, v * (0.9 + 0.2 * u), 0.4 * u**2 + 0.3 * v**3], faces
    angles = np.linspace(0, 2 * np.pi, 10 if kind == "landmarks" else 80, endpoint=False)
    return np.c_[np.cos(angles) * (1.3 + 0.3 * np.cos(angles)), 0.7 * np.sin(angles) + 0.1 * np.cos(2 * angles)], None


def evaluate_fields(points):
    """``(fields, points, dims)`` plane waves, of rising frequency and falling amplitude."""
    rng, ranks = np.random.default_rng(0), np.arange(FIELD_COUNT)[:, None]
    frequencies, directions = rng.normal(size=(2, FIELD_COUNT, points.shape[1]))
    waves = np.sin((0.8 + ranks / 12) * frequencies @ points.T + rng.uniform(0, 7, (FIELD_COUNT, 1)))
    return SPREAD * (waves / np.sqrt(1 + ranks))[..., None] * directions[:, None]


def build_tree(count):
    """A balanced tree with unit branches, and the matrix that sums independent branches into its tips."""
    clades, tips = [f"{index}:1" for index in range(count)], np.arange(count)
    while len(clades) > 1:
        clades = [f"({first},{second}):1" for first, second in zip(clades[::2], clades[1::2], strict=True)]
    branches = np.hstack([np.eye(count >> level)[tips >> level] for level in range(count.bit_length() - 1)])
    return clades[0], branches / np.sqrt(count.bit_length() - 1)


def measure_coverage(rng, kind, design):
    (base, faces), groups = build_base(kind), np.repeat(range(4), design.sizes)
    count, means = len(groups), TRUE_DIFFERENCE / np.sqrt(2) * rng.normal(size=(4, FIELD_COUNT))
    weights = np.array(design.spreads)[groups, None] * rng.normal(size=(count, FIELD_COUNT))
    data = ps.Dataset(
        [], list(map(str, range(count))), groups, faces=None if faces is None else [faces] * count, kind=kind
    )
    if design.plant_size:
        data.covariates = pd.DataFrame({"plant": np.arange(count) // design.plant_size})
        weights = (weights + rng.normal(size=weights.shape)[data.covariates["plant"]]) / np.sqrt(2)
    if design.has_tree:
        tree, branches = build_tree(count)
        data, weights = (
            replace(data, tree=tree),
            0.3 * weights + branches @ rng.normal(size=(branches.shape[1], FIELD_COUNT)),
        )
    data.points = list(base + np.tensordot(means[groups] + weights, evaluate_fields(base), 1))
    options = {"blocks": "plant" if design.plant_size else None, "upright": True, "target_ess": 150, "max_draws": 200}
    model = ps.HierarchicalShapeModel(n_points=POINT_COUNTS[kind], progress=False, random_state=rng, **options).fit(
        data
    )

    # The true means at the model's points: undo the sample's mean deformation, and apply each group's.
    locations = fitted = model.fitted_.mean(axis=0)
    for _ in range(5):
        locations = fitted - np.tensordot((means[groups] + weights).mean(axis=0), evaluate_fields(locations), 1)
    truth = locations + np.tensordot(means, evaluate_fields(locations), 1)
    truth = fit_similarity(truth, model.chart_.pole, np.ones(len(fitted))).apply(truth)
    results = []
    for first, second in ((0, 1), (2, 3)):
        start, end = map(model._build_contrast, (first, second))
        errors = model._draw_means(end) - model._draw_means(start) - (truth[second] - truth[first])
        results.append(not model._summarize(model.mean_shape_, errors, end - start, LEVEL, None).differs.any())
    return results


if __name__ == "__main__":
    kind, study_count, rng = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 50, np.random.default_rng(0)
    warnings.simplefilter("ignore", ps.ConvergenceWarning)
    print(f"| Design | Coverage for {kind} | Contrasts |\n|---|---|---|")
    for names, design in DESIGNS.items():
        results = pd.Series(
            np.ravel([measure_coverage(rng, kind, design) for _ in range(study_count)]), names * study_count
        )
        for name, values in results.groupby(level=0, sort=False):
            print(f"| {name} | {values.mean():.0%} ± {100 * values.sem():.0f} | {len(values)} |", flush=True)
