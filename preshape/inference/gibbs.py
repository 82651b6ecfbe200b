"""Gibbs schedules: blocks that each leave the posterior invariant, run in sequence.

A block is ``block(key, state, context) -> (state, info)``. ``state`` holds what is sampled, ``context`` what is held
fixed (data, parameters, tuning), and ``info`` is a dict of diagnostics. Blocks are functions or frozen dataclasses, so
a schedule is hashable and can be a static argument of ``jax.jit``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, PyTree

Info = dict[str, Array]
Block = Callable[[PRNGKeyArray, Any, Any], tuple[Any, Info]]


def _reduce(values: Array) -> Array:
    """One diagnostic from its values along the first axis: any for a flag such as a divergence, else the mean."""
    return values.any(axis=0) if values.dtype == bool else values.mean(axis=0)


@dataclass(frozen=True)
class Schedule:
    """One sweep over ``blocks``; itself a block, so schedules nest."""

    blocks: tuple[Block, ...]

    def __call__(self, key: PRNGKeyArray, state: PyTree, context: PyTree) -> tuple[PyTree, Info]:
        values: dict[str, list[Array]] = {}
        for block_key, block in zip(jax.random.split(key, len(self.blocks)), self.blocks, strict=True):
            state, block_info = block(block_key, state, context)
            for name, value in block_info.items():
                values.setdefault(name, []).append(value)
        return state, {name: _reduce(jnp.stack(x)) if len(x) > 1 else x[0] for name, x in values.items()}


@dataclass(frozen=True)
class Repeat:
    """``block`` run ``n_repeats`` times and compiled once; its diagnostics are reduced over the repetitions."""

    block: Block
    n_repeats: int

    def __call__(self, key: PRNGKeyArray, state: PyTree, context: PyTree) -> tuple[PyTree, Info]:
        keys = jax.random.split(key, self.n_repeats)
        state, infos = jax.lax.scan(lambda state, key: self.block(key, state, context), state, keys)
        return state, jax.tree.map(_reduce, infos)


def run_chain(
    block: Block,
    key: PRNGKeyArray,
    state: PyTree,
    context: PyTree,
    n_draws: int,
    record: Callable[[PyTree], PyTree] = lambda state: state,
) -> tuple[PyTree, PyTree, Info]:
    """The last state, ``record(state)`` after each of ``n_draws`` sweeps, and each sweep's diagnostics."""

    def sweep(state: PyTree, key: PRNGKeyArray) -> tuple[PyTree, PyTree]:
        state, info = block(key, state, context)
        return state, (record(state), info)

    state, (draws, infos) = jax.lax.scan(sweep, state, jax.random.split(key, n_draws))
    return state, draws, infos
