"""A penalty that is a sum of squares, in coordinates z in which it is ``l2 @ z**2``.

Write the terms ``L2().of(D)`` as ``|A theta|**2`` on the entries that they involve, and let
``A = Q [R S]`` be the pivoted QR decomposition. Then ``R theta_1 + S theta_2`` are coordinates of
weight 1, and the others move along the null space of A. This is the standard form of Tikhonov
regularization.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg import qr, solve_triangular

from lossreg.arrays import EPS, Indices, Mask, Matrix, Table, Vector, dense, scale_rows
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer


@dataclass(frozen=True, eq=False)
class Quadratic:
    """Outside the ``mixed`` entries, z is ``theta`` itself."""

    l2: Vector
    is_free: Mask  # The coordinates that can move and have no penalty.
    is_shrunk: Mask  # Those that can move and have one.
    mixed: Indices
    factor: Table  # On the mixed entries, ``z = factor @ theta`` wherever z has a penalty.
    basis: Table  # On the mixed entries, ``theta = basis @ z``.

    @classmethod
    def of(cls, problem: Problem) -> "Quadratic":
        """The penalty that ``lam`` multiplies."""
        penalty, region = problem.varying, problem.region
        l2 = penalty.separable.l2
        movable = (region.lower < region.upper) & (problem.design.rms > 0)
        mixed = mapped_entries(penalty)
        factor = basis = np.empty((0, 0))
        if len(mixed):
            factor, basis = _standard_form(_root(penalty, mixed))
            l2 = l2.copy()
            l2[mixed] = factor.any(axis=1)
            movable[mixed] = True
        return cls(l2, movable & (l2 == 0), movable & (l2 > 0), mixed, factor, basis)

    def columns(self, matrix: Matrix) -> Matrix:
        """The columns of a design, or the entries of some gradients, for z."""
        return self._times(matrix, self.basis)

    def to_theta(self, points: Table) -> Table:
        return self._times(points, self.basis.T)

    def penalized(self, thetas: Table) -> Table:
        """The coordinates z of some points, which are right wherever z has a penalty."""
        return self._times(thetas, self.factor.T)

    def _times(self, rows: Matrix, square: Table) -> Matrix:
        if not len(self.mixed):
            return rows
        product = rows.copy()
        product[..., self.mixed] = rows[..., self.mixed] @ square
        return product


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
    involved = [term.matrix.nonzero()[1] for term in penalty.composites]
    return np.unique(np.concatenate(involved)) if involved else np.empty(0, np.intp)


def _root(penalty: Regularizer, mixed: Indices) -> Table:
    """A, where the penalty on these entries is ``|A theta|**2``."""
    l2 = penalty.separable.l2[mixed]
    rows = [sp.diags_array(np.sqrt(l2), format="csr")[l2 > 0]]
    for term in penalty.composites:
        assert term.function.pieces is not None
        weights = term.function.pieces.curvatures[0] / 2
        rows.append(scale_rows(np.sqrt(weights), term.matrix[:, mixed]))
    return np.vstack([dense(each) for each in rows])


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
