"""The Dantzig selector, bound to data."""

from dataclasses import dataclass
from typing import final

import numpy as np

from lossreg.arrays import EPS, Vector, power_of_two
from lossreg.model.estimation import require_given
from lossreg.model.losses import Scaling
from lossreg.model.problem import Problem
from lossreg.model.region import Violation
from lossreg.model.separable import Separable
from lossreg.model.subgradient import choose_subgradient, loss_subdifferential

_GRADIENT_FLOOR = 1e-4  # A bound counts as at least this share of the gradient's terms.
_COST_ROUNDING = 64 * EPS
_TINY = 1e-200  # A gradient without any terms is exactly zero.


@final
@dataclass(frozen=True, eq=False)
class DantzigProblem(Problem):
    """Minimize ``cost(theta)`` where a subgradient of the loss is within ``gradient_bounds(lam)``.

    The inherited fields describe the L1 problem whose penalty weights are those bounds.
    """

    cost: Separable
    cost_unit: float

    bounds_gradient = True

    @classmethod
    def of(cls, lasso: Problem, cost: Separable) -> "DantzigProblem":
        if not lasso.loss.is_known:
            raise ValueError(
                f"{lasso.label} cannot be solved: Dantzig() bounds the gradient of the loss, which "
                "is not known for a user-written loss."
            )
        require_given(lasso, "Dantzig() needs")
        if lasso.outputs or lasso.loss.is_coupled:
            raise ValueError(
                f"{lasso.label} cannot be solved: Dantzig() needs a loss that is a sum over rows "
                "with one output. Use L1()."
            )
        unit = float(power_of_two(np.median(cost.l1[cost.covered]) if cost.covered.any() else 1.0))
        return cls(**lasso.parts(), cost=cost.times(1 / unit), cost_unit=unit)

    @property
    def objective_unit(self) -> float:
        return self.cost_unit

    @property
    def constant(self) -> float:
        return 0.0

    def unchangeable(self, theta: Vector) -> float:
        return 0.0

    def rescaled(self, scaling: Scaling) -> "DantzigProblem":
        lasso = self.convex().rescaled(scaling)
        return self.of(lasso, self.cost.times(self.cost_unit * lasso.fit_unit / self.fit_unit))

    @property
    def floor(self) -> float:
        return 0.0

    def gradient_bounds(self, lam: float) -> Vector:
        return self.penalty(lam).separable.l1

    def value(self, theta: Vector, lam: float) -> float:
        return self.cost.value(theta)

    def varying_value(self, theta: Vector) -> float:
        return self.cost.value(theta)

    def rounding(self, theta: Vector) -> float:
        """Each selected coefficient shares the error of the fitted values, at its own cost."""
        return _COST_ROUNDING * float((1 + np.abs(theta).sum()) * (self.cost.l1 @ (theta != 0)))

    def violation(self, theta: Vector, lam: float) -> Violation:
        thresholds = self.gradient_bounds(lam)
        intervals = loss_subdifferential(self, theta)
        slopes = choose_subgradient(self.design.matrix, intervals, -thresholds, thresholds)
        excess = np.abs(slopes @ self.design) - thresholds
        # The gradient's terms at this point: the slopes, and the fitted values that they come from.
        fit_size = 1 + min(np.abs(theta).sum(), 1 / _GRADIENT_FLOOR)
        terms = np.abs(intervals).max(axis=0).sum() + self.curvature(theta) * fit_size
        sizes = np.maximum(thresholds + _GRADIENT_FLOOR * terms, _TINY)
        units = np.append(self.region.units, self.fit_unit)[: self.size] / self.value_unit
        own = (excess / units).max(), (excess / sizes).max()
        return Violation(*np.maximum(self.region.violation(theta), own).tolist())
