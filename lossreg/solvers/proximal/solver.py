"""Proximal Newton for SLOPE: ``minimize L(X theta) + L2 terms + a sorted L1 norm``, for a smooth L.

The KKT condition is that minus the smooth part's gradient is a subgradient of the norm. That norm
has a slight kink wherever two coefficients have the same size. A line search would stop at each of
them, whereas a proximal gradient step on the quadratic model passes any number.
"""

from functools import partial

import numpy as np

from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.model.sorted_norm import SortedNorm
from lossreg.model.ties import tied
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.deadline import Deadline
from lossreg.solvers.gap import in_time
from lossreg.solvers.lagrangian.column_screening import is_screened, on_working_columns
from lossreg.solvers.lagrangian.proximal import ProximalGradient
from lossreg.solvers.lagrangian.proximal_newton import ProximalNewton
from lossreg.solvers.lagrangian.warm_start import FromStart, Start, WarmStarted
from lossreg.solvers.lagrangian.working_columns import GridOnWorkingColumns, can_check_columns
from lossreg.solvers.model_solver import ModelSolver

_MOST_COLUMNS = 4000  # Of a working set, whose Hessian is dense.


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

    def _grid_solver(self, highest: float, lowest: float) -> FromStart | None:
        problem, tol, clock = self.problem, self.tol, self.clock
        if is_screened(problem) and can_check_columns(problem):
            return partial(GridOnWorkingColumns, problem, self._models, tol=tol, clock=clock)
        models = self._models(problem, highest, lowest)
        if models is None:
            return None
        return partial(ProximalNewton, problem, models, tol=tol, clock=clock)

    def _models(self, problem: Problem, highest: float, lowest: float) -> ModelSolver | None:
        return _sorted_models(problem, self.clock) if problem.size <= _MOST_COLUMNS else None

    def _on_columns(self, start: Start) -> Solution:
        problem, lam, theta, *_ = start
        if (models := self._models(problem, lam, lam)) is not None:
            newton = ProximalNewton(problem, models, theta, self.tol, self.clock)
            newton.solve(np.array([lam]))
            theta = newton.theta
        point = Solution(problem, lam, tied(problem, problem.penalty(lam), theta), self.name)
        return in_time(with_bound, point, self.clock)


def _sorted_models(problem: Problem, clock: Clock) -> ModelSolver:
    """Proximal gradient steps on the weighted coefficients, with the penalized ones first."""
    fixed, varying = problem.fixed, problem.varying
    (norm,) = fixed.norms + varying.norms
    assert isinstance(norm, SortedNorm)
    order = np.argsort(~norm.covered, kind="stable")
    sequence = norm.sequence[: np.count_nonzero(norm.covered)]
    usual_weight = np.median(norm.weights[norm.covered]) if len(sequence) else 1.0
    scale = np.where(norm.covered, norm.weights, usual_weight)[order]
    factors = (0.0, 1.0) if varying.norms else (1.0, 0.0)
    ridges = 2 * np.stack([fixed.separable.l2[order], varying.separable.l2[order]]) / scale**2
    return ProximalGradient(sequence, order, scale, factors, ridges, Deadline(clock))
