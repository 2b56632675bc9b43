"""The proof for a point that some solver found, for each kind of problem.

``certify`` evaluates a lower bound and never changes the point. ``polished`` refines a point whose
bound is not tight.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from lossreg.clock import NO_LIMIT, Clock
from lossreg.model.dantzig import DantzigProblem
from lossreg.model.problem import ConvexProblem
from lossreg.results.certificate import with_bound
from lossreg.results.solution import Solution
from lossreg.solvers.dantzig import proof as dantzig
from lossreg.solvers.gap import in_time
from lossreg.solvers.lagrangian import polish


class _Proof(NamedTuple):
    certify: Callable[[Solution], Solution]
    refine: Callable[[Solution, float, Clock], Solution]


# L0 has none, since only the search that found a subset can bound all the others.
_PROOFS = {
    ConvexProblem: _Proof(with_bound, polish.refine),
    DantzigProblem: _Proof(dantzig.certify, dantzig.refine),
}


def certify(solution: Solution, clock: Clock = NO_LIMIT) -> Solution:
    proof = _PROOFS.get(type(solution.problem))
    return solution if proof is None else in_time(proof.certify, solution, clock)


def polished(solution: Solution, tol: float, clock: Clock) -> Solution | None:
    """The polish of a certified point, or None if it needs none or can have none."""
    proof = _PROOFS.get(type(solution.problem))
    if proof is None or solution.bound is None or solution.problem.loss.is_lazy:
        return None
    if solution.is_within(tol) or clock.expired:
        return None
    return proof.refine(solution, tol, clock)


def prove(solution: Solution, tol: float, clock: Clock = NO_LIMIT) -> Solution:
    """Certify, and polish if need be. Nothing records that, so it is for auxiliary problems."""
    solution = certify(solution, clock)
    if solution.bound is None or solution.is_within(tol):
        return solution
    return polished(solution, tol, clock) or replace(solution, timed_out=clock.expired)
