"""The homotopy as a solver: whole paths, and single points as the end of a path."""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import InfeasibleError
from lossreg.model.problem import Problem
from lossreg.results.curves import Formula
from lossreg.results.solution import Solution
from lossreg.results.vertices import Vertices
from lossreg.solvers import ridge
from lossreg.solvers.homotopy.kernels.staircase import NEVER_LEAVE, RATCHET
from lossreg.solvers.homotopy.scope import Kind, as_path, kind_of
from lossreg.solvers.homotopy.trace import Goal, Traced, trace
from lossreg.solvers.homotopy.variants import MaxNormVariant, RidgeVariant, SelectorVariant, Variant
from lossreg.solvers.proof import prove
from lossreg.solvers.settings import Clock, Extent, Settings

NAME = "homotopy"
_VARIANTS = {
    Kind.L1: Variant,
    Kind.MAX_NORM: MaxNormVariant,
    Kind.KINKED_RIDGE: RidgeVariant,
    Kind.SELECTOR: SelectorVariant,
}
_PROCEDURE_ERROR = 1e-9  # How far LAR's correlations may be above lam, beside their usual size.


def trace_path(problem: Problem, goal: Goal, tol: float, clock: Clock) -> Traced:
    kind = kind_of(problem)
    assert isinstance(kind, Kind)
    certified = partial(_certified, problem, max(tol, Settings.auto().tol))
    return trace(_VARIANTS[kind](problem), goal, certified, clock)


def trace_procedure(problem: Problem, never_leave: bool) -> Traced:
    """LAR or forward stagewise: the lasso's loop under another rule."""
    assert problem.least_squares is not None
    weight, target = problem.least_squares

    def certified(lam: float, theta: Vector) -> Vector | None:
        if lam == 0:
            return _certified(problem.plain(), Settings.auto().tol, 0.0, theta)
        pull = np.abs((weight * (target - problem.fitted(theta))) @ problem.X)
        excess = pull - lam * problem.varying.separable.l1
        worst = max(excess.max(), np.abs(excess[theta != 0]).max(initial=0.0) * never_leave)
        return theta if worst <= _PROCEDURE_ERROR * weight.sum() else None

    variant = Variant(problem, NEVER_LEAVE if never_leave else RATCHET)
    return trace(variant, Goal(Extent(progress=None)), certified, Clock(None))


def _certified(problem: Problem, tol: float, lam: float, theta: Vector) -> Vector | None:
    """The point if it is optimal, or else its polish with the same zeros and bounds, if that is."""
    proven = prove(Solution(problem, lam, theta, NAME), tol)
    if proven.theta is not theta and proven.is_within(tol):
        region = problem.region
        held = (theta == 0) | (theta == region.lower) | (theta == region.upper)
        held[len(region.units) :] = False
        if np.any(proven.theta[held] != theta[held]):
            lower, upper = (np.where(held, theta, side) for side in (region.lower, region.upper))
            narrowed = problem.within(replace(region, lower=lower, upper=upper))
            proven = replace(proven, theta=prove(Solution(narrowed, lam, theta, NAME), tol).theta)
    return proven.theta if proven.is_within(tol) else None


def ridge_formula(problem: Problem, tol: float) -> "ridge.Ridge | partial[Vertices]":
    """Ridge at any values of ``lam``. Under bounds it has no closed form, so each is traced."""
    return (
        ridge.Ridge(problem, tol) if ridge.applies(problem) else partial(_each_traced, problem, tol)
    )


def solve(problem: Problem, lam: float, tol: float, clock: Clock) -> Solution:
    """Where the path stops short, its last point is polished, unless time is up."""
    path_problem, limit = as_path(problem, lam)
    if kind_of(path_problem) is Kind.RIDGE and (limit is not None or ridge.applies(path_problem)):
        evaluate = ridge_formula(path_problem, tol)
        curve, timed_out = Formula(evaluate(np.ones(1)), evaluate), False
    else:
        if kind_of(path_problem) is Kind.RIDGE:  # The first phase alone finds it.
            path_problem = replace(path_problem.without_lam(), fixed=problem.penalty(lam))
        extent = Extent(lam_min=1.0 if limit is None else 0.0, progress=None)
        goal = Goal(extent, np.inf if limit is None else limit, whole=False)
        curve, trouble, timed_out = trace_path(path_problem, goal, tol, clock)
        if (
            kind_of(path_problem) is Kind.SELECTOR
            and not trouble
            and curve
            and curve.vertices.lambdas[-1] > 1
        ):
            raise InfeasibleError(
                f"{problem.label} is infeasible: within its Bounds, the gradient cannot be this small."
            )
    point = None
    if curve is not None:
        point = (
            curve.vertices.take(slice(-1, None))
            if limit is None
            else curve.at_norm(path_problem.norm, limit)
        )
    if limit is not None and path_problem.norm(problem.region.rest) > limit:
        raise InfeasibleError(
            f"{problem.label} is infeasible: no coefficients satisfy all its constraints."
        )
    if point is None and curve is not None:
        point = curve.vertices.take(slice(-1, None))
    theta = problem.region.rest if point is None else point.theta(0)
    prices = () if limit is None or point is None else (float(point.lambdas[0]),)
    return prove(Solution(problem, lam, theta, NAME, prices=prices, timed_out=timed_out), tol)


def _each_traced(problem: Problem, tol: float, lambdas: Vector) -> Vertices:
    return Vertices.of_points(
        [(lam, solve(problem, lam, tol, Clock(None)).theta) for lam in lambdas.tolist()]
    )
