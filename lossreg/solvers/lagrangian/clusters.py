"""A start for the sorted L1 norm, by proximal Newton steps.

That norm has a slight kink wherever two coefficients have the same size. A line search stops at
each of them, whereas a proximal step passes any number.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import WORK_PER_CALL, Clock, paused
from lossreg.model.problem import Problem
from lossreg.model.sorted_norm import SortedNorm
from lossreg.model.ties import tied

_MOST_COLUMNS, _ROUNDS, _HALVINGS, _STEPS = 4000, 30, 30, 5000
_INEXACTNESS = 1e-2


def applies(problem: Problem, lam: float) -> bool:
    penalty = problem.penalty(lam)
    is_alone = len(penalty.norms) == 1 and not (penalty.composites or penalty.separable.l1.any())
    is_plain = problem.region.is_everywhere and problem.loss.is_differentiable
    is_sorted = (
        is_alone and isinstance(penalty.norms[0], SortedNorm) and penalty.norms[0].covered.any()
    )
    return bool(is_sorted and is_plain and problem.size <= _MOST_COLUMNS)


def find_clusters(problem: Problem, lam: float, theta: Vector, tol: float, clock: Clock) -> Vector:
    """The kernel works on the weighted coefficients, with those that the norm covers first."""
    with paused():  # Importing the kernels loads Numba.
        from lossreg.solvers.lagrangian.kernels import proximal

    penalty, size = problem.penalty(lam), problem.size
    (norm,), ridge = penalty.norms, 2 * penalty.separable.l2
    assert isinstance(norm, SortedNorm)
    order, count = np.argsort(~norm.covered, kind="stable"), np.count_nonzero(norm.covered)
    scale = np.where(norm.covered, norm.weights, np.median(norm.weights[norm.covered]))[order]
    work, index = np.empty((proximal.ROWS, size)), np.empty((3, size + 1), np.intp)
    value, goal = problem.value(theta, lam), tol if problem.loss.least_squares else _INEXACTNESS
    for _ in range(_ROUNDS):
        first = problem.loss.gradient(f := problem.fitted(theta))
        hessian = problem.loss.hessian(problem.design, f, order, tol)
        hessian.flat[:: size + 1] += ridge[order]
        hessian /= np.outer(scale, scale)
        work[proximal.POINT] = x = scale * theta[order]
        linear = (first @ problem.design + ridge * theta)[order] / scale - hessian @ x
        index[0, :count] = np.argsort(-np.abs(x[:count]))
        limit = min(_STEPS, int(10 * WORK_PER_CALL / size**2))
        steps = proximal.descend(hessian, linear, norm.sequence[:count], work, index, goal, limit)
        target = np.empty(size)
        target[order] = work[proximal.POINT] / scale
        for _ in range(_HALVINGS):
            if (lower := problem.value(target, lam)) <= value + problem.fit_rounding(theta) * abs(
                value
            ):
                break
            target = (theta + target) / 2
        is_solved = goal == tol and steps < limit and (steps == 1 or problem.loss.least_squares)
        theta, value, goal = target, lower, max(goal * _INEXACTNESS, tol)
        if is_solved or clock.expired or steps == _STEPS:
            break
    return tied(problem, penalty, theta)
