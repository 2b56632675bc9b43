"""Piecewise quadratic functions by the segments of their subdifferentials' graphs.

A kink is a vertical segment, and a curved piece a sloping one. On a segment the slope v lies
between two limits, and ``z = origin + compliance * v``. The derivative of a function is a constant
plus one such v for each of its segments, which rests at a limit where z is off the segment.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector, clip
from lossreg.model.pieces import SMOOTH_JOIN, Pieces


class Segments(NamedTuple):
    rows: Indices  # The function of each segment.
    origin: Vector
    compliance: Vector  # 1 over the curvature, which is 0 at a kink.
    low: Vector
    high: Vector
    constant: Vector  # One for each function.

    def totals(self, values: Vector) -> Vector:
        """For each function, the sum over its segments."""
        return np.asarray(np.bincount(self.rows, values, len(self.constant)), np.float64)


def segments_of(terms: list[tuple[Pieces, int]]) -> Segments:
    """Those of several ``Pieces``, each with its number of functions, one after the other."""
    parts = []
    first = 0
    for pieces, count in terms:
        own = _of_pieces(pieces, count)
        parts.append(own._replace(rows=first + own.rows))
        first += count
    return Segments(*map(np.concatenate, zip(*parts, strict=True)))


def _of_pieces(pieces: Pieces, count: int) -> Segments:
    zeros = np.zeros(count)
    ends = [-np.inf, *pieces.breaks, np.inf]
    candidates = []
    with np.errstate(divide="ignore", invalid="ignore"):
        for point, (left, right) in zip(pieces.breaks, pieces.jumps, strict=True):
            candidates.append((point, 0.0, left, right))
        for k, (slope, curvature) in enumerate(zip(pieces.slopes, pieces.curvatures, strict=True)):
            compliance = np.divide(1.0, curvature)
            low = slope + curvature * ends[k]
            high = slope + curvature * ends[k + 1]
            candidates.append((-slope * compliance, compliance, low, high))
        table = np.hstack([[field + zeros for field in each] for each in candidates])
        origin, compliance, low, high = table
        is_rounding = high - low < SMOOTH_JOIN * np.minimum(np.abs(low), np.abs(high))
        is_kept = np.isfinite(origin) & np.isfinite(compliance) & (low < high) & ~is_rounding
    rows = np.tile(np.arange(count), len(candidates))[is_kept]
    origin, compliance, low, high = table[:, is_kept]
    # The segments tile the range of slopes, so any one slope fixes the constant.
    slope = pieces.envelope(zeros, zeros, 1.0).slope
    constant = slope - np.bincount(rows, clip(slope[rows], low, high), count)
    return Segments(rows, origin, compliance, low, high, constant)
