"""Do the hierarchical model's intervals cover, and do its tests keep their level? Prints a Markdown table.

    python benchmarks/calibration.py [FITS]

Landmarks are simulated with known group means and a known effect of age, and put in random poses. The groups differ
in age, so age confounds them. Errors are standard errors over simulated studies.

A simultaneous interval is the projection of an ellipse on one direction, so it covers more often than the ellipse does
when the change is real.
"""

import sys
import warnings
from dataclasses import replace
from functools import partial
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.infer import Predictive
from scipy.stats import kstest

import preshape as ps
from preshape.inference import gibbs
from preshape.inference.hierarchical import blocks, tuning
from preshape.inference.hierarchical.context import State
from preshape.manifolds import Chart, kendall
from preshape.models.hierarchical.likelihoods import GaussianLandmarks
from preshape.models.hierarchical.program import Model, Program
from preshape.registration.base import Specimen

N, LEVEL, SPREAD = 32, 0.9, 0.04
SMALL_MEAN = np.array([[1.6, 0.0], [0.6, 0.8], [-0.5, 0.9], [-1.2, 0.1], [-0.7, -0.8], [0.2, -1.0]])
LARGE_MEAN = 0.75 * np.random.default_rng(1).normal(size=(20, 2))  # more dimensions than specimens
GROUPS = np.repeat([0, 1], N // 2)


def sample_deviations(rng, count, base=SMALL_MEAN):
    """Deviations with unequal variances and correlations, outside the family of the covariance prior."""
    loadings = np.random.default_rng(0).normal(0, 0.7 / np.sqrt(base.size), (base.size, base.size))
    mixing = np.diag(np.linspace(0.5, 1.5, base.size)) + loadings
    return SPREAD * (rng.normal(size=(count, base.size)) @ mixing).reshape(count, *base.shape)


def build_dataset(rng, shapes, **covariates):
    z = (shapes @ [1, 1j] + rng.normal(size=(N, 1))) * np.exp(rng.normal(0, 0.2, (N, 1)) + 7j * rng.random((N, 1)))
    points = list(np.stack([z.real, z.imag], axis=-1))
    return ps.Dataset(points, [str(i) for i in range(N)], groups=GROUPS, covariates=pd.DataFrame(covariates))


def align_to_pole(model, shape):
    """The preshape, rotated to the model's pole."""
    z = shape @ [1, 1j] - (shape @ [1, 1j]).mean()
    z = z / np.linalg.norm(z) * np.exp(1j * np.angle(np.vdot(z, model.chart_.pole @ [1, 1j])))
    return np.stack([z.real, z.imag], axis=-1)


def compute_pointwise_coverage(draws, truth):
    lower, upper = np.quantile(draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=(0, 1))
    return np.mean((lower <= truth) & (truth <= upper))


def is_covered(result, truth):
    along = np.sum(truth * np.sqrt(len(truth)) * result.directions, axis=1)
    return np.all((result.lower <= along) & (along <= result.upper))


def measure_coverage(rng, base, size, missing):
    """One study, whose true difference and effect are ``size`` times the spread."""
    difference, effect = size * SPREAD * rng.normal(size=(2, *base.shape))
    age = rng.normal(size=N) + GROUPS
    age -= age.mean()
    shapes = base + GROUPS[:, None, None] * difference + age[:, None, None] * effect + sample_deviations(rng, N, base)
    data = build_dataset(rng, shapes, age=age)
    incomplete = np.flatnonzero(rng.random(N) < missing)
    absent = rng.integers(len(base), size=len(incomplete))
    for specimen, point in zip(incomplete, absent, strict=True):
        data.points[specimen][point] = np.nan
    model = ps.HierarchicalShapeModel("landmarks", formula="age", progress=False, random_state=rng).fit(data)

    posterior, align, middle = model.posterior_["posterior"], partial(align_to_pole, model), base + difference / 2
    difference, effect = align(base + difference) - align(base), (align(middle + effect) - align(middle - effect)) / 2
    result = {
        "Group difference, pointwise": compute_pointwise_coverage(np.diff(posterior["group_mean"], axis=2), difference),
        "Effect, pointwise": compute_pointwise_coverage(posterior["effect"], effect),
        "Group difference, simultaneous": is_covered(model.compare(0, 1, LEVEL), difference),
        "Effect, simultaneous": is_covered(model.effects(LEVEL)["age"], effect),
    }
    if len(incomplete):
        truth = np.array([align(shape) for shape in shapes])
        result["Missing landmark, pointwise"] = compute_pointwise_coverage(
            posterior["shape"].values[:, :, incomplete, absent], truth[incomplete, absent]
        )
    return result


def measure_rejections(rng):
    """One study of each design, with no difference between the groups."""
    age, plant = rng.normal(size=N) + GROUPS, np.arange(N) // 4
    confounded = build_dataset(
        rng, SMALL_MEAN + age[:, None, None] * sample_deviations(rng, 1) + sample_deviations(rng, N), age=age
    )
    nested = build_dataset(
        rng,
        SMALL_MEAN + sample_deviations(rng, N)[np.arange(N) // 2] + sample_deviations(rng, N),
        plant=np.arange(N) // 2,
    )
    crossed = build_dataset(
        rng, SMALL_MEAN + sample_deviations(rng, N)[plant % 4] + sample_deviations(rng, N), site=plant % 4
    )

    unequal = np.arange(N) < 8
    heteroscedastic = build_dataset(rng, SMALL_MEAN + (1 + unequal)[:, None, None] * sample_deviations(rng, N), age=age)
    replicated = build_dataset(
        rng,
        SMALL_MEAN + sample_deviations(rng, N)[np.arange(N) // 2] + 0.3 * sample_deviations(rng, N),
        pair=np.arange(N) // 2 % 8,
    )
    named = replace(replicated, names=[str(index // 2) for index in range(N)])
    locality = (rng.random(N) < 0.15 + 0.7 * GROUPS) + 2 * rng.integers(2, size=N)
    locality[[0, -1]] = 0  # a locality in both groups keeps the group difference identifiable
    coded = build_dataset(
        rng, SMALL_MEAN + sample_deviations(rng, 4)[locality] + sample_deviations(rng, N), locality=locality
    )

    def is_rejected(data, **options):
        return ps.permutation_test(data, n_permutations=199, random_state=rng, **options).p_value <= 0.05

    return {
        ("Confounder, adjusted", "5%"): is_rejected(confounded, formula="age"),
        ("Confounder, ignored", "none"): is_rejected(confounded),
        ("Nested, whole blocks permuted", "5%"): is_rejected(nested, blocks="plant"),
        ("Nested, ignored", "none"): is_rejected(nested),
        ("Crossed, permuted within blocks", "5%"): is_rejected(crossed, blocks="site"),
        ("8 at twice the spread of 24", "5%"): is_rejected(heteroscedastic, y=unequal),
        ("The same, with a covariate", "5%"): is_rejected(heteroscedastic, y=unequal, formula="age"),
        ("Replicates in crossed blocks", "5%"): is_rejected(replicated, blocks="pair"),
        ("Replicates that share a name", "5%"): is_rejected(named),
        ("Factor coded as integers", "5%"): is_rejected(coded, formula="locality"),
    }


@partial(jax.jit, static_argnums=1)
def sample_ranks(key, n_replicates):
    """Ranks of values drawn from the NumPyro program among the Gibbs sampler's draws, with the parameters fixed."""
    chart, groups = Chart.at(kendall.preshape(jnp.asarray(SMALL_MEAN[:4]))), jnp.array([0, 0, 1, 1])
    spread = 0.01 * (jnp.eye(4) + 0.5)
    parameters = ps.models.Parameters(jnp.zeros(4), spread, jnp.stack([spread, spread / 3]))
    hierarchy = ps.models.Hierarchy.from_parameters(chart, parameters, spread[None])
    likelihood, program = GaussianLandmarks(noise=0.2), Program.get_default(hierarchy)
    design = jnp.column_stack([jnp.eye(2)[groups], jnp.array([-1.0, 1.0, 0.5, -0.5])])
    frame = ps.models.Frame(jnp.tile(jnp.eye(2), (4, 1, 1)), jnp.zeros((4, 2)))
    unobserved = ps.models.Individuals(None, frame, groups, design, jnp.ones(4, bool))
    weights = jnp.ones((4, 4)).at[0, 0].set(0)

    def extract_monitors(state):
        (first, second, effect), latents = state.coefficients[:, 0], state.latents
        return jnp.stack([second - first, effect, latents[0, 0], latents[0, -1]])

    def run_replicate(key):
        truth_key, key = jax.random.split(key)
        truth = Predictive(ps.models.hierarchical_model, num_samples=1)(truth_key, hierarchy, likelihood, unobserved)
        truth = jax.tree.map(lambda x: x[0], truth)
        individuals = unobserved._replace(observed=Specimen(truth["points"], weights, 0 * truth["points"]))
        state = State(truth["coefficients"], jnp.hstack([truth["shape"], truth["pose"]]), program=program)
        start = jax.tree.map(jnp.zeros_like, state)
        context = tuning.init_context(Model(program, hierarchy, likelihood), individuals, start.latents)
        # The metric depends on the pose, so it is taken where a short run ends, as in a fit.
        for stage_key, n_draws in zip(jax.random.split(key), (40, 200), strict=True):
            context = replace(context, metrics=tuning.refresh_metrics(context, start))
            start = start._replace(cache=context.data_terms(start))
            start, draws, _ = gibbs.run_chain(
                blocks.DEFAULT_SCHEDULE, stage_key, start, context, n_draws, extract_monitors
            )
        return jnp.sum(draws[14::10] < extract_monitors(state), axis=0)

    return jax.vmap(run_replicate)(jax.random.split(key, n_replicates))


def print_row(check, target, values):
    values = 100 * np.asarray(values, float)
    error = values.std(ddof=1) / np.sqrt(len(values))
    print(f"| {check} | {target} | {values.mean():.1f}% ± {error:.1f} | {len(values)} |", flush=True)


if __name__ == "__main__":
    n_fits, rng = int(sys.argv[1]) if len(sys.argv) > 1 else 100, np.random.default_rng(0)
    warnings.simplefilter("ignore", ps.ConvergenceWarning)
    print("| Check | Target | Result | Studies |\n|---|---|---|---|")
    cases = {"no change": (0, 0), "true change, half incomplete": (1, 0.5)}
    for base, (case, options) in product((SMALL_MEAN, LARGE_MEAN), cases.items()):
        for check, values in pd.DataFrame([measure_coverage(rng, base, *options) for _ in range(n_fits)]).items():
            print_row(f"Coverage, {len(base)} landmarks, {case}: {check.lower()}", "85-95%", values)
    for (check, target), values in pd.DataFrame([measure_rejections(rng) for _ in range(10 * n_fits)]).items():
        print_row(f"False rejections: {check.lower()}", target, values)
    with jax.enable_x64(True):
        result = np.asarray(sample_ranks(jax.random.key(0), 10 * n_fits))
    for check, column in zip(("group difference", "effect", "incomplete shape", "rotation"), result.T, strict=True):
        p_value = kstest((column + rng.random(len(column))) / 20, "uniform").pvalue
        print(f"| Uniform ranks: {check} | p > 0.01 | p = {p_value:.2f} | {len(column)} |")
