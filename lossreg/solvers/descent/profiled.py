"""Descent on the negative binomial's profile likelihood.

The engine estimates theta anew wherever it evaluates the loss, so one run of Newton's method finds
it together with the coefficients. A point's KKT error proves it optimal for its own theta.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from lossreg.arrays import Vector
from lossreg.model.estimation import dispersion_of
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch, Vertices
from lossreg.solvers.changes import Change
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.descent import engine
from lossreg.solvers.descent.blocks import groups_overlap
from lossreg.solvers.descent.pathwise import NAME, Pathwise, starting_point
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.interface import Context


@dataclass(frozen=True)
class Profile:
    """The grids of a problem, which descent solves after this change of variables."""

    change: Change
    context: Context

    @property
    def is_possible(self) -> bool:
        """A limit and overlapping groups need duality gaps, which hold only at a fixed theta."""
        problem = self.change.problem
        if problem.region.budgets or groups_overlap(problem):
            return False
        return Descent(problem, self.context).declines(None) is None

    def along(self, lambdas: Vector, start: Vector | None) -> Iterator[tuple[Vertices, bool]]:
        """Some points at a time, and whether they are proven. An unproven one comes alone."""
        if not len(lambdas):
            return
        problem = self.change.problem
        descent = Descent(problem, self.context)
        start = starting_point(
            problem, float(lambdas[0]), None if start is None else self.change.to_t(start)
        )
        pathwise = _Profiled(problem, descent.tol, descent.clock, None, descent.existence, start)
        for found in pathwise.along(lambdas):
            points = (
                found if isinstance(found, Stretch) else Stretch.of_point(found.lam, found.theta)
            )
            yield self.change.to_theta(Vertices(*points, problem.size)), points is found


class _Profiled(Pathwise):
    def _compiled_loss(self, deadline: Deadline) -> engine.Loss:
        problem = self.problem
        factor = problem.loss_factor / problem.value_unit
        return engine.DispersedLoss(problem.loss.weight, dispersion_of(problem), factor)

    def _certified(self, lam: float, outcome: engine.Outcome, aim: float) -> Solution:
        """It gets no gap here, since the problem's own theta is not the one at this point."""
        return Solution(self.problem, lam, self.theta, NAME)
