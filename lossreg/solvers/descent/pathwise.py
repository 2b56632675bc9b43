"""Pathwise descent: warm starts along a grid, on a strong set of the columns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import Restriction, restrict
from lossreg.results.solution import Solution
from lossreg.results.vertices import Patch
from lossreg.solvers.descent.blocks import Blocks
from lossreg.solvers.descent.kernels.prediction import MEMORY
from lossreg.solvers.descent.newton import MAX_ITER, NAME, Iterates, Newton
from lossreg.solvers.descent.quadratic import holds_gram
from lossreg.solvers.descent.screen import Screen
from lossreg.solvers.existence import Existence
from lossreg.solvers.lagrangian.polish import polish
from lossreg.solvers.proof import certify, prove

_UNSCREENED = 400  # Up to this many columns, all are in the strong set.
_COLUMNS_PER_POINT = 20  # For least squares, X'X of so many columns costs as much as one point.
_SPARE = 200
# The grid points of a run share a strong set and a KKT check. It is as long as lets about so many
# columns enter, within these limits, and spans at most this ratio of lam for each point.
_ENTERING, _RUN, _LONGEST_RUN, _RUN_RATIO = 15, 8, 16, 0.928
_FEW_ROWS = 500  # Up to here, points cost less than a new strong set, and runs are twice as long.
_RUN_ENTRIES = 10**7  # Without screening, a first run has this many entries of X times points.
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
        self.is_screened = problem.width > _UNSCREENED and not self.blocks.overlap
        self.strong_set = Restriction.whole(problem)
        self.history: Iterates | None = None  # On the strong set. It ends with ``theta``.
        self.screen: Screen | None = None
        self.newton: Newton | None = None
        # The screen has not checked the other columns against the multipliers of the polish.
        self.unchecked: set[Solution] = set()

    def solve(self, lam: float) -> Solution:
        """The solution with its duality gap."""
        self._continue_to(lam)
        (solution,) = self._along_neighbours(np.array([lam]), trusts_kkt=False)
        assert isinstance(solution, Solution)
        return solution

    def along(self, lambdas: Vector) -> Iterator[Patch | Solution]:
        """A patch holds points whose KKT errors prove them optimal."""
        problem = self.problem
        if problem.loss.least_squares and len(lambdas) * _COLUMNS_PER_POINT > problem.width:
            self.is_screened &= not holds_gram(problem.size, problem.design.stored)
            if not self.is_screened:
                self._use(Restriction.whole(problem)).hold_all()
        jumps = 1 + np.flatnonzero(_LARGEST_RATIO * lambdas[1:] < lambdas[:-1])
        for part in np.split(lambdas, jumps) if len(lambdas) else []:
            self._continue_to(float(part[0]))
            yield from self._along_neighbours(part, trusts_kkt=True)

    def _continue_to(self, lam: float) -> None:
        """Approach a distant solution through a sequence of larger values of ``lam``.

        From a distant start, wide data would first activate far more columns than the solution has.
        """
        problem, blocks = self.problem, self.blocks
        if _TALL * problem.width < problem.n or problem.width <= _FEW or self.is_capped:
            return
        neg_gradient = -problem.loss.gradient(problem.fitted(self.theta)) @ problem.design
        ratios = blocks.kkt_ratios(blocks.terms(lam), self.theta, neg_gradient)
        if (distance := np.max(ratios[ratios < np.inf], initial=0.0)) > _LARGEST_RATIO:
            nothing, waived = Regularizer.zero(problem.size), Existence(is_waived=True)
            heavier = replace(problem, fixed=nothing, varying=problem.penalty(lam))
            steps = Pathwise(heavier, _CONTINUATION_TOL, self.clock, None, waived, self.theta)
            count = min(int(np.log(distance) / np.log(_STEP_RATIO)), _MOST_STEPS)
            factors = distance / _STEP_RATIO ** np.arange(1, count + 1)
            for _ in steps._along_neighbours(factors, trusts_kkt=True):
                if self.clock.expired:
                    break
            self.theta, self.screen, self.history = steps.theta, None, None

    def _along_neighbours(self, todo: Vector, trusts_kkt: bool) -> Iterator[Patch | Solution]:
        """Solve at runs of neighbouring values of ``lam``, each on one strong set.

        A solution is accepted once every excluded column meets the KKT conditions. Otherwise the
        violators are added, and it is solved again.
        """
        factor = 2 if self.problem.n <= _FEW_ROWS else 1
        spare, tol, length = _SPARE, self.tol, factor * _RUN
        count = max(_RUN, _RUN_ENTRIES // (self.problem.n * self.problem.size))
        while len(todo):
            ahead = todo[:length][todo[:length] >= _RUN_RATIO**length * todo[0]]
            active = np.count_nonzero(self.theta)
            if (in_strong_set := self._choose_strong_set(ahead, spare)) is None:
                ahead, tol, count = todo[:count], self.tol, 2 * count
            table, first, decided = self._run(
                ahead[:1] if tol > self.tol else ahead, tol, trusts_kkt
            )
            end, violator_count = len(table.lambdas), 0
            if self.screen is not None and in_strong_set is not None:
                run = table.take(slice(first, None))
                end = first + self.screen.check(run.lambdas, run.duals, in_strong_set)
                violator_count = int(np.count_nonzero(self.screen.violators))
            self.theta = self.strong_set.lift(table.thetas[max(end - 1, first)])
            self.history = table.take(slice(max(end - MEMORY, 0), end)) if end > first else None
            if tol == self.tol and end > first:
                yield from self._accepted(table.take(slice(end)), first, decided)
                todo = todo[end - first :]
            if end == first and self.clock.expired:
                last = Solution(self.problem, float(todo[0]), self.theta, NAME, timed_out=True)
                yield certify(last)
                todo = todo[1:]
            entered = max(int(np.count_nonzero(self.theta) - active), 1) + violator_count
            length = min(
                max(_ENTERING * (end - first) // entered, factor * _RUN), factor * _LONGEST_RUN
            )
            spare = _SPARE + min(violator_count, 2 * spare)
            tol = max(_ROUGH, self.tol) if violator_count > _SPARE and end == first else self.tol

    def _choose_strong_set(self, lambdas: Vector, spare: int) -> Mask | None:
        """Returns the blocks in the strong set, or None if all are."""
        problem, blocks = self.problem, self.blocks
        if self.is_screened:
            self.screen = self.screen or Screen(problem, blocks, self.theta, lambdas[0])
            in_strong_set = self.screen.choose(self.theta, lambdas[-1], spare)
            if 2 * blocks.sizes[in_strong_set].sum() <= problem.width:
                self._use(restrict(problem, blocks.spread(in_strong_set)))
                return in_strong_set
        self.is_screened = False
        self._use(Restriction.whole(problem))
        return None

    def _use(self, strong_set: Restriction) -> Newton:
        """Go on with these columns, and carry the last points over to them."""
        part, past = strong_set.problem, self.history
        if self.newton is None or self.newton.problem is not part:
            if past is not None:
                thetas = self.strong_set.lift(past.thetas).take(strong_set.places, axis=1)
                gradients = np.ascontiguousarray(-past.duals @ part.design)
                self.history = past._replace(thetas=thetas, neg_gradients=gradients)
            blocks = self.blocks if part is self.problem else Blocks(part)
            self.strong_set, self.newton = (
                strong_set,
                Newton(part, blocks, self.clock, self.max_iter),
            )
        return self.newton

    def _run(
        self, lambdas: Vector, tol: float, trusts_kkt: bool
    ) -> tuple[Iterates, int, dict[int, Solution]]:
        """The history and then the new points, the row of the first new one, and their gaps."""
        assert self.newton is not None
        past, places = self.history, self.strong_set.places
        first = 0 if past is None else len(past.lambdas)
        height = first + len(lambdas)
        thetas, neg_gradients = np.empty((2, height, len(places)))
        duals = np.empty((height, self.problem.n * self.is_screened))
        if past is None:
            thetas[0] = self.theta[places]
        else:
            lambdas = np.concatenate([past.lambdas, lambdas])
            thetas[:first], neg_gradients[:first] = past.thetas, past.neg_gradients
            duals[:first] = past.duals[:, : duals.shape[1]]
        table = Iterates(np.array(lambdas), thetas, neg_gradients, duals)
        rough = _ROUGH if self.blocks.overlap else tol
        rescue = partial(self._finished, tol)
        filled, decided = self.newton.solve(table, first, rough, trusts_kkt, rescue)
        return table.take(slice(filled)), first, decided

    def _finished(self, tol: float, solution: Solution, is_exhausted: bool) -> Solution:
        """Where descent stalls, the polish takes over: Newton's method on all terms at once."""
        if solution.is_within(tol) or solution.timed_out or (is_exhausted and self.is_capped):
            return solution
        self._require_minimizer(solution)
        polished = replace(polish(solution, self.clock), timed_out=self.clock.expired)
        if self.strong_set.problem is not self.problem:
            self.unchecked.add(polished)
        return polished

    def _accepted(
        self, table: Iterates, first: int, decided: dict[int, Solution]
    ) -> Iterator[Patch | Solution]:
        part, end = self.strong_set, len(table.lambdas)
        for row in [*(row for row in decided if row < end), end]:
            if row > first:
                for k in {first, row - 1}:
                    self.existence.require(part.problem, table.lambdas[k], table.thetas[k])
                used = table.thetas[first:row].any(axis=0)
                thetas = table.thetas[first:row].compress(used, axis=1)
                yield Patch(table.lambdas[first:row], part.places[used], thetas)
            if row < end:
                yield self._whole(decided[row])
            first = row + 1

    def _whole(self, solution: Solution) -> Solution:
        """The solution on all the columns."""
        self._require_minimizer(solution)
        if solution.problem is self.problem:
            return solution
        whole = replace(solution, problem=self.problem, theta=self.strong_set.lift(solution.theta))
        return prove(whole, self.tol, self.clock) if solution in self.unchecked else whole

    def _require_minimizer(self, solution: Solution) -> None:
        """Check existence on the strong set, which has every unpenalized column with a gradient."""
        if not solution.timed_out:
            self.existence.require(solution.problem, solution.lam, solution.theta)
