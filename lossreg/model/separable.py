"""The part of a penalty that treats each coefficient on its own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Mask, Vector, clip, read_only
from lossreg.cvx import Expression, cp
from lossreg.model.envelope import MoreauEnvelope
from lossreg.model.pieces import Pieces


def padded(values: Vector, length: int) -> Vector:
    """The values, with a zero for the intercept if ``length`` leaves room for one."""
    longer = np.zeros(length, values.dtype)
    longer[: len(values)] = values
    return longer


def _sum(a: Vector, b: Vector) -> Vector:
    """Add two vectors. If one is zero the other is shared, which saves memory on wide data."""
    if not np.count_nonzero(b):
        return a
    if not np.count_nonzero(a):
        return b
    return a + b


@dataclass(frozen=True, eq=False)
class Separable:
    """The sum of ``l1 * |coef| + l2 * coef**2``."""

    l1: Vector
    l2: Vector

    def __add__(self, other: "Separable") -> "Separable":
        return Separable(_sum(self.l1, other.l1), _sum(self.l2, other.l2))

    def times(self, factor: float) -> "Separable":
        return Separable(factor * self.l1, factor * self.l2 if self.is_curved else self.l2)

    def in_units(self, units: Vector) -> "Separable":
        """The same function of ``theta``, where ``coef = units * theta``."""
        size = len(units)
        return Separable(padded(self.l1, size) * units, padded(self.l2, size) * units**2)

    def take(self, index: Indices) -> "Separable":
        return Separable(self.l1[index], self.l2[index])

    @cached_property
    def is_curved(self) -> bool:
        return bool(np.count_nonzero(self.l2))

    @property
    def weights(self) -> Vector:
        return self.l1 + self.l2

    @cached_property
    def covered(self) -> Mask:
        return read_only(self.weights > 0)

    def value(self, coef: Vector) -> float:
        return float(self.l1.dot(np.abs(coef)) + (self.l2.dot(coef**2) if self.is_curved else 0.0))

    def expr(self, coef: Expression) -> Expression:
        total = cp.Constant(0.0)
        used = np.flatnonzero(self.l1)
        if len(used):
            total += self.l1[used] @ cp.abs(coef[used])
        used = np.flatnonzero(self.l2)
        if len(used):
            size = self.l2.max()  # Kept outside the cone, where it would spoil the scaling.
            total += size * cp.sum_squares(cp.multiply(np.sqrt(self.l2[used] / size), coef[used]))
        return total

    def within(self, lower: Vector, upper: Vector) -> "Boxed":
        return Boxed(lower, upper, self)

    def envelope(self, z: Vector, u: Vector, step: float) -> MoreauEnvelope:
        return Pieces([0.0], [-self.l1, self.l1], [2 * self.l2] * 2).envelope(z, u, step)


@dataclass(frozen=True, eq=False)
class Boxed:
    """A separable function within ``lower <= z <= upper``, and infinite outside."""

    lower: Vector
    upper: Vector
    separable: Separable

    @classmethod
    def indicator(cls, lower: Vector, upper: Vector) -> "Boxed":
        return cls(lower, upper, Separable(np.zeros(len(lower)), np.zeros(len(lower))))

    @property
    def weight(self) -> Vector:
        """The total weight of the entries, as a loss has one for its rows."""
        return np.ones(len(self.lower))

    def gauge(self, v: Vector) -> float:
        """Zero, since ``dual_bounds`` is all of the conjugate's domain."""
        return 0.0

    @property
    def dual_bounds(self) -> tuple[Vector, Vector]:
        """The box outside which the conjugate is infinite."""
        l1 = self.separable.l1
        curved = self.separable.l2 > 0
        low = np.where(curved | np.isfinite(self.lower), -np.inf, -l1)
        return low, np.where(curved | np.isfinite(self.upper), np.inf, l1)

    @cached_property
    def pieces(self) -> Pieces:
        """The function as pieces. The middle break is the feasible value nearest to zero."""
        lower, upper = self.lower, self.upper
        l1 = self.separable.l1
        below = np.where(lower < np.minimum(upper, 0), -l1, -np.inf)
        above = np.where(upper > np.maximum(lower, 0), l1, np.inf)
        breaks = [lower, clip(0.0, lower, upper), upper]
        return Pieces(breaks, [-np.inf, below, above, np.inf], [2 * self.separable.l2] * 4)

    def subdifferential(self, z: Vector, reach: Any = 0.0) -> tuple[Vector, Vector]:
        """The least and the greatest subgradient. A bound counts if it is within ``reach``."""
        l1 = self.separable.l1
        ridge = 2 * self.separable.l2 * z
        low = np.where(z <= self.lower + reach, -np.inf, ridge + np.where(z > 0, l1, -l1))
        return low, np.where(z >= self.upper - reach, np.inf, ridge + np.where(z < 0, -l1, l1))

    def conjugate(self, v: Vector, near: Vector) -> float:
        """The greatest ``v @ z`` minus the function, for ``v`` within ``dual_bounds``."""
        lower, upper = self.lower, self.upper
        l1, l2 = self.separable.l1, self.separable.l2
        excess = v - clip(v, -l1, l1)
        if not np.count_nonzero(excess) and not np.count_nonzero(clip(0.0, lower, upper)):
            return 0.0
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            best = clip(np.where(excess == 0, 0.0, excess / (2 * l2)), lower, upper)
            return float((v - l1 * np.sign(best) - l2 * best) @ best)

    def envelope(self, z: Vector, u: Vector, step: Any) -> MoreauEnvelope:
        return self.pieces.envelope(z, u, step)
