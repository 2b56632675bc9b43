"""Maximum likelihood for the negative binomial's theta, together with the coefficients.

It alternates: any solver finds the coefficients at a fixed theta, and theta is then estimated at
those. Each round raises the penalized likelihood. The secant method on the dispersion shortens the
way to the fixed point. The answer's gap is that of the convex problem at its theta.

Most points of a grid need no rounds, since a solver can find both at once on the profile
likelihood.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.errors import warn
from lossreg.model.estimation import estimated_at, with_loss
from lossreg.model.problem import Problem
from lossreg.results.curves import Curve
from lossreg.results.path import Path
from lossreg.results.solution import Resolver, Solution
from lossreg.results.vertices import Stretch
from lossreg.solvers import grid
from lossreg.solvers.first_point import first_point, null_model
from lossreg.solvers.profile_grid import ProfileGrid
from lossreg.solvers.settings import Extent

_MOST_ROUNDS = 200
_FIRST_GAIN = 5.0  # The first secant step is at most so many plain ones. Each later one may double.
# Changes in the dispersion, relative to it: one that ends the rounds, and one that may be noise.
_CONVERGED, _NOISE = 1e-7, 1e-4


class Alternation:
    """``solver`` solves the problems at a fixed theta."""

    def __init__(self, problem: Problem, solver: Resolver, clock: Clock) -> None:
        self.problem = problem
        self.solver = solver
        self.clock = clock
        self._mean = float(np.average(problem.data.y, weights=problem.data.weight)) or 1.0
        self._gain = 1.0  # The secant's step over the plain one, as last measured.
        self._names: dict[str, None] = {}

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        problem = self.problem if start is None else estimated_at(self.problem, start)
        return self._from(self._dispersion(problem), lam, start)

    def path(self, extent: Extent, resolver: Resolver, profile: ProfileGrid) -> Path:
        """Always a grid. Each of its points has the theta that is likeliest there."""
        first = None if extent.lambdas is not None else self._first_point()
        start = extent.start if first is None else first.theta
        along = partial(self._along, profile, start=start)
        vertices = grid.grid_path(self.problem, along, extent, self.solver.tol, self.clock, first)
        source = " and ".join(filter(None, self._names))
        return Path(Curve(vertices), self.problem, source, resolver)

    def _first_point(self) -> Solution:
        """It is sought at the null model's theta. Another start could lead to another maximum."""
        solve = partial(self.solver.solve, clock=self.clock)
        problem = self.problem
        for _ in range(2):  # The first null model may be that of the starting theta alone.
            problem = estimated_at(problem, null_model(problem, solve))
        dispersion = self._dispersion(problem)
        fixed = self._at(dispersion, is_estimated=False)
        first = first_point(fixed, partial(solve, fixed), solve)
        change = self._dispersion(estimated_at(problem, first.theta)) - dispersion
        if first.lam > 0 and abs(change) > _CONVERGED * dispersion:
            return self.solve(first.lam, first.theta)
        self._names[first.solver] = None
        return replace(first, problem=problem)

    def _along(
        self, profile: ProfileGrid, lambdas: Vector, start: Vector | None
    ) -> Iterator[Stretch | Solution]:
        """Where the profile proves no point, 1, 2, 4, ... are alternated before its next try."""
        count = 1
        while len(lambdas):
            for points, name in profile.along(lambdas, start):
                self._names[name] = None
                yield points.stretch
                lambdas, start, count = lambdas[len(points.lambdas) :], points.theta(-1), 1
            for solution in self._alternated(lambdas[:count], start):
                yield solution
                start = solution.theta
            lambdas, count = lambdas[count:], 2 * count

    def _alternated(self, lambdas: Vector, start: Vector | None) -> Iterator[Solution]:
        """Each dispersion is first guessed from the last two."""
        found: list[float] = []
        for lam in lambdas.tolist():
            if len(found) < 2:
                solution = self.solve(lam, start)
            else:
                solution = self._from(max(2 * found[-1] - found[-2], found[-1] / 2), lam, start)
            found.append(self._dispersion(solution.problem))
            start = solution.theta
            yield solution

    def _from(self, dispersion: float, lam: float, start: Vector | None) -> Solution:
        """The fixed point lies between ``low`` and ``high``, where the changes point inwards."""
        last_dispersion, last_change = np.nan, np.inf
        low, high = -np.inf, np.inf
        gain = min(self._gain, _FIRST_GAIN)
        for count in range(_MOST_ROUNDS):
            solution = self.solver.solve(self._at(dispersion, False), lam, start, self.clock)
            start = solution.theta
            problem = self._at(dispersion, True)
            change = self._dispersion(estimated_at(problem, start)) - dispersion
            is_noise = abs(last_change) <= abs(change) <= _NOISE * dispersion
            if min(abs(change), high - low) <= _CONVERGED * dispersion or is_noise:
                break
            if self.clock.expired:
                warn(f"The time limit ended the search for the theta of {problem.label}.")
                break
            if count > 0:
                most = max(2 * gain, _FIRST_GAIN)
                rate = (last_change - change) / (dispersion - last_dispersion)
                gain = 1 / max(rate, 1 / most)
                self._gain = gain if rate > 0 else 1.0
            low, high = (dispersion, high) if change > 0 else (low, dispersion)
            last_dispersion, last_change = dispersion, change
            is_poisson = dispersion + change == 0
            dispersion = 0.0 if is_poisson else max(dispersion + gain * change, 0.0)
            if not low < dispersion < high:
                dispersion = (low + high) / 2
        else:
            warn(f"The theta of {problem.label} still changes after {_MOST_ROUNDS} rounds.")
        self._names[solution.solver] = None
        return replace(solution, problem=problem)

    def _dispersion(self, problem: Problem) -> float:
        """The log of the variance over the mean, for a count of the usual size. Poisson's is 0."""
        assert problem.user_loss.theta is not None
        return float(np.log1p(self._mean / problem.user_loss.theta))

    def _at(self, dispersion: float, is_estimated: bool) -> Problem:
        theta = self._mean / float(np.expm1(dispersion)) if dispersion > 0 else np.inf
        return with_loss(self.problem, self.problem.user_loss.with_theta(theta, is_estimated))
