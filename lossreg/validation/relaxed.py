"""The relaxed fits of a path: at each point, the loss alone on the columns that it selects."""

from contextlib import suppress

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.errors import NoMinimizerError, warn
from lossreg.model.problem import Problem
from lossreg.model.restriction import relaxed, restrict
from lossreg.results.solution import Resolver
from lossreg.results.vertices import Vertices


def refits(problem: Problem, points: Vertices, solver: Resolver) -> tuple[Vertices, Mask]:
    """The refits, and which of them exist. One without a minimizer is left as the point itself."""
    known: dict[bytes, Vector | None] = {}
    found = []
    exists = np.ones(len(points.lambdas), bool)
    for k, lam in enumerate(points.lambdas.tolist()):
        theta = points.theta(k)
        if (key := np.flatnonzero(theta[: problem.width]).tobytes()) not in known:
            known[key] = _refit(problem, theta, solver)
        exists[k] = (refit := known[key]) is not None
        found.append((lam, theta if refit is None else refit))
    return Vertices.of_points(found), exists


def _refit(problem: Problem, theta: Vector, solver: Resolver) -> Vector | None:
    part = restrict(relaxed(problem, theta != 0), theta != 0)
    with suppress(NoMinimizerError):
        solution = solver.solve(part.problem, 0.0, theta[part.places])
        if not solution.is_within(solver.tol):
            warn(
                f"{solution.solver} is inaccurate for {part.problem.label}: {solution.shortfall()}."
            )
        return part.lift(solution.theta)
    return None
