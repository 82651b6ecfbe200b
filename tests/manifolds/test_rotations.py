import jax
import numpy as np
import pytest
from scipy.stats import special_ortho_group

from preshape.manifolds import rotations

SPECTRA = [
    (3, 2, 1),
    (3, 2, -1),
    (1, 1, 1),
    (1, 1, -1),
    (2, 1, -1),
    (1, 1, -0.999),
    (1, 1, 0),
    (1, 1e-3, 1e-4),
    (1, 0, 0),
    (0, 0, 0),
    (3e-20, 2e-20, 1e-20),
    (3e20, 2e20, -1e20),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("values", SPECTRA)
def test_projection_is_a_proper_and_optimal_rotation(values, dtype):
    left, right = special_ortho_group.rvs(3, 400, random_state=0).reshape(2, 200, 3, 3)
    left[:4], right[:4] = np.eye(3), [np.diag(x) for x in ([1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1])]
    matrices, tolerance = left * values @ right, 30 * np.finfo(dtype).eps
    with jax.enable_x64(dtype == "float64"):
        actual = np.asarray(jax.jit(rotations.project)(matrices.astype(dtype)))
    assert actual.dtype == dtype
    assert np.abs(actual @ actual.mT - np.eye(3)).max() < tolerance and np.all(np.linalg.det(actual) > 0)
    np.testing.assert_allclose(np.sum(actual * matrices, axis=(1, 2)), sum(values), rtol=tolerance)
    if gap := values[1] + values[2]:
        assert np.abs(actual - left @ right).max() < tolerance * values[0] / gap
