"""Solving equations whose matrix is positive semidefinite, and dense or sparse."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    EPS,
    Mask,
    Matrix,
    Table,
    Vector,
    cholesky,
    dense,
    gram,
    scale_rows,
    solve_with_factor,
)
from lossreg.clock import NO_LIMIT
from lossreg.triangular import solve_sparse

_THIN = 8  # With so few entries to a row, on average, a sparse factor stays sparse.
_SPARSE_SHARE = 0.05  # A square matrix with more of its entries is factorized as a dense one.
_FULL = 10  # A column is nearly full with this many times the root of the size in entries.
_PANEL = 4  # SuperLU's own panels are too wide for the small supernodes of a thin matrix.
_DAMPING_GROWTH = 100
_REFINEMENTS = 4
_WOODBURY_DAMPING = 1e-6  # Relative to the long rows' curvature.
_ROUGH, _MOST_STEPS = 1e-6, 30  # The share of the residual that is left, and the steps for it.
COLUMNS_PER_LONG_ROW = 2  # With fewer, keeping the long rows apart costs more than it saves.


def is_thin(matrix: Matrix) -> bool:
    entries = matrix.nnz if sp.issparse(matrix) else np.count_nonzero(matrix)
    return bool(entries <= _THIN * matrix.shape[0] and _SPARSE_SHARE * matrix.shape[1] > _THIN)


def cross_products(matrix: Matrix, weights: Vector) -> Matrix:
    """``matrix' diag(weights) matrix``, which stays sparse if the matrix is thin."""
    if sp.issparse(matrix) and is_thin(matrix):
        return matrix.T @ scale_rows(weights, matrix)
    return gram(matrix, weights)


def damped_solver(square: Matrix, damping: float = 0.0) -> Callable[[Vector], Vector]:
    """Solves with ``square + damping``. Each diagonal entry also grows by its rounding error.

    That keeps a solution small along the directions in which the matrix is zero but for rounding.
    """
    size = square.shape[0]
    added = damping + 4 * np.sqrt(size) * EPS * np.abs(square.diagonal())
    added[added == 0] = 1.0
    if sp.issparse(square) and square.nnz <= _SPARSE_SHARE * size**2:
        return _sparse_solver(sp.csc_array(square + sp.diags_array(added)))
    upper = damped_cholesky(square, added)
    return lambda right: solve_with_factor(upper, right)


def damped_cholesky(square: Matrix, added: Vector) -> Table:
    """The upper factor of ``square + diag(added)``, with more added if rounding calls for it."""
    diagonal = square.diagonal()
    damped = np.array(dense(square))
    while True:
        np.fill_diagonal(damped, diagonal + added)
        try:
            return NO_LIMIT.call(partial(cholesky, damped), len(damped) ** 3 / 3)
        except np.linalg.LinAlgError:
            if not np.any((added > 0) & (added < diagonal)):
                raise
            added = added * _DAMPING_GROWTH


def is_nearly_thin(matrix: Matrix) -> bool:
    """Whether it is sparse, and thin but for a few long rows, such as those of a wide X."""
    if not sp.issparse(matrix):
        return is_thin(matrix)
    is_long = _long_rows(matrix)
    has_few = COLUMNS_PER_LONG_ROW * np.count_nonzero(is_long) <= matrix.shape[1]
    return is_thin(matrix) or (has_few and is_thin(sp.csr_array(matrix)[~is_long]))


def woodbury_solver(matrix: Matrix, weights: Vector) -> Callable[[Vector], Vector]:
    """Solves roughly with ``matrix' diag(weights) matrix``, for a matrix that is nearly thin.

    The long rows go by Woodbury's formula. The others alone may be singular, and are damped. That
    gives a preconditioner, with which a few steps of conjugate gradients suffice.
    """
    matrix = sp.csr_array(matrix)
    is_long = _long_rows(matrix)
    long = scale_rows(np.sqrt(weights[is_long]), matrix[is_long].toarray())
    square = cross_products(matrix[~is_long], weights[~is_long])
    damping = _WOODBURY_DAMPING * np.vecdot(long.T, long.T)
    solve_thin = damped_solver(square + sp.diags_array(damping))
    responses = np.array([solve_thin(row) for row in long])
    solve_long = damped_solver(np.eye(len(long)) + responses @ long.T)

    def multiply(x: Vector) -> Vector:
        return square @ x + long @ x @ long

    def precondition(x: Vector) -> Vector:
        return solve_thin(x) - solve_long(responses @ x) @ responses

    return partial(conjugate_gradients, multiply, precondition, share=_ROUGH)


def conjugate_gradients(
    multiply: Callable[[Vector], Vector],
    precondition: Callable[[Vector], Vector],
    right: Vector,
    share: float,
) -> Vector:
    """The solution that leaves this share of the residual, or the one after a few dozen steps."""
    from scipy.sparse.linalg import LinearOperator, cg

    shape = len(right), len(right)
    matrix = LinearOperator(shape, multiply, dtype=float)
    inverse = LinearOperator(shape, precondition, dtype=float)
    return cg(matrix, right, rtol=share, maxiter=_MOST_STEPS, M=inverse)[0]


def _long_rows(matrix: Matrix) -> Mask:
    return sp.csr_array(matrix).count_nonzero(axis=1) > _SPARSE_SHARE * matrix.shape[1]


def least_squares(matrix: Matrix, target: Vector) -> Vector:
    """By the normal equations, whose error a few refinements take out."""
    solve = damped_solver(cross_products(matrix, np.ones(len(target))))
    solution = np.zeros(matrix.shape[1])
    for _ in range(_REFINEMENTS):
        solution += solve((target - matrix @ solution) @ matrix)
    return solution


def _sparse_solver(square: Matrix) -> Callable[[Vector], Vector]:
    """Nearly full columns would slow the ordering, so they are solved by their Schur complement."""
    is_full = np.diff(square.indptr) > _FULL * np.sqrt(square.shape[0])
    full, thin = np.flatnonzero(is_full), np.flatnonzero(~is_full)
    if not len(full):
        return _thin_solver(square)
    solve_thin = _thin_solver(square[thin][:, thin])
    border = square[:, full].toarray()
    responses = solve_thin(border[thin])
    inverse = np.linalg.pinv(border[full] - border[thin].T @ responses)

    def solve(right: Vector) -> Vector:
        solution = np.empty(len(right))
        solution[full] = inverse @ (right[full] - right[thin] @ responses)
        solution[thin] = solve_thin(right[thin]) - responses @ solution[full]
        return solution

    return solve


def _thin_solver(square: Matrix) -> Callable[[Table], Table]:
    """It keeps SuperLU's triangles, and not its object, which only this thread could free.

    They are stored by columns. So their transposes, which factor the same matrix, are by rows.
    """
    from scipy.sparse.linalg import splu

    try:
        factor = splu(square, "MMD_AT_PLUS_A", 0.0, _PANEL, _PANEL, {"SymmetricMode": True})
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from None
    lower, upper = factor.U.T, factor.L.T
    pivots = lower.diagonal()
    lower.data /= np.repeat(pivots, np.diff(lower.indptr))
    order, places = np.argsort(factor.perm_c), factor.perm_r.copy()

    def solve(right: Table) -> Table:
        halfway = solve_sparse(lower, (right[order].T / pivots).T, lower=True)
        return solve_sparse(upper, halfway, lower=False)[places]

    return solve
