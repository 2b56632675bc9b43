"""Descent's last steps on nearly dependent columns: an active-set method with exact equations.

Along a direction in which the columns nearly cancel, the objective is almost linear, and its least
value is far away. Each step follows Newton's move up to the first kink or bound, where that entry
leaves the active set. Once a move gains nothing, the worst violator of the KKT conditions joins.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector, clip
from lossreg.clock import Clock
from lossreg.results.solution import Solution
from lossreg.solvers.gap import in_time
from lossreg.solvers.line_search import best_length
from lossreg.solvers.newton_bound import has_newton_step, with_bound_after
from lossreg.solvers.newton_step import Ranges, newton_step

_MOST_STEPS = 50
_NEGLIGIBLE = 1e-3  # A move gains nothing if it lowers the value by this share of the tolerance.
_FLAT = 1e-3  # A length is good enough if it leaves this share of the slope.


def after_exact_steps(solution: Solution, tol: float, clock: Clock) -> Solution:
    """A proven point, or else the solution itself."""
    if not has_newton_step(solution):
        return solution
    found = in_time(partial(_last_point, tol=tol, clock=clock), solution, clock)
    return found if found.is_within(tol) else solution


@np.errstate(all="ignore")  # A trial of the line search may leave the loss's domain.
def _last_point(point: Solution, tol: float, clock: Clock) -> Solution:
    problem = point.problem
    penalty = problem.penalty(point.lam)
    ranges = Ranges.at(problem, penalty, point.theta)
    for _ in range(_MOST_STEPS):
        step = None if clock.expired else newton_step(problem, penalty, point.theta, ranges)
        if step is None:
            break
        slope = partial(_slope, point, ranges, step.move, problem.design @ step.move)
        fall = -slope(0.0)
        reach, blocking = _ratio_test(point.theta, step.move, ranges)
        if reach >= 1 and fall <= _NEGLIGIBLE * tol * point.magnitude:
            point = with_bound_after(point, step)
            if point.is_within(tol) or not _add_violator(point, step.gradient, ranges):
                break
            continue
        if not fall > 0:
            break
        length = best_length(
            slope, first_slope=-fall, longest=reach, flat=_FLAT * fall, precision=_FLAT
        )
        theta = clip(point.theta + length * step.move, *ranges)
        if length >= reach:
            end = ranges.high if step.move[blocking] > 0 else ranges.low
            theta[blocking] = ranges.low[blocking] = ranges.high[blocking] = end[blocking]
        point = replace(point, theta=theta)
    return point


def _slope(point: Solution, ranges: Ranges, move: Vector, change: Vector, length: float) -> float:
    """Of the objective along a move, which changes the fitted values by ``change``."""
    problem = point.problem
    of_loss = problem.loss.gradient(problem.fitted(point.theta) + length * change)
    of_penalty = ranges.penalty_gradient(problem.penalty(point.lam), point.theta + length * move)
    return float(of_loss @ change + of_penalty @ move)


def _ratio_test(theta: Vector, move: Vector, ranges: Ranges) -> tuple[float, int]:
    """The multiple of the move at which an entry first meets its range's end, and that entry."""
    room = np.where(move > 0, ranges.high, ranges.low) - theta
    lengths = np.divide(room, move, out=np.full(len(move), np.inf), where=move != 0)
    return float(lengths.min()), int(lengths.argmin())


def _add_violator(point: Solution, gradient: Vector, ranges: Ranges) -> bool:
    """Widen the range of the entry that most exceeds its subdifferential. False if none does."""
    problem, theta = point.problem, point.theta
    penalty, lower, upper = problem.penalty(point.lam), problem.region.lower, problem.region.upper
    low, high = penalty.separable.within(lower, upper).subdifferential(theta)
    for norm in penalty.norms:
        norm_low, norm_high = norm.subdifferential(theta)
        low = np.where(norm_low < norm_high, -np.inf, low + norm_low)  # A group of zeros stays.
        high = np.where(norm_low < norm_high, np.inf, high + norm_high)
    neg_gradient = -problem.design.accurate_adjoint(gradient)
    excess = neg_gradient - clip(neg_gradient, low, high)
    excess[ranges.active] = 0.0
    j = np.abs(excess).argmax()
    has_kink = penalty.separable.l1[j] > 0
    if excess[j] > 0:
        ranges.high[j] = min(upper[j], 0.0) if has_kink and theta[j] < 0 else upper[j]
    elif excess[j] < 0:
        ranges.low[j] = max(lower[j], 0.0) if has_kink and theta[j] > 0 else lower[j]
    return bool(excess[j])
