"""The path that a user asked for, from the homotopy."""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.errors import warn
from lossreg.model.problem import Problem
from lossreg.results.curves import Curve, Formula
from lossreg.results.vertices import Vertices
from lossreg.solvers import grid
from lossreg.solvers.homotopy.scope import Kind, kind_of
from lossreg.solvers.homotopy.solver import ridge_formula, trace_path
from lossreg.solvers.homotopy.trace import Goal
from lossreg.solvers.settings import Clock, Extent


def exact_path(
    problem: Problem, extent: Extent, tol: float, clock: Clock, solve: grid.SolveAny
) -> tuple[Curve | None, str | None]:
    """The curve, or else why not even its first knot could be proven.

    ``solve`` finds the points of the user's own grid that the homotopy does not reach.
    """
    if kind_of(problem) is Kind.RIDGE:
        return _ridge_path(problem, extent, tol, solve), None
    wanted = extent.lambdas
    goal = Goal(extent if wanted is None else replace(extent, lam_min=float(wanted[-1])))
    traced = trace_path(problem, goal, tol, clock)
    if traced.curve is None:
        return None, traced.trouble
    if traced.trouble and (wanted is None or traced.timed_out):
        warn(f"{traced.trouble} Below that, at() solves by other means.")
    if wanted is None:
        return traced.curve, None
    rest = wanted[~traced.curve.covers(wanted)]
    if traced.timed_out or (extent.max_size < np.inf and not traced.trouble):
        rest = rest[: int(len(rest) == len(wanted))]  # A path has at least one point.
    points = traced.curve.at(wanted[traced.curve.covers(wanted)])
    if len(rest):
        beyond = replace(extent, lambdas=rest)
        more = grid.grid_path(problem, partial(solve, problem), beyond, tol, clock)
        points = Vertices.join([points.patch, more.patch], problem.size)
    return Curve(grid.within_size(problem, points, extent)), None


def _ridge_path(problem: Problem, extent: Extent, tol: float, solve: grid.SolveAny) -> Curve:
    evaluate, lambdas = ridge_formula(problem, tol, quiet=False), extent.lambdas
    if lambdas is not None:
        return Curve(grid.within_size(problem, evaluate(lambdas), extent))
    first = grid.estimate(problem, grid.null_model(problem, solve))[0]
    shown = evaluate(grid.default_grid(problem, first, extent.lam_min))
    return Formula(grid.within_size(problem, shown, extent), evaluate, extent.lam_min or 0.0)
