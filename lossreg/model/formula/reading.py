"""From an elementwise CVXPY expression to a tree of atoms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lossreg.arrays import dense
from lossreg.cvx import Expression, cp
from lossreg.model.formula.atoms import Abs, Exp, Extremum, Huber, Log, Logistic, Power
from lossreg.model.formula.nodes import Node, Sum, combination

DISAGREEMENT = "what it derives disagrees with the values of CVXPY, which may have changed an atom"
_PIECEWISE = "abs, pos, neg, maximum, minimum, square and huber"
_SMOOTH = "exp, log, logistic and power"


class FormulaError(ValueError):
    """No facts can be derived from a formula."""


def refusal(term: object, reason: str) -> FormulaError:
    base = "Loss" if hasattr(term, "classification") else "Penalty"
    return FormulaError(
        f"lossreg cannot derive {term!r}: {reason}. Rewrite it with {_PIECEWISE}, or "
        f"{'else with ' + _SMOOTH if base == 'Loss' else 'norms'}. Any other convex term can be a "
        f"subclass of {base} with an expr, which a CVXPY backend solves."
    )


def atom_name(expression: Expression) -> str:
    names = {"HuberAtom": "huber", "MulExpression": "matmul", "DivExpression": "division"}
    name = type(expression).__name__
    return names.get(name, name.removesuffix("Approx").lower())


def require_dcp(expression: Any, term: object) -> None:
    """Raise unless it is convex by CVXPY's rules, naming the innermost atom that breaks them."""
    if not isinstance(expression, cp.Expression):
        raise refusal(term, f"it returns {expression!r}, which is no CVXPY expression")
    if len(expression.variables()) > 1 or expression.parameters():
        raise refusal(term, "it has a CVXPY variable or parameter of its own")
    if expression.is_convex():
        return
    while faulty := [arg for arg in expression.args if not arg.is_dcp()]:
        expression = faulty[0]
    while not _is_curved(expression) and (
        faulty := [arg for arg in expression.args if not arg.is_affine()]
    ):
        if isinstance(expression, cp.MulExpression) and not expression.is_dcp():
            break
        expression = max(faulty, key=lambda arg: not arg.is_convex())
    raise refusal(term, f"it is not convex by CVXPY's rules, at the atom {atom_name(expression)}")


def _is_curved(expression: Expression) -> bool:
    return not isinstance(expression, cp.atoms.affine.affine_atom.AffAtom)


class Reader:
    """Reads some ``rows`` of expressions of one shape. ``leaf`` may give the node of a part."""

    def __init__(
        self,
        term: object,
        shape: tuple[int, ...],
        leaf: Callable[[Expression], Node | None],
        rows: Any = slice(None),
    ) -> None:
        self.term, self.shape, self.leaf, self.rows = term, shape, leaf, rows

    def __call__(self, expression: Expression) -> Node:
        if not expression.variables():
            return Sum(level=self.constant(expression))
        if (node := self.leaf(expression)) is not None:
            return node
        atoms, args = cp.atoms, expression.args
        is_scaling = isinstance(
            expression, cp.multiply | atoms.affine.binary_operators.DivExpression
        )
        is_reshaped = isinstance(expression, cp.reshape | atoms.affine.wraps.Wrap)
        if is_reshaped and args[0].shape == expression.shape:
            return self(args[0])
        if is_scaling:
            scaled, factor = args[:: 1 if args[0].variables() else -1]
            power = 1 if isinstance(expression, cp.multiply) else -1
            return combination([self(scaled)], [self.constant(factor) ** power])
        if isinstance(expression, atoms.affine.unary_operators.NegExpression):
            return combination([self(args[0])], [-1.0])
        if isinstance(expression, atoms.affine.add_expr.AddExpression):
            return combination([self(arg) for arg in args], [1.0] * len(args))
        return self._atom(expression)

    def constant(self, expression: Expression) -> Any:
        """A scalar if it is the same in every entry, and else a vector."""
        with np.errstate(all="ignore"):
            value = expression.value
        value = np.asarray(dense(value) if hasattr(value, "toarray") else value, np.float64)
        if not np.isfinite(value).all():
            raise FormulaError(
                f"{self.term!r} has a constant that is infinite or NaN on this data."
            )
        if not np.ptp(value):
            return float(value.flat[0])
        return np.broadcast_to(value, self.shape).ravel("F")[self.rows]

    def _atom(self, expression: Expression) -> Node:
        name = atom_name(expression)
        makers: dict[str, Callable[[Any], Node]] = {
            "abs": Abs,
            "maximum": Extremum,
            "minimum": lambda args: Extremum(args, -1.0),
            "huber": lambda args: Huber(args, float(expression.M.value)),
            "exp": Exp,
            "logistic": Logistic,
            "log": Log,
            "log1p": lambda args: Log((combination([*args, Sum(level=1.0)], [1.0, 1.0]),)),
            "power": lambda args: self._power(expression, args),
        }
        if name not in makers:
            is_elementwise = isinstance(expression, cp.atoms.elementwise.elementwise.Elementwise)
            while name in ("promote", "broadcast_to", "negexpression"):
                name = atom_name(expression := expression.args[0])
            fault = "is not among those it knows" if is_elementwise else "does not act row by row"
            raise refusal(self.term, f"the atom {name} {fault}")
        node = makers[name](tuple(map(self, expression.args)))
        return self.checked(node, name)

    def _power(self, expression: Expression, args: tuple[Node]) -> Node:
        exponent = float(expression.p.value)
        if exponent in (0, 1):
            return args[0] if exponent else Sum(level=1.0)
        if exponent > 1 and np.log2(exponent) % 1 and not expression.args[0].is_nonneg():
            raise refusal(
                self.term,
                f"CVXPY defines the atom power with exponent {exponent:g} only where its "
                "argument is not negative, which would hide a constraint",
            )
        return Power(args, exponent)

    def checked(self, node: Node, name: str) -> Node:
        """The node, if it is of one of the two kinds. ``name`` is that of its last atom."""
        if node.degree <= 2 or node.is_smooth:
            return node
        kinked = next(each for each in node.walk() if isinstance(each, Abs | Extremum | Huber))
        other = {Abs: "abs", Huber: "huber"}.get(type(kinked), "maximum, minimum, pos or neg")
        curved = next(
            (each for each in node.walk() if isinstance(each, Exp | Log | Logistic)), None
        )
        name = name if curved is None else type(curved).__name__.lower()
        raise refusal(
            self.term,
            f"with both {name} and {other}, it is neither smooth nor piecewise linear-quadratic",
        )
