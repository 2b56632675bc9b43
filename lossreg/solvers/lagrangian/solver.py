"""The method of multipliers as a solver, for any penalty and constraint whose facts are known.

It is the polish, started with wide zones of smoothing. On wide data it works on the columns that
are in the model or nearest to entering it, and adds more until the gap on all columns is closed.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.model.restriction import restrict
from lossreg.results.certificate import dual_point, with_bound
from lossreg.results.multipliers import (
    Multipliers,
    neg_gradient_of,
    norm_subgradients,
    with_budgets,
)
from lossreg.results.solution import Solution
from lossreg.solvers.existence import require_feasible
from lossreg.solvers.interface import Solver
from lossreg.solvers.lagrangian import ascent, clusters, rows
from lossreg.solvers.lagrangian.blocks import TooLargeError
from lossreg.solvers.lagrangian.polish import NARROW, Schedule, polish

_COLD, _WARM = [1e-1, 1e-2, 1e-3, 1e-4, *NARROW], [1e-3, 1e-5, *NARROW[2:]]
_SETTLED = 1e-11
_NEAR = 0.5  # The last solution is a warm start if the ratio of the values of lam is above this.
_UNSCREENED, _FEWEST_NEW, _NEW_SHARE = 300, 50, 0.3


class Lagrangian(Solver):
    name = "lagrangian"
    _history: tuple[Solution, ...] = ()  # The last two solutions.

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        if not problem.is_known:
            return "it has a user-written term"
        return None if problem.is_finite_at_zero else "the loss is infinite at its starting point"

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        problem, (theta, guess) = self.problem, self._start(lam, start)
        if (
            len(problem.region.rows)
            and not self._history
            and problem.violation(theta, lam).relative
        ):
            require_feasible(problem)
        schedule = Schedule(
            _COLD if guess is None and start is None else _WARM, self.tol / 10, _SETTLED
        )
        used = (theta != 0) | (problem.region.projected_zero != 0) | (problem.width <= _UNSCREENED)
        while True:
            used = self._widened(used, lam, theta, guess)
            part = restrict(problem, used)
            inner = guess and Multipliers(
                guess.rows, (), tuple(v[part.places] for v in guess.norms)
            )
            found = self._on_columns(part.problem, lam, theta[part.places], inner, schedule)
            if part.problem is problem:
                break
            is_stuck = found.is_feasible and not found.is_within(self.tol)
            found = self._on_all_columns(found, theta := part.lift(found.theta))
            if found.is_within(self.tol) or is_stuck or self.clock.expired:
                break
            guess, schedule = found.multipliers, schedule._replace(widths=_WARM)
        if not self.clock.expired:
            self.existence.require(problem, lam, found.theta)
        self._history = (*self._history[-1:], found) if found.is_within(self.tol) else ()
        return replace(found, timed_out=True) if self.clock.expired else found

    def _on_all_columns(self, found: Solution, theta: Vector) -> Solution:
        """A working set's solution, with the bound that its multipliers give the whole problem."""
        problem, lam, guess = self.problem, found.lam, found.multipliers
        if guess is None:
            return with_bound(replace(found, problem=problem, theta=theta))
        penalty = with_budgets(problem, lam, guess.budget_duals)[0]
        rest = neg_gradient_of(problem, penalty, guess.rows)
        guess = replace(
            guess, norms=norm_subgradients(problem, penalty, theta, rest), neg_gradient=rest
        )
        bound = dual_point(problem, lam, theta, guess)[0]
        return replace(found, problem=problem, theta=theta, bound=bound, multipliers=guess)

    def _on_columns(
        self,
        problem: Problem,
        lam: float,
        theta: Vector,
        guess: Multipliers | None,
        schedule: Schedule,
    ) -> Solution:
        point = Solution(problem, lam, theta, self.name)
        if clusters.applies(problem, lam):
            theta = clusters.find_clusters(problem, lam, theta, self.tol / 4, self.clock)
            if (point := with_bound(replace(point, theta=theta))).is_within(self.tol):
                return point
            guess, schedule = point.multipliers, schedule._replace(widths=_WARM)
        elif ascent.applies(problem, lam):
            return ascent.solve(point, guess, self.tol, self.clock)
        elif rows.applies(problem):
            with suppress(TooLargeError, OutOfTimeError, np.linalg.LinAlgError):
                if guess is None:
                    point = replace(point, theta=rows.rough_start(problem, lam, theta, self.clock))
                if (point := rows.solve(point, guess, self.clock)).is_within(
                    self.tol
                ) or self.clock.expired:
                    return point
                guess, schedule = point.multipliers, schedule._replace(widths=_WARM)
        return polish(point, self.clock, schedule=schedule, guess=guess)

    def _start(self, lam: float, start: Vector | None) -> tuple[Vector, Multipliers | None]:
        """The point and the multipliers, from the line through the last two solutions."""
        region = self.problem.region
        near = [x for x in self._history if _NEAR * max(x.lam, lam) <= min(x.lam, lam)]
        if start is not None or not near:
            theta = self._history[-1].theta if self._history else region.projected_zero
            return np.clip(theta if start is None else start, region.lower, region.upper), None
        last, guess = near[-1], near[-1].multipliers
        if len(near) < 2 or not (guess and near[0].multipliers) or not near[0].lam > last.lam > lam:
            return last.theta, guess
        share, earlier = (lam - last.lam) / (last.lam - near[0].lam), near[0].multipliers

        def ahead(now: Vector, before: Vector) -> Vector:
            return now + share * (now - before) if len(now) == len(before) else now

        theta = np.where(last.theta == 0, 0.0, ahead(last.theta, near[0].theta))
        norms = tuple(map(ahead, guess.norms, earlier.norms))
        guess = replace(guess, rows=ahead(guess.rows, earlier.rows), norms=norms)
        theta = np.clip(theta, region.lower, region.upper)
        is_finite = self.problem.loss.is_finite or np.isfinite(self.problem.loss_value(theta))
        return theta if is_finite else last.theta, guess

    def _widened(self, used: Mask, lam: float, theta: Vector, guess: Multipliers | None) -> Mask:
        """With the columns whose gradients are largest, relative to their kinks at zero."""
        problem, penalty = self.problem, self.problem.penalty(lam)
        kinks = penalty.separable.l1 + sum(norm.sparsifies * norm.weights for norm in penalty.norms)
        used = used | (kinks == 0)
        count = max(_FEWEST_NEW, int(_NEW_SHARE * np.count_nonzero(used)))
        if 2 * (np.count_nonzero(used) + count) > problem.size or ascent.applies(problem, lam):
            return np.ones(problem.size, bool)
        if guess is None or guess.neg_gradient is None:
            gradient = problem.loss.gradient(problem.fitted(theta)) @ problem.design
        else:
            gradient = guess.neg_gradient
        ratios = np.abs(gradient) / np.where(used, np.inf, kinks) - used
        used[np.argpartition(-ratios, count)[:count]] = True
        return used
