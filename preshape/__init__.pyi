from . import inference as inference
from . import io as io
from . import manifolds as manifolds
from . import models as models
from . import plots as plots
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import DataWarning as DataWarning
from .errors import InputError as InputError
from .estimators.geometry import procrustes as procrustes
from .estimators.geometry import shape_distance as shape_distance
from .estimators.group_test import permutation_test as permutation_test
from .estimators.hierarchical.comparison import compare_models as compare_models
from .estimators.hierarchical.estimator import HierarchicalShapeModel as HierarchicalShapeModel
from .estimators.mixture.bayes_factor import bayes_factor as bayes_factor
from .estimators.mixture.classifier import DPClassifier as DPClassifier
from .estimators.mixture.density import DPMixture as DPMixture
from .estimators.saving import load as load
from .estimators.synthetic import box_bumps as box_bumps
from .io import Dataset as Dataset
from .io import read as read
from .io import write as write

__version__: str
