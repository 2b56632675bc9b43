"""Pathwise descent: warm starts along a grid, and the proof of each point."""

from collections.abc import Iterator

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers, norm_subgradients
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.descent.blocks import Blocks
from lossreg.solvers.descent.engine import Outcome
from lossreg.solvers.descent.exact_steps import after_exact_steps
from lossreg.solvers.existence import Existence
from lossreg.solvers.newton_bound import with_newton_bound

NAME = "descent"
_MAX_ITER = 200
# Where lam falls by more than the first ratio, insert warm-start steps of the second.
_LARGEST_RATIO, _STEP_RATIO = 3.0, 1.4
_MOST_STEPS, _CONTINUATION_TOL = 30, 1e-2
# With this many rows for each column, or so few columns, no warm-start steps are needed.
_TALL, _FEW_COLUMNS = 4, 50
_OVERLAP_TOL = 1e-3  # Where the blocks only approximate the penalty, more accuracy is wasted.
_MOST_STALLS = 3
_VANISHED = 1e-20  # An objective this small, per row, is taken to be falling to zero.
_MODERATE_START = 10.0  # From coefficients up to this size, the line search soon finds its way.
_DIVERGED = 1e3  # Per row. The null model has a value of order 1.


class Pathwise:
    """Solves at one ``lam`` after another. ``max_iter`` limits the Newton steps at each."""

    def __init__(
        self,
        problem: Problem,
        tol: float,
        clock: Clock,
        max_iter: int | None,
        existence: Existence,
        start: Vector,
    ) -> None:
        self.problem = problem
        self.clock = clock
        self.existence = existence
        self.max_iter = max_iter
        self.blocks = Blocks(problem, Deadline(clock))
        self.tol = max(tol, _OVERLAP_TOL) if self.blocks.overlap else tol
        self.grid = self.blocks.grid(start, max_iter or _MAX_ITER)

    @property
    def theta(self) -> Vector:
        """The last solution, or else the start."""
        return self.blocks.theta(self.grid)

    def solve(self, lam: float) -> Solution:
        """The solution with its duality gap."""
        self._approach(lam)
        return self._certified(lam, self._descend(lam, self.tol), self.tol)

    def along(self, lambdas: Vector) -> Iterator[Stretch | Solution]:
        """A stretch holds points whose KKT errors prove them optimal."""
        self.grid.expect(len(lambdas))
        jumps = 1 + np.flatnonzero(_LARGEST_RATIO * lambdas[1:] < lambdas[:-1])
        for part in np.split(np.ascontiguousarray(lambdas), jumps):
            self._approach(float(part[0]))
            yield from self._along_neighbours(part)

    def _along_neighbours(self, lambdas: Vector) -> Iterator[Stretch | Solution]:
        aim = self.tol * self.problem.changeable_share
        # The KKT error bounds the gap relative to an objective that is never negative.
        trusts_kkt = self.problem.floor > -np.inf and not self.blocks.overlap
        while len(lambdas):
            used, values, outcome = self.grid.solve(lambdas, aim, trusts_kkt)
            count = len(values)
            proven = count if outcome == Outcome.PROVEN else count - 1
            if proven:
                yield self._existing(self.blocks.stretch(lambdas[:proven], used, values[:proven]))
            if proven < count:
                yield self._certified(float(lambdas[proven]), outcome, aim)
            lambdas = lambdas[count:]

    def _descend(self, lam: float, aim: float) -> Outcome:
        """Solve at one value, for the duality gap to judge."""
        _, _, outcome = self.grid.solve(np.array([lam]), aim, trusts_kkt=False)
        return outcome

    def _approach(self, lam: float) -> None:
        """Approach a distant solution through a sequence of larger values of ``lam``.

        From a distant start, wide data would first activate far more columns than the solution has.
        """
        problem = self.problem
        is_narrow = _TALL * problem.width < problem.n or problem.width <= _FEW_COLUMNS
        if is_narrow or self.max_iter is not None:
            return
        distance = self.grid.distance(lam)
        if distance <= _LARGEST_RATIO:
            return
        heavier = self.blocks.grid_of_multiples(lam, self.theta, _MAX_ITER)
        count = min(int(np.log(distance) / np.log(_STEP_RATIO)), _MOST_STEPS)
        factors = distance / _STEP_RATIO ** np.arange(1, count + 1)
        while len(factors) and not self.clock.expired:
            _, values, _ = heavier.solve(factors, _CONTINUATION_TOL, trusts_kkt=True)
            factors = factors[len(values) :]
        self.grid = self.blocks.grid(self.blocks.theta(heavier), _MAX_ITER)

    def _existing(self, stretch: Stretch) -> Stretch:
        """The stretch, once it is known that a minimizer exists. Its points are near any."""
        theta = np.zeros(self.problem.size)
        theta[stretch.support] = stretch.values[0]
        self.existence.require(self.problem, float(stretch.lambdas[0]), theta)
        return stretch

    def _certified(self, lam: float, outcome: Outcome, aim: float) -> Solution:
        """The last point with its duality gap. While that is too wide, descent goes on."""
        solution = self._with_bound(lam)
        stalls = 0
        while not self._is_final(solution, outcome):
            if outcome == Outcome.CONVERGED and aim > EPS:
                aim /= 10
            else:
                self.existence.require(self.problem, lam, solution.theta)
                solution = self._after_stall(solution)
                stalls += 1
            has_given_up = stalls > _MOST_STALLS or outcome == Outcome.EXHAUSTED
            if has_given_up or solution.is_within(self.tol):
                break
            outcome = self._descend(lam, aim)
            solution = self._with_bound(lam)
        if not solution.timed_out:
            self.existence.require(self.problem, lam, solution.theta)
        return solution

    def _after_stall(self, solution: Solution) -> Solution:
        """The engine's Hessian is too rough for nearly dependent columns, or a nearly exact fit."""
        solution = with_newton_bound(solution, self.tol, self.clock)
        if solution.is_within(self.tol) or self.max_iter is not None:
            return solution
        moved = after_exact_steps(solution, self.tol, self.clock)
        if moved is not solution:
            self.grid = self.blocks.grid(moved.theta, _MAX_ITER)
        return moved

    def _is_final(self, solution: Solution, outcome: Outcome) -> bool:
        is_out_of_steps = outcome == Outcome.EXHAUSTED and self.max_iter is not None
        if is_out_of_steps or solution.timed_out or self.blocks.overlap:
            return True
        has_vanished = solution.value - self.problem.floor <= _VANISHED * self.problem.n
        return has_vanished or solution.is_within(self.tol)

    def _with_bound(self, lam: float) -> Solution:
        """The engine's gradient is only a guess, which the certificate makes dual feasible."""
        problem, theta = self.problem, self.theta
        dual = self.grid.dual()
        neg_gradient = -(dual @ problem.design)
        norms = norm_subgradients(problem, problem.penalty(lam), theta, neg_gradient)
        bound, _ = dual_point(problem, lam, theta, Multipliers(dual, (), norms, neg_gradient))
        return Solution(problem, lam, theta, NAME, bound, timed_out=self.clock.expired)


def starting_point(problem: Problem, lam: float, start: Vector | None) -> Vector:
    """The start within the bounds, or zero if an exponential overflows there."""
    origin = problem.region.projected_zero
    if start is None:
        return origin
    theta = np.clip(start, problem.region.lower, problem.region.upper)
    if problem.loss.is_finite and np.abs(theta).max() <= _MODERATE_START:
        return theta
    value = problem.value(theta, lam)
    if value <= _DIVERGED * problem.n or value < problem.value(origin, lam):
        return theta
    return origin
