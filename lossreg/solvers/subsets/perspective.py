"""Branch and bound on the perspective relaxation, for features with an L2 term or with bounds.

Let z in [0, 1] say how far a feature is in. Its ``l2 * theta**2`` becomes ``l2 * theta**2 / z``,
and its bounds shrink to z times themselves. At a price c on z, the least of these over z is an L1
term up to ``|theta| = sqrt(c / l2)``, and the L2 term beyond. So a few elastic nets solve it.

The bound trusts none of that. Their multipliers give a linear function ``constant - v @ theta``
that is below the rest of the objective. Against it, each feature that is in gains at most the
conjugate of its own terms at v, and the best choice of features takes the largest gains.
"""

import heapq
from dataclasses import dataclass, field, replace

import numpy as np

from lossreg.arrays import Indices, Vector, clip
from lossreg.errors import InfeasibleError
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.restriction import restrict
from lossreg.model.separable import Separable
from lossreg.results.certificate import dual_point
from lossreg.results.multipliers import Multipliers, neg_gradient_of, read_multipliers, with_budgets
from lossreg.solvers.subsets.candidates import Candidates, Incumbent, Incumbents
from lossreg.solvers.subsets.refit import FITS_PER_SECOND, Refitter

_ROOT_ROUNDS = 25
_NODE_ROUNDS = 3
_RELAXATION_TOL = 1e-7
_COUNT_TOL = 0.02  # The relative error in the sum of z at which the price of a cap is right.
_LONGEST_STEP = 4.0  # The greatest factor by which that price changes in a round.


@dataclass(order=True)
class _Node:
    """All subsets that have the fixed features, and any of the free ones."""

    bound: float
    fixed: Indices = field(compare=False)
    free: Indices = field(compare=False)
    theta: Vector = field(compare=False)  # The last relaxed solution, of this node or its parent.
    price: float = field(compare=False)  # Of one place under the caps.


def has_perspective(candidates: Candidates) -> bool:
    """Whether some feature has an L2 term or bounds, and all terms suit the bound."""
    problem = candidates.problem
    region = problem.region
    penalty = problem.penalty(candidates.lam)
    has_norms = any(each.norms for each in [penalty, *(b.penalty for b in region.budgets)])
    if has_norms or not problem.is_known or np.any(candidates.widths > 1):
        return False
    is_limited = (penalty.separable.l2 > 0) | np.isfinite(region.upper - region.lower)
    return bool(is_limited[candidates.firsts].any())


