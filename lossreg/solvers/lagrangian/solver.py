"""The method of multipliers as a solver, for any penalty and constraint whose facts are known.

It is the polish, started with wide zones of smoothing. See docs/multipliers.md.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.results.multipliers import with_budgets
from lossreg.results.solution import Solution
from lossreg.solvers.exact_ties import with_exact_ties
from lossreg.solvers.existence import require_feasible_budgets
from lossreg.solvers.lagrangian.column_screening import is_screened, on_working_columns
from lossreg.solvers.lagrangian.limited import LimitedGrid, gains_by_search
from lossreg.solvers.lagrangian.model_grid import FINEST_KKT, ModelGrid, model_grid
from lossreg.solvers.lagrangian.piecewise import suits_dense_loop
from lossreg.solvers.lagrangian.piecewise_models import (
    has_band,
    limited_models,
    multipliers_of,
    piecewise_models,
)
from lossreg.solvers.lagrangian.polish import NARROW, Schedule, minimize, with_bound_of
from lossreg.solvers.lagrangian.term_kinds import has_envelopes, max_norm_entries
from lossreg.solvers.lagrangian.warm_start import FromStart, Start, WarmStarted
from lossreg.solvers.lagrangian.working_columns import GridOnWorkingColumns, can_check_columns
from lossreg.solvers.model_solver import ModelSolver
from lossreg.solvers.multiplier_search import searched_place, unlimited
from lossreg.solvers.newton_bound import with_newton_bound

_COLD = [1e-1, 1e-2, 1e-3, 1e-4, *NARROW]
_WARM = [1e-3, 1e-5, *NARROW[2:]]
_GAP_SHARE = 0.1  # It aims at this share of the tolerance.
CONVERGED = 1e-11  # The distance from the proximal points at which the gap is worth computing.


class Lagrangian(WarmStarted):
    name = "lagrangian"
    _has_checked_budgets = False

    def _takes_search(self, lam: float) -> bool:
        problem = self.problem
        return gains_by_search(problem, lam) and has_compiled_loop(unlimited(problem, 1.0))

    def _solve_from(self, start: Start) -> Solution:
        problem, lam = self.problem, start.lam
        if self.tol >= FINEST_KKT and self._takes_search(lam):
            models = limited_models(problem, lam, lam, self.clock)
            found = self._limited_grid(models, start.theta).search.solve(lam, self.tol)
            if not (found.is_within(self.tol) or self.clock.expired):
                found = self._with_penalized_bound(found)
            if found.is_within(self.tol):
                return found
        return on_working_columns(self._on_columns, start, self.tol, self.clock)

    def _with_penalized_bound(self, point: Solution) -> Solution:
        """The other multipliers are those of the problem with its limits as penalties."""
        problem, lam, duals = point.problem, point.lam, point.budget_duals
        start = Start(problem, lam, point.theta, None, True)
        if len(duals) > 1:
            place = searched_place(problem)
            with_others = start._replace(problem=unlimited(problem, duals[place]))
            others = self._in_compiled_loop(with_others)[0].budget_duals
            duals = (*others[:place], duals[place], *others[place:])
        penalized = replace(problem.without_lam(), fixed=with_budgets(problem, lam, duals)[0])
        penalized = penalized.within(replace(problem.region, budgets=()))
        found = self._in_compiled_loop(start._replace(problem=penalized))[0]
        if found.multipliers is None:
            return point
        guess = replace(found.multipliers, budget_duals=duals)
        return with_bound_of(replace(point, budget_duals=duals), guess, self.clock)

    def _grid_solver(self, highest: float, lowest: float) -> FromStart | None:
        problem = self.problem
        if self._takes_search(lowest):
            return partial(self._limited_grid, limited_models(problem, highest, lowest, self.clock))
        if not (is_screened(problem) and has_envelopes(problem) and can_check_columns(problem)):
            return self._grid_of(problem, highest, lowest)
        return partial(GridOnWorkingColumns, problem, self._grid_of, clock=self.clock)

    def _limited_grid(self, models: ModelSolver, start: Vector) -> LimitedGrid:
        grid = model_grid(unlimited(self.problem), models, start, self.tol / 2, self.clock)
        return LimitedGrid(self.problem, grid, self.name, self.tol, self.clock)

    def _grid_of(
        self, problem: Problem, highest: float, lowest: float
    ) -> Callable[[Vector], ModelGrid] | None:
        if not has_compiled_loop(problem):
            return None
        models = piecewise_models(problem, highest, lowest, self.clock)
        return partial(model_grid, problem, models, tol=self.tol, clock=self.clock)

    def _on_columns(self, start: Start) -> Solution:
        problem, lam, theta, guess, is_warm = start
        point = Solution(problem, lam, theta, self.name)
        if self.tol >= FINEST_KKT and has_compiled_loop(problem):
            found, has_converged = self._in_compiled_loop(start)
            found = with_newton_bound(found, self.tol, self.clock)
            if found.is_within(self.tol):
                return found
            if has_converged or (found.is_feasible and found.value < point.value):
                point, guess, is_warm = found, found.multipliers, True
        schedule = Schedule(_WARM if is_warm else _COLD, _GAP_SHARE * self.tol, CONVERGED)
        return minimize(point, guess, schedule, self.clock, if_stalled=self._check_budgets)

    def _in_compiled_loop(self, start: Start) -> tuple[Solution, bool]:
        """The point with its gap, which may prove it even where its KKT error is not small."""
        problem, lam, theta, *_ = start
        models = piecewise_models(problem, lam, lam, self.clock)
        grid = model_grid(problem, models, theta, self.tol, self.clock)
        lambdas = np.array([lam])
        proven, _ = grid.solve(lambdas)
        with np.errstate(all="ignore"):  # Without a solution, the point may be huge.
            (theta,) = with_exact_ties(problem, lambdas, grid.theta[None, :])
            point = Solution(problem, lam, theta, self.name)
            guess = multipliers_of(point, models)
            point = replace(point, budget_duals=guess.budget_duals)
            return with_bound_of(point, guess, self.clock), len(proven) > 0

    def _check_budgets(self) -> None:
        if self.problem.region.budgets and not self._has_checked_budgets:
            self._has_checked_budgets = True
            require_feasible_budgets(self.problem, self.clock)


def has_compiled_loop(problem: Problem) -> bool:
    """A formula that may have kinks counts too: a KKT error holds for any of its subgradients."""
    rows = sum(map(len, problem.mapped_terms(problem.fixed + problem.varying)))
    rows += max_norm_entries(problem)
    if is_screened(problem):  # Its steps change few columns, which only update the dense factor.
        rows += problem.size
    return has_envelopes(problem) and (suits_dense_loop(rows, problem.size) or has_band(problem))
