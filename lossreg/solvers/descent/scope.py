"""Which problems descent takes. Needs no Numba."""

from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.selector import SelectorProblem

NAME = "descent"


def declines(problem: Problem) -> str | None:
    """Why descent cannot take the problem, or None if it can."""
    if not problem.is_known:
        return "it has a user-written term"
    if isinstance(problem, SelectorProblem):
        return "the Dantzig selector does not minimize the loss"
    if not problem.is_differentiable:
        return "the loss has a kink, so it is not differentiable"
    if not problem.region.is_box:
        return "it has a constraint other than Bounds"
    norms = [*problem.fixed.norms, *problem.varying.norms]
    if not all(isinstance(norm, GroupNorm) for norm in norms if norm.covered.any()):
        return "Linf ties all coefficients together, so they cannot move one at a time"
    return None
