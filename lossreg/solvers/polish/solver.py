"""The polish as a solver of its own, for a start that is near the solution."""

from dataclasses import replace

from lossreg.arrays import Vector
from lossreg.results.solution import Solution
from lossreg.solvers.interface import Solver
from lossreg.solvers.polish.lagrangian import polish


class Polish(Solver):
    name = "polish"

    def declines(self, lam: float | None) -> str | None:
        is_smooth = self.problem.is_known and self.problem.loss.is_differentiable
        return None if is_smooth else "from afar, it needs a differentiable loss"

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        theta = self.problem.region.projected_zero if start is None else start
        polished = polish(Solution(self.problem, lam, theta, self.name), self.clock)
        return replace(polished, timed_out=self.clock.expired)
