"""L0 by a CVXPY backend. Its subset is refitted, and its bound is trusted only for the others.

A backend's integers are inexact, so a coefficient can leak through a switch that is off. Each
subset that it returns is therefore solved as a convex problem and cut off. That is repeated until
the bound on all remaining subsets is no better than the best one found.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.cvx import cp
from lossreg.errors import BackendError
from lossreg.model.counted import CountedProblem
from lossreg.model.losses import KnownLoss
from lossreg.results.solution import Solution
from lossreg.solvers.conic import backends
from lossreg.solvers.conic.backends import Cone
from lossreg.solvers.conic.formulation import Formulation
from lossreg.solvers.integer.program import Program, excluding, formulate
from lossreg.solvers.integer.ranges import proven_ranges
from lossreg.solvers.integer.tangents import LossTangents, RidgeTangents
from lossreg.solvers.settings import AUTO, Clock, Settings
from lossreg.solvers.subsets.general import try_subset
from lossreg.solvers.subsets.menu import Board, Menu
from lossreg.solvers.subsets.refit import Solve
from lossreg.solvers.subsets.solver import Searcher

_SHORTEST_LIMIT = 1e-3
_LEAST_SIZE = 1e-18  # Of the objective, per row.


class IntegerSolver:
    def __init__(
        self, problem: CountedProblem, settings: Settings, clock: Clock, solve_convex: Solve
    ) -> None:
        self.problem, self.settings, self.clock = problem, settings, clock
        self.solve_convex = solve_convex
        sketch = np.array([-1.0, 1.0])[:, None] * np.ones(problem.size)
        self._sketch = formulate(
            problem, Menu.of(problem, 1.0), sketch, problem.region.rest, np.inf
        )

    @property
    def name(self) -> str:
        if self.settings.name != AUTO:
            return self.settings.name
        preferred = "SCIP" if self.problem.is_curved else "HIGHS"
        return min(self.able() or ["SCIP"], key=lambda name: name != preferred)

    def declines(self, name: str) -> str | None:
        cone = backends.integer_cone(name)
        if cone is None:
            return "it takes no integer variables, which L0 needs"
        form = self._approximated(self._sketch, cone, 1.0, 1.0)[0]
        return backends.declines(name, form, self.clock.is_limited, cone)

    def able(self) -> list[str]:
        return [name for name in backends.installed() if self.declines(name) is None]

    def solve(self, lam: float) -> Solution:
        menu = Menu.of(self.problem, lam)
        searcher = Searcher(Board(menu, False, self.settings.tol), self.solve_convex, self.clock)
        known = searcher.first_model(self.problem)
        ranges = proven_ranges(menu, searcher.refitter, known.value - menu.base_price, self.clock)
        relaxed = searcher.refitter.fit(menu.columns(np.arange(len(menu))))
        searcher.board.unsettled[:], bound = np.inf, relaxed.bound + menu.base_price
        if len(menu) and not self.clock.expired:
            bound = self._search(searcher, ranges, known, relaxed.theta, bound)
        searcher.board.leave(0, bound)
        searcher.timed_out = self.clock.expired
        return searcher.solution(self.problem, -1, self.name)

    def _search(
        self, searcher: Searcher, ranges: Table, known: Solution, relaxed: Vector, bound: float
    ) -> float:
        """Offers the backend's subsets to the board. Returns a bound on all the others."""
        menu, board, name, lam = searcher.menu, searcher.board, self.name, known.lam
        size = max(abs(known.value), _LEAST_SIZE * len(self.problem.y))
        program = formulate(self.problem, menu, ranges, known.theta, size)
        form, tangents = self._approximated(program, backends.integer_cone(name), lam, size)
        if form.lam is not None:
            form.lam.value = lam
        cuts: list[Any] = []
        points = [known.theta, relaxed, self.problem.region.rest]
        while not cuts or bound < board.to_beat[-1]:
            for each in tangents:
                for point in points:
                    each.touch(point)
            least, theta = self._run(form, cuts + [c for each in tangents for c in each.cuts], size)
            if least == np.inf and not cuts:
                raise BackendError(f"{name} wrongly found {self.problem.label} infeasible.")
            bound = max(bound, least)
            if theta is not None:
                items = np.flatnonzero(program.switches.value > 0.5)
                points = [theta, try_subset(board, searcher.refitter, items, theta).theta]
                cuts.append(excluding(menu, program.switches, items))
            if theta is None or self.clock.expired:
                break
        return bound

    def _approximated(
        self, program: Program, cone: Cone | None, lam: float, size: float
    ) -> tuple[Formulation, list[LossTangents | RidgeTangents]]:
        """With tangents in place of the terms whose cone the backend lacks."""
        form, problem = program.form, self.problem
        tangents: list[LossTangents | RidgeTangents] = []
        if isinstance(problem.loss, KnownLoss) and backends.cone_of(form.loss) > (cone or 0):
            tangents.append(LossTangents(program))
            form = replace(form, loss=tangents[-1].value)
        ridge = problem.penalty(lam).separable
        if cone == Cone.LINEAR and (problem.fixed + problem.varying).separable.l2.any():
            rest = replace(problem.penalty(lam), separable=replace(ridge, l2=0 * ridge.l2))
            penalty = rest.expr(form.theta) + program.price
            if ridge.l2.any():
                tangents.append(RidgeTangents(ridge, form.theta, size / len(problem.y)))
                penalty += tangents[-1].value
            form = replace(form, penalty=penalty)
        return form, tangents

    def _run(self, form: Formulation, cuts: list[Any], size: float) -> tuple[float, Vector | None]:
        """A bound on the subsets that are not cut off, and the best point among them."""
        name, scale = self.name, len(self.problem.y) / size
        program = cp.Problem(
            cp.Minimize(scale * (form.loss + form.penalty)), form.constraints + cuts
        )
        for chosen in backends.integer_tries(name, self.settings.options):
            status = self._status(program, chosen)
            if status == cp.INFEASIBLE:
                return np.inf, None
            if status in cp.settings.SOLUTION_PRESENT and form.theta.value is not None:
                least = program.value - backends.integer_gap(name, program)
                return least / scale, form.theta.value
            if self.clock.expired:
                return -np.inf, None
        raise BackendError(f"{name} failed on {self.problem.label} ({status}).")

    def _status(self, program: Any, chosen: Mapping[str, Any]) -> str:
        seconds = max(self.clock.left, _SHORTEST_LIMIT) if self.clock.is_limited else None
        options = backends.options_for(self.name, seconds, chosen, integer=True)
        try:
            with warnings.catch_warnings(action="ignore"):
                program.solve(solver=self.name, **options)
        except cp.SolverError as error:
            return str(error).split(" Try another")[0]
        return str(program.status)
