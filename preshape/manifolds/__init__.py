"""Geometry: spheres, Kendall spaces, charts, Procrustes analysis and kernel norms."""

from preshape.manifolds import kendall, kernel_norm, procrustes, rotations, sphere
from preshape.manifolds.chart import Chart
from preshape.manifolds.topology import Loop, Mesh, Path, Scatter, Topology

__all__ = [
    "Chart", "Loop", "Mesh", "Path", "Scatter", "Topology",
    "kendall", "kernel_norm", "procrustes", "rotations", "sphere",
]  # fmt: skip
