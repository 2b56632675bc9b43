"""What users ask of the homotopy: a whole path, or one point as the end of a path."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import NO_LIMIT, OutOfTimeError
from lossreg.errors import InfeasibleError, PathError, warn
from lossreg.model.problem import Problem
from lossreg.results.curves import ClosedForm, Curve
from lossreg.results.solution import Solution
from lossreg.results.spectrum import Spectrum
from lossreg.results.vertices import Vertices
from lossreg.solvers import grid, ridge
from lossreg.solvers.homotopy.proven import trace_path
from lossreg.solvers.homotopy.scope import NAME, Kind, as_path, kind_of
from lossreg.solvers.homotopy.trace import Goal
from lossreg.solvers.interface import Context
from lossreg.solvers.proof import prove
from lossreg.solvers.settings import Extent


def exact_path(problem: Problem, extent: Extent, context: Context) -> tuple[Curve, str | None]:
    """The path, and what ended it early. Raises ``PathError`` if no knot can be proven."""
    if (kind := kind_of(problem)) is Kind.RIDGE:
        return _ridge_path(problem, extent, context), None
    wanted, clock = extent.lambdas, context.clock
    goal = Goal(extent if wanted is None else replace(extent, lam_min=float(wanted[-1])))
    traced = trace_path(problem, kind, goal, context)
    if traced.curve is None:
        if traced.timed_out:
            return _out_of_time(problem, extent), None
        if traced.trouble is None:
            raise InfeasibleError.of(problem.label)
        raise PathError(traced.trouble)
    is_for_user = wanted is None and extent.exact_paths is None
    if traced.trouble and (is_for_user or traced.timed_out):
        warn(f"{traced.trouble} Below that, at() solves by other means.")
    if wanted is None:
        return traced.curve, "rounding" if traced.trouble else None
    covered = traced.curve.covers(wanted)
    points, rest = traced.curve.at(wanted[covered]), wanted[~covered]
    if traced.timed_out or (extent.max_size < np.inf and not traced.trouble):
        rest = rest[: int(not covered.any())]  # A path has at least one point.
    if len(rest):
        along = grid.one_by_one(partial(context.resolver.solve, problem, clock=clock))
        beyond = replace(extent, lambdas=rest)
        more = grid.grid_path(problem, along, beyond, context.settings.tol, clock)
        points = Vertices.join([points.patch, more.patch], problem.size)
    return Curve(grid.within_size(problem, points, extent)), None


def end_point(problem: Problem, context: Context, lam: float) -> Solution:
    """The solution at ``lam``. Where the path stops short, its last point is refined."""
    traced, limit = as_path(problem, lam)
    if limit is not None and traced.varying_value(problem.region.projected_zero) > limit:
        raise InfeasibleError.of(problem.label)
    curve, theta = _curve_through(traced, limit, context), problem.region.projected_zero
    budget_duals: tuple[float, ...] = ()
    if curve is not None:
        end = curve.vertices.take(slice(-1, None))
        point = end if limit is None else curve.at_norm(traced.varying_value, limit) or end
        theta, budget_duals = point.theta(0), (float(point.lambdas[0]),) * (limit is not None)
    solution = Solution(problem, lam, theta, NAME, budget_duals=budget_duals)
    return prove(solution, context.settings.tol, context.clock)


def _curve_through(problem: Problem, limit: float | None, context: Context) -> Curve | None:
    """The end of the path down to ``lam = 1``, or else to a norm."""
    if kind_of(problem) is Kind.RIDGE:
        if limit is not None or ridge.applies(problem):
            try:
                evaluate, _ = _ridge_formula(problem, context, quiet=True)
            except OutOfTimeError:
                return None
            return ClosedForm(evaluate(np.ones(1)), evaluate)
        problem = replace(problem.without_lam(), fixed=problem.varying)  # The first phase finds it.
    extent = Extent(lam_min=1.0 if limit is None else 0.0, progress=None)
    goal = Goal(extent, np.inf if limit is None else limit, False)
    traced = trace_path(problem, kind_of(problem), goal, context)
    if traced.blocked and not traced.trouble:
        raise InfeasibleError.of(problem.label)
    return traced.curve


def _out_of_time(problem: Problem, extent: Extent) -> Curve:
    """The path of the starting point alone, at the first ``lam``. A path is never empty."""
    rest, lambdas = problem.region.projected_zero, extent.lambdas
    lam = (
        grid.estimate(problem, grid.net_gradient(problem, rest))[0]
        if lambdas is None
        else lambdas[0]
    )
    warn(f"The time limit ended the path of {problem.label} before its first point was proven.")
    return Curve(Vertices.of_points([(lam, rest)]))


def _ridge_path(problem: Problem, extent: Extent, context: Context) -> Curve:
    lambdas, tol, clock = extent.lambdas, context.settings.tol, context.clock
    try:
        evaluate, spectrum = _ridge_formula(problem, context, quiet=False)
    except OutOfTimeError:
        return _out_of_time(problem, extent)
    if lambdas is None:
        first = grid.first_lam(problem, partial(context.resolver.solve, clock=clock))
        lambdas = grid.default_grid(problem, first, extent.lam_min)
    if ridge.applies(problem):
        points = grid.within_size(problem, evaluate(lambdas), extent)
    else:
        along = grid.one_by_one(partial(end_point, problem, context))
        points = grid.grid_path(problem, along, replace(extent, lambdas=lambdas), tol, clock)
    if extent.lambdas is not None or (clock.expired and len(points.lambdas) < len(lambdas)):
        return Curve(points, spectrum=spectrum)
    return ClosedForm(points, evaluate, extent.lam_min or 0.0, spectrum=spectrum)


def _ridge_formula(
    problem: Problem, context: Context, quiet: bool
) -> tuple[Callable[[Vector], Vertices], Spectrum | None]:
    """Ridge at any values of ``lam``. Under bounds it has no closed form, so each is traced."""
    tol, spectrum = context.settings.tol, None
    find = partial(_each_traced, problem, replace(context, clock=NO_LIMIT))
    if ridge.applies(problem):
        spectrum = context.clock.call(partial(ridge.decompose, problem), ridge.operations(problem))
        find = partial(ridge.solutions, problem, spectrum, tol)
    return partial(_reported, find, tol, quiet), spectrum


def _each_traced(
    problem: Problem, context: Context, lambdas: Vector
) -> tuple[Vertices, list[Solution]]:
    found = [end_point(problem, context, lam) for lam in lambdas.tolist()]
    return Vertices.of_points([(each.lam, each.theta) for each in found]), found


def _reported(
    find: Callable[[Vector], tuple[Vertices, list[Solution]]],
    tol: float,
    quiet: bool,
    lambdas: Vector,
) -> Vertices:
    points, checked = find(lambdas)
    if not quiet:
        grid.warn_of_shortfalls([each for each in checked if not each.is_within(tol)], len(lambdas))
    return points
