"""What a search chooses from, and the best that it has found."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector, ranges
from lossreg.errors import InfeasibleError
from lossreg.model.counted import CountedProblem
from lossreg.model.problem import Problem

_CAP_ROUNDING = 1e-12  # So that three loads of 0.1 fit a cap of 0.3.
_TIE = 0.1  # A subset must be better by this share of the tolerance to count as better.
_EXACT_FIT = 1e-25  # The same, per row, where the objective is zero.


@dataclass(frozen=True, eq=False)
class Menu:
    """The items that are in doubt, numbered from 0. Others are always in, or never."""

    problem: Problem  # The convex part.
    lam: float
    always: Mask  # Of columns.
    item: Indices  # Of each column, or -1.
    prices: Vector
    loads: Table
    caps: Vector  # What the items that are always in have left.
    base_price: float

    @classmethod
    def of(cls, counted: CountedProblem, lam: float) -> "Menu":
        region, p, prices = counted.region, counted.width, counted.prices(lam)
        idle = (counted.design.rms == 0) & ~region.rows.matrix.any(axis=0) & counted.is_known
        useful = counted.used((region.lower < region.upper) & ~idle)
        always = counted.used(region.rest) | ((prices == 0) & ~counted.loads.any(axis=0))
        caps = counted.caps * (1 + _CAP_ROUNDING) - counted.loads @ always
        if np.any(caps < 0):
            raise InfeasibleError.of(counted.label)
        doubtful = useful & ~always & (counted.loads <= caps[:, None]).all(axis=0)
        number = np.where(doubtful, np.cumsum(doubtful) - 1, -1)
        costs = prices[doubtful], counted.loads[:, doubtful], caps, float(prices @ always)
        return cls(counted.plain(), lam, always[counted.item[:p]], number[counted.item], *costs)

    def __len__(self) -> int:
        return len(self.prices)

    @cached_property
    def most(self) -> int:
        """The greatest number of items that the caps allow."""
        fitting = np.cumsum(np.sort(self.loads), axis=1) <= self.caps[:, None]
        return int(fitting.all(axis=0).sum())

    @cached_property
    def widths(self) -> Indices:
        return np.bincount(self.item[self.item >= 0], minlength=len(self))

    @cached_property
    def firsts(self) -> Indices:
        """The first column of each item. Its others follow."""
        numbers, firsts = np.unique(self.item, return_index=True)
        return firsts[numbers >= 0]

    def members(self, items: Indices) -> Indices:
        """The columns of the items, in their order."""
        return ranges(self.firsts[items], self.widths[items])

    def columns(self, items: Indices) -> Mask:
        """Those of the items, and those that are always in."""
        chosen = np.zeros(len(self) + 1, bool)
        chosen[items] = True
        return self.always | chosen[self.item]

    def items_of(self, theta: Vector) -> Indices:
        items = np.unique(self.item[theta[: len(self.item)] != 0])
        return items[items >= 0]

    def allows(self, items: Indices) -> bool:
        return bool(np.all(self.loads[:, items].sum(axis=1) <= self.caps))

    def fitting(self, chosen: Indices, others: Indices) -> Mask:
        """Which of the others may join the chosen items."""
        left = self.caps - self.loads[:, chosen].sum(axis=1)
        return np.all(self.loads[:, others] <= left[:, None], axis=0)

    def price(self, items: Indices) -> float:
        return self.base_price + float(self.prices[items].sum())


class Entry(NamedTuple):
    """A subset, and its objective with the prices."""

    value: float
    items: Indices
    theta: Vector | None = None


class Board:
    """The best subset of at most each size, or else the best of all, under every size."""

    def __init__(self, menu: Menu, by_size: bool, tol: float) -> None:
        self.menu, self.by_size, self.tol = menu, by_size, tol
        self.entries = [Entry(math.inf, np.empty(0, np.intp))] * (menu.most + 1)
        self.to_beat = np.full(menu.most + 1, np.inf)
        self.unsettled = np.full(
            menu.most + 1, np.inf
        )  # Bounds on subsets that were not ruled out.

    def offer(self, entry: Entry) -> None:
        if not (self.menu.allows(entry.items) and entry.value < self.to_beat[len(entry.items)]):
            return
        problem = self.menu.problem
        unchangeable = 0.0 if entry.theta is None else problem.unchangeable(entry.theta)
        slack = _TIE * self.tol * abs(entry.value - unchangeable) + _EXACT_FIT * problem.n
        for size in range(len(entry.items) * self.by_size, len(self.entries)):
            if entry.value < self.to_beat[size]:
                self.entries[size], self.to_beat[size] = entry, entry.value - slack

    def leave(self, size: int, bound: float) -> None:
        """Note subsets of this size or more, of which only a lower bound is known."""
        size = min(size, len(self.unsettled) - 1)
        self.unsettled[size] = min(self.unsettled[size], bound)

    def bounds(self) -> Vector:
        bounds = np.minimum.accumulate(np.minimum(self.to_beat, self.unsettled))
        return bounds if self.by_size else np.full(len(bounds), bounds[-1])

    @property
    def most(self) -> int:
        """The greatest number of items whose prices alone do not rule them out."""
        prices = (
            self.menu.problem.floor + self.menu.base_price + np.cumsum(np.sort(self.menu.prices))
        )
        return min(self.menu.most, int(np.count_nonzero(prices < self.to_beat.max())))
