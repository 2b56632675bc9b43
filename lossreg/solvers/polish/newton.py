"""The Newton equations of the polish, solved on whichever side of the matrix is smaller."""

from functools import partial

import numpy as np

from lossreg.arrays import Mask, Matrix, Vector, dense, scale_rows, stack_rows
from lossreg.clock import Clock
from lossreg.solvers.polish.blocks import Curvature

SIZE_LIMIT = 6000  # The largest dense system that the polish will factor.
_RELATIVE_DAMPING = 1e-14
# A diagonal entry this large, relative to its column's own curvature, is a safe pivot.
_ELIMINABLE = 1e-8


class TooLargeError(Exception):
    pass


def newton_move(
    parts: list[Curvature], gradient: Vector, damping: float, movable: Mask, clock: Clock
) -> Vector:
    """Solve ``(sum(parts) + damping) @ move = -gradient`` for the movable entries."""
    plus = [rows for part in parts for rows in part.plus]
    rows = stack_rows(plus + [rows for part in parts for rows in part.minus])[:, movable]
    signs = np.where(np.arange(rows.shape[0]) < sum(block.shape[0] for block in plus), 1.0, -1.0)
    own = (signs > 0) @ rows**2
    diagonal = sum((part.diagonal for part in parts), np.zeros(len(gradient)))[movable]
    diagonal += damping + _RELATIVE_DAMPING * (diagonal + own)
    right = -gradient[movable]
    soft = diagonal > _ELIMINABLE * own
    # Where far more columns than rows have a small diagonal, only the smallest are kept.
    soft[np.argsort(own / diagonal)[: max(len(soft) - 2 * len(signs), 0)]] = True
    reduced_size = len(signs) + int(np.count_nonzero(~soft))
    if min(len(right), reduced_size) > SIZE_LIMIT:
        raise TooLargeError
    move = np.zeros(len(gradient))
    if len(right) <= 2 * reduced_size and len(right) <= SIZE_LIMIT:
        solve, size = partial(_solve_directly, rows, signs, diagonal, right), len(right)
    else:
        solve, size = partial(_solve_reduced, rows, signs, diagonal, right, soft), reduced_size
    move[movable] = clock.call(solve, size**3 + 2.0 * size * rows.size)
    return move


def _solve_directly(rows: Matrix, signs: Vector, diagonal: Vector, right: Vector) -> Vector:
    return _solve_symmetric(dense(rows.T @ scale_rows(signs, rows)) + np.diag(diagonal), right)


def _solve_reduced(
    rows: Matrix, signs: Vector, diagonal: Vector, right: Vector, soft: Mask
) -> Vector:
    # With v = signs * (rows @ move), the soft entries of the move follow from v.
    hard, eased = dense(rows[:, ~soft]), scale_rows(1 / diagonal[soft], rows[:, soft].T)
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
