"""The solution at the ``lam`` where the penalty has a given value, if no stored path has it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lossreg.errors import BackendError
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.problem import Problem
from lossreg.results.solution import Resolver, Solution
from lossreg.roots import root
from lossreg.solvers.dantzig import solver as dantzig
from lossreg.solvers.first_point import first_point
from lossreg.solvers.rules import suits_backend

_DEPTH = 1e-8  # Below this share of the first lam, the search goes straight to zero.
_PRECISION = 1e-12  # Relative, of lam.


def of_convex(solver: Resolver, problem: Problem, limit: float) -> Solution:
    """Solve with the penalty as a constraint. For a large, smooth problem, search for ``lam``."""
    if limit > 0 and (suits_backend(problem) or not problem.loss.is_differentiable):
        return _by_budget(solver, problem, limit)
    solve = partial(solver.solve, problem)
    return _by_search(solve, first_point(problem, solve, solver.solve), limit)


def of_dantzig(solver: Resolver, problem: Problem, limit: float) -> Solution:
    solve = partial(solver.solve, problem)
    return _by_search(solve, dantzig.first_point(problem, solve, solver.solve), limit)


def _by_budget(solver: Resolver, problem: Problem, limit: float) -> Solution:
    """The penalty becomes a constraint, whose multiplier is ``lam``."""
    region = problem.region.with_budget(problem.varying, limit)
    found = solver.solve(problem.without_lam().within(region), 0.0)
    if not found.budget_duals:
        raise BackendError(f"{found.solver} gave no multiplier, so lam is unknown at this norm.")
    lam = found.budget_duals[-1] / region.budgets[-1].unit
    budget_duals = found.budget_duals[:-1]
    return solver.prove(
        replace(found, problem=problem, lam=lam, bound=None, budget_duals=budget_duals)
    )


def of_cardinality(solver: Resolver, problem: CardinalityProblem, limit: float) -> Solution:
    """No ``lam`` need give this many columns, so the L0 term becomes a limit instead."""
    if problem.varying.covered.any() or problem.varying.is_mapped:
        raise ValueError(
            f"The norm of {problem.label} jumps, so it cannot be searched. Use at(lam)."
        )
    capped = problem.with_cap(
        problem.objective_unit * problem.varying_cost, problem.objective_unit * limit
    )
    return solver.solve(replace(capped, varying_cost=0 * capped.varying_cost, has_lam=False), 0.0)


def _by_search(solve: Callable[[float], Solution], first: Solution, limit: float) -> Solution:
    """Search for ``lam`` downwards from the first point of the path."""
    problem = first.problem

    def excess(lam: float) -> float:
        return problem.varying_value(solve(lam).theta) - limit

    high = first.lam
    high_excess = problem.varying_value(first.theta) - limit
    if high_excess > first.rounding:
        raise ValueError(f"No finite lam brings the norm of {problem.label} that low.")
    if high_excess >= 0:
        return first
    while high > 0:
        low = high / 10 if high > _DEPTH * first.lam else 0.0
        low_excess = excess(low)
        if low_excess >= 0:
            return solve(root(excess, (low, low_excess), (high, high_excess), _PRECISION))
        high, high_excess = low, low_excess
    return solve(0.0)
