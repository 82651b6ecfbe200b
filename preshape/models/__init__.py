"""Probability: NumPyro distributions, priors and the models built from them."""

from preshape.models.distributions import constraints
from preshape.models.distributions.bingham import Bingham
from preshape.models.distributions.directional import ComplexBingham, ComplexWatson, VonMisesFisher, Watson
from preshape.models.hierarchical.covariance_prior import CovariancePrior, ImputationPrior
from preshape.models.hierarchical.likelihoods import (
    Currents,
    GaussianLandmarks,
    KernelLikelihood,
    Likelihood,
    PointSets,
    Varifolds,
)
from preshape.models.hierarchical.model import (
    Frame,
    Hierarchy,
    Individuals,
    Parameters,
    Smoothness,
    data_model,
    hierarchical_model,
    individual_model,
    population_model,
)
from preshape.models.mixture.gaussian_kernel import GaussianKernel
from preshape.models.mixture.kappa_priors import (
    ConjugatePrior,
    FixedKappa,
    GammaPrior,
    KappaPrior,
    SampleSizeGammaPrior,
    WeibullPrior,
)
from preshape.models.mixture.kernel import MixtureKernel
from preshape.models.mixture.model import MixtureModel, dp_mixture
from preshape.models.mixture.real_watson_kernel import RealWatsonKernel
from preshape.models.mixture.vmf_kernel import VonMisesFisherKernel
from preshape.models.mixture.watson_kernel import WatsonKernel
from preshape.registration.base import Specimen

__all__ = [
    "Bingham",
    "ComplexBingham",
    "ComplexWatson",
    "ConjugatePrior",
    "CovariancePrior",
    "Currents",
    "FixedKappa",
    "Frame",
    "GammaPrior",
    "GaussianKernel",
    "GaussianLandmarks",
    "Hierarchy",
    "ImputationPrior",
    "Individuals",
    "KappaPrior",
    "KernelLikelihood",
    "Likelihood",
    "MixtureKernel",
    "MixtureModel",
    "Parameters",
    "PointSets",
    "RealWatsonKernel",
    "SampleSizeGammaPrior",
    "Smoothness",
    "Specimen",
    "Varifolds",
    "VonMisesFisher",
    "VonMisesFisherKernel",
    "Watson",
    "WatsonKernel",
    "WeibullPrior",
    "constraints",
    "data_model",
    "dp_mixture",
    "hierarchical_model",
    "individual_model",
    "population_model",
]
