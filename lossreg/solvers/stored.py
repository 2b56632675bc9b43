"""A point that was read off a path, as the first of the solvers that ``Fallback`` tries."""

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
        return proof.polished(answer, self.tol, self.clock)
