"""The design matrix that solvers see: a centred and scaled copy of X."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    Indices,
    Matrix,
    Table,
    Vector,
    copy_rows,
    dense,
    power_of_two,
    slices,
    squared_lengths,
)
from lossreg.data.columns import Columns
from lossreg.data.linear_map import Layout, LinearMap
from lossreg.data.numbers import reject_non_finite
from lossreg.data.sparse_columns import centred_columns, scale_columns

_BLOCK_ENTRIES = 2**16  # Dense columns are prepared in blocks that stay in the cache.
# In dense entries: the cost of a sparse entry, and the further cost of making a sparse design.
_SPARSE_COST = 3
_SPARSE_SETUP = 20_000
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

    def with_values(self, X: Matrix, rms: Vector) -> "Design":
        """Other columns in the place of these, with the root mean square of each."""
        return replace(self, matrix=X, rms=rms)

    def without_intercept(self) -> "Design":
        """The columns stay centred, for a loss that ignores a shift of all fitted values."""
        width = len(self.scale)
        return replace(self, matrix=self.matrix[:, :width], rms=self.rms[:width])

    def means(self) -> Vector:
        """The weighted mean of each column, over the rows of its own output."""
        return (self.outputs * self.weight / self.weight.sum()) @ self

    def deviations(self) -> Vector:
        """The standard deviation of each column; without an intercept, its root mean square."""
        rms = self.rms[: self.layout.width].copy()
        if self.layout.has_intercept:
            # A dense column is centred, but rounding leaves a trace of a large mean.
            is_off = self.is_sparse | (self.scale * rms < _MAYBE_CONSTANT * np.abs(self.centre))
            index = (is_off & (rms > 0)).nonzero()[0]
            means = self.means()[index] if len(index) else 0.0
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

    def columns(self, X: Matrix, rows: Indices, centre: Vector, size: Vector) -> Indices:
        """The constant ones on these rows, where the columns have this size about this centre."""
        suspects = (size < _MAYBE_CONSTANT * self._level(centre)).nonzero()[0]
        is_constant = np.zeros(len(suspects), bool)
        for part in slices(len(suspects), _BLOCK_ENTRIES // len(rows)):
            index = suspects[part]
            values = dense(X[:, index])[rows]
            first = values[0].astype(np.float64)
            spread = ((values - first) / self._level(first, index)).std(axis=0)
            is_constant[part] = spread <= self.rounding[index]
        return suspects[is_constant]

    def _level(self, centre: Vector, index: Indices | slice = slice(None)) -> Vector:
        return np.abs(centre if self.origin is None else centre + self.origin[index])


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


def gains_as_sparse(X: Table) -> bool:
    """Whether the design of a dense X would have quicker products if X were sparse."""
    n, p = X.shape
    parts = slices(p, _BLOCK_ENTRIES // n)
    counts = np.concatenate([np.count_nonzero(X[:, part], axis=0) for part in parts])
    cost = np.where(counts > n / 2, n, _SPARSE_COST * counts).sum() + _SPARSE_SETUP
    return bool(cost < X.size / 2)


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
    constant = constancy.columns(X, rows, centre, size)
    matrix[:, constant] = 0.0
    centre[constant] = X[rows[0], constant]
    scale[constant] = 1.0
    size[constant] = 0.0
    return matrix, centre, scale, size


def _from_sparse(
    X: Matrix, rows: Indices, share: Vector, intercept: bool, constancy: _Constancy
) -> tuple[Matrix, Vector, Vector, Vector]:
    matrix, centre, size = centred_columns(X, rows, share, intercept)
    scale = _scales(size)
    factors = 1 / scale
    constant = constancy.columns(X, rows, centre, size)
    factors[constant] = size[constant] = 0.0
    scale[constant] = 1.0
    scale_columns(matrix.data, matrix.indptr, factors)
    if len(constant):
        centre[constant] = dense(X[:, constant][rows[:1]])[0]
        matrix.eliminate_zeros()
    return matrix, centre, scale, size


def _scales(size: Vector) -> Vector:
    return power_of_two(np.fmin(size, SIZE_LIMIT))
