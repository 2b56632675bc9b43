"""The table of staircases that the kernels read."""

from typing import Any

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.model.pieces import Pieces
from lossreg.solvers.homotopy.kernels.staircase import (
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
from lossreg.solvers.homotopy.scope import PIECES

# A coefficient's segments: at its lower bound, negative, at rest, positive, at its upper bound.
AT_LOWER, BELOW, AT_REST, ABOVE, AT_UPPER = range(1, 6)


def fill(stairs: Table, pieces: Pieces, slopes: int = SLOPE) -> None:
    """Write pieces into a table of zeros. With ``slopes=SLOPE_RATE``, ``t`` multiplies them."""
    for k in range(PIECES):
        piece = min(k, len(pieces.breaks))
        stairs[BREAK, k] = pieces.breaks[k] if k < len(pieces.breaks) else np.inf
        stairs[CURVATURE, k] = pieces.curvatures[piece]
        stairs[slopes, k] = pieces.slopes[piece]


def widen(stairs: Table, rate: Vector) -> None:
    """Add ``t * rate * |z|`` to coefficients' staircases."""
    stairs[SLOPE_RATE, 1] -= rate
    stairs[SLOPE_RATE, 2] += rate


def placed(
    stairs: Table, index: Indices, coefs: int, rule: int, u_scale: Vector, segment: Any
) -> Elements:
    """The elements ``index``, of which the first ``coefs`` are coefficients, on their segments."""
    size = len(index)
    elements = Elements(
        stairs,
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
    """As ``t`` falls from infinity and nothing moves, where an end first reaches a value."""
    closing = shape[HIGH_RATE] > 0
    outside = np.maximum(shape[LOW] - values, values - shape[HIGH])[closing]
    return float((outside / shape[HIGH_RATE][closing]).max(initial=0.0))
