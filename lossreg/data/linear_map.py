"""Linear maps, and the layout of the vector that they act on."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Table, Vector, accurate_product, gram

_SPARSE_SHARE = 0.25  # With fewer nonzero entries in theta, their columns are worth copying out.


class Layout(NamedTuple):
    """``theta`` has ``size`` entries: ``width`` coefficients, and then any intercept."""

    width: int
    size: int

    @property
    def has_intercept(self) -> bool:
        return self.size > self.width

    def padded(self, values: Any, fill: Any = 0) -> Any:
        """One value for each entry of ``theta``, from one for each coefficient."""
        longer = np.full(self.size, fill, values.dtype)
        longer[: len(values)] = values
        return longer

    def with_intercept(self, columns: Indices) -> Indices:
        return np.append(columns, np.arange(self.width, self.size))

    def coefficients(self, entries: Indices) -> Indices:
        return entries[entries < self.width]


@dataclass(frozen=True, eq=False)
class LinearMap:
    """A matrix A as an operator: ``A @ theta``, and its adjoint ``u @ A``.

    Only factorizations and compiled loops, which depend on the storage, read ``matrix``.
    """

    matrix: Matrix

    outputs = 1  # The fitted values that each row of X has.
    __array_ufunc__ = None  # NumPy then leaves ``u @ A`` to ``__rmatmul__``.

    def __matmul__(self, theta: Vector) -> Vector:
        used = theta.nonzero()[0]
        if len(used) < _SPARSE_SHARE * len(theta):
            return self.columns(used) @ theta[used]
        return self.matrix @ theta

    def __rmatmul__(self, u: Table) -> Table:
        return u @ self.matrix

    def products(self, index: Indices, values: Table) -> Table:
        """``A @ theta`` for each row of the table, which holds these entries of one ``theta``."""
        if len(index) < _SPARSE_SHARE * self.shape[1]:
            return values @ self.columns(index).T
        thetas = np.zeros((len(values), self.shape[1]))
        thetas[:, index] = values
        return thetas @ self.matrix.T

    def accurate_adjoint(self, u: Vector) -> Vector:
        return accurate_product(u, self.matrix)

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    @property
    def stored(self) -> int:
        """The number of entries in memory."""
        return self.matrix.size

    @property
    def is_sparse(self) -> bool:
        return sp.issparse(self.matrix)

    def columns(self, index: Any) -> Matrix:
        return self.matrix[:, index]

    def part(self, index: Indices) -> "LinearMap":
        """Some of the columns, as an operator."""
        return LinearMap(self.columns(index))

    def gram(self, weights: Vector, index: Any) -> Table:
        """``A' diag(weights) A`` on some of the columns."""
        return gram(self.columns(index), weights)

    def adjoint_sizes(self, u: Vector) -> Vector:
        """A bound on ``|u| @ |A|``, to which the rounding error of ``u @ A`` is relative."""
        return np.abs(u) @ np.abs(self.matrix)
