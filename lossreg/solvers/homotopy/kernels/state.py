"""What the event loop keeps from one step to the next, and what it writes down."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Indices, Table, Vector

# Entries of ``scalars``. IDLE counts the events since ``t`` last moved. A rising ``t`` stops
# at T_RESCALE, because the scales of the multipliers that it multiplies are then out of date.
T, T_END, T_RESCALE, T_EPSILON, STALE, IDLE, NOISE, LOGGED = range(8)
# Entries of ``drive``. The driving element is the one that last changed segment (or -1). Then come
# which way it went, and the line that it left. Without one, HEADING is the direction of ``t``.
DRIVER, HEADING, OLD_INPUT, OLD_OUTPUT, OLD_RATE = range(5)


class State(NamedTuple):
    point: Table  # Inputs and outputs.
    speed: Table  # Their rates along the current edge.
    scale: Table  # Their usual sizes.
    epsilon: Table  # The infinitesimal part of the slack at the low and the high end.
    steps: Vector  # How far along the current edge each element reaches an end.
    widths: Vector  # Generic numbers that the infinitesimals are made from.
    # The elements whose speed along this edge proved to be rounding error.
    refused: NDArray[np.bool_]
    ties: Indices
    scalars: Vector
    drive: Vector


class Log(NamedTuple):
    """The vertices of a stretch, each with the edge that led to it. The loop can start from any."""

    t: Vector
    inputs: Table
    segments: NDArray[np.int16]
    drives: Table
