"""The linear algebra of any loss: the updated inverse of a bordered system.

Most elements' inputs follow from their own line, and are eliminated. The others have a *slot*: an
unknown input, and their line as an equation. Unknown 0 is ``t``. Equation 0 says that the hinge
moves off the line that it just left. So the direction is column 0 of the inverse, a jump is merely
a direction in which ``t`` stands still, and an event replaces a single equation.

Elements of the *inner* side may be eliminated even if their input depends on their output: curved
rows, or else ridge coefficients. On the *outer* side, only constant inputs are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.kernels.coupling import Coupling, gather, spread
from lossreg.solvers.homotopy.kernels.ratio import approach
from lossreg.solvers.homotopy.kernels.staircase import (
    INPUT,
    ON_INPUT,
    ON_OUTPUT,
    OUTPUT,
    RATE,
    Elements,
    line,
)
from lossreg.solvers.homotopy.kernels.state import (
    HEADING,
    HINGE,
    NOISE,
    OLD_INPUT,
    OLD_OUTPUT,
    OLD_RATE,
    State,
)
from lossreg.solvers.kernels.blas import add_scaled, dot, integer, kernel

_UNKNOWN, _RESIDUAL, _DOUBT, _TRANSFER, _COLUMN, _ROW = range(6)  # First index of ``work``.
WORK_ROWS = 6
_ACCURATE = 1e-13  # A residual, beside its equation's terms, that needs no refinement.
_USABLE = 1e-11  # What refinement must reach, or else the inverse is computed afresh.
_SHARE_OF_SIZE = 1e-2  # An equation's terms count as at least this, beside the whole direction.
_REFINEMENTS = 2


class Bordered(NamedTuple):
    coupling: Coupling
    inverse: Table
    order: Indices  # The element in each slot, from 1 on.
    slot: Indices  # The slot of each element, or 0.
    used: Indices  # One entry: the size of the system.
    inner: tuple[int, int]
    outer: tuple[int, int]
    yielding: NDArray[np.bool_]  # Which elements are eliminated when their line is slanted.
    probe: Table  # Inputs and outputs.
    totals: Vector  # The total size of the outer inputs of the direction, and of the inner ones.
    work: Table
    listed: Indices  # Room for a list of elements.


@kernel
def _equation(
    system: Bordered, elements: Elements, state: State, k: int
) -> tuple[int, float, float, float]:
    """Its element, and its ON_INPUT, ON_OUTPUT and RATE."""
    if k == 0:
        drive = state.drive
        return max(integer(drive[HINGE]), 0), drive[OLD_INPUT], drive[OLD_OUTPUT], drive[OLD_RATE]
    e, shape = system.order[k], elements.shape
    return e, shape[ON_INPUT, e], shape[ON_OUTPUT, e], shape[RATE, e]


@kernel
def _propagate(
    system: Bordered, elements: Elements, dt: float, flows: Table, everywhere: bool
) -> tuple[float, float]:
    """From the slots' inputs in ``flows`` to all other inputs, and the outputs.

    Without ``everywhere``, outer outputs are only found where the system depends on them. Returns
    the total size of the outer inputs, and of the inner ones.
    """
    inputs, outputs, shape, slot = flows[INPUT], flows[OUTPUT], elements.shape, system.slot
    for e in range(len(outputs)):
        outputs[e] = 0.0
    outer_total = inner_total = 0.0
    (outer, outer_end), (inner, inner_end), listed = system.outer, system.inner, system.listed
    count = 0
    for e in range(outer, outer_end):
        if (slot[e] == 0) & (shape[RATE, e] != 0) & (dt != 0):
            inputs[e] = shape[RATE, e] * dt / shape[ON_INPUT, e]
        outer_total += abs(inputs[e])
        listed[count], count = e - outer, count + (inputs[e] != 0)
    spread(system.coupling, outer, listed[:count], flows)
    count = 0
    for e in range(inner, inner_end):
        if slot[e] == 0 and (shape[ON_OUTPUT, e] != 0 or shape[RATE, e] != 0):
            gain = -shape[ON_OUTPUT, e] / shape[ON_INPUT, e]
            inputs[e] += gain * outputs[e] + shape[RATE, e] * dt / shape[ON_INPUT, e]
            inner_total += gain * outer_total
        inner_total += abs(inputs[e])
        listed[count], count = e - inner, count + (inputs[e] != 0)
    if 3 * count < inner_end - inner:
        spread(system.coupling, inner, listed[:count], flows)
    else:
        count = 0
        for e in range(outer_end - 1, outer - 1, -1):  # The last lines are still in the cache.
            wanted = everywhere | (slot[e] > 0) | (shape[RATE, e] != 0)
            listed[count], count = e - outer, count + wanted
        gather(system.coupling, outer, listed[:count], flows)
    return outer_total, inner_total


@kernel
def _is_inner(system: Bordered, e: int) -> bool:
    return system.inner[0] <= e < system.inner[1]


@kernel
def _measure(system: Bordered, elements: Elements, state: State) -> tuple[float, float]:
    """Find all speeds from the unknowns. Returns the worst residual, and the direction's size."""
    count, work, speed, scale = system.used[0], system.work, state.speed, state.scale
    dt = work[_UNKNOWN, 0]
    for e in range(len(system.slot)):
        speed[INPUT, e] = work[_UNKNOWN, system.slot[e]] if system.slot[e] > 0 else 0.0
    outer_total, inner_total = _propagate(system, elements, dt, speed, np.bool_(True))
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
        work[_RESIDUAL, k], work[_DOUBT, k] = (
            residual,
            2 * abs(residual) + state.clock[NOISE] * terms,
        )
        usual = abs(on_input) * scale[INPUT, e] + abs(on_output) * scale[OUTPUT, e]
        if residual != 0:
            error = abs(residual) / (terms + _SHARE_OF_SIZE * size * usual)
            worst = worst if error <= worst else error
    return worst, size


