"""Screening: trace the path on a strong set, and prove that the other columns stay inactive.

One product with X gives every column's gradient at the end of a stretch. The bound in ``chords``
clears most columns in between, and bisection finds where the others violate the KKT conditions.
"""

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.graphs import first_contact, slack
from lossreg.solvers.homotopy.kernels.audit import MOVING
from lossreg.solvers.homotopy.kernels.chords import chords_of, column_lengths, find_violations
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.kernels.lines import lines_of

# A violation this small, relative to the lengths of its factors, is rounding error.
_ROUNDING = 1e-14
_MOST_VIOLATORS = (
    64  # Most columns may violate the KKT conditions on a wrong stretch. Only the first few matter.
)


class Screen:
    """``dual_bounds`` holds the interval of outputs within which each element stays inactive.

    The ``anchors`` are residuals at or near the current vertex, whose ``outputs`` are known.
    """

    def __init__(self, space: Space, dual_bounds: list[Table], inputs: Vector, t: float) -> None:
        self.space = space
        self.dual_bounds = [np.ascontiguousarray(bounds) for bounds in dual_bounds]
        self.X, self.columns = space.design, lines_of(space.design.matrix.T)
        self.lengths = column_lengths(space.design.rms, space.row_sizes)
        self.anchors = [residuals[0] for residuals in space.residuals(inputs[None, :])]
        self.outputs = [anchor @ self.X for anchor in self.anchors]
        self.start(t)

    def first_contact(self) -> float:
        outside = np.delete(np.arange(len(self.lengths)), self.space.columns)
        pairs = zip(self.dual_bounds, self.outputs, strict=True)
        return max(first_contact(bounds[:, outside], output[outside]) for bounds, output in pairs)

    def start(self, t: float) -> None:
        self.slacks = self.earlier = self._slacks(self.outputs, t)

    def beyond(self, t: float) -> int:
        """How many columns would be outside their dual bounds at ``t``, if nothing moved until
        then.
        """
        return int(np.count_nonzero(np.min(self._slacks(self.outputs, t), axis=0) < 0))

    def nearest(self, kept: Indices, count: int) -> Indices:
        """The columns ``kept``, and the ``count`` others that are nearest to becoming active."""
        distance = np.full(len(self.lengths), np.inf)
        for now, before, scale in zip(self.slacks, self.earlier, self._scales(), strict=True):
            with np.errstate(invalid="ignore"):
                distance = np.fmin(distance, np.fmin(now, now + (now - before) / 2) / scale)
        distance[kept] = -np.inf
        count = min(count + len(kept), len(distance))
        chosen = np.argpartition(distance, count - 1)[:count]
        return np.sort(chosen[distance[chosen] < np.inf])

    def check(self, t: Vector, inputs: Table) -> tuple[int, Indices]:
        """Count the leading vertices that meet the KKT conditions, and list the first violators.

        The screen moves on to the last vertex that meets them.
        """
        families = self.space.residuals(inputs)
        outputs = [residuals[-1] @ self.X for residuals in families]
        slacks, first_violations = self._slacks(outputs, t[-1]), np.full(len(self.lengths), np.inf)
        first_violations[self.space.columns] = -np.inf  # These are not looked at.
        for k, residuals in enumerate(families):
            residuals[0] = self.anchors[k]  # The first vertex is known to hold.
            self._search(
                t, residuals, self.dual_bounds[k], [self.slacks[k], slacks[k]], first_violations
            )
        violators = np.isfinite(first_violations).nonzero()[0]
        violators = violators[np.argsort(first_violations[violators])[:_MOST_VIOLATORS]]
        good = int(first_violations[violators[0]]) + 1 if len(violators) else len(t)
        self.anchors = [residuals[-1].copy() for residuals in families]
        if good < len(t):  # The chord is near enough, and saves another product with X.
            share = (t[good - 1] - t[0]) / (t[-1] - t[0]) if t[-1] != t[0] else 0.0
            for k, residuals in enumerate(families):
                self.anchors[k] = (1 - share) * residuals[0] + share * residuals[-1]
                outputs[k] = (1 - share) * self.outputs[k] + share * outputs[k]
            slacks = self._slacks(outputs, t[good - 1])
        self.outputs, self.earlier, self.slacks = outputs, self.slacks, slacks
        return good, violators

    def _slacks(self, outputs: list[Vector], t: float) -> list[Vector]:
        return [
            slack(bounds, output, t)
            for bounds, output in zip(self.dual_bounds, outputs, strict=True)
        ]

    def _scales(self) -> list[Vector]:
        """What makes the families' slacks comparable: each column's length, times their median."""
        if len(self.slacks) == 1:
            return [self.lengths]
        medians = [np.median(slacks / self.lengths) for slacks in self.slacks]
        return [self.lengths * (median if 0 < median < np.inf else 1.0) for median in medians]

    def _search(
        self,
        t: Vector,
        residuals: Table,
        dual_bounds: Table,
        slacks: list[Vector],
        first_violations: Vector,
    ) -> None:
        chords = chords_of(self.space.row_sizes, t, residuals)
        sizes = np.sqrt(np.square(residuals) @ chords.metric)
        # In an exact fit every column is on a dual bound, with the rounding error of the active
        # ones.
        floors = np.where(t == 0, MOVING, _ROUNDING) * self.space.u_scale[0]
        rounding = np.array([_ROUNDING * sizes, floors])
        find_violations(
            chords,
            self.columns,
            self.lengths,
            dual_bounds,
            np.array(slacks),
            rounding,
            first_violations,
        )
