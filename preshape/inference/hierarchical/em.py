"""The Monte-Carlo EM driver: it runs the compiled steps over several chains, and applies the stopping rule."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree

from preshape.inference.gibbs import Block
from preshape.inference.hierarchical.context import Context, State
from preshape.inference.hierarchical.sharding import CompiledSteps
from preshape.inference.hierarchical.steps import SWEEPS_PER_STEP, Estimate, Priors, Sweeps
from preshape.runtime.devices import is_cpu_selected
from preshape.runtime.threads import map_in_threads

_INITIALIZATION_ROUNDS = 3
_INITIAL_DISPERSION = 0.7  # of the chains, in posterior standard deviations
_CONVERGENCE_WINDOW = 2
_CONVERGENCE_TOLERANCE = 0.01
_AVERAGED_STEPS = 6
_MIN_CURVATURE_WEIGHT = 0.15


class EMState(NamedTuple):
    """The state from which EM continues.

    Attributes:
        states: The chains' positions, with a leading chain axis.
        monitors: For each step and chain, the convergence monitors of `m_step.compute_statistics`.
        n_averaged: The number of steps that have been averaged since the monitors converged.
    """

    states: State
    context: Context
    estimate: Estimate
    monitors: Float[np.ndarray, "steps chains 2"]
    n_averaged: int = 0


def run_sweeps(
    steps: CompiledSteps, schedule: Block, key: PRNGKeyArray, states: State, context: Context, gain: float
) -> Sweeps:
    """`SWEEPS_PER_STEP` sweeps of every chain. Step sizes adapt with ``gain``; at zero the kernel is fixed."""

    def run_chains(chains: np.ndarray) -> PyTree:
        carry, results = steps.init_sweeps(key, states, context, chains), []
        for index in range(SWEEPS_PER_STEP):
            # One call per sweep bounds memory: while all cores are busy, XLA frees scratch buffers only on return.
            carry, result = jax.block_until_ready(steps.run_sweep(schedule, carry, context, index, gain))
            results.append(result)
        return carry.state._replace(cache=None), carry.adaptation, results

    # On one CPU device each pair of chains has a thread, because XLA leaves cores idle on arrays this small.
    n_chains = len(states.latents)
    batch_size = 2 - n_chains % 2 if steps.mesh is None and is_cpu_selected() else n_chains
    return _collect_sweeps(map_in_threads(run_chains, np.arange(n_chains).reshape(-1, batch_size)))


@jax.jit
def _collect_sweeps(batches: list[PyTree]) -> Sweeps:
    states, adaptation, results = jax.tree.map(lambda *parts: jnp.concatenate(parts), *batches)
    return Sweeps(states, adaptation, *jax.tree.map(lambda *parts: jnp.stack(parts, axis=1), *results))


def init(steps: CompiledSteps, key: PRNGKeyArray, states: State, context: Context, estimate: Estimate) -> EMState:
    """Disperse the chains about the specimens' conditional modes. ``context`` may hold placeholder metrics."""
    for index in range(1, _INITIALIZATION_ROUNDS + 1):
        context = replace(context, metrics=steps.refresh_metrics(context, states, 0, 1.0))
        states = steps.initialize_chains(key, states, context, _INITIAL_DISPERSION * (index == _INITIALIZATION_ROUNDS))
        jax.block_until_ready(states)  # each asynchronously dispatched iteration would retain its own mass matrices
    return EMState(states, context, estimate, np.empty((0, len(states.latents), 2)))


def has_converged(monitors: Float[np.ndarray, "steps chains 2"]) -> bool:
    """Whether every monitor's recent change is below the tolerance plus twice its standard error across chains."""
    window = _CONVERGENCE_WINDOW
    if len(monitors) <= 2 * window:
        return False
    change = monitors[-window:].mean(axis=0) - monitors[-2 * window : -window].mean(axis=0)
    error = change.std(axis=0, ddof=1) / np.sqrt(len(change))
    return bool(np.all(np.abs(change.mean(axis=0)) < _CONVERGENCE_TOLERANCE + 2 * error))


def iterate(
    steps: CompiledSteps, key: PRNGKeyArray, state: EMState, schedule: Block, priors: Priors, max_steps: int = 100
) -> Iterator[EMState]:
    """Yield EM steps until `has_converged` or ``max_steps``, and then several whose statistics are averaged."""
    while state.n_averaged < _AVERAGED_STEPS:
        states, context, estimate, history, n_averaged = state
        index = len(history)
        n_averaged += n_averaged > 0 or index >= max_steps or has_converged(history)
        weight = 1 / (1 + n_averaged)
        sweeps = run_sweeps(steps, schedule, jax.random.fold_in(key, index), states, context, weight)
        estimate, hierarchy, monitors, hmc = steps.update_estimate(sweeps, context, estimate, priors, weight)
        context = replace(context, hierarchy=hierarchy, hmc=hmc)
        chain, curvature_weight = index % len(states.latents), max(1 / (index + 2), _MIN_CURVATURE_WEIGHT)
        context = replace(context, metrics=steps.refresh_metrics(context, sweeps.states, chain, curvature_weight))
        state = EMState(sweeps.states, context, estimate, np.append(history, [monitors], axis=0), n_averaged)
        yield state
