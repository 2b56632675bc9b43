"""Semismooth Newton for ``linear @ theta`` plus a Moreau envelope of each ``matrix[i] @ theta``."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.kernels.blas import add_scaled, dot, integer
from lossreg.solvers.kernels.compiler import entry, kernel
from lossreg.solvers.kernels.triangular import solve_back, solve_forward
from lossreg.solvers.lagrangian.kernels.envelope import envelope

Z, _MOVE, _SLOPE, _CURVATURE, VALUES = range(5)  # The rows of ``Elements.values``.
_LOW, _HIGH, _TRIAL, _LISTED, PLACES = range(5)  # Of ``Elements.places``.
_AGREEMENT = 1e-4  # A step is exact if it leaves this share of the slope.
_TRIALS, _EXTENSION, _FIRST_REACH = 100, 8.0, 30.0


class Elements(NamedTuple):
    matrix: Table
    graphs: Table
    steps: Vector
    u: Vector
    values: Table
    places: Indices  # The pieces at the ends of the line search's bracket, and at its trial.


@entry
def minimize(
    elements: Elements,
    linear: Vector,
    movable: Mask,
    theta: Vector,
    work: Table,
    width: float,
    damping: float,
    limit: float,
    most_steps: int,
) -> float:
    """Minimize, and update the multipliers. Returns the greatest distance from a proximal point.

    ``work`` is square but for two more rows. It stops early once ``theta`` is beyond ``limit``.
    """
    matrix, graphs, steps, u, values, _ = elements
    z, size, move = values[Z], len(theta), work[-1]
    for _ in range(most_steps):
        decrease, speed, largest = _newton_move(elements, linear, movable, work, damping), 0.0, 0.0
        if not decrease > 0:
            break
        for i in range(len(z)):
            values[_MOVE, i] = dot(matrix[i], move)
            speed = max(speed, abs(values[_MOVE, i]))
        first = min(1.0, _FIRST_REACH * width / speed)
        length = _length(elements, dot(linear, move), decrease, first, limit / speed)
        add_scaled(theta, length, move)
        add_scaled(z, length, values[_MOVE])
        for j in range(size):
            largest = max(largest, abs(theta[j]))
        if length == 1 or largest > limit:
            break
    distance = 0.0
    for i in range(len(z)):
        slope = envelope(graphs, i, z[i], u[i], steps[i])[0]
        u[i], distance = slope, max(distance, steps[i] * abs(slope - u[i]))
    return distance


@kernel
def _newton_move(
    elements: Elements, linear: Vector, movable: Mask, work: Table, damping: float
) -> float:
    """Put the move in the last row of ``work``. Returns how fast the value falls along it."""
    matrix, graphs, steps, u, values, places = elements
    size, gradient, move = len(linear), work[-2], work[-1]
    for j in range(size):
        gradient[j] = linear[j]
        for k in range(j, size):
            work[j, k] = 0.0
    for i in range(len(u)):
        slope, curvature, places[_LOW, i] = envelope(graphs, i, values[Z, i], u[i], steps[i])
        add_scaled(gradient, slope, matrix[i])
        for j in range(size * (curvature > 0)):
            if matrix[i, j]:
                add_scaled(work[j, j:], curvature * matrix[i, j], matrix[i, j:])
    for j in range(size):  # Cholesky's method. An infinite pivot holds an entry still.
        row, least = work[j, j:], damping + 1e-14 * work[j, j]
        for k in range(j):
            add_scaled(row, -work[k, j], work[k, j:])
        root = np.sqrt(max(row[0], 0.0) + least) if movable[j] else np.inf
        for k in range(len(row)):
            row[k] /= root
        row[0], move[j] = root, -gradient[j]
    solve_forward(work, size, move)
    solve_back(work, size, move)
    return -dot(gradient, move)


@kernel
def _length(elements: Elements, rate: float, decrease: float, trial: float, high: float) -> float:
    """The root of the slope along the move, by Newton's method within a bracket.

    An element on the same piece at both ends of the bracket is summed into ``rate`` and ``bend``.
    """
    _, graphs, steps, u, values, places = elements
    move, listed, count = values[_MOVE], places[_LISTED], len(u)
    low, bend, is_closed = 0.0, 0.0, False
    for i in range(count):
        listed[i], places[_HIGH, i] = i, -1
    for _ in range(_TRIALS):
        slope, curvature, kept = rate + bend * trial, bend, integer(0)
        for i in listed[:count]:
            found = envelope(graphs, i, values[Z, i] + trial * move[i], u[i], steps[i])
            values[_SLOPE, i], values[_CURVATURE, i] = found[0] * move[i], found[1] * move[i] ** 2
            slope, curvature = slope + values[_SLOPE, i], curvature + values[_CURVATURE, i]
            places[_TRIAL, i] = found[2]
        if abs(slope) <= _AGREEMENT * decrease or (slope < 0 and trial >= high):
            break
        low, high = (low, trial) if slope > 0 else (trial, high)
        is_closed |= slope > 0
        for i in listed[:count]:
            places[_HIGH if slope > 0 else _LOW, i] = places[_TRIAL, i]
            if places[_LOW, i] == places[_HIGH, i]:
                rate += values[_SLOPE, i] - trial * values[_CURVATURE, i]
                bend += values[_CURVATURE, i]
            else:
                listed[kept], kept = i, kept + 1
        count, root = kept, trial - slope / curvature
        if not is_closed:
            trial = min(_EXTENSION * trial, 1.0 if trial < 1 else np.inf, high)
        else:
            trial = root if low < root < high else (low + high) / 2
    return trial
