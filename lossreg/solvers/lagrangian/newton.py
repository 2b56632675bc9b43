"""The Newton equations of the polish, solved on whichever side of the matrix is smaller."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    Mask,
    Matrix,
    Table,
    Vector,
    cholesky,
    dense,
    scale_rows,
    solve_with_factor,
    stack_rows,
)
from lossreg.clock import Clock
from lossreg.semidefinite import damped_solver
from lossreg.solvers.lagrangian.blocks import Curvature, Rows, TooLargeError

SIZE_LIMIT = 6000  # The largest dense system that the polish will factor.
_SMALL = 100  # So few unknowns are always solved for directly.
_THIN = 8  # With so few entries to a column, a sparse factor stays sparse.
_RELATIVE_DAMPING = 1e-14
# A diagonal entry this large, relative to its column's own curvature, is a safe pivot.
_ELIMINABLE = 1e-8


def newton_move(
    parts: list[Curvature], gradient: Vector, damping: float, movable: Mask, clock: Clock
) -> Vector:
    """Solve ``(sum(parts) + damping) @ move = -gradient`` for the movable entries."""
    plus = [rows for part in parts for rows in part.plus]
    minus = [rows for part in parts for rows in part.minus]
    diagonal = sum((part.diagonal for part in parts), np.zeros(len(gradient)))
    size = int(np.count_nonzero(movable))
    count = sum(map(len, plus + minus))
    move = np.zeros(len(gradient))
    if size == 0:
        return move
    right = -gradient[movable]
    stored = sum(rows.stored for rows in plus + minus)
    is_banded = all(rows.is_sparse for rows in plus + minus) and stored <= _THIN * size
    if size > _SMALL and is_banded:
        solve = partial(_solve_sparse, plus, diagonal, damping, movable, right)
        operations = float(size) ** 3  # The factor may fill in.
    elif size <= max(2 * count, _SMALL) and size <= SIZE_LIMIT:
        solve = partial(_solve_directly, plus, minus, diagonal, damping, movable, right)
        operations = size**3 + 2.0 * size * stored
    else:
        rows = stack_rows([each.roots()[:, movable] for each in plus + minus])
        signs = np.where(np.arange(count) < sum(map(len, plus)), 1.0, -1.0)
        own = (signs > 0) @ rows**2
        diagonal = diagonal[movable] + damping + _RELATIVE_DAMPING * (diagonal[movable] + own)
        soft = diagonal > _ELIMINABLE * own
        # Where far more columns than rows have a small diagonal, only the smallest are kept.
        soft[np.argsort(own / diagonal)[: max(size - 2 * count, 0)]] = True
        reduced = count + int(np.count_nonzero(~soft))
        if reduced > SIZE_LIMIT:
            raise TooLargeError
        solve = partial(_solve_reduced, rows, signs, diagonal, right, soft)
        operations = reduced**3 + 2.0 * reduced * rows.size
    move[movable] = clock.call(solve, operations)
    return move


def _solve_directly(
    plus: list[Rows], minus: list[Rows], diagonal: Vector, damping: float, used: Mask, right: Vector
) -> Vector:
    def products(rows: Rows) -> Table:
        return dense(rows.products() if used.all() else rows.products()[np.ix_(used, used)])

    matrix = sum(map(products, plus), np.diag(diagonal[used]))
    matrix.flat[:: len(matrix) + 1] += damping + _RELATIVE_DAMPING * matrix.diagonal()
    for rows in minus:
        matrix -= products(rows)
    try:
        upper = cholesky(matrix)
    except np.linalg.LinAlgError:  # Rounding has made it indefinite.
        return _solve_symmetric(matrix, right)
    return solve_with_factor(upper, right)


def _solve_sparse(
    plus: list[Rows], diagonal: Vector, damping: float, used: Mask, right: Vector
) -> Vector:
    matrix = sum((rows.products() for rows in plus), sp.diags_array(diagonal))
    return damped_solver(sp.csc_array(matrix)[np.ix_(used, used)], damping)(right)


def _solve_reduced(
    rows: Matrix, signs: Vector, diagonal: Vector, right: Vector, soft: Mask
) -> Vector:
    # With v = signs * (rows @ move), the soft entries of the move follow from v.
    hard = dense(rows[:, ~soft])
    eased = scale_rows(1 / diagonal[soft], rows[:, soft].T)
    corner = -np.diag(signs) - dense(rows[:, soft] @ eased)
    system = np.block([[np.diag(diagonal[~soft]), hard.T], [hard, corner]])
    solved = _solve_symmetric(system, np.append(right[~soft], -right[soft] @ eased))
    found = np.empty(len(right))
    found[~soft] = solved[: hard.shape[1]]
    found[soft] = right[soft] / diagonal[soft] - eased @ solved[hard.shape[1] :]
    return found


def _solve_symmetric(matrix: Vector, right: Vector) -> Vector:
    scale = 1 / np.sqrt(np.abs(matrix).max(axis=0, initial=1e-300))
    return scale * np.linalg.solve(scale[:, None] * matrix * scale, scale * right)
