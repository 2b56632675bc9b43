"""The linear algebra for any loss: the updated inverse of a bordered KKT system.

Most elements' inputs follow from the line of their own segment, and are eliminated. Each other
element has a slot in the system: its input is an unknown, and its line is an equation. Unknown 0 is
``t``. Equation 0 says that the driving element moves off the line that it just left. So the
direction is column 0 of the inverse, a jump is a direction in which ``t`` is constant, and an event
replaces a single equation.

Elements of the inner side are eliminated even if their input depends on their output: rows with
curvature, or else ridge coefficients. On the outer side, only constant inputs are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.kernels.coupling import (
    Coupling,
    to_coefs_by_columns,
    to_coefs_by_rows,
    to_rows,
)
from lossreg.solvers.homotopy.kernels.elements import (
    INPUT,
    ON_INPUT,
    ON_OUTPUT,
    OUTPUT,
    RATE,
    Elements,
    line,
)
from lossreg.solvers.homotopy.kernels.ratio import approach
from lossreg.solvers.homotopy.kernels.state import (
    DRIVER,
    HEADING,
    NOISE,
    OLD_INPUT,
    OLD_OUTPUT,
    OLD_RATE,
    State,
)
from lossreg.solvers.kernels.blas import add_rows, add_scaled, dot, dot_rows, integer, list_nonzero
from lossreg.solvers.kernels.compiler import inlined, kernel, vectorized

WORK_ROWS = 7
_UNKNOWN, _RESIDUAL, _ERROR, _TRANSFER, _COLUMN, _BORDER, _ROW = range(WORK_ROWS)
GAIN, DRIFT = range(2)  # An eliminated input moves by GAIN * output + DRIFT * t.
_ACCURATE = 1e-13  # A residual of this size, relative to its equation's terms, needs no refinement.
_USABLE = 1e-11  # What refinement must reach, or else the inverse is computed afresh.
_SHARE_OF_SIZE = 1e-2  # An equation's terms count as at least this share of the whole direction.
_REFINEMENTS = 2
_PANEL = 32  # Rows of the inverse that are read twice while they are in the cache.


class Bordered(NamedTuple):
    coupling: Coupling
    inverse: Table
    order: Indices  # The element in each slot, from 1 on.
    slot: Indices  # The slot of each element, or 0.
    used: Indices  # One entry: the size of the system.
    rows_are_inner: bool
    elimination: Table  # Each element's GAIN and DRIFT, or zeros if it has a slot.
    eliminable: NDArray[np.bool_]  # Which elements are eliminated when their line is slanted.
    probe: Table  # Inputs and outputs.
    totals: Vector  # The total size of the outer inputs of the direction, and of the inner ones.
    work: Table
    listed: Indices  # Room for a list of elements or slots.


@inlined
def _equation(
    system: Bordered, elements: Elements, state: State, k: int
) -> tuple[int, float, float, float]:
    """Its element, and its ON_INPUT, ON_OUTPUT and RATE."""
    if k == 0:
        drive = state.drive
        return max(integer(drive[DRIVER]), 0), drive[OLD_INPUT], drive[OLD_OUTPUT], drive[OLD_RATE]
    e, shape = system.order[k], elements.shape
    return e, shape[ON_INPUT, e], shape[ON_OUTPUT, e], shape[RATE, e]


@vectorized
def _eliminated_inputs(
    elimination: Table, dt: float, flows: Table, start: int, end: int
) -> tuple[float, float]:
    """Fill in the eliminated inputs of one side. Returns its total size, and its total gain."""
    inputs, outputs = flows[INPUT, start:end], flows[OUTPUT, start:end]
    gains, drifts = elimination[GAIN, start:end], elimination[DRIFT, start:end]
    size = gain = 0.0
    for e in range(len(inputs)):
        inputs[e] += gains[e] * outputs[e] + drifts[e] * dt
        size, gain = size + abs(inputs[e]), gain + gains[e]
    return size, gain


@kernel
def _wanted_coefs(system: Bordered, everywhere: bool) -> int:
    """List those that move, last first since their columns are still in the cache; then others."""
    count, coefs, listed = 0, system.coupling.coefs, system.listed
    for moving in range(1, -integer(everywhere), -1):
        for e in range(coefs - 1, -1, -1):
            listed[count] = e
            count += ((system.slot[e] > 0) | (system.elimination[DRIFT, e] != 0)) == moving
    return count


@kernel
def _propagate(system: Bordered, dt: float, flows: Table, everywhere: bool) -> tuple[float, float]:
    """From the slots' inputs in ``flows`` to all other inputs, and the outputs.

    Without ``everywhere``, outer outputs may be left out where the system does not depend on them.
    Returns the total size of the outer inputs, and of the inner ones.
    """
    outputs, coefs = flows[OUTPUT], system.coupling.coefs
    for e in range(len(outputs)):
        outputs[e] = 0.0
    outer_total = total = gain = 0.0
    for turn in range(2):
        outer_total, from_rows = total, turn == system.rows_are_inner
        start, end = (coefs, len(outputs)) if from_rows else (0, coefs)
        total, gain = _eliminated_inputs(system.elimination, dt, flows, start, end)
        if not from_rows:
            to_rows(system.coupling, flows)
        elif not to_coefs_by_rows(system.coupling, flows):
            count = _wanted_coefs(system, everywhere | (turn == 0))
            to_coefs_by_columns(system.coupling, flows, system.listed[:count])
    return outer_total, total + gain * outer_total


@kernel
def _is_inner(system: Bordered, e: int) -> bool:
    return (e >= system.coupling.coefs) == system.rows_are_inner


@kernel
def _measure(system: Bordered, elements: Elements, state: State) -> tuple[float, float]:
    """Find all speeds from the unknowns. Returns the worst residual, and the direction's size."""
    count, work, speed, scale = system.used[0], system.work, state.speed, state.scale
    dt = work[_UNKNOWN, 0]
    for e in range(len(system.slot)):
        speed[INPUT, e] = 0.0
    for k in range(1, count):
        speed[INPUT, system.order[k]] = work[_UNKNOWN, k]
    outer_total, inner_total = _propagate(system, dt, speed, np.bool_(True))
    size = worst = 0.0
    for k in range(1, count):
        e = system.order[k]
        size = max(
            size, abs(speed[INPUT, e]) / scale[INPUT, e], abs(speed[OUTPUT, e]) / scale[OUTPUT, e]
        )
    system.totals[0], system.totals[1] = outer_total, inner_total
    for k in range(count):
        e, on_input, on_output, rate = _equation(system, elements, state, k)
        residual = on_input * speed[INPUT, e] + on_output * speed[OUTPUT, e] - rate * dt - (k == 0)
        reach = outer_total if _is_inner(system, e) else inner_total
        terms = abs(on_input * speed[INPUT, e]) + abs(on_output) * reach + abs(rate * dt)
        work[_RESIDUAL, k], work[_ERROR, k] = (
            residual,
            2 * abs(residual) + state.scalars[NOISE] * terms,
        )
        usual = abs(on_input) * scale[INPUT, e] + abs(on_output) * scale[OUTPUT, e]
        if residual != 0:
            error = abs(residual) / (terms + _SHARE_OF_SIZE * size * usual)
            worst = worst if error <= worst else error
    return worst, size


