"""What every solver is: an object for one problem, which says whether it can solve it, and does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Protocol

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.results.curves import Curve
from lossreg.results.path import Path
from lossreg.results.solution import Resolver, Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers import grid
from lossreg.solvers.existence import Existence
from lossreg.solvers.first_point import first_point
from lossreg.solvers.settings import Extent, Settings


class Auto(Resolver, Protocol):
    """Chooses freely among the solvers, for the convex problems that a solver meets on its way."""

    def refit(
        self, problem: Problem, lam: float, start: Vector, tol: float, clock: Clock
    ) -> Solution:
        """One of many similar solves. Without a minimizer, a point near the infimum will do."""


@dataclass(frozen=True)
class Context:
    """What a solver is given with its problem."""

    settings: Settings
    clock: Clock
    resolver: Resolver  # Follows the settings. A path keeps it, to solve again.
    auto: Auto


class Solver(ABC):
    """A solver never turns to another. If it falls short, it says so, and ``Fallback`` goes on."""

    name: str
    options: ClassVar[tuple[str, ...] | None] = ()  # The ``solver_options`` it takes; None for any.

    def __init__(self, problem: Problem, context: Context) -> None:
        self.problem = problem
        self.context = context
        self.tol = context.settings.tol
        self.clock = context.clock
        self.existence = Existence(context.settings.accepts_infimum, context.clock)

    @abstractmethod
    def declines(self, lam: float | None) -> str | None:
        """Why it cannot solve the problem at ``lam``, or for None its path. None if it can."""

    @abstractmethod
    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        """Its best point with a lower bound. Raises ``BackendError`` if it finds no point."""

    def resume(self, best: Solution) -> Solution:
        """``solve``, from the best answer that the solvers before it gave."""
        return self.solve(best.lam, best.theta)

    def is_final(self, answer: Solution) -> bool:
        """Whether it is proven, or is known to be as near as any solver can get."""
        return answer.is_within(self.tol)

    def polish(self, answer: Solution) -> Solution | None:
        """Its answer after the polish, or None if that stands as it is. ``Fallback`` calls this."""
        return None

    def along(
        self, lambdas: Vector, start: Vector | None = None
    ) -> Iterator[Stretch | Solution] | None:
        """The solutions at decreasing values, if finding them together is quicker.

        They may end early, and leave the other values to the next solver.
        """
        return None

    def path(self, extent: Extent, points: grid.Points) -> Path:
        """By default a grid of ``points``, which come from this solver or those after it."""
        first = None
        if extent.lambdas is None:
            first = self.first_point(points.solve)
        along = partial(points.along, start=extent.start)
        vertices = grid.grid_path(self.problem, along, extent, self.tol, self.clock, first)
        return Path(Curve(vertices), self.problem, points.name, self.context.resolver)

    def first_point(self, solve: grid.Solve) -> Solution:
        """Where the default grid starts."""
        return first_point(self.problem, solve, self.solve_related)

    @property
    def solve_related(self) -> grid.SolveAny:
        """For problems that derive from this one, such as its null model."""
        return partial(self.context.resolver.solve, clock=self.clock)
