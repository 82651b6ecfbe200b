"""From an estimator's options to a mixture model, with priors scaled to the points and never to their labels."""

import warnings
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from preshape.errors import DataWarning, InputError
from preshape.estimators.mixture.sample_space import IsotropicKernel, Sample
from preshape.estimators.mixture.tangent_chart import TangentChart, compute_tangent_vectors, fit_chart, get_dimension
from preshape.io.validation import build_input_error, validate_count
from preshape.manifolds import kendall
from preshape.models.mixture import kappa_priors
from preshape.models.mixture.gaussian_kernel import GaussianKernel
from preshape.models.mixture.kappa_priors import ConjugatePrior, FixedKappa, KappaPrior
from preshape.models.mixture.kernel import MixtureKernel
from preshape.models.mixture.model import MixtureModel
from preshape.models.mixture.real_watson_kernel import RealWatsonKernel
from preshape.models.mixture.vmf_kernel import VonMisesFisherKernel
from preshape.models.mixture.watson_kernel import WatsonKernel
from preshape.runtime.batching import compute_padded_size, to_numpy
from preshape.runtime.devices import prefer_cpu

MAX_WATSON_LANDMARKS = 100
_MAX_DEFAULT_ISOTROPIC_LANDMARKS = 40  # more are correlated, and isotropic mixtures of them mix slowly
_MAX_EXPONENT = 4e12  # of n * kappa; above it, rounding error affects an isotropic cluster's log evidence
_MIN_DISPERSION = 1e-14  # a mean squared distance at the level of rounding error
_SINGLE_CLASS_ALPHA = 1e-12  # the Dirichlet alpha that restricts each cluster to one class
_MAX_DUPLICATE_FRACTION = 0.2
_AXIAL_BASE_RATIO = 0.01  # a base measure as concentrated as the data would split a single axis into several clusters

_compute_extrinsic_mean = jax.jit(kendall.extrinsic_mean)


class MixtureOptions(NamedTuple):
    """The options that the three estimators share; `DPMixture` describes them."""

    kernel: Any = "auto"
    kappa_prior: Any = "gamma"
    precision: float = 1.0
    alpha: float = 1.0
    n_components: int | None = None


class MixtureSetup(NamedTuple):
    """A model, its kernel's name, and the chart that takes points to the kernel's coordinates, if it needs one."""

    kernel_name: str
    model: MixtureModel
    chart: TangentChart | None = None

    def to_coordinates(self, points: np.ndarray) -> np.ndarray:
        return points if self.chart is None else self.chart.to_coordinates(points)


class _SingleComponentFit(NamedTuple):
    """The extrinsic mean, one component's precision around it, and the mean's identifiability from 0 to 1."""

    pole: np.ndarray
    kappa: float
    identifiability: float


def _require_positive(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} must be a positive number, not {value!r}")
    return float(value)


def _fit_single_component(sample: Sample) -> _SingleComponentFit:
    points, n = sample.points, len(sample.points)
    if sample.space.is_axial:
        values, vectors = np.linalg.eigh(points.T @ points / n)
        pole, anisotropy = vectors[:, -1], (values[-1] - values[-2]) * len(values)
        dispersion = np.mean(np.sum((points - np.outer(points @ pole, pole)) ** 2, axis=1))
    elif points.ndim == 2:
        mean = points.mean(axis=0)
        anisotropy = float(np.linalg.norm(mean))
        pole, dispersion = mean / anisotropy if anisotropy > 0 else points[0], 1 - anisotropy
    elif points.shape[2] == 2:
        _, values, rows = np.linalg.svd((points[..., 0] + 1j * points[..., 1]) / np.sqrt(n), full_matrices=False)
        pole, dispersion = np.c_[rows[0].real, rows[0].imag], np.sum(values[1:] ** 2)
        anisotropy = (values[0] ** 2 - values[1] ** 2) * (len(pole) - 1)
    else:
        padded = np.pad(points, ((0, compute_padded_size(n) - n), (0, 0), (0, 0)))  # zeros have no weight
        pole, anisotropy = np.asarray(_compute_extrinsic_mean(padded)), 1.0
        dispersion = np.mean(np.sin(np.linalg.norm(compute_tangent_vectors(pole, points), axis=1)) ** 2)
    if dispersion < _MIN_DISPERSION:
        raise build_input_error(sample.data, "the specimens are all identical, so there is no variation to model")
    # Below the anisotropy of a uniform sample, about n**-0.5, the mean is arbitrary and the base measure flattens.
    kappa = float(get_dimension(pole) / 2 / dispersion)
    return _SingleComponentFit(pole, kappa, float(min(1, anisotropy * np.sqrt(n))))


