"""Tests and intervals for the mean of a normal variable that is seen only within some intervals.

All is in standard deviations, and measured from the observed value. If that lies ``excess`` above
the mean, the odds that a draw falls above it are the ratio of two sums of normal masses. The odds
fall as the excess grows, and the interval is where they are between those of the two tails.
"""

from dataclasses import dataclass

import numpy as np

from lossreg.arrays import Table
from lossreg.roots import root

_FARTHEST = 1e7  # A mean this far away is set by the rounding error in the intervals' ends.


@dataclass(frozen=True, eq=False)
class Truncation:
    """A row for each interval: the distances of its near and its far end from the observation."""

    above: Table
    below: Table

    @property
    def is_at_end(self) -> bool:
        """Whether the observation is at an end of its interval, where it fits no mean at all."""
        sides = self.above, self.below
        return not all(len(side) and side[0, 1] - side[0, 0] > 1 / _FARTHEST for side in sides)

    def p_value(self, excess: float) -> float:
        """Two-sided, for the mean that lies this far below the observation."""
        if self.is_at_end:
            return 1.0
        return float(2 * np.exp(-np.logaddexp(0.0, abs(self._log_odds(excess)))))

    def interval(self, level: float) -> tuple[float, float]:
        """The least and the greatest mean that the test accepts, less the observation."""
        if self.is_at_end:
            return -np.inf, np.inf
        log_odds = float(np.log((1 + level) / (1 - level)))
        return -self._excess_at(-log_odds), -self._excess_at(log_odds)

    def _log_odds(self, excess: float) -> float:
        return _log_mass(self.above, excess) - _log_mass(self.below, -excess)

    def _excess_at(self, log_odds: float) -> float:
        def surplus(excess: float) -> float:
            return self._log_odds(excess) - log_odds

        near = 0.0, surplus(0.0)
        excess = 2.0 if near[1] > 0 else -2.0
        while abs(excess) < _FARTHEST:
            far = excess, surplus(excess)
            if (far[1] > 0) != (near[1] > 0):
                return root(surplus, near, far, rtol=1e-12)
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
