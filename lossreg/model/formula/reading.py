"""From an elementwise CVXPY expression to a tree of atoms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lossreg.cvx import Expression, cp
from lossreg.model.formula.atoms import Abs, Exp, Extremum, Huber, Log, Logistic, Power
from lossreg.model.formula.expressions import (
    TOO_DEEP,
    atom_name,
    is_elementwise_atom,
    linear_factors,
    refusal,
    value_of,
)
from lossreg.model.formula.nodes import Node, Sum, combination

# A tree goes back to CVXPY with up to three levels for each of its own.
_MOST_LEVELS = 64


class Reader:
    """Reads some ``rows`` of expressions of one shape. ``leaf`` may give the node of a part."""

    def __init__(
        self,
        term: object,
        shape: tuple[int, ...],
        leaf: Callable[[Expression], Node | None],
        rows: Any = slice(None),
    ) -> None:
        self.term = term
        self.shape = shape
        self.leaf = leaf
        self.rows = rows

    def read(self, expression: Expression) -> Node:
        """The tree, which is piecewise linear-quadratic or smooth."""
        node = self._node(expression)
        if node.levels > _MOST_LEVELS:
            raise refusal(self.term, TOO_DEEP)
        if node.degree <= 2 or node.is_smooth:
            return node
        kinked = next(each for each in node.walk() if isinstance(each, Abs | Extremum | Huber))
        other = {Abs: "abs", Huber: "huber"}.get(type(kinked), "maximum, minimum, pos or neg")
        raise refusal(
            self.term,
            f"with both {curved_atom(node)} and {other}, it is neither smooth nor piecewise "
            "linear-quadratic",
        )

    def _node(self, expression: Expression) -> Node:
        if expression.is_constant():
            return Sum(level=self._by_row(value_of(expression)))
        node = self.leaf(expression)
        if node is not None:
            return node
        is_reshaped = isinstance(expression, cp.reshape | cp.atoms.affine.wraps.Wrap)
        if is_reshaped and expression.args[0].shape == expression.shape:
            return self._node(expression.args[0])
        terms = linear_factors(expression)
        if terms is None:
            return self._atom(expression)
        nodes = [self._node(arg) for arg, _ in terms]
        return combination(nodes, [self._by_row(factor) for _, factor in terms])

    def _by_row(self, numbers: Any) -> Any:
        """A scalar if it is the same in every entry, and else a vector."""
        numbers = np.asarray(numbers)
        if np.all(numbers == numbers.flat[0]):
            return numbers.flat[0]
        return np.broadcast_to(numbers, self.shape).ravel("F")[self.rows]

    def _atom(self, expression: Expression) -> Node:
        makers: dict[str, Callable[[Any], Node]] = {
            "abs": Abs,
            "maximum": lambda args: Extremum.flattened(args, 1.0),
            "minimum": lambda args: Extremum.flattened(args, -1.0),
            "huber": lambda args: Huber(args, float(expression.M.value)),
            "exp": Exp,
            "logistic": Logistic,
            "log": Log,
            "log1p": lambda args: Log((combination([*args, Sum(level=1.0)], [1.0, 1.0]),)),
            "power": lambda args: self._power(expression, args),
        }
        name = atom_name(expression)
        if name in makers:
            return makers[name](tuple(map(self._node, expression.args)))
        if is_elementwise_atom(expression):
            raise refusal(self.term, f"the atom {name} is not among those it knows")
        while atom_name(expression) in ("promote", "broadcast_to", "negexpression"):
            expression = expression.args[0]
        raise refusal(self.term, f"the atom {atom_name(expression)} does not act row by row")

    def _power(self, expression: Expression, args: tuple[Node]) -> Node:
        exponent = float(expression.p.value)
        if exponent > 1 and np.log2(exponent) % 1 and not expression.args[0].is_nonneg():
            raise refusal(
                self.term,
                f"CVXPY defines the atom power with exponent {exponent:g} only where its "
                "argument is not negative, which would hide a constraint",
            )
        return Power(args, exponent)


def curved_atom(node: Node) -> str:
    """The name of an atom that keeps the node from being piecewise linear-quadratic."""
    names = (type(each).__name__ for each in node.walk() if isinstance(each, Exp | Log | Logistic))
    return next(names, "power").lower()
