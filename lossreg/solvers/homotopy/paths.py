"""The path that a user asked for, from the homotopy."""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.clock import Clock, OutOfTimeError
from lossreg.errors import warn
from lossreg.model.problem import Problem
from lossreg.results.curves import Curve, Formula
from lossreg.results.vertices import Vertices
from lossreg.solvers import grid, ridge
from lossreg.solvers.homotopy import solver
from lossreg.solvers.homotopy.scope import Kind, kind_of
from lossreg.solvers.homotopy.solver import ridge_formula, trace_path
from lossreg.solvers.homotopy.trace import Goal
from lossreg.solvers.settings import Extent


def exact_path(
    problem: Problem, extent: Extent, tol: float, clock: Clock, solve: grid.SolveAny
) -> tuple[Curve | None, str | None]:
    """The curve, or else why not even its first knot could be proven.

    ``solve`` finds the points of the user's own grid that the homotopy does not reach.
    """
    if kind_of(problem) is Kind.RIDGE:
        try:
            return _ridge_path(problem, extent, tol, clock, solve), None
        except OutOfTimeError:
            return None, f"The time limit ended the decomposition for {problem.label}."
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


def _ridge_path(
    problem: Problem, extent: Extent, tol: float, clock: Clock, solve: grid.SolveAny
) -> Curve:
    evaluate, lambdas = ridge_formula(problem, tol, clock, quiet=False), extent.lambdas
    if lambdas is None:
        first = grid.first_lam(problem, solve)
        lambdas = grid.default_grid(problem, first, extent.lam_min)
    if ridge.applies(problem):
        points = grid.within_size(problem, evaluate(lambdas), extent)
    else:
        traced = partial(solver.solve, problem, tol=tol, clock=clock)
        points = grid.grid_path(problem, traced, replace(extent, lambdas=lambdas), tol, clock)
    if extent.lambdas is not None or (clock.expired and len(points.lambdas) < len(lambdas)):
        return Curve(points)
    return Formula(points, evaluate, extent.lam_min or 0.0)
