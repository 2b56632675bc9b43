"""Grids for ``minimize L(X theta) + R(theta)``, with any penalty R that a ``ModelSolver`` takes.

By convexity, the gap is at most the KKT error times the distance to the solution. A point is
accepted once that is a small share of the tolerance, so it needs no certificate.
"""

from abc import ABC, abstractmethod

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.clock import Clock
from lossreg.data.design import SIZE_LIMIT
from lossreg.model.problem import Problem
from lossreg.model.ties import on_kinks
from lossreg.results.multipliers import from_rows
from lossreg.results.solution import FEASIBILITY, Solution
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.descent import engine
from lossreg.solvers.descent.blocks import whole_design
from lossreg.solvers.descent.losses import compiled
from lossreg.solvers.lagrangian.polish import with_bound_of
from lossreg.solvers.model_solver import ModelSolver

FINEST_KKT = 1e-10  # A smaller tolerance needs the gap, since rounding hides such KKT errors.
_MOST_STEPS = 60
_POINTS_AT_ONCE = 50
_RUN_RATIO = 0.25  # Points share an estimate of the objective down to this share of their lam.
_MOST_ROUNDS = 30
_ROUGH = 0.01  # The relative gap of a first solution, which only gives the objective's size.
_GAP_SHARE = 0.1  # The error times the distance to the solution may be this share of the tolerance.
_MARGIN = 0.8  # It leaves room for the objective to fall, and for the point to grow.


def model_grid(
    problem: Problem, models: ModelSolver, start: Vector, tol: float, clock: Clock
) -> "ModelGrid":
    kind = WholeObjective if models.includes_loss else ProximalNewton
    return kind(problem, models, start, tol, clock)


class ModelGrid(ABC):
    theta: Vector  # The last point, which is the best that was found if it is not proven.

    def __init__(self, problem: Problem, models: ModelSolver, start: Vector, tol: float) -> None:
        self.theta = start
        self._known: tuple[float, float] | None = None  # A recent lam, and its objective's size.
        self._models = models
        self._problem = problem
        self._aim = tol * problem.changeable_share

    def solve(self, lambdas: Vector) -> tuple[Table, bool]:
        """The proven points at some of the first values, and whether the next has failed."""
        lambdas = np.ascontiguousarray(lambdas[:_POINTS_AT_ONCE])
        if self._known is None and not self._is_feasible(self.theta):
            # The start's objective may be far below the least feasible one, so solve roughly first.
            self._points(lambdas[:1], _ROUGH * self._magnitude(self.theta, lambdas[0]) / self._aim)
        runs = []
        has_failed = False
        while len(lambdas) and not has_failed:
            thetas, has_failed = self._run(lambdas[lambdas >= _RUN_RATIO * lambdas[0]])
            runs.append(thetas)
            lambdas = lambdas[len(thetas) :]
        return np.vstack(runs), has_failed

    def _run(self, lambdas: Vector) -> tuple[Table, bool]:
        """The least objective is concave in ``lam``, so it usually falls no faster than that does.

        Points at which it has fallen further are solved again.
        """
        for _ in range(_MOST_ROUNDS):
            lam, size = self._known or (lambdas[0], self._magnitude(self.theta, lambdas[0]))
            magnitude = _MARGIN * size * (min(lambdas[-1] / lam, 1.0) if lam > 0 else 1.0)
            thetas, has_failed = self._points(lambdas, magnitude)
            count = solved = len(thetas)
            while count:
                lam = lambdas[count - 1]
                self._known = lam, self._magnitude(thetas[count - 1], lam)
                if self._known[1] >= magnitude:
                    break
                count -= 1
            if count or not solved:
                feasible = self._count_feasible(thetas[:count])
                return thetas[:feasible], feasible < count or (count == solved and has_failed)
        return thetas[:0], True

    def set_multiplier(self, multiplier: float) -> None:
        """That of a limited penalty. Gaps are still measured against the objective without it."""
        self._models.set_multiplier(multiplier)

    def multipliers(self, lam: float) -> Vector:
        """Those of the mapped terms at the last point.

        A term for which the model solver has none gets its gradient.
        """
        problem = self._problem
        u = self._models.multipliers()
        if not self._models.includes_loss:
            u = np.append(problem.loss.gradient(problem.fitted(self.theta)), u)
        count = 0
        for term in problem.mapped_terms(problem.penalty(lam)):
            count += len(term)
            if count > len(u):
                u = np.append(u, term.function.derivatives(term.map @ self.theta)[0])
        return u[:count]

    def subgradients(self) -> dict[int, Vector]:
        """Those that the model solver has of the norms at the last point, by their places."""
        return self._models.subgradients()

    def with_bound(self, point: Solution, clock: Clock) -> Solution:
        """The last point, with the bound that those multipliers give."""
        problem, lam = self._problem, point.lam
        guess = from_rows(problem, problem.penalty(lam), point.theta, self.multipliers(lam))
        return with_bound_of(point, guess, clock)

    @abstractmethod
    def _points(self, lambdas: Vector, magnitude: float) -> tuple[Table, bool]:
        """As ``solve``, for an objective of this size."""

    def _magnitude(self, theta: Vector, lam: float) -> float:
        return self._problem.magnitude(self._problem.value(theta, float(lam)), None)

    def _count_feasible(self, thetas: Table) -> int:
        """A point near zero may meet a constraint only once its rounding errors are gone."""
        for k, theta in enumerate(thetas):
            if self._is_feasible(theta):
                continue
            if not self._is_feasible(on_kinks(self._problem, theta[None, :])[0]):
                return k
        return len(thetas)

    def _is_feasible(self, theta: Vector) -> bool:
        """Beyond the edge of its domain, a loss still gives a slope."""
        problem = self._problem
        if not (problem.loss.is_finite or np.isfinite(problem.loss_value(theta))):
            return False
        return problem.region.is_box or problem.region.violation(theta).relative <= FEASIBILITY


