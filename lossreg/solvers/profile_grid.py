"""The points of a grid that a solver can prove on a profile likelihood, by their KKT errors."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from lossreg.arrays import Vector
from lossreg.errors import UnprovenError
from lossreg.model.problem import Problem
from lossreg.model.profile import ProfileLikelihood
from lossreg.results.vertices import Stretch, Vertices
from lossreg.solvers.changes import Change
from lossreg.solvers.fallback import Fallback
from lossreg.solvers.interface import Solver
from lossreg.solvers.settings import Extent


@dataclass(frozen=True)
class ProfileGrid:
    change: Change  # Of the problem with the estimated theta.
    solvers_for: Callable[[Problem, Extent], Iterator[Solver]]

    def along(self, lambdas: Vector, start: Vector | None) -> Iterator[tuple[Vertices, str]]:
        """Some points at a time, with their solver's name, until one needs a duality gap."""
        change, problem = self.change, self.change.problem
        if problem.region.budgets:  # The search for a limit's multiplier relies on convexity.
            return
        problem = replace(problem, loss=ProfileLikelihood.of(problem))
        solvers = Fallback(self.solvers_for(problem, Extent(lambdas)))
        with suppress(UnprovenError):
            for found in solvers.along(lambdas, None if start is None else change.to_t(start)):
                if not isinstance(found, Stretch):
                    return
                name, _ = solvers.origins[found.lambdas[0]]
                yield change.to_theta(Vertices(*found, problem.size)), name
