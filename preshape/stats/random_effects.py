"""Random effects: their levels, from a formula, from ``blocks`` or from a phylogeny."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from preshape.io import Dataset
from preshape.io.validation import build_input_error
from preshape.stats.design import Design, check_columns
from preshape.stats.formula import get_column_names, get_term_name, parse_random_terms
from preshape.stats.units import Codes, combine_codes, get_first_rows

PHYLOGENY = "phylogeny"


class RandomEffect(NamedTuple):
    """Row i of the responses contains ``loadings[i] * b[levels[i]]``, where the ``b`` have one covariance.

    Attributes:
        loadings: Ones for an intercept, or a covariate of unit mean square for a slope.
        mixing: None if the levels are independent. Otherwise ``b = mixing @ z`` for independent ``z``.
    """

    name: str
    levels: Codes
    loadings: Float[np.ndarray, " n"]
    mixing: Float[np.ndarray, "levels levels"] | None = None

    @classmethod
    def from_labels(cls, name: str, *labels: np.ndarray) -> RandomEffect:
        """An intercept for each combination of ``labels``."""
        return cls(name, combine_codes(*labels), np.ones(len(labels[0])))

    @classmethod
    def from_covariance(cls, levels: Codes, covariance: Float[np.ndarray, "levels levels"]) -> RandomEffect:
        """Intercepts with ``covariance``, mixed so that the columns of `build_matrix` are orthogonal and descending."""
        roots = np.sqrt(np.bincount(levels))
        values, vectors = np.linalg.eigh(roots[:, None] * covariance * roots)
        mixing = vectors * np.sqrt(np.maximum(values, 0)) / roots[:, None]
        return cls(PHYLOGENY, levels, np.ones(len(levels)), mixing[:, ::-1])

    @property
    def level_count(self) -> int:
        return int(self.levels.max()) + 1

    @property
    def is_intercept(self) -> bool:
        return bool((self.loadings == 1).all())

    def build_matrix(self) -> Any:
        """The ``(n, levels)`` weights of the independent effects; a sparse array unless they are mixed."""
        if self.mixing is not None:
            return self.mixing[self.levels]
        return sparse.csr_array((self.loadings, self.levels, np.arange(len(self.levels) + 1)))

    def describe(self) -> str:
        """How the effect is coded, for reports."""
        coding = f"random {'intercept' if self.is_intercept else 'slope'} with {self.level_count} levels"
        return coding + ", correlated as under Brownian motion on the tree" * (self.mixing is not None)


def is_nested(inner: Codes, outer: Codes) -> bool:
    """Whether the rows that share a value of ``inner`` share one of ``outer``."""
    return bool((outer[get_first_rows(inner)][inner] == outer).all())


def build_random_effects(design: Design, data: Dataset, table: pd.DataFrame) -> list[RandomEffect]:
    """The random effects of the formula of ``design``, in order of their numbers of levels."""
    effects = []
    for grouping, has_intercept, slopes in parse_random_terms(design.formula):
        name = get_term_name(grouping)
        if not all(factor.is_column or factor.is_marked_categorical for factor in grouping):
            raise build_input_error(data, f"the levels of a random effect are columns, not {name!r}")
        check_columns(names := get_column_names([grouping]), table, data, table)
        intercept = RandomEffect.from_labels(name, *(table[x].to_numpy() for x in names))
        effects += [intercept] * has_intercept
        for (_, slope_name), column in design.build_columns(slopes, data, table).items():
            loadings = column.to_numpy() - has_intercept * column.mean()
            scale = np.sqrt(np.mean(loadings**2)) or 1
            effects.append(RandomEffect(f"{slope_name} | {name}", intercept.levels, loadings / scale))
    return sort_effects(effects)


def sort_effects(effects: list[RandomEffect]) -> list[RandomEffect]:
    """``effects`` without repeats: any phylogeny, and then from the fewest levels to the most."""
    distinct = {(x.levels.tobytes(), x.loadings.tobytes(), x.mixing is None): x for x in reversed(effects)}
    return sorted(reversed(distinct.values()), key=lambda effect: (effect.mixing is None, effect.level_count))
