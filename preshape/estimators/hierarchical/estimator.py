"""The scikit-learn estimator for the hierarchical shape model."""

import hashlib
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from preshape.errors import ConvergenceWarning, InputError
from preshape.estimators.hierarchical.building import ModelConfig, Problem, build_problem
from preshape.estimators.hierarchical.contrasts import Contrasts
from preshape.estimators.hierarchical.pointwise import sample_shapes
from preshape.estimators.hierarchical.prediction import Predictions, Predictor
from preshape.estimators.hierarchical.results import describe_nonconvergence, summarize_fit
from preshape.estimators.hierarchical.sampling import Sampler, SamplerConfig
from preshape.estimators.saving import Saveable
from preshape.inference.gibbs import Block
from preshape.io import Dataset
from preshape.io.validation import build_input_error, encode_labels, to_dataset, validate_count
from preshape.manifolds.topology import Mesh
from preshape.models.hierarchical.covariance_prior import CovariancePrior
from preshape.models.hierarchical.likelihoods import Likelihood
from preshape.models.hierarchical.model import Frame, Individuals
from preshape.registration.handedness import Reflect
from preshape.registration.pipeline import Registration, RegistrationConfig, register
from preshape.runtime.precision import use_precision
from preshape.runtime.seeds import RandomState, to_seed
from preshape.runtime.threads import limit_blas_threads
from preshape.serialization.checkpoint import Checkpoint
from preshape.stats.diagnostics import compute_ess, compute_rhat
from preshape.stats.replicates import find_fit_units
from preshape.stats.sampling_units import assign_blocks
from preshape.stats.typicality import TypicalityModel
from preshape.stats.units import Codes, get_first_rows

MAX_SPECIMENS = 50_000
MAX_GROUPS = 1000


