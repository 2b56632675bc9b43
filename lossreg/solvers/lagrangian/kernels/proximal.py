"""Accelerated proximal gradient steps on a quadratic plus a sorted L1 norm.

The step size follows the curvature along each step, and the momentum restarts when it points
uphill.
"""

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.kernels.blas import add_rows, list_nonzero
from lossreg.solvers.kernels.compiler import entry, kernel

# The rows of ``work``. Each of the three points is followed by its gradient.
POINT, GRADIENT, _AHEAD, _AHEAD_GRADIENT, _NEW, _NEW_GRADIENT, _SIZES, _SUMS, ROWS = range(9)
_RELAXATION = 0.9


@entry
def descend(
    hessian: Table,
    linear: Vector,
    sequence: Vector,
    work: Table,
    index: Indices,
    goal: float,
    steps: int,
) -> int:
    """Minimize ``x' hessian x / 2 + linear @ x`` plus the sorted norm of the first entries.

    The rows of ``index`` are their order by size, and room for two lists. It stops once no entry
    of the proximal gradient exceeds ``goal``, and returns the number of steps.
    """
    x, ahead, new, curvature, age = work[POINT], work[_AHEAD], work[_NEW], 0.0, 0
    _differentiate(hessian, linear, x, work[GRADIENT], index[1])
    for j in range(len(x)):
        ahead[j], work[_AHEAD_GRADIENT, j] = x[j], work[GRADIENT, j]
        curvature = max(curvature, hessian[j, j])
    for step in range(steps):
        for j in range(len(x)):
            new[j] = ahead[j] - work[_AHEAD_GRADIENT, j] / curvature
        _shrink(new, sequence, 1 / curvature, work, index)
        _differentiate(hessian, linear, new, work[_NEW_GRADIENT], index[1])
        square = bend = uphill = largest = 0.0
        for j in range(len(x)):
            move = new[j] - ahead[j]
            square, largest = square + move**2, max(largest, abs(move))
            bend += move * (work[_NEW_GRADIENT, j] - work[_AHEAD_GRADIENT, j])
            uphill -= move * (new[j] - x[j])
        if bend > curvature * square and curvature * largest > goal:
            curvature = 1.5 * curvature
            continue
        age = 0 if uphill > 0 else age + 1
        momentum = age / (age + 3)
        for row in range(2):
            for j in range(len(x)):
                value = work[_NEW + row, j]
                work[_AHEAD + row, j] = value + momentum * (value - work[POINT + row, j])
                work[POINT + row, j] = value
        if curvature * largest <= goal:
            return step + 1
        curvature *= _RELAXATION if bend < curvature * square / 2 else 1.0
    return steps


@kernel
def _differentiate(hessian: Table, linear: Vector, x: Vector, out: Vector, listed: Indices) -> None:
    for j in range(len(x)):
        out[j] = linear[j]
    add_rows(hessian, listed[: list_nonzero(x, listed)], x, 1.0, out)


@kernel
def _shrink(x: Vector, sequence: Vector, step: float, work: Table, index: Indices) -> None:
    """The proximal point: sort the sizes, and pool adjacent violators of their order."""
    order, starts, sizes, sums, count = index[0], index[2], work[_SIZES], work[_SUMS], 0
    for i in range(len(sequence)):  # The last order is nearly right, so insertion is quick.
        j, k = order[i], i
        while k > 0 and sizes[k - 1] < abs(x[j]):
            order[k], sizes[k], k = order[k - 1], sizes[k - 1], k - 1
        order[k], sizes[k] = j, abs(x[j])
    for i in range(len(sequence)):
        start, total = i, sizes[i] - step * sequence[i]
        while count and sums[count - 1] * (i + 1 - start) <= total * (start - starts[count - 1]):
            count -= 1
            start, total = starts[count], total + sums[count]
        starts[count], sums[count], count = start, total, count + 1
    starts[count] = len(sequence)
    for k in range(count):
        size = max(sums[k] / (starts[k + 1] - starts[k]), 0.0)
        for i in range(starts[k], starts[k + 1]):
            x[order[i]] = np.sign(x[order[i]]) * size