@vectorized
def _error_bound(system: Bordered, row: Vector) -> float:
    """The possible error in the quantity that is ``row`` times the right-hand side."""
    total = 0.0
    for k in range(system.used[0]):
        total += abs(row[k]) * system.work[_ERROR, k]
    return total


@kernel
def direction(system: Bordered, elements: Elements, state: State) -> tuple[float, float]:
    """Fill in the speeds. Returns the rate of ``t`` (NaN for a stale inverse) and a size."""
    count, inverse, work, drive = system.used[0], system.inverse, system.work, state.drive
    if count + 1 >= len(inverse):
        return np.nan, 0.0
    for k in range(count):
        work[_UNKNOWN, k] = inverse[k, 0]
    worst, size = _measure(system, elements, state)
    for _ in range(_REFINEMENTS):
        if worst <= _ACCURATE:
            break
        for k in range(count):
            work[_UNKNOWN, k] -= dot(inverse[k, :count], work[_RESIDUAL])
        worst, size = _measure(system, elements, state)
    if not worst <= _USABLE:
        return np.nan, 0.0
    dt, driver, sign = work[_UNKNOWN, 0], integer(drive[DRIVER]), 1.0
    if driver >= 0 and approach(elements, state, driver, integer(drive[HEADING] < 0), dt)[1] > 0:
        sign = -1.0  # The driving element must move into its new segment.
        for k in range(OLD_INPUT, OLD_RATE + 1):
            drive[k] = -drive[k]
        for e in range(len(system.slot)):
            state.speed[INPUT, e] *= sign
            state.speed[OUTPUT, e] *= sign
    for k in range(count):
        inverse[k, 0] = sign * work[_UNKNOWN, k]
    return (sign * dt if abs(dt) > _error_bound(system, inverse[0]) else 0.0), size


@kernel
def _transfer(system: Bordered, e: int) -> None:
    """How the output of ``e`` depends on each unknown. By symmetry, it is found from its input."""
    probe, transfer, coefs = system.probe, system.work[_TRANSFER], system.coupling.coefs
    for other in range(len(system.slot)):
        probe[INPUT, other] = 0.0
    probe[INPUT, e] = 1.0
    _propagate(system, 0.0, probe, np.bool_(False))
    effects, drifts, sign = probe[OUTPUT], system.elimination[DRIFT], 1.0 if e < coefs else -1.0
    transfer[0] = sign * (dot(effects[:coefs], drifts) - dot(effects[coefs:], drifts[coefs:]))
    for k in range(1, system.used[0]):
        other = system.order[k]
        transfer[k] = (sign if other < coefs else -sign) * effects[other]


