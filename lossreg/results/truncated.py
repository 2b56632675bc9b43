"""Tests and intervals for the mean of a normal variable that is seen only within some intervals.

All is in standard deviations, and measured from the observed value. If that lies ``excess`` above
the mean, the odds that a draw falls above it are the ratio of two sums of normal masses. The odds
fall as the excess grows, and the interval is where they are between those of the two tails.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Mask, Table, Vector
from lossreg.roots import root

_FARTHEST = 1e7  # A mean this far away is set by the rounding error in the intervals' ends.
_ACCURACY = 1e-7  # Of the log odds.


class Side(NamedTuple):
    """The intervals on one side of the observation, as far as they are known."""

    known: Table  # A row for each: the distances of its near and its far end.
    reach: float

    @classmethod
    def of(cls, knots: Vector, is_inside: Mask) -> "Side":
        """From rising distances, and whether the stretch from each to the next belongs."""
        has_length = knots[1:] > knots[:-1]
        knots = np.append(knots[0], knots[1:][has_length])
        changes = np.diff(is_inside[has_length].astype(int), prepend=0, append=0)
        return cls(np.column_stack([knots[changes > 0], knots[changes < 0]]), float(knots[-1]))

    @property
    def at_most(self) -> Table:
        """With all that lies beyond the reach."""
        if self.reach == np.inf:
            return self.known
        return np.vstack([self.known, [self.reach, np.inf]])

    @property
    def has_room(self) -> bool:
        """False if the observation is at an end of its interval, where it fits no mean at all."""
        return len(self.known) > 0 and self.known[0, 1] - self.known[0, 0] > 1 / _FARTHEST


class Inference(NamedTuple):
    p_value: float  # Two-sided.
    lower: float
    upper: float
    is_exact: bool  # If not, it allows for whatever may lie beyond the reach.


def infer(above: Side, below: Side, excess: float, level: float) -> Inference:
    """The test is of the mean that lies ``excess`` below the observation."""
    if not (above.has_room and below.has_room):
        return Inference(1.0, -np.inf, np.inf, True)
    greatest = _Odds(above.at_most, below.known)
    least = _Odds(above.known, below.at_most)
    tail = float(np.log((1 + level) / (1 - level)))
    ends = greatest.excess_at(-tail), least.excess_at(tail)
    limits = least.log(excess), greatest.log(excess)
    p_values = 2 * np.exp(-np.logaddexp(0.0, np.abs([*limits, np.clip(0.0, *limits)])))
    is_exact = np.ptp(p_values) <= _ACCURACY * p_values[-1] and all(
        np.isfinite(end) and greatest.log(end) - least.log(end) <= _ACCURACY for end in ends
    )
    return Inference(float(p_values[-1]), -ends[0], -ends[1], bool(is_exact))


@dataclass(frozen=True, eq=False)
class _Odds:
    above: Table
    below: Table

    def log(self, excess: float) -> float:
        return _log_mass(self.above, excess) - _log_mass(self.below, -excess)

    def excess_at(self, log_odds: float) -> float:
        def surplus(excess: float) -> float:
            return self.log(excess) - log_odds

        near = 0.0, surplus(0.0)
        excess = 2.0 if near[1] > 0 else -2.0
        while abs(excess) < _FARTHEST:
            far = excess, surplus(excess)
            if (far[1] > 0) != (near[1] > 0):
                return root(surplus, near, far, rtol=1e-10)
            near = far
            excess *= 2
        return float(np.copysign(np.inf, excess))


def _log_mass(intervals: Table, excess: float) -> float:
    """The log of the integral of ``exp(-t * (excess + t / 2))`` over them, less a constant.

    That is the normal density over its value at the observation, so nothing underflows in a tail.
    """
    near, far = intervals.T
    is_before_mean = excess + far < 0
    # An interval before the mean is mirrored, so that its mass is a difference of small tails.
    sign = np.where(is_before_mean, -1.0, 1.0)
    larger = _log_tail(np.where(is_before_mean, -far, near), sign * excess)
    smaller = _log_tail(np.where(is_before_mean, -near, far), sign * excess)
    with np.errstate(divide="ignore"):
        masses = larger + np.log(-np.expm1(np.minimum(smaller - larger, 0.0)))
    return float(np.logaddexp.reduce(masses))


def _log_tail(t: Table, excess: Table) -> Table:
    """The log of the normal tail beyond ``excess + t``, plus ``excess**2 / 2``."""
    from scipy.special import erfcx, log_ndtr  # Slow to import.

    z = excess + t
    with np.errstate(divide="ignore"):
        beyond_mean = np.log(erfcx(np.abs(z) / np.sqrt(2)) / 2) - t * (excess + t / 2)
    return np.where(z > 0, beyond_mean, log_ndtr(-z) + excess**2 / 2)
