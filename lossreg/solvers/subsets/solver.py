"""Branch and bound for ``minimize convex(theta) + costs @ used(theta)`` under limits on ``used``.

``used`` says which columns have a nonzero coefficient. Dropping columns never lowers the convex
part, so its minimum on a set of columns is a lower bound for every subset of them. A subset is
optimal once each other one has been solved or lies in a branch whose bound is no better.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.errors import warn
from lossreg.model.cardinality import CardinalityProblem
from lossreg.results.curves import Curve
from lossreg.results.path import Path
from lossreg.results.solution import Resolver, Solution
from lossreg.solvers import grid
from lossreg.solvers.first_point import first_lam
from lossreg.solvers.interface import Auto, Context, Solver
from lossreg.solvers.settings import Extent
from lossreg.solvers.subsets.candidates import Candidates, Incumbents
from lossreg.solvers.subsets.lower_envelope import LowerEnvelope
from lossreg.solvers.subsets.scope import NAME, HopelessError, is_compiled
from lossreg.solvers.subsets.search import Searcher, solve

_ALL_SIZES_LIMIT = 50  # Up to this many columns, one search for every size is the quickest way.
_MOST_HALVINGS = 30  # Of the first lam of a grid.


class BranchAndBound(Solver):
    name = NAME
    problem: CardinalityProblem

    def declines(self, lam: float | None) -> str | None:
        return None

    def solve(self, lam: float, start: Vector | None = None) -> Solution:
        return solve(self.problem, lam, self.tol, self.clock, self.context.auto)

    def path(self, extent: Extent, points: grid.Points) -> Path:
        problem, context = self.problem, self.context
        try:
            at_lam = _from_best_subsets(problem, extent, self.tol, self.clock, context.auto)
            return cardinality_path(problem, extent, context, at_lam, NAME)
        except HopelessError:
            if extent.max_size == np.inf:
                raise
        label = f"({problem.label}).subject_to(L0() <= {extent.max_size})"
        capped = replace(problem.with_cap(np.ones(problem.width), extent.max_size), label=label)
        path = BranchAndBound(capped, context).path(replace(extent, max_size=np.inf), points)
        warn(f"There are too many larger subsets to rule out, so this is the path of {label}.")
        return path


def cardinality_path(
    problem: CardinalityProblem,
    extent: Extent,
    context: Context,
    at_lam: Callable[[float], Solution],
    name: str,
) -> Path:
    solver = context.resolver
    clock = context.clock
    envelope = LowerEnvelope(problem, at_lam, solver.tol)
    if _only_counts_vary(problem):
        plain = problem.is_known and problem.loss.least_squares and problem.region.is_box
        curve = envelope.curve(extent, bool(plain) and name == NAME)
    else:
        first = None if extent.lambdas is not None else _first_point(problem, envelope, solver)
        along = grid.one_by_one(envelope.solve)
        curve = Curve(grid.grid_path(problem, along, extent, solver.tol, clock, first))
    return Path(curve, problem, name, envelope.with_known_bounds(solver))


def _only_counts_vary(problem: CardinalityProblem) -> bool:
    return not (problem.varying.covered.any() or problem.varying.is_mapped)


def _from_best_subsets(
    problem: CardinalityProblem, extent: Extent, tol: float, clock: Clock, auto: Auto
) -> Callable[[float], Solution]:
    """Where all features have the same cost, the best subset of each size answers every ``lam``."""
    candidates = Candidates.of(problem, 1.0)
    if clock.is_limited or not _suits_one_search(problem, candidates):
        return lambda lam: solve(problem, lam, tol, clock, auto, extent.progress)
    without_costs = replace(candidates, costs=np.zeros(len(candidates)), base_cost=0.0)
    incumbents = Incumbents(without_costs, by_size=True, tol=tol)
    searcher = Searcher(incumbents, auto, clock, extent.progress)
    searcher.run()
    values = np.array([incumbent.value for incumbent in incumbents.best])
    bounds = incumbents.bounds()
    forced = problem.used(problem.region.projected_zero)
    any_candidate = problem.feature[candidates.firsts[0]]

    def at_lam(lam: float) -> Solution:
        costs = problem.costs(lam)
        totals = costs @ forced + costs[any_candidate] * np.arange(len(values))
        best = searcher.solution(problem, int(np.argmin(values + totals)), NAME)
        return replace(best, lam=lam, bound=max(float(np.min(bounds + totals)), 0.0))

    return at_lam


def _suits_one_search(problem: CardinalityProblem, candidates: Candidates) -> bool:
    """Whether the best subsets of all sizes answer every ``lam``, and are quick to find."""
    undecided = problem.feature[candidates.firsts]
    costs = problem.fixed_cost[undecided], problem.varying_cost[undecided]
    cost_the_same = all(len(set(each)) == 1 for each in costs)
    are_few = len(candidates) <= _ALL_SIZES_LIMIT or candidates.most < len(candidates)
    return cost_the_same and are_few and is_compiled(candidates) and _only_counts_vary(problem)


def _first_point(
    problem: CardinalityProblem, envelope: LowerEnvelope, solver: Resolver
) -> Solution:
    """The convex part's first ``lam``, halved for as long as the L0 terms keep the model null."""
    convex = problem.convex()
    first = envelope.solve(first_lam(convex, solver.solve))
    rest = problem.varying_value(problem.region.projected_zero)
    for _ in range(_MOST_HALVINGS):
        if problem.varying_value(first.theta) > rest:
            break
        below = envelope.solve(first.lam / 2)
        if problem.varying_value(below.theta) > rest:
            break
        first = below
    return first
