"""Speed and scale of the hierarchical model, as a Markdown table.

    python benchmarks/hierarchy.py DATA [STUDY ...]

DATA holds outlines/coca_leaves.csv and surfaces/molar_meshes. Each study runs in a separate process, which gives its
peak memory. The studies are nuts, kernel, command, molars, 100, 1000 and 10000.
"""

import argparse
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from unittest.mock import patch

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import MCMC, NUTS

import preshape as ps
from preshape.estimators.hierarchical import estimator
from preshape.manifolds import kernel_norm
from preshape.runtime.precision import use_precision
from preshape.stats.diagnostics import compute_ess

NUTS_WARMUP, NUTS_DRAWS = {"diagonal": 300, "dense": 3000}, 500


def time_call(function, *arguments):
    start = time.perf_counter()
    return jax.block_until_ready(function(*arguments)), time.perf_counter() - start


def sample_leaves(directory, seed, group_size=23):
    data, rng = ps.read(directory / "outlines/coca_leaves.csv"), np.random.default_rng(seed)
    members = [rng.permutation(np.flatnonzero(data.groups == group))[:group_size] for group in ("coca", "ipadu")]
    return data[np.concatenate(members)]


def fit_model(data, **options):
    return ps.HierarchicalShapeModel(random_state=0, progress=False, **options).fit(data)


def compute_low_ess(draws):
    """The bulk ESS that 95% of the coordinates exceed."""
    return np.percentile(compute_ess(np.asarray(draws)), 5)


class AutodiffCurrents(ps.models.Currents):
    """The same density as a NumPyro user would write it: double sums in float64, differentiated automatically."""

    def log_prob(self, points, observed):
        def compute_inner(a, b):
            squared = jnp.sum((a.centers[:, None] - b.centers) ** 2, axis=-1)
            return jnp.sum(jnp.exp(-squared / (2 * self.width**2)) * (a.features @ b.features.T))

        (data, data_norm), edges = observed, jnp.roll(points, -1, axis=0) - points
        model = kernel_norm.current(points + edges / 2, edges)
        distance = compute_inner(model, model) - 2 * compute_inner(model, data) + data_norm
        return -self._weight(len(points), data_norm) * distance


def measure_nuts_cost(program, problem, coefficients, index, start, metric):
    """Seconds per effective sample of one specimen, after warm-up, with a mass matrix of the kind ``metric``."""
    individual = jax.tree.map(lambda x: x[index], problem.individuals)
    kernel = NUTS(
        potential_fn=lambda x: -program.log_density(individual, coefficients, x), dense_mass=metric == "dense"
    )
    mcmc = MCMC(kernel, num_warmup=NUTS_WARMUP[metric], num_samples=1, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=start)

    def step(state, _):
        state = mcmc.sampler.sample(state, (), {})
        return state, state.z

    chain = jax.jit(lambda state: jax.lax.scan(step, state, length=NUTS_DRAWS)[1])
    draws, seconds = time_call(chain.lower(mcmc.last_state).compile(), mcmc.last_state)
    return seconds / compute_low_ess(problem.chart.shape(np.asarray(draws)[None, :, : coefficients.shape[1]]))


def compare_with_nuts(directory):
    """NUTS samples one specimen at a time, given the means and covariances, and is timed after its warm-up."""
    _, cold = time_call(fit_model, sample_leaves(directory, 0))
    with patch.object(estimator, "summarize_fit", wraps=estimator.summarize_fit) as spy:
        model, warm = time_call(fit_model, sample_leaves(directory, 1))
    _, problem, posterior, *_ = spy.call_args.args
    ess = min(compute_low_ess(model.posterior_["posterior"][name]) for name in ("shape", "group_mean"))
    result = f"46 leaves: {cold:.1f} s cold, {warm:.1f} s warm for ESS {ess:.0f}, or {ess / warm:.0f} ESS/s."
    likelihoods = {"automatic": AutodiffCurrents(**vars(problem.likelihood)), "custom": problem.likelihood}
    coefficients = posterior.draws["coefficients"].mean(axis=(0, 1), dtype=float)
    with use_precision():
        for metric, (name, likelihood) in product(NUTS_WARMUP, likelihoods.items()):
            program = posterior.model._replace(likelihood=likelihood)
            costs = [
                measure_nuts_cost(program, problem, coefficients, i, posterior.modes[i], metric) for i in (0, 15, 30)
            ]
            rate = 1 / (len(model.names_) * np.mean(costs))
            result += f" NUTS, {metric}, {name} gradient: {rate:.3f} ESS/s, a ratio of {ess / warm / rate:.0f}."
    return result


