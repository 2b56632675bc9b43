"""Newton's equations on the active set: the coefficients that are at no kink or bound.

They are solved by conjugate gradients. Where the Hessian is held as a matrix, a Cholesky factor is
the preconditioner. It follows the active set, but not the Hessian or ``lam``: it is computed again
once the further iterations have cost as much as that would.
"""

from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.descent.kernels.hessian import FLOOR, Hessian, find_image, find_products
from lossreg.solvers.kernels.blas import add_scaled, dot, integer
from lossreg.solvers.kernels.compiler import kernel, vectorized
from lossreg.solvers.kernels.triangular import delete_column, solve_back, solve_forward

# The rows of ``ActiveSet.work``. The penalty's Hessian is the diagonal RIDGE, less the outer
# product of RADIAL within each block.
RIDGE, RADIAL, RESIDUAL, MOVE, _DIRECTION, _PRODUCT, _SOLVED, _INVERSE, _ROOM, ROWS = range(10)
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
    solved, image, inverse, first = work[_SOLVED], work[_PRODUCT], work[_INVERSE], 0.0
    for j in entries:
        move[j] = direction[j] = 0.0
        inverse[j] = 1 / (hessian.diagonal[j] + work[RIDGE, j])
        solved[j] = inverse[j] * residual[j]
        first += residual[j] * solved[j]
    for i in range(len(active.image)):
        active.image_of_move[i] = 0.0
    last, left = np.inf, first
    for iteration in range(1, limit + 1):
        is_diagonal = not (active.status[0].is_factored or active.status[0].has_groups)
        square = left if is_diagonal else _precondition(active, entries)
        kept = square / last
        for j in entries:
            direction[j] = solved[j] + kept * direction[j]
        curvature = _multiply(active, hessian, entries)
        if not (curvature > 0 and square > 0):
            return iteration
        step, last, left = square / curvature, square, 0.0
        add_scaled(active.image_of_move, step, active.image)
        for j in entries:
            move[j] += step * direction[j]
            residual[j] -= step * image[j]
            solved[j] = inverse[j] * residual[j]
            left += residual[j] * solved[j]
        if left <= reduction**2 * first:
            return iteration
    return limit


@kernel
def _precondition(active: ActiveSet, entries: Indices) -> float:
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
        _restore_radial(work, active.owner, entries)
    for j in entries:
        total += residual[j] * solved[j]
    return total


@kernel
def _restore_radial(work: Table, owner: Indices, entries: Indices) -> None:
    """By Sherman and Morrison's formula, as a group's norm has no curvature along the group."""
    radial, solved, sums, slack = work[RADIAL], work[_SOLVED], work[_ROOM], work[_PRODUCT]
    for j in entries:
        sums[owner[j]], slack[owner[j]] = 0.0, 1.0
    for j in entries:
        sums[owner[j]] += radial[j] * solved[j]
        slack[owner[j]] -= radial[j] ** 2 * work[_INVERSE, j]
    for j in entries:
        solved[j] += sums[owner[j]] / max(slack[owner[j]], FLOOR) * radial[j] * work[_INVERSE, j]


@kernel
def _multiply(active: ActiveSet, hessian: Hessian, entries: Indices) -> float:
    """Multiply the direction by the equations' matrix. Returns the curvature along it."""
    work, owner, curvature = active.work, active.owner, 0.0
    direction, radial, sums, found = work[_DIRECTION], work[RADIAL], work[_ROOM], work[_PRODUCT]
    find_image(hessian, entries, direction, active.image, active.listed, sums)
    find_products(hessian, entries, active.image, found)
    if active.status[0].has_groups:
        for j in entries:
            sums[owner[j]] = 0.0
        for j in entries:
            sums[owner[j]] += radial[j] * direction[j]
        for j in entries:
            found[j] -= radial[j] * sums[owner[j]]
    for j in entries:
        found[j] += work[RIDGE, j] * direction[j]
        curvature += direction[j] * found[j]
    return curvature
