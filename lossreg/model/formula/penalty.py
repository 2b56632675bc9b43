"""A penalty whose parts are derived from its CVXPY formula.

The formula is a weighted sum of terms. The weights are carried down through the affine atoms, to
each norm and each elementwise atom, whose arguments are affine functions of the coefficients. Terms
of one form are then joined, so that a Python sum of many costs a solver as much as one vector.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Vector, scale_rows
from lossreg.cvx import Expression, cp
from lossreg.model.formula.affine import Combinations, affine_map, through_atom
from lossreg.model.formula.expressions import (
    DISAGREEMENT,
    atom_name,
    convex_expression,
    is_affine_atom,
    is_elementwise_atom,
    refusal,
    value_of,
)
from lossreg.model.formula.nodes import Node, Sum, combination
from lossreg.model.formula.reading import Reader, curved_atom
from lossreg.model.mapped import Piecewise, ShiftedNorm
from lossreg.model.norms import GroupNorm, MaxNorm, Norm
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable

_AGREEMENT = 1e-9
_PROBE_SIZES = 0.0, 0.03, 1.0, 40.0
_ENTRYWISE_AFFINE = "addexpression", "negexpression", "multiply", "division"


def read_penalty(term: object, formula: Callable[[Expression], Expression], p: int) -> Regularizer:
    coef = cp.Variable(p)
    expression = convex_expression(term, formula, coef)
    if expression.size != 1:
        raise refusal(term, f"it has the shape {expression.shape}, not one value. Use cp.sum")
    terms = _Terms(term, coef)
    terms.add(expression, np.ones(1))
    penalty = sum(terms.parts(), Regularizer.zero(p))
    rng = np.random.default_rng(0)
    for size in _PROBE_SIZES:
        coef.value = point = size * rng.standard_normal(p)
        ours = penalty.value(point)
        magnitude = abs(ours) + abs(terms.level) + np.abs(terms.slope) @ np.abs(point)
        if not abs(ours - value_of(expression).sum()) <= _AGREEMENT * magnitude:
            raise refusal(term, DISAGREEMENT)
    return penalty


class _Norms(NamedTuple):
    """A weighted sum of norms of ``matrix @ coef + shift``, each of one group of its entries."""

    matrix: Matrix
    shift: Vector
    group: Indices
    weights: Vector  # One for each group.

    @property
    def is_of_coefficients(self) -> bool:
        """Whether each entry is a multiple of a coefficient of its own."""
        is_single = np.all(np.diff(self.matrix.indptr) <= 1)
        are_distinct = len(np.unique(self.matrix.indices)) == self.matrix.nnz
        return bool(is_single and are_distinct and not self.shift.any())

    def penalty(self, norm: Norm) -> Regularizer:
        if not self.shift.any():
            return replace(Regularizer.zero(len(self.group)), norms=(norm,)).of(self.matrix)
        rows = np.flatnonzero(norm.covered)
        return Regularizer.mapped(ShiftedNorm(norm.take(rows), self.shift[rows]), self.matrix[rows])


class _Terms:
    """The terms of a formula, sorted by their kind."""

    def __init__(self, term: object, coef: Expression) -> None:
        self.term = term
        self.coef = coef
        self.slope = np.zeros(coef.size)
        self.level = 0.0
        self.euclidean: list[_Norms] = []
        self.maxima: list[_Norms] = []
        self.elementwise: dict[Hashable, list[tuple[Expression, Vector]]] = defaultdict(list)

    def add(self, expression: Expression, weights: Vector) -> None:
        """Add ``weights @ vec(expression)``."""
        name = atom_name(expression)
        args = expression.args
        if not weights.any():
            return
        if expression.is_constant():
            self.level += float(weights @ value_of(expression).ravel("F"))
        elif expression is self.coef:
            self.slope += weights
        elif is_affine_atom(expression) or expression.is_affine():
            for arg, own in through_atom(expression, Combinations.weighted_sum(weights)):
                self.add(arg, np.bincount(own.columns, own.values, arg.size))
        elif name == "norm1" or (name == "pnorm" and expression.p == 1):
            self.add(cp.abs(args[0]), weights[_groups(expression)])
        elif name == "quad_over_lin" and args[1].is_constant():
            self.add(cp.square(args[0]), weights[_groups(expression)] / value_of(args[1]))
        elif name == "power" and expression.p.value == 2 and _is_euclidean(args[0]):
            self.add(cp.square(args[0].args[0]), weights[_groups(args[0])])
        elif name == "max" and atom_name(args[0]) == "abs":
            self.maxima.append(self._norms(expression, args[0].args[0], weights))
        elif name == "norm_inf":
            self.maxima.append(self._norms(expression, args[0], weights))
        elif _is_euclidean(expression):
            self.euclidean.append(self._norms(expression, args[0], weights))
        elif is_elementwise_atom(expression):
            self.elementwise[_form(expression)].append((expression, weights))
        else:
            raise refusal(self.term, f"the atom {name} is not among those it knows")

    def parts(self) -> Iterator[Regularizer]:
        for alike in self.elementwise.values():
            atoms, weights = zip(*alike, strict=True)
            joined = _joined(atoms, [atom.shape for atom in atoms]) if atoms[1:] else atoms[0]
            yield from self._elementwise_parts(joined, np.concatenate(weights))
        for norms in map(_joined_norms, _joinable(self.euclidean, self.coef.size)):
            yield norms.penalty(GroupNorm(norms.weights[norms.group], norms.group))
        for norms in self.maxima:
            for k in np.flatnonzero(norms.weights):
                yield norms.penalty(MaxNorm(np.where(norms.group == k, norms.weights[k], 0.0)))
        if self.slope.any() or self.level:
            linear = Sum(slope=1.0 if self.slope.any() else 0.0, level=self.level)
            yield Regularizer.mapped(Piecewise.of(linear, np.ones(1)), self.slope[None, :])

    def _norms(self, atom: Expression, arg: Expression, weights: Vector) -> _Norms:
        if not arg.is_affine():
            reason = f"the atom {atom_name(atom)} holds {atom_name(arg)}, which is not affine"
            raise refusal(self.term, reason)
        return _Norms(*affine_map(arg, self.coef), _groups(atom), weights)

    def _elementwise_parts(self, atom: Expression, weights: Vector) -> Iterator[Regularizer]:
        rows = np.flatnonzero(weights)
        node, matrix = self._of_one_combination(atom, rows)
        if node.degree > 2:
            reason = f"with the atom {curved_atom(node)}, it is not piecewise linear-quadratic"
            raise refusal(self.term, reason)
        signed = combination([node], [np.sign(weights[rows])])
        sizes = np.abs(weights[rows])
        l1, l2, is_net = _as_elastic_net(signed)
        if is_net.any():
            net = Separable(np.where(is_net, sizes * l1, 0.0), np.where(is_net, sizes * l2, 0.0))
            yield Regularizer(net).of(matrix)
        if not is_net.all():
            rest = np.flatnonzero(~is_net)
            yield Regularizer.mapped(Piecewise.of(signed.take(rest), sizes[rest]), matrix[rest])

    def _of_one_combination(self, atom: Expression, rows: Indices) -> tuple[Node, Matrix]:
        """A node and a matrix, where those entries of the atom are ``node(matrix @ coef)``."""
        base = sp.csr_array((len(rows), self.coef.size))

        def leaf(expression: Expression) -> Node | None:
            nonlocal base
            if not expression.is_affine():
                return None
            matrix, shift = affine_map(expression + np.zeros(atom.shape), self.coef)
            matrix = matrix[rows]
            is_unset = np.diff(base.indptr) == 0
            base = sp.csr_array(base + scale_rows(is_unset.astype(float), matrix))
            squares = (base * base).sum(axis=1)
            ratio = (matrix * base).sum(axis=1) / np.where(squares > 0, squares, 1.0)
            if (abs(matrix - scale_rows(ratio, base)) > 16 * EPS * abs(matrix)).nnz:
                name = atom_name(atom)
                reason = f"the atom {name} combines different linear functions of the coefficients"
                raise refusal(self.term, reason)
            return Sum(ratio, shift[rows])

        node = Reader(self.term, atom.shape, leaf, rows).read(atom)
        return node, base


def _form(expression: Expression) -> Hashable:
    """Equal for expressions that differ only in their constants and their affine parts."""
    if expression.is_affine():
        return "constant" if expression.is_constant() else "affine"
    name = atom_name(expression)
    if not (is_elementwise_atom(expression) or name in _ENTRYWISE_AFFINE):
        return id(expression)
    setting = None
    if name == "power":
        setting = float(expression.p.value)
    elif name == "huber":
        setting = float(expression.M.value)
    return name, setting, *map(_form, expression.args)


def _joined(alike: Sequence[Expression], shapes: Sequence[tuple[int, ...]]) -> Expression:
    """One vector of all the entries of expressions of one form, each broadcast to its shape."""
    first = alike[0]
    pairs = zip(alike, shapes, strict=True)
    if first.is_constant():
        values = [np.broadcast_to(value_of(each), shape).ravel("F") for each, shape in pairs]
        return cp.Constant(np.concatenate(values))
    if first.is_affine():
        whole = [each if each.shape == shape else each + np.zeros(shape) for each, shape in pairs]
        return cp.hstack([cp.vec(each, order="F") for each in whole])
    places = range(len(first.args))
    return first.copy([_joined([each.args[k] for each in alike], shapes) for k in places])


def _joinable(terms: list[_Norms], p: int) -> Iterator[list[_Norms]]:
    """Sets of terms that make one norm. Those of distinct coefficients then still need no map."""
    mapped = []
    disjoint: list[tuple[Mask, list[_Norms]]] = []
    for term in terms:
        if not term.is_of_coefficients:
            mapped.append(term)
            continue
        columns = term.matrix.indices
        place = next((each for each in disjoint if not each[0][columns].any()), None)
        if place is None:
            place = np.zeros(p, bool), []
            disjoint.append(place)
        taken, members = place
        taken[columns] = True
        members.append(term)
    yield from (members for _, members in disjoint)
    if mapped:
        yield mapped


def _joined_norms(terms: list[_Norms]) -> _Norms:
    matrices, shifts, groups, weights = zip(*terms, strict=True)
    firsts = np.cumsum([0, *map(len, weights[:-1])])
    group = np.concatenate([first + each for first, each in zip(firsts, groups, strict=True)])
    matrix = sp.vstack(matrices, format="csr")
    return _Norms(matrix, np.concatenate(shifts), group, np.concatenate(weights))


def _as_elastic_net(node: Node) -> tuple[Vector, Vector, Mask]:
    """For each row l1 and l2, and whether its function is ``l1 * |z| + l2 * z**2``."""
    quadratics = node.quadratics()
    level, slope, square = quadratics.terms
    breaks = quadratics.breaks
    is_even = (slope[0] == -slope[-1]) & (square[0] == square[-1])
    breaks_at_zero = np.all((breaks == 0) | np.isinf(breaks), axis=0)
    return slope[-1], square[-1], is_even & breaks_at_zero & ~level.any(axis=0)


def _is_euclidean(expression: Expression) -> bool:
    return atom_name(expression) == "pnorm" and expression.p == 2


def _groups(atom: Expression) -> Indices:
    """For each entry of the argument of a reduction, the entry of the result that it goes into."""
    shape = atom.args[0].shape
    axis = getattr(atom, "axis", None)
    if axis is None:
        return np.zeros(atom.args[0].size, np.intp)
    kept = np.zeros(shape).sum(axis=axis, keepdims=True).shape
    return np.broadcast_to(np.arange(atom.size).reshape(kept, order="F"), shape).ravel("F")
