"""The selector on a CVXPY backend: one linear program for least squares, else a few in turn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import NO_LIMIT, Clock
from lossreg.errors import BackendError, InfeasibleError
from lossreg.model.selector import SelectorProblem
from lossreg.results.solution import Solution
from lossreg.solvers.conic.solver import ConicSolver, with_zeros
from lossreg.solvers.polish.lagrangian import polish, with_bound
from lossreg.solvers.selector.program import Linearization, formulate
from lossreg.solvers.selector.relaxation import refine_program
from lossreg.solvers.settings import Settings

_RELINEARIZATIONS = 40
_SETTLED = 1e-9  # A move this small ends the search.
_HARMLESS = 1e-12  # A relative violation that is mere rounding.
_CONTRACTION = 0.7  # Moves that shrink more slowly than this are cut short.


class ProgramSolver(ConicSolver):
    """Solves the program of one linearization. Its answers are judged by the true constraints."""

    def __init__(
        self, problem: SelectorProblem, near: Linearization, settings: Settings, clock: Clock
    ) -> None:
        form, self.pinned_slopes = formulate(problem, near)
        super().__init__(problem, form, settings, clock)
        self.near = near

    def _require_minimizer(self, lam: float) -> None:
        """A feasible program has one, as its objective is not negative."""

    def _finished(self, raw: Solution) -> Solution:
        if not self.problem.is_known:
            return with_zeros(raw)
        if self._was_cut_short(raw):
            return replace(raw, bound=0.0)
        values = None if self.pinned_slopes is None else self.pinned_slopes.value
        slopes = self.near.slopes[0] if values is None else np.clip(values, *self.near.slopes)
        refined = refine_program(raw, self.near, slopes, partial(polish, clock=self.clock))
        return replace(refined, timed_out=self.clock.expired)


def is_infeasible(problem: SelectorProblem, lam: float) -> bool:
    """For least squares, which is feasible at any ``lam`` unless something constrains it."""
    if problem.region.is_everywhere:
        return False
    near = Linearization.of_least_squares(problem)
    return ProgramSolver(problem, near, Settings(), NO_LIMIT).is_infeasible(lam)


def prove_selector(solution: Solution, tol: float, clock: Clock) -> Solution:
    problem = solution.problem
    assert isinstance(problem, SelectorProblem)
    if problem.least_squares is None:
        return replace(solution, is_local=True)
    if not problem.is_known:
        return solution
    near, none = Linearization.of_least_squares(problem), np.empty(0)
    for refine in (with_bound, partial(polish, clock=clock)):
        refined = refine_program(solution, near, none, refine)
        kept = replace(solution, bound=refined.bound)
        if kept.is_within(tol) or solution.timed_out:
            return kept
    # With nearly dependent columns, the least violation can buy a far lower value.
    return refined if refined.violation <= max(solution.violation, _HARMLESS) else kept


class LocalSolver:
    """For any other loss. ``solve_lasso`` gives the L1 solution, which satisfies the bound."""

    def __init__(
        self,
        problem: SelectorProblem,
        solve_lasso: Callable[[float], Vector],
        settings: Settings,
        clock: Clock,
    ) -> None:
        self.problem, self.solve_lasso, self.settings, self.clock = (
            problem,
            solve_lasso,
            settings,
            clock,
        )
        self.typical = self._program(problem.region.rest, np.inf, confined=True)
        self.declines, self.able, self.name = (
            self.typical.declines,
            self.typical.able,
            self.typical.name,
        )

    def solve(self, lam: float) -> Solution:
        problem, start = self.problem, self.solve_lasso(lam)
        found = [Solution(problem, lam, start, self.name, is_local=True)]
        centre, radius, last_move = start, np.inf, np.inf
        timed_out = False
        for count in range(_RELINEARIZATIONS):
            if timed_out := self.clock.expired:
                break
            program = self._program(centre, radius, confined=count == 0)
            try:
                answer = program.step(lam)
            except BackendError:
                if count == 0 and found[0].is_feasible:
                    raise
                if count == 0:
                    break
                centre, radius = _best(found).theta, min(radius, last_move) / 2
                continue
            found.append(
                replace(
                    answer,
                    problem=problem,
                    bound=None,
                    converged=True,
                    is_local=True,
                )
            )
            move = float(np.abs(answer.theta - centre).max())
            timed_out = answer.timed_out
            if not program.near.curvature.any() or (move <= _SETTLED and count > 0):
                break
            if move > _CONTRACTION * last_move:
                radius = move / 2
            centre, last_move = answer.theta, move if count or move > _SETTLED else np.inf
        best = _best(found)
        if timed_out:
            return replace(best, converged=False, timed_out=True)
        if not best.is_feasible and not problem.region.is_everywhere:
            raise InfeasibleError(
                f"{problem.label} may be infeasible: no point near the L1 solution has a gradient "
                "within the bound and meets the constraints too."
            )
        return best

    def _program(self, centre: Vector, radius: float, confined: bool) -> ProgramSolver:
        region = self.problem.region
        lower, upper = (
            np.maximum(region.lower, centre - radius),
            np.minimum(region.upper, centre + radius),
        )
        boxed = replace(self.problem, region=replace(region, lower=lower, upper=upper))
        return ProgramSolver(
            boxed, Linearization.around(self.problem, centre, confined), self.settings, self.clock
        )


def _best(found: list[Solution]) -> Solution:
    """The latest of the feasible points whose value is least, up to rounding."""
    feasible = [each for each in found if each.is_feasible] or found[:1]
    least = min(each.value for each in feasible)
    return [each for each in feasible if each.value <= least * (1 + _SETTLED)][-1]
