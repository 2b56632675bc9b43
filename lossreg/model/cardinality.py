"""A problem with L0 terms."""

from dataclasses import dataclass, replace
from typing import final

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.model.estimation import require_given
from lossreg.model.losses import Scaling
from lossreg.model.problem import Problem
from lossreg.model.region import Violation

_LEAST_CAP = 1e-9  # An excess over a cap of zero is measured relative to this.


@final
@dataclass(frozen=True, eq=False)
class CardinalityProblem(Problem):
    """Minimize the convex part plus the cost of each selected feature, within weighted caps.

    A feature is one column, or all the indicators of a categorical. It is selected if any of its
    coefficients is nonzero. The inherited fields describe the convex part.
    """

    feature: Indices  # The feature that each column belongs to.
    fixed_cost: Vector
    varying_cost: Vector
    cap_weights: Table  # One row for each cap.
    caps: Vector

    is_combinatorial = True

    @classmethod
    def of(cls, problem: Problem, feature: Indices | None = None) -> "CardinalityProblem":
        """The problem with no L0 terms yet, or as it is if it has some."""
        require_given(problem, "L0() and the subset searches need")
        if problem.outputs:
            raise ValueError(
                f"{problem.label} has several outputs, and L0() and the subset searches need one. "
                "GroupLasso() selects each column for all outputs at once."
            )
        if isinstance(problem, cls):
            return problem
        if feature is None:
            feature = np.arange(problem.width)
        count = feature.max() + 1
        return cls(
            **problem.parts(),
            feature=feature,
            fixed_cost=np.zeros(count),
            varying_cost=np.zeros(count),
            cap_weights=np.empty((0, count)),
            caps=np.empty(0),
        )

    def with_cost(self, cost: Vector, varies: bool) -> "CardinalityProblem":
        cost = cost / self.value_unit
        if varies:
            return replace(self, varying_cost=self.varying_cost + cost, has_lam=True)
        return replace(self, fixed_cost=self.fixed_cost + cost)

    def with_cap(self, cap_weight: Vector, cap: float) -> "CardinalityProblem":
        return replace(
            self,
            cap_weights=np.vstack([self.cap_weights, cap_weight]),
            caps=np.append(self.caps, cap),
        )

    def selectable(self) -> Mask:
        return super().selectable() | (self.varying_cost > 0)[self.feature]

    def rescaled(self, scaling: Scaling) -> "CardinalityProblem":
        new = super().rescaled(scaling)
        ratio = self.value_unit / new.value_unit
        return replace(
            new, fixed_cost=ratio * self.fixed_cost, varying_cost=ratio * self.varying_cost
        )

    def costs(self, lam: float) -> Vector:
        return self.fixed_cost + lam * self.varying_cost

    def used(self, theta: Vector | Mask) -> Mask:
        return np.bincount(self.feature, theta[: self.width] != 0) > 0

    def value(self, theta: Vector, lam: float) -> float:
        return self.convex_value(theta, lam) + float(self.costs(lam) @ self.used(theta))

    def varying_value(self, theta: Vector) -> float:
        return super().varying_value(theta) + float(self.varying_cost @ self.used(theta))

    def violation(self, theta: Vector, lam: float) -> Violation:
        excess = self.cap_weights @ self.used(theta) - self.caps
        relative = excess / np.maximum(self.caps, _LEAST_CAP)
        own = [excess.max(initial=0.0), relative.max(initial=0.0)]
        return Violation(*np.maximum(self.region.violation(theta), own).tolist())
