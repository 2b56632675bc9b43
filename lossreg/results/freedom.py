"""Degrees of freedom: how far the fitted values follow the targets, summed over the rows.

Near a solution, the coefficients that are at zero or at a bound stay there, and the others move as
those of a ridge regression do. So it is the trace of the smoother ``Z (Z'Z + H)^+ Z'``, where ``Z``
holds the moving columns, weighted by the loss's curvature, and ``H`` is the penalty's curvature.
Where the penalty has none, that is the rank of those columns.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import null_space, orth, svdvals
from scipy.linalg.lapack import dpstrf

from lossreg.arrays import Indices, Matrix, Table, Vector, dense, gram, reduce_tall, scale_rows
from lossreg.model.pieces import ON_KINK
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer

# A column is dependent if this share of it, or of its square in a Gram matrix, is left.
_DEPENDENT = 1e-12
# A kink or a constraint is active within this distance. Fitted values are of order 1.
_TOUCHING = 1e-8
_ROUNDING = 1e-14  # In a curvature, relative to the largest.
_SHARED_LIMIT = 4000  # Up to this many columns, all the points share one factor or Gram matrix.
_SURELY_EXACT = 10  # With this many columns to a row, a fit with all of them is taken to be exact.


class DegreesOfFreedom:
    """The degrees of freedom at points of one problem that are zero outside ``support``."""

    def __init__(self, problem: Problem, support: Indices) -> None:
        if not problem.is_known or problem.region.budgets:
            raise ValueError(
                f"The degrees of freedom of {problem.label} are not known, since it has a "
                "user-written term or a limit on a convex penalty. Use cross-validation."
            )
        self.problem = problem
        if problem.fixed.composites or problem.varying.composites:  # Zeros may be free to move.
            support = np.arange(problem.size)
        self.support = np.unique(problem.layout.with_intercept(support))
        self._last: tuple[Indices, Vector, tuple[int, Vector]] | None = None

    def __call__(self, theta: Vector, lam: float) -> float:
        problem, region = self.problem, self.problem.region
        penalty = problem.penalty(lam)
        is_tied = np.any([abs(x.matrix).sum(axis=0) > 0 for x in penalty.composites], axis=0)
        moves = (theta != 0) | (is_tied & (penalty.separable.l1 == 0))
        moves &= (theta > region.lower) & (theta < region.upper)
        moving = np.flatnonzero(moves | (np.arange(problem.size) >= problem.width))
        if not len(moving):
            return 0.0
        basis, penalty_curvatures = _directions(penalty, theta, moving, self._tight_rows(theta))
        if not penalty_curvatures.any():
            return self._rank(moving, basis)
        if not problem.loss.is_curved:
            # The fit then interpolates the rows on a kink, and does not depend on the others.
            held = dense(problem.design.columns(moving)[self._rows_at_kinks(theta)])
            return _rank_of_gram(gram(_turned(held, basis), np.ones(len(held))))
        if basis is None and problem.loss.least_squares:
            largest = penalty_curvatures.max()
            rank, values = self._remembered_spectrum(moving, penalty_curvatures / largest, theta)
            return rank + float(np.sum(values**2 / (values**2 + largest)))
        rank, values = _spectrum(_turned(self._weighted(moving, theta), basis), penalty_curvatures)
        return rank + float(np.sum(values**2 / (values**2 + 1)))

    def _remembered_spectrum(
        self, moving: Indices, penalty_curvatures: Vector, theta: Vector
    ) -> tuple[int, Vector]:
        """Along a ridge path the penalty's curvature changes only in scale, so this is reused."""
        if self._last is not None:
            last_moving, last_curvatures, spectrum = self._last
            if np.array_equal(last_moving, moving) and np.allclose(
                last_curvatures, penalty_curvatures, _ROUNDING, 0
            ):
                return spectrum
        spectrum = _spectrum(self._weighted(moving, theta), penalty_curvatures)
        self._last = (moving, penalty_curvatures, spectrum)
        return spectrum

    def _weighted(self, moving: Indices, theta: Vector) -> Table:
        problem = self.problem
        if problem.outputs or problem.loss.is_coupled:
            return square_root(problem.loss.hessian(problem.design, problem.fitted(theta), moving))
        if problem.loss.least_squares and len(self.support) <= _SHARED_LIMIT:
            return self._factor[:, np.searchsorted(self.support, moving)]
        curvature = problem.loss.derivatives(problem.fitted(theta))[1]
        return _reduced(problem.design.columns(moving), curvature)

    def _rank(self, moving: Indices, basis: Table | None) -> int:
        if len(self.support) > _SHARED_LIMIT:
            products = _plain_products(self.problem, moving)
        elif self._is_independent:
            return len(moving) if basis is None else basis.shape[1]
        else:
            places = np.searchsorted(self.support, moving)
            products = self._gram[np.ix_(places, places)]
        return _rank_of_gram(_turned(_turned(products, basis).T, basis))

    def _tight_rows(self, theta: Vector) -> Table:
        rows = self.problem.region.rows
        values = rows.matrix @ theta
        slack = np.minimum(values - rows.function.lower, rows.function.upper - values)
        return dense(rows.matrix[slack <= _TOUCHING * (np.abs(rows.matrix) @ np.abs(theta))])

    def _rows_at_kinks(self, theta: Vector) -> Indices:
        problem = self.problem
        assert problem.loss.pieces is not None
        distances = np.abs(problem.fitted(theta) - np.array(problem.loss.pieces.breaks))
        return np.flatnonzero(distances.min(axis=0) <= _TOUCHING)

    @cached_property
    def _gram(self) -> Table:
        return _plain_products(self.problem, self.support)

    @cached_property
    def _is_independent(self) -> bool:
        return _rank_of_gram(self._gram) == len(self.support)

    @cached_property
    def _factor(self) -> Table:
        assert self.problem.loss.least_squares is not None
        return _reduced(
            self.problem.design.columns(self.support), self.problem.loss.least_squares.weight
        )


