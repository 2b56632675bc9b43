"""Any sum of penalties, in the few forms that solvers tell apart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Vector, power_of_two, scale_rows
from lossreg.cvx import Expression, cp, opaque
from lossreg.data.linear_map import LinearMap
from lossreg.model.composite import Composite
from lossreg.model.formula.atoms import ABSOLUTE, SQUARE
from lossreg.model.losses import evaluate, require_convex
from lossreg.model.mapped import Mapped, Piecewise, ShiftedNorm
from lossreg.model.norms import Norm
from lossreg.model.separable import Separable


@dataclass(frozen=True, eq=False)
class UserFunction:
    """A user's penalty ``factor * formula(coef)``, of which nothing else is known."""

    term: object
    formula: Callable[[Expression], Expression]
    factor: float = 1.0

    def times(self, factor: float) -> "UserFunction":
        return replace(self, factor=factor * self.factor)

    def value(self, coef: Vector) -> float:
        return float(evaluate(self.expr(cp.Constant(coef)), self.term))

    def expr(self, coef: Expression) -> Expression:
        return self.factor * require_convex(self.formula(opaque(coef)), (), self.term)


@dataclass(frozen=True, eq=False)
class Regularizer:
    """A separable function of ``theta``, plus norms of it, plus functions of its linear maps.

    The facts of the ``composites`` are known. Those that a user has ``written`` have only a value.
    """

    separable: Separable
    norms: tuple[Norm, ...] = ()
    composites: tuple[Composite[Mapped], ...] = ()
    written: tuple[Composite[UserFunction], ...] = ()

    @classmethod
    def zero(cls, size: int) -> "Regularizer":
        return cls(Separable(np.zeros(size), np.zeros(size)))

    @classmethod
    def mapped(cls, function: Mapped, matrix: Matrix) -> "Regularizer":
        """``function(matrix @ theta)``."""
        part = Composite(function, LinearMap(sp.csr_array(matrix)))
        return replace(cls.zero(matrix.shape[1]), composites=(part,))

    def __add__(self, other: "Regularizer") -> "Regularizer":
        return Regularizer(
            self.separable + other.separable,
            self.norms + other.norms,
            self.composites + other.composites,
            self.written + other.written,
        )

    def times(self, factor: float) -> "Regularizer":
        def scaled(parts: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(Composite(each.function.times(factor), each.map) for each in parts)

        separable = self.separable.times(factor)
        norms = tuple(norm.times(factor) for norm in self.norms)
        if factor > 0:
            return Regularizer(separable, norms, scaled(self.composites), scaled(self.written))
        return Regularizer(separable, norms)

    def in_units(self, units: Vector) -> "Regularizer":
        """The same function of ``theta``, where ``coef = units * theta``."""
        return Regularizer(
            self.separable.in_units(units),
            tuple(norm.in_units(units) for norm in self.norms),
            tuple(_with_unit_rows(each.in_units(units)) for each in self.composites),
            tuple(user.in_units(units) for user in self.written),
        )

    def of(self, matrix: Matrix) -> "Regularizer":
        """The function of ``matrix @ theta``. A row with one entry stays separable."""
        matrix = sp.csr_array(matrix)
        matrix.eliminate_zeros()

        def composed(parts: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(Composite(x.function, LinearMap(x.matrix @ matrix)) for x in parts)

        counts = np.diff(matrix.indptr)
        l1, l2 = self.separable.l1, self.separable.l2
        single = abs(matrix[counts == 1])
        separable = Separable(l1[counts == 1] @ single, l2[counts == 1] @ single**2)
        total = Regularizer(separable, (), composed(self.composites), composed(self.written))
        for node, weight in [(ABSOLUTE, l1), (SQUARE, l2)]:
            rows = np.flatnonzero((counts > 1) & (weight > 0))
            if len(rows):
                total += self.mapped(Piecewise.of(node, weight[rows]), matrix[rows])
        for norm in self.norms:
            rows = np.flatnonzero(norm.covered & (counts > 0))
            if len(rows):
                total += _norm_of(norm.take(rows), matrix[rows])
        return total

    def rounding(self, theta: Vector, share: float) -> float:
        """What the terms g(A theta) owe to products that cancel to this share of their terms."""
        total = 0.0
        for term in self.composites:
            z = term.map @ theta
            is_zero = np.abs(z) <= share * (abs(term.matrix) @ np.abs(theta))
            owed = term.function.value(z) - term.function.value(np.where(is_zero, 0.0, z))
            if 0 < owed < np.inf:
                total += owed
        return total

    def take(self, index: Indices) -> "Regularizer":
        """The known parts as a function of some entries, with the others at zero."""
        norms = tuple(norm.take(index) for norm in self.norms)
        composites = tuple(each.take(index) for each in self.composites)
        return Regularizer(self.separable.take(index), norms, composites)

    @cached_property
    def is_nothing(self) -> bool:
        return not (self.norms or self.is_mapped or np.count_nonzero(self.separable.covered))

    @property
    def is_mapped(self) -> bool:
        return bool(self.composites or self.written)

    @property
    def is_separable(self) -> bool:
        return not (self.is_mapped or any(norm.covered.any() for norm in self.norms))

    @property
    def covered(self) -> Mask:
        """The coefficients that the separable part or a norm penalizes."""
        return reduce(np.logical_or, [norm.covered for norm in self.norms], self.separable.covered)

    @property
    def involved(self) -> Mask:
        """The coefficients that any part depends on."""
        maps = (abs(each.matrix).sum(axis=0) > 0 for each in (*self.composites, *self.written))
        return reduce(np.logical_or, maps, self.covered)

    @property
    def floor(self) -> float:
        """A number that the known parts are never below."""
        return sum(each.function.floor for each in self.composites)

    def value(self, coef: Vector) -> float:
        total = self.separable.value(coef)
        for norm in self.norms:
            total += norm.value(coef)
        for each in (*self.composites, *self.written):
            total += each.function.value(each.matrix @ coef)
        return total

    def expr(self, coef: Expression) -> Expression:
        terms = (*self.composites, *self.written)
        mapped = [each.function.expr(opaque(each.matrix @ coef)) for each in terms]
        return cp.sum(
            [self.separable.expr(coef), *(norm.expr(coef) for norm in self.norms), *mapped]
        )

    def face(self, theta: Vector, reach: float) -> tuple[Matrix, Vector]:
        """E and c of the equations ``E @ theta = c`` of the norms' and the composites' kinks."""
        rows = [sp.csr_array((0, len(theta))), *(norm.face(theta, reach) for norm in self.norms)]
        levels = [np.zeros(each.shape[0]) for each in rows]
        for each in self.composites:
            equations, level = each.function.face(each.matrix @ theta, reach)
            rows.append(equations @ each.matrix)
            levels.append(level)
        return sp.vstack(rows, format="csr"), np.concatenate(levels)


def _norm_of(norm: Norm, matrix: Matrix) -> Regularizer:
    """A norm of distinct coefficients needs no map. No row of the matrix is zero."""
    count, size = matrix.shape
    if not matrix.nnz == len(np.unique(matrix.indices)) == count:
        return Regularizer.mapped(ShiftedNorm(norm, np.zeros(count)), matrix)
    source = np.full(size, count)
    source[matrix.indices] = np.arange(count)
    spread = norm.in_units(np.append(np.abs(matrix.data), 0.0)).take(source)
    return replace(Regularizer.zero(size), norms=(spread,))


def _with_unit_rows(term: Composite[Mapped]) -> Composite[Mapped]:
    """The same term, with the largest entry of each row near 1."""
    size = power_of_two(abs(term.matrix).max(axis=1).toarray().ravel())
    matrix = sp.csr_array(scale_rows(1 / size, term.matrix))
    return Composite(term.function.in_units(size), LinearMap(matrix))


class PenaltyAt:
    """``fixed + lam * varying``. It remembers the last sum, which a solver asks for many times."""

    def __init__(self, fixed: Regularizer, varying: Regularizer) -> None:
        self.fixed = fixed
        self.varying = varying
        self._last = (np.nan, fixed)  # One tuple, so that threads never see half of a change.

    def __call__(self, lam: float) -> Regularizer:
        last_lam, penalty = self._last
        if last_lam != lam:
            penalty = self.varying.times(lam)
            if not self.fixed.is_nothing:
                penalty = self.fixed + penalty
            self._last = (lam, penalty)
        return penalty
