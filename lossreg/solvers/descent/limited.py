"""Descent under one limit ``B(theta) <= t``, where B is a sum of L1, L2 and group norms.

The engine minimizes ``F + mu * B``, for each multiplier mu that the search asks for.
"""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.descent.blocks import Blocks, groups_overlap
from lossreg.solvers.descent.engine import Grid, Outcome
from lossreg.solvers.descent.pathwise import NAME, Pathwise
from lossreg.solvers.multiplier_search import MultiplierSearch


def why_not_limited(problem: Problem, lam: float | None) -> str | None:
    """Why descent cannot take the problem's limits. None if it can."""
    budget, *others = problem.region.budgets
    limited = budget.penalty
    if others or limited.is_mapped or not all(isinstance(x, GroupNorm) for x in limited.norms):
        return "it takes one limit, on a sum of L1, L2 and group norms of the coefficients"
    # Otherwise a multiplier of zero might leave no minimizer.
    if np.any(limited.covered & ~problem.penalty(1.0 if lam is None else lam).covered):
        return "it takes a limit only on coefficients that are penalized too"
    if problem.floor == -np.inf or groups_overlap(problem):
        return "it takes no limit beside groups that overlap, or a loss without a lower bound"
    return None


class Limited(Pathwise):
    def solve(self, lam: float) -> Solution:
        self._approach(lam)
        return self._checked(self._search.solve(lam, self.tol))

    def _along_neighbours(self, lambdas: Vector) -> Iterator[Stretch | Solution]:
        for found in self._search.along(lambdas, self.tol, goes_on=True):
            yield self._existing(found) if isinstance(found, Stretch) else self._checked(found)

    @cached_property
    def _search(self) -> MultiplierSearch:
        minimize = partial(_minimize, self.blocks, self.grid)
        return MultiplierSearch(self.problem, minimize, self.theta, NAME, self.clock)

    def _checked(self, solution: Solution) -> Solution:
        if not solution.timed_out:
            self.existence.require(self.problem, solution.lam, solution.theta)
        return solution


def _minimize(
    blocks: Blocks, grid: Grid, lam: float, multiplier: float, aim: float, least: float
) -> tuple[Vector, bool]:
    """The engine's gap is relative to ``F + mu * B``, so it must aim lower."""
    (budget,) = blocks.problem.region.budgets
    blocks.set_multiplier(grid, multiplier)
    share = least / (2 * (least + multiplier * budget.limit)) if least > 0 else 1.0
    _, _, outcome = grid.solve(np.array([lam]), aim * share, trusts_kkt=True)
    return blocks.theta(grid), outcome == Outcome.PROVEN