def saturated_fit(problem: Problem) -> tuple[float, float]:
    """The least squared loss with all columns, and their rank."""
    assert problem.loss.least_squares is not None
    if problem.size > _SURELY_EXACT * problem.n:
        return 0.0, problem.n
    root = np.sqrt(problem.loss.least_squares.weight / 2)
    table = reduce_tall(problem.design.matrix, root, root * problem.loss.least_squares.target)
    X, target = table[:, :-1], table[:, -1]
    theta, _, rank, _ = np.linalg.lstsq(X, target, rcond=_DEPENDENT)
    return float(np.square(target - X @ theta).sum()), int(rank)


def square_root(products: Table) -> Table:
    """Z with ``Z'Z = products``, without the eigenvalues that are rounding error."""
    values, vectors = np.linalg.eigh(products)
    return (vectors * np.sqrt(np.where(values > _DEPENDENT * values[-1], values, 0.0))).T


def _plain_products(problem: Problem, index: Indices) -> Table:
    """A matrix whose null space holds the moves of these coefficients that the loss cannot see."""
    loss, design = problem.loss, problem.design
    if loss.is_coupled:
        return loss.hessian(design, np.zeros(problem.n), index)
    return design.gram(loss.weight, index)


def _directions(
    penalty: Regularizer, theta: Vector, moving: Indices, tight: Table
) -> tuple[Table | None, Vector]:
    """A basis of the moves that keep ties and active constraints, and the penalty's curvatures.

    The basis is None if it is that of the coordinates.
    """
    penalty_curvatures = 2 * penalty.separable.l2[moving]
    if penalty.is_separable and not len(tight):
        return None, penalty_curvatures
    rows = np.vstack([tight[:, moving], dense(penalty.face(theta, ON_KINK)[0][:, moving])])
    rows = rows[rows.any(axis=1)]
    basis = null_space(rows, _DEPENDENT) if len(rows) else np.eye(len(moving))
    hessian = np.diag(penalty_curvatures)
    for norm in penalty.norms:
        hessian += norm.take(moving).hessian(theta[moving])
    for each in penalty.composites:
        matrix = each.matrix[:, moving]
        hessian += dense(matrix.T @ (each.function.curvature(each.matrix @ theta) @ matrix))
    if not hessian.any():
        return basis, np.zeros(basis.shape[1])
    values, vectors = np.linalg.eigh(basis.T @ hessian @ basis)
    return basis @ vectors, np.where(values > _ROUNDING * np.abs(hessian).max(), values, 0.0)


def _spectrum(Z: Table, penalty_curvatures: Vector) -> tuple[int, Vector]:
    """The rank of the columns without curvature, and the singular values of the others."""
    free = orth(Z[:, penalty_curvatures == 0], _DEPENDENT)
    bent = Z[:, penalty_curvatures > 0] / np.sqrt(penalty_curvatures[penalty_curvatures > 0])
    return free.shape[1], svdvals((bent - free @ (free.T @ bent)).T)


def _reduced(X: Matrix, weight: Vector) -> Table:
    if X.shape[0] <= X.shape[1]:
        return dense(scale_rows(np.sqrt(weight), X))
    return reduce_tall(X, np.sqrt(weight), np.zeros(len(weight)))[:, :-1]


def _turned(matrix: Table, basis: Table | None) -> Table:
    return matrix if basis is None else matrix @ basis


def _rank_of_gram(products: Table) -> int:
    largest = products.diagonal().max(initial=0.0)
    return int(dpstrf(products, tol=_DEPENDENT * largest)[2]) if largest > 0 else 0
