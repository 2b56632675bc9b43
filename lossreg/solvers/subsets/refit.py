"""The convex problem on one subset of the columns, many times over."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import NO_LIMIT, Clock, paused
from lossreg.errors import InfeasibleError, NoMinimizerError
from lossreg.model.problem import Problem
from lossreg.model.restriction import restrict
from lossreg.results.solution import FEASIBILITY, Solution
from lossreg.solvers.descent import scope as descent
from lossreg.solvers.existence import require_minimizer
from lossreg.solvers.polish.lagrangian import polish

Solve = Callable[[Problem, float, Clock], Solution]  # For convex problems.

_SHARE = 0.05  # Of the search's tolerance, that a refit may use.


class Trial(NamedTuple):
    """Both numbers are infinite if no point is feasible."""

    value: float
    bound: float
    theta: Vector


@dataclass(frozen=True, eq=False)
class Refitter:
    """Where a subset separates the classes, a trial is a point far out whose value is the infimum.

    So only the subset that wins needs ``require_minimizer``.
    """

    problem: Problem
    lam: float
    tol: float
    solve: Solve
    clock: Clock = NO_LIMIT

    def fit(self, used: Mask, start: Vector | None = None, level: float = -np.inf) -> Trial:
        """A point whose value is below ``level`` is good enough, whatever its bound."""
        part = restrict(self.problem, used)
        region = part.problem.region
        theta = region.rest if start is None else start[part.places]
        theta = np.clip(theta, region.lower, region.upper)
        try:
            found = self._solved(Solution(part.problem, self.lam, theta, ""), level)
        except InfeasibleError:
            return Trial(np.inf, np.inf, part.lift(theta))
        part.problem.require_unreached(found.theta)
        value = found.value if found.is_feasible else np.inf
        by_word = found.value if found.converged else -np.inf
        return Trial(value, by_word if found.bound is None else found.bound, part.lift(found.theta))

    def require_minimizer(self, used: Mask, theta: Vector) -> None:
        part = restrict(self.problem, used)
        require_minimizer(part.problem, self.lam, theta[part.places])

    def _solved(self, found: Solution, level: float) -> Solution:
        problem, tol = found.problem, _SHARE * self.tol
        if _is_plainly_infeasible(problem):
            raise InfeasibleError
        if not (problem.is_known and problem.is_differentiable):
            return self.solve(problem, self.lam, self.clock)
        if descent.declines(problem) is None:
            with paused():
                from lossreg.solvers.descent.newton import Newton

            found = Newton(problem, self.clock).minimize(self.lam, found.theta, tol).solution
            if found.is_within(tol) or found.value < level:
                return found
        found = polish(found, self.clock)
        if not (found.is_within(self.tol) or self.clock.expired):
            with suppress(NoMinimizerError):
                other = self.solve(problem, self.lam, self.clock)
                bound = max(found.bound or 0.0, other.bound or 0.0)
                found = replace(
                    min(found, other, key=lambda each: each.rank(self.tol)), bound=bound
                )
        return found


def _is_plainly_infeasible(problem: Problem) -> bool:
    """Whether the bounds keep some linear constraint out of reach."""
    region, rows = problem.region, problem.region.rows
    with np.errstate(invalid="ignore"):
        ends = np.nan_to_num(
            [rows.matrix * region.lower, rows.matrix * region.upper], posinf=np.inf, neginf=-np.inf
        )
    low, high = ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
    slack = FEASIBILITY * np.abs(np.where(np.isfinite(ends), ends, 0.0)).sum(axis=(0, 2))
    return bool(np.any((low > rows.upper + slack) | (high < rows.lower - slack)))
