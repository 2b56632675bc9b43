"""Descent for ``minimize L(X theta) + R(theta)`` within bounds, where the loss L is differentiable.

R is a sum of L1, L2 and group norms, so it splits into blocks of coefficients. The KKT conditions
are that ``-X_b' gradient(L)`` lies in the subdifferential of ``R_b`` for each block b. The method
is proximal Newton with block coordinate descent on a working set, warm-started along the grid. It
stops when the duality gap is within the tolerance. See docs/descent.md.
"""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

from lossreg.arrays import Vector
from lossreg.clock import paused
from lossreg.model.norms import GroupNorm
from lossreg.results.solution import Solution
from lossreg.results.vertices import Patch
from lossreg.solvers.descent import krylov
from lossreg.solvers.interface import Solver


class Descent(Solver):
    name = "descent"
    options = ("max_iter",)
    _pathwise: Any = None  # It holds the last solution, from which the next one starts.

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        if not problem.is_known:
            return "it has a user-written term"
        if not problem.loss.is_differentiable:
            return "the loss has a kink, so it is not differentiable"
        if not problem.region.is_box:
            return "it has a constraint other than Bounds"
        if not problem.is_finite_at_zero:
            return "the loss is infinite at its starting point"
        if problem.fixed.composites or problem.varying.composites:
            return "its penalty is not a sum of L1, L2 and group norms of the coefficients"
        norms = [*problem.fixed.norms, *problem.varying.norms]
        if not all(isinstance(norm, GroupNorm) for norm in norms if norm.covered.any()):
            return "Linf ties all coefficients together, as SortedL1 does, so none can move alone"
        return None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        return self._from(start).solve(lam)

    def along(self, lambdas: Vector) -> Iterator[Patch | Solution]:
        start, positive = None, lambdas[lambdas > 0]
        if (
            len(positive) > 1
            and self._max_iter() is None
            and krylov.applies(self.problem, self.tol)
        ):
            for patch in krylov.along(self.problem, positive, self.clock):
                yield patch
                start, lambdas = patch.values[-1], lambdas[len(patch.lambdas) :]
        if len(lambdas):
            yield from self._from(start).along(lambdas)

    def _from(self, start: Vector | None) -> Any:
        if self._pathwise is None or start is not None:
            with paused():  # Importing the kernels loads Numba.
                from lossreg.solvers.descent.pathwise import Pathwise
            limits = self.tol, self.clock, self._max_iter(), self.existence
            self._pathwise = Pathwise(self.problem, *limits, start)
        return self._pathwise

    def _max_iter(self) -> int | None:
        count = self.context.settings.options.get("max_iter")
        if not (count is None or (isinstance(count, Integral) and int(count) > 0)):
            raise ValueError(f"max_iter must be a positive integer, not {count!r}.")
        return None if count is None else int(count)
