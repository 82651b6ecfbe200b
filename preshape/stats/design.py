"""Covariates given as a formula, and the design that they make with the groups."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from preshape.errors import DataWarning
from preshape.io import Dataset
from preshape.io.validation import build_input_error
from preshape.stats.formula import (
    Term,
    build_design_matrix,
    evaluate_factor,
    get_column_names,
    get_term_name,
    parse_formula,
    parse_random_terms,
)
from preshape.stats.units import Codes, average_rows, combine_codes, get_first_rows

_COLLINEARITY_TOLERANCE = 1e-8
# Superimposed coordinates differ in size by rounding, or by up to about 0.2% after projection onto a tangent space.
_ROUNDED_SIZE_RANGE, _PROJECTED_SIZE_RANGE, _MIN_PLAUSIBLE_SIZE_RANGE = 1e-4, 1e-3, 1e-2
_MAX_FEW_LEVELS, _MAX_LEVELS = 12, 100
_MAX_LISTED_LEVELS = 6


def build_covariate_table(data: Dataset, sizes: np.ndarray | None = None) -> pd.DataFrame:
    """The columns that ``formula`` and ``blocks`` can name.

    These are the covariates and, unless a covariate has the name: ``size`` (the root-mean-square radius), ``group``,
    ``specimen``, and the file's own headings for the last two.
    """
    table = data.covariates if len(data.covariates) == len(data) else pd.DataFrame(index=range(len(data)))
    groups = None if data.groups is None else pd.Series(np.asarray(data.groups)).astype("str")
    columns = [
        ("size", sizes if data.sizes_known else None),
        (data.group_column, groups),
        (data.id_column, data.names),
        ("group", groups),
        ("specimen", data.names),
    ]
    added = {name: values for name, values in columns[::-1] if name and name not in table and values is not None}
    return table.reset_index(drop=True).assign(**dict(reversed(added.items())))


def _is_coded_factor(column: pd.Series) -> bool:
    """Whether a numeric column holds a few repeated integers, or many that look like codes.

    With two values a slope and a factor are the same model, so the column stays numeric.
    """
    counts = column.value_counts()
    levels = counts.index.to_numpy(float)
    if not 3 <= len(levels) <= min(len(column) / 2, _MAX_LEVELS) or (levels != levels.round()).any():
        return False
    is_enumeration = levels.min() in (0, 1) and np.ptp(levels) == len(levels) - 1 and counts.mean() >= 3
    return bool(len(levels) <= _MAX_FEW_LEVELS or is_enumeration or counts.min() >= max(2, counts.mean() / 2))


def check_columns(names: list[str], training: pd.DataFrame, data: Dataset, table: pd.DataFrame) -> None:
    """Raise `InputError` unless both tables have the columns ``names``, and ``table`` has every value of them."""
    for name in names:
        if name not in table or name not in training:
            cause = f"the covariates are: {', '.join(map(str, table.columns))}"
            cause = "sizes are unknown, as some specimens have no scale" if name == "size" else cause
            raise build_input_error(data, f"the formula uses {name!r}, but {cause}")
        if table[name].isna().any():
            raise build_input_error(data, f"has no value for {name!r}", int(table[name].isna().argmax()))


def _check_sizes(data: Dataset, table: pd.DataFrame, min_range: float) -> None:
    """Raise `InputError` if the relative range of ``size`` is below ``min_range``, and warn if it is implausible."""
    if "size" not in table or table["size"].dtype.kind != "f":
        return
    if (relative_range := np.ptp(table["size"]) / table["size"].max()) < min_range:
        raise build_input_error(
            data, "the formula uses 'size', but all specimens have the same size; were they rescaled?"
        )
    if relative_range < _MIN_PLAUSIBLE_SIZE_RANGE:
        message = f"the formula uses 'size', which varies by only {relative_range:.2%}, as after Procrustes analysis"
        warnings.warn(f"{message}; name a column that holds the original sizes", DataWarning, stacklevel=2)


@dataclass(frozen=True)
class Design:
    """The design matrix that maps groups and covariates to each specimen's mean.

    The model sees covariates centered within groups and whitened, which makes its rows of coefficients nearly
    independent. `to_means_and_effects` turns them back into adjusted means and effects in the formula's own units.

    Attributes:
        integer_factors: The numeric columns that are coded as factors. None marks a design saved before there were
            any, in whose formula ``^`` was not a power.
        group_factors: The formula's names for the groups themselves, whose means every design already has.
        slope_columns: The indices of the columns whose effects differ by group.
    """

    formula: str | None
    training_table: pd.DataFrame
    terms: list[str]
    group_centers: np.ndarray
    center: np.ndarray
    whitening: np.ndarray
    integer_factors: list[str] | None = None
    group_factors: list[str] | None = None
    slope_columns: list[int] | None = None

    @classmethod
    def encode(
        cls,
        formula: str | None,
        data: Dataset,
        table: pd.DataFrame,
        units: Codes | None = None,
        min_size_range: float = _ROUNDED_SIZE_RANGE,
    ) -> Design:
        """The coding of the formula's factors. A value that repeats only within one of ``units`` is not repeated."""
        terms, slopes = parse_formula(formula), [x for term in parse_random_terms(formula) for x in term.slopes]
        check_columns(names := get_column_names(terms + slopes), table, data, table)
        _check_sizes(data, table[names], min_size_range)
        factors = {factor.name: factor for term in terms for factor in term}.values()
        transformed = {name for x in factors if not (x.is_column or x.is_marked_categorical) for name in x.columns}
        distinct = table if units is None else table.iloc[get_first_rows(units)]
        numeric = [x.name for x in factors if x.is_column and pd.api.types.is_numeric_dtype(table[x.name])]
        continuous = transformed.union(get_column_names(slopes))
        integer_factors = [name for name in numeric if name not in continuous and _is_coded_factor(distinct[name])]
        empty = np.empty(0)
        return cls(formula, table[names], [], empty, empty, empty, integer_factors)

    @classmethod
    def build(
        cls,
        formula: str | None,
        data: Dataset,
        table: pd.DataFrame,
        groups: Codes,
        classes: np.ndarray | None = None,
        units: Codes | None = None,
    ) -> Design:
        """The design for ``table`` and ``groups``, whose labels are ``classes``; ``units`` is as in `encode`."""
        table = table if "group" in table else table.assign(group=groups.astype(str))
        design = cls.encode(formula, data, table, units, _PROJECTED_SIZE_RANGE)
        candidates = design.training_table.filter(["group", data.group_column]).select_dtypes(exclude="number")
        aliases = {x for x in candidates if np.array_equal(combine_codes(table[x].to_numpy()), combine_codes(groups))}
        factors = {x.name: x for term in design._parse() for x in term if x.is_column or x.is_marked_categorical}
        group_factors = [name for name, x in factors.items() if groups.any() and x.columns and x.columns <= aliases]
        design = replace(design, group_factors=group_factors)

        shared, varying = design._split_terms()
        columns, labels = design.build_columns(shared, data, table), range(groups.max() + 1)
        names = columns.columns.get_level_values(1)
        has_slopes = columns.columns.get_level_values(0).isin(map(get_term_name, varying))
        terms = [*names[~has_slopes]]
        terms += [
            f"{name} in {label}" for label in (labels if classes is None else classes) for name in names[has_slopes]
        ]
        slope_columns, center = np.flatnonzero(has_slopes).tolist(), columns.to_numpy().mean(axis=0)
        design = replace(design, terms=terms, center=center, slope_columns=slope_columns)
        values = design.expand_slopes(columns.to_numpy(), groups, len(labels))
        group_centers = average_rows(values, groups)
        triangle = np.linalg.qr(values - group_centers[groups], mode="r")
        lengths = np.pad(np.abs(np.diag(triangle)), (0, values.shape[1] - len(triangle)))
        if (is_dependent := lengths <= _COLLINEARITY_TOLERANCE * np.linalg.norm(values, axis=0)).any():
            name = terms[is_dependent.argmax()]
            message = (
                f"the term {name!r} follows from the groups and the other terms, so its effect is not identifiable"
            )
            for factor in (factor for factor in design.integer_factors or () if f"{factor}[" in name):
                message += f"; {factor!r} is coded as a factor: write I({factor}) for a slope, or (1 | {factor})"
            raise build_input_error(data, message)
        return replace(design, group_centers=group_centers, whitening=np.linalg.inv(triangle) * np.sqrt(len(values)))

    def _parse(self) -> list[Term]:
        return parse_formula(self.formula, self.integer_factors is not None)

    def _split_terms(self) -> tuple[list[Term], list[Term]]:
        """The terms with the groups removed from each, and those of them that interact with the groups."""
        shared: dict[frozenset[str], Term] = {}
        varying = {}
        for term in self._parse():
            if rest := tuple(factor for factor in term if factor.name not in (self.group_factors or ())):
                rest = shared.setdefault(key := frozenset(factor.name for factor in rest), rest)
                if len(rest) < len(term):
                    varying[key] = rest
        return list(shared.values()), list(varying.values())

    def _evaluate_factors(self, terms: list[Term], table: pd.DataFrame) -> dict[str, Any]:
        """Each factor's values for ``table``, with the levels and scalings of ``training_table``."""
        names, count = get_column_names(terms), len(self.training_table)
        joined = pd.concat([self.training_table[names], table[names]], ignore_index=True)
        factors = {factor.name: factor for term in terms for factor in term}
        return {
            name: evaluate_factor(x, joined, count, self.integer_factors or ())[count:] for name, x in factors.items()
        }

    def build_columns(self, terms: list[Term], data: Dataset, table: pd.DataFrame) -> pd.DataFrame:
        """The numeric columns of ``terms`` for the specimens of ``table``, as `build_design_matrix` indexes them."""
        if not terms:
            return pd.DataFrame(np.empty((len(table), 0)), columns=pd.MultiIndex.from_arrays([[], []]))
        check_columns(get_column_names(terms), self.training_table, data, table)
        try:
            values = self._evaluate_factors(terms, table)
            columns = build_design_matrix(terms, values, len(table))
        except Exception as error:
            raise build_input_error(data, f"cannot evaluate the formula {self.formula!r}: {error}") from error
        for factor in (factor for term in terms for factor in term):
            if isinstance(x := values[factor.name], pd.Categorical) and x.isna().any():
                index = int(x.isna().argmax())
                found = ", ".join(f"{name} = {table[name].tolist()[index]!r}" for name in sorted(factor.columns))
                remedy = f"; for a slope, fit I({factor.name})" * (factor.name in (self.integer_factors or ()))
                raise build_input_error(data, f"has {found}, which the model has never seen{remedy}", index)
        if not (is_finite := np.isfinite(columns.to_numpy())).all():
            index, column = np.argwhere(~is_finite)[0].tolist()
            raise build_input_error(data, f"has no finite value for {columns.columns[column][1]!r}", index)
        return columns

    @property
    def codings(self) -> dict[str, str]:
        """How each term of the formula was coded."""
        terms = self._parse()
        descriptions = {
            name: _describe_coding(x) for name, x in self._evaluate_factors(terms, self.training_table).items()
        }
        for name in self.integer_factors or ():
            descriptions[name] += f", because it holds repeated integers; I({name}) gives a slope"
        descriptions |= dict.fromkeys(self.group_factors or (), "the groups")
        return {
            get_term_name(term): descriptions[term[0].name]
            if len(term) == 1
            else "interaction of " + " and ".join(f"{factor.name} ({descriptions[factor.name]})" for factor in term)
            for term in terms
        }

    def evaluate(self, data: Dataset, table: pd.DataFrame) -> np.ndarray:
        """The formula's columns for any specimens."""
        return self.build_columns(self._split_terms()[0], data, table).to_numpy()

    def expand_slopes(self, values: np.ndarray, groups: Codes, group_count: int) -> np.ndarray:
        """``values`` with each of ``slope_columns`` centered and split into one column for each group."""
        if not self.slope_columns:
            return values
        slopes = (groups[:, None] == np.arange(group_count))[..., None] * (values - self.center)[
            :, None, self.slope_columns
        ]
        return np.hstack([np.delete(values, self.slope_columns, axis=1), slopes.reshape(len(groups), -1)])

    def build_matrix(self, values: np.ndarray, groups: Codes) -> np.ndarray:
        """The weights of the model's coefficients in the means of specimens with these columns and groups."""
        group_count = len(self.group_centers)
        values = self.expand_slopes(np.broadcast_to(values, (len(groups), len(self.center))), groups, group_count)
        return np.hstack([np.eye(group_count)[groups], (values - self.group_centers[groups]) @ self.whitening])

    def to_means_and_effects(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From ``(..., rows, tangent)``: the group means at average covariates, and each term's effect."""
        groups = np.arange(len(self.group_centers))
        means = self.build_matrix(self.center, groups) @ coefficients
        return means, self.whitening @ coefficients[..., len(groups) :, :]


def _describe_coding(values: Any) -> str:
    if isinstance(values, pd.Categorical):
        levels = [str(level) for level in values.categories]
        listed = ", ".join(levels[:_MAX_LISTED_LEVELS]) + ", ..." * (len(levels) > _MAX_LISTED_LEVELS)
        return f"factor with {len(levels)} levels ({listed})"
    if values.ndim == 2:
        return f"polynomial of degree {values.shape[1]}"
    return "numeric slope" + ", equivalent to a factor with 2 levels" * (len(np.unique(values)) == 2)
