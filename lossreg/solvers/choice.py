"""Which solver does the work."""

from dataclasses import dataclass, replace

import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import BackendError, warn
from lossreg.model.problem import Problem
from lossreg.model.selector import SelectorProblem
from lossreg.results.curves import Curve, Formula
from lossreg.results.path import Path
from lossreg.results.solution import Referee, Solution
from lossreg.results.vertices import Vertices
from lossreg.roots import root
from lossreg.solvers import grid
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.compiled import Compiled, in_user_units
from lossreg.solvers.conic.formulation import formulate
from lossreg.solvers.conic.solver import ConicSolver
from lossreg.solvers.homotopy.scope import Kind, as_path, is_fastest, kind_of
from lossreg.solvers.proof import prove
from lossreg.solvers.selector import program
from lossreg.solvers.selector.solver import LocalSolver, ProgramSolver, global_linearization
from lossreg.solvers.settings import Clock, Extent, Settings

AUTO, HOMOTOPY = "AUTO", "HOMOTOPY"


@dataclass(frozen=True)
class Chooser:
    """Solves with the solver that the settings name. The homotopy is imported only when it runs."""

    settings: Settings

    @property
    def tol(self) -> float:
        return self.settings.tol

    def for_results(self) -> "Chooser":
        """What a result solves again with. Where the homotopy cannot go on, other means may."""
        name = self.settings.name
        return Chooser(replace(self.settings, name=AUTO if name == HOMOTOPY else name))

    def solve(self, problem: Problem, lam: float, clock: Clock | None = None) -> Solution:
        clock, path_problem = clock or Clock(self.settings.time_limit), as_path(problem, lam)[0]
        kind, found = kind_of(path_problem), None
        if self._takes_homotopy(problem, kind) and (
            self.settings.name == HOMOTOPY or is_fastest(path_problem)
        ):
            from lossreg.solvers.homotopy import solver as homotopy

            found = homotopy.solve(problem, lam, self.tol, clock)
            if self.settings.name == HOMOTOPY or found.is_within(self.tol) or clock.expired:
                return found
        try:
            other = self._backend(problem, kind, clock, lam).solve(lam)
        except BackendError:
            if found is None:
                raise
            return found
        return other if found is None else min(other, found, key=lambda each: each.rank(self.tol))

    def path(self, problem: Problem, extent: Extent) -> Path:
        clock, kind = Clock(self.settings.time_limit), kind_of(problem)
        if self._takes_homotopy(problem, kind):
            curve = self._exact(problem, kind, extent, clock)
            if curve is not None:
                return Path(curve, problem, "homotopy", self.for_results())
        chooser = self.for_results()
        backend = chooser._backend(problem, kind, clock, 0.0)
        vertices = grid.grid_path(
            problem,
            backend.solve,
            lambda: chooser._first_point(problem, backend.solve, clock),
            extent,
            self.tol,
            clock,
        )
        return Path(Curve(vertices), problem, backend.name, chooser)

    def compile(self, problem: Problem, lam: float | None) -> Compiled:
        if not isinstance(problem, SelectorProblem):
            return in_user_units(problem, formulate(problem, lam or 0.0), lam)
        near = global_linearization(problem)
        if problem.least_squares is None:
            if problem.has_lam and lam is None:
                raise ValueError(
                    f"{problem.label} is not convex, so it compiles only around the L1 solution at "
                    "one value of lam: call compile(X, y, lam=...)."
                )
            near = program.Linearization.around(problem, _lasso(problem, lam or 0.0), confined=True)
        return in_user_units(problem, program.formulate(problem, near)[0], lam)

    def prove(self, solution: Solution) -> Solution:
        return prove(solution, self.tol)

    def at_norm(self, problem: Problem, limit: float) -> Solution:
        """The penalty becomes a constraint, whose multiplier is ``lam``."""
        if limit == 0 or isinstance(problem, SelectorProblem):
            return self._search_norm(problem, limit)
        region = problem.region.with_budget(problem.varying, limit)
        found = self.solve(problem.without_lam().within(region), 0.0)
        if not found.prices:
            raise BackendError(
                f"{found.solver} gave no multiplier, so lam is unknown at this norm."
            )
        lam = found.prices[-1] / region.budgets[-1].unit
        return self.prove(
            replace(found, problem=problem, lam=lam, bound=None, prices=found.prices[:-1])
        )

    def referee(self, problem: Problem, backend: str, tol: float) -> Referee:
        settings = Settings.read(backend, tol, None, None)
        if settings.name == HOMOTOPY:
            raise ValueError(
                "A cross-check needs a CVXPY backend, such as CLARABEL, not a native solver."
            )
        return Chooser(replace(settings, tol=min(tol, self.tol)))._backend(
            problem, "", Clock(None), 0.0
        )

    def _takes_homotopy(self, problem: Problem, kind: Kind | str) -> bool:
        if self.settings.name != HOMOTOPY:
            return (
                self.settings.name == AUTO and isinstance(kind, Kind) and not self.settings.options
            )
        if self.settings.options:
            raise ValueError("solver_options are for CVXPY backends. The homotopy takes none.")
        if isinstance(kind, str):
            able = (
                self.for_results()
                ._backend(problem, kind, Clock(self.settings.time_limit), 0.0)
                .able()
            )
            raise ValueError(_refusal("homotopy", problem, kind, able))
        return True

    def _backend(
        self, problem: Problem, kind: Kind | str, clock: Clock, typical_lam: float
    ) -> ConicSolver | LocalSolver:
        settings, name = self.settings, self.settings.name
        solver: ConicSolver | LocalSolver
        if not isinstance(problem, SelectorProblem):
            solver = ConicSolver(problem, formulate(problem, typical_lam), settings, clock)
        elif problem.least_squares:
            solver = ProgramSolver(problem, global_linearization(problem), settings, clock)
        else:
            solver = LocalSolver(problem, lambda lam: _lasso(problem, lam), settings, clock)
        if name != AUTO:
            known = name in backends.installed()
            reason = solver.declines(name) if known else "it is unknown, or not installed"
            if reason:
                able = ["homotopy"] * isinstance(kind, Kind) + solver.able()
                raise ValueError(
                    _refusal(
                        name if known else f"The solver {settings.spelling!r}",
                        problem,
                        reason,
                        able,
                    )
                )
        return solver

    def _exact(
        self, problem: Problem, kind: Kind | str, extent: Extent, clock: Clock
    ) -> Curve | None:
        from lossreg.solvers.homotopy import solver as homotopy
        from lossreg.solvers.homotopy.trace import Goal

        wanted = extent.lambdas
        if kind is Kind.RIDGE:
            evaluate = homotopy.ridge_formula(problem, self.tol)
            if wanted is not None:
                return Curve(grid.within_size(problem, evaluate(wanted), extent))
            first = grid.estimate(
                problem, grid.null_model(problem, lambda null: self.solve(null, 0.0, clock))
            )[0]
            shown = evaluate(grid.default_grid(problem, first, extent.lam_min))
            return Formula(grid.within_size(problem, shown, extent), evaluate)
        goal = Goal(
            extent
            if wanted is None
            else replace(extent, lam_min=float(wanted[-1]), max_size=extent.max_size)
        )
        curve, trouble, timed_out = homotopy.trace_path(problem, goal, self.tol, clock)
        if trouble and (wanted is None or timed_out):
            warn(
                trouble
                + (
                    " Below that, at() solves by other means."
                    if curve
                    else " It is solved on a grid."
                )
            )
        if curve is None or wanted is None:
            return curve
        covered = curve.covers(wanted)
        points = curve.at(wanted[covered])
        rest = (
            wanted[~covered]
            if not timed_out and (trouble or extent.max_size == np.inf)
            else wanted[:0]
        )
        rest = rest if covered.any() or len(rest) else wanted[:1]
        if len(rest):
            chooser = self.for_results()
            more = grid.grid_path(
                problem,
                lambda lam: chooser.solve(problem, lam, clock),
                None,
                replace(extent, lambdas=rest),
                self.tol,
                clock,
            )
            points = Vertices.join([points.patch, more.patch], problem.size)
        return Curve(grid.within_size(problem, points, extent))

    def _first_point(self, problem: Problem, solve: grid.Solve, clock: Clock) -> Solution:
        helper = Chooser(Settings.auto())
        if isinstance(
            problem, SelectorProblem
        ):  # Zero is feasible exactly where the lasso is zero.
            lasso = problem.plain()
            return solve(
                helper._first_point(lasso, lambda lam: helper.solve(lasso, lam), clock).lam
            )
        return grid.first_point(problem, solve, lambda null: self.solve(null, 0.0, clock))

    def _search_norm(self, problem: Problem, limit: float) -> Solution:
        def excess(lam: float) -> float:
            return problem.norm(self.solve(problem, lam).theta) - limit

        first = self._first_point(
            problem, lambda lam: self.solve(problem, lam), Clock(self.settings.time_limit)
        )
        high = first.lam, problem.norm(first.theta) - limit
        if high[1] > first.rounding:
            raise ValueError(f"No finite lam brings the norm of {problem.label} that low.")
        while high[1] < 0 and high[0] > 0:
            lam = high[0] / 10 if high[0] > 1e-8 * first.lam else 0.0
            low = lam, excess(lam)
            if low[1] >= 0:
                return self.solve(problem, root(excess, low, high, rtol=1e-12))
            high = low
        return first if high[0] == first.lam else self.solve(problem, 0.0)


def _lasso(problem: SelectorProblem, lam: float) -> Vector:
    return Chooser(Settings.auto()).solve(problem.plain(), lam).theta


def _refusal(name: str, problem: Problem, reason: str, able: list[str]) -> str:
    return f"{name} cannot solve {problem.label}: {reason}.\nInstalled solvers that can: {', '.join(able)}."
