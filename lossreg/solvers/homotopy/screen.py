"""Screening: the path is traced on a few columns, and the others are proven to have stayed at rest.

One product with X gives every column's output at the end of a stretch. The few columns that may
have moved in between are found by bisection.
"""

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.solvers.homotopy.kernels.audit import MOVING
from lossreg.solvers.homotopy.kernels.chords import Chords, find_breaches
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.homotopy.stairs import first_contact, slack
from lossreg.solvers.kernels.lines import lines_of

_ROUNDING = 1e-14  # A violation this small, beside the lengths of its factors, is none.
_SPOILERS = 64  # Most columns may spoil a stretch that has gone astray. Only the first matter.


class Screen:
    """``fences`` holds, for each family of elements, the ends of their segments at rest.

    The ``anchors`` are residuals at or near the current vertex, whose ``outputs`` are known.
    """

    def __init__(self, space: Space, fences: list[Table], inputs: Vector, t: float) -> None:
        self.space, self.fences = space, [np.ascontiguousarray(fence) for fence in fences]
        problem = space.problem
        self.X, self.columns, self.metric = (
            problem.design.matrix,
            lines_of(problem.design.matrix.T),
            1 / problem.loss.weight,
        )
        self.lengths = np.maximum(problem.design.rms, 1e-100) * np.sqrt(problem.loss.weight.sum())
        self.anchors = [residuals[0] for residuals in space.residuals(inputs[None, :])]
        self.outputs = [anchor @ self.X for anchor in self.anchors]
        self.start(t)

    def first_contact(self) -> float:
        outside = np.delete(np.arange(len(self.lengths)), self.space.columns)
        pairs = zip(self.fences, self.outputs, strict=True)
        return max(first_contact(fence[:, outside], output[outside]) for fence, output in pairs)

    def start(self, t: float) -> None:
        self.slacks = self.earlier = self._slacks(self.outputs, t)

    def beyond(self, t: float) -> int:
        """How many columns would be past their fences at ``t``, if nothing moved until then."""
        return int(np.count_nonzero(np.min(self._slacks(self.outputs, t), axis=0) < 0))

    def nearest(self, kept: Indices, count: int) -> Indices:
        """The columns ``kept``, and the ``count`` others likeliest to leave their rest soon."""
        distance = np.full(len(self.lengths), np.inf)
        for now, before, scale in zip(self.slacks, self.earlier, self._scales(), strict=True):
            with np.errstate(invalid="ignore"):
                distance = np.fmin(distance, np.fmin(now, now + (now - before) / 2) / scale)
        distance[kept] = -np.inf
        count = min(count + len(kept), len(distance))
        chosen = np.argpartition(distance, count - 1)[:count]
        return np.sort(chosen[distance[chosen] < np.inf])

    def check(self, t: Vector, inputs: Table) -> tuple[int, Indices]:
        """How many vertices of a stretch hold, and the first columns to spoil the others.

        The screen moves on to the last vertex that holds.
        """
        families = self.space.residuals(inputs)
        outputs = [residuals[-1] @ self.X for residuals in families]
        slacks, breaches = self._slacks(outputs, t[-1]), np.full(len(self.lengths), np.inf)
        breaches[self.space.columns] = -np.inf  # These are not looked at.
        for k, residuals in enumerate(families):
            residuals[0] = self.anchors[k]  # The first vertex is known to hold.
            self._search(t, residuals, self.fences[k], [self.slacks[k], slacks[k]], breaches)
        spoilers = np.isfinite(breaches).nonzero()[0]
        spoilers = spoilers[np.argsort(breaches[spoilers])[:_SPOILERS]]
        good = int(breaches[spoilers[0]]) + 1 if len(spoilers) else len(t)
        self.anchors = [residuals[-1].copy() for residuals in families]
        if good < len(t):  # The chord is near enough, and saves another product with X.
            share = (t[good - 1] - t[0]) / (t[-1] - t[0]) if t[-1] != t[0] else 0.0
            for k, residuals in enumerate(families):
                self.anchors[k] = (1 - share) * residuals[0] + share * residuals[-1]
                outputs[k] = (1 - share) * self.outputs[k] + share * outputs[k]
            slacks = self._slacks(outputs, t[good - 1])
        self.outputs, self.earlier, self.slacks = outputs, self.slacks, slacks
        return good, spoilers

    def _slacks(self, outputs: list[Vector], t: float) -> list[Vector]:
        return [slack(fence, output, t) for fence, output in zip(self.fences, outputs, strict=True)]

    def _scales(self) -> list[Vector]:
        """What makes the families' slacks comparable: each column's length, times their median."""
        if len(self.slacks) == 1:
            return [self.lengths]
        medians = [np.median(slacks / self.lengths) for slacks in self.slacks]
        return [self.lengths * (median if 0 < median < np.inf else 1.0) for median in medians]

    def _search(
        self, t: Vector, residuals: Table, fences: Table, slacks: list[Vector], breaches: Vector
    ) -> None:
        count, residuals = len(t), np.ascontiguousarray(residuals)
        room = np.full(count, np.nan), np.empty(count), np.empty(count, np.intp)
        sizes = np.sqrt(np.square(residuals) @ self.metric)
        # In an exact fit every column is on a fence, and shares the drift of those that move.
        floors = np.where(t == 0, MOVING, _ROUNDING) * self.space.u_scale[0]
        rounding = np.array([_ROUNDING * sizes, floors])
        chords = Chords(t, residuals, self.metric, *room)
        find_breaches(
            chords, self.columns, self.lengths, fences, np.array(slacks), rounding, breaches
        )
