"""The singular value decomposition, without the values that are rounding error."""

import numpy as np

from lossreg.arrays import EPS, WELL_CONDITIONED, Table, Vector


def thin_svd(matrix: Table, size: float = 0.0) -> tuple[Table, Vector, Table]:
    """Rounding error is judged beside the largest value, or beside ``size`` if that is greater."""
    noise = 4 * np.sqrt(max(matrix.shape)) * EPS
    if matrix.shape[1] <= matrix.shape[0]:
        left, values, right = np.linalg.svd(matrix, full_matrices=False)
    else:
        left, values, right = _by_cross_products(matrix, noise) or _by_transpose(matrix)
    rank = np.count_nonzero(values > noise * values.max(initial=size))
    return left[:, :rank], values[:rank], right[:rank]


def _by_cross_products(wide: Table, noise: float) -> tuple[Table, Vector, Table] | None:
    """It is several times faster, but squares the condition number. None unless 11 digits remain.

    The rows may be exactly dependent, as centring makes them.
    """
    squares, vectors = np.linalg.eigh(wide @ wide.T)
    is_kept = squares > WELL_CONDITIONED * squares.max(initial=0.0)
    left = np.flip(vectors[:, is_kept], axis=1).copy()
    values = np.sqrt(np.flip(squares[is_kept]))
    if np.linalg.norm(vectors[:, ~is_kept].T @ wide) > noise * values.max(initial=0.0):
        return None
    return left, values, (left / values).T @ wide


def _by_transpose(wide: Table) -> tuple[Table, Vector, Table]:
    """LAPACK is much faster on a tall matrix."""
    right, values, left = np.linalg.svd(wide.T, full_matrices=False)
    return left.T, values, right.T


def svd_operations(rows: int, columns: int) -> float:
    """Roughly the most that it takes."""
    short, long = sorted((rows, columns))
    return 20.0 * short**3 + 6.0 * short**2 * long
