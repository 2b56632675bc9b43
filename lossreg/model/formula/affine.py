"""The matrix of an affine CVXPY expression, by the chain rule from the outside in.

CVXPY's own ``grad`` sets up a program for every atom, which is too slow for a long formula. So it
is asked only about the atoms that do more than add, scale or move entries.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.cvx import Expression, cp
from lossreg.model.formula.expressions import UnderivedError, atom_name, linear_factors, value_of

# Each entry of these atoms is a copy of one entry of an argument.
_COPYING = {
    *("index", "special_index", "reshape", "transpose"),
    *("promote", "broadcast_to", "hstack", "vstack", "concatenate"),
}


class Combinations(NamedTuple):
    """A sparse matrix M, which stands for ``M @ vec(expression)``. Repeated entries add up."""

    rows: Indices
    columns: Indices
    values: Vector

    @classmethod
    def of_entries(cls, entries: Indices) -> "Combinations":
        return cls(np.arange(len(entries)), entries, np.ones(len(entries)))

    @classmethod
    def weighted_sum(cls, weights: Vector) -> "Combinations":
        columns = np.flatnonzero(weights)
        return cls(np.zeros(len(columns), np.intp), columns, weights[columns])


def affine_map(
    expression: Expression, variable: Expression, entries: Indices | None = None
) -> tuple[Matrix, Vector]:
    """A and b, where ``vec(expression)``, or some entries of it, is ``A @ vec(variable) + b``."""
    if entries is None:
        entries = np.arange(expression.size)
    count = len(entries)
    stack = [(expression, Combinations.of_entries(entries))]
    found = [Combinations.weighted_sum(np.zeros(0))]
    shift = np.zeros(count)
    while stack:
        part, combinations = stack.pop()
        if part is variable:
            found.append(combinations)
        elif part.is_constant():
            rows, columns, values = combinations
            np.add.at(shift, rows, values * value_of(part).ravel("F")[columns])
        elif len(combinations.rows):
            stack += through_atom(part, combinations)
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    matrix = sp.csr_array((values, (rows, columns)), shape=(count, variable.size))
    matrix.eliminate_zeros()
    return matrix, shift


def copies_entries(atom: Expression) -> bool:
    return atom_name(atom) in _COPYING or isinstance(atom, cp.atoms.affine.wraps.Wrap)


def sources(arg: Expression, atom: Expression, entries: Indices) -> Indices:
    """The entries of an elementwise atom's argument that go into these entries of the atom."""
    if arg.shape == atom.shape:
        return entries
    return np.broadcast_to(_places(arg), atom.shape).ravel("F")[entries]


def members(reduction: Expression) -> Indices:
    """A row for each entry of a reduction, with the entries of the argument that go into it."""
    return np.argsort(groups(reduction), kind="stable").reshape(reduction.size, -1)


def groups(reduction: Expression) -> Indices:
    """For each entry of the argument of a reduction, the entry of the result that it goes into."""
    arg = reduction.args[0]
    axis = getattr(reduction, "axis", None)
    if axis is None:
        return np.zeros(arg.size, np.intp)
    kept = np.zeros(arg.shape).sum(axis=axis, keepdims=True).shape
    return np.broadcast_to(np.arange(reduction.size).reshape(kept, order="F"), arg.shape).ravel("F")


def through_atom(atom: Expression, of_atom: Combinations) -> list[tuple[Expression, Combinations]]:
    """Combinations of the arguments of an affine atom, whose sum is those of the atom."""
    if copies_entries(atom):
        return list(_through_copies(atom, of_atom))
    terms = linear_factors(atom)
    if terms is None:
        return list(_through_gradient(atom, of_atom))
    rows, columns, values = of_atom
    found = []
    for arg, factor in terms:
        factors = np.broadcast_to(factor, atom.shape).ravel("F")[columns]
        found.append((arg, Combinations(rows, sources(arg, atom, columns), values * factors)))
    return found


def _through_copies(
    atom: Expression, of_atom: Combinations
) -> Iterator[tuple[Expression, Combinations]]:
    """Applied to the numbers of its arguments' entries, the atom shows where each one goes."""
    starts = np.cumsum([0, *(arg.size for arg in atom.args)])
    numbered = [start + _places(arg) for start, arg in zip(starts, atom.args, strict=False)]
    copied = np.ravel(atom.numeric(numbered), "F").astype(np.intp)[of_atom.columns]
    order = np.argsort(copied)
    ends = np.searchsorted(copied[order], starts)
    for k, arg in enumerate(atom.args):
        own = order[ends[k] : ends[k + 1]]
        yield arg, Combinations(of_atom.rows[own], copied[own] - starts[k], of_atom.values[own])


def _through_gradient(
    atom: Expression, of_atom: Combinations
) -> Iterator[tuple[Expression, Combinations]]:
    rows, columns, values = of_atom
    outer = sp.csr_array((values, (rows, columns)), shape=(rows.max(initial=0) + 1, atom.size))
    stand_ins = [
        arg if arg.is_constant() else cp.Variable(arg.shape, value=np.zeros(arg.shape))
        for arg in atom.args
    ]
    at_zero = atom.copy(stand_ins)
    try:
        gradients = at_zero.grad
    except NotImplementedError:
        raise UnderivedError.at_atom(atom) from None
    for arg, stand_in in zip(atom.args, stand_ins, strict=True):
        if stand_in is not arg:
            gradient = gradients[stand_in]
            if not sp.issparse(gradient):
                gradient = np.reshape(gradient, (arg.size, atom.size))
            product = sp.coo_array(outer @ sp.csr_array(gradient.T))
            yield arg, Combinations(product.row, product.col, product.data)
    yield cp.Constant(value_of(at_zero)), of_atom


def _places(expression: Expression) -> Indices:
    """The place of each entry in ``vec(expression)``."""
    return np.arange(expression.size).reshape(expression.shape, order="F")
