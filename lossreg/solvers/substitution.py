"""A change of variables, after which a penalty of linear maps is a plain penalty.

A penalty of ``theta - center`` is one of ``t = theta - center``, for which the loss gains an offset
and the bounds move. Fusion or a trend is the lasso of the differences ``t = T theta``, for which
the design becomes ``X T^-1``, a table of cumulative sums. T is triangular: each difference replaces
the last of its coefficients. The path then takes about as long as the plain penalty's.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Matrix, Table, Vector, power_of_two, reduce_tall
from lossreg.data.outputs import columns_of, row_weights
from lossreg.model.bound_loss import RowSum
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped, ShiftedNorm, is_norm
from lossreg.model.norms import GroupNorm, MaxNorm
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.separable import Separable
from lossreg.results.vertices import Vertices
from lossreg.solvers.changes import Change
from lossreg.solvers.homotopy.scope import Kind, kind_of
from lossreg.triangular import solve_in_place, solve_sparse

_ROUNDING = 8 * EPS
_MOST_CANCELLATION = 1e5  # A cumulative sum may lose no more than this factor of its precision,
_MOST_IF_WIDE = 1e9  # or this one on wide data, where the other solvers are far slower.
_EXACT, _NEARLY_DEPENDENT = 1e-13, 1e-8  # Singular values, relative to the largest.


@dataclass(frozen=True, eq=False)
class _Triangular:
    """``T theta = center + t / scale``, where T is the identity if it is None."""

    center: Vector
    T: Matrix | None = None
    scale: Vector | float = 1.0

    def to_t(self, theta: Vector) -> Vector:
        """A difference that is only rounding error becomes zero."""
        t = (theta if self.T is None else self.T @ theta) - self.center
        return np.where(np.abs(t) <= _ROUNDING * np.abs(theta), 0.0, self.scale * t)

    def to_theta(self, points: Vertices) -> Vertices:
        support = np.union1d(points.support, np.flatnonzero(self.center))
        if self.T is not None:
            support = np.arange(points.size)
        entries = np.zeros((len(support), len(points.lambdas)))  # A row for each, as T needs them.
        scale = np.broadcast_to(self.scale, points.size)[points.support]
        entries[np.searchsorted(support, points.support)] = (points.values / scale).T
        if self.center.any():
            entries += self.center[support, None]
        if self.T is not None:
            solve_in_place(self.T, entries, lower=True)
        return Vertices(points.lambdas, support, entries.T, points.size)


class _Plain(NamedTuple):
    """A term as a ``penalty`` of the entries ``columns`` of t."""

    penalty: Regularizer
    columns: Indices
    centers: Vector
    rows: Matrix  # Those of T.


def substitution(problem: Problem) -> Change | None:
    """None unless ``lam`` is on all the terms, and each of their rows has its own entry of t."""
    varying, region = problem.varying, problem.region
    if problem.is_combinatorial or problem.bounds_gradient or problem.loss.is_lazy:
        return None
    if not (varying.composites and problem.is_known and problem.fixed.is_nothing and region.is_box):
        return None
    if kind_of(problem) is Kind.RIDGE:  # Its closed form makes its own change of coordinates.
        return None
    total = replace(varying, composites=())
    center = np.zeros(problem.size)
    parts = []
    for term in varying.composites:
        part = _plain(term, problem.size)
        if part is None or total.involved[part.columns].any():
            return None
        center[part.columns] = part.centers
        total += part.penalty
        parts.append(part)
    if problem.n >= problem.width and any(x.function.pieces for x in total.composites):
        return None  # On tall data, the method of multipliers is quicker with such pieces.
    problem = replace(problem, varying=total)
    if all(part.rows.nnz == len(part.columns) for part in parts):
        return _translated(problem, _Triangular(center))
    return _with_cumulative_sums(problem, center, _triangle(parts, problem.size))


def _plain(term: Composite[Mapped], size: int) -> _Plain | None:
    """None if two rows end in the same column, or if no solver would gain by the change."""
    matrix, function = sp.csr_array(term.matrix).sorted_indices(), term.function
    counts = np.diff(matrix.indptr)
    if not counts.all() or not matrix.data.all():
        return None
    last = matrix.indptr[1:] - 1
    columns, factors = matrix.indices[last], matrix.data[last]
    if len(np.unique(columns)) < len(columns):
        return None
    matrix.data = _without_rounding(matrix.data / np.repeat(factors, counts))

    def spread(values: Vector) -> Vector:
        return np.bincount(columns, values, size).astype(np.float64)

    zeros = np.zeros(size)
    pieces = function.pieces
    if pieces is not None and len(pieces.breaks) == 1 and not pieces.is_curved:
        if not np.array_equal(pieces.slopes[0], -pieces.slopes[1]):
            return None
        penalty = Regularizer(Separable(spread(pieces.slopes[1] * np.abs(factors)), zeros))
        return _Plain(penalty, columns, pieces.breaks[0] / factors, matrix)
    if is_norm(function, MaxNorm, GroupNorm):
        row_of_entry = np.zeros(size, np.intp)
        row_of_entry[columns] = np.arange(len(columns))
        weights = spread(function.norm.weights * np.abs(factors))
        norm = replace(function.norm.take(row_of_entry), weights=weights)
        penalty = Regularizer(Separable(zeros, zeros), (norm,))
        return _Plain(penalty, columns, -function.shift / factors, matrix)
    if pieces is not None and not pieces.breaks and np.all(pieces.curvatures[0] > 0):
        penalty = Regularizer(Separable(zeros, spread(pieces.curvatures[0] * factors**2 / 2)))
        return _Plain(penalty, columns, -pieces.slopes[0] / pieces.curvatures[0] / factors, matrix)
    if not isinstance(function, ShiftedNorm) and function.is_curved and counts.max() > 1:
        entries = sp.csr_array((factors, columns, np.arange(len(columns) + 1)), matrix.shape)
        return _Plain(Regularizer.mapped(function, entries), columns, zeros[columns], matrix)
    return None


def _without_rounding(ratios: Vector) -> Vector:
    """Units are powers of two. So these ratios keep fused coefficients exactly equal."""
    nearest = np.copysign(power_of_two(np.abs(ratios)), ratios)
    return np.where(np.abs(ratios - nearest) <= _ROUNDING * np.abs(ratios), nearest, ratios)


def _triangle(parts: list[_Plain], size: int) -> Matrix:
    """T has the terms' rows, and rows of the identity for the other entries."""
    rows = sp.vstack([sp.eye_array(size), *(part.rows for part in parts)], format="csr")
    columns = np.concatenate([part.columns for part in parts])
    chosen = np.arange(size)
    chosen[columns] = size + np.arange(len(columns))
    return rows[chosen]


