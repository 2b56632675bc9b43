"""Ridge regression, ``minimize |y - X theta|**2 + lam * theta' D theta``, in closed form.

The optimality conditions are the normal equations ``(X'X + lam * D) theta = X'y``. With the
unpenalized columns projected out and ``X D**-0.5 = U S V'``, the solution is ``D**-0.5 V (S / (S**2
+ lam)) U'y``. So one singular value decomposition gives every ``lam``.
"""

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Mask, Matrix, Table, Vector, dense, scale_rows
from lossreg.model.problem import Problem
from lossreg.results.solution import Solution
from lossreg.results.vertices import Vertices
from lossreg.solvers.homotopy.scope import NAME
from lossreg.solvers.proof import prove

SPARSE_LIMIT = 6000  # The most rows or columns, whichever are fewer, of a sparse X.
_QUICK_GAP = 1e-11  # A point whose gradient shows this relative gap needs no further proof.
_FLAT = 1e-13  # The same for the gradient of an unpenalized column, relative to the total weight.


def applies(problem: Problem) -> bool:
    """Whether the closed form solves a problem whose only penalty is ``lam`` times an L2 term."""
    region = problem.region
    free = np.isinf(region.lower) & np.isinf(region.upper)
    small = not problem.design.is_sparse or min(problem.design.shape) <= SPARSE_LIMIT
    return small and bool(np.all(free | (region.lower == region.upper)))


def operations(problem: Problem) -> float:
    """Roughly the operations of the decomposition. A sparse X is first reduced to a square."""
    short, long = sorted(problem.design.shape)
    return 20.0 * short**3 + 6.0 * short**2 * (short if problem.design.is_sparse else long)


class Ridge:
    """Unpenalized columns are projected out, and the others scaled so that their weights are 1."""

    def __init__(self, problem: Problem, tol: float) -> None:
        assert problem.loss.least_squares is not None
        self.problem, self.tol, region = problem, tol, problem.region
        movable = (region.lower < region.upper) & (problem.design.rms > 0)
        l2, (weight, target) = problem.varying.separable.l2, problem.loss.least_squares
        self.free, self.shrunk = movable & (l2 == 0), movable & (l2 > 0)
        self.roots, root_weight = np.sqrt(l2[self.shrunk]), np.sqrt(weight / 2)
        free = scale_rows(root_weight, problem.design.columns(self.free))
        shrunk = scale_rows(
            1 / self.roots, scale_rows(root_weight, problem.design.columns(self.shrunk)).T
        ).T
        target = root_weight * (target - problem.fitted(region.projected_zero))
        back = None
        if sp.issparse(shrunk):
            free, shrunk, target, back = _dense_equivalent(free, shrunk, target)

        basis, values, right = _svd(free)
        solve_free = (right.T / values) @ basis.T
        self.free_start, self.free_rate = solve_free @ target, solve_free @ shrunk
        size = np.sqrt(np.square(shrunk).sum(axis=0).max(initial=0.0))
        left, self.values, right = _svd(shrunk - basis @ (basis.T @ shrunk), size)
        self.free_rate, self.projection = self.free_rate @ right.T, target @ left
        self.right = right if back is None else (right @ back[0]) @ back[1]

    def __call__(self, lambdas: Vector) -> tuple[Vertices, list[Solution]]:
        """The solutions, and the verdicts on those that needed a closer look."""
        problem = self.problem
        turned = self.values * self.projection / (self.values**2 + lambdas[:, None])
        thetas = np.tile(problem.region.projected_zero, (len(lambdas), 1))
        thetas[:, self.shrunk] = turned @ self.right / self.roots
        thetas[:, self.free] = self.free_start - turned @ self.free_rate.T
        # Columns of very different scales can defeat the decomposition, so every point is checked.
        doubtful = []
        for k in np.flatnonzero(~self._evidently_optimal(lambdas, thetas)):
            doubtful.append(prove(Solution(problem, lambdas[k], thetas[k].copy(), NAME), self.tol))
            thetas[k] = doubtful[-1].theta
        return Vertices(lambdas, np.arange(problem.size), thetas, problem.size), doubtful

    def _evidently_optimal(self, lambdas: Vector, thetas: Table) -> Mask:
        problem = self.problem
        assert problem.loss.least_squares is not None
        (weight, target), ridge = (
            problem.loss.least_squares,
            np.outer(lambdas, problem.varying.separable.l2),
        )
        residuals = target - thetas @ problem.design.matrix.T
        gradients = (weight * residuals) @ problem.design - 2 * ridge * thetas
        values = residuals**2 @ weight / 2 + (ridge * thetas**2).sum(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            gaps = (gradients**2 / (4 * ridge))[:, self.shrunk].sum(axis=1)
        flat = (np.abs(gradients[:, self.free]) <= _FLAT * weight.sum()).all(axis=1)
        return flat & (gaps <= _QUICK_GAP * values)


def _svd(matrix: Table, size: float = 0.0) -> tuple[Table, Vector, Table]:
    """The SVD without the singular values that are rounding error, relative to the largest or
    ``size``.
    """
    wide = matrix.shape[1] > matrix.shape[0]  # LAPACK is much faster on the tall one.
    left, values, right = np.linalg.svd(matrix.T if wide else matrix, full_matrices=False)
    left, right = (right.T, left.T) if wide else (left, right)
    kept = values > 4 * np.sqrt(max(matrix.shape)) * EPS * values.max(initial=size)
    return left[:, kept], values[kept], right[kept]


def _dense_equivalent(
    free: Matrix, shrunk: Matrix, target: Vector
) -> tuple[Table, Table, Vector, tuple[Table, Matrix] | None]:
    """A small dense problem with the same solutions, from the Gram matrix of the shorter side.

    For a wide matrix, two factors lead from its coefficients back to the true ones.
    """
    if shrunk.shape[1] > shrunk.shape[0]:
        vectors, lengths = _square_root(dense(shrunk @ shrunk.T))
        return dense(free), vectors * lengths, target, ((vectors / lengths).T, shrunk)
    whole = sp.hstack([free, shrunk, sp.csc_array(target[:, None])], format="csc")
    gram = dense(whole.T @ whole)
    scale = np.sqrt(np.diag(gram)) + (np.diag(gram) == 0)
    vectors, lengths = _square_root(gram / scale / scale[:, None])
    factor = (vectors * lengths).T * scale
    return factor[:, : free.shape[1]], factor[:, free.shape[1] : -1], factor[:, -1], None


def _square_root(gram: Table) -> tuple[Table, Vector]:
    values, vectors = np.linalg.eigh(gram)
    kept = values > len(values) * EPS * values[-1]
    return vectors[:, kept], np.sqrt(values[kept])
