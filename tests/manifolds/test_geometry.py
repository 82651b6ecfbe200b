from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from shape_oracles import align_to, compute_shape_cosine, differentiate_numerically, randomize_pose, to_preshape

import preshape as ps
from preshape.manifolds import Chart, kendall, rotations, sphere

pytestmark = pytest.mark.usefixtures("double_precision")

SPACES = {"sphere": (sphere, (4,)), "plane": (kendall, (5, 2)), "space": (kendall, (5, 3))}
SYMMETRIC = {dims: to_preshape(np.array(list(product([-1.0, 1.0], repeat=dims)))) for dims in (2, 3)}
SAMPLE_SIZE = 12


class Space:
    """Points about one center, with NumPy's versions of the operations."""

    def __init__(self, name):
        self.module, shape = SPACES[name]
        self.is_sphere, self.axes, self.rng = name == "sphere", tuple(range(-len(shape), 0)), np.random.default_rng(0)
        center = self.rng.normal(size=shape)
        self.a, self.b = self.project(center + 0.5 * self.rng.normal(size=(2, SAMPLE_SIZE, *shape)))

    def project(self, x):
        return x / np.linalg.norm(x, axis=-1, keepdims=True) if self.is_sphere else to_preshape(x)

    def inner(self, a, b):
        return np.sum(np.asarray(a) * np.asarray(b), axis=self.axes)

    def distance(self, a, b):
        return np.arccos(self.inner(a, b) if self.is_sphere else compute_shape_cosine(a, b))

    def align(self, x, target):
        return x if self.is_sphere else align_to(x, target)

    def sample_tangents(self, x):
        project = sphere.project_tangent if self.is_sphere else kendall.project_horizontal
        return np.asarray(jax.jit(project)(x, self.rng.normal(size=x.shape)))

    def assert_tangent(self, x, vector, atol=1e-12):
        vector = np.asarray(vector)
        assert_allclose(self.inner(x, vector), 0, atol=atol)
        if not self.is_sphere:
            assert_allclose(vector.sum(axis=-2), 0, atol=atol)
            assert_allclose(x.mT @ vector, vector.mT @ x, atol=atol)


@pytest.fixture(params=SPACES)
def space(request):
    return Space(request.param)


def test_distance_equals_its_closed_form(space):
    assert_allclose(jax.jit(space.module.distance)(space.a, space.b), space.distance(space.a, space.b), atol=1e-12)


def test_exp_inverts_log(space):
    vector = jax.jit(space.module.log)(space.a, space.b)
    space.assert_tangent(space.a, vector)
    assert_allclose(np.sqrt(space.inner(vector, vector)), space.distance(space.a, space.b), atol=1e-12)
    assert_allclose(jax.jit(space.module.exp)(space.a, vector), space.align(space.b, space.a), atol=1e-12)


@pytest.mark.parametrize("length", [0, 1e-9, 0.99e-3, 1.01e-3, 0.2])
def test_log_inverts_exp_and_short_distances_are_accurate(space, length):
    vector = length * space.project(space.sample_tangents(space.a))
    end = np.asarray(jax.jit(space.module.exp)(space.a, vector))
    assert_allclose(jax.jit(space.module.log)(space.a, end), vector, atol=1e-14)
    assert_allclose(jax.jit(space.module.distance)(space.a, end), length, atol=1e-14)


def test_transport_is_an_isometry_that_preserves_the_geodesic_velocity(space):
    log, transport, a, b = jax.jit(space.module.log), jax.jit(space.module.transport), space.a, space.b
    first, second = space.sample_tangents(a), space.sample_tangents(a)
    transported = [transport(a, b, vector) for vector in (first, second)]
    space.assert_tangent(b, transported[0], atol=1e-6)
    assert_allclose(space.inner(*transported), space.inner(first, second), atol=1e-6)
    assert_allclose(transport(a, b, np.asarray(log(a, b))), -log(b, a), atol=1e-6)


def test_planar_transport_equals_the_complex_closed_form():
    space = Space("plane")
    target, vector = align_to(space.b, space.a), space.sample_tangents(space.a)
    z, w, v = (x @ [1, 1j] for x in (space.a, target, vector))
    expected = v - (np.vecdot(w, v) / (1 + np.vecdot(z, w)))[:, None] * (z + w)
    assert_allclose(np.asarray(jax.jit(kendall.transport)(space.a, target, vector)) @ [1, 1j], expected, atol=1e-8)


@pytest.mark.parametrize("name", ["frechet_mean", "extrinsic_mean"])
def test_means_minimize_their_losses(space, name):
    def loss(mean):
        angles = space.distance(space.project(mean), space.a)
        chordal = -np.cos(angles) if space.is_sphere else np.sin(angles) ** 2
        return np.sum(angles**2 if name == "frechet_mean" else chordal)

    mean = np.asarray(jax.jit(getattr(space.module, name))(space.a))
    assert_allclose(space.project(mean), mean, atol=1e-12)
    for direction in space.rng.normal(size=(5, *mean.shape)):
        assert abs(differentiate_numerically(loss, mean, direction)) < 1e-6
        assert loss(mean + 0.01 * direction) > loss(mean)


def test_gradients_equal_finite_differences(space):
    module, weights = space.module, space.rng.normal(size=space.a.shape)
    project = sphere.project if space.is_sphere else kendall.preshape

    def objective(x):
        x = project(x)
        moved = module.exp(x, module.log(x, space.b) / 3) + module.extrinsic_mean(x)
        return module.distance(x, space.b).sum() + jnp.sum(weights * moved)

    compiled, direction = jax.jit(jax.value_and_grad(objective)), space.rng.normal(size=space.a.shape)
    expected = differentiate_numerically(lambda x: float(compiled(x)[0]), space.a, direction)
    assert_allclose(np.vdot(compiled(space.a)[1], direction), expected, rtol=1e-6)


