"""Speed, memory and results of the mixtures, as a Markdown table.

    python benchmarks/mixtures.py DATA [STUDY ...]

DATA holds landmarks/apes.csv, landmarks/gorillas.csv, spheres/volcanoes.csv and spheres/mcmurdo_palaeomag.csv. Each
study runs in a process of its own, so its time includes compiling unless it says "warm", and its memory is its own.
"""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from mixtures_numpy_slice import run_slice_chain
from scipy.stats import uniform_direction, vonmises_fisher
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import preshape as ps
from preshape.stats.diagnostics import compute_ess, compute_rhat


def measure_time(function):
    wall, cpu = time.perf_counter(), time.process_time()
    return function(), time.perf_counter() - wall, time.process_time() - cpu


def summarize_fit(model):
    clusters, kappa = (model.summary().loc[name] for name in ("n_clusters", "kappa"))
    return (
        f"{clusters['mean']:.1f} clusters (R-hat {clusters['r_hat']:.3f}, ESS {clusters['ess']:.0f}), "
        f"{model.n_clusters_} in `labels_`, kappa {kappa['mean']:.0f}"
    )


def benchmark_apes(data_directory):
    x, rng = np.array(ps.read(data_directory / "landmarks/apes.csv").points), np.random.default_rng(0)
    ps.DPMixture(n_draws=10, random_state=1).fit(x)
    model, wall, cpu = measure_time(lambda: ps.DPMixture(random_state=0).fit(x))
    default_rate = model.summary().loc["n_clusters", "ess"] / cpu
    yield (
        "Apes, default sampler, warm",
        wall,
        cpu,
        f"{summarize_fit(model)}; {default_rate:.0f} ESS per CPU second, {default_rate * cpu / wall:.0f} per second",
    )

    starts = [np.arange(len(x)) * (chain % 2) for chain in range(4)]
    with threadpool_limits(1):
        chains, wall, cpu = measure_time(
            lambda: np.array([run_slice_chain(x, start, 10_000, rng)[1000:] for start in starts])
        )
    pooled, per_chain = compute_ess(chains) / cpu, sum(compute_ess(chain[None]) for chain in chains) / cpu
    result = (
        f"chain means {chains.mean(axis=1).min():.1f} to {chains.mean(axis=1).max():.1f} "
        f"(R-hat {compute_rhat(chains):.2f}); "
        f"{pooled:.2f} ESS per CPU second, or {per_chain:.1f} summed over chains: "
        f"the default is {default_rate / pooled:.0f} or {default_rate / per_chain:.0f} times that per CPU second"
    )
    yield "Apes, NumPy slice sampler, 4 x 10,000 sweeps", wall, cpu, result


def benchmark_gorillas(data_directory):
    data = ps.read(data_directory / "landmarks/gorillas.csv")
    for seed, state in enumerate(["cold", "warm"]):
        result, wall, cpu = measure_time(partial(ps.bayes_factor, data, random_state=seed))
        yield f"Gorilla sexes, Bayes factor, {state}", wall, cpu, str(result)


def benchmark_directions(name, data_directory):
    data = ps.read(data_directory / f"spheres/{name}.csv")
    model, wall, cpu = measure_time(lambda: ps.DPMixture(random_state=0).fit(data))
    yield f"{name}, {len(data):,} directions", wall, cpu, summarize_fit(model)


def benchmark_simulation(kind, n, data_directory):
    rng = np.random.default_rng(0)
    truth = rng.integers(6, size=n)
    if kind == "directions":
        distributions = [vonmises_fisher(mean, 100) for mean in uniform_direction(3).rvs(6, random_state=rng)]
        x = np.array([distribution.rvs(n, random_state=rng) for distribution in distributions])[truth, np.arange(n)]
    else:
        angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
        means = np.c_[np.cos(angles), np.sin(angles)] + 0.05 * rng.normal(size=(6, 30, 2))
        x = means[truth] + 0.03 * rng.normal(size=(n, 30, 2))
    model, wall, cpu = measure_time(lambda: ps.DPMixture(random_state=0).fit(x))
    agreement = adjusted_rand_score(truth, model.labels_)
    yield f"{n:,} {kind} from 6 clusters", wall, cpu, f"{summarize_fit(model)}; adjusted Rand index {agreement:.2f}"


STUDIES = {
    "apes": [benchmark_apes],
    "gorillas": [benchmark_gorillas],
    "spheres": [partial(benchmark_directions, name) for name in ("volcanoes", "mcmurdo_palaeomag")],
    "directions": [partial(benchmark_simulation, "directions", n) for n in (5000, 10_000)],
    "shapes": [partial(benchmark_simulation, "shapes of 30 landmarks", n) for n in (2500, 5000)],
}


def print_results(study, data_directory):
    warnings.simplefilter("ignore", ps.ConvergenceWarning)  # the table has the diagnostics
    for name, wall, cpu, result in study(data_directory):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        print(f"| {name} | {wall:.1f} | {cpu:.1f} | {peak:.2f} | {result} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", help=f"some of: {', '.join(STUDIES)}")
    arguments = parser.parse_args()
    print("| Study | Wall s | CPU s | Peak GB | Result |\n|---|---|---|---|---|", flush=True)
    studies = [study for name in arguments.studies or STUDIES for study in STUDIES[name]]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        pool.map(partial(print_results, data_directory=arguments.data), studies, chunksize=1)
