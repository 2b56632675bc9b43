"""The features that a search chooses from, and the best subsets that it has found."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector, ranges
from lossreg.errors import InfeasibleError
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.problem import EXACT_FIT, Problem

_CAP_ROUNDING = 1e-12  # This lets three weights of 0.1 fit a cap of 0.3.
_LEAST_GAIN = 0.1  # A subset must be better by this share of the tolerance to count as better.


@dataclass(frozen=True, eq=False)
class Candidates:
    """The features that may be in or out, numbered from 0. The others are always in, or never."""

    problem: Problem  # The convex part.
    lam: float
    always: Mask  # The columns that are always in.
    feature: Indices  # The candidate that each column belongs to, or -1.
    costs: Vector
    cap_weights: Table
    caps: Vector  # What is left of each cap after the features that are always in.
    base_cost: float

    @classmethod
    def of(cls, cardinality: CardinalityProblem, lam: float) -> "Candidates":
        region = cardinality.region
        costs = cardinality.costs(lam)
        is_forced = cardinality.used(region.projected_zero)
        is_free_of_charge = (costs == 0) & ~cardinality.cap_weights.any(axis=0)
        always = is_forced | is_free_of_charge
        caps = cardinality.caps * (1 + _CAP_ROUNDING) - cardinality.cap_weights @ always
        if np.any(caps < 0):
            raise InfeasibleError.of(cardinality.label)
        is_useful = cardinality.used((region.lower < region.upper) & ~cardinality.idle)
        fits = np.all(cardinality.cap_weights <= caps[:, None], axis=0)
        undecided = is_useful & fits & ~always
        number = np.where(undecided, np.cumsum(undecided) - 1, -1)
        return cls(
            problem=cardinality.convex(),
            lam=lam,
            always=always[cardinality.feature],
            feature=number[cardinality.feature],
            costs=costs[undecided],
            cap_weights=cardinality.cap_weights[:, undecided],
            caps=caps,
            base_cost=float(costs @ always),
        )

    def __len__(self) -> int:
        return len(self.costs)

    @cached_property
    def most(self) -> int:
        """The greatest number of features that the caps allow."""
        return self.room(np.empty(0, np.intp), np.arange(len(self)))

    @cached_property
    def widths(self) -> Indices:
        return np.bincount(self.feature[self.feature >= 0], minlength=len(self))

    @cached_property
    def firsts(self) -> Indices:
        """The first column of each feature. Its others follow."""
        numbers, firsts = np.unique(self.feature, return_index=True)
        return firsts[numbers >= 0]

    @property
    def always_in_theta(self) -> Indices:
        """The entries of ``theta`` that every subset has: the intercept, and then columns."""
        intercept = np.arange(self.problem.width, self.problem.size)
        return np.append(intercept, np.flatnonzero(self.always))

    @property
    def all_columns(self) -> Mask:
        """The columns that some subset may have."""
        return self.always | (self.feature >= 0)

    def members(self, features: Indices) -> Indices:
        """The columns of the features, in their order."""
        return ranges(self.firsts[features], self.widths[features])

    def columns(self, features: Indices) -> Mask:
        """The columns of the features, and those that are always in."""
        chosen = np.zeros(len(self) + 1, bool)
        chosen[features] = True
        return self.always | chosen[self.feature]

    def features_of(self, theta: Vector) -> Indices:
        features = np.unique(self.feature[theta[: len(self.feature)] != 0])
        return features[features >= 0]

    def allows(self, features: Indices) -> bool:
        return bool(np.all(self.caps_left(features) >= 0))

    def caps_left(self, features: Indices) -> Vector:
        return self.caps - self.cap_weights[:, features].sum(axis=1)

    def fitting(self, chosen: Indices, others: Indices) -> Mask:
        """Which of the other features may join the chosen ones within the caps."""
        return np.all(self.cap_weights[:, others] <= self.caps_left(chosen)[:, None], axis=0)

    def room(self, chosen: Indices, others: Indices) -> int:
        """The greatest number of the other features that may join the chosen ones."""
        lightest = np.cumsum(np.sort(self.cap_weights[:, others]), axis=1)
        return int(np.all(lightest <= self.caps_left(chosen)[:, None], axis=0).sum())

    def ranked(self, features: Indices, importance: Vector) -> Indices:
        """The features by the falling total importance of their columns."""
        columns = np.flatnonzero(self.feature >= 0)
        totals = np.bincount(self.feature[columns], importance[columns], len(self))
        return features[np.argsort(-totals[features], kind="stable")]

    def cost(self, features: Indices) -> float:
        return self.base_cost + float(self.costs[features].sum())


class Incumbent(NamedTuple):
    """A subset, and its objective with the L0 costs."""

    value: float
    features: Indices
    theta: Vector | None = None


class Incumbents:
    """The best subset of at most each size, or else the best of all, under every size."""

    def __init__(self, candidates: Candidates, by_size: bool, tol: float) -> None:
        self.candidates = candidates
        self.by_size = by_size
        self.tol = tol
        self.best = [Incumbent(math.inf, np.empty(0, np.intp))] * (candidates.most + 1)
        self.cutoffs = np.full(candidates.most + 1, np.inf)
        # Lower bounds on the subsets that were not ruled out.
        self.unexplored = np.full(candidates.most + 1, np.inf)
        self.floor = -math.inf  # A second search's lower bound on all that it has not ruled out.

    def offer(self, incumbent: Incumbent) -> None:
        count = len(incumbent.features)
        if not (
            self.candidates.allows(incumbent.features) and incumbent.value < self.cutoffs[count]
        ):
            return
        problem = self.candidates.problem
        magnitude = problem.magnitude(incumbent.value, incumbent.theta)
        slack = _LEAST_GAIN * (self.tol * magnitude + self._rounding(incumbent))
        for size in range(count if self.by_size else 0, len(self.best)):
            if incumbent.value < self.cutoffs[size]:
                self.best[size] = incumbent
                self.cutoffs[size] = incumbent.value - slack

    def _rounding(self, incumbent: Incumbent) -> float:
        """The compiled search keeps no point, but its loss has the same curvature everywhere."""
        problem = self.candidates.problem
        if incumbent.theta is not None:
            return problem.rounding(incumbent.theta)
        assert problem.loss.least_squares is not None
        return EXACT_FIT * float(problem.loss.least_squares.weight.sum()) / 2

    def record_bound(self, size: int, bound: float) -> None:
        """Note subsets of this size or more, of which only a lower bound is known."""
        size = min(size, len(self.unexplored) - 1)
        self.unexplored[size] = min(self.unexplored[size], bound)

    def record_floor(self, bound: float) -> None:
        self.floor = max(self.floor, bound)

    def bounds(self) -> Vector:
        unexplored = np.maximum(self.unexplored, self.floor)
        bounds = np.minimum.accumulate(np.minimum(self.cutoffs, unexplored))
        return bounds if self.by_size else np.full(len(bounds), bounds[-1])

    @property
    def has_feasible(self) -> bool:
        return bool(self.cutoffs[-1] < np.inf)

    @property
    def most(self) -> int:
        """The greatest number of features whose L0 costs alone do not rule them out."""
        candidates = self.candidates
        least = candidates.problem.floor + candidates.base_cost
        values = least + np.cumsum(np.sort(candidates.costs))
        return min(candidates.most, int(np.count_nonzero(values < self.cutoffs.max())))
