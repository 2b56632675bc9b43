"""The relaxed fits of a path: at each point, the loss alone on the face of that point."""

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.errors import NoMinimizerError, warn
from lossreg.model.face import Face
from lossreg.model.problem import Problem
from lossreg.model.restriction import restrict
from lossreg.results.solution import Resolver
from lossreg.results.vertices import Vertices


def refits(problem: Problem, points: Vertices, solver: Resolver) -> tuple[Vertices, Mask]:
    """The refits, and which of them exist. One without a minimizer is left as the point itself."""
    known: dict[tuple[bytes, ...], Vector | None] = {}
    found = []
    exists = np.ones(len(points.lambdas), bool)
    for k, lam in enumerate(points.lambdas.tolist()):
        theta = points.theta(k)
        face = Face.at(problem, theta, lam)
        if face.key not in known:
            known[face.key] = _refit(face, theta, solver)
        refit = known[face.key]
        exists[k] = refit is not None
        found.append((lam, theta if refit is None else refit))
    return Vertices.of_points(found), exists


def _refit(face: Face, theta: Vector, solver: Resolver) -> Vector | None:
    part = restrict(face.refit_problem(), theta != 0)
    try:
        solution = solver.solve(part.problem, 0.0, theta[part.places])
    except NoMinimizerError:
        return None
    if not solution.is_within(solver.tol):
        warn(f"{solution.solver} is inaccurate for {part.problem.label}: {solution.shortfall()}.")
    return part.lift(solution.theta)
