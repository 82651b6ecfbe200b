"""The EM and sampling stages, with padding, progress bars and checkpoints."""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh
from jaxtyping import Float

from preshape.errors import InputError
from preshape.estimators.hierarchical.building import Problem
from preshape.estimators.hierarchical.draws import DrawBuffer
from preshape.estimators.hierarchical.initialization import build_chains, compute_initial_values
from preshape.inference.gibbs import Block
from preshape.inference.hierarchical import em, sharding
from preshape.inference.hierarchical.blocks import DEFAULT_SCHEDULE
from preshape.inference.hierarchical.steps import Priors
from preshape.inference.kendall_hmc import DenseMetric
from preshape.models.hierarchical.model import Individuals, Parameters, hierarchical_model
from preshape.models.hierarchical.program import Model, inspect_program
from preshape.runtime.batching import compute_padded_size, to_numpy
from preshape.runtime.progress import create_progress_bar
from preshape.serialization.checkpoint import Checkpoint

CHECKPOINT_SECONDS = 30
_MIN_COMPUTE_TO_WRITE_RATIO = 20  # bounds the share of a large fit's time that is spent writing checkpoints


class SamplerConfig(NamedTuple):
    """The options of `HierarchicalShapeModel` that control EM and sampling."""

    schedule: Block | None
    n_chains: int
    target_ess: float
    max_draws: int
    max_em_steps: int
    progress: bool | None
    devices: int | str


class Posterior(NamedTuple):
    """EM's estimates and the draws conditional on them, without padding.

    Attributes:
        coefficient_covariances: The approximate posterior covariance of each fixed row of coefficients.
        monitors: EM's convergence monitors.
        model: The program at EM's estimates, with its shared sites at their posterior means.
        individuals: The stored specimens, whose levels index the stored rows of coefficients.
        modes: A conditional mode of each stored specimen's latent vector.
        roots: A square root of the covariance of the Laplace approximation there.
    """

    parameters: Parameters
    model: Model
    priors: Priors
    coefficient_covariances: Float[np.ndarray, "rows tangent tangent"]
    monitors: Float[np.ndarray, "steps chains 2"]
    draws: DrawBuffer
    individuals: Individuals
    modes: Float[np.ndarray, "stored latent"]
    roots: Float[np.ndarray, "stored latent latent"]


def _select_stored(individuals: Individuals, indices: np.ndarray) -> tuple[np.ndarray, Individuals]:
    """The rows of coefficients on which the specimens at ``indices`` depend, and those specimens indexed into them."""
    stored = jax.tree.map(lambda x: x[indices], individuals)
    rows = np.arange(stored.design.shape[1])
    if stored.levels is None:
        return rows, stored
    levels, inverse = np.unique(stored.levels, return_inverse=True)
    return np.r_[rows, len(rows) + levels], stored._replace(levels=inverse)


