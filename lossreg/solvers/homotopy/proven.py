"""Tracing a path, with the duality gap to decide any point that fails the KKT check."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Mask, Vector, clip, gram
from lossreg.clock import NO_LIMIT, Clock
from lossreg.errors import NoMinimizerError
from lossreg.model.problem import Problem
from lossreg.results.solution import Solution
from lossreg.solvers.conic.unbounded import require_bounded
from lossreg.solvers.dantzig.solver import DantzigSolver
from lossreg.solvers.existence import require_feasible
from lossreg.solvers.homotopy.kernels.elements import NEVER_LEAVE, RATCHET
from lossreg.solvers.homotopy.parametrizations import (
    DantzigParametrization,
    MaxNormParametrization,
    Parametrization,
    RidgeParametrization,
)
from lossreg.solvers.homotopy.scope import NAME, Kind
from lossreg.solvers.homotopy.stacked import StackedParametrization
from lossreg.solvers.homotopy.trace import Goal, Traced, has_only_drifted, trace
from lossreg.solvers.interface import Context
from lossreg.solvers.proof import certify, prove
from lossreg.solvers.settings import Extent, Settings

_PARAMETRIZATIONS = {
    Kind.L1: Parametrization,
    Kind.STACKED: StackedParametrization,
    Kind.MAX_NORM: MaxNormParametrization,
    Kind.KINKED_RIDGE: RidgeParametrization,
    Kind.DANTZIG: DantzigParametrization,
}
_JUST_BELOW = 0.999
_FEW_COLUMNS = 20  # With more, polishing every doubtful edge takes too long.
# How far LAR's correlations may be above lam, relative to their usual size.
_PROCEDURE_ERROR = 1e-9


def trace_path(problem: Problem, kind: Kind | str, goal: Goal, context: Context) -> Traced:
    tol, clock = context.settings.tol, context.clock
    assert isinstance(kind, Kind)
    certified = partial(_certified, problem, max(tol, Settings().tol), clock)
    traced = trace(_PARAMETRIZATIONS[kind](problem), goal, certified, clock)
    if traced.curve is None and len(problem.region.rows) and not traced.timed_out:
        require_feasible(problem)
    if traced.blocked and problem.floor == -np.inf:
        reached = traced.curve.end if traced.curve else goal.extent.lam_min or 0.0
        try:
            require_bounded(problem, _JUST_BELOW * reached)
        except NoMinimizerError:
            if traced.curve is None or not goal.whole:
                raise
            trouble = (
                f"The path of {problem.label} ends at lam = {reached:.6g}, below which it is "
                "unbounded."
            )
            return traced._replace(trouble=trouble)
    if traced.blocked and kind is Kind.DANTZIG and not problem.region.is_everywhere:
        # Bounds can make the Dantzig selector infeasible. Rounding error can look the same.
        reached = traced.curve.vertices.lambdas[-1] if traced.curve else goal.extent.lam_min or 0.0
        if DantzigSolver(problem, context).is_infeasible(_JUST_BELOW * reached):
            return traced._replace(trouble=None)
    return traced


def trace_procedure(problem: Problem, never_leave: bool) -> Traced:
    """LAR or forward stagewise: the lasso's loop under another rule."""
    assert problem.loss.least_squares is not None
    weight, target = problem.loss.least_squares

    def certified(lam: float, theta: Vector) -> Vector | None:
        if lam == 0:
            return _certified(problem.convex(), Settings().tol, NO_LIMIT, 0.0, theta)
        neg_gradient = np.abs((weight * (target - problem.fitted(theta))) @ problem.design)
        excess = neg_gradient - lam * problem.varying.separable.l1
        worst = max(excess.max(), np.abs(excess[theta != 0]).max(initial=0.0) * never_leave)
        return theta if worst <= _PROCEDURE_ERROR * weight.sum() else None

    parametrization = Parametrization(problem, NEVER_LEAVE if never_leave else RATCHET)
    return trace(parametrization, Goal(Extent(progress=None)), certified, NO_LIMIT)


def _certified(
    problem: Problem, tol: float, clock: Clock, lam: float, theta: Vector
) -> Vector | None:
    """The point if it is optimal, or else its polish with the same zeros and bounds, if that is."""
    if certify(Solution(problem, lam, theta, NAME)).is_within(tol):
        return theta
    if lam > 0 and problem.size > _FEW_COLUMNS:
        return None
    region = problem.region
    held = (theta == 0) | (theta == region.lower) | (theta == region.upper)
    held[len(region.units) :] = False
    if lam == 0 and np.count_nonzero(~held) <= problem.n:
        with suppress(np.linalg.LinAlgError):
            theta = _refitted(problem.convex(), theta, ~held)
    proven = prove(Solution(problem, lam, theta, NAME), tol, clock)
    if proven.is_within(tol) and np.any(proven.theta[held] != theta[held]):
        lower, upper = (np.where(held, theta, side) for side in (region.lower, region.upper))
        narrowed = problem.within(replace(region, lower=lower, upper=upper))
        proven = replace(
            proven, theta=prove(Solution(narrowed, lam, theta, NAME), tol, clock).theta
        )
    return proven.theta if proven.is_within(tol) else None


def _refitted(problem: Problem, theta: Vector, free: Mask) -> Vector:
    """Least squares on the active columns, if that is near and better.

    An exact fit needs more digits than the polish gives.
    """
    columns, refitted = problem.design.columns(free), theta.copy()
    weight = problem.loss.derivatives(problem.fitted(theta))[1]
    neg_gradient = -problem.loss.gradient(problem.fitted(theta)) @ columns
    refitted[free] += np.linalg.solve(gram(columns, weight), neg_gradient)
    refitted = clip(refitted, problem.region.lower, problem.region.upper)
    is_better = problem.value(refitted, 0.0) < problem.value(theta, 0.0)
    return refitted if is_better and has_only_drifted(theta, refitted) else theta
