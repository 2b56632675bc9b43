"""Newton's equations on the active set: the coefficients that are at no kink or bound.

They are solved by conjugate gradients. Where the Hessian is held as a matrix, a Cholesky factor is
the preconditioner. It follows the active set, but not the Hessian or ``lam``: it is computed again
once the further iterations have cost as much as that would.
"""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.descent.kernels.hessian import FLOOR, Hessian, find_image, product
from lossreg.solvers.kernels.blas import add_scaled, dot, integer
from lossreg.solvers.kernels.compiler import kernel, vectorized
from lossreg.solvers.kernels.triangular import delete_column, solve_back, solve_forward

# The rows of ``ActiveSet.work``. The penalty's Hessian is the diagonal RIDGE, less the outer
# product of RADIAL within each block.
RIDGE, RADIAL, RESIDUAL, MOVE, _DIRECTION, _PRODUCT, _SOLVED, _ROOM, ROWS = range(9)
STATUS = np.dtype(
    [
        ("count", np.intp),
        ("is_factored", bool),
        ("is_settled", bool),
        ("has_groups", bool),
        ("waste", float),
    ],
    align=True,
)


class ActiveSet(NamedTuple):
    order: Indices  # The first ``count`` are the active entries, in the order of the factor.
    is_active: Mask
    is_listed: Mask  # Whether each entry is among those in ``order``.
    owner: Indices  # The block of each entry.
    upper: Table  # Empty unless the Hessian is a matrix.
    work: Table
    image: Vector  # Of the last vector that was multiplied.
    image_of_move: Vector
    listed: Indices
    # One record of the type STATUS. ``waste`` is what a new factor would have saved, and the set
    # ``is_settled`` if the last update left it as it was.
    status: Any


@kernel
def update(active: ActiveSet, hessian: Hessian, entries: Indices, cost: float) -> None:
    """Make the order and the factor follow ``is_active``. A product takes ``cost`` operations."""
    status, order, count = active.status[0], active.order, active.status[0].count
    changes = wanted = 0
    for j in entries:
        changes, wanted = (
            changes + (active.is_active[j] != active.is_listed[j]),
            wanted + int(active.is_active[j]),
        )
    status.is_settled = changes == 0
    has_room = len(active.upper) > 0
    is_due = has_room and status.waste + cost * (1 + changes * status.is_factored) > wanted**3 / 6
    status.is_factored &= has_room and not is_due
    kept = integer(0)
    for i in range(count):
        j = order[i]
        order[kept], active.is_listed[j] = j, active.is_active[j] and status.is_factored
        if active.is_listed[j]:
            kept += 1
        elif status.is_factored:
            delete_column(active.upper, count - i + kept, kept, active.work[_ROOM])
    for j in entries:
        if active.is_active[j] and not active.is_listed[j]:
            order[kept], active.is_listed[j] = j, True
            if status.is_factored and not is_due:
                is_due = not _append(active, hessian, kept)
            kept += 1
    status.count = kept
    if is_due:
        _factorize(active, hessian, kept)
        status.is_factored, status.waste = True, 0.0


@kernel
def _fill_row(active: ActiveSet, hessian: Hessian, j: int, entries: Indices, row: Vector) -> None:
    """The part of row ``j`` of the equations, without the diagonal's ridge."""
    line, radial, owner = hessian.lines.dense[hessian.places[j]], active.work[RADIAL], active.owner
    for i in range(len(entries)):
        k = entries[i]
        row[i] = line[hessian.places[k]] - hessian.means[j] * hessian.means[k]
        if radial[j] != 0 and owner[j] == owner[k]:
            row[i] -= radial[j] * radial[k]


@kernel
def _append(active: ActiveSet, hessian: Hessian, last: int) -> bool:
    """Border the factor. That can fail if it belongs to an older Hessian."""
    j, column = active.order[last], active.work[_ROOM]
    _fill_row(active, hessian, j, active.order[: last + 1], column)
    solve_forward(active.upper, last, column)
    column[last] = np.sqrt(column[last] + active.work[RIDGE, j] - dot(column[:last], column))
    for i in range(last + 1):
        active.upper[i, last] = column[i]
    return column[last] ** 2 > FLOOR * hessian.diagonal[j]


@kernel
def _factorize(active: ActiveSet, hessian: Hessian, count: int) -> None:
    for i in range(count):
        j, row = active.order[i], active.upper[i, i:count]
        _fill_row(active, hessian, j, active.order[i:count], row)
        _eliminate(active.upper, i, row)
        row[0] = max(row[0] + active.work[RIDGE, j], FLOOR * hessian.diagonal[j])
        inverse = 1 / np.sqrt(row[0])
        for k in range(len(row)):
            row[k] *= inverse


