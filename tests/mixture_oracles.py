"""Exact answers for small mixtures, from SciPy and brute force; nothing here uses preshape."""

from functools import cache
from itertools import combinations

import numpy as np
from scipy import integrate, linalg, special, stats


def to_preshapes(x):
    x = x - x.mean(axis=-2, keepdims=True)
    return x / np.linalg.norm(x, axis=(-2, -1), keepdims=True)


def to_helmert_coordinates(x):
    return (x[..., 0] + 1j * x[..., 1]) @ linalg.helmert(x.shape[-2]).T


def compute_log_complex_bingham_normalizer(matrix):
    """The divided difference of exp at the eigenvalues is the corner of a bidiagonal matrix's exponential."""
    values = np.linalg.eigvalsh(matrix)
    m, scale = len(values), 1 + np.ptp(values)
    # Squaring a matrix of positive entries cancels nothing; SciPy's own squaring loses digits at near ties.
    squaring_count = int(np.log2(scale)) + 3
    small = (np.diag(values - values[-1]) + scale * np.eye(m, k=1)) / 2**squaring_count
    root = np.eye(m)
    for order in range(m + 12, 0, -1):
        root = np.eye(m) + small @ root / order
    corner = np.linalg.matrix_power(root, 2**squaring_count)[0, -1]
    return (m - 1) * np.log(np.pi / scale) + values[-1] + np.log(corner)


def compute_watson_evidence(points, kappa, loc, concentration):
    z, mu = to_helmert_coordinates(points), to_helmert_coordinates(loc)
    mode = np.outer(mu, mu.conj())
    joint = compute_log_complex_bingham_normalizer(concentration * mode + kappa * z.T @ z.conj())
    return (
        joint
        - compute_log_complex_bingham_normalizer(concentration * mode)
        - len(z) * compute_log_complex_bingham_normalizer(kappa * mode)
    )


def compute_log_vmf_normalizer(d, kappa):
    order = (d - 1) / 2
    return (order + 1) * np.log(2 * np.pi) + np.log(special.ive(order, kappa)) + kappa - order * np.log(kappa)


def compute_vmf_evidence(points, kappa, loc, concentration):
    d, length = len(loc) - 1, np.linalg.norm(concentration * loc + kappa * points.sum(axis=0))
    joint, base, single = (compute_log_vmf_normalizer(d, value) for value in (length, concentration, kappa))
    return joint - base - len(points) * single


def compute_log_bingham_normalizer(eigenvalues):
    """By quadrature over the height on the 2-sphere; the integral over longitude is a Bessel function."""
    low, middle, high = np.sort(eigenvalues)

    def compute_integrand(sine):  # sine = sqrt(1 - height) keeps the nodes dense at the pole
        radius_squared = sine**2 * (2 - sine**2)
        return 2 * sine * np.exp(radius_squared * (middle - high)) * special.i0e(radius_squared * (middle - low) / 2)

    upper = min(1, 8 / np.sqrt(high - middle + 1e-300))
    return high + np.log(4 * np.pi * integrate.fixed_quad(compute_integrand, 0, upper, n=300)[0])


def compute_real_watson_evidence(points, kappa, loc, concentration):
    eigenvalues = np.linalg.eigvalsh(concentration * np.outer(loc, loc) + kappa * points.T @ points)
    joint, base, single = map(compute_log_bingham_normalizer, (eigenvalues, [0, 0, concentration], [0, 0, kappa]))
    return joint - base - len(points) * single


def compute_gaussian_evidence(points, kappa, variances):
    """Along each axis the points are jointly normal, with the atom as their shared part."""
    return sum(
        stats.multivariate_normal(cov=variance + np.eye(len(points)) / kappa).logpdf(column)
        for column, variance in zip(points.T, variances, strict=True)
        if variance > 0
    )


def compute_log_urn_probability(labels, n_classes, alpha=1.0):
    """The probability of drawing these labels in turn from a Polya urn."""
    return sum(
        np.log((alpha + np.sum(labels[:i] == label)) / (n_classes * alpha + i)) for i, label in enumerate(labels)
    )


def enumerate_partitions(items):
    if not items:
        yield ()
        return
    for size in range(len(items)):
        for others in combinations(items[1:], size):
            for rest in enumerate_partitions(tuple(item for item in items[1:] if item not in others)):
                yield ((items[0], *others), *rest)


class Enumeration:
    """The posterior over every partition and a grid of kappa, whose prior masses are ``exp(log_prior)``."""

    def __init__(self, points, evidence, kappas, log_prior=0.0, labels=None, precision=1.0):
        @cache
        def cluster(members):
            total = np.array([evidence(points[list(members)], kappa) for kappa in kappas])
            if labels is not None:
                total += compute_log_urn_probability(labels[list(members)], labels.max() + 1)
            return total + np.log(precision) + special.gammaln(len(members))

        n = len(points)
        partitions = list(enumerate_partitions(tuple(range(n))))
        log_joint = np.array([sum(map(cluster, partition)) + log_prior for partition in partitions])
        probabilities = special.softmax(log_joint)
        self.log_evidence = special.logsumexp(log_joint) + special.gammaln(precision) - special.gammaln(precision + n)
        self.mean_log_kappa = probabilities.sum(axis=0) @ np.log(kappas)
        self.mean_n_clusters = probabilities.sum(axis=1) @ [len(partition) for partition in partitions]
        self.co_clustering = np.zeros((n, n))
        for probability, partition in zip(probabilities.sum(axis=1), partitions, strict=True):
            for members in partition:
                self.co_clustering[np.ix_(members, members)] += probability


def compute_log10_bayes_factor(points, evidence, kappas, log_prior, labels):
    joint, blind = (Enumeration(points, evidence, kappas, log_prior, y).log_evidence for y in (labels, None))
    return (joint - blind - compute_log_urn_probability(labels, labels.max() + 1)) / np.log(10)


def build_sphere_grid(n):
    """Points that each stand for an equal area of the sphere, and that area."""
    height, longitude = 1 - (2 * np.arange(n) + 1) / n, np.pi * (3 - np.sqrt(5)) * np.arange(n)
    radius = np.sqrt(1 - height**2)
    return np.c_[radius * np.cos(longitude), radius * np.sin(longitude), height], 4 * np.pi / n


def build_triangle_grid(n):
    """The same for the shapes of triangles, which form a sphere of radius one half."""
    (x, y, height), area = build_sphere_grid(n)[0].T, np.pi / n
    z = np.c_[np.sqrt((1 + height) / 2), (x + 1j * y) / np.sqrt(2 * (1 + height))] @ linalg.helmert(3)
    return np.stack([z.real, z.imag], axis=-1), area