def _with_cumulative_sums(problem: Problem, center: Vector, T: Matrix) -> Change | None:
    """None if they would fill a sparse X, differ among outputs, or cancel or drown some column."""
    design, outputs = problem.design, problem.design.outputs
    X = columns_of(design)[0]
    if design.is_sparse or problem.size != outputs * X.shape[1] or not problem.region.is_everywhere:
        return None
    shared = T[::outputs, ::outputs]
    if (sp.kron(shared, sp.eye_array(outputs)) != T).nnz:
        return None
    sums = np.asfortranarray(solve_sparse(shared.T, X.T, lower=False).T)
    weight, own = row_weights(design), design.rms[::outputs]
    rms = np.sqrt(np.einsum("i,ij,ij->j", weight / weight.sum(), sums, sums))
    terms = np.maximum(np.abs(solve_sparse(shared.T, own, lower=False)), own)
    most = _MOST_IF_WIDE if problem.width > problem.n else _MOST_CANCELLATION
    is_cancelled = terms > most * rms
    is_drowned = ~(rms @ abs(shared) <= most * design.column_sizes()[::outputs])  # Or it overflows.
    if is_cancelled.any() or is_drowned.any():
        return None
    scale = power_of_two(rms)
    sums /= scale
    is_trend = np.diff(T.indptr).max() > 2 and not problem.varying.separable.is_curved
    if is_trend and _are_nearly_dependent(sums):
        return None
    data = replace(problem.data, design=design.with_values(sums, rms / scale))
    scale = np.repeat(scale, outputs)
    summed = replace(problem, data=data, varying=problem.varying.in_units(1 / scale))
    return _translated(summed, _Triangular(center, T, scale))


def _are_nearly_dependent(sums: Table) -> bool:
    """Repeated sums of smooth columns, as spectra have, would defeat a penalty with a kink.

    Exact dependence does no harm.
    """
    table = reduce_tall(sums, np.ones(len(sums)), np.zeros(len(sums)))
    values = np.linalg.svdvals(table)
    shares = values / values.max()
    return bool(np.any((shares > _EXACT) & (shares < _NEARLY_DEPENDENT)))


def _translated(problem: Problem, variables: _Triangular) -> Change | None:
    """With the loss and the bounds measured from the center. None if the loss takes no offset."""
    center = variables.scale * variables.center
    loss, region = problem.loss, problem.region
    if center.any():
        if not isinstance(loss, RowSum):
            return None
        offset = problem.fitted(center) + (0.0 if loss.offset is None else loss.offset)
        region = replace(region, lower=region.lower - center, upper=region.upper - center)
        problem = replace(problem, loss=replace(loss, offset=offset), region=region)
    return Change(problem, variables.to_t, variables.to_theta, variables.T is not None)
