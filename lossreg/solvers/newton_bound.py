"""A lower bound from the dual point of Newton's step, for a smooth loss and a separable penalty.

The gradient at ``theta`` is dual feasible only after it is shrunk, which widens the gap in
proportion to its KKT error. Near an exact fit, rounding alone makes that error large beside
``lam``. Newton's step on the active set predicts a gradient that meets those KKT equations, even
where the step is too small to change ``theta``. Its gap is of the second order in the error.
"""

import math
from dataclasses import replace

import numpy as np

from lossreg.arrays import Indices, Matrix, Table, Vector, reduce_tall, solve_triangle, triangle
from lossreg.clock import Clock
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.gap import in_time

_MOST_ACTIVE = 1000  # Their Hessian is dense.
_REFINEMENTS = 3
_DAMPING = 1e-24  # Relative to the Hessian's diagonal, for columns that are exactly dependent.
_GAP_SHARE = 0.01  # The bound must prove this share of the tolerance, so that no poor point passes.


def with_newton_bound(solution: Solution, tol: float, clock: Clock) -> Solution:
    """The same point, with that bound if it needs one and that one proves it."""
    if solution.is_within(tol) or not _applies(solution):
        return solution
    bounded = in_time(_bounded, solution, clock)
    return bounded if bounded.is_within(_GAP_SHARE * tol) else solution


def _applies(solution: Solution) -> bool:
    problem, loss = solution.problem, solution.problem.loss
    if problem.is_combinatorial or problem.bounds_gradient:
        return False
    if not (problem.is_known and problem.region.is_box):
        return False
    if not loss.is_differentiable or loss.is_coupled or loss.is_lazy:
        return False
    penalty = problem.penalty(solution.lam)
    return not (penalty.norms or penalty.composites) and math.isfinite(solution.value)


def _bounded(solution: Solution) -> Solution:
    problem, lam, theta = solution.problem, solution.lam, solution.theta
    region = problem.region
    is_on_kink = (theta == 0) & (problem.penalty(lam).separable.l1 > 0)
    active = np.flatnonzero((region.lower < theta) & (theta < region.upper) & ~is_on_kink)
    if not 0 < len(active) <= _MOST_ACTIVE:
        return solution
    guess = Multipliers(_predicted_gradient(solution, active), (), ())
    bound, multipliers = dual_point(problem, lam, theta, guess)
    return replace(solution, bound=bound, multipliers=multipliers)


def _predicted_gradient(solution: Solution, active: Indices) -> Vector:
    """The rows' gradient after Newton's step, by the loss's quadratic model."""
    problem = solution.problem
    penalty = problem.penalty(solution.lam).separable.take(active)
    theta = solution.theta[active]
    columns = problem.design.part(active)
    gradient, curvatures = problem.loss.derivatives(problem.fitted(solution.theta))
    upper = _hessian_factor(problem.design.columns(active), curvatures, 2 * penalty.l2)
    of_penalty = penalty.l1 * np.sign(theta) + 2 * penalty.l2 * theta
    for _ in range(_REFINEMENTS):
        error = columns.accurate_adjoint(gradient) + of_penalty
        move = -solve_triangle(upper, solve_triangle(upper, error, transposed=True))
        gradient = gradient + curvatures * (columns @ move)
        of_penalty = of_penalty + 2 * penalty.l2 * move
    return gradient


def _hessian_factor(X: Matrix, curvatures: Vector, ridge: Vector) -> Table:
    """From the rows, since the Hessian of nearly dependent columns would lose all its digits."""
    rows = reduce_tall(X, np.sqrt(curvatures), np.zeros(len(curvatures)), is_quick=True)[:, :-1]
    added = ridge + _DAMPING * np.vecdot(rows.T, rows.T)
    return triangle([rows, np.diag(np.sqrt(np.where(added > 0, added, 1.0)))])
