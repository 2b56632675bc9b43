"""A penalty that is a sum of squares, in coordinates z in which it is ``l2 @ z**2``.

Write the terms ``L2().of(D)`` as ``|A theta|**2`` on the entries that they involve, and let
``A = Q [R S]`` be the pivoted QR decomposition. Then ``R theta_1 + S theta_2`` are coordinates of
weight 1, and the others move along the null space of A. This is the standard form of Tikhonov
regularization. Differences are triangular already, so on wide data they are not decomposed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, solve_triangular

from lossreg.arrays import EPS, Indices, Mask, Matrix, Table, Vector, dense, scale_rows
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.triangular import solve_sparse

_MOST_GROWTH = 1e9  # Of rounding errors, in solving with a triangle.


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Outside the ``mixed`` entries, z is ``theta`` itself."""

    l2: Vector
    is_free: Mask  # The coordinates that can move and have no penalty.
    is_shrunk: Mask  # Those that can move and have one.
    mixed: Indices
    factor: Matrix  # On the mixed entries, ``z = factor @ theta`` wherever z has a penalty.
    basis: Any  # On the mixed entries, ``theta = basis @ z``. It is a matrix or an operator.

    @classmethod
    def of(cls, problem: Problem) -> "Quadratic":
        """The penalty that ``lam`` multiplies."""
        penalty, region = problem.varying, problem.region
        l2 = penalty.separable.l2
        movable = (region.lower < region.upper) & (problem.design.rms > 0)
        mixed = mapped_entries(penalty)
        factor = basis = np.empty((0, 0))
        if len(mixed):
            root = _root(penalty, mixed)
            factor, basis = _triangular_form(problem, root) or _standard_form(dense(root))
            l2 = l2.copy()
            l2[mixed] = abs(factor).sum(axis=1) > 0
            movable[mixed] = True
        return cls(l2, movable & (l2 == 0), movable & (l2 > 0), mixed, factor, basis)

    def columns(self, matrix: Matrix) -> Matrix:
        """The columns of a design, or the entries of some gradients, for z."""
        return self._times(matrix, self.basis)

    def free_columns(self, matrix: Matrix) -> Matrix:
        return self.columns(matrix)[:, self.is_free]

    def to_theta(self, points: Table) -> Table:
        return self._times(points, self.basis.T)

    def penalized(self, thetas: Table) -> Table:
        """The coordinates z of some points, which are right wherever z has a penalty."""
        return self._times(thetas, self.factor.T)

    def _times(self, rows: Matrix, square: Any) -> Matrix:
        if not len(self.mixed):
            return rows
        product = rows.copy()
        product[..., self.mixed] = rows.take(self.mixed, axis=-1) @ square
        return product


def decomposed_entries(problem: Problem) -> int:
    """The order of the dense decomposition that the coordinates take."""
    mixed = mapped_entries(problem.varying)
    if not len(mixed) or _triangular_form(problem, _root(problem.varying, mixed)):
        return 0
    return max(len(mixed), sum(map(len, problem.varying.composites)))


def is_quadratic(penalty: Regularizer) -> bool:
    """Whether it consists of L2 terms, of the coefficients or of their linear maps."""
    if penalty.norms or penalty.written or penalty.separable.l1.any():
        return False
    return all(map(_is_sum_of_squares, penalty.composites))


def _is_sum_of_squares(term: Composite[Mapped]) -> bool:
    pieces = term.function.pieces
    if pieces is None or pieces.breaks:
        return False
    return not np.any(pieces.slopes[0]) and term.function.value(np.zeros(len(term))) == 0


def mapped_entries(penalty: Regularizer) -> Indices:
    """The entries of ``theta`` that the penalty's maps involve."""
    is_involved = np.zeros(len(penalty.separable.l2), bool)
    for term in penalty.composites:
        is_involved[term.matrix.nonzero()[1]] = True
    return np.flatnonzero(is_involved)


def _root(penalty: Regularizer, mixed: Indices) -> Matrix:
    """A, where the penalty on these entries is ``|A theta|**2``."""
    l2 = penalty.separable.l2[mixed]
    rows = [sp.diags_array(np.sqrt(l2), format="csr")[l2 > 0]]
    for term in penalty.composites:
        assert term.function.pieces is not None
        weights = term.function.pieces.curvatures[0] / 2
        rows.append(scale_rows(np.sqrt(weights), term.matrix[:, mixed]))
    root = sp.vstack(rows, format="csr")
    root.sort_indices()
    return root


def _triangular_form(problem: Problem, root: Matrix) -> tuple[Matrix, Any] | None:
    """The factor and the basis, where each row of the root replaces the entry in which it ends.

    None unless X is wide, no two rows end in the same entry, and the triangle's inverse grows
    slowly, as that of differences does.
    """
    count, size = root.shape
    if size <= problem.n or not np.diff(root.indptr).all():
        return None
    ends = root.indices[root.indptr[1:] - 1]
    if np.bincount(ends).max() > 1:
        return None
    factor = sp.csr_array((np.ones(count), (ends, np.arange(count))), shape=(size, count)) @ root
    basis = _inverse(factor)
    growth = np.abs(basis @ abs(factor).sum(axis=1)).max()
    return (factor, basis) if growth < _MOST_GROWTH else None


def _inverse(triangle: Matrix) -> Any:
    """That of a lower triangle, as an operator. An empty row counts as one of the identity."""
    from scipy.sparse.linalg import LinearOperator

    diagonal = triangle.diagonal()
    diagonal[diagonal == 0] = 1.0
    unit = scale_rows(1 / diagonal, triangle)
    transposed = sp.csr_array(unit.T)

    def solve(right: Table) -> Table:
        return solve_sparse(unit, (right.T / diagonal).T, lower=True)

    def solve_transposed(right: Table) -> Table:
        return (solve_sparse(transposed, right, lower=False).T / diagonal).T

    return LinearOperator(triangle.shape, solve, solve_transposed, solve, float, solve_transposed)


def _standard_form(root: Table) -> tuple[Table, Table]:
    """The factor, whose rows beyond the rank are zero, and the basis."""
    size = root.shape[1]
    lengths = np.linalg.norm(root, axis=0)
    lengths[lengths == 0] = 1.0
    upper, order = qr(root / lengths, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > max(root.shape) * EPS)
    triangle = np.eye(size)
    triangle[:rank] = upper[:rank]
    factor, basis = np.zeros((2, size, size))
    factor[:rank, order] = upper[:rank] * lengths[order]
    basis[order] = solve_triangular(triangle, np.eye(size)) / lengths[order, None]
    basis[:, rank:] /= np.linalg.norm(basis[:, rank:], axis=0)
    return factor, basis
