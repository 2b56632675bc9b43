"""One DPP problem, solved by a CVXPY backend at any ``lam``, then polished and proven."""

from dataclasses import replace
from itertools import islice

import numpy as np

from lossreg.clock import Clock
from lossreg.cvx import cp
from lossreg.errors import BackendError, InfeasibleError, NoMinimizerError
from lossreg.model.problem import Problem
from lossreg.results.solution import Solution
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.formulation import Formulation
from lossreg.solvers.existence import require_minimizer
from lossreg.solvers.polish.lagrangian import polish, with_bound
from lossreg.solvers.settings import AUTO, Settings

_AUTO_ATTEMPTS = 3

_ZERO_THRESHOLDS = [1e-5, 1e-7, 1e-9]  # Beside a typical coefficient, which is 1.
_ZEROING_COST = 1e-9  # The relative rise in the objective that exact zeros may cost.


class ConicSolver:
    def __init__(
        self, problem: Problem, form: Formulation, settings: Settings, clock: Clock
    ) -> None:
        self.problem, self.form, self.settings, self.clock = problem, form, settings, clock
        self.program = backends.program(form.loss + form.penalty, form.constraints)
        self._has_minimizer: set[bool] = set()  # Only whether lam is positive matters.
        self._used: list[str] = []

    def declines(self, name: str) -> str | None:
        return backends.declines(name, self.form, self.clock)

    def able(self) -> list[str]:
        return [name for name in backends.installed() if self.declines(name) is None]

    @property
    def name(self) -> str:
        """The backends whose answers were returned, or else the first that would be tried."""
        return " and ".join(dict.fromkeys(self._used or self._candidates()[:1]))

    def solve(self, lam: float) -> Solution:
        """With ``"auto"``, the next backend steps in where one fails or falls short."""
        self._require_minimizer(lam)
        found, failures = [], []
        for name in self._candidates():
            try:
                found.append(self._finished(self._run(name, lam)))
            except BackendError as failure:
                failures.append(failure)
            if found and (found[-1].is_within(self.settings.tol) or self.clock.expired):
                break
            if not any(each.is_feasible for each in found) and self.is_infeasible(lam):
                raise InfeasibleError.of(self.problem.label)
        if not found:
            raise failures[0]
        best = min(found, key=lambda each: each.rank(self.settings.tol))
        self._used.append(best.solver)
        return best

    def step(self, lam: float) -> Solution:
        """One answer of the first backend, feasible or not."""
        return self._finished(self._run(self._candidates()[0], lam))

    def _require_minimizer(self, lam: float) -> None:
        if (lam > 0) not in self._has_minimizer:
            require_minimizer(self.problem, lam)
            self._has_minimizer.add(lam > 0)

    def _candidates(self) -> list[str]:
        if self.settings.name != AUTO:
            return [self.settings.name]
        able = (name for name in backends.installed() if self.declines(name) is None)
        return list(islice(able, 1 if self.settings.options else _AUTO_ATTEMPTS))

    def _run(self, name: str, lam: float) -> Solution:
        form, problem = self.form, self.problem
        if form.lam is not None:
            form.lam.value = lam
        with np.errstate(all="ignore"):  # A failed solve may leave infinite values.
            status, has_point, _ = backends.run(
                name, self.program, self.settings.options, self.clock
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
            theta = problem.region.rest
        theta = np.clip(theta, problem.region.lower, problem.region.upper)
        duals = [constraint.dual_value for constraint in form.budgets]
        prices = (
            ()
            if any(d is None for d in duals)
            else tuple(max(float(np.sum(d)), 0.0) for d in duals)
        )
        return Solution(problem, lam, theta, name, None, prices, status == cp.OPTIMAL, timed_out)

    def _finished(self, raw: Solution) -> Solution:
        if not self.problem.is_known:
            return with_zeros(raw)
        if self._was_cut_short(raw):
            return with_bound(with_zeros(raw))
        polished = polish(raw, self.clock)
        return replace(polished, timed_out=self.clock.expired)

    def _was_cut_short(self, raw: Solution) -> bool:
        """A backend that the user's own limits stopped is not finished for them by the polish."""
        return raw.timed_out or bool(self.settings.options and not raw.converged)

    def is_infeasible(self, lam: float) -> bool:
        """By the constraints alone, since a hard objective can make a backend say so wrongly."""
        if self.form.lam is not None:
            self.form.lam.value = lam
        search = backends.program(0, self.form.constraints)
        return backends.run("CLARABEL", search, {}, self.clock).status in (
            cp.INFEASIBLE,
            cp.INFEASIBLE_INACCURATE,
        )


def with_zeros(raw: Solution) -> Solution:
    """Without a polish: zero the smallest coefficients, if the objective shows it costs nothing."""
    region = raw.problem.region
    for threshold in _ZERO_THRESHOLDS:
        small = (np.abs(raw.theta) < threshold) & (region.rest == 0)
        small[len(region.units) :] = False
        zeroed = replace(raw, theta=np.where(small, 0.0, raw.theta))
        if zeroed.is_feasible and zeroed.value <= raw.value + _ZEROING_COST * raw.magnitude:
            return zeroed
    return raw
