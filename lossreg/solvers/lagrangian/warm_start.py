"""Solvers that keep multipliers, and start each point of a grid from the last two."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from lossreg.arrays import Table, Vector, clip
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.exact_ties import with_exact_ties
from lossreg.solvers.existence import require_feasible
from lossreg.solvers.interface import Solver
from lossreg.solvers.lagrangian.model_grid import FINEST_KKT

_NEAR = 0.5  # The last solution is a warm start if the ratio of the values of lam is above this.
_DIVERGED = 1e6  # Times the objective at zero.


class Start(NamedTuple):
    problem: Problem
    lam: float
    theta: Vector
    guess: Multipliers | None
    is_warm: bool  # Whether ``theta`` is thought to be near the solution.


class GridSolver(Protocol):
    """It solves a grid without a certificate at each point."""

    def solve(self, lambdas: Vector) -> tuple[Table, bool]:
        """The proven points at some of the first values, and whether the next has failed."""


FromStart = Callable[[Vector], GridSolver]


class WarmStarted(Solver):
    _history: tuple[Solution, ...] = ()  # The last two solutions.

    def declines(self, lam: float | None) -> str | None:
        if not self.problem.is_known:
            return "it has a user-written term"
        if not self.problem.is_finite_at_zero:
            return "the loss is infinite at its starting point"
        return None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        if start is None:
            return self._solve(self._predicted(lam))
        return self._solve(Start(self.problem, lam, self._within_bounds(start), None, True))

    def resume(self, best: Solution) -> Solution:
        """A solver that has diverged leaves a worse start than zero."""
        origin = replace(best, theta=self.problem.region.projected_zero)
        if not best.value <= _DIVERGED * max(abs(origin.value), self.problem.n):
            return self._solve(Start(self.problem, best.lam, origin.theta, None, False))
        theta = self._within_bounds(best.theta)
        return self._solve(Start(self.problem, best.lam, theta, best.multipliers, True))

    def along(
        self, lambdas: Vector, start: Vector | None = None
    ) -> Iterator[Stretch | Solution] | None:
        positive = lambdas[lambdas > 0].tolist()
        if len(positive) < 2 or self.tol < FINEST_KKT:
            return None
        from_start = self._grid_solver(positive[0], positive[-1])
        return None if from_start is None else self._by_kkt_errors(from_start, lambdas, start)

    @property
    def _leaves_at_failure(self) -> bool:
        """Whether the next solver should take the rest of a grid, once a point is not proven."""
        return False

    @abstractmethod
    def _solve_from(self, start: Start) -> Solution: ...

    def _grid_solver(self, highest: float, lowest: float) -> FromStart | None:
        """What makes the solver of a grid between these values, if there is one."""
        return None

    def _by_kkt_errors(
        self, from_start: FromStart, lambdas: Vector, start: Vector | None
    ) -> Iterator[Stretch | Solution]:
        """Where the KKT error does not prove a point, it is solved on its own, with its gap.

        The cause may last, so the grid's solver is tried again only after 1, 2, 4, ... such points.
        """
        theta = self._within_bounds(np.zeros(self.problem.size) if start is None else start)
        is_warm = start is not None
        solver = None
        failures = 0
        while len(lambdas):
            is_due = failures.bit_count() <= 1
            if lambdas[0] > 0 and is_due and not self.clock.expired:
                solver = solver or from_start(theta)
                proven, has_failed = solver.solve(lambdas[lambdas > 0])
                if len(proven):
                    yield self._stretch(lambdas[: len(proven)], proven)
                    lambdas = lambdas[len(proven) :]
                    theta = proven[-1]
                    is_warm = True
                    failures = 0
                if not has_failed:
                    continue
                if self._leaves_at_failure and not self.clock.expired:
                    return
            remembers = failures > 0 and bool(self._history)
            solution = self.solve(float(lambdas[0]), theta if is_warm and not remembers else None)
            yield solution
            lambdas = lambdas[1:]
            theta = solution.theta
            is_warm = True
            solver = None
            failures += 1

    def _stretch(self, lambdas: Vector, thetas: Table) -> Stretch:
        thetas = with_exact_ties(self.problem, lambdas, thetas)
        self.existence.require(self.problem, lambdas[-1], thetas[-1])
        return Stretch.of_table(lambdas, thetas)

    def _solve(self, start: Start) -> Solution:
        problem, lam = self.problem, start.lam
        may_be_infeasible = len(problem.region.rows) > 0 and not self._history
        if may_be_infeasible and problem.violation(start.theta, lam).relative > 0:
            require_feasible(problem, self.clock)
        found = self._solve_from(start)
        self._history = (*self._history[-1:], found) if found.is_within(self.tol) else ()
        if self.clock.expired:
            return replace(found, timed_out=True)
        self.existence.require(problem, lam, found.theta)
        return found

    def _predicted(self, lam: float) -> Start:
        """The point and the multipliers, from the line through the last two solutions."""
        problem = self.problem
        near = [x for x in self._history if _NEAR * max(x.lam, lam) <= min(x.lam, lam)]
        if not near:
            theta = self._history[-1].theta if self._history else problem.region.projected_zero
            return Start(problem, lam, theta, None, False)
        earlier = near[0]
        last = near[-1]
        guess = last.multipliers
        if guess is None or earlier.multipliers is None or not earlier.lam > last.lam > lam:
            return Start(problem, lam, last.theta, guess, guess is not None)
        share = (lam - last.lam) / (last.lam - earlier.lam)

        def ahead(now: Vector, before: Vector) -> Vector:
            return now + share * (now - before) if len(now) == len(before) else now

        guess = replace(
            guess,
            rows=ahead(guess.rows, earlier.multipliers.rows),
            norms=tuple(map(ahead, guess.norms, earlier.multipliers.norms)),
        )
        theta = self._within_bounds(
            np.where(last.theta == 0, 0.0, ahead(last.theta, earlier.theta))
        )
        is_finite = problem.loss.is_finite or np.isfinite(problem.loss_value(theta))
        return Start(problem, lam, theta if is_finite else last.theta, guess, True)

    def _within_bounds(self, theta: Vector) -> Vector:
        return clip(theta, self.problem.region.lower, self.problem.region.upper)
