"""The Dirichlet-process mixture, alone or jointly with labels."""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Float, Int
from numpyro.distributions import Beta, Categorical, Dirichlet

from preshape.models.mixture.kappa_priors import KappaPrior
from preshape.models.mixture.kernel import MixtureKernel


class MixtureModel(NamedTuple):
    """Points from ``kernel`` around atoms from a Dirichlet process; each cluster has its own label probabilities.

    Attributes:
        kernel: The components and the base measure.
        kappa_prior: The prior on the components' shared precision.
        precision: The Dirichlet process's precision; larger values give more clusters.
        alpha: The symmetric Dirichlet prior on a cluster's label probabilities; near zero, a cluster holds one class.
    """

    kernel: MixtureKernel
    kappa_prior: KappaPrior
    precision: float = 1.0
    alpha: float = 1.0


def compute_log_label_evidence(counts: Float[ArrayLike, "*batch classes"], alpha: ArrayLike) -> Float[Array, "*batch"]:
    """The Dirichlet-multinomial log probability of one label sequence with these class ``counts``."""
    counts = jnp.asarray(counts)
    total_alpha = alpha * counts.shape[-1]
    log_normalizer = gammaln(total_alpha + counts.sum(axis=-1)) - gammaln(total_alpha)
    return (gammaln(alpha + counts) - gammaln(alpha)).sum(axis=-1) - log_normalizer


def compute_label_probabilities(
    counts: Float[Array, "*batch classes"], alpha: ArrayLike
) -> Float[Array, "*batch classes"]:
    """The predictive class probabilities ``(alpha + counts) / sum(alpha + counts)`` of a cluster's next member."""
    return (alpha + counts) / (alpha * counts.shape[-1] + counts.sum(axis=-1, keepdims=True))


def compute_stick_weights(fractions: Float[Array, " atoms"]) -> Float[Array, " atoms+1"]:
    """Stick-breaking weights ``w_h = v_h prod_{l<h} (1 - v_l)``, followed by the remaining mass.

    >>> compute_stick_weights(jnp.array([0.5, 0.5])).tolist()
    [0.5, 0.25, 0.25]
    """
    remaining = jnp.concatenate([jnp.ones(1), jnp.cumprod(1 - fractions)])
    return remaining * jnp.append(fractions, 1)


def dp_mixture(
    model: MixtureModel,
    points: Float[ArrayLike, "n ..."],
    labels: Int[ArrayLike, " n"] | None = None,
    n_classes: int = 0,
    n_atoms: int = 50,
    observed: bool = True,
) -> None:
    """``model`` as a NumPyro program, for ``log_density``, ``Predictive`` and effect handlers.

    A program has a fixed size, so the last of ``n_atoms`` atoms takes the remaining mass. The samplers in
    ``preshape.inference`` do not truncate.

    Args:
        model: The kernel and priors.
        points: The data; with ``observed=False`` only their number and shape are used.
        labels: Their classes, from 0; if None they are sampled.
        n_classes: The number of classes of the joint model, or 0 for the mixture alone.
        n_atoms: The truncation level.
        observed: Whether to condition on ``points``.
    """
    if labels is not None and not n_classes:
        raise ValueError(f"labels require n_classes >= 1, not n_classes={n_classes}")
    kernel, points = model.kernel, jnp.asarray(points)
    kappa = numpyro.sample("kappa", model.kappa_prior.law(len(points), kernel.dimension))
    with numpyro.plate("break", n_atoms - 1):
        fractions = numpyro.sample("fractions", Beta(1.0, model.precision))
    with numpyro.plate("atom", n_atoms):
        atoms = jnp.asarray(numpyro.sample("atoms", kernel.base_measure(points[0])))
        if n_classes:
            label_probs = jnp.asarray(
                numpyro.sample("label_probabilities", Dirichlet(jnp.full(n_classes, model.alpha)))
            )
    with numpyro.plate("specimen", len(points)):
        clusters = numpyro.sample("clusters", Categorical(compute_stick_weights(jnp.asarray(fractions))))
        numpyro.sample(
            "points", kernel.component(atoms[clusters], jnp.asarray(kappa)), obs=points if observed else None
        )
        if n_classes:
            numpyro.sample("labels", Categorical(label_probs[clusters]), obs=labels)
