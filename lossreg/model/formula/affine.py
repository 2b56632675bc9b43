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
from lossreg.model.formula.expressions import atom_name, linear_factors, value_of

# Each entry of these atoms is a copy of one entry of an argument.
_COPYING = {
    *("index", "special_index", "reshape", "transpose"),
    *("promote", "broadcast_to", "hstack", "vstack"),
}


class Combinations(NamedTuple):
    """A sparse matrix M, which stands for ``M @ vec(expression)``. Repeated entries add up."""

    rows: Indices
    columns: Indices
    values: Vector

    @classmethod
    def weighted_sum(cls, weights: Vector) -> "Combinations":
        columns = np.flatnonzero(weights)
        return cls(np.zeros(len(columns), np.intp), columns, weights[columns])


def affine_map(expression: Expression, variable: Expression) -> tuple[Matrix, Vector]:
    """A and b, where ``vec(expression)`` is ``A @ vec(variable) + b``."""
    each = np.arange(expression.size)
    stack = [(expression, Combinations(each, each, np.ones(expression.size)))]
    found = [Combinations.weighted_sum(np.zeros(0))]
    shift = np.zeros(expression.size)
    while stack:
        part, combinations = stack.pop()
        if part is variable:
            found.append(combinations)
        elif part.is_constant():
            rows, columns, values = combinations
            np.add.at(shift, rows, values * value_of(part).ravel("F")[columns])
        else:
            stack += through_atom(part, combinations)
    rows, columns, values = map(np.concatenate, zip(*found, strict=True))
    matrix = sp.csr_array((values, (rows, columns)), shape=(expression.size, variable.size))
    matrix.eliminate_zeros()
    return matrix, shift


def through_atom(atom: Expression, of_atom: Combinations) -> list[tuple[Expression, Combinations]]:
    """Combinations of the arguments of an affine atom, whose sum is those of the atom."""
    if atom_name(atom) in _COPYING:
        return list(_through_copies(atom, of_atom))
    terms = linear_factors(atom)
    if terms is None:
        return list(_through_gradient(atom, of_atom))
    rows, columns, values = of_atom
    found = []
    for arg, factor in terms:
        sources = np.broadcast_to(_places(arg), atom.shape).ravel("F")
        factors = np.broadcast_to(factor, atom.shape).ravel("F")
        found.append((arg, Combinations(rows, sources[columns], values * factors[columns])))
    return found


def _through_copies(
    atom: Expression, of_atom: Combinations
) -> Iterator[tuple[Expression, Combinations]]:
    """Applied to the numbers of its arguments' entries, the atom shows where each one goes."""
    starts = np.cumsum([0, *(arg.size for arg in atom.args)])
    numbered = [start + _places(arg) for start, arg in zip(starts, atom.args, strict=False)]
    sources = np.ravel(atom.numeric(numbered), "F").astype(np.intp)[of_atom.columns]
    order = np.argsort(sources)
    ends = np.searchsorted(sources[order], starts)
    for k, arg in enumerate(atom.args):
        own = order[ends[k] : ends[k + 1]]
        yield arg, Combinations(of_atom.rows[own], sources[own] - starts[k], of_atom.values[own])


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
    gradients = at_zero.grad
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
