"""Screening: trace the path on a strong set, and prove that the other columns stay inactive.

One product with X gives every column's gradient at the end of a stretch. The bound in
engine/chords.pxi clears most columns in between, and bisection finds where the others violate the
KKT conditions.
"""

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.data.repeats import first_like_columns, have_equal_weights
from lossreg.model.problem import Problem
from lossreg.solvers.homotopy.engine.walk import Chords
from lossreg.solvers.homotopy.graphs import first_contact, slack
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.linalg.columns import columns_of

UNSCREENED = 600  # Up to this many columns, screening costs more than it saves.
# A violation this small, relative to the lengths of its factors, is rounding error.
_ROUNDING = 1e-14
# In an exact fit every column is on a dual bound, with the rounding error of the active ones.
_EXACT_FIT_ROUNDING = 1e-12
_MOST_VIOLATORS = 64  # Most columns may violate on a wrong stretch. Only the first few matter.
_LEAST_LENGTH = 1e-100


def repeated_columns(problem: Problem) -> Mask:
    """Lasso columns that equal another one, which stands in for them. They can stay at zero.

    Each would tie with its twin, and crowd out the columns that the strong set needs.
    """
    is_plain = problem.region.is_everywhere and not problem.fixed.covered.any()
    if problem.size <= UNSCREENED or not is_plain:
        return np.zeros(problem.size, bool)
    sizes = problem.design.column_sizes()
    weights = problem.varying.separable.l1 / sizes
    firsts = first_like_columns(problem.design.matrix, sizes)
    is_later = firsts != np.arange(problem.size)
    return is_later & (weights > 0) & have_equal_weights(weights, weights[firsts])


class Screen:
    """``dual_bounds`` holds the interval of outputs within which each element stays inactive.

    The ``anchors`` are residuals at or near the current vertex, whose ``outputs`` are known.
    """

    def __init__(self, space: Space, dual_bounds: list[Table], inputs: Vector, t: float) -> None:
        self.space = space
        self.dual_bounds = [np.ascontiguousarray(bounds) for bounds in dual_bounds]
        self.X = space.design
        self.columns = columns_of(space.design.matrix)
        # The columns' lengths, in the norm that is dual to that of the residuals.
        self.lengths = np.maximum(space.design.rms, _LEAST_LENGTH) * np.sqrt(space.row_sizes.sum())
        self.anchors = [residuals[0] for residuals in space.residuals(inputs[None, :])]
        self.outputs = [anchor @ self.X for anchor in self.anchors]
        self.start(t)

    def first_contact(self) -> float:
        outside = np.delete(np.arange(len(self.lengths)), self.space.columns)
        pairs = zip(self.dual_bounds, self.outputs, strict=True)
        return max(first_contact(bounds[:, outside], output[outside]) for bounds, output in pairs)

    def start(self, t: float) -> None:
        self.slacks = self._slacks(self.outputs, t)
        self.earlier = self.slacks

    def beyond(self, t: float) -> int:
        """How many columns would be outside their dual bounds at ``t``, if nothing moved."""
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
        slacks = self._slacks(outputs, t[-1])
        violations = np.full(len(self.lengths), np.inf)
        violations[self.space.columns] = -np.inf  # These are not looked at.
        for k, residuals in enumerate(families):
            residuals[0] = self.anchors[k]  # The first vertex is known to hold.
            ends = self.dual_bounds[k], self.slacks[k], slacks[k]
            self._chords(t, residuals).find_violations(
                self.columns, self.lengths, *ends, violations
            )
        violators = np.isfinite(violations).nonzero()[0]
        violators = violators[np.argsort(violations[violators])[:_MOST_VIOLATORS]]
        good = int(violations[violators[0]]) + 1 if len(violators) else len(t)
        self.anchors = [residuals[-1].copy() for residuals in families]
        if good < len(t):  # The chord is near enough, and saves another product with X.
            share = (t[good - 1] - t[0]) / (t[-1] - t[0]) if t[-1] != t[0] else 0.0
            for k, residuals in enumerate(families):
                self.anchors[k] = (1 - share) * residuals[0] + share * residuals[-1]
                outputs[k] = (1 - share) * self.outputs[k] + share * outputs[k]
            slacks = self._slacks(outputs, t[good - 1])
        self.outputs = outputs
        self.earlier = self.slacks
        self.slacks = slacks
        return good, violators

    def _slacks(self, outputs: list[Vector], t: float) -> list[Vector]:
        pairs = zip(self.dual_bounds, outputs, strict=True)
        return [slack(bounds, output, t) for bounds, output in pairs]

    def _scales(self) -> list[Vector]:
        """What makes the families' slacks comparable: each column's length, times their median."""
        if len(self.slacks) == 1:
            return [self.lengths]
        medians = [np.median(slacks / self.lengths) for slacks in self.slacks]
        return [self.lengths * (median if 0 < median < np.inf else 1.0) for median in medians]

    def _chords(self, t: Vector, residuals: Table) -> Chords:
        metric = 1 / self.space.row_sizes
        sizes = np.sqrt(np.square(residuals) @ metric)
        floors = np.where(t == 0, _EXACT_FIT_ROUNDING, _ROUNDING) * self.space.u_scale[0]
        return Chords(t, residuals, metric, _ROUNDING * sizes, floors)
