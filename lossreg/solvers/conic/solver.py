"""A convex problem on a CVXPY backend: ``minimize loss + penalty`` as one cone program.

The program is built once, with ``lam`` as a parameter. The backend's answer satisfies the KKT
conditions only roughly, so it is then polished, which gives exact zeros and a tight duality gap.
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
            solution = self.step(lam)
        except BackendError:
            self._require_feasible(lam)
            raise
        if not (solution.is_feasible or self.clock.expired):
            self._require_feasible(lam)
        return solution

    def step(self, lam: float) -> Solution:
        """The backend's answer after the polish, feasible or not."""
        raw = self._run(lam)
        if not self.problem.is_known:
            return with_zeros(raw)
        # If the user's own limits stopped the backend, the polish does not finish the work for it.
        if raw.timed_out or (self.context.settings.options and not raw.converged):
            return self._certified(raw)
        return replace(self._polished(raw), timed_out=self.clock.expired)

    def is_infeasible(self, lam: float) -> bool:
        """Decide it from the constraints alone, since a hard objective can mislead a backend."""
        if self.form.lam is not None:
            self.form.lam.value = lam
        outcome = backends.run(
            "CLARABEL", backends.program(0, self.form.constraints), {}, self.clock
        )
        return outcome.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE)

    def _formulated(self, typical_lam: float) -> Formulation:
        return formulate(self.problem, typical_lam)

    def _certified(self, raw: Solution) -> Solution:
        return with_bound(with_zeros(raw))

    def _polished(self, raw: Solution) -> Solution:
        return polish(raw, self.clock)

    def _require_feasible(self, lam: float) -> None:
        if self.is_infeasible(lam):
            raise InfeasibleError.of(self.problem.label) from None

    def _run(self, lam: float) -> Solution:
        form, problem, name = self.form, self.problem, self.name
        if form.lam is not None:
            form.lam.value = lam
        with np.errstate(all="ignore"):  # A failed solve may leave infinite values.
            status, has_point, _ = backends.run(
                name, self.program, self.context.settings.options, self.clock
            )
            theta = form.theta.value if has_point else None
        timed_out = self.clock.expired and status != cp.OPTIMAL
        if status == cp.UNBOUNDED and not problem.is_known:
            raise NoMinimizerError(
                f"{problem.label} has no minimizer, according to {name}: it is unbounded below. "
                "A backend can also say so wrongly if y is huge. If it is, rescale it."
            )
        if theta is None or not np.isfinite(theta).all():
            if not timed_out:
                is_false = status in cp.settings.INF_OR_UNB  # The constraints are checked apart.
                cause = "numerical trouble" if is_false else status
                raise BackendError(
                    f"{name} failed on {problem.label} ({cause}). Try another solver."
                )
            theta = problem.region.projected_zero
        theta = np.clip(theta, problem.region.lower, problem.region.upper)
        duals = [constraint.dual_value for constraint in form.budgets]
        budget_duals = (
            ()
            if any(d is None for d in duals)
            else tuple(max(float(np.sum(d)), 0.0) for d in duals)
        )
        return Solution(
            problem, lam, theta, name, None, budget_duals, status == cp.OPTIMAL, timed_out
        )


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
