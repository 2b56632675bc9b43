"""Screening: solve on a strong set, and prove that the other columns meet the KKT conditions."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.model.shifts import l1_shifts
from lossreg.solvers.descent import engine
from lossreg.solvers.descent.blocks import Blocks
from lossreg.solvers.descent.engine import Outcome
from lossreg.solvers.descent.losses import compiled

_UNSCREENED = 400  # Up to this many columns, all are in the strong set.
_COLUMNS_PER_POINT = 20  # For least squares, X'X of so many columns costs as much as one point.
# Beside the active blocks, a strong set has so many spare ones, plus a share of the active ones.
_SPARE, _SPARE_SHARE = 200, 0.5
# A run of grid points shares a strong set and a pass over X. Its length is chosen so that about so
# many columns enter in it, within these limits. It spans at most this ratio of lam for each point.
_ENTERING, _SHORTEST_RUN, _LONGEST_RUN, _RUN_RATIO = 15, 8, 16, 0.928
_FEW_ROWS = 500  # Up to here, points cost less than a new strong set, and runs are twice as long.
_ROUGH = 1e-3  # A first aim, while the strong set may still lack many columns.
# Without screening, a run ends after so many operations, or when its table has so many entries.
# The caller can then show its progress, or stop at its ``max_size``.
_RUN_OPERATIONS = 1e8
_RUN_ENTRIES = 2**17


class Points(NamedTuple):
    """Consecutive points, a row each, on some entries of ``theta``."""

    lambdas: Vector
    entries: Indices
    thetas: Table
    duals: Table | None  # The rows' gradients, if a screen needs them.
    outcome: Outcome  # Of the last point. All before it are proven.

    def first(self, count: int) -> "Points":
        duals = None if self.duals is None else self.duals[:count]
        outcome = self.outcome if count == len(self.lambdas) else Outcome.PROVEN
        return Points(self.lambdas[:count], self.entries, self.thetas[:count], duals, outcome)

    def theta(self, row: int, size: int) -> Vector:
        theta = np.zeros(size)
        theta[self.entries] = self.thetas[row]
        return theta


class _Point(NamedTuple):
    lam: float
    entries: Indices
    theta: Vector
    dual: Vector


class ScreenedNewton:
    """Proximal Newton on runs of neighbouring values of ``lam``, each on one strong set.

    A solution is accepted once every excluded column meets the KKT conditions. Otherwise the
    violators are added, and it is solved again.
    """

    def __init__(self, blocks: Blocks, start: Vector, max_steps: int) -> None:
        self.problem = blocks.problem
        self.blocks = blocks
        self.theta = start
        self._max_steps = max_steps
        self._loss = compiled(self.problem.loss, blocks.deadline)
        self._shifts = l1_shifts(self.problem, 1.0)
        self._is_screened = self.problem.width > _UNSCREENED and not blocks.overlap
        self._screen: engine.Screen | None = None
        self._newton: engine.Newton | None = None
        self._is_strong = np.ones(blocks.count, bool)
        self._entries = blocks.entries  # Of the strong set.
        self._violators = ~self._is_strong  # In the last check.
        self._history: list[_Point] = []  # The last accepted points, which end with ``theta``.
        self._run_end = np.inf  # The strong set was chosen for this lam.
        self._length_factor = 2 if self.problem.n <= _FEW_ROWS else 1
        self._run_length = self._length_factor * _SHORTEST_RUN
        self._spare = _SPARE

    def expect(self, count: int) -> None:
        """For so many points of least squares, it may pay to form all of X'X."""
        problem = self.problem
        if problem.loss.least_squares is None or count * _COLUMNS_PER_POINT <= problem.width:
            return
        if self._is_screened and engine.holds_gram(problem.size, problem.design.stored):
            self._is_screened = False
            self._newton = None
        if not self._is_screened:
            self._on_all_columns().hold_all()

    def kkt_ratios(self, lam: float) -> Vector:
        """Each block's KKT ratio at ``theta``. It is above 1 if the block should be nonzero."""
        return self._screen_at_theta(lam).ratios(self.theta[self.blocks.entries], lam)

    def dual(self) -> Vector:
        """The rows' gradient at the last point, if that is not proven."""
        assert self._newton is not None
        return self._newton.dual()

    def solve(self, lambdas: Vector, aim: float, trusts_kkt: bool) -> Points:
        """The solutions at some of the first values, and at least one."""
        is_rough = False
        while self._is_screened:
            run = self._next_run(lambdas)
            if not self._is_screened:
                break
            if is_rough:
                points = self._solve_run(run[:1], _ROUGH, trusts_kkt)
            else:
                points = self._solve_run(run, aim, trusts_kkt)
            accepted = self._check(points)
            if accepted and not is_rough:
                return points.first(accepted)
            if self.blocks.deadline.expired:
                return points.first(1)._replace(outcome=Outcome.EXHAUSTED)
            lacks_many = not accepted and np.count_nonzero(self._violators) > _SPARE
            is_rough = bool(lacks_many) and aim < _ROUGH
        self._on_all_columns()
        most = max(_SHORTEST_RUN, _RUN_ENTRIES // self.problem.size)
        points = self._solve_run(lambdas[:most], aim, trusts_kkt)
        self.theta = points.theta(-1, self.problem.size)
        return points

    def _solve_run(self, lambdas: Vector, aim: float, trusts_kkt: bool) -> Points:
        assert self._newton is not None
        thetas = np.empty((len(lambdas), len(self._entries)))
        duals = None
        budget = _RUN_OPERATIONS
        if self._is_screened:
            duals = np.empty((len(lambdas), self.problem.n))
            budget = np.inf
        count, outcome = self._newton.solve(lambdas, aim, trusts_kkt, budget, thetas, duals)
        points = Points(lambdas, self._entries, thetas, duals, outcome)
        return points.first(count)._replace(outcome=outcome)

    def _next_run(self, lambdas: Vector) -> Vector:
        """The values for the next run. The strong set is chosen for the last of them."""
        run = lambdas[: self._run_length]
        if self._run_end <= run[0] and not self._violators.any():
            return run[run >= self._run_end]
        run = run[run >= _RUN_RATIO**self._run_length * run[0]]
        self._run_end = float(run[-1])
        self._newton = None
        self._screen_at_theta(float(run[0]))
        is_strong = self._most_violating(self.kkt_ratios(self._run_end))
        if 2 * np.diff(self.blocks.starts)[is_strong].sum() > self.problem.width:
            self._is_screened = False
        else:
            self._use(is_strong)
        return run

    def _most_violating(self, ratios: Vector) -> Mask:
        """The nonzero blocks, the last violators, and those that are nearest to entering."""
        chosen = ratios == np.inf
        ratios[self._violators] += np.max(ratios[~chosen], initial=0.0) + 1
        others = np.flatnonzero((ratios > 0) & ~chosen)
        count = self._spare + int(_SPARE_SHARE * np.count_nonzero(chosen))
        if len(others) > count:
            others = others[np.argpartition(-ratios[others], count)[:count]]
        chosen[others] = True
        chosen[-1] = True  # It may be the intercept, and a strong set must not be empty.
        return chosen

    def _check(self, points: Points) -> int:
        """Count the leading points that meet all KKT conditions, and move on past them."""
        assert self._screen is not None and points.duals is not None
        is_strong = self._is_strong.view(np.uint8)
        accepted, self._violators = self._screen.check(points.lambdas, points.duals, is_strong)
        active = np.count_nonzero(self.theta)
        self.theta = points.theta(max(accepted - 1, 0), self.problem.size)
        if accepted == 0:
            self._history = []
        for k in range(max(accepted - engine.MEMORY, 0), accepted):
            theta = points.thetas[k].copy()
            dual = points.duals[k].copy()
            self._history.append(_Point(float(points.lambdas[k]), points.entries, theta, dual))
        del self._history[: -engine.MEMORY]

        violating = int(np.count_nonzero(self._violators))
        entered = max(int(np.count_nonzero(self.theta) - active), 1) + violating
        length = max(_ENTERING * accepted // entered, self._length_factor * _SHORTEST_RUN)
        self._run_length = min(length, self._length_factor * _LONGEST_RUN)
        self._spare = _SPARE + min(violating, 2 * self._spare)
        return accepted

    def _screen_at_theta(self, lam: float) -> engine.Screen:
        """It is kept only while there is screening, since each check then moves it along."""
        if self._screen is not None and self._is_screened:
            return self._screen
        dual = self.problem.loss.gradient(self.problem.fitted(self.theta))
        whole = self.blocks.whole()
        screen = engine.Screen(whole.design, whole.penalty, lam, dual)
        self._screen = screen if self._is_screened else None
        return screen

    def _on_all_columns(self) -> engine.Newton:
        if self._newton is None:
            self._screen = None
            self._use(np.ones(self.blocks.count, bool))
        assert self._newton is not None
        return self._newton

    def _use(self, is_strong: Mask) -> None:
        """Go on with these blocks, and carry the last points over to them."""
        problem = self.problem
        self._is_strong = is_strong
        entries, design, penalty = self.blocks.part(is_strong)
        self._entries = entries
        places = np.full(problem.size, -1)
        places[entries] = np.arange(len(entries))
        shifts = places[self._shifts]
        self._newton = engine.Newton(
            design,
            self._loss,
            penalty,
            has_intercept=problem.size == problem.width + 1,
            shifts=shifts[(shifts >= 0).all(axis=1)],
            start=self.theta[entries],
            max_steps=self._max_steps,
        )
        for point in self._history:
            theta = np.zeros(problem.size)
            theta[point.entries] = point.theta
            self._newton.remember(point.lam, theta[entries], point.dual)
