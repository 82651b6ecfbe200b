import numpy as np
import pytest
from numpy.testing import assert_array_equal

from preshape.estimators.hierarchical.draws import DrawBuffer
from preshape.inference.hierarchical.context import State
from preshape.inference.hierarchical.steps import SWEEPS_PER_STEP


@pytest.mark.parametrize("capacity", [9, 20, 1000])
def test_thinning_keeps_evenly_spaced_draws_and_counts_every_sweep(capacity):
    draws, n_sweeps = DrawBuffer(np.array([0, 2]), capacity, np.zeros((3, 2, 4, 2))), 37 * SWEEPS_PER_STEP
    for sweeps in np.arange(n_sweeps).reshape(-1, 1, SWEEPS_PER_STEP):
        numbered = sweeps[..., None, None] + np.zeros((2, 1, 4, 5))
        state = State(numbered[:, :, :1, :3], numbered + 1000 * np.arange(4)[:, None])
        draws.append(state, np.ones((4, 2, 4, 2)), {"mean_diverging": np.repeat(sweeps % 2 == 1, 2, axis=0)})
    expected = np.arange(0, n_sweeps, draws.thinning)
    assert min(capacity / 2, n_sweeps) <= len(expected) <= capacity
    assert_array_equal(draws["coefficients"][1, :, 0, 0], expected)
    assert_array_equal(draws["latents"][0, :, :, 0], expected[:, None] + [0, 2000])
    assert_array_equal(draws["mean_diverging"][0], expected % 2 == 1)
    assert (draws.n_sweeps, draws.n_divergences) == (n_sweeps, n_sweeps)
    assert_array_equal(draws.sums, 37)
