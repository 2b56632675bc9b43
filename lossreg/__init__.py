"""Regularized linear models: write ``Loss + lam * Penalty``, solve it, and get a proof."""

from lossreg.results.cross_check import CrossCheck
from lossreg.results.fit import Fit
from lossreg.results.path import Path
from lossreg.selection.least_angle import lar, stagewise
from lossreg.selection.searches import backward_stepwise, best_subset, forward_stepwise, stepwise
from lossreg.selection.subsets import Subsets
from lossreg.solvers.conic.compiled import Compiled
from lossreg.terms.algebra import Loss, Penalty, lam
from lossreg.terms.classification import (
    BinomialDeviance,
    Exponential,
    Hinge,
    Logistic,
    SquaredHinge,
)
from lossreg.terms.constraints import Bounds, Linear
from lossreg.terms.penalties import L0, L1, L2, Dantzig, ElasticNet, GroupLasso, Linf
from lossreg.terms.regression import Absolute, Huber, Poisson, Quantile, Squared

__all__ = [
    "L0",
    "L1",
    "L2",
    "Absolute",
    "BinomialDeviance",
    "Bounds",
    "Compiled",
    "CrossCheck",
    "Dantzig",
    "ElasticNet",
    "Exponential",
    "Fit",
    "GroupLasso",
    "Hinge",
    "Huber",
    "Linear",
    "Linf",
    "Logistic",
    "Loss",
    "Path",
    "Penalty",
    "Poisson",
    "Quantile",
    "Squared",
    "SquaredHinge",
    "Subsets",
    "backward_stepwise",
    "best_subset",
    "forward_stepwise",
    "lam",
    "lar",
    "stagewise",
    "stepwise",
]
