"""A change of variables, after which a wide problem with an L2 penalty has a column for each row.

Scale the penalized columns so that their weights are 1, and decompose them as ``U S V'``. A
coefficient vector outside the span of V changes no fitted value, and only adds to the penalty. So
the solution is ``V t``, where t solves the same problem on the columns ``U S``, whatever the loss.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lossreg.arrays import Indices, Table, Vector, power_of_two
from lossreg.clock import Clock, OutOfTimeError
from lossreg.data.outputs import OutputColumns, columns_of, row_weights
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import restrict
from lossreg.model.separable import Separable
from lossreg.results.vertices import Vertices
from lossreg.solvers.changes import Change
from lossreg.svd import svd_operations, thin_svd

_WIDE = 2  # With fewer penalized columns for each row, the decomposition saves too little.
_MOST_SPREAD = 1e7  # In the scaled columns' sizes. The smallest lose this factor in precision.


def is_wide_ridge(problem: Problem) -> bool:
    """Whether ``lam`` times an L2 term is the only penalty of a wide, dense X.

    Least squares of one response is left out, since its closed form makes the same decomposition.
    """
    varying, design = problem.varying, problem.design
    if problem.loss.is_lazy or problem.is_combinatorial or problem.bounds_gradient:
        return False
    if design.is_sparse or varying.norms or varying.is_mapped or varying.separable.l1.any():
        return False
    if not (problem.is_known and problem.region.is_everywhere and problem.fixed.is_nothing):
        return False
    is_wide = np.count_nonzero(varying.separable.l2 * design.rms) >= _WIDE * problem.n
    return bool(is_wide and (problem.loss.least_squares is None or problem.outputs))


def row_space(problem: Problem, clock: Clock) -> Change | None:
    """None unless it is wide ridge, with comparable columns and one penalty for all outputs."""
    if not is_wide_ridge(problem):
        return None
    design, outputs = problem.design, problem.design.outputs
    X, (columns, _) = columns_of(design)
    l2 = problem.varying.separable.l2[::outputs]
    is_whole = np.array_equal(columns, np.repeat(np.arange(X.shape[1]), outputs))
    if not (is_whole and np.array_equal(np.repeat(l2, outputs), problem.varying.separable.l2)):
        return None
    shrunk = np.flatnonzero(l2 * design.rms[::outputs])
    roots = np.sqrt(l2[shrunk])
    sizes = design.rms[::outputs][shrunk] / roots
    if sizes.max() > _MOST_SPREAD * sizes.min():
        return None
    scaled = X[:, shrunk]
    scaled /= roots
    try:
        left, values, right = clock.call(partial(thin_svd, scaled), svd_operations(*scaled.shape))
    except OutOfTimeError:
        return None

    # The first columns make room for t. Some stay zero, so that the default grid is a wide X's.
    used = np.union1d(shrunk[: len(X) + 1], np.flatnonzero(l2 == 0))
    spanning = np.searchsorted(used, shrunk[: len(values)])
    scale = power_of_two(values / np.sqrt(len(X)))
    matrix = np.asfortranarray(X[:, used] * (l2[used] == 0))
    matrix[:, spanning] = left * (values / scale)
    new_l2 = np.sign(l2[used])
    new_l2[spanning] = scale**-2.0
    right /= roots
    right /= scale[:, None]
    basis = _Basis(shrunk, used, spanning, right, l2, new_l2, outputs)
    return Change(_on_columns(problem, used, matrix, new_l2), basis.to_t, basis.to_theta)


def _on_columns(problem: Problem, used: Indices, matrix: Table, l2: Vector) -> Problem:
    """The problem on some columns of X, which get other values and other weights."""
    outputs = problem.design.outputs
    smaller = restrict(problem, np.isin(np.arange(problem.size) // outputs, used)).problem
    weight, names = row_weights(problem.design), problem.data.columns
    design = smaller.design.with_values(matrix, np.sqrt(weight @ matrix**2 / weight.sum()))
    columns = OutputColumns.of(names.base.take(used[used < len(names.base)]), names.outputs)
    penalty = Regularizer(Separable(np.zeros(smaller.size), np.repeat(l2, outputs)))
    data = replace(smaller.data, design=design, columns=columns)
    return replace(smaller, data=data, varying=penalty)


@dataclass(frozen=True, eq=False)
class _Basis:
    """Each output's coefficients on the columns that are ``shrunk`` are ``t[spanning] @ rows``."""

    shrunk: Indices
    used: Indices  # The column of X that each one of the new problem stands in for.
    spanning: Indices
    rows: Table
    l2: Vector
    new_l2: Vector
    outputs: int

    def to_t(self, theta: Vector) -> Vector:
        """The t of the point in the span that has the same fitted values."""
        table = theta.reshape(-1, self.outputs)
        t = table[self.used] * (self.new_l2 == 0)[:, None]
        products = self.rows @ (self.l2[:, None] * table)[self.shrunk]
        t[self.spanning] = products / self.new_l2[self.spanning, None]
        return t.ravel()

    def to_theta(self, points: Vertices) -> Vertices:
        count, size = len(points.lambdas), len(self.l2) * self.outputs
        t = np.zeros((count, points.size))
        t[:, points.support] = points.values
        thetas = np.zeros((count, size))
        for k in range(self.outputs):
            own = t[:, k :: self.outputs]
            thetas[:, k + self.outputs * self.used] = own
            thetas[:, k + self.outputs * self.shrunk] = own[:, self.spanning] @ self.rows
        return Vertices(points.lambdas, np.arange(size), thetas, size)
