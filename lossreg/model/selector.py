"""The Dantzig selector, bound to data."""

from dataclasses import dataclass

import numpy as np

from lossreg.arrays import EPS, Mask, Vector, dense, power_of_two
from lossreg.model.losses import KnownLoss, PiecewiseLoss
from lossreg.model.problem import Problem
from lossreg.model.region import Violation
from lossreg.model.separable import Separable

ON_KINK = 1e-10  # A fitted value, which is of order 1, is on a kink if it is this close.
_GRADIENT_FLOOR = 1e-4  # A bound counts as at least this share of the gradient's terms.
_COST_ROUNDING = 64 * EPS
_COLUMN_ROUNDS = 30


@dataclass(frozen=True, eq=False)
class SelectorProblem(Problem):
    """Minimize ``cost(theta)`` where some subgradient of the loss is within ``thresholds(lam)``.

    The inherited fields describe the L1 problem with the same thresholds.
    """

    cost: Separable
    cost_unit: float

    @classmethod
    def of(cls, lasso: Problem, cost: Separable) -> "SelectorProblem":
        if not isinstance(lasso.loss, KnownLoss):
            raise ValueError(
                f"{lasso.label} cannot be solved: Dantzig() bounds the gradient of the loss, which "
                "is not known for a user-written loss."
            )
        unit = float(power_of_two(np.median(cost.l1[cost.covered]) if cost.covered.any() else 1.0))
        return cls(**lasso.parts(), cost=cost.times(1 / unit), cost_unit=unit)

    @property
    def objective_unit(self) -> float:
        return self.cost_unit

    def thresholds(self, lam: float) -> Vector:
        return self.penalty(lam).separable.l1

    def value(self, theta: Vector, lam: float) -> float:
        return self.cost.value(theta)

    def norm(self, theta: Vector) -> float:
        return self.cost.value(theta)

    def rounding(self, theta: Vector) -> float:
        return _COST_ROUNDING * float((1 + np.abs(theta).sum()) * self.cost.l1[theta != 0].sum())

    def row_slopes(self, theta: Vector) -> Vector:
        assert isinstance(self.loss, KnownLoss)
        return self.weight * self.loss.derivative(self.y, self.fitted(theta))

    def kinks(self, theta: Vector) -> tuple[Mask, Vector, Vector]:
        """The rows that sit on a kink of the loss, and the least and greatest slope of each row."""
        low = high = self.row_slopes(theta)
        if isinstance(self.loss, PiecewiseLoss):
            pieces, f = self.loss.pieces(self.y).times(self.weight), self.fitted(theta)
            if not any(np.any(curvature) for curvature in pieces.curvatures):
                reach = ON_KINK + self.fit_rounding(theta)
                low, high = pieces.derivative(f - reach), pieces.derivative(f + reach)
        return low < high, low, high

    def violation(self, theta: Vector, lam: float) -> Violation:
        thresholds = self.thresholds(lam)
        excess = np.abs(self._best_gradient(theta, thresholds)) - thresholds
        terms = len(self.y) * (1 + min(np.abs(theta).sum(), 1 / _GRADIENT_FLOOR))
        units = np.append(self.region.units, self.fit_unit)[: self.size] / self.value_unit
        own = (excess / units).max(), (excess / (thresholds + _GRADIENT_FLOOR * terms)).max()
        return Violation(*np.maximum(self.region.violation(theta), own).tolist())

    def _best_gradient(self, theta: Vector, thresholds: Vector) -> Vector:
        """The subgradient nearest to the thresholds' box, by least squares on the columns that matter."""
        from scipy.optimize import lsq_linear

        on_kink, low, high = self.kinks(theta)
        settled = np.where(on_kink, 0.0, low) @ self.X
        if not on_kink.any():
            return settled
        rows, watched = self.X[on_kink], (theta != 0) | (thresholds == 0)
        gradient = settled + (low + high)[on_kink] / 2 @ rows
        for _ in range(_COLUMN_ROUNDS):
            watched |= np.abs(gradient) > thresholds
            if not watched.any():
                break
            limits = thresholds[watched]
            matrix = np.hstack([dense(rows[:, watched]).T, np.eye(len(limits))[:, limits > 0]])
            box = (
                np.append(low[on_kink], -limits[limits > 0]),
                np.append(high[on_kink], limits[limits > 0]),
            )
            found = lsq_linear(
                matrix,
                -settled[watched],
                box,
                method="bvls",
                tol=EPS,
                max_iter=10 * matrix.shape[1],
            )
            gradient = settled + found.x[: rows.shape[0]] @ rows
            if (np.abs(gradient) <= thresholds)[~watched].all():
                break
        return gradient
