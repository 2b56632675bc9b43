"""The check of a stretch against outputs that were computed afresh from the data."""

from lossreg.arrays import Mask, Table, Vector
from lossreg.solvers.homotopy.kernels.staircase import (
    CONSTANT,
    HIGH,
    HIGH_RATE,
    INPUT,
    LOW,
    LOW_RATE,
    MINIMIZE,
    ON_INPUT,
    ON_OUTPUT,
    RATE,
    Elements,
    place,
)
from lossreg.solvers.homotopy.kernels.state import Log
from lossreg.solvers.kernels.blas import entry, integer, kernel

_POSITION = 1e-11  # How far a ``z`` may be off its staircase.
_SHARE = 1e-9  # The same for a ``u``, as a share of itself ...
_MOVING, _HELD = 1e-12, 2e-14  # ... or of its scale. Rounding builds up while an element moves.
_COLLINEAR = 1e-12
_COLLINEAR_FLOOR = 1e-14


@kernel
def _excess(elements: Elements, e: int, x: float, y: float, t: float, u_size: float) -> float:
    """The distance of an input and an output from the element's segment, in tolerances."""
    shape, is_coef = elements.shape, e < elements.coefs
    floor = _HELD if is_coef and elements.segment[e] % 2 == 1 else _MOVING
    u_tolerance = max(_SHARE * abs(y if is_coef else x), floor * u_size * elements.u_scale[e])
    z_tolerance = _POSITION if elements.rule == MINIMIZE else 1e100
    on_x, on_y = (z_tolerance, u_tolerance) if is_coef else (u_tolerance, z_tolerance)
    off_line = shape[ON_INPUT, e] * x + shape[ON_OUTPUT, e] * y
    off_line -= shape[CONSTANT, e] + shape[RATE, e] * t
    across = abs(off_line) / (abs(shape[ON_INPUT, e]) * on_x + abs(shape[ON_OUTPUT, e]) * on_y)
    value, tolerance = (x, on_x) if elements.axis[e] == INPUT else (y, on_y)
    low, high = shape[LOW, e] + shape[LOW_RATE, e] * t, shape[HIGH, e] + shape[HIGH_RATE, e] * t
    return max(across, max(low - value, value - high) / tolerance)


@entry
def audit(elements: Elements, log: Log, outputs: Table, u_sizes: Vector, excesses: Table) -> None:
    """For each edge and element, by how many tolerances either end of the edge is off the segment.

    Inputs and outputs are linear along an edge, so this proves every point in between as well.
    """
    for k in range(1, len(outputs)):
        for e in range(len(elements.ids)):
            before = 0.0
            if k == 1 or log.segments[k, e] != elements.segment[e]:
                place(elements, e, integer(log.segments[k, e]))
                x, y = log.inputs[k - 1, e], outputs[k - 1, e]
                before = _excess(elements, e, x, y, log.t[k - 1], u_sizes[k - 1])
            after = _excess(elements, e, log.inputs[k, e], outputs[k, e], log.t[k], u_sizes[k])
            excesses[k, e] = max(before, after)


@entry
def find_corners(t: Vector, values: Table, corners: Mask) -> None:
    """Mark the vertices at which a polygonal line turns, and its last."""
    last = 0
    corners[0] = corners[len(t) - 1] = True
    for k in range(1, len(t) - 1):
        start, middle, end = values[last], values[k], values[k + 1]
        largest, lead = 0.0, 0
        for j in range(len(middle)):
            largest = max(largest, abs(middle[j]))
            if abs(end[j] - start[j]) > abs(end[lead] - start[lead]):
                lead = j
        share = 0.0
        if len(middle) > 0 and end[lead] != start[lead]:
            share = min(max((middle[lead] - start[lead]) / (end[lead] - start[lead]), 0.0), 1.0)
        if t[k + 1] != t[last]:
            by_t = (t[k] - t[last]) / (t[k + 1] - t[last])
            if abs(share - by_t) * abs(t[k + 1] - t[last]) > _COLLINEAR * t[k]:
                share = by_t
        corners[k] = False
        for j in range(len(middle)):
            error = abs(start[j] + share * (end[j] - start[j]) - middle[j])
            if error > _COLLINEAR * abs(middle[j]) + _COLLINEAR_FLOOR * largest:
                corners[k], last = True, k
                break
