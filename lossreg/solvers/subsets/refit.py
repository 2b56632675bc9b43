"""The convex problem on one subset of the columns, many times over."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Mask, Vector, dense
from lossreg.clock import NO_LIMIT, Clock
from lossreg.errors import InfeasibleError
from lossreg.model.problem import Problem
from lossreg.model.restriction import restrict
from lossreg.results.solution import FEASIBILITY
from lossreg.solvers.existence import require_minimizer
from lossreg.solvers.interface import Auto

FITS_PER_SECOND = 300  # Roughly. It puts the effort of different searches on one scale.
_TOLERANCE_SHARE = 0.05  # The share of the search's tolerance that a refit may use.


class Trial(NamedTuple):
    """A subset's value and lower bound. Both are infinite if no point is feasible."""

    value: float
    bound: float
    theta: Vector


@dataclass(frozen=True, eq=False)
class Refitter:
    """Solves subsets. One that separates the classes gives a far point whose value is the infimum.

    So only the subset that wins needs ``require_minimizer``.
    """

    problem: Problem
    lam: float
    tol: float
    auto: Auto
    clock: Clock = NO_LIMIT

    def fit(self, used: Mask, start: Vector | None = None) -> Trial:
        part = restrict(self.problem, used)
        region = part.problem.region
        theta = region.projected_zero if start is None else start[part.places]
        theta = np.clip(theta, region.lower, region.upper)
        if _is_plainly_infeasible(part.problem):
            return Trial(np.inf, np.inf, part.lift(theta))
        tol = _TOLERANCE_SHARE * self.tol
        try:
            found = self.auto.refit(part.problem, self.lam, theta, tol, self.clock)
        except InfeasibleError:
            return Trial(np.inf, np.inf, part.lift(theta))
        value = found.value if found.is_feasible else np.inf
        bound = found.bound
        if bound is None:  # A user's term has no proof, so the backend's word stands for one.
            bound = found.value if found.converged else -np.inf
        return Trial(value, bound, part.lift(found.theta))

    def require_minimizer(self, used: Mask, theta: Vector) -> None:
        part = restrict(self.problem, used)
        require_minimizer(part.problem, self.lam, theta[part.places], self.clock)


def _is_plainly_infeasible(problem: Problem) -> bool:
    """Whether the bounds keep some linear constraint out of reach."""
    region = problem.region
    rows = region.rows
    matrix = dense(rows.matrix)
    with np.errstate(invalid="ignore"):
        ends = np.nan_to_num(
            [matrix * region.lower, matrix * region.upper], posinf=np.inf, neginf=-np.inf
        )
    low, high = ends.min(axis=0).sum(axis=1), ends.max(axis=0).sum(axis=1)
    slack = FEASIBILITY * np.abs(np.where(np.isfinite(ends), ends, 0.0)).sum(axis=(0, 2))
    return bool(np.any((low > rows.function.upper + slack) | (high < rows.function.lower - slack)))
