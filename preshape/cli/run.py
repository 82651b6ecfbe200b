"""One run of a command: its options, the estimators that they describe, and its resumable stages."""

import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from preshape.cli.parser import ANALYSES
from preshape.errors import ConvergenceWarning, InputError
from preshape.estimators.analyses.anova import Anova, compute_anova
from preshape.estimators.group_test import PermutationTest, permutation_test
from preshape.estimators.hierarchical.estimator import HierarchicalShapeModel
from preshape.estimators.hierarchical.label_blind import LABEL_BLIND_OPTIONS, needs_fit
from preshape.estimators.mixture.classifier import DPClassifier
from preshape.estimators.mixture.density import DPMixture
from preshape.estimators.sample import ShapeSample, estimate_shapes, validate_formula
from preshape.io import Dataset, read
from preshape.io.validation import to_dataset
from preshape.plots.renderer import CURVE_KINDS
from preshape.plots.specimens import align_specimens, to_specimens
from preshape.registration.handedness import Reflect
from preshape.registration.kinds import detect_kind
from preshape.registration.pipeline import Registration
from preshape.reporting.formatting import format_names
from preshape.reporting.report import Report
from preshape.reporting.sections.analyses import add_anova
from preshape.reporting.sections.group_tests import add_permutation_test
from preshape.reporting.sections.hierarchy import add_hierarchy_diagnostics, add_hierarchy_methods
from preshape.reporting.sections.specimens import add_directions, add_flagged_specimens, add_specimens
from preshape.serialization.checkpoint import Checkpoint, is_checkpoint
from preshape.stats.formula import get_column_names, parse_formula

DIRECTION_KINDS = ("directions", "latlon", "axes")
MIXTURE_OPTIONS = ("kernel", "kappa_prior", "precision", "n_components", "n_draws")
HIERARCHY_OPTIONS = ("n_points", "upright", "reflect", "target_ess", "max_draws", "max_em_steps", "dtype", "devices")

type Register = Callable[[], Registration | None]


_READ_OPTIONS = (
    *("groups", "table", "id_column", "pattern", "curves", "missing"),
    *("dims", "decimal", "encoding", "sheet", "foreground"),
    *("sliders", "surface_sliders", "links", "landmark_pairs", "tree"),
    *("table_encoding", "match_points", "coordinate_order", "date_order", "text_columns"),
)
_MAX_COMPARED_CELLS = 12
_MIN_CHECKPOINTED_STAGE_SECONDS = 30


def get_set_options(options: Namespace, *names: str) -> dict[str, Any]:
    """The named options that are neither None nor False; the library supplies the defaults."""
    values = {name: getattr(options, name, None) for name in names}
    return {name: value for name, value in values.items() if value is not None and value is not False}


def read_specimens(options: Namespace, path: str, **overrides: Any) -> Dataset:
    """Read ``path`` with the reading options in ``options``, updated by ``overrides``."""
    return read(path, **(get_set_options(options, *_READ_OPTIONS) | overrides))


