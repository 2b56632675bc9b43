"""Vectors in a product of second-order cones ``head >= |tail|``, and their Jordan algebra."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector


class Cones(NamedTuple):
    """Entry i of ``tail`` belongs to the cone ``group[i]``, which has one entry of ``head``."""

    head: Vector
    tail: Vector
    group: Indices

    def totals(self, values: Vector) -> Vector:
        return np.asarray(np.bincount(self.group, values, len(self.head)), np.float64)

    def lengths(self) -> Vector:
        return np.sqrt(self.totals(self.tail**2))

    def norms(self) -> Vector:
        """``sqrt(head**2 - |tail|**2)``, which is zero on a cone's boundary."""
        lengths = self.lengths()
        return np.sqrt((self.head - lengths) * (self.head + lengths))

    def dots(self, other: "Cones") -> Vector:
        return self.head * other.head + self.totals(self.tail * other.tail)

    def plus(self, factor: float, other: "Cones") -> "Cones":
        return Cones(self.head + factor * other.head, self.tail + factor * other.tail, self.group)

    def scaled(self, factors: Vector) -> "Cones":
        return Cones(factors * self.head, factors[self.group] * self.tail, self.group)

    def reflected(self) -> "Cones":
        return Cones(self.head, -self.tail, self.group)

    def times(self, other: "Cones") -> "Cones":
        """The Jordan product."""
        tail = self.head[self.group] * other.tail + other.head[self.group] * self.tail
        return Cones(self.dots(other), tail, self.group)

    def over(self, other: "Cones") -> "Cones":
        """The vector whose Jordan product with ``other`` is this one."""
        head = self.dots(other.reflected()) / other.norms() ** 2
        tail = (self.tail - head[self.group] * other.tail) / other.head[self.group]
        return Cones(head, tail, self.group)

    def boosted(self, unit: "Cones") -> "Cones":
        """By the hyperbolic rotation that takes each cone's axis to ``unit``, whose norms are 1."""
        head = self.dots(unit)
        shares = (self.head + head) / (1 + unit.head)
        return Cones(head, self.tail + shares[self.group] * unit.tail, self.group)

    def fastest_exit(self, move: "Cones") -> float:
        """1 over the length of a move at which this vector first leaves a cone, or else 0."""
        inverse = 1 / self.norms()
        from_axis = move.scaled(inverse).boosted(self.scaled(inverse).reflected())
        return float(np.max(from_axis.lengths() - from_axis.head, initial=0.0))
