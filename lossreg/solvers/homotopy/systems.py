"""The factorizations from which the kernels' updates start."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import (
    Indices,
    Mask,
    Matrix,
    Table,
    Vector,
    cholesky,
    dense,
    scale_rows,
    solve_triangle,
)
from lossreg.solvers.homotopy.kernels.bordered import DRIFT, GAIN, WORK_ROWS, Bordered
from lossreg.solvers.homotopy.kernels.cholesky import Cholesky
from lossreg.solvers.homotopy.kernels.coupling import NONE, Coupling
from lossreg.solvers.homotopy.kernels.elements import (
    CURVATURE,
    INPUT,
    ON_INPUT,
    ON_OUTPUT,
    RATE,
    Elements,
)
from lossreg.solvers.homotopy.kernels.state import DRIVER, OLD_INPUT, State
from lossreg.solvers.kernels.lines import lines_of

# Eliminating an element magnifies rounding by its gain, which may be at most this.
_GAIN_LIMIT = 1e3
_SPARE_SLOTS, _FEWEST_SPARE = 64, 24
_FEW_ROWS = 3  # Adding up one row in so many is quicker than a product with each column.


class Factorization(NamedTuple):
    """A factorization that is up to date with the current vertex.

    Elements outside it may come and go, so it outlives its working set.
    """

    table: Table
    ids: Indices  # The elements in it, in order.
    forward: Vector | None = None  # Only a Cholesky factor has it.
    rows_are_inner: bool | None = None  # Only an inverse has it.

    @classmethod
    def of(cls, system: Cholesky | Bordered, ids: Indices) -> "Factorization":
        order = system.order[: system.used[0]]
        if isinstance(system, Cholesky):
            return cls(system.upper, ids[order], forward=system.forward[: len(order)])
        return cls(system.inverse, ids[order[1:]], rows_are_inner=system.rows_are_inner)


def cholesky_system(
    gram: Table,
    elements: Elements,
    state: State,
    factorization: Factorization | None,
    places: Indices,
) -> Cholesky:
    """``places`` holds each element's place in the working set."""
    size = len(gram)
    if factorization is not None:
        upper = factorization.table
        order = places[factorization.ids]
        forward = factorization.forward
    else:
        free = (elements.segment % 2 == 0) & (np.arange(size) != state.drive[DRIVER])
        order = free.nonzero()[0]
        upper, forward = _factor(gram, order, elements.shape)
    count, upper = len(order), _with_room(upper, len(order), size)
    room = len(upper)
    system = Cholesky(
        gram,
        upper,
        np.empty(room, np.intp),
        np.array([count]),
        np.empty(room),
        np.empty(room),
        np.empty(size, np.intp),
    )
    system.order[:count], system.forward[:count] = order, forward
    return system


def _factor(gram: Table, free: Indices, shape: Table) -> tuple[Table, Vector]:
    if len(free) == 1 and (square := gram[free, free] - shape[ON_INPUT, free])[0] > 0:
        # Most paths start from an intercept alone, where a LAPACK call would dominate.
        root = np.sqrt(square)
        return root[None, :], shape[RATE, free] / root
    block = gram[free[:, None], free]
    block.flat[:: len(free) + 1] -= shape[ON_INPUT, free]
    upper = cholesky(block)
    return upper, solve_triangle(upper, shape[RATE, free], transposed=True)


