"""A grid on wide data, whose neighbouring points share a working set of columns.

A solution on the working set is one on all columns if its multipliers hold every other coefficient
at zero. That takes one product with X to check, and no duality gap.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from lossreg.arrays import Mask, Table, Vector, clip
from lossreg.clock import Clock
from lossreg.model.norms import GroupNorm
from lossreg.model.problem import Problem
from lossreg.model.restriction import Restriction, restrict, without_empty_rows
from lossreg.results.multipliers import neg_gradient_of
from lossreg.solvers.lagrangian.column_screening import shared_among_groups, widened

_UNSHARED = 1e-12  # The part of a gradient that may be left, relative to the norms' weights.


class CompiledGrid(Protocol):
    """What ``ModelGrid`` does."""

    def solve(self, lambdas: Vector) -> tuple[Table, bool]: ...

    def multipliers(self, lam: float) -> Vector: ...

    def subgradients(self) -> dict[int, Vector]: ...


# For a problem between two values of lam: what makes its grid from a start, unless it is too large.
Grids = Callable[[Problem, float, float], Callable[[Vector], CompiledGrid] | None]


def has_row_multipliers(problem: Problem) -> bool:
    """Whether a ``ModelSolver``'s multipliers are those of the mapped terms."""
    if problem.region.budgets or problem.loss.closed_edges is not None:
        return False
    if not (problem.loss.is_differentiable or problem.loss.pieces is not None):
        return False
    return all(term.function.pieces is not None for term in problem.penalty(1.0).composites)


def can_check_columns(problem: Problem) -> bool:
    """Whether those multipliers show which columns a working set lacks."""
    norms = problem.penalty(1.0).norms
    is_sparsifying = all(norm.sparsifies.any() for norm in norms)
    can_share = len(norms) <= 1 or all(isinstance(norm, GroupNorm) for norm in norms)
    return can_share and is_sparsifying and has_row_multipliers(problem)


class GridOnWorkingColumns:
    """A working set lasts until some other column would enter."""

    def __init__(self, problem: Problem, grids: Grids, start: Vector, clock: Clock) -> None:
        self._problem = problem
        self._grids = grids
        self._clock = clock
        # The last point that was found, which may lack a column, and the negative gradient there.
        self.theta = start
        self._neg_gradient = -problem.loss.gradient(problem.fitted(start)) @ problem.design

    def solve(self, lambdas: Vector) -> tuple[Table, bool]:
        """The proven points at some of the first values, and whether the next has failed."""
        problem = self._problem
        used = (self.theta != 0) | (problem.region.projected_zero != 0)
        while True:
            used = self._widened(used, float(lambdas[0]))
            thetas, has_failed = self._on_one_set(used, lambdas)
            if thetas or has_failed:
                return np.reshape(thetas, (len(thetas), problem.size)), has_failed

    def _on_one_set(self, used: Mask, lambdas: Vector) -> tuple[list[Vector], bool]:
        part = restrict(self._problem, used)
        smaller, is_kept = without_empty_rows(part.problem)
        from_start = self._grids(smaller, float(lambdas[0]), float(lambdas[-1]))
        if from_start is None:
            return [], True
        grid = from_start(self.theta[part.places])
        thetas: list[Vector] = []
        u = np.zeros(len(is_kept))
        for lam in lambdas.tolist():
            found, _ = grid.solve(np.array([lam]))
            if not len(found):
                return thetas, True
            u[is_kept] = grid.multipliers(lam)
            self.theta = part.lift(found[0])
            self._neg_gradient = self._neg_gradient_of(u, lam)
            if not self._are_others_held(used, lam, part, grid):
                break
            thetas.append(self.theta)
            if self._clock.expired:
                break
        return thetas, False

    def _widened(self, used: Mask, lam: float) -> Mask:
        return widened(self._problem, lam, used, self._neg_gradient)

    def _neg_gradient_of(self, u: Vector, lam: float) -> Vector:
        return neg_gradient_of(self._problem, self._problem.penalty(lam), u)

    def _are_others_held(
        self, used: Mask, lam: float, part: Restriction, grid: CompiledGrid
    ) -> bool:
        """A norm holds them if its gauge is no greater with their gradients than without.

        Several norms must share out those gradients, beside their own on the working set.
        """
        region, penalty = self._problem.region, self._problem.penalty(lam)
        pulls = self._neg_gradient
        if not penalty.norms:
            strong = np.flatnonzero((np.abs(pulls) > penalty.separable.l1) & ~used)
            return not np.where(pulls[strong] > 0, region.upper[strong], region.lower[strong]).any()
        boxed = penalty.separable.within(region.lower, region.upper)
        rest = pulls - clip(pulls, *boxed.subdifferential(self.theta))
        if len(penalty.norms) > 1:
            known, none = grid.subgradients(), np.zeros(len(part.places))
            own = [known.get(place, none) for place in range(len(penalty.norms))]
            rest -= sum(shared_among_groups(self._problem, penalty, self.theta, pulls, part, own))
            is_held = np.abs(rest) <= _UNSHARED * sum(norm.weights for norm in penalty.norms)
            return bool(is_held[~used].all())
        (norm,) = penalty.norms
        if rest[~used & ~norm.covered].any():
            return False
        if not region.is_everywhere:  # A coefficient at a bound has no gradient left.
            rest = norm.with_ranks_taken(self.theta, rest)
        return norm.gauge(rest) <= max(norm.gauge(used * rest), 1.0)
