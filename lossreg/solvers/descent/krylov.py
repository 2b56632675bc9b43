"""Ridge on a large sparse X, by conjugate gradients for all values of ``lam`` at once.

With the unpenalized columns projected out and the others scaled to Z, the normal equations are
``(Z'Z + lam) x = Z'y``. Their Krylov space does not depend on ``lam``. So the Lanczos process gives
one basis Q, with ``Q'Z'Z Q = T`` tridiagonal, and each ``lam`` needs only ``(T + lam)^-1``. On wide
data it runs on ``Z Z'``, whose vectors are shorter. Every point is then checked against the data.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import eigh_tridiagonal

from lossreg.arrays import Table, Vector, dense, scale_rows
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.results.vertices import Patch
from lossreg.solvers import ridge
from lossreg.solvers.homotopy.scope import Kind, kind_of

_MOST_FREE = 50  # Unpenalized columns, which are held as a dense table.
_MOST_ENTRIES, _MOST_STEPS = 2**24, 2000  # Of the basis.
_RESIDUAL = 1e-7  # Times the root of lam over the largest eigenvalue, it gives a gap near 1e-14.
_ENTRIES_AT_ONCE = 2**17  # Of the points that are formed and checked together.


def applies(problem: Problem, tol: float) -> bool:
    if not (problem.design.is_sparse and problem.region.is_everywhere and tol >= ridge.QUICK_GAP):
        return False
    return kind_of(problem) is Kind.RIDGE and int(ridge.roles(problem)[0].sum()) <= _MOST_FREE


def along(problem: Problem, lambdas: Vector, clock: Clock) -> Iterator[Patch]:
    """The solutions at as many of the first values, which are positive, as it can prove."""
    (is_free, is_shrunk), rows = ridge.roles(problem), ridge.rows_of(problem)
    free = dense(scale_rows(rows.root_weight, rows.matrix[:, is_free]))
    solve_free, root_weight = np.linalg.pinv(free), rows.root_weight
    scale = is_shrunk / np.sqrt(np.where(is_shrunk, problem.varying.separable.l2, 1.0))

    def projected(u: Table) -> Table:
        return u - u @ solve_free.T @ free.T

    def fitted(x: Table) -> Table:
        return root_weight * (rows.matrix @ (scale * x).T).T

    def adjoint(u: Table) -> Table:
        return scale * (rows.matrix.T @ (root_weight * projected(u)).T).T

    if is_wide := problem.n < problem.size:
        found = _lanczos(
            lambda u: projected(fitted(adjoint(u))), projected(rows.target), lambdas[-1], clock
        )
    else:
        found = _lanczos(lambda x: adjoint(fitted(x)), adjoint(rows.target), lambdas[-1], clock)
    basis, values, vectors = found
    at_once = 1 + _ENTRIES_AT_ONCE // max(problem.design.shape)
    for part in np.split(lambdas, range(at_once, len(lambdas), at_once)):
        x = (vectors[0] / (np.maximum(values, 0.0) + part[:, None])) @ vectors.T @ basis
        x = adjoint(x) if is_wide else x
        thetas = scale * x
        thetas[:, is_free] = (rows.target - fitted(x)) @ solve_free.T
        is_proven = ridge.evidently_optimal(problem, rows, part, thetas)
        if count := int(np.argmin(np.append(is_proven, False))):
            yield Patch(part[:count], np.arange(problem.size), thetas[:count])
        if count < len(part):
            return


def _lanczos(
    apply: Callable[[Vector], Vector], start: Vector, lam: float, clock: Clock
) -> tuple[Table, Vector, Table]:
    """The basis, with each vector as long as ``start``, and the eigenvalues and vectors of T.

    It stops once the residual of conjugate gradients at ``lam`` is small. That residual follows
    from the pivots of ``T + lam``.
    """
    basis, square = [start], float(start @ start) or 1.0
    diagonal: list[float] = []
    beside, pivot, residual = [0.0], 1.0, 1.0
    while True:
        image = apply(basis[-1]) - beside[-1] * basis[max(len(basis) - 2, 0)]
        diagonal.append(float(image @ basis[-1]) / square)
        image -= diagonal[-1] * basis[-1]
        pivot = diagonal[-1] + lam - beside[-1] ** 2 / pivot
        length = math.sqrt(float(image @ image) / square)
        residual *= length / abs(pivot)
        is_full = len(basis) >= min(_MOST_STEPS, _MOST_ENTRIES // len(start))
        if residual <= _RESIDUAL * np.sqrt(lam / (max(diagonal) + lam)) or is_full or clock.expired:
            values, vectors = eigh_tridiagonal(diagonal, beside[1:])
            return np.array(basis), values, vectors
        basis.append(image / length)
        beside.append(length)
