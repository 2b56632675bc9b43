"""What couples the elements: X, its Gram matrix alone, or the Gram matrix in the role of X.

Elements are numbered with all coefficients first. A space works on a few columns at a time.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    Indices,
    Matrix,
    Table,
    Vector,
    dense,
    gram,
    product,
    reduce_tall,
    scale_rows,
)
from lossreg.data.design import Design
from lossreg.model.pieces import Pieces
from lossreg.model.problem import Problem
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.homotopy.engine.walk import (
    BorderedSystem,
    CopyingCoupling,
    Coupling,
    Elements,
    GramSystem,
    ResidualSystem,
    System,
)
from lossreg.solvers.homotopy.graphs import fill
from lossreg.solvers.homotopy.phase import Position
from lossreg.solvers.linalg.columns import columns_of

# It pays to copy the used columns before a product with so many points, if under this share are.
_MANY_POINTS = 16
_MOSTLY_USED = 0.5
_ROOM = 1.25  # The working set may grow by this factor before it is copied whole again.
_IDLE_SHARE = 0.2  # Of the working set, columns that are no longer wanted may stay.
_FEW_ROWS = 3  # Adding up one row in so many is quicker than a product with each column.
_SPARE_ROWS = 8  # Rows on kinks, beyond one for each column, that there is room to copy.
_SELDOM_CURVED = 16  # With curved pieces, there is room to copy one row in so many.
_ENTRIES_AT_ONCE = 2**15  # Columns are copied by way of a temporary array.


class Equations(NamedTuple):
    """What every ``System`` is made from."""

    elements: Elements
    heading: int
    noise: float
    deadline: Deadline


class Space(ABC):
    """``families`` says how many elements each column of X stands for."""

    families = 1
    holds_products = False
    # The usual size of each ``u``. A coefficient's is also the usual total of the rows' inputs.
    u_scale: Vector

    def __init__(self, problem: Problem, design: Design | None = None) -> None:
        self.problem = problem
        self.design = design or problem.design
        self.coefs = problem.size
        self.row_sizes = problem.loss.weight if design is None else design.weight
        self.clear()

    def clear(self) -> None:
        """Let go of the working set."""
        self.columns: Indices = np.empty(0, np.intp)
        self.block: Matrix = None
        self._coupling: Coupling | None = None
        self._copies = np.empty((0, 0))  # Has room for more than the block, which is a view of it.
        self.places = np.full(self.coefs * self.families + len(self._rows()), -1, np.intp)

    def select(self, wanted: Indices) -> None:
        """Work on at least these columns. Those that stay keep their places, if they can.

        ``index`` holds the elements of the working set, and ``places`` is its inverse.
        """
        columns = self._merged(wanted) if len(self.columns) else wanted
        if columns is self.columns:
            return
        self.block = None
        self._coupling = None
        if len(columns) == self.coefs:
            self._copies = np.empty((0, 0))
            self._load(np.arange(self.coefs), self.design.matrix)
        else:
            self._load(columns, self._copied(columns))
        self.index = np.concatenate([self.columns, self.coefs + self._rows()])
        self.places[:] = -1
        self.places[self.index] = np.arange(len(self.index))

    def for_careful_tracing(self, position: Position) -> "Space":
        """The space in which rounding does least harm. The position gains any new elements."""
        return self

    def completed(self, graphs: Table) -> Table:
        """A phase's graphs, with those of any elements that only this space has."""
        return graphs

    def multipliers(self, inputs: Table) -> Table | None:
        """The subgradients of the problem's rows, if they are among the inputs."""
        return None

    @abstractmethod
    def system(self, equations: Equations, is_careful: bool) -> System: ...

    @abstractmethod
    def outputs(self, inputs: Table) -> Table:
        """The working set's outputs at several points, from the data."""

    @abstractmethod
    def residuals(self, inputs: Table) -> list[Table]:
        """For each family, vectors whose products with a column of X are its element's outputs."""

    @abstractmethod
    def _rows(self) -> Indices:
        """The rows that are elements of the working set."""

    def _merged(self, wanted: Indices) -> Indices:
        """New columns take the places of those that are no longer wanted, and then follow."""
        places = self.places[wanted]
        unwanted = np.ones(len(self.columns), bool)
        unwanted[places[places >= 0]] = False
        new = wanted[places < 0]
        vacant = unwanted.nonzero()[0]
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
        X = self.design.matrix
        if sp.issparse(X):
            return X[:, columns]
        count = len(columns)
        places = self._fresh(columns)
        if count > self._copies.shape[1]:
            del self._copies
            self._copies = np.empty((len(X), min(int(_ROOM * count), self.coefs)), order="F")
            places = np.arange(count)
        for part in np.array_split(places, 1 + len(places) * len(X) // _ENTRIES_AT_ONCE):
            self._copies[:, part] = X[:, columns[part]]
        return self._copies[:, :count]

    def _load(self, columns: Indices, block: Matrix) -> None:
        self.columns = columns
        self.block = block

    def _fitted(self, coefs: Table, out: Table | None = None) -> Table:
        few_used = np.count_nonzero(coefs[-1]) < _MOSTLY_USED * len(self.columns)
        if few_used and len(coefs) >= _MANY_POINTS:
            used = coefs.any(axis=0)
            return product(coefs[:, used], self.block[:, used].T, out)
        return product(coefs, self.block.T, out)


class RowSpace(Space):
    """Each row of the data is an element, or else each row of another ``design``."""

    def __init__(self, problem: Problem, design: Design | None = None) -> None:
        super().__init__(problem, design)
        sizes = self.row_sizes if design else self.row_sizes / self.row_sizes.mean()
        self.u_scale = np.append(np.full(self.coefs, float(problem.n)), sizes)

    def multipliers(self, inputs: Table) -> Table | None:
        return inputs[:, len(self.columns) :]

    def system(self, equations: Equations, is_careful: bool) -> System:
        if self._coupling is None:
            self._coupling = self._coupled()
        return BorderedSystem(*equations, self._coupling, is_careful)

    def outputs(self, inputs: Table) -> Table:
        width = len(self.columns)
        outputs = np.empty_like(inputs)
        neg_gradients = product(inputs[:, width:], self.block, outputs[:, :width])
        neg_gradients *= -1.0
        self._fitted(inputs[:, :width], outputs[:, width:])
        return outputs

    def residuals(self, inputs: Table) -> list[Table]:
        return [-inputs[:, len(self.columns) :]]

    def _rows(self) -> Indices:
        return np.arange(self.design.shape[0])

    def _coupled(self) -> Coupling:
        """Only the rows on a kink or on a curved piece have an input that moves."""
        n, width = self.block.shape
        if sp.issparse(self.block):
            return Coupling(columns_of(self.block), columns_of(self.block.T), n // _FEW_ROWS)
        moving = 1 + n // _SELDOM_CURVED if self.problem.loss.is_curved else width + _SPARE_ROWS
        return CopyingCoupling(columns_of(self.block), min(moving, n // _FEW_ROWS))


class ResidualSpace(RowSpace):
    """Least squares with its rows as elements, for columns too dependent for the Gram matrix."""

    def __init__(self, problem: Problem) -> None:
        matrix, self.pieces, weight = loss_rows(problem)
        is_reduced = matrix is not problem.design.matrix
        super().__init__(problem, design_of(problem, matrix, weight) if is_reduced else None)

    def completed(self, graphs: Table) -> Table:
        rows = np.zeros((*graphs.shape[:2], self.design.shape[0]))
        fill(rows, self.pieces)
        return np.concatenate([graphs, rows], axis=2)

    def multipliers(self, inputs: Table) -> Table | None:
        return super().multipliers(inputs) if self.design is self.problem.design else None

    def system(self, equations: Equations, is_careful: bool) -> System:
        return ResidualSystem(*equations, columns_of(self.block))


class _ProductSpace(Space):
    """It holds the Gram matrix of the working set, for least squares."""

    holds_products = True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert problem.loss.least_squares is not None
        self.weight, self.target = problem.loss.least_squares

    def clear(self) -> None:
        super().clear()
        self.gram = np.empty((0, 0))

    def _load(self, columns: Indices, block: Matrix) -> None:
        """The products of the columns that stay are kept."""
        fresh = self._fresh(columns)
        if 2 * len(fresh) >= len(columns):
            del self.gram  # Its memory is released first.
            self.gram = self._products(block, block)
        else:
            self._resize(len(columns))
            products = self._products(block[:, fresh], block)
            self.gram[fresh] = products
            self.gram[:, fresh] = products.T
        super()._load(columns, block)

    def _resize(self, count: int) -> None:
        if count != len(self.gram):
            kept = min(count, len(self.gram))
            old = self.gram
            self.gram = np.empty((count, count))
            self.gram[:kept, :kept] = old[:kept, :kept]

    def _products(self, left: Matrix, right: Matrix) -> Table:
        if (self.weight == self.weight[0]).all():  # No copy, and BLAS sees that X'X is symmetric.
            products = np.ascontiguousarray(dense(left.T @ right))
            products *= self.weight[0]
            return products
        if left is right:
            return gram(left, self.weight)
        return np.ascontiguousarray(dense(scale_rows(self.weight, left).T @ right))


class GramSpace(_ProductSpace):
    """Least squares, whose rows never change segment and so need not be elements."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.u_scale = np.full(self.coefs, self.weight.sum())

    def for_careful_tracing(self, position: Position) -> Space:
        self.clear()
        space = ResidualSpace(self.problem)
        rows = space.pieces.derivatives(space.design @ position.inputs)[0]
        position.inputs = np.append(position.inputs, rows)
        position.segments = np.append(position.segments, np.zeros(len(rows), np.int16))
        return space

    def system(self, equations: Equations, is_careful: bool) -> System:
        return GramSystem(*equations, columns_of(self.gram.T), self.at_zero)

    def outputs(self, inputs: Table) -> Table:
        return self.at_zero - inputs @ self.gram

    def residuals(self, inputs: Table) -> list[Table]:
        return [self.weight * (self.target - self._fitted(inputs))]

    def _rows(self) -> Indices:
        return np.empty(0, np.intp)

    def _load(self, columns: Indices, block: Matrix) -> None:
        super()._load(columns, block)
        self.at_zero = (self.weight * self.target) @ block  # The negative gradient there.


class DantzigSpace(_ProductSpace):
    """The Dantzig selector: each column also has a row, whose ``z`` is its entry of X'WX theta.

    That matrix is divided by the total weight, and only its block on the working set exists.
    """

    families = 2

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.mass = self.weight.sum()
        self.weight = self.weight / self.mass
        self.u_scale = np.ones(2 * self.coefs)

    def system(self, equations: Equations, is_careful: bool) -> System:
        products = columns_of(self.gram.T)  # It is symmetric, so these are its rows too.
        coupling = Coupling(products, products, len(self.gram) // _FEW_ROWS)
        return BorderedSystem(*equations, coupling, is_careful)

    def outputs(self, inputs: Table) -> Table:
        width = len(self.columns)
        outputs = np.empty_like(inputs)
        neg_gradients = np.matmul(inputs[:, width:], self.gram, out=outputs[:, :width])
        neg_gradients *= -1.0
        np.matmul(inputs[:, :width], self.gram, out=outputs[:, width:])
        return outputs

    def residuals(self, inputs: Table) -> list[Table]:
        width = len(self.columns)
        parts = [-inputs[:, width:], inputs[:, :width]]
        return [self.weight * self._fitted(part) for part in parts]

    def _rows(self) -> Indices:
        return self.columns


def loss_rows(problem: Problem) -> tuple[Matrix, Pieces, Vector]:
    """The loss's rows, their pieces, and the usual size of their multipliers.

    Least squares needs no more rows than columns.
    """
    loss = problem.loss
    X = problem.design.matrix
    n = problem.n
    assert loss.pieces is not None
    if loss.least_squares is None or n <= problem.size + 1 or sp.issparse(X):
        return X, loss.pieces, loss.weight / loss.weight.mean()
    root = np.sqrt(loss.least_squares.weight)
    table = reduce_tall(X, root, root * loss.least_squares.target) / np.sqrt(n)
    weight = np.full(len(table), float(n))
    return np.asfortranarray(table[:, :-1]), Pieces([], [-n * table[:, -1]], [weight]), weight


def design_of(problem: Problem, matrix: Matrix, weight: Vector) -> Design:
    """The problem's columns on other rows."""
    rms = np.sqrt(weight @ matrix**2 / weight.sum())
    return Design(matrix, problem.design.centre, problem.design.scale, rms, weight)
