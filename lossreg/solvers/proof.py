"""The proof for a point that some solver found."""

from lossreg.clock import NO_LIMIT, Clock
from lossreg.model.selector import SelectorProblem
from lossreg.results.solution import Solution
from lossreg.solvers.polish import lagrangian
from lossreg.solvers.selector.solver import prove_selector


def prove(solution: Solution, tol: float, clock: Clock = NO_LIMIT) -> Solution:
    """The solution with a lower bound. It is changed only if it is not within ``tol`` as it is."""
    if isinstance(solution.problem, SelectorProblem):
        return prove_selector(solution, tol, clock)
    return lagrangian.prove(solution, tol, clock)
