"""The screening bound.

Let u(t) be the loss's multipliers along a stretch of a path, and c(t) the chord between their two
ends. By the Cauchy-Schwarz inequality, each column x of the design has

    |x @ u(t) - x @ c(t)| <= length(x) * distance(u(t), c(t)).

``x @ c(t)`` is linear in t, and so are the column's dual bounds. A column with more slack than the
right-hand side at both ends therefore meets its KKT condition along the whole stretch.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.blas import integer
from lossreg.solvers.kernels.compiler import entry, kernel, vectorized
from lossreg.solvers.kernels.lines import Lines, dot_line


class Chords(NamedTuple):
    """The residuals along a stretch. Each vector has an entry for each vertex."""

    t: Vector
    residuals: Table
    metric: Vector  # What multiplies each row's square in a residual's length.
    # The distance from the chord on the span with this middle, or NaN until it is needed.
    distance: Vector
    slacks: Vector  # Room for one column's slack at each vertex.
    ends: Indices  # Room for the ends of the spans that are still to be cleared.


def chords_of(weight: Vector, t: Vector, residuals: Table) -> Chords:
    count = len(t)
    work = np.full(count, np.nan), np.empty(count), np.empty(count, np.intp)
    return Chords(t, np.ascontiguousarray(residuals), 1 / weight, *work)


def column_lengths(rms: Vector, weight: Vector) -> Vector:
    """The columns' lengths, in the norm that is dual to that of the distances."""
    return np.maximum(rms, 1e-100) * np.sqrt(weight.sum())


@vectorized
def _squared_distance(chords: Chords, first: int, k: int, last: int, share: float) -> float:
    start, point, end = chords.residuals[first], chords.residuals[k], chords.residuals[last]
    total = 0.0
    for i in range(len(point)):
        away = start[i] + share * (end[i] - start[i]) - point[i]
        total += chords.metric[i] * away * away
    return total


@kernel
def chord_distance(chords: Chords, first: int, last: int) -> float:
    """The residual's greatest distance from the point of its chord that has the same ``t``."""
    t, middle = chords.t, (first + last) // 2
    if np.isnan(chords.distance[middle]):
        worst = 0.0
        for k in range(first + 1, last):
            share = (t[k] - t[first]) / (t[last] - t[first]) if t[last] != t[first] else 0.0
            worst = max(worst, _squared_distance(chords, first, k, last, share))
        chords.distance[middle] = np.sqrt(worst)
    return chords.distance[middle]


@entry
def find_violations(
    chords: Chords,
    columns: Lines,
    lengths: Vector,
    dual_bounds: Table,
    slacks: Table,
    rounding: Table,
    first_violations: Vector,
) -> None:
    """Lower each entry of ``first_violations`` to where the column first leaves its dual bounds.

    That is the last vertex before, plus half the share of the next edge, so it is never rounded up.
    ``slacks`` are those at the two ends. A violation counts if it is more than ``rounding[0]``
    times the column's length, and more than ``rounding[1]``.
    """
    known, ends, final = chords.slacks, chords.ends, len(chords.t) - 1
    for j in range(len(lengths)):
        known[0], known[final], ends[0] = slacks[0, j], slacks[1, j], final
        first, depth = integer(0), 0
        while depth >= 0 and first < first_violations[j]:
            last = ends[depth]
            room, middle = min(known[first], known[last]), (first + last) // 2
            if middle > first and room < lengths[j] * chord_distance(chords, first, last):
                output, t = dot_line(columns, j, chords.residuals[middle]), chords.t[middle]
                low = dual_bounds[0, j] + dual_bounds[1, j] * t
                high = dual_bounds[2, j] + dual_bounds[3, j] * t
                depth += 1
                known[middle], ends[depth] = min(output - low, high - output), middle
            else:
                if known[last] < -max(rounding[0, last] * lengths[j], rounding[1, last]):
                    left = max(known[first], 0.0)
                    first_violations[j] = min(
                        first_violations[j], first + 0.5 * left / (left - known[last])
                    )
                first, depth = last, depth - 1
