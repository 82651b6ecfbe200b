"""``preshape classify``: a classifier, cross-validated or applied to new specimens."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from preshape.cli.run import DIRECTION_KINDS, MIXTURE_OPTIONS, Run, read_specimens
from preshape.errors import InputError
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.mixture.classifier import DPClassifier
from preshape.io import Dataset
from preshape.io.dataset import reorder_points
from preshape.io.validation import build_input_error, encode_labels, to_dataset
from preshape.plots.specimens import to_specimens
from preshape.reporting.formatting import format_convergence, format_count, format_list, format_names
from preshape.reporting.sections.hierarchy import add_hierarchy_diagnostics, add_hierarchy_methods
from preshape.reporting.sections.predictions import Classifier, add_accuracy, add_predictions, find_mirrored
from preshape.reporting.sections.specimens import add_flagged_specimens, add_mirrored, add_morphospace
from preshape.runtime.progress import create_progress_bar
from preshape.runtime.seeds import to_seed
from preshape.stats.replicates import find_replicates, split_folds
from preshape.stats.sampling_units import encode_blocks
from preshape.stats.units import merge_units

_DEFAULT_FOLD_COUNT = 5


def run_command(run: Run) -> None:
    run.require_groups()
    run.resolve_kind()
    options, (classes, codes) = run.options, encode_labels(run.data)
    if len(classes) < 2:
        raise build_input_error(run.data, f"a classifier needs two or more groups, not only {format_names(classes)}")
    if run.kind in DIRECTION_KINDS:
        run.reject_options(("formula",), "directions take no covariates")
    if options.new:
        run.reject_options(("folds", "blocks"), "with --new there is no cross-validation")
        model = _classify_new(run)
    else:
        run.reject_options(("new_table",), "it requires --new")
        model = _cross_validate(run, classes, codes)
    _add_classifier(run, model)
    run.add_file("model.nc", "The classifier, trained on all the labeled specimens, for preshape predict.", model.save)


def _fit_classifier(run: Run, stage: str, data: Dataset, has_missing_landmarks: bool = False) -> Classifier:
    if has_missing_landmarks or run.needs_hierarchy() or run.options.formula:
        run.reject_options(MIXTURE_OPTIONS, "these specimens are classified by the shape model, not by a mixture")
        return run.fit_hierarchy(stage, data)
    return run.fit_mixture(DPClassifier, stage, data)


def _classify_new(run: Run) -> Classifier:
    options = run.options
    id_column = options.id_column if options.new_table or not options.table else None
    new = to_dataset(read_specimens(options, options.new, groups=None, table=options.new_table, id_column=id_column))
    if options.groups in new.covariates:
        new = replace(new, groups=new.covariates[options.groups].to_numpy(object))
    new = replace(new, kind="axes") if run.kind == "axes" else new
    if run.kind == "landmarks":
        new = reorder_points(new, run.data.point_labels)
    has_missing_landmarks = run.kind == "landmarks" and any(np.isnan(x).any() for x in new.points)
    model = _fit_classifier(run, "main fit", run.data, has_missing_landmarks)
    probabilities, typicality, _ = model.compute_predictions(new)
    add_predictions(run, new, model, probabilities, typicality)
    run.add_source("Classified", new)
    add_mirrored(run, new, find_mirrored(model, new), "mirrored_new")

    training_bytes = {x.tobytes() for x in run.data.points}
    is_in_training = np.array([x.tobytes() in training_bytes for x in new.points])
    units = find_replicates(Dataset([*run.data.points, *new.points], [*run.data.names, *new.names], kind=run.data.kind))
    is_in_training |= np.isin(units[len(run.data) :], units[: len(run.data)])
    if is_in_training.any():
        run.warn(f"The training data hold {is_in_training.sum()} of the new specimens; those are not scored.")
    if new.groups is not None:
        actual = np.array([str(group) for group in new.groups])
        if (scored := np.isin(actual, model.classes_.astype(str)) & ~is_in_training).any():
            specimens = find_replicates(new, actual, include_correlated=True)[scored]
            table = pd.DataFrame(probabilities, actual, model.classes_.astype(str))
            add_accuracy(run, table[scored], specimens, "new specimens of known groups")
    return model


def _cross_validate(run: Run, classes: np.ndarray, codes: np.ndarray) -> Classifier:
    data, folds = run.data, _build_folds(run, classes, codes)
    probabilities, typicality, n_converged = np.zeros((len(data), len(classes))), np.zeros(len(data)), 0

    def predict_fold(index: int, _checkpoint: Path) -> tuple:
        model = _fit_classifier(run, f"fold {index + 1}", data[folds[index][0]])
        return *model.compute_predictions(data[folds[index][1]])[:2], model.converged_

    with create_progress_bar("Folds", len(folds)) as bar:
        for index, (_, held_out) in enumerate(folds):
            result = run.run_stage(f"predictions of fold {index + 1}", partial(predict_fold, index))
            probabilities[held_out], typicality[held_out], converged = result
            n_converged += converged
            bar.update()
    model = _fit_classifier(run, "main fit", data)
    specimens = find_replicates(data, codes, include_correlated=True)
    add_accuracy(run, pd.DataFrame(probabilities, classes[codes], classes), specimens, "held-out specimens")
    add_predictions(run, data, model, probabilities, typicality)
    units = f"whole blocks of {run.options.blocks}" if run.options.blocks else "specimens, each with its replicates"
    run.summary |= {"folds": len(folds), "folds_converged": n_converged}
    run.diagnostics.append(f"The fits of {n_converged} of {format_count(len(folds), 'fold')} converged.")
    run.methods.append(
        f"Accuracy was estimated by stratified {len(folds)}-fold cross-validation that held out {units}; the whole "
        "model, alignment included, was fitted again for each fold."
    )
    return model


def _build_folds(run: Run, classes: np.ndarray, codes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Splits that keep each block and each specimen's replicates together, and every group in every training set."""
    data, units, unit = run.data, find_replicates(run.data, codes, include_correlated=True), "specimen"
    if run.options.blocks:
        units, unit = merge_units(units, encode_blocks(data, run.options.blocks, codes)), "block"
    counts = np.array([len(set(units[codes == code])) for code in range(len(classes))])
    if counts.min() < 2:
        cause = f"cross-validation needs two or more {unit}s a group, and {format_names(classes[counts < 2])} has one"
        raise build_input_error(data, f"{cause}; remove it, or classify other specimens with --new")
    n_folds = run.options.folds or min(_DEFAULT_FOLD_COUNT, int(counts.min()))
    if n_folds > counts.min():
        raise InputError(f"--folds can be at most {counts.min()}, the number of {unit}s in the smallest group.")
    folds = split_folds(codes, units, n_folds, to_seed(run.seed))
    if any(len(set(codes[training])) < len(classes) for training, _ in folds):
        raise build_input_error(data, "some fold's training blocks lack a group; change --folds")
    return folds


def _add_classifier(run: Run, model: Classifier) -> None:
    run.summary |= {"classifier": type(model).__name__, "converged": model.converged_}
    if isinstance(model, HierarchicalShapeModel):
        add_hierarchy_diagnostics(run, model, "fit to all labeled specimens")
        add_morphospace(run, sample := to_specimens(model, label_blind=True))
        add_flagged_specimens(run, sample, model.reflect, model.upright)
        add_hierarchy_methods(run, model)
        run.methods.append("Each specimen's likelihood in each group was integrated over its shape and pose.")
        return
    run.summary["kernel_weights"] = model.kernel_weights_
    run.diagnostics.append(f"The mixture fitted to all labeled specimens {format_convergence(model.converged_)}.")
    run.add_sample(model.space_.shape_model, np.asarray(run.data.groups))
    run.add_mixture_methods(format_list(f"{weight:.0%} {name}" for name, weight in model.kernel_weights_.items()))
