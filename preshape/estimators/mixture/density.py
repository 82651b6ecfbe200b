"""Density estimation and clustering with a Dirichlet-process mixture."""

from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import ClusterMixin
from sklearn.neighbors import kneighbors_graph
from sklearn.utils.validation import check_is_fitted

from preshape.errors import InputError
from preshape.estimators.mixture.base import MixtureEstimator
from preshape.estimators.mixture.defaults import MixtureOptions, build_setup, warn_about_data
from preshape.estimators.mixture.fitting import SamplingConfig, fit_mixture
from preshape.estimators.mixture.sample_space import read_sample, to_mixture_dataset
from preshape.inference.mixture import partitions
from preshape.io.validation import validate_count
from preshape.runtime.precision import use_precision
from preshape.runtime.seeds import RandomState, to_seed
from preshape.stats.diagnostics import compute_ess, compute_rhat
from preshape.stats.replicates import find_replicates

MAX_CO_CLUSTERED = 10_000


class DPMixture(ClusterMixin, MixtureEstimator):
    """A Dirichlet-process mixture on a sphere or a shape space: ``f(x) = ∫ K(x; mu, kappa) P(d mu)``, ``P ~ DP``.

    Args:
        kind: ``directions`` (unit vectors), ``axes`` (unit vectors up to sign), ``latlon`` (degrees), ``landmarks``, or
            any kind of `HierarchicalShapeModel`. ``auto`` takes an ``(n, d + 1)`` array as directions and an
            ``(n, k, dims)`` array as landmarks, and examines datasets and lists.
        shape_model: The options of the label-blind `HierarchicalShapeModel` that finds corresponding points on
            outlines, curves, surfaces and clouds, and fills in missing landmarks. Its fit is ``space_.shape_model``.
        reflect: As in `HierarchicalShapeModel`; True or False overrides the value in ``shape_model``.
        kernel: ``isotropic`` (von Mises-Fisher, or real or complex Watson), ``tangent`` (Gaussian, with one shared
            covariance) or a `MixtureKernel`. ``auto`` is isotropic except for 3D or more than 40 landmarks.
        kappa_prior: ``gamma``, ``sample_size``, ``weibull`` or ``conjugate``, each scaled to the data; a `KappaPrior`;
            or a number, which fixes kappa.
        precision: Of the Dirichlet process; larger values give more clusters.
        n_components: How many principal components the tangent kernel clusters on.
        sampler: ``split_merge``, ``slice`` or a `Schedule` of mixture blocks.
        n_chains: The number of chains, initialized alternately with one cluster and with many.
        n_warmup: Warm-up sweeps per chain.
        n_draws: Sweeps per chain; by default, sampling continues to convergence.
        progress: Whether to show a bar; by default, in terminals and notebooks.
        random_state: The seed.

    Attributes:
        labels_: A representative clustering, numbered from the largest cluster. For curves, surfaces and clouds,
            adjacent components are merged.
        components_: That clustering before merging.
        mirrored_: Whether each record was reflected.
        n_clusters_: Its number of clusters, often fewer than in a typical draw.
        partitions_: ``(draws, n)`` clusterings from the posterior.
        replicate_indices_: Each record's specimen; the mixture is fitted to the mean of each specimen's records.
        posterior_: ``kappa`` and ``n_clusters`` in ArviZ's schema, with ``log_likelihood``, ``observed_data`` and
            ``posterior_predictive`` groups.
        converged_: Whether their rank-normalized R-hat is at most 1.05, and their bulk and tail ESS at least 100.
        kind_, kernel_, model_: What ``auto`` chose, and the `MixtureModel` with its priors.
    """

    @use_precision()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Sample the posterior; ``y`` is ignored. Replicates that share a name are averaged first."""
        seed, data = to_seed(self.random_state), to_mixture_dataset(X, self.kind, self.kernel)
        units = find_replicates(data)
        sample = read_sample(X, self.kind, self.kernel, self.shape_model, seed, self.reflect, units)
        options = MixtureOptions(self.kernel, self.kappa_prior, self.precision, n_components=self.n_components)
        setup = build_setup(sample, options)
        warn_about_data(sample, setup)
        config = SamplingConfig(self.sampler, self.n_chains, self.n_warmup, self.n_draws, progress=self.progress)
        fit = fit_mixture(jax.random.key(seed), setup, sample.points, config)
        fit.warn_about_posterior()
        components = partitions.find_representative_partition(fit.partitions)
        labels = _merge_components(components, sample.points) if sample.space.has_dense_points else components

        self.seed_, self.space_, self.mixture_, self.names_ = seed, sample.space, fit, list(data.names)
        self.kind_, self.kernel_, self.model_ = sample.space.kind, setup.kernel_name, setup.model
        self.posterior_, self.partitions_, self.converged_ = fit.posterior, fit.partitions[:, units], fit.converged
        self.labels_, self.components_, self.replicate_indices_ = labels[units], components[units], units
        self.mirrored_, self.n_clusters_ = sample.mirrored, int(labels.max()) + 1
        return self

    @use_precision()
    def score_samples(self, X: Any) -> np.ndarray:
        """The ``(n,)`` log posterior predictive densities, with respect to the space's volume measure."""
        check_is_fitted(self)
        return self.mixture_.compute_log_joint(self.space_.to_points(X))[:, 0]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    @use_precision()
    def credible_band(self, X: Any, probability: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The ``(n,)`` lower and upper bounds of equal-tailed credible intervals for the log density at ``X``."""
        check_is_fitted(self)
        if not 0 < probability < 1:
            raise InputError(f"probability must be between 0 and 1, not {probability!r}")
        levels, key = 0.5 + np.array([-0.5, 0.5]) * probability, jax.random.key(self.seed_ + 1)
        lower, upper = self.mixture_.compute_log_density_quantiles(key, self.space_.to_points(X), levels).T
        return lower, upper

    @use_precision()
    def sample(self, n_samples: int = 1, random_state: RandomState = None) -> np.ndarray:
        """New specimens from the predictive density; shapes are preshapes in any rotation.

        Without ``random_state`` the fit's seed is used, so every call gives the same specimens.
        """
        check_is_fitted(self)
        validate_count("n_samples", n_samples, 1)
        seed = self.seed_ if random_state is None else to_seed(random_state)
        return self.space_.to_specimens(self.mixture_.sample(seed, n_samples))

    def co_clustering(self, specimens: Any = None) -> np.ndarray:
        """The ``(m, m)`` probabilities of sharing a cluster, for the training indices ``specimens`` (default: all)."""
        check_is_fitted(self)
        draws = self.partitions_ if specimens is None else self.partitions_[:, np.atleast_1d(specimens)]
        if draws.shape[1] > MAX_CO_CLUSTERED:
            raise InputError(f"co-clustering takes at most {MAX_CO_CLUSTERED:,} specimens; pass the indices of some")
        return partitions.compute_co_clustering(draws)

    def summary(self) -> pd.DataFrame:
        """The posterior of kappa and of the number of clusters, with their diagnostics."""
        check_is_fitted(self)
        draws = {name: values.to_numpy() for name, values in self.posterior_["posterior"].data_vars.items()}
        rows = {
            name: [x.mean(), x.std(), *np.quantile(x, [0.025, 0.975]), float(compute_ess(x)), float(compute_rhat(x))]
            for name, x in draws.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=["mean", "sd", "2.5%", "97.5%", "ess", "r_hat"])


def _merge_components(components: np.ndarray, points: np.ndarray) -> np.ndarray:
    neighbors = kneighbors_graph(points.reshape(len(points), -1), int(np.sqrt(len(points))))
    return partitions.merge_adjacent_clusters(components, neighbors)
