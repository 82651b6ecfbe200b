"""Classifying from three specimens a class, and clustering without labels, as Markdown tables.

    python benchmarks/accuracy.py DATA [SPLITS]

DATA holds outlines/NAME.csv for each name below. Every curve is first put in a random pose and direction, and a closed
one gets a random start. Each cell is a percentage, with its standard error over the splits. Sampling stops at 200
draws per chain, since prediction uses only posterior means.
"""

import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

import preshape as ps
from preshape.registration.curves import resample_by_arc_length

SETS = ["coca_leaves", "flavia_leaves", "kew_ovate_leaves", "mice_outlines", "herring_otoliths", "olive_stones_open"]
N_TRAIN, N_TEST, N_POINTS = 3, 12, 128


def read_in_random_pose(path, rng):
    data, closed = ps.read(path), not path.stem.endswith("open")

    def randomize_pose(points):
        z = np.roll(points @ [1, 1j], closed * rng.integers(len(points)))[:: rng.choice([-1, 1])]
        z = z * np.exp(rng.normal(0, 0.3) + 7j * rng.random())
        return np.c_[z.real, z.imag]

    return replace(data, points=[randomize_pose(x) for x in data.points], kind="closed" if closed else "open")


def compute_procrustes_features(data, train):
    """Evenly spaced points, in the start, direction and pose that best fit the training curves' mean."""
    closed = data.kind == "closed"
    z = np.array([resample_by_arc_length(x, N_POINTS - (not closed), closed)[:N_POINTS] @ [1, 1j] for x in data.points])
    z -= z.mean(axis=1, keepdims=True)
    z /= np.linalg.norm(z, axis=1, keepdims=True)
    starts = range(N_POINTS if closed else 1)
    options, mean = np.stack([np.roll(x, start, 1) for x in (z, z[:, ::-1]) for start in starts], axis=1), z[train[0]]
    for _ in range(5):
        best = options[np.arange(len(z)), np.abs(options @ mean.conj()).argmax(axis=1)]
        z = best * np.exp(-1j * np.angle(best @ mean.conj()))[:, None]
        mean = z[train].mean(axis=0)
    return np.hstack([z.real, z.imag])


def compute_accuracies(data, rng):
    labels = np.asarray(data.groups)
    members = [rng.permutation(np.flatnonzero(labels == group)) for group in np.unique(labels)]
    train, test = (np.concatenate([x[a:b] for x in members]) for a, b in ((0, N_TRAIN), (N_TRAIN, N_TRAIN + N_TEST)))
    features = compute_procrustes_features(data, train)
    standard = {"LDA": LinearDiscriminantAnalysis("lsqr", shrinkage=0.1), "Nearest neighbour": KNeighborsClassifier(1)}
    predictions = {name: x.fit(features[train], labels[train]).predict(features[test]) for name, x in standard.items()}
    predictions["preshape"] = (
        ps.HierarchicalShapeModel(max_draws=200, random_state=0, progress=False).fit(data[train]).predict(data[test])
    )
    return {name: np.mean(predicted == labels[test]) for name, predicted in predictions.items()}


if __name__ == "__main__":
    directory, n_splits = Path(sys.argv[1]) / "outlines", int(sys.argv[2]) if len(sys.argv) > 2 else 5
    rng = np.random.default_rng(0)
    warnings.simplefilter("ignore", ps.ConvergenceWarning)
    print("| Set | LDA | Nearest neighbour | preshape |\n|---|---|---|---|")
    for name in SETS:
        data = read_in_random_pose(directory / f"{name}.csv", rng)
        scores = 100 * pd.DataFrame([compute_accuracies(data, rng) for _ in range(n_splits)])
        cells = [f"{mean:.1f} ± {error:.1f}" for mean, error in zip(scores.mean(), scores.sem(), strict=True)]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    data = read_in_random_pose(directory / "flavia_leaves.csv", rng)
    clusters = ps.DPMixture(random_state=0).fit(data).labels_
    print(
        f"\nFlavia: {len(set(clusters))} clusters, adjusted Rand index {adjusted_rand_score(data.groups, clusters):.2f}"
    )
