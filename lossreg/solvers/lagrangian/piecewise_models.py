"""The method of multipliers in a compiled loop, for piecewise quadratic terms and group norms."""

import numpy as np

from lossreg.arrays import Table, Vector, dense, stack_rows
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.lagrangian.envelopes import Envelopes, GroupEnvelopes
from lossreg.solvers.lagrangian.piecewise_form import (
    ZERO,
    PiecewiseForm,
    Term,
    piecewise_form,
    widened,
)
from lossreg.solvers.lagrangian.proximal_newton import ModelSolver
from lossreg.solvers.lagrangian.semismooth import SemismoothNewton
from lossreg.solvers.linalg.columns import columns_of

# The first width at each lam. From one to the next, many rows cross their kinks, and few others.
_COLD_WIDTH = 1e-2
_ROWS_WIDTH = 1e-3
_PENALTY_WIDTH = 1e-6
_NEAR = 1e-14  # The distance from the proximal points that counts as none.
_SMALL_MATRIX = 10_000  # So few entries are quicker to use in a dense table.


class PiecewiseModels(ModelSolver):
    """For one value of ``lam``, or for positive ones from ``highest`` down to ``lowest``.

    A loss of several pieces is one of the terms. The terms' slopes and curvatures are affine in
    ``lam``, so those at the two ends give all the others.
    """

    def __init__(self, problem: Problem, highest: float, lowest: float, clock: Clock) -> None:
        loss = problem.loss
        self.includes_loss = loss.pieces is not None and loss.least_squares is None
        self._problem = problem
        self._lowest = lowest
        self._span = highest - lowest or 1.0
        low = self._form(lowest)
        high = low if highest == lowest else self._form(highest)
        self._functions = _envelopes(low)
        self._low = [self._functions.table.copy(), low.linear, _group_weights(low)]
        ends = [_envelopes(high).table, high.linear, _group_weights(high)]
        with np.errstate(invalid="ignore"):  # An infinite entry stays so.
            self._rises = [np.nan_to_num(b - a) for a, b in zip(self._low, ends, strict=True)]

        size = len(low.linear)
        blocks = [term.matrix for term in low.terms] + [groups.matrix for groups in low.groups]
        matrix = stack_rows(blocks or [np.empty((0, size))])
        if matrix.shape[0] * size <= _SMALL_MATRIX:
            matrix = dense(matrix)
        first = sum(term.matrix.shape[0] for term in low.terms)
        starts = np.cumsum(np.concatenate([[first], *(each.sizes for each in low.groups)]))
        self._groups = GroupEnvelopes(self._functions, starts)
        self._newton = SemismoothNewton(
            columns_of(matrix), self._groups, low.movable, Deadline(clock)
        )

        # A zone's width is its step times the jump in slope, which is taken to be n for a penalty.
        self._room = float(problem.region.extent.min())
        self._steps = np.full(self._functions.count, self._room / problem.n)
        if self.includes_loss:
            self._steps[: problem.n] = loss.weight.mean() / loss.weight
        self._first_width = _COLD_WIDTH
        self._x = np.zeros(size)
        # A heavy ridge term makes tiny values real.
        self._stiffness = 1 + problem.penalty(highest).separable.l2 / problem.n

    def start(self, lam: float, theta: Vector) -> None:
        share = (lam - self._lowest) / self._span
        table, linear, weights = (
            low + share * rise for low, rise in zip(self._low, self._rises, strict=True)
        )
        self._functions.table[:] = table
        self._groups.weights[:] = weights
        self._linear = linear
        self._x[: len(theta)] = theta
        self._newton.move_to(self._x)
        self._width = self._first_width
        self._functions.steps[:] = self._width * self._steps
        self._first_width = _ROWS_WIDTH if self.includes_loss else _PENALTY_WIDTH

    def set_hessian(self, hessian: Table) -> None:
        padded = np.zeros((len(self._x), len(self._x)))
        padded[: len(hessian), : len(hessian)] = hessian
        self._newton.set_hessian(padded)

    def minimize(self, linear: Vector, goal: float) -> tuple[Vector, bool]:
        size = len(linear)
        near = _NEAR * self._room
        self._newton.linear[:] = self._linear
        self._newton.linear[:size] += linear
        is_solved, self._width = self._newton.converge(self._width, self._problem.n, goal, near)
        self._x = self._newton.snapped()
        theta = self._x[:size].copy()
        theta[np.abs(theta) * self._stiffness <= near] = 0.0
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
    terms += [(ZERO, groups.matrix.shape[0]) for groups in form.groups]
    return Envelopes([*terms, (form.separable, len(form.linear))])


def _group_weights(form: PiecewiseForm) -> Vector:
    return np.concatenate([[], *(groups.weights for groups in form.groups)])
