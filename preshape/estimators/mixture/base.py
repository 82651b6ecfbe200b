"""The parameters that `DPMixture` and `DPClassifier` share."""

from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from preshape.estimators.saving import Saveable
from preshape.registration.handedness import Reflect
from preshape.runtime.seeds import RandomState


@dataclass(kw_only=True, repr=False, eq=False)
class MixtureEstimator(Saveable, BaseEstimator):
    """The dataclass generates the constructor that scikit-learn inspects; `DPMixture` documents its parameters."""

    kind: str = "auto"
    shape_model: Any = None
    reflect: Reflect = "auto"
    kernel: Any = "auto"
    kappa_prior: Any = "gamma"
    precision: float = 1.0
    n_components: int | None = None
    sampler: Any = "split_merge"
    n_chains: int = 4
    n_warmup: int | None = None
    n_draws: int | None = None
    progress: bool | None = None
    random_state: RandomState = None
