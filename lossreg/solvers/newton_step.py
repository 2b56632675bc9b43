"""Newton's step on an active set, for a smooth loss with L1, L2 and groups within bounds.

With X the active columns, H the loss's Hessian, u its gradient and R the penalty, it solves

    (X' H X + R'') move = -(X' u + R').

The matrix X' H X loses the directions in which the columns are nearly dependent. So its factor is
only a preconditioner, and conjugate gradients multiply by the columns themselves.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lossreg.arrays import (
    Indices,
    Matrix,
    Table,
    Vector,
    reduce_tall,
    solve_triangle,
    triangle,
)
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.results.dual_feasibility import PRODUCT_ROUNDING
from lossreg.semidefinite import damped_solver

MOST_UNKNOWNS = 1000  # Of Newton's equations, which are dense.
REFINEMENTS = 3
_MOST_ITERATIONS = 20  # Of conjugate gradients. Each nearly dependent column takes about one.
_DAMPING = 1e-16  # Relative to the Hessian's diagonal. Dependent columns leave it singular.
_LONGEST_MOVE = 10.0  # Relative to theta. Along dependent columns, the move can be unbounded.


class Ranges(NamedTuple):
    """For each entry of ``theta``, an interval on which its L1 term is linear.

    The active entries are those whose interval is more than a point.
    """

    low: Vector
    high: Vector

    @classmethod
    def at(cls, problem: Problem, penalty: Regularizer, theta: Vector) -> "Ranges":
        """An entry that is on a kink or a bound stays there."""
        lower, upper = problem.region.lower, problem.region.upper
        has_kink = penalty.separable.l1 > 0
        is_held = (theta <= lower) | (theta >= upper) | (has_kink & (theta == 0))
        for norm in penalty.norms:
            is_held |= np.less(*norm.subdifferential(theta))
        low = np.where(has_kink & (theta > 0), np.maximum(lower, 0.0), lower)
        high = np.where(has_kink & (theta < 0), np.minimum(upper, 0.0), upper)
        return cls(np.where(is_held, theta, low), np.where(is_held, theta, high))

    @property
    def active(self) -> Indices:
        return np.flatnonzero(self.low < self.high)

    def penalty_gradient(self, penalty: Regularizer, theta: Vector) -> Vector:
        """That of the active entries is exact."""
        separable = penalty.separable
        gradient = np.where(self.high > 0, separable.l1, -separable.l1) + 2 * separable.l2 * theta
        for norm in penalty.norms:
            gradient += norm.subdifferential(theta)[0]
        return gradient


class Step(NamedTuple):
    move: Vector  # Of ``theta``.
    fitted: Vector  # The fitted values after it, which follow a move too short to change theta.
    gradient: Vector  # The loss's there.


def newton_step(problem: Problem, penalty: Regularizer, theta: Vector, ranges: Ranges) -> Step:
    """The equations are solved to rounding error, unless the move turns out very long."""
    loss, active = problem.loss, ranges.active
    equations = _Equations(problem, penalty, theta, active)
    X, root = equations.X, equations.root
    fitted = problem.fitted(theta)
    gradient = loss.gradient(fitted)
    of_penalty = ranges.penalty_gradient(penalty, theta)[active]
    longest = _LONGEST_MOVE * (1 + np.abs(theta).max())
    total = np.zeros(problem.size)
    for _ in range(REFINEMENTS):
        residual = -(X.accurate_adjoint(gradient) + of_penalty)
        move = equations.solve(residual, PRODUCT_ROUNDING * X.adjoint_sizes(gradient), longest)
        change = X @ move
        total[active] += move
        fitted = fitted + change
        of_penalty = of_penalty + (root @ move) @ root
        gradient = gradient + equations.loss_hessian_times(change)
        if np.abs(move).max() > longest / 2:
            break
    return Step(total, fitted, gradient)


class _Equations:
    """The penalty's Hessian is ``root' root``."""

    def __init__(
        self, problem: Problem, penalty: Regularizer, theta: Vector, active: Indices
    ) -> None:
        self.X = problem.design.part(active)
        ridge = 2 * penalty.separable.l2[active]
        roots = [np.diag(np.sqrt(ridge))[ridge > 0]]
        for norm in penalty.norms:
            assert isinstance(norm, GroupNorm)
            roots.append(norm.hessian_root(theta, active))
        self.root = np.vstack(roots)
        fitted = problem.fitted(theta)
        self._curvatures = problem.loss.derivatives(fitted)[1]
        self._coupling = problem.loss.coupling(fitted)
        if self._coupling is None:
            self._precondition = self._solver_by_qr()
        else:
            hessian = problem.loss.hessian(self.X, fitted, slice(None))
            self._precondition = damped_solver(hessian + self.root.T @ self.root)

    def loss_hessian_times(self, change: Vector) -> Vector:
        product = self._curvatures * change
        return product if self._coupling is None else product - self._coupling.times(change)

    def solve(self, residual: Vector, rounding: Vector, longest: float) -> Vector:
        """By conjugate gradients, until the residual is rounding error or the move is too long."""
        move = np.zeros(len(residual))
        direction = np.zeros(len(residual))
        last_square = np.inf
        for _ in range(_MOST_ITERATIONS):
            solved = self._precondition(residual)
            square = float(residual @ solved)
            direction = solved + square / last_square * direction
            product = self.loss_hessian_times(self.X @ direction) @ self.X
            product += (self.root @ direction) @ self.root
            curvature = direction @ product
            # Along dependent columns, a slope of mere rounding error would give a huge step.
            if not square > rounding @ np.abs(direction):
                return move + solved
            if not curvature * longest > square * np.abs(direction).max():
                return move + longest / np.abs(direction).max() * direction
            move += square / curvature * direction
            residual = residual - square / curvature * product
            last_square = square
        return move

    def _solver_by_qr(self) -> Callable[[Vector], Vector]:
        rows = triangle_of(self.X.columns(slice(None)), np.sqrt(self._curvatures))
        damping = _DAMPING * np.vecdot(rows.T, rows.T)
        is_flat = (damping == 0) & ~self.root.any(axis=0)
        upper = triangle([rows, np.vstack([self.root, np.diag(np.sqrt(damping + is_flat))])])
        return lambda right: solve_with_factor(upper, right)


def triangle_of(X: Matrix, root: Vector) -> Table:
    """A factor of the weighted cross products, which would themselves lose too many digits."""
    return reduce_tall(X, root, np.zeros(len(root)), is_quick=True)[:, :-1]


def solve_with_factor(upper: Table, right: Vector) -> Vector:
    return solve_triangle(upper, solve_triangle(upper, right, transposed=True))
