"""The KKT check of a stretch of the path, with outputs that are computed afresh from the data."""

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.homotopy.kernels.elements import (
    CONSTANT,
    HIGH,
    HIGH_RATE,
    INPUT,
    LOW,
    LOW_RATE,
    MINIMIZE,
    ON_INPUT,
    ON_OUTPUT,
    OUTPUT,
    RATE,
    Elements,
    place,
)
from lossreg.solvers.homotopy.kernels.state import Log
from lossreg.solvers.kernels.blas import either, integer, total_size
from lossreg.solvers.kernels.compiler import entry, inlined

_POSITION = 1e-11  # How far a ``z`` may be off the graph of its subdifferential.
_SHARE = 1e-9  # The same for a ``u``, as a share of itself ...
MOVING, _HELD = 1e-12, 2e-14  # ... or of its scale. Rounding builds up while an element moves.
_DRIFT = MOVING / 100  # A subgradient this far off its line, relative to its scale, is put back.
_PART = 128  # Segments are compared so many at a time, since few of them change.
_COLLINEAR = 1e-12
_COLLINEAR_FLOOR = 1e-14


@inlined
def _off_line(shape: Table, e: int, x: float, y: float, t: float) -> float:
    left = shape[ON_INPUT, e] * x + shape[ON_OUTPUT, e] * y
    return left - (shape[CONSTANT, e] + shape[RATE, e] * t)


@inlined
def _misses(elements: Elements, e: int, x: float, y: float, t: float, u_size: float) -> bool:
    """Whether an input and an output are off the element's segment, or not numbers."""
    shape, is_coef = elements.shape, e < elements.coefs
    floor = either(is_coef & (elements.segment[e] & 1 == 1), _HELD, MOVING)
    relative, absolute = _SHARE * abs(either(is_coef, y, x)), floor * u_size * elements.u_scale[e]
    on_u = either(relative > absolute, relative, absolute)
    on_z = either(elements.rule == MINIMIZE, _POSITION, 1e100)
    on_x, on_y = either(is_coef, on_z, on_u), either(is_coef, on_u, on_z)
    off_line = _off_line(shape, e, x, y, t)
    across = abs(off_line) <= abs(shape[ON_INPUT, e]) * on_x + abs(shape[ON_OUTPUT, e]) * on_y
    on_input = elements.axis[e] == INPUT
    value, tolerance = either(on_input, x, y), either(on_input, on_x, on_y)
    low, high = shape[LOW, e] + shape[LOW_RATE, e] * t, shape[HIGH, e] + shape[HIGH_RATE, e] * t
    return not (across & (low - value <= tolerance) & (value - high <= tolerance))


@inlined
def _differ(a: NDArray[np.int16], b: NDArray[np.int16]) -> bool:
    differ = False
    for i in range(len(a)):
        differ |= a[i] != b[i]
    return differ


@entry
def audit(
    elements: Elements, log: Log, outputs: Table, usual: float, least: float, doubtful: Mask
) -> None:
    """Mark each edge that has an element off its segment at either end.

    Inputs and outputs are linear along an edge, so this proves every point in between as well.
    Rounding grows with the largest total of the rows' inputs so far, over the ``usual`` one.
    """
    u_size = max(least, total_size(log.inputs[0, elements.coefs :]) / usual)
    for k in range(1, len(doubtful)):
        misses, segments = 0, log.segments[k]
        for first in range(0, len(segments), _PART):
            old, new = elements.segment[first : first + _PART], segments[first : first + _PART]
            if k > 1 and not _differ(old, new):
                continue
            for e in range(first, first + len(new)):
                has_moved = segments[e] != elements.segment[e]
                if has_moved:
                    place(elements, e, integer(segments[e]))
                if has_moved or k == 1:
                    x, y = log.inputs[k - 1, e], outputs[k - 1, e]
                    misses += _misses(elements, e, x, y, log.t[k - 1], u_size)
        xs, ys, t = log.inputs[k], outputs[k], log.t[k]
        u_size = max(u_size, total_size(xs[elements.coefs :]) / usual)
        for e in range(len(segments)):
            misses += _misses(elements, e, xs[e], ys[e], t, u_size)
        doubtful[k] = misses > 0


@entry
def has_drifted(
    elements: Elements, point: Table, t: float, listed: Indices, errors: Vector
) -> bool:
    """Find how far the listed elements are off their lines, and whether that matters."""
    shape, matters = elements.shape, False
    for k, e in enumerate(listed):
        errors[k] = _off_line(shape, e, point[INPUT, e], point[OUTPUT, e], t)
        matters |= e < elements.coefs and (
            abs(shape[ON_OUTPUT, e] * errors[k]) > _DRIFT * elements.u_scale[e]
        )
    return matters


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
