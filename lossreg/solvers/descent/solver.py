"""Descent for ``minimize L(X theta) + R(theta)`` within bounds, where the loss L is differentiable.

R is a sum of L1, L2 and group norms, so it splits into blocks of coefficients. The KKT conditions
are that ``-X_b' gradient(L)`` lies in the subdifferential of ``R_b`` for each block b. The method
is proximal Newton with block coordinate descent on a working set, warm-started along the grid. It
stops when the duality gap is within the tolerance. See docs/descent.md.
"""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.model.norms import GroupNorm
from lossreg.model.shifts import first_at_zero, free_shifts, identified, with_first_held
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.descent.limited import Limited, why_not_limited
from lossreg.solvers.descent.pathwise import NAME, Pathwise, starting_point
from lossreg.solvers.interface import Solver


class Descent(Solver):
    name = NAME
    options = ("max_iter",)
    _pathwise: Pathwise | None = None  # It holds the last solution, from which the next starts.
    _is_free: Mask = np.zeros(0, bool)  # The shifts that it holds.

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        if not problem.is_known:
            return "it has a user-written term"
        if not problem.loss.is_differentiable:
            return "the loss has a kink, so it is not differentiable"
        if len(problem.region.rows):
            return "it has a constraint other than Bounds and a limit"
        if not problem.is_finite_at_zero:
            return "the loss is infinite at its starting point"
        if problem.fixed.composites or problem.varying.composites:
            return "its penalty is not a sum of L1, L2 and group norms of the coefficients"
        norms = [*problem.fixed.norms, *problem.varying.norms]
        if not all(isinstance(norm, GroupNorm) for norm in norms if norm.covered.any()):
            return "Linf ties all coefficients together, as SortedL1 does, so none can move alone"
        return why_not_limited(problem, lam) if problem.region.budgets else None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        return self._own(self._from(start, lam).solve(lam))

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch | Solution]:
        """Values of zero go apart, since they leave more coefficients unpenalized."""
        for part in np.split(lambdas, [np.count_nonzero(lambdas)]):
            if len(part) == 0 or (part[0] == 0 and self.declines(0.0)):
                continue
            for found in self._from(start, float(part[0])).along(part):
                yield self._own(found) if isinstance(found, Solution) else found
            start = None

    def _own(self, solution: Solution) -> Solution:
        if solution.problem is self.problem:
            return solution
        theta = identified(self.problem, solution.lam, solution.theta)
        return replace(solution, problem=self.problem, theta=theta)

    def _from(self, start: Vector | None, lam: float) -> Pathwise:
        """Newton's equations need any shift held that changes nothing, as a multinomial has."""
        problem = self.problem
        is_free = free_shifts(problem, lam)
        if self._pathwise is not None and start is None:
            if np.array_equal(is_free, self._is_free):
                return self._pathwise
            start = self._pathwise.theta
        if is_free.any():
            problem = with_first_held(problem, is_free)
            start = None if start is None else first_at_zero(start, is_free)
        theta = starting_point(problem, lam, start)
        max_iter = self._max_iter()
        kind = Limited if problem.region.budgets else Pathwise
        self._pathwise = kind(problem, self.tol, self.clock, max_iter, self.existence, theta)
        self._is_free = is_free
        return self._pathwise

    def _max_iter(self) -> int | None:
        count = self.context.settings.options.get("max_iter")
        if not (count is None or (isinstance(count, Integral) and int(count) > 0)):
            raise ValueError(f"max_iter must be a positive integer, not {count!r}.")
        return None if count is None else int(count)
