"""Points of a path, stored on the columns that are ever nonzero."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector

_ROWS_AT_ONCE = 64


class Stretch(NamedTuple):
    """Consecutive vertices: one row of ``values`` for each, on the entries ``support``."""

    lambdas: Vector
    support: Indices
    values: Table

    @classmethod
    def of_point(cls, lam: float, theta: Vector) -> "Stretch":
        return cls(np.array([lam]), np.flatnonzero(theta), theta[None, theta != 0])

    @classmethod
    def of_table(cls, lambdas: Vector, thetas: Table) -> "Stretch":
        support = np.flatnonzero(thetas.any(axis=0))
        return cls(lambdas, support, thetas[:, support])

    def table(self, size: int) -> Table:
        """One whole ``theta`` in each row."""
        thetas = np.zeros((len(self.lambdas), size))
        thetas[:, self.support] = self.values
        return thetas


@dataclass(frozen=True, eq=False)
class Vertices:
    """Values of ``theta`` at non-increasing ``lambdas``. Entries outside ``support`` are zero."""

    lambdas: Vector
    support: Indices
    values: Table
    size: int

    @classmethod
    def join(cls, stretches: list[Stretch], size: int) -> "Vertices":
        return cls(*joined(stretches, size), size)

    @classmethod
    def of_points(cls, points: Sequence[tuple[float, Vector]]) -> "Vertices":
        return cls.join([Stretch.of_point(*point) for point in points], len(points[0][1]))

    @property
    def stretch(self) -> Stretch:
        return Stretch(self.lambdas, self.support, self.values)

    def take(self, rows: Indices | slice) -> "Vertices":
        return Vertices(self.lambdas[rows], self.support, self.values[rows], self.size)

    def theta(self, row: int) -> Vector:
        theta = np.zeros(self.size)
        theta[self.support] = self.values[row]
        return theta

    def blend(self, start: Indices, end: Indices, share: Vector, lambdas: Vector) -> "Vertices":
        """Interpolate between vertices. An entry that is equal at both stays exactly so."""
        values = self.values[start]
        values += share[:, None] * (self.values[end] - values)
        return Vertices(lambdas, self.support, values, self.size)

    def then(self, other: "Vertices") -> "Vertices":
        """These points followed by others with the same support."""
        lambdas = np.append(self.lambdas, other.lambdas)
        values = np.vstack([self.values, other.values])
        return Vertices(lambdas, self.support, values, self.size)


def joined(stretches: list[Stretch], size: int) -> Stretch:
    """Join the stretches, emptying the list as the table grows so that no point is held twice."""
    used = [stretch.values.any(axis=0) for stretch in stretches]
    anywhere = np.zeros(size, bool)
    for k, kept in enumerate(used):
        anywhere[stretches[k].support[kept]] = True
    support = anywhere.nonzero()[0]
    lambdas = np.concatenate([each.lambdas for each in stretches])
    values = np.zeros((0, len(support)))
    stretches.reverse()
    for kept in used:
        stretch = stretches.pop()
        start = len(values)
        values.resize((start + len(stretch.lambdas), len(support)), refcheck=False)
        values[start:, support.searchsorted(stretch.support[kept])] = stretch.values[:, kept]
    return Stretch(lambdas, support, values)


def keep_rows(values: Table, rows: Indices) -> None:
    """Shrink a table in place to some ascending rows, so that it is never held twice."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        moved = rows[start : start + _ROWS_AT_ONCE]
        values[start : start + len(moved)] = values[moved]
    values.resize((len(rows), values.shape[1]), refcheck=False)
