"""Simulation-based calibration of the mixture samplers, as a Markdown table.

    python benchmarks/mixtures_calibration.py [REPLICATES]

Data are drawn from the NumPyro program. If a sampler targets that program's posterior, the rank of the true value
among its draws is uniform, and so are the p-values below.
"""

import sys
from functools import partial

import jax
import numpy as np
from numpyro.infer import Predictive
from scipy.stats import kstest

from preshape import inference, models

N_POINTS, N_CLASSES = 16, 2
KITE = np.array([[1.0, 0.0], [0.0, 1.0], [-1.0, 0.0], [0.0, -1.0]]) / 2
POLE = np.array([0.0, 0.0, 1.0])
CASES = {
    "complex Watson": (models.WatsonKernel(KITE, 20.0), KITE, models.GammaPrior(4.0, 0.05)),
    "von Mises-Fisher": (models.VonMisesFisherKernel(POLE, 2.0), POLE, models.WeibullPrior(3.0, 15.0, 3.0)),
    "Gaussian": (models.GaussianKernel(np.array([4.0, 1.0])), np.zeros(2), models.SampleSizeGammaPrior(4.0, 0.5)),
}
SCHEDULES = {"split-merge": (inference.SPLIT_MERGE_SCHEDULE, 10), "slice": (inference.SLICE_SCHEDULE, 20)}


def compute_uniform_rank(truth, draws, rng):
    """The rank of ``truth`` on (0, 1), with ties broken at random."""
    return (np.sum(draws < truth) + rng.random() * (1 + np.sum(draws == truth))) / (len(draws) + 1)


def simulate_ranks(model, point, schedule, thin, n_replicates, rng):
    program = partial(models.dp_mixture, model, [point] * N_POINTS, n_classes=N_CLASSES, observed=False)
    truths = jax.device_get(jax.jit(Predictive(program, num_samples=n_replicates))(jax.random.key(rng.integers(2**31))))
    for index in range(n_replicates):
        kappa, clusters, points, labels = (truths[name][index] for name in ("kappa", "clusters", "points", "labels"))
        context = inference.build_mixture_context(model, points, labels, N_CLASSES)
        start_key, warmup_key, key = jax.random.split(jax.random.key(rng.integers(2**31)), 3)
        chain = inference.init_chain(start_key, context, N_POINTS if index % 2 else 1)
        chain = inference.warm_up(schedule, warmup_key, context, chain, 10 * thin)
        _, draws = inference.sample_mixture(schedule, key, context, chain, 10 * thin, thin)
        first_cluster_sizes = np.sum(draws.partitions == draws.partitions[:, :1], axis=1)
        yield (
            compute_uniform_rank(kappa, draws.kappas, rng),
            compute_uniform_rank(len(set(clusters)), draws.partitions.max(axis=1) + 1, rng),
            compute_uniform_rank(np.sum(clusters == clusters[0]), first_cluster_sizes, rng),
        )


if __name__ == "__main__":
    n_replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    rng = np.random.default_rng(0)
    print("| Kernel | Sampler | kappa | Clusters | First point's cluster size |\n|---|---|---|---|---|")
    with jax.enable_x64(True):
        for name, (kernel, point, prior) in CASES.items():
            for sampler, (schedule, thin) in SCHEDULES.items():
                actual = np.array(
                    list(simulate_ranks(models.MixtureModel(kernel, prior), point, schedule, thin, n_replicates, rng))
                )
                p_values = " | ".join(f"{kstest(column, 'uniform').pvalue:.2f}" for column in actual.T)
                print(f"| {name} | {sampler} | {p_values} |", flush=True)
