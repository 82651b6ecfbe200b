"""A thread pool for compiled functions, which release the global interpreter lock, and a limit on BLAS threads."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)  # finding the loaded libraries takes milliseconds


def limit_blas_threads() -> AbstractContextManager:
    """One BLAS thread: the matrices are small, and threads that spin between calls take cores from XLA."""
    return _get_controller().limit(limits=1, user_api="blas")


def map_in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """``map`` with one thread per core. The caller's precision and device, which are thread-local, are propagated."""
    settings = (jax.enable_x64, jax.default_matmul_precision, jax.default_device)
    is_x64, precision, device = (setting.value for setting in settings)

    def call(*items: Any) -> Any:
        with jax.enable_x64(is_x64), jax.default_matmul_precision(precision), jax.default_device(device):
            return function(*items)

    pool = ThreadPoolExecutor(os.process_cpu_count())
    try:
        return list(pool.map(call, *arguments))
    finally:
        pool.shutdown(cancel_futures=True)
