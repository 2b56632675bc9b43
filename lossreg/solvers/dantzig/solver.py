"""The Dantzig selector on a CVXPY backend: ``minimize |theta|_1`` where ``|gradient| <= lam``.

For least squares the gradient is affine in ``theta``, so this is one linear program, and LP duality
proves its solution. For any other loss the constraint is not convex. Sequential linear programming
with a trust region then starts from the L1 solution, which is feasible, and gives a local point.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import NO_LIMIT, Clock
from lossreg.errors import BackendError, InfeasibleError
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.problem import Problem
from lossreg.results.solution import Resolver, Solution
from lossreg.solvers import grid
from lossreg.solvers.conic.compiled import Compiled, in_user_units
from lossreg.solvers.conic.formulation import Formulation, only_at
from lossreg.solvers.conic.solver import ConicSolver
from lossreg.solvers.dantzig.program import Linearization, formulate
from lossreg.solvers.dantzig.relaxation import refine_program
from lossreg.solvers.existence import Existence
from lossreg.solvers.first_point import first_point
from lossreg.solvers.interface import Context
from lossreg.solvers.lagrangian.polish import polish
from lossreg.solvers.proof import prove

_RELINEARIZATIONS = 40
_LEAST_MOVE = 1e-9  # A smaller one ends the search.
_SAME_VALUE = 1e-9  # Values this close, relatively, are equal.
_CONTRACTION = 0.7  # If moves shrink more slowly than this, the trust region is halved.
_START_GAP = 1e-13  # The relative gap of the L1 solution from which the search starts.


class ProgramSolver(ConicSolver):
    """The program of one linearization. Its answers are judged by the true constraints."""

    problem: DantzigProblem

    def __init__(self, problem: Problem, context: Context, near: Linearization) -> None:
        self.near = near
        super().__init__(problem, context)
        self.existence = Existence(is_waived=True)  # A norm on a closed set has a minimizer.

    def _formulated(self, typical_lam: float) -> Formulation:
        form, self.pinned_slopes = formulate(self.problem, self.near)
        return form

    def _certified(self, raw: Solution) -> Solution:
        return replace(raw, bound=self.problem.floor)

    def _polished(self, raw: Solution) -> Solution:
        values = None if self.pinned_slopes is None else self.pinned_slopes.value
        slopes = self.near.slopes[0] if values is None else np.clip(values, *self.near.slopes)
        return refine_program(raw, self.near, slopes, partial(polish, clock=self.clock))


class DantzigSolver(ProgramSolver):
    """Its own program is the linearization at zero, which for least squares holds everywhere."""

    def __init__(self, problem: Problem, context: Context, typical_lam: float = 0.0) -> None:
        super().__init__(
            problem, context, Linearization.around(problem, problem.region.projected_zero, True)
        )

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        return super().solve(lam) if self.problem.loss.least_squares else self._solve_locally(lam)

    def polish(self, answer: Solution) -> Solution | None:
        """Each step of a local search was polished on the way, which ``Fallback`` now records."""
        return answer if answer.is_local else super().polish(answer)

    def first_point(self, solve: grid.Solve) -> Solution:
        return first_selector(self.problem, solve, self.solve_related)

    def _solve_locally(self, lam: float) -> Solution:
        problem = self.problem
        start = lasso_point(self.problem, self.context.auto, lam, self.clock)
        found = [Solution(problem, lam, start, self.name, is_local=True)]
        centre = start
        radius = np.inf
        last_move = np.inf
        timed_out = False
        for count in range(_RELINEARIZATIONS):
            timed_out = self.clock.expired
            if timed_out:
                break
            program = self._program(centre, radius, confined=count == 0)
            try:
                answer = program.step(lam)
            except BackendError:
                if count == 0 and found[0].is_feasible:
                    raise
                if count == 0:
                    break
                centre = _best(found).theta
                radius = min(radius, last_move) / 2
                continue
            found.append(
                replace(answer, problem=problem, bound=None, converged=True, is_local=True)
            )
            move = float(np.abs(answer.theta - centre).max())
            timed_out = answer.timed_out
            if not program.near.curvature.any() or (move <= _LEAST_MOVE and count > 0):
                break
            if move > _CONTRACTION * last_move:
                radius = move / 2
            centre = answer.theta
            last_move = move if count or move > _LEAST_MOVE else np.inf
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
        lower = np.maximum(region.lower, centre - radius)
        upper = np.minimum(region.upper, centre + radius)
        boxed = replace(self.problem, region=replace(region, lower=lower, upper=upper))
        near = Linearization.around(self.problem, centre, confined)
        return ProgramSolver(boxed, self.context, near).on(self.name)


def first_selector(problem: Problem, solve: grid.Solve, solve_other: grid.SolveAny) -> Solution:
    """The first point of the path. Zero is feasible exactly where the lasso's solution is zero."""
    lasso = problem.convex()
    first = first_point(lasso, partial(solve_other, lasso), solve_other)
    return solve(first.lam) if first.lam else replace(first, problem=problem)


def compile_dantzig(problem: DantzigProblem, lam: float | None, auto: Resolver) -> Compiled:
    if problem.loss.least_squares:
        return in_user_units(
            problem, formulate(problem, Linearization.of_least_squares(problem))[0], lam
        )
    if problem.has_lam and lam is None:
        raise ValueError(
            f"{problem.label} is not convex, so it compiles only around the L1 solution at one "
            "value of lam: call compile(X, y, lam=...)."
        )
    near = Linearization.around(problem, lasso_point(problem, auto, lam or 0.0), confined=True)
    return in_user_units(problem, only_at(formulate(problem, near)[0], lam), lam)


def lasso_point(problem: Problem, auto: Resolver, lam: float, clock: Clock = NO_LIMIT) -> Vector:
    """The L1 solution. It satisfies the bound on the gradient only if it is exact."""
    return prove(auto.solve(problem.convex(), lam, clock=clock), _START_GAP, clock).theta


def _best(found: list[Solution]) -> Solution:
    """The latest of the feasible points whose value is least, up to rounding."""
    feasible = [each for each in found if each.is_feasible] or found[:1]
    least = min(each.value for each in feasible)
    return [each for each in feasible if each.value <= least * (1 + _SAME_VALUE)][-1]
