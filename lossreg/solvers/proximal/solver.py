"""A solver for ``minimize L(X theta) + g(theta)``, where g has an exact proximal operator.

The KKT condition is that the solution is its own proximal gradient step. One such step passes any
number of g's kinks, and its Jacobian ties the coefficients that the penalty has made equal. So the
work depends on the number of distinct values, and not on the rows of D or of the order constraints.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.model.sorted_norm import SortedNorm
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.exact_ties import on_face
from lossreg.solvers.gap import in_time
from lossreg.solvers.lagrangian.augmented import SomeRows
from lossreg.solvers.lagrangian.column_screening import is_screened, on_working_columns
from lossreg.solvers.lagrangian.limited import LimitedGrid, gains_by_search
from lossreg.solvers.lagrangian.term_kinds import is_piecewise
from lossreg.solvers.lagrangian.warm_start import FromStart, Start, WarmStarted
from lossreg.solvers.lagrangian.working_columns import GridOnWorkingColumns, can_check_columns
from lossreg.solvers.lagrangian.working_rows import GridOnWorkingRows, has_spare_rows
from lossreg.solvers.model_solver import ModelSolver
from lossreg.solvers.multiplier_search import unlimited
from lossreg.solvers.newton_bound import with_newton_bound
from lossreg.solvers.proximal.form import Form, NoOperatorError
from lossreg.solvers.proximal.methods import InTurn, methods_for, proximal_points
from lossreg.solvers.proximal.working_chains import GridOnWorkingChains

_DENSE_GAIN = 20  # The equations may have so many times the entries that X stores.
_FINER = 1e-3  # The share of the tolerance at which a second try aims.


def has_sorted_norm(problem: Problem) -> bool:
    return any(isinstance(x, SortedNorm) for x in problem.fixed.norms + problem.varying.norms)


class Proximal(WarmStarted):
    name = "proximal"

    def declines(self, lam: float | None) -> str | None:
        problem = self.problem
        if reason := super().declines(lam):
            return reason
        takes_limit = gains_by_search(problem, 1.0 if lam is None else lam)
        if problem.region.budgets and not (takes_limit and problem.loss.is_differentiable):
            return "it takes only some limits, with a smooth loss and on penalized coefficients"
        n, p = problem.design.shape
        if n > p and not problem.loss.is_differentiable and is_piecewise(problem):
            return "on tall data, it takes no loss with a kink"
        is_sparse = min(n, p) ** 2 > _DENSE_GAIN * problem.design.stored
        if is_sparse and not has_sorted_norm(problem):
            return "X is too sparse for its dense equations"
        if problem.loss.closed_edges is not None:
            return "the loss bounds the fitted values"
        try:
            methods = methods_for(problem, self._form)
        except NoOperatorError as error:
            return str(error)
        if problem.loss.is_coupled and self._form.other_rows.any():
            return "it takes no general linear constraint with a loss that couples its rows"
        if not (methods or self._is_screened):
            return "its dense equations would be too large"
        others = np.count_nonzero(self._form.other_rows)
        if n > p and others:
            return "on tall data, it takes no other linear constraints than those of an order"
        if others > n:
            return "beside those of an order, it takes no more linear constraints than X has rows"
        return None

    @property
    def _leaves_at_failure(self) -> bool:
        problem = self.problem
        is_wide_slope = has_sorted_norm(problem) and problem.size >= problem.n
        return bool(problem.region.budgets) or not is_wide_slope

    @cached_property
    def _form(self) -> Form:
        return Form(self.problem)

    @cached_property
    def _is_screened(self) -> bool:
        """A chain's working sets change often, which costs more than plain proximal points do."""
        problem = self.problem
        if self._form.chains is not None:
            is_dear = problem.loss.is_coupled or bool(problem.outputs)
            if len(problem.region.rows) or not is_dear:
                return False
        return is_screened(problem) and can_check_columns(problem)

    def _solve_from(self, start: Start) -> Solution:
        return with_newton_bound(self._by_operator(start), self.tol, self.clock)

    def _by_operator(self, start: Start) -> Solution:
        if self._form.chains is None and not self.problem.region.budgets:
            if self._is_screened:
                return on_working_columns(self._on_columns, start, self.tol, self.clock)
            return self._on_columns(start)
        # These multipliers are read off the point, so its gap can need a finer solution.
        solve = self._under_limit if self.problem.region.budgets else self._on_chains
        found = solve(start, self.tol)
        if found.is_within(self.tol) or self.clock.expired:
            return found
        finer = solve(start._replace(theta=found.theta), _FINER * self.tol)
        return min(found, finer, key=lambda each: each.rank(self.tol))

    def _grid_solver(self, highest: float, lowest: float) -> FromStart | None:
        problem = self.problem
        if problem.region.budgets:
            return partial(self._limited_grid, self.tol)
        spares_rows = problem.loss.has_kinked_pieces and has_spare_rows(problem.n, problem.size)
        if spares_rows and not self._is_screened:
            return GridOnWorkingRows(problem, self._models_on, self.tol, self.clock).after
        return self._on_all_rows(self.tol)

    def _limited_grid(self, tol: float, start: Vector) -> LimitedGrid:
        grid = InTurn(unlimited(self.problem), self._form, start, tol / 2, self.clock)
        return LimitedGrid(self.problem, grid, self.name, tol, self.clock)

    def _on_all_rows(self, tol: float) -> Callable[[Vector], InTurn | GridOnWorkingColumns] | None:
        problem, grids = self.problem, partial(self._grid_of, tol)
        if not self._is_screened:
            return grids(problem)
        if self._form.chains is None:
            return partial(GridOnWorkingColumns, problem, grids, clock=self.clock)
        return partial(GridOnWorkingChains, problem, self._form, grids, clock=self.clock)

    def _models_on(self, some: SomeRows, *_: float) -> ModelSolver:
        return proximal_points(self.problem, self._form, self.clock, some)

    def _grid_of(
        self, tol: float, problem: Problem, *_: float
    ) -> Callable[[Vector], InTurn] | None:
        """On a working set, a longer row can look like an order, but its multiplier is needed."""
        form = self._form if problem is self.problem else Form(problem, takes_orders=False)
        if not methods_for(problem, form):
            return None
        return partial(InTurn, problem, form, tol=tol, clock=self.clock)

    def _under_limit(self, start: Start, tol: float) -> Solution:
        return self._limited_grid(tol, start.theta).search.solve(start.lam, tol)

    def _on_chains(self, start: Start, tol: float) -> Solution:
        from_start = self._on_all_rows(tol)
        assert from_start is not None
        grid = from_start(start.theta)
        grid.solve(np.array([start.lam]))
        return in_time(with_bound, self._point(start, grid.theta), self.clock)

    def _on_columns(self, start: Start) -> Solution:
        problem, lam, theta, *_ = start
        from_start = self._grid_of(self.tol, problem)
        if from_start is None:
            return in_time(with_bound, Solution(problem, lam, theta, self.name), self.clock)
        grid = from_start(theta)
        grid.solve(np.array([lam]))
        point = self._point(start, grid.theta)
        if problem.penalty(lam).composites:  # Only the point shows their duals.
            return in_time(with_bound, point, self.clock)
        return grid.with_bound(point, self.clock)

    def _point(self, start: Start, theta: Vector) -> Solution:
        problem, lam, *_ = start
        return Solution(problem, lam, on_face(problem, lam, theta), self.name)
