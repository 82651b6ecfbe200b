"""The registration stage: from a validated dataset to an initial correspondence, without the group labels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from preshape.io import Dataset
from preshape.io.validation import build_input_error
from preshape.manifolds.topology import Topology
from preshape.registration.averaging import average_replicates
from preshape.registration.base import Kind, Matches, PreparedSample, align_matches, reflect_points
from preshape.registration.handedness import Reflect, orient_sample
from preshape.registration.kinds import select_kind
from preshape.registration.similarity import Similarity


class RegistrationConfig(NamedTuple):
    """The options of `preshape.HierarchicalShapeModel` that a registration depends on."""

    kind: str = "auto"
    n_points: int | None = None
    upright: bool = False
    reflect: Reflect = "auto"


class Records(NamedTuple):
    """The input's records, each of which is one specimen or a replicate of one.

    Attributes:
        specimens: Each record's index among the registered specimens.
        sizes: Root-mean-square radii, in the input's units.
        mirrored: Whether the record is a reflection of its registered shape.
        likely_mirrored: Whether it has the rarer handedness, although the options did not allow mirroring it.
        similarity: The map from its specimen's coordinates to its own.
    """

    names: list[str]
    specimens: Int[np.ndarray, " records"]
    sizes: Float[np.ndarray, " records"]
    mirrored: Bool[np.ndarray, " records"]
    likely_mirrored: Bool[np.ndarray, " records"]
    similarity: Similarity


@dataclass(frozen=True)
class Registration:
    """Specimens matched to a common template. It is label-blind, so a test and a fit can share one.

    Attributes:
        kind: The kind of shape; its ``reflect`` says whether new specimens may be mirrored.
        data: The specimens, with one handedness and with replicates averaged.
        notes: The warnings that the registration issued.
    """

    kind: Kind
    kind_name: str
    kind_reason: str
    data: Dataset
    prepared: PreparedSample
    template: Float[np.ndarray, "points dims"]
    topology: Topology
    matches: Matches
    records: Records
    notes: list[str]

    def bind(self, data: Dataset) -> Registration:
        """This registration with the tree of ``data``. Raises `InputError` if it is of other specimens."""
        if self.records.names != list(data.names):
            raise build_input_error(data, "registration was computed for other specimens")
        return replace(self, data=replace(self.data, tree=data.tree))

    def align_shapes(self) -> Float[np.ndarray, "specimens points dims"]:
        """The matched points as preshapes, aligned to their mean."""
        mean = align_matches(self.matches, self.template).mean(axis=0)
        return align_matches(self.matches, mean) / np.sqrt(len(mean))

    def to_records(
        self, points: Float[np.ndarray, "specimens points dims"]
    ) -> Float[np.ndarray, "records points dims"]:
        """Map points from each specimen's standardized frame to the coordinates of each of its records."""
        points = points * self.prepared.radii[:, None, None] + self.prepared.origins[:, None]
        return self.records.similarity.apply(points[self.records.specimens])


def register(data: Dataset, config: RegistrationConfig, specimens: Int[np.ndarray, " records"]) -> Registration:
    """Resolve handedness, average replicates, and match every specimen to an iterated template.

    Args:
        data: A validated dataset.
        config: The options.
        specimens: Each record's specimen, numbered by first appearance. The records of one specimen are averaged.
    """
    kind_name, kind_reason, kind = select_kind(data, *config)
    names, identity = list(data.names), np.eye(data.points[0].shape[1])
    data, prepared, mirrored, likely_mirrored, reflects_new, notes = orient_sample(kind, data, config.reflect)
    sizes, (matrix, shift) = kind.compute_sizes(data, prepared), Similarity(identity, 0 * identity[:1])
    if specimens.max() + 1 < len(data):
        data, (matrix, shift) = average_replicates(kind, data, prepared, specimens)
        prepared = kind.prepare(data)
    template, topology, matches = kind.register(data, prepared)
    similarity = Similarity(reflect_points(matrix, mirrored), reflect_points(shift, mirrored))
    mirrored = matches.mirrored[specimens] ^ (np.linalg.det(similarity.matrix) < 0)
    records = Records(names, specimens, sizes, mirrored, likely_mirrored, similarity)
    kind = replace(kind, reflect=reflects_new)
    return Registration(kind, kind_name, kind_reason, data, prepared, template, topology, matches, records, notes)
