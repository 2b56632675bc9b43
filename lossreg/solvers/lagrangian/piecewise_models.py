"""The method of multipliers in a compiled loop, for piecewise quadratic penalties along a grid."""

import numpy as np

from lossreg.arrays import Table, Vector, dense, stack_rows
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.envelopes import Envelopes
from lossreg.solvers.lagrangian.piecewise_form import PiecewiseForm, Term, piecewise_form, widened
from lossreg.solvers.lagrangian.proximal_newton import ModelSolver
from lossreg.solvers.lagrangian.semismooth import SemismoothNewton
from lossreg.solvers.linalg.columns import columns_of

# The first width at each lam. Many rows cross their kinks from one to the next, and few others.
_ROWS_WIDTH = 1e-3
_PENALTY_WIDTH = 1e-6
_NEAR = 1e-14  # The distance from the proximal points that counts as none.
_SMALL_MATRIX = 10_000  # So few entries are quicker to use in a dense table.


class PiecewiseModels(ModelSolver):
    """For positive values of ``lam``, from ``highest`` down to ``lowest``.

    A loss of several pieces is one of the terms. The pieces are affine in ``lam``, so those at the
    two ends give all the others.
    """

    def __init__(self, problem: Problem, highest: float, lowest: float, clock: Clock) -> None:
        loss = problem.loss
        self.includes_loss = loss.pieces is not None and loss.least_squares is None
        self._problem = problem
        self._lowest = lowest
        self._span = highest - lowest or 1.0
        low, high = self._form(lowest), self._form(highest)
        self._functions = _envelopes(low)
        self._low_table = self._functions.table.copy()
        self._low_linear = self._linear = low.linear
        self._linear_rise = high.linear - low.linear
        with np.errstate(invalid="ignore"):  # An infinite entry stays so.
            self._table_rise = np.nan_to_num(_envelopes(high).table - self._low_table)

        size = len(low.linear)
        matrix = stack_rows([term.matrix for term in low.terms] or [np.empty((0, size))])
        if matrix.shape[0] * size <= _SMALL_MATRIX:
            matrix = dense(matrix)
        self._newton = SemismoothNewton(
            columns_of(matrix), self._functions, low.movable, Deadline(clock)
        )
        # A zone's width is its step times the jump in slope, which is taken to be n for a penalty.
        self._room = float(problem.region.extent.min())
        self._steps = np.full(self._functions.count, self._room / problem.n)
        if self.includes_loss:
            self._steps[: problem.n] = loss.weight.mean() / loss.weight
        self._x = np.zeros(size)
        # A heavy ridge term makes tiny values real.
        self._stiffness = 1 + problem.penalty(highest).separable.l2 / problem.n

    def start(self, lam: float, theta: Vector) -> None:
        share = (lam - self._lowest) / self._span
        np.add(self._low_table, share * self._table_rise, out=self._functions.table)
        self._linear = self._low_linear + share * self._linear_rise
        self._x[: len(theta)] = theta
        self._newton.move_to(self._x)
        self._width = _ROWS_WIDTH if self.includes_loss else _PENALTY_WIDTH
        np.multiply(self._width, self._steps, out=self._functions.steps)

    def set_hessian(self, hessian: Table) -> None:
        self._newton.set_hessian(np.pad(hessian, (0, len(self._x) - len(hessian))))

    def minimize(self, linear: Vector, goal: float) -> tuple[Vector, bool]:
        size = len(linear)
        self._newton.linear[:] = self._linear
        self._newton.linear[:size] += linear
        is_solved, self._width = self._newton.converge(
            self._width, self._problem.n, goal, _NEAR * self._room
        )
        self._x = self._newton.snapped()
        theta = self._x[:size].copy()
        theta[np.abs(theta) * self._stiffness <= _NEAR * self._room] = 0.0
        return theta, is_solved

    def _form(self, lam: float) -> PiecewiseForm:
        problem = self._problem
        form = piecewise_form(problem, lam)
        if self.includes_loss:
            assert problem.loss.pieces is not None
            rows = widened(problem.design.matrix, len(form.linear))
            form.terms.insert(0, Term(problem.loss.pieces, rows))
        return form


def _envelopes(form: PiecewiseForm) -> Envelopes:
    terms = [(term.pieces, term.matrix.shape[0]) for term in form.terms]
    return Envelopes([*terms, (form.separable, len(form.linear))])
