"""What couples the elements: X, its Gram matrix alone, or the Gram matrix in the role of X.

Elements are numbered with all coefficients first. A space works on a few columns at a time.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Matrix, Table, Vector, dense, scale_rows
from lossreg.model.problem import Problem
from lossreg.solvers.homotopy.kernels.staircase import Elements
from lossreg.solvers.homotopy.kernels.state import State
from lossreg.solvers.homotopy.systems import Carried, bordered_system, cholesky_system, coupling_of

_MANY_POINTS, _MOSTLY_USED = 16, 0.8  # When it pays to copy the used columns before a product.


class Space(ABC):
    """``families`` says how many elements each column of X stands for."""

    families = 1
    holds_products = True
    u_scale: Vector

    def __init__(self, problem: Problem) -> None:
        self.problem, self.coefs = problem, problem.size
        self.columns: Indices = np.empty(0, np.intp)
        self.block: Matrix = None

    def select(self, columns: Indices) -> None:
        """Work on these columns from now on. ``index`` holds the elements of the working set."""
        if self.block is None or not np.array_equal(columns, self.columns):
            X = self.problem.X
            self._load(columns, X if len(columns) == self.coefs else X[:, columns])
        self.index = np.concatenate([columns, self.coefs + self._rows()])

    def _load(self, columns: Indices, block: Matrix) -> None:
        self.columns, self.block = columns, block

    def _fitted(self, coefs: Table) -> Table:
        used = coefs.any(axis=0)
        if len(coefs) < _MANY_POINTS or used.mean() > _MOSTLY_USED:
            return coefs @ self.block.T
        return coefs[:, used] @ self.block[:, used].T

    @abstractmethod
    def _rows(self) -> Indices: ...

    @abstractmethod
    def system(self, elements: Elements, state: State, carried: Carried | None) -> Any: ...

    @abstractmethod
    def outputs(self, inputs: Table) -> Table:
        """The working set's outputs at several points, from the data."""

    @abstractmethod
    def residuals(self, inputs: Table) -> list[Table]:
        """For each family, vectors whose products with a column of X are its element's outputs."""

    def u_sizes(self, inputs: Table) -> Vector:
        """The size of the rows' inputs at several points, beside their usual size."""
        usual = self.u_scale[self.coefs + self._rows()].sum() if self.families == 1 else 1.0
        return np.abs(inputs[:, len(self.columns) :]).sum(axis=1) / usual


class RowSpace(Space):
    """Each row of the data is an element."""

    holds_products = False

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        weight = problem.weight
        self.u_scale = np.append(np.full(self.coefs, float(len(weight))), weight / weight.mean())

    def _load(self, columns: Indices, block: Matrix) -> None:
        super()._load(columns, block)
        self.coupling = coupling_of(block)

    def _rows(self) -> Indices:
        return np.arange(len(self.problem.y))

    def system(self, elements: Elements, state: State, carried: Carried | None) -> Any:
        return bordered_system(self.block, self.coupling, elements, state, carried)

    def outputs(self, inputs: Table) -> Table:
        coefs, rows = np.hsplit(inputs, [len(self.columns)])
        return np.hstack([-(rows @ self.block), self._fitted(coefs)])

    def residuals(self, inputs: Table) -> list[Table]:
        return [-inputs[:, len(self.columns) :]]


class GramSpace(Space):
    """Least squares, whose rows never change segment and so need not be elements."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert problem.least_squares is not None
        self.weight, self.target = problem.least_squares
        self.u_scale = np.full(self.coefs, self.weight.sum())
        self.gram, self.pull = np.empty((0, 0)), np.empty(0)

    def _load(self, columns: Indices, block: Matrix) -> None:
        """The Gram matrix of columns that stay is kept."""
        old = np.isin(columns, self.columns)
        if 2 * np.count_nonzero(old) <= len(columns):
            gram = self._products(block, block)
        else:
            places = np.minimum(np.searchsorted(self.columns, columns), len(self.columns) - 1)
            gram = self.gram.take(places, axis=0).take(places, axis=1)
            gram[~old] = self._products(block[:, ~old], block)
            gram[:, ~old] = gram[~old].T
        self.gram, self.pull = gram, (self.weight * self.target) @ block
        super()._load(columns, block)

    def _products(self, left: Matrix, right: Matrix) -> Table:
        if np.ptp(self.weight) == 0:  # No copy, and BLAS then sees that X'X is symmetric.
            return np.ascontiguousarray(self.weight[0] * dense(left.T @ right))
        return np.ascontiguousarray(dense(scale_rows(self.weight, left).T @ right))

    def _rows(self) -> Indices:
        return np.empty(0, np.intp)

    def system(self, elements: Elements, state: State, carried: Carried | None) -> Any:
        return cholesky_system(self.gram, elements, state)

    def outputs(self, inputs: Table) -> Table:
        return self.pull - inputs @ self.gram

    def residuals(self, inputs: Table) -> list[Table]:
        return [self.weight * (self.target - self._fitted(inputs))]

    def u_sizes(self, inputs: Table) -> Vector:
        return np.ones(len(inputs))


class SelectorSpace(GramSpace):
    """The Dantzig selector: each column also has a row, whose ``z`` is its entry of X'WX theta.

    That matrix is divided by the total weight, and only its block on the working set exists.
    """

    families = 2

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.mass = self.weight.sum()
        self.weight = self.weight / self.mass
        self.u_scale = np.ones(2 * self.coefs)

    def _load(self, columns: Indices, block: Matrix) -> None:
        super()._load(columns, block)
        self.coupling = coupling_of(self.gram)

    def _rows(self) -> Indices:
        return self.columns

    def system(self, elements: Elements, state: State, carried: Carried | None) -> Any:
        return bordered_system(self.gram, self.coupling, elements, state, carried)

    def outputs(self, inputs: Table) -> Table:
        coefs, rows = np.hsplit(inputs, 2)
        return np.hstack([-rows @ self.gram, coefs @ self.gram])

    def residuals(self, inputs: Table) -> list[Table]:
        coefs, rows = np.hsplit(inputs, 2)
        return [self.weight * self._fitted(part) for part in (-rows, coefs)]

    def u_sizes(self, inputs: Table) -> Vector:
        return Space.u_sizes(self, inputs)
