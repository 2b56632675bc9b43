"""What couples the elements: X, its Gram matrix alone, or the Gram matrix in the role of X.

Elements are numbered with all coefficients first. A space works on a few columns at a time.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Matrix, Table, Vector, dense, gram, product, scale_rows
from lossreg.data.design import Design
from lossreg.model.problem import Problem
from lossreg.solvers.homotopy.kernels.elements import Elements
from lossreg.solvers.homotopy.kernels.state import State
from lossreg.solvers.homotopy.systems import (
    Factorization,
    bordered_system,
    cholesky_system,
    coupling_of,
)

_MANY_POINTS, _MOSTLY_USED = 16, 0.5  # When it pays to copy the used columns before a product.
_ROOM = 1.25  # The working set may grow by this factor before it is copied whole again.
_IDLE_SHARE = 0.2  # Of the working set, columns that are no longer wanted may stay.
_SPARE_ROWS, _SELDOM_CURVED = 8, 16  # Room for copies of rows: beyond the width, or one in so many.
_ENTRIES_AT_ONCE = 2**15  # Columns are copied by way of a temporary array.


class Space(ABC):
    """``families`` says how many elements each column of X stands for."""

    families = 1
    holds_products = True
    # The usual size of each ``u``. A coefficient's is also the usual total of the rows' inputs.
    u_scale: Vector

    def __init__(self, problem: Problem, design: Design | None = None) -> None:
        self.problem, self.design, self.coefs = problem, design or problem.design, problem.size
        self.row_sizes = problem.loss.weight if design is None else design.weight
        self.clear()

    def clear(self) -> None:
        """Let go of the working set."""
        self.columns: Indices = np.empty(0, np.intp)
        self.block: Matrix = None
        self.coupling: Any = None
        self._copies = np.empty((0, 0))  # Has room for more than the block, which is a view of it.
        self.places = np.full(self.coefs * self.families + len(self._rows()), -1)

    def select(self, wanted: Indices) -> None:
        """Work on at least these columns. Those that stay keep their places, if they can.

        ``index`` holds the elements of the working set, and ``places`` is its inverse.
        """
        columns = self._merged(wanted) if len(self.columns) else wanted
        if columns is self.columns:
            return
        whole, self.block, self.coupling = len(columns) == self.coefs, None, None
        if whole:
            columns, self._copies = np.arange(self.coefs), np.empty((0, 0))
        self._load(columns, self.design.matrix if whole else self._copied(columns))
        self.index = np.concatenate([columns, self.coefs + self._rows()])
        self.places[:] = -1
        self.places[self.index] = np.arange(len(self.index))

    def _merged(self, wanted: Indices) -> Indices:
        """New columns take the places of those that are no longer wanted, and then follow."""
        places, unwanted = self.places[wanted], np.ones(len(self.columns), bool)
        unwanted[places[places >= 0]] = False
        new, vacant = wanted[places < 0], unwanted.nonzero()[0]
        if len(vacant) - len(new) > _IDLE_SHARE * len(self.columns):
            return wanted
        if not len(new):
            return self.columns
        columns = np.concatenate([self.columns, new[len(vacant) :]])
        columns[vacant[: len(new)]] = new[: len(vacant)]
        return columns

    def _fresh(self, columns: Indices) -> Indices:
        """The places that these columns do not hold yet."""
        return (self.places[columns] != np.arange(len(columns))).nonzero()[0]

    def _copied(self, columns: Indices) -> Matrix:
        """Dense columns that keep their places are not copied again."""
        X, count, places = self.design.matrix, len(columns), self._fresh(columns)
        if sp.issparse(X):
            return X[:, columns]
        if count > self._copies.shape[1]:
            del self._copies
            self._copies = np.empty((len(X), min(int(_ROOM * count), self.coefs)), order="F")
            places = np.arange(count)
        for part in np.array_split(places, 1 + len(places) * len(X) // _ENTRIES_AT_ONCE):
            self._copies[:, part] = X[:, columns[part]]
        return self._copies[:, :count]

    def _load(self, columns: Indices, block: Matrix) -> None:
        self.columns, self.block = columns, block

    def _fitted(self, coefs: Table, out: Table | None = None) -> Table:
        few_used = np.count_nonzero(coefs[-1]) < _MOSTLY_USED * len(self.columns)
        if few_used and len(coefs) >= _MANY_POINTS:
            used = coefs.any(axis=0)
            return product(coefs[:, used], self.block[:, used].T, out)
        return product(coefs, self.block.T, out)

    @abstractmethod
    def _rows(self) -> Indices: ...

    @abstractmethod
    def system(
        self, elements: Elements, state: State, factorization: Factorization | None
    ) -> Any: ...

    @abstractmethod
    def outputs(self, inputs: Table) -> Table:
        """The working set's outputs at several points, from the data."""

    @abstractmethod
    def residuals(self, inputs: Table) -> list[Table]:
        """For each family, vectors whose products with a column of X are its element's outputs."""


