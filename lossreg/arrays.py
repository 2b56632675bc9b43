"""Array types, and the few helpers that every layer uses."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray
from scipy.linalg.blas import dtrsv

from lossreg.clock import NO_LIMIT
from lossreg.qr import upper_factor

Vector: TypeAlias = NDArray[np.float64]
Table: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Matrix: TypeAlias = Any  # A two-dimensional NumPy array, or a SciPy sparse array.

EPS = float(np.finfo(np.float64).eps)
_ROOT_HALF = 0.5**0.5
_CHUNK_ENTRIES = 2**16  # Dense rows are weighted in chunks that stay in the cache.
_TILE = 192  # The side of the squares in which a table changes its layout.
WELL_CONDITIONED = 1e-5  # Cross products leave 11 digits if their eigenvalues span less than this.
_SPARSE_GAIN = 4  # A sparse entry costs as much as so many dense ones.
_SPARSE_SHARE = 0.1  # With fewer nonzero entries, a matrix that a solver stacks is held as sparse.


def power_of_two(size: ArrayLike) -> Any:
    """The power of two nearest to each size, or 1 for 0. Dividing by it never rounds."""
    if isinstance(size, float):
        return np.float64(math.ldexp(1.0, math.frexp(max(size, 0.0) * _ROOT_HALF)[1]))
    return np.ldexp(1.0, np.frexp(np.fmax(size, 0.0) * _ROOT_HALF)[1])


def clip(values: Any, low: Any, high: Any) -> Vector:
    """``np.clip`` without its Python wrappers, which dominate on short vectors."""
    return np.minimum(np.maximum(values, low), high)


def dense(matrix: Matrix) -> Table:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def product(left: Table, right: Matrix, out: Table | None = None) -> Table:
    """``left @ right``, written to ``out`` if that is given."""
    if not sp.issparse(right):
        return np.matmul(left, right, out=out)
    return np.positive(left @ right, out=out)


def accurate_product(u: Vector, matrix: Matrix) -> Vector:
    """``u @ matrix`` by NumPy's pairwise sums, whose error hardly grows with the rows.

    A running sum of like terms errs the same way each time, as it does on rows sorted by class.
    """
    if not sp.issparse(matrix):
        parts = slices(matrix.shape[1], _CHUNK_ENTRIES // len(u))
        sums = [np.multiply(matrix[:, part].T, u, order="C").sum(axis=1) for part in parts]
        return np.concatenate([[], *sums])
    terms = sp.csc_array(matrix, dtype=np.float64, copy=True)
    terms.data *= u[terms.indices]
    return terms.sum(axis=0)


def scale_rows(factors: Vector, matrix: Matrix) -> Matrix:
    if not sp.issparse(matrix):
        return factors[:, None] * matrix
    scaled = sp.csr_array(matrix, dtype=np.float64, copy=True)
    scaled.data *= np.repeat(factors, np.diff(scaled.indptr))
    scaled.eliminate_zeros()
    return scaled


def squared_lengths(matrix: Matrix) -> Vector:
    """Of the rows."""
    if not sp.issparse(matrix):
        return np.einsum("ij,ij->i", matrix, matrix)
    return type(matrix)((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape).sum(axis=1)


def compact(matrix: Matrix) -> Matrix:
    """Stored by columns, and sparse or dense as its products are quicker."""
    nonzero = matrix.nnz if sp.issparse(matrix) else np.count_nonzero(matrix)
    if nonzero < _SPARSE_SHARE * math.prod(matrix.shape):
        return sp.csc_array(matrix)
    return np.asfortranarray(dense(matrix))


def slices(count: int, length: int) -> list[slice]:
    """``range(count)`` in consecutive parts of this length, or of 1 if that is more."""
    length = max(length, 1)
    return [slice(start, start + length) for start in range(0, count, length)]


def row_chunks(matrix: Matrix, width: int) -> list[slice]:
    """For weighting ``width`` of its columns. A sparse matrix is taken whole."""
    n = matrix.shape[0]
    height = n if sp.issparse(matrix) else max(256, width, _CHUNK_ENTRIES // max(width, 1))
    return slices(n, height)


def copy_rows(source: Table, rows: Indices | None, target: Table) -> None:
    """Copy some rows, or for None all, to a column-major table, with no second copy on the way.

    Between layouts a plain copy would miss the cache on every entry, so it goes tile by tile.
    """
    if rows is not None and source.flags.f_contiguous and source.dtype == target.dtype:
        np.take(source.T, rows, axis=1, out=target.T, mode="clip")
        return
    for across in slices(source.shape[1], _TILE):
        for down in slices(len(target), _TILE):
            target[down, across] = source[down if rows is None else rows[down], across]


def gram(matrix: Matrix, weights: Vector) -> Table:
    """``matrix' diag(weights) matrix``, for weights that are not negative."""
    total = np.zeros((matrix.shape[1],) * 2)
    if sp.issparse(matrix):  # Rows that are mostly full are far quicker as dense ones.
        matrix = sp.csr_array(matrix)
        is_full = _SPARSE_GAIN * np.diff(matrix.indptr) > matrix.shape[1]
        for part in slices(int(is_full.sum()), _CHUNK_ENTRIES // (matrix.shape[1] + 1) + 256):
            full = np.flatnonzero(is_full)[part]
            total += gram(matrix[full].toarray(), weights[full])
        weights = np.where(is_full, 0.0, weights)
    for rows in row_chunks(matrix, matrix.shape[1]):
        block = scale_rows(np.sqrt(weights[rows]), matrix[rows])
        total += dense(block.T @ block)
    return total


def cholesky(matrix: Table) -> Table:
    """The upper factor. SciPy's would wake a second pool of threads, which then fights NumPy's."""
    return np.asarray(np.linalg.cholesky(matrix, upper=True), np.float64, "C")


def eigh(matrix: Table) -> tuple[Vector, Table]:
    """The eigenvalues and eigenvectors of a symmetric matrix. Ctrl-C can stop the wait."""
    return NO_LIMIT.call(partial(np.linalg.eigh, matrix), 10.0 * len(matrix) ** 3)


def solve_triangle(upper: Table, right: Vector, transposed: bool = False) -> Vector:
    return dtrsv(upper.T, right, lower=True, trans=not transposed) if len(right) else right


def solve_with_factor(upper: Table, right: Vector) -> Vector:
    """The x with R' R x = right, for an upper triangle R."""
    return solve_triangle(upper, solve_triangle(upper, right, transposed=True))


def triangle(blocks: Iterable[Table]) -> Table:
    """The factor R of the blocks, one above the other: the same cross products, in fewer rows."""
    factors: list[Table] = []
    for block in blocks:
        table = np.vstack([*factors, block])
        factors = [upper_factor(table) if table.size else table]
    return factors[0]


def quick_triangle(blocks: Callable[[], Iterable[Table]]) -> Table:
    """The same factor of a tall table, by Cholesky's method if that leaves 11 digits.

    It is several times faster than QR, but it squares the condition number.
    """
    products: Any = sum(block.T @ block for block in blocks())
    nonzero = np.ix_(*[products.diagonal() > 0] * 2)
    used = products[nonzero]
    try:
        cholesky(used - np.diag(WELL_CONDITIONED * used.diagonal()))
    except np.linalg.LinAlgError:
        return triangle(blocks())
    products[nonzero] = cholesky(used)
    return products


def reduce_tall(matrix: Matrix, root: Vector, target: Vector, is_quick: bool = False) -> Table:
    """The cross products of ``root * matrix`` and ``target``, in no more rows than columns."""
    n, p = matrix.shape
    matrix = sp.csr_array(matrix) if sp.issparse(matrix) else matrix
    height = max(4 * p, _CHUNK_ENTRIES // (p + 1))

    def blocks() -> Iterator[Table]:
        for rows in slices(n, height):
            yield np.vstack([dense(scale_rows(root[rows], matrix[rows])).T, target[rows]]).T

    if n <= p + 1:
        return next(blocks())
    return quick_triangle(blocks) if is_quick else triangle(blocks())


def stack_rows(blocks: list[Matrix]) -> Matrix:
    """The blocks one above the other. That is sparse if sparse blocks leave it mostly empty."""
    if not any(block.shape[0] for block in blocks[1:]):
        return blocks[0]
    entries = blocks[0].shape[1] * sum(block.shape[0] for block in blocks)
    if sp.issparse(blocks[0]) or _SPARSE_GAIN * sum(block.size for block in blocks) < entries:
        return sp.vstack([sp.csr_array(block) for block in blocks], format="csc")
    return np.vstack([dense(block) for block in blocks])


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """Runs of consecutive integers, one after the other."""
    offsets = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return offsets + np.arange(len(offsets))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    array.setflags(write=False)
    return array
