"""Floating-point precision, as thread-local context managers that also work as decorators."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def use_highest_precision() -> Iterator[None]:
    """Compute float32 matrix products in full precision; GPUs and TPUs default to about three digits."""
    with jax.default_matmul_precision("highest"):
        yield


@contextmanager
def use_precision(dtype: str = "float64") -> Iterator[None]:
    """Make ``dtype`` JAX's default floating-point type, with full-precision matrix products."""
    with jax.enable_x64(dtype == "float64"), use_highest_precision():
        yield
