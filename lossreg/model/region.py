"""The constraints of a problem: the region in which its coefficients may lie."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Mask, Matrix, Vector, clip, compact, power_of_two, scale_rows
from lossreg.cvx import Expression, cp, of_table, opaque
from lossreg.data.linear_map import LinearMap
from lossreg.model.arguments import Argument, FunctionArgument
from lossreg.model.composite import Composite
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Boxed

# A violation is measured against its own constraint's terms, but never against less than this
# share of the largest coefficient, nor against less than the floor (the data have size 1).
_SHARE_OF_LARGEST = 1e-2
_SIZE_FLOOR = 1e-9
_SLACK = 1e-12  # By which a constraint may be off, relative to a coefficient's size.


class Violation(NamedTuple):
    absolute: float  # In the units in which the user wrote the constraint.
    relative: float


def linear_constraints(matrix: Matrix, lower: Vector, upper: Vector) -> Composite[Boxed]:
    """``lower <= matrix @ theta <= upper``."""
    return Composite(Boxed.indicator(lower, upper), LinearMap(matrix))


@dataclass(frozen=True, eq=False)
class Budget:
    """``penalty <= limit``. The user wrote both sides ``unit`` times larger."""

    penalty: Regularizer
    limit: float
    unit: float


@dataclass(frozen=True, eq=False)
class Region:
    """Constraints on ``theta``, where the user's ``coef`` is ``units * theta``."""

    units: Vector
    lower: Vector
    upper: Vector
    rows: Composite[Boxed]  # The linear constraints.
    row_units: Vector  # The user wrote each of those this many times larger.
    budgets: tuple[Budget, ...] = ()
    functions: tuple[Callable[[Expression], Any], ...] = ()
    arguments: tuple[Argument, ...] = ()  # What each argument of ``subject_to`` became.

    @classmethod
    def everywhere(cls, units: Vector, size: int) -> "Region":
        none = np.empty(0)
        rows = linear_constraints(np.empty((0, size)), none, none)
        return cls(units, np.full(size, -np.inf), np.full(size, np.inf), rows, none)

    def with_bounds(self, lower: Vector, upper: Vector) -> "Region":
        p = len(self.units)
        low, high = self.lower.copy(), self.upper.copy()
        low[:p] = np.maximum(low[:p], lower / self.units)
        high[:p] = np.minimum(high[:p], upper / self.units)
        return replace(self, lower=low, upper=high)

    def with_rows(self, matrix: Matrix, lower: Vector, upper: Vector) -> "Region":
        """The rows are stored as a sparse matrix if most of their entries are zero."""
        scaled = sp.csr_array(matrix, dtype=np.float64, copy=True)
        scaled.data *= self.units[scaled.indices]
        scaled.resize(scaled.shape[0], len(self.lower))
        size = power_of_two(abs(scaled).max(axis=1).toarray())
        old = self.rows
        matrix = scale_rows(1 / size, scaled)
        rows = linear_constraints(
            compact(sp.vstack([old.matrix, matrix]) if len(old) else matrix),
            np.append(old.function.lower, lower / size),
            np.append(old.function.upper, upper / size),
        )
        return replace(self, rows=rows, row_units=np.append(self.row_units, size))

    def with_budget(self, penalty: Regularizer, limit: float) -> "Region":
        """Add ``penalty(theta) <= limit``."""
        if limit == 0 and not penalty.written and not penalty.floor:
            # A multiplier need not exist for a zero budget, so it is written as linear constraints.
            reach = np.where(penalty.covered[: len(self.units)], 0.0, np.inf)
            region = self.with_bounds(-reach, reach)
            for each in penalty.composites:
                matrix = each.matrix[:, : len(self.units)] @ sp.diags_array(1 / self.units)
                region = region.with_rows(matrix, *each.function.minimizers())
            return region
        unit = float(power_of_two(limit))
        budget = Budget(penalty.times(1 / unit), limit / unit, unit)
        return replace(self, budgets=(*self.budgets, budget))

    def with_function(
        self, function: Callable[[Expression], Any], outputs: tuple[int, ...]
    ) -> "Region":
        shaped = partial(of_table, function, outputs) if outputs else function
        region = replace(self, functions=(*self.functions, shaped))
        return region.with_argument(FunctionArgument(len(self.functions)))

    def with_argument(self, argument: Argument) -> "Region":
        return replace(self, arguments=(*self.arguments, argument))

    def in_unit(self, unit: float) -> "Region":
        """The same region for ``theta / unit``."""
        rows = self.rows
        units = np.full(len(self.lower), unit)
        return Region(
            unit * self.units,
            self.lower / unit,
            self.upper / unit,
            linear_constraints(rows.matrix, rows.function.lower / unit, rows.function.upper / unit),
            unit * self.row_units,
            tuple(replace(each, penalty=each.penalty.in_units(units)) for each in self.budgets),
            self.functions,
            self.arguments,
        )

    @property
    def is_box(self) -> bool:
        return not (len(self.rows) or self.budgets or self.functions)

    @cached_property
    def is_everywhere(self) -> bool:
        return self.is_box and bool(np.isinf(self.lower).all() and np.isinf(self.upper).all())

    @property
    def in_rows(self) -> Mask:
        """The entries of ``theta`` that some linear constraint involves."""
        return abs(self.rows.matrix).sum(axis=0) > 0

    @property
    def is_known(self) -> bool:
        return not (self.functions or any(budget.penalty.written for budget in self.budgets))

    @property
    def projected_zero(self) -> Vector:
        """The point within the bounds that is nearest to zero."""
        return clip(0.0, self.lower, self.upper)

    @cached_property
    def extent(self) -> Vector:
        """The size of each entry of ``theta``: 1, unless bounds or budgets keep it smaller."""
        room = np.minimum(self.upper - self.lower, 1.0)
        for budget in self.budgets:
            penalty = budget.penalty
            slopes = np.max(
                [penalty.separable.l1, *(norm.weights for norm in penalty.norms)], axis=0
            )
            steepness = np.maximum(slopes, np.sqrt(penalty.separable.l2 * budget.limit))
            room = np.minimum(
                room, (budget.limit or 1.0) / np.maximum(steepness, budget.limit or 1.0)
            )
        return np.where(room > 0, room, 1.0)

    @property
    def slack(self) -> float:
        """How far a compiled loop may leave a bound or a linear constraint unmet."""
        return _SLACK * float(self.extent.min())

    @property
    def forced_size(self) -> float:
        """A size that the bounds and rows force on the largest coefficient."""
        if self.is_everywhere:
            return 0.0
        rows = self.rows
        needed = np.abs(np.clip(0.0, rows.function.lower, rows.function.upper))
        reach = np.maximum(np.abs(rows.matrix).sum(axis=1), 1.0)
        return float(np.max(needed / reach, initial=np.abs(self.projected_zero).max()))

    def user_constraints(self, theta: Expression) -> list[list[Any]]:
        """Those of each function."""
        coef = opaque(cp.multiply(self.units, theta[: len(self.units)])) if self.functions else None
        constraints = []
        for function in self.functions:
            made = function(coef)
            constraints.append(list(made) if isinstance(made, list | tuple) else [made])
            for constraint in constraints[-1]:
                if not isinstance(constraint, cp.Constraint):
                    raise ValueError(
                        f"{function!r} must return a list of CVXPY constraints, not {constraint!r}."
                    )
                if not constraint.is_dcp():
                    raise ValueError(f"The constraint {constraint} is not convex by CVXPY's rules.")
        return constraints

    def violation(self, theta: Vector) -> Violation:
        """By how much ``theta`` breaks the constraint that it breaks most."""
        if self.is_everywhere and np.isfinite(theta).all():
            return Violation(0.0, 0.0)
        worst = np.zeros(2)
        for excess, size, unit in self._excesses(theta):
            found = [np.max(excess * unit, initial=0.0), np.max(excess / size, initial=0.0)]
            worst = np.maximum(worst, found)
        return Violation(*worst.tolist())

    def _excesses(self, theta: Vector) -> Iterator[tuple[Any, Any, Any]]:
        """For each kind of constraint, yield the violation, its scale, and its unit."""
        p = len(self.units)
        rows = self.rows
        coef = theta[:p]
        floor = _SHARE_OF_LARGEST * np.abs(coef).max() + _SIZE_FLOOR
        inside = np.clip(coef, self.lower[:p], self.upper[:p])
        yield np.abs(coef - inside), np.abs(inside) + floor, self.units
        values = rows.matrix @ theta
        excess = np.abs(values - np.clip(values, rows.function.lower, rows.function.upper))
        yield excess, np.abs(rows.matrix) @ np.abs(theta) + floor, self.row_units
        for budget in self.budgets:
            yield budget.penalty.value(theta) - budget.limit, budget.limit or 1.0, budget.unit
        if self.functions:
            size = np.abs(self.units * coef).max() + _SIZE_FLOOR * self.units.max()
            yield self._user_excess(theta), size, 1.0

    def _user_excess(self, theta: Vector) -> float:
        variable = cp.Variable(len(theta), value=theta)
        constraints = list(chain(*self.user_constraints(variable)))
        if any(other is not variable for each in constraints for other in each.variables()):
            # The constraints have variables of their own: find the nearest point that has a match.
            nearest = cp.Problem(cp.Minimize(cp.norm_inf(variable - theta)), constraints)
            nearest.solve(solver="CLARABEL")
            if variable.value is None:
                return np.inf
            return float(np.abs((variable.value - theta)[: len(self.units)] * self.units).max())
        with np.errstate(invalid="ignore", divide="ignore"):
            return max((float(np.max(each.violation())) for each in constraints), default=0.0)
