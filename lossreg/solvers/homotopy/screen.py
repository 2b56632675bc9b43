"""Screening: the path is traced on a few columns, and the others are proven to have stayed at rest.

One product with X gives every column's output at the end of a stretch. In between, an output
differs from the chord by at most the column's length times the residual's distance from its own
chord. Only the few columns that this does not clear are checked at every vertex.
"""

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector
from lossreg.solvers.homotopy.spaces import Space
from lossreg.solvers.homotopy.stairs import first_contact, slack

_ROUNDING = 1e-14  # A violation this small, beside the lengths of its factors, is none.
_ENTRIES_AT_ONCE, _FEWEST_AT_ONCE = 2**15, 64  # For a copy of some columns, and their products.


class Screen:
    """``fences`` holds, for each family of elements, the ends of their segments at rest."""

    def __init__(self, space: Space, fences: list[Table], inputs: Vector, t: float) -> None:
        self.space, self.fences = space, fences
        problem = space.problem
        self.X, self.weight = problem.X, problem.weight
        self.lengths = np.maximum(problem.data.design.size, 1e-100) * np.sqrt(self.weight.sum())
        self.outputs = [residual[0] @ self.X for residual in space.residuals(inputs[None, :])]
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
        """How many vertices of a stretch hold, and the columns that spoil the next.

        The screen moves on to the last vertex that holds.
        """
        families = self.space.residuals(inputs)
        outputs = [residuals[-1] @ self.X for residuals in families]
        slacks = self._slacks(outputs, t[-1])
        along = (t - t[0]) / (t[-1] - t[0]) if t[-1] != t[0] else np.zeros(len(t))
        good, spoilers = len(t), []
        for k, residuals in enumerate(families):
            straying = self._straying(residuals, along)
            doubtful = np.minimum(self.slacks[k], slacks[k]) < straying * self.lengths
            doubtful[self.space.columns] = False
            suspects, broken = self._breaches(self.fences[k], doubtful.nonzero()[0], t, residuals)
            if broken.any():
                good = min(good, int(np.argmax(broken.any(axis=1))))
                spoilers.append(suspects[broken.any(axis=0)])
        if good < len(t):
            outputs = [residuals[good - 1] @ self.X for residuals in families]
            slacks = self._slacks(outputs, t[good - 1])
        self.outputs, self.earlier, self.slacks = outputs, self.slacks, slacks
        return good, np.concatenate([np.empty(0, np.intp), *spoilers])

    def _slacks(self, outputs: list[Vector], t: float) -> list[Vector]:
        return [slack(fence, output, t) for fence, output in zip(self.fences, outputs, strict=True)]

    def _scales(self) -> list[Vector]:
        """What makes the families' slacks comparable: each column's length, times their median."""
        if len(self.slacks) == 1:
            return [self.lengths]
        medians = [np.median(slacks / self.lengths) for slacks in self.slacks]
        return [self.lengths * (median if 0 < median < np.inf else 1.0) for median in medians]

    def _length(self, residuals: Table) -> Vector:
        return np.sqrt(np.einsum("ki,ki,i->k", residuals, residuals, 1 / self.weight))

    def _straying(self, residuals: Table, along: Vector) -> float:
        chord = np.outer(along, residuals[-1] - residuals[0])
        chord += residuals[0]
        chord -= residuals
        return float(self._length(chord).max())

    def _breaches(
        self, fences: Table, suspects: Indices, t: Vector, residuals: Table
    ) -> tuple[Indices, Mask]:
        """The suspects that come close to their fences, and at which vertices each is beyond."""
        width = max(_FEWEST_AT_ONCE, _ENTRIES_AT_ONCE // (self.X.size // self.X.shape[1] + len(t)))
        close, products = [suspects[:0]], [np.empty((len(t), 0))]
        for start in range(0, len(suspects), width):
            some = suspects[start : start + width]
            found = residuals @ self.X[:, some]
            # An output that stays within its narrowest fence needs no closer look.
            extremes = np.array([found.min(axis=0), found.max(axis=0)])
            near = (slack(fences[:, some], extremes, t.min()) < 0).any(axis=0)
            close.append(some[near])
            products.append(found[:, near])
        suspects = np.concatenate(close)
        room = slack(fences[:, suspects], np.hstack(products), t[:, None])
        rounding = np.outer(self._length(residuals), self.lengths[suspects])
        broken = room < -_ROUNDING * np.maximum(rounding, self.space.u_scale[0])
        broken[0] = False
        return suspects, broken
