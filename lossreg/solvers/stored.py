"""A point that was read off a path, as the first of the solvers that ``Fallback`` tries."""

from dataclasses import replace

from lossreg.arrays import Vector
from lossreg.results.solution import Solution
from lossreg.solvers import proof
from lossreg.solvers.interface import Context, Solver


class Stored(Solver):
    """It has the name of the solver that found the point."""

    def __init__(self, certified: Solution, context: Context) -> None:
        super().__init__(certified.problem, context)
        self.name = certified.solver
        self._certified = certified

    def declines(self, lam: float | None) -> str | None:
        return None if lam == self._certified.lam else "it has one point, at another lam"

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        return self._certified

    def polish(self, answer: Solution) -> Solution | None:
        return None if self._lacks_multiplier else proof.polished(answer, self.tol, self.clock)

    def instead_of(self, found: Solution) -> Solution:
        """The stored point stands if it lacked only the multipliers that a later solver found."""
        stored = replace(found, theta=self._certified.theta, solver=self.name)
        return stored if self._lacks_multiplier and stored.is_within(self.tol) else found

    @property
    def _lacks_multiplier(self) -> bool:
        """Whether it lacks that of a limit, which a solver finds sooner than the polish."""
        return bool(self.problem.region.budgets) and not self._certified.budget_duals
