"""The interior-point steps of group norms ``weight * |z|``, whose slopes v lie within balls.

The slack ``(weight, -v)`` and the excess ``(t, z)`` each lie in a second-order cone, and their
Jordan product is zero at the solution. Steps are taken in Nesterov and Todd's scaling W. Then z
must move by ``S @ d`` to change v by d, where S is the part of W² that acts on the tails.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Vector
from lossreg.solvers.interior.cones import Cones

_TELLING_FALL = 1e3  # Of the complementarity.


class BallMove(NamedTuple):
    slacks: Cones
    excesses: Cones


def same_group(group: Indices) -> Matrix:
    """A square matrix with ones for the pairs of entries that share a group."""
    count = len(group)
    shape = count, group.max(initial=0) + 1
    members = sp.csr_array((np.ones(count), group, np.arange(count + 1)), shape)
    return members @ members.T


class Balls:
    """Consecutive ``sizes`` of the rows form the groups."""

    def __init__(self, weights: Vector, sizes: Indices) -> None:
        self.group = np.repeat(np.arange(len(sizes)), sizes)
        self.slacks = Cones(weights, np.zeros(len(self.group)), self.group)
        self.excesses = self.slacks
        self._history: tuple[tuple[float, Vector], ...] = ()
        self._pairs = same_group(self.group).tocoo().coords

    def __len__(self) -> int:
        return len(self.slacks.head)

    @property
    def slopes(self) -> Vector:
        return -self.slacks.tail

    @property
    def complementarity(self) -> float:
        return float(self.slacks.dots(self.excesses).sum())

    def start_at(self, z: Vector, product: float) -> None:
        """With slopes of zero, and at least this product of each slack and its excess."""
        lengths = np.sqrt(self.slacks.totals(z**2))
        self.excesses = Cones(2 * lengths + product / self.slacks.head, z, self.group)

    def linearize(self) -> tuple[Matrix, Vector]:
        """The symmetric root R and the rows' softness, for which ``S = softness * R^-2``."""
        of_slacks, of_excesses = self.slacks.norms(), self.excesses.norms()
        slacks, excesses = self.slacks.scaled(1 / of_slacks), self.excesses.scaled(1 / of_excesses)
        between = excesses.plus(1.0, slacks.reflected())
        self._unit = between.scaled(1 / np.sqrt(2 + 2 * slacks.dots(excesses)))
        self._ratios = np.sqrt(of_excesses / of_slacks)
        stretch = np.sqrt(1 + 2 * self._unit.lengths() ** 2)
        shares = (2 / (stretch * (1 + stretch)))[self.group]
        i, j = self._pairs
        entries = (i == j) - shares[i] * self._unit.tail[i] * self._unit.tail[j]
        root = sp.csr_array((entries, (i, j)), (len(self.group),) * 2)
        return root, self._ratios[self.group] ** 2

    def aims(self, target: float, predictor: BallMove | None) -> Cones:
        """The excesses that would have the target products with the present slacks."""
        products = Cones(np.full(len(self), target), np.zeros(len(self.group)), self.group)
        if predictor is not None:
            excesses = predictor.excesses.boosted(self._unit.reflected()).scaled(1 / self._ratios)
            products = products.plus(-1.0, excesses.times(self._scaled(predictor.slacks)))
        return self._scaled(products.over(self._scaled(self.slacks)))

    def move(self, aims: Cones, slopes: Vector) -> BallMove:
        slacks = Cones(np.zeros(len(self)), -slopes, self.group)
        response = self._scaled(self._scaled(slacks))
        return BallMove(slacks, aims.plus(-1.0, self.excesses).plus(-1.0, response))

    def fastest_exit(self, move: BallMove) -> float:
        return max(self.slacks.fastest_exit(move.slacks), self.excesses.fastest_exit(move.excesses))

    def reached(self, move: BallMove, length: float) -> float:
        """The complementarity after a step."""
        slacks = self.slacks.plus(length, move.slacks)
        return float(slacks.dots(self.excesses.plus(length, move.excesses)).sum())

    def advance(self, move: BallMove, length: float) -> None:
        room = self.slacks.head - self.slacks.lengths()
        self._history = (*self._history, (self.complementarity, self.excesses.head / room))
        self.slacks = self.slacks.plus(length, move.slacks)
        self.excesses = self.excesses.plus(length, move.excesses)

    def are_zero(self) -> Mask:
        """For each row: whether its group's excess has fallen faster than its room in the ball.

        One step is too short to tell, since the iterate also moves along the ball.
        """
        gap = self.complementarity
        earlier = [ratios for then, ratios in self._history if then > _TELLING_FALL * gap]
        room = self.slacks.head - self.slacks.lengths()
        return (self.excesses.head < room * (earlier[-1] if earlier else 0.0))[self.group]

    def add_to_slopes(self, change: Vector) -> None:
        self.slacks = self.slacks._replace(tail=self.slacks.tail - change)

    def _scaled(self, vector: Cones) -> Cones:
        """``W @ vector``"""
        return vector.boosted(self._unit).scaled(self._ratios)