class Run(Report):
    """A report, with the options, the seed and the checkpoint directory of the command that fills it."""

    def __init__(self, options: Namespace, data: Dataset, seed: int, work_directory: Path, title: str) -> None:
        super().__init__(title, data)
        self.options, self.seed, self.work_directory, self._stage = options, seed, work_directory, ""
        self.kind = options.kind
        self.reflect: Reflect = "auto" if getattr(options, "reflect", None) is None else options.reflect
        self.summary = {"command": options.command} | self.summary

    def record_warning(self, message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        """A replacement for `warnings.showwarning`, which tags a `ConvergenceWarning` with the current stage."""
        is_tagged = issubclass(category, ConvergenceWarning) and self._stage
        self.warn(f"{message} [{self._stage}]" if is_tagged else str(message))

    def require_groups(self) -> np.ndarray:
        """The ``(n,)`` group labels; raises `InputError` if there are none."""
        if (data := self.data).groups is None:
            columns = f" The columns are {format_names(data.covariates)}." if len(data.covariates.columns) else ""
            remedy = "name their column with --groups (in a second file, with --table), or use one subdirectory each"
            raise InputError(f"{data.source} has no groups; {remedy}.{columns}")
        return data.groups

    def reject_options(self, names: tuple[str, ...], reason: str) -> None:
        """Raise if any of the named options is set, since it would have no effect."""
        for name in get_set_options(self.options, *names):
            raise InputError(f"--{name.replace('_', '-')} does not apply: {reason}.")

    def run_stage[Result](self, name: str, compute: Callable[[Path], Result]) -> Result:
        """``compute(checkpoint_path)``, or its stored result if an interrupted run finished this stage."""
        fit_path, result_path = (self.work_directory / f"{name}{suffix}.nc" for suffix in ("", ", done"))
        for path in (fit_path, result_path):
            if not is_checkpoint(path):  # only preshape writes here, so this is a checkpoint with a corrupt signature
                path.unlink(missing_ok=True)
        checkpoint = Checkpoint(result_path, fingerprint=name)
        if saved := checkpoint.read():
            for message in saved["warnings"]:
                self.warn(message)
            return saved["result"]
        outer_stage, self._stage, start_time = self._stage, name, time.monotonic()
        result = compute(fit_path)
        self._stage = outer_stage
        if time.monotonic() - start_time >= _MIN_CHECKPOINTED_STAGE_SECONDS:
            checkpoint.write({"result": result, "warnings": self.warnings})
        return result

    def resolve_kind(self) -> None:
        """Set ``kind`` from ``--kind`` or the data, report the reason, and reject options that do not apply to it."""
        data, kind, reason = to_dataset(self.data), self.options.kind, "as asked"
        if kind == "auto":
            is_direction = all(len(x) == 1 for x in data.points) and self.options.command not in ("fit", *ANALYSES)
            kind, reason = ("directions", "each specimen is one point") if is_direction else detect_kind(data)
        if kind in ("landmarks", *DIRECTION_KINDS):
            self.reject_options(("n_points",), f"{kind} are used as they are")
        if kind not in CURVE_KINDS:
            self.reject_options(("texture",), f"only curves have roughness, and the kind is {kind}")
        self.summary |= {"kind": kind, "kind_reason": reason, "mirrored": []}
        self.settings.append(f"Kind: {kind} ({reason})")
        if data.has_semilandmarks:
            self.methods.append("Semilandmarks were slid to minimize their Procrustes distance from the mean shape.")
        self.kind = kind
        if kind == "axes":  # replicates are then found regardless of sign
            self.data = replace(self.data, kind=kind)

    def needs_hierarchy(self) -> bool:
        """Whether points must be matched or imputed before specimens can be compared."""
        return self.kind not in DIRECTION_KINDS and needs_fit(self.data, self.kind)

    def get_hierarchy_options(self, checkpoint: Path | None) -> dict[str, Any]:
        """The options of a label-blind `HierarchicalShapeModel`, except ``random_state``."""
        options = get_set_options(self.options, *HIERARCHY_OPTIONS, "n_chains")
        return options | {"kind": self.kind, "checkpoint": checkpoint, "reflect": self.reflect}

    def build_label_blind_model(self, checkpoint: Path | None = None) -> HierarchicalShapeModel:
        """The unfitted model that finds corresponding points without labels."""
        return HierarchicalShapeModel(**(LABEL_BLIND_OPTIONS | self.get_hierarchy_options(checkpoint)))

    def fit_hierarchy(self, stage: str, data: Dataset, register: Register = lambda: None) -> HierarchicalShapeModel:
        """The hierarchy with the user's options, as a resumable stage."""

        def fit(checkpoint: Path) -> HierarchicalShapeModel:
            options = self.get_hierarchy_options(checkpoint) | get_set_options(self.options, "formula", "texture")
            blocks = self.options.blocks if self.options.command == "fit" else None  # classify holds blocks out instead
            model = HierarchicalShapeModel(**options, blocks=blocks, random_state=self.seed)
            return model.fit(data, registration=register()).set_params(checkpoint=None)

        return self.run_stage(stage, fit)

    def get_mixture_options(self, checkpoint: Path) -> dict[str, Any]:
        """The options that `DPMixture`, `DPClassifier` and `bayes_factor` share."""
        options = get_set_options(self.options, *MIXTURE_OPTIONS) | {"kind": self.kind, "random_state": self.seed}
        if self.kind in DIRECTION_KINDS:
            self.reject_options(HIERARCHY_OPTIONS, "directions have no shape model")
            return options
        return options | {"shape_model": self.build_label_blind_model(checkpoint)}

    def fit_mixture[Mixture: (DPMixture, DPClassifier)](
        self, estimator: type[Mixture], stage: str, data: Any
    ) -> Mixture:
        """A `DPMixture` or a `DPClassifier` with the user's options, as a resumable stage."""

        def fit(checkpoint: Path) -> Any:
            options = self.get_mixture_options(checkpoint) | get_set_options(self.options, "n_chains")
            model = estimator(**options).fit(data)
            return model if model.shape_model is None else model.set_params(shape_model__checkpoint=None)

        return self.run_stage(stage, fit)

    def estimate_shapes(
        self, register: Register = lambda: None, model: HierarchicalShapeModel | None = None
    ) -> ShapeSample:
        """The label-blind shapes, as a resumable stage, unless ``model`` is already such a fit."""

        def compute(checkpoint: Path) -> ShapeSample:
            return estimate_shapes(
                self.data, **self.get_hierarchy_options(checkpoint), registration=register(), random_state=self.seed
            )

        validate_formula(self.data, getattr(self.options, "formula", None))
        return self.run_stage("label-blind fit", compute) if model is None else ShapeSample.from_model(self.data, model)

    def run_permutation_test(self, sample: ShapeSample) -> PermutationTest:
        """Run and report the permutation test."""
        design = get_set_options(self.options, "formula", "blocks", "n_permutations")
        add_permutation_test(self, test := permutation_test(sample, **design, random_state=self.seed), design)
        return test

    def run_anova(self, sample: ShapeSample, formula: str) -> Anova:
        """Run and report the ANOVA."""
        options = get_set_options(self.options, "blocks", "n_permutations")
        add_anova(self, anova := compute_anova(sample, formula, **options, random_state=self.seed))
        return anova

    def get_cell_columns(self) -> list[str]:
        """What to compare in pairs: the groups or, without any, the formula's text factors if they have few cells."""
        if self.data.groups is not None:
            return ["group"]
        names = dict.fromkeys(name for term in parse_formula(self.options.formula) for name in get_column_names([term]))
        factors = self.data.covariates.filter(list(names)).select_dtypes(exclude="number")
        return list(factors) if len(factors.drop_duplicates()) <= _MAX_COMPARED_CELLS else []

    def add_shapes(
        self, source: ShapeSample | HierarchicalShapeModel | None, groups: Any, color_by: str = "group"
    ) -> None:
        """Report label-blind shapes, colored by ``(n,)`` ``groups``; by default, the Procrustes-aligned landmarks."""
        sample = to_specimens(source or align_specimens(self.data, self.reflect, self.options.upright))
        add_specimens(self, replace(sample, groups=groups), color_by)
        add_flagged_specimens(self, sample, self.reflect, self.options.upright)
        model: Any = source.model if isinstance(source, ShapeSample) else source
        if model is not None:
            add_hierarchy_diagnostics(self, model)
            add_hierarchy_methods(self, model)

    def add_sample(self, model: HierarchicalShapeModel | None, groups: np.ndarray, mixture: Any = None) -> None:
        """Report directions or shapes, colored by ``(n,)`` ``groups``, which are the clusters of any ``mixture``."""
        if self.kind in DIRECTION_KINDS:
            add_directions(self, self.kind, groups, mixture)
        else:
            self.add_shapes(model, groups, "group" if mixture is None else "cluster")

    def add_mixture_methods(self, kernel: str) -> None:
        """Add the mixture's settings and its sentence of the methods."""
        precision = 1 if self.options.precision is None else self.options.precision
        settings = f"{kernel} kernel, precision {precision:g}, {self.options.kappa_prior or 'gamma'} prior on kappa"
        self.settings.append(f"Mixture: {settings}")
        self.methods.append(
            f"The specimens' density was modeled as a Dirichlet-process mixture ({settings}, scaled to the data), "
            "sampled by collapsed Gibbs and split-merge moves."
        )
