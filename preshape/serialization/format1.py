"""The migration from format 1, which stored Python module paths, class names and attribute names.

The old names here are data, and stay as they are when code is renamed. Only a change of stored state edits this module.
"""

from typing import Any

import numpy as np

from preshape.serialization.codec import Decoder, Record
from preshape.serialization.container import Container
from preshape.serialization.mapper import PART_PREFIX, PARTIAL, ObjectMapper, get_base_identifiers

# Module below preshape -> class or function name -> identifier.
_IDENTIFIERS = {
    "estimators.hierarchical": {"HierarchicalShapeModel": "hierarchical_shape_model"},
    "estimators.dp_mixture": {"DPMixture": "mixture_estimator"},
    "estimators.dp_classifier": {"DPClassifier": "mixture_classifier"},
    "estimators.classification": {"Predictor": "predictor"},
    "estimators.covariates": {"Design": "design"},
    "estimators.texture": {"TextureModel": "texture_model"},
    "estimators.kinds.curves": {"Closed": "kind.closed_curve", "Open": "kind.open_curve"},
    "estimators.kinds.landmarks": {"Landmarks": "kind.landmarks"},
    "estimators.kinds.surfaces": {"Cloud": "kind.point_cloud", "Surface": "kind.surface"},
    "estimators.mixture_inputs": {"SampleSpace": "sample_space"},
    "estimators.mixture_fit": {"MixtureFit": "mixture_fit"},
    "estimators.mixture_defaults": {"MixtureSetup": "mixture_setup"},
    "estimators.tangent_chart": {"TangentChart": "whitened_chart"},
    "io.dataset": {"Dataset": "dataset"},
    "manifolds.chart": {"Chart": "chart"},
    "manifolds.topology": {
        "Topology": "topology",
        "Scatter": "topology.point_set",
        "Path": "topology.open_polyline",
        "Loop": "topology.closed_polyline",
        "Mesh": "topology.triangle_mesh",
    },
    "models.hierarchy": {
        "Hierarchy": "hierarchy",
        "Parameters": "hierarchy_parameters",
        "Smoothness": "smoothness_penalty",
    },
    "models.likelihoods": {
        "Specimen": "specimen",
        "Likelihood": "likelihood",
        "GaussianLandmarks": "likelihood.gaussian",
        "KernelLikelihood": "likelihood.kernel",
        "Currents": "likelihood.currents",
        "Varifolds": "likelihood.varifolds",
        "PointSets": "likelihood.point_sets",
    },
    "models.covariance_prior": {
        "CovariancePrior": "covariance_prior",
        "ImputationPrior": "covariance_prior.imputation",
    },
    "models.mixture": {"MixtureModel": "mixture_model"},
    "models.gaussian_kernel": {"GaussianKernel": "mixture_kernel.gaussian"},
    "models.vmf_kernel": {"VonMisesFisherKernel": "mixture_kernel.von_mises_fisher"},
    "models.watson_kernel": {"WatsonKernel": "mixture_kernel.watson"},
    "models.kappa_priors": {
        "FixedKappa": "kappa_prior.fixed",
        "GammaPrior": "kappa_prior.gamma",
        "SampleSizeGammaPrior": "kappa_prior.sample_size_gamma",
        "WeibullPrior": "kappa_prior.weibull",
        "ConjugatePrior": "kappa_prior.conjugate",
    },
    "inference.gibbs": {"Schedule": "block.sequence", "Repeat": "block.repeat"},
    "inference.blocks": {
        "individuals_by_hmc": "block.individual_hmc",
        "individuals_by_geodesics": "block.individual_geodesic_hmc",
        "means_given_individuals": "block.mean_conditional",
        "means_with_individuals": "block.mean_joint_hmc",
        "means_by_geodesics": "block.mean_geodesic_hmc",
    },
    "inference.mixture_collapsed": {
        "reallocate": "block.collapsed_gibbs",
        "SplitMerge": "block.split_merge",
        "UpdateKappa": "block.kappa_metropolis",
    },
    "inference.mixture_slice": {"blocked_gibbs": "block.slice_sampler"},
}

