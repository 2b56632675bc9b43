"""Paths with penalties of ``D @ theta`` or linear constraints, whose rows are further elements.

Those rows stand below the rows of X. ``t`` is ``lam``, and multiplies the slopes of the rows of D.
Constraints may keep the penalty above zero, so nothing is known in advance of the solution for a
large ``lam``. The first phase therefore solves at an estimate of the first knot, with the linear
constraints tightening as the temporary penalty falls. From there ``lam`` rises until the solution
stops moving, and that is where the path starts.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Matrix, Table, Vector, reduce_tall, stack_rows
from lossreg.data.design import Design
from lossreg.model.pieces import Pieces, box_indicator
from lossreg.model.problem import Problem
from lossreg.model.ties import tied_along
from lossreg.solvers import grid
from lossreg.solvers.homotopy.graphs import AT_ZERO, blank, fill, widen
from lossreg.solvers.homotopy.kernels.elements import BREAK_RATE, SLOPE, SLOPE_RATE
from lossreg.solvers.homotopy.parametrizations import Parametrization
from lossreg.solvers.homotopy.phase import Phase, Position
from lossreg.solvers.homotopy.spaces import RowSpace, Space

_ZERO = 16 * EPS  # Rows that hold every coefficient at zero leave them this much noise.
_SPARSE_SHARE = 0.1  # With fewer nonzero entries, the stacked matrix is held as a sparse one.


class StackedParametrization(Parametrization):
    noise = 1e-12

    def __init__(self, problem: Problem) -> None:
        rows, (X, self.loss_pieces, self.weight) = problem.region.rows, _loss_rows(problem)
        self.terms = [*problem.fixed.composites, *problem.varying.composites]
        self.matrix = stack_rows([X, rows.matrix, *(each.matrix for each in self.terms)])
        super().__init__(problem)
        self.penalized = problem.varying.involved
        origin = problem.region.projected_zero
        self.first_lam = grid.estimate(problem, grid.net_gradient(problem, origin))[0]
        self.first_row = self.size + len(self.weight)  # The first element of a linear constraint.

    def start(self) -> Position:
        origin = self.problem.region.projected_zero
        graphs, z = self._at(self.first_lam), self.matrix @ origin
        rows, index = graphs[..., self.size :], np.arange(len(z))
        piece = np.count_nonzero(z > rows[0], axis=0)
        piece[self._constraints(len(self.weight))] = 1
        inputs = rows[-1, piece, index] * z + rows[SLOPE, piece, index]
        segments = np.append(np.full(self.size, AT_ZERO), 2 * piece).astype(np.int16)
        return Position(np.append(origin, inputs), segments)

    def first_phases(self, position: Position) -> Iterator[Phase]:
        graphs, rows = self._at(self.first_lam), self._constraints(self.first_row)
        widen(graphs[..., : self.size], self.movable.astype(float))
        graphs[BREAK_RATE, 0, rows], graphs[BREAK_RATE, 1, rows] = [[-1], [1]] / self.space.u_scale[
            rows
        ]
        yield Phase(graphs, 0.0, self.movable)
        yield Phase(self._along_lam(), np.inf, self.movable, self.first_lam)

    def phases(self, position: Position, lam_min: float) -> Iterator[Phase]:
        yield Phase(self._along_lam(), lam_min, self.movable, falls_from=position.t)

    def exactly_tied(self, support: Indices, values: Table) -> Table:
        thetas = np.zeros((len(values), self.size))
        thetas[:, support] = np.where(
            np.abs(values) > _ZERO * self.problem.region.extent.min(), values, 0.0
        )
        return tied_along(self.problem, thetas).take(support, axis=1)

    def _constraints(self, first: int) -> slice:
        return slice(first, first + len(self.problem.region.rows))

    def _along_lam(self) -> Table:
        problem, region, count = (
            self.problem,
            self.problem.region,
            len(self.problem.fixed.composites),
        )
        own = problem.fixed.separable.within(region.lower, region.upper).pieces
        box = box_indicator(region.rows.function.lower, region.rows.function.upper)
        parts: list[tuple[Any, int]] = [
            (own, self.size),
            (self.loss_pieces, len(self.weight)),
            (box, len(region.rows)),
        ]
        parts += [(each.function.pieces, len(each)) for each in self.terms]
        graphs, start = blank(len(self.space.u_scale), *(pieces for pieces, _ in parts)), 0
        for k, (pieces, length) in enumerate(parts):
            fill(
                graphs[..., start : start + length], pieces, SLOPE if k < 3 + count else SLOPE_RATE
            )
            start += length
        widen(graphs[..., : self.size], problem.varying.separable.l1)
        return graphs

    def _at(self, lam: float) -> Table:
        graphs = self._along_lam()
        graphs[SLOPE] += lam * graphs[SLOPE_RATE]
        graphs[SLOPE_RATE] = 0.0
        return graphs

    def _space(self) -> Space:
        """The tracer sees a problem whose design has all the rows."""
        problem, matrix = self.problem, self.matrix
        if not sp.issparse(matrix):
            is_thin = np.count_nonzero(matrix) < _SPARSE_SHARE * matrix.size
            matrix = sp.csc_array(matrix) if is_thin else np.asfortranarray(matrix)
        weight = np.pad(
            self.weight, (0, matrix.shape[0] - len(self.weight)), constant_values=problem.n
        )
        rms = np.sqrt(weight @ matrix**2 / weight.sum())
        design = Design(matrix, problem.design.centre, problem.design.scale, rms, weight)
        return RowSpace(problem, design)


def _loss_rows(problem: Problem) -> tuple[Matrix, Pieces, Vector]:
    """The loss's rows, their pieces, and the usual size of their multipliers.

    Least squares needs no more rows than columns.
    """
    loss, X, n = problem.loss, problem.design.matrix, problem.n
    assert loss.pieces is not None
    if loss.least_squares is None or n <= problem.size + 1 or sp.issparse(X):
        return X, loss.pieces, loss.weight / loss.weight.mean()
    root = np.sqrt(loss.least_squares.weight)
    table = reduce_tall(X, root, root * loss.least_squares.target) / np.sqrt(n)
    weight = np.full(len(table), float(n))
    return table[:, :-1], Pieces([], [-n * table[:, -1]], [weight]), weight
