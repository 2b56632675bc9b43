"""Paths on a grid, for any solver of single values of ``lam``."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Protocol

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.errors import UnprovenError, warn
from lossreg.model.problem import Problem
from lossreg.results.extension import default_ratio
from lossreg.results.solution import Solution
from lossreg.results.vertices import Stretch, Vertices
from lossreg.solvers.settings import Extent

Solve = Callable[[float], Solution]
SolveAny = Callable[[Problem, float], Solution]
# From decreasing values of lam to their solutions. Those in a stretch are known to be optimal.
Along = Callable[[Vector], Iterator[Stretch | Solution]]

GRID_SIZE = 100


class Points(Protocol):
    """A source of solutions of one problem."""

    @property
    def name(self) -> str: ...

    def solve(self, lam: float) -> Solution: ...

    def along(
        self, lambdas: Vector, start: Vector | None = None
    ) -> Iterator[Stretch | Solution]: ...


def one_by_one(solve: Solve) -> Along:
    return lambda lambdas: map(solve, lambdas.tolist())


def default_grid(problem: Problem, first: float, lam_min: float | None) -> Vector:
    if lam_min is not None and lam_min >= first:
        return np.array([lam_min])
    last = lam_min or first * default_ratio(problem)
    if lam_min == 0:
        return np.append(np.geomspace(first, last, GRID_SIZE - 1), 0.0)
    return np.geomspace(first, last, GRID_SIZE)


def within_size(problem: Problem, points: Vertices, extent: Extent) -> Vertices:
    """The points before more than ``max_size`` columns are selected, and at least the first."""
    return points.take(slice(max(1, _count_within(problem, points.stretch, extent))))


def _count_within(problem: Problem, points: Stretch, extent: Extent) -> int:
    if extent.count_needed is not None:
        return extent.count_needed(problem, points)
    if extent.max_size >= len(points.support):
        return len(points.lambdas)
    columns = problem.layout.coefficients(points.support) // problem.design.outputs
    used = points.values[:, : len(columns)] != 0
    first_of_column = np.unique(columns, return_index=True)[1]
    counts = np.logical_or.reduceat(used, first_of_column, axis=1).sum(axis=1)
    return int(np.argmax(np.append(counts > extent.max_size, True)))


def grid_path(
    problem: Problem,
    along: Along,
    extent: Extent,
    tol: float,
    clock: Clock,
    first: Solution | None = None,
) -> Vertices:
    """The path on the user's grid, or else on the default grid from the ``first`` point."""
    lambdas = extent.lambdas
    if first is not None:
        lambdas = default_grid(problem, first.lam or 1.0, extent.lam_min)[: extent.grid_points]
        if first.lam == 0:  # The null model is optimal at every lam.
            return Vertices.of_points([(lam, first.theta) for lam in lambdas.tolist()])
    assert lambdas is not None
    known = [first] if first is not None and lambdas[0] == first.lam else []
    stretches: list[Stretch] = []
    short = []
    done = 0
    with extent.bar(total=len(lambdas), desc="path", unit="fit") as bar:
        for found in chain(known, along(lambdas[len(known) :])):
            stretch = (
                found if isinstance(found, Stretch) else Stretch.of_point(found.lam, found.theta)
            )
            count = _count_within(problem, stretch, extent)
            if not stretches:
                count = max(count, 1)
            stretches.append(
                Stretch(stretch.lambdas[:count], stretch.support, stretch.values[:count])
            )
            if count and isinstance(found, Solution) and not found.is_within(tol):
                if extent.may_give_up and not found.timed_out:
                    raise UnprovenError
                short.append(found)
            done += count
            bar.update(count)
            if count < len(stretch.lambdas):
                break
            if clock.expired and done < len(lambdas):
                lam = lambdas[done]
                warn(f"The time limit ended the path of {problem.label} above lam = {lam:g}.")
                break
    warn_of_shortfalls(short, done)
    return Vertices.join(stretches, problem.size)


def warn_of_shortfalls(short: list[Solution], total: int) -> None:
    if short:
        first = short[0]
        warn(
            f"{first.solver} is inaccurate at {len(short)} of {total} points on the path of "
            f"{first.problem.label}. At lam = {first.lam:g}, {first.shortfall()}."
        )
