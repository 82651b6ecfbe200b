"""Landmarks: the correspondence is known, and some may be missing."""

from dataclasses import dataclass, replace

import numpy as np

from preshape.io import Dataset
from preshape.io.validation import build_input_error, stack_landmarks
from preshape.manifolds.topology import Scatter, Topology
from preshape.registration.base import (
    InitialTemplate,
    Kind,
    Matches,
    PreparedSample,
    Specimen,
    build_matches,
    estimate_spread,
    reflect_points,
)
from preshape.registration.similarity import compute_centroid_and_radius, fit_similarity
from preshape.registration.sliding import slide_semilandmarks

_RELATIVE_NOISE = 0.05  # of the shapes' spread; true digitizing error is part of the group covariance
_MIN_NOISE = 1e-4
_MIN_MEAN_RESULTANT = 0.7  # of unit configurations; a smaller mean has no common orientation


@dataclass(frozen=True)
class Landmarks(Kind):
    """The same landmarks in the same order on every specimen; the semilandmarks are as in `Dataset`."""

    sliders: np.ndarray | None = None
    surface_sliders: np.ndarray | None = None

    @property
    def has_semilandmarks(self) -> bool:
        return self.sliders is not None or self.surface_sliders is not None

    def prepare(self, data: Dataset) -> PreparedSample:
        points = stack_landmarks(data, allow_missing=True)
        if points.shape[1] != self.n_points:
            raise build_input_error(data, f"has {points.shape[1]} landmarks, but the model has {self.n_points}", 0)
        is_observed = ~np.isnan(points).any(axis=-1)
        points = np.where(is_observed[..., None], points, 0)
        origins, radii = compute_centroid_and_radius(points, is_observed)
        points = is_observed[..., None] * (points - origins[:, None]) / radii[:, None, None]
        specimens = Specimen(points, is_observed.astype(float), np.zeros_like(points))  # type: ignore[arg-type]
        return PreparedSample(specimens, points, origins, radii, points[:, :0, 0])

    def build_initial_template(self, data: Dataset, prepared: PreparedSample, index: int) -> InitialTemplate:
        """Specimen ``index``, with its missing landmarks imputed successively from other specimens.

        With semilandmarks it is the mean before sliding, so that no single specimen sets their spacing.
        """
        if self.has_semilandmarks:
            return replace(self, sliders=None, surface_sliders=None).register(data, prepared)[:2]
        points, is_observed = prepared.guides, np.asarray(prepared.specimens.weights) > 0
        template, is_filled = points[index], is_observed[index]
        while not is_filled.all():
            overlap = np.where((is_observed & ~is_filled).any(axis=1), (is_observed & is_filled).sum(axis=1), 0)
            if overlap.max() < points.shape[2]:
                message = "is missing in every specimen, or never observed with enough others to be estimated"
                raise build_input_error(data, f"landmark {np.argmin(is_filled) + 1} {message}")
            donor = overlap.argmax()
            aligned = fit_similarity(points[donor], template, 1.0 * (is_observed[donor] & is_filled)).apply(
                points[donor]
            )
            template, is_filled = np.where(is_filled[:, None], template, aligned), is_filled | is_observed[donor]
        return template - template.mean(axis=0), Scatter()

    def register(self, data: Dataset, prepared: PreparedSample) -> tuple[np.ndarray, Topology, Matches]:
        """As in `Kind`, with the template in the specimens' mean orientation, if they share one."""
        template, topology, matches = super().register(data, prepared)
        mean = matches.points[~matches.mirrored].sum(axis=0) / len(matches.points)
        if np.linalg.norm(mean) > _MIN_MEAN_RESULTANT * np.linalg.norm(template):
            template = fit_similarity(template, mean, np.ones(len(mean))).apply(template) - mean.mean(axis=0)
            template *= np.sqrt(len(template)) / np.linalg.norm(template)
        return template, topology, matches

    def find_candidates(self, template: np.ndarray, prepared: PreparedSample, mirrored: bool) -> Matches:
        points, weights = reflect_points(prepared.guides, mirrored), np.asarray(prepared.specimens.weights)
        aligned = fit_similarity(template, points, weights).apply(template)
        points = np.where(weights[..., None] > 0, points, aligned)
        if self.has_semilandmarks:
            points = slide_semilandmarks(points, template, self.sliders, self.surface_sliders)
            aligned = fit_similarity(template, points, weights).apply(template)
        cost = np.sum(weights[..., None] * (points - aligned) ** 2, axis=(1, 2)) / weights.sum(axis=1)
        return build_matches(points[:, None], cost[:, None], mirrored, False)

    def apply_matches(self, specimens: Specimen, matches: Matches) -> Specimen:
        """The specimens with their semilandmarks slid."""
        return specimens._replace(points=matches.points * (specimens.weights[..., None] > 0))

    def compute_sizes(self, data: Dataset, prepared: PreparedSample, template: np.ndarray | None = None) -> np.ndarray:
        """Sizes after imputation: the observed landmarks alone underestimate them when an extremity is missing."""
        if prepared.specimens.weights.all():
            return prepared.radii
        matches = self.register(data, prepared)[2] if template is None else self.match(template, prepared).select_best()
        return prepared.radii * np.sqrt(matches.points.var(axis=1).sum(axis=1))

    def estimate_scales(self, prepared: PreparedSample, matches: Matches, shapes: np.ndarray) -> tuple[float, float]:
        noise = max(_RELATIVE_NOISE * estimate_spread(shapes), _MIN_NOISE)
        return noise, noise
