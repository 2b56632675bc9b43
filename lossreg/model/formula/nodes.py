"""A formula in one variable z, as a tree. Each number in it is a scalar, or has one entry per row.

Outside a function's domain, its values are NaN.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.cvx import Expression, cp
from lossreg.model.formula.quadratics import Quadratics
from lossreg.model.formula.univariate import Operation, Univariate
from lossreg.model.pieces import Pieces

Item = TypeVar("Item")


class Tail(NamedTuple):
    """As t grows, the function approaches ``slope * t + level``. Either may be infinite."""

    slope: Any
    level: Any
    is_reached: Any = False  # Whether the function is that line from some point on.

    @classmethod
    def where(cls, condition: Any, if_true: "Tail", if_false: "Tail") -> "Tail":
        return cls(*(np.where(condition, *pair) for pair in zip(if_true, if_false, strict=True)))

    def times(self, factor: Any) -> "Tail":
        """A factor of zero leaves nothing, even of an infinite tail."""
        scaled = Tail(factor * self.slope, factor * self.level, self.is_reached)
        return Tail.where(factor == 0, Tail(0.0, 0.0, True), scaled)

    def maximum(self, other: "Tail") -> "Tail":
        # A convex function stays above a line that it only approaches.
        is_higher = np.where(self.level == other.level, other.is_reached, self.level > other.level)
        is_above = np.where(self.slope == other.slope, is_higher, self.slope > other.slope)
        return Tail.where(is_above, self, other)


class Instruction(NamedTuple):
    """One step of a formula in postfix order, with up to two numbers."""

    operation: Operation
    first: Any = 0.0
    second: Any = 0.0


class Node(ABC):
    """One of ``degree`` up to 2 has ``quadratics``. Any other is known through ``compiled``."""

    args: tuple["Node", ...]

    @abstractmethod
    def value(self, z: Vector) -> Any: ...

    @abstractmethod
    def magnitude(self, z: Vector, size: Any) -> Any:
        """The size of the terms in its value, where z is made of terms of this ``size``.

        The rounding error of the value is a small multiple of EPS times that.
        """

    @abstractmethod
    def expr(self, z: Expression) -> Expression: ...

    @abstractmethod
    def in_unit(self, unit: Any) -> tuple["Node", Any]:
        """A node and a factor, whose product at z is this node at ``unit * z``."""

    @abstractmethod
    def instructions(self) -> Iterator[Instruction]: ...

    @abstractmethod
    def tail(self, sign: float) -> Tail:
        """At ``z = sign * t``."""

    def quadratics(self) -> Quadratics:
        raise NotImplementedError

    @property
    @abstractmethod
    def degree(self) -> float:
        """Of its pieces as polynomials; infinite if they are none."""

    @property
    def levels(self) -> int:
        return 1 + max((arg.levels for arg in self.args), default=0)

    @property
    def is_smooth(self) -> bool:
        """Whether it is known to have a bounded curvature wherever a minimizer can be."""
        return all(arg.is_smooth for arg in self.args)

    @property
    def limits_domain(self) -> bool:
        """Whether this atom itself takes no negative argument."""
        return False

    @property
    def is_nonzero_constant(self) -> bool:
        return False

    @property
    def rows(self) -> int:
        """It is 1 if all rows share its numbers."""
        return max(np.size(number) for each in self.walk() for number in each.numbers)

    @property
    def numbers(self) -> tuple[Any, ...]:
        return ()

    @cached_property
    def pieces(self) -> Pieces:
        return self.quadratics().pieces()

    @cached_property
    def tails(self) -> tuple[Tail, Tail]:
        """Where z falls for ever, and where it rises."""
        with np.errstate(all="ignore"):
            return self.tail(-1.0), self.tail(1.0)

    @cached_property
    def compiled(self) -> Univariate:
        instructions = list(self.instructions())
        numbers = np.empty((self.rows, len(instructions), 2))
        for k, (_, first, second) in enumerate(instructions):
            numbers[:, k, 0] = first
            numbers[:, k, 1] = second
        return Univariate(np.array([each.operation for each in instructions], np.intc), numbers)

    def moved(self, shift: Any) -> "Node":
        """The function ``z -> self(z + shift)``."""
        return self.of([arg.moved(shift) for arg in self.args])

    def stretched(self, factor: Any) -> "Node":
        """The function ``z -> self(factor * z)``."""
        return self.of([arg.stretched(factor) for arg in self.args])

    def take(self, rows: slice | Indices) -> "Node":
        return self.of([arg.take(rows) for arg in self.args])

    def as_sum(self) -> "Sum":
        return combination([self], [1.0])

    def is_in_domain(self, z: Vector) -> Any:
        """Whether each atom is defined there, though its value may overflow."""
        limiting = (each for each in self.walk() if each.limits_domain)
        with np.errstate(all="ignore"):
            inner = [arg.value(z) >= 0 for each in limiting for arg in each.args]
        return reduce(np.logical_and, inner, np.ones(len(z), bool))

    def of(self: Any, args: Sequence["Node"]) -> "Node":
        """The same atom, of other arguments."""
        return replace(self, args=tuple(args))

    def walk(self) -> Iterator["Node"]:
        yield self
        for arg in self.args:
            yield from arg.walk()


@dataclass(frozen=True, eq=False)
class Sum(Node):
    """``slope * z + level + sum(weights * args)``. No argument is a ``Sum`` itself."""

    slope: Any = 0.0
    level: Any = 0.0
    weights: tuple[Any, ...] = ()
    args: tuple[Node, ...] = ()

    def value(self, z: Vector) -> Any:
        total = self.slope * z + self.level
        for weight, arg in zip(self.weights, self.args, strict=True):
            total = total + weight * arg.value(z)
        return total

    def magnitude(self, z: Vector, size: Any) -> Any:
        total = np.abs(self.slope) * size + np.abs(self.level)
        for weight, arg in zip(self.weights, self.args, strict=True):
            total = total + np.abs(weight) * arg.magnitude(z, size)
        return total

    def expr(self, z: Expression) -> Expression:
        """Terms that are zero are left out, so that CVXPY still knows the sign of the others."""
        terms = [
            cp.multiply(w, arg.expr(z)) for w, arg in zip(self.weights, self.args, strict=True)
        ]
        if np.any(self.slope):
            terms.append(cp.multiply(self.slope, z))
        return in_pairs(add, [cp.Constant(self.level + np.zeros(z.shape)), *terms])

    def in_unit(self, unit: Any) -> tuple["Sum", Any]:
        scaled = [arg.in_unit(unit) for arg in self.args]
        factor = reduce(np.maximum, [factor for _, factor in scaled] or [unit])
        weights = tuple(w * own / factor for w, (_, own) in zip(self.weights, scaled, strict=True))
        args = tuple(node for node, _ in scaled)
        return Sum(self.slope * (unit / factor), self.level / factor, weights, args), factor

    def quadratics(self) -> Quadratics:
        if not self.args:
            return Quadratics.affine(self.slope, self.level)
        terms = [arg.quadratics().times(w) for w, arg in zip(self.weights, self.args, strict=True)]
        return in_pairs(add, terms).plus(self.slope, self.level)

    def instructions(self) -> Iterator[Instruction]:
        yield Instruction(Operation.AFFINE, self.slope, self.level)
        for weight, arg in zip(self.weights, self.args, strict=True):
            yield from arg.instructions()
            yield Instruction(Operation.ADD, weight)

    def tail(self, sign: float) -> Tail:
        slope = sign * self.slope
        level = self.level
        is_reached = True
        for weight, arg in zip(self.weights, self.args, strict=True):
            own = arg.tail(sign).times(weight)
            slope = slope + own.slope
            level = level + own.level
            is_reached = is_reached & own.is_reached
        return Tail(slope, level, is_reached)

    @property
    def is_smooth(self) -> bool:
        """An atom without weight keeps its domain, whose edge is then like a kink."""
        pairs = zip(self.weights, self.args, strict=True)
        idle = (arg for weight, arg in pairs if not np.all(weight))
        has_edge = any(each.limits_domain for arg in idle for each in arg.walk())
        return super().is_smooth and not has_edge

    @property
    def is_nonzero_constant(self) -> bool:
        return not self.args and not np.any(self.slope) and bool(np.all(self.level))

    @property
    def degree(self) -> float:
        return max((arg.degree for arg in self.args), default=1)

    @property
    def numbers(self) -> tuple[Any, ...]:
        return self.slope, self.level, *self.weights

    def moved(self, shift: Any) -> "Sum":
        args = tuple(arg.moved(shift) for arg in self.args)
        return replace(self, level=self.level + self.slope * shift, args=args)

    def stretched(self, factor: Any) -> "Sum":
        args = tuple(arg.stretched(factor) for arg in self.args)
        return replace(self, slope=self.slope * factor, args=args)

    def take(self, rows: slice | Indices) -> "Sum":
        slope, level, *weights = (x[rows] if np.size(x) > 1 else x for x in self.numbers)
        return Sum(slope, level, tuple(weights), tuple(arg.take(rows) for arg in self.args))


def combination(nodes: Sequence[Node], factors: Sequence[Any]) -> Sum:
    """The sum of ``factors * nodes``."""
    sums = [node if isinstance(node, Sum) else Sum(weights=(1.0,), args=(node,)) for node in nodes]
    pairs = list(zip(factors, sums, strict=True))
    return Sum(
        sum(factor * each.slope for factor, each in pairs),
        sum(factor * each.level for factor, each in pairs),
        tuple(factor * weight for factor, each in pairs for weight in each.weights),
        tuple(arg for each in sums for arg in each.args),
    )


def in_pairs(join: Callable[[Item, Item], Item], items: Sequence[Item]) -> Item:
    """Join the items two halves at a time. One by one, the work would grow with their square."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    return join(in_pairs(join, items[:middle]), in_pairs(join, items[middle:]))


def values(node: Node, z: Vector) -> Vector:
    """Infinite outside the domain."""
    with np.errstate(all="ignore"):
        return np.fmin(node.value(z), np.inf)


def have_same_atoms(a: Node, b: Node) -> bool:
    return [(type(x), len(x.args)) for x in a.walk()] == [(type(x), len(x.args)) for x in b.walk()]


def have_same_numbers(a: Node, b: Node, scale: Node, rtol: float) -> bool:
    """For three trees of the same atoms: whether the numbers of two agree in every row.

    They may differ by ``rtol`` of themselves, and of those of ``scale``.
    """
    numbers = ([x for each in tree.walk() for x in each.numbers] for tree in (a, b, scale))
    return all(
        np.all(np.abs(ours - theirs) <= rtol * (np.abs(ours) + np.abs(size)))
        for ours, theirs, size in zip(*numbers, strict=True)
    )