class ProximalNewton(ModelGrid):
    """Descent's method, in which the model solver minimizes each quadratic model of the loss."""

    def __init__(
        self, problem: Problem, models: ModelSolver, start: Vector, tol: float, clock: Clock
    ) -> None:
        super().__init__(problem, models, start, tol)
        region = problem.region
        self._penalty = engine.TiedPenalty(models, region.lower, region.upper, start)
        deadline = Deadline(clock)
        design, loss = whole_design(problem, deadline), compiled(problem.loss, deadline)
        no_shifts = np.empty((0, 1), np.intp)
        self._grid = engine.Grid(design, loss, self._penalty, False, no_shifts, start, _MOST_STEPS)
        self._grid.expect(problem.size)

    def _points(self, lambdas: Vector, magnitude: float) -> tuple[Table, bool]:
        self._penalty.gap_unit = _GAP_SHARE * magnitude
        used, values, outcome = self._grid.solve(lambdas, self._aim, trusts_kkt=True)
        self.theta = self._grid.point()
        has_failed = outcome != engine.Outcome.PROVEN
        thetas = np.zeros((len(values) - has_failed, self._problem.size))
        thetas[:, used] = values[: len(thetas)]
        return thetas, has_failed


class WholeObjective(ModelGrid):
    """The model solver includes the loss, so that its minimizer is the solution."""

    def __init__(
        self, problem: Problem, models: ModelSolver, start: Vector, tol: float, clock: Clock
    ) -> None:
        super().__init__(problem, models, start, tol)
        self._clock = clock
        models.start_from(start)

    def _points(self, lambdas: Vector, magnitude: float) -> tuple[Table, bool]:
        thetas = np.empty((len(lambdas), self._problem.size))
        for k, lam in enumerate(lambdas.tolist()):
            if self._clock.expired or not self._minimize(lam, _GAP_SHARE * self._aim * magnitude):
                return thetas[:k], True
            thetas[k] = self.theta
        return thetas, False

    def _minimize(self, lam: float, allowed_gap: float) -> bool:
        distance = 1 + np.abs(self.theta).sum()
        for _ in range(_MOST_ROUNDS):
            goal = _MARGIN * allowed_gap / distance
            theta, error = self._models.minimum(lam, goal)
            distance = 1 + np.abs(theta).sum()
            if not distance < SIZE_LIMIT or (np.isinf(error) and self._is_worse(theta, lam)):
                return False
            self.theta = theta
            if error * distance <= allowed_gap or not error <= goal:
                return bool(error * distance <= allowed_gap)
        return False

    def _is_worse(self, theta: Vector, lam: float) -> bool:
        """A method that fails may have diverged, and the next solver would start from there."""
        value = self._problem.value
        return not value(theta, lam) <= value(self.theta, lam) and self._is_feasible(self.theta)
