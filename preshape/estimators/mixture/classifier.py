"""Classification with Dirichlet-process mixtures of points and labels together."""

from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from preshape.estimators.hierarchical.prediction import Predictions
from preshape.estimators.mixture.base import MixtureEstimator
from preshape.estimators.mixture.defaults import MixtureOptions, build_setup, list_applicable_kernels, warn_about_data
from preshape.estimators.mixture.fitting import MixtureFit, SamplingConfig, fit_mixture
from preshape.estimators.mixture.kernel_blend import blend_kernels
from preshape.estimators.mixture.sample_space import Sample, read_sample, to_mixture_dataset
from preshape.estimators.mixture.tangent_chart import compute_tangent_vectors
from preshape.io import Dataset
from preshape.io.validation import build_input_error, encode_labels
from preshape.runtime.precision import use_precision
from preshape.runtime.seeds import to_seed
from preshape.stats.replicates import embed_axes, find_replicates
from preshape.stats.typicality import TypicalityModel, shrink_to_prior
from preshape.stats.units import get_first_rows, merge_units

MAX_CLASSES = 200
_NEGLIGIBLE_WEIGHT = 0.1


@dataclass(kw_only=True, repr=False, eq=False)
class DPClassifier(ClassifierMixin, MixtureEstimator):
    """Class probabilities from a Dirichlet-process mixture of specimens and their labels.

    The isotropic kernel gives each cluster its own class probabilities. The tangent kernel has one class per cluster
    and a shrunk covariance pooled within classes. ``kernel="auto"`` averages the two, weighted by how well they
    predict held-out training specimens. ``alpha`` is the Dirichlet prior on an isotropic cluster's class
    probabilities, and `DPMixture` describes the other options.

    Attributes:
        classes_: The sorted labels, in the order of `predict_proba`'s columns.
        kernel_weights_: Each kernel's share of the prediction.
        kernel_powers_: The exponent that tempers each kernel's probabilities; below 1 if the tangent kernel is
            overconfident on held-out specimens.
        kernel_scores_: Each kernel's mean held-out log probability of the true class, where any was held out.
        posteriors_: Each kernel's tree, like `DPMixture.posterior_`; its likelihood is of points and labels jointly.
        converged_: Whether those have converged, for each kernel whose weight exceeds 0.1.
        mirrored_: Whether each training record was reflected.
        replicate_indices_: Each training record's specimen; the records of one specimen were averaged.
        kind_: What ``auto`` chose.
    """

    alpha: float = 1.0

    @use_precision()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior; ``y`` defaults to the dataset's groups."""
        seed, data = to_seed(self.random_state), to_mixture_dataset(X, self.kind, self.kernel)
        fold_key, key = jax.random.split(jax.random.key(seed))
        classes, labels = _encode_classes(data, y)
        units = find_replicates(data, labels)
        sample = read_sample(X, self.kind, self.kernel, self.shape_model, seed, self.reflect, units)
        fold_units = merge_units(units, find_replicates(data, labels, include_correlated=True))
        labels, fold_units = labels[get_first_rows(units)], fold_units[get_first_rows(units)]
        candidates = self._list_candidates(sample)
        setups = [build_setup(sample, options, labels) for options in candidates]
        warn_about_data(sample, setups[0])
        blend = blend_kernels(fold_key, sample, labels, fold_units, candidates, setups)
        config = SamplingConfig(self.sampler, self.n_chains, self.n_warmup, self.n_draws, 150, 100, self.progress)
        fits = {x.kernel_name: fit_mixture(key, x, sample.points, config, labels, len(classes)) for x in setups}
        influential = [fit for name, fit in fits.items() if blend.weights[name] > _NEGLIGIBLE_WEIGHT]
        for fit in influential:
            fit.warn_about_posterior()

        self.classes_, self.space_, self.kind_, self.mixtures_ = classes, sample.space, sample.space.kind, fits
        self.kernel_weights_, self.kernel_powers_, self.kernel_scores_ = blend
        self.posteriors_ = {name: fit.posterior for name, fit in fits.items()}
        self.replicate_indices_, self.mirrored_ = units, sample.mirrored
        self.converged_ = all(fit.converged for fit in influential)
        return self

    def _list_candidates(self, sample: Sample) -> list[MixtureOptions]:
        options = MixtureOptions(self.kernel, self.kappa_prior, self.precision, self.alpha, self.n_components)
        if self.kernel != "auto":
            return [options]
        names = list_applicable_kernels(sample)
        # With two kernels, a prior that is not scaled to the data applies only to the isotropic one.
        is_shared = len(names) == 1 or self.kappa_prior in ("sample_size", "weibull")
        priors = {"isotropic": self.kappa_prior, "tangent": self.kappa_prior if is_shared else "gamma"}
        return [options._replace(kernel=name, kappa_prior=priors[name]) for name in names]

    @use_precision()
    def compute_predictions(self, X: Any) -> Predictions:
        """The results of `predict_proba` and `score_typicality`, and the specimens as points of the sample space."""
        check_is_fitted(self)
        fit = next(iter(self.mixtures_.values()))
        labels = np.asarray(fit.labels)
        if self.space_.shape_model is None:
            points = self.space_.to_points(X)
            typicality = self._compute_typicality(fit, labels, points)
        else:
            _, typicality, points = self.space_.shape_model.compute_predictions(X)
            points = points.astype(float)
        parts = [
            self.kernel_weights_[name] * softmax(self.kernel_powers_[name] * fit.compute_log_joint(points), axis=1)
            for name, fit in self.mixtures_.items()
        ]
        probabilities = shrink_to_prior(np.sum(parts, axis=0), typicality, np.bincount(labels) / len(labels))
        return Predictions(probabilities, typicality, points)

    def _compute_typicality(self, fit: MixtureFit, labels: np.ndarray, points: np.ndarray) -> np.ndarray:
        # A chart stores the leading components, and simulates the others with their variance.
        chart, indicators = fit.setup.chart, np.eye(fit.n_classes)
        training = fit.coordinates if chart is None else chart.to_points(fit.coordinates, np.random.default_rng(0))
        if self.space_.is_axial:
            training, points = embed_axes(training), embed_axes(points)
        reference, features = (
            compute_tangent_vectors(training[0], x) if self.kind_ == "landmarks" else x.reshape(len(x), -1)
            for x in (training, points)
        )
        model = TypicalityModel.fit(reference, indicators[labels], labels)
        groups = np.broadcast_to(np.arange(fit.n_classes)[:, None], (fit.n_classes, len(points)))
        return np.max([model.compute_p_values(features, indicators[row], row) for row in groups], axis=0)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The ``(n, classes)`` posterior predictive probabilities; the class frequencies for an atypical specimen."""
        return self.compute_predictions(X).probabilities

    def score_typicality(self, X: Any) -> np.ndarray:
        """For each specimen, a p-value under the class that fits it best; a small one means none of the classes."""
        return self.compute_predictions(X).typicality

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each specimen."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]


def _encode_classes(data: Dataset, y: Any) -> tuple[np.ndarray, np.ndarray]:
    classes, labels = encode_labels(data, y)
    if len(classes) < 2:
        raise build_input_error(data, f"a classifier needs two or more classes, but all are {classes[0].item()!r}")
    if len(classes) > MAX_CLASSES:
        raise build_input_error(data, f"there are {len(classes)} classes; the limit is {MAX_CLASSES}")
    return classes, labels
