"""A loss with a kink on many rows, as a small problem on the rows that are near a kink.

A row that stays on one linear piece adds only a linear term. So the method of multipliers solves
for the others, and then every row's piece is checked. If some have left theirs, the working set
grows. The idea is that of Portnoy and Koenker (1997).
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from lossreg.arrays import Indices, Vector, clip
from lossreg.model.problem import Problem
from lossreg.results.certificate import with_bound
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.gap import in_time
from lossreg.solvers.lagrangian.augmented import Augmented, SomeRows
from lossreg.solvers.lagrangian.column_screening import fewest_columns, is_screened
from lossreg.solvers.lagrangian.piecewise import approach
from lossreg.solvers.lagrangian.piecewise_models import piecewise_models
from lossreg.solvers.lagrangian.polish import NARROW, STOPS, certified
from lossreg.solvers.lagrangian.solver import CONVERGED, Lagrangian, has_compiled_loop
from lossreg.solvers.lagrangian.warm_start import FromStart, Start
from lossreg.solvers.lagrangian.working_rows import (
    GridOnWorkingRows,
    has_spare_rows,
    have_left,
    least_rows,
    nearest_to_kinks,
    pieces_of,
    some_rows,
)
from lossreg.solvers.line_search import best_length
from lossreg.solvers.model_solver import ModelSolver

_SAMPLE_PER_COLUMN = 200  # The rows of the sample that gives a start,
_SAMPLE_SHARE = 1 / 50  # or this share of all rows if that is more.
_SAMPLE_WIDTHS = [0.3, 0.03]
_CORRECTIONS = 3  # Of the sample's gradient.
_CORRECTION_WIDTH = 0.06
_WIDEST = 0.1
_FEW_ENTRIES = 300_000  # On more, steps on all rows cost more than Python does on a working set.


class RowScreening(Lagrangian):
    name = "row_screening"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        if reason := super().declines(lam):
            return reason
        if not problem.loss.has_kinked_pieces:
            return "it is for a piecewise quadratic loss with a kink"
        if not has_spare_rows(problem.n, fewest_columns(problem)):
            return "there are too few rows for each column to leave any out"
        return None

    def _takes_search(self, lam: float) -> bool:
        """The search for a limit's multiplier has all the rows in its loop."""
        return self.problem.design.stored <= _FEW_ENTRIES and super()._takes_search(lam)

    def _grid_solver(self, highest: float, lowest: float) -> FromStart | None:
        if self._takes_search(lowest):
            return super()._grid_solver(highest, lowest)
        if is_screened(self.problem) or not has_compiled_loop(self.problem):
            return None
        return GridOnWorkingRows(self.problem, self._models_on, self.tol, self.clock).after

    def _models_on(self, some: SomeRows, highest: float, lowest: float) -> ModelSolver:
        return piecewise_models(self.problem, highest, lowest, self.clock, some)

    def _on_columns(self, start: Start) -> Solution:
        problem = start.problem
        if not has_spare_rows(problem.n, problem.size):  # The working set has every row.
            return super()._on_columns(start)
        with suppress(*STOPS):
            if start.guess is None:
                start = start._replace(theta=self._rough_start(start))
            return self._on_working_rows(start)
        point = Solution(problem, start.lam, start.theta, self.name)
        return in_time(with_bound, point, self.clock)

    def _rough_start(self, start: Start) -> Vector:
        """Fit a sample of the rows. Then correct its gradient to that of all rows, a few times."""
        problem, theta = start.problem, start.theta
        pieces = pieces_of(problem)
        n = problem.n
        count = min(max(_SAMPLE_PER_COLUMN * problem.size, int(_SAMPLE_SHARE * n)), n // 2)
        rows = np.sort(np.random.default_rng(0).choice(n, count, replace=False))
        sample = some_rows(problem, rows, np.zeros(problem.size))
        sample = sample._replace(
            pieces=sample.pieces.times(n / count), weight=sample.weight * n / count
        )

        def smoothed_minimizer(some: SomeRows, width: float) -> Vector:
            augmented = Augmented(problem, start.lam, theta, some)
            if approach(augmented, [width], self.clock):
                augmented.minimize(width, self.clock)
            return augmented.theta

        for width in _SAMPLE_WIDTHS:
            theta = smoothed_minimizer(sample, width)
        for _ in range(_CORRECTIONS):
            if self.clock.expired:
                break
            f = problem.fitted(theta)
            steps = _CORRECTION_WIDTH / sample.weight
            own = sample.pieces.envelope(f[rows], np.zeros(count), steps).slope @ sample.matrix
            whole = pieces.derivatives(f)[0] @ problem.design
            corrected = smoothed_minimizer(sample._replace(linear=whole - own), _CORRECTION_WIDTH)
            if np.abs(corrected - theta).sum() > 1:  # The sample lacks some rare column.
                break
            theta = corrected
        return clip(theta, problem.region.lower, problem.region.upper)

    def _on_working_rows(self, start: Start) -> Solution:
        problem, lam, theta, guess, _ = start
        pieces = pieces_of(problem)
        count = least_rows(problem.n, problem.size)
        is_kept = np.zeros(problem.n, bool)
        while True:
            f = problem.fitted(theta)
            slopes, curvatures = pieces.derivatives(f)
            is_near, reach = nearest_to_kinks(problem, f, count)
            is_kept |= is_near | (curvatures > 0)
            found, guess, has_run_away = self._on_rows(
                Start(problem, lam, theta, guess, True), np.flatnonzero(is_kept), slopes, reach
            )
            has_left = have_left(pieces, f, problem.fitted(found)) & ~is_kept
            if is_kept.all() or not (has_left.any() or has_run_away):
                return certified(Solution(problem, lam, found, self.name), guess, self.clock)
            if self.clock.expired:
                return certified(Solution(problem, lam, theta, self.name), guess, self.clock)
            if np.count_nonzero(has_left) <= count and not has_run_away:
                theta = found
                is_kept |= has_left
                continue
            theta = _best_between(problem, lam, theta, found)
            guess = None
            count *= 2

    def _on_rows(
        self, start: Start, rows: Indices, slopes: Vector, reach: float
    ) -> tuple[Vector, Multipliers, bool]:
        """Solve on these rows, with the ``slopes`` of the others fixed.

        Returns the point, the multipliers of all rows, and whether the problem seems unbounded.
        """
        problem, guess = start.problem, start.guess
        slopes[rows] = 0.0
        some = some_rows(problem, rows, slopes @ problem.design)
        augmented = Augmented(problem, start.lam, start.theta, some)
        if guess is not None:
            guess = replace(guess, rows=np.append(guess.rows[rows], guess.rows[problem.n :]))
        augmented.resume(guess)
        widths = _widths(float(np.clip(reach, 1 / problem.n, _WIDEST)))
        for width in approach(augmented, widths, self.clock):
            distance = augmented.minimize(width, self.clock)
            if distance <= CONVERGED or self.clock.expired or augmented.has_run_away:
                break
        own = augmented.multipliers()
        slopes[rows] = own.rows[: len(rows)]
        guess = replace(own, rows=np.append(slopes, own.rows[len(rows) :]))
        if len(own.rows) == len(rows):
            guess = replace(guess, neg_gradient=-(some.linear + own.rows @ some.matrix))
        return augmented.snapped(), guess, augmented.has_run_away


def _best_between(problem: Problem, lam: float, start: Vector, end: Vector) -> Vector:
    """The minimum of the loss on all rows plus the penalty's chord."""
    f = problem.fitted(start)
    change = problem.fitted(end) - f
    pieces = pieces_of(problem)
    rise = problem.penalty(lam).value(end) - problem.penalty(lam).value(start)

    def slope(length: float) -> float:
        return float(pieces.derivatives(f + length * change)[0] @ change) + rise

    first = slope(0.0)
    if not first < 0:
        return start
    length = best_length(slope, first_slope=first, longest=1.0, flat=-first / 10, precision=0.1)
    return start + length * (end - start)


def _widths(reach: float) -> list[float]:
    """From a share of the working set's own width, down to the narrowest."""
    wide = [reach / 5 * 0.3**k for k in range(5)]
    return [*wide, *(width for width in NARROW if width < wide[-1] / 3)]
