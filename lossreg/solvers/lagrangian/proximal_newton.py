"""Proximal Newton for ``minimize L(X theta) + R(theta)``, for any R whose models can be solved.

Each step minimizes R plus a quadratic model of L. That leaves a subgradient of R which cancels the
model's gradient, so the KKT error is how far the true gradient differs from the model's. The
Hessian is kept from one step and one ``lam`` to the next, for as long as that error falls quickly.
"""

from abc import ABC, abstractmethod
from functools import partial

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.clock import Clock, OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.results.solution import FEASIBILITY
from lossreg.solvers.lagrangian.backtracking import backtrack

FINEST_KKT = 1e-10  # A smaller tolerance needs the gap, since rounding hides such KKT errors.
_MOST_STEPS = 30
_GAP_SHARE = 0.1  # It aims at this share of the tolerance.
_INEXACTNESS = 1e-3  # A model is solved to this share of the last KKT error.
_SLOW = 0.03  # If a step leaves more than this share of the error, the Hessian is computed again.
_DAMPING = 1e-10  # Relative to a row's usual curvature.
_VALUE_NOISE = 1e-10  # A step may raise the objective by this share, which rounding can explain.


class ModelSolver(ABC):
    """Minimizes ``theta' H theta / 2 + linear @ theta`` plus the penalties, within the region."""

    includes_loss = False  # If so, it minimizes the whole objective, and gets no model.

    @abstractmethod
    def start(self, lam: float, theta: Vector) -> None:
        """Go on to another value of ``lam``, from this point."""

    @abstractmethod
    def set_hessian(self, hessian: Table) -> None: ...

    @abstractmethod
    def minimize(self, linear: Vector, goal: float) -> tuple[Vector, bool]:
        """The point, and whether no entry of its KKT error exceeds ``goal``."""


class ProximalNewton:
    def __init__(self, problem: Problem, models: ModelSolver, tol: float, clock: Clock) -> None:
        self.problem = problem
        self.models = models
        self.tol = tol
        self.clock = clock
        self._hessian: Table | None = None
        self._gradient_at_zero: Vector | None = None  # For least squares.

    def solve(self, lam: float, theta: Vector, near: Vector) -> tuple[Vector, bool]:
        """The best point from ``theta``, and whether its KKT error shows it to be optimal.

        The first model is taken at ``near``, which need not be feasible.
        """
        problem = self.problem
        self.models.start(lam, theta)
        value = problem.value(theta, lam)
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                if self.models.includes_loss:
                    theta, is_solved = self._solve_exact(np.zeros(len(theta)), lam, theta, value)
                elif problem.loss.least_squares is not None:
                    theta, is_solved = self._solve_exact(self._linear_term(), lam, theta, value)
                else:
                    theta, is_solved = self._iterate(lam, theta, value, near)
        except OutOfTimeError:
            return theta, False
        return theta, is_solved and self._is_feasible(theta)

    def _solve_exact(
        self, linear: Vector, lam: float, theta: Vector, value: float
    ) -> tuple[Vector, bool]:
        """The model is the loss itself. It is solved again if the objective has fallen far."""
        goal = self._goal(theta, value)
        for _ in range(_MOST_STEPS):
            theta, is_solved = self.models.minimize(linear, goal / 2)
            needed = self._goal(theta, self.problem.value(theta, lam))
            if not is_solved or needed >= goal / 2:
                return theta, is_solved
            goal = needed
        return theta, False

    def _iterate(
        self, lam: float, theta: Vector, value: float, near: Vector
    ) -> tuple[Vector, bool]:
        problem = self.problem
        ceiling = value + _VALUE_NOISE * abs(value) if self._is_feasible(theta) else np.inf
        gradient = self._gradient(near)
        error = _INEXACTNESS * float(np.abs(gradient).max())
        is_stale = False
        for step in range(_MOST_STEPS):
            if self._hessian is None or is_stale:
                self._compute_hessian(near)
            assert self._hessian is not None
            linear = gradient - self._hessian @ near
            model_goal = max(self._goal(theta, value) / 4, _INEXACTNESS * error)
            target, is_solved = self.models.minimize(linear, model_goal)
            if not np.isfinite(target).all():
                break
            theta, value = backtrack(problem, lam, theta, target, ceiling)
            if not (is_solved and np.isfinite(value)) or self.clock.expired:
                break
            ceiling = value + _VALUE_NOISE * abs(value)
            near = theta
            gradient = self._gradient(theta)
            last_error = error
            error = float(np.abs(gradient - linear - self._hessian @ theta).max()) + model_goal
            if theta is target and error <= self._goal(theta, value):
                return theta, True
            is_stale = theta is not target or (step > 0 and error > _SLOW * last_error)
        self._hessian = None
        return theta, False

    def _is_feasible(self, theta: Vector) -> bool:
        region = self.problem.region
        return region.is_box or region.violation(theta).relative <= FEASIBILITY

    def _goal(self, theta: Vector, value: float) -> float:
        """By convexity, the gap is at most the KKT error times the distance to the solution."""
        problem = self.problem
        allowed = _GAP_SHARE * self.tol * problem.changeable_share * problem.magnitude(value, None)
        return allowed / (1 + float(np.abs(theta).sum()))

    def _gradient(self, theta: Vector) -> Vector:
        return self.problem.loss.gradient(self.problem.fitted(theta)) @ self.problem.design

    def _linear_term(self) -> Vector:
        if self._gradient_at_zero is None:
            zero = np.zeros(self.problem.size)
            self._compute_hessian(zero, damping=0.0)
            self._gradient_at_zero = self._gradient(zero)
        return self._gradient_at_zero

    def _compute_hessian(self, theta: Vector, damping: float = _DAMPING) -> None:
        problem = self.problem
        f = problem.fitted(theta)
        products = partial(problem.loss.hessian, problem.design, f, slice(None), damping)
        self._hessian = self.clock.call(products, float(problem.design.stored) * problem.size)
        self.models.set_hessian(self._hessian)
