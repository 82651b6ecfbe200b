"""Matching and object symmetry: directional and fluctuating asymmetry, and measurement error."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from preshape.errors import DataWarning
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.sample import ShapeSample, estimate_shapes, get_dataset, validate_permutation_count
from preshape.io import Dataset
from preshape.io.validation import build_input_error, encode_labels, stack_landmarks
from preshape.registration.handedness import mirror_specimens
from preshape.registration.kinds import select_kind
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.anova import compute_table
from preshape.stats.linear_model import GroupedRows, encode_groups
from preshape.stats.pairwise import estimate_distances
from preshape.stats.random_effects import RandomEffect
from preshape.stats.sampling_units import join_columns
from preshape.stats.subspace import ModelTerm
from preshape.stats.units import Codes, average_rows, combine_codes, get_first_rows
from preshape.stats.variance_components import RESIDUAL, VarianceComponents


@dataclass(frozen=True)
class Asymmetry:
    """The result of `compute_asymmetry`.

    Attributes:
        table: As in `Anova`, for ``individual``, ``side`` (directional asymmetry), ``individual:side`` (fluctuating
            asymmetry) and ``residual`` (measurement error, which needs replicates).
        variance_components: As in `Anova`.
        directional: The Procrustes ``distance`` between the sides' means, and its interval from ``lower`` to ``upper``.
        fluctuating: For each individual, the distance of its asymmetry from the mean asymmetry.
        symmetric_shapes: Each individual's mean of both sides.
        asymmetries: Each individual's second side minus its first; for object symmetry, itself minus its mirror image.
        sample: The superimposed records; for object symmetry, followed by their mirror images.
    """

    table: pd.DataFrame
    variance_components: pd.DataFrame
    directional: pd.Series
    fluctuating: pd.Series = field(repr=False)
    symmetric_shapes: Float[np.ndarray, "individuals points dims"] = field(repr=False)
    asymmetries: Float[np.ndarray, "individuals points dims"] = field(repr=False)
    sample: ShapeSample = field(repr=False)


def compute_asymmetry(
    X: Any,
    individual: Any = "specimen",
    side: Any = None,
    *,
    n_permutations: int = 9999,
    random_state: RandomState = None,
    **options: Any,
) -> Asymmetry:
    """The two-factor Procrustes ANOVA of individuals and sides. Further records of one side are replicates.

    Args:
        X: A dataset, a list of ``(points, dims)`` arrays or one array.
        individual: Each record's individual, as ``blocks`` in `permutation_test`; by default its name.
        side: For matching symmetry, each record's side or their column; one side is mirrored unless it already is.
            If None, each record is a symmetric object and is compared with its mirror image, for which landmarks need
            ``landmark_pairs``.
        n_permutations: The number of permutations for each term.
        random_state: A seed or a generator.
        **options: As in `estimate_shapes`, except ``reflect``.
    """
    data, seed = get_dataset(X), to_seed(random_state)
    validate_permutation_count(n_permutations)
    model, rng = HierarchicalShapeModel(**options).set_params(reflect=False), np.random.default_rng(seed)
    model.set_params(kind=select_kind(data, model.kind, model.n_points, model.upright, False)[0])
    options.update(kind=model.kind, reflect=False)
    individual, side = (join_columns(data, x) if isinstance(x, str) else x for x in (individual, side))
    (names, individuals), record_count = encode_labels(data, individual, what="individual"), len(data)
    if side is None:
        data, individuals, sides = (
            _append_mirror_images(data, model.kind),
            np.tile(individuals, 2),
            np.repeat([1, 0], len(data)),
        )
    else:
        sides = _encode_sides(data, side, individuals)
        data = min((data, mirror_specimens(data, sides == 1)), key=lambda x: _compute_registration_cost(model, x))
    with warnings.catch_warnings(action="ignore" if side is None else None, category=DataWarning):  # of mirror images
        sample = estimate_shapes(data, random_state=seed, **options)

    effects = [
        RandomEffect.from_labels("individual", individuals),
        RandomEffect.from_labels("individual:side", individuals, sides),
    ]
    terms: dict[str, ModelTerm] = {
        "individual": effects[0],
        "side": 1.0 * sides[:, None],
        "individual:side": effects[1],
    }
    table = compute_table(rng, sample.vectors, terms, n_permutations)
    if side is None and table.loc[RESIDUAL, "df"]:
        # A mirror image repeats its record, so only the records' own asymmetries are exchangeable.
        differences = np.subtract(*np.split(sample.vectors, 2))
        own = compute_table(
            rng,
            differences,
            {"individual": RandomEffect.from_labels("individual", individuals[:record_count])},
            n_permutations,
        )
        table.loc["individual:side", ["effect_size", "p_value"]] = own.loc["individual", ["effect_size", "p_value"]]
    components = VarianceComponents.estimate(sample.vectors, encode_groups(sides), effects)
    if side is None:  # each stratum has half of the dimensions, except the residual, whose rows come in pairs
        components = components._replace(dimension=components.dimension / 2)

    cells = average_rows(sample.shapes, 2 * individuals + sides).reshape(-1, 2, *sample.shapes.shape[1:])
    rows = GroupedRows(
        cells.reshape(2 * len(cells), -1), np.tile([0, 1], len(cells)), None, np.arange(len(cells)).repeat(2)
    )
    directional = pd.Series(np.ravel(estimate_distances(rows, np.array([[0], [1]]))), ["distance", "lower", "upper"])
    asymmetries, index = cells[:, 1] - cells[:, 0], pd.Index(names, name="individual")
    fluctuating = pd.Series(np.linalg.norm(asymmetries - asymmetries.mean(axis=0), axis=(1, 2)), index, name="distance")
    return Asymmetry(
        table, components.summarize(rng), directional, fluctuating, cells.mean(axis=1), asymmetries, sample
    )


def _encode_sides(data: Dataset, side: Any, individuals: Codes) -> Codes:
    """Each record's side, 0 or 1; every individual must have both."""
    labels, sides = encode_labels(data, side, what="side")
    if len(labels) != 2:
        raise build_input_error(data, f"side must have 2 values, not {len(labels)}: {labels[:6].tolist()}")
    if (is_unpaired := np.bincount(individuals[get_first_rows(combine_codes(individuals, sides))]) < 2).any():
        index = int(is_unpaired[individuals].argmax())
        raise build_input_error(
            data, f"has no record of the side {labels[1 - sides[index]].item()!r} of its individual", index
        )
    return sides


def _compute_registration_cost(model: HierarchicalShapeModel, data: Dataset) -> float:
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        return float(model.register(data, np.zeros(len(data)), np.arange(len(data))).matches.cost.sum())


def _append_mirror_images(data: Dataset, kind: str) -> Dataset:
    """The records and then their mirror images, in which paired landmarks are exchanged."""
    images = mirror_specimens(data, np.ones(len(data), bool))
    if kind == "landmarks":
        if data.landmark_pairs is None:
            raise build_input_error(
                data, "object symmetry needs landmark_pairs= (--landmark-pairs), and matching symmetry side= (--side)"
            )
        order = np.arange(stack_landmarks(data, allow_missing=True).shape[1])
        order[data.landmark_pairs] = data.landmark_pairs[:, ::-1]
        images = replace(images, points=[points[order] for points in images.points])
    faces = data.faces and images.faces and data.faces + images.faces
    return replace(data[np.tile(np.arange(len(data)), 2)], points=data.points + images.points, faces=faces)
