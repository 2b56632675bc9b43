"""A penalty whose parts are derived from its CVXPY formula.

The formula is a weighted sum of terms. The weights are carried down through the affine atoms, to
each norm of an affine function of the coefficients. Any other term must be separable: each of its
entries a function of one linear combination of them. Terms of one form are then joined, so that a
Python sum of many costs a solver as much as one vector.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Mask, Matrix, Vector, eigh, scale_rows
from lossreg.cvx import Expression, cp
from lossreg.model.formula.affine import Combinations, affine_map, groups, through_atom
from lossreg.model.formula.curved_terms import CurvedTerms, regularizers
from lossreg.model.formula.expressions import (
    LARGEST_VALUE,
    UnderivedError,
    atom_name,
    convex_expression,
    is_affine_atom,
    is_elementwise_atom,
    refusal,
    value_of,
)
from lossreg.model.formula.nodes import Node, Sum, combination
from lossreg.model.formula.norm_terms import Norms, joined
from lossreg.model.formula.reading import read, warn_of_even_powers
from lossreg.model.mapped import Piecewise
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable

_AGREEMENT = 1e-9
_PROBE_SIZES = 0.0, 0.03, 1.0, 40.0
_ENTRYWISE_AFFINE = "addexpression", "negexpression", "multiply", "division"


def read_penalty(term: object, formula: Callable[[Expression], Expression], p: int) -> Regularizer:
    """Raises ``UnderivedError`` if it is convex, but of no kind that the solvers know."""
    coef = cp.Variable(p)
    expression = convex_expression(term, formula, coef)
    if expression.size != 1:
        raise refusal(term, f"it has the shape {expression.shape}, not one value. Use cp.sum")
    terms = _Terms(coef)
    terms.add(expression, np.ones(1))
    penalty = sum(terms.parts(), Regularizer.zero(p))
    rng = np.random.default_rng(0)
    for size in _PROBE_SIZES:
        point = size * rng.standard_normal(p)
        if not np.isfinite(penalty.value(point)):  # Most domains hold the positive coefficients.
            point = np.abs(point)
        coef.value = point
        ours = penalty.value(point)
        magnitude = abs(ours) + abs(terms.level) + np.abs(terms.slope) @ np.abs(point)
        difference = abs(ours - float(value_of(expression).sum()))
        if ours < LARGEST_VALUE and not difference <= _AGREEMENT * magnitude:
            raise UnderivedError.by_disagreement()
    return penalty


class _Terms:
    """The terms of a formula, sorted by their kind."""

    def __init__(self, coef: Expression) -> None:
        self.coef = coef
        self.slope = np.zeros(coef.size)
        self.level = 0.0
        self.curved: list[CurvedTerms] = []  # They are found among the separable ones.
        self.euclidean: list[Norms] = []
        self.sorted: list[tuple[Norms, Vector]] = []  # With the sequence of each.
        self.separable: dict[Hashable, list[tuple[Expression, Vector]]] = defaultdict(list)

    def add(self, expression: Expression, weights: Vector) -> None:
        """Add ``weights @ vec(expression)``."""
        if not weights.any():
            return
        if expression.is_constant():
            self.level += float(weights @ value_of(expression).ravel("F"))
        elif expression is self.coef:
            self.slope += weights
        elif is_affine_atom(expression) or expression.is_affine():
            for arg, own in through_atom(expression, Combinations.weighted_sum(weights)):
                self.add(arg, np.bincount(own.columns, own.values, arg.size).astype(float))
        elif (simpler := _as_sum(expression, weights)) is not None:
            self.add(*simpler)
        elif not self._add_norm(expression, weights):
            self.separable[_form(expression)].append((expression, weights))

    def parts(self) -> Iterator[Regularizer]:
        for alike in self.separable.values():
            atoms, weights = zip(*alike, strict=True)
            whole = _joined(atoms, [atom.shape for atom in atoms]) if atoms[1:] else atoms[0]
            yield from self._separable_parts(whole, np.concatenate(weights))
        yield from regularizers(self.curved)
        for norms in joined(self.euclidean):
            yield norms.euclidean()
        for norms, sequence in self.sorted:
            yield from norms.largest(sequence)
        if self.slope.any() or self.level:
            linear = Sum(slope=1.0 if self.slope.any() else 0.0, level=self.level)
            yield Regularizer.mapped(Piecewise.of(linear, np.ones(1)), self.slope[None, :])

    def _add_norm(self, atom: Expression, weights: Vector) -> bool:
        """Add it if it is a norm of an affine function, and say whether it was."""
        sequence = _sequence(atom)
        if sequence is None and _order(atom) != 2:
            return False
        arg = atom.args[0]
        # A norm does not see signs. Of several norms like itself, it is the norm of all entries.
        while atom_name(arg) == "abs" or (atom.size == 1 and _order(arg) == _order(atom) > 0):
            arg = arg.args[0]
        if not arg.is_affine():
            return False
        group = groups(atom) if atom.size > 1 else np.zeros(arg.size, np.intp)
        norms = Norms(*affine_map(arg, self.coef), group, weights)
        if sequence is None:
            self.euclidean.append(norms)
        else:
            self.sorted.append((norms, sequence))
        return True

    def _separable_parts(self, atom: Expression, weights: Vector) -> Iterator[Regularizer]:
        rows = np.flatnonzero(weights)
        node, matrix = self._of_one_combination(atom, rows)
        signed = combination([node], [np.sign(weights[rows])])
        sizes = np.abs(weights[rows])
        if node.degree > 2:
            warn_of_even_powers(node)
            self.curved.append(CurvedTerms(signed, sizes, matrix))
            return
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

        def leaf(expression: Expression, entries: Indices) -> Node | None:
            nonlocal base
            if not expression.is_affine():
                return None
            matrix, shift = affine_map(expression, self.coef, entries)
            is_unset = np.diff(base.indptr) == 0
            base = sp.csr_array(base + scale_rows(is_unset.astype(float), matrix))
            squares = (base * base).sum(axis=1)
            ratio = (matrix * base).sum(axis=1) / np.where(squares > 0, squares, 1.0)
            if (abs(matrix - scale_rows(ratio, base)) > 16 * EPS * abs(matrix)).nnz:
                fault = "combines different linear functions of the coefficients"
                raise UnderivedError.at_atom(atom, fault)
            return Sum(ratio, shift)

        node = read(atom, rows, leaf)
        return node, base


def _as_sum(atom: Expression, weights: Vector) -> tuple[Expression, Vector] | None:
    """The weighted atom as a weighted sum of simpler terms, if it is one."""
    name = atom_name(atom)
    arg = atom.args[0]
    if name == "abs" and arg.is_nonneg():
        return arg, weights
    if _order(atom) == 1:
        return _of_each_entry(cp.abs, arg), weights[groups(atom)]
    if name == "quad_over_lin" and atom.args[1].is_constant():
        return _of_each_entry(cp.square, arg), weights[groups(atom)] / value_of(atom.args[1])
    if name == "power" and atom.p.value == _order(arg) >= 1:
        powers = _of_each_entry(lambda x: cp.power(cp.abs(x), atom.p.value), arg.args[0])
        return powers, weights[groups(arg)]
    if name == "quadform":
        matrix = weights[0] * value_of(atom.args[1])
        if np.count_nonzero(matrix) == np.count_nonzero(np.diag(matrix)):
            return cp.square(arg), np.diag(matrix)
        values, vectors = eigh((matrix + matrix.T) / 2)
        kept = values > len(values) * EPS * values[-1]
        return cp.square(vectors[:, kept].T @ cp.vec(arg, order="F")), values[kept]
    return None


def _of_each_entry(function: Callable[[Expression], Expression], arg: Expression) -> Expression:
    """The parts of a stack may be different functions, so each stays a term of its own."""
    if atom_name(arg) in ("hstack", "vstack", "concatenate") and not arg.is_affine():
        return arg.copy([_of_each_entry(function, part) for part in arg.args])
    return function(arg)


def _order(expression: Expression) -> float:
    """The p of a p-norm. It is 0 for any other atom."""
    name = atom_name(expression)
    if name == "pnorm":
        return float(expression.original_p)
    return {"norm1": 1.0, "norm_inf": np.inf}.get(name, 0.0)


def _sequence(atom: Expression) -> Vector | None:
    """If the atom weighs the sorted sizes of its argument's entries, its falling weights."""
    name = atom_name(atom)
    if name == "norm_inf":
        return np.ones(1)
    if atom_name(atom.args[0]) != "abs":
        return None
    if name == "max":
        return np.ones(1)
    if name == "sum_largest":
        return np.clip(atom.k - np.arange(atom.args[0].size), 0.0, 1.0)
    if name == "dotsort" and atom.args[1].is_nonneg():
        return np.sort(value_of(atom.args[1]), axis=None)[::-1]
    return None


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


def _as_elastic_net(node: Node) -> tuple[Vector, Vector, Mask]:
    """For each row l1 and l2, and whether its function is ``l1 * |z| + l2 * z**2``."""
    quadratics = node.quadratics()
    level, slope, square = quadratics.terms
    breaks = quadratics.breaks
    is_even = (slope[0] == -slope[-1]) & (square[0] == square[-1])
    breaks_at_zero = np.all((breaks == 0) | np.isinf(breaks), axis=0)
    return slope[-1], square[-1], is_even & breaks_at_zero & ~level.any(axis=0)
