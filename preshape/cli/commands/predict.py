"""``preshape predict``: a saved model applied to specimens."""

from dataclasses import replace

import numpy as np

from preshape.cli.run import DIRECTION_KINDS, Run
from preshape.errors import InputError
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.mixture.density import DPMixture
from preshape.estimators.saving import load
from preshape.io import Dataset
from preshape.io.dataset import reorder_points
from preshape.plots.specimens import Specimens
from preshape.reporting.formatting import format_count, format_names
from preshape.reporting.sections import specimens
from preshape.reporting.sections.predictions import add_densities, add_predictions, find_mirrored
from preshape.stats.typicality import TYPICALITY_THRESHOLD


def run_command(run: Run) -> None:
    model, data = load(run.options.model), run.data
    if run.options.kind not in ("auto", model.kind_):
        raise InputError(f"{run.options.model} was fitted to kind {model.kind_}, not {run.options.kind}.")
    run.summary |= {"model": run.options.model, "model_type": type(model).__name__, "kind": model.kind_}
    run.settings.append(f"Model: {run.options.model}, a {type(model).__name__} of kind {model.kind_}")
    run.methods.append(
        f"The saved {type(model).__name__} in {run.options.model} was applied without refitting, and with the seed "
        "saved in it. The report of the command that fitted it has its methods."
    )
    if run.options.seed is not None:
        run.warn("--seed changes nothing here: a saved model always predicts with its own seed.")
    if not model.converged_:
        run.warn("The saved model had not converged, so its predictions are not to be relied on.")

    hierarchy = model if isinstance(model, HierarchicalShapeModel) else model.space_.shape_model
    if point_labels := model.space_.point_labels if hierarchy is None else hierarchy.predictor_.point_labels:
        run.data = data = replace(reorder_points(data, point_labels), point_labels=point_labels)
    if isinstance(model, DPMixture):
        add_densities(run, model)
    elif len((predictions := model.compute_predictions(data)).probabilities.T) > 1:
        add_predictions(run, data, model, *predictions[:2])
        if data.groups is not None:
            run.answer.append(
                "The file's own groups were not used. No accuracy is given, since the model may have been trained on "
                "these specimens; preshape classify measures it."
            )
    else:
        run.answer.append(f"Corresponding points were found on {format_count(len(data), 'specimen')}.")
        run.answer.append("The model was fitted without groups, so it predicts none.")
        if len(atypical := specimens.get_display_names(data)[predictions.typicality < TYPICALITY_THRESHOLD]):
            run.warn(f"These specimens are unlike those that the model was fitted to: {format_names(atypical)}.")
    specimens.add_mirrored(run, data, find_mirrored(model, data))
    if isinstance(model, HierarchicalShapeModel):
        _add_points(run, model, predictions.shapes)
    elif model.kind_ in DIRECTION_KINDS and len(data) > 1:
        specimens.add_directions(run, model.kind_, data.groups, model if isinstance(model, DPMixture) else None)


def _add_points(run: Run, model: HierarchicalShapeModel, shapes: np.ndarray) -> None:
    data, no_flags = run.data, np.zeros(len(run.data), bool)
    description = "Corresponding points, in the model's frame."
    description += " Each leans toward its predicted group, so do not test groups on them." * (len(model.classes_) > 1)
    specimens.add_points(run, "points", description, Dataset(list(shapes), data.names, data.groups))
    sample = Specimens(shapes, data.names, None, model.kind_, model.faces_, no_flags, no_flags, no_flags)
    specimens.add_correspondence(run, sample)
