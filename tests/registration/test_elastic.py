import jax
import numpy as np
import pytest
from shape_oracles import randomize_pose

from preshape.registration import elastic

pytestmark = pytest.mark.usefixtures("double_precision")

T, OVERSAMPLING = 48, 4


def evaluate_outline(t):
    """A curve without symmetries; ``t`` runs from 0 to 1."""
    angle = 2 * np.pi * t
    radius = 1 + 0.3 * np.cos(3 * angle) + 0.2 * np.sin(2 * angle + 1) + 0.1 * np.cos(5 * angle)
    return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])


def sample_by_arc_length(fractions, end):
    t = np.linspace(0, end, 5000)
    lengths = np.r_[0, np.linalg.norm(np.diff(evaluate_outline(t), axis=0), axis=1).cumsum()]
    return evaluate_outline(np.interp(fractions, lengths / lengths[-1], t))


def compute_error_in_spacings(points, expected):
    return np.linalg.norm(points - expected, axis=-1).mean() / np.linalg.norm(np.diff(expected, axis=0), axis=1).mean()


@pytest.mark.parametrize("start", [0.0, 0.37, 0.81])
def test_closed_match_recovers_warp_start_and_rotation(start):
    even = np.arange(T) / T
    expected = sample_by_arc_length((even + 0.05 * np.sin(2 * np.pi * even)) % 1, 1)
    curve = sample_by_arc_length((start + np.arange(T * OVERSAMPLING) / (T * OVERSAMPLING)) % 1, 1)
    template = randomize_pose(np.random.default_rng(0), np.stack([expected, expected]))[1]
    points, cost = map(np.asarray, jax.jit(elastic.match_closed)(template, curve))
    assert (
        min(compute_error_in_spacings(np.roll(curve, i, axis=0)[::OVERSAMPLING], expected) for i in range(len(curve)))
        > 1
    )
    assert compute_error_in_spacings(points[cost.argmin()], expected) < 0.25


def test_rigid_start_and_rotation_are_exact_for_a_copy():
    curve = sample_by_arc_length(np.arange(T * OVERSAMPLING) / (T * OVERSAMPLING), 1)
    rotation = np.array([[np.cos(2), np.sin(2)], [-np.sin(2), np.cos(2)]])
    template = np.roll(curve, -29, axis=0)[::OVERSAMPLING] @ rotation
    starts, rotations = jax.jit(elastic.find_rigid_starts, static_argnums=2)(template, curve, 2)
    assert starts[0] == 29
    np.testing.assert_allclose(rotations[0], rotation, atol=1e-12)


@pytest.mark.parametrize("dims", [2, 3])
def test_open_match_recovers_the_warp_and_keeps_the_ends(dims):
    even = np.linspace(0, 1, T)
    expected, curve = (
        np.pad(sample_by_arc_length(fractions, 0.7), ((0, 0), (0, dims - 2)))
        for fractions in (even + 0.08 * np.sin(np.pi * even), np.linspace(0, 1, OVERSAMPLING * (T - 1) + 1))
    )
    template = randomize_pose(np.random.default_rng(1), np.stack([expected, expected]))[1]
    points = np.asarray(jax.jit(elastic.match_open)(template, curve).points)
    np.testing.assert_allclose(points[[0, -1]], curve[[0, -1]], atol=1e-12)
    assert compute_error_in_spacings(curve[::OVERSAMPLING], expected) > 2
    assert compute_error_in_spacings(points, expected) < 0.25
