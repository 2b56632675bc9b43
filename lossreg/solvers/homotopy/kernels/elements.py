"""Elements, and the graphs of their subdifferentials.

An element is a coefficient or a row. It has a value ``z`` and a subgradient ``u``, and the KKT
conditions say that ``(z, u)`` is on the graph of its function's subdifferential. That graph is a
monotone chain of line segments. On segment ``2k``, the element is free: ``u = curvature * z +
slope`` on piece ``k``. On segment ``2k + 1`` it is pinned: ``z`` is at break ``k``. Breaks and
slopes are affine in ``t``, the parameter of the path.

A coefficient's input is its ``z`` and its output is its ``u = -X' (the rows' inputs)``. A row's
input is its ``u`` and its output is its ``z = X (the coefficients' inputs)``.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector
from lossreg.model.pieces import SMOOTH_JOIN
from lossreg.solvers.kernels.blas import integer
from lossreg.solvers.kernels.compiler import entry, inlined, kernel

BREAK, BREAK_RATE, SLOPE, SLOPE_RATE, CURVATURE = range(5)  # First index of ``graphs``.

INPUT, OUTPUT = range(2)
# First index of ``shape``. A segment is the part of the line
# ON_INPUT * input + ON_OUTPUT * output = CONSTANT + RATE * t between two ends on one axis.
LOW, LOW_RATE, HIGH, HIGH_RATE, ON_INPUT, ON_OUTPUT, RATE, CONSTANT = range(8)
MINIMIZE, NEVER_LEAVE, RATCHET = range(3)  # The rules of an objective, of LAR and of stagewise.


class Elements(NamedTuple):
    """The working set: its coefficients, and then its rows."""

    graphs: Table  # For all elements, in or out of the working set.
    ids: Indices  # Each element's place in ``graphs``.
    coefs: int
    rule: int
    u_scale: Vector  # The usual size of each ``u``. That of ``z`` is 1.
    segment: NDArray[np.int16]
    shape: Table
    axis: NDArray[np.int8]  # Whether the ends of the segment bound the input or the output.


@inlined
def _is_smooth(graphs: Table, g: int, k: int) -> bool:
    """Whether break ``k`` has no kink, so that nothing is ever pinned there."""
    left, right = graphs[SLOPE, k, g], graphs[SLOPE, k + 1, g]
    curvature_jump = (graphs[CURVATURE, k + 1, g] - graphs[CURVATURE, k, g]) * graphs[BREAK, k, g]
    corner = graphs[CURVATURE, k, g] * graphs[BREAK, k, g] + left
    rounding = SMOOTH_JOIN * (abs(left) + abs(right) + abs(corner))
    same_rate = graphs[SLOPE_RATE, k, g] == graphs[SLOPE_RATE, k + 1, g]
    return same_rate and abs(right - left + curvature_jump) <= rounding < np.inf


@inlined
def _last_piece(graphs: Table, g: int, k: int, heading: int) -> int:
    """The farthest piece that lies on the same line as piece ``k``."""
    while 0 <= k + heading < graphs.shape[1]:
        if graphs[CURVATURE, k, g] != graphs[CURVATURE, k + heading, g]:
            break
        if not _is_smooth(graphs, g, k + (heading - 1) // 2):
            break
        k += heading
    return k


@kernel
def neighbour(elements: Elements, e: int, heading: int) -> int:
    """The next segment up (+1) or down (-1) the graph."""
    graphs, g, segment = elements.graphs, elements.ids[e], integer(elements.segment[e])
    if segment % 2 == 1:
        return segment + heading
    pinned = 2 * _last_piece(graphs, g, segment // 2, heading) + heading
    return pinned + heading if _is_smooth(graphs, g, pinned // 2) else pinned


@inlined
def _corner(graphs: Table, g: int, k: int, piece: int) -> tuple[float, float]:
    """The ``u`` at which a piece meets break ``k``, as a constant and a rate."""
    curvature = graphs[CURVATURE, piece, g]
    rate = curvature * graphs[BREAK_RATE, k, g] + graphs[SLOPE_RATE, piece, g]
    return curvature * graphs[BREAK, k, g] + graphs[SLOPE, piece, g], rate


@inlined
def _free_end(graphs: Table, g: int, piece: int, heading: int, steep: bool) -> tuple[float, float]:
    piece = _last_piece(graphs, g, piece, heading)
    k = piece + (heading - 1) // 2
    if not 0 <= k < graphs.shape[1] - 1 or abs(graphs[BREAK, k, g]) == np.inf:
        return heading * np.inf, 0.0
    if not steep:
        return graphs[BREAK, k, g], graphs[BREAK_RATE, k, g]
    # At a smooth join, the flat neighbour knows the corner without cancellation.
    return _corner(graphs, g, k, piece + heading if _is_smooth(graphs, g, k) else piece)


@kernel
def position_end(elements: Elements, e: int, heading: int, t: float) -> float:
    """The ``z`` at which a free segment ends."""
    piece = integer(elements.segment[e]) // 2
    end, rate = _free_end(elements.graphs, elements.ids[e], piece, heading, np.bool_(False))
    return heading * np.inf if elements.rule == NEVER_LEAVE else end + rate * t


@kernel
def line(elements: Elements, e: int, segment: int) -> tuple[float, float, float, float]:
    """ON_INPUT, ON_OUTPUT, RATE and CONSTANT of a segment."""
    graphs, g, k = elements.graphs, elements.ids[e], segment // 2
    if segment % 2 == 1:
        on_z, on_u, rate, constant = 1.0, 0.0, graphs[BREAK_RATE, k, g], graphs[BREAK, k, g]
    else:
        on_z, on_u = -graphs[CURVATURE, k, g], 1.0
        rate, constant = graphs[SLOPE_RATE, k, g], graphs[SLOPE, k, g]
    return (on_z, on_u, rate, constant) if e < elements.coefs else (on_u, on_z, rate, constant)


@kernel
def place(elements: Elements, e: int, segment: int) -> None:
    """Put an element on a segment. A steep one is measured in ``u``, which is more precise."""
    graphs, g, k, shape = elements.graphs, elements.ids[e], segment // 2, elements.shape
    along_u = segment % 2 == 1 or graphs[CURVATURE, k, g] > 4 * elements.u_scale[e]
    if segment % 2 == 1:
        low, high = _corner(graphs, g, k, k), _corner(graphs, g, k, k + 1)
    elif elements.rule == NEVER_LEAVE:
        low, high = (-np.inf, 0.0), (np.inf, 0.0)
    else:
        low = _free_end(graphs, g, k, integer(-1), along_u)
        high = _free_end(graphs, g, k, integer(1), along_u)
    shape[LOW, e], shape[LOW_RATE, e] = low
    shape[HIGH, e], shape[HIGH_RATE, e] = high
    on_input, on_output, rate, constant = line(elements, e, segment)
    shape[ON_INPUT, e], shape[ON_OUTPUT, e] = on_input, on_output
    shape[RATE, e], shape[CONSTANT, e] = rate, constant
    elements.segment[e] = segment
    elements.axis[e] = along_u == (e < elements.coefs)


@entry
def place_all(elements: Elements) -> None:
    for e in range(len(elements.ids)):
        place(elements, e, integer(elements.segment[e]))
