"""The mixed-integer problem that users get."""

from dataclasses import replace

import numpy as np

from lossreg.arrays import Table
from lossreg.clock import NO_LIMIT
from lossreg.model.counted import CountedProblem
from lossreg.results.solution import Solution
from lossreg.solvers.conic.compiled import Compiled, in_user_units
from lossreg.solvers.conic.formulation import only_at
from lossreg.solvers.integer.program import formulate
from lossreg.solvers.integer.ranges import UnboundedError, proven_ranges
from lossreg.solvers.interface import Auto
from lossreg.solvers.settings import Settings
from lossreg.solvers.subsets.menu import Board, Menu
from lossreg.solvers.subsets.refit import Refitter
from lossreg.solvers.subsets.search import Searcher


def compile_counted(problem: CountedProblem, lam: float | None, auto: Auto) -> Compiled:
    """M holds for every ``lam`` if that can be proven. If not, other values are infeasible."""
    menu, is_tied = Menu.of(problem, 1.0), False
    try:
        ranges = _for_every_lam(problem, menu, auto)
    except UnboundedError:
        if problem.has_lam and lam is None:
            raise
        menu, is_tied = Menu.of(problem, lam or 0.0), problem.has_lam
        searcher = Searcher(Board(menu, False, Settings().tol), auto, NO_LIMIT)
        ceiling = searcher.first_model(problem).value - menu.base_price
        ranges = proven_ranges(menu, searcher.refitter, ceiling, searcher.clock)
    # The links then hold the switches: a constraint that the user adds cannot contradict them.
    ranges = np.array([np.minimum(ranges[0], 0.0), np.maximum(ranges[1], 0.0)])
    form = formulate(problem, menu, ranges, np.zeros(problem.size), np.inf).form
    return in_user_units(problem, only_at(form, lam) if is_tied else form, lam)


def _for_every_lam(problem: CountedProblem, menu: Menu, auto: Auto) -> Table:
    """What ``lam`` multiplies is least at the null model, so no optimum has more of the rest."""
    refitter, rest = Refitter(menu.problem, 0.0, Settings().tol, auto), problem.region.rest
    null = refitter.fit(rest != 0).theta
    moved = not np.array_equal(null[: problem.width], rest[: problem.width])
    model = Solution(problem, 0.0, null, "")
    usable = model.is_feasible and not moved and not problem.varying.users
    ceiling = model.value if usable else np.inf
    return proven_ranges(replace(menu, lam=0.0), refitter, ceiling, NO_LIMIT)
