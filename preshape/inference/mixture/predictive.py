"""Predictive distributions given one posterior draw of a partition and kappa.

``assignments`` number the clusters from 0 without gaps, and ``n_slots`` exceeds their number.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from preshape.inference.mixture.state import ClusterTable, MixtureContext, build_table, sample_atoms, sample_index
from preshape.models.mixture.kernel import Scalar
from preshape.models.mixture.model import compute_label_probabilities, compute_stick_weights


def _compute_weights(table: ClusterTable, context: MixtureContext) -> Float[Array, " slots"]:
    """The probability that the next point joins each cluster; the first empty slot represents a new one."""
    is_new, precision = jnp.arange(len(table.counts)) == jnp.count_nonzero(table.counts), context.model.precision
    return jnp.where(is_new, precision, table.counts) / (context.n + precision)


@partial(jax.jit, static_argnames="n_slots")
def compute_log_joint_predictive(
    context: MixtureContext, assignments: Int[Array, " padded"], kappa: Scalar, points: Array, n_slots: int
) -> Float[Array, "points classes"]:
    """The log predictive density of each point with each label, with weights and atoms integrated out."""
    model, table = context.model, build_table(context, assignments, n_slots)
    label_probabilities = compute_label_probabilities(table.class_counts, model.alpha)
    log_weights = jnp.log(_compute_weights(table, context)[:, None] * label_probabilities)

    def add_cluster(slot: Array, log_density: Array) -> Array:
        log_likelihood = model.kernel.log_predictive(table.totals[slot], table.counts[slot], points, kappa)
        return jnp.logaddexp(log_density, log_likelihood[:, None] + log_weights[slot])

    initial = jnp.full((len(points), table.class_counts.shape[-1]), -jnp.inf)
    return jax.lax.fori_loop(0, jnp.count_nonzero(table.counts) + 1, add_cluster, initial)


@partial(jax.jit, static_argnames="n_slots")
def compute_log_leave_one_out(
    context: MixtureContext, assignments: Int[Array, " padded"], kappa: Scalar, n_slots: int
) -> Float[Array, " padded"]:
    """``log p(x_i, y_i | x_-i, y_-i, S_-i, kappa)``: the cluster of point ``i`` and all atoms are integrated out.

    The posterior mean of its reciprocal is ``1 / p(x_i, y_i | x_-i, y_-i)``, as importance-sampling LOO requires.
    """
    model, table = context.model, build_table(context, assignments, n_slots)
    kernel, counts, occupied_count = model.kernel, table.counts, jnp.count_nonzero(table.counts)

    def compute_label_terms(class_counts: Array) -> Array:
        return jnp.log((compute_label_probabilities(class_counts, model.alpha) * context.labels).sum(axis=-1))

    def add_other_cluster(slot: Array, total: Array) -> Array:
        terms = kernel.log_predictive(table.totals[slot], counts[slot], context.points, kappa)
        terms += jnp.log(jnp.where(slot < occupied_count, counts[slot], model.precision))
        terms += compute_label_terms(table.class_counts[slot])
        return jnp.where(assignments == slot, total, jnp.logaddexp(total, terms))

    def compute_evidence(index: Array) -> Scalar:
        """The log evidence of slot ``index - padded`` or, for a point's index, of its cluster without it."""
        is_point = index < len(assignments)
        slot = jnp.where(is_point, assignments[index], index - len(assignments))
        total = table.totals[slot] - is_point * kernel.statistic(context.points[index])
        return kernel.log_evidence(total, counts[slot] - is_point, kappa)

    # One loop serves both, so that log_evidence is compiled once.
    evidence = jax.lax.map(compute_evidence, jnp.arange(len(assignments) + n_slots))
    without, whole = jnp.split(evidence, [len(assignments)])
    remaining = table.class_counts[assignments] - context.labels
    own = jnp.log(remaining.sum(axis=-1)) + compute_label_terms(remaining) + whole[assignments] - without
    own = jnp.where(counts[assignments] > 1, own, -jnp.inf)
    return jax.lax.fori_loop(0, occupied_count + 1, add_other_cluster, own) - jnp.log(context.n - 1 + model.precision)


