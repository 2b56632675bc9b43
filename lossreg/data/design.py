"""The design matrix that solvers see: a centred and scaled copy of X."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    Indices,
    Mask,
    Matrix,
    Table,
    Vector,
    copy_rows,
    power_of_two,
    slices,
    squared_lengths,
)
from lossreg.data.columns import Columns
from lossreg.data.linear_map import Layout, LinearMap
from lossreg.data.numbers import reject_non_finite

_BLOCK_ENTRIES = 2**16  # Dense columns are prepared in blocks that stay in the cache.
_SPARSE_ENTRIES = 2**17
_MAYBE_CONSTANT = 1e-6  # Columns with a smaller spread, relative to their mean, are examined.
SIZE_LIMIT = 1e100  # Sizes from 1 / SIZE_LIMIT to SIZE_LIMIT can be squared and summed safely.


@dataclass(frozen=True, eq=False)
class Design(LinearMap):
    """Columns ``(X - centre) / scale``, then a column of ones if there is an intercept.

    Centring is there for conditioning only: the intercept remains a coefficient like any other.
    So a sparse column is centred only when it is more than half full, which at most doubles it.
    A column that is constant up to rounding centres to exact zeros. Scales are powers of two.
    """

    centre: Vector
    scale: Vector
    rms: Vector  # The weighted root mean square of each column of ``matrix``.
    weight: Vector  # Of each row.

    @cached_property
    def layout(self) -> Layout:
        return Layout(len(self.scale), len(self.rms))

    def take(self, columns: Indices) -> "Design":
        """Some of the columns of X, and the intercept."""
        index = self.layout.with_intercept(columns)
        parts = self.centre[columns], self.scale[columns], self.rms[index], self.weight
        return Design(self.columns(index), *parts)

    def without_intercept(self) -> "Design":
        """The columns stay centred, for a loss that ignores a shift of all fitted values."""
        width = len(self.scale)
        return replace(self, matrix=self.matrix[:, :width], rms=self.rms[:width])

    def deviations(self) -> Vector:
        """The standard deviation of each column; without an intercept, its root mean square."""
        rms = self.rms[: self.layout.width].copy()
        share = self.weight / self.weight.sum()
        if self.layout.has_intercept:
            # A dense column is centred, but rounding leaves a trace of a large mean.
            is_off = self.is_sparse | (self.scale * rms < _MAYBE_CONSTANT * np.abs(self.centre))
            index = (is_off & (rms > 0)).nonzero()[0]
            means = (share @ self)[index] if len(index) else 0.0
            rms[index] = np.sqrt(np.maximum(rms[index] ** 2 - means**2, 0.0))
        return rms

    def adjoint_sizes(self, u: Vector) -> Vector:
        """By the Cauchy-Schwarz inequality, which needs no pass over the matrix."""
        return self.rms * math.sqrt(self._total_weight * u.dot(u / self.weight))

    def column_sizes(self) -> Vector:
        """The root mean square of each column, or 1 if it is all zeros."""
        return np.where(self.rms > 0, self.rms, 1.0)

    @cached_property
    def row_lengths(self) -> Vector:
        """The root mean square of each row, or 1 if it is all zeros."""
        squares = squared_lengths(self.matrix)
        return np.sqrt(np.where(squares > 0, squares / self.shape[1], 1.0))

    @cached_property
    def _total_weight(self) -> float:
        return float(self.weight.sum())


class _Constancy(NamedTuple):
    """Tells which columns vary by rounding error alone, as a sum of shares does."""

    rounding: Vector
    origin: Vector | None

    def level(self, centre: Vector, index: Indices | slice = slice(None)) -> Vector:
        return np.abs(centre if self.origin is None else centre + self.origin[index])

    def holds(self, values: Table, index: Indices) -> Mask:
        """``values`` holds the columns ``index`` of X."""
        first = values[0].astype(np.float64)
        return ((values - first) / self.level(first, index)).std(axis=0) <= self.rounding[index]


def build_design(
    X: Matrix, weight: Vector, intercept: bool, columns: Columns, origin: Vector | None = None
) -> Design:
    """Copy the rows of positive weight into a design. The user's columns are ``origin + X``."""
    rows = weight.nonzero()[0]
    weight = weight[rows]
    build = _from_sparse if sp.issparse(X) else _from_dense
    constancy = _Constancy(columns.rounding(), origin)
    with np.errstate(all="ignore"):
        matrix, centre, scale, size = build(X, rows, weight / weight.sum(), intercept, constancy)
    if not np.isfinite(size).all():
        reject_non_finite(X, columns.describe)
    _require_in_range(matrix, size, columns)
    rms = np.append(size / scale, 1.0) if intercept else size / scale
    return Design(matrix, centre, scale, rms, weight)


def _require_in_range(matrix: Matrix, size: Vector, columns: Columns) -> None:
    """A size of 0 is that of a column of zeros, or of one whose squares underflow."""
    is_suspect = ~((size > 1 / SIZE_LIMIT) & (size < SIZE_LIMIT))
    if sp.issparse(matrix):
        is_suspect &= np.diff(matrix.indptr)[: len(size)] > 0
    suspects = is_suspect.nonzero()[0]
    if len(suspects) == 0:
        return
    nonzero = suspects[(matrix[:, suspects] != 0).sum(axis=0) > 0]
    if len(nonzero):
        raise ValueError(out_of_range(columns.describe(int(nonzero[0]))))


