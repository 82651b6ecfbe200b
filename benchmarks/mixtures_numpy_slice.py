"""The baseline: a plain vectorized NumPy slice sampler for the complex Watson mixture, with the default priors."""

import numpy as np
from scipy.linalg import helmert
from scipy.special import gammainc


def _sample_atoms(rng, matrices):
    """Complex Bingham draws by Kent's truncated exponentials; real skulls are concentrated, so few are rejected."""
    values, vectors = np.linalg.eigh(matrices)
    gaps = values[:, -1:] - values[:, :-1]
    shares = np.ones_like(gaps)
    while (rejected := shares.sum(axis=1) >= 1).any():
        shares[rejected] = rng.exponential(1 / gaps[rejected])
    shares = np.c_[shares, 1 - shares.sum(axis=1)]
    return np.einsum("hij,hj->hi", vectors, np.sqrt(shares) * np.exp(2j * np.pi * rng.random(shares.shape)))


def run_slice_chain(landmarks, clusters, n_sweeps, rng):
    """The number of clusters after each sweep, from the partition ``clusters``."""
    z = (landmarks[..., 0] + 1j * landmarks[..., 1]) @ helmert(landmarks.shape[1]).T
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    n, p = len(z), z.shape[1] - 1
    outer = z[:, :, None] * z[:, None].conj()
    values, vectors = np.linalg.eigh(outer.mean(axis=0))
    kappa = scale = p / (1 - values[-1])
    base = scale * np.outer(vectors[:, -1], vectors[:, -1].conj())
    n_clusters = np.empty(n_sweeps)
    for sweep in range(n_sweeps):
        counts = np.bincount(clusters)
        fractions = rng.beta(1 + counts, 1 + n - counts.cumsum())
        slices = None
        while slices is None or np.prod(1 - fractions) > slices.min():
            fractions = np.append(fractions, rng.beta(1, 1, size=2))
            weights = fractions * np.append(1, np.cumprod(1 - fractions)[:-1])
            slices = rng.random(n) * weights[clusters] if slices is None else slices
        members = clusters == np.arange(len(weights))[:, None]
        atoms = _sample_atoms(rng, base + kappa * (members @ outer.reshape(n, -1)).reshape(-1, p + 1, p + 1))
        squared_sines = 1 - np.abs(z @ atoms.conj().T) ** 2
        logits = np.where(weights > slices[:, None], -kappa * squared_sines, -np.inf)
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
        clusters = (probabilities > rng.random((n, 1)) * probabilities[:, -1:]).argmax(axis=1)
        proposed = rng.gamma(1 + n * p) / (0.1 / scale + squared_sines[np.arange(n), clusters].sum())
        if rng.random() < (gammainc(p, kappa) / gammainc(p, proposed)) ** n:
            kappa = proposed
        n_clusters[sweep] = np.count_nonzero(np.bincount(clusters))
    return n_clusters
