"""Proximal Newton for a loss on a Dask input, at many values of ``lam`` and in many folds at once.

A pass gives each point its value, its gradient, and the Hessian on its working set. The quadratic
model with the penalty is then a small least-squares problem, which the other solvers take. All
points step together, so the number of passes is that of the slowest one. A step that raises the
objective is taken again with more damping.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lossreg.arrays import EPS, Indices, Table, Vector, cholesky, solve_triangle
from lossreg.data.design import Design
from lossreg.errors import NoMinimizerError
from lossreg.model.bound_loss import RowSum
from lossreg.model.formula.atoms import SQUARE
from lossreg.model.formula.functions import formula_of
from lossreg.model.lazy_loss import Evaluation, LazyLoss, Request, evaluate
from lossreg.model.problem import Problem
from lossreg.model.restriction import restrict
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.grid import SolveAny
from lossreg.solvers.interface import Context, Solver

_MOST_PASSES = 300
_MOST_PROOFS = 3
_NEARLY_ACTIVE = 0.8  # The working set has the columns whose gradient is this share of lam.
_LEAST_DAMPING = 1e-13
_FIRST_DAMPING = 1e-3
_DAMPING_FACTOR = 10.0
_SMALL_STEP = 1e-7  # After a step that moves the fitted values so little, a point is worth proving.
_FEASIBILITY = 1e-7
_SEPARATED_CURVATURE = 1e-11  # It is usually 1, and vanishes along a direction that separates.
_MOST_NAMED = 8
_MODEL_TOL = 1e-2  # Of the small problems, relative to the user's.
_SQUARES = formula_of(SQUARE)


class Passes(Solver):
    name = "passes"
    _null_model: Vector | None = None  # Every point of a default grid starts from it.

    def declines(self, lam: float | None) -> str | None:
        return None if self.problem.loss.is_lazy else "it is for a smooth loss on a Dask input"

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        start = self._null_model if start is None else start
        return solve_together([(self.problem, lam, start)], self.context)[0]

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch | Solution]:
        start = self._null_model if start is None else start
        wanted = [(self.problem, lam, start) for lam in lambdas.tolist()]
        yield from solve_together(wanted, self.context)

    @property
    def solve_related(self) -> SolveAny:
        def solve(problem: Problem, lam: float) -> Solution:
            solution = Passes(problem, self.context).solve(lam)
            self._null_model = solution.theta
            return solution

        return solve


def solve_together(
    wanted: Sequence[tuple[Problem, float, Vector | None]], context: Context
) -> list[Solution]:
    """Each entry has a problem, a value of ``lam`` and perhaps a start."""
    points = [_Newton(*each, context) for each in wanted]
    going = points
    for _ in range(_MOST_PASSES):
        found = evaluate([point.request for point in going])
        going = [point for point, each in zip(going, found, strict=True) if point.advance(each)]
        if not going or context.clock.expired:
            break
    return [point.solution() for point in points]


class _Iterate(NamedTuple):
    request: Request
    loss: Evaluation
    objective: float


class _Newton:
    """The steps at one value of ``lam``. ``request`` is what it needs from the next pass."""

    best: _Iterate

    def __init__(
        self, problem: Problem, lam: float, start: Vector | None, context: Context
    ) -> None:
        assert isinstance(problem.loss, LazyLoss)
        self.problem = problem
        self.loss = problem.loss
        self.lam = lam
        self.context = context
        region = problem.region
        theta = np.clip(0.0 if start is None else start, region.lower, region.upper)
        self.request = Request(self.loss, theta, np.arange(problem.size))
        self.damping = _LEAST_DAMPING
        self.proofs = 0
        self.is_feasible = False
        self.bound = problem.floor

    def solution(self) -> Solution:
        self.loss.remember(self.best.request, self.best.loss)
        found = Solution(self.problem, self.lam, self.best.request.theta, Passes.name, self.bound)
        return replace(found, timed_out=self.context.clock.expired)

    def advance(self, loss: Evaluation) -> bool:
        """Take what the pass found, and say whether another is needed."""
        theta = self.request.theta
        new = _Iterate(self.request, loss, loss.value + self.problem.penalty(self.lam).value(theta))
        if not self.is_feasible:
            self.best = new
            self.is_feasible = self.problem.violation(theta, self.lam).relative <= _FEASIBILITY
        elif new.objective <= self.best.objective * (1 + 64 * EPS):
            old = self.best
            self.best = new
            self.damping = max(self.damping / _DAMPING_FACTOR, _LEAST_DAMPING)
            if self._has_converged(old) and self._is_last_proof():
                return False
        elif self.loss.design.movement(theta - self.best.request.theta) <= _SMALL_STEP:
            return not self._is_last_proof()  # The rise is rounding error.
        else:
            self.damping = max(_DAMPING_FACTOR * self.damping, _FIRST_DAMPING)
        theta = self._step()
        self.request = Request(self.loss, theta, self._working_set(theta, _NEARLY_ACTIVE))
        return True

    def _has_converged(self, old: _Iterate) -> bool:
        (_, theta, columns), loss, objective = self.best
        step = theta - old.request.theta
        movement = self.loss.design.movement(step)
        if not np.isin(self._working_set(theta, 1.0), old.request.columns).all():
            return False
        if movement <= _SMALL_STEP:
            return True
        if self.loss.rows.recession is None:  # The minimizer need not be unique.
            return objective >= old.objective
        curvature = step[columns] @ loss.products @ step[columns] / self.problem.n
        if curvature < _SEPARATED_CURVATURE * movement**2:
            self._require_penalized(step)
        return False

    def _require_penalized(self, step: Vector) -> None:
        """The loss falls for ever along the step, so only a penalty can end it."""
        problem = self.problem
        free_step = np.where(problem.penalty(self.lam).covered, 0.0, step)
        if self.loss.design.movement(free_step) > _SMALL_STEP:
            growing = np.flatnonzero(np.abs(free_step[: problem.width]) > _SMALL_STEP)
            names = [problem.data.columns.names[j] for j in growing[:_MOST_NAMED]]
            raise NoMinimizerError(
                f"{problem.label} has no minimizer: the loss keeps falling as the coefficients of "
                f"{names} grow, since they separate some rows. Penalize or bound them."
            )

    def _is_last_proof(self) -> bool:
        """Compute the gap, and say whether the work at this ``lam`` is over."""
        proven = with_bound(self.solution())
        assert proven.bound is not None
        self.bound = max(self.bound, proven.bound)
        self.proofs += 1
        return proven.is_within(self.context.settings.tol) or self.proofs == _MOST_PROOFS

    def _working_set(self, theta: Vector, share: float) -> Indices:
        penalty = self.problem.penalty(self.lam)
        if penalty.composites or not self.problem.region.is_box:
            return np.arange(len(theta))
        kinks = penalty.separable.l1
        return np.flatnonzero((theta != 0) | (np.abs(self.best.loss.gradient) >= share * kinks))

    def _step(self) -> Vector:
        """The minimizer of the quadratic model and the penalty, on the working set."""
        problem = self.problem
        (_, theta, columns), loss, _ = self.best
        hessian = loss.products + self.damping * problem.n * np.eye(len(columns))
        gradient = loss.gradient[columns]
        index = problem.layout.coefficients(columns)
        # The intercept is minimized out, by the Schur complement, which centres the columns.
        own = slice(len(index))
        rest = slice(len(index), None)
        means = hessian[rest, own] / hessian.diagonal()[rest, None]
        level = gradient[rest] / hessian.diagonal()[rest]
        hessian = hessian[own, own] - hessian[own, rest] @ means
        new = theta.copy()
        if len(index):
            new = self._model_minimizer(hessian, gradient[own] - gradient[rest] @ means, index)
        step = (new - theta)[index]
        new[problem.width :] = theta[problem.width :] - level - means @ step
        return new

    def _model_minimizer(self, hessian: Table, gradient: Vector, index: Indices) -> Vector:
        """With ``H = R'R``, the model is ``|R (new - theta) + R^-T gradient|**2 / 2``.

        Each row of R appears with both signs, so that the columns have a mean of zero.
        """
        problem = self.problem
        theta = self.best.request.theta
        upper = cholesky(hessian)
        target = upper @ theta[index] - solve_triangle(upper, gradient, transposed=True)
        rows = np.zeros((2 * len(index), problem.size), order="F")
        rows[:, index] = np.vstack([upper, -upper])
        rows[:, problem.width :] = 1.0
        rms = np.sqrt(np.mean(rows**2, axis=0))
        weight = np.ones(len(rows))
        design = Design(rows, problem.design.centre, problem.design.scale, rms, weight)
        squares = RowSum(_SQUARES, np.append(target, -target), weight / 4)
        model = replace(problem, data=replace(problem.data, design=design), loss=squares)
        part = restrict(model, np.isin(np.arange(problem.size), index))
        start = np.where(part.places < problem.width, theta[part.places], 0.0)
        tol = _MODEL_TOL * self.context.settings.tol
        clock = self.context.clock
        return part.lift(self.context.auto.refit(part.problem, self.lam, start, tol, clock).theta)
