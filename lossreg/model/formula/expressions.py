"""Calling a user's formula, and refusing an expression that is no convex term."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from lossreg.arrays import dense
from lossreg.cvx import Expression, cp

_TOO_DEEP = "its atoms are nested too deeply. Use one sum or one maximum of many terms, not a chain"
LARGEST_VALUE = 1e150  # Above this, CVXPY's own values may overflow, as in a norm.
# CVXPY takes a few of Python's 1,000 frames for each level of an expression.
_MOST_LEVELS = 200
# A part that is used twice is evaluated twice, so a chain of such parts grows exponentially.
_MOST_REPEATS = 1000


class FormulaError(ValueError):
    """A formula is no term."""


class UnderivedError(Exception):
    """No facts follow from a convex formula, so a backend must solve it. The message says why."""

    @classmethod
    def at_atom(cls, atom: Expression, fault: str = "is not among those it knows") -> Self:
        return cls(f"the atom {atom_name(atom)} {fault}")

    @classmethod
    def by_disagreement(cls) -> Self:
        return cls("what it derives disagrees with the values of CVXPY")


def refusal(term: object, reason: str) -> FormulaError:
    return FormulaError(f"lossreg cannot take {term!r}: {reason}.")


def atom_name(expression: Expression) -> str:
    names = {"HuberAtom": "huber", "MulExpression": "matmul", "DivExpression": "division"}
    name = type(expression).__name__
    return names.get(name, name.removesuffix("Approx").lower())


def is_affine_atom(expression: Expression) -> bool:
    """Whether its last operation is affine, whatever that is applied to."""
    return isinstance(expression, cp.atoms.affine.affine_atom.AffAtom)


def is_elementwise_atom(expression: Expression) -> bool:
    return isinstance(expression, cp.atoms.elementwise.elementwise.Elementwise)


def value_of(expression: Expression) -> Any:
    """As a dense array of real numbers."""
    value = _dense_value(expression)
    if np.iscomplexobj(value):
        raise UnderivedError("it has complex numbers")
    return value.astype(np.float64, copy=False)


def _dense_value(expression: Expression) -> Any:
    with np.errstate(all="ignore"):
        value = expression.value
    return np.asarray(dense(value) if hasattr(value, "toarray") else value)


def linear_factors(expression: Expression) -> list[tuple[Expression, Any]] | None:
    """For a sum, a negation or a scaling: its arguments, each with its factor. Otherwise None."""
    args = expression.args
    name = atom_name(expression)
    if name == "addexpression":
        return [(arg, 1.0) for arg in args]
    if name == "power" and expression.p.value == 1:
        return [(args[0], 1.0)]
    if name == "negexpression":
        return [(args[0], -1.0)]
    if name == "division":
        return [(args[0], 1 / value_of(args[1]))]
    if name == "multiply":
        scaled, factor = reversed(args) if args[0].is_constant() else args
        return [(scaled, value_of(factor))]
    return None


def convex_expression(term: object, formula: Callable[..., Any], *arguments: Any) -> Expression:
    """``formula(*arguments)``, if it is convex in its one variable and its numbers are finite."""
    try:
        with np.errstate(all="ignore"):
            expression = formula(*arguments)
    except RecursionError:
        raise refusal(term, _TOO_DEEP) from None
    except ZeroDivisionError as error:
        raise _division_by_zero(term) from error
    if not isinstance(expression, cp.Expression):
        raise refusal(term, f"it returns {expression!r}, which is no CVXPY expression")
    parts = list(_parts(expression))
    _require_shallow(parts, term)
    if sum(isinstance(part, cp.Variable | cp.Parameter) for part in parts) > 1:
        raise refusal(term, "it has a CVXPY variable or parameter of its own")
    for part in parts:
        _require_finite(part, term)
    if not expression.is_convex():
        name = atom_name(_first_fault(expression))
        raise refusal(term, f"it is not convex by CVXPY's rules, at the atom {name}")
    return expression


def _parts(expression: Expression) -> Iterator[Expression]:
    """Each distinct subexpression, after its arguments. It does not recurse."""
    seen = set()
    stack = [(expression, False)]
    while stack:
        part, is_ready = stack.pop()
        if is_ready:
            yield part
        elif id(part) not in seen:
            seen.add(id(part))
            stack.append((part, True))
            stack += [(arg, False) for arg in part.args]


def _require_shallow(parts: list[Expression], term: object) -> None:
    levels: dict[int, int] = {}
    sizes: dict[int, int] = {}
    for part in parts:
        levels[id(part)] = 1 + max((levels[id(arg)] for arg in part.args), default=0)
        sizes[id(part)] = 1 + sum(sizes[id(arg)] for arg in part.args)
        if levels[id(part)] > _MOST_LEVELS or sizes[id(part)] > _MOST_REPEATS * len(parts):
            raise refusal(term, _TOO_DEEP)


def _require_finite(part: Expression, term: object) -> None:
    """Check the constants that a part of the formula combines with its variable."""
    if part.args and part.is_constant():
        return
    for arg in part.args:
        if arg.is_constant() and not np.isfinite(_dense_value(arg)).all():
            raise FormulaError(
                f"{term!r} has a constant that is infinite or NaN on this data. Look for a "
                "division by zero, or a function outside its domain."
            )
    if atom_name(part) in ("division", "quad_over_lin") and part.args[1].is_constant():
        with np.errstate(all="ignore"):
            if not np.isfinite(1 / _dense_value(part.args[1])).all():
                raise _division_by_zero(term)


def _division_by_zero(term: object) -> FormulaError:
    return FormulaError(f"{term!r} divides by zero on this data.")


def _first_fault(expression: Expression) -> Expression:
    """The innermost atom that breaks the rules of convexity."""
    while faulty := [arg for arg in expression.args if not arg.is_dcp()]:
        expression = faulty[0]
    while is_affine_atom(expression):
        curved = [arg for arg in expression.args if not arg.is_affine()]
        is_bad_product = isinstance(expression, cp.MulExpression) and not expression.is_dcp()
        if not curved or is_bad_product:
            break
        expression = max(curved, key=lambda arg: not arg.is_convex())
    return expression