def out_of_range(what: str) -> str:
    return f"{what} has values of a size outside {1 / SIZE_LIMIT:g} to {SIZE_LIMIT:g}. Rescale it."


def _from_dense(
    X: Matrix, rows: Indices, share: Vector, intercept: bool, constancy: _Constancy
) -> tuple[Matrix, Vector, Vector, Vector]:
    n = len(rows)
    p = X.shape[1]
    matrix = np.empty((n, p + intercept), order="F")
    matrix[:, p:] = 1.0
    centre = np.zeros(p)
    scale = np.ones(p)
    size = np.empty(p)
    uniform = share.min() == share.max()
    by_columns = X.flags.f_contiguous and X.dtype == np.float64
    if not by_columns:
        copy_rows(X, rows if n < len(X) else None, matrix[:, :p])
    width = max(1, _BLOCK_ENTRIES // n)
    for start in range(0, p, width):
        part = slice(start, min(start + width, p))
        block = source = matrix[:, part]
        if by_columns and n < len(X):
            copy_rows(X[:, part], rows, block)
        elif by_columns:
            source = X[:, part]
        if intercept:
            centre[part] = share @ source
        np.subtract(source, centre[part], out=block)
        squares = share[0] * np.vecdot(block.T, block.T) if uniform else share @ np.square(block)
        size[part] = np.sqrt(squares)
        if not (squares.min() > 0.5 and squares.max() < 2):
            scale[part] = _scales(size[part])
            block *= 1 / scale[part]
    suspects = (size < _MAYBE_CONSTANT * constancy.level(centre)).nonzero()[0]
    for part in slices(len(suspects), width):
        constant = suspects[part][constancy.holds(X[np.ix_(rows, suspects[part])], suspects[part])]
        matrix[:, constant] = 0.0
        centre[constant] = X[rows[0], constant]
        scale[constant] = 1.0
        size[constant] = 0.0
    return matrix, centre, scale, size


def _from_sparse(
    X: Matrix, rows: Indices, share: Vector, intercept: bool, constancy: _Constancy
) -> tuple[Matrix, Vector, Vector, Vector]:
    """Columns are prepared in blocks, so that the design is the only whole copy."""
    n = len(rows)
    p = X.shape[1]
    X = sp.csc_array(X)
    counts = np.diff(X.indptr)
    room = n + int(np.where(counts > n / 2, n, counts).sum()) if intercept else X.nnz
    data = np.empty(room)
    indices = np.empty(room, sp.get_index_dtype(maxval=max(room, n)))
    starts = np.zeros(p + 1 + intercept, indices.dtype)
    centre, scale, size = np.zeros((3, p))
    cuts = np.searchsorted(X.indptr, np.arange(0, X.nnz, max(_SPARSE_ENTRIES, n)))
    for first, last in pairwise(np.unique([0, *cuts, p]).tolist()):
        part = slice(first, last)
        block = _copied_columns(X, first, last)
        block = block[rows] if n < X.shape[0] else block
        block.sum_duplicates()
        full = np.diff(block.indptr) > n / 2
        if intercept and full.any():
            filled = block[:, full].toarray()
            centre[part][full] = share @ filled
            varies = np.ones(last - first)
            varies[full] = ~constancy.holds(filled, first + full.nonzero()[0])
            centres = sp.csc_array(np.ones((n, 1))) @ sp.csc_array(centre[None, part])
            block -= centres.sorted_indices()  # SciPy then merges them, and keeps the order.
            block.data *= np.repeat(varies, np.diff(block.indptr))
            block.eliminate_zeros()
            block.sort_indices()
        squares = block.data**2, block.indices, block.indptr
        size[part] = np.sqrt(sp.csr_array(squares, block.shape[::-1]) @ share)
        scale[part] = _scales(size[part])
        starts[first : last + 1] = starts[first] + block.indptr
        held = slice(starts[first], starts[last])
        np.multiply(block.data, np.repeat(1 / scale[part], np.diff(block.indptr)), out=data[held])
        indices[held] = block.indices
    if intercept:
        starts[-1] = starts[p] + n
        data[starts[p] : starts[-1]] = 1.0
        indices[starts[p] : starts[-1]] = np.arange(n)
    return sp.csc_array((data, indices, starts), shape=(n, p + intercept)), centre, scale, size


def _copied_columns(X: Matrix, first: int, last: int) -> Matrix:
    """``X[:, first:last]`` in float64. SciPy's slice would test and copy each entry twice."""
    held = slice(X.indptr[first], X.indptr[last])
    starts = X.indptr[first : last + 1]
    parts = X.data[held].astype(np.float64), X.indices[held].copy(), starts - starts[0]
    return sp.csc_array(parts, (X.shape[0], last - first))


def _scales(size: Vector) -> Vector:
    return power_of_two(np.fmin(size, SIZE_LIMIT))
