"""What an atom of a formula states, and the atoms that built-in terms are made of too."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp
from lossreg.model.formula.nodes import Instruction, Node, Sum, Tail, combination, in_pairs
from lossreg.model.formula.quadratics import Quadratics
from lossreg.model.formula.univariate import Operation

_NUDGE = 1e-9  # An argument is moved by this share of its terms, to see how the value responds.


@dataclass(frozen=True, eq=False)
class Atom(Node):
    args: tuple[Node, ...]
    operation: ClassVar[Operation]
    # Whether scaling all its arguments scales its value alike.
    is_homogeneous: ClassVar[bool] = False

    @abstractmethod
    def at(self, *values: Any) -> Any: ...

    @abstractmethod
    def of_expressions(self, *args: Expression) -> Expression: ...

    @abstractmethod
    def moving_tail(self, *inner: Tail) -> Tail:
        """The tail, in the rows where the tail of some argument has a slope."""

    def value(self, z: Vector) -> Any:
        return self.at(*(arg.value(z) for arg in self.args))

    def magnitude(self, z: Vector, size: Any) -> Any:
        sizes = [arg.magnitude(z, size) for arg in self.args]
        if self.is_homogeneous:
            return reduce(np.maximum, sizes)
        inner = [arg.value(z) for arg in self.args]
        value = self.at(*inner)
        total = np.abs(value)
        for k, own in enumerate(sizes):
            nudged = (inner[k] + _NUDGE * own, inner[k] - _NUDGE * own)
            changes = [np.abs(self.at(*inner[:k], x, *inner[k + 1 :]) - value) for x in nudged]
            total = total + np.fmax(*changes) / _NUDGE
        return total

    def expr(self, z: Expression) -> Expression:
        return self.of_expressions(*(arg.expr(z) for arg in self.args))

    def instructions(self) -> Iterator[Instruction]:
        """An operation on two arguments is repeated for each further one."""
        first, *others = self.args
        yield from first.instructions()
        if not others:
            yield Instruction(self.operation, *self.numbers)
        for arg in others:
            yield from arg.instructions()
            yield Instruction(self.operation)

    def tail(self, sign: float) -> Tail:
        inner = [arg.tail(sign) for arg in self.args]
        is_moving = reduce(np.logical_or, [each.slope != 0 for each in inner])
        is_reached = reduce(np.logical_and, [each.is_reached for each in inner])
        flat = Tail(0.0, self.at(*(each.level for each in inner)), is_reached)
        return Tail.where(is_moving, self.moving_tail(*inner), flat)

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        scaled = [arg.in_unit(unit) for arg in self.args]
        factor = reduce(np.maximum, [own for _, own in scaled]) if self.is_homogeneous else 1.0
        return self.of([combination([arg], [own / factor]) for arg, own in scaled]), factor

    @property
    def degree(self) -> float:
        return np.inf


@final
class Abs(Atom):
    operation = Operation.ABS
    is_homogeneous = True
    is_smooth = False

    def at(self, *values: Any) -> Any:
        return np.abs(*values)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.abs(*args)

    def moving_tail(self, *inner: Tail) -> Tail:
        return inner[0].times(np.sign(inner[0].slope))

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        arg, factor = self.args[0].in_unit(unit)
        return Abs((arg,)), factor

    def quadratics(self) -> Quadratics:
        arg = self.args[0].quadratics()
        return arg.where_positive(arg, arg.times(-1.0))

    @property
    def degree(self) -> float:
        return self.args[0].degree


class Extremum(Atom):
    sign: ClassVar[float]  # 1 for the maximum, and -1 for the minimum.
    is_homogeneous = True
    is_smooth = False

    @classmethod
    def flattened(cls, args: tuple[Node, ...]) -> Node:
        """A maximum of maxima is one maximum."""
        flat: list[Node] = []
        for arg in args:
            flat += arg.args if isinstance(arg, cls) else [arg]
        return cls(tuple(flat)) if flat[1:] else flat[0]

    def at(self, *values: Any) -> Any:
        return reduce(np.maximum if self.sign > 0 else np.minimum, values)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.maximum(*args) if self.sign > 0 else cp.minimum(*args)

    def moving_tail(self, *inner: Tail) -> Tail:
        return reduce(Tail.maximum, [each.times(self.sign) for each in inner]).times(self.sign)

    def quadratics(self) -> Quadratics:
        signed = [arg.quadratics().times(self.sign) for arg in self.args]
        return in_pairs(Quadratics.maximum, signed).times(self.sign)

    @property
    def degree(self) -> float:
        return max(arg.degree for arg in self.args)


@final
class Maximum(Extremum):
    operation = Operation.MAXIMUM
    sign = 1.0


@final
class Minimum(Extremum):
    operation = Operation.MINIMUM
    sign = -1.0


@final
@dataclass(frozen=True, eq=False)
class Huber(Atom):
    width: Any
    operation = Operation.HUBER

    def at(self, *values: Any) -> Any:
        size = np.abs(*values)
        inner = np.minimum(size, self.width)
        return inner * (2 * size - inner)

    def of_expressions(self, *args: Expression) -> Expression:
        """CVXPY takes one width for all rows."""
        width = np.max(self.width)
        ratio = self.width / width if width else 1.0
        return cp.multiply(ratio**2, cp.huber(cp.multiply(1 / ratio, args[0]), width))

    def moving_tail(self, *inner: Tail) -> Tail:
        linear = inner[0].times(2 * self.width * np.sign(inner[0].slope))
        return linear._replace(level=linear.level - self.width**2)

    def in_unit(self, unit: Any) -> tuple[Node, Any]:
        arg, factor = self.args[0].in_unit(unit)
        return Huber((arg,), self.width / factor), factor**2

    def take(self, rows: Any) -> Node:
        width = self.width[rows] if np.size(self.width) > 1 else self.width
        return Huber((self.args[0].take(rows),), width)

    def quadratics(self) -> Quadratics:
        size = Abs(self.args).quadratics()
        linear = size.times(2 * self.width).plus(0.0, -(self.width**2))
        return size.plus(0.0, -self.width).where_positive(linear, size.square())

    @property
    def degree(self) -> float:
        return 2 * self.args[0].degree

    @property
    def numbers(self) -> tuple[Any, ...]:
        return (self.width,)


@final
@dataclass(frozen=True, eq=False)
class Power(Atom):
    """As in CVXPY, only the exponents 2, 4, 8 and so on take a negative argument."""

    exponent: float
    is_nonnegative: bool = False  # Whether its argument is known to be.
    operation = Operation.POWER

    @property
    def takes_negatives(self) -> bool:
        return bool(self.exponent > 1 and np.log2(self.exponent) % 1 == 0)

    @property
    def limits_domain(self) -> bool:
        return not (self.takes_negatives or (self.exponent > 1 and self.is_nonnegative))

    @property
    def is_smooth(self) -> bool:
        """Above 1, the slope stays finite at the edge of the domain, which is then like a kink."""
        (arg,) = self.args
        if self.exponent > 1 and self.limits_domain:
            return False
        if self.exponent >= 2 and isinstance(arg, Abs):
            return arg.args[0].is_smooth
        return arg.is_smooth

    def at(self, *values: Any) -> Any:
        (x,) = values
        return (x if self.takes_negatives else np.where(x >= 0, x, np.nan)) ** self.exponent

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.power(*args, self.exponent)

    def moving_tail(self, *inner: Tail) -> Tail:
        if self.exponent > 1:
            return Tail(np.inf, 0.0)
        if self.exponent > 0:
            return Tail.where(inner[0].slope > 0, Tail(0.0, np.inf), Tail(-np.inf, 0.0))
        return Tail.where(inner[0].slope > 0, Tail(0.0, 0.0), Tail(np.inf, 0.0))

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
        return self.exponent, float(self.takes_negatives)


@final
class Exp(Atom):
    operation = Operation.EXP

    def at(self, *values: Any) -> Any:
        return np.exp(*values)

    def of_expressions(self, *args: Expression) -> Expression:
        return cp.exp(*args)

    def moving_tail(self, *inner: Tail) -> Tail:
        return Tail(np.where(inner[0].slope > 0, np.inf, 0.0), 0.0)


IDENTITY = Sum(slope=1.0)
ABSOLUTE = Abs((IDENTITY,))
SQUARE = Power((IDENTITY,), 2.0)
