"""Solves and updates with the leading ``count`` rows and columns of an upper Cholesky factor R."""

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.solvers.kernels.blas import add_scaled, dot
from lossreg.solvers.kernels.compiler import kernel


@kernel
def solve_forward(upper: Table, count: int, vector: Vector) -> None:
    """Replace the vector by ``R^-T @ vector``."""
    for i in range(count):
        vector[i] /= upper[i, i]
        add_scaled(vector[i + 1 :], -vector[i], upper[i, i + 1 : count])


@kernel
def solve_back(upper: Table, count: int, vector: Vector) -> None:
    """Replace the vector by ``R^-1 @ vector``."""
    for i in range(count - 1, -1, -1):
        vector[i] = (vector[i] - dot(upper[i, i + 1 : count], vector[i + 1 :])) / upper[i, i]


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
