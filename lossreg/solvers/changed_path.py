"""A path that is found after a change of variables, and read back in the problem's own.

Cumulative sums are more nearly dependent than the columns themselves, so rounding may defeat the
solver there. A few unproven points are then solved again in the problem's own variables. After
any worse failure there is no path, and the caller finds it without the change.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lossreg.errors import BackendError, NoMinimizerError, PathError, collecting_warnings, warn
from lossreg.model.problem import Problem
from lossreg.results.curves import Curve
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.results.vertices import Vertices
from lossreg.solvers.changes import Change
from lossreg.solvers.fallback import Fallback
from lossreg.solvers.grid import within_size
from lossreg.solvers.interface import Solver
from lossreg.solvers.settings import Extent

_FEW_UNPROVEN = 10  # With more such points, a grid is quicker to solve again as a whole.


def changed_path(
    problem: Problem,
    change: Change,
    extent: Extent,
    solvers_for: Callable[[Extent], Iterator[Solver]],
    prove: Callable[[Solution], Solution],
) -> Path | None:
    """``max_size`` counts the problem's own columns, so it cuts the path only afterwards."""
    start = None if extent.start is None else change.to_t(extent.start)
    whole = replace(extent, max_size=np.inf, start=start)

    def read_back(path: Path) -> Path:
        curve = change.back(path._curve)
        curve = replace(curve, vertices=within_size(problem, curve.vertices, extent))
        return replace(path, _curve=curve, _problem=problem)

    if not change.adds_rounding:
        return read_back(Fallback(solvers_for(whole)).path(whole))
    solver = next(solvers_for(whole))
    path = _if_mostly_proven(solver, whole)
    if path is None:
        return None
    path = read_back(path)
    return path if path._limit == "time_limit" else _with_all_proven(path, prove, solver.tol)


def _if_mostly_proven(solver: Solver, extent: Extent) -> Path | None:
    """Its path, if it proves most of that on its own or the time runs out.

    On wide data, rounding may end a path for cross-validation, whose choice lies far above that.
    If it does not, a grid goes on.
    """
    points = Fallback([solver])
    try:
        with collecting_warnings() as messages:
            path = solver.path(replace(extent, may_give_up=False), points)
    except (BackendError, NoMinimizerError, PathError):
        return None
    path = replace(path, _origins=points.origins)
    if solver.clock.expired:
        for message in messages:
            warn(message)
        return replace(path, _limit="time_limit")
    may_end = extent.exact_paths is not None and solver.problem.width > solver.problem.n
    is_short = path._limit == "rounding" and not may_end
    count = len(_unproven(path))
    has_other_trouble = len(messages) > min(count, 1)  # One warning names all unproven points.
    return None if is_short or has_other_trouble or count > _FEW_UNPROVEN else path


def _with_all_proven(path: Path, prove: Callable[[Solution], Solution], tol: float) -> Path | None:
    unproven = _unproven(path)
    if not unproven:
        return path
    vertices, origins = path._curve.vertices, dict(path._origins)
    points = [(lam, vertices.theta(k)) for k, lam in enumerate(vertices.lambdas.tolist())]
    for k in unproven:
        lam, theta = points[k]
        found = prove(Solution(path._problem, lam, theta, origins[lam][0]))
        if not found.is_within(tol):
            return None
        points[k] = lam, found.theta
        origins[lam] = found.solver, found.attempts
    return replace(path, _curve=Curve(Vertices.of_points(points)), _origins=origins)


def _unproven(path: Path) -> list[int]:
    """The places on a grid at which the last attempt fell short."""
    last = {lam: attempts[-1] for lam, (_, attempts) in path._origins.items()}
    return [k for k, lam in enumerate(path.lambdas.tolist()) if lam in last and last[lam].reason]
