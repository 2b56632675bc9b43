"""Shortening a step that would raise the objective."""

from lossreg.arrays import Vector
from lossreg.model.problem import Problem

_MOST_HALVINGS = 50


def backtrack(
    problem: Problem, lam: float, start: Vector, end: Vector, ceiling: float
) -> tuple[Vector, float]:
    """Halve the step until the objective is at most ``ceiling``. Returns the point and value."""
    for _ in range(_MOST_HALVINGS):
        value = problem.value(end, lam)
        if value <= ceiling:
            return end, value
        end = (start + end) / 2
    return start, problem.value(start, lam)
