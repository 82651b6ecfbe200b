"""Coordinates on shape space: the Procrustes tangent space at a pole, in an orthonormal basis."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from preshape.manifolds import kendall
from preshape.manifolds.kendall import Points
from preshape.runtime.precision import use_highest_precision


class Chart(NamedTuple):
    """The coordinates c represent the shape of ``pole + basis @ c``.

    With a full basis the chart covers all of shape space but a null set. A narrower basis spans a family of
    shapes, which keeps models of many points small. With NumPy fields and arguments, `vector`, `shape` and `project`
    stay in NumPy, and so take arrays of any size without compiling.
    """

    pole: Float[Array, "points dims"]
    basis: Float[Array, "coordinates tangent"]

    @classmethod
    def at(cls, pole: Float[Array, "points dims"]) -> Chart:
        """The full-rank chart at the ``(points, dims)`` preshape ``pole``."""
        return cls(pole, kendall.tangent_basis(pole))

    @use_highest_precision()
    def vector[T: (Array, np.ndarray)](self, coordinates: T) -> T:
        """The ``(..., points, dims)`` tangent vectors at ``(..., tangent)`` coordinates."""
        vectors: Any = coordinates.reshape(-1, self.basis.shape[1]) @ self.basis.T.astype(coordinates.dtype)
        return vectors.reshape(*coordinates.shape[:-1], *self.pole.shape)

    def shape[T: (Array, np.ndarray)](self, coordinates: T) -> T:
        """The ``(..., points, dims)`` preshapes at ``(..., tangent)`` coordinates, aligned to the pole."""
        points: Any = self.vector(coordinates)
        points += self.pole.astype(points.dtype)
        points /= (1 + (coordinates**2).sum(axis=-1)[..., None, None]) ** 0.5
        return points

    @use_highest_precision()
    def project[T: (Array, np.ndarray)](self, aligned: T) -> T:
        """The coordinates of centered configurations that are aligned to the pole; the inverse of `shape`."""
        vectors: Any = aligned.reshape(*aligned.shape[:-2], self.pole.size)
        return vectors @ self.basis / (vectors @ self.pole.ravel())[..., None]

    def coordinates(self, x: Points) -> Float[Array, "... tangent"]:
        """The ``(..., tangent)`` coordinates of ``(..., points, dims)`` configurations in any pose."""
        return self.project(kendall.align(kendall.center(x), self.pole))

    @use_highest_precision()
    def log_volume(self, coordinates: Float[Array, " tangent"]) -> Float[Array, ""]:
        """The log of the Riemannian volume of shape space per unit of coordinate volume, for a full basis.

        In 3D the map is not injective: where ``pole + basis @ c`` is not aligned to the pole, the result is -inf.
        """
        x = self.pole + self.vector(coordinates)
        at_point, at_pole = (kendall.flatten(kendall.compute_pose_directions(y)) for y in (x, self.pole))
        # The cosine between the chart and the horizontal space at x, from the two spaces' complements.
        _, overlap = jnp.linalg.slogdet(at_point @ at_pole.T)
        gram_log_dets = sum(jnp.linalg.slogdet(directions @ directions.T)[1] for directions in (at_point, at_pole))
        volume = overlap - gram_log_dets / 2 - len(coordinates) / 2 * jnp.log1p(coordinates @ coordinates)
        if x.shape[-1] == 2:
            return volume
        product = self.pole.T @ x
        hessian = jnp.trace(product) * jnp.eye(3, dtype=x.dtype) - product  # of the alignment error in the rotation
        return jnp.where(jnp.isfinite(jnp.linalg.cholesky(hessian)).all(), volume, -jnp.inf)
