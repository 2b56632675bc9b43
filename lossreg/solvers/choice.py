"""Solving a problem as the settings ask: any change of variables, then the solvers in turn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from lossreg.arrays import Mask, Vector
from lossreg.clock import NO_LIMIT, Clock
from lossreg.errors import BackendError, NoMinimizerError, warn
from lossreg.model.estimation import estimated_at, require_given
from lossreg.model.lazy_loss import NO_BACKEND
from lossreg.model.outliers import LimitReachedError
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import pinned
from lossreg.model.unclipping import following_outliers
from lossreg.results.curves import PiecewiseLinear
from lossreg.results.duals import Duals, of_solution
from lossreg.results.path import Path
from lossreg.results.solution import ReferenceSolver, Solution
from lossreg.results.vertices import Vertices
from lossreg.solvers import rules
from lossreg.solvers.alternation import Alternation
from lossreg.solvers.by_output import certified_by_output, path_by_output, splits_by_output
from lossreg.solvers.changed_path import changed_path
from lossreg.solvers.changes import Change
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.compiled import Compiled
from lossreg.solvers.descent.krylov import Krylov
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.fallback import Fallback
from lossreg.solvers.families import FAMILIES, NATIVE
from lossreg.solvers.homotopy.direction import along_directions
from lossreg.solvers.homotopy.solver import Homotopy
from lossreg.solvers.interface import Context, Solver
from lossreg.solvers.lagrangian.solver import Lagrangian
from lossreg.solvers.lineup import Lineup, RefusedError
from lossreg.solvers.passes import Passes
from lossreg.solvers.profile_grid import ProfileGrid
from lossreg.solvers.proof import certify
from lossreg.solvers.proximal.solver import Proximal
from lossreg.solvers.row_space import row_space
from lossreg.solvers.settings import AUTO, Extent, Settings
from lossreg.solvers.simplex.solver import Simplex
from lossreg.solvers.stored import Stored
from lossreg.solvers.substitution import substitution

_SUBSTITUTING = AUTO, Homotopy.name.upper(), Descent.name.upper()  # They gain by a plain penalty.


@dataclass(frozen=True)
class Chooser:
    """Solves with the solver that the settings name."""

    settings: Settings = field(default_factory=Settings)
    insists: bool = True  # If not, "auto" steps in where the named solver declines.

    @property
    def tol(self) -> float:
        return self.settings.tol

    def for_results(self) -> "Chooser":
        """The chooser with which a result solves again, also below the end of its path."""
        if self.settings.name == Homotopy.name.upper():
            return self._named(AUTO)
        return Chooser(self.settings, insists=False)

    def solve(
        self, problem: Problem, lam: float, start: Vector | None = None, clock: Clock | None = None
    ) -> Solution:
        clock = clock or Clock(self.settings.time_limit)
        if problem.user_loss.is_estimated:
            return Alternation(problem, self, clock).solve(lam, start)
        found = self._point_by_substitution(problem, lam, start, clock)
        return _unreached_point(
            found or Fallback(self._solvers(problem, clock, lam)).solve(lam, start)
        )

    def refit(
        self, problem: Problem, lam: float, start: Vector, tol: float, clock: Clock
    ) -> Solution:
        """A solver that can use the start goes first."""
        chooser = Chooser(Settings(tol=tol, accepts_infimum=True))

        def solvers() -> Iterator[Solver]:
            tried = []
            if problem.loss.is_differentiable:
                for kind in (Descent, Proximal, Lagrangian):
                    solver = kind(problem, chooser.context(clock))
                    if not solver.declines(lam):
                        tried.append(solver.name)
                        yield solver
            others = chooser._solvers(problem, clock, lam)
            yield from (solver for solver in others if solver.name not in tried)

        return _unreached_point(Fallback(solvers()).solve(lam, start))

    def path(self, problem: Problem, extent: Extent) -> Path:
        clock = Clock(self.settings.time_limit).extended(-extent.spent)

        def trace(problem: Problem) -> Path:
            if problem.user_loss.is_estimated:
                profile = self._profile(problem, clock)
                return Alternation(problem, self, clock).path(extent, self.for_results(), profile)
            if self.settings.name == AUTO and splits_by_output(problem):
                return _unreached(path_by_output(problem, extent, self._solvers, clock))
            path = self._by_substitution(problem, clock, extent)
            return _unreached(path or Fallback(self._solvers(problem, clock, extent)).path(extent))

        path = following_outliers(trace, problem)
        if path._source.startswith((Descent.name, Krylov.name)) and self.settings.name == AUTO:
            # Descent can start from the grid.
            path = replace(path, _solver=self._named(Descent.name).for_results())
        limit = "time_limit" if clock.expired else path._limit or extent.limit
        return path if limit is None else replace(path, _limit=limit)

    def along(self, problem: Problem, lambdas: Vector, start: Vector | None = None) -> Path:
        return self.path(problem, Extent(lambdas, start=start))

    def along_directions(
        self, solution: Solution, directions: Iterable[Vector]
    ) -> Iterator[tuple[Vector, Mask]]:
        return along_directions(solution.problem.convex(), solution.lam, solution.theta, directions)

    def knots(self, problem: Problem, lam_min: float) -> PiecewiseLinear | None:
        """The exact path, if the problem has one that is piecewise linear."""
        if problem.is_combinatorial:
            raise ValueError(f"The path of {problem.label} is not linear between its points.")
        change = substitution(problem)
        if Homotopy(change.problem if change else problem, self.context(NO_LIMIT)).declines(None):
            return None
        curve = self._named(Homotopy.name).path(problem, Extent(lam_min=lam_min))._curve
        return curve if isinstance(curve, PiecewiseLinear) else None

    def compile(self, problem: Problem, lam: float | None) -> Compiled:
        if problem.has_lam and lam is None:
            require_given(problem, "compile without a value of lam needs")
        if problem.user_loss.is_estimated:  # The program keeps the estimate at this lam.
            problem = Chooser().solve(problem, lam or 0.0).problem
        if problem.outliers is not None and len(problem.outliers.rows):
            # The program must hold at every lam. The fit is freest to follow an outlier at 0.
            self.solve(problem.convex(), 0.0)
        return FAMILIES[type(problem)].compile(problem, lam, self)

    def prove(self, solution: Solution, clock: Clock | None = None) -> Solution:
        """The point with its bound. If that does not prove it, ``Fallback`` goes on from there."""
        problem, lam = estimated_at(solution.problem, solution.theta), solution.lam
        solution = replace(solution, problem=problem)
        clock = clock or Clock(self.settings.time_limit)
        certified = self._certified(solution, clock)
        if certified.bound is None or certified.is_within(self.tol):
            return certified
        # Whoever found the point has decided whether a minimizer exists.
        chooser = Chooser(replace(self.settings, accepts_infimum=True), insists=False)
        stored = Stored(replace(certified, attempts=()), chooser.context(clock))

        def solvers() -> Iterator[Solver]:
            yield stored
            yield from chooser._solvers(problem, clock, lam)

        best = stored.instead_of(Fallback(solvers()).solve(lam))
        left = tuple(each for each in solution.attempts if each.reason is not None)
        return replace(best, attempts=left + (best.attempts or (best.attempt(self.tol),)))

    def duals(self, solution: Solution) -> Duals:
        """With L0, they are those of the convex problem on the selected columns."""
        problem, lam = solution.problem, solution.lam
        if problem.bounds_gradient:
            raise ValueError(
                f"{problem.label} does not minimize its loss, so its rows have no duals."
            )
        if problem.is_combinatorial:
            problem = pinned(problem.convex(), solution.theta != 0)
        if problem.is_known:
            if solution.multipliers is None or problem is not solution.problem:
                solution = self.prove(replace(solution, problem=problem))
            return of_solution(solution)
        compiled = self.compile(problem, lam if problem.has_lam else None)
        program = backends.program(compiled.problem.objective.expr, compiled.problem.constraints)
        backends.run("CLARABEL", program, {}, NO_LIMIT)
        return compiled.duals

    def at_norm(self, problem: Problem, limit: float) -> Solution:
        return FAMILIES[type(problem)].at_norm(self, problem, limit)

    def reference_solver(self, problem: Problem, backend: str, tol: float) -> ReferenceSolver:
        if problem.loss.is_lazy:
            raise ValueError(NO_BACKEND)
        settings = Settings.read(backend, tol, None, None)
        chooser = Chooser(replace(settings, tol=min(tol, Settings().tol)))
        if settings.name.lower() in NATIVE:
            raise ValueError("A cross-check needs a CVXPY backend, such as CLARABEL.")
        return Fallback(Lineup(problem, chooser.context(NO_LIMIT)).backends(0.0, alternatives=[]))

    def _certified(self, point: Solution, clock: Clock) -> Solution:
        if splits_by_output(point.problem):
            return certified_by_output(point, partial(self._certified, clock=clock))
        tied = Simplex(point.problem, self.context(clock)).certify_tied(point)
        return tied or certify(point, clock)

    def _named(self, name: str) -> "Chooser":
        return Chooser(replace(self.settings, name=name.upper(), options={}))

    def context(self, clock: Clock) -> Context:
        return Context(self.settings, clock, self.for_results(), _AUTO)

    def _change(self, problem: Problem, clock: Clock) -> Change | None:
        return _change_of(problem, clock) if self.settings.name in _SUBSTITUTING else None

    def _profile(self, problem: Problem, clock: Clock) -> ProfileGrid:
        change = self._change(problem, clock) or Change.none(problem)
        return ProfileGrid(change, lambda each, extent: self._solvers(each, clock, extent))

    def _by_substitution(self, problem: Problem, clock: Clock, extent: Extent) -> Path | None:
        change = self._change(problem, clock)
        if change is None:
            return None
        solvers_for = partial(self._solvers, change.problem, clock)
        return changed_path(problem, change, extent, solvers_for, partial(self.prove, clock=clock))

    def _point_by_substitution(
        self, problem: Problem, lam: float, start: Vector | None, clock: Clock
    ) -> Solution | None:
        """It is proven in the problem's own variables, whose solvers go on if that fails."""
        if self.settings.name != AUTO or not rules.substitutes_for_fit(problem, lam):
            return None
        whole = replace(problem, fixed=Regularizer.zero(problem.size), varying=problem.penalty(lam))
        change = _change_of(whole, clock)
        if change is None:
            return None
        first = Fallback(islice(self._solvers(change.problem, clock, 1.0), 1))
        try:
            found = first.solve(1.0, None if start is None else change.to_t(start))
        except (BackendError, NoMinimizerError):  # The error would name the wrong columns.
            return None
        theta = change.to_theta(Vertices.of_points([(1.0, found.theta)])).theta(0)
        point = Solution(problem, lam, theta, found.solver, timed_out=found.timed_out)
        return self.prove(point, clock)

    def _solvers(self, problem: Problem, clock: Clock, wanted: float | Extent) -> Iterator[Solver]:
        """The solvers to try in turn, for one value of ``lam`` or for a path."""
        if problem.loss.is_lazy:
            return iter([Passes(problem, self.context(clock))])
        try:
            return Lineup(problem, self.context(clock)).solvers(wanted)
        except RefusedError:
            if self.insists:
                raise
            return Lineup(problem, self._named(AUTO).context(clock)).solvers(wanted)


_AUTO = Chooser()


def _change_of(problem: Problem, clock: Clock) -> Change | None:
    plain = substitution(problem)
    return plain.then(row_space(plain.problem, clock)) if plain else row_space(problem, clock)


def _unreached_point(solution: Solution) -> Solution:
    solution.problem.require_unreached(solution.theta)
    return solution


def _unreached(path: Path) -> Path:
    """The path, if its fits stay clear of the clipped targets.

    Fitting a fill value would cost all of the path its accuracy, so it ends before that point.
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
