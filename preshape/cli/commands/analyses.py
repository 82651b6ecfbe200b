"""The commands that run one classical analysis on label-blind shapes, such as ``preshape anova``."""

from typing import Any

import numpy as np

from preshape.cli.run import Run, get_set_options, read_specimens
from preshape.errors import InputError
from preshape.estimators.analyses.asymmetry import compute_asymmetry
from preshape.estimators.analyses.covariation import compute_modularity, compute_pls
from preshape.estimators.analyses.disparity import compute_disparity
from preshape.estimators.analyses.phylogenetic_signal import compute_phylogenetic_signal
from preshape.estimators.sample import ShapeSample
from preshape.reporting.sections import analyses
from preshape.stats.phylogenetics import SpeciesCovariance
from preshape.stats.sampling_units import get_columns, join_columns


def run_command(run: Run) -> None:
    run.resolve_kind()
    options = get_set_options(run.options, "formula", "blocks", "n_permutations")
    options["random_state"] = run.seed
    if (command := run.options.command) == "asymmetry":
        run.reject_options(("reflect",), "the sides decide which specimens are mirrored")
        options |= run.get_hierarchy_options(None) | get_set_options(run.options, "individual", "side")
        analyses.add_asymmetry(run, compute_asymmetry(run.data, **options))
        return
    if command == "disparity" or (command == "anova" and not run.options.formula):
        run.require_groups()
    if command == "phylogeny":
        SpeciesCovariance.from_dataset(run.data)  # fails before the fit if there is no tree
    sample, groups = run.estimate_shapes(), run.data.groups
    match command:
        case "anova":
            anova = run.run_anova(sample, run.options.formula or "group")
            if term := ":".join(run.get_cell_columns()):
                analyses.add_cell_comparisons(run, anova, term)
                groups = join_columns(run.data, term).to_numpy(str)
        case "disparity":
            analyses.add_disparity(run, compute_disparity(sample, **options))
        case "phylogeny":
            analyses.add_phylogenetic_signal(run, compute_phylogenetic_signal(sample, **options))
        case "modularity":
            analyses.add_modularity(run, compute_modularity(sample, _assign_modules(run, sample), **options))
        case "pls":
            analyses.add_pls(run, compute_pls(sample, **_get_second_block(run, sample), **options))
    run.add_shapes(sample, groups)
    if command in ("anova", "phylogeny"):
        analyses.add_ordinations(run, sample, groups, getattr(run.options, "blocks", None), run.seed)


def _assign_modules(run: Run, sample: ShapeSample) -> np.ndarray:
    """Each point's one-based module, from the ranges of ``--modules``."""
    point_count = sample.shapes.shape[1]
    if (largest := max(part[-1] for module in run.options.modules for part in module)) > point_count:
        raise InputError(f"--modules names point {largest}, but there are {point_count} points")
    members = [np.concatenate(module) - 1 for module in run.options.modules]
    if (counts := np.bincount(np.concatenate(members), minlength=point_count)).max() > 1 or not counts.all():
        point = (counts != 1).argmax()
        raise InputError(f"--modules must name each point once, but names point {point + 1} {counts[point]} times")
    return np.repeat(np.arange(len(members)) + 1, list(map(len, members)))[np.concatenate(members).argsort()]


def _get_second_block(run: Run, sample: ShapeSample) -> dict[str, Any]:
    if run.options.second:
        overrides = dict.fromkeys(("groups", "table", "sliders", "surface_sliders", "links", "landmark_pairs", "tree"))
        run.add_source("Second block", second := read_specimens(run.options, run.options.second, **overrides))
        return {"Y": second}
    if run.options.columns:
        return {
            "Y": np.column_stack([x for name in run.options.columns for x in get_columns(run.data, sample.table, name)])
        }
    return {"partition": _assign_modules(run, sample)}
