"""Compilation of EM's steps for one device, or with the specimens sharded over devices and hosts.

Devices exchange only sums: the gradient in the coefficients, the sufficient statistics and the diagnostics.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from preshape.inference.gibbs import Block
from preshape.inference.hierarchical import steps
from preshape.inference.hierarchical.context import Context, HMCParameters, Metrics, State, VariantMetrics
from preshape.runtime.compilation import jit_large

AXIS = "specimens"


def _shard_axis(index: int) -> Any:
    return PartitionSpec(*[None] * index, AXIS)


_REPLICATED: Any = PartitionSpec()
_STATES, _DRAWS = (
    State(_REPLICATED, _shard_axis(axis), _REPLICATED, _REPLICATED, _shard_axis(axis)) for axis in (1, 2)
)
_ADAPTATION: Any = {"individual": _shard_axis(1), "mean": _REPLICATED, "shared": _REPLICATED}
_CARRY = steps.SweepCarry(_REPLICATED, _STATES, _ADAPTATION)
_SWEEPS = steps.Sweeps(_STATES, _ADAPTATION, _DRAWS, _REPLICATED)
_HMC = {
    "individual": HMCParameters(_shard_axis(0), _REPLICATED),
    "mean": _REPLICATED,
    "shared": _REPLICATED,
}


def _get_context_spec(is_variant: bool) -> Context:
    variant = VariantMetrics(_shard_axis(0), _REPLICATED, _REPLICATED) if is_variant else None
    metrics = Metrics(_shard_axis(0), _shard_axis(0), _REPLICATED, _REPLICATED, _shard_axis(0), _REPLICATED, variant)
    return Context(
        _REPLICATED, _REPLICATED, _shard_axis(0), metrics, _HMC, _REPLICATED, _REPLICATED, _shard_axis(0), AXIS
    )


class CompiledSteps(NamedTuple):
    """The functions of `steps`, compiled for ``mesh``, or for one device if it is None."""

    mesh: Mesh | None
    init_sweeps: Callable
    run_sweep: Callable
    update_estimate: Callable
    refresh_metrics: Callable
    initialize_chains: Callable
    reduce_draws: Callable


def create_mesh(devices: list) -> Mesh:
    """A one-dimensional mesh over which specimens are sharded."""
    return Mesh(np.array(devices), (AXIS,))


def distribute(mesh: Mesh, states: State, context: Context) -> tuple[State, Context]:
    """Shard the specimens, whose number is a multiple of the mesh's size. Every host passes the same values."""

    def put(spec: PartitionSpec, tree: PyTree) -> PyTree:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__), tree
        )

    return jax.tree.map(
        put, (_STATES, _get_context_spec(context.metrics.variant is not None)), (states, replace(context, axis=AXIS))
    )


@cache
def compile_steps(mesh: Mesh | None = None, is_variant: bool = False) -> CompiledSteps:
    """The steps for a context with or without `VariantMetrics`. Random numbers do not depend on ``mesh``."""
    context = _get_context_spec(is_variant)

    def shard(function: Callable, inputs: tuple, outputs: PyTree) -> Callable:
        if mesh is None:
            return function
        return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)

    def run_sweep(schedule: Block, *arguments: PyTree) -> PyTree:
        inputs, outputs = (_CARRY, context, _REPLICATED, _REPLICATED), (_CARRY, (_STATES, _REPLICATED))
        return shard(partial(steps.run_sweep, schedule), inputs, outputs)(*arguments)

    gathered = {} if mesh is None else {"out_shardings": NamedSharding(mesh, _REPLICATED)}
    return CompiledSteps(
        mesh,
        jit_large(shard(steps.init_sweeps, (_REPLICATED, _STATES, context, _REPLICATED), _CARRY)),
        jit_large(run_sweep, static_argnums=0),
        jit_large(shard(steps.update_estimate, (_SWEEPS, context, *[_REPLICATED] * 3), (*[_REPLICATED] * 3, _HMC))),
        jit_large(shard(steps.refresh_metrics, (context, _STATES, _REPLICATED, _REPLICATED), context.metrics)),
        jit_large(shard(steps.initialize_chains, (_REPLICATED, _STATES, context, _REPLICATED), _STATES)),
        jit_large(shard(steps.reduce_draws, (_DRAWS, context), (_DRAWS, _shard_axis(0))), **gathered),
    )
