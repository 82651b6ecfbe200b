"""Likelihoods of one specimen given the model's points."""

from dataclasses import dataclass, replace
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from preshape.manifolds import kernel_norm
from preshape.manifolds.kernel_norm import Measure
from preshape.manifolds.topology import Topology
from preshape.registration.base import Specimen
from preshape.runtime.precision import use_highest_precision

PosedPoints = Float[Array, "points dims"]
Directions = Float[Array, "n points dims"]


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _PytreeDataclass:
    """Subclasses become frozen dataclasses whose fields JAX traces, so new values cause no recompilation."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclass(frozen=True, kw_only=True)(cls))


class Likelihood(_PytreeDataclass):
    """Subclass this and implement `log_prob`. Fields left as None are filled in from the data before a fit.

    Attributes:
        noise: The standard deviation of a model point about the data, in radii.
        width: The kernel width, in radii.
        topology: The connectivity of the model's points.
    """

    noise: Any = None
    width: Any = None
    topology: Any = None

    def with_defaults(self, noise: float, width: float, topology: Topology) -> Self:
        """This likelihood with its unset fields filled in."""
        defaults = {"noise": noise, "width": width, "topology": topology}
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def observe(self, specimen: Specimen) -> PyTree:
        """Precompute, once per specimen, what `log_prob` receives as ``observed``."""
        return specimen

    def log_prob(self, points: PosedPoints, observed: PyTree) -> Float[Array, ""]:
        """The scalar log likelihood of the model's ``(points, dims)`` points, in the specimen's frame."""
        raise NotImplementedError

    def mismatch(self, points: PosedPoints, observed: PyTree) -> Float[Array, ""]:
        """A positive residual for outlier detection, about 1 when the error is at the noise level."""
        return jnp.sqrt(2 * jnp.abs(self.log_prob(points, observed)) / len(points))

    @use_highest_precision()
    def curvature(self, points: PosedPoints, observed: PyTree, directions: Directions) -> Float[Array, "n n"]:
        """A positive semi-definite approximation of the negative Hessian along ``directions``, for preconditioning.

        This general form takes the absolute value of the Hessian; a Gauss-Newton formula is faster.
        """
        _, jvp = jax.linearize(jax.grad(lambda points: self.log_prob(points, observed)), points)
        values, vectors = jnp.linalg.eigh(jnp.tensordot(directions, jax.vmap(jvp)(directions), ((1, 2), (1, 2))))
        return (vectors * jnp.abs(values)) @ vectors.T


class GaussianLandmarks(Likelihood):
    """Each observed landmark is the model's point plus isotropic Gaussian noise."""

    def log_prob(self, points: PosedPoints, observed: Specimen) -> Float[Array, ""]:
        return jnp.sum(observed.weights[:, None] * jax.scipy.stats.norm.logpdf(observed.points, points, self.noise))

    def mismatch(self, points: PosedPoints, observed: Specimen) -> Float[Array, ""]:
        squares = jnp.sum(observed.weights[:, None] * (observed.points - points) ** 2) / observed.weights.sum()
        return jnp.sqrt(1 + squares / self.noise**2)

    @use_highest_precision()
    def curvature(self, points: PosedPoints, observed: Specimen, directions: Directions) -> Array:
        scaled = (directions * jnp.sqrt(observed.weights)[:, None] / self.noise).reshape(len(directions), -1)
        return scaled @ scaled.T


class KernelLikelihood(Likelihood):
    """``exp(-weight * squared kernel distance)``: a Gibbs posterior, with no normalizer to learn ``weight`` from.

    By default the weight is ``T width^2 / (2 noise^2 <x, x>)``, at which moving all T points off the data by d costs
    ``T d^2 / (2 noise^2)``, as it would with Gaussian noise.
    """

    weight: Any = None

    def model_measure(self, points: PosedPoints) -> Measure:
        """The model's points as a measure."""
        raise NotImplementedError

    def data_measure(self, specimen: Specimen) -> Measure:
        """The specimen as a measure."""
        raise NotImplementedError

    def observe(self, specimen: Specimen) -> tuple[Measure, Array]:
        measure = self.data_measure(specimen)
        return measure, kernel_norm.squared_norm(measure, self.width, single=True)

    def _weight(self, n_points: int, data_norm: Array) -> Array:
        return n_points * self.width**2 / (2 * self.noise**2 * data_norm) if self.weight is None else self.weight

    def log_prob(self, points: PosedPoints, observed: tuple[Measure, Array]) -> Float[Array, ""]:
        (data, data_norm), model = observed, self.model_measure(points.T.astype(np.float32).T)
        overlap = kernel_norm.inner(model, data, self.width, single=True)
        squared = kernel_norm.squared_norm(model, self.width, single=True) - 2 * overlap + data_norm
        return -self._weight(len(points), data_norm) * squared

    def curvature(self, points: PosedPoints, observed: tuple[Measure, Array], directions: Directions) -> Array:
        model, jvp = jax.linearize(self.model_measure, points.astype(np.float32))
        tangents = jax.vmap(jvp)(directions.astype(np.float32))
        gram = kernel_norm.compute_gram_matrix(model, tangents, jnp.float32(self.width))
        return 2 * self._weight(len(points), observed[1]) * gram


class Currents(KernelLikelihood):
    """Curves, or consistently wound surfaces, compared independently of their parametrization."""

    def model_measure(self, points: PosedPoints) -> Measure:
        return self.topology.measure(points, kernel_norm.current)

    def data_measure(self, specimen: Specimen) -> Measure:
        return kernel_norm.current(specimen.points, specimen.weights[:, None] * specimen.directions)


class Varifolds(KernelLikelihood):
    """Like `Currents`, and also invariant to orientation."""

    def model_measure(self, points: PosedPoints) -> Measure:
        return self.topology.measure(points, kernel_norm.varifold)

    def data_measure(self, specimen: Specimen) -> Measure:
        return kernel_norm.varifold(specimen.points, specimen.weights[:, None] * specimen.directions)


class PointSets(KernelLikelihood):
    """Points compared as two distributions, each of mass one, so that their counts may differ.

    With T points on both sides, ``weight=T**2`` gives the unweighted double sum.
    """

    def model_measure(self, points: PosedPoints) -> Measure:
        return kernel_norm.point_set(points, 1 / len(points))

    def data_measure(self, specimen: Specimen) -> Measure:
        return kernel_norm.point_set(specimen.points, specimen.weights / specimen.weights.sum())
