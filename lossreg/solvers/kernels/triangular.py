"""Solves and updates with the leading ``count`` rows and columns of an upper Cholesky factor R."""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.solvers.kernels.blas import dot_four
from lossreg.solvers.kernels.compiler import kernel, vectorized, view


@view
def _four_rows(upper: Table, end: int) -> tuple[Vector, ...]:
    """The four rows before ``end``, to the right of their diagonal block."""
    return upper[end - 4, end:], upper[end - 3, end:], upper[end - 2, end:], upper[end - 1, end:]


@vectorized
def solve_forward(upper: Table, count: int, vector: Vector) -> None:
    """Replace the vector by ``R^-T @ vector``. Rows go four at a time, as in ``add_rows``."""
    for first in range(0, count, 4):
        end = min(first + 4, count)
        for i in range(first, end):
            vector[i] /= upper[i, i]
            for k in range(i + 1, end):
                vector[k] -= vector[i] * upper[i, k]
        if end < count:
            a, b, c, d = _four_rows(upper, end)
            p, q, r, s = vector[first], vector[end - 3], vector[end - 2], vector[end - 1]
            rest = vector[end:count]
            for k in range(len(rest)):
                rest[k] -= p * a[k] + q * b[k] + r * c[k] + s * d[k]


@kernel
def solve_back(upper: Table, count: int, vector: Vector) -> None:
    """Replace the vector by ``R^-1 @ vector``."""
    for first in range((count - 1) // 4 * 4, -1, -4):
        end = min(first + 4, count)
        if end < count:
            a, b, c, d = _four_rows(upper, end)
            products = dot_four(vector[end:count], a, b, c, d)
            for k in range(4):
                vector[first + k] -= products[k]
        for i in range(end - 1, first - 1, -1):
            for k in range(i + 1, end):
                vector[i] -= upper[i, k] * vector[k]
            vector[i] /= upper[i, i]


@kernel
def delete_column(upper: Table, count: int, gone: int, vector: Vector) -> None:
    """Restore the triangle by Givens rotations, which are applied to the vector too."""
    for i in range(count):
        row = upper[i, max(gone, i - 1) : count]
        for j in range(len(row) - 1):
            row[j] = row[j + 1]
    for i in range(gone, count - 1):
        top, bottom = upper[i, i : count - 1], upper[i + 1, i : count - 1]
        length = np.sqrt(top[0] * top[0] + bottom[0] * bottom[0])
        cos, sin = top[0] / length, bottom[0] / length
        for j in range(len(top)):
            top[j], bottom[j] = cos * top[j] + sin * bottom[j], cos * bottom[j] - sin * top[j]
        a, b = vector[i], vector[i + 1]
        vector[i], vector[i + 1] = cos * a + sin * b, cos * b - sin * a


@vectorized
def add_outer_product(upper: Table, count: int, weight: float, vector: Vector) -> bool:
    """Make R the factor of ``R'R + weight * outer(vector, vector)``, and overwrite the vector.

    Returns False, with R spoilt, if a negative weight leaves no positive definite matrix.
    """
    for i in range(count):
        row, rest = upper[i, i:count], vector[i:count]
        share = rest[0] / row[0]
        growth = 1 + weight * share**2
        if not growth > 0:
            return False
        scale = np.sqrt(growth)
        gain, weight = weight * share / scale, weight / growth
        for k in range(len(row)):
            rest[k] -= share * row[k]
            row[k] = scale * row[k] + gain * rest[k]
    return True
