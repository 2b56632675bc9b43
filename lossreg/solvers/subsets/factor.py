"""Least squares on a set of columns that grows and shrinks, by updating an orthogonal basis."""

from copy import copy
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lstsq

from lossreg.arrays import Indices, Mask, Matrix, Table, Vector, dense, reduce_tall
from lossreg.model.problem import Problem

DEPENDENT = 1e-11  # What is left of a column is rounding error if it is this share of its length.
_RANK_TOLERANCE = DEPENDENT / 10  # The same for LAPACK, which compares singular values.
_CANCELLED = 1e-7  # A square that was reduced to this share of itself has lost too many digits.


def numerical_rank(matrix: Table) -> int:
    return int(np.linalg.matrix_rank(matrix, rtol=_RANK_TOLERANCE)) if matrix.size else 0


@dataclass(frozen=True, eq=False)
class Squares:
    """The loss ``|target - root * (X @ theta)|**2``."""

    X: Matrix
    root: Vector
    target: Vector
    lengths: Vector  # Of the columns of ``root * X``.

    @classmethod
    def of(cls, problem: Problem) -> "Squares":
        assert problem.loss.least_squares is not None
        weight, target = problem.loss.least_squares
        root = np.sqrt(weight / 2)
        lengths = problem.design.rms * np.linalg.norm(root)
        return cls(problem.design.matrix, root, root * target, lengths)

    def reduced(self) -> "Squares":
        """The same loss with a dense X, of at most one row more than it has columns."""
        table = reduce_tall(self.X, self.root, self.target)
        return Squares(table[:, :-1], np.ones(len(table)), table[:, -1], self.lengths)

    def solve(self, used: Mask) -> Vector:
        """The minimizer on some columns and the intercept, for a dense X of unit ``root``."""
        used = self._whole(used)
        theta = np.zeros(len(used))
        if used.any():
            X = self.X[:, used] / self.lengths[used]
            found = lstsq(
                X, self.target, _RANK_TOLERANCE, check_finite=False, lapack_driver="gelsy"
            )
            theta[used] = found[0] / self.lengths[used]
        return theta

    def rank(self, used: Mask) -> int:
        return numerical_rank(self.X[:, self._whole(used)])

    def _whole(self, used: Mask) -> Mask:
        return np.append(used, np.ones(len(self.lengths) - len(used), bool)) & (self.lengths > 0)

    def column(self, j: int) -> Vector:
        return self.root * dense(self.X[:, [j]])[:, 0]


class Factor:
    """A QR factorization of a subset. It is immutable: ``plus`` and ``minus`` return another.

    The rows of ``basis`` are orthonormal and span the ``pivots``. The other ``members`` depend on
    those. The pivots' coefficients are ``dual @ along``.
    """

    def __init__(self, squares: Squares) -> None:
        self.squares = squares
        self.residual = squares.target
        self.members: list[int] = []
        self.pivots: list[int] = []
        self.basis: Table = np.empty((0, len(squares.target)))
        self.dual: Table = np.empty((0, 0))
        self.along: Vector = np.empty(0)
        # What is left of every column, as of the changes in ``_pending``, which cost a pass each.
        self._products = (squares.root * squares.target) @ squares.X
        self._left = squares.lengths**2
        self._pending: list[tuple[float, Vector, float]] = []

    @property
    def value(self) -> float:
        return float(self.residual @ self.residual)

    def theta(self) -> Vector:
        theta = np.zeros(len(self.squares.lengths))
        theta[self.pivots] = self.dual @ self.along
        return theta

    def plus(self, columns: Indices) -> "Factor":
        new = copy(self)
        added = [j for j in columns.tolist() if self.squares.lengths[j] > 0]
        new.members = self.members + added
        for j in added:
            new._append(j)
        return new

    def minus(self, columns: Indices) -> "Factor":
        new = copy(self)
        gone = set(columns.tolist())
        new.members = [j for j in self.members if j not in gone]
        for j in sorted(gone.intersection(self.pivots)):
            new._remove(new.pivots.index(j))
        for j in sorted(set(new.members) - set(new.pivots)):
            new._append(j)
        return new

    def additions(self) -> Vector:
        """The value with each column added, or NaN where only ``plus`` can tell."""
        for sign, direction, along in self._pending:
            products = (self.squares.root * direction) @ self.squares.X
            self._products = self._products - sign * along * products
            self._left = self._left - sign * products**2
        self._pending = []
        trusted = self._left > _CANCELLED * self.squares.lengths**2
        return self.value - self._products**2 / np.where(trusted, self._left, np.nan)

    def removals(self, features: list[Indices]) -> Vector:
        """The value with each feature taken out."""
        place = {j: k for k, j in enumerate(self.pivots)}
        rows = [[place[j] for j in feature.tolist() if j in place] for feature in features]
        if len(self.pivots) < len(self.members) and all(rows):
            return np.array([self.minus(feature).value for feature in features])
        alone = (self.dual @ self.along) ** 2 / np.square(self.dual).sum(axis=1)
        costs = np.empty(len(rows))
        for k, own in enumerate(rows):
            if len(own) > 1:
                directions = np.linalg.qr(self.dual[own].T)[0]
                costs[k] = np.square(self.along @ directions).sum()
            else:
                costs[k] = alone[own].sum()
        return self.value + costs

    def _append(self, j: int) -> None:
        rest = self.squares.column(j)
        inside = np.zeros(len(self.basis))
        for _ in range(2):  # One pass of Gram-Schmidt does not leave it orthogonal.
            part = self.basis @ rest
            inside += part
            rest = rest - part @ self.basis
        length = float(np.linalg.norm(rest))
        if length <= DEPENDENT * self.squares.lengths[j]:
            return
        direction = rest / length
        along = float(direction @ self.residual)
        dual = np.zeros((len(self.pivots) + 1,) * 2)
        dual[:-1, :-1] = self.dual
        dual[:, -1] = np.append(-self.dual @ inside, 1) / length
        self.dual = dual
        self.pivots = [*self.pivots, j]
        self.basis = np.vstack([self.basis, direction])
        self.along = np.append(self.along, along)
        self.residual = self.residual - along * direction
        self._pending = [*self._pending, (1.0, direction, along)]

    def _remove(self, k: int) -> None:
        """A reflection makes the last direction the one that pivot ``k`` alone brings."""
        mirror = self.dual[k] / np.linalg.norm(self.dual[k])
        mirror[-1] += np.copysign(1.0, mirror[-1])
        mirror /= np.sqrt(abs(mirror[-1]))
        basis = self.basis - np.outer(mirror, mirror @ self.basis)
        along = self.along - mirror * (mirror @ self.along)
        dual = np.delete(self.dual, k, axis=0)
        self.dual = dual[:, :-1] - np.outer(dual @ mirror, mirror[:-1])
        self.pivots = self.pivots[:k] + self.pivots[k + 1 :]
        self.basis = basis[:-1]
        self.along = along[:-1]
        self.residual = self.residual + along[-1] * basis[-1]
        self._pending = [*self._pending, (-1.0, basis[-1].copy(), float(along[-1]))]
