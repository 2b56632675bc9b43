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
_TIE = 0.1  # A subset must be better by this share of the tolerance to count as better.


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
        region, p, costs = cardinality.region, cardinality.width, cardinality.costs(lam)
        useful = cardinality.used((region.lower < region.upper) & ~cardinality.idle)
        always = cardinality.used(region.projected_zero) | (
            (costs == 0) & ~cardinality.cap_weights.any(axis=0)
        )
        caps = cardinality.caps * (1 + _CAP_ROUNDING) - cardinality.cap_weights @ always
        if np.any(caps < 0):
            raise InfeasibleError.of(cardinality.label)
        undecided = useful & ~always & (cardinality.cap_weights <= caps[:, None]).all(axis=0)
        number = np.where(undecided, np.cumsum(undecided) - 1, -1)
        parts = costs[undecided], cardinality.cap_weights[:, undecided], caps, float(costs @ always)
        return cls(
            cardinality.convex(),
            lam,
            always[cardinality.feature[:p]],
            number[cardinality.feature],
            *parts,
        )

    def __len__(self) -> int:
        return len(self.costs)

    @cached_property
    def most(self) -> int:
        """The greatest number of features that the caps allow."""
        fitting = np.cumsum(np.sort(self.cap_weights), axis=1) <= self.caps[:, None]
        return int(fitting.all(axis=0).sum())

    @cached_property
    def widths(self) -> Indices:
        return np.bincount(self.feature[self.feature >= 0], minlength=len(self))

    @cached_property
    def firsts(self) -> Indices:
        """The first column of each feature. Its others follow."""
        numbers, firsts = np.unique(self.feature, return_index=True)
        return firsts[numbers >= 0]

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
        return bool(np.all(self.cap_weights[:, features].sum(axis=1) <= self.caps))

    def fitting(self, chosen: Indices, others: Indices) -> Mask:
        """Which of the other features may join the chosen ones within the caps."""
        left = self.caps - self.cap_weights[:, chosen].sum(axis=1)
        return np.all(self.cap_weights[:, others] <= left[:, None], axis=0)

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
        self.candidates, self.by_size, self.tol = candidates, by_size, tol
        self.best = [Incumbent(math.inf, np.empty(0, np.intp))] * (candidates.most + 1)
        self.cutoffs = np.full(candidates.most + 1, np.inf)
        # Lower bounds on the subsets that were not ruled out.
        self.unexplored = np.full(candidates.most + 1, np.inf)

    def offer(self, incumbent: Incumbent) -> None:
        if not (
            self.candidates.allows(incumbent.features)
            and incumbent.value < self.cutoffs[len(incumbent.features)]
        ):
            return
        problem = self.candidates.problem
        magnitude = problem.magnitude(incumbent.value, incumbent.theta)
        slack = _TIE * (self.tol * magnitude + EXACT_FIT * problem.n)
        for size in range(len(incumbent.features) * self.by_size, len(self.best)):
            if incumbent.value < self.cutoffs[size]:
                self.best[size], self.cutoffs[size] = incumbent, incumbent.value - slack

    def record_bound(self, size: int, bound: float) -> None:
        """Note subsets of this size or more, of which only a lower bound is known."""
        size = min(size, len(self.unexplored) - 1)
        self.unexplored[size] = min(self.unexplored[size], bound)

    def bounds(self) -> Vector:
        bounds = np.minimum.accumulate(np.minimum(self.cutoffs, self.unexplored))
        return bounds if self.by_size else np.full(len(bounds), bounds[-1])

    @property
    def most(self) -> int:
        """The greatest number of features whose L0 costs alone do not rule them out."""
        costs = (
            self.candidates.problem.floor
            + self.candidates.base_cost
            + np.cumsum(np.sort(self.candidates.costs))
        )
        return min(self.candidates.most, int(np.count_nonzero(costs < self.cutoffs.max())))