@kernel
def _doubt(system: Bordered, row: Vector) -> float:
    """The possible error in the quantity that is ``row`` times the right-hand side."""
    total = 0.0
    for k in range(system.used[0]):
        total += abs(row[k]) * system.work[_DOUBT, k]
    return total


@kernel
def direction(system: Bordered, elements: Elements, state: State) -> tuple[float, float]:
    """Fill in the speeds. Returns the rate of ``t`` (NaN if the inverse is spent) and a size."""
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
    dt, hinge, sign = work[_UNKNOWN, 0], integer(drive[HINGE]), 1.0
    if hinge >= 0 and approach(elements, state, hinge, integer(drive[HEADING] < 0), dt)[1] > 0:
        sign = -1.0  # The hinge must move into its new segment.
        for k in range(OLD_INPUT, OLD_RATE + 1):
            drive[k] = -drive[k]
        for e in range(len(system.slot)):
            state.speed[INPUT, e] *= sign
            state.speed[OUTPUT, e] *= sign
    for k in range(count):
        inverse[k, 0] = sign * work[_UNKNOWN, k]
    return (sign * dt if abs(dt) > _doubt(system, inverse[0]) else 0.0), size


@kernel
def _transfer(system: Bordered, elements: Elements, e: int) -> None:
    """How the output of ``e`` depends on each unknown, found from what its input does to them."""
    probe, transfer, shape = system.probe, system.work[_TRANSFER], elements.shape
    for other in range(len(system.slot)):
        probe[INPUT, other] = 0.0
    probe[INPUT, e] = 1.0
    _propagate(system, elements, 0.0, probe, np.bool_(False))
    transfer[0] = 0.0
    for other in range(len(system.slot)):
        effect = probe[OUTPUT, other]
        if (other < elements.coefs) != (e < elements.coefs):
            effect = -effect
        if system.slot[other] > 0:
            transfer[system.slot[other]] = effect
        elif shape[RATE, other] != 0:
            transfer[0] += effect * shape[RATE, other] / shape[ON_INPUT, other]


@kernel
def _times_inverse(system: Bordered, count: int, bordering: bool) -> None:
    """Put ``transfer @ inverse`` in the work row.

    If ``bordering``, the same pass appends ``inverse @ column`` to the inverse.
    """
    transfer, row = system.work[_TRANSFER], system.work[_ROW]
    for k in range(len(row)):
        row[k] = 0.0
    for k in range(count):
        if bordering:
            system.inverse[k, count] = dot(system.inverse[k, :count], system.work[_COLUMN])
        if transfer[k] != 0:
            add_scaled(row, transfer[k], system.inverse[k, : count + bordering])


@kernel
def _lift(system: Bordered, elements: Elements, state: State, e: int) -> None:
    """Give an eliminated element a slot. The work row becomes its output, in the same terms."""
    last, inverse, work, shape = system.used[0], system.inverse, system.work, elements.shape
    system.order[last], system.slot[e] = e, last
    _transfer(system, elements, e)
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
    work[_DOUBT, last] = 0.0
    system.used[0] = last + 1


@kernel
def _drop(system: Bordered, e: int) -> None:
    """Eliminate an element. The inverse of a Schur complement is a block of the inverse."""
    inverse, gone, last = system.inverse, system.slot[e], system.used[0] - 1
    for k in range(last + 1):
        inverse[gone, k] = inverse[last, k]
    for k in range(last):
        inverse[k, gone] = inverse[k, last]
    system.order[gone] = system.order[last]
    system.slot[system.order[gone]] = gone
    system.slot[e], system.used[0] = 0, last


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
        _transfer(system, elements, e)
        _times_inverse(system, system.used[0], np.bool_(False))
    count, slot = system.used[0], system.slot[e]
    for k in range(count):
        through_output = on_output * row[k] if on_output != 0 else 0.0
        row[k] = on_input * inverse[slot, k] + through_output - rate * inverse[0, k]
    own = abs(on_output) + abs(
        on_input * shape[ON_OUTPUT, e] / shape[ON_INPUT, e] if lifted else 0.0
    )
    doubt = _doubt(system, row) + state.clock[NOISE] * (own * reach + abs(rate * inverse[0, 0]))
    if not abs(row[0]) > doubt:
        if lifted:
            _drop(system, e)
        return False
    # The new line replaces equation 0, and then trades places with the old line.
    for k in range(count):
        factor = inverse[k, 0] / row[0]
        if factor != 0:
            add_scaled(inverse[k], -factor, row[:count])
        inverse[k, 0], inverse[k, slot] = inverse[k, slot], factor
    former = integer(drive[HINGE])
    eliminable = shape[ON_OUTPUT, former] == 0 or system.yielding[former]
    if former >= 0 and former != e and shape[ON_INPUT, former] != 0 and eliminable:
        _drop(system, former)
    drive[HINGE], drive[HEADING] = e, 2 * side - 1
    drive[OLD_INPUT], drive[OLD_OUTPUT] = shape[ON_INPUT, e], shape[ON_OUTPUT, e]
    drive[OLD_RATE] = shape[RATE, e]
    return True
