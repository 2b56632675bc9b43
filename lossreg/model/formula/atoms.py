"""The atoms that a formula may have. Each is the CVXPY atom of the same name."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any, final

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.cvx import Expression, cp
from lossreg.model.formula.nodes import Node, Sum, Tail, combination, in_pairs
from lossreg.model.formula.quadratics import Quadratics


@final
@dataclass(frozen=True, eq=False)
class Abs(Node):
    args: tuple[Node]
    is_smooth = False

    def value(self, z: Vector) -> Any:
        return np.abs(self.args[0].value(z))

    def magnitude(self, z: Vector, size: Any) -> Any:
        return self.args[0].magnitude(z, size)

    def expr(self, z: Expression) -> Expression:
        return cp.abs(self.args[0].expr(z))

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        arg, factor = self.args[0].in_unit(unit)
        return Abs((arg,)), factor

    def quadratics(self) -> Quadratics:
        arg = self.args[0].quadratics()
        return arg.where_positive(arg, arg.times(-1.0))

    @property
    def degree(self) -> float:
        return self.args[0].degree


@final
@dataclass(frozen=True, eq=False)
class Extremum(Node):
    """The maximum of its arguments, or with ``sign=-1`` their minimum."""

    args: tuple[Node, ...]
    sign: float = 1.0
    is_smooth = False

    @classmethod
    def flattened(cls, args: tuple[Node, ...], sign: float) -> "Extremum":
        """A maximum of maxima is one maximum."""
        flat: list[Node] = []
        for arg in args:
            flat += arg.args if isinstance(arg, Extremum) and arg.sign == sign else [arg]
        return cls(tuple(flat), sign)

    def value(self, z: Vector) -> Any:
        choose = np.maximum if self.sign > 0 else np.minimum
        return reduce(choose, [arg.value(z) for arg in self.args])

    def magnitude(self, z: Vector, size: Any) -> Any:
        return reduce(np.maximum, [arg.magnitude(z, size) for arg in self.args])

    def expr(self, z: Expression) -> Expression:
        choose = cp.maximum if self.sign > 0 else cp.minimum
        return choose(*(arg.expr(z) for arg in self.args))

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        scaled = [arg.in_unit(unit) for arg in self.args]
        factor = reduce(np.maximum, [factor for _, factor in scaled])
        return self.of([combination([arg], [own / factor]) for arg, own in scaled]), factor

    def quadratics(self) -> Quadratics:
        signed = [arg.quadratics().times(self.sign) for arg in self.args]
        return in_pairs(Quadratics.maximum, signed).times(self.sign)

    @property
    def degree(self) -> float:
        return max(arg.degree for arg in self.args)

    @property
    def numbers(self) -> tuple[Any, ...]:
        return (self.sign,)


@final
@dataclass(frozen=True, eq=False)
class Huber(Node):
    args: tuple[Node]
    width: Any
    is_smooth = False

    def value(self, z: Vector) -> Any:
        size = np.abs(self.args[0].value(z))
        inner = np.minimum(size, self.width)
        return inner * (2 * size - inner)

    def magnitude(self, z: Vector, size: Any) -> Any:
        inner = self.args[0].magnitude(z, size)
        slope = 2 * np.minimum(np.abs(self.args[0].value(z)) + EPS * inner, self.width)
        return slope * inner

    def expr(self, z: Expression) -> Expression:
        """CVXPY takes one width for all rows."""
        width = np.max(self.width)
        ratio = self.width / width if width else 1.0
        return cp.multiply(ratio**2, cp.huber(cp.multiply(1 / ratio, self.args[0].expr(z)), width))

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        arg, factor = self.args[0].in_unit(unit)
        return Huber((arg,), self.width / factor), factor**2

    def quadratics(self) -> Quadratics:
        size = Abs(self.args).quadratics()
        width = self.width
        linear = size.times(2 * width).plus(0.0, -(width**2))
        return size.plus(0.0, -width).where_positive(linear, size.square())

    @property
    def degree(self) -> float:
        return 2 * self.args[0].degree

    @property
    def numbers(self) -> tuple[Any, ...]:
        return (self.width,)


@dataclass(frozen=True, eq=False)
class Smooth(Node):
    """A function h of its one argument, with two derivatives inside its domain."""

    args: tuple[Node]

    @abstractmethod
    def at(self, x: Any) -> Any: ...

    @abstractmethod
    def slopes_at(self, x: Any, value: Any) -> tuple[Any, Any]:
        """The first and second derivatives of h."""

    @abstractmethod
    def tails(self, inner: Tail) -> tuple[Tail, Tail]:
        """The tail where the argument falls for ever, and where it rises for ever."""

    def value(self, z: Vector) -> Any:
        return self.at(self.args[0].value(z))

    def magnitude(self, z: Vector, size: Any) -> Any:
        x = self.args[0].value(z)
        inner = self.args[0].magnitude(z, size)
        value = self.at(x)
        slope, curvature = self.slopes_at(x, value)
        return np.abs(value) + (np.abs(slope) + EPS * np.abs(curvature) * inner) * inner

    def derivatives(self, z: Vector) -> tuple[Any, Any, Any]:
        x, first, second = self.args[0].derivatives(z)
        value = self.at(x)
        slope, curvature = self.slopes_at(x, value)
        return value, slope * first, curvature * first**2 + slope * second

    def tail(self, sign: float) -> Tail:
        inner = self.args[0].tail(sign)
        cases = [inner.slope < 0, inner.slope > 0]
        at_limit = Tail(0.0, self.at(inner.level))
        parts = zip(*self.tails(inner), at_limit, strict=True)
        return Tail(*(np.select(cases, [falls, rises], stays) for falls, rises, stays in parts))

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        arg, factor = self.args[0].in_unit(unit)
        return self.of([combination([arg], [factor])]), 1.0

    @property
    def degree(self) -> float:
        return np.inf


@final
class Exp(Smooth):
    def at(self, x: Any) -> Any:
        return np.exp(x)

    def slopes_at(self, x: Any, value: Any) -> tuple[Any, Any]:
        return value, value

    def tails(self, inner: Tail) -> tuple[Tail, Tail]:
        return Tail(0.0, 0.0), Tail(np.inf, 0.0)

    def expr(self, z: Expression) -> Expression:
        return cp.exp(self.args[0].expr(z))


@final
class Logistic(Smooth):
    def at(self, x: Any) -> Any:
        return np.log1p(np.exp(-np.abs(x))) + np.maximum(x, 0.0)

    def slopes_at(self, x: Any, value: Any) -> tuple[Any, Any]:
        slope = -np.expm1(-value)
        return slope, slope * np.exp(-value)

    def tails(self, inner: Tail) -> tuple[Tail, Tail]:
        return Tail(0.0, 0.0), inner

    def expr(self, z: Expression) -> Expression:
        return cp.logistic(self.args[0].expr(z))


@final
class Log(Smooth):
    def at(self, x: Any) -> Any:
        return np.log(x)

    def slopes_at(self, x: Any, value: Any) -> tuple[Any, Any]:
        return 1 / x, -1 / x**2

    def tails(self, inner: Tail) -> tuple[Tail, Tail]:
        return Tail(-np.inf, 0.0), Tail(0.0, np.inf)

    def expr(self, z: Expression) -> Expression:
        return cp.log(self.args[0].expr(z))


@final
@dataclass(frozen=True, eq=False)
class Power(Smooth):
    """An exponent below 1 needs a positive argument. A square also keeps pieces."""

    exponent: float

    def at(self, x: Any) -> Any:
        return (x if self.exponent > 1 else np.where(x >= 0, x, np.nan)) ** self.exponent

    def slopes_at(self, x: Any, value: Any) -> tuple[Any, Any]:
        power = self.exponent
        return power * x ** (power - 1), power * (power - 1) * x ** (power - 2)

    def tails(self, inner: Tail) -> tuple[Tail, Tail]:
        if self.exponent > 1:
            return Tail(np.inf, 0.0), Tail(np.inf, 0.0)
        if self.exponent > 0:
            return Tail(-np.inf, 0.0), Tail(0.0, np.inf)
        return Tail(np.inf, 0.0), Tail(0.0, 0.0)

    def expr(self, z: Expression) -> Expression:
        return cp.power(self.args[0].expr(z), self.exponent)

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        arg, factor = self.args[0].in_unit(unit)
        return self.of([arg]), factor**self.exponent

    def quadratics(self) -> Quadratics:
        return self.args[0].quadratics().square()

    @property
    def degree(self) -> float:
        return 2 * self.args[0].degree if self.exponent == 2 else np.inf

    @property
    def numbers(self) -> tuple[Any, ...]:
        return (self.exponent,)


IDENTITY = Sum(slope=1.0)
ABSOLUTE = Abs((IDENTITY,))
SQUARE = Power((IDENTITY,), 2.0)
