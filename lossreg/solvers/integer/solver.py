"""L0 by a CVXPY backend. Its subset is refitted, and its bound is trusted only for the others.

A backend's integers are inexact, so a coefficient can leak through a switch that is off. Each
subset that it returns is therefore solved as a convex problem and cut off. That is repeated until
the bound on all remaining subsets is no better than the best one found.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.clock import Clock
from lossreg.cvx import cp
from lossreg.errors import BackendError
from lossreg.model.counted import CountedProblem
from lossreg.model.losses import KnownLoss
from lossreg.results.solution import Solution
from lossreg.solvers.conic import backends, cones
from lossreg.solvers.conic.cones import Cone
from lossreg.solvers.conic.formulation import Formulation
from lossreg.solvers.integer.program import Program, excluding, formulate
from lossreg.solvers.integer.ranges import proven_ranges
from lossreg.solvers.integer.tangents import LossTangents, RidgeTangents
from lossreg.solvers.settings import AUTO, Settings
from lossreg.solvers.subsets.general import try_subset
from lossreg.solvers.subsets.menu import Board, Menu
from lossreg.solvers.subsets.refit import Solve
from lossreg.solvers.subsets.solver import Searcher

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
        if not cones.takes(name, Cone.LINEAR, integer=True):
            return "it takes no integer variables, which L0 needs"
        form = self._approximated(self._sketch, name, 1.0, 1.0)[0]
        return backends.declines(name, form, self.clock, integer=True)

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
        solution = searcher.solution(self.problem, -1, self.name)
        if backends.described(self.name).integer_gap or not len(menu):
            return solution
        # The backend gives no dual bound, so the search has closed on its word alone.
        return replace(solution, bound=None, converged=solution.is_within(self.settings.tol))

    def _search(
        self, searcher: Searcher, ranges: Table, known: Solution, relaxed: Vector, bound: float
    ) -> float:
        """Offers the backend's subsets to the board. Returns a bound on all the others."""
        menu, board, name, lam = searcher.menu, searcher.board, self.name, known.lam
        size = max(abs(known.value), _LEAST_SIZE * len(self.problem.y))
        program = formulate(self.problem, menu, ranges, known.theta, size)
        form, tangents = self._approximated(program, name, lam, size)
        if form.lam is not None:
            form.lam.value = lam
        cuts: list[Any] = []
        points = [known.theta, relaxed, self.problem.region.rest]
        while not cuts or bound < board.to_beat[-1]:
            for each in tangents:
                for point in points:
                    each.touch(point)
            value, least, theta = self._run(
                form, cuts + [c for each in tangents for c in each.cuts], size
            )
            if least == np.inf and not cuts:
                raise BackendError(f"{name} wrongly found {self.problem.label} infeasible.")
            bound = max(bound, least)
            if theta is not None:
                items = np.flatnonzero(program.switches.value > 0.5)
                points = [theta, try_subset(board, searcher.refitter, items, theta).theta]
                cuts.append(excluding(menu, program.switches, items))
            # If the user has loosened the backend's tolerance, more cuts would only enumerate subsets.
            is_loose = (
                self.settings.options and least + board.tol * size < value >= board.to_beat[-1]
            )
            if theta is None or is_loose or self.clock.expired:
                break
        return bound

    def _approximated(
        self, program: Program, name: str, lam: float, size: float
    ) -> tuple[Formulation, list[LossTangents | RidgeTangents]]:
        """With tangents in place of the terms whose cone the backend lacks."""
        form, problem = program.form, self.problem
        tangents: list[LossTangents | RidgeTangents] = []
        takes = partial(cones.takes, name, integer=True)
        if isinstance(problem.loss, KnownLoss) and not takes(cones.cone_of(form.loss)):
            tangents.append(LossTangents(program))
            form = replace(form, loss=tangents[-1].value)
        ridge = problem.penalty(lam).separable
        if not takes(Cone.QUADRATIC) and (problem.fixed + problem.varying).separable.l2.any():
            rest = replace(problem.penalty(lam), separable=replace(ridge, l2=0 * ridge.l2))
            penalty = rest.expr(form.theta) + program.price
            if ridge.l2.any():
                tangents.append(RidgeTangents(ridge, form.theta, size / len(problem.y)))
                penalty += tangents[-1].value
            form = replace(form, penalty=penalty)
        return form, tangents

    def _run(
        self, form: Formulation, cuts: list[Any], size: float
    ) -> tuple[float, float, Vector | None]:
        """Among the subsets that are not cut off: the best value, a bound, and the best point."""
        name, scale, chosen = self.name, len(self.problem.y) / size, self.settings.options
        backend = backends.described(name)
        program = backends.program(scale * (form.loss + form.penalty), form.constraints + cuts)
        tries = [chosen]
        if backend.seed_option and backend.seed_option not in chosen:
            tries.append({**chosen, backend.seed_option: 1})
        for options in tries:
            status, has_point, result = backends.run(name, program, options, self.clock)
            if status == cp.INFEASIBLE:
                return np.inf, np.inf, None
            if has_point and form.theta.value is not None:
                claimed = 0.0 if status == cp.OPTIMAL else np.inf
                gap = backend.integer_gap(result) if backend.integer_gap else claimed
                return program.value / scale, (program.value - gap) / scale, form.theta.value
            if self.clock.expired:
                return np.inf, -np.inf, None
        raise BackendError(f"{name} failed on {self.problem.label} ({status}).")
