"""The rows of a matrix. Only these few operations know whether it is dense or sparse."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from lossreg.arrays import Indices, Matrix, Table, Vector
from lossreg.solvers.kernels.blas import add_rows, add_scaled, dot, dot_rows
from lossreg.solvers.kernels.compiler import inlined, inlined_sum, vectorized, view


class Lines(NamedTuple):
    """Either ``dense`` or ``starts`` is empty. Unsigned indices spare Numba a check on each."""

    dense: Table
    starts: NDArray[np.uintp]
    places: NDArray[np.uint32]
    values: Vector


def lines_of(matrix: Matrix) -> Lines:
    """Shares memory with a matrix that is stored by rows."""
    if sp.issparse(matrix):
        rows = sp.csr_array(matrix)
        places = rows.indices.astype(np.int32, copy=False).view(np.uint32)
        return Lines(np.empty((0, 0)), rows.indptr.astype(np.uintp), places, rows.data)
    none = np.empty(0, np.uintp), np.empty(0, np.uint32), np.empty(0)
    return Lines(np.ascontiguousarray(matrix), *none)


@view
def stored(lines: Lines, k: int) -> range:
    """Where a sparse line is in ``places`` and ``values``."""
    return range(lines.starts[np.uintp(k)], lines.starts[np.uintp(k + 1)])


@inlined
def add_line(lines: Lines, k: int, factor: float, target: Vector) -> None:
    if len(lines.starts) == 0:
        add_scaled(target, factor, lines.dense[k])
    else:
        for i in stored(lines, k):
            target[lines.places[i]] += factor * lines.values[i]


@inlined_sum
def dot_line(lines: Lines, k: int, vector: Vector) -> float:
    if len(lines.starts) == 0:
        return dot(lines.dense[k], vector)
    total = 0.0
    for i in stored(lines, k):
        total += lines.values[i] * vector[lines.places[i]]
    return total


@vectorized
def dot_line_and_sizes(lines: Lines, k: int, vector: Vector, sizes: Vector) -> tuple[float, float]:
    """``line @ vector`` and ``|line| @ sizes``."""
    plain = absolute = 0.0
    if len(lines.starts) == 0:
        values = lines.dense[k]
        for i in range(len(values)):
            plain, absolute = plain + values[i] * vector[i], absolute + abs(values[i]) * sizes[i]
    else:
        places, values = lines.places, lines.values
        for i in stored(lines, k):
            plain += values[i] * vector[places[i]]
            absolute += abs(values[i]) * sizes[places[i]]
    return plain, absolute


@inlined
def copy_entries(lines: Lines, k: int, wanted: Indices, out: Vector) -> None:
    """Copy a line's entries at some places, which are in increasing order."""
    if len(lines.starts) == 0:
        for r in range(len(wanted)):
            out[r] = lines.dense[k, wanted[r]]
        return
    places, i, last = lines.places, np.intp(lines.starts[k]), np.intp(lines.starts[k + 1])
    for r in range(len(wanted)):
        end = last
        while i < end:  # Bisection.
            middle = (i + end) // 2
            i, end = (middle + 1, end) if places[middle] < wanted[r] else (i, middle)
        out[r] = lines.values[i] if i < last and places[i] == wanted[r] else 0.0


@inlined
def add_lines(lines: Lines, listed: Indices, factors: Vector, sign: float, target: Vector) -> None:
    """Add ``sign * factors[k]`` times each listed line."""
    if len(lines.starts) == 0:
        add_rows(lines.dense, listed, factors, sign, target)
    else:
        for k in listed:
            add_line(lines, k, sign * factors[k], target)


@inlined
def dot_lines(lines: Lines, listed: Indices, vector: Vector, sign: float, found: Vector) -> None:
    """Set ``found[k]`` to ``sign`` times the product with each listed line."""
    if len(lines.starts) == 0:
        dot_rows(lines.dense, listed, vector, sign, found)
    else:
        for k in listed:
            found[k] = sign * dot_line(lines, k, vector)


@inlined_sum
def add_weighted_line(lines: Lines, k: int, factor: float, weights: Vector, target: Vector) -> None:
    if len(lines.starts) == 0:
        values = lines.dense[k]
        for i in range(len(values)):
            target[i] += factor * weights[i] * values[i]
    else:
        places, values = lines.places, lines.values
        for i in stored(lines, k):
            target[places[i]] += factor * weights[places[i]] * values[i]


@vectorized
def add_coupled_line(
    lines: Lines, k: int, factor: float, roots: Vector, own: Vector, shared: Vector
) -> None:
    """Add ``factor * roots`` times the line to ``shared``, and ``roots`` times that to ``own``."""
    if len(lines.starts) == 0:
        values = lines.dense[k]
        for i in range(len(values)):
            term = factor * roots[i] * values[i]
            shared[i] += term
            own[i] += roots[i] * term
    else:
        places, values = lines.places, lines.values
        for i in stored(lines, k):
            term = factor * roots[places[i]] * values[i]
            shared[places[i]] += term
            own[places[i]] += roots[places[i]] * term


@vectorized
def dot_coupled_line(lines: Lines, k: int, roots: Vector, own: Vector, shared: Vector) -> float:
    """The product of the line with ``own - roots * shared``."""
    total = 0.0
    if len(lines.starts) == 0:
        values = lines.dense[k]
        for i in range(len(values)):
            total += values[i] * (own[i] - roots[i] * shared[i])
    else:
        places, values = lines.places, lines.values
        for i in stored(lines, k):
            total += values[i] * (own[places[i]] - roots[places[i]] * shared[places[i]])
    return total


@vectorized
def weighted_square(lines: Lines, k: int, weights: Vector) -> float:
    total = 0.0
    if len(lines.starts) == 0:
        values = lines.dense[k]
        for i in range(len(values)):
            total += weights[i] * values[i] * values[i]
    else:
        places, values = lines.places, lines.values
        for i in stored(lines, k):
            total += weights[places[i]] * values[i] * values[i]
    return total