# The three tables below are keyed by identifier, apply to subclasses too, and are applied in this order.
# Format-1 attribute -> state key, where they differ.
_RENAMED = {
    "predictor": {"textures": "texture_model"},
    "design": {"training": "training_table", "group_centres": "group_centers", "centre": "center"},
    "sample_space": {"shape": "point_shape", "model": "shape_model"},
    "mixture_setup": {"name": "kernel_name"},
    "whitened_chart": {"centre": "center"},
    "block.repeat": {"times": "n_repeats"},
    "block.split_merge": {"attempts": "n_attempts"},
    "block.kappa_metropolis": {"steps": "n_steps"},
}
_MIXTURE_DEFAULTS = {
    "reflect": "auto",
    "replicate_indices_": lambda state: np.arange(_count_mixture_points(state)),
    "mirrored_": lambda state: np.zeros(_count_mixture_points(state), bool),
}
# State that format 1 lacks: a value, or a function of the record's state, in which nested objects are `Record`s.
# A key that ends in an underscore is added to fitted estimators only.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "dataset": dict.fromkeys(
        ("point_labels", "group_column", "id_column", "sliders", "surface_sliders", "links", "landmark_pairs", "tree")
    ),
    "kind.landmarks": {"sliders": None, "surface_sliders": None},
    "design": {"integer_factors": None, "group_factors": None, "slope_columns": None},
    "mixture_estimator": _MIXTURE_DEFAULTS,
    "mixture_classifier": _MIXTURE_DEFAULTS,
    "hierarchical_shape_model": {
        **dict.fromkeys(("model", "blocks", "tail_degrees", "strata_", "variance_components_", "links_")),
        "flatten": False,
        "replicate_indices_": lambda state: np.arange(len(state["groups_"])),
        "predictor_": lambda state: _add_prediction_config(state["predictor_"], state["groups_"]),
    },
    "hierarchy": {"tails": None},
    "predictor": {"point_labels": None, "program": None, "shared": None},
    "sample_space": {"chiral_mean": None, "point_labels": None},
    "whitened_chart": {"is_axial": False},
}
# State that is no longer stored.
_REMOVED = {"hierarchical_shape_model": ["checkpoint"]}


def _count_mixture_points(state: dict[str, Any]) -> int:
    fit = state["mixture_"] if "mixture_" in state else next(iter(state["mixtures_"].values()))
    return len(fit.state["coordinates"])


def _add_prediction_config(predictor: Any, groups: np.ndarray) -> Any:
    """The predictor with the constants that format 1 left in the code. Validation rejects any other value."""
    if not isinstance(predictor, Record) or predictor.state is None:
        return predictor
    temperature = float(1 + 7 * np.mean(1 / np.unique(groups, return_counts=True)[1]))
    state = {"screening": (1, 0), "refinement": (2, 6), "refinement_margin": 25.0, "typicality_threshold": 0.002}
    config = Record("prediction_config", state | {"temperature": temperature})
    return Record(predictor.identifier, predictor.state | {"config": config})


class Format1Decoder(Decoder):
    """Decodes a format-1 description into format-2 records. Data is encoded identically in both formats."""

    record_tags = ("definition", "instance", "partial")

    def __init__(self, container: Container, mapper: ObjectMapper) -> None:
        super().__init__(container)
        self.mapper = mapper

    def decode_record(self, tag: str, *items: Any) -> Record:
        if tag == "partial":
            return Record(PARTIAL, dict(zip(("function", "args", "keywords"), items, strict=True)))
        if tag == "instance":
            definition, attributes = items
            return Record(definition.identifier, self._migrate_state(definition.identifier, attributes))
        module, name = items
        if not module.startswith("preshape."):
            return Record(PART_PREFIX + name.rpartition(".")[2])
        return Record(_IDENTIFIERS.get(module.removeprefix("preshape."), {}).get(name, f"{module}.{name}"))

    def _migrate_state(self, identifier: str, state: dict[str, Any]) -> dict[str, Any]:
        is_fitted = any(key.endswith("_") for key in state)
        for base in reversed(get_base_identifiers(self.mapper.resolve(identifier))):
            state = {_RENAMED.get(base, {}).get(name, name): value for name, value in state.items()}
            for key, default in _DEFAULTS.get(base, {}).items():
                if is_fitted or not key.endswith("_"):
                    state[key] = default(state) if callable(default) else default
            state = {key: value for key, value in state.items() if key not in _REMOVED.get(base, ())}
        return state
