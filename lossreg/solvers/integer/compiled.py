"""The mixed-integer problem that users get."""

from dataclasses import replace

import numpy as np

from lossreg.arrays import Table
from lossreg.clock import NO_LIMIT
from lossreg.cvx import cp
from lossreg.model.cardinality import CardinalityProblem
from lossreg.results.solution import Solution
from lossreg.solvers.conic.compiled import Compiled, in_user_units
from lossreg.solvers.conic.formulation import only_at
from lossreg.solvers.integer.program import formulate
from lossreg.solvers.integer.ranges import UnboundedError, proven_ranges
from lossreg.solvers.interface import Auto
from lossreg.solvers.settings import Settings
from lossreg.solvers.subsets.candidates import Candidates, Incumbents
from lossreg.solvers.subsets.refit import Refitter
from lossreg.solvers.subsets.search import Searcher


def compile_cardinality(problem: CardinalityProblem, lam: float | None, auto: Auto) -> Compiled:
    """M holds for every ``lam`` if that can be proven. If not, other values are infeasible."""
    candidates = Candidates.of(problem, 1.0)
    is_tied = False
    try:
        ranges = _for_every_lam(problem, candidates, auto)
    except UnboundedError:
        if problem.has_lam and lam is None:
            raise
        candidates = Candidates.of(problem, lam or 0.0)
        is_tied = problem.has_lam
        searcher = Searcher(Incumbents(candidates, False, Settings().tol), auto, NO_LIMIT)
        ceiling = searcher.first_model(problem).value - candidates.base_cost
        ranges = proven_ranges(candidates, searcher.refitter, ceiling, searcher.clock)
    # With the switches tied to the coefficients, a user's added constraint cannot contradict them.
    ranges = np.array([np.minimum(ranges[0], 0.0), np.maximum(ranges[1], 0.0)])
    switches = cp.Variable(problem.width, boolean=True, name="selected")
    own = switches[candidates.firsts] if len(candidates) else None
    form = formulate(problem, candidates, ranges, np.zeros(problem.size), np.inf, own).form
    decided = np.flatnonzero(candidates.feature < 0)
    if len(decided):
        fixed = switches[decided] == candidates.always[decided].astype(float)
        form = replace(form, constraints=[*form.constraints, fixed])
    compiled = in_user_units(problem, only_at(form, lam) if is_tied else form, lam)
    return replace(compiled, switches=switches)


def _for_every_lam(problem: CardinalityProblem, candidates: Candidates, auto: Auto) -> Table:
    """Ranges that hold for every ``lam``: the other terms are largest at the null model."""
    refitter = Refitter(candidates.problem, 0.0, Settings().tol, auto)
    origin = problem.region.projected_zero
    null = refitter.fit(origin != 0).theta
    moved = not np.array_equal(null[: problem.width], origin[: problem.width])
    model = Solution(problem, 0.0, null, "")
    usable = model.is_feasible and not moved and not problem.varying.is_mapped
    ceiling = model.value if usable else np.inf
    return proven_ranges(replace(candidates, lam=0.0), refitter, ceiling, NO_LIMIT)