class HierarchicalShapeModel(Contrasts, Saveable, ClassifierMixin, TransformerMixin, BaseEstimator):
    """Corresponding points, group means with their uncertainty, and a classifier, from shapes in groups.

    In tangent coordinates of Kendall's shape space, with covariates ``z_i``, effects ``E`` and random effects ``b``::

        M_g ~ N(M, C),    b ~ N(0, B),    U_i ~ StudentT(M_g + z_i E + b_i, C_g),    X_i ~ likelihood(U_i in pose i)

    Monte-Carlo EM estimates M, C and every C_g. Shapes, poses and group means are drawn by Hamiltonian Monte Carlo.

    Args:
        kind: ``closed``, ``open``, ``surface``, ``cloud`` or ``landmarks``; ``auto`` detects it from the data.
        n_points: The number of model points: by default 64 on curves and 256 on surfaces and clouds.
        upright: Whether the specimens have roughly the same orientation, so that poses are searched near it.
        reflect: ``"auto"`` mirrors the minority if the sample clearly has two hands, unless it is ``upright``. True
            lets each specimen take whichever hand fits better, and False keeps every specimen's handedness.
        formula: Terms of the mean, such as ``"group * log(size) + (1 | site/plant)"``, from the dataset's columns.
        blocks: What the specimens are nested in, as in `preshape.permutation_test`; it adds random effects.
        tail_degrees: The degrees of freedom of the shapes' Student-t distribution: by default their dimension, and at
            least 30. At ``inf`` it is Gaussian, and gross outliers keep their full weight.
        texture: Whether curves are also classified by roughness, which requires one tracing method and resolution.
        flatten: Whether `transform` returns one row per specimen, as the next step of a ``Pipeline`` requires.
        model: A NumPyro function of ``(hierarchy, likelihood, individuals)``; by default `hierarchical_model`.
        likelihood: A `preshape.models.Likelihood`; the default depends on ``kind``.
        prior: A `preshape.models.CovariancePrior`.
        smoothness: The weight beta of a penalty on the distances between neighboring points.
        rank: The number of shape coordinates; by default all of them up to 256, and otherwise 160.
        schedule: A Gibbs `preshape.inference.Schedule`.
        n_chains: The number of chains, during EM and after it.
        target_ess: Sampling continues until this effective sample size is reached and R-hat is small.
        max_draws: The maximum number of draws per chain.
        max_em_steps: The maximum number of EM steps before averaging.
        dtype: ``float64``, or ``float32`` for accelerators that lack it.
        devices: The number of devices over which specimens are sharded; ``"all"`` uses every device of every host.
        checkpoint: A file that a long fit updates and resumes from; it is deleted when the fit ends.
        progress: Whether long fits show a progress bar; by default, in terminals and notebooks.
        random_state: A seed or a generator.

    Example:
        >>> import preshape as ps
        >>> model = ps.HierarchicalShapeModel(upright=True, random_state=0).fit(ps.box_bumps(random_state=0))
        >>> model.shapes_.shape
        (8, 64, 2)
    """

    def __init__(
        self,
        kind: str = "auto",
        n_points: int | None = None,
        *,
        upright: bool = False,
        reflect: Reflect = "auto",
        formula: str | None = None,
        blocks: Any = None,
        tail_degrees: float | None = None,
        texture: bool = False,
        flatten: bool = False,
        model: Callable | None = None,
        likelihood: Likelihood | None = None,
        prior: CovariancePrior | None = None,
        smoothness: float = 0.0,
        rank: int | None = None,
        schedule: Block | None = None,
        n_chains: int = 4,
        target_ess: float = 400,
        max_draws: int = 2000,
        max_em_steps: int = 100,
        dtype: str = "float64",
        devices: int | str = 1,
        checkpoint: str | Path | None = None,
        progress: bool | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.kind = kind
        self.n_points = n_points
        self.upright = upright
        self.reflect = reflect
        self.formula = formula
        self.blocks = blocks
        self.tail_degrees = tail_degrees
        self.texture = texture
        self.flatten = flatten
        self.model = model
        self.likelihood = likelihood
        self.prior = prior
        self.smoothness = smoothness
        self.rank = rank
        self.schedule = schedule
        self.n_chains = n_chains
        self.target_ess = target_ess
        self.max_draws = max_draws
        self.max_em_steps = max_em_steps
        self.dtype = dtype
        self.devices = devices
        self.checkpoint = checkpoint
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, registration: Registration | None = None) -> Self:
        """Fit the model.

        Args:
            X: A dataset, a list of ``(points, dims)`` arrays, or an ``(n, points, dims)`` array.
            y: ``(n,)`` group labels; by default the dataset's, or else one group named ``all``.
            registration: The result of `register` for ``X`` and the same options, to avoid repeating it.

        Returns:
            The estimator.
        """
        data, classes, groups = self._validate(X, y)
        registration = (registration or self.register(data, groups)).bind(data)
        specimens = registration.records.specimens
        blocks = None if self.blocks is None else assign_blocks(data, self.blocks, classes, groups, specimens)
        with self._configure_numerics():
            problem = build_problem(registration, classes, groups, blocks, self._get_config(ModelConfig))
            checkpoint = self._open_checkpoint(registration, problem)
            sampler = Sampler(self._get_config(SamplerConfig), to_seed(self.random_state), checkpoint)
            posterior = sampler.sample(problem, *sampler.run_em(problem))
            fitted = summarize_fit(registration, problem, posterior, classes, self.target_ess, sampler.seed)
            fitted.predictor_ = Predictor.from_posterior(registration, problem, posterior, self.texture, sampler.seed)
        self.__dict__.update(vars(fitted))
        checkpoint.discard()
        if not self.converged_:
            warnings.warn(describe_nonconvergence(self.diagnostics_, self.posterior_), ConvergenceWarning, stacklevel=2)
        return self

    def register(self, X: Any, y: Any = None, specimens: Codes | None = None) -> Registration:
        """The label-blind initial correspondence, which `fit` and `preshape.permutation_test` can share.

        Args:
            X: As in `fit`.
            y: As in `fit`. It serves only to keep records of different groups from being taken for replicates.
            specimens: ``(n,)`` indices that identify replicates, numbered by first appearance; by default detected.
        """
        data, _, groups = self._validate(X, y)
        specimens = find_fit_units(data, groups, self.formula) if specimens is None else specimens
        with self._configure_numerics():
            return register(data, self._get_config(RegistrationConfig), specimens)

    def _validate(self, X: Any, y: Any) -> tuple[Dataset, np.ndarray, Codes]:
        for name, minimum in {"n_chains": 2, "max_draws": 8, "max_em_steps": 1}.items():
            validate_count(name, getattr(self, name), minimum)
        validate_count("rank", 1 if self.rank is None else self.rank, 1)
        if not (self.target_ess > 0 and self.smoothness >= 0):
            raise InputError(f"target_ess={self.target_ess} must be positive, and smoothness={self.smoothness} >= 0")
        if not (self.tail_degrees is None or self.tail_degrees > 2):
            raise InputError(f"tail_degrees must be None or greater than 2, not {self.tail_degrees!r}")
        if self.dtype not in ("float64", "float32"):
            raise InputError(f"dtype must be 'float64' or 'float32', not {self.dtype!r}")
        if self.devices != 1 and jax.process_count() > 1 and (self.random_state is None or self.checkpoint is not None):
            raise InputError("a fit on several hosts requires the same random_state on each, and checkpoint=None")
        data = to_dataset(X)
        classes, groups = encode_labels(data, ["all"] * len(data) if y is None and data.groups is None else y)
        if not 2 <= len(data) <= MAX_SPECIMENS:
            raise build_input_error(data, f"a fit takes from 2 to {MAX_SPECIMENS:,} specimens, not {len(data):,}")
        if len(classes) > MAX_GROUPS:
            raise build_input_error(data, f"a fit takes at most {MAX_GROUPS:,} groups, not {len(classes):,}")
        return data, classes, groups

    def _get_config(self, record: Any) -> Any:
        return record(*(getattr(self, name) for name in record._fields))

    @contextmanager
    def _configure_numerics(self) -> Iterator[None]:
        with use_precision(self.dtype), limit_blas_threads():
            yield

    def _open_checkpoint(self, registration: Registration, problem: Problem) -> Checkpoint:
        if self.checkpoint is None:
            return Checkpoint(None, "")
        options = re.sub(r" at 0x[0-9a-fA-F]+", "", repr(self.get_params() | {"checkpoint": None, "progress": None}))
        design = problem.individuals._replace(observed=None, frame=None, influence=None)
        arrays = b"".join(x.tobytes() for x in jax.tree.leaves((registration.prepared.specimens, design)))
        return Checkpoint(Path(self.checkpoint), hashlib.sha256(options.encode() + arrays).hexdigest())

    @property
    def group_covariances_(self) -> Float[np.ndarray, "groups coordinates coordinates"]:
        """Each C_g, on flattened ``(points, dims)`` tangent vectors at ``chart_.pole``."""
        return np.asarray(self.chart_.basis @ self.parameters_.group_covariances @ self.chart_.basis.T)

    @property
    def population_covariance_(self) -> Float[np.ndarray, "coordinates coordinates"]:
        """C, the covariance of the group means, on the same vectors."""
        return np.asarray(self.chart_.basis @ self.parameters_.population_covariance @ self.chart_.basis.T)

    @property
    def faces_(self) -> np.ndarray | None:
        """For surfaces, the ``(faces, 3)`` vertex indices of every fitted shape's triangles."""
        return self.likelihood_.topology.triangles if isinstance(self.likelihood_.topology, Mesh) else None

    @property
    def term_codings_(self) -> dict[str, str]:
        """How each term of the formula was coded."""
        effects = [] if self.strata_ is None else self.strata_.effects
        return self.predictor_.design.codings | {effect.name: effect.describe() for effect in effects}

    def compute_predictions(self, X: Any) -> Predictions:
        """The results of `predict_proba`, `score_typicality` and `transform` for ``X``, from one pass."""
        check_is_fitted(self)
        design_matrix, groups = self._build_design({}), self._get_specimen_groups()
        shapes = self.initial_shapes_[get_first_rows(self.replicate_indices_)].astype(float)
        with self._configure_numerics():
            typicality_model = TypicalityModel.fit(self.chart_.project(shapes), design_matrix, groups)
            return self.predictor_.predict(to_dataset(X), typicality_model)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "n classes"]:
        """The ``(n, classes)`` probabilities under a uniform prior, to which they return for an atypical shape."""
        return self.compute_predictions(X).probabilities

    def predict(self, X: Any) -> np.ndarray:
        """The ``(n,)`` most probable groups."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def score_typicality(self, X: Any) -> Float[np.ndarray, " n"]:
        """The ``(n,)`` p-values under the group that fits each specimen best; a small one means none of the groups."""
        return self.compute_predictions(X).typicality

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy of `predict` for the labels ``y``, by default the dataset's groups."""
        classes, groups = encode_labels(data := to_dataset(X), y)
        if y is None and (unseen := [str(name) for name in classes if name not in list(self.classes_)]):
            # Without labels, scikit-learn's folds are consecutive records, and may hold out a whole group.
            raise build_input_error(
                data, f"groups {unseen} were not in the training data; pass y to stratify the folds"
            )
        return float(super().score(X, classes[groups], sample_weight))

    def transform(self, X: Any) -> np.ndarray:
        """The posterior modes in each specimen's most probable group, aligned as ``shapes_``.

        Returns:
            ``(n, points, dims)`` preshapes, or ``(n, points * dims)`` if ``flatten`` is set.
        """
        shapes = self.compute_predictions(X).shapes
        return shapes.reshape(len(shapes), -1) if self.flatten else shapes

    def sample(self, n: int = 1, group: Any = None, random_state: RandomState = None) -> np.ndarray:
        """Simulate new specimens at average covariates, each in new levels of the random effects.

        Args:
            n: The number of specimens.
            group: Their group; by default, groups are drawn with their frequencies in the training data.
            random_state: A seed or a generator; by default the estimator's.

        Returns:
            ``(n, points, dims)`` preshapes.
        """
        check_is_fitted(self)
        rng = np.random.default_rng(to_seed(self.random_state if random_state is None else random_state))
        groups = rng.choice(self._get_specimen_groups(), n) if group is None else np.full(n, self._find_group(group))
        design = self.predictor_.design.to_means_and_effects(np.eye(len(self.coefficients_)))[0][groups]
        identity = np.broadcast_to(np.eye(dims := self.chart_.pole.shape[1]), (n, dims, dims))
        individuals = Individuals(None, Frame(identity, 0 * identity[:, 0]), groups, design, np.ones(n, bool))
        with use_precision():
            keys, model = jax.random.split(jax.random.key(rng.integers(2**31)), n), self.predictor_.model
            tails = self.hierarchy_.tails  # scaled so that the covariance is the group's
            hierarchy = self.hierarchy_._replace(tails=tails and tails._replace(scale=1 - 2 / tails.degrees_of_freedom))
            coordinates = sample_shapes(keys, model._replace(hierarchy=hierarchy), individuals, self.coefficients_)
        for covariance in () if self.strata_ is None else self.strata_.covariances:
            coordinates = np.asarray(coordinates) + rng.multivariate_normal(
                0 * covariance[0], covariance, n, check_valid="ignore"
            )
        return self.chart_.shape(np.asarray(coordinates))

    def summary(self) -> pd.DataFrame:
        """One row per group: its size, its spread, its mean's distance from the population's, and diagnostics."""
        check_is_fitted(self)
        draws = self.posterior_["posterior"]["group_mean"].to_numpy().astype(float)
        columns = {
            "n": np.bincount(self._get_specimen_groups()),
            "spread": np.sqrt(np.trace(self.parameters_.group_covariances, axis1=1, axis2=2)),
            "distance_from_population": np.linalg.norm(draws.mean(axis=(0, 1)) - self.mean_shape_, axis=(1, 2)),
            "uncertainty_of_mean": np.sqrt(draws.var(axis=(0, 1)).sum(axis=(1, 2))),
            "r_hat": compute_rhat(draws).max(axis=(1, 2)),
            "ess": compute_ess(draws).min(axis=(1, 2)),
        }
        return pd.DataFrame(columns, index=pd.Index(self.classes_, name="group"))
