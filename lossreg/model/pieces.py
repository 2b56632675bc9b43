"""Convex functions of one variable that are made of linear and quadratic pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from lossreg.arrays import EPS, Indices, Table, Vector
from lossreg.model.envelope import MoreauEnvelope

ON_KINK = 1e-10  # A fitted value, which is of order 1, is on a kink if it is this close.
_NO_SMOOTHING = 1e-100
SMOOTH_JOIN = 64 * EPS  # A smaller jump in the derivative, relative to its terms, is rounding.


@dataclass(frozen=True, eq=False)
class Pieces:
    """One function per element, given by its derivative.

    Between ``breaks[k - 1]`` and ``breaks[k]`` the derivative at ``z`` is ``curvatures[k] * z +
    slopes[k]``. Each entry is a number, or a vector over the elements. An infinite slope marks a
    piece outside the function's domain.
    """

    breaks: Sequence[Any]
    slopes: Sequence[Any]
    curvatures: Sequence[Any]

    def times(self, weight: Any) -> "Pieces":
        slopes = [weight * slope for slope in self.slopes]
        return Pieces(self.breaks, slopes, [weight * value for value in self.curvatures])

    def take(self, rows: Any) -> "Pieces":
        """Those of some of the elements."""
        parts = self.breaks, self.slopes, self.curvatures
        return Pieces(*([x[rows] if np.size(x) > 1 else x for x in part] for part in parts))

    def table(self, count: int) -> Table:
        """For each of so many functions, and each piece: its end, its slope and its curvature."""
        table = np.full((count, len(self.slopes), 3), np.inf)
        for field, values in enumerate([self.breaks, self.slopes, self.curvatures]):
            for k, value in enumerate(values):
                table[:, k, field] = value
        return table

    def in_unit(self, unit: Any) -> "Pieces":
        """The functions of ``unit * z``."""
        breaks = [point / unit for point in self.breaks]
        slopes = [unit * x for x in self.slopes]
        return Pieces(breaks, slopes, [unit**2 * curvature for curvature in self.curvatures])

    def slope_range(self) -> tuple[Vector, Vector]:
        """The least and greatest derivative, which bound the domain of the conjugate."""
        low = np.where(np.greater(self.curvatures[0], 0), -np.inf, self.slopes[0])
        high = np.where(np.greater(self.curvatures[-1], 0), np.inf, self.slopes[-1])
        return low, high

    def minimizers(self) -> tuple[Vector, Vector]:
        """The ends of the interval on which each function is least."""
        ends = [-np.inf, *self.breaks, np.inf]
        low = []
        high = []
        for (start, end), slope, curvature in zip(
            pairwise(ends), self.slopes, self.curvatures, strict=True
        ):
            with np.errstate(divide="ignore", invalid="ignore"):
                root = -np.divide(slope, np.abs(curvature))  # NaN on a flat piece.
            low.append(np.where(root > start, np.minimum(root, end), -np.inf))
            high.append(np.where(root < end, np.maximum(root, start), np.inf))
        return reduce(np.maximum, low), reduce(np.minimum, high)

    def piece_at(self, z: Vector) -> Indices:
        """The piece that each ``z`` is on; at a break, the lower."""
        return sum((z > point for point in self.breaks), np.zeros(len(z), np.intp))

    def derivative(self, z: Vector) -> Vector:
        """A subgradient at ``z``."""
        return self.envelope(z, np.zeros_like(z), _NO_SMOOTHING).slope

    def subdifferential(self, z: Vector, reach: float) -> tuple[Vector, Vector]:
        """The derivatives at ``z`` of the pieces just beyond ``reach`` on each side."""
        (low, low_curvature), (high, high_curvature) = (
            self.derivatives(z + k * reach) for k in (-1, 1)
        )
        low = low + reach * low_curvature
        high = high - reach * high_curvature
        return low, np.where(self.piece_at(z - reach) == self.piece_at(z + reach), low, high)

    @cached_property
    def has_kink(self) -> bool:
        """Whether the derivative jumps at some break, by more than rounding."""
        return any(map(np.any, self.kinks))

    @cached_property
    def kinks(self) -> list[Any]:
        """For each break, the elements whose derivative jumps there."""
        sizes = (np.abs(below) + np.abs(above) for below, above in pairwise(self.slopes))
        return [
            right - left > SMOOTH_JOIN * (size + np.abs(left))
            for (left, right), size in zip(self.jumps, sizes, strict=True)
        ]

    def shifted(self, shift: Vector) -> "Pieces":
        """The functions of ``z - shift``. A smooth join stays smooth, whatever is rounded."""
        breaks = [point + shift for point in self.breaks]
        zeros = np.zeros(len(shift))
        slopes = [s - c * shift for s, c in zip(self.slopes, self.curvatures, strict=True)]
        for k, point in enumerate(breaks):
            is_joined = np.isfinite(point) & ~self.kinks[k]
            below = self.curvatures[k]
            above = self.curvatures[k + 1]
            change = (above - below) * np.where(is_joined, point, 0.0)
            follows = is_joined & np.greater(above, 0)
            slopes[k + 1] = np.where(follows, slopes[k] - change, slopes[k + 1])
            if k == 0:
                slopes[0] = np.where(is_joined & ~follows, slopes[1] + change, slopes[0])
        return Pieces(breaks, slopes, [curvature + zeros for curvature in self.curvatures])

    def derivatives(self, z: Vector) -> tuple[Vector, Vector]:
        """The first and second derivatives. At a break, they are those of the piece below."""
        slope = self.slopes[0]
        curvature = self.curvatures[0] + np.zeros(len(z))
        for k, point in enumerate(self.breaks, 1):
            is_above = z > point
            slope = np.where(is_above, self.slopes[k], slope)
            if self.is_curved:
                curvature = np.where(is_above, self.curvatures[k], curvature)
        return slope + (curvature * z if self.is_curved else curvature), curvature

    @cached_property
    def is_curved(self) -> bool:
        return any(map(np.count_nonzero, self.curvatures))

    def envelope(self, z: Vector, u: Vector, step: Any) -> MoreauEnvelope:
        """The proximal point is where the subdifferential meets a line through ``(z, u)``."""
        slope, curvature = self._on_piece(0, z, u, step)
        pinned_at = np.full(z.shape, np.nan)
        for k, (left, right) in enumerate(self.jumps):
            if_pinned = u + (z - self.breaks[k]) / step
            reached = if_pinned > left
            passed = if_pinned >= right
            next_slope, next_curvature = self._on_piece(k + 1, z, u, step)
            slope = np.where(passed, next_slope, np.where(reached, if_pinned, slope))
            curvature = np.where(passed, next_curvature, np.where(reached, 1 / step, curvature))
            pinned_at = np.where(passed, np.nan, np.where(reached, self.breaks[k], pinned_at))
        return MoreauEnvelope(slope, np.broadcast_to(curvature, z.shape), pinned_at)

    def stationary_points(self, u: Vector) -> list[Vector]:
        """A few points, among which ``u * z - h(z)`` is greatest."""
        curved = [
            np.divide(u - slope, curvature, out=np.zeros(len(u)), where=np.greater(curvature, 0))
            for slope, curvature in zip(self.slopes, self.curvatures, strict=True)
            if np.any(curvature)
        ]
        corners = [np.where(np.isfinite(point), point, np.zeros(len(u))) for point in self.breaks]
        return [*curved, *corners] or [np.zeros(len(u))]

    def _on_piece(self, k: int, z: Vector, u: Vector, step: Any) -> tuple[Vector, Any]:
        curvature = self.curvatures[k]
        damping = 1 + curvature * step
        return (curvature * (z + step * u) + self.slopes[k]) / damping, curvature / damping

    @cached_property
    def jumps(self) -> list[tuple[Any, Any]]:
        """The derivative just below and just above each break."""
        points = [np.where(np.isfinite(point), point, 0.0) for point in self.breaks]
        return [
            (
                self.curvatures[k] * point + self.slopes[k],
                self.curvatures[k + 1] * point + self.slopes[k + 1],
            )
            for k, point in enumerate(points)
        ]


def box_indicator(lower: Vector, upper: Vector) -> Pieces:
    """Zero between ``lower`` and ``upper``, and infinite outside."""
    return Pieces([lower, upper], [-np.inf, 0.0, np.inf], [0.0, 0.0, 0.0])
