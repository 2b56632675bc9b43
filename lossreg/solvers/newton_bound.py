"""A lower bound from the dual point of Newton's step, for a smooth loss.

The gradient at ``theta`` is dual feasible only after it is shrunk, which widens the gap in
proportion to its KKT error. Near an exact fit, rounding alone makes that error large beside
``lam``. So it does for the light weights of columns in large units. Newton's step on the point's
face predicts a gradient that meets those KKT equations, even where the step is too small to change
``theta``. Its gap is of the second order in the error.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector, clip, scale_rows, solve_with_factor, triangle
from lossreg.clock import Clock
from lossreg.data.linear_map import LinearMap
from lossreg.model.mapped import is_smooth
from lossreg.model.norms import GroupNorm
from lossreg.model.regularizer import Regularizer
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers, read_multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.gap import in_time
from lossreg.solvers.newton_step import (
    MOST_UNKNOWNS,
    REFINEMENTS,
    Ranges,
    Step,
    newton_step,
    triangle_of,
)

_SOFT = 1e-6  # In the rows' equations, a column without an L2 term has this share of the least.
_GAP_SHARE = 0.01  # The point must be within this share of the tolerance, so no poor one passes.


def with_newton_bound(solution: Solution, tol: float, clock: Clock) -> Solution:
    """The same point, with that bound if it needs one and that one proves it."""
    if solution.is_within(tol) or not has_newton_step(solution):
        return solution
    return in_time(partial(_if_proven, tol=tol), solution, clock)


def has_newton_step(solution: Solution) -> bool:
    problem, loss = solution.problem, solution.problem.loss
    if problem.is_combinatorial or problem.bounds_gradient:
        return False
    if not problem.is_known or problem.region.budgets:
        return False
    if not loss.is_differentiable or loss.is_lazy:
        return False
    penalty = problem.penalty(solution.lam)
    if len(penalty.norms) > 1 or not math.isfinite(solution.value):
        return False
    mapped = problem.mapped_terms(penalty)[1:]
    if _has_groups(penalty):
        return not mapped
    has_pieces = all(term.function.pieces is not None for term in mapped)
    return has_pieces and sum(map(len, mapped)) <= 2 * MOST_UNKNOWNS


def _has_groups(penalty: Regularizer) -> bool:
    return any(isinstance(norm, GroupNorm) for norm in penalty.norms)


def with_bound_after(solution: Solution, step: Step) -> Solution:
    """The same point, with the bound of the multipliers at the end of this step."""
    problem, lam, theta = solution.problem, solution.lam, solution.theta
    move, fitted, gradient = step
    penalty = problem.penalty(lam)
    if _has_groups(penalty):  # The step turns the norm's subgradient, and no other.
        neg_gradient = -gradient @ problem.design
        boxed = penalty.separable.within(problem.region.lower, problem.region.upper)
        share = neg_gradient - clip(neg_gradient, *boxed.subdifferential(theta))
        guess = Multipliers(gradient, (), (share,))
    else:
        # A smooth term's multipliers follow the move. Otherwise it could only flip tiny entries.
        has_smoothing = any(is_smooth(term.function) for term in penalty.composites)
        at = theta + move if has_smoothing else theta
        guess = read_multipliers(problem, lam, at, (), gradient=gradient)
    bound, multipliers = dual_point(problem, lam, theta, replace(guess, fitted=fitted))
    return replace(solution, bound=bound, multipliers=multipliers)


def _if_proven(solution: Solution, tol: float) -> Solution:
    """A gap that is nearly ``tol`` must be due to rounding, and not to what the step would gain."""
    step = _step(solution)
    if step is None:
        return solution
    problem = solution.problem
    bounded = with_bound_after(solution, step)
    bend = step.gradient - problem.loss.gradient(problem.fitted(solution.theta))
    gain = abs(bend @ (problem.design @ step.move))
    is_near = step.move.any() and gain <= _GAP_SHARE * tol * solution.magnitude
    return bounded if bounded.is_within(tol if is_near else _GAP_SHARE * tol) else solution


def _step(solution: Solution) -> Step | None:
    """Wide ridge has fewer equations in the rows, which give the gradient but no move."""
    problem, theta = solution.problem, solution.theta
    penalty = problem.penalty(solution.lam)
    ranges = Ranges.at(problem, penalty, theta)
    active = ranges.active
    ridge = 2 * penalty.separable.l2[active]
    is_wide = len(active) > problem.n and ridge.any()
    is_plain = penalty.is_separable and problem.region.is_box and not problem.loss.is_coupled
    if is_wide and is_plain and problem.n <= MOST_UNKNOWNS:
        fitted = problem.fitted(theta)
        derivatives = problem.loss.derivatives(fitted)
        of_penalty = ranges.penalty_gradient(penalty, theta)[active]
        gradient = _in_rows(problem.design.part(active), *derivatives, of_penalty, ridge)
        return Step(np.zeros(problem.size), fitted, gradient)
    return newton_step(problem, penalty, theta, ranges)


def _in_rows(
    X: LinearMap, gradient: Vector, curvatures: Vector, of_penalty: Vector, ridge: Vector
) -> Vector:
    """The rows' gradient after Newton's step, from one equation for each row.

    It changes by ``root * change``.
    """
    root = np.sqrt(curvatures)
    ridge = np.where(ridge > 0, ridge, _SOFT * ridge[ridge > 0].min())
    columns = triangle_of(scale_rows(root, X.columns(slice(None))).T, 1 / np.sqrt(ridge))
    upper = triangle([columns, np.eye(len(root))])
    change = np.zeros(len(root))
    for _ in range(REFINEMENTS):
        error = X.accurate_adjoint(gradient + root * change) + of_penalty
        change -= solve_with_factor(upper, change + root * (X @ (error / ridge)))
    return gradient + root * change
