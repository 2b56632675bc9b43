"""The one policy for what happens when a solver falls short.

Solvers are tried in order until one answer is proven or the time is up. Each later one starts from
the best point so far. If none succeeds, the best point is returned with the best bound that any of
them found. The solution records every attempt.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import BackendError, PathError, warn
from lossreg.model.problem import Problem
from lossreg.model.shifts import has_shifts, identified
from lossreg.results.path import Path
from lossreg.results.solution import Attempt, Solution
from lossreg.results.vertices import Patch
from lossreg.solvers.interface import Solver
from lossreg.solvers.settings import Extent


class Fallback:
    """``solvers`` is read lazily, so a solver that is never needed is never built."""

    def __init__(self, solvers: Iterable[Solver]) -> None:
        self._waiting = iter(solvers)
        self._built = [next(self._waiting)]
        self._used: dict[str, None] = {}

    @property
    def first(self) -> Solver:
        return self._built[0]

    @property
    def name(self) -> str:
        """The solvers whose answers were returned, or else the first that would be tried."""
        return " and ".join(self._used) or self.first.name

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        self.first.existence.require_bounded(self.first.problem, lam)
        return self._best(lam, start, [])

    def along(self, lambdas: Vector) -> Iterator[Patch | Solution]:
        """The solutions at decreasing values of ``lam``."""
        for lam in lambdas[-1:].tolist():
            self.first.existence.require_bounded(self.first.problem, lam)
        if (points := self.first.along(lambdas)) is None:
            yield from map(self.solve, lambdas.tolist())
            return
        for found in points:
            if isinstance(found, Solution):
                yield self._best(found.lam, None, [found])
            else:
                self._used[self.first.name] = None
                yield _identified(self.first.problem, found)

    def path(self, extent: Extent) -> Path:
        """The path of the first solver that can start one."""
        try:
            return self.first.path(extent, self)
        except PathError as failure:
            attempt = Attempt(self.first.name, str(failure))
        path = Fallback(islice(self._solvers(), 1, None)).path(extent)
        warn(f"{attempt.reason} It was solved on a grid instead.")
        return replace(path, _attempts=(attempt, *path._attempts))

    def _best(self, lam: float, start: Vector | None, found: list[Solution]) -> Solution:
        """``found`` holds the answers that the first solvers have given already."""
        tol, clock, failure = self.first.tol, self.first.clock, None
        attempts = [each.attempt(tol) for each in found]
        best = found[0] if found else None
        solvers = islice(self._solvers(), len(found), None)
        while best is None or not (best.is_within(tol) or clock.expired):
            if (solver := next(solvers, None)) is None:
                break
            try:
                answer = solver.solve(lam, start if best is None else best.theta)
            except BackendError as error:
                failure = failure or error
                attempts.append(Attempt(solver.name, str(error)))
            else:
                best = answer if best is None else _better(best, answer, tol)
                attempts.append(answer.attempt(tol))
        if best is None:
            assert failure is not None
            raise failure
        self._used[best.solver] = None
        if has_shifts(best.problem):
            best = replace(best, theta=identified(best.problem, lam, best.theta))
        return best if len(attempts) == 1 else replace(best, attempts=tuple(attempts))

    def _solvers(self) -> Iterator[Solver]:
        for k in count():
            if k == len(self._built):
                self._built += islice(self._waiting, 1)
            if k == len(self._built):
                return
            yield self._built[k]


def _identified(problem: Problem, patch: Patch) -> Patch:
    if not has_shifts(problem):
        return patch
    thetas = np.zeros((len(patch.lambdas), problem.size))
    thetas[:, patch.support] = patch.values
    thetas = identified(problem, float(patch.lambdas[0]), thetas)
    support = np.flatnonzero(thetas.any(axis=0))
    return Patch(patch.lambdas, support, thetas[:, support])


def _better(old: Solution, new: Solution, tol: float) -> Solution:
    """The better point. If neither is proven, it gets the higher of their bounds."""
    best = min(old, new, key=lambda each: each.rank(tol))
    if best.is_within(tol) or old.bound is None or new.bound is None:
        return best
    return replace(best, bound=max(old.bound, new.bound), timed_out=new.timed_out)
