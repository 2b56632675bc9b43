"""The search for columns that left their rest between the two ends of a stretch.

Between two vertices, an output differs from its chord by at most the column's length times the
residual's distance from its own chord. Where that does not clear a column, its output is computed
at the middle vertex, and each half is treated in the same way.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.kernels.staircase import HIGH, HIGH_RATE, LOW, LOW_RATE
from lossreg.solvers.kernels.blas import integer
from lossreg.solvers.kernels.compiler import entry, kernel, vectorized
from lossreg.solvers.kernels.lines import Lines, dot_line


class Chords(NamedTuple):
    """Each vector has an entry for each vertex."""

    t: Vector
    residuals: Table
    metric: Vector  # What multiplies each row's square in a residual's length.
    straying: Vector  # Of the span whose middle this is, or NaN until it is needed.
    slacks: Vector  # Room for one column's.
    ends: Indices  # Room for the ends of the spans that are still to be cleared.


@vectorized
def _squared_distance(chords: Chords, first: int, k: int, last: int, share: float) -> float:
    start, point, end = chords.residuals[first], chords.residuals[k], chords.residuals[last]
    total = 0.0
    for i in range(len(point)):
        away = start[i] + share * (end[i] - start[i]) - point[i]
        total += chords.metric[i] * away * away
    return total


@kernel
def _straying(chords: Chords, first: int, last: int) -> float:
    """The residual's greatest distance from the point of its chord that has the same ``t``."""
    t, middle = chords.t, (first + last) // 2
    if np.isnan(chords.straying[middle]):
        worst = 0.0
        for k in range(first + 1, last):
            share = (t[k] - t[first]) / (t[last] - t[first]) if t[last] != t[first] else 0.0
            worst = max(worst, _squared_distance(chords, first, k, last, share))
        chords.straying[middle] = np.sqrt(worst)
    return chords.straying[middle]


@entry
def find_breaches(
    chords: Chords,
    columns: Lines,
    lengths: Vector,
    fences: Table,
    slacks: Table,
    rounding: Table,
    breaches: Vector,
) -> None:
    """Lower each entry of ``breaches`` to where the column first goes past a fence.

    That is the last vertex before, plus half the share of the next edge, so it is never rounded up.
    ``slacks`` are those at the two ends. A breach is more than ``rounding[0]`` times the column's
    length, and more than ``rounding[1]``.
    """
    known, ends, final = chords.slacks, chords.ends, len(chords.t) - 1
    for j in range(len(lengths)):
        known[0], known[final], ends[0] = slacks[0, j], slacks[1, j], final
        first, depth = integer(0), 0
        while depth >= 0 and first < breaches[j]:
            last = ends[depth]
            room, middle = min(known[first], known[last]), (first + last) // 2
            if middle > first and room < lengths[j] * _straying(chords, first, last):
                output, t = dot_line(columns, j, chords.residuals[middle]), chords.t[middle]
                low = fences[LOW, j] + fences[LOW_RATE, j] * t
                high = fences[HIGH, j] + fences[HIGH_RATE, j] * t
                depth += 1
                known[middle], ends[depth] = min(output - low, high - output), middle
            else:
                if known[last] < -max(rounding[0, last] * lengths[j], rounding[1, last]):
                    left = max(known[first], 0.0)
                    breaches[j] = min(breaches[j], first + 0.5 * left / (left - known[last]))
                first, depth = last, depth - 1
