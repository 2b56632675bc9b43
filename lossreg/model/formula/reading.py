"""From entries of a CVXPY expression to a tree of atoms, with one function for each row.

Each row follows one entry down through the expression. An atom that only moves entries changes
which one that is. A sum or a norm over a few entries becomes an atom with as many arguments.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lossreg.arrays import Indices
from lossreg.cvx import Expression
from lossreg.errors import warn
from lossreg.model.formula.affine import (
    Combinations,
    copies_entries,
    members,
    sources,
    through_atom,
)
from lossreg.model.formula.atoms import Abs, Exp, Huber, Maximum, Minimum, Power
from lossreg.model.formula.curved_atoms import (
    Hypot,
    Log,
    LogAddExp,
    Logistic,
    RelativeEntropy,
    XExp,
)
from lossreg.model.formula.expressions import (
    UnderivedError,
    atom_name,
    is_elementwise_atom,
    linear_factors,
    value_of,
)
from lossreg.model.formula.nodes import Node, Sum, combination, in_pairs, values

# From a part and its entry for each row, to its node. None if the reader is to look inside it.
Leaf = Callable[[Expression, Indices], Node | None]
Nodes = tuple[Node, ...]

# A tree goes back to CVXPY with up to three levels for each of its own.
_MOST_LEVELS = 64
_ONE = Sum(level=1.0)
_STARTS = [0.0, *(sign * 2.0**k for k in sorted(range(-30, 31), key=abs) for sign in (1, -1))]
_MARGIN = np.array([[-1e-8], [1e-8]])  # A start is inside a domain by this share of its size.


class OtherEntriesError(Exception):
    """A leaf is asked for entries that do not belong to the rows."""


def read(expression: Expression, entries: Indices, leaf: Leaf) -> Node:
    """The tree of these entries. Raises ``UnderivedError`` if it has none."""
    node = _Reader(leaf).node(expression, entries)
    if node.levels > _MOST_LEVELS:
        raise UnderivedError(f"its atoms are nested more than {_MOST_LEVELS} deep")
    return node


def warn_of_even_powers(node: Node) -> None:
    powers = (each for each in node.walk() if isinstance(each, Power) and each.limits_domain)
    even = [each.exponent for each in powers if each.exponent > 0 and each.exponent % 2 == 0]
    if even:
        warn(
            f"CVXPY defines the power {even[0]:g} only where its argument is not negative, so the "
            "formula holds that argument at 0 or above. For both signs, take the power of "
            "cp.abs(...)."
        )


def point_inside(node: Node, origins: Sequence[Any]) -> Any:
    """A point inside the domain of each row, near one of the origins."""
    start = np.full(np.shape(origins[0]), np.nan)
    for trial in (origin + step for step in _STARTS for origin in origins):
        around = trial + _MARGIN * (np.abs(trial) + _MARGIN**2)
        is_inside = np.isfinite(values(node, around)).all(axis=0)
        start = np.where(np.isnan(start) & is_inside, trial, start)
        if not np.isnan(start).any():
            return start
    raise UnderivedError("it is infinite at every point that was tried")


class _Reader:
    def __init__(self, leaf: Leaf) -> None:
        self.leaf = leaf

    def node(self, expression: Expression, entries: Indices) -> Node:
        if expression.is_constant():
            return Sum(level=_by_row(value_of(expression), expression.shape, entries))
        node = self.leaf(expression, entries)
        if node is not None:
            return node
        terms = linear_factors(expression)
        if terms is not None:
            nodes = [self.node(arg, sources(arg, expression, entries)) for arg, _ in terms]
            factors = [_by_row(factor, expression.shape, entries) for _, factor in terms]
            return combination(nodes, factors)
        if is_elementwise_atom(expression):
            args = (self.node(arg, sources(arg, expression, entries)) for arg in expression.args)
            return _elementwise(expression, tuple(args))
        try:
            return self._of_other_entries(expression, entries)
        except OtherEntriesError:
            raise UnderivedError.at_atom(expression, "does not act entry by entry") from None

    def _of_other_entries(self, atom: Expression, entries: Indices) -> Node:
        if copies_entries(atom):
            return self._linear(atom, entries)
        if np.bincount(entries).max() > 1:  # Rows share an entry, which would be read for each.
            raise OtherEntriesError
        if atom_name(atom) == "matmul":
            return self._linear(atom, entries)
        join = _reduction(atom)
        return join(tuple(self.node(atom.args[0], each) for each in members(atom)[entries].T))

    def _linear(self, atom: Expression, entries: Indices) -> Node:
        """Every row must take equally many entries from each argument."""
        count = len(entries)
        nodes, factors = [], []
        for arg, own in through_atom(atom, Combinations.of_entries(entries)):
            if np.ptp(np.bincount(own.rows, minlength=count)):
                raise UnderivedError.at_atom(atom, "does not treat all rows alike")
            order = np.lexsort((own.columns, own.rows)).reshape(count, len(own.rows) // count)
            for layer in order.T:
                nodes.append(self.node(arg, own.columns[layer]))
                factors.append(_shared(own.values[layer]))
        return combination(nodes, factors)


def _by_row(numbers: Any, shape: tuple[int, ...], entries: Indices) -> Any:
    if np.size(numbers) == 1:
        return np.ravel(numbers)[0]
    return _shared(np.broadcast_to(numbers, shape).ravel("F")[entries])


def _shared(numbers: Any) -> Any:
    """One number if all rows have the same."""
    return numbers[0] if np.all(numbers == numbers[0]) else numbers


def _elementwise(atom: Expression, args: Nodes) -> Node:
    makers: dict[str, Callable[[], Node]] = {
        "abs": lambda: Abs(args),
        "maximum": lambda: Maximum.flattened(args),
        "minimum": lambda: Minimum.flattened(args),
        "huber": lambda: Huber(args, float(atom.M.value)),
        "power": lambda: Power(args, float(atom.p.value), atom.args[0].is_nonneg()),
        "exp": lambda: Exp(args),
        "xexp": lambda: XExp(args),
        "logistic": lambda: Logistic(args),
        "log": lambda: Log(args),
        "log1p": lambda: Log((_total((*args, _ONE)),)),
        "entr": lambda: combination([RelativeEntropy((*args, _ONE))], [-1.0]),
        "rel_entr": lambda: RelativeEntropy(args),
        "kl_div": lambda: combination([RelativeEntropy(args), *args], [1.0, -1.0, 1.0]),
    }
    if atom_name(atom) not in makers:
        raise UnderivedError.at_atom(atom)
    return makers[atom_name(atom)]()


def _reduction(atom: Expression) -> Callable[[Nodes], Node]:
    """How the atom joins the entries along its axis."""
    name = atom_name(atom)
    if name == "pnorm" and atom.p == 2:
        return lambda args: in_pairs(lambda x, y: Hypot((x, y)), args) if args[1:] else Abs(args)
    if name == "quad_over_lin" and atom.args[1].is_constant():
        factor = 1 / value_of(atom.args[1]).item()
        return lambda args: combination([Power((x,), 2.0) for x in args], [factor] * len(args))
    joins: dict[str, Callable[[Nodes], Node]] = {
        "sum": _total,
        "max": Maximum.flattened,
        "min": Minimum.flattened,
        "norm1": lambda args: _total(tuple(Abs((x,)) for x in args)),
        "norm_inf": lambda args: Maximum.flattened(tuple(Abs((x,)) for x in args)),
        "log_sum_exp": lambda args: in_pairs(lambda x, y: LogAddExp((x, y)), args),
    }
    if name not in joins:
        raise UnderivedError.at_atom(atom)
    return joins[name]


def _total(args: Nodes) -> Node:
    return combination(args, [1.0] * len(args))
