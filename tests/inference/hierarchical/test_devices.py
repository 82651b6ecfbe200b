import runpy
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from saved_models.make import MODELS, make_dataset
from sklearn.base import clone

import preshape as ps
from preshape.estimators.hierarchical import building, initialization, prediction, sampling
from preshape.estimators.mixture import fitting
from preshape.inference import DEFAULT_SCHEDULE
from preshape.inference.hierarchical import em, sharding
from preshape.inference.hierarchical.context import Jumps
from preshape.manifolds import Chart, kendall, kernel_norm
from preshape.registration import curves, surfaces
from preshape.runtime.devices import is_cpu_selected, prefer_cpu

SCRIPT = Path(__file__).with_name("fit_on_devices.py")


@pytest.fixture(scope="module")
def single_device_result():
    with prefer_cpu():
        return runpy.run_path(str(SCRIPT))["fit"](1)


def run_processes(*commands):
    processes = [subprocess.Popen([sys.executable, SCRIPT, *map(str, command)]) for command in commands]
    try:
        assert [process.wait(timeout=400) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [np.load(command[0]) for command in commands]


@pytest.mark.slow
def test_two_devices_match_one(single_device_result, tmp_path):
    (result,) = run_processes([tmp_path / "out.npy", 2])
    assert np.allclose(result, single_device_result, atol=1e-5)


@pytest.mark.slow
def test_two_processes_match_one(single_device_result, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    for result in run_processes(*([tmp_path / f"{process}.npy", 1, port, process] for process in range(2))):
        assert np.allclose(result, single_device_result, atol=1e-5)


@pytest.mark.skipif(is_cpu_selected(), reason="needs an accelerator")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_accelerator_matches_cpu(dtype):
    mice = ps.read("examples/data/mice_outlines.csv")[::4]
    model = ps.HierarchicalShapeModel(n_points=32, dtype=dtype, random_state=0).fit(mice)
    with prefer_cpu():
        reference = ps.HierarchicalShapeModel(n_points=32, random_state=0).fit(mice)
    draws = reference.posterior_["posterior"]["group_mean"].to_numpy()
    posterior_spread = np.sqrt(draws.var(axis=(0, 1)).sum(axis=(1, 2)))
    distances = np.array([*map(ps.shape_distance, model.group_means_, reference.group_means_, strict=True)])
    assert np.all(distances < posterior_spread / 2)


@pytest.mark.filterwarnings("ignore::preshape.ConvergenceWarning")
def test_mixtures_run_on_cpu_beside_accelerator(monkeypatch):
    cpu_flags, sample = [], fitting.sample_mixture
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(
        fitting, "sample_mixture", lambda *a, **k: cpu_flags.append(is_cpu_selected()) or sample(*a, **k)
    )
    estimator, kind = MODELS["mixture"]
    clone(estimator).fit(make_dataset(kind, 0))
    assert cpu_flags and all(cpu_flags) and not is_cpu_selected()


def test_explicit_default_device_is_kept():
    with jax.default_device("gpu"), prefer_cpu():
        assert not is_cpu_selected()


@pytest.mark.parametrize("dims", [2, 3])
def test_geometry_and_gradients_use_highest_matmul_precision(dims):
    def geometry(x):
        mean = kendall.frechet_mean(kendall.preshape(x))
        chart = Chart(mean, np.eye(mean.size, kendall.dimension(*mean.shape), dtype=x.dtype))
        norm = kernel_norm.squared_distance(kernel_norm.current(*x[:2]), kernel_norm.current(*x[2:]), 1.0)
        return norm + chart.log_volume(chart.coordinates(x[0])) + kendall.project_horizontal(mean, x[1]).std()

    lowered = jax.jit(jax.value_and_grad(geometry)).lower(np.zeros((4, 5, dims), "float32")).as_text()
    products = [line for line in lowered.splitlines() if "dot_general" in line]
    assert products and [line for line in products if "HIGHEST" not in line] == []


class LoweringFinished(Exception):
    pass


def lower(function, *arguments, **options):
    module = jax.export.export(function, platforms=["cuda", "tpu"])(*arguments, **options).mlir_module()
    assert "lapack" not in module and "callback" not in module
    return module


@pytest.mark.parametrize("kind", ["closed", "open", "surface", "cloud", "landmarks"])
def test_every_compiled_step_lowers_for_cuda_and_tpu_in_float32(kind, monkeypatch):
    modules, initial_values = [], []

    def lower_first_call(owner, name):
        function = getattr(owner, name)

        def call(*arguments, **options):
            if getattr(owner, name) is call:
                monkeypatch.setattr(owner, name, function)
                modules.append(lower(function, *arguments, **options))
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    def lower_initial_values(*arguments):
        modules.append(lower(initialization.compute_initial_values, *arguments))
        initial_values.extend(initialization.compute_initial_values.eval_shape(*arguments))
        return initial_values

    def lower_sampler(model, individuals, coefficients, latents, n_chains):
        _, estimate, priors = initial_values
        states, context = initialization.build_chains.eval_shape(model, individuals, coefficients, latents, n_chains)
        context = replace(
            context, jumps=Jumps(*(np.zeros((8, 2, *x), "f") for x in (latents.shape[1:], coefficients.shape[1:], ())))
        )
        steps, key = sharding.compile_steps(), jax.random.key(0)
        carry = steps.init_sweeps.eval_shape(key, states, context, np.arange(4))
        result = steps.run_sweep.eval_shape(DEFAULT_SCHEDULE, carry, context, 0, 1.0)[1]
        sweeps = em._collect_sweeps.eval_shape([(states, carry.adaptation, [result])])
        modules.extend([
            lower(steps.init_sweeps, key, states, context, np.arange(4)),
            lower(steps.run_sweep, DEFAULT_SCHEDULE, carry, context, 0, 1.0),
            lower(steps.update_estimate, sweeps, context, estimate, priors, 1.0),
            lower(steps.refresh_metrics, context, states, 0, 1.0),
            lower(steps.initialize_chains, key, states, context, 1.0),
            lower(steps.reduce_draws, sweeps.draws, context),
            lower(prediction._estimate_evidence, (key, model, coefficients), (1, 1), (individuals, latents)),
        ])  # fmt: skip
        raise LoweringFinished

    for module in (curves, surfaces, building):
        for name, value in vars(module).items():
            if isinstance(value, jax.stages.Wrapped) and not isinstance(value, type):
                lower_first_call(module, name)
    monkeypatch.setattr(sampling, "compute_initial_values", lower_initial_values)
    monkeypatch.setattr(sampling, "build_chains", lower_sampler)
    with pytest.raises(LoweringFinished):
        ps.HierarchicalShapeModel(n_points=16, upright=kind != "closed", dtype="float32").fit(make_dataset(kind, 0))
    assert len(modules) >= 9 and not any("f64" in module for module in modules)
