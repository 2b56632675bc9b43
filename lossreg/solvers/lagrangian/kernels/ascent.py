"""Dual coordinate ascent for a piecewise quadratic loss, with L1 and L2 terms and bounds.

The columns are scaled so that the L2 term is ``|theta|**2 / 2``. Then ``theta`` is ``v = -X'u``,
soft-thresholded and clipped. Each step maximizes a bound on the dual objective in one row's
multiplier, which is a proximal step on that row's loss.
"""

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Table, Vector, squared_lengths
from lossreg.solvers.kernels.blas import dot
from lossreg.solvers.kernels.compiler import entry, inlined
from lossreg.solvers.kernels.lines import Lines, add_line, dot_line, lines_of, stored
from lossreg.solvers.lagrangian.kernels.envelope import envelope

_NEGLIGIBLE = 0.04  # A step below this share of the largest is not worth its pass over the row.


def scaled_rows(matrix: Matrix, scales: Vector) -> tuple[Lines, Vector]:
    """The rows of ``matrix * scales``, and their squared lengths."""
    if not sp.issparse(matrix):
        table = np.multiply(matrix, scales, order="C")
        return lines_of(table), squared_lengths(table)
    columns, squares = lines_of(matrix.T), np.zeros(matrix.shape[0])
    room = np.empty_like(columns.places), np.empty_like(columns.values)
    rows = Lines(columns.dense, np.zeros(len(squares) + 2, np.uintp), *room)
    _transpose(columns, scales, rows, squares)
    return rows._replace(starts=rows.starts[:-1]), squares


@entry
def _transpose(columns: Lines, scales: Vector, rows: Lines, squares: Vector) -> None:
    """A counting sort, which also scales. In SciPy, the scaling would take as long again."""
    counts, ends = rows.starts[2:], rows.starts[1:]
    owners, entries = rows.places, rows.values
    for i in columns.places[: columns.starts[-1]]:
        counts[i] += np.uintp(1)
    for i in range(1, len(counts)):
        counts[i] += counts[i - 1]
    for j in range(len(scales)):
        scale = scales[j]
        for k in stored(columns, j):
            i = columns.places[k]
            owners[ends[i]], entries[ends[i]] = j, scale * columns.values[k]
            ends[i] += np.uintp(1)
    for i in range(len(squares)):
        values = entries[rows.starts[i] : rows.starts[i + 1]]
        squares[i] = dot(values, values)


@entry
def sweep(
    rows: Lines,
    order: Indices,
    graphs: Table,
    steps: Vector,
    u: Vector,
    reach: float,
    limits: Table,
    v: Vector,
    theta: Vector,
) -> tuple[float, float, int]:
    """Visit these rows. Returns the largest and the total distance from their proximal points.

    It also counts the rows to visit again, and moves them to the front of ``order``. The others
    are within a linear piece by more than ``reach``.

    ``steps[i]`` is the change in the fitted value of row i for a unit change in its multiplier.
    ``limits`` has each column's L1 weight and bounds. If it is empty, ``theta`` is ``v`` itself.
    """
    largest, total, kept = 0.0, 0.0, 0
    for i in order:
        fitted, order[kept] = dot_line(rows, i, theta), i
        change = envelope(graphs, i, fitted, u[i], steps[i])[0] - u[i]
        if change == 0:
            low = envelope(graphs, i, fitted - reach, u[i], steps[i])[0]
            kept += low != envelope(graphs, i, fitted + reach, u[i], steps[i])[0]
            continue
        distance = abs(change) * steps[i]
        kept, largest, total = kept + 1, max(largest, distance), total + distance
        if distance < _NEGLIGIBLE * largest:
            continue
        u[i] += change
        add_line(rows, i, -change, v)
        if len(limits) and len(rows.starts):
            for k in stored(rows, i):
                theta[rows.places[k]] = _shrunk(limits, rows.places[k], v)
        else:
            for j in range(len(limits)):
                theta[j] = _shrunk(limits, j, v)
    return largest, total, kept


@inlined
def _shrunk(limits: Table, j: int, v: Vector) -> float:
    return min(max(v[j] - min(max(v[j], -limits[j, 0]), limits[j, 0]), limits[j, 1]), limits[j, 2])
