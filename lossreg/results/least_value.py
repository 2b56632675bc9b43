"""How far the objective can still fall, from a point of the path down to ``lam = 0``."""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.semidefinite import conjugate_gradients, damped_solver

LARGEST_MATRIX = 5000
DAMPING = 1e-11  # Relative to the rows' weights. The loss is flat along some directions.
_ROUGH = 1e-3  # The share of the gradient that Newton's step may leave.


def least_value(problem: Problem, theta: Vector) -> float:
    """A lower bound for a problem without ``lam``."""
    bound = with_bound(Solution(problem, 0.0, theta, "")).bound
    return -np.inf if bound is None else bound


def estimated_least_value(problem: Problem, theta: Vector) -> float | None:
    """By Newton's decrement. None unless the objective is a smooth loss without pieces.

    Such a loss has a tight bound only close to a minimizer, and none if the classes are separable.
    """
    is_smooth = problem.loss.is_differentiable and problem.loss.pieces is None
    is_loss_alone = problem.fixed.is_nothing and problem.region.is_box
    if not (is_smooth and is_loss_alone) or problem.loss.is_lazy or problem.size > LARGEST_MATRIX:
        return None
    return problem.loss_value(theta) - squared_newton_decrement(problem, theta)


def shed_by_noise(problem: Problem, theta: Vector, gradient: Vector, curvatures: Vector) -> float:
    """About how far a smooth loss would fall if the other columns entered, and were noise."""
    others = problem.size - np.count_nonzero(theta)
    return float(others * (gradient @ gradient) / (2 * curvatures.sum() or np.inf))


def squared_newton_decrement(problem: Problem, theta: Vector) -> float:
    """``g' inv(H) g``. An exponential tail falls by that much, and a parabola by half of it.

    The Hessian without its coupling is far cheaper to form, and serves as a preconditioner.
    """
    design, loss = problem.design, problem.loss
    f = problem.fitted(theta)
    of_rows, curvatures = loss.derivatives(f)
    damping = DAMPING * loss.weight
    gradient = of_rows @ design
    precondition = damped_solver(design.gram(curvatures + damping, slice(None)))
    if not loss.is_coupled:
        return float(gradient @ precondition(gradient))
    times_h = loss.hessian_product(f)

    def multiply(move: Vector) -> Vector:
        change = design @ move
        return (times_h(change) + damping * change) @ design

    return float(gradient @ conjugate_gradients(multiply, precondition, gradient, _ROUGH))
