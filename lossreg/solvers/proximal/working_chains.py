"""A working set of columns for fusion beside an L1 term.

The differences have no multipliers that would show which columns the set lacks. But a solution is
its own proximal gradient step, so one such step on all columns must leave the others at zero.
"""

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.lagrangian.column_screening import new_columns
from lossreg.solvers.lagrangian.working_columns import GridOnWorkingColumns, Grids
from lossreg.solvers.proximal.form import Form

_MOST_GROWTH = 2.0  # Of the gradient, to find the columns that are near to entering.
_BISECTIONS = 7
_STIFFNESS = 1e3  # Relative to the loss's usual curvature. So short a step passes no other kink.


class GridOnWorkingChains(GridOnWorkingColumns):
    """The problem has no linear constraint."""

    def __init__(
        self, problem: Problem, form: Form, grids: Grids, start: Vector, clock: Clock
    ) -> None:
        super().__init__(problem, grids, start, clock)
        self._operator = form.operator()

    def _widened(self, used: Mask, lam: float) -> Mask:
        """With the columns that enter first as the gradient grows, among them some that must."""
        used = used | ~self._problem.all_penalties.covered
        new = np.zeros(len(used), bool)
        low, high = 0.0, _MOST_GROWTH
        for _ in range(_BISECTIONS):
            growth = (low + high) / 2
            entering = self._entering(used, lam, growth)
            if np.count_nonzero(entering) > new_columns(used):
                high = growth
            else:
                low, new = growth, entering
        violators = self._entering(used, lam, 1.0)
        return used | new if (new & violators).any() else used | new | violators

    def _neg_gradient_of(self, u: Vector, lam: float) -> Vector:
        """That of the loss alone, since the operator has the whole penalty."""
        return -u[: self._problem.n] @ self._problem.design

    def _are_others_held(self, used: Mask, lam: float, *_: object) -> bool:
        return not self._entering(used, lam, 1.0).any()

    def _entering(self, used: Mask, lam: float, growth: float) -> Mask:
        """The other columns that a step along this multiple of the gradient moves from zero."""
        stiffness = _STIFFNESS * self._problem.n
        pull = stiffness * self.theta + growth * self._neg_gradient
        return (self._operator.point(lam, stiffness, pull) != 0) & ~used
