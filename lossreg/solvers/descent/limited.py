"""Descent under one limit ``B(theta) <= t``, where B is a sum of L1, L2 and group norms.

For a multiplier mu, the engine minimizes ``F + mu * B``, and B falls as mu rises. The secant method
brackets the mu at which ``B = t``. Take the two solutions at the ends, and the share s of the way
between them at which the line through their values of B meets t. By convexity, that point is
feasible, and its gap is at most those of the two ends plus

    s (1 - s) (mu_high - mu_low) (B_low - B_high).

That is of the second order in the bracket's width, so about three solves prove a point of a grid.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector, clip
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch, Vertices
from lossreg.solvers.descent.blocks import groups_overlap
from lossreg.solvers.descent.engine import Outcome
from lossreg.solvers.descent.pathwise import NAME, Pathwise

_MOST_SOLVES = 60
_FIRST_MULTIPLIER = 0.01  # Times the objective over the limit.
_GROWTH = 10.0  # The most that a multiplier grows in one step.
_OVERSHOOT = 1.05  # A step that is to find the other end of a bracket is this much longer.
_FALL = 0.5  # A point is solved for an objective that may fall to this share of the last.
_MOST_ROUNDS = 30
_POINTS_AT_ONCE = 16
_SINGLE_SHARE = 1e-3  # Of the tolerance, for a single point, whose gap has to be computed.


def why_not_limited(problem: Problem, lam: float | None) -> str | None:
    """Why descent cannot take the problem's limits. None if it can."""
    budget, *others = problem.region.budgets
    limited = budget.penalty
    if others or limited.is_mapped or not all(isinstance(x, GroupNorm) for x in limited.norms):
        return "it takes one limit, on a sum of L1, L2 and group norms of the coefficients"
    # Otherwise a multiplier of zero might leave no minimizer.
    if np.any(limited.covered & ~problem.penalty(1.0 if lam is None else lam).covered):
        return "it takes a limit only on coefficients that are penalized too"
    if problem.floor == -np.inf or groups_overlap(problem):
        return "it takes no limit beside groups that overlap, or a loss without a lower bound"
    return None


class _Trial(NamedTuple):
    """The solution at one multiplier, or a point between two such solutions."""

    multiplier: float
    excess: float  # Of B over its limit.
    theta: Vector
    is_proven: bool


class Limited(Pathwise):
    _solved: tuple[tuple[float, float], ...] = ()  # The last values of lam, with their multipliers.
    _rate = 0.0  # How fast B fell with the multiplier, in the last secant.
    _value = 0.0  # The objective at the last point.

    def solve(self, lam: float) -> Solution:
        self._approach(lam)
        return self._solution(lam, self._point(lam, _SINGLE_SHARE * self.tol))

    def _along_neighbours(self, lambdas: Vector) -> Iterator[Stretch | Solution]:
        aim = self.tol * self.problem.changeable_share
        proven = []
        for lam in lambdas.tolist():
            point = self._point(lam, aim)
            if point.is_proven:
                proven.append((lam, point.theta))
            is_due = len(proven) == _POINTS_AT_ONCE or lam == lambdas[-1] or not point.is_proven
            if proven and is_due:
                yield self._existing(Vertices.of_points(proven).stretch)
                proven = []
            if not point.is_proven:
                yield self._solution(lam, point)

    def _solution(self, lam: float, point: _Trial) -> Solution:
        duals, timed_out = (point.multiplier,), self.clock.expired
        if not timed_out:
            self.existence.require(self.problem, lam, point.theta)
        return with_bound(
            Solution(self.problem, lam, point.theta, NAME, budget_duals=duals, timed_out=timed_out)
        )

    def _point(self, lam: float, aim: float) -> _Trial:
        """The gap is relative to the objective, which is known only afterwards."""
        self._value = self._value or self.problem.value(self.theta, lam)
        for _ in range(_MOST_ROUNDS):
            least = _FALL * self._value
            point = self._search(lam, aim, least)
            self._solved = (*(x for x in self._solved[-2:] if x[0] != lam), (lam, point.multiplier))
            self._value = self.problem.value(point.theta, lam)
            if self._value >= least or not point.is_proven:
                return point
        return point._replace(is_proven=False)

    def _search(self, lam: float, aim: float, least: float) -> _Trial:
        """Half of the gap is left to the engine, and half to the multiplier."""
        allowed = aim * least / 2
        low = high = last = None
        multiplier = self._predicted(lam)
        for _ in range(_MOST_SOLVES):
            trial = self._trial(lam, multiplier, aim, least)
            if trial.excess > 0:
                low = trial
            elif -multiplier * trial.excess <= allowed:
                return trial
            else:
                high = trial
            if last is not None and last.multiplier != multiplier:
                self._rate = (last.excess - trial.excess) / (multiplier - last.multiplier)
            last = trial
            if low is not None and high is not None:
                point, gap = _between(low, high)
                if gap <= allowed:
                    return point._replace(theta=self._within_bounds(point.theta))
            if self.clock.expired or not (least > 0 and np.isfinite(trial.excess)):
                break
            multiplier = self._next(trial, low, high, least)
        return (high or trial)._replace(is_proven=False)

    def _trial(self, lam: float, multiplier: float, aim: float, least: float) -> _Trial:
        """The engine's gap is relative to ``F + mu * B``, so it must aim lower."""
        (budget,) = self.problem.region.budgets
        self.blocks.set_multiplier(self.grid, multiplier)
        share = least / (2 * (least + multiplier * budget.limit)) if least > 0 else 1.0
        _, _, outcome = self.grid.solve(np.array([lam]), aim * share, trusts_kkt=True)
        theta = self.theta
        excess = budget.penalty.value(theta) - budget.limit
        return _Trial(multiplier, excess, theta, outcome == Outcome.PROVEN)

    def _predicted(self, lam: float) -> float:
        """By Lagrange's polynomial through the last multipliers, if it stays near the last."""
        total = 0.0
        for own, multiplier in self._solved:
            for other, _ in self._solved:
                if other != own:
                    multiplier *= (lam - other) / (own - other)
            total += multiplier
        last = self._solved[-1][1] if self._solved else 0.0
        return total if last / 2 <= total <= 2 * last else last

    def _next(self, trial: _Trial, low: _Trial | None, high: _Trial | None, least: float) -> float:
        """The secant step. One that would leave the bracket, or go too far, is replaced."""
        step = trial.excess / self._rate if self._rate > 0 else np.copysign(np.inf, trial.excess)
        if low is not None and high is not None:
            inside = trial.multiplier + step
            is_inside = low.multiplier < inside < high.multiplier
            return inside if is_inside else (low.multiplier + high.multiplier) / 2
        first = _FIRST_MULTIPLIER * least / self.problem.region.budgets[0].limit
        farthest = _GROWTH * trial.multiplier or first
        return min(max(trial.multiplier + _OVERSHOOT * step, 0.0), farthest)

    def _within_bounds(self, theta: Vector) -> Vector:
        return clip(theta, self.problem.region.lower, self.problem.region.upper)


def _between(low: _Trial, high: _Trial) -> tuple[_Trial, float]:
    """The feasible point between the ends of a bracket, and what the bracket adds to its gap."""
    fall = low.excess - high.excess
    share = low.excess / fall
    width = high.multiplier - low.multiplier
    theta = low.theta + share * (high.theta - low.theta)
    point = _Trial(low.multiplier + share * width, 0.0, theta, low.is_proven and high.is_proven)
    return point, share * (1 - share) * abs(width) * fall
