"""A penalty of ``theta - center`` as the same penalty of a new variable, so that it keeps its path.

With ``theta = center + t``, the loss gains the offset ``X @ center`` and the bounds move.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.model.bound_loss import RowSum
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped, ShiftedNorm
from lossreg.model.norms import MaxNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable
from lossreg.results.curves import ClosedForm, Curve
from lossreg.results.vertices import Vertices


class Translation(NamedTuple):
    problem: Problem  # In the variable t.
    center: Vector

    def back(self, curve: Curve) -> Curve:
        """The path of ``theta``, from that of t."""
        moved = replace(curve, vertices=_plus(self.center, curve.vertices), spectrum=None)
        if isinstance(moved, ClosedForm):
            return replace(moved, evaluate=partial(_evaluate, moved.evaluate, self.center))
        return moved


def translation(problem: Problem) -> Translation | None:
    """None unless each coefficient has one center for all its terms, and ``lam`` is on them all."""
    loss, varying, region = problem.loss, problem.varying, problem.region
    is_plain = isinstance(loss, RowSum) and region.is_box and not problem.bounds_gradient
    if not (is_plain and problem.is_known and problem.fixed.is_nothing and varying.composites):
        return None
    assert isinstance(loss, RowSum)
    total = replace(varying, composites=())
    center = np.zeros(problem.size)
    for term in varying.composites:
        found = _centred(term, problem.size)
        if found is None:
            return None
        columns, centers, penalty = found
        if total.covered[columns].any():
            return None
        center[columns] = centers
        total += penalty
    offset = problem.fitted(center) + (0.0 if loss.offset is None else loss.offset)
    region = replace(region, lower=region.lower - center, upper=region.upper - center)
    moved = replace(problem, loss=replace(loss, offset=offset), varying=total, region=region)
    return Translation(moved, center)


def _centred(term: Composite[Mapped], size: int) -> tuple[Indices, Vector, Regularizer] | None:
    """The term's columns, their centers, and its penalty on the distances from those."""
    matrix, function = term.matrix, term.function
    columns, factors = matrix.indices, matrix.data
    if np.any(np.diff(matrix.indptr) != 1) or len(np.unique(columns)) < len(columns):
        return None

    def spread(values: Vector) -> Vector:
        return np.bincount(columns, values, size).astype(np.float64)

    zeros = np.zeros(size)
    if isinstance(function, ShiftedNorm) and isinstance(function.norm, MaxNorm):
        norm = MaxNorm(spread(function.norm.weights * np.abs(factors)))
        return columns, -function.shift / factors, Regularizer(Separable(zeros, zeros), (norm,))
    pieces = function.pieces
    if pieces is None:
        return None
    if not pieces.breaks and np.all(pieces.curvatures[0] > 0):
        centers = -pieces.slopes[0] / pieces.curvatures[0] / factors
        l2 = spread(pieces.curvatures[0] * factors**2 / 2)
        return columns, centers, Regularizer(Separable(zeros, l2))
    is_linear = len(pieces.breaks) == 1 and not pieces.is_curved
    if is_linear and np.array_equal(pieces.slopes[0], -pieces.slopes[1]):
        l1 = spread(pieces.slopes[1] * np.abs(factors))
        return columns, pieces.breaks[0] / factors, Regularizer(Separable(l1, zeros))
    return None


def _plus(center: Vector, points: Vertices) -> Vertices:
    support = np.union1d(points.support, np.flatnonzero(center))
    values = np.tile(center[support], (len(points.lambdas), 1))
    values[:, np.searchsorted(support, points.support)] += points.values
    return Vertices(points.lambdas, support, values, points.size)


def _evaluate(evaluate: Callable[[Vector], Vertices], center: Vector, lambdas: Vector) -> Vertices:
    return _plus(center, evaluate(lambdas))
