"""Lower bounds on what it costs to drop features from a node, and an order to branch in."""

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.solvers.kernels.blas import add_scaled, dot
from lossreg.solvers.kernels.compiler import kernel
from lossreg.solvers.subsets.kernels.echelon import invert
from lossreg.solvers.subsets.kernels.state import (
    ALONE,
    BASE,
    FLOOR,
    FREE,
    GAIN,
    KEY,
    ROWS,
    Scratch,
    Stack,
    Task,
)

_CAUTION = 1e3 * EPS  # Times the condition number: the share by which a bound is lowered.
_INVOLVED = 1e-8
_MULTIPLIER_ROUNDS, _SWEEPS = 10, 3


@kernel
def by_inverse(task: Task, stack: Stack, level: int, scratch: Scratch) -> None:
    """For independent columns. With H the inverse Gram matrix, dropping D costs b_D' H_DD^-1 b_D.

    Scaled to a unit diagonal, H is at most the diagonal matrix of its absolute row sums. That
    makes the bound a sum over the columns.
    """
    factor, starts, scores = stack.factor[level], stack.starts[level], stack.scores[level]
    count, inverse = starts[stack.sizes[level, FREE]], scratch.square
    alone, sums, target = scratch.vectors[0], scratch.vectors[1], scratch.vectors[2]
    invert(factor, count, inverse)
    condition = 0.0
    for c in range(count):
        target[c], sums[c] = factor[c, count], 1.0
    for c in range(count):
        row = inverse[c, c:count]
        length = np.sqrt(dot(row, row))
        for j in range(len(row)):
            row[j] *= 1 / length
        alone[c] = dot(row, target[c:]) ** 2
        condition = max(condition, length * task.lengths[stack.columns[level, c]])
    for c in range(count):
        for other in range(c):
            size = abs(dot(inverse[c, c:count], inverse[other, c:]))
            sums[c] += size
            sums[other] += size
    error = _CAUTION * condition * np.sqrt(dot(target[:count], target))
    for k in range(stack.sizes[level, FREE]):
        scores[GAIN, k] = scores[ALONE, k] = scores[KEY, k] = 0.0
        for c in range(starts[k], starts[k + 1]):
            safe = max(np.sqrt(alone[c]) - error, 0.0) ** 2
            scores[GAIN, k] += safe / sums[c]
            scores[ALONE, k] = max(scores[ALONE, k], safe)
            scores[KEY, k] += alone[c] / sums[c]
        scores[ALONE, k] += stack.lows[level, FLOOR]


@kernel
def by_dependence(task: Task, stack: Stack, level: int, scratch: Scratch, most: int) -> bool:
    """Put the features of the first linear dependence first, if they are at most ``most``.

    This gives no bounds, but each child then either breaks that dependence or has it among its
    fixed features.
    """
    factor, starts, shares = stack.factor[level], stack.starts[level], scratch.vectors[0]
    lengths, columns, first = task.lengths, stack.columns[level], 0
    while stack.heights[level, first] > first:
        first += 1
    shares[first] = -1.0
    for i in range(first - 1, -1, -1):
        shares[i] = -dot(factor[i, i + 1 : first + 1], shares[i + 1 :]) / factor[i, i]
    involved = 0
    for k in range(stack.sizes[level, FREE]):
        found = False
        for c in range(starts[k], min(starts[k + 1], first + 1)):
            found |= abs(shares[c]) * lengths[columns[c]] >= _INVOLVED * lengths[columns[first]]
        stack.scores[level, KEY, k] = found
        involved += found
    return involved <= most


@kernel
def by_ridge(task: Task, stack: Stack, level: int, scratch: Scratch, room: int) -> None:
    """Bound by the perspective relaxation, where each feature is one column.

    Without its ridge terms the objective is still convex, so it lies above its tangent at any
    point. With the tangent in its place, each column gains a known amount. A good point comes from
    coordinate descent, with the ridge term and the L0 cost replaced by their convex envelope.
    """
    factor, count = stack.factor[level], stack.sizes[level, FREE]
    rows, scores, lines = stack.sizes[level, ROWS], stack.scores[level], scratch.square
    coef, own, residual = scratch.vectors[0], scratch.vectors[1], scratch.vectors[2, :rows]
    for i in range(rows):
        residual[i] = factor[i, count]
        for c in range(count):
            lines[c, i] = factor[i, c]
    cap_multiplier = 0.0
    for c in range(count):
        line, ridge = lines[c, : stack.heights[level, c]], task.ridge[stack.columns[level, c]]
        coef[c], own[c] = 0.0, max(dot(line, line) - ridge, 0.0)
        cap_multiplier = max(
            cap_multiplier, dot(line, residual) ** 2 * ridge / (own[c] + ridge) ** 2 / 4
        )
    cap_multiplier *= room < count
    for turn in range(_MULTIPLIER_ROUNDS):
        used = _descend(task, stack, level, scratch, residual, cap_multiplier)
        cap_multiplier *= min(max(used / room, 0.25), 4.0) ** (1.5 - turn / _MULTIPLIER_ROUNDS)
    base = size = stack.lows[level, FLOOR] + dot(residual, residual)
    for c in range(count):
        ridge = task.ridge[stack.columns[level, c]]
        neg_gradient = dot(lines[c, : stack.heights[level, c]], residual) + ridge * coef[c]
        scores[GAIN, c] = neg_gradient**2 / ridge
        scores[KEY, c] = scores[GAIN, c] + ridge * coef[c] ** 2
        base -= (neg_gradient - ridge * coef[c]) ** 2 / ridge
        size += scores[KEY, c]
    stack.lows[level, BASE] = base - _CAUTION * size


@kernel
def _descend(
    task: Task, stack: Stack, level: int, scratch: Scratch, residual: Vector, cap_multiplier: float
) -> float:
    """Run coordinate descent on the relaxation. Returns the fractional number of features used."""
    coef, own, used = scratch.vectors[0], scratch.vectors[1], 0.0
    for _ in range(_SWEEPS):
        used = 0.0
        for c in range(stack.sizes[level, FREE]):
            column, line = stack.columns[level, c], scratch.square[c, : stack.heights[level, c]]
            ridge, cost = (
                task.ridge[column],
                task.cost_table[task.feature[column], 0] + cap_multiplier,
            )
            neg_gradient = dot(line, residual) + (own[c] + ridge) * coef[c]
            whole, size = np.sqrt(cost / ridge), abs(neg_gradient) / (own[c] + ridge)
            if size < whole:
                size = max(abs(neg_gradient) - ridge * whole, 0.0) / (own[c] + 1e-300)
            if size > 0 or coef[c] != 0:
                add_scaled(residual, coef[c] - np.sign(neg_gradient) * size, line)
                coef[c], used = (
                    np.sign(neg_gradient) * size,
                    used + min(size / (whole + 1e-300), 1.0),
                )
    return used
