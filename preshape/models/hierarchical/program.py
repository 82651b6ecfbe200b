"""A NumPyro program for the hierarchy, split into the terms that its Gibbs blocks require.

A program is ``function(hierarchy, likelihood, individuals)``, like `hierarchical_model`. It samples ``coefficients``
outside the plate ``specimen``, samples ``shape`` and ``pose`` inside it, and scores the data in the factor ``data``.
Any other continuous site is *local* if it is inside the plate, and otherwise *shared*.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import compute_log_probs

from preshape.errors import InputError
from preshape.models.hierarchical.likelihoods import Likelihood
from preshape.models.hierarchical.model import (
    Coefficients,
    Hierarchy,
    Individuals,
    Latent,
    compute_pose_size,
    hierarchical_model,
)

Sites = tuple[tuple[str, tuple[int, ...]], ...]
"""The names and unconstrained shapes of sample sites, in the order in which a flat vector holds their values."""

REQUIRED_SITES = {"coefficients": False, "shape": True, "pose": True, "data": True}  # whether each is in the plate
_PROBE_COUNT = 3


@jax.tree_util.register_static
@dataclass(frozen=True)
class Program:
    """A NumPyro function, and what `inspect_program` found out about it.

    Attributes:
        local_sites: The sites in a specimen's latent vector: ``shape``, ``pose`` and then any others.
        shared_sites: The sites outside the plate, other than ``coefficients``.
        is_conjugate: Whether the density depends on the coefficients as in `hierarchical_model`.
        data_uses_shared: Whether the factor ``data`` depends on a shared site.
    """

    function: Callable
    local_sites: Sites
    shared_sites: Sites = ()
    is_conjugate: bool = True
    data_uses_shared: bool = False

    @classmethod
    def get_default(cls, hierarchy: Hierarchy) -> Program:
        """The program of `hierarchical_model`."""
        pose_size = compute_pose_size(hierarchy.chart.pole.shape[1])
        return cls(hierarchical_model, (("shape", hierarchy.chart.basis.shape[1:]), ("pose", (pose_size,))))

    @property
    def has_default_prior(self) -> bool:
        """Whether the prior precision of a specimen's latent vector is that of `hierarchical_model`."""
        return self.function is hierarchical_model


def count_values(sites: Sites) -> int:
    """The length of the flat vector that holds ``sites``."""
    return sum(math.prod(shape) for _, shape in sites)


def split_values[T: (Array, np.ndarray)](sites: Sites, vector: T) -> dict[str, T]:
    """The value of each site in the last axis of ``vector``."""
    ends = np.cumsum([math.prod(shape) for _, shape in sites])
    return {
        name: vector[..., end - math.prod(shape) : end].reshape(vector.shape[:-1] + shape)
        for (name, shape), end in zip(sites, ends, strict=True)
    }


class Model(NamedTuple):
    """A program with its arguments and the unconstrained values of its shared sites. Methods take one specimen."""

    program: Program
    hierarchy: Hierarchy
    likelihood: Likelihood
    shared: Float[Array, " shared"] | None = None

    def compute_term(self, name: str, individual: Individuals, coefficients: Coefficients, latent: Latent) -> Array:
        """A term of the log density of the unconstrained values.

        ``population`` covers the sites outside the plate, ``data`` that factor, ``prior`` the specimen's other sites,
        and ``specimen`` the last two together.
        """
        return _compute_term(name, self, individual, coefficients, latent)

    def log_density(self, individual: Individuals, coefficients: Coefficients, latent: Latent) -> Float[Array, ""]:
        """The specimen's term of the joint log density."""
        return self.compute_term("specimen", individual, coefficients, latent)

    def get_values(self, individual: Individuals, coefficients: Coefficients, latent: Latent) -> tuple[dict, dict]:
        """The constrained values of the latent and deterministic sites: those outside the plate, and those inside."""
        trace = _run(self, individual, coefficients, latent)[1]
        sites = {name: site for name, site in trace.items() if site["type"] == "deterministic" or _is_latent(site)}
        shared = {name: site["value"] for name, site in sites.items() if not _is_local(site)}
        return shared, {name: site["value"][0] for name, site in sites.items() if _is_local(site)}

    def sample_shape(self, key: PRNGKeyArray, individual: Individuals, coefficients: Coefficients) -> Array:
        """The coordinates of a new shape with the group and covariates of ``individual``."""
        return _run(self, individual._replace(observed=None), coefficients, None, key)[1]["shape"]["value"][0]


