"""Proximal Newton for SLOPE: ``minimize L(X theta) + L2 terms + a sorted L1 norm``, for a smooth L.

The KKT condition is that minus the smooth part's gradient is a subgradient of the norm. That norm
has a slight kink wherever two coefficients have the same size. A line search would stop at each of
them, whereas a proximal gradient step on the quadratic model passes any number.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import OutOfTimeError
from lossreg.model.problem import Problem
from lossreg.model.sorted_norm import SortedNorm
from lossreg.model.ties import tied
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.gap import in_time
from lossreg.solvers.lagrangian.backtracking import backtrack
from lossreg.solvers.lagrangian.blocks import TooLargeError
from lossreg.solvers.lagrangian.column_screening import on_working_columns
from lossreg.solvers.lagrangian.proximal import ProximalGradient
from lossreg.solvers.lagrangian.warm_start import Start, WarmStarted
from lossreg.solvers.linalg.columns import columns_of

_MOST_COLUMNS = 4000  # Of a working set, whose Hessian is dense.
_MOST_NEWTON_STEPS = 30
_MOST_GRADIENT_STEPS = 5000  # On one quadratic model.
_INEXACTNESS = 1e-2  # The goal for the first model, and the factor on it for each later one.
_GOAL_SHARE = 0.25  # The last goal for the proximal gradient, as a share of the tolerance.


class Slope(WarmStarted):
    name = "slope"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        norms = problem.fixed.norms + problem.varying.norms
        if len(norms) != 1 or not isinstance(norms[0], SortedNorm):
            return "it is for a penalty with one SortedL1 term, and no other norm"
        if reason := super().declines(lam):
            return reason
        if not problem.loss.is_differentiable:
            return "the loss has a kink, so it is not differentiable"
        if not problem.region.is_everywhere:
            return "it takes no constraints"
        penalty = problem.penalty(1.0 if lam is None else lam)
        if penalty.composites or penalty.separable.l1.any():
            return "it takes no other penalty than L2"
        return None

    def _solve_from(self, start: Start) -> Solution:
        return on_working_columns(self._on_columns, start, self.tol, self.clock)

    def _on_columns(self, start: Start) -> Solution:
        problem, lam, theta = start.problem, start.lam, start.theta
        last_goal = _GOAL_SHARE * self.tol
        is_quadratic = problem.loss.least_squares is not None
        goal = last_goal if is_quadratic else _INEXACTNESS
        value = problem.value(theta, lam)
        with suppress(OutOfTimeError, TooLargeError):
            for _ in range(_MOST_NEWTON_STEPS):
                target, steps, is_solved = self._model_minimizer(problem, lam, theta, goal)
                ceiling = value + problem.fit_rounding(theta) * abs(value)
                theta, value = backtrack(problem, lam, theta, target, ceiling)
                is_last = goal == last_goal and (is_quadratic or steps == 1)
                if is_last or not is_solved or self.clock.expired:
                    break
                goal = max(goal * _INEXACTNESS, last_goal)
        point = Solution(problem, lam, tied(problem, problem.penalty(lam), theta), self.name)
        return in_time(with_bound, point, self.clock)

    def _model_minimizer(
        self, problem: Problem, lam: float, theta: Vector, goal: float
    ) -> tuple[Vector, int, bool]:
        """The minimizer of the quadratic model at ``theta``, its steps, and whether they sufficed.

        The steps are on the weighted coefficients, with those that the norm covers first.
        """
        if problem.size > _MOST_COLUMNS:
            raise TooLargeError
        penalty = problem.penalty(lam)
        (norm,) = penalty.norms
        assert isinstance(norm, SortedNorm)
        order = np.argsort(~norm.covered, kind="stable")
        count = np.count_nonzero(norm.covered)
        usual_weight = np.median(norm.weights[norm.covered]) if count else float(problem.n)
        scale = np.where(norm.covered, norm.weights, usual_weight)[order]
        ridge = 2 * penalty.separable.l2

        f = problem.fitted(theta)
        gradient = problem.loss.gradient(f) @ problem.design + ridge * theta
        products = partial(problem.loss.hessian, problem.design, f, order, _GOAL_SHARE * self.tol)
        hessian = self.clock.call(products, float(problem.design.stored) * problem.size)
        hessian[np.diag_indices(problem.size)] += ridge[order]
        hessian /= np.outer(scale, scale)
        x = scale * theta[order]
        linear = gradient[order] / scale - hessian @ x

        curvature = hessian.diagonal().max() or 1.0
        descent = ProximalGradient(
            columns_of(hessian.T), curvature, linear, norm.sequence[:count], x, Deadline(self.clock)
        )
        is_solved = descent.minimize(goal, _MOST_GRADIENT_STEPS)
        target = np.empty(problem.size)
        target[order] = descent.point / scale
        return target, descent.steps, is_solved
