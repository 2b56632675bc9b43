"""Any sum of penalties, in the few forms that solvers tell apart."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from lossreg.arrays import Indices, Mask, Vector
from lossreg.cvx import Expression, cp, opaque
from lossreg.model.composite import Composite
from lossreg.model.losses import evaluate, require_convex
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
    """A separable function of ``theta``, plus norms of it, plus functions of its linear maps."""

    separable: Separable
    norms: tuple[Norm, ...] = ()
    composites: tuple[Composite[UserFunction], ...] = ()

    @classmethod
    def zero(cls, size: int) -> "Regularizer":
        return cls(Separable(*[np.zeros(size)] * 2))

    def __add__(self, other: "Regularizer") -> "Regularizer":
        separable = self.separable + other.separable
        return Regularizer(separable, self.norms + other.norms, self.composites + other.composites)

    def times(self, factor: float) -> "Regularizer":
        return Regularizer(
            self.separable.times(factor),
            tuple(norm.times(factor) for norm in self.norms),
            tuple(
                replace(each, function=each.function.times(factor))
                for each in self.composites
                if factor > 0
            ),
        )

    def in_units(self, units: Vector) -> "Regularizer":
        """The same function of ``theta``, where ``coef = units * theta``."""
        return Regularizer(
            self.separable.in_units(units),
            tuple(norm.in_units(units) for norm in self.norms),
            tuple(user.in_units(units) for user in self.composites),
        )

    def take(self, index: Indices) -> "Regularizer":
        """The built-in parts as a function of some entries, with the others at zero."""
        norms = tuple(norm.take(index) for norm in self.norms)
        return Regularizer(self.separable.take(index), norms)

    @cached_property
    def is_nothing(self) -> bool:
        return not (self.norms or self.composites or np.count_nonzero(self.separable.covered))

    @property
    def is_separable(self) -> bool:
        return not (self.composites or any(norm.covered.any() for norm in self.norms))

    @property
    def covered(self) -> Mask:
        """The coefficients that a built-in part penalizes."""
        return reduce(np.logical_or, [norm.covered for norm in self.norms], self.separable.covered)

    def value(self, coef: Vector) -> float:
        total = self.separable.value(coef)
        for norm in self.norms:
            total += norm.value(coef)
        for each in self.composites:
            total += each.function.value(each.map @ coef)
        return total

    def expr(self, coef: Expression) -> Expression:
        mapped = [each.function.expr(each.matrix @ coef) for each in self.composites]
        return cp.sum(
            [self.separable.expr(coef), *(norm.expr(coef) for norm in self.norms), *mapped]
        )


class PenaltyAt:
    """``fixed + lam * varying``. It remembers the last sum, which a solver asks for many times."""

    def __init__(self, fixed: Regularizer, varying: Regularizer) -> None:
        self.fixed, self.varying, self.last = fixed, varying, (np.nan, fixed)

    def __call__(self, lam: float) -> Regularizer:
        last = self.last
        if last[0] != lam:
            varying = self.varying.times(lam)
            last = self.last = lam, varying if self.fixed.is_nothing else self.fixed + varying
        return last[1]