def _has_isotropic_kernel(shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or (shape[1] == 2 and shape[0] <= MAX_WATSON_LANDMARKS)


def _exceeds_chart_radius(pole: np.ndarray, sample: Sample) -> bool:
    """Whether some point's distance from ``pole`` exceeds half the manifold's diameter."""
    diameter = np.pi if pole.ndim == 1 and not sample.space.is_axial else np.pi / 2
    vectors = compute_tangent_vectors(pole, sample.points, sample.space.is_axial)
    return bool(np.linalg.norm(vectors, axis=1).max() > diameter / 2)


def list_applicable_kernels(sample: Sample) -> list[str]:
    """The built-in kernels that can describe ``sample``, the default first."""
    if sample.space.kind == "raw":
        raise InputError('kind="raw" needs kernel to be a custom MixtureKernel')
    if sample.space.has_dense_points or not _has_isotropic_kernel(sample.space.point_shape):
        return ["tangent"]
    pole, kappa, _ = _fit_single_component(sample)
    if kappa * len(sample.points) > _MAX_EXPONENT:
        return ["tangent"]
    if _exceeds_chart_radius(pole, sample):
        return ["isotropic"]
    prefers_tangent = pole.ndim == 2 and len(pole) > _MAX_DEFAULT_ISOTROPIC_LANDMARKS
    return ["tangent", "isotropic"] if prefers_tangent else ["isotropic", "tangent"]


def _build_kappa_prior(choice: Any, kernel: MixtureKernel, scale: float | None, dimension: int) -> KappaPrior:
    """The prior that ``choice`` names; ``scale`` is the precision of one component fitted to all the points."""
    if isinstance(choice, str):
        if scale is None:
            raise InputError("a custom kernel needs a kappa_prior such as GammaPrior(shape, rate), or a number")
        # The kernel's slope grows as kappa**(dimension / 2 + 1), and Watson's consistency proof counts one more axis.
        weibull_shape = (dimension / 2 + 1) * (dimension + 1) + 1
        priors = {
            "gamma": kappa_priors.GammaPrior(1.0, 0.1 / scale),
            "sample_size": kappa_priors.SampleSizeGammaPrior(1.0, 0.1 / scale),
            "weibull": kappa_priors.WeibullPrior(weibull_shape, 1000 * scale),
            "conjugate": ConjugatePrior(1.0, 0.1 / scale),
        }
        if choice not in priors:
            raise InputError(f"kappa_prior must be {', '.join(priors)}, a KappaPrior or a number, not {choice!r}")
        choice = priors[choice]
    elif not isinstance(choice, KappaPrior):
        choice = FixedKappa(_require_positive("kappa_prior", choice))
    if type(choice).__module__ == KappaPrior.__module__:
        for value in vars(choice).values():
            _require_positive(f"each parameter of {type(choice).__name__}", value)
    if isinstance(choice, ConjugatePrior) and not isinstance(kernel, VonMisesFisherKernel):
        raise InputError('the conjugate prior is for directions with kernel="isotropic"')
    return choice


def _validate_kernel(kernel: MixtureKernel, sample: Sample) -> MixtureKernel:
    if jax.tree_util.all_leaves([kernel]):
        raise InputError(f"register {type(kernel).__name__} with jax.tree_util.register_dataclass")
    if isinstance(kernel, IsotropicKernel):
        if np.shape(kernel.loc) != sample.space.point_shape or sample.points.ndim != 2 + isinstance(
            kernel, WatsonKernel
        ):
            cause = f"the kernel's loc has shape {np.shape(kernel.loc)}, but a point has {sample.space.point_shape}"
            raise build_input_error(sample.data, cause)
        if sample.space.is_axial != isinstance(kernel, RealWatsonKernel):
            raise InputError(f"{type(kernel).__name__} does not apply to kind={sample.space.kind!r}")
        try:
            kernel.component(kernel.loc, jax.numpy.asarray(kernel.concentration)).validate_args()
        except ValueError as error:
            raise InputError(f"kernel needs a unit vector or preshape loc and concentration >= 0: {error}") from None
    return to_numpy(kernel)


def _select_kernel_name(sample: Sample, name: Any) -> str:
    if name not in ("auto", "isotropic", "tangent"):
        raise InputError(f"kernel must be auto, isotropic, tangent or a MixtureKernel, not {name!r}")
    applicable = list_applicable_kernels(sample)
    if name == "isotropic" and name not in applicable:
        cause = f"the isotropic kernel takes directions or at most {MAX_WATSON_LANDMARKS} planar landmarks"
        raise build_input_error(sample.data, f'{cause}, with n * kappa <= {_MAX_EXPONENT:.0e}; use kernel="tangent"')
    return applicable[0] if name == "auto" else name


@prefer_cpu()
def build_setup(sample: Sample, options: MixtureOptions, labels: np.ndarray | None = None) -> MixtureSetup:
    """The model for ``sample``.

    Only a classifier passes ``labels``: its tangent kernel pools the covariance within classes and restricts each
    cluster to one class, which would invalidate a Bayes factor.
    """
    precision, alpha = (_require_positive(name, getattr(options, name)) for name in ("precision", "alpha"))
    if options.n_components is not None:
        validate_count("n_components", options.n_components, 1)
    kernel, chart, scale, is_axial = options.kernel, None, None, sample.space.is_axial
    if isinstance(kernel, MixtureKernel):
        name, kernel = type(kernel).__name__, _validate_kernel(kernel, sample)
        if sample.space.kind != "raw" and isinstance(options.kappa_prior, str):
            scale = _fit_single_component(sample).kappa
    elif (name := _select_kernel_name(sample, kernel)) == "isotropic":
        pole, scale, identifiability = _fit_single_component(sample)
        kernel_type: Any = RealWatsonKernel if is_axial else VonMisesFisherKernel if pole.ndim == 1 else WatsonKernel
        kernel = kernel_type(pole, scale * identifiability * (_AXIAL_BASE_RATIO if is_axial else 1))
    else:
        pole = _fit_single_component(sample).pole
        chart = fit_chart(pole, sample.points, labels, options.n_components, is_axial)
        kernel, scale = GaussianKernel(chart.variances), 1.0  # type: ignore[arg-type]
        alpha = alpha if labels is None else _SINGLE_CLASS_ALPHA
    dimension = int(kernel.dimension) if chart is None else len(chart.whitening)
    prior = _build_kappa_prior(options.kappa_prior, kernel, scale, dimension)
    return MixtureSetup(name, MixtureModel(kernel, prior, precision, alpha), chart)


def warn_about_data(sample: Sample, setup: MixtureSetup) -> None:
    """Warn of many duplicates, and of a tangent space that distorts the data."""
    n = len(sample.points)
    # Landmarks' distances from the centroid do not depend on the rotation, as the preshape does.
    if setup.chart is None and sample.points.shape[2:] == (2,) and sample.space.kind != "raw":
        keys = np.abs(sample.points[..., 0] + 1j * sample.points[..., 1])
    else:
        keys = setup.to_coordinates(sample.points).reshape(n, -1)
    duplicate_count = n - len(np.unique(keys.round(9), axis=0))
    if duplicate_count > _MAX_DUPLICATE_FRACTION * n and not isinstance(setup.model.kappa_prior, FixedKappa):
        message = (
            f"{duplicate_count} of {n} specimens repeat another exactly, so the posterior may degenerate to point "
            "masses; remove the duplicates, or fix kappa with kappa_prior"
        )
        warnings.warn(message, DataWarning, stacklevel=4)
    if setup.chart is not None and _exceeds_chart_radius(setup.chart.pole, sample):
        message = "some specimens are so far from the mean that the tangent kernel's coordinates distort them"
        warnings.warn(message, DataWarning, stacklevel=4)
