import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from preshape.manifolds import Loop, kernel_norm

pytestmark = pytest.mark.usefixtures("double_precision")

WIDTH = 0.4
MEASURES = {
    "point set": lambda centers, vectors: kernel_norm.point_set(centers, vectors[:, 0]),
    "current": kernel_norm.current,
    "varifold": kernel_norm.varifold,
}


def compute_double_sum(name, a, b):
    """``a`` and ``b`` are centers stacked on vectors."""
    kernel = jnp.exp(-jnp.sum((a[0][:, None] - b[0]) ** 2, axis=-1) / (2 * WIDTH**2))
    products = jnp.outer(a[1][:, 0], b[1][:, 0]) if name == "point set" else a[1] @ b[1].T
    if name == "varifold":
        products = products**2 / jnp.outer(jnp.linalg.norm(a[1], axis=1), jnp.linalg.norm(b[1], axis=1))
    return jnp.sum(kernel * products)


def compute_actual_and_expected(name, dims, single=False):
    """The squared distance and its gradient in both shapes: the library's, then autodiff of the double sum."""
    rng, factory = np.random.default_rng(0), MEASURES[name]

    def optimized(a, b):
        return kernel_norm.squared_distance(factory(*a), factory(*b), WIDTH, single)

    def naive(a, b):
        return compute_double_sum(name, a, a) - 2 * compute_double_sum(name, a, b) + compute_double_sum(name, b, b)

    def run(a, b):
        return [(f(a, b), jax.value_and_grad(f, (0, 1))(a, b)) for f in (optimized, naive)]

    results = jax.jit(run)(*(rng.normal(0, 0.6, (2, count, dims)) for count in (11, 17)))
    return [np.concatenate([np.ravel(x) for x in jax.tree.leaves(result)]) for result in results]


@pytest.mark.parametrize(("name", "dims"), [("point set", 2), ("current", 2), ("varifold", 3)])
def test_value_and_gradient_equal_the_double_sum(name, dims):
    assert_allclose(*compute_actual_and_expected(name, dims), atol=1e-12)


def test_result_is_independent_of_tile_size(monkeypatch):
    monkeypatch.setattr(kernel_norm, "_TILE_PAIRS", 50)
    assert_allclose(*compute_actual_and_expected("current", 3), atol=1e-12)


def test_single_precision_keeps_five_digits():
    optimized, naive = compute_actual_and_expected("current", 2, single=True)
    assert_allclose(optimized[:2], naive[:2], rtol=1e-6)
    assert 0 < np.abs(optimized[2:] - naive[2:]).max() < 1e-5 * np.abs(naive[2:]).max()


def test_padding_contributes_zero_with_a_finite_gradient():
    elements = np.random.default_rng(1).normal(size=(2, 6, 3))
    compiled = jax.jit(jax.value_and_grad(lambda x: kernel_norm.squared_norm(kernel_norm.varifold(*x), WIDTH)))
    value, gradient = compiled(np.pad(elements, ((0, 0), (0, 2), (0, 0))))
    assert_allclose(value, jax.jit(compute_double_sum, static_argnums=0)("varifold", elements, elements))
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(("name", "dims"), [("current", 2), ("varifold", 3)])
def test_gram_is_half_the_hessian_of_the_distance_at_zero(name, dims):
    rng = np.random.default_rng(2)
    elements, directions = rng.normal(0, 0.6, (2, 7, dims)), rng.normal(size=(4, 2, 7, dims))

    def perturb(coefficients):
        return elements + jnp.tensordot(coefficients, directions, 1)

    @jax.jit
    def run(zero):
        measure, jvp = jax.linearize(lambda coefficients: MEASURES[name](*perturb(coefficients)), zero)
        hessian = jax.hessian(
            lambda x: (
                compute_double_sum(name, perturb(x), perturb(x)) - 2 * compute_double_sum(name, perturb(x), elements)
            )
        )
        return kernel_norm.compute_gram_matrix(measure, jax.vmap(jvp)(jnp.eye(4)), WIDTH), hessian(zero) / 2

    assert_allclose(*run(np.zeros(4)), rtol=1e-9)


def test_currents_are_parametrization_invariant_and_penalize_normal_displacement():
    even = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    circle, uneven = (np.column_stack([np.cos(t), np.sin(t)]) for t in (even, even + 0.5 * np.sin(even)))

    @jax.jit
    def distance(a, b):
        return kernel_norm.squared_distance(*(Loop().measure(x, kernel_norm.current) for x in (a, b)), 0.1)

    # A normal displacement d costs sqrt(2 pi) / width times the integral of its square.
    cost = np.sqrt(2 * np.pi) / 0.1 * 2 * np.pi * 0.005**2
    assert_allclose(distance(circle, 1.005 * circle), cost, rtol=0.02)
    assert distance(circle, uneven) < 1e-3 * cost
