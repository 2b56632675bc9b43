"""A fitted subset that can say what adding or dropping a feature would do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lossreg.arrays import Indices, Mask, Vector, dense
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.subsets.candidates import Candidates
from lossreg.solvers.subsets.factor import Factor, Squares, numerical_rank
from lossreg.solvers.subsets.refit import Refitter, Trial


@dataclass(frozen=True, eq=False)
class SubsetFit(ABC):
    candidates: Candidates
    chosen: Mask  # Which of the candidates are in.

    @property
    def features(self) -> Indices:
        return np.flatnonzero(self.chosen)

    @property
    @abstractmethod
    def value(self) -> float: ...

    @property
    @abstractmethod
    def theta(self) -> Vector: ...

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of independent columns, the intercept's included."""

    @abstractmethod
    def toggled(self, features: Indices) -> Self:
        """The fit with these features added if they are all out, or dropped if they are all in."""

    @abstractmethod
    def neighbours(self, features: Indices) -> Vector:
        """The value with each of the features toggled. They are all out, or all in."""

    def require_minimizer(self) -> None:
        """Raise if the subset's loss has no minimizer. Least squares always has one."""
        return

    def _flipped(self, features: Indices) -> Mask:
        chosen = self.chosen.copy()
        chosen[features] ^= True
        return chosen


@dataclass(frozen=True, eq=False)
class LeastSquaresFit(SubsetFit):
    factor: Factor

    @classmethod
    def smallest(cls, candidates: Candidates, squares: Squares) -> "LeastSquaresFit":
        factor = Factor(squares).plus(candidates.always_in_theta)
        return cls(candidates, np.zeros(len(candidates), bool), factor)

    @property
    def value(self) -> float:
        return self.factor.value

    @property
    def theta(self) -> Vector:
        return self.factor.theta()

    @property
    def rank(self) -> int:
        return len(self.factor.pivots)

    def toggled(self, features: Indices) -> Self:
        change = self.factor.minus if self.chosen[features].any() else self.factor.plus
        factor = change(self.candidates.members(features))
        return replace(self, chosen=self._flipped(features), factor=factor)

    def neighbours(self, features: Indices) -> Vector:
        candidates = self.candidates
        if self.chosen[features].any():
            return self.factor.removals([candidates.members(each) for each in features[:, None]])
        values = self.factor.additions()[candidates.firsts[features]]
        for k in np.flatnonzero(np.isnan(values) | (candidates.widths[features] > 1)).tolist():
            values[k] = self.factor.plus(candidates.members(features[k : k + 1])).value
        return values


@dataclass(frozen=True, eq=False)
class Refit(SubsetFit):
    refitter: Refitter
    trial: Trial
    clock: Clock

    @property
    def value(self) -> float:
        return self.trial.value

    @property
    def theta(self) -> Vector:
        return self.trial.theta

    @cached_property
    def rank(self) -> int:
        return rank_of(self.candidates.problem, self.candidates.columns(self.features))

    def require_minimizer(self) -> None:
        self.refitter.require_minimizer(self.candidates.columns(self.features), self.theta)

    def neighbours(self, features: Indices) -> Vector:
        values = np.empty(len(features))
        for k in range(len(features)):
            self.clock.require_time()
            values[k] = self.toggled(features[k : k + 1]).value
        return values

    def toggled(self, features: Indices) -> Self:
        chosen = self._flipped(features)
        trial = self.refitter.fit(self.candidates.columns(np.flatnonzero(chosen)), self.theta)
        return replace(self, chosen=chosen, trial=trial)


def smallest_fit(
    candidates: Candidates, refitter: Refitter, reduce: bool, clock: Clock
) -> SubsetFit:
    """The fit with no candidate. If ``reduce``, a tall X is first reduced to a triangle."""
    problem = candidates.problem
    if not problem.loss.least_squares:
        none = np.zeros(len(candidates), bool)
        return Refit(candidates, none, refitter, refitter.fit(candidates.always), clock)
    squares = Squares.of(problem)
    if reduce and problem.n > problem.size:
        squares = squares.reduced()
    return LeastSquaresFit.smallest(candidates, squares)


def rank_of(problem: Problem, used: Mask) -> int:
    """The rank of some columns together with the intercept's."""
    columns = dense(problem.design.columns(problem.layout.padded(used, True)))
    return numerical_rank(columns)
