"""How far the objective can still fall, from a point of the path down to ``lam = 0``."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.semidefinite import conjugate_gradients, damped_solver

_LARGEST_MATRIX = 5000
_DAMPING = 1e-11  # Relative to the rows' weights. The loss is flat along some directions.
_ROUGH = 1e-3  # The share of the gradient that Newton's step may leave.


def least_value(problem: Problem, theta: Vector) -> float:
    """A lower bound for a problem without ``lam``, or an estimate if its loss couples the rows.

    Such a loss has a bound only close to a minimizer, which a level without some class rules out.
    """
    is_loss_alone = problem.fixed.is_nothing and problem.region.is_box
    if problem.loss.is_coupled and is_loss_alone and problem.size <= _LARGEST_MATRIX:
        return problem.loss_value(theta) - _squared_newton_decrement(problem, theta)
    bound = with_bound(Solution(problem, 0.0, theta, "")).bound
    return -np.inf if bound is None else bound


def shed_by_noise(problem: Problem, theta: Vector, gradient: Vector, curvatures: Vector) -> float:
    """About how far a smooth loss would fall if the other columns entered, and were noise."""
    others = problem.size - np.count_nonzero(theta)
    return float(others * (gradient @ gradient) / (2 * curvatures.sum() or np.inf))


def _squared_newton_decrement(problem: Problem, theta: Vector) -> float:
    """``g' inv(H) g``. An exponential tail falls by that much, and a parabola by half of it.

    The Hessian without its coupling is far cheaper to form, and serves as a preconditioner.
    """
    design, loss = problem.design, problem.loss
    f = problem.fitted(theta)
    of_rows, curvatures = loss.derivatives(f)
    curvatures = curvatures + _DAMPING * loss.weight
    coupling = loss.coupling(f)
    assert coupling is not None

    def multiply(move: Vector) -> Vector:
        change = design @ move
        return (curvatures * change - coupling.times(change)) @ design

    gradient = of_rows @ design
    precondition = damped_solver(design.gram(curvatures, slice(None)))
    return float(gradient @ conjugate_gradients(multiply, precondition, gradient, _ROUGH))
