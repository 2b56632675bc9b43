"""A triangular factor that columns may leave, and that knows which of them are dependent.

Column ``c`` is zero from row ``heights[c]`` on. It is one row taller than the last, unless it
depends on those before it. The target comes after the columns, and is rotated with them.
"""

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.blas import add_scaled
from lossreg.solvers.kernels.compiler import entry, kernel, vectorized


@vectorized
def _rotate(top: Vector, bottom: Vector) -> None:
    """Givens' rotation, which clears the first entry of ``bottom``."""
    length = np.sqrt(top[0] * top[0] + bottom[0] * bottom[0])
    cos, sin = top[0] / length, bottom[0] / length
    for j in range(len(top)):
        top[j], bottom[j] = cos * top[j] + sin * bottom[j], cos * bottom[j] - sin * top[j]


@kernel
def _reflect(matrix: Table, rows: tuple[int, int], c: int, end: int, work: Vector) -> None:
    """Householder's reflection, which clears column ``c`` below the first of the rows."""
    first, square, sums = rows[0], 0.0, work[: end - c]
    for j in range(len(sums)):
        sums[j] = 0.0
    for i in range(*rows):
        square += matrix[i, c] ** 2
    length = np.copysign(np.sqrt(square), matrix[first, c])
    matrix[first, c] += length
    for i in range(*rows):
        if matrix[i, c] != 0:
            add_scaled(sums, matrix[i, c], matrix[i, c:end])
    scale = -1 / (length * matrix[first, c])
    for i in range(*rows):
        if matrix[i, c] != 0:
            add_scaled(matrix[i, c:end], scale * matrix[i, c], sums)
    matrix[first, c] = -length


@kernel
def triangularize(
    matrix: Table, rows: int, columns: Indices, heights: Indices, noise: Vector, work: Vector
) -> float:
    """``heights`` come in as upper limits. Returns the square of what no column can now fit.

    What is left of a column is rounding error if its square is below its entry of ``noise``.
    """
    rank, end, reach = 0, len(columns) + 1, 0
    for c in range(len(columns)):
        reach, square = max(reach, heights[c]), 0.0
        for i in range(rank, reach):
            square += matrix[i, c] ** 2
        if square > noise[columns[c]]:
            if reach == rank + 2:
                _rotate(matrix[rank, c:end], matrix[rank + 1, c:end])
            elif reach > rank + 2:
                _reflect(matrix, (rank, reach), c, end, work)
            rank += 1
        for i in range(rank, reach):
            matrix[i, c] = 0.0
        heights[c] = rank
    square = 0.0
    for i in range(rank, rows):
        square += matrix[i, end - 1] ** 2
    return square


triangularize_root = entry(triangularize.py_func)


@kernel
def invert(matrix: Table, count: int, inverse: Table) -> None:
    """The inverse of the leading triangle."""
    for i in range(count - 1, -1, -1):
        row = inverse[i, :count]
        for j in range(count):
            row[j] = 0.0
        row[i] = 1 / matrix[i, i]
        for k in range(i + 1, count):
            add_scaled(row[k:], -matrix[i, k] * row[i], inverse[k, k:count])
