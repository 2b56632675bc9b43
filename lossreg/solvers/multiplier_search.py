"""The multiplier of one limit ``B(theta) <= t``, for a solver that can minimize ``F + mu * B``.

B falls as mu rises, and the secant method brackets the mu at which ``B = t``. Take the two
solutions at the ends, and the share s of the way between them at which the line through their
values of B meets t. By convexity, that point is feasible, and its gap is at most those of the two
ends plus

    s (1 - s) (mu_high - mu_low) (B_low - B_high).

That is of the second order in the bracket's width, so about three solves prove a point of a grid.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector, clip
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.region import Budget
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.lagrangian.levels import is_polyhedral

_MOST_SOLVES = 60
_FIRST_MULTIPLIER = 0.01  # Times the objective over the limit.
_GROWTH = 10.0  # The most that a multiplier grows or falls in one step.
_OVERSHOOT = 1.05  # A step that is to find the other end of a bracket is this much longer.
_FALL = 0.5  # A point is solved for an objective that may fall to this share of the last.
_BINDING = 1e-3  # A limit binds if no more than this share of it is left.
_MOST_ROUNDS = 30
_LEAST_ROOM = 1e-5  # Smaller coefficients are beyond the accuracy of the solvers of kinks.
_POINTS_AT_ONCE = 16
_SINGLE_SHARE = 1e-3  # Of the tolerance, for a single point, whose gap has to be computed.

# From lam, mu, a tolerance and a least value of F: the minimizer, and whether its gap is proven to
# be within half of the product of the last two.
Minimize = Callable[[float, float, float, float], tuple[Vector, bool]]


def searched_place(problem: Problem) -> int:
    """That of the limit whose multiplier is searched for. Any others are polyhedral, and stay."""
    return int(np.argmin([is_polyhedral(each.penalty) for each in problem.region.budgets]))


def searched_limit(problem: Problem) -> Budget:
    return problem.region.budgets[searched_place(problem)]


def unlimited(problem: Problem, multiplier: float = 0.0) -> Problem:
    """Without that limit, and with this multiple of the limited penalty."""
    budget = searched_limit(problem)
    others = tuple(each for each in problem.region.budgets if each is not budget)
    fixed = problem.fixed + budget.penalty.times(multiplier) if multiplier else problem.fixed
    return replace(problem, fixed=fixed, region=replace(problem.region, budgets=others))


def usual_multiplier(problem: Problem) -> float:
    """With it, the limited penalty is about as large as the loss."""
    return problem.n / searched_limit(problem).limit


def suits_search(problem: Problem) -> bool:
    """Whether one limit has some room, and its B falls smoothly with the multiplier.

    In a linear program, B falls in jumps, which only bisection would find.
    """
    budgets = problem.region.budgets
    if not budgets or problem.region.extent.min() < _LEAST_ROOM:
        return False
    curved = sum(not is_polyhedral(each.penalty) for each in budgets)
    is_smooth_alone = len(budgets) == 1 and problem.loss.is_differentiable
    return (curved == 1 or is_smooth_alone) and searched_limit(problem).limit > 0


class _Trial(NamedTuple):
    """The solution at one multiplier, or a point between two such solutions."""

    multiplier: float
    excess: float  # Of B over its limit.
    theta: Vector
    is_proven: bool


class MultiplierSearch:
    _solved: tuple[tuple[float, float], ...] = ()  # The last values of lam, with their multipliers.
    _rate = 0.0  # How fast B fell with the multiplier, in the last secant.
    _value = 0.0  # The objective at the last point.

    def __init__(
        self,
        problem: Problem,
        minimize: Minimize,
        start: Vector,
        name: str,
        clock: Clock,
        first: float = 0.0,
    ) -> None:
        """From a positive ``first`` multiplier, the first point's search falls in short steps."""
        self.problem = problem
        self.clock = clock
        self._budget = searched_limit(problem)
        self._minimize = minimize
        self._start = start
        self._name = name
        self._first = first

    def solve(self, lam: float, tol: float) -> Solution:
        """The solution with its duality gap."""
        return self._solution(lam, self._point(lam, _SINGLE_SHARE * tol))

    def along(
        self, lambdas: Vector, tol: float, goes_on: bool = False
    ) -> Iterator[Stretch | Solution]:
        """It ends before a point that is not proven, unless it ``goes_on`` or the time is up."""
        while len(lambdas):
            proven, failed = self.first_points(lambdas, tol)
            if proven:
                yield Stretch.of_table(lambdas[: len(proven)], np.array(proven))
                lambdas = lambdas[len(proven) :]
            if failed is not None:
                if not (goes_on or self.clock.expired):
                    return
                yield self._solution(float(lambdas[0]), failed)
                lambdas = lambdas[1:]

    def first_points(self, lambdas: Vector, tol: float) -> tuple[list[Vector], _Trial | None]:
        """The proven points at some of the first values, and the next if it has failed."""
        proven: list[Vector] = []
        for lam in lambdas[:_POINTS_AT_ONCE].tolist():
            point = self._point(lam, tol * self.problem.changeable_share)
            if not point.is_proven:
                return proven, point
            proven.append(point.theta)
        return proven, None

    def _solution(self, lam: float, point: _Trial) -> Solution:
        duals = tuple(point.multiplier * (x is self._budget) for x in self.problem.region.budgets)
        solution = Solution(self.problem, lam, point.theta, self._name, None, duals)
        return with_bound(replace(solution, timed_out=self.clock.expired))

    def _point(self, lam: float, aim: float) -> _Trial:
        """The gap is relative to the objective, which is known only afterwards."""
        self._value = self._value or self.problem.value(self._start, lam)
        for _ in range(_MOST_ROUNDS):
            least = _FALL * self._value
            point = self._search(lam, aim, least)
            self._solved = (*(x for x in self._solved[-2:] if x[0] != lam), (lam, point.multiplier))
            self._value = self.problem.value(point.theta, lam)
            if self._value >= least or not point.is_proven:
                return point
        return point._replace(is_proven=False)

    def _search(self, lam: float, aim: float, least: float) -> _Trial:
        """Half of the gap is left to the solver, and half to the multiplier."""
        allowed = aim * least / 2
        limit = self._budget.limit
        low = high = last = None
        multiplier = self._predicted(lam)
        for _ in range(_MOST_SOLVES):
            trial = self._trial(lam, multiplier, aim, least)
            if trial.excess > 0:
                low = trial
            elif -multiplier * trial.excess > allowed:
                high = trial
            elif multiplier == 0 or low is not None or -trial.excess <= _BINDING * limit:
                return trial
            else:  # A limit that does not bind has a multiplier of exactly zero.
                multiplier = 0.0
                continue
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
        budget = self._budget
        theta, is_proven = self._minimize(lam, multiplier, aim, least)
        return _Trial(multiplier, budget.penalty.value(theta) - budget.limit, theta, is_proven)

    def _predicted(self, lam: float) -> float:
        """By Lagrange's polynomial through the last multipliers, if it stays near the last."""
        total = 0.0
        for own, multiplier in self._solved:
            for other, _ in self._solved:
                if other != own:
                    multiplier *= (lam - other) / (own - other)
            total += multiplier
        last = self._solved[-1][1] if self._solved else self._first
        return total if last / 2 <= total <= 2 * last else last

    def _next(self, trial: _Trial, low: _Trial | None, high: _Trial | None, least: float) -> float:
        """The secant step. One that would leave the bracket, or go too far, is replaced."""
        step = trial.excess / self._rate if self._rate > 0 else np.copysign(np.inf, trial.excess)
        if low is not None and high is not None:
            inside = trial.multiplier + step
            is_inside = low.multiplier < inside < high.multiplier
            return inside if is_inside else (low.multiplier + high.multiplier) / 2
        first = _FIRST_MULTIPLIER * least / self._budget.limit
        farthest = _GROWTH * trial.multiplier or first
        lowest = 0.0 if self._solved else trial.multiplier / _GROWTH
        return min(max(trial.multiplier + _OVERSHOOT * step, lowest), farthest)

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
