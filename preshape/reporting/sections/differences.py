"""Sections on group differences and covariate effects: figures, tables and meshes."""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from preshape import plots
from preshape.estimators.group_test import PermutationTest
from preshape.estimators.hierarchical.differences import Difference
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.io import write_mesh
from preshape.reporting.formatting import SIGNIFICANCE_LEVEL
from preshape.reporting.report import WIDE_FIGURE_SIZE, Report

_MAX_PLOTTED_PAIRS, _MAX_TABULATED_PAIRS, _MAX_PLOTTED_EFFECTS = 3, 15, 6
_FIGURE_SIZE = (7.5, 4.2)
_CODING = (
    "A number's effect is for one unit more. A level in brackets is compared with its factor's first level, at the "
    "first level or the zero of whatever it interacts with."
)
_UNITS = "Lengths are in Procrustes units, fractions of the radius. The 95% intervals hold for all points at once."


def add_differences(
    report: Report, model: HierarchicalShapeModel, test: PermutationTest | None, cells: dict[Any, Any]
) -> None:
    """Report the pairs of ``cells``, by name, whose means are farthest apart."""
    classes, means = list(cells), [model.predict_shape(cell) for cell in cells.values()]
    pairs = sorted(combinations(range(len(classes)), 2), key=lambda p: -np.linalg.norm(means[p[0]] - means[p[1]]))
    p_values = {} if test is None else test.pairwise.set_index(["first", "second"])["adjusted_p_value"].to_dict()
    tables, plotted_count = [], min(len(pairs), _MAX_PLOTTED_PAIRS)
    for rank, (first, second) in enumerate((classes[a], classes[b]) for a, b in pairs[:_MAX_TABULATED_PAIRS]):
        change, name = model.compare(cells[first], cells[second]), f"difference_{rank + 1}"
        tables.append(_tabulate_points(change, first=first, second=second))
        _add_mesh(report, model, change, name, f"from '{first}' to '{second}'")
        if rank >= _MAX_PLOTTED_PAIRS:
            continue
        caveat = f" Of {len(pairs)} pairs, the {plotted_count} farthest apart are drawn." * (len(pairs) > plotted_count)
        if p_values.get((first, second), 1) > SIGNIFICANCE_LEVEL:
            caveat += " No test has shown that these two groups differ, so read this as a description only."
        _add_plots(report, model, change, name, f"From '{first}' to '{second}'", caveat, is_detailed=rank == 0)
    if tables:
        caption = f"For {len(tables)} of {len(pairs)} pairs, the farthest apart first. {_UNITS}"
        table = pd.concat(tables, ignore_index=True)
        report.results.add_table("differences", "Differences, point by point", caption, table, is_shown=False)


def add_effects(report: Report, model: HierarchicalShapeModel, has_cell_figures: bool) -> None:
    """Report each column of the formula's fixed terms; a factor's are not drawn if its cells are."""
    effects, rows = model.effects(), []
    for number, (term, change) in enumerate(effects.items(), 1):
        peak, n_credible = int(np.abs(change.estimate).argmax()), int(change.differs.sum())
        interval = {"estimate": change.estimate[peak], "lower": change.lower[peak], "upper": change.upper[peak]}
        rows.append({"term": term, "points_that_move": n_credible, "point_that_moves_most": peak + 1} | interval)
        _add_mesh(report, model, change, f"effect_{number}", f"for one unit of {term}")
        if number <= _MAX_PLOTTED_EFFECTS and not (has_cell_figures and "[" in term):
            _add_plots(
                report, model, change, f"effect_{number}", f"The effect of {term}", f" {_CODING}", is_detailed=False
            )
    if effects:
        report.summary["effects"] = overview = pd.DataFrame(rows)
        table = pd.concat([_tabulate_points(change, term=term) for term, change in effects.items()], ignore_index=True)
        report.results.add_table("effects", "Effects of the covariates", f"Maxima. {_CODING} {_UNITS}", overview)
        report.results.add_table("effects_by_point", "Effects by point", f"Per unit. {_UNITS}", table, is_shown=False)


def _tabulate_points(change: Difference, **labels: str) -> pd.DataFrame:
    columns = {"point": np.arange(len(change.base)) + 1} | dict(zip("xyz", change.base.T, strict=False))
    columns |= dict(zip(("dx", "dy", "dz"), change.displacement.T, strict=False))
    interval = {"estimate": change.estimate, "lower": change.lower, "upper": change.upper, "differs": change.differs}
    return pd.DataFrame({**labels, **columns, **interval})


def _add_mesh(report: Report, model: HierarchicalShapeModel, change: Difference, name: str, contrast: str) -> None:
    if model.kind_ in ("surface", "cloud") and change.base.shape[1] == 3:
        write = partial(write_mesh, vertices=change.base, faces=model.faces_, values=change.estimate)
        report.add_file(f"shapes/{name}.ply", f"The estimated movement {contrast}, in radii, credible or not.", write)


def _add_plots(
    report: Report,
    model: HierarchicalShapeModel,
    change: Difference,
    name: str,
    title: str,
    caveat: str,
    is_detailed: bool,
) -> None:
    finding = f"{change.differs.sum()} of {len(change.base)} points move credibly (95%, for all points at once)."
    legend = "Their arrows are red. The black shape lies halfway through the change."
    if model.faces_ is not None:
        legend = "Only those are colored: red is outward, and blue inward."
    caption = f"{finding} {legend}{caveat}"
    report.results.add_plot(name, title, caption, plots.difference, model, change, size=_FIGURE_SIZE)
    if not is_detailed:
        return
    if model.kind_ not in ("surface", "cloud"):
        direction = "across the curve, outward being positive"
        if model.kind_ == "landmarks" or change.base.shape[1] == 3:
            direction = "along its own arrow, so that estimates are never negative"
        caption = f"Each point's movement {direction}, with 95% intervals that hold for all points at once."
        draw = partial(plots.intervals, change)
        report.results.add_plot(f"{name}_intervals", f"{title}, point by point", caption, draw, size=WIDE_FIGURE_SIZE)
    caption = "A square grid on the first mean, bent to fit the second by a thin-plate spline. It shows no uncertainty."
    draw = partial(plots.deformation_grid, model, change)
    report.results.add_plot(f"{name}_grid", f"{title}, as a thin-plate spline", caption, draw, size=_FIGURE_SIZE)
