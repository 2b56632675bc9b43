"""What the tracer is asked to follow, and what it gives back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.homotopy.engine.walk import NOBODY


@dataclass(frozen=True, eq=False)
class Phase:
    """One monotone run of ``t``: up from ``start``, or else down from the first event."""

    graphs: Table
    end: float
    eligible: Mask  # The columns that may move.
    start: float | None = None
    scales_loss: bool = False  # Whether the multipliers grow with ``t``.
    falls_from: float = 0.0  # If it is positive, ``t`` falls from there.

    @property
    def heading(self) -> int:
        return -1 if self.start is None else 1


class Driver(NamedTuple):
    """The element whose change of segment began an edge."""

    element: int = NOBODY
    heading: int = 0
    former_segment: int = 0


NO_DRIVER = Driver()


@dataclass(eq=False)
class Position:
    """A vertex, from which a walk can start: every element's input and segment."""

    inputs: Vector
    segments: NDArray[np.int16]
    t: float = 0.0
    driver: Driver = NO_DRIVER


class Batch(NamedTuple):
    """Consecutive vertices, each with the edge that led to it. The first ended the last batch."""

    t: Vector
    columns: Indices  # The working set. The next three have an entry for each of these.
    coefs: Table
    neg_gradients: Table
    segments: NDArray[np.int16]
    multipliers: Table | None  # Of the problem's own rows, if they are elements.
    excess: Vector  # What the KKT check could not rule out. See ``Log.audit``.
    graphs: Table
    is_careful: bool  # Whether each vertex has been refined.
    ends_in_ray: bool  # Whether the solution stays at the last vertex for ever.


class Verdict(NamedTuple):
    """How many of a batch's vertices are kept, and whether any more are wanted."""

    kept: int
    is_enough: bool = False


class BreakdownError(Exception):
    """Rounding error, or size, has stopped the path. ``columns`` were active."""

    def __init__(self, columns: Indices, too_large: bool = False) -> None:
        self.columns = columns
        self.too_large = too_large
