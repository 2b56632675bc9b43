"""A problem with L0 terms."""

from dataclasses import dataclass, fields, replace
from typing import Any, final

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.model.losses import Scaling
from lossreg.model.problem import Problem
from lossreg.model.region import Violation


@final
@dataclass(frozen=True, eq=False)
class CountedProblem(Problem):
    """Each *item* with a nonzero coefficient adds a price to the objective, and a load to each cap.

    An item is one column, or all the indicators of a categorical. The inherited fields describe
    the convex part.
    """

    item: Indices  # Of each column.
    fixed_price: Vector
    varying_price: Vector
    loads: Table  # One row for each cap.
    caps: Vector

    is_combinatorial = True

    @classmethod
    def of(cls, problem: Problem, item: Indices | None = None) -> "CountedProblem":
        """The problem with no L0 terms yet, or as it is if it has some."""
        item = np.arange(problem.width) if item is None else item
        zeros = np.zeros(item.max() + 1)
        none: dict[str, Any] = {"item": item, "fixed_price": zeros, "varying_price": zeros}
        none |= {"loads": np.empty((0, len(zeros))), "caps": np.empty(0)}
        return cls(**none | {each.name: getattr(problem, each.name) for each in fields(problem)})

    def with_price(self, price: Vector, varies: bool) -> "CountedProblem":
        price = price / self.value_unit
        if varies:
            return replace(self, varying_price=self.varying_price + price, has_lam=True)
        return replace(self, fixed_price=self.fixed_price + price)

    def with_cap(self, load: Vector, cap: float) -> "CountedProblem":
        return replace(self, loads=np.vstack([self.loads, load]), caps=np.append(self.caps, cap))

    def rescaled(self, scaling: Scaling) -> "CountedProblem":
        new = super().rescaled(scaling)

        ratio = self.value_unit / new.value_unit
        return replace(
            new, fixed_price=ratio * self.fixed_price, varying_price=ratio * self.varying_price
        )

    def prices(self, lam: float) -> Vector:
        return self.fixed_price + lam * self.varying_price

    def used(self, theta: Vector) -> Mask:
        return np.bincount(self.item, theta[: self.width] != 0) > 0

    def value(self, theta: Vector, lam: float) -> float:
        return self.convex_value(theta, lam) + float(self.prices(lam) @ self.used(theta))

    def norm(self, theta: Vector) -> float:
        return super().norm(theta) + float(self.varying_price @ self.used(theta))

    def violation(self, theta: Vector, lam: float) -> Violation:
        excess = self.loads @ self.used(theta) - self.caps
        own = [each.max(initial=0.0) for each in (excess, excess / np.maximum(self.caps, 1e-9))]
        return Violation(*np.maximum(self.region.violation(theta), own).tolist())
