"""The homotopy as a solver: whole paths, and single points as the end of a path."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Mask, Vector, clip, gram
from lossreg.clock import NO_LIMIT, Clock, OutOfTimeError
from lossreg.errors import InfeasibleError
from lossreg.model.problem import Problem
from lossreg.model.selector import SelectorProblem
from lossreg.results.curves import Curve, Formula
from lossreg.results.solution import Solution
from lossreg.results.vertices import Vertices
from lossreg.solvers import ridge
from lossreg.solvers.grid import warn_of_shortfalls
from lossreg.solvers.homotopy.kernels.staircase import NEVER_LEAVE, RATCHET
from lossreg.solvers.homotopy.scope import NAME, Kind, as_path, kind_of
from lossreg.solvers.homotopy.trace import Goal, Traced, has_only_drifted, trace
from lossreg.solvers.homotopy.variants import MaxNormVariant, RidgeVariant, SelectorVariant, Variant
from lossreg.solvers.proof import prove
from lossreg.solvers.selector.solver import is_infeasible
from lossreg.solvers.settings import Extent, Settings

_VARIANTS = {
    Kind.L1: Variant,
    Kind.MAX_NORM: MaxNormVariant,
    Kind.KINKED_RIDGE: RidgeVariant,
    Kind.SELECTOR: SelectorVariant,
}
_JUST_BELOW = 0.999
_PROCEDURE_ERROR = 1e-9  # How far LAR's correlations may be above lam, beside their usual size.


def trace_path(problem: Problem, goal: Goal, tol: float, clock: Clock) -> Traced:
    kind = kind_of(problem)
    assert isinstance(kind, Kind)
    certified = partial(_certified, problem, max(tol, Settings().tol), clock)
    traced = trace(_VARIANTS[kind](problem), goal, certified, clock)
    if traced.blocked and isinstance(problem, SelectorProblem):
        # Bounds can leave the selector no feasible point. Rounding can look the same.
        reached = traced.curve.vertices.lambdas[-1] if traced.curve else goal.extent.lam_min or 0.0
        if is_infeasible(problem, _JUST_BELOW * reached):
            return traced._replace(trouble=None)
    return traced


def trace_procedure(problem: Problem, never_leave: bool) -> Traced:
    """LAR or forward stagewise: the lasso's loop under another rule."""
    assert problem.least_squares is not None
    weight, target = problem.least_squares

    def certified(lam: float, theta: Vector) -> Vector | None:
        if lam == 0:
            return _certified(problem.plain(), Settings().tol, NO_LIMIT, 0.0, theta)
        pull = np.abs((weight * (target - problem.fitted(theta))) @ problem.X)
        excess = pull - lam * problem.varying.separable.l1
        worst = max(excess.max(), np.abs(excess[theta != 0]).max(initial=0.0) * never_leave)
        return theta if worst <= _PROCEDURE_ERROR * weight.sum() else None

    variant = Variant(problem, NEVER_LEAVE if never_leave else RATCHET)
    return trace(variant, Goal(Extent(progress=None)), certified, NO_LIMIT)


def _certified(
    problem: Problem, tol: float, clock: Clock, lam: float, theta: Vector
) -> Vector | None:
    """The point if it is optimal, or else its polish with the same zeros and bounds, if that is."""
    if prove(Solution(problem, lam, theta, NAME, timed_out=True), tol).is_within(tol):  # No polish.
        return theta
    region = problem.region
    held = (theta == 0) | (theta == region.lower) | (theta == region.upper)
    held[len(region.units) :] = False
    if lam == 0 and np.count_nonzero(~held) <= len(problem.y):
        with suppress(np.linalg.LinAlgError):
            theta = _refitted(problem.plain(), theta, ~held)
    proven = prove(Solution(problem, lam, theta, NAME), tol, clock)
    if proven.is_within(tol) and np.any(proven.theta[held] != theta[held]):
        lower, upper = (np.where(held, theta, side) for side in (region.lower, region.upper))
        narrowed = problem.within(replace(region, lower=lower, upper=upper))
        proven = replace(
            proven, theta=prove(Solution(narrowed, lam, theta, NAME), tol, clock).theta
        )
    return proven.theta if proven.is_within(tol) else None


