"""Branch and bound for any loss, penalty and constraints. It needs no bound on the coefficients.

A node stands for all subsets between its fixed features and all of its features. The convex problem
on all of them is a lower bound. Child ``j`` drops free feature ``j``, and fixes the more important
ones.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.solvers.subsets.candidates import Incumbent, Incumbents
from lossreg.solvers.subsets.refit import Refitter, Trial

_NODES_PER_SECOND = 300
_REGULARIZATION = 1e-8
_RANKING_LIMIT = 500  # Beyond this many nonzero coefficients, they are ranked by size alone.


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
    trial = refitter.fit(incumbents.candidates.columns(features), start)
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
        problem, none = self.candidates.problem, np.empty(0, np.intp)
        smallest = self.fit(none, None)
        order = self._ranked(np.arange(len(self.candidates)), smallest.theta, by_gradient=True)
        self.stack = [_Node(none, order, problem.floor, smallest.theta)]
        self.is_plain = (
            problem.region.is_everywhere and not problem.penalty(self.candidates.lam).covered.any()
        )

    @property
    def effort(self) -> float:
        return self.nodes / _NODES_PER_SECOND

    @property
    def has_start(self) -> bool:
        seeded = self.nodes > 1 and len(self.stack[-1].free) > 0
        return bool(seeded and self.incumbents.cutoffs[-1] < np.inf)

    def fit(self, features: Indices, start: Vector | None) -> Trial:
        self.nodes += 1
        return try_subset(self.incumbents, self.refitter, features, start)

    def step(self) -> bool:
        fixed, free, bound, start = self.stack.pop()
        candidates, extra = self.candidates, self._most_worth_adding(fixed, free, bound)
        if extra < 0:
            return bool(self.stack)
        free = free[candidates.fitting(fixed, free) & (extra > 0)]
        features = np.append(fixed, free)
        interpolates = self.is_plain and len(features) >= candidates.problem.n and extra < len(free)
        if not interpolates:
            trial = self.fit(features, start)
            bound = max(bound, trial.bound)
            if self._most_worth_adding(fixed, free, bound) < 0:
                return bool(self.stack)
            start, free = trial.theta, self._ranked(free, trial.theta)
        for j in range(min(extra + 1, len(free))):
            self.stack.append(_Node(np.append(fixed, free[:j]), free[j + 1 :], bound, start))
        # The root's leading subsets come first, since they are good incumbents.
        if self.nodes <= 2:
            sizes = range(min(extra, len(free) - 1), 0, -1)
            self.stack += [_Node(free[:size], free[:0], bound, None) for size in sizes]
        return bool(self.stack)

    def abandon(self) -> None:
        for node in self.stack:
            if self.candidates.allows(node.fixed):
                self.incumbents.record_bound(
                    len(node.fixed), node.bound + self.candidates.cost(node.fixed)
                )

    def _most_worth_adding(self, fixed: Indices, free: Indices, bound: float) -> int:
        """The most free features in a subset that may beat the incumbent, or else -1."""
        candidates = self.candidates
        cutoffs = self.incumbents.cutoffs[len(fixed) : len(fixed) + len(free) + 1]
        cost_table = np.sort(np.vstack([candidates.costs[free], candidates.cap_weights[:, free]]))
        least = np.cumsum(np.pad(cost_table, ((0, 0), (1, 0))), axis=1)[:, : len(cutoffs)]
        fits = (candidates.caps - candidates.cap_weights[:, fixed].sum(axis=1) >= least[1:].T).all(
            axis=1
        )
        hopeful = fits & (bound + candidates.cost(fixed) + least[0] < cutoffs)
        return int(np.flatnonzero(hopeful).max(initial=-1))

    def _ranked(self, features: Indices, theta: Vector, by_gradient: bool = False) -> Indices:
        """Rank the features by Wald's estimate of the cost of dropping each, or else by the
        gradient.
        """
        problem, candidates = self.candidates.problem, self.candidates
        used, importance, weight = np.flatnonzero(theta), theta**2, problem.loss.weight
        if problem.loss.is_known and by_gradient:
            importance = (problem.loss.gradient(problem.fitted(theta)) @ problem.design) ** 2
        elif len(features) > 1 and 0 < len(used) <= _RANKING_LIMIT:
            if problem.loss.is_differentiable:
                weight = problem.loss.derivatives(problem.fitted(theta))[1]
            hessian = problem.design.gram(weight, used)
            hessian.flat[:: len(used) + 1] += _REGULARIZATION * (hessian.max() or 1.0)
            importance[used] /= np.diag(np.linalg.inv(hessian))
        totals = np.bincount(
            candidates.feature + 1, importance[: problem.width], len(candidates) + 1
        )[1:]
        return features[np.argsort(-totals[features], kind="stable")]
