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
from lossreg.model.ties import tied
from lossreg.results.certificate import dual_point, with_bound
from lossreg.results.multipliers import Multipliers, with_budgets
from lossreg.results.solution import FEASIBILITY, Solution
from lossreg.solvers.lagrangian.augmented import FINEST, Augmented
from lossreg.solvers.lagrangian.blocks import TooLargeError
from lossreg.solvers.lagrangian.piecewise import approach

_TINY = 1e-8


class Schedule(NamedTuple):
    widths: Sequence[float]  # Of the smoothed kinks, in the problem's units.
    gap: float  # The relative gap at which to stop.
    settled: float  # The gap is computed once every term is this near to its proximal point.


NARROW = [1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-12, 1e-14, 1e-16, 1e-16, 1e-16]
_POLISH = Schedule(NARROW, 1e-13, np.inf)


def refine(solution: Solution, tol: float, clock: Clock = NO_LIMIT) -> Solution:
    """Improve a certified point that is not within ``tol``: its bound if possible, or else the
    point.
    """
    polished = polish(
        solution, clock, lambda bound: replace(solution, bound=bound).is_within(tol / 100)
    )
    kept = replace(solution, bound=polished.bound, multipliers=polished.multipliers)
    return kept if kept.is_within(tol) else replace(polished, timed_out=clock.expired)


def polish(
    solution: Solution,
    clock: Clock = NO_LIMIT,
    enough: Callable[[float], bool] = lambda bound: False,
    schedule: Schedule = _POLISH,
    guess: Multipliers | None = None,
) -> Solution:
    """The best point and lower bound found from this one. Stops at a bound that is ``enough``."""
    lagrangian, found = Augmented(solution.problem, solution.lam, solution.theta), []
    lagrangian.resume(guess, schedule.widths[0])
    with suppress(TooLargeError, OutOfTimeError, np.linalg.LinAlgError), np.errstate(over="ignore"):
        is_cold = schedule is not _POLISH  # The polish starts so near that it needs few steps.
        for width in approach(lagrangian, schedule.widths, clock) if is_cold else schedule.widths:
            distance = lagrangian.minimize(width, clock)
            if distance > schedule.settled and width > FINEST and not clock.expired:
                continue
            found.append(certified(solution, lagrangian.snapped(), lagrangian.multipliers()))
            if found[-1].is_within(schedule.gap) or enough(found[-1].bound or 0.0):
                return found[-1]
            if clock.expired:
                break
    if not (found and clock.expired):
        found.append(with_bound(solution))
    # A value below the bound can only come from breaking a constraint.
    proven = max(found, key=lambda each: each.bound or 0.0)
    best = min(
        found, key=lambda each: (not each.is_feasible, abs(each.value - (proven.bound or 0.0)))
    )
    return replace(best, bound=proven.bound, multipliers=proven.multipliers)


def certified(solution: Solution, theta: Vector, guess: Multipliers) -> Solution:
    """The solution at ``theta``, with its ties exact, and with the bound of these multipliers."""
    problem, lam = solution.problem, solution.lam
    theta = tied(problem, with_budgets(problem, lam, guess.budget_duals)[0], theta)
    theta = _without_tiny_entries(problem, lam, theta)
    bound, proof = dual_point(problem, lam, theta, guess)
    return replace(
        solution, theta=theta, bound=bound, budget_duals=guess.budget_duals, multipliers=proof
    )


def _without_tiny_entries(problem: Problem, lam: float, theta: Vector) -> Vector:
    """Zero the tiny entries that remain where two kinks at zero share a subgradient."""
    tiny = (theta != 0) & (np.abs(theta) < _TINY * problem.region.extent.min())
    if not (tiny.any() and problem.penalty(lam).norms):
        return theta
    swept = Solution(
        problem, lam, np.where(tiny & (problem.region.projected_zero == 0), 0.0, theta), ""
    )
    is_no_worse = swept.value - 4 * EPS * abs(swept.value) <= problem.value(theta, lam)
    return swept.theta if is_no_worse and swept.violation <= FEASIBILITY else theta
