"""The factorizations from which the kernels' updates start."""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from lossreg.arrays import Indices, Mask, Matrix, Table, Vector, dense, scale_rows
from lossreg.solvers.homotopy.kernels.bordered import WORK_ROWS, Bordered
from lossreg.solvers.homotopy.kernels.cholesky import Cholesky
from lossreg.solvers.homotopy.kernels.coupling import Coupling
from lossreg.solvers.homotopy.kernels.staircase import (
    CURVATURE,
    INPUT,
    ON_INPUT,
    ON_OUTPUT,
    RATE,
    Elements,
)
from lossreg.solvers.homotopy.kernels.state import HINGE, OLD_INPUT, State
from lossreg.solvers.kernels.lines import lines_of

_GAIN_LIMIT = 1e3  # Eliminating an element magnifies rounding by its gain; this much is harmless.
_SPARE_SLOTS = 64


def cholesky_system(gram: Table, elements: Elements, state: State) -> Cholesky:
    size, shape = len(gram), elements.shape
    free = np.flatnonzero((elements.segment % 2 == 0) & (np.arange(size) != state.drive[HINGE]))
    count = len(free)
    system = Cholesky(
        gram,
        np.empty((size, size)),
        np.empty(size, np.intp),
        np.array([count]),
        np.empty(size),
        np.empty(size),
    )
    if count:
        block = gram.take(free, axis=0).take(free, axis=1)
        block.flat[:: count + 1] -= shape[ON_INPUT, free]
        lower, failed = lapack.dpotrf(block.T, lower=True, overwrite_a=True, clean=False)
        if failed:
            raise np.linalg.LinAlgError
        system.upper[:count, :count], system.order[:count] = lower.T, free
        system.forward[:count] = lapack.dtrtrs(lower, shape[RATE, free], lower=True)[0]
    return system


def coupling_of(block: Matrix) -> Coupling:
    return Coupling(lines_of(block.T), lines_of(block), block.shape[1])


class Carried(NamedTuple):
    """A system that is up to date with the current vertex, and the elements that it is on."""

    system: Any
    ids: Indices


def bordered_system(
    block: Matrix, coupling: Coupling, elements: Elements, state: State, carried: Carried | None
) -> Bordered:
    """Elements without a slot may come and go, so an inverse outlives its working set."""
    size, coefs = len(elements.ids), elements.coefs
    rows_are_inner, yielding = _elimination(elements)
    inner, outer = ((coefs, size), (0, coefs))[:: 1 if rows_are_inner else -1]
    if carried is not None and (carried.system.inner[0] > 0) == rows_are_inner:
        old, count = carried.system, carried.system.used[0]
        order = np.searchsorted(elements.ids, carried.ids[old.order[1:count]])
        inverse = old.inverse[:count, :count]
    else:
        on_input, on_output = elements.shape[ON_INPUT], elements.shape[ON_OUTPUT]
        has_slot = (on_input == 0) | ((on_output != 0) & ~yielding)
        has_slot |= np.arange(size) == state.drive[HINGE]
        to_inner = block if rows_are_inner else -block.T
        matrix = _bordered_matrix(to_inner, inner, outer, has_slot, elements, state)
        order, count = np.flatnonzero(has_slot), len(matrix)
        inverse = _scaled_inverse(matrix, state.scale[INPUT, order])
    capacity = min(count + count // 4 + _SPARE_SLOTS, size + 3)
    system = Bordered(
        coupling,
        np.empty((capacity, capacity)),
        np.zeros(capacity, np.intp),
        np.zeros(size, np.intp),
        np.array([count]),
        inner,
        outer,
        yielding,
        np.empty((2, size)),
        np.zeros(2),
        np.zeros((WORK_ROWS, capacity)),
        np.empty(size, np.intp),
    )
    system.order[1:count], system.slot[order] = order, np.arange(1, count)
    system.inverse[:count, :count] = inverse
    return system


def _elimination(elements: Elements) -> tuple[bool, Mask]:
    """Which side is inner, and which of its slanted lines are eliminated.

    An element whose gain is too high keeps a slot, unless there are too many such to hold.
    """
    is_row = np.arange(len(elements.ids)) >= elements.coefs
    curvature = elements.stairs[CURVATURE].take(elements.ids, axis=1).max(axis=0)
    slanted = (elements.shape[ON_INPUT] != 0) & (elements.shape[ON_OUTPUT] != 0)
    if curvature[is_row].any() or not curvature.any():
        free = np.count_nonzero(elements.segment[~is_row] % 2 == 0)
        crowded = np.count_nonzero(slanted & is_row) > 2 * free + _SPARE_SLOTS
        return True, is_row & (crowded | (curvature <= _GAIN_LIMIT * elements.u_scale))
    crowded = np.count_nonzero(slanted) > np.count_nonzero(is_row) + _SPARE_SLOTS
    return False, ~is_row & crowded


def _bordered_matrix(
    to_inner: Matrix,
    inner_range: tuple[int, int],
    outer_range: tuple[int, int],
    has_slot: Mask,
    elements: Elements,
    state: State,
) -> Table:
    """``to_inner`` turns the outer inputs into the inner outputs."""
    inner, outer = slice(*inner_range), slice(*outer_range)
    on_input, on_output, rate = elements.shape[ON_INPUT : RATE + 1]
    divisor = np.where(has_slot, np.inf, on_input)
    gain, drift = -(on_output / divisor)[inner], rate / divisor
    slots, count = np.cumsum(has_slot), np.count_nonzero(has_slot) + 1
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

    hinge = int(state.drive[HINGE])
    owner = np.append(slots[hinge] if hinge >= 0 else 0, np.arange(1, count))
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
