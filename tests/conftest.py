import os

import jax
import pytest


def pytest_configure(config):
    # Compiling is most of the suite's time, so it optimises less, and workers and later runs share one cache.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    if hasattr(config, "cache"):
        jax.config.update("jax_compilation_cache_dir", str(config.cache.mkdir("jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture
def double_precision():
    with jax.enable_x64(True):
        yield
