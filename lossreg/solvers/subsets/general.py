"""Branch and bound for any loss, penalty and constraints. It needs no bound on the coefficients.

A node stands for all subsets between its fixed items and all of its items. The convex problem on
all of them is a lower bound. Child ``j`` drops free item ``j``, and fixes the more important ones.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.solvers.subsets.menu import Board, Entry
from lossreg.solvers.subsets.refit import Refitter, Trial

_NODES_PER_SECOND = 300
_REGULARIZATION = 1e-8
_RANKING_LIMIT = 500  # Beyond this many nonzero coefficients, they are ranked by size alone.


class _Node(NamedTuple):
    fixed: Indices
    free: Indices
    bound: float
    start: Vector | None


def try_subset(board: Board, refitter: Refitter, items: Indices, start: Vector | None) -> Trial:
    """Solve on these items, and offer the answer to the board."""
    menu, trial = board.menu, refitter.fit(board.menu.columns(items), start)
    used = menu.items_of(trial.theta)
    board.offer(Entry(trial.value + menu.price(used), used, trial.theta))
    if menu.allows(items):
        board.leave(len(items), trial.bound + menu.price(items))
    return trial


class GeneralSearch:
    def __init__(self, board: Board, refitter: Refitter) -> None:
        self.board, self.menu, self.refitter, self.nodes = board, board.menu, refitter, 0
        problem, none = self.menu.problem, np.empty(0, np.intp)
        smallest = self.fit(none, None)
        order = self._ranked(np.arange(len(self.menu)), smallest.theta, by_pull=True)
        self.stack = [_Node(none, order, problem.floor, smallest.theta)]
        self.is_plain = (
            problem.region.is_everywhere and not problem.penalty(self.menu.lam).covered.any()
        )

    @property
    def effort(self) -> float:
        return self.nodes / _NODES_PER_SECOND

    @property
    def has_start(self) -> bool:
        seeded = self.nodes > 1 and len(self.stack[-1].free) > 0
        return bool(seeded and self.board.to_beat[-1] < np.inf)

    def fit(self, items: Indices, start: Vector | None) -> Trial:
        self.nodes += 1
        return try_subset(self.board, self.refitter, items, start)

    def step(self) -> bool:
        fixed, free, bound, start = self.stack.pop()
        menu, extra = self.menu, self._most_worth_adding(fixed, free, bound)
        if extra < 0:
            return bool(self.stack)
        free = free[menu.fitting(fixed, free) & (extra > 0)]
        items = np.append(fixed, free)
        interpolates = self.is_plain and len(items) >= menu.problem.n and extra < len(free)
        if not interpolates:
            trial = self.fit(items, start)
            bound = max(bound, trial.bound)
            if self._most_worth_adding(fixed, free, bound) < 0:
                return bool(self.stack)
            start, free = trial.theta, self._ranked(free, trial.theta)
        for j in range(min(extra + 1, len(free))):
            self.stack.append(_Node(np.append(fixed, free[:j]), free[j + 1 :], bound, start))
        if self.nodes <= 2:  # The root's leading subsets come first: they are good ones to beat.
            sizes = range(min(extra, len(free) - 1), 0, -1)
            self.stack += [_Node(free[:size], free[:0], bound, None) for size in sizes]
        return bool(self.stack)

    def abandon(self) -> None:
        for node in self.stack:
            if self.menu.allows(node.fixed):
                self.board.leave(len(node.fixed), node.bound + self.menu.price(node.fixed))

    def _most_worth_adding(self, fixed: Indices, free: Indices, bound: float) -> int:
        """The most free items in a subset that may beat the best, or -1 if there is none."""
        menu = self.menu
        to_beat = self.board.to_beat[len(fixed) : len(fixed) + len(free) + 1]
        costs = np.sort(np.vstack([menu.prices[free], menu.loads[:, free]]))
        least = np.cumsum(np.pad(costs, ((0, 0), (1, 0))), axis=1)[:, : len(to_beat)]
        fits = (menu.caps - menu.loads[:, fixed].sum(axis=1) >= least[1:].T).all(axis=1)
        hopeful = fits & (bound + menu.price(fixed) + least[0] < to_beat)
        return int(np.flatnonzero(hopeful).max(initial=-1))

    def _ranked(self, items: Indices, theta: Vector, by_pull: bool = False) -> Indices:
        """By Wald's estimate of what dropping each would cost, or else by the loss's gradient."""
        problem, menu = self.menu.problem, self.menu
        used, merit, weight = np.flatnonzero(theta), theta**2, problem.loss.weight
        if problem.loss.is_known and by_pull:
            merit = (problem.loss.gradient(problem.fitted(theta)) @ problem.design) ** 2
        elif len(items) > 1 and 0 < len(used) <= _RANKING_LIMIT:
            if problem.loss.is_differentiable:
                weight = problem.loss.derivatives(problem.fitted(theta))[1]
            hessian = problem.design.gram(weight, used)
            hessian.flat[:: len(used) + 1] += _REGULARIZATION * (hessian.max() or 1.0)
            merit[used] /= np.diag(np.linalg.inv(hessian))
        totals = np.bincount(menu.item + 1, merit[: problem.width], len(menu) + 1)[1:]
        return items[np.argsort(-totals[items], kind="stable")]
