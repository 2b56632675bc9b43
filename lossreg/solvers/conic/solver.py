"""A convex problem on a CVXPY backend: ``minimize loss + penalty`` as one cone program.

The program is built once, with ``lam`` as a parameter. The backend's answer satisfies the KKT
conditions only roughly, so it asks for the polish, which gives exact zeros and a tight duality gap.
"""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import cp
from lossreg.errors import BackendError, InfeasibleError, NoMinimizerError
from lossreg.model.problem import Problem
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.formulation import Formulation, formulate
from lossreg.solvers.gap import in_time
from lossreg.solvers.interface import Context, Solver
from lossreg.solvers.lagrangian.polish import polish

_ZERO_THRESHOLDS = [1e-5, 1e-7, 1e-9]  # Relative to a typical coefficient, which is 1.
_ZEROING_COST = 1e-9  # The relative rise in the objective that exact zeros may cost.


class BackendSolver(Solver):
    """A problem as a CVXPY program. ``on`` gives the same program to a particular backend."""

    options = None

    def __init__(self, problem: Problem, context: Context, typical_lam: float = 0.0) -> None:
        super().__init__(problem, context)

    def on(self, name: str) -> Self:
        solver = copy(self)
        solver.name = name
        return solver

    def preferred(self) -> list[str]:
        """The installed backends, in the order in which to try them."""
        return backends.installed()


class ConicSolver(BackendSolver):
    def __init__(self, problem: Problem, context: Context, typical_lam: float = 0.0) -> None:
        super().__init__(problem, context)
        self.form = self._formulated(typical_lam)
        self.program = backends.program(self.form.loss + self.form.penalty, self.form.constraints)

    def declines(self, lam: float | None) -> str | None:
        return backends.declines(self.name, self.form, self.clock)

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        self.existence.require(self.problem, lam)
        try:
            answer = self._answer(lam)
        except BackendError:
            self._require_feasible(lam)
            raise
        return answer if _needs_polish(answer) else self._checked(answer)

    def polish(self, answer: Solution) -> Solution | None:
        return self._checked(self._finished(answer)) if _needs_polish(answer) else None

    def step(self, lam: float) -> Solution:
        """The polished answer, feasible or not, where this program is one step of a method."""
        answer = self._answer(lam)
        return self._finished(answer) if _needs_polish(answer) else answer

    def is_infeasible(self, lam: float) -> bool:
        if self.form.lam is not None:
            self.form.lam.value = lam
        return backends.is_infeasible(self.form.constraints, self.clock)

    def _formulated(self, typical_lam: float) -> Formulation:
        return formulate(self.problem, typical_lam)

    def _certified(self, raw: Solution) -> Solution:
        return in_time(with_bound, with_zeros(raw), self.clock)

    def _polished(self, raw: Solution) -> Solution:
        return polish(raw, self.clock)

    def _answer(self, lam: float) -> Solution:
        raw = self._run(lam)
        if not self.problem.is_known:
            return with_zeros(raw)
        # If the user's own limits stopped the backend, the polish does not finish the work for it.
        if raw.timed_out or (self.context.settings.options and not raw.converged):
            return self._certified(raw)
        return raw

    def _finished(self, raw: Solution) -> Solution:
        return replace(self._polished(raw), timed_out=self.clock.expired)

    def _checked(self, answer: Solution) -> Solution:
        if not (answer.is_feasible or self.clock.expired):
            self._require_feasible(answer.lam)
        return answer

    def _require_feasible(self, lam: float) -> None:
        if self.is_infeasible(lam):
            raise InfeasibleError.of(self.problem.label) from None

    def _run(self, lam: float) -> Solution:
        form, problem = self.form, self.problem
        if form.lam is not None:
            form.lam.value = lam
        options = self.context.settings.options
        with np.errstate(all="ignore"):  # A failed solve may leave infinite values.
            status, has_point, _ = backends.run(self.name, self.program, options, self.clock)
            theta = form.theta.value if has_point else None
        converged = status == cp.OPTIMAL
        timed_out = self.clock.expired and not converged
        if status == cp.UNBOUNDED and not problem.is_known:
            raise NoMinimizerError(
                f"{problem.label} has no minimizer, according to {self.name}: it is unbounded "
                "below. A backend can also say so wrongly if y is huge. If it is, rescale it."
            )
        if theta is None or not np.isfinite(theta).all():
            if not timed_out:
                is_false = status in cp.settings.INF_OR_UNB  # The constraints are checked apart.
                cause = "numerical trouble" if is_false else status
                raise BackendError(
                    f"{self.name} failed on {problem.label} ({cause}). Try another solver."
                )
            theta = problem.region.projected_zero
        return Solution(
            problem,
            lam,
            np.clip(theta, problem.region.lower, problem.region.upper),
            self.name,
            budget_duals=_budget_duals(form),
            converged=converged,
            timed_out=timed_out,
        )


def _needs_polish(answer: Solution) -> bool:
    return answer.problem.is_known and answer.bound is None and not answer.is_local


def _budget_duals(form: Formulation) -> tuple[float, ...]:
    duals = [constraint.dual_value for constraint in form.budgets]
    if any(dual is None for dual in duals):
        return ()
    return tuple(max(float(np.sum(dual)), 0.0) for dual in duals)


def with_zeros(raw: Solution) -> Solution:
    """Without a polish: zero the smallest coefficients, if the objective shows it costs nothing."""
    region = raw.problem.region
    for threshold in _ZERO_THRESHOLDS:
        small = (np.abs(raw.theta) < threshold) & (region.projected_zero == 0)
        small[len(region.units) :] = False
        zeroed = replace(raw, theta=np.where(small, 0.0, raw.theta))
        if zeroed.is_feasible and zeroed.value <= raw.value + _ZEROING_COST * raw.magnitude:
            return zeroed
    return raw
