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
from lossreg.model.pieces import Pieces

Item = TypeVar("Item")


class Tail(NamedTuple):
    """As t grows, the function approaches ``slope * t + level``. Either may be infinite."""

    slope: Any
    level: Any


class Node(ABC):
    """A piecewise linear-quadratic node has ``quadratics``, and a smooth one has ``tail``."""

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

    def quadratics(self) -> Quadratics:
        raise NotImplementedError

    def derivatives(self, z: Vector) -> tuple[Any, Any, Any]:
        """The value, and the first and second derivatives."""
        raise NotImplementedError

    def tail(self, sign: float) -> Tail:
        """At ``z = sign * t``."""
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
        return all(arg.is_smooth for arg in self.args)

    @property
    def numbers(self) -> tuple[Any, ...]:
        return ()

    @cached_property
    def pieces(self) -> Pieces:
        return self.quadratics().pieces()

    def moved(self, shift: Any) -> "Node":
        """The function ``z -> self(z + shift)``."""
        return self.of([arg.moved(shift) for arg in self.args])

    def take(self, rows: slice | Indices) -> "Node":
        return self.of([arg.take(rows) for arg in self.args])

    def without_idle_atoms(self, counts: Any = True) -> "Node":
        """In rows where an atom has no weight, it is held at ``z = 0``, and limits no domain."""
        return self.of([arg.without_idle_atoms(counts) for arg in self.args])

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

    def derivatives(self, z: Vector) -> tuple[Any, Any, Any]:
        value = self.slope * z + self.level
        first = self.slope
        second = 0.0
        for weight, arg in zip(self.weights, self.args, strict=True):
            own_value, own_first, own_second = arg.derivatives(z)
            value = value + weight * own_value
            first = first + weight * own_first
            second = second + weight * own_second
        return value, first, second

    def tail(self, sign: float) -> Tail:
        slope = sign * self.slope
        level = self.level
        for weight, arg in zip(self.weights, self.args, strict=True):
            own = arg.tail(sign)
            slope = slope + weight * np.where(weight == 0, 0.0, own.slope)
            level = level + weight * np.where(weight == 0, 0.0, own.level)
        return Tail(slope, level)

    @property
    def degree(self) -> float:
        return max((arg.degree for arg in self.args), default=1)

    @property
    def numbers(self) -> tuple[Any, ...]:
        return self.slope, self.level, *self.weights

    def moved(self, shift: Any) -> "Sum":
        args = tuple(arg.moved(shift) for arg in self.args)
        return replace(self, level=self.level + self.slope * shift, args=args)

    def without_idle_atoms(self, counts: Any = True) -> "Sum":
        pairs = zip(self.weights, self.args, strict=True)
        args = tuple(arg.without_idle_atoms(counts & (weight != 0)) for weight, arg in pairs)
        return replace(self, slope=self.slope * counts, args=args)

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


def is_same(a: Node, b: Node, scale: Node, rtol: float) -> bool:
    """Whether two trees have the same atoms, and numbers that agree in every row.

    The numbers may differ by ``rtol`` of themselves, and of those of ``scale``, which is like them.
    """
    if [(type(x), len(x.args)) for x in a.walk()] != [(type(x), len(x.args)) for x in b.walk()]:
        return False
    numbers = (
        [number for each in tree.walk() for number in each.numbers] for tree in (a, b, scale)
    )
    return all(
        np.all(np.abs(ours - theirs) <= rtol * (np.abs(ours) + np.abs(size)))
        for ours, theirs, size in zip(*numbers, strict=True)
    )
