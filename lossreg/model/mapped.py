"""The functions g of which a penalty g(A theta) is made: piecewise quadratic, or a norm."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeGuard, final

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Matrix, Table, Vector
from lossreg.cvx import Expression
from lossreg.model.bound_loss import RowSum
from lossreg.model.envelope import MoreauEnvelope
from lossreg.model.formula.functions import PiecewiseFormula
from lossreg.model.formula.general import GeneralSum
from lossreg.model.formula.nodes import Node, combination
from lossreg.model.norms import Norm
from lossreg.model.pieces import ON_KINK, Pieces


@final
@dataclass(frozen=True, eq=False)
class Piecewise(RowSum):
    """A weighted sum of piecewise linear-quadratic functions, one of each entry."""

    term: PiecewiseFormula
    metric = 1.0

    @classmethod
    def of(cls, node: Node, weight: Vector) -> "Piecewise":
        zeros = np.zeros(len(weight))
        term = PiecewiseFormula(combination([node], [1.0]), at_zero=node.pieces)
        return cls(replace(term, floor=float(term.lowest(zeros)[0].min())), zeros, weight)

    def times(self, factor: float) -> "Piecewise":
        return replace(self, weight=factor * self.weight)

    def in_units(self, units: Vector) -> "Piecewise":
        term, factor = self.term.in_unit(units)
        assert isinstance(term, PiecewiseFormula)
        return replace(self, term=term, weight=factor * self.weight)

    @cached_property
    def pieces(self) -> Pieces:
        own = self.term.at_zero
        return replace(own, breaks=[point + self.y for point in own.breaks]).times(self.weight)

    def gauge(self, u: Vector) -> float:
        """Zero, since ``dual_bounds`` is all of the conjugate's domain."""
        return 0.0

    def minimizers(self) -> tuple[Vector, Vector]:
        return self.pieces.minimizers()

    def face(self, z: Vector, reach: float) -> tuple[Matrix, Vector]:
        """E and c, where ``E @ z = c`` holds the entries that are within ``reach`` of a kink."""
        kinks = np.full(len(z), np.nan)
        for point, is_kink in zip(self.pieces.breaks, self.pieces.kinks, strict=True):
            kinks = np.where(is_kink & (np.abs(z - point) <= reach), point, kinks)
        held = np.flatnonzero(~np.isnan(kinks))
        return sp.eye_array(len(z), format="csr")[held], kinks[held]

    def curvature(self, z: Vector) -> Matrix:
        return sp.diags_array(self.derivatives(z)[1])


@final
@dataclass(frozen=True, eq=False)
class ShiftedNorm:
    """``norm(z + shift)``, with the same members as ``Piecewise``. Every entry has a weight."""

    norm: Norm
    shift: Vector
    floor = 0.0
    pieces = None

    def times(self, factor: float) -> "ShiftedNorm":
        return replace(self, norm=self.norm.times(factor))

    def in_units(self, units: Vector) -> "ShiftedNorm":
        return ShiftedNorm(self.norm.in_units(units), self.shift / units)

    @property
    def weight(self) -> Vector:
        return self.norm.weights

    @property
    def metric(self) -> Any:
        return self.norm.metric

    @property
    def dual_bounds(self) -> tuple[Vector, Vector]:
        return -2 * self.weight, 2 * self.weight  # ``gauge`` gives the conjugate's true domain.

    def value(self, z: Vector) -> float:
        return self.norm.value(z + self.shift)

    def expr(self, z: Expression) -> Expression:
        return self.norm.expr(z + self.shift)

    def gauge(self, u: Vector) -> float:
        return self.norm.gauge(u)

    def conjugate(self, u: Vector, near: Vector) -> float:
        """Where ``gauge(u)`` is at most 1."""
        return -float(u @ self.shift)

    def subdifferential(self, z: Vector, reach: Any) -> tuple[Vector, Vector]:
        z = z + self.shift
        return self.norm.subdifferential(np.where(np.abs(z) <= reach, 0.0, z))

    def envelope(self, z: Vector, u: Vector, step: Any) -> MoreauEnvelope:
        return self.norm.envelope(z + self.shift, u, step)

    def minimizers(self) -> tuple[Vector, Vector]:
        return -self.shift, -self.shift

    def face(self, z: Vector, reach: float) -> tuple[Matrix, Vector]:
        rows = self.norm.face(z + self.shift, reach)
        return rows, -(rows @ self.shift)

    def curvature(self, z: Vector) -> Table:
        z = z + self.shift
        return self.norm.hessian(np.where(np.abs(z) <= ON_KINK, 0.0, z)) + np.zeros((len(z),) * 2)


Mapped = Piecewise | GeneralSum | ShiftedNorm


def is_norm(function: object, *kinds: type[Norm]) -> TypeGuard[ShiftedNorm]:
    """Whether it is a norm of one of these kinds."""
    return isinstance(function, ShiftedNorm) and isinstance(function.norm, kinds)


def is_smooth(function: Mapped) -> bool:
    """Whether it is curved and has no kink, as an L2 term is."""
    if isinstance(function, ShiftedNorm):
        return False
    has_kink = function.has_kink if isinstance(function, GeneralSum) else function.pieces.has_kink
    return function.is_curved and not has_kink
