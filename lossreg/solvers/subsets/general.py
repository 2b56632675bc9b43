"""Branch and bound for any loss, penalty and constraints. It needs no bound on the coefficients.

A node stands for all subsets between its fixed features and all of its features. The convex problem
on all of them is a lower bound. Child ``j`` drops free feature ``j``, and fixes the more important
ones.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.solvers.subsets.candidates import Incumbent, Incumbents
from lossreg.solvers.subsets.moves import QuadraticModel
from lossreg.solvers.subsets.refit import FITS_PER_SECOND, Refitter, Trial
from lossreg.solvers.subsets.watch import Watch


class _Node(NamedTuple):
    fixed: Indices
    free: Indices
    bound: float
    start: Vector | None


def try_subset(
    incumbents: Incumbents, refitter: Refitter, features: Indices, start: Vector | None
) -> Trial:
    """Solve on these features, and offer the answer as an incumbent."""
    candidates = incumbents.candidates
    trial = refitter.fit(candidates.columns(features), start)
    used = candidates.features_of(trial.theta)
    incumbents.offer(Incumbent(trial.value + candidates.cost(used), used, trial.theta))
    if candidates.allows(features):
        incumbents.record_bound(len(features), trial.bound + candidates.cost(features))
    return trial


class GeneralSearch:
    def __init__(self, incumbents: Incumbents, refitter: Refitter) -> None:
        self.incumbents = incumbents
        self.candidates = incumbents.candidates
        self.refitter = refitter
        self.nodes = 0
        problem = self.candidates.problem
        is_penalized = problem.penalty(self.candidates.lam).covered.any()
        self.is_plain = problem.region.is_everywhere and not is_penalized
        none = np.empty(0, np.intp)
        smallest = self._fit(none, None).theta
        order = self.candidates.ranked(
            np.arange(len(self.candidates)), self._first_importance(smallest)
        )
        self.stack = [_Node(none, order, problem.floor, smallest)]

    @property
    def effort(self) -> float:
        return self.nodes / FITS_PER_SECOND

    @property
    def has_start(self) -> bool:
        if self.nodes <= 1 or not self.incumbents.has_feasible:
            return False
        # The root's leading subsets are on top of the stack, and have no free features.
        return not self.stack or len(self.stack[-1].free) > 0

    def run(self, watch: Watch) -> Vector:
        self._visit(self.stack.pop())
        while self.stack and not watch.expired:
            self._visit(self.stack.pop())
        unseen = np.full(len(self.incumbents.cutoffs), np.inf)
        for fixed, _, bound, _ in self.stack:
            if self.candidates.allows(fixed):
                unseen[len(fixed)] = min(unseen[len(fixed)], bound + self.candidates.cost(fixed))
        return unseen

    def _visit(self, node: _Node) -> None:
        """Bound the node by the fit on all its features, and put its children on the stack."""
        fixed, free, bound, start = node
        extra = self._most_worth_adding(fixed, free, bound)
        if extra < 0:
            return
        free = free[self.candidates.fitting(fixed, free)] if extra > 0 else free[:0]
        features = np.append(fixed, free)
        interpolates = self.is_plain and len(features) >= self.candidates.problem.n
        if not interpolates or extra >= len(free):
            trial = self._fit(features, start)
            bound = max(bound, trial.bound)
            if self._most_worth_adding(fixed, free, bound) < 0:
                return
            start = trial.theta
            if len(free) > 1:
                free = self.candidates.ranked(free, self._dropping_costs(start))
        for j in range(min(extra + 1, len(free))):
            self.stack.append(_Node(np.append(fixed, free[:j]), free[j + 1 :], bound, start))
        # The root's leading subsets come first, since they are good incumbents.
        if self.nodes <= 2:
            sizes = range(min(extra, len(free) - 1), 0, -1)
            self.stack += [_Node(free[:size], free[:0], bound, None) for size in sizes]

    def _fit(self, features: Indices, start: Vector | None) -> Trial:
        self.nodes += 1
        return try_subset(self.incumbents, self.refitter, features, start)

    def _most_worth_adding(self, fixed: Indices, free: Indices, bound: float) -> int:
        """The most free features in a subset that may beat the incumbent, or else -1."""
        candidates = self.candidates
        cutoffs = self.incumbents.cutoffs[len(fixed) : len(fixed) + len(free) + 1]
        # Column k holds the least that k free features add to the cost, and then to each cap.
        cheapest = np.sort(np.vstack([candidates.costs[free], candidates.cap_weights[:, free]]))
        least = np.cumsum(np.pad(cheapest, ((0, 0), (1, 0))), axis=1)[:, : len(cutoffs)]
        fits = np.all(candidates.caps_left(fixed) >= least[1:].T, axis=1)
        may_win = fits & (bound + candidates.cost(fixed) + least[0] < cutoffs)
        return int(np.flatnonzero(may_win).max(initial=-1))

    def _first_importance(self, theta: Vector) -> Vector:
        """At the smallest model, the columns are told apart by the loss's gradient."""
        problem = self.candidates.problem
        if not problem.loss.is_known:
            return self._dropping_costs(theta)
        return (problem.loss.gradient(problem.fitted(theta)) @ problem.design) ** 2

    def _dropping_costs(self, theta: Vector) -> Vector:
        return QuadraticModel(self.candidates, theta).dropping_costs()
