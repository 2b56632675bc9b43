"""The polish: the method of multipliers for ``minimize sum of h_k(A_k theta)``, from a near
solution.

The terms ``h_k`` are the loss, the penalties and the constraints' indicators. The KKT conditions
are ``sum of A_k' u_k = 0``, with each ``u_k`` in the subdifferential of ``h_k`` at ``A_k theta``.

Each term is replaced by its Moreau envelope, which smooths every kink over a narrow zone, so a
coefficient or row that is close to a kink is taken to be on it. A semismooth Newton step solves the
conditions on that active set, a line search corrects the set where it was wrong, and updating the
multipliers removes the smoothing. From a good start that takes a handful of steps.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.clock import NO_LIMIT, Clock, OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.results.certificate import dual_point, with_bound
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import FEASIBILITY, UNVERIFIED_FEASIBILITY, Solution
from lossreg.solvers.exact_ties import on_face
from lossreg.solvers.existence import require_feasible_budgets
from lossreg.solvers.gap import in_time
from lossreg.solvers.lagrangian.augmented import FINEST, Augmented
from lossreg.solvers.lagrangian.blocks import TooLargeError
from lossreg.solvers.lagrangian.piecewise import approach
from lossreg.solvers.newton_bound import with_newton_bound

_TINY = 1e-8  # A smaller coefficient, relative to the usual size, may be meant as zero.
_STALLED = 0.9  # The share of the distance from the proximal points that a width leaves.
_BOUND_SHARE = 0.01  # A new bound for the same point aims at this share of the tolerance.
_NEARLY_PROVEN = 1e-5  # Multipliers that give this relative gap are a good start for the polish.
# What ends the Newton steps early, and leaves the best point so far.
STOPS = TooLargeError, OutOfTimeError, np.linalg.LinAlgError


class Schedule(NamedTuple):
    widths: Sequence[float]  # Of the smoothed kinks, in the problem's units.
    gap: float  # The relative gap at which to stop.
    distance: float  # The gap is computed once every term is this near to its proximal point.


# The last widths let a multiplier grow huge, as a constraint's must where columns differ in scale.
NARROW = [1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-12, 1e-14]
NARROW += [1e-16, 1e-16, 1e-18, 1e-18, 1e-18, 1e-18]
_FURTHER = [NARROW[-1]] * 10  # After a schedule, for as long as each halves the distance.
_POLISH = Schedule(NARROW, 1e-13, np.inf)


def polish(solution: Solution, clock: Clock = NO_LIMIT) -> Solution:
    """The best point and lower bound that are found from a point near the solution."""
    return minimize(solution, None, _POLISH, clock)


def refine(solution: Solution, tol: float, clock: Clock = NO_LIMIT) -> Solution:
    """Improve the bound of a point that is not within ``tol``, or if that fails, the point."""

    def proves_it(bound: float | None) -> bool:
        return replace(solution, bound=bound).is_within(_BOUND_SHARE * tol)

    proven = with_newton_bound(solution, tol, clock)
    if proven.is_within(tol):
        return proven
    if solution.problem.region.budgets and solution.violation > UNVERIFIED_FEASIBILITY:
        require_feasible_budgets(solution.problem, clock)  # Far more than rounding breaks one.
    guess = solution.multipliers if solution.is_within(_NEARLY_PROVEN) else None
    polished = minimize(solution, guess, _POLISH, clock, proves_it)
    kept = replace(solution, bound=polished.bound, multipliers=polished.multipliers)
    return kept if kept.is_within(tol) else replace(polished, timed_out=clock.expired)


def minimize(
    start: Solution,
    guess: Multipliers | None,
    schedule: Schedule,
    clock: Clock,
    is_enough: Callable[[float | None], bool] = lambda bound: False,
    if_stalled: Callable[[], None] = lambda: None,
) -> Solution:
    """The method of multipliers. It also stops at a lower bound that ``is_enough``.

    It calls ``if_stalled`` where a narrower width has not brought the terms nearer to their
    proximal points, as happens if the constraints contradict each other.
    """
    augmented = Augmented(start.problem, start.lam, start.theta)
    widths = schedule.widths
    augmented.resume(guess, widths[0])
    found = []
    with np.errstate(over="ignore"):
        if schedule is not _POLISH:  # The polish starts so near that it needs few steps.
            widths = approach(augmented, widths, clock)
        with suppress(*STOPS):
            distance = np.inf
            before = np.inf
            for k, width in enumerate([*widths, *_FURTHER]):
                if k >= len(widths) and not distance < before / 2:
                    break
                before = distance
                distance = augmented.minimize(width, clock)
                if distance > max(_STALLED * before, _TINY):
                    if_stalled()
                if distance > schedule.distance and width > FINEST and not clock.expired:
                    continue
                point = replace(start, theta=augmented.snapped())
                found.append(certified(point, augmented.multipliers(), clock))
                if found[-1].is_within(schedule.gap) or is_enough(found[-1].bound):
                    return found[-1]
                if clock.expired:
                    return _best(found)
    if clock.expired:  # It ran out within a step, so the steps before that are all that it has.
        region = start.problem.region
        reached = replace(start, theta=np.clip(augmented.theta, region.lower, region.upper))
        start = min(start, reached, key=lambda each: (not each.is_feasible, each.value))
    return _best([*found, in_time(with_bound, start, clock)])


def certified(solution: Solution, guess: Multipliers, clock: Clock) -> Solution:
    """The solution with its ties exact, and with the bound of these multipliers."""
    problem, lam = solution.problem, solution.lam
    theta = on_face(problem, lam, solution.theta, guess.budget_duals)
    theta = _without_tiny_entries(problem, lam, theta)
    point = replace(solution, theta=theta, budget_duals=guess.budget_duals)
    return with_bound_of(point, guess, clock)


def with_bound_of(solution: Solution, guess: Multipliers, clock: Clock) -> Solution:
    """The same point, with the bound that these multipliers give once they are dual feasible."""

    def certify(point: Solution) -> Solution:
        bound, multipliers = dual_point(point.problem, point.lam, point.theta, guess)
        return replace(point, bound=bound, multipliers=multipliers)

    return in_time(certify, solution, clock)


def _best(found: list[Solution]) -> Solution:
    """The point nearest to the highest bound. Only a broken constraint gives a value below it."""
    proven = max(found, key=lambda each: each.bound or 0.0)
    bound = proven.bound or 0.0
    best = min(found, key=lambda each: (not each.is_feasible, abs(each.value - bound)))
    return replace(best, bound=proven.bound, multipliers=proven.multipliers)


def _without_tiny_entries(problem: Problem, lam: float, theta: Vector) -> Vector:
    """Zero the tiny entries that remain where two kinks or constraints share a subgradient."""
    region = problem.region
    is_tiny = (theta != 0) & (np.abs(theta) < _TINY * region.extent.min())
    if not (is_tiny.any() and (problem.penalty(lam).norms or not region.is_box)):
        return theta
    swept = Solution(problem, lam, np.where(is_tiny & (region.projected_zero == 0), 0.0, theta), "")
    is_no_worse = swept.value - 4 * EPS * abs(swept.value) <= problem.value(theta, lam)
    # Tiny entries can lower the value by breaking a constraint, which is no reason to keep them.
    is_wanted = is_no_worse or problem.violation(theta, lam).relative > FEASIBILITY
    return swept.theta if is_wanted and swept.violation <= FEASIBILITY else theta
