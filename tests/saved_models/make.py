"""Writes small models and their predictions: ``python tests/saved_models/make.py tests/saved_models/format-N``.

Run it for each released format. Existing files are kept, so with ``PYTHONPATH`` set to a checkout of an old release it
adds new cases to that release's directory.
"""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import preshape as ps
from preshape.inference import Repeat, Schedule


def make_dataset(kind, seed):
    """Two groups of four specimens whose means differ by an anisotropic scaling."""
    rng, angle = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 40, endpoint=False)
    groups = np.repeat(["a", "b"], 4)
    if kind == "directions":
        points = [0, 0, 1] + 0.1 * rng.normal(size=(8, 3)) + [0.2, 0, 0] * (groups == "b")[:, None]
        return ps.Dataset(
            list(points[:, None] / np.linalg.norm(points, axis=1)[:, None, None]), list("abcdefgh"), groups
        )
    oval = np.c_[np.cos(angle) * (2 + 0.3 * np.cos(angle)), np.sin(angle)]
    u, v = (x.ravel() for x in np.mgrid[-1:1:8j, -1:1:8j])
    corners = np.arange(64).reshape(8, 8)[:-1, :-1].reshape(-1, 1)
    patch = np.c_[2 * u, v, 0.4 * u**2 + 0.2 * v**3]
    base = {"closed": oval, "open": oval[:17], "landmarks": oval[::8], "surface": patch, "cloud": patch}[kind]
    scales = (
        1
        + 0.05 * rng.normal(size=(8, 1, base.shape[1]))
        + 0.08 * (groups == "b")[:, None, None] * np.eye(base.shape[1])[0]
    )
    faces = (
        [np.vstack([corners + np.array([0, 1, 8]), corners + np.array([1, 9, 8])])] * 8 if kind == "surface" else None
    )
    return ps.Dataset(
        list(base * scales + 0.01 * rng.normal(size=(8, *base.shape))),
        list("abcdefgh"),
        groups,
        pd.DataFrame({"site": pd.Categorical(list("xyxyyxyx")), "age": [3.0, 1, 4, 1, 5, 9, 2, 6]}),
        faces=faces,
        kind=kind,
    )


class ScaledLandmarks(ps.models.GaussianLandmarks):
    """A user's subclass with inherited fields and one of its own."""

    weight: float = 1.0

    def log_prob(self, points, observed):
        return self.weight * super().log_prob(points, observed)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TaggedKernel(ps.models.VonMisesFisherKernel):
    tag: float = 0.0


class LabelledPrior(ps.models.CovariancePrior):
    """A user's subclass that is not itself a dataclass."""


def report_constant(key, state, context, value):
    """A user's Gibbs block with a keyword argument."""
    return state, {"constant": jnp.asarray(value)}


def build_hierarchy(**options):
    defaults = {"n_points": 16, "rank": 8, "n_chains": 2, "max_draws": 8, "upright": True, "random_state": 0}
    return ps.HierarchicalShapeModel(**(defaults | options))


PARTS = [ScaledLandmarks, TaggedKernel, LabelledPrior, report_constant]
MIXTURE_OPTIONS = {"n_chains": 2, "n_warmup": 20, "n_draws": 20, "random_state": 0}
MODELS = {
    **{kind: (build_hierarchy(), kind) for kind in ("closed", "open", "surface", "cloud")},
    "landmarks": (build_hierarchy(formula="log(size) + (1 | site)"), "landmarks"),
    "mixture": (ps.DPMixture(**MIXTURE_OPTIONS), "directions"),
    "classifier": (ps.DPClassifier(**MIXTURE_OPTIONS), "landmarks"),
    "outline_mixture": (ps.DPMixture(shape_model=build_hierarchy(), **MIXTURE_OPTIONS), "closed"),
    "hierarchy_with_parts": (
        build_hierarchy(
            n_points=None,
            rank=None,
            formula="site + center(age)",
            likelihood=ScaledLandmarks(noise=0.02, weight=0.5),
            prior=LabelledPrior(start_share=0.5),
            schedule=Schedule((Repeat(ps.inference.GEODESIC_SCHEDULE, 2), partial(report_constant, value=1.0))),
            max_em_steps=2,
            checkpoint=Path("fit.nc"),
            random_state=np.random.default_rng(0),
        ),
        "landmarks",
    ),
    "mixture_with_parts": (
        ps.DPMixture(
            kernel=TaggedKernel(np.array([0.0, 0.0, 1.0]), 2.0, tag=3.0),
            kappa_prior=ps.models.ConjugatePrior(1.0, 0.01),
            sampler=Schedule((ps.inference.reallocate, ps.inference.SplitMerge(2), ps.inference.UpdateKappa(1))),
            **(MIXTURE_OPTIONS | {"random_state": np.random.RandomState(0)}),
        ),
        "directions",
    ),
    "slice_classifier": (
        ps.DPClassifier(
            kernel="tangent", kappa_prior="weibull", sampler=ps.inference.SLICE_SCHEDULE, **MIXTURE_OPTIONS
        ),
        "directions",
    ),
}


def compute_predictions(model, name):
    new_data = make_dataset(MODELS[name][1], seed=1)
    return model.predict_proba(new_data) if hasattr(model, "predict_proba") else model.score_samples(new_data)


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    directory.mkdir(exist_ok=True)
    for name, (model, kind) in MODELS.items():
        if not (directory / f"{name}.nc").exists():
            model.fit(make_dataset(kind, seed=0)).save(directory / f"{name}.nc")
            np.savetxt(directory / f"{name}.txt", compute_predictions(model, name), fmt="%.6f")
