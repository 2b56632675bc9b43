"""A solver's answer in the problem's own units, and the verdict on it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from lossreg.arrays import Mask, Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers

FEASIBILITY = 1e-9  # The relative violation of a constraint that a proven answer may have.
UNVERIFIED_FEASIBILITY = 1e-6  # The same, where the answer is the backend's own.


class Attempt(NamedTuple):
    """A solver that was tried, and why it was left. The reason is None if its answer stood."""

    solver: str
    reason: str | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    problem: Problem
    lam: float
    theta: Vector
    solver: str
    bound: float | None = None  # A proven lower bound on the optimum.
    budget_duals: tuple[float, ...] = ()  # The multiplier of each budget.
    converged: bool = True  # The backend's status, which counts only where there is no bound.
    timed_out: bool = False
    is_local: bool = False  # A feasible point of a problem that is not convex.
    attempts: tuple[Attempt, ...] = ()
    multipliers: Multipliers | None = None  # Those that gave the bound, if they were kept.

    @cached_property
    def value(self) -> float:
        return self.problem.value(self.theta, self.lam)

    @cached_property
    def violation(self) -> float:
        return self.problem.violation(self.theta, self.lam).relative

    @cached_property
    def rounding(self) -> float:
        of_penalty = self.problem.penalty_rounding(self.theta, self.lam)
        return self.problem.rounding(self.theta) + of_penalty

    @cached_property
    def magnitude(self) -> float:
        return self.problem.magnitude(self.value, self.theta)

    @property
    def gap(self) -> float | None:
        return None if self.bound is None else max(self.value - self.bound, 0.0)

    @property
    def is_feasible(self) -> bool:
        verified = self.bound is not None or self.is_local
        return self.violation <= (FEASIBILITY if verified else UNVERIFIED_FEASIBILITY)

    def is_within(self, tol: float) -> bool:
        """Whether it is feasible, and optimal to ``tol`` by its gap or else by its status."""
        if not (self.is_feasible and math.isfinite(self.value)):
            return False
        if self.bound is None:
            return self.converged
        # A value far below the bound would come from breaking a constraint ever so slightly.
        gap = abs(self.value - self.bound)
        if gap <= tol * self.problem.changeable_share * self.problem.magnitude(self.value, None):
            return True  # This spares the passes over the rows that ``magnitude`` takes.
        excess = gap - tol * self.magnitude
        return excess <= 0 or excess <= self.rounding

    def rank(self, tol: float) -> tuple[bool, bool, float]:
        """A sort key, which is lower for the better of two answers."""
        return not self.is_within(tol), not self.is_feasible, self.value

    def status(self, tol: float) -> str:
        if not self.is_within(tol):
            return "time_limit" if self.timed_out else "inaccurate"
        if self.is_local:
            return "local"
        return "unverified" if self.bound is None else "optimal"

    def shortfall(self) -> str:
        """Why it is not accepted, in the user's units."""
        if not self.is_feasible:
            excess = self.problem.violation(self.theta, self.lam).absolute
            return f"it breaks a constraint by {excess:.3g}"
        if self.gap is None:
            return "it has not converged"
        gap, value = (self.problem.objective_unit * each for each in (self.gap, self.magnitude))
        return f"its proven gap is {gap:.3g}, on an objective of {value:.6g}"

    def attempt(self, tol: float) -> Attempt:
        if self.is_within(tol):
            return Attempt(self.solver)
        return Attempt(
            self.solver, "the time limit was reached" if self.timed_out else self.shortfall()
        )


class Resolver(Protocol):
    """What a result is handed, so that it can solve again."""

    @property
    def tol(self) -> float: ...

    def solve(
        self, problem: Problem, lam: float, start: Vector | None = None, clock: Clock | None = None
    ) -> Solution: ...

    def along(self, problem: Problem, lambdas: Vector, start: Vector | None = None) -> Any:
        """The ``Path`` on a grid. It may go on from an earlier solution."""

    def along_directions(
        self, solution: Solution, directions: Iterable[Vector]
    ) -> Iterator[tuple[Vector, Mask]]:
        """For least squares, as the target moves by t >= 0 times each direction: the knots in t,
        and whether each edge between them selects the solution's own columns.
        """

    def prove(self, solution: Solution) -> Solution:
        """The solution with a lower bound, and refined first if that is not tight as it is."""

    def at_norm(self, problem: Problem, limit: float) -> Solution:
        """The solution at the ``lam`` where ``problem.varying_value`` is ``limit``, or at 0."""

    def duals(self, solution: Solution) -> Any:
        """Its ``Duals``."""

    def reference_solver(self, problem: Problem, backend: str, tol: float) -> "ReferenceSolver": ...


class ReferenceSolver(Protocol):
    """Solves one problem at any ``lam``, with a CVXPY backend."""

    @property
    def name(self) -> str: ...

    def solve(self, lam: float) -> Solution: ...
