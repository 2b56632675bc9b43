"""Proximal Newton: minimize a quadratic model with the penalty, and search along that move.

The compiled loop takes the full steps. This module gives it the loss's derivatives and the Hessian,
and adds the line search and the duality gap where it asks for them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lossreg.arrays import EPS, Table, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.shifts import l1_shifts, subtract_medians
from lossreg.model.sigmoid import Sigmoid
from lossreg.model.softmax import BetweenClasses
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers, norm_subgradients
from lossreg.results.solution import Solution
from lossreg.solvers.descent.blocks import Blocks
from lossreg.solvers.descent.kernels import loop, state
from lossreg.solvers.descent.kernels.hessian import TINY
from lossreg.solvers.descent.quadratic import Quadratic, holds_gram

NAME = "descent"
MAX_ITER = 200
VANISHED = 1e-20  # An objective this small, per row, is taken to be falling to zero.
_DIVERGED = 1e3  # Per row. The null model has a value of order 1.
# The relative accuracy to which the model of a nonquadratic loss is minimized, with the Hessian as
# a matrix and without.
_INEXACTNESS = {True: 1e-2, False: 4e-2}
# The fixed costs of a step and of a new Hessian, and that of a row's derivatives, in operations.
_STEP_OVERHEAD, _RENEWAL_OVERHEAD, _ROW_COST = 5e4, 3e5, 15.0
_SECANT_GAIN = 20.0  # How much longer a Hessian lasts when BFGS updates it.
_SUFFICIENT = 0.1
_STEP_LENGTHS = [0.5**k for k in range(40)]
_SHORT = 0.05  # A step that the line search cuts below this share calls for damping.
_LEAST_DAMPING, _FIRST_DAMPING, _MOST_DAMPING, _DAMPING_DECAY = 1e-12, 3e-2, 1e3, 8.0
# Give up after so many steps that neither halve the error nor lower the value by this share.
_STALLS, _PROGRESS = 6, 1e-6
_NO_SIGMOID = Sigmoid(np.empty(0), np.empty(0), np.empty(0), np.empty(0), 0.0)
_NO_PLACES = np.empty((2, 0), np.intp)


class Iterates(NamedTuple):
    """Points along a grid, a row each."""

    lambdas: Vector
    thetas: Table
    neg_gradients: Table
    duals: Table  # The loss's multipliers, if a screen needs them.

    def take(self, rows: slice) -> "Iterates":
        return Iterates(*(table[rows] for table in self))


# From a point that descent could not prove, and whether its steps ran out, to a better one.
Rescue = Callable[[Solution, bool], Solution]


class Newton:
    """Solves one problem at any ``lam``. The Hessian is kept for as long as it gives good steps."""

    def __init__(self, problem: Problem, blocks: Blocks, clock: Clock, max_iter: int) -> None:
        self.problem, self.blocks, self.clock, self.max_iter = problem, blocks, clock, max_iter
        self.model, self.damping = Quadratic(problem, blocks), 0.0
        self.is_quadratic, self.has_hessian = problem.loss.least_squares is not None, False
        self.work, self.f = np.zeros((state.ROWS, problem.size)), np.empty(problem.n)
        self.theta, self.statuses = self.work[state.THETA], np.zeros(1, state.STATUS)
        self.status = self.statuses[0]
        self.status["predicted"], self.status["step_cost"] = np.inf, problem.design.stored
        self.status["uses_secants"], self.status["share"] = problem.loss.pieces is None, 1.0
        self.row_gradient = self.curvatures = np.empty(0)
        self.shifts = l1_shifts(problem, 1.0)
        self.stalls, self.best = 0, np.inf  # The least KKT error at the last line search.

    def hold_all(self) -> None:
        """For least squares, form X'X once if it fits, after which no point reads X."""
        model, design = self.model, self.problem.design
        if (
            self.is_quadratic
            and model.gram is not None
            and holds_gram(design.shape[1], design.stored)
        ):
            if not self.has_hessian:
                self._renew()
            model.include((~model.arrays.is_held).nonzero()[0])
            self.status["is_exact"] = model.gram is not None

    def solve(
        self, table: Iterates, first: int, tol: float, trusts_kkt: bool, rescue: Rescue
    ) -> tuple[int, dict[int, Solution]]:
        """Fill in the table from the row ``first``. If that is 0, it holds the starting point.

        Returns how many rows are filled, and the solutions that the duality gap had to decide.
        With ``trusts_kkt``, others are accepted by the bound that their KKT error gives.
        """
        problem, blocks, status, size = self.problem, self.blocks, self.status, self.problem.size
        work = np.empty(size), np.arange(size), np.empty(size + 1, np.intp)
        parts = (
            self.model.columns,
            self.model.places if problem.outputs else _NO_PLACES,
            problem.loss.sigmoid or _NO_SIGMOID,
            problem.loss.ramps,
            1 / np.maximum(problem.loss.weight / problem.loss.weight.sum(), TINY),
            blocks.fixed,
            blocks.varying,
        )
        anchor_f = np.empty(0 if self.is_quadratic else problem.loss.ramps.shape[1])
        run = state.Run(*parts, *table, self.f, anchor_f, self.work, *work, self.statuses)
        terms = blocks.terms(table.lambdas[first])
        decided: dict[int, Solution] = {}
        status["point"], status["max_steps"] = first, self.max_iter
        status["trusts_kkt"] = trusts_kkt and problem.floor > -np.inf and not blocks.overlap
        status["tol"] = status["aim"] = tol * (problem.changeable_share if trusts_kkt else 1.0)
        action = loop.PREDICT if first else self._start(table.lambdas[0], table.thetas[0])
        if first and not len(self.curvatures):
            self._move_to(table.thetas[first - 1])
        if not self.has_hessian:
            self._renew()
        self.stalls = 0
        while True:
            model, derivatives = self.model, (self.row_gradient, self.curvatures)
            action = loop.advance(run, model.arrays, model.rows, terms, *derivatives, action)
            if self.clock.is_limited and self.clock.expired:
                status["max_steps"] = 0
            if action == loop.DIFFERENTIATE:
                action = self._differentiate()
            elif action == loop.RENEW:
                self._renew()
                action = loop.STEP
            elif action == loop.WIDEN:
                action = self._widen(run.ratios[: len(blocks.sizes)])
            elif action == loop.FINISH:
                return len(table.lambdas), decided
            else:
                point = int(status["point"])
                outcome = self._safeguard(action, float(table.lambdas[point]), tol, rescue)
                if not isinstance(outcome, Solution):
                    action = outcome
                    continue
                action, decided[point], self.stalls = loop.ACCEPT, outcome, 0
                if self.clock.expired:
                    run = run._replace(lambdas=table.lambdas[: point + 1])
                    table = table.take(slice(point + 1))

    def _start(self, lam: float, theta: Vector) -> int:
        """A start at which an exponential overflows is replaced by zero."""
        problem, status, origin = self.problem, self.status, self.problem.region.projected_zero
        if np.count_nonzero(theta) and not problem.value(theta, lam) <= _DIVERGED * problem.n:
            theta = theta if problem.value(theta, lam) < problem.value(origin, lam) else origin
        status["steps"], status["searches_left"], status["has_searched"] = 0, 0, True
        status["error"] = status["best"] = np.inf
        return self._move_to(theta)

    def _move_to(self, theta: Vector) -> int:
        self.theta[:], self.f[:] = theta, self.problem.fitted(theta)
        return self._differentiate()

    def _differentiate(self) -> int:
        if len(self.shifts):  # Descent would drift along these directions, which change no share.
            subtract_medians(self.theta, self.shifts)
        self.row_gradient, self.curvatures = self.problem.loss.derivatives(self.f)
        if self.problem.outputs:
            self._centre_outputs()
        return loop.EVALUATE

    def _centre_outputs(self) -> None:
        """Take a last Newton step on K intercepts that are nearly optimal, as the loop does on one.

        Their gradient is then rounding error, so the KKT error bounds the gap.
        """
        problem, count, aim = self.problem, self.problem.design.outputs, self.status["aim"]
        totals = self.row_gradient.reshape(count, -1).sum(axis=1)
        masses = self.curvatures.reshape(count, -1).sum(axis=1)
        if not (problem.design.layout.has_intercept and np.all(np.abs(totals) < aim * masses)):
            return
        coupling = problem.loss.coupling(self.f)
        assert coupling is None or isinstance(coupling, BetweenClasses)
        hessian = np.diag(masses) - (coupling.totals() if coupling else 0.0)
        is_free = (problem.region.lower < problem.region.upper)[problem.width :]
        shifts = -np.linalg.lstsq(hessian * is_free, totals)[0] * is_free
        if np.abs(shifts).max() < aim:
            move = np.repeat(shifts, len(self.f) // count)
            self.theta[problem.width :] += shifts
            self.row_gradient += self.curvatures * move - (coupling.times(move) if coupling else 0)

    def _renew(self) -> None:
        """Take the Hessian at the last point. Damping gives curvature to rows that have none."""
        loss, model, self.has_hessian = self.problem.loss, self.model, True
        if loss.least_squares is not None:
            model.renew(loss.least_squares.weight * np.ones(len(self.f)), 0.0)
            self.status["patience"] = np.inf
            return
        typical = self.curvatures.sum() / loss.weight.sum() or 1.0
        has_followed = model.renew(
            self.curvatures, max(self.damping, _LEAST_DAMPING) * typical, loss.coupling(self.f)
        )
        self.status["may_follow"] = loss.ramps.size and not (self.damping or model.is_operator)
        self.damping = self.damping / _DAMPING_DECAY if self.damping >= _FIRST_DAMPING else 0.0
        step = _STEP_OVERHEAD + self.problem.design.stored + model.stored + _ROW_COST * len(self.f)
        gain = _SECANT_GAIN if self.status["uses_secants"] and model.gram is not None else 1.0
        self.status["patience"] = (
            0.0 if has_followed else gain * (_RENEWAL_OVERHEAD + model.renewal_cost) / step
        )

    def _widen(self, ratios: Vector) -> int:
        if self.model.arrays.status["is_updated"][0]:  # New columns must fit the old ones.
            self.model.discard_gram()
            self._renew()
        self.model.widen(ratios)
        if not self.is_quadratic:
            self.status["inexactness"] = _INEXACTNESS[self.model.gram is not None]
        return loop.STEP

    def _safeguard(self, action: int, lam: float, tol: float, rescue: Rescue) -> int | Solution:
        """Search, or compute the gap. Returns the loop's next action, or the point's solution."""
        problem, status = self.problem, self.status
        status["has_searched"] = True
        if action == loop.SEARCH:
            (fall, has_moved), self.model.may_round = self._search(lam), False
            status["patience"] = np.inf if self.is_quadratic else -1.0
            has_halved, self.best = status["best"] < self.best / 2, float(status["best"])
            self.stalls = 0 if has_halved or fall > min(tol, _PROGRESS) else self.stalls + 1
            if not self.stalls or (has_moved and self.stalls <= _STALLS):
                return loop.EVALUATE if has_moved else loop.JUDGE
            if has_moved:
                self.work[state.NEG_GRADIENT] = -(self.row_gradient @ problem.design)
        solution, dual = self._certified(lam)
        self.stalls += action == loop.CERTIFY and not status["aim"] > EPS
        has_vanished = solution.value - problem.floor <= VANISHED * problem.n
        is_over = action == loop.GIVE_UP or self.stalls > _STALLS or has_vanished
        is_over |= self.blocks.overlap
        if not (is_over or solution.is_within(tol)):
            status["aim"] /= 10 if action == loop.CERTIFY else 1
            return loop.JUDGE
        rescued = rescue(solution, action == loop.GIVE_UP)
        if rescued is solution:
            self.row_gradient = dual
        else:
            self._move_to(rescued.theta)
            self.work[state.NEG_GRADIENT] = -(self.row_gradient @ problem.design)
        return rescued

    def _search(self, lam: float) -> tuple[float, bool]:
        """Backtrack along the last step. Returns the relative fall, and whether it was cut."""
        problem, penalty, loss = self.problem, self.problem.penalty(lam), self.problem.loss
        start, neg_gradient = self.work[state.PREVIOUS], self.work[state.PREVIOUS_NEG_GRADIENT]
        move, f = self.theta - start, problem.fitted(start)
        image, penalty_before = problem.fitted(move), penalty.value(start)
        before = loss.value(f) + penalty_before
        predicted = min(penalty.value(self.theta) - penalty_before - neg_gradient @ move, 0.0)
        noise = 64 * EPS * (abs(before) + np.abs(neg_gradient) @ np.abs(start))
        for length in [*_STEP_LENGTHS, 0.0]:
            value = loss.value(f + length * image) + penalty.value(start + length * move)
            if value <= before + _SUFFICIENT * length * predicted + noise:
                break
        if length < _SHORT:
            damping = max(_DAMPING_DECAY * self.damping, _LEAST_DAMPING)
            wanted = max(4 * damping / max(length, EPS), _FIRST_DAMPING)
            self.status["may_follow"] = False
            self.damping = min(wanted, max(30 * damping, 1.0), _MOST_DAMPING)
        if length < 1:
            self._move_to(start + length * move)
        return (before - value) / (abs(before) or 1.0), length < 1

    def _certified(self, lam: float) -> tuple[Solution, Vector]:
        problem, theta, neg_gradient = (
            self.problem,
            self.theta.copy(),
            self.work[state.NEG_GRADIENT],
        )
        norms = norm_subgradients(problem, problem.penalty(lam), theta, neg_gradient)
        guess = Multipliers(self.row_gradient, (), norms, neg_gradient)
        bound, dual = dual_point(problem, lam, theta, guess)
        solution = Solution(problem, lam, theta, NAME, bound, timed_out=self.clock.expired)
        return solution, dual.rows
