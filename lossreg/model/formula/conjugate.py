"""An upper bound on the conjugate ``h*(u) = sup(u * z - h(z))`` of a smooth formula, row by row.

Each point z gives one value of the conjugate: ``h*(h'(z)) = z * h'(z) - h(z)``. Newton's method
brackets ``u`` by two such values, which start as the function's tails. The conjugate is convex, so
it is below their chord. Its slope is the maximizer, which the two points bracket. Both facts give a
bound at every step, whether or not the iteration has converged.
"""

import numpy as np

from lossreg.arrays import EPS, Table, Vector
from lossreg.model.formula.nodes import Node

_MOST_STEPS = 120
_OVERSHOOT = 1.001  # Newton's method alone would approach the maximizer from one side only.
# Until the maximizer is bracketed, steps are at least this long, and that limit grows.
_LEAST_STEP = 1e-9
_GROWTH = 4.0
_BISECT_FROM = 12  # From this step on, every second one bisects.


def tails(node: Node, n: int) -> tuple[Table, Table]:
    """The least and the greatest slope, and the conjugate at each."""
    with np.errstate(all="ignore"):
        left, right = node.tail(-1.0), node.tail(1.0)
    slopes = np.array([np.zeros(n) - left.slope, np.zeros(n) + right.slope])
    values = np.array([np.zeros(n) - left.level, np.zeros(n) - right.level])
    return slopes, np.where(np.isinf(slopes) | np.isnan(values), np.inf, values)


def conjugate(node: Node, u: Vector, z: Vector) -> tuple[Vector, Vector]:
    """The bound, and a point near the maximizer. The start ``z`` must be in the domain."""
    slopes, values = tails(node, len(u))
    rows = np.arange(len(u))
    ends = np.full((2, len(u)), [[-np.inf], [np.inf]])  # They bracket the maximizer.
    inside = z
    is_done = (u <= slopes[0]) | (u >= slopes[1])
    with np.errstate(all="ignore"):
        for count in range(_MOST_STEPS):
            value, first, second = node.derivatives(z)
            is_inside = np.isfinite(value + first)
            is_above = np.where(is_inside, first > u, z > inside)
            side = is_above.astype(np.intp)
            inside = np.where(is_inside, z, inside)
            new = is_inside & ~is_done
            ends[side, rows] = z
            slopes[side[new], rows[new]] = np.broadcast_to(first, z.shape)[new]
            values[side[new], rows[new]] = (first * z - value)[new]
            bound = _bound(u, ends, slopes, values)
            is_done |= bound - (u * z - value) <= 8 * EPS * (np.abs(u * z) + np.abs(value))
            is_done |= ends[1] - ends[0] <= 4 * EPS * np.abs(z)
            if is_done.all():
                break
            is_open = np.isinf(ends).any(axis=0)
            size = 1 + np.abs(z)
            least = np.where(is_open, _LEAST_STEP * _GROWTH**count * size, 0.0)
            length = np.fmin(np.fmax(_OVERSHOOT * np.abs((u - first) / second), least), 4 * size)
            ahead = np.where(is_above, z - length, z + length)
            takes_step = is_inside & (ahead > ends[0]) & (ahead < ends[1])
            if count >= _BISECT_FROM and count % 2:
                takes_step &= is_open
            z = np.where(takes_step, ahead, ends.mean(axis=0))
            z = np.where(is_done, inside, z)
    return np.where((u < slopes[0]) | (u > slopes[1]), np.inf, bound), inside


def _bound(u: Vector, ends: Table, slopes: Table, values: Table) -> Vector:
    away = u - slopes
    by_slope = values + np.where(away == 0, 0.0, away * ends[::-1])
    chord = (values[1] * away[0] - values[0] * away[1]) / (away[0] - away[1])
    return np.fmin(np.fmin(chord, np.fmin(*by_slope)), np.inf)
