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


@vectorized
def move_anchor(
    ramps: Table,
    weights: Vector,
    start: Vector,
    end: Vector,
    length: float,
    values: Vector,
    changes: Vector,
    errors: Vector,
) -> None:
    """Move ``start``, and the ``values`` there, by ``length`` of the way to ``end``.

    Where a row changes its piece, a model with these ``weights`` is wrong. ``changes`` corrects
    its weight, and ``errors`` its gradient. Both are zero for the other rows.
    """
    rate, shift, low, high = ramps[0], ramps[1], ramps[2], ramps[3]
    for i in range(len(start)):
        move = length * (end[i] - start[i])
        start[i] += move
        z = rate[i] * start[i] + shift[i]
        value = min(max(z, low[i]), high[i])
        is_curved, was_curved = value == z, 2 * weights[i] > rate[i]
        has_changed = (is_curved != was_curved) | ((value != z) & (value != values[i]))
        changes[i] = either(is_curved, rate[i], 0.0) - either(was_curved, rate[i], 0.0)
        errors[i] = either(has_changed, value - values[i] - weights[i] * move, 0.0)
        values[i] = value


@kernel
def step_length(ramps: Table, start: Vector, end: Vector, rise: float) -> float:
    """The t that minimizes ``L(start + t * (end - start)) + t * rise``, or 1 by Armijo's rule.

    A column has no curvature while all its rows are on linear pieces, so its Newton step is far too
    long. The minimizer lies where one of those rows has reached the quadratic piece.
    """
    last = _slope(ramps, start, end, 1.0) + rise
    if last <= 0:
        return 1.0
    # The slope only rises, so the mean of the last two bounds the change over the whole step.
    first, middle = _slope(ramps, start, end, 0.0) + rise, _slope(ramps, start, end, 0.5) + rise
    if (middle + last) / 2 <= _SUFFICIENT * first:
        return 1.0
    short, long = EPS, 1.0
    for _ in range(_BISECTIONS):
        t = np.sqrt(short * long)
        short, long = (short, t) if _slope(ramps, start, end, t) + rise > 0 else (t, long)
    return short


@vectorized
def _slope(ramps: Table, start: Vector, end: Vector, t: float) -> float:
    rate, shift, low, high, total = ramps[0], ramps[1], ramps[2], ramps[3], 0.0
    for i in range(len(start)):
        move = end[i] - start[i]
        total += move * min(max(rate[i] * (start[i] + t * move) + shift[i], low[i]), high[i])
    return total
