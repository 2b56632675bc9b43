"""Proximal Newton for SLOPE: ``minimize L(X theta) + L2 terms + a sorted L1 norm``, for a smooth L.

The KKT condition is that minus the smooth part's gradient is a subgradient of the norm. That norm
has a slight kink wherever two coefficients have the same size. A line search would stop at each of
them, whereas a proximal gradient step on the quadratic model passes any number.
"""

import numpy as np

from lossreg.arrays import Table, Vector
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
from lossreg.solvers.lagrangian.proximal_newton import ModelSolver, ProximalNewton
from lossreg.solvers.lagrangian.warm_start import Start, WarmStarted
from lossreg.solvers.linalg.columns import columns_of

_MOST_COLUMNS = 4000  # Of a working set, whose Hessian is dense.
_MOST_GRADIENT_STEPS = 5000  # On one quadratic model.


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

    def _model_solver(self, highest: float, lowest: float) -> ModelSolver | None:
        if is_screened(self.problem) or self.problem.size > _MOST_COLUMNS:
            return None
        return _SortedModels(self.problem, self.clock)

    def _on_columns(self, start: Start) -> Solution:
        problem, lam, theta, *_ = start
        if problem.size <= _MOST_COLUMNS:
            models = _SortedModels(problem, self.clock)
            theta = ProximalNewton(problem, models, self.tol, self.clock).solve(lam, theta, theta)[
                0
            ]
        point = Solution(problem, lam, tied(problem, problem.penalty(lam), theta), self.name)
        return in_time(with_bound, point, self.clock)


class _SortedModels(ModelSolver):
    """Proximal gradient steps on the weighted coefficients, with the penalized ones first."""

    def __init__(self, problem: Problem, clock: Clock) -> None:
        (norm,) = problem.fixed.norms + problem.varying.norms
        assert isinstance(norm, SortedNorm)
        self._problem = problem
        self._deadline = Deadline(clock)
        self._order = np.argsort(~norm.covered, kind="stable")
        self._sequence = norm.sequence[: np.count_nonzero(norm.covered)]
        usual_weight = np.median(norm.weights[norm.covered]) if len(self._sequence) else 1.0
        self._scale = np.where(norm.covered, norm.weights, usual_weight)[self._order]

    def start(self, lam: float, theta: Vector) -> None:
        fixed, varying = self._problem.fixed, self._problem.varying
        self._factor = lam if varying.norms else 1.0
        ridge = 2 * (fixed.separable.l2 + lam * varying.separable.l2)
        self._ridge = ridge[self._order] / self._scale**2
        self._x = self._scale * theta[self._order]

    def set_hessian(self, hessian: Table) -> None:
        self._hessian = hessian[np.ix_(self._order, self._order)]
        self._hessian /= np.outer(self._scale, self._scale)
        self._diagonal = self._hessian.diagonal().copy()
        self._columns = columns_of(self._hessian.T)  # They share its memory.

    def minimize(self, linear: Vector, goal: float) -> tuple[Vector, bool]:
        diagonal = self._diagonal + self._ridge
        np.fill_diagonal(self._hessian, diagonal)
        descent = ProximalGradient(
            self._columns,
            diagonal.max() or 1.0,
            linear[self._order] / self._scale,
            self._factor * self._sequence,
            self._x,
            self._deadline,
        )
        is_solved = descent.minimize(goal / self._scale.max(), _MOST_GRADIENT_STEPS)
        self._x = descent.point
        theta = np.empty(len(linear))
        theta[self._order] = self._x / self._scale
        return theta, is_solved
