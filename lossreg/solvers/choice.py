"""From the user's ``solver`` argument to the list of solvers that ``Fallback`` tries."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.clock import NO_LIMIT, Clock
from lossreg.errors import BackendError, NoMinimizerError, PathError, collecting_warnings, warn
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
from lossreg.solvers.changes import Change
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.compiled import Compiled
from lossreg.solvers.descent.krylov import Krylov
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.fallback import Fallback
from lossreg.solvers.families import FAMILIES, NATIVE
from lossreg.solvers.grid import within_size
from lossreg.solvers.homotopy.direction import along_directions
from lossreg.solvers.homotopy.solver import Homotopy
from lossreg.solvers.interface import Context, Solver
from lossreg.solvers.lagrangian.solver import Lagrangian
from lossreg.solvers.passes import Passes
from lossreg.solvers.proof import certify
from lossreg.solvers.proximal.solver import Proximal
from lossreg.solvers.row_space import row_space
from lossreg.solvers.settings import AUTO, Extent, Settings
from lossreg.solvers.stored import Stored
from lossreg.solvers.substitution import substitution

_AUTO_BACKENDS = 3  # The most that "auto" tries.
_SUBSTITUTING = AUTO, Homotopy.name.upper(), Descent.name.upper()  # They gain by a plain penalty.


class RefusedError(ValueError):
    """A solver that was named cannot take the problem."""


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
        if self._native == Homotopy.name:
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
                return Alternation(problem, self, clock).path(extent, self.for_results())
            path = self._by_substitution(problem, clock, extent)
            return _unreached(path or Fallback(self._solvers(problem, clock, extent)).path(extent))

        path = following_outliers(trace, problem)
        if path._source.startswith((Descent.name, Krylov.name)) and self.settings.name == AUTO:
            # Descent can start from the grid.
            path = replace(path, _solver=self._named(Descent.name).for_results())
        limit = "time_limit" if clock.expired else path._limit or extent.limit
        return path if limit is None else replace(path, _limit=limit)

    def along(
        self, problem: Problem, lambdas: Vector, start: Vector | None = None, spent: float = 0.0
    ) -> Path:
        return self.path(problem, Extent(lambdas, start=start, spent=spent))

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
        certified = certify(solution, clock)
        if certified.bound is None or certified.is_within(self.tol):
            return certified
        # Whoever found the point has decided whether a minimizer exists.
        chooser = Chooser(replace(self.settings, accepts_infimum=True), insists=False)

        def solvers() -> Iterator[Solver]:
            yield Stored(replace(certified, attempts=()), chooser.context(clock))
            yield from chooser._solvers(problem, clock, lam)

        best = Fallback(solvers()).solve(lam)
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
        if chooser._native:
            raise ValueError("A cross-check needs a CVXPY backend, such as CLARABEL.")
        return Fallback(chooser._backends(problem, NO_LIMIT, 0.0, alternatives=[]))

    @property
    def _native(self) -> str | None:
        return self.settings.name.lower() if self.settings.name.lower() in NATIVE else None

    def _named(self, name: str) -> "Chooser":
        return Chooser(replace(self.settings, name=name.upper(), options={}))

    def context(self, clock: Clock) -> Context:
        return Context(self.settings, clock, self.for_results(), _AUTO)

    def _by_substitution(self, problem: Problem, clock: Clock, extent: Extent) -> Path | None:
        """``max_size`` counts the problem's own columns, so it cuts the path only afterwards."""
        if self.settings.name not in _SUBSTITUTING:
            return None
        change = _change_of(problem, clock)
        if change is None:
            return None
        start = None if extent.start is None else change.to_t(extent.start)
        whole = replace(extent, max_size=np.inf, start=start)
        solvers = self._solvers(change.problem, clock, whole)
        if not change.adds_rounding:
            path = Fallback(solvers).path(whole)
        elif (flawless := _if_flawless(next(solvers), whole)) is not None:
            path = flawless
        else:
            return None  # Cumulative sums are more nearly dependent than the columns themselves.
        curve = change.back(path._curve)
        curve = replace(curve, vertices=within_size(problem, curve.vertices, extent))
        return replace(path, _curve=curve, _problem=problem)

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
            return self._planned(problem, clock, wanted)
        except RefusedError:
            if self.insists:
                raise
            return self._named(AUTO)._planned(problem, clock, wanted)

    def _planned(self, problem: Problem, clock: Clock, wanted: float | Extent) -> Iterator[Solver]:
        lam = None if isinstance(wanted, Extent) else wanted
        family = FAMILIES[type(problem)]
        context = self.context(clock)
        native = {kind.name: kind(problem, context) for kind in family.native}
        refusals = {name: solver.declines(lam) for name, solver in native.items()}
        able = [name for name in native if refusals[name] is None]
        name = self._native
        if name is not None:
            self._require_known_options(NATIVE[name])
            if name not in able:
                reason = refusals.get(name) or family.refusals[name]
                alternatives = able + self._able_backends(problem, clock, 0.0)
                raise _refusal(name, problem, reason, alternatives)
            plan = rules.for_name(problem, able, name, lam, bool(self.settings.options))
        elif self.settings.name != AUTO or self.settings.options:
            return self._backends(problem, clock, lam or 0.0, able)
        elif isinstance(wanted, Extent):
            plan = rules.for_path(problem, able, wanted)
        else:
            plan = rules.for_fit(problem, able, wanted)
        # An exact path that cannot start becomes a grid, so it always needs a solver after it.
        needs_backend = not plan or (plan == [Homotopy.name] and lam is None)

        def solvers() -> Iterator[Solver]:
            yield from (native[each] for each in plan)
            if needs_backend or (name is None and rules.suits_backend(problem)):
                yield from self._named(AUTO)._backends(problem, clock, lam or 0.0, able)

        return solvers()

    def _backends(
        self, problem: Problem, clock: Clock, lam: float, alternatives: list[str]
    ) -> Iterator[Solver]:
        """The backend that is named, or else the first few that can take the problem."""
        name = self.settings.name
        program = FAMILIES[type(problem)].backend(problem, self.context(clock), lam)
        if name == AUTO:
            able = (each for each in map(program.on, program.preferred()) if not each.declines(lam))
            return islice(able, 1 if self.settings.options else _AUTO_BACKENDS)
        if name in backends.installed():
            reason = program.on(name).declines(lam)
            if reason is None:
                return iter([program.on(name)])
        else:
            name = f"The solver {self.settings.spelling!r}"
            reason = "it is unknown or not installed"
        alternatives = alternatives + self._able_backends(problem, clock, lam)
        raise _refusal(name, problem, reason, alternatives)

    def _able_backends(self, problem: Problem, clock: Clock, lam: float) -> list[str]:
        program = FAMILIES[type(problem)].backend(problem, self.context(clock), lam)
        return [name for name in backends.installed() if not program.on(name).declines(lam)]

    def _require_known_options(self, solver: type[Solver]) -> None:
        unknown = self.settings.options.keys() - set(solver.options or ())
        if unknown:
            takes = ", ".join(map(repr, solver.options or ())) or "none"
            raise ValueError(
                f"Unknown option {min(unknown)!r} for {solver.name}, which takes {takes}."
            )


_AUTO = Chooser()


def _refusal(name: str, problem: Problem, reason: str, able: list[str]) -> RefusedError:
    return RefusedError(
        f"{name} cannot solve {problem.label}: {reason}.\n"
        f"Installed solvers that can: {', '.join(rules.to_recommend(able))}."
    )


def _change_of(problem: Problem, clock: Clock) -> Change | None:
    plain = substitution(problem)
    return plain.then(row_space(plain.problem, clock)) if plain else row_space(problem, clock)


def _if_flawless(solver: Solver, extent: Extent) -> Path | None:
    """Its path, if it proves all of that on its own or the time runs out."""
    try:
        with collecting_warnings() as messages:
            path = solver.path(extent, Fallback([solver]))
    except (BackendError, NoMinimizerError, PathError):
        return None
    if not solver.clock.expired and (messages or path._limit == "rounding"):
        return None
    for message in messages:
        warn(message)
    return path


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
