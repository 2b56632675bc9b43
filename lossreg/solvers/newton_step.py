"""Newton's step on the face of a point, for a smooth loss. Whatever is on a kink stays there.

With X the active columns, H the loss's Hessian, u its gradient and R the penalty, it solves

    (X' H X + R'') move = -(X' u + R')

among the moves that keep the point's ties and active constraints. The matrix X' H X loses the
directions in which the columns are nearly dependent. So its factor is only a preconditioner, and
conjugate gradients multiply by the columns themselves.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lossreg.arrays import (
    Indices,
    Matrix,
    Table,
    Vector,
    clip,
    dense,
    reduce_tall,
    solve_with_factor,
    triangle,
)
from lossreg.model.norms import GroupNorm
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.results.dual_feasibility import PRODUCT_ROUNDING
from lossreg.results.multipliers import mapped_subdifferential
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
        """An entry that is on a bound, or on a kink at zero, stays there."""
        lower, upper = problem.region.lower, problem.region.upper
        has_l1 = penalty.separable.l1 > 0
        has_kink = has_l1.copy()
        for norm in penalty.norms:
            has_kink |= np.less(*norm.subdifferential(theta))
        is_held = (theta <= lower) | (theta >= upper) | (has_kink & (theta == 0))
        low = np.where(has_l1 & (theta > 0), np.maximum(lower, 0.0), lower)
        high = np.where(has_l1 & (theta < 0), np.minimum(upper, 0.0), upper)
        return cls(np.where(is_held, theta, low), np.where(is_held, theta, high))

    @property
    def active(self) -> Indices:
        return np.flatnonzero(self.low < self.high)

    def penalty_gradient(self, penalty: Regularizer, theta: Vector) -> Vector:
        """Of its separable part and its norms. It is exact along the face."""
        separable = penalty.separable
        gradient = np.where(self.high > 0, separable.l1, -separable.l1) + 2 * separable.l2 * theta
        return gradient + sum(norm.subgradient(theta) for norm in penalty.norms)


class Step(NamedTuple):
    move: Vector  # Of ``theta``.
    fitted: Vector  # Where the loss has about this gradient.
    gradient: Vector  # The loss's after the move, even if that is too short to change theta.


def newton_step(
    problem: Problem, penalty: Regularizer, theta: Vector, ranges: Ranges
) -> Step | None:
    """The equations are solved to rounding error, unless the move turns out very long.

    None if there are none or too many, or if rounding has spoilt them at a point far astray.
    """
    if not 0 < len(ranges.active) <= MOST_UNKNOWNS:
        return None
    of_penalty, root, held = _expansion(problem, penalty, theta, ranges)
    fitted = problem.fitted(theta)
    try:
        equations = _Equations(problem, fitted, ranges.active, root, held)
    except np.linalg.LinAlgError:
        return None
    X = equations.X
    gradient = problem.loss.gradient(fitted)
    longest = _LONGEST_MOVE * (1 + np.abs(theta).max())
    total = np.zeros(problem.size)
    total_change = np.zeros(len(fitted))
    for _ in range(REFINEMENTS):
        residual = -(X.accurate_adjoint(gradient) + of_penalty)
        move = equations.solve(residual, PRODUCT_ROUNDING * X.adjoint_sizes(gradient), longest)
        change = X @ move
        total[ranges.active] += move
        total_change += change
        of_penalty = of_penalty + (root @ move) @ root
        gradient = gradient + equations.loss_hessian_times(change)
        if np.abs(move).max() > longest / 2:
            break
    return Step(total, problem.loss.following(fitted, total_change), gradient)


def _expansion(
    problem: Problem, penalty: Regularizer, theta: Vector, ranges: Ranges
) -> tuple[Vector, Table, Table]:
    """On the active entries: R', a root of R'', and the rows that a move must leave as they are."""
    active = ranges.active
    gradient = ranges.penalty_gradient(penalty, theta)[active]
    ridge = 2 * penalty.separable.l2[active]
    roots = [np.diag(np.sqrt(ridge))[ridge > 0]]
    held = [np.empty((0, len(active)))]
    for norm in penalty.norms:
        if isinstance(norm, GroupNorm):
            roots.append(norm.hessian_root(theta, active))
        else:
            held.append(_used_rows(norm.face(theta, ON_KINK * problem.region.extent.min()), active))
    for term in problem.mapped_terms(penalty)[1:]:
        low, high = mapped_subdifferential(problem, term, theta)
        gradient += (clip(0.0, low, high) @ term.map)[active]
        held.append(_used_rows(term.matrix[low < high], active))
        if term.function.pieces.is_curved:
            _, curvatures = term.function.pieces.derivatives(term.map @ theta)
            roots.append(np.sqrt(curvatures)[:, None] * dense(term.map.columns(active)))
    return gradient, np.vstack(roots), np.vstack(held)


