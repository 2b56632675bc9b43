"""A lower bound from the dual point of Newton's step, for a smooth loss with L1, L2 and groups.

The gradient at ``theta`` is dual feasible only after it is shrunk, which widens the gap in
proportion to its KKT error. Near an exact fit, rounding alone makes that error large beside
``lam``. Newton's step on the active set predicts a gradient that meets those KKT equations, even
where the step is too small to change ``theta``. Its gap is of the second order in the error.
"""

import math
from dataclasses import replace

import numpy as np

from lossreg.arrays import (
    Matrix,
    Table,
    Vector,
    clip,
    reduce_tall,
    scale_rows,
    solve_triangle,
    triangle,
)
from lossreg.clock import Clock
from lossreg.data.linear_map import LinearMap
from lossreg.model.norms import GroupNorm
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers
from lossreg.results.solution import Solution
from lossreg.solvers.gap import in_time

_MOST_UNKNOWNS = 1000  # Of Newton's equations, which are dense.
_REFINEMENTS = 3
# Relative to the Hessian's diagonal. With less, dependent columns would get moves so long that
# their rounding error spoils the prediction.
_DAMPING = 1e-16
_SOFT = 1e-6  # In the rows' equations, a column without an L2 term has this share of the least.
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
    if penalty.composites or len(penalty.norms) > 1 or not math.isfinite(solution.value):
        return False
    return all(isinstance(norm, GroupNorm) for norm in penalty.norms)


def _bounded(solution: Solution) -> Solution:
    problem, lam, theta = solution.problem, solution.lam, solution.theta
    region, whole = problem.region, problem.penalty(lam)
    is_on_kink = (theta == 0) & (whole.separable.l1 > 0)
    for norm in whole.norms:
        is_on_kink |= np.less(*norm.subdifferential(theta))
    active = np.flatnonzero((region.lower < theta) & (theta < region.upper) & ~is_on_kink)
    penalty = whole.separable.take(active)
    ridge = 2 * penalty.l2
    is_wide = len(active) > problem.n and ridge.any() and not whole.norms
    if not 0 < (problem.n if is_wide else len(active)) <= _MOST_UNKNOWNS:
        return solution
    X = problem.design.part(active)
    of_penalty = penalty.l1 * np.sign(theta[active]) + ridge * theta[active]
    gradient, curvatures = problem.loss.derivatives(problem.fitted(theta))
    if is_wide:
        gradient = _in_rows(X, gradient, curvatures, of_penalty, ridge)
    else:
        roots = [np.diag(np.sqrt(ridge))[ridge > 0]]
        for norm in whole.norms:
            assert isinstance(norm, GroupNorm)
            of_penalty += norm.subdifferential(theta)[0][active]
            roots.append(norm.hessian_root(theta, active))
        gradient = _in_columns(X, gradient, curvatures, of_penalty, np.vstack(roots))
    guess = Multipliers(gradient, (), ())
    if whole.norms:  # The step turns the norm's subgradient, and leaves the others as they are.
        neg_gradient = -gradient @ problem.design
        boxed = whole.separable.within(region.lower, region.upper)
        share = neg_gradient - clip(neg_gradient, *boxed.subdifferential(theta))
        guess = replace(guess, norms=(share,))
    bound, multipliers = dual_point(problem, lam, theta, guess)
    return replace(solution, bound=bound, multipliers=multipliers)


def _in_columns(
    X: LinearMap, gradient: Vector, curvatures: Vector, of_penalty: Vector, root: Table
) -> Vector:
    """The rows' gradient after Newton's step, from one equation for each column.

    The penalty's Hessian is ``root' root``.
    """
    rows = _triangle_of(X.columns(slice(None)), np.sqrt(curvatures))
    damping = _DAMPING * np.vecdot(rows.T, rows.T)
    is_flat = (damping == 0) & ~root.any(axis=0)
    upper = triangle([rows, np.vstack([root, np.diag(np.sqrt(damping + is_flat))])])
    for _ in range(_REFINEMENTS):
        move = -_solve(upper, X.accurate_adjoint(gradient) + of_penalty)
        gradient = gradient + curvatures * (X @ move)
        of_penalty = of_penalty + (root @ move) @ root
    return gradient


def _in_rows(
    X: LinearMap, gradient: Vector, curvatures: Vector, of_penalty: Vector, ridge: Vector
) -> Vector:
    """The same from one equation for each row. The gradient changes by ``root * change``."""
    root = np.sqrt(curvatures)
    ridge = np.where(ridge > 0, ridge, _SOFT * ridge[ridge > 0].min())
    columns = _triangle_of(scale_rows(root, X.columns(slice(None))).T, 1 / np.sqrt(ridge))
    upper = triangle([columns, np.eye(len(root))])
    change = np.zeros(len(root))
    for _ in range(_REFINEMENTS):
        error = X.accurate_adjoint(gradient + root * change) + of_penalty
        change -= _solve(upper, change + root * (X @ (error / ridge)))
    return gradient + root * change


def _triangle_of(X: Matrix, root: Vector) -> Table:
    """A factor of the weighted cross products, which would themselves lose too many digits."""
    return reduce_tall(X, root, np.zeros(len(root)), is_quick=True)[:, :-1]


def _solve(upper: Table, right: Vector) -> Vector:
    return solve_triangle(upper, solve_triangle(upper, right, transposed=True))
