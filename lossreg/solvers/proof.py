"""The proof for a point that some solver found, for each kind of problem.

``certify`` evaluates a lower bound and never changes the point. ``prove`` also refines a point
whose bound is not tight, within a time limit.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from lossreg.clock import NO_LIMIT, Clock
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.problem import ConvexProblem
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.dantzig import proof as dantzig
from lossreg.solvers.lagrangian import polish


class _Proof(NamedTuple):
    certify: Callable[[Solution], Solution]
    refine: Callable[[Solution, float, Clock], Solution]


_PROOFS = {
    ConvexProblem: _Proof(with_bound, polish.refine),
    DantzigProblem: _Proof(dantzig.certify, dantzig.refine),
    # Only the search that found a subset can bound all the others.
    CardinalityProblem: _Proof(lambda solution: solution, lambda solution, *_: solution),
}


def certify(solution: Solution) -> Solution:
    return _PROOFS[type(solution.problem)].certify(solution)


def prove(solution: Solution, tol: float, clock: Clock = NO_LIMIT) -> Solution:
    solution = certify(solution)
    if solution.bound is None or solution.is_within(tol):
        return solution
    if clock.expired:
        return replace(solution, timed_out=True)
    return _PROOFS[type(solution.problem)].refine(solution, tol, clock)