class PerspectiveSearch:
    """It always works on the node with the lowest bound, which bounds the whole search."""

    def __init__(self, incumbents: Incumbents, refitter: Refitter) -> None:
        self.incumbents = incumbents
        self.candidates = incumbents.candidates
        self.refitter = refitter
        self.fits = 0
        self.fitted: dict[bytes, float] = {}  # The bound of each subset that has been fitted.
        self.lowest_leaf = np.inf
        problem = self.candidates.problem
        self.penalty = problem.penalty(self.candidates.lam)
        self.reach = np.maximum(-problem.region.lower, problem.region.upper)
        start = incumbents.best[-1].theta
        start = problem.region.projected_zero if start is None else start
        every = np.arange(len(self.candidates))
        price = max(problem.convex_value(start, self.candidates.lam), 1.0) / problem.n
        self.heap = [_Node(problem.floor, every[:0], every, start, price)]

    @property
    def effort(self) -> float:
        return self.fits / FITS_PER_SECOND

    @property
    def is_finished(self) -> bool:
        return not self.heap or self.heap[0].bound >= self.incumbents.cutoffs[-1]

    def step(self) -> None:
        """Bound one node, and split it unless that rules it out."""
        node = heapq.heappop(self.heap)
        room = self.candidates.room(node.fixed, node.free)
        if room > 0:
            self._relax(node, room, _NODE_ROUNDS if self.fits else _ROOT_ROUNDS)
        if node.bound < self.incumbents.cutoffs[-1]:
            self._branch(node)
        lowest_node = self.heap[0].bound if self.heap else np.inf
        self.incumbents.record_floor(min(lowest_node, self.lowest_leaf))

    def _branch(self, node: _Node) -> None:
        candidates = self.candidates
        free = node.free[candidates.fitting(node.fixed, node.free)]
        if not len(free):
            self.lowest_leaf = min(self.lowest_leaf, self._fit(node.fixed, node.theta))
            return
        free = candidates.ranked(free, node.theta**2)
        used = free[np.isin(free, candidates.features_of(node.theta))]
        rounded = np.append(node.fixed, used[: candidates.room(node.fixed, free)])
        if candidates.allows(rounded):
            self._fit(rounded, node.theta)
        is_partly_in = self._shares(node, used) < 1
        feature = np.append(used[is_partly_in], free)[0]
        rest = free[free != feature]
        heapq.heappush(self.heap, replace(node, free=rest))
        heapq.heappush(self.heap, replace(node, fixed=np.append(node.fixed, feature), free=rest))

    def _fit(self, features: Indices, start: Vector) -> float:
        """Offer a subset to the incumbents. Returns the lower bound on it."""
        candidates = self.candidates
        key = np.sort(features).tobytes()
        if key not in self.fitted:
            self.fits += 1
            trial = self.refitter.fit(candidates.columns(features), start)
            used = candidates.features_of(trial.theta)
            self.incumbents.offer(Incumbent(trial.value + candidates.cost(used), used, trial.theta))
            self.fitted[key] = trial.bound + candidates.cost(features)
        return self.fitted[key]

    def _relax(self, node: _Node, room: int, rounds: int) -> None:
        """Raise the node's bound, and move the price until the z sum to the room that is left."""
        too_low, too_high = 0.0, np.inf
        for _ in range(rounds):
            if room >= len(node.free):
                node.price = 0.0
            was_in = self._shares(node, node.free) == 1
            free = node.free
            try:
                self._solve_elastic_net(node, room)
            except InfeasibleError:
                node.bound = np.inf
            if node.bound >= self.incumbents.cutoffs[-1] or self.refitter.clock.expired:
                return
            shares = self._shares(node, free)
            if np.any((shares == 1) != was_in):
                continue
            fullness = shares.sum() / room
            if abs(fullness - 1) <= _COUNT_TOL or node.price == 0:
                return
            if fullness > 1:
                too_low = node.price
            else:
                too_high = node.price
            node.price *= np.clip(fullness, 1 / _LONGEST_STEP, _LONGEST_STEP)
            if not too_low < node.price < too_high:
                node.price = np.sqrt(too_low * too_high)

    def _full_sizes(self, node: _Node, features: Indices) -> Vector:
        """The size of a coefficient from which its z is 1. It is infinite if z has no effect."""
        columns = self.candidates.firsts[features]
        prices = self.candidates.costs[features] + node.price
        l2 = self.penalty.separable.l2[columns]
        ratios = np.divide(prices, l2, out=np.full(len(l2), np.inf), where=l2 > 0)
        return np.minimum(np.sqrt(ratios), self.reach[columns])

    def _shares(self, node: _Node, features: Indices) -> Vector:
        """The best z for the node's point."""
        sizes = np.abs(node.theta[self.candidates.firsts[features]])
        full = self._full_sizes(node, features)
        return np.divide(sizes, full, out=np.ones(len(full)), where=sizes < full)

    def _elastic_net(self, node: _Node) -> Separable:
        """The relaxed penalty, with each free feature held on the piece that it is on now."""
        l1 = self.penalty.separable.l1.copy()
        l2 = self.penalty.separable.l2.copy()
        full = self._full_sizes(node, node.free)
        columns = self.candidates.firsts[node.free]
        is_at_bound = full == self.reach[columns]  # The L1 piece then reaches the bound.
        is_linear = np.isfinite(full) & (is_at_bound | (np.abs(node.theta[columns]) < full))
        prices = self.candidates.costs[node.free] + node.price
        columns, full = columns[is_linear], full[is_linear]
        l1[columns] += prices[is_linear] / full + l2[columns] * full
        l2[columns] = 0.0
        return Separable(l1, l2)

    def _solve_elastic_net(self, node: _Node, room: int) -> None:
        self.fits += 1
        candidates = self.candidates
        whole = candidates.problem
        penalty = replace(self.penalty, separable=self._elastic_net(node))
        relaxed = replace(whole, fixed=penalty, varying=Regularizer.zero(whole.size))
        part = restrict(relaxed, candidates.columns(np.append(node.fixed, node.free)))
        start = node.theta[part.places]
        found = self.refitter.auto.refit(
            part.problem, 0.0, start, _RELAXATION_TOL, self.refitter.clock
        )
        node.theta = part.lift(found.theta)
        guess = found.multipliers or read_multipliers(
            part.problem, 0.0, found.theta, found.budget_duals
        )
        bound, multipliers = dual_point(part.problem, 0.0, found.theta, guess)
        if bound > part.problem.floor:  # Otherwise the bound does not come from the multipliers.
            own = self.penalty.separable.take(part.places)
            relaxed_gains, own_gains = map(part.lift, _gains(part.problem, multipliers, own))
            columns = candidates.firsts[node.free]
            constant = bound + relaxed_gains[columns].sum() + candidates.cost(node.fixed)
            self._choose(node, room, constant, own_gains[columns] - candidates.costs[node.free])

    def _choose(self, node: _Node, room: int, constant: float, gains: Vector) -> None:
        """Bound the node by the best gains, and drop the features that no better subset has."""
        best = np.sort(np.maximum(gains, 0.0))[::-1][:room]
        bound = constant - best.sum()
        node.bound = max(node.bound, bound)
        displaced = best[-1] if len(best) == room else 0.0
        bounds_if_in = bound + np.maximum(displaced - gains, 0.0)
        node.free = node.free[bounds_if_in < self.incumbents.cutoffs[-1]]


def _gains(problem: Problem, multipliers: Multipliers, own: Separable) -> tuple[Vector, Vector]:
    """Each entry's conjugate at v: of its terms in the relaxation, and of its ``own`` terms."""
    duals = multipliers.budget_duals
    penalty = with_budgets(problem, 0.0, duals)[0]
    v = neg_gradient_of(problem, penalty, multipliers.rows)
    own_penalty = with_budgets(replace(problem, fixed=Regularizer(own)), 0.0, duals)[0]
    gains = []
    for terms in (penalty.separable, own_penalty.separable):
        boxed = terms.within(problem.region.lower, problem.region.upper)
        inside = clip(v, *boxed.dual_bounds)  # The multipliers are feasible up to rounding.
        excess = inside - clip(inside, -terms.l1, terms.l1)
        with np.errstate(divide="ignore", invalid="ignore"):
            best = np.where(excess == 0, 0.0, excess / (2 * terms.l2))
        best = clip(best, boxed.lower, boxed.upper)
        gains.append((excess - terms.l2 * best) * best)
    return gains[0], gains[1]
