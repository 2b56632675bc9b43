"""Targets so far from the others that their loss is a constant that swamps the objective.

A robust loss is linear in a large residual. Moving such a target nearer, while it stays in that
linear tail, subtracts a constant from the objective and changes no minimizer. So targets beyond a
limit are clipped to it, and a fill value such as 1e36 costs no digits. That is valid while the
fitted values stay well inside the limit. If they do not, the problem is solved with a wider one.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lossreg.arrays import EPS, Indices, Vector

# Distances from the centre of y, in robust spreads.
_OUTLYING = 32.0  # Beyond it, a row's loss no longer counts in full towards a relative tolerance.
_CLIPPED = 1024.0
_RESOLVABLE = EPS**-0.5  # A fit that follows a farther target leaves the others half their digits.


class LimitReachedError(Exception):
    """A fit came near a clipped target, so the problem needs the wider ``limit``."""

    def __init__(self, limit: float) -> None:
        self.limit = limit


@dataclass(frozen=True, eq=False)
class Outliers:
    """All distances are measured from the centre of y, in the user's units."""

    spread: float
    upper_spread: float  # Where a quarter of the distinct targets are large, they are real data.
    limit: float
    rows: Indices  # Those whose targets are clipped.
    targets: Vector  # Their true distances, with signs.
    constant: float  # What clipping takes from the weighted sum of the losses.

    @classmethod
    def find(
        cls, loss: Callable[[Vector], Vector], y: Vector, weight: Vector, least_limit: float
    ) -> "Outliers | None":
        """``y`` is centred, and ``loss`` gives each row's loss at given residuals."""
        spread = robust_spread(y)
        farthest = np.abs(y).max()
        if farthest <= _OUTLYING * spread:
            return None
        limit = max(_CLIPPED * spread, least_limit)
        while limit < farthest and not _has_linear_tails(loss, y, limit):
            limit *= _CLIPPED
        rows = np.flatnonzero(np.abs(y) > limit)
        constant = float(weight @ (loss(y) - loss(np.clip(y, -limit, limit))))
        return cls(spread, robust_spread(y, 0.75), limit, rows, y[rows], constant)

    def is_resolvable(self, limit: float) -> bool:
        """Whether a fit that needs this limit still has digits left for the ordinary rows."""
        return limit <= _CLIPPED * _RESOLVABLE * self.upper_spread

    def require_unreached(self, f: Vector) -> None:
        """``f`` holds the fitted values of the clipped rows."""
        reached = np.sign(self.targets) * f > self.limit / 2
        if reached.any():
            raise LimitReachedError(_CLIPPED * float(np.abs(self.targets[reached]).min()))

    def moderated(self, y: Vector, f: Vector, unit: float) -> Vector:
        """The targets, with no residual far above the fit's own size. Both are in ``unit``."""
        reach = np.abs(f) + _OUTLYING * self.spread / unit
        return np.clip(y, f - reach, f + reach)

    def least_share(
        self, loss: Callable[[Vector, Vector], Vector], y: Vector, unit: float
    ) -> float:
        """The least share of its loss that ``moderated`` leaves to any row. Larger fits leave more.

        A loss that is still flat that far out counts as a square.
        """
        zeros = np.zeros(len(y))
        near = self.moderated(y, zeros, unit)
        is_far = near != y
        whole, left = loss(y, zeros)[is_far], loss(near, zeros)[is_far]
        shares = np.divide(left, whole, out=(near[is_far] / y[is_far]) ** 2, where=left > 0)
        return float(shares.min(initial=1.0))


def robust_spread(y: Vector, quantile: float = 0.5) -> float:
    """A quantile of the distinct nonzero ``|y|``, so that a repeated fill value counts once."""
    sizes = np.unique(np.abs(y[y != 0]))
    return float(sizes[int(quantile * (len(sizes) - 1))]) if len(sizes) else 0.0


def _has_linear_tails(loss: Callable[[Vector], Vector], y: Vector, limit: float) -> bool:
    """A convex function is linear between two points if a shorter chord has the same slope."""
    start = np.sign(y) * limit / 2
    far = np.abs(y) > limit
    at_start = loss(start)
    short = (loss(2 * start) - at_start)[far] / start[far]
    return np.allclose((loss(y) - at_start)[far] / (y - start)[far], short, 1e-12, 0.0)