def _is_local(site: dict[str, Any]) -> bool:
    return any(frame.name == "specimen" for frame in site["cond_indep_stack"])


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def _run(
    model: Model, individual: Individuals, coefficients: Coefficients, latent: Latent | None, key: Any = None
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Each sample site's log density, with its Jacobian, and the trace. Without ``latent``, local sites are sampled."""
    program, jacobians = model.program, {}
    values = {"coefficients": coefficients} | (
        {} if model.shared is None else split_values(program.shared_sites, model.shared)
    )
    values |= {} if latent is None else split_values(program.local_sites, latent[None])

    def constrain(site: dict[str, Any]) -> Array | None:
        if not _is_latent(site) or (value := values.get(site["name"])) is None or site["name"] in REQUIRED_SITES:
            return values.get(site["name"]) if site["type"] == "sample" else None
        transform = biject_to(site["fn"].support)
        constrained = transform(value)
        jacobians[site["name"]] = jnp.sum(transform.log_abs_det_jacobian(value, constrained))
        return jnp.asarray(constrained)

    batch = jax.tree.map(lambda x: jnp.asarray(x)[None], individual)._replace(present=np.ones(1, bool))
    function = handlers.substitute(program.function, substitute_fn=constrain)
    function = function if key is None else handlers.seed(function, key)  # type: ignore[assignment]
    log_probs, trace = compute_log_probs(function, (model.hierarchy, model.likelihood, batch), {}, {})
    return {name: value + jacobians.get(name, 0) for name, value in log_probs.items()}, trace


@partial(jax.jit, static_argnums=0)
def _compute_term(
    name: str, model: Model, individual: Individuals, coefficients: Coefficients, latent: Latent
) -> Array:
    log_probs, trace = _run(model, individual, coefficients, latent)
    terms = {
        site: "data" if site == "data" else "prior" if _is_local(trace[site]) else "population" for site in log_probs
    }
    selected = ("prior", "data") if name == "specimen" else (name,)
    return sum((value for site, value in log_probs.items() if terms[site] in selected), jnp.zeros((), latent.dtype))


def inspect_program(
    function: Callable, hierarchy: Hierarchy, likelihood: Likelihood, individuals: Individuals
) -> Program:
    """Find the sites of ``function``, and test its structure at random points.

    Raises:
        InputError: A required site is absent, a site is discrete, or specimens are not conditionally independent.
    """
    default, pair = Program.get_default(hierarchy), jax.tree.map(lambda x: x[np.array([0, -1])], individuals)
    if function is hierarchical_model:
        return default
    sites: dict[bool, dict[str, tuple[int, ...]]] = {False: {}, True: dict(default.local_sites)}

    def initialize(site: dict[str, Any]) -> Any:
        if not _is_latent(site):
            return None
        if site["fn"].support.is_discrete:
            raise InputError(f"the model's site {site['name']!r} is discrete; sum it out with numpyro.factor")
        transform = biject_to(site["fn"].support)
        shape = transform.inverse_shape(site["fn"].shape())
        sites[_is_local(site)][site["name"]] = shape[_is_local(site) :]
        return transform(jnp.ones(shape))

    def validate() -> None:
        trace = handlers.trace(handlers.substitute(function, substitute_fn=initialize)).get_trace(
            hierarchy, likelihood, pair
        )
        for name, is_local in REQUIRED_SITES.items():
            if name not in trace or trace[name]["type"] != "sample" or _is_local(trace[name]) != is_local:
                location = "inside" if is_local else "outside"
                raise InputError(f"the model needs a sample site {name!r} {location} numpyro.plate('specimen', ...)")

    jax.eval_shape(validate)
    shape, local_sites = sites[False].pop("coefficients"), tuple(sites[True].items())
    if shape != hierarchy.row_means.shape or local_sites[:2] != default.local_sites:
        expected = {"coefficients": hierarchy.row_means.shape, **dict(default.local_sites)}
        raise InputError(f"the model's sites must have the shapes {expected}, the last two for each specimen")
    program = Program(function, local_sites, tuple(sites[False].items()))
    keys = jax.random.split(jax.random.key(0), _PROBE_COUNT)
    differences = jax.device_get(_probe(Model(program, hierarchy, likelihood), pair, keys))
    is_coupled, data_uses_coefficients, data_uses_shared, is_nonconjugate = (bool(x.any()) for x in differences)
    if is_coupled:
        raise InputError("the model's sites outside the plate 'specimen' may not depend on those inside it")
    if data_uses_coefficients:
        raise InputError("the model's factor 'data' may depend on 'coefficients' only through 'shape' and 'pose'")
    return replace(program, is_conjugate=not is_nonconjugate, data_uses_shared=data_uses_shared)


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0))
def _probe(model: Model, pair: Individuals, key: PRNGKeyArray) -> tuple[Array, ...]:
    """The four flags that `inspect_program` unpacks, at two random points."""
    program, hierarchy, keys = model.program, model.hierarchy, jax.random.split(key, 3)
    first, second = (jax.tree.map(lambda x, index=index: x[index], pair) for index in range(2))
    dtype, scale = hierarchy.row_means.dtype, jnp.exp(-hierarchy.log_dets[0] / (2 * hierarchy.row_means.shape[1]))
    coefficients = hierarchy.row_means + scale * jax.random.normal(keys[0], (2, *hierarchy.row_means.shape), dtype)
    shared = jax.random.normal(keys[1], (2, count_values(program.shared_sites)), dtype)
    latents = jax.random.normal(keys[2], (2, count_values(program.local_sites)), dtype)
    default = model._replace(program=Program.get_default(hierarchy))
    size = count_values(default.program.local_sites)
    latents, model = latents.at[:, :size].multiply(scale), model._replace(shared=shared[0])

    def differ(a: Array, b: Array) -> Array:
        return ~(jnp.abs(a - b).max() <= jnp.finfo(dtype).eps ** 0.6 * (1 + jnp.abs(b).max()))

    def compute_gradients(model: Model, latent: Array) -> list[Array]:
        gradient = jax.grad(model.compute_term, 2)
        terms = ("population", first), ("prior", first), ("prior", second)
        return [gradient(name, individual, coefficients[0], latent) for name, individual in terms]

    population, data = (model.compute_term(name, first, coefficients[0], latents[0]) for name in ("population", "data"))
    gradients = compute_gradients(model, latents[0]), compute_gradients(default, latents[0, :size])
    return (
        differ(model.compute_term("population", second, coefficients[0], latents[1]), population),
        differ(model.compute_term("data", first, coefficients[1], latents[0]), data),
        differ(model._replace(shared=shared[1]).compute_term("data", first, coefficients[0], latents[0]), data),
        jnp.array(list(map(differ, *gradients, strict=True))).any(),
    )
