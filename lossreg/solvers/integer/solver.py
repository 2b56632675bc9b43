"""L0 on a CVXPY backend: a mixed-integer program, with a boolean switch for each column.

``low * switch <= theta <= high * switch`` ties a coefficient to its switch. A backend's integers
are inexact, so a coefficient can leak through a switch that is off. Each subset that it returns is
therefore solved as a convex problem and cut off. That is repeated until the backend's dual bound on
all remaining subsets is no better than the best one found.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.cvx import cp
from lossreg.errors import BackendError
from lossreg.model.cardinality import CardinalityProblem
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.solvers import grid
from lossreg.solvers.conic import backends, cones
from lossreg.solvers.conic.cones import Cone
from lossreg.solvers.conic.formulation import Formulation
from lossreg.solvers.conic.solver import BackendSolver
from lossreg.solvers.integer.program import Program, excluding, formulate
from lossreg.solvers.integer.ranges import proven_ranges
from lossreg.solvers.integer.supersets import Supersets
from lossreg.solvers.integer.tangents import LossTangents, RidgeTangents
from lossreg.solvers.interface import Context
from lossreg.solvers.settings import Extent
from lossreg.solvers.subsets.candidates import Candidates, Incumbents
from lossreg.solvers.subsets.general import try_subset
from lossreg.solvers.subsets.search import Searcher
from lossreg.solvers.subsets.solver import cardinality_path

_LEAST_SIZE = 1e-18  # The least scale of the objective, per row.
_RELIABLE_M = 1e4  # In the units of the program, where a residual is of order 1.


class _Answer(NamedTuple):
    value: float
    bound: float
    theta: Vector | None = None
    features: Indices = np.empty(0, np.intp)


class IntegerSolver(BackendSolver):
    problem: CardinalityProblem

    def __init__(
        self, problem: CardinalityProblem, context: Context, typical_lam: float = 0.0
    ) -> None:
        super().__init__(problem, context)
        # Any ranges give a program with the right cones.
        ranges = np.array([-1.0, 1.0])[:, None] * np.ones(problem.size)
        self._sketch = formulate(
            problem, Candidates.of(problem, 1.0), ranges, problem.region.projected_zero, np.inf
        )

    def preferred(self) -> list[str]:
        first = "SCIP" if self.problem.loss.is_curved else "HIGHS"
        return sorted(super().preferred(), key=lambda name: name != first)

    def declines(self, lam: float | None) -> str | None:
        name = self.name
        if not cones.takes(name, Cone.LINEAR, integer=True):
            return "it takes no integer variables, which L0 needs"
        form = self._approximated(self._sketch, name, 1.0, 1.0)[0]
        return backends.declines(name, form, self.clock, integer=True)

    def path(self, extent: Extent, points: grid.Points) -> Path:
        return cardinality_path(self.problem, extent, self.context, points.solve, self.name)

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        candidates = Candidates.of(self.problem, lam)
        searcher = Searcher(Incumbents(candidates, False, self.tol), self.context.auto, self.clock)
        known = searcher.first_model(self.problem)
        ranges = proven_ranges(
            candidates, searcher.refitter, known.value - candidates.base_cost, self.clock
        )
        relaxed = searcher.refitter.fit(candidates.all_columns)
        searcher.incumbents.unexplored[:] = np.inf
        bound = relaxed.bound + candidates.base_cost
        if len(candidates) and not self.clock.expired:
            bound = self._search(searcher, ranges, known, relaxed.theta, bound)
        searcher.incumbents.record_bound(0, bound)
        searcher.timed_out = self.clock.expired
        solution = searcher.solution(self.problem, -1, self.name)
        if backends.described(self.name).integer_gap or not len(candidates):
            return solution
        # The backend gives no dual bound, so only its status says that the search is complete.
        return replace(solution, bound=None, converged=solution.is_within(self.tol))

    def _search(
        self, searcher: Searcher, ranges: Table, known: Solution, relaxed: Vector, bound: float
    ) -> float:
        """Offer the backend's subsets as incumbents. Returns a lower bound on all the others."""
        candidates = searcher.candidates
        incumbents = searcher.incumbents
        name = self.name
        lam = known.lam
        size = max(abs(known.value), _LEAST_SIZE * self.problem.n)
        program = formulate(self.problem, candidates, ranges, known.theta, size)
        form, tangents = self._approximated(program, name, lam, size)
        is_outer = form.loss is not program.form.loss
        if is_outer:
            # The cuts bound the convex part from below, so it needs a variable of its own.
            convex_part = size * cp.Variable(name="convex")
            above = (form.loss + form.penalty - program.cost - convex_part) / size <= 0
            form = replace(
                form, loss=convex_part, penalty=program.cost, constraints=[*form.constraints, above]
            )
        if form.lam is not None:
            form.lam.value = lam
        cuts: list[Any] = []
        points = [known.theta, relaxed, self.problem.region.projected_zero]
        supersets = Supersets(searcher)
        if is_outer:
            points += supersets.leave_each_out()
        while not cuts or bound < incumbents.cutoffs[-1]:
            for each in tangents:
                for point in points:
                    each.touch(point)
            valid = [cut for each in tangents for cut in each.cuts]
            if is_outer:
                valid += supersets.cuts(form.loss, program.switches, size)
            value, least, theta, features = self._run(form, cuts + valid, size, program)
            if least == np.inf and not cuts:
                raise BackendError(f"{name} wrongly found {self.problem.label} infeasible.")
            bound = max(bound, least)
            if theta is not None:
                points = [theta, try_subset(incumbents, searcher.refitter, features, theta).theta]
                if is_outer:
                    points += supersets.grow(features, points[-1])
                cuts.append(excluding(candidates, program.switches, features))
            # Under a looser tolerance of the user's, more cuts would only enumerate subsets.
            left_a_gap = least + incumbents.tol * size < value
            found_no_better = value >= incumbents.cutoffs[-1]
            is_loose = self.context.settings.options and left_a_gap and found_no_better
            if theta is None or is_loose or self.clock.expired:
                break
        return bound

    def _approximated(
        self, program: Program, name: str, lam: float, size: float
    ) -> tuple[Formulation, list[LossTangents | RidgeTangents]]:
        """The program with tangents in place of the terms whose cone the backend lacks."""
        form, problem = program.form, self.problem
        tangents: list[LossTangents | RidgeTangents] = []
        takes = partial(cones.takes, name, integer=True)
        is_direct = problem.loss.least_squares and takes(Cone.QUADRATIC)
        if problem.loss.is_known and problem.loss.is_curved and not is_direct:
            tangents.append(LossTangents(problem, form.theta, size))
            form = replace(form, loss=tangents[-1].value)
        ridge = problem.penalty(lam).separable
        if not takes(Cone.QUADRATIC) and (problem.fixed + problem.varying).separable.l2.any():
            rest = replace(
                problem.penalty(lam), separable=replace(ridge, l2=np.zeros_like(ridge.l2))
            )
            penalty = rest.expr(form.theta) + program.cost
            if ridge.l2.any():
                tangents.append(RidgeTangents(ridge, form.theta, size / problem.n))
                penalty += tangents[-1].value
            form = replace(form, penalty=penalty)
        return form, tangents

    def _run(self, form: Formulation, cuts: list[Any], size: float, program: Program) -> _Answer:
        """The best of the subsets that are not cut off.

        With a huge M, rounding can make a backend prune the best subset, and still report it as
        optimal. So it then runs twice, with different options, and the lower bound counts.
        """
        name = self.name
        scale = self.problem.n / size
        chosen = self.context.settings.options
        backend = backends.described(name)
        objective = scale * (form.loss + form.penalty)
        retries = [{**chosen, **each} for each in backend.retries if not each.keys() & chosen]
        wanted = 2 if program.largest_m > _RELIABLE_M else 1
        answers = []
        for options in [chosen, *retries]:
            # Each run has its own problem, so that none starts from the answer of the last.
            problem = backends.program(objective, form.constraints + cuts)
            status, has_point, result = backends.run(name, problem, options, self.clock)
            if status == cp.INFEASIBLE:
                answers.append(_Answer(np.inf, np.inf))
            elif has_point and form.theta.value is not None:
                claimed = 0.0 if status == cp.OPTIMAL else np.inf
                gap = backend.integer_gap(result) if backend.integer_gap else claimed
                features = np.flatnonzero(program.switches.value > 0.5)
                value, bound = problem.value / scale, (problem.value - gap) / scale
                answers.append(_Answer(value, bound, form.theta.value, features))
            elif self.clock.expired:
                answers.append(_Answer(np.inf, -np.inf))
            if len(answers) == wanted or self.clock.expired:
                break
        if not answers:
            raise BackendError(f"{name} failed on {self.problem.label} ({status}).")
        best = min(answers, key=lambda answer: answer.value)
        return best._replace(bound=min(answer.bound for answer in answers))
