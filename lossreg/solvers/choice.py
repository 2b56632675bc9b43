"""Which solver does the work."""

from dataclasses import dataclass, field, replace
from functools import partial

from lossreg.arrays import Vector
from lossreg.clock import NO_LIMIT, Clock, paused
from lossreg.errors import BackendError, warn
from lossreg.model.counted import CountedProblem
from lossreg.model.outliers import LimitReachedError
from lossreg.model.problem import Problem, following_outliers
from lossreg.model.selector import SelectorProblem
from lossreg.results.curves import Curve
from lossreg.results.path import Path
from lossreg.results.solution import Referee, Solution
from lossreg.solvers import grid, rules
from lossreg.solvers.by_norm import by_budget, by_count, by_search
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.compiled import Compiled
from lossreg.solvers.programs import BackendSolver, backend_solver, compile_problem
from lossreg.solvers.proof import prove
from lossreg.solvers.rules import BRANCH_AND_BOUND, DESCENT, HOMOTOPY, NATIVE
from lossreg.solvers.settings import AUTO, Extent, Settings
from lossreg.solvers.subsets import paths as subset_paths
from lossreg.solvers.subsets import solver as subsets


@dataclass(frozen=True)
class Chooser:
    """Solves with the solver that the settings name. Numba is loaded only if a kernel runs."""

    settings: Settings = field(default_factory=Settings)
    insists: bool = True  # If not, "auto" steps in where the named solver declines.

    @property
    def tol(self) -> float:
        return self.settings.tol

    def for_results(self) -> "Chooser":
        """What a result solves again with. Where the homotopy cannot go on, other means may."""
        return self._auto() if self._native == HOMOTOPY else replace(self, insists=False)

    def solve(
        self, problem: Problem, lam: float, start: Vector | None = None, clock: Clock | None = None
    ) -> Solution:
        solution = self._solve(problem, lam, start, clock or Clock(self.settings.time_limit))
        problem.require_unreached(solution.theta)
        return solution

    def _solve(self, problem: Problem, lam: float, start: Vector | None, clock: Clock) -> Solution:
        found = []
        try:
            plan = self._plan(problem, lam, clock)
            backend = None if plan else self._backend(problem, clock, lam)
        except RefusedError:
            if self.insists:
                raise
            return self._auto().solve(problem, lam, start, clock)
        for name in plan:
            found.append(self._solve_natively(name, problem, lam, start, clock))
            if found[-1].is_within(self.tol) or clock.expired:
                return found[-1]
        try:
            if backend or (self.settings.name == AUTO and rules.suits_backend(problem)):
                found.append((backend or self._backend(problem, clock, lam)).solve(lam))
        except BackendError:
            if not found:
                raise
        return min(found, key=lambda each: each.rank(self.tol))

    def path(self, problem: Problem, extent: Extent) -> Path:
        clock = Clock(self.settings.time_limit)
        path = following_outliers(lambda each: _unreached(self._path(each, extent, clock)), problem)
        return replace(path, _limit="time_limit" if clock.expired else path._limit or extent.limit)

    def along(self, problem: Problem, lambdas: Vector) -> Path:
        return self.path(problem, Extent(lambdas))

    def _path(self, problem: Problem, extent: Extent, clock: Clock) -> Path:
        chooser, trouble = self.for_results(), None
        plan = self._plan(problem, None, clock, extent)
        if isinstance(problem, CountedProblem):
            if plan:
                return subset_paths.native_path(problem, extent, clock, chooser, solve_convex)
            backend = self._backend(problem, clock, 0.0)
            return subset_paths.counted_path(
                problem, extent, clock, chooser, backend.solve, backend.name
            )
        if plan[:1] == [HOMOTOPY]:
            with paused():
                from lossreg.solvers.homotopy.paths import exact_path

            solve = partial(chooser.solve, clock=clock)
            curve, trouble = exact_path(problem, extent, self.tol, clock, solve)
            if curve is not None:
                return Path(curve, problem, HOMOTOPY, chooser)
        solver: grid.GridSolver
        if DESCENT in plan or (clock.expired and DESCENT in rules.able(problem, None)):
            with paused():
                from lossreg.solvers.descent.solver import DescentSolver

            solver = DescentSolver(problem, self.settings, clock)
            chooser = replace(chooser, settings=replace(self.settings, name=DESCENT.upper()))
        else:
            solver = replace(chooser, insists=True)._backend(problem, clock, 0.0)
        first = (
            None
            if extent.lambdas is not None
            else chooser._first_point(problem, solver.solve, clock)
        )
        along = getattr(solver, "along", None)
        vertices = grid.grid_path(problem, solver.solve, extent, self.tol, clock, first, along)
        if trouble:
            warn(f"{trouble} It was solved on a grid instead.")
        return Path(Curve(vertices), problem, solver.name, chooser)

    def compile(self, problem: Problem, lam: float | None) -> Compiled:
        if problem.outliers is not None and len(problem.outliers.rows):
            # The program must hold at every lam. The fit is freest to follow an outlier at 0.
            solve_convex(problem.plain(), 0.0)
        return compile_problem(problem, lam, solve_convex)

    def prove(self, solution: Solution) -> Solution:
        return prove(solution, self.tol)

    def at_norm(self, problem: Problem, limit: float) -> Solution:
        if isinstance(problem, CountedProblem):
            return by_count(self, problem, limit)
        by_descent = self._native == DESCENT and not rules.suits_backend(problem)
        if limit > 0 and not isinstance(problem, SelectorProblem) and not by_descent:
            return by_budget(self, problem, limit)
        solve = partial(self.solve, problem)
        return by_search(solve, self._first_point(problem, solve, NO_LIMIT), limit)

    def referee(self, problem: Problem, backend: str, tol: float) -> Referee:
        settings = Settings.read(backend, tol, None, None)
        chooser = Chooser(replace(settings, tol=min(tol, Settings().tol)))
        if chooser._native:
            raise ValueError("A cross-check needs a CVXPY backend, such as CLARABEL.")
        return chooser._backend(problem, NO_LIMIT, 0.0, offers_native=False)

    @property
    def _native(self) -> str | None:
        return next((name for name in NATIVE if name.upper() == self.settings.name), None)

    def _auto(self) -> "Chooser":
        return Chooser(replace(self.settings, name=AUTO, options={}))

    def _plan(
        self, problem: Problem, lam: float | None, clock: Clock, extent: Extent | None = None
    ) -> list[str]:
        """The native solvers to try, in turn, for one ``lam`` or else for a path."""
        name, options = self._native, self.settings.options
        if name is None:
            if self.settings.name != AUTO or options:
                return []
            return (
                rules.for_fit(problem, lam or 0.0)
                if extent is None
                else rules.for_path(problem, extent)
            )
        if options and name != DESCENT:
            raise ValueError(
                f"solver_options are for CVXPY backends and descent. {name} takes none."
            )
        if reason := rules.declines(name, problem, lam):
            able = backend_solver(problem, self._auto().settings, clock, 0.0, solve_convex).able()
            raise _refusal(name, problem, reason, rules.able(problem, lam) + able)
        return [name]

    def _solve_natively(
        self, name: str, problem: Problem, lam: float, start: Vector | None, clock: Clock
    ) -> Solution:
        if name == BRANCH_AND_BOUND:
            assert isinstance(problem, CountedProblem)
            return subsets.solve(problem, lam, self.tol, clock, solve_convex)
        if name == DESCENT:
            with paused():
                from lossreg.solvers.descent.solver import DescentSolver

            return DescentSolver(problem, self.settings, clock, start).solve(lam)
        with paused():
            from lossreg.solvers.homotopy import solver as homotopy

        return homotopy.solve(problem, lam, self.tol, clock)

    def _backend(
        self, problem: Problem, clock: Clock, typical_lam: float, offers_native: bool = True
    ) -> BackendSolver:
        """Refuses a backend that was named and cannot take the problem."""
        name, solver = (
            self.settings.name,
            backend_solver(problem, self.settings, clock, typical_lam, solve_convex),
        )
        if name == AUTO:
            return solver
        if name in backends.installed():
            reason = solver.declines(name)
        else:
            name, reason = (
                f"The solver {self.settings.spelling!r}",
                "it is unknown or not installed",
            )
        if reason:
            native = rules.able(problem, typical_lam or None) if offers_native else []
            raise _refusal(name, problem, reason, native + solver.able())
        return solver

    def _first_point(self, problem: Problem, solve: grid.Solve, clock: Clock) -> Solution:
        if not isinstance(problem, SelectorProblem):
            return grid.first_point(problem, solve, partial(self.solve, clock=clock))
        lasso, helper = problem.plain(), Chooser()  # Zero is feasible just where the lasso is zero.
        first = helper._first_point(lasso, partial(helper.solve, lasso, clock=clock), clock)
        return solve(first.lam) if first.lam else replace(first, problem=problem)


