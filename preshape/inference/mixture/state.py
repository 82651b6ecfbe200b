"""The mixture samplers' state: a partition, kappa, and a table with one slot of sufficient statistics per cluster.

Arrays are padded and the number of points is a traced value, so that datasets of similar size share one compilation.
Loops skip the padding, so run chains sequentially or in threads, not under ``vmap``.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from preshape.models.mixture.kernel import MixtureKernel, Scalar
from preshape.models.mixture.model import MixtureModel, compute_log_label_evidence
from preshape.runtime.batching import pad_rows

Index = Int[Array, ""]


class MixtureContext(NamedTuple):
    """The inputs that are constant during a sweep.

    Attributes:
        model: The kernel and priors.
        points: The data, padded with copies of the first point.
        sketches: The kernel's sketch of each point.
        labels: One-hot classes; a mixture without labels has one class.
        n: The number of points, excluding padding.
        temperature: The power of the labels' likelihood, or None where it is not tempered.
        adapt: Whether this is warm-up, during which blocks adapt their parameters.
    """

    model: MixtureModel
    points: Float[Array, "padded ..."]
    sketches: Array
    labels: Float[Array, "padded classes"]
    n: Index
    temperature: Scalar | float | None = None
    adapt: Bool[Array, ""] | bool = False

    @property
    def label_power(self) -> Scalar | float:
        return 1.0 if self.temperature is None else self.temperature


class MixturePosition(NamedTuple):
    """Each point's slot (-1 for padding), kappa, and the adapted number of points per `reallocate` proposal."""

    assignments: Int[Array, " padded"]
    kappa: Scalar
    batch_size: Scalar


class ClusterTable(NamedTuple):
    """Each slot's count of every class, summed statistics and sketches, and its factor in the log posterior."""

    class_counts: Float[Array, "slots classes"]
    totals: Array
    sketches: Array
    log_factors: Float[Array, " slots"]

    @property
    def counts(self) -> Float[Array, " slots"]:
        return self.class_counts.sum(axis=-1)


class MixtureState(NamedTuple):
    """A position with its table; ``overflowed`` is true if a proposal required an empty slot and none existed."""

    position: MixturePosition
    table: ClusterTable
    overflowed: Bool[Array, ""]


@jax.jit
def _compute_sketches(model: MixtureModel, points: Array) -> Array:
    return jax.vmap(model.kernel.sketch)(points)


def build_mixture_context(
    model: MixtureModel,
    points: Float[ArrayLike, "n ..."],
    labels: Int[ArrayLike, " n"] | None = None,
    n_classes: int = 1,
    padded_size: int | None = None,
) -> MixtureContext:
    """The context for ``points`` and any ``labels`` in ``range(n_classes)``, padded to ``padded_size`` rows."""
    n = len(np.asarray(points))
    codes = np.zeros(n, int) if labels is None else np.asarray(labels)
    if codes.shape != (n,) or codes.min() < 0 or codes.max() >= n_classes:
        raise ValueError(f"labels must be {n} integers from 0 to n_classes - 1 = {n_classes - 1}.")
    model = jax.tree.map(lambda leaf: jax.device_put(np.asarray(leaf) * 1.0), model)
    padded, classes = (
        jax.device_put(pad_rows(rows, padded_size or n))
        for rows in (np.asarray(points) * 1.0, np.eye(n_classes)[codes])
    )
    return MixtureContext(model, padded, _compute_sketches(model, padded), classes, jax.device_put(np.int32(n)))


def update_table(
    table: ClusterTable, context: MixtureContext, point: Index, slot: Index, sign: Index | int
) -> ClusterTable:
    """``table`` with a point added to (``sign=1``) or removed from (-1) a slot, whose log factor becomes stale."""

    def add_to_slot(sums: Array, term: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(sums, sums[slot] + sign * term, slot, axis=0)

    return table._replace(
        class_counts=add_to_slot(table.class_counts, context.labels[point]),
        totals=add_to_slot(table.totals, context.model.kernel.statistic(context.points[point])),
        sketches=add_to_slot(table.sketches, context.sketches[point]),
    )


def build_table(context: MixtureContext, assignments: Int[Array, " padded"], n_slots: int) -> ClusterTable:
    """The table of a partition, with log factors of zero."""
    rows = context.labels[0], context.model.kernel.statistic(context.points[0]), context.sketches[0], jnp.zeros(())
    empty = ClusterTable(*(jnp.zeros((n_slots, *row.shape), row.dtype) for row in rows))
    return jax.lax.fori_loop(0, context.n, lambda i, table: update_table(table, context, i, assignments[i], 1), empty)


def refresh_table(
    table: ClusterTable, context: MixtureContext, kappa: Scalar, stale: Bool[Array, " slots"] | bool = True
) -> ClusterTable:
    """``table`` with the log factors of its ``stale`` slots recomputed; that of an empty slot is zero."""
    model, counts = context.model, table.counts

    def update_next(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        log_factors, pending = carry
        slot = pending.argmax()
        log_factor = model.kernel.log_evidence(table.totals[slot], counts[slot], kappa)
        log_factor += jnp.log(model.precision) + gammaln(counts[slot])
        if table.class_counts.shape[-1] > 1:
            log_factor += context.label_power * compute_log_label_evidence(table.class_counts[slot], model.alpha)
        is_slot = jnp.arange(len(counts)) == slot
        return jnp.where(is_slot, log_factor, log_factors), pending & ~is_slot

    start = jnp.where(counts > 0, table.log_factors, 0), stale & (counts > 0)
    return table._replace(log_factors=jax.lax.while_loop(lambda carry: carry[1].any(), update_next, start)[0])


def build_mixture_state(context: MixtureContext, position: MixturePosition, n_slots: int) -> MixtureState:
    """The state at ``position``, in a table of ``n_slots`` slots."""
    table = refresh_table(build_table(context, position.assignments, n_slots), context, position.kappa)
    return MixtureState(position, table, position.assignments.max() >= n_slots)


def sample_atoms(key: PRNGKeyArray, kernel: MixtureKernel, totals: Array, counts: Array, kappa: Scalar) -> Array:
    """One atom from each cluster's posterior."""

    def draw(key: PRNGKeyArray, total: Array, count: Scalar) -> Array:
        return jnp.asarray(kernel.atom_posterior(total, count, kappa).sample(key))

    return jax.lax.map(lambda row: draw(*row), (jax.random.split(key, len(counts)), totals, counts))


def sample_index(weights: Float[Array, " options"], uniform: Scalar) -> Index:
    """A categorical draw by inverse CDF, which is invariant to trailing zero ``weights``."""
    cumulative = jnp.cumsum(weights)
    # A parallel sum need not be monotonic in its last bit, so the weight itself is checked too.
    return ((cumulative > uniform * cumulative[-1]) & (weights > 0)).argmax().astype(jnp.int32)
