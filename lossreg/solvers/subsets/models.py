"""A fitted subset that can say what adding or dropping an item would do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lossreg.arrays import Indices, Mask, Vector, dense
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.subsets.factor import DEPENDENT, Factor, Squares
from lossreg.solvers.subsets.menu import Menu
from lossreg.solvers.subsets.refit import Refitter, Trial


@dataclass(frozen=True, eq=False)
class Model(ABC):
    menu: Menu
    chosen: Mask  # Of the menu's items.

    @property
    def items(self) -> Indices:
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
    def toggled(self, items: Indices) -> Self:
        """With these items added if they are all out, or dropped if they are all in."""

    @abstractmethod
    def neighbours(self, items: Indices) -> Vector:
        """The value with each of the items toggled. They are all out, or all in."""

    def require_minimizer(self) -> None:
        """Least squares always has one."""
        return

    def _flipped(self, items: Indices) -> Mask:
        chosen = self.chosen.copy()
        chosen[items] ^= True
        return chosen


@dataclass(frozen=True, eq=False)
class LeastSquaresModel(Model):
    factor: Factor

    @classmethod
    def smallest(cls, menu: Menu, squares: Squares) -> "LeastSquaresModel":
        always = np.append(
            np.arange(len(menu.item), len(squares.lengths)), np.flatnonzero(menu.always)
        )
        return cls(menu, np.zeros(len(menu), bool), Factor(squares).plus(always))

    @property
    def value(self) -> float:
        return self.factor.value

    @property
    def theta(self) -> Vector:
        return self.factor.theta()

    @property
    def rank(self) -> int:
        return len(self.factor.pivots)

    def toggled(self, items: Indices) -> Self:
        change = self.factor.minus if self.chosen[items].any() else self.factor.plus
        return replace(self, chosen=self._flipped(items), factor=change(self.menu.members(items)))

    def neighbours(self, items: Indices) -> Vector:
        menu = self.menu
        if self.chosen[items].any():
            return self.factor.removals([menu.members(items[k : k + 1]) for k in range(len(items))])
        values = self.factor.additions()[menu.firsts[items]]
        for k in np.flatnonzero(np.isnan(values) | (menu.widths[items] > 1)).tolist():
            values[k] = self.factor.plus(menu.members(items[k : k + 1])).value
        return values


@dataclass(frozen=True, eq=False)
class RefittedModel(Model):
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
        return rank_of(self.menu.problem, self.menu.columns(self.items))

    def require_minimizer(self) -> None:
        self.refitter.require_minimizer(self.menu.columns(self.items), self.theta)

    def neighbours(self, items: Indices) -> Vector:
        values = np.empty(len(items))
        for k in range(len(items)):
            self.clock.require_time()
            values[k] = self.toggled(items[k : k + 1]).value
        return values

    def toggled(self, items: Indices) -> Self:
        chosen = self._flipped(items)
        trial = self.refitter.fit(self.menu.columns(np.flatnonzero(chosen)), self.theta)
        return replace(self, chosen=chosen, trial=trial)


def smallest_model(menu: Menu, refitter: Refitter, reduce: bool, clock: Clock) -> Model:
    """``reduce`` says that there will be enough steps to pay for a factorization of a tall X."""
    problem = menu.problem
    if not problem.loss.least_squares:
        return RefittedModel(
            menu, np.zeros(len(menu), bool), refitter, refitter.fit(menu.always), clock
        )
    squares, tall = Squares.of(problem), problem.n > problem.size
    return LeastSquaresModel.smallest(menu, squares.reduced() if reduce and tall else squares)


def rank_of(problem: Problem, used: Mask) -> int:
    """Of some columns, and the intercept's."""
    columns = dense(problem.design.columns(problem.layout.padded(used, True)))
    return int(np.linalg.matrix_rank(columns, rtol=DEPENDENT / 10)) if columns.size else 0
