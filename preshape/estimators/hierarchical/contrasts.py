"""Posterior summaries of the fixed effects: contrasts, bands, and predicted and adjusted shapes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.utils.validation import check_is_fitted

from preshape.errors import InputError
from preshape.estimators.hierarchical.differences import Difference, summarize_displacement
from preshape.estimators.hierarchical.results import FittedAttributes
from preshape.io import Dataset
from preshape.stats.units import Codes, average_rows, get_first_rows

type Contrast = Float[np.ndarray, " rows"]
"""Weights for the rows of ``coefficients_``."""


class Contrasts(FittedAttributes):
    """The methods of `HierarchicalShapeModel` that summarize means and effects.

    A *cell* is a label in ``classes_``, or a dict of values such as ``{"group": "a", "size": 12}``. Whatever a cell
    leaves out is averaged over the training specimens.
    """

    def compare(self, first: Any, second: Any, level: float = 0.95, resistant: bool | None = None) -> Difference:
        """The displacement from the mean shape of the cell ``first`` to that of ``second``.

        Args:
            first: A group's label, or a dict of values for the group and the formula's columns.
            second: Another.
            level: The probability with which the credible intervals of all points hold simultaneously.
            resistant: Whether to superimpose the means robustly, which keeps a local difference local. The default
                is True except for landmarks.

        Returns:
            Each point's displacement, its interval and whether that excludes zero.
        """
        start, end = (self._build_contrast(cell) for cell in (first, second))
        midpoint = self.chart_.shape((start + end) / 2 @ self.coefficients_)
        return self._summarize(midpoint, self._draw_means(end) - self._draw_means(start), end - start, level, resistant)

    def mean_band(self, group: Any, level: float = 0.95) -> Difference:
        """A simultaneous credible band for the mean of a cell, from ``lower`` to ``upper`` along ``directions``."""
        contrast, mean = self._build_contrast(group), self.predict_shape(group)
        return self._summarize(mean, self._draw_means(contrast) - mean, contrast, level, resistant=False)

    def effects(self, level: float = 0.95, resistant: bool | None = None) -> dict[str, Difference]:
        """The displacement per unit of each column of the formula, by name; the arguments are as in `compare`."""
        check_is_fitted(self)
        design = self.predictor_.design
        contrasts = design.to_means_and_effects(np.eye(len(self.coefficients_)))[1]
        return {
            term: self._summarize(self.mean_shape_, self._get_draws("effect")[:, index], contrast, level, resistant)
            for index, (term, contrast) in enumerate(zip(design.terms, contrasts, strict=True))
        }

    def predict_shape(self, cell: Any) -> Float[np.ndarray, "points dims"]:
        """The posterior mean shape of ``cell``, such as ``{"group": "a", "size": 12}``."""
        return self.chart_.shape(self._build_contrast(cell) @ self.coefficients_)

    def draw_mean_shapes(self, cell: Any) -> Float[np.ndarray, "draws points dims"]:
        """The posterior draws of the mean shape of ``cell``, from all chains."""
        return self._draw_means(self._build_contrast(cell))

    def adjust_shapes(self, values: Mapping[str, Any] | None = None) -> Float[np.ndarray, "records points dims"]:
        """``shapes_`` as if every specimen had ``values``; by default, corrected to the geometric mean ``size``."""
        check_is_fitted(self)
        values = {"size": np.exp(np.log(self.sizes_).mean())} if values is None else values
        changes = (self._build_design(values) - self._build_design({})) @ self.coefficients_
        return self.chart_.shape(self.chart_.project(self.shapes_) + changes[self.replicate_indices_])

    def compute_degrees_of_freedom(self, cell: Any) -> float:
        """The degrees of freedom by which the intervals for the mean of ``cell`` are widened."""
        return self._compute_contrast_df(self._build_contrast(cell))

    def _build_design(self, cell: Any) -> Float[np.ndarray, "specimens rows"]:
        return self.predictor_.design.build_matrix(*self._evaluate_cell(cell))

    def _build_contrast(self, cell: Any) -> Contrast:
        """The mean row of `_build_design`, which within a group is linear in the columns."""
        values, groups = self._evaluate_cell(cell)
        present, codes, counts = np.unique(groups, return_inverse=True, return_counts=True)
        return counts / len(groups) @ self.predictor_.design.build_matrix(average_rows(values, codes), present)

    def _evaluate_cell(self, cell: Any) -> tuple[Float[np.ndarray, "specimens columns"], Codes]:
        """The training specimens' columns and groups, with the values of ``cell`` in place of their own."""
        check_is_fitted(self)
        design, groups = self.predictor_.design, self._get_specimen_groups()
        table = design.training_table.reindex(range(len(groups)))  # without a formula, it may have no rows
        for name, value in (cell if isinstance(cell, Mapping) else {"group": cell}).items():
            if name in (design.group_factors or ()) or (name == "group" and (name not in table or value is cell)):
                groups = np.full_like(groups, self._find_group(value))
            elif name in table:
                table[name] = value
            else:
                known = ", ".join(map(repr, dict.fromkeys(["group", *table])))
                raise InputError(f"{name!r} is not in the model's formula; a cell can set {known}")
        return design.evaluate(Dataset([], [str(cell)] * len(groups)), table), groups

    def _draw_means(self, contrast: Contrast) -> Float[np.ndarray, "draws points dims"]:
        """The posterior draws of a cell's mean shape, from those of the group means and the effects."""
        design, group_count = self.predictor_.design, len(self.classes_)
        weights = np.linalg.solve(np.vstack(design.to_means_and_effects(np.eye(len(contrast)))).T, contrast)
        groups = np.flatnonzero(np.abs(weights[:group_count]) > 1e-12)
        means = self._get_draws("group_mean")[:, groups].astype(float)
        # Dividing by the cosine to the pole makes a preshape linear in its chart coordinates.
        points = np.einsum("dg,dgpk->dpk", weights[groups] / np.tensordot(means, self.chart_.pole), means)
        if design.terms:
            points += np.tensordot(weights[group_count:], self._get_draws("effect"), (0, 1))
        return points / np.linalg.norm(points, axis=(1, 2), keepdims=True)

    def _compute_contrast_df(self, contrast: Contrast) -> float:
        if self.strata_ is None:
            return self.degrees_of_freedom_
        design = self._build_design({})
        weights = design @ (contrast / np.sum(design**2, axis=0))  # least squares, since the columns are orthogonal
        return 1 / (
            1 / self.degrees_of_freedom_ + self.strata_.compute_inverse_df(weights, self._get_specimen_groups())
        )

    def _summarize(
        self, base: np.ndarray, draws: np.ndarray, contrast: Contrast, level: float, resistant: bool | None
    ) -> Difference:
        resistant = self.kind_ != "landmarks" if resistant is None else resistant
        df = self._compute_contrast_df(contrast)
        return summarize_displacement(base, draws, self.likelihood_.topology, level, resistant, df)

    def _get_specimen_groups(self) -> Codes:
        return np.searchsorted(self.classes_, self.groups_[get_first_rows(self.replicate_indices_)])

    def _find_group(self, group: Any) -> int:
        if group not in (labels := self.classes_.tolist()):
            raise InputError(f"there is no group {group!r}; the groups are {', '.join(map(repr, labels))}")
        return labels.index(group)

    def _get_draws(self, name: str) -> np.ndarray:
        draws = self.posterior_["posterior"][name].to_numpy()
        return draws.reshape(-1, *draws.shape[2:])
