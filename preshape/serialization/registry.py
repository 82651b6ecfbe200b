"""Every class and function that a file may name, under identifiers and state keys that never change once released.

An entry is ``identifier: (dotted path below preshape, *declarations)``. A declaration is ``"key key: type"``, and
``key=attribute`` stores a Python attribute under another key. A class inherits the declarations of its registered
bases. Keys that end in an underscore are fitted state, which an estimator has all or none of.

A type is one or more of these, joined by ``|``:

- ``none``, ``bool``, ``str``, ``number``, ``array``, ``frame``, ``tree``, or ``data`` for any value without objects;
- ``size``, an integer that determines an allocation and so may not exceed the file's size;
- an identifier, which admits subclasses; ``block``, a Gibbs block; or ``part``, a non-callable object of the user's;
- ``list[type]`` for a list or tuple, or ``dict[type]``;
- ``transient``, which is not stored and loads as None.
"""

_MIXTURE_PARAMETERS = (
    "kind reflect precision n_components n_chains n_warmup n_draws progress random_state: data",
    "shape_model: none|hierarchical_shape_model",
    "kernel: str|mixture_kernel",
    "kappa_prior: data|kappa_prior",
    "sampler: str|block",
)

REGISTRY: dict[str, tuple[str, ...]] = {
    # Estimators and their results
    "hierarchical_shape_model": (
        "estimators.hierarchical.estimator.HierarchicalShapeModel",
        "kind n_points upright reflect formula texture smoothness rank n_chains target_ess: data",
        "max_draws max_em_steps dtype devices progress random_state: data",
        "likelihood likelihood_: none|likelihood|part",
        "prior: none|covariance_prior|part",
        "schedule: none|block",
        "checkpoint: transient",  # a file may not choose a path that a refit writes to
        "kind_ kind_reason_: str",
        "classes_ groups_ sizes_ mirrored_ likely_mirrored_ replicate_indices_ coefficients_ em_trace_: array",
        "shapes_ initial_shapes_ fitted_ mean_shape_ group_means_: array",
        "names_ notes_: list[data]",
        "degrees_of_freedom_: number",
        "converged_: bool",
        "diagnostics_: dict[data]",
        "specimen_scores_ predictive_checks_: frame",
        "posterior_: tree",
        "chart_: chart",
        "predictor_: predictor",
        "hierarchy_: hierarchy",
        "parameters_: hierarchy_parameters",
    ),
    "mixture_estimator": (
        "estimators.mixture.density.DPMixture",
        *_MIXTURE_PARAMETERS,
        "kind_ kernel_: str",
        "seed_ n_clusters_: number",
        "partitions_ labels_ components_: array",
        "replicate_indices_ mirrored_: array",
        "names_: list[data]",
        "converged_: bool",
        "posterior_: tree",
        "space_: sample_space",
        "mixture_: mixture_fit",
        "model_: mixture_model",
    ),
    "mixture_classifier": (
        "estimators.mixture.classifier.DPClassifier",
        *_MIXTURE_PARAMETERS,
        "alpha: data",
        "kind_: str",
        "classes_: array",
        "converged_: bool",
        "replicate_indices_ mirrored_: array",
        "kernel_weights_ kernel_powers_ kernel_scores_: dict[number]",
        "posteriors_: dict[tree]",
        "space_: sample_space",
        "mixtures_: dict[mixture_fit]",
    ),
    "permutation_test_result": (
        "estimators.group_test.PermutationTest",
        "statistic p_value null_distribution exact pairwise permuted shapes: data",
        "replicate_indices mirrored term_codings adjustment statistic_name: data",
        "model: none|hierarchical_shape_model",
    ),
    "bayes_factor_result": (
        "estimators.mixture.bayes_factor.BayesFactor",
        "log10 standard_error p_value replicate_estimates=ladders temperatures groups kind kernel converged: data",
        "unit_count mirrored: data",
        "model: none|hierarchical_shape_model",
    ),
    "dataset": (
        "io.dataset.Dataset",
        "points names groups covariates curves faces kind sizes_known source notes point_labels: data",
        "group_column id_column: data",
    ),
    # The hierarchical model's fitted state
    "predictor": (
        "estimators.hierarchical.prediction.Predictor",
        "template coefficients: array",
        "seed: number",
        "kind: kind",
        "design: design",
        "likelihood: likelihood|part",
        "hierarchy: hierarchy",
        "texture_model: none|texture_model",
        "config: prediction_config",
        "point_labels: none|list[str]",
    ),
    "prediction_config": (
        "estimators.hierarchical.prediction.PredictionConfig",
        "temperature refinement_margin typicality_threshold: number",
        "screening refinement: list[size]",
    ),
    "design": (
        "stats.design.Design",
        "formula: data",
        "training_table=training: frame",
        "terms: list[str]",
        "group_centers center whitening: array",
        "integer_factors group_factors: none|list[str]",
    ),
    "texture_model": ("estimators.hierarchical.texture.TextureModel", "means counts covariance: array"),
    "chart": ("manifolds.chart.Chart", "pole basis: array"),
    "hierarchy": (
        "models.hierarchical.model.Hierarchy",
        "chart: chart",
        "row_means row_precisions row_log_dets precisions log_dets: array",
        "gains shifts: none|array",
    ),
    "hierarchy_parameters": (
        "models.hierarchical.model.Parameters",
        "mean population_covariance group_covariances: array",
    ),
    "smoothness_penalty": ("models.hierarchical.model.Smoothness", "stiffness tension: array"),
    "kind": ("registration.base.Kind", "n_points: size", "upright reflect: data"),
    "kind.closed_curve": ("registration.curves.Closed",),
    "kind.open_curve": ("registration.curves.Open",),
    "kind.landmarks": ("registration.landmarks.Landmarks",),
    "kind.point_cloud": ("registration.surfaces.Cloud",),
    "kind.surface": ("registration.surfaces.Surface",),
    "topology": ("manifolds.topology.Topology",),
    "topology.point_set": ("manifolds.topology.Scatter",),
    "topology.open_polyline": ("manifolds.topology.Path",),
    "topology.closed_polyline": ("manifolds.topology.Loop",),
    "topology.triangle_mesh": ("manifolds.topology.Mesh", "faces: array"),
    "specimen": ("registration.base.Specimen", "points weights directions: data"),
    "likelihood": (
        "models.hierarchical.likelihoods.Likelihood",
        "noise width: data|part",
        "topology: none|topology|part",
    ),
    "likelihood.gaussian": ("models.hierarchical.likelihoods.GaussianLandmarks",),
    "likelihood.kernel": ("models.hierarchical.likelihoods.KernelLikelihood", "weight: data"),
    "likelihood.currents": ("models.hierarchical.likelihoods.Currents",),
    "likelihood.varifolds": ("models.hierarchical.likelihoods.Varifolds",),
    "likelihood.point_sets": ("models.hierarchical.likelihoods.PointSets",),
    "covariance_prior": (
        "models.hierarchical.covariance_prior.CovariancePrior",
        "smooth_weight start_share group_weight population_weight: number|array",
    ),
    "covariance_prior.imputation": ("models.hierarchical.covariance_prior.ImputationPrior",),
    # The mixtures' fitted state
    "sample_space": (
        "estimators.mixture.sample_space.SampleSpace",
        "kind: str",
        "point_shape: list[size]",
        "shape_model=model: none|hierarchical_shape_model",
        "chiral_mean: none|array",
        "point_labels: none|list[str]",
    ),
    "mixture_fit": (
        "estimators.mixture.fitting.MixtureFit",
        "setup: mixture_setup",
        "coordinates partitions kappas: array",
        "labels: none|array",
        "n_classes padded_size: size",
        "posterior: tree",
        "rhat ess: number",
    ),
    "mixture_setup": (
        "estimators.mixture.defaults.MixtureSetup",
        "kernel_name: str",
        "model: mixture_model",
        "chart: none|whitened_chart",
    ),
    "whitened_chart": (
        "estimators.mixture.tangent_chart.TangentChart",
        "pole center axes whitening variances: array",
        "residual_variance: number",
        "is_axial: bool",
    ),
    "mixture_model": (
        "models.mixture.model.MixtureModel",
        "kernel: mixture_kernel",
        "kappa_prior: kappa_prior",
        "precision alpha: number",
    ),
    "mixture_kernel": ("models.mixture.kernel.MixtureKernel",),
    "mixture_kernel.gaussian": ("models.mixture.gaussian_kernel.GaussianKernel", "variances: data"),
    "mixture_kernel.von_mises_fisher": ("models.mixture.vmf_kernel.VonMisesFisherKernel", "loc concentration: data"),
    "mixture_kernel.watson": ("models.mixture.watson_kernel.WatsonKernel", "loc concentration: data"),
    "mixture_kernel.real_watson": ("models.mixture.real_watson_kernel.RealWatsonKernel", "loc concentration: data"),
    "kappa_prior": ("models.mixture.kappa_priors.KappaPrior",),
    "kappa_prior.fixed": ("models.mixture.kappa_priors.FixedKappa", "value: number"),
    "kappa_prior.gamma": ("models.mixture.kappa_priors.GammaPrior", "shape rate: number"),
    "kappa_prior.sample_size_gamma": ("models.mixture.kappa_priors.SampleSizeGammaPrior", "shape rate: number"),
    "kappa_prior.weibull": ("models.mixture.kappa_priors.WeibullPrior", "shape scale power: number"),
    "kappa_prior.conjugate": ("models.mixture.kappa_priors.ConjugatePrior", "shape rate: number"),
    # Gibbs blocks: the only callables
    "block.sequence": ("inference.gibbs.Schedule", "blocks: list[block]"),
    "block.repeat": ("inference.gibbs.Repeat", "block: block", "n_repeats=times: number"),
    "block.individual_hmc": ("inference.hierarchical.blocks.individuals_by_hmc",),
    "block.individual_geodesic_hmc": ("inference.hierarchical.blocks.individuals_by_geodesics",),
    "block.mean_conditional": ("inference.hierarchical.blocks.means_given_individuals",),
    "block.mean_joint_hmc": ("inference.hierarchical.blocks.means_with_individuals",),
    "block.mean_geodesic_hmc": ("inference.hierarchical.blocks.means_by_geodesics",),
    "block.collapsed_gibbs": ("inference.mixture.collapsed.reallocate",),
    "block.split_merge": ("inference.mixture.collapsed.SplitMerge", "n_attempts=attempts: number"),
    "block.kappa_metropolis": ("inference.mixture.collapsed.UpdateKappa", "n_steps=steps: number"),
    "block.slice_sampler": ("inference.mixture.slice_sampler.blocked_gibbs",),
}