@pytest.mark.parametrize("dims", [2, 3])
def test_gradients_at_a_square_or_cube_that_coincides_with_its_target(dims):
    shape = SYMMETRIC[dims]
    weights, direction = np.random.default_rng(0).normal(size=(2, *shape.shape))

    def objective(x):
        x = kendall.preshape(x)
        moved = kendall.exp(shape, kendall.log(shape, x)) + kendall.align(shape, x)
        return jnp.sum(weights * moved) + kendall.distance(x, shape) ** 2

    compiled = jax.jit(jax.value_and_grad(objective))
    expected = differentiate_numerically(lambda x: float(compiled(x)[0]), shape, direction, step=1e-6)
    assert_allclose(np.vdot(compiled(shape)[1], direction), expected, rtol=1e-6)


@pytest.mark.parametrize("dims", [2, 3])
def test_distance_is_invariant_to_pose_and_optionally_to_reflection(dims):
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=(2, 6, dims))
    moved, mirrored = randomize_pose(rng, np.stack([a, b])), a * np.r_[-1, np.ones(dims - 1)]
    assert_allclose(
        ps.shape_distance(1e-6 * moved[0], 1e6 * moved[1]), np.arccos(compute_shape_cosine(a, b)), atol=1e-12
    )
    assert_allclose(ps.shape_distance(a, mirrored), np.arccos(compute_shape_cosine(a, mirrored)), atol=1e-12)
    assert ps.shape_distance(a, mirrored) > 0.3
    assert ps.shape_distance(a, mirrored, reflect=True) < 1e-12


@pytest.mark.parametrize(("dims", "n"), [(2, 4), (2, 9), (3, 9)])
def test_procrustes_aligns_each_specimen_to_the_mean(dims, n):
    rng = np.random.default_rng(2)
    shapes = randomize_pose(rng, rng.normal(size=(6, dims)) + 0.2 * rng.normal(size=(n, 6, dims)))
    shapes[-1, :, 0] *= -1
    mean, aligned, distances = ps.procrustes(shapes)
    assert_allclose(aligned, align_to(to_preshape(shapes), mean), atol=1e-10)
    assert_allclose(distances, np.arccos(compute_shape_cosine(shapes, mean)), atol=1e-10)
    leading = np.linalg.svd(aligned.reshape(n, -1))[2][0]
    assert_allclose(abs(leading @ mean.ravel()), 1, atol=1e-12)


def test_procrustes_with_reflect_mirrors_specimens():
    shape = np.random.default_rng(3).normal(size=(6, 2))
    assert ps.procrustes([shape, shape * [-1, 1], shape], reflect=True).distances.max() < 1e-10


@pytest.mark.parametrize("dims", [2, 3])
def test_cayley_map_gives_rotations_by_the_stated_angle(dims):
    coefficients = np.random.default_rng(0).normal(size=dims * (dims - 1) // 2)
    matrix = np.asarray(jax.jit(rotations.apply_cayley_map, static_argnums=1)(coefficients, dims))
    assert_allclose(matrix @ matrix.T, np.eye(dims), atol=1e-14)
    assert_allclose(np.trace(matrix), dims - 2 + 2 * np.cos(2 * np.arctan(np.linalg.norm(coefficients) / 2)))


@pytest.mark.parametrize("dims", [2, 3])
def test_chart_is_invertible_and_its_volume_equals_the_numerical_jacobian(dims):
    rng = np.random.default_rng(4)
    chart = jax.tree.map(np.asarray, jax.jit(Chart.at)(to_preshape(rng.normal(size=(6, dims)))))
    size = kendall.dimension(6, dims)
    assert_allclose(chart.basis.T @ chart.basis, np.eye(size), atol=1e-14)

    def shape(coordinates):
        return to_preshape(chart.pole + (chart.basis @ coordinates).reshape(6, dims))

    for coordinates in 0.15 * rng.normal(size=(3, size)):
        x = shape(coordinates)
        assert_allclose(jax.jit(Chart.shape)(chart, coordinates), x, atol=1e-14)
        assert_allclose(
            jax.jit(Chart.coordinates)(chart, randomize_pose(rng, np.stack([x, x]))[0]), coordinates, atol=1e-12
        )
        jacobian = np.array(
            [differentiate_numerically(shape, coordinates, direction).ravel() for direction in np.eye(size)]
        )
        vertical = np.array([(x @ (m - m.T)).ravel() for m in rng.normal(size=(dims * (dims - 1) // 2, dims, dims))])
        expected = np.log(np.linalg.svd(jacobian @ null_space(vertical), compute_uv=False)).sum()
        assert_allclose(jax.jit(Chart.log_volume)(chart, coordinates), expected, atol=1e-7)


def test_chart_volume_is_zero_outside_the_injective_domain():
    rng = np.random.default_rng(5)
    chart = jax.tree.map(np.asarray, jax.jit(Chart.at)(to_preshape(rng.normal(size=(6, 3)))))
    coordinates = rng.normal(size=(40, 11))
    x = chart.pole + (coordinates @ chart.basis.T).reshape(-1, 6, 3)
    nearest = np.abs(align_to(x, chart.pole) - x).max(axis=(1, 2)) < 1e-9
    assert 0 < nearest.sum() < len(x)
    assert [np.isfinite(jax.jit(Chart.log_volume)(chart, c)) for c in coordinates] == nearest.tolist()
