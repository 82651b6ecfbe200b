import subprocess
import sys

import jax
import jax.numpy as jnp

from preshape.runtime.threads import map_in_threads

FACTORIZATION_SCRIPT = """
import os

if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

import jax
import numpy as np

from preshape.inference.hierarchical.laplace import compute_covariance_root
from preshape.runtime.threads import map_in_threads
from preshape.models.distributions.gaussian import inverse_root


@jax.jit
def factorize(x):
    for _ in range(2):
        x = jax.vmap(lambda y: compute_covariance_root(np.eye(128), y @ y.T))(x)
        x = inverse_root(x @ x.mT + np.eye(128))
    return x


assert all(map_in_threads(lambda _: np.isfinite(factorize(np.ones((8, 128, 128)) / 128)).all(), range(200)))
"""


def test_factorizations_in_threads_do_not_deadlock():
    assert subprocess.run([sys.executable, "-c", FACTORIZATION_SCRIPT], timeout=120).returncode == 0


def test_threads_keep_the_order_and_the_callers_precision():
    for double, dtype in (True, "float64"), (False, "float32"):
        with jax.enable_x64(double):
            results = map_in_threads(lambda x: jnp.asarray(float(x)), range(5))
        assert [(float(x), x.dtype) for x in results] == [(x, dtype) for x in range(5)]