def _refitted(problem: Problem, theta: Vector, free: Mask) -> Vector:
    """Least squares on the free columns, if that is near and better.

    An exact fit allows less drift than the polish can see.
    """
    columns, weight, refitted = problem.X[:, free], problem.weight, theta.copy()
    pull = (weight * (problem.y - problem.fitted(theta))) @ columns
    refitted[free] += np.linalg.solve(gram(columns, weight), pull)
    refitted = clip(refitted, problem.region.lower, problem.region.upper)
    is_better = problem.value(refitted, 0.0) < problem.value(theta, 0.0)
    return refitted if is_better and has_only_drifted(theta, refitted) else theta


def ridge_formula(
    problem: Problem, tol: float, clock: Clock, quiet: bool
) -> Callable[[Vector], Vertices]:
    """Ridge at any values of ``lam``. Under bounds it has no closed form, so each is traced."""
    if not ridge.applies(problem):
        return partial(_reported, partial(_each_traced, problem, tol), tol, quiet)
    decomposed = clock.call(partial(ridge.Ridge, problem, tol), ridge.operations(problem))
    return partial(_reported, decomposed, tol, quiet)


def solve(problem: Problem, lam: float, tol: float, clock: Clock) -> Solution:
    """Where the path stops short, its last point is polished, unless time is up."""
    traced, limit = as_path(problem, lam)
    if limit is not None and traced.norm(problem.region.rest) > limit:
        raise InfeasibleError.of(problem.label)
    curve, timed_out = _curve_through(traced, limit, tol, clock)
    theta = problem.region.rest
    prices: tuple[float, ...] = ()
    if curve is not None:
        end = curve.vertices.take(slice(-1, None))
        point = end if limit is None else curve.at_norm(traced.norm, limit) or end
        theta, prices = point.theta(0), (float(point.lambdas[0]),) * (limit is not None)
    return prove(
        Solution(problem, lam, theta, NAME, prices=prices, timed_out=timed_out), tol, clock
    )


def _curve_through(
    problem: Problem, limit: float | None, tol: float, clock: Clock
) -> tuple[Curve | None, bool]:
    """The end of the path down to ``lam = 1``, or else to a norm; and whether time ran out."""
    if kind_of(problem) is Kind.RIDGE:
        if limit is not None or ridge.applies(problem):
            try:
                evaluate = ridge_formula(problem, tol, clock, quiet=True)
            except OutOfTimeError:
                return None, True
            return Formula(evaluate(np.ones(1)), evaluate), False
        problem = replace(problem.without_lam(), fixed=problem.varying)  # The first phase finds it.
    extent = Extent(lam_min=1.0 if limit is None else 0.0, progress=None)
    traced = trace_path(
        problem, Goal(extent, np.inf if limit is None else limit, False), tol, clock
    )
    if traced.blocked and not traced.trouble:
        raise InfeasibleError.of(problem.label)
    return traced.curve, traced.timed_out


def _each_traced(problem: Problem, tol: float, lambdas: Vector) -> tuple[Vertices, list[Solution]]:
    found = [solve(problem, lam, tol, NO_LIMIT) for lam in lambdas.tolist()]
    return Vertices.of_points([(each.lam, each.theta) for each in found]), found


def _reported(
    find: Callable[[Vector], tuple[Vertices, list[Solution]]],
    tol: float,
    quiet: bool,
    lambdas: Vector,
) -> Vertices:
    points, checked = find(lambdas)
    if not quiet:
        warn_of_shortfalls([each for each in checked if not each.is_within(tol)], len(lambdas))
    return points