def sample_new_assignments(
    rng: np.random.Generator, partition: Int[np.ndarray, " n"], precision: float
) -> Int[np.ndarray, " n"]:
    """The clusters of ``n`` further points, by continuing the Polya urn from ``partition``."""
    clusters, n, cluster_count = partition.tolist(), len(partition), int(partition.max()) + 1
    for source in (rng.random(n) * (np.arange(n, 2 * n) + precision)).astype(int).tolist():
        is_new = source >= len(clusters)
        clusters.append(cluster_count if is_new else clusters[source])
        cluster_count += is_new
    return np.array(clusters[n:], np.int32)


# This runs a few dozen times per fit, so optimizing it would take far longer than running it.
@partial(jax.jit, static_argnames="n_slots", compiler_options={"xla_backend_optimization_level": 0})
def sample_dataset(
    key: PRNGKeyArray, context: MixtureContext, assignments: Array, kappa: Scalar, slots: Array, n_slots: int
) -> Float[Array, "padded ..."]:
    """A replicated dataset: one new point in each of ``slots``, around one posterior draw of the atoms."""
    (atom_key, point_key), table = jax.random.split(key), build_table(context, assignments, n_slots)
    atoms = sample_atoms(atom_key, context.model.kernel, table.totals, table.counts, kappa)
    return jnp.asarray(context.model.kernel.component(atoms[slots], kappa).sample(point_key))


@partial(jax.jit, static_argnames="n_slots")
def sample_log_density(
    key: PRNGKeyArray,
    context: MixtureContext,
    assignments: Int[Array, " padded"],
    kappa: Scalar,
    points: Array,
    n_slots: int,
) -> Float[Array, " points"]:
    """One posterior draw of the log density at ``points``; empty slots share the unoccupied clusters' mass."""
    mass_key, stick_key, atom_key = jax.random.split(key, 3)
    model, table = context.model, build_table(context, assignments, n_slots)
    is_empty = table.counts == 0
    log_gammas = jax.random.loggamma(mass_key, jnp.append(table.counts + is_empty, model.precision))
    log_masses = jax.nn.log_softmax(jnp.where(jnp.append(is_empty, False), -jnp.inf, log_gammas))
    fractions = -jnp.expm1(-jax.random.exponential(stick_key, (n_slots - 1,)) / model.precision)
    log_unoccupied = log_masses[-1] + jnp.log(compute_stick_weights(fractions * is_empty[:-1]))
    log_weights = jnp.where(is_empty, log_unoccupied, log_masses[:-1])
    atoms = sample_atoms(atom_key, model.kernel, table.totals, table.counts, kappa)
    log_likelihoods = jax.lax.map(lambda atom: model.kernel.component(atom, kappa).log_prob(points), atoms)
    return jax.nn.logsumexp(log_likelihoods + log_weights[:, None], axis=0)


@partial(jax.jit, static_argnames=("n_slots", "size"))
def sample_predictive(
    key: PRNGKeyArray,
    context: MixtureContext,
    assignments: Int[Array, " padded"],
    kappa: Scalar,
    n_slots: int,
    size: int,
) -> Array:
    """``size`` independent draws from the predictive density."""
    slot_key, atom_key, point_key = jax.random.split(key, 3)
    kernel, table = context.model.kernel, build_table(context, assignments, n_slots)
    slots = jax.vmap(sample_index, (None, 0))(_compute_weights(table, context), jax.random.uniform(slot_key, (size,)))
    atoms = sample_atoms(atom_key, kernel, table.totals[slots], table.counts[slots], kappa)
    return jnp.asarray(kernel.component(atoms, kappa).sample(point_key))
