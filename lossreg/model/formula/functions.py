"""The facts of a row's term ``node(f - y)``, where it is piecewise quadratic or smooth."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import numpy as np

from lossreg.arrays import EPS, Indices, Table, Vector
from lossreg.cvx import Expression
from lossreg.model.formula.atoms import Exp
from lossreg.model.formula.conjugate import tails
from lossreg.model.formula.curved_atoms import Logistic
from lossreg.model.formula.nodes import Node, Sum, combination, values
from lossreg.model.losses import KnownLoss, PiecewiseLoss, SigmoidLoss, SmoothLoss
from lossreg.model.pieces import Pieces
from lossreg.model.sigmoid import Sigmoid

STEEP = 1e30  # The slope that stands for a step out of the domain, which a line search undoes.


@dataclass(frozen=True, eq=False)
class Formula(KnownLoss):
    node: Sum
    floor: float = 0.0
    inside: Any = 0.0  # A point of each row's domain.

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return values(self.node, f - y)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return self.node.expr(f - y)

    def in_unit(self, unit: Any) -> tuple["Formula", Any]:
        node, factor = self.node.in_unit(unit)
        floor = float(np.min(self.floor / factor))
        return replace(self, node=node, floor=floor, inside=self.inside / unit), factor

    def take(self, rows: slice | Indices) -> "Formula":
        inside = self.inside[rows] if np.size(self.inside) > 1 else self.inside
        return replace(self, node=self.node.take(rows), inside=inside)

    def measured_from(self, point: Vector, infimum: Vector) -> "Formula":
        """The function of ``z - point``, less the infimum of each row that has one."""
        is_bounded = np.isfinite(infimum)
        level = Sum(level=np.where(is_bounded, infimum, 0.0))
        node = combination([self.node.moved(point), level], [1.0, -1.0])
        return replace(self, node=node, floor=0.0 if is_bounded.all() else -np.inf, inside=0.0)

    def value_rounding(self, y: Vector, f: Vector) -> Any:
        node = self.node
        return 8 * EPS * (np.abs(node.level) + np.abs(node.slope * (f - y)))

    @abstractmethod
    def lowest(self, start: Vector) -> tuple[Vector, Vector]:
        """The infimum of the node in each row, and a point where it is attained, if it is."""


@final
@dataclass(frozen=True, eq=False)
class PiecewiseFormula(Formula, PiecewiseLoss):
    at_zero: Pieces = field(kw_only=True)  # Those of the node, which are the loss's where y is 0.

    def pieces(self, y: Vector) -> Pieces:
        return self.at_zero.shifted(y)

    def derivative(self, y: Vector, f: Vector) -> Vector:
        return self.at_zero.derivative(f - y)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return self.at_zero.slope_range()

    def take(self, rows: slice | Indices) -> Formula:
        return replace(self, node=self.node.take(rows), at_zero=self.at_zero.take(rows))

    def in_unit(self, unit: Any) -> tuple[Formula, Any]:
        scaled, factor = super().in_unit(unit)
        assert isinstance(scaled, PiecewiseFormula)
        return replace(scaled, at_zero=self.at_zero.in_unit(unit).times(1 / factor)), factor

    def measured_from(self, point: Vector, infimum: Vector) -> Formula:
        moved = super().measured_from(point, infimum)
        assert isinstance(moved, PiecewiseFormula)
        return replace(moved, at_zero=self.pieces(-point)) if point.any() else moved

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        z = self._where_slope_is(u)
        return u * (y + z) - values(self.node, z)

    def lowest(self, start: Vector) -> tuple[Vector, Vector]:
        low, high = self.at_zero.slope_range()
        point = self._where_slope_is(np.zeros(len(start)))
        return np.where((low <= 0) & (high >= 0), values(self.node, point), -np.inf), point

    def _where_slope_is(self, u: Vector) -> Vector:
        """The point nearest to zero where ``u``, or the slope nearest to it, is a subgradient."""
        u = np.clip(u, *self.at_zero.slope_range())
        tilted = replace(self.at_zero, slopes=[slope - u for slope in self.at_zero.slopes])
        return np.clip(0.0, *tilted.minimizers())


class CurvedFormula(Formula):
    """It has no pieces, so its conjugate is searched for, between the limits of its tails."""

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        return self.conjugate_near(y, u, y + self.inside)

    def conjugate_near(self, y: Vector, u: Vector, near: Vector) -> Vector:
        return u * y + self._conjugate(u, near - y, self.inside)[0]

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        low, high = self.tails(len(y))[0]
        return low, high

    def recession(self, y: Vector) -> Vector:
        """The side on which a row's slope approaches zero and never reaches it."""
        low, high = self.slope_range(y)
        left, right = self.node.tails
        falls_left = (low == 0) & np.logical_not(left.is_reached)
        falls_right = (high == 0) & np.logical_not(right.is_reached)
        return falls_right.astype(float) - falls_left

    def usual_fit(self, y: Vector, weight: Vector) -> Any:
        """Each row is least at its target, and may overflow at those of other rows."""
        return y

    def lowest(self, start: Vector) -> tuple[Vector, Vector]:
        bound, point = self._conjugate(np.zeros(len(start)), start, start)
        return -bound, point

    def tails(self, n: int) -> tuple[Table, Table]:
        return tails(self.node, n)

    def _conjugate(self, u: Vector, start: Vector, inside: Any) -> Table:
        return self.node.compiled.conjugate(u, start, inside, *self.tails(len(u)))


class SmoothFormula(CurvedFormula, SmoothLoss):
    def derivatives(self, y: Vector, f: Vector) -> tuple[Vector, Vector]:
        _, first, second = self.node.compiled.slopes(f - y, self.inside)
        is_inside = (np.abs(first) < STEEP) & (second < np.inf)
        return np.clip(first, -STEEP, STEEP), np.where(is_inside, second, 0.0)


@final
class SigmoidFormula(SmoothFormula, SigmoidLoss):
    """An affine function, plus a multiple of ``exp`` or ``logistic`` of another."""

    def sigmoid(self, y: Vector) -> Sigmoid:
        zeros = np.zeros(len(y))
        rate = self._inner.slope + zeros
        shift = self._inner.level - rate * y
        height = self.node.weights[0] * rate
        saturation = 1.0 if isinstance(self.node.args[0], Logistic) else 0.0
        return Sigmoid(rate, shift, height, self.node.slope + zeros, saturation)

    @cached_property
    def _inner(self) -> Sum:
        return self.node.args[0].args[0].as_sum()


def formula_of(node: Node) -> Formula:
    """The node must be piecewise linear-quadratic, or smooth."""
    whole = node.as_sum()
    if whole.degree <= 2:
        return PiecewiseFormula(whole, at_zero=node.pieces)
    atom = whole.args[0]
    is_sigmoid = len(whole.args) == 1 and isinstance(atom, Exp | Logistic) and not atom.args[0].args
    return (SigmoidFormula if is_sigmoid else SmoothFormula)(whole)
