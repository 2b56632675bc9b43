"""Pathwise descent: warm starts along a grid, on a strong set of the columns."""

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
from lossreg.solvers.descent.extrapolation import Iterate, extended, extrapolate
from lossreg.solvers.descent.newton import MAX_ITER, NAME, Newton, NewtonResult
from lossreg.solvers.descent.screen import Screen
from lossreg.solvers.existence import Existence
from lossreg.solvers.grid import GridPoint
from lossreg.solvers.polish.lagrangian import polish
from lossreg.solvers.proof import certify, prove

_UNSCREENED = 400  # Up to this many columns, all are in the strong set.
_SPARE = 200
# So many grid points, over at most this ratio of lam, share a strong set and a KKT check.
_RUN, _RUN_RATIO = 8, 0.55
# Where lam falls by more than the first ratio, insert warm-start steps of the second.
_LARGEST_RATIO, _STEP_RATIO = 3.0, 1.4
_MOST_STEPS, _CONTINUATION_TOL = 30, 1e-2
# With this many rows for each column, or so few columns, no warm-start steps are needed.
_TALL, _FEW = 4, 50
_ROUGH = 1e-3  # A first tolerance, while the strong set may still lack many columns.


class Pathwise:
    """Solves at one ``lam`` after another. ``max_iter`` limits the Newton steps at each."""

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
        self.theta = (
            region.projected_zero if start is None else np.clip(start, region.lower, region.upper)
        )
        self.strong_set = Restriction.whole(problem)
        self.history: list[Iterate] = []  # On the columns of ``strong_set``.
        self.screen: Screen | None = None
        self.newton: Newton | None = None

    def along(self, lambdas: Vector) -> Iterator[GridPoint]:
        jumps = 1 + np.flatnonzero(_LARGEST_RATIO * lambdas[1:] < lambdas[:-1])
        for part in np.split(lambdas, jumps) if len(lambdas) else []:
            self._continue_to(float(part[0]))
            yield from self._along_neighbours(part)

    def _continue_to(self, lam: float) -> None:
        """Approach a distant solution through a sequence of larger values of ``lam``.

        From a distant start, wide data would first activate far more columns than the solution has.
        """
        problem, penalty = self.problem, self.problem.penalty(lam)
        if _TALL * problem.width < problem.n or problem.width <= _FEW or self.is_capped:
            return
        neg_gradient = -problem.loss.gradient(problem.fitted(self.theta)) @ problem.design
        violations = self.blocks.kkt_violations(
            self.blocks.terms(penalty), self.theta, neg_gradient
        )[1]
        if (distance := np.max(violations[violations < np.inf], initial=0.0)) > _LARGEST_RATIO:
            heavier = replace(problem, fixed=Regularizer.zero(problem.size), varying=penalty)
            continuation = Pathwise(
                heavier, _CONTINUATION_TOL, self.clock, None, Existence(is_waived=True), self.theta
            )
            count = min(int(np.log(distance) / np.log(_STEP_RATIO)), _MOST_STEPS)
            for _ in continuation._along_neighbours(
                distance / _STEP_RATIO ** np.arange(1, count + 1)
            ):
                if self.clock.expired:
                    break
            self.theta, self.screen = continuation.theta, None

    def _along_neighbours(self, lambdas: Vector) -> Iterator[GridPoint]:
        """Solve at neighbouring values of ``lam`` on one strong set.

        A solution is accepted once every excluded column meets the KKT conditions. Otherwise the
        violators are added, and it is solved again.
        """
        todo, spare, tol = lambdas.tolist(), _SPARE, self.tol
        while todo:
            ahead = [lam for lam in todo[:_RUN] if lam >= _RUN_RATIO * todo[0]]
            in_strong_set = self._choose_strong_set(ahead, spare)
            tol = self.tol if in_strong_set is None else tol
            run = self._run(ahead[:1] if in_strong_set is None or tol > self.tol else ahead, tol)
            good, violator_count = len(run), 0
            if self.screen is not None and in_strong_set is not None:
                duals = np.array([each.dual for each in run])
                good = self.screen.check(np.array(todo[:good]), duals, in_strong_set)
                violator_count = int(np.count_nonzero(self.screen.violators))
            self.theta = self.strong_set.lift(run[: good + 1][-1].solution.theta)
            for each in run[:good]:
                self.history = extended(self.history, each.iterate)
            if tol == self.tol:
                yield from (self._accepted(each, self.strong_set) for each in run[:good])
                del todo[:good]
            if not good and self.clock.expired:
                last = Solution(self.problem, todo.pop(0), self.theta, NAME, timed_out=True)
                yield GridPoint(certify(last), Restriction.whole(self.problem))
            spare = _SPARE + min(violator_count, 2 * spare)
            tol = max(_ROUGH, self.tol) if violator_count > _SPARE and not good else self.tol

    def _choose_strong_set(self, lambdas: list[float], spare: int) -> Mask | None:
        """Returns the blocks in the strong set, or None if all are."""
        problem, blocks, in_strong_set = self.problem, self.blocks, None
        if problem.width > _UNSCREENED and not blocks.overlap:
            self.screen = self.screen or Screen(problem, blocks, self.theta, lambdas[0])
            in_strong_set = self.screen.choose(self.theta, lambdas[-1], spare)
        if in_strong_set is None or 2 * blocks.sizes[in_strong_set].sum() > problem.width:
            strong_set, in_strong_set, self.screen = Restriction.whole(problem), None, None
        else:
            strong_set = restrict(problem, blocks.spread(in_strong_set))
        if self.newton is None or self.newton.problem is not strong_set.problem:
            self.history = [self._moved(each, strong_set) for each in self.history]
            self.strong_set = strong_set
            self.newton = Newton(strong_set.problem, self.clock, self.max_iter)
        return in_strong_set

    def _run(self, lambdas: list[float], tol: float) -> list[NewtonResult]:
        assert self.newton is not None
        history, theta, run = self.history, self.theta[self.strong_set.places], []
        for lam in lambdas:
            rough = _ROUGH if self.blocks.overlap else tol
            found = self.newton.minimize(lam, theta, rough, extrapolate(history, lam))
            run.append(self._finished(found, tol))
            theta, history = run[-1].solution.theta, extended(history, found.iterate)
            if self.clock.expired:
                break
        return run

    def _moved(self, iterate: Iterate, strong_set: Restriction) -> Iterate:
        """Carry a vector from the columns of the last strong set to those of the next."""
        theta = self.strong_set.lift(iterate.theta)[strong_set.places]
        return iterate._replace(
            theta=theta, neg_gradient=-(iterate.row_gradient @ strong_set.problem.design)
        )

    def _finished(self, found: NewtonResult, tol: float) -> NewtonResult:
        """Where descent stalls, the polish takes over: Newton's method on all terms at once."""
        solution = found.solution
        if solution.is_within(tol) or solution.timed_out or (found.exhausted and self.is_capped):
            return found
        self._require_minimizer(solution)
        polished = replace(polish(solution, self.clock), timed_out=self.clock.expired)
        row_gradient = solution.problem.loss.gradient(solution.problem.fitted(polished.theta))
        return found._replace(solution=polished, dual=row_gradient, is_polished=True)

    def _accepted(self, found: NewtonResult, strong_set: Restriction) -> GridPoint:
        solution = found.solution
        self._require_minimizer(solution)
        if not found.is_polished or strong_set.problem is self.problem:
            return GridPoint(solution, strong_set)
        # The other columns were not checked against the multipliers of the polish.
        whole = replace(solution, problem=self.problem, theta=strong_set.lift(solution.theta))
        return GridPoint(prove(whole, self.tol, self.clock), Restriction.whole(self.problem))

    def _require_minimizer(self, solution: Solution) -> None:
        """Check existence on the strong set, which has every unpenalized column with a gradient."""
        if not solution.timed_out:
            self.existence.require(solution.problem, solution.lam, solution.theta)
