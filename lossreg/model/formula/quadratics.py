"""Sums, maxima and squares of piecewise quadratic functions of one variable, row by row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lossreg.arrays import EPS, Indices, Table
from lossreg.model.pieces import Pieces

_ROUNDING = 32 * EPS
_SAMPLES = 0.3, 0.7  # Two functions that only touch on an interval differ at one of these shares.


@dataclass(frozen=True, eq=False)
class Quadratics:
    """On piece k, row i is ``terms[0, k, i] + terms[1, k, i] * z + terms[2, k, i] * z**2``.

    Each column of ``breaks`` increases, and ends in infinities if its row has fewer pieces than
    another. A single column stands for all rows.
    """

    breaks: Table
    terms: Table

    @classmethod
    def affine(cls, slope: Any, level: Any) -> "Quadratics":
        terms = np.array(np.broadcast_arrays(np.atleast_1d(level), slope, 0.0))
        return cls(np.empty((0, terms.shape[1])), terms[:, None])

    def times(self, factor: Any) -> "Quadratics":
        return self._with_terms(self.terms * factor)

    def plus(self, slope: Any, level: Any) -> "Quadratics":
        """The sum with an affine function."""
        return self + Quadratics.affine(slope, level)

    def __add__(self, other: "Quadratics") -> "Quadratics":
        if not len(other.breaks):
            return self._with_terms(_sum(self.terms, other.terms))
        breaks = _union(self.breaks, other.breaks)
        return Quadratics(breaks, _sum(self._on(breaks), other._on(breaks)))._merged()

    def square(self) -> "Quadratics":
        """Of a piecewise linear function."""
        level, slope, _ = self.terms
        return Quadratics(self.breaks, np.array([level**2, 2 * level * slope, slope**2]))._merged()

    def where_positive(self, positive: "Quadratics", otherwise: "Quadratics") -> "Quadratics":
        """One function where this one is positive, and another elsewhere."""
        breaks = _union(self.breaks, self._roots(), positive.breaks, otherwise.breaks)
        level, slope, square = self._on(breaks)
        samples = (_inside(breaks, share) for share in _SAMPLES)
        is_positive = sum(level + z * (slope + z * square) for z in samples) > 0
        terms = np.where(is_positive, positive._on(breaks), otherwise._on(breaks))
        return Quadratics(breaks, terms)._merged()

    def maximum(self, other: "Quadratics") -> "Quadratics":
        return (self + other.times(-1.0)).where_positive(self, other)

    def pieces(self) -> Pieces:
        return Pieces(list(self.breaks), list(self.terms[1]), list(2 * self.terms[2]))

    def _with_terms(self, terms: Table) -> "Quadratics":
        """The new terms may have a column for each row, where the breaks had one for all."""
        return Quadratics(self.breaks + np.zeros(terms.shape[2]), terms)

    def _on(self, breaks: Table) -> Table:
        """The terms on the pieces of a finer division."""
        if not len(self.breaks):
            return self.terms + np.zeros((len(breaks) + 1, breaks.shape[1]))
        piece = _count_below(self.breaks, _inside(breaks, 0.5))
        return self.terms[:, piece, np.arange(self.terms.shape[2])]

    def _roots(self) -> Table:
        """Where the function changes its sign within a piece. Other entries are infinite."""
        level, slope, square = self.terms
        discriminant = _sum(slope**2, -4 * square * level)
        with np.errstate(divide="ignore", invalid="ignore"):
            half = -(slope + np.copysign(np.sqrt(discriminant), slope)) / 2
            roots = np.array([half / square, level / half])
        low, high = _ends(self.breaks)
        is_root = (discriminant > 0) & (roots > low) & (roots < high)
        return np.where(is_root, roots + 0.0, np.inf).reshape(-1, roots.shape[2])

    def _merged(self) -> "Quadratics":
        """Without the breaks between pieces that have the same derivative."""
        is_break = _sum(self.terms[1:, 1:], -self.terms[1:, :-1]).any(axis=0)
        if is_break.all():
            return self
        breaks = _union(np.where(is_break, self.breaks, np.inf))
        return Quadratics(breaks, self._on(breaks))


def _sum(a: Table, b: Table) -> Table:
    """Terms that cancel up to rounding give exactly zero, so that a flat piece stays flat."""
    total = a + b
    return np.where(np.abs(total) <= _ROUNDING * np.abs(a), 0.0, total)


def _union(*tables: Table) -> Table:
    """The breaks of all the tables. Those that differ by rounding count once."""
    rows = max(table.shape[1] for table in tables)
    breaks = np.sort(np.concatenate([table + np.zeros(rows) for table in tables]), axis=0)
    with np.errstate(invalid="ignore"):
        breaks[1:][np.diff(breaks, axis=0) <= _ROUNDING * np.abs(breaks[:-1])] = np.inf
    breaks.sort(axis=0)
    return breaks[np.isfinite(breaks).any(axis=1)]


def _count_below(breaks: Table, points: Table) -> Indices:
    """For each point, how many breaks of its column are below it."""
    both = np.concatenate([points, np.broadcast_to(breaks, (len(breaks), points.shape[1]))])
    order = np.argsort(both, axis=0, kind="stable")
    counts = np.empty_like(order)
    np.put_along_axis(counts, order, np.cumsum(order >= len(points), axis=0), axis=0)
    return counts[: len(points)]


def _ends(breaks: Table) -> tuple[Table, Table]:
    far = np.full((1, breaks.shape[1]), np.inf)
    return np.concatenate([-far, breaks]), np.concatenate([breaks, far])


def _inside(breaks: Table, share: float) -> Table:
    """A point of each piece. The pieces that only pad a row share that of its last one."""
    low, high = _ends(breaks)
    reach = 1 + 2 * np.abs(np.where(np.isfinite(breaks), breaks, 0.0)).max(axis=0, initial=0.0)
    low = np.where(np.isinf(low), np.sign(low) * reach, low)
    return low + share * (np.minimum(high, reach) - low)
