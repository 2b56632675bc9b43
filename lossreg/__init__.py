"""Regularized linear models: write ``Loss + lam * Penalty``, solve it, and get a proof."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lossreg.results.cross_check import CrossCheck
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.fit import Fit
from lossreg.results.linear_model import LinearModel, load
from lossreg.results.path import Path
from lossreg.results.stability import Stability
from lossreg.results.tuning import Tuning
from lossreg.selection.least_angle import lar, stagewise
from lossreg.selection.searches import backward_stepwise, best_subset, forward_stepwise, stepwise
from lossreg.selection.subsets import Subsets
from lossreg.selection.tuning import tune
from lossreg.solvers.conic.compiled import Compiled
from lossreg.terms.classification import (
    BinomialDeviance,
    Exponential,
    Hinge,
    Logistic,
    SquaredHinge,
)
from lossreg.terms.constraints import Bounds, Linear
from lossreg.terms.expansions import Bands, Impute, Interaction, Spline
from lossreg.terms.families import Binomial, Gamma, Poisson, Tweedie
from lossreg.terms.joint import Cox, Multinomial
from lossreg.terms.loss import Loss
from lossreg.terms.matrices import Differences
from lossreg.terms.monotone import Monotone
from lossreg.terms.multiplier import lam
from lossreg.terms.negative_binomial import NegativeBinomial
from lossreg.terms.ordinal import Ordinal
from lossreg.terms.penalties import L0, L1, L2, Dantzig, ElasticNet, GroupLasso, Linf, SortedL1
from lossreg.terms.penalty import Penalty
from lossreg.terms.regression import Absolute, Huber, Quantile, Squared

if TYPE_CHECKING:
    from lossreg.estimators.linear import LossClassifier, LossRegressor
    from lossreg.estimators.selector import SubsetSelector

_ESTIMATORS = {"LossClassifier": "linear", "LossRegressor": "linear", "SubsetSelector": "selector"}

__all__ = [
    "L0",
    "L1",
    "L2",
    "Absolute",
    "Bands",
    "Binomial",
    "BinomialDeviance",
    "Bounds",
    "Compiled",
    "Cox",
    "CrossCheck",
    "CrossValidation",
    "Dantzig",
    "Differences",
    "ElasticNet",
    "Exponential",
    "Fit",
    "Gamma",
    "GroupLasso",
    "Hinge",
    "Huber",
    "Impute",
    "Interaction",
    "Linear",
    "LinearModel",
    "Linf",
    "Logistic",
    "Loss",
    "LossClassifier",
    "LossRegressor",
    "Monotone",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Path",
    "Penalty",
    "Poisson",
    "Quantile",
    "SortedL1",
    "Spline",
    "Squared",
    "SquaredHinge",
    "Stability",
    "SubsetSelector",
    "Subsets",
    "Tuning",
    "Tweedie",
    "backward_stepwise",
    "best_subset",
    "forward_stepwise",
    "lam",
    "lar",
    "load",
    "stagewise",
    "stepwise",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name not in _ESTIMATORS:
        raise AttributeError(f"module 'lossreg' has no attribute {name!r}")
    return getattr(import_module(f"lossreg.estimators.{_ESTIMATORS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
