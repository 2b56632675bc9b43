"""A penalty whose parts are derived from its CVXPY formula.

The formula is a weighted sum of terms. The walk carries the weights down through the affine atoms,
to each norm and each elementwise atom, whose argument is then an affine image of the coefficients.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Matrix, Vector, scale_rows
from lossreg.cvx import Expression, cp
from lossreg.model.formula.atoms import Exp, Log, Logistic
from lossreg.model.formula.nodes import Node, Sum, combination
from lossreg.model.formula.reading import DISAGREEMENT, Reader, atom_name, refusal, require_dcp
from lossreg.model.mapped import Piecewise, ShiftedNorm
from lossreg.model.norms import GroupNorm, MaxNorm, Norm
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable

_AGREEMENT = 1e-9
_PROBE_SIZES = 0.0, 0.03, 1.0, 40.0


def read_penalty(term: object, formula: Callable[[Expression], Expression], p: int) -> Regularizer:
    expression = formula(coef := cp.Variable(p))
    require_dcp(expression, term)
    if expression.size != 1:
        raise refusal(term, f"it has the shape {expression.shape}, not one value. Use cp.sum")
    walk = _Walk(term, coef)
    penalty = sum(walk.parts(expression, np.ones(1)), Regularizer.zero(p))
    if walk.slope.any() or walk.level:
        linear = Piecewise.of(Sum(float(walk.slope.any()), walk.level), np.ones(1))
        penalty += Regularizer.mapped(linear, walk.slope[None, :])
    rng = np.random.default_rng(0)
    for size in _PROBE_SIZES:
        coef.value = point = size * rng.standard_normal(p)
        ours, theirs = penalty.value(point), np.sum(expression.value)
        room = abs(ours) + abs(walk.level) + np.abs(walk.slope) @ np.abs(point)
        if not abs(ours - theirs) <= _AGREEMENT * room:
            reason = DISAGREEMENT
            raise refusal(term, reason)
    return penalty


class _Walk:
    """It gathers the affine terms in ``slope`` and ``level``."""

    def __init__(self, term: object, coef: Expression) -> None:
        self.term, self.coef, self.slope, self.level = term, coef, np.zeros(coef.size), 0.0

    def parts(self, expression: Expression, weights: Vector) -> Iterator[Regularizer]:
        """Those of ``weights @ vec(expression)``."""
        name, args = atom_name(expression), expression.args
        if not weights.any():
            return
        if expression.is_affine():
            matrix, shift = _image(expression, self.coef)
            self.slope, self.level = (
                self.slope + weights @ matrix,
                self.level + float(weights @ shift),
            )
        elif isinstance(expression, cp.atoms.affine.affine_atom.AffAtom):
            stand_ins = [cp.Variable(arg.shape) if arg.variables() else arg for arg in args]
            for arg, stand_in in zip(args, stand_ins, strict=True):
                if arg.variables():
                    matrix, shift = _image(expression.copy(stand_ins), stand_in)
                    yield from self.parts(arg, weights @ matrix)
            self.level += float(weights @ shift)
        elif name == "norm1" or (name == "pnorm" and expression.p == 1):
            yield from self.parts(cp.abs(args[0]), weights[_slices(expression)])
        elif name == "quad_over_lin" and not args[1].variables():
            yield from self.parts(cp.square(args[0]), weights[_slices(expression)] / args[1].value)
        elif name == "power" and expression.p.value == 2 and _is_euclidean(args[0]):
            yield from self.parts(cp.square(args[0].args[0]), weights[_slices(args[0])])
        elif name == "max" and atom_name(args[0]) == "abs":
            yield from self._norms(expression, args[0].args[0], weights)
        elif name == "norm_inf" or _is_euclidean(expression):
            yield from self._norms(expression, args[0], weights)
        elif isinstance(expression, cp.atoms.elementwise.elementwise.Elementwise):
            yield self._elementwise(expression, weights)
        else:
            raise refusal(self.term, f"the atom {name} is not among those it knows")

    def _norms(self, atom: Expression, arg: Expression, weights: Vector) -> Iterator[Regularizer]:
        if not arg.is_affine():
            inner = atom_name(arg)
            raise refusal(
                self.term, f"the atom {atom_name(atom)} holds {inner}, which is not affine"
            )
        (matrix, shift), owner = _image(arg, self.coef), _slices(atom)
        norms: list[Norm] = [GroupNorm(weights[owner], owner)]
        if not _is_euclidean(atom):
            norms = [MaxNorm(weight * (owner == k)) for k, weight in enumerate(weights) if weight]
        for norm in norms:
            if not shift.any():
                yield replace(Regularizer.zero(len(owner)), norms=(norm,)).of(matrix)
            else:
                rows = np.flatnonzero(norm.covered)
                yield Regularizer.mapped(ShiftedNorm(norm.take(rows), shift[rows]), matrix[rows])

    def _elementwise(self, atom: Expression, weights: Vector) -> Regularizer:
        """Each entry must be a function of one linear combination of the coefficients."""
        rows, name = np.flatnonzero(weights), atom_name(atom)
        base = sp.csr_array((len(rows), self.coef.size))

        def leaf(expression: Expression) -> Node | None:
            nonlocal base
            if not expression.is_affine():
                return None
            matrix, shift = _image(expression + np.zeros(atom.shape), self.coef)
            matrix, squares = matrix[rows], (base * base).sum(axis=1)
            base = sp.csr_array(base + scale_rows(1.0 * (squares == 0), matrix))
            squares = (base * base).sum(axis=1)
            ratio = (matrix * base).sum(axis=1) / np.where(squares > 0, squares, 1.0)
            if (abs(matrix - scale_rows(ratio, base)) > 16 * EPS * abs(matrix)).nnz:
                reason = f"the atom {name} combines different linear functions of the coefficients"
                raise refusal(self.term, reason)
            return Sum(ratio, shift[rows])

        node = Reader(self.term, atom.shape, leaf, rows)(atom)
        if node.degree > 2:
            curved = (each for each in node.walk() if isinstance(each, Exp | Log | Logistic))
            name = next((type(each).__name__.lower() for each in curved), "power")
            raise refusal(self.term, f"with the atom {name}, it is not piecewise linear-quadratic")
        signed = combination([node], [np.sign(weights[rows])])
        if (separable := _as_separable(signed, np.abs(weights[rows]))) is not None:
            return Regularizer(separable).of(base)
        return Regularizer.mapped(Piecewise.of(signed, np.abs(weights[rows])), base)


def _as_separable(node: Node, weights: Vector) -> Separable | None:
    """The function as ``l1 * |z| + l2 * z**2``, if that is what it is."""
    quadratics = node.quadratics()
    (level, slope, square), breaks = quadratics.terms, quadratics.breaks
    is_even = np.all(slope[0] == -slope[-1]) and np.all(square[0] == square[-1])
    if level.any() or breaks[np.isfinite(breaks)].any() or not is_even:
        return None
    return Separable(weights * slope[-1], weights * square[-1])


def _image(expression: Expression, variable: Expression) -> tuple[Matrix, Vector]:
    """A and b, where ``vec(expression)`` is ``A @ vec(variable) + b``."""
    for each in expression.variables():
        each.value = np.zeros(each.shape)
    shape = variable.size, expression.size
    jacobian = expression.grad.get(variable, sp.csr_array(shape))
    jacobian = jacobian if sp.issparse(jacobian) else np.reshape(jacobian, shape)
    return sp.csr_array(jacobian.T), np.ravel(expression.value, "F").astype(np.float64)


def _is_euclidean(expression: Expression) -> bool:
    return atom_name(expression) == "pnorm" and expression.p == 2


def _slices(atom: Expression) -> Indices:
    """For each entry of the argument of a reduction, the entry of the result that it goes into."""
    shape, axis = atom.args[0].shape, getattr(atom, "axis", None)
    if axis is None:
        return np.zeros(atom.args[0].size, np.intp)
    kept = np.zeros(shape).sum(axis=axis, keepdims=True).shape
    return np.broadcast_to(np.arange(atom.size).reshape(kept, order="F"), shape).ravel("F")
