"""A loss whose gradient is ``clip(rate * f + shift, low, high)``, as ``Pieces.ramps`` gives it."""

import numpy as np

from lossreg.arrays import EPS, Table, Vector
from lossreg.solvers.kernels.blas import either
from lossreg.solvers.kernels.compiler import kernel, vectorized

_BISECTIONS = 16  # Of the step length's logarithm. They leave it three digits.
_SUFFICIENT = 0.1


@vectorized
def evaluate(ramps: Table, f: Vector, values: Vector, derivatives: Vector) -> None:
    rate, shift, low, high = ramps[0], ramps[1], ramps[2], ramps[3]
    for i in range(len(f)):
        z = rate[i] * f[i] + shift[i]
        values[i] = min(max(z, low[i]), high[i])
        derivatives[i] = either(values[i] == z, rate[i], 0.0)


@kernel
def step_length(ramps: Table, start: Vector, move: Vector, rise: float) -> float:
    """The t that minimizes ``L(start + t * move) + t * rise``, or 1 if that meets Armijo's rule.

    A column has no curvature while all its rows are on linear pieces, so its Newton step is far too
    long. The minimizer lies where one of those rows has reached the quadratic piece.
    """
    first, middle = _slope(ramps, start, move, 0.0) + rise, _slope(ramps, start, move, 0.5) + rise
    last = _slope(ramps, start, move, 1.0) + rise
    # The slope only rises, so the mean of the last two bounds the change over the whole step.
    if last <= 0 or (middle + last) / 2 <= _SUFFICIENT * first:
        return 1.0
    short, long = EPS, 1.0
    for _ in range(_BISECTIONS):
        t = np.sqrt(short * long)
        short, long = (short, t) if _slope(ramps, start, move, t) + rise > 0 else (t, long)
    return short


@vectorized
def _slope(ramps: Table, start: Vector, move: Vector, t: float) -> float:
    rate, shift, low, high, total = ramps[0], ramps[1], ramps[2], ramps[3], 0.0
    for i in range(len(start)):
        total += move[i] * min(max(rate[i] * (start[i] + t * move[i]) + shift[i], low[i]), high[i])
    return total
