"""A hierarchy small enough to check by brute force: two groups, a covariate, a missing landmark and padding."""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import null_space
from scipy.stats import special_ortho_group
from shape_oracles import to_preshape

from preshape.manifolds import Chart, rotations
from preshape.models.hierarchical.likelihoods import GaussianLandmarks
from preshape.models.hierarchical.model import POSE_SCALE, Frame, Hierarchy, Individuals, Parameters, Smoothness
from preshape.registration.base import Specimen

GROUPS = np.array([0, 0, 1, 1, 1])
PRESENT = np.array([True, True, True, True, False])
DESIGN = np.column_stack([np.eye(2)[GROUPS], [-0.5, 1.0, 0.3, 1.2, 2.0]])
EDGES = np.array([[0, 1], [1, 2], [2, 3], [3, 0]])


class Study(NamedTuple):
    chart: Chart
    parameters: Parameters
    effect_covariance: np.ndarray
    frame: Frame
    weights: np.ndarray
    beta: float
    noise: float

    @classmethod
    def build(cls, dims=2, beta=0.0, noise=0.4):
        rng = np.random.default_rng(0)
        pole = to_preshape(np.array([[1.2, 1, 1], [-1, 0.9, -1], [-1, -1, 1.1], [0.8, -1, -1]])[:, :dims])
        rotation_directions = (pole @ rotations.generators(dims)).reshape(-1, pole.size)
        basis = null_space(np.vstack([np.tile(np.eye(dims), 4), pole.ravel(), rotation_directions]))
        size = basis.shape[1]
        roots = np.eye(size) + 0.3 * rng.normal(size=(4, size, size))
        covariances = roots @ roots.mT * np.array([0.006, 0.012, 0.005, 0.003])[:, None, None] * (2 / dims) ** 3
        parameters = Parameters(0.05 * rng.normal(size=size), covariances[0], covariances[1:3])
        frame = Frame(1.1 * special_ortho_group.rvs(dims, size=5, random_state=rng), rng.normal(size=(5, dims)))
        weights = np.ones((5, 4))
        weights[1, 2] = 0
        return cls(Chart(pole, basis), parameters, covariances[3], frame, weights, beta, noise)

    @property
    def likelihood(self):
        return GaussianLandmarks(noise=self.noise)

    def build_hierarchy(self):
        def build():
            smoothness = Smoothness.from_edges(self.chart, EDGES, self.beta) if self.beta else None
            return Hierarchy.from_parameters(self.chart, self.parameters, self.effect_covariance[None], smoothness)

        return jax.device_get(jax.jit(build)())

    def build_individuals(self, points=None):
        observed = None if points is None else Specimen(points * self.weights[..., None], self.weights, 0 * points)
        return Individuals(observed, self.frame, GROUPS, DESIGN, PRESENT)

    # The methods below are an independent NumPy implementation of the model.

    def compute_row_moments(self):
        mean, population, _ = self.parameters
        return np.stack([mean, mean, 0 * mean]), np.stack([population, population, self.effect_covariance])

    def compute_shape_moments(self, coefficients):
        """The Gaussian times ``exp(-beta * sum of squared edges)``, by completing the square."""
        (pole, basis), precisions = self.chart, np.linalg.inv(self.parameters.group_covariances)[GROUPS]
        edge_differences = np.kron(np.eye(4)[EDGES[:, 0]] - np.eye(4)[EDGES[:, 1]], np.eye(pole.shape[1]))
        penalty = 2 * self.beta * basis.T @ edge_differences.T @ edge_differences
        covariances = np.linalg.inv(precisions + penalty @ basis)
        return matvec(covariances, matvec(precisions, DESIGN @ coefficients) - penalty @ pole.ravel()), covariances

    def apply_pose(self, shapes, poses):
        pole, basis = self.chart
        dims = pole.shape[1]
        rotation_parameters = poses[..., dims + 1 :]
        half, eye = np.tensordot(rotation_parameters, rotations.generators(dims), 1) / 2, np.eye(dims)
        matrix = np.linalg.solve(eye - half, eye + half) @ self.frame.matrix
        points = pole + (shapes @ basis.T).reshape(*shapes.shape[:-1], *pole.shape)
        shift = poses[..., :dims] + self.frame.shift
        return 2 * np.exp(poses[..., dims, None, None]) * points @ matrix + shift[..., None, :]

    def simulate(self, rng, count):
        """Coefficients, shapes, poses and points."""

        def sample(means, covariances):
            return means + matvec(np.linalg.cholesky(covariances), rng.normal(size=(count, *covariances.shape[:2])))

        coefficients = sample(*self.compute_row_moments())
        shapes = sample(*self.compute_shape_moments(coefficients))
        poses = POSE_SCALE * rng.normal(size=(count, 5, self.chart.pole.size - shapes.shape[-1]))
        return coefficients, shapes, poses, rng.normal(self.apply_pose(shapes, poses), self.noise)

    def whiten(self, coefficients, shapes, poses, points):
        """Numbers that are independent standard normals if the four follow the joint distribution."""

        def standardize(values, means, covariances):
            return matvec(np.linalg.inv(np.linalg.cholesky(covariances)), values - means)

        parts = [
            standardize(coefficients, *self.compute_row_moments()),
            standardize(shapes, *self.compute_shape_moments(coefficients))[:, PRESENT],
            poses[:, PRESENT] / POSE_SCALE,
            (points - self.apply_pose(shapes, poses))[:, PRESENT[:, None] & (self.weights > 0)] / self.noise,
        ]
        return np.hstack([part.reshape(len(part), -1) for part in parts])


def matvec(matrices, vectors):
    return (matrices @ vectors[..., None])[..., 0]
