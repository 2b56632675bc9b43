"""The table of subdifferential graphs that the kernels read."""

from typing import Any

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.model.pieces import Pieces
from lossreg.solvers.homotopy.kernels.elements import (
    BREAK,
    CURVATURE,
    HIGH,
    HIGH_RATE,
    LOW,
    LOW_RATE,
    SLOPE,
    SLOPE_RATE,
    Elements,
    place_all,
)

# A coefficient's segments: at its lower bound, negative, zero, positive, at its upper bound.
AT_LOWER, BELOW, AT_ZERO, ABOVE, AT_UPPER = range(1, 6)


def blank(elements: int, *functions: Pieces) -> Table:
    """A table with room for the pieces of a coefficient, and for those of these functions."""
    pieces = max([AT_UPPER // 2 + 2, *(len(each.slopes) for each in functions)])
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


def placed(
    graphs: Table, index: Indices, coefs: int, rule: int, u_scale: Vector, segment: Any
) -> Elements:
    """The elements ``index``, of which the first ``coefs`` are coefficients, on their segments."""
    size = len(index)
    elements = Elements(
        graphs,
        index,
        coefs,
        rule,
        u_scale[index],
        segment[index],
        np.empty((8, size)),
        np.empty(size, np.int8),
    )
    place_all(elements)
    return elements


def slack(shape: Table, values: Table, t: Any) -> Table:
    """The distance from values to the nearer end of their segments; negative outside."""
    low, high = shape[LOW] + shape[LOW_RATE] * t, shape[HIGH] + shape[HIGH_RATE] * t
    return np.minimum(values - low, high - values)


def first_contact(shape: Table, values: Vector) -> float:
    """The first ``t``, falling from infinity, at which a segment's end reaches a fixed value."""
    closing = shape[HIGH_RATE] > 0
    outside = np.maximum(shape[LOW] - values, values - shape[HIGH])[closing]
    return float((outside / shape[HIGH_RATE][closing]).max(initial=0.0))