def measure_kernel_rate(_):
    rng = np.random.default_rng(0)
    a, b = (kernel_norm.current(*rng.normal(size=(2, 64, n, 2)).astype("float32")) for n in (64, 96))
    exponents = -rng.random((64, 96, 64), "float32")
    gradient = jax.vmap(jax.grad(lambda a, b: kernel_norm.inner(a, b, 0.12, single=True)))
    steps = {
        "kernel": (lambda a: jax.tree.map(lambda x, g: x + 1e-9 * g, a, gradient(a, b)), a),
        "exp": (lambda x: -jnp.exp(x), exponents),
    }
    rates = {}
    for name, (step, start) in steps.items():
        loop = jax.jit(lambda x, step=step: jax.lax.fori_loop(0, 200, lambda _, x: step(x), x))
        rates[name] = 200 * exponents.size / min(time_call(loop, start)[1] for _ in range(10)) / 1e9
    return "Value and gradient: {kernel:.1f} billion pairs/s, {:.0%} of a bare float32 `exp` ({exp:.1f})".format(
        rates["kernel"] / rates["exp"], **rates
    )


def time_command(directory):
    with tempfile.TemporaryDirectory() as temporary:
        ps.write(f"{temporary}/leaves.csv", sample_leaves(directory, 2))
        command = [Path(sys.executable).with_name("preshape"), "fit", "leaves.csv", "--out", "out", "--overwrite"]
        options = {"cwd": temporary, "env": os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{temporary}/cache"}}
        cold, cached = (
            time_call(lambda: subprocess.run(command, check=True, capture_output=True, **options))[1] for _ in range(2)
        )
    return f"`preshape fit` on 46 leaves (two fits, the test, figures and report): {cold:.0f} s, then {cached:.0f} s"


def describe_fit(model, seconds):
    figures = "R-hat {rhat:.3f}, ESS {ess:.0f} from {draws} draws per chain".format(**model.diagnostics_)
    return f"{seconds:.0f} s with compilation; {figures}"


def time_molars(directory):
    model, seconds = time_call(lambda: fit_model(ps.read(directory / "surfaces/molar_meshes"), n_points=500))
    return "24 meshes at 500 points: " + describe_fit(model, seconds)


def time_simulated_outlines(directory, n):
    """Outlines drawn from a fit to the leaves."""
    source = fit_model(sample_leaves(directory, 0), target_ess=20)
    outlines = np.concatenate([source.sample(n // 2, group, seed) for seed, group in enumerate(source.classes_)])
    data = ps.Dataset(list(outlines), list(map(str, range(n))), np.repeat(source.classes_, n // 2), kind="closed")
    return f"{n:,} outlines: " + describe_fit(*time_call(fit_model, data))


STUDIES = {"nuts": compare_with_nuts, "kernel": measure_kernel_rate, "command": time_command, "molars": time_molars}


def run_study(name, directory):
    result = time_simulated_outlines(directory, int(name)) if name.isdigit() else STUDIES[name](directory)
    peak = max(resource.getrusage(scope).ru_maxrss for scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"| {name} | {result} | {peak / 1e6:.1f} GB |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", default=[*STUDIES, "100", "1000", "10000"])
    arguments = parser.parse_args()
    print("| Study | Result | Peak memory |\n|---|---|---|", flush=True)
    for study in arguments.studies:
        process = multiprocessing.get_context("spawn").Process(target=run_study, args=(study, arguments.data.resolve()))
        process.start()
        process.join()
