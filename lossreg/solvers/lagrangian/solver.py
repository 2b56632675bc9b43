"""The method of multipliers as a solver, for any penalty and constraint whose facts are known.

It is the polish, started with wide zones of smoothing. See docs/multipliers.md.
"""

from lossreg.results.solution import Solution
from lossreg.solvers.existence import require_feasible_budgets
from lossreg.solvers.lagrangian.column_screening import is_screened, on_working_columns
from lossreg.solvers.lagrangian.piecewise import suits_dense_loop
from lossreg.solvers.lagrangian.piecewise_form import is_piecewise
from lossreg.solvers.lagrangian.piecewise_models import PiecewiseModels
from lossreg.solvers.lagrangian.polish import NARROW, Schedule, minimize
from lossreg.solvers.lagrangian.proximal_newton import ModelSolver
from lossreg.solvers.lagrangian.warm_start import Start, WarmStarted

_COLD = [1e-1, 1e-2, 1e-3, 1e-4, *NARROW]
_WARM = [1e-3, 1e-5, *NARROW[2:]]
_GAP_SHARE = 0.1  # It aims at this share of the tolerance.
CONVERGED = 1e-11  # The distance from the proximal points at which the gap is worth computing.


class Lagrangian(WarmStarted):
    name = "lagrangian"
    _has_checked_budgets = False

    def _solve_from(self, start: Start) -> Solution:
        return on_working_columns(self._on_columns, start, self.tol, self.clock)

    def _model_solver(self, highest: float, lowest: float) -> ModelSolver | None:
        problem = self.problem
        if is_screened(problem) or not suits_dense_loop(problem.n, problem.size):
            return None
        has_model = problem.loss.is_differentiable or problem.loss.pieces is not None
        if not (has_model and is_piecewise(problem)):
            return None
        return PiecewiseModels(problem, highest, lowest, self.clock)

    def _on_columns(self, start: Start) -> Solution:
        point = Solution(start.problem, start.lam, start.theta, self.name)
        schedule = Schedule(_WARM if start.is_warm else _COLD, _GAP_SHARE * self.tol, CONVERGED)
        return minimize(point, start.guess, schedule, self.clock, if_stalled=self._check_budgets)

    def _check_budgets(self) -> None:
        if self.problem.region.budgets and not self._has_checked_budgets:
            self._has_checked_budgets = True
            require_feasible_budgets(self.problem, self.clock)
