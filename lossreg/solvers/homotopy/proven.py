"""Tracing a path of each kind, with the certificate that decides what the KKT check cannot."""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import NO_LIMIT, Clock
from lossreg.errors import NoMinimizerError
from lossreg.model.problem import Problem
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import from_rows
from lossreg.results.solution import Solution
from lossreg.solvers.conic.unbounded import require_bounded
from lossreg.solvers.dantzig.solver import DantzigSolver
from lossreg.solvers.existence import require_feasible
from lossreg.solvers.homotopy.edges import Checks
from lossreg.solvers.homotopy.engine.walk import NEVER_LEAVE
from lossreg.solvers.homotopy.parametrizations import (
    DantzigParametrization,
    MaxNormParametrization,
    Parametrization,
    RidgeParametrization,
    StagewiseParametrization,
)
from lossreg.solvers.homotopy.scope import NAME, Kind
from lossreg.solvers.homotopy.stacked import StackedParametrization
from lossreg.solvers.homotopy.trace import Goal, Traced, trace
from lossreg.solvers.interface import Context
from lossreg.solvers.newton_bound import with_newton_bound
from lossreg.solvers.proof import certify
from lossreg.solvers.settings import Extent, Settings

_PARAMETRIZATIONS = {
    Kind.L1: Parametrization,
    Kind.STACKED: StackedParametrization,
    Kind.MAX_NORM: MaxNormParametrization,
    Kind.KINKED_RIDGE: RidgeParametrization,
    Kind.DANTZIG: DantzigParametrization,
}
_DEFAULT_TOL = Settings().tol
_JUST_BELOW = 0.999
# How far LAR's correlations may be above lam, relative to their usual size.
_PROCEDURE_ERROR = 1e-9


def trace_path(problem: Problem, kind: Kind | str, goal: Goal, context: Context) -> Traced:
    """Raises ``InfeasibleError`` or ``NoMinimizerError`` if that is why there is no path."""
    assert isinstance(kind, Kind)
    clock = context.clock
    tol = max(context.settings.tol, _DEFAULT_TOL)
    checks = Checks(partial(_is_optimal, problem, tol, clock), tol, clock)
    traced = trace(_PARAMETRIZATIONS[kind](problem), goal, checks)
    if traced.curve is None and len(problem.region.rows) and not traced.timed_out:
        require_feasible(problem, clock)
    if not traced.blocked:
        return traced
    reached = traced.curve.end if traced.curve else goal.extent.lam_min or 0.0
    if problem.floor == -np.inf:
        try:
            require_bounded(problem, _JUST_BELOW * reached, clock)
        except NoMinimizerError:
            if traced.curve is None or not goal.whole:
                raise
            where = f"at lam = {reached:.6g}, below which it is unbounded"
            return traced._replace(trouble=f"The path of {problem.label} ends {where}.")
    # Bounds can make the Dantzig selector infeasible. Rounding error can look the same.
    may_be_infeasible = kind is Kind.DANTZIG and not problem.region.is_everywhere
    if may_be_infeasible and DantzigSolver(problem, context).is_infeasible(_JUST_BELOW * reached):
        return traced._replace(trouble=None)
    return traced


def trace_procedure(problem: Problem, never_leave: bool) -> Traced:
    """LAR or forward stagewise: the lasso's loop under another rule."""

    def is_on_path(lam: float, theta: Vector, u: Vector | None, is_careful: bool) -> bool:
        if lam == 0:
            return _is_optimal(problem.convex(), _DEFAULT_TOL, NO_LIMIT, 0.0, theta, u, is_careful)
        gradient = problem.loss.gradient(problem.fitted(theta)) @ problem.design
        excess = np.abs(gradient) - lam * problem.varying.separable.l1
        if never_leave:
            excess[theta != 0] = np.abs(excess[theta != 0])
        return bool(excess.max() <= _PROCEDURE_ERROR * problem.curvature(theta))

    parametrization = (
        Parametrization(problem, NEVER_LEAVE) if never_leave else StagewiseParametrization(problem)
    )
    checks = Checks(is_on_path, _DEFAULT_TOL, NO_LIMIT)
    return trace(parametrization, Goal(Extent(progress=None)), checks)


def _is_optimal(
    problem: Problem,
    tol: float,
    clock: Clock,
    lam: float,
    theta: Vector,
    u: Vector | None,
    is_careful: bool,
) -> bool:
    """By the duality gap, with the tracer's multipliers ``u`` or those that ``theta`` implies."""
    solution = Solution(problem, lam, theta, NAME)
    if lam == 0 and replace(solution, bound=problem.floor).is_within(tol):
        return True
    if u is not None:
        penalty = problem.penalty(lam)
        u = u[: sum(map(len, problem.mapped_terms(penalty)))]  # At 0, the last terms are gone.
        bound, _ = dual_point(problem, lam, theta, from_rows(problem, penalty, theta, u))
        solution = replace(solution, bound=bound)
    if u is None or (lam == 0 and not solution.is_within(tol)):
        solution = certify(solution, clock)
    if is_careful:
        solution = with_newton_bound(solution, tol, clock)
    return solution.is_within(tol)
