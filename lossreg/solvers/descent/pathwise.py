"""Descent as a solver: warm starts along a grid, on a pool of the columns that may matter."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import Restriction, restrict
from lossreg.results.solution import Solution
from lossreg.solvers.descent.blocks import Blocks
from lossreg.solvers.descent.forecast import Visit, extended, forecast
from lossreg.solvers.descent.newton import MAX_ITER, NAME, Descended, Newton
from lossreg.solvers.descent.screen import Screen
from lossreg.solvers.existence import Existence
from lossreg.solvers.grid import GridPoint
from lossreg.solvers.polish.lagrangian import polish
from lossreg.solvers.proof import certify, prove

_UNSCREENED = 400  # Up to this many columns, all are in the pool.
_SPARE = 200
_RUN, _RUN_RATIO = 8, 0.55  # Grid points on one pool. The screen checks them together.
_FAR, _STRIDE = 3.0, 1.4  # A ratio of lam that is not leapt, and the steps that are taken instead.
_MOST_STRIDES, _SCOUTING = 30, 1e-2
_TALL, _FEW = 4, 50  # With this many rows for each column, or so few columns, any leap is quick.
_ROUGH = 1e-3  # A first tolerance, while the pool may still be far from complete.


class Pathwise:
    """``max_iter`` is the user's limit on the Newton steps at each ``lam``, if there is one."""

    def __init__(
        self,
        problem: Problem,
        tol: float,
        clock: Clock,
        max_iter: int | None,
        existence: Existence,
        start: Vector | None,
    ) -> None:
        self.problem, self.tol, self.clock, self.existence = problem, tol, clock, existence
        self.max_iter, self.is_capped = max_iter or MAX_ITER, max_iter is not None
        self.blocks, region = Blocks(problem), problem.region
        self.theta = region.rest if start is None else np.clip(start, region.lower, region.upper)
        self.pool = Restriction.whole(problem)
        self.trail: list[Visit] = []  # On the columns of ``pool``.
        self.screen: Screen | None = None
        self.newton: Newton | None = None

    def along(self, lambdas: Vector) -> Iterator[GridPoint]:
        leaps = 1 + np.flatnonzero(_FAR * lambdas[1:] < lambdas[:-1])
        for part in np.split(lambdas, leaps) if len(lambdas) else []:
            self._approach(float(part[0]))
            yield from self._closely_along(part)

    def _approach(self, lam: float) -> None:
        """Come near a distant solution by way of heavier penalties.

        Taken in one leap, wide data would first let in far more columns than the solution has.
        """
        problem, penalty = self.problem, self.problem.penalty(lam)
        if _TALL * problem.width < problem.n or problem.width <= _FEW or self.is_capped:
            return
        pull = -problem.loss.gradient(problem.fitted(self.theta)) @ problem.design
        strains = self.blocks.measure(self.blocks.terms(penalty), self.theta, pull)[1]
        if (distance := np.max(strains[strains < np.inf], initial=0.0)) > _FAR:
            heavier = replace(problem, fixed=Regularizer.zero(problem.size), varying=penalty)
            scout = Pathwise(
                heavier, _SCOUTING, self.clock, None, Existence(is_waived=True), self.theta
            )
            count = min(int(np.log(distance) / np.log(_STRIDE)), _MOST_STRIDES)
            for _ in scout._closely_along(distance / _STRIDE ** np.arange(1, count + 1)):
                if self.clock.expired:
                    break
            self.theta, self.screen = scout.theta, None

    def _closely_along(self, lambdas: Vector) -> Iterator[GridPoint]:
        """A point counts once no column outside the pool spoils its proof."""
        todo, spare, tol = lambdas.tolist(), _SPARE, self.tol
        while todo:
            ahead = [lam for lam in todo[:_RUN] if lam >= _RUN_RATIO * todo[0]]
            pooled = self._choose_pool(ahead, spare)
            tol = self.tol if pooled is None else tol
            run, lost = self._run(ahead[:1] if pooled is None or tol > self.tol else ahead, tol), 0
            good = len(run)
            if self.screen is not None and pooled is not None:
                duals = np.array([each.dual for each in run])
                good = self.screen.check(np.array(todo[:good]), duals, pooled)
                lost = int(np.count_nonzero(self.screen.needed))
            self.theta = self.pool.lift(run[: good + 1][-1].solution.theta)
            for each in run[:good]:
                self.trail = extended(self.trail, each.visit)
            if tol == self.tol:
                yield from (self._accepted(each, self.pool) for each in run[:good])
                del todo[:good]
            if not good and self.clock.expired:
                last = Solution(self.problem, todo.pop(0), self.theta, NAME, timed_out=True)
                yield GridPoint(certify(last), Restriction.whole(self.problem))
            spare = _SPARE + min(lost, 2 * spare)
            tol = max(_ROUGH, self.tol) if lost > _SPARE and not good else self.tol

    def _choose_pool(self, lambdas: list[float], spare: int) -> Mask | None:
        """Returns the blocks that are in it, or None if all are."""
        problem, blocks, pooled = self.problem, self.blocks, None
        if problem.width > _UNSCREENED and not blocks.overlap:
            self.screen = self.screen or Screen(problem, blocks, self.theta, lambdas[0])
            pooled = self.screen.choose(self.theta, lambdas[-1], spare)
        if pooled is None or 2 * blocks.sizes[pooled].sum() > problem.width:
            pool, pooled, self.screen = Restriction.whole(problem), None, None
        else:
            pool = restrict(problem, blocks.spread(pooled))
        if self.newton is None or self.newton.problem is not pool.problem:
            self.trail = [self._moved(each, pool) for each in self.trail]
            self.pool, self.newton = pool, Newton(pool.problem, self.clock, self.max_iter)
        return pooled

    def _run(self, lambdas: list[float], tol: float) -> list[Descended]:
        assert self.newton is not None
        trail, theta, run = self.trail, self.theta[self.pool.places], []
        for lam in lambdas:
            rough = _ROUGH if self.blocks.overlap else tol
            found = self.newton.minimize(lam, theta, rough, forecast(trail, lam))
            run.append(self._finished(found, tol))
            theta, trail = run[-1].solution.theta, extended(trail, found.visit)
            if self.clock.expired:
                break
        return run

    def _moved(self, visit: Visit, pool: Restriction) -> Visit:
        """From the columns of the last pool to those of the next."""
        theta = self.pool.lift(visit.theta)[pool.places]
        return visit._replace(theta=theta, pull=-(visit.slopes @ pool.problem.design))

    def _finished(self, found: Descended, tol: float) -> Descended:
        """Where descent stalls, the polish takes over: Newton's method on all terms at once."""
        solution = found.solution
        if solution.is_within(tol) or solution.timed_out or (found.exhausted and self.is_capped):
            return found
        self._require_minimizer(solution)
        polished = replace(polish(solution, self.clock), timed_out=self.clock.expired)
        slopes = solution.problem.loss.gradient(solution.problem.fitted(polished.theta))
        return found._replace(solution=polished, dual=slopes, is_polished=True)

    def _accepted(self, found: Descended, pool: Restriction) -> GridPoint:
        solution = found.solution
        self._require_minimizer(solution)
        if not found.is_polished or pool.problem is self.problem:
            return GridPoint(solution, pool)
        # The polish has multipliers of its own, which the other columns were not checked against.
        whole = replace(solution, problem=self.problem, theta=pool.lift(solution.theta))
        return GridPoint(prove(whole, self.tol, self.clock), Restriction.whole(self.problem))

    def _require_minimizer(self, solution: Solution) -> None:
        """The strong set has every unpenalized column with a gradient, so it decides this."""
        if not solution.timed_out:
            self.existence.require(solution.problem, solution.lam, solution.theta)
