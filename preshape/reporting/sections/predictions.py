"""Sections on predictions: groups, held-out accuracy and densities."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from preshape import plots
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.mixture.classifier import DPClassifier
from preshape.estimators.mixture.density import DPMixture
from preshape.io import Dataset
from preshape.plots.evidence import count_confusions
from preshape.reporting.formatting import format_count, format_list
from preshape.reporting.report import Plot, Report
from preshape.reporting.sections.specimens import build_specimen_table
from preshape.runtime.precision import use_precision
from preshape.stats.typicality import TYPICALITY_THRESHOLD

UNKNOWN_GROUP = "none of the known groups"
_MIN_CONFIDENCE = 0.8

type Classifier = HierarchicalShapeModel | DPClassifier


def add_predictions(
    report: Report, data: Dataset, model: Classifier, probabilities: np.ndarray, typicality: np.ndarray
) -> None:
    """Report ``(n, classes)`` probabilities and the predicted classes; an atypical specimen's is `UNKNOWN_GROUP`."""
    classes = model.classes_
    predicted = classes[probabilities.argmax(axis=1)].astype(object)
    predicted[typicality < TYPICALITY_THRESHOLD] = UNKNOWN_GROUP
    columns = {"predicted": predicted, "probability": probabilities.max(axis=1), "typicality": typicality}
    columns |= {f"P({name})": column for name, column in zip(classes, probabilities.T, strict=True)}
    table = build_specimen_table(data, columns)
    prior = "about as common as in the training data" if isinstance(model, DPClassifier) else "equally likely"
    caption = (
        f"Beforehand, the groups are {prior}. Typicality is a p-value under the group that fits best; below "
        f"{TYPICALITY_THRESHOLD}, a specimen is in {UNKNOWN_GROUP} and its probabilities return to those prior ones."
    )
    report.results.add_table("predictions", "Each specimen's predicted group", caption, table)
    report.summary["predictions"] = table
    if isinstance(model, HierarchicalShapeModel) and model.predictor_.texture_model is not None:
        report.settings.append(
            "Predictions also weigh each curve's roughness, which depends on how it was traced. They are valid only "
            "if every specimen, old and new, was traced by one method at one resolution."
        )
    counts = format_list(
        f"{n} to {name}" if name == UNKNOWN_GROUP else f"{n} to '{name}'"
        for name, n in pd.Series(predicted).value_counts().items()
    )
    uncertain_count = np.sum(probabilities.max(axis=1) < _MIN_CONFIDENCE)
    report.answer.append(f"Of {format_count(len(predicted), 'specimen')}, the model assigns {counts}.")
    report.answer.append(f"For {uncertain_count} of them the best group's probability is under {_MIN_CONFIDENCE:.0%}.")


def find_mirrored(model: Classifier | DPMixture, data: Dataset) -> np.ndarray:
    """The ``(n,)`` mask of new specimens that match the fitted ``model`` best when mirrored."""
    hierarchy = model if isinstance(model, HierarchicalShapeModel) else model.space_.shape_model
    if hierarchy is not None and (kind := hierarchy.predictor_.kind).reflect:
        with use_precision(hierarchy.dtype):
            return np.asarray(kind.match(hierarchy.predictor_.template, kind.prepare(data)).select_best().mirrored)
    if isinstance(model, HierarchicalShapeModel) or model.space_.chiral_mean is None:
        return np.zeros(len(data), bool)
    return np.linalg.det(np.array(data.points).mT @ model.space_.chiral_mean) < 0


def add_accuracy(report: Report, probabilities: pd.DataFrame, specimens: np.ndarray, subject: str) -> None:
    """Report held-out accuracy, with one prediction per specimen from the mean probabilities of its records.

    ``probabilities`` is ``(records, classes)``, indexed by the actual label; ``specimens`` is ``(records,)`` indices.
    """
    means = probabilities.groupby([specimens, probabilities.index]).mean()
    actual, predicted = np.asarray(means.index.get_level_values(1)), np.asarray(means.idxmax(axis=1))
    is_correct, n = actual == predicted, len(actual)
    low, high = binomtest(int(is_correct.sum()), n).proportion_ci(method="wilson")
    by_group = pd.Series(is_correct).groupby(actual).agg(["size", "mean"])
    baseline = by_group["size"].max() / n
    report.answer += [
        f"{is_correct.sum():,} of {n:,} {subject} ({is_correct.mean():.1%}) had their own group as the most probable.",
        f"Always guessing the largest group would get {baseline:.1%}. A rough 95% interval for the accuracy, which "
        f"takes the predictions as independent, is {low:.0%} to {high:.0%}. Averaged over groups, it is "
        f"{by_group['mean'].mean():.1%}.",
    ]
    if n < len(specimens):
        report.answer.append(f"The {len(specimens):,} records are replicates, so each specimen was counted once.")
    report.summary |= {"accuracy": is_correct.mean(), "accuracy_interval": [low, high], "n_scored": n}
    report.summary |= {"balanced_accuracy": by_group["mean"].mean(), "baseline_accuracy": baseline}
    caption = "Each specimen was classified by a model that had not seen it. The diagonal is right."
    draw = partial(plots.confusion_matrix, actual, predicted)
    size = float(np.clip(0.5 * len(by_group) + 1.5, 3, 5.5))
    report.results.insert(0, Plot("confusion", "Actual and predicted groups", caption, draw, (size, size)))
    counts = count_confusions(actual, predicted)
    report.results.add_table("confusion", "Counts", "Columns are predicted groups.", counts, is_shown=False)


def add_densities(report: Report, mixture: DPMixture) -> None:
    """Report each specimen's log predictive density under ``mixture``."""
    densities, (lower, upper) = mixture.score_samples(report.data), mixture.credible_band(report.data)
    table = build_specimen_table(report.data, {"log_density": densities, "lower": lower, "upper": upper})
    report.summary["predictions"] = table
    subject, lowest = format_count(len(table), "specimen"), report.data.names[densities.argmin()]
    report.answer.append(f"The mixture gives {subject} a median log density of {np.median(densities):.2f}.")
    report.answer[-1] += f" The least typical is '{lowest}', at {densities.min():.2f}."
    report.answer.append("A saved mixture says how typical a specimen is of its training data; it assigns no groups.")
    caption = "The natural log of the predictive density, with a 95% credible interval. Lower is less typical."
    report.results.add_table("predictions", "How typical each specimen is", caption, table)
