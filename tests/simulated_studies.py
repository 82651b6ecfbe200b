"""Simulated landmark studies and phylogenies with known parameters."""

import numpy as np
import pandas as pd
from shape_oracles import randomize_pose

import preshape as ps

HEXAGON = np.array([[1.6, 0.0], [0.6, 0.8], [-0.5, 0.9], [-1.2, 0.1], [-0.7, -0.8], [0.2, -1.0]])
HEXAGON_SIZE = np.linalg.norm(HEXAGON - HEXAGON.mean(axis=0))
NOISE = 0.02
VARIANCE = 8 * (NOISE / HEXAGON_SIZE) ** 2
"""The Procrustes variance of `draw_noise`, in the eight dimensions of shape."""


def draw_noise(rng, count, shape=HEXAGON.shape):
    return NOISE * rng.normal(size=(count, *shape))


def build_study(rng, shapes, groups=None, tree=None, **columns):
    """``shapes`` in random poses."""
    names = [f"s{index}" for index in range(len(shapes))]
    return ps.Dataset(
        list(randomize_pose(rng, shapes)), names, groups, pd.DataFrame(columns), kind="landmarks", tree=tree
    )


def build_balanced_tree(depth, prefix="s"):
    """Newick text with unit branches and the tips ``prefix0``, ``prefix1``..., and the tips' covariance."""
    clades = [f"{prefix}{index}:1" for index in range(2**depth)]
    while len(clades) > 1:
        clades = [f"({first},{second}):1" for first, second in zip(clades[::2], clades[1::2], strict=True)]
    tips = np.arange(2**depth)
    return clades[0] + ";", sum(1.0 * (tips[:, None] >> level == tips >> level) for level in range(depth))


def draw_brownian_noise(rng, covariance):
    return np.tensordot(np.linalg.cholesky(covariance), draw_noise(rng, len(covariance)), 1)
