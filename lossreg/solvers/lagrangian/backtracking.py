"""Shortening a step that would raise the objective."""

from lossreg.arrays import Vector
from lossreg.model.problem import Problem

_MOST_HALVINGS = 50


def backtrack(
    problem: Problem, lam: float, start: Vector, end: Vector, ceiling: float
) -> tuple[Vector, float]:
    """The end, if its objective is at most ``ceiling``. Else halve the step while that falls.

    Returns the point and its objective.
    """
    least = problem.value(end, lam)
    if least <= ceiling:
        return end, least
    end_fit = problem.fitted(end)
    start_fit = problem.fitted(start)
    penalty = problem.penalty(lam)
    best = end
    for _ in range(_MOST_HALVINGS):
        end = (start + end) / 2
        end_fit = (start_fit + end_fit) / 2
        value = problem.loss.value(end_fit) + penalty.value(end)
        if least <= min(value, ceiling):
            break
        best = end
        least = value
    return (best, least) if least <= ceiling else (start, problem.value(start, lam))
