"""Descent as a solver: warm starts along a grid, on a pool of the columns that may matter."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.model.problem import Problem
from lossreg.model.restriction import Restriction, restrict
from lossreg.model.subgradient import slope_intervals
from lossreg.results.solution import Solution
from lossreg.solvers.descent.blocks import Blocks, most_strained
from lossreg.solvers.descent.newton import MAX_ITER, Descended, Newton
from lossreg.solvers.descent.scope import NAME
from lossreg.solvers.existence import require_minimizer
from lossreg.solvers.grid import GridPoint
from lossreg.solvers.polish.lagrangian import polish, prove
from lossreg.solvers.settings import Clock, Settings

History = list[tuple[float, Vector]]  # The last two solutions.

_UNSCREENED = 400  # Up to this many columns, all are in the pool.
_SPARE = 200
_RUN = 8  # Grid points on one pool. All of them are checked by one product with X.
_NEAR = 0.7  # Neighbours on a grid, at this ratio or closer, predict the next solution.
_ROUGH = 1e-3  # A first tolerance, while the pool may still be far from complete.


class DescentSolver:
    name = NAME

    def __init__(
        self, problem: Problem, settings: Settings, clock: Clock, start: Vector | None = None
    ) -> None:
        self.problem, self.tol, self.clock = problem, settings.tol, clock
        self.max_iter, self.is_capped = _read_max_iter(settings), "max_iter" in settings.options
        self.blocks, region = Blocks(problem), problem.region
        self.theta = region.rest if start is None else np.clip(start, region.lower, region.upper)
        self.history: History = []
        self.pull: Vector | None = None  # On every column, at or near ``theta``.
        self.newton: Newton | None = None
        self._has_minimizer: set[bool] = set()  # Only whether lam is positive matters.

    def solve(self, lam: float) -> Solution:
        ((solution, pool),) = self.along(np.array([lam]))
        return replace(solution, problem=self.problem, theta=pool.lift(solution.theta))

    def along(self, lambdas: Vector) -> Iterator[GridPoint]:
        """A point counts once no column outside the pool spoils its proof."""
        todo, spare = lambdas.tolist(), _SPARE
        needed, tol = np.zeros(len(self.blocks.sizes), bool), self.tol
        while todo:
            pool, pooled = self._pool(todo[:_RUN][-1], needed, spare)
            whole = pool.problem is self.problem
            tol = self.tol if whole else tol
            run = self._run(pool, todo[: 1 if whole or tol > self.tol else _RUN], tol)
            needed[:] = False
            if not whole:
                run = self._screened(run, pool, pooled, needed)
            if tol == self.tol:
                yield from (self._accepted(each, pool) for each in run)
                del todo[: len(run)]
            if not run and self.clock.expired:
                last = Solution(self.problem, todo.pop(0), self.theta, NAME, timed_out=True)
                yield GridPoint(prove(last, self.tol), Restriction.whole(self.problem))
            lost = np.count_nonzero(needed)
            spare = _SPARE + min(int(lost), 2 * spare)
            tol = max(_ROUGH, self.tol) if lost > _SPARE and not run else self.tol

    def _pool(self, lam: float, needed: Mask, spare: int) -> tuple[Restriction, Mask]:
        problem, blocks = self.problem, self.blocks
        if problem.width <= _UNSCREENED or blocks.overlap:
            return Restriction.whole(problem), needed
        if self.pull is None:
            self.pull = -slope_intervals(problem, self.theta)[0] @ problem.X
        strains = blocks.measure(blocks.terms(problem.penalty(lam)), self.theta, self.pull)[1]
        busy = np.count_nonzero(strains == np.inf)
        strains[needed & (strains < np.inf)] += np.max(strains[strains < np.inf], initial=0.0) + 1
        pooled = most_strained(strains, 0.0, spare + int(busy))
        used = blocks.spread(pooled)
        if 2 * np.count_nonzero(used) > problem.width:
            return Restriction.whole(problem), pooled
        return restrict(problem, used), pooled

    def _run(self, pool: Restriction, lambdas: list[float], tol: float) -> list[Descended]:
        if self.newton is None or self.newton.problem is not pool.problem:
            self.newton = Newton(pool.problem, lambda: self.clock.expired, self.max_iter)
        history, run = [(lam, theta[pool.places]) for lam, theta in self.history], []
        theta = self.theta[pool.places]
        for lam in lambdas:
            start = _predicted(history, lam, pool.problem) if len(history) > 1 else theta
            run.append(self._finished(self.newton, lam, start, tol))
            theta = run[-1].solution.theta
            history = _extended(history, lam, theta)
            if self.clock.expired:
                break
        if pool.problem is self.problem:
            self.theta, self.history, self.pull = theta, history, None
        return run

    def _finished(self, newton: Newton, lam: float, start: Vector, tol: float) -> Descended:
        """Where descent stalls, the polish takes over: Newton's method on all terms at once."""
        found = newton.minimize(lam, start, _ROUGH if self.blocks.overlap else tol)
        solution = found.solution
        if solution.is_within(tol) or solution.timed_out or (found.exhausted and self.is_capped):
            return found
        self._require_minimizer(solution)
        polished = polish(solution, enough=lambda bound: self.clock.expired)
        slopes = slope_intervals(solution.problem, polished.theta)[0]
        return found._replace(solution=polished, dual=slopes, is_polished=True)

    def _screened(
        self, run: list[Descended], pool: Restriction, pooled: Mask, needed: Mask
    ) -> list[Descended]:
        """The points before the first that fails. Marks the blocks that should have moved."""
        pulls, count = -np.array([each.dual for each in run]) @ self.problem.X, len(run)
        for k, each in enumerate(run):
            lam, theta = each.solution.lam, pool.lift(each.solution.theta)
            pull = np.ascontiguousarray(pulls[k])
            terms = self.blocks.terms(self.problem.penalty(lam))
            needed |= (self.blocks.measure(terms, theta, pull)[1] > 1) & ~pooled
            count = min(count, k) if needed.any() else count
            if k <= count:
                self.theta, self.pull = theta, pull
            if k < count:
                self.history = _extended(self.history, lam, theta)
        return run[:count]

    def _accepted(self, found: Descended, pool: Restriction) -> GridPoint:
        solution = found.solution
        self._require_minimizer(solution)
        if not found.is_polished or pool.problem is self.problem:
            return GridPoint(solution, pool)
        # The polish has multipliers of its own, which the other columns were not checked against.
        whole = replace(solution, problem=self.problem, theta=pool.lift(solution.theta))
        return GridPoint(prove(whole, self.tol), Restriction.whole(self.problem))

    def _require_minimizer(self, solution: Solution) -> None:
        """Every unpenalized column that is pulled on is in the pool, so the pool decides this."""
        if (solution.lam > 0) not in self._has_minimizer:
            require_minimizer(solution.problem, solution.lam, solution.theta)
            self._has_minimizer.add(solution.lam > 0)


def _extended(history: History, lam: float, theta: Vector) -> History:
    return [*[each for each in history if each[0] != lam][-1:], (lam, theta)]


def _predicted(history: History, lam: float, problem: Problem) -> Vector:
    """The line through the last two solutions, as far as it keeps their signs."""
    (before, old), (last, theta) = history
    if not _NEAR * last <= lam < last < before or last - lam > 2 * (before - last):
        return theta
    ahead = theta + (theta - old) * (last - lam) / (before - last)
    ahead[: problem.width] *= (ahead * theta > 0)[: problem.width]
    return np.clip(ahead, problem.region.lower, problem.region.upper)


def _read_max_iter(settings: Settings) -> int:
    for name in settings.options.keys() - {"max_iter"}:
        raise ValueError(f"Unknown option {name!r} for descent. Its only option is 'max_iter'.")
    count = settings.options.get("max_iter", MAX_ITER)
    if not (isinstance(count, Integral) and int(count) > 0):
        raise ValueError(f"max_iter must be a positive integer, not {count!r}.")
    return int(count)