@kernel
def _times_inverse(system: Bordered, count: int, bordering: bool) -> None:
    """Put ``transfer @ inverse`` in the work row.

    If ``bordering``, the same pass appends ``inverse @ column`` to the inverse.
    """
    inverse, work, listed = system.inverse, system.work, system.listed
    transfer, row = work[_TRANSFER], work[_ROW]
    for k in range(len(row)):
        row[k] = 0.0
    for first in range(0, count, _PANEL):
        height = min(_PANEL, count - first)
        if bordering:
            for k in range(height):
                listed[k] = first + k
            dot_rows(inverse, listed[:height], work[_COLUMN, :count], 1.0, work[_BORDER])
            for k in range(first, first + height):
                inverse[k, count] = work[_BORDER, k]
        used = list_nonzero(transfer[first : first + height], listed)
        add_rows(inverse[first:], listed[:used], transfer[first:], 1.0, row[: count + bordering])


@kernel
def _lift(system: Bordered, elements: Elements, state: State, e: int) -> None:
    """Give an eliminated element a slot. The work row becomes its output, in the same terms."""
    last, inverse, work, shape = system.used[0], system.inverse, system.work, elements.shape
    system.order[last], system.slot[e], system.used[0] = e, last, last + 1
    system.elimination[GAIN, e] = system.elimination[DRIFT, e] = 0.0
    _transfer(system, e)
    on_input, on_output, rate = shape[ON_INPUT, e], shape[ON_OUTPUT, e], shape[RATE, e]
    for k in range(last):
        other, _, weight, _ = _equation(system, elements, state, k)
        work[_COLUMN, k] = -weight * system.probe[OUTPUT, other] / on_input
    _times_inverse(system, last, np.bool_(True))
    for k in range(last + 1):
        inverse[last, k] = (
            (k == last) + rate * inverse[0, k] - on_output * work[_ROW, k]
        ) / on_input
    add_scaled(work[_ROW], work[_TRANSFER, last], inverse[last, : last + 1])
    work[_ERROR, last] = 0.0


@kernel
def _drop(system: Bordered, shape: Table, e: int) -> None:
    """Eliminate an element. The inverse of a Schur complement is a block of the inverse."""
    inverse, gone, last = system.inverse, system.slot[e], system.used[0] - 1
    for k in range(last + 1):
        inverse[gone, k] = inverse[last, k]
    for k in range(last):
        inverse[k, gone] = inverse[k, last]
    system.order[gone] = system.order[last]
    system.slot[system.order[gone]] = gone
    system.slot[e], system.used[0] = 0, last
    system.elimination[GAIN, e] = -shape[ON_OUTPUT, e] / shape[ON_INPUT, e]
    system.elimination[DRIFT, e] = shape[RATE, e] / shape[ON_INPUT, e]


@kernel
def pivot(system: Bordered, elements: Elements, state: State, e: int, side: int, to: int) -> bool:
    """Update the inverse for the move of ``e`` to a segment, unless its rate is rounding error."""
    inverse, row, shape, drive = system.inverse, system.work[_ROW], elements.shape, state.drive
    on_input, on_output, rate, _ = line(elements, e, to)
    reach = system.totals[0] if _is_inner(system, e) else system.totals[1]
    lifted = system.slot[e] == 0
    if lifted:
        _lift(system, elements, state, e)
    elif on_output != 0:
        _transfer(system, e)
        _times_inverse(system, system.used[0], np.bool_(False))
    count, slot = system.used[0], system.slot[e]
    for k in range(count):
        through_output = on_output * row[k] if on_output != 0 else 0.0
        row[k] = on_input * inverse[slot, k] + through_output - rate * inverse[0, k]
    own = abs(on_output) + abs(
        on_input * shape[ON_OUTPUT, e] / shape[ON_INPUT, e] if lifted else 0.0
    )
    error_bound = _error_bound(system, row) + state.scalars[NOISE] * (
        own * reach + abs(rate * inverse[0, 0])
    )
    if not abs(row[0]) > error_bound:
        if lifted:
            _drop(system, shape, e)
        return False
    # The new line replaces equation 0, and then trades places with the old line.
    for k in range(count - 1, -1, -1):  # The last rows are still in the cache.
        factor = inverse[k, 0] / row[0]
        if factor != 0:
            add_scaled(inverse[k], -factor, row[:count])
        inverse[k, 0], inverse[k, slot] = inverse[k, slot], factor
    former = integer(drive[DRIVER])
    movable = former >= 0 and former != e and shape[ON_INPUT, former] != 0
    if movable and (shape[ON_OUTPUT, former] == 0 or system.eliminable[former]):
        _drop(system, shape, former)
    drive[DRIVER], drive[HEADING] = e, 2 * side - 1
    drive[OLD_INPUT], drive[OLD_OUTPUT] = shape[ON_INPUT, e], shape[ON_OUTPUT, e]
    drive[OLD_RATE] = shape[RATE, e]
    return True