def _with_room(table: Table, count: int, size: int) -> Table:
    """A table that holds the same leading block, with room to grow for a stretch."""
    spare = min(_SPARE_SLOTS, _FEWEST_SPARE + count // 8)
    if len(table) >= min(count + spare, size + 3):
        return table
    larger = np.empty((min(count + 3 * spare // 2, size + 3),) * 2)
    larger[:count, :count] = table[:count, :count]
    return larger


def coupling_of(block: Matrix, by_rows: Matrix | None, needed: int = 0) -> Coupling:
    """Without a matrix ``by_rows``, there is room for copies of the rows ``needed`` at once."""
    (n, width), few = block.shape, block.shape[0] // _FEW_ROWS
    lines = owners = np.arange(n)
    if by_rows is None:
        few = min(few, needed)
        by_rows, lines, owners = np.empty((few, width)), np.full(n, NONE), np.full(few, NONE)
    return Coupling(
        lines_of(block.T),
        lines_of(by_rows),
        few,
        lines,
        owners,
        np.zeros(1, np.intp),
        np.empty(len(owners)),
        width,
        np.empty(max(n, width), np.intp),
    )


def bordered_system(
    block: Matrix,
    coupling: Coupling,
    elements: Elements,
    state: State,
    factorization: Factorization | None,
    places: Indices,
) -> Bordered:
    size, coefs = len(elements.ids), elements.coefs
    rows_are_inner, eliminable = _elimination(elements)
    on_input, on_output, rate = elements.shape[ON_INPUT : RATE + 1]
    if factorization is not None and factorization.rows_are_inner != rows_are_inner:
        factorization = None
    if factorization is None:
        has_slot = (on_input == 0) | ((on_output != 0) & ~eliminable)
        order = np.flatnonzero(has_slot | (np.arange(size) == state.drive[DRIVER]))
    else:
        order = places[factorization.ids]
    count, slot = len(order) + 1, np.zeros(size, np.intp)
    slot[order] = np.arange(1, count)
    elimination = np.array([-on_output, rate]) / np.where(slot > 0, np.inf, on_input)
    if factorization is None:
        inner, outer = (slice(coefs, size), slice(coefs))[:: 1 if rows_are_inner else -1]
        to_inner = block if rows_are_inner else -block.T
        matrix = _bordered_matrix(to_inner, inner, outer, slot, elimination, elements, state)
        inverse = _with_room(_scaled_inverse(matrix, state.scale[INPUT, order]), count, size)
    else:
        inverse = _with_room(factorization.table, count, size)
    system = Bordered(
        coupling,
        inverse,
        np.zeros(len(inverse), np.intp),
        slot,
        np.array([count]),
        rows_are_inner,
        elimination,
        eliminable,
        np.empty((2, size)),
        np.zeros(2),
        np.zeros((WORK_ROWS, len(inverse))),
        np.empty(size + 3, np.intp),
    )
    system.order[1:count] = order
    return system


def _elimination(elements: Elements) -> tuple[bool, Mask]:
    """Choose the inner side, and which of its elements with curvature are eliminated.

    An element whose gain is too high keeps a slot, unless there are too many such to hold.
    """
    is_row = np.arange(len(elements.ids)) >= elements.coefs
    curvature = elements.graphs[CURVATURE].take(elements.ids, axis=1).max(axis=0)
    slanted = (elements.shape[ON_INPUT] != 0) & (elements.shape[ON_OUTPUT] != 0)
    if curvature[is_row].any() or not curvature.any():
        free = np.count_nonzero(elements.segment[~is_row] % 2 == 0)
        crowded = np.count_nonzero(slanted & is_row) > 2 * free + _SPARE_SLOTS
        return True, is_row & (crowded | (curvature <= _GAIN_LIMIT * elements.u_scale))
    crowded = np.count_nonzero(slanted) > np.count_nonzero(is_row) + _SPARE_SLOTS
    return False, ~is_row & crowded


def _bordered_matrix(
    to_inner: Matrix,
    inner: slice,
    outer: slice,
    slots: Indices,
    elimination: Table,
    elements: Elements,
    state: State,
) -> Table:
    """``to_inner`` turns the outer inputs into the inner outputs."""
    gain, drift, has_slot = elimination[GAIN, inner], elimination[DRIFT], slots > 0
    count = np.count_nonzero(has_slot) + 1
    inner_slots, outer_slots = slots[inner][has_slot[inner]], slots[outer][has_slot[outer]]

    # How each slot's output depends on t and on the slots' inputs.
    columns, by_t = to_inner[:, has_slot[outer]], to_inner @ drift[outer]
    transfer = np.zeros((count, count))
    transfer[inner_slots, 0] = by_t[has_slot[inner]]
    transfer[outer_slots, 0] = -(gain * by_t + drift[inner]) @ columns
    cross = dense(columns[has_slot[inner]])
    transfer[np.ix_(inner_slots, outer_slots)] = cross
    transfer[np.ix_(outer_slots, inner_slots)] = -cross.T
    if gain.any():
        curved = scale_rows(np.sqrt(gain[gain > 0]), columns[gain > 0])
        transfer[np.ix_(outer_slots, outer_slots)] = -dense(curved.T @ curved)

    driver = int(state.drive[DRIVER])
    owner = np.append(slots[driver] if driver >= 0 else 0, np.arange(1, count))
    lines = np.column_stack(
        [state.drive[OLD_INPUT:], elements.shape[ON_INPUT : RATE + 1, has_slot]]
    )
    matrix = lines[1, :, None] * transfer[owner]
    matrix[np.arange(count), owner] += lines[0]
    matrix[:, 0] -= lines[2]
    return matrix


def _scaled_inverse(matrix: Table, sizes: Vector) -> Table:
    """``sizes`` are the usual sizes of the unknowns after ``t``, whose own is worked out."""
    terms, by_t = (np.abs(matrix[:, 1:]) * sizes).max(axis=1, initial=0.0), np.abs(matrix[:, 0])
    both = (terms > 0) & (by_t > 0)
    columns = np.append(np.min(terms[both] / by_t[both]) if both.any() else 1.0, sizes)
    rows = np.maximum(terms, by_t * columns[0])
    if not rows.all():
        raise np.linalg.LinAlgError
    return np.linalg.inv(matrix * columns / rows[:, None]) * columns[:, None] / rows
