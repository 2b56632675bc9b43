"""The one policy for what happens when a solver falls short.

Solvers are tried in order until one answer is proven or the time is up. Each later one starts from
the best point so far. If none succeeds, the best point is returned with the best bound that any of
them found. The solution records every attempt, and every polish.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import BackendError, PathError, warn
from lossreg.model.formula.obstacles import obstacles
from lossreg.model.problem import Problem
from lossreg.model.shifts import has_shifts, identified, identified_columns
from lossreg.results.path import Path
from lossreg.results.solution import Attempt, Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers.interface import Solver
from lossreg.solvers.settings import AUTO, Extent

_POLISH = "polish"
_UNPOLISHED = "its answer has no exact zeros and no proven gap"
_LEFT_GRID = "it could not prove this part of the grid"


class Fallback:
    """``solvers`` is read lazily, so a solver that is never needed is never built."""

    def __init__(self, solvers: Iterable[Solver]) -> None:
        self._waiting = iter(solvers)
        self._built = [next(self._waiting)]
        # For each lam so far, the solver whose answer was returned, and the attempts.
        self.origins: dict[float, tuple[str, tuple[Attempt, ...]]] = {}

    @property
    def first(self) -> Solver:
        return self._built[0]

    @property
    def name(self) -> str:
        """The solvers whose answers were returned, or else the first that would be tried."""
        used = dict.fromkeys(solver for solver, _ in self.origins.values())
        return " and ".join(used) or self.first.name

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        self.first.existence.require_bounded(self.first.problem, lam)
        return self._best(lam, start, 0, ())

    def along(self, lambdas: Vector, start: Vector | None = None) -> Iterator[Stretch | Solution]:
        """The solutions at decreasing values of ``lam``.

        Where a solver leaves the grid before its end, the next one takes the rest.
        """
        problem = self.first.problem
        if len(lambdas):
            self.first.existence.require_bounded(problem, float(lambdas[-1]))
        left: tuple[Attempt, ...] = ()
        while len(lambdas):
            position = len(left)
            solver = self._solver(position)
            if solver is None:
                raise BackendError(f"{left[-1].solver} failed on {problem.label} (its grid ends).")
            points = solver.along(lambdas, start)
            if points is None:
                yield from self._one_by_one(lambdas, start, solver, left)
                return
            for found in points:
                if isinstance(found, Solution):
                    lambdas = lambdas[1:]
                    yield self._best(found.lam, None, position, left, found)
                else:
                    lambdas = lambdas[len(found.lambdas) :]
                    origin = solver.name, (*left, Attempt(solver.name))
                    self.origins.update(dict.fromkeys(found.lambdas.tolist(), origin))
                    yield _identified(problem, found)
            left += (Attempt(solver.name, _LEFT_GRID),)

    def path(self, extent: Extent) -> Path:
        """The path of the first solver that can start one."""
        try:
            path = self.first.path(extent, self)
        except PathError as failure:
            attempt = Attempt(self.first.name, str(failure))
        else:
            return path if path.exact else replace(path, _origins=self.origins)
        path = Fallback(self._solvers(1)).path(extent)
        if not (extent.will_grid_do and self.first.context.settings.name == AUTO):
            warn(f"{attempt.reason} It was solved on a grid instead.")
        return replace(path, _attempts=(attempt, *path._attempts))

    def _one_by_one(
        self, lambdas: Vector, start: Vector | None, solver: Solver, left: tuple[Attempt, ...]
    ) -> Iterator[Solution]:
        for lam in lambdas.tolist():
            solution = self._best(lam, start, len(left), left)
            yield solution
            # A solver remembers its own last answer, but not that of another.
            start = None if solution.solver == solver.name else solution.theta

    def _best(
        self,
        lam: float,
        start: Vector | None,
        position: int,
        earlier: tuple[Attempt, ...],
        given: Solution | None = None,
    ) -> Solution:
        """Try the solvers from this position on. The first may have ``given`` its answer."""
        tol, clock = self.first.tol, self.first.clock
        attempts = [Attempt("lagrangian", each) for each in obstacles(self.first.problem)]
        attempts += earlier
        failures: list[BackendError] = []
        best = None
        for solver in self._solvers(position):
            try:
                if best is not None:
                    answer = _polished(solver, solver.resume(best), attempts)
                else:
                    answer = _polished(solver, given or solver.solve(lam, start), attempts)
            except BackendError as error:
                failures.append(error)
                attempts.append(Attempt(solver.name, str(error)))
            else:
                best = answer if best is None else _better(best, answer, tol)
            if best is not None and (solver.is_final(best) or clock.expired):
                break
        if best is None:
            raise failures[0]
        if has_shifts(best.problem):
            best = replace(best, theta=identified(best.problem, lam, best.theta))
        if len(attempts) > 1:
            best = replace(best, attempts=tuple(attempts))
        self.origins[lam] = best.solver, tuple(attempts)
        return best

    def _solver(self, position: int) -> Solver | None:
        if position == len(self._built):
            solver = next(self._waiting, None)
            if solver is None:
                return None
            self._built.append(solver)
        return self._built[position]

    def _solvers(self, position: int) -> Iterator[Solver]:
        while (solver := self._solver(position)) is not None:
            yield solver
            position += 1


def _polished(solver: Solver, answer: Solution, attempts: list[Attempt]) -> Solution:
    """A solver's answer, after the polish if it asks for one. Both join the ``attempts``."""
    own = answer.attempt(solver.tol)
    polished = solver.polish(answer)
    if polished is None:
        attempts.append(own)
        return answer
    attempts.append(Attempt(own.solver, own.reason or _UNPOLISHED))
    attempts.append(Attempt(_POLISH, polished.attempt(solver.tol).reason))
    return polished


def _identified(problem: Problem, stretch: Stretch) -> Stretch:
    if not has_shifts(problem):
        return stretch
    classes = problem.design.outputs
    columns, place = np.unique(stretch.support // classes, return_inverse=True)
    table = np.zeros((len(stretch.lambdas), len(columns), classes))
    table[:, place, stretch.support % classes] = stretch.values
    table = identified_columns(problem, float(stretch.lambdas[0]), columns, table)
    entries = np.add.outer(classes * columns, np.arange(classes))
    is_used = table.any(axis=0)
    return Stretch(stretch.lambdas, entries[is_used], table[:, is_used])


def _better(old: Solution, new: Solution, tol: float) -> Solution:
    """The better point. If neither is proven, it gets the higher of their bounds."""
    best = min(old, new, key=lambda each: each.rank(tol))
    if best.is_within(tol) or old.bound is None or new.bound is None:
        return best
    return replace(best, bound=max(old.bound, new.bound), timed_out=new.timed_out)
