"""The method of multipliers as a solver, for any penalty and constraint whose facts are known.

It is the polish, started with wide zones of smoothing. On wide data it works on the columns that
are in the model or violate their KKT conditions, and adds violators until none is left.
"""

from dataclasses import replace

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.model.restriction import restrict
from lossreg.results.certificate import dual_point
from lossreg.results.kkt import stationarity
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.existence import require_feasible
from lossreg.solvers.interface import Solver
from lossreg.solvers.polish.lagrangian import NARROW, Schedule, polish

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
        if not problem.loss.is_differentiable:
            return "the loss has a kink"
        return None if problem.is_finite_at_zero else "the loss is infinite at its starting point"

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        problem, (theta, guess) = self.problem, self._start(lam, start)
        if (
            len(problem.region.rows)
            and not self._history
            and problem.region.violation(theta).relative
        ):
            require_feasible(problem)
        widths = _COLD if guess is None and start is None else _WARM
        schedule = Schedule(widths, self.tol / 10, _SETTLED)
        used = self._first_columns(lam, theta, guess)
        while True:
            part = restrict(problem, used)
            inner = guess and replace(guess, norms=tuple(v[part.places] for v in guess.norms))
            point = Solution(part.problem, lam, theta[part.places], self.name)
            found = polish(point, self.clock, schedule=schedule, guess=inner)
            if part.problem is problem:
                break
            theta, guess = part.lift(found.theta), found.multipliers
            guess = guess and replace(guess, norms=())
            wider = self._widened(used, lam, theta, guess) if guess else np.ones(problem.size, bool)
            if guess and (np.array_equal(wider, used) or self.clock.expired):
                guess = replace(guess, norms=stationarity(problem, lam, theta, guess).norms)
                bound, guess = dual_point(problem, lam, theta, guess)
                found = replace(found, problem=problem, theta=theta, bound=bound, multipliers=guess)
                if found.is_within(self.tol) or self.clock.expired or found.is_feasible:
                    break
                wider = np.ones(problem.size, bool)
            used, schedule = wider, schedule._replace(widths=_WARM)
        if not self.clock.expired:
            self.existence.require(problem, lam, found.theta)
        self._history = (*self._history[-1:], found) if found.is_within(self.tol) else ()
        return replace(found, timed_out=self.clock.expired)

    def _start(self, lam: float, start: Vector | None) -> tuple[Vector, Multipliers | None]:
        """The point and the multipliers, from the line through the last two solutions."""
        region = self.problem.region
        near = [x for x in self._history if _NEAR * max(x.lam, lam) <= min(x.lam, lam)]
        if start is not None or not near:
            last = self._history[-1].theta if self._history else region.projected_zero
            return np.clip(last if start is None else start, region.lower, region.upper), None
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
        return theta if np.isfinite(self.problem.loss_value(theta)) else last.theta, guess

    def _first_columns(self, lam: float, theta: Vector, guess: Multipliers | None) -> Mask:
        problem, penalty = self.problem, self.problem.penalty(lam)
        has_kink = np.any([penalty.separable.l1 > 0, *(x.sparsifies for x in penalty.norms)], 0)
        used = (theta != 0) | ~has_kink | (problem.region.projected_zero != 0)
        if problem.width <= _UNSCREENED or 2 * np.count_nonzero(used) > problem.size:
            return np.ones(problem.size, bool)
        if guess is None:
            count = sum(map(len, problem.mapped_terms(penalty)))
            gradient = problem.loss.gradient(problem.fitted(theta))
            guess = Multipliers(np.pad(gradient, (0, count - len(gradient))), (), ())
        return self._widened(used, lam, theta, replace(guess, norms=()))

    def _widened(self, used: Mask, lam: float, theta: Vector, guess: Multipliers) -> Mask:
        """With the columns outside that violate their KKT conditions most."""
        violations = np.abs(stationarity(self.problem, lam, theta, guess).residual) * ~used
        violators = np.flatnonzero(violations > self.problem.fit_rounding(theta) * self.problem.n)
        count = max(_FEWEST_NEW, int(_NEW_SHARE * np.count_nonzero(used)))
        wider = used.copy()
        wider[violators[np.argsort(-violations[violators])[:count]]] = True
        return wider
