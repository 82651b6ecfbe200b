"""Gaussian-kernel norms between shapes that share no points: point sets, currents and varifolds.

All three are sums over element pairs, ``<A, B> = sum exp(-|c_s - c_t|^2 / (2 width^2)) a_s . b_t``. They differ only
in each element's feature ``a``.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike, Float

from preshape.manifolds.numerics import safe_norm
from preshape.runtime.precision import use_highest_precision

_TILE_PAIRS = 2**21
_MAX_EXPONENT = 40.0  # exp(-40) is below rounding error; beyond about 87, float32 denormals are slow


class Measure(NamedTuple):
    """The elements of a discretized shape. An element whose feature is zero is padding."""

    centers: Float[Array, "elements dims"]
    features: Float[Array, "elements features"]


def point_set(points: Float[Array, "elements dims"], weights: Float[ArrayLike, "#elements"] = 1.0) -> Measure:
    """The measure of weighted points, which depends on the sampling density as well as on the shape."""
    return Measure(points, jnp.ones_like(points[:, :1]) * jnp.asarray(weights, points.dtype)[..., None])


def current(centers: Float[Array, "elements dims"], vectors: Float[Array, "elements dims"]) -> Measure:
    """The current of segments or faces; ``vectors`` are tangents or normals scaled by length or area."""
    return Measure(centers, vectors)


def varifold(centers: Float[Array, "elements dims"], vectors: Float[Array, "elements dims"]) -> Measure:
    """Like `current`, but invariant to the sign of each vector: ``a . b = |u| |v| cos(u, v)^2``."""
    size = safe_norm(vectors)
    dims = range(vectors.shape[-1])
    products = [vectors[:, i] * vectors[:, j] * (1 if i == j else 2**0.5) for i in dims for j in range(i + 1)]
    return Measure(centers, jnp.stack(products, axis=-1) / jnp.where(size > 0, size, 1)[:, None])


def inner(a: Measure, b: Measure, width: ArrayLike, single: bool = False) -> Float[Array, ""]:
    """``<a, b>``. With ``single`` the pairs are float32, which is faster; the total is float64 if that is on."""
    return _inner(_rescale(a, width, single), _rescale(b, width, single))


def squared_norm(a: Measure, width: ArrayLike, single: bool = False) -> Float[Array, ""]:
    """``<a, a>``, whose gradient costs one pass where `inner` would take two."""
    return _squared_norm(_rescale(a, width, single))


def squared_distance(a: Measure, b: Measure, width: ArrayLike, single: bool = False) -> Float[Array, ""]:
    """``|a - b|^2``."""
    return squared_norm(a, width, single) - 2 * inner(a, b, width, single) + squared_norm(b, width, single)


@use_highest_precision()
def compute_gram_matrix(a: Measure, tangents: Measure, width: ArrayLike) -> Float[Array, "tangents tangents"]:
    """Inner products between first-order perturbations of ``a``: half the Gauss-Newton matrix of a squared distance.

    ``tangents`` holds the derivatives of ``a``'s centers and features, with a leading axis.
    """
    centers, features = a.centers.T / width, a.features.T
    (dims, n_elements), n_tangents = centers.shape, len(tangents.centers)
    center_tangents = (tangents.centers.mT / width).reshape(n_tangents, -1)
    feature_tangents = tangents.features.mT.reshape(n_tangents, -1)
    offsets = centers[:, :, None] - centers[:, None, :]
    kernel = jnp.exp(-jnp.minimum(sum(offset**2 for offset in offsets) / 2, _MAX_EXPONENT))
    identity = jnp.eye(dims, dtype=offsets.dtype)[:, None, :, None]
    curvature = identity - offsets[:, :, None, :] * offsets.transpose(1, 0, 2)[None]
    center_block = ((kernel * (features.T @ features))[None, :, None, :] * curvature).reshape(dims * n_elements, -1)
    cross_block = -((kernel * offsets)[:, :, None, :] * features.T[None, :, :, None]).reshape(dims * n_elements, -1)
    smoothed = (feature_tangents.reshape(-1, n_elements) @ kernel).reshape(n_tangents, -1)
    products = (center_tangents @ center_block) @ center_tangents.T
    products += (2 * center_tangents @ cross_block + smoothed) @ feature_tangents.T
    return (products + products.T) / 2


def _rescale(a: Measure, width: ArrayLike, single: bool) -> Measure:
    """Transpose so that loops over elements vectorize, and scale so that the kernel is ``exp(-distance^2)``."""
    dtype = np.float32 if single else a.centers.dtype
    return Measure(a.centers.T.astype(dtype) * jnp.asarray(0.5**0.5 / width, dtype), a.features.T.astype(dtype))


@use_highest_precision()
def _evaluate_field(queries: Float[Array, "dims m"], sources: Float[Array, "dims n"], rows: Array) -> Array:
    """The kernel-weighted sum of each of ``rows`` at each query point, as one matrix product."""
    # Two identities that each save a factor of five on CPUs. Rows shared under vmap would make XLA transpose the
    # pairs, and without a matrix product in between it recomputes the points inside the loop over pairs.
    zero = 0 * queries[0, 0]
    rows, materialized = rows + zero, (jnp.eye(len(queries), dtype=queries.dtype) + zero) @ queries
    queries, sources = materialized, materialized if sources is queries else sources

    def evaluate_tile(targets: Array) -> Array:
        squared = sum((target - source[:, None]) ** 2 for target, source in zip(targets, sources, strict=True))
        return rows @ jnp.exp(-jnp.minimum(squared, _MAX_EXPONENT))

    (dims, n_targets), n_sources = queries.shape, sources.shape[1]
    n_tiles = min(n_targets, -(-n_targets * n_sources // _TILE_PAIRS))
    if n_tiles == 1:
        return evaluate_tile(queries)
    tiles = jnp.pad(queries, ((0, 0), (0, -n_targets % n_tiles))).reshape(dims, n_tiles, -1)
    return jax.lax.map(evaluate_tile, tiles.swapaxes(0, 1)).swapaxes(0, 1).reshape(len(rows), -1)[:, :n_targets]


def _sum_elements(values: Array) -> Float[Array, ""]:
    return jnp.sum(values.astype(jnp.result_type(float)))


def _compute_value_and_gradient(a: Measure, b: Measure) -> tuple[Array, Measure]:
    """``<a, b>`` and its gradient in ``a``, from one pass over the pairs."""
    rows = jnp.pad(b.centers, ((1, 0), (0, 0)), constant_values=1)[:, None] * b.features
    fields = _evaluate_field(a.centers, b.centers, rows.reshape(-1, rows.shape[-1])).reshape(*rows.shape[:2], -1)
    moments = sum(feature * fields[:, i] for i, feature in enumerate(a.features))
    return _sum_elements(moments[0]), Measure(2 * (moments[1:] - a.centers * moments[0]), fields[0])  # type: ignore[index]


def _contract(gradient: Measure, tangent: Measure) -> Array:
    parts = [jnp.sum(g * c) for g, c in zip(gradient, tangent, strict=True) if not isinstance(c, SymbolicZero)]
    return _sum_elements(sum(parts[1:], parts[0]))


def _compute_inner(a: Measure, b: Measure) -> Array:
    return _sum_elements(a.features * _evaluate_field(a.centers, b.centers, b.features))


_inner = jax.custom_jvp(_compute_inner)
_squared_norm = jax.custom_jvp(lambda a: _compute_inner(a, a))


def _inner_jvp(primals: tuple[Measure, Measure], tangents: tuple[Measure, Measure]) -> tuple[Array, Array]:
    terms = []
    for (a, b), tangent in zip((primals, primals[::-1]), tangents, strict=True):
        if not all(isinstance(part, SymbolicZero) for part in tangent):
            value, gradient = _compute_value_and_gradient(a, b)
            terms.append(_contract(gradient, tangent))
    return value, sum(terms[1:], terms[0])


def _squared_norm_jvp(primals: tuple[Measure], tangents: tuple[Measure]) -> tuple[Array, Array]:
    value, gradient = _compute_value_and_gradient(primals[0], primals[0])
    return value, 2 * _contract(gradient, tangents[0])


_inner.defjvp(_inner_jvp, symbolic_zeros=True)
_squared_norm.defjvp(_squared_norm_jvp, symbolic_zeros=True)
