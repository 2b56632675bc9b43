"""Paths with penalties of ``D @ theta`` or linear constraints, whose rows are further elements.

Those rows stand below the rows of X. ``t`` is ``lam``, and multiplies the slopes of the rows of D.
Constraints may keep the penalty above zero, so nothing is known in advance of the solution for a
large ``lam``. The first phase therefore solves at an estimate of the first knot, with the linear
constraints tightening as the temporary penalty falls. Unless the penalty is at its least there,
``lam`` then rises until the solution stops moving, and that is where the path starts.
"""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Indices, Table, Vector, compact, stack_rows
from lossreg.model.pieces import Pieces, box_indicator
from lossreg.model.problem import Problem
from lossreg.model.ties import TIED, Ties
from lossreg.solvers.first_point import estimate, net_gradient
from lossreg.solvers.homotopy.engine.walk import BREAK, BREAK_RATE, CURVATURE, SLOPE, SLOPE_RATE
from lossreg.solvers.homotopy.graphs import AT_ZERO, blank, fill, widen
from lossreg.solvers.homotopy.parametrizations import Parametrization
from lossreg.solvers.homotopy.phase import Phase, Position
from lossreg.solvers.homotopy.spaces import RowSpace, Space, design_of, loss_rows

_ZERO = 16 * EPS  # Rows that hold every coefficient at zero leave them this much noise.


class StackedParametrization(Parametrization):
    noise = 1e-12

    def __init__(self, problem: Problem) -> None:
        X, self.loss_pieces, self.weight = loss_rows(problem)
        terms = [problem.region.rows, *problem.fixed.composites, *problem.varying.composites]
        self.matrix = stack_rows([X, *(each.matrix for each in terms)])
        super().__init__(problem)
        self.penalized = problem.varying.involved
        self.ties = Ties.of_kinks(problem)
        origin = problem.region.projected_zero
        self.first_lam = estimate(problem, net_gradient(problem, origin))[0]

    def start(self) -> Position:
        origin = self.problem.region.projected_zero
        rows = self._at(self.first_lam)[..., self.size :]
        z = self.matrix @ origin
        piece = np.count_nonzero(z > rows[BREAK], axis=0)
        piece[self._constraints(len(self.weight))] = 1
        index = np.arange(len(z))
        inputs = rows[CURVATURE, piece, index] * z + rows[SLOPE, piece, index]
        segments = np.append(np.full(self.size, AT_ZERO), 2 * piece).astype(np.int16)
        return Position(np.append(origin, inputs), segments)

    def first_phases(self, position: Position) -> Iterator[Phase]:
        graphs = self._at(self.first_lam)
        widen(graphs[..., : self.size], self.movable.astype(float))
        rows = self._constraints(self.size + len(self.weight))
        graphs[BREAK_RATE, 0, rows] = -1 / self.space.u_scale[rows]
        graphs[BREAK_RATE, 1, rows] = 1 / self.space.u_scale[rows]
        yield Phase(graphs, 0.0, self.movable)
        position.t = self.first_lam
        if not self._is_penalty_least(position.inputs[: self.size]):
            yield Phase(self._along_lam(), np.inf, self.movable, self.first_lam)

    def phases(self, position: Position, lam_min: float) -> Iterator[Phase]:
        yield Phase(self._along_lam(), lam_min, self.movable, falls_from=position.t)

    def own_multipliers(self, u: Vector, theta: Vector) -> Vector:
        """Rows that were reduced to a square are not the problem's, so those get the gradient."""
        problem = self.problem
        if len(self.weight) == problem.n:
            return u
        return np.append(problem.loss.gradient(problem.fitted(theta)), u[len(self.weight) :])

    def exactly_tied(self, support: Indices, values: Table) -> Table:
        is_noise = np.abs(values) <= _ZERO * self.problem.region.extent.min()
        thetas = np.zeros((len(values), self.size))
        thetas[:, support] = np.where(is_noise, 0.0, values)
        reach = TIED * np.abs(thetas).max(axis=1, keepdims=True)
        return self.ties.within(thetas, reach).take(support, axis=1)

    def _is_penalty_least(self, theta: Vector) -> bool:
        """Whether it is so but for rounding. No greater ``lam`` then moves the solution."""
        varying = self.problem.varying
        return varying.value(theta) - varying.rounding(theta, self.noise) <= varying.floor

    def _constraints(self, first: int) -> slice:
        return slice(first, first + len(self.problem.region.rows))

    def _along_lam(self) -> Table:
        problem = self.problem
        region = problem.region
        box = box_indicator(region.rows.function.lower, region.rows.function.upper)
        # The pieces of each kind of element, their number, and whether t multiplies their slopes.
        parts: list[tuple[Pieces, int, int]] = [
            (problem.fixed.separable.within(region.lower, region.upper).pieces, self.size, SLOPE),
            (self.loss_pieces, len(self.weight), SLOPE),
            (box, len(region.rows), SLOPE),
        ]
        for penalty, slopes in [(problem.fixed, SLOPE), (problem.varying, SLOPE_RATE)]:
            for term in penalty.composites:
                assert term.function.pieces is not None
                parts.append((term.function.pieces, len(term), slopes))
        graphs = blank(len(self.space.u_scale), *(pieces for pieces, _, _ in parts))
        start = 0
        for pieces, length, slopes in parts:
            fill(graphs[..., start : start + length], pieces, slopes)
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
        matrix = self.matrix if sp.issparse(self.matrix) else compact(self.matrix)
        weight = np.full(matrix.shape[0], float(self.problem.n))
        weight[: len(self.weight)] = self.weight
        return RowSpace(self.problem, design_of(self.problem, matrix, weight))
