"""The path of ``lam * L0``, by the method of Eisner and Severance.

Each subset's objective is a line in ``lam``, and the path follows their lower envelope. Where two
known lines cross, one search either shows that this is a knot, or finds a lower line.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.errors import NoMinimizerError, warn
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.problem import Problem
from lossreg.results.curves import Curve, PiecewiseConstant
from lossreg.results.solution import ReferenceSolver, Resolver, Solution
from lossreg.results.vertices import Vertices
from lossreg.solvers import grid
from lossreg.solvers.settings import Extent

_PROBE_RATIO = 8.0  # The next subset is looked for at the last lam over this.
_HEADROOM = 100.0  # At the first search, one column costs this many times the null model's value.
_TINY_LAM = 1e-300  # Where the null model is exact, any positive lam keeps columns out.
_TIE = 0.3  # Lines that are this share of the tolerance apart are tied.


@dataclass(frozen=True, eq=False)
class KnownBounds:
    """A solver that knows lower bounds at some values of ``lam``, so that it need not search again.

    The optimum is the least of some rising lines, so it is concave and rising in ``lam``. Chords
    between the known bounds are therefore bounds too.
    """

    solver: Resolver
    problem: Problem
    lambdas: Vector  # Rising.
    bounds: Vector

    @property
    def tol(self) -> float:
        return self.solver.tol

    def prove(self, solution: Solution) -> Solution:
        if solution.problem is not self.problem or not self.problem.is_known:
            return self.solver.prove(solution)
        bound = float(np.interp(solution.lam, self.lambdas, self.bounds, left=self.problem.floor))
        proven = replace(solution, bound=bound)
        return proven if proven.is_within(self.tol) else self.solve(self.problem, solution.lam)

    def solve(
        self, problem: Problem, lam: float, start: Vector | None = None, clock: Clock | None = None
    ) -> Solution:
        return self.solver.solve(problem, lam, start, clock)

    def along(self, problem: Problem, lambdas: Vector, start: Vector | None = None) -> Any:
        return self.solver.along(problem, lambdas, start)

    def along_directions(self, solution: Solution, directions: Iterable[Vector]) -> Any:
        return self.solver.along_directions(solution, directions)

    def duals(self, solution: Solution) -> Any:
        return self.solver.duals(solution)

    def at_norm(self, problem: Problem, limit: float) -> Solution:
        return self.solver.at_norm(problem, limit)

    def reference_solver(self, problem: Problem, backend: str, tol: float) -> ReferenceSolver:
        return self.solver.reference_solver(problem, backend, tol)


class LowerEnvelope:
    """``solve`` searches at one value of ``lam``. All its answers are kept in ``solved``."""

    def __init__(
        self, problem: CardinalityProblem, solve: Callable[[float], Solution], tol: float
    ) -> None:
        self.problem = problem
        self._solve = solve
        self.tol = tol
        self.solved: list[Solution] = []
        self.end = 0.0  # That of a default grid is known only once the first knot is.

    def solve(self, lam: float) -> Solution:
        self.solved.append(self._solve(lam))
        return self.solved[-1]

    def with_known_bounds(self, solver: Resolver) -> KnownBounds:
        known = sorted((each.lam, each.bound or 0.0) for each in self.solved)
        return KnownBounds(solver, self.problem, *np.array(known).T)

    def curve(self, extent: Extent, exact: bool) -> Curve:
        """The exact path of a problem in which ``lam`` multiplies L0 terms alone."""
        problem = self.problem
        wanted = extent.lambdas
        if wanted is None:
            self.end = extent.lam_min or 0.0
            top = self._top(self.end)
        else:
            self.end = float(wanted[-1])
            top = self._top(float(wanted[0]))
        points: list[tuple[float, Vector]] = []
        theta, reached = top.theta, top.lam
        try:
            for reached, below in self._knots(top):
                if below is None:
                    break
                points.append((reached, theta))
                if np.count_nonzero(below[: problem.width]) > extent.max_size:
                    break
                theta = below
                points.append((reached, theta))
                if not exact and wanted is None and len(points) == 2:
                    wanted = grid.default_grid(problem, reached, extent.lam_min)
                    self.end = float(wanted[-1])
        except _CutShortError as cause:
            warn(f"The path of {problem.label} ends at lam = {reached:g}: {cause}")
        if not points or points[-1][0] > reached:
            points.append((reached, theta))
        stairs = PiecewiseConstant(Vertices.of_points(points))
        if wanted is None:
            return stairs if exact else Curve(stairs.vertices)
        covered = wanted[stairs.covers(wanted)]
        return Curve(stairs.at(covered if len(covered) else np.array([reached])))

    def _top(self, least: float) -> Solution:
        """A solution at a ``lam`` so large that it has as few columns as can be."""
        problem = self.problem
        cheapest = problem.varying_cost[problem.varying_cost > 0].min(initial=np.inf)

        def prohibitive_lam(theta: Vector) -> float:
            return _HEADROOM * abs(problem.value(theta, 0.0)) / cheapest

        found = self.solve(max(prohibitive_lam(problem.region.projected_zero), least, _TINY_LAM))
        needed = prohibitive_lam(found.theta)
        return found if needed <= found.lam else self.solve(needed)

    def _knots(self, top: Solution) -> Iterator[tuple[float, Vector | None]]:
        """Each knot with the solution below it; and last the end of the path, with None."""
        problem = self.problem
        here = top.theta
        probe = top.lam
        ahead: list[Vector] = []  # Known solutions with greater norms. The nearest is last.
        while True:
            value = problem.value(here, 0.0)
            norm = problem.varying_value(here)
            next_norm = problem.varying_value(ahead[-1]) if ahead else np.inf
            if ahead:
                crossing = (value - problem.value(ahead[-1], 0.0)) / (next_norm - norm)
                lam = max(crossing, self.end)
            elif probe * problem.varying_cost.sum() <= self.tol * abs(value):
                lam = probe = self.end
            else:
                lam = probe = max(probe / _PROBE_RATIO, self.end)
            found = self._proven(lam)
            slack = _TIE * self.tol * found.magnitude + found.rounding
            is_lower = found.value < value + lam * norm - slack
            if is_lower and norm < problem.varying_value(found.theta) < next_norm:
                ahead.append(found.theta)
            elif lam <= self.end:
                yield lam, None
                return
            elif ahead:
                here = ahead.pop()
                yield lam, here

    def _proven(self, lam: float) -> Solution:
        try:
            found = self.solve(lam)
        except NoMinimizerError as error:
            raise _CutShortError(f"below that, {error}") from None
        if not found.is_within(self.tol):
            cause = "the time limit was reached" if found.timed_out else found.shortfall()
            raise _CutShortError(f"at lam = {lam:g}, {cause}.")
        return found


class _CutShortError(Exception):
    pass
