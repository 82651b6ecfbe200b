"""Reference implementations of shape geometry, in NumPy and SciPy."""

import numpy as np
from scipy.stats import special_ortho_group


def to_preshape(x):
    x = x - x.mean(axis=-2, keepdims=True)
    return x / np.linalg.norm(x, axis=(-2, -1), keepdims=True)


def align_to(x, target):
    """Kabsch's alignment of centered configurations."""
    left, _, right = np.linalg.svd(x.mT @ target)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return x @ left @ right


def compute_shape_cosine(a, b):
    """The cosine of the shape distance: the sum of the singular values, the last one signed."""
    product = to_preshape(a).mT @ to_preshape(b)
    values = np.linalg.svd(product, compute_uv=False)
    return values[..., :-1].sum(axis=-1) + np.sign(np.linalg.det(product)) * values[..., -1]


def randomize_pose(rng, shapes):
    """Each of ``(n, points, dims)`` at a random position, size and rotation."""
    n, _, dims = shapes.shape
    rotations = special_ortho_group.rvs(dims, size=n, random_state=rng)
    return shapes @ rotations * np.exp(rng.normal(0, 0.3, (n, 1, 1))) + rng.normal(size=(n, 1, dims))


def differentiate_numerically(function, x, direction, step=1e-5):
    return (function(x + step * direction) - function(x - step * direction)) / (2 * step)


def compute_z_scores(values, expected=0.0):
    """How many standard errors the mean of independent rows lies from ``expected``."""
    return (values.mean(axis=0) - expected) / values.std(axis=0, ddof=1) * np.sqrt(len(values))