class RefusedError(ValueError):
    """A solver that was named cannot take the problem."""


def solve_convex(problem: Problem, lam: float, clock: Clock = NO_LIMIT) -> Solution:
    """For the convex problems that other solvers need along the way."""
    return Chooser().solve(problem, lam, clock=clock)


def _unreached(path: Path) -> Path:
    """The path, if it stays clear of the clipped targets.

    Following a fill value would spoil all of the path, so it then ends before that point.
    """
    problem, curve = path._problem, path._curve
    if problem.outliers is None or not len(problem.outliers.rows):
        return path
    for k in range(len(curve.vertices.lambdas)):
        try:
            problem.require_unreached(curve.vertices.theta(k))
        except LimitReachedError as reached:
            kept = replace(curve, vertices=curve.vertices.take(slice(k)))
            if problem.outliers.is_resolvable(reached.limit) or not len(kept.points.lambdas):
                raise
            warn(
                f"The path of {problem.label} ends at lam = {kept.end:.6g}. Below that, the fit "
                "follows an outlying y so large that rounding would hide the ordinary rows."
            )
            return replace(path, _curve=kept, _limit="an outlier")
    return path


def _refusal(name: str, problem: Problem, reason: str, able: list[str]) -> RefusedError:
    return RefusedError(
        f"{name} cannot solve {problem.label}: {reason}.\n"
        f"Installed solvers that can: {', '.join(able)}."
    )
