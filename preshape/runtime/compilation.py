"""Compilation options."""

from collections.abc import Callable
from typing import Any

import jax


def jit_large(function: Callable, **options: Any) -> Any:
    """``jax.jit`` at XLA optimization level 2, which on CPUs halves the compile time of large functions."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 2}, **options)