class RowSpace(Space):
    """Each row of the data is an element, or else each row of another ``design``."""

    holds_products = False

    def __init__(self, problem: Problem, design: Design | None = None) -> None:
        super().__init__(problem, design)
        sizes = self.row_sizes if design else self.row_sizes / self.row_sizes.mean()
        self.u_scale = np.append(np.full(self.coefs, float(problem.n)), sizes)

    def _load(self, columns: Indices, block: Matrix) -> None:
        super()._load(columns, block)
        # Only rows on a kink or a curved piece move. On kinks, there is about one for each column.
        on_kinks = len(columns) + _SPARE_ROWS
        moving = 1 + block.shape[0] // _SELDOM_CURVED if self.problem.loss.is_curved else on_kinks
        self.coupling = coupling_of(block, block if sp.issparse(block) else None, moving)

    def _rows(self) -> Indices:
        return np.arange(self.design.shape[0])

    def system(self, elements: Elements, state: State, factorization: Factorization | None) -> Any:
        return bordered_system(
            self.block, self.coupling, elements, state, factorization, self.places
        )

    def outputs(self, inputs: Table) -> Table:
        coefs, rows = inputs[:, : len(self.columns)], inputs[:, len(self.columns) :]
        outputs = np.empty_like(inputs)
        neg_gradients = product(rows, self.block, outputs[:, : len(self.columns)])
        neg_gradients *= -1.0
        self._fitted(coefs, outputs[:, len(self.columns) :])
        return outputs

    def residuals(self, inputs: Table) -> list[Table]:
        return [-inputs[:, len(self.columns) :]]


class GramSpace(Space):
    """Least squares, whose rows never change segment and so need not be elements."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert problem.loss.least_squares is not None
        self.weight, self.target = problem.loss.least_squares
        self.u_scale = np.full(self.coefs, self.weight.sum())
        self.is_uniform = (self.weight == self.weight[0]).all()

    def clear(self) -> None:
        super().clear()
        self.gram, self.neg_gradient = np.empty((0, 0)), np.empty(0)

    def _load(self, columns: Indices, block: Matrix) -> None:
        """Compute the Gram matrix of the working set, reusing that of the columns that stay."""
        kept, fresh = min(len(columns), len(self.columns)), self._fresh(columns)
        if 2 * len(fresh) >= len(columns):
            self.gram = self._products(block, block)
        else:
            if len(columns) != len(self.gram):
                old, self.gram = self.gram, np.empty((len(columns),) * 2)
                self.gram[:kept, :kept] = old[:kept, :kept]
                del old
            self.gram[fresh] = products = self._products(block[:, fresh], block)
            self.gram[:, fresh] = products.T
        self.neg_gradient = (self.weight * self.target) @ block
        super()._load(columns, block)

    def _products(self, left: Matrix, right: Matrix) -> Table:
        if self.is_uniform:  # No copy, and BLAS then sees that X'X is symmetric.
            return np.ascontiguousarray(self.weight[0] * dense(left.T @ right))
        if left is right:
            return gram(left, self.weight)
        return np.ascontiguousarray(dense(scale_rows(self.weight, left).T @ right))

    def _rows(self) -> Indices:
        return np.empty(0, np.intp)

    def system(self, elements: Elements, state: State, factorization: Factorization | None) -> Any:
        return cholesky_system(self.gram, elements, state, factorization, self.places)

    def outputs(self, inputs: Table) -> Table:
        return self.neg_gradient - inputs @ self.gram

    def residuals(self, inputs: Table) -> list[Table]:
        return [self.weight * (self.target - self._fitted(inputs))]


class DantzigSpace(GramSpace):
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
        self.coupling = coupling_of(self.gram.T, self.gram)  # It is symmetric, so no copy is made.

    def _rows(self) -> Indices:
        return self.columns

    def system(self, elements: Elements, state: State, factorization: Factorization | None) -> Any:
        return bordered_system(
            self.gram, self.coupling, elements, state, factorization, self.places
        )

    def outputs(self, inputs: Table) -> Table:
        (coefs, rows), outputs = _halves(inputs), np.empty_like(inputs)
        neg_gradients, fitted = _halves(outputs)
        np.negative(np.matmul(rows, self.gram, out=neg_gradients), out=neg_gradients)
        np.matmul(coefs, self.gram, out=fitted)
        return outputs

    def residuals(self, inputs: Table) -> list[Table]:
        coefs, rows = _halves(inputs)
        return [self.weight * self._fitted(part) for part in (-rows, coefs)]


def _halves(table: Table) -> tuple[Table, Table]:
    half = table.shape[1] // 2
    return table[:, :half], table[:, half:]
