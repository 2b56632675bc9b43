"""Descent's proximal Newton method for ``minimize L(X theta) + R(theta)``, with any penalty R whose
quadratic models a ``ModelSolver`` minimizes. descent/tied.pxi says how a point is accepted.
"""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.results.solution import FEASIBILITY
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.descent import engine
from lossreg.solvers.descent.blocks import whole_design
from lossreg.solvers.descent.losses import compiled
from lossreg.solvers.lagrangian.piecewise_form import on_kinks
from lossreg.solvers.linalg.columns import columns_of
from lossreg.solvers.model_solver import ModelSolver

FINEST_KKT = 1e-10  # A smaller tolerance needs the gap, since rounding hides such KKT errors.
_MOST_STEPS = 60
_POINTS_AT_ONCE = 50
_FALL = 0.4  # Points are solved for an objective that may fall to this share of the last.
_MOST_ROUNDS = 30


class ProximalNewton:
    """If the model solver ``includes_loss``, the loss that is left for this method is zero."""

    def __init__(
        self,
        problem: Problem,
        models: ModelSolver,
        start: Vector,
        tol: float,
        clock: Clock,
    ) -> None:
        self._problem = problem
        self._aim = tol * problem.changeable_share
        region = problem.region
        self._penalty = engine.TiedPenalty(models, region.lower, region.upper, start)
        deadline = Deadline(clock)
        if models.includes_loss:
            design, loss = _no_loss(problem.size, deadline)
        else:
            design, loss = whole_design(problem, deadline), compiled(problem.loss, deadline)
        no_shifts = np.empty((0, 1), np.intp)
        self._grid = engine.Grid(design, loss, self._penalty, False, no_shifts, start, _MOST_STEPS)
        self._grid.expect(problem.size)

    @property
    def theta(self) -> Vector:
        """The last point, which is the best that was found if it is not proven."""
        return self._grid.point()

    def solve(self, lambdas: Vector) -> tuple[Table, bool]:
        """The proven points at some of the first values, and whether the next has failed."""
        lambdas = np.ascontiguousarray(lambdas[:_POINTS_AT_ONCE])
        for _ in range(_MOST_ROUNDS):
            magnitude = _FALL * self._magnitude(self.theta, lambdas[0])
            self._penalty.magnitude = magnitude
            used, values, outcome = self._grid.solve(lambdas, self._aim, trusts_kkt=True)
            solved = len(values) if outcome == engine.Outcome.PROVEN else len(values) - 1
            thetas = np.zeros((solved, self._problem.size))
            thetas[:, used] = values[:solved]
            # The objective falls along a grid. Points where it fell too far are solved again.
            count = solved
            while count and self._magnitude(thetas[count - 1], lambdas[count - 1]) < magnitude:
                count -= 1
            if count or not solved:
                feasible = self._count_feasible(thetas[:count])
                is_next_unproven = count == solved and outcome != engine.Outcome.PROVEN
                return thetas[:feasible], feasible < count or is_next_unproven
        return thetas[:0], True

    def _magnitude(self, theta: Vector, lam: float) -> float:
        return self._problem.magnitude(self._problem.value(theta, float(lam)), None)

    def _count_feasible(self, thetas: Table) -> int:
        """A point near zero may meet a constraint only once its rounding errors are gone."""
        for k, theta in enumerate(thetas):
            if self._is_feasible(theta):
                continue
            if not self._is_feasible(on_kinks(self._problem, theta[None, :])[0]):
                return k
        return len(thetas)

    def _is_feasible(self, theta: Vector) -> bool:
        """Beyond the edge of its domain, a loss still gives a slope."""
        problem = self._problem
        if not (problem.loss.is_finite or np.isfinite(problem.loss_value(theta))):
            return False
        return problem.region.is_box or problem.region.violation(theta).relative <= FEASIBILITY


def _no_loss(size: int, deadline: Deadline) -> tuple[engine.Design, engine.Loss]:
    """One row of zeros."""
    first = np.zeros(size, np.intp)
    design = engine.design_of(columns_of(np.zeros((1, 1))), first, first, 1, deadline)
    zero = np.zeros(1)
    return design, engine.PiecewiseLoss(np.ones(1), zero, zero, zero, zero, is_quadratic=True)
