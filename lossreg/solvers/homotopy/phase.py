"""What the tracer is asked to follow, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Mask, Table, Vector


@dataclass(frozen=True, eq=False)
class Phase:
    """One monotone run of the parameter ``t``: up from ``start``, or else down from the first
    event.
    """

    graphs: Table
    end: float
    eligible: Mask  # The columns that may move.
    start: float | None = None
    scales_loss: bool = False  # Whether the multipliers grow with ``t``.
    falls_from: float = 0.0  # If it is positive, ``t`` falls from there.


@dataclass(eq=False)
class Position:
    """A vertex, from which the loop can start: every element's input and segment."""

    inputs: Vector
    segments: NDArray[np.int16]
    t: float = 0.0
    drive: Vector | None = (
        None  # As in the kernels, but with the driving element numbered among all elements.
    )


class Batch(NamedTuple):
    """The coefficients at consecutive vertices. The first is where the last batch ended."""

    t: Vector
    coefs: Table
    neg_gradients: Table
    segments: NDArray[np.int16]
    columns: Indices
    graphs: Table

    def first(self, count: int) -> "Batch":
        parts = (
            self.t[:count],
            self.coefs[:count],
            self.neg_gradients[:count],
            self.segments[:count],
        )
        return Batch(*parts, self.columns, self.graphs)


class BreakdownError(Exception):
    """Rounding error, or size, has stopped the path. ``columns`` were active."""

    def __init__(self, columns: Indices, too_large: bool = False) -> None:
        self.columns, self.too_large = columns, too_large
