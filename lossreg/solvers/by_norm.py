"""The solution at the ``lam`` where the penalty has a given value, where no stored path tells."""

from collections.abc import Callable
from dataclasses import replace

from lossreg.errors import BackendError
from lossreg.model.counted import CountedProblem
from lossreg.model.problem import Problem
from lossreg.results.solution import Solution, Solver
from lossreg.roots import root

_DEPTH = 1e-8  # Below this share of the first lam, the search goes straight to zero.
_PRECISION = 1e-12


def by_budget(solver: Solver, problem: Problem, limit: float) -> Solution:
    """The penalty becomes a constraint, whose multiplier is ``lam``."""
    region = problem.region.with_budget(problem.varying, limit)
    found = solver.solve(problem.without_lam().within(region), 0.0)
    if not found.prices:
        raise BackendError(f"{found.solver} gave no multiplier, so lam is unknown at this norm.")
    lam, prices = found.prices[-1] / region.budgets[-1].unit, found.prices[:-1]
    return solver.prove(replace(found, problem=problem, lam=lam, bound=None, prices=prices))


def by_count(solver: Solver, problem: CountedProblem, limit: float) -> Solution:
    """No ``lam`` need give this many columns, so the L0 term becomes a limit instead."""
    if problem.varying.covered.any() or problem.varying.users:
        raise ValueError(
            f"The norm of {problem.label} jumps, so it cannot be searched. Use at(lam)."
        )
    capped = problem.with_cap(
        problem.objective_unit * problem.varying_price, problem.objective_unit * limit
    )
    return solver.solve(replace(capped, varying_price=0 * capped.varying_price, has_lam=False), 0.0)


def by_search(solve: Callable[[float], Solution], first: Solution, limit: float) -> Solution:
    """Down from the first point of the path."""
    problem = first.problem

    def excess(lam: float) -> float:
        return problem.norm(solve(lam).theta) - limit

    high = first.lam, problem.norm(first.theta) - limit
    if high[1] > first.rounding:
        raise ValueError(f"No finite lam brings the norm of {problem.label} that low.")
    if high[1] >= 0:
        return first
    while high[0] > 0:
        lam = high[0] / 10 if high[0] > _DEPTH * first.lam else 0.0
        low = lam, excess(lam)
        if low[1] >= 0:
            return solve(root(excess, low, high, _PRECISION))
        high = low
    return solve(0.0)
