"""Bounding the gap of a point within the time limit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lossreg.clock import Clock, OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.results.solution import Solution

_FACTORIZATIONS = 30  # About the most that a certificate or a check of existence needs.


def most_operations(problem: Problem) -> float:
    """Roughly the most work that it takes to make multipliers dual feasible."""
    side = min(problem.n, problem.size)
    return _FACTORIZATIONS * (problem.design.stored * side + 10.0 * side**3)


def in_time(certify: Callable[[Solution], Solution], solution: Solution, clock: Clock) -> Solution:
    """``certify(solution)``. If that would overrun the limit, the bound is the problem's floor."""
    problem = solution.problem
    if not (clock.is_limited and problem.is_known) or problem.loss.is_lazy:
        return certify(solution)
    try:
        return clock.finish(partial(certify, solution), most_operations(problem))
    except OutOfTimeError:
        return replace(solution, bound=problem.floor, multipliers=None, timed_out=True)