@vectorized
def _eliminate(upper: Table, i: int, row: Vector) -> None:
    """Subtract the rows above from row ``i``, four at a time."""
    for m in range(0, i - 3, 4):
        a, b, c, d = upper[m, i:], upper[m + 1, i:], upper[m + 2, i:], upper[m + 3, i:]
        p, q, r, s = a[0], b[0], c[0], d[0]
        for k in range(len(row)):
            row[k] -= p * a[k] + q * b[k] + r * c[k] + s * d[k]
    for m in range(i - i % 4, i):
        add_scaled(row, -upper[m, i], upper[m, i : i + len(row)])


@kernel
def solve(active: ActiveSet, hessian: Hessian, reduction: float, limit: int) -> int:
    """Find the MOVE that cuts the RESIDUAL by the factor ``reduction``. Returns the iterations."""
    work, entries = active.work, active.order[: active.status[0].count]
    residual, move, direction = work[RESIDUAL], work[MOVE], work[_DIRECTION]
    solved, image, first = work[_SOLVED], work[_PRODUCT], 0.0
    for j in entries:
        move[j] = direction[j] = 0.0
        first += residual[j] ** 2 / (hessian.diagonal[j] + work[RIDGE, j])
    for i in range(len(active.image)):
        active.image_of_move[i] = 0.0
    last = np.inf
    for iteration in range(1, limit + 1):
        square, curvature, left = _precondition(active, hessian, entries), 0.0, 0.0
        for j in entries:
            direction[j] = solved[j] + square / last * direction[j]
        _multiply(active, hessian, entries)
        for j in entries:
            curvature += direction[j] * image[j]
        if not (curvature > 0 and square > 0):
            return iteration
        step, last = square / curvature, square
        add_scaled(active.image_of_move, step, active.image)
        for j in entries:
            move[j] += step * direction[j]
            residual[j] -= step * image[j]
            left += residual[j] ** 2 / (hessian.diagonal[j] + work[RIDGE, j])
        if left <= reduction**2 * first:
            return iteration
    return limit


@kernel
def _precondition(active: ActiveSet, hessian: Hessian, entries: Indices) -> float:
    """Apply the factor, or else the diagonal blocks. Returns the residual's squared norm."""
    work, total = active.work, 0.0
    residual, solved, room = work[RESIDUAL], work[_SOLVED], work[_ROOM]
    if active.status[0].is_factored:
        for i in range(len(entries)):
            room[i] = residual[entries[i]]
        solve_forward(active.upper, len(entries), room)
        solve_back(active.upper, len(entries), room)
        for i in range(len(entries)):
            solved[entries[i]] = room[i]
    else:
        for j in entries:
            solved[j] = residual[j] / (hessian.diagonal[j] + work[RIDGE, j])
        if active.status[0].has_groups:
            _restore_radial(active, hessian, entries)
    for j in entries:
        total += residual[j] * solved[j]
    return total


@kernel
def _restore_radial(active: ActiveSet, hessian: Hessian, entries: Indices) -> None:
    """By Sherman and Morrison's formula, as a group's norm has no curvature along the group."""
    work, owner = active.work, active.owner
    radial, solved, sums, slack = work[RADIAL], work[_SOLVED], work[_ROOM], work[_PRODUCT]
    for j in entries:
        sums[owner[j]], slack[owner[j]] = 0.0, 1.0
    for j in entries:
        sums[owner[j]] += radial[j] * solved[j]
        slack[owner[j]] -= radial[j] ** 2 / (hessian.diagonal[j] + work[RIDGE, j])
    for j in entries:
        share = sums[owner[j]] / max(slack[owner[j]], FLOOR)
        solved[j] += share * radial[j] / (hessian.diagonal[j] + work[RIDGE, j])


@kernel
def _multiply(active: ActiveSet, hessian: Hessian, entries: Indices) -> None:
    work, owner = active.work, active.owner
    direction, radial, sums = work[_DIRECTION], work[RADIAL], work[_ROOM]
    find_image(hessian, entries, direction, active.image, active.listed, sums)
    for j in entries:
        sums[owner[j]] = 0.0
    for j in entries:
        sums[owner[j]] += radial[j] * direction[j]
    for j in entries:
        penalty = work[RIDGE, j] * direction[j] - radial[j] * sums[owner[j]]
        work[_PRODUCT, j] = product(hessian, j, active.image) + penalty
