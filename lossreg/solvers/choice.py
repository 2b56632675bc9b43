"""Which solver does the work."""

from dataclasses import dataclass, field, replace
from functools import partial

from lossreg.arrays import Vector
from lossreg.errors import BackendError, warn
from lossreg.model.problem import Problem
from lossreg.model.selector import SelectorProblem
from lossreg.results.curves import Curve
from lossreg.results.path import Path
from lossreg.results.solution import Referee, Solution
from lossreg.solvers import grid
from lossreg.solvers.by_norm import by_budget, by_search
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.compiled import Compiled
from lossreg.solvers.conic.solver import ConicSolver
from lossreg.solvers.homotopy.scope import NAME, Kind, as_path, is_fastest, kind_of
from lossreg.solvers.programs import backend_solver, compile_problem
from lossreg.solvers.proof import prove
from lossreg.solvers.selector.solver import LocalSolver
from lossreg.solvers.settings import AUTO, Clock, Extent, Settings

_HOMOTOPY = NAME.upper()


@dataclass(frozen=True)
class Chooser:
    """Solves with the solver that the settings name. Numba is loaded only if the homotopy runs."""

    settings: Settings = field(default_factory=Settings)

    @property
    def tol(self) -> float:
        return self.settings.tol

    def for_results(self) -> "Chooser":
        """What a result solves again with. Where the homotopy cannot go on, other means may."""
        name = self.settings.name
        return Chooser(replace(self.settings, name=AUTO if name == _HOMOTOPY else name))

    def solve(self, problem: Problem, lam: float, clock: Clock | None = None) -> Solution:
        clock, traced = clock or Clock(self.settings.time_limit), as_path(problem, lam)[0]
        kind, named, found = kind_of(traced), self.settings.name == _HOMOTOPY, []
        if self._may_trace(problem, kind) and (named or is_fastest(traced)):
            from lossreg.solvers.homotopy import solver as homotopy

            found.append(homotopy.solve(problem, lam, self.tol, clock))
            if named or found[0].is_within(self.tol) or clock.expired:
                return found[0]
        try:
            found.append(self._backend(problem, kind, clock, lam).solve(lam))
        except BackendError:
            if not found:
                raise
        return min(found, key=lambda each: each.rank(self.tol))

    def path(self, problem: Problem, extent: Extent) -> Path:
        clock, kind, trouble = Clock(self.settings.time_limit), kind_of(problem), None
        chooser = self.for_results()
        if self._may_trace(problem, kind):
            from lossreg.solvers.homotopy.paths import exact_path

            solve = partial(chooser.solve, clock=clock)
            curve, trouble = exact_path(problem, extent, self.tol, clock, solve)
            if curve is not None:
                return Path(curve, problem, NAME, chooser)
        backend = chooser._backend(problem, kind, clock, 0.0)
        first = None if extent.lambdas is not None else chooser._first_point(problem, backend.solve)
        vertices = grid.grid_path(problem, backend.solve, extent, self.tol, clock, first)
        if trouble:
            warn(f"{trouble} It was solved on a grid instead.")
        return Path(Curve(vertices), problem, backend.name, chooser)

    def compile(self, problem: Problem, lam: float | None) -> Compiled:
        return compile_problem(problem, lam, partial(_lasso, problem))

    def prove(self, solution: Solution) -> Solution:
        return prove(solution, self.tol)

    def at_norm(self, problem: Problem, limit: float) -> Solution:
        if limit > 0 and not isinstance(problem, SelectorProblem):
            return by_budget(self, problem, limit)
        solve = partial(self.solve, problem)
        return by_search(solve, self._first_point(problem, solve), limit)

    def referee(self, problem: Problem, backend: str, tol: float) -> Referee:
        settings = Settings.read(backend, tol, None, None)
        if settings.name == _HOMOTOPY:
            raise ValueError("A cross-check needs a CVXPY backend, such as CLARABEL.")
        chooser = Chooser(replace(settings, tol=min(tol, Settings().tol)))
        return chooser._backend(problem, None, Clock(None), 0.0)

    def _may_trace(self, problem: Problem, kind: Kind | str) -> bool:
        settings = self.settings
        if settings.name != _HOMOTOPY:
            return settings.name == AUTO and isinstance(kind, Kind) and not settings.options
        if settings.options:
            raise ValueError("solver_options are for CVXPY backends. The homotopy takes none.")
        if isinstance(kind, str):
            backend = self.for_results()._backend(problem, kind, Clock(settings.time_limit), 0.0)
            raise _refusal(NAME, problem, kind, backend.able())
        return True

    def _backend(
        self, problem: Problem, kind: Kind | str | None, clock: Clock, typical_lam: float
    ) -> ConicSolver | LocalSolver:
        """Refuses a backend that was named and cannot take the problem."""
        name = self.settings.name
        solver = backend_solver(
            problem, self.settings, clock, typical_lam, partial(_lasso, problem)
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
            raise _refusal(name, problem, reason, [NAME] * isinstance(kind, Kind) + solver.able())
        return solver

    def _first_point(self, problem: Problem, solve: grid.Solve) -> Solution:
        if not isinstance(problem, SelectorProblem):
            return grid.first_point(problem, solve, self.solve)
        lasso, helper = problem.plain(), Chooser()  # Zero is feasible just where the lasso is zero.
        return solve(helper._first_point(lasso, partial(helper.solve, lasso)).lam)


def _lasso(problem: Problem, lam: float) -> Vector:
    return Chooser().solve(problem.plain(), lam).theta


def _refusal(name: str, problem: Problem, reason: str, able: list[str]) -> ValueError:
    return ValueError(
        f"{name} cannot solve {problem.label}: {reason}.\n"
        f"Installed solvers that can: {', '.join(able)}."
    )