@dataclass
class Sampler:
    """Runs `run_em` and then `sample`, from ``checkpoint`` if it holds an interrupted fit.

    Specimens are padded to one of a few sizes, so that similar studies share compiled code. Under the default
    schedule, a single group without covariates is padded to two, as a label-blind fit usually precedes such a fit.
    """

    config: SamplerConfig
    seed: int
    checkpoint: Checkpoint

    def __post_init__(self) -> None:
        self._mesh = self._select_mesh()
        self._schedule = self.config.schedule or DEFAULT_SCHEDULE
        self._saved: dict[str, Any] = self.checkpoint.read() or {}
        self.seed = self._saved.get("seed", self.seed)
        self._init_key, self._em_key, self._draw_key = jax.random.split(jax.random.key(self.seed), 3)
        self._next_write_time = time.monotonic() + CHECKPOINT_SECONDS

    def run_em(self, problem: Problem) -> tuple[em.EMState, Priors]:
        """EM's final state and its hyperparameters."""
        state, priors = self._init_em(problem)
        if "em" in self._saved:
            state = jax.tree.unflatten(jax.tree.structure(state), self._saved.pop("em"))
            state = state._replace(n_averaged=int(state.n_averaged))
        states = em.iterate(self._steps, self._em_key, state, self._schedule, priors, self.config.max_em_steps)
        with create_progress_bar("EM", show=self.config.progress) as bar:
            for state in states:
                self._write_checkpoint_if_due(state)
                bar.update()
        return state, priors

    def sample(self, problem: Problem, state: em.EMState, priors: Priors) -> Posterior:
        """Draw with fixed parameters until the diagnostics pass or ``max_draws`` is reached."""
        config, n_groups = self.config, len(problem.moments.counts)
        draws = DrawBuffer.allocate(len(problem.latents), problem.chart, config.n_chains, config.target_ess)
        draws = DrawBuffer(**self._saved["draws"]) if self._saved.get("draws") else draws
        rows, stored = _select_stored(problem.individuals, draws.stored_specimens)
        with create_progress_bar("Sampling", show=config.progress) as bar:
            while draws.n_sweeps == 0 or not draws.should_stop(problem.chart, config.target_ess, config.max_draws):
                key = jax.random.fold_in(self._draw_key, draws.n_sweeps)
                draws.update_jumps(stored)
                context = replace(state.context, jumps=draws.get_jumps(state.states.latents.shape[1]))
                sweeps = em.run_sweeps(self._steps, self._schedule, key, state.states, context, 0.0)
                latest, sums, info = to_numpy((*self._steps.reduce_draws(sweeps.draws, state.context), sweeps.info))
                draws.append(latest._replace(coefficients=latest.coefficients[:, :, rows]), sums, info)
                state = state._replace(states=sweeps.states)
                self._write_checkpoint_if_due(state, draws)
                bar.total = int(np.clip(draws.next_check, draws.n_sweeps, max(config.max_draws, draws.n_sweeps)))
                bar.update(draws.n_sweeps - bar.n)

        parameters, hierarchy = to_numpy((state.estimate.parameters, state.context.hierarchy))
        parameters = parameters._replace(group_covariances=parameters.group_covariances[:n_groups])
        hierarchy = hierarchy.select(rows, n_groups)
        shared = draws["shared"].mean(axis=(0, 1)) if "shared" in draws.blocks else None
        model = Model(state.context.program, hierarchy, problem.likelihood, shared)
        roots = np.asarray(state.context.metrics.marginal.root)[: problem.fixed_row_count]
        modes = self._steps.initialize_chains(self._init_key, state.states, state.context, 0.0).latents
        modes, latent_roots = process_allgather((modes, state.context.metrics.individuals.root), tiled=True)
        laplace = modes[0, draws.stored_specimens], latent_roots[draws.stored_specimens]
        return Posterior(parameters, model, to_numpy(priors), roots.mT @ roots, state.monitors, draws, stored, *laplace)

    def _init_em(self, problem: Problem) -> tuple[em.EMState, Priors]:
        mesh, count, is_variant = self._mesh, len(problem.latents), problem.function is not hierarchical_model
        self._steps = sharding.compile_steps(mesh, is_variant)
        n_devices = 1 if mesh is None else mesh.size
        slots = np.arange(compute_padded_size(-(-count // n_devices)) * n_devices)
        padded, latents = jax.tree.map(
            lambda x: x[np.minimum(slots, count - 1)], (problem.individuals, problem.latents)
        )
        padded = padded._replace(present=slots < count)
        moments = jax.tree.map(lambda x: x.astype(latents.dtype) if x.dtype.kind == "f" else x, problem.moments)
        if len(moments.coefficients) == 1 and self.config.schedule is None and not is_variant:
            padded, moments = padded._replace(design=np.pad(padded.design, ((0, 0), (0, 1)))), moments.add_empty_group()
        hierarchy, estimate, priors = compute_initial_values(
            problem.chart, problem.likelihood, moments, problem.smoothness, problem.tails, problem.prior
        )
        model = Model(
            inspect_program(problem.function, hierarchy, problem.likelihood, padded), hierarchy, problem.likelihood
        )
        states, context = build_chains(model, padded, moments.coefficients, latents, self.config.n_chains)
        # Metrics are most of a large fit's memory, so their placeholders share one array.
        context = replace(context, metrics=context.metrics._replace(individuals=DenseMetric(*[context.metrics[0]] * 2)))
        if mesh is not None:
            states, context = sharding.distribute(mesh, states, context)
        return em.init(self._steps, self._init_key, states, context, estimate), priors

    def _select_mesh(self) -> Mesh | None:
        available, devices = jax.devices(), self.config.devices
        count = len(available) if devices == "all" else devices
        if not isinstance(count, int) or not 1 <= count <= len(available):
            raise InputError(f'devices must be "all" or an integer from 1 to {len(available)}, not {devices!r}')
        return sharding.create_mesh(available[:count]) if count > 1 else None

    def _write_checkpoint_if_due(self, state: em.EMState, draws: DrawBuffer | None = None) -> None:
        if self.checkpoint.path is not None and (start_time := time.monotonic()) >= self._next_write_time:
            saved_draws = vars(draws) if draws else self._saved.get("draws")
            self.checkpoint.write({"seed": self.seed, "em": to_numpy(jax.tree.leaves(state)), "draws": saved_draws})
            delay = max(CHECKPOINT_SECONDS, _MIN_COMPUTE_TO_WRITE_RATIO * (time.monotonic() - start_time))
            self._next_write_time = time.monotonic() + delay
