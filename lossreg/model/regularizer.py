"""Any sum of penalties, in the few forms that solvers tell apart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from lossreg.arrays import Indices, Mask, Vector
from lossreg.cvx import Expression, cp, opaque
from lossreg.model.losses import evaluate, require_convex
from lossreg.model.norms import Norm
from lossreg.model.separable import Separable


@dataclass(frozen=True, eq=False)
class UserPart:
    """A user's penalty: ``factor * formula(units * coef)``, of which nothing else is known."""

    term: object
    formula: Callable[[Expression], Expression]
    units: Vector
    factor: float = 1.0

    def times(self, factor: float) -> "UserPart":
        return replace(self, factor=factor * self.factor)

    def in_units(self, units: Vector) -> "UserPart":
        return replace(self, units=self.units * units[: len(self.units)])

    def value(self, coef: Vector) -> float:
        return float(evaluate(self.expr(cp.Constant(coef)), self.term))

    def expr(self, coef: Expression) -> Expression:
        argument = opaque(cp.multiply(self.units, coef[: len(self.units)]))
        return self.factor * require_convex(self.formula(argument), (), self.term)


@dataclass(frozen=True, eq=False)
class Regularizer:
    """The sum of one separable part, any norms and any user-written parts."""

    separable: Separable
    norms: tuple[Norm, ...] = ()
    users: tuple[UserPart, ...] = ()

    @classmethod
    def zero(cls, size: int) -> "Regularizer":
        return cls(Separable(*[np.zeros(size)] * 2))

    def __add__(self, other: "Regularizer") -> "Regularizer":
        separable = self.separable + other.separable
        return Regularizer(separable, self.norms + other.norms, self.users + other.users)

    def times(self, factor: float) -> "Regularizer":
        return Regularizer(
            self.separable.times(factor),
            tuple(norm.times(factor) for norm in self.norms),
            tuple(user.times(factor) for user in self.users if factor > 0),
        )

    def in_units(self, units: Vector) -> "Regularizer":
        """The same function of ``theta``, where ``coef = units * theta``."""
        return Regularizer(
            self.separable.in_units(units),
            tuple(norm.in_units(units) for norm in self.norms),
            tuple(user.in_units(units) for user in self.users),
        )

    def take(self, index: Indices) -> "Regularizer":
        """The built-in parts as a function of some entries, with the others at zero."""
        norms = tuple(norm.take(index) for norm in self.norms)
        return Regularizer(self.separable.take(index), norms)

    @cached_property
    def is_nothing(self) -> bool:
        return not (self.norms or self.users or self.separable.covered.any())

    @property
    def is_separable(self) -> bool:
        return not (self.users or any(norm.covered.any() for norm in self.norms))

    @property
    def covered(self) -> Mask:
        """The coefficients that a built-in part penalizes."""
        return reduce(np.logical_or, (norm.covered for norm in self.norms), self.separable.covered)

    def value(self, coef: Vector) -> float:
        return sum(part.value(coef) for part in self._parts)

    def expr(self, coef: Expression) -> Expression:
        return cp.sum([part.expr(coef) for part in self._parts])

    @property
    def _parts(self) -> list[Separable | Norm | UserPart]:
        return [self.separable, *self.norms, *self.users]
