"""The table of subdifferential graphs that the event loop reads. See engine/graphs.pxi."""

from typing import Any

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.model.pieces import Pieces
from lossreg.solvers.homotopy.engine.walk import BREAK, CURVATURE, SLOPE, SLOPE_RATE

# A coefficient's segments: at its lower bound, negative, zero, positive, at its upper bound.
AT_LOWER, BELOW, AT_ZERO, ABOVE, AT_UPPER = range(1, 6)
_COEFFICIENT_PIECES = 4


def blank(elements: int, *functions: Pieces) -> Table:
    """A table with room for the pieces of a coefficient, and for those of these functions."""
    pieces = max([_COEFFICIENT_PIECES, *(len(each.slopes) for each in functions)])
    return np.zeros((CURVATURE + 1, pieces, elements))


def fill(graphs: Table, pieces: Pieces, slopes: int = SLOPE) -> None:
    """Write pieces into a table of zeros. With ``slopes=SLOPE_RATE``, ``t`` multiplies them."""
    for k in range(graphs.shape[1]):
        piece = min(k, len(pieces.breaks))
        graphs[BREAK, k] = pieces.breaks[k] if k < len(pieces.breaks) else np.inf
        graphs[CURVATURE, k] = pieces.curvatures[piece]
        graphs[slopes, k] = pieces.slopes[piece]


def widen(graphs: Table, rate: Vector) -> None:
    """Add ``t * rate * |z|`` to the coefficients' functions."""
    graphs[SLOPE_RATE, 1] -= rate
    graphs[SLOPE_RATE, 2] += rate


def slack(ends: Table, values: Table, t: Any) -> Table:
    """The distance from values to the nearer end of their segments; negative outside."""
    low, low_rate, high, high_rate = ends
    return np.minimum(values - (low + low_rate * t), high + high_rate * t - values)


def first_contact(ends: Table, values: Vector) -> float:
    """The first ``t``, falling from infinity, at which a segment's end reaches a fixed value."""
    low, _, high, high_rate = ends
    closing = high_rate > 0
    outside = np.maximum(low - values, values - high)[closing]
    return float((outside / high_rate[closing]).max(initial=0.0))