def _used_rows(matrix: Matrix, columns: Indices) -> Table:
    """Those that have an entry in these columns, each scaled to a greatest entry of 1."""
    rows = matrix[:, columns]
    rows = dense(rows[(rows != 0).sum(axis=1) > 0])
    return rows / np.abs(rows).max(axis=1, keepdims=True, initial=0.0)


class _Equations:
    """The penalty's Hessian is ``root' root``. Every move has ``held @ move = 0``."""

    def __init__(
        self, problem: Problem, fitted: Vector, active: Indices, root: Table, held: Table
    ) -> None:
        from scipy.linalg import null_space

        self.X = problem.design.part(active)
        self._root = root
        self.loss_hessian_times = problem.loss.hessian_product(fitted)
        self._basis = null_space(held) if len(held) else None
        if not (problem.loss.is_coupled or problem.outputs):
            self._solve_in_basis = self._solver_by_qr(problem.loss.derivatives(fitted)[1])
        else:
            hessian = problem.loss.hessian(self.X, fitted, slice(None)) + root.T @ root
            self._solve_in_basis = damped_solver(self._in_basis(self._in_basis(hessian).T))

    def solve(self, residual: Vector, rounding: Vector, longest: float) -> Vector:
        """By conjugate gradients, until the residual is rounding error or the move is too long."""
        move = np.zeros(len(residual))
        direction = np.zeros(len(residual))
        last_square = np.inf
        for _ in range(_MOST_ITERATIONS):
            solved = self._preconditioned(residual)
            square = float(residual @ solved)
            direction = solved + square / last_square * direction
            # Along dependent columns, a slope of mere rounding error would give a huge step.
            if not square > rounding @ np.abs(direction):
                return move + solved
            product = self.loss_hessian_times(self.X @ direction) @ self.X
            product += (self._root @ direction) @ self._root
            curvature = direction @ product
            if not curvature * longest > square * np.abs(direction).max():
                return move + longest / np.abs(direction).max() * direction
            move += square / curvature * direction
            residual = residual - square / curvature * product
            last_square = square
        return move

    def _in_basis(self, rows: Table) -> Table:
        return rows if self._basis is None else rows @ self._basis

    def _preconditioned(self, residual: Vector) -> Vector:
        solved = self._solve_in_basis(self._in_basis(residual))
        return solved if self._basis is None else self._basis @ solved

    def _solver_by_qr(self, curvatures: Vector) -> Callable[[Vector], Vector]:
        rows = self._in_basis(triangle_of(self.X.columns(slice(None)), np.sqrt(curvatures)))
        root = self._in_basis(self._root)
        damping = _DAMPING * np.vecdot(rows.T, rows.T)
        is_flat = (damping == 0) & ~root.any(axis=0)
        upper = triangle([rows, np.vstack([root, np.diag(np.sqrt(damping + is_flat))])])
        return lambda right: solve_with_factor(upper, right)


def triangle_of(X: Matrix, root: Vector) -> Table:
    """A factor of the weighted cross products, which would themselves lose too many digits."""
    return reduce_tall(X, root, np.zeros(len(root)), is_quick=True)[:, :-1]
