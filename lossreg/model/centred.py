"""A penalty of ``coef - center``. Only the parts that the center moves need a linear map."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Vector
from lossreg.cvx import Expression
from lossreg.model.composite import Composite
from lossreg.model.formula.atoms import ABSOLUTE, SQUARE
from lossreg.model.mapped import Mapped, Piecewise, ShiftedNorm
from lossreg.model.regularizer import Regularizer, UserFunction
from lossreg.model.separable import Separable


def around(penalty: Regularizer, center: Vector) -> Regularizer:
    identity = sp.eye_array(len(center), format="csr")
    l1, l2 = penalty.separable.l1, penalty.separable.l2
    total = Regularizer(
        Separable(np.where(center == 0, l1, 0.0), np.where(center == 0, l2, 0.0)),
        tuple(norm for norm in penalty.norms if not center[norm.covered].any()),
        tuple(Composite(_moved(x.function, x.matrix @ center), x.map) for x in penalty.composites),
        tuple(Composite(_written(x.function, x.matrix @ center), x.map) for x in penalty.written),
    )
    for node, weight in [(ABSOLUTE, l1), (SQUARE, l2)]:
        rows = np.flatnonzero((weight > 0) & (center != 0))
        if len(rows):
            function = Piecewise.of(node.moved(-center[rows]), weight[rows])
            total += Regularizer.mapped(function, identity[rows])
    for norm in penalty.norms:
        rows = np.flatnonzero(norm.covered)
        if center[rows].any():
            total += Regularizer.mapped(ShiftedNorm(norm.take(rows), -center[rows]), identity[rows])
    return total


def _moved(function: Mapped, center: Vector) -> Mapped:
    if isinstance(function, ShiftedNorm):
        return replace(function, shift=function.shift - center)
    if isinstance(function, Piecewise):
        return Piecewise.of(function.term.node.moved(-center), function.weight)
    return replace(function, y=function.y + center)


def _written(function: UserFunction, center: Vector) -> UserFunction:
    return replace(function, formula=partial(_of_difference, function.formula, center))


def _of_difference(
    formula: Callable[[Expression], Expression], center: Vector, coef: Expression
) -> Expression:
    return formula(coef - center)
