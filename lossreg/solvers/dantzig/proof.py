"""Certifying and refining a point of the Dantzig selector."""

from dataclasses import replace
from functools import partial

import numpy as np

from lossreg.clock import Clock
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.dantzig.program import Linearization
from lossreg.solvers.dantzig.relaxation import refine_program
from lossreg.solvers.lagrangian.polish import polish

_HARMLESS = 1e-12  # A relative violation that is mere rounding.


def certify(solution: Solution) -> Solution:
    """Check feasibility, and bound the optimum for least squares, where the problem is convex."""
    problem = solution.problem
    if problem.loss.least_squares is None:
        return replace(solution, is_local=True)
    if not problem.is_known:
        return solution
    return refine_program(
        solution, Linearization.of_least_squares(problem), np.empty(0), with_bound
    )


def refine(solution: Solution, tol: float, clock: Clock) -> Solution:
    near = Linearization.of_least_squares(solution.problem)
    refined = refine_program(solution, near, np.empty(0), partial(polish, clock=clock))
    kept = replace(solution, bound=refined.bound)
    # With nearly dependent columns, the least violation can buy a far lower value.
    if kept.is_within(tol) or refined.violation > max(solution.violation, _HARMLESS):
        return kept
    return refined
