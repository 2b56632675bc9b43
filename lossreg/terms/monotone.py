"""The constraint that the fitted values rise, or fall, with one column of X."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import final

import numpy as np

from lossreg.arrays import Table, dense
from lossreg.data.columns import Columns
from lossreg.data.expansion import BandEdges
from lossreg.model.arguments import BoundsArgument, Chain, LinearArgument
from lossreg.model.problem import Problem
from lossreg.terms.algebra import Constraint
from lossreg.terms.expansions import read_column

_MOST_CELLS = 1000  # Of the levels of the columns that it interacts with.


@final
@dataclass(frozen=True, eq=False, repr=False)
class Monotone(Constraint):
    """The effect of a number, an ordered categorical, a ``Bands`` or a ``Spline`` never falls.

    With ``increasing=False`` it never rises. If the column interacts with categoricals or bands,
    that holds at each of their levels. A missing value's own effect is free.

    >>> from lossreg import Bands, Squared
    >>> isotonic = Squared().expand(Bands(0, [1, 2])).subject_to(Monotone(0))
    >>> isotonic.fit([[1], [2], [3]], [1, 5, 3]).predict([[1], [2], [3]]).round(6)
    array([1., 4., 4.])
    """

    column: Hashable
    increasing: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.increasing, bool | np.bool_):
            raise TypeError(
                f"Monotone's increasing must be True or False, not {self.increasing!r}."
            )
        self._set(column=read_column(self.column, "Monotone"), increasing=bool(self.increasing))

    def apply(self, problem: Problem) -> Problem:
        if problem.user_loss.link == "softmax":
            raise ValueError(
                f"{self!r} would constrain nothing under Multinomial(), whose probabilities ignore "
                "an effect that all classes share. Use a loss with one output."
            )
        columns = problem.data.columns
        places = columns.base.in_order(self.column, repr(self))
        coefficients = self._in_each_cell(columns.base, places)
        if len(coefficients) == 1 and len(places) == 1:
            return self._bounded(problem, places[0])
        steps = np.diff(coefficients, axis=1, prepend=0.0).reshape(-1, len(columns.base))
        sign = 1.0 if self.increasing else -1.0
        matrix = dense(columns.for_each_output(sign * steps))
        lower = np.zeros(len(matrix))
        region = problem.region.with_rows(matrix, lower, lower + np.inf)
        rows = slice(len(problem.region.rows), len(region.rows))
        return problem.within(
            region.with_argument(LinearArgument(rows, Chain(tuple(places), sign)))
        )

    def _bounded(self, problem: Problem, place: int) -> Problem:
        """For a single coefficient, the constraint is a bound."""
        lower = np.full((len(problem.data.columns.base), problem.design.outputs), -np.inf)
        upper = -lower
        (lower if self.increasing else upper)[place] = 0.0
        bounds = BoundsArgument(lower.ravel(), upper.ravel())
        return problem.within(problem.region.with_bounds(*bounds).with_argument(bounds))

    def _in_each_cell(self, columns: Columns, places: list[int]) -> Table:
        """For each combination of its partners' levels, the map to the column's coefficients."""
        products = {
            name: parents
            for name, parents in columns.expansion.products.items()
            if self.column in parents
        }
        partners = list(dict.fromkeys(x for parents in products.values() for x in parents))
        partners = [name for name in partners if name != self.column]
        self._require_levels(columns, partners)
        cells = list(product(*(_encoded_levels(columns, name) for name in partners)))
        own = np.eye(len(places), columns.width_of(self.column))
        maps = np.zeros((len(cells), len(places), len(columns)))
        maps[:, :, columns.positions(self.column, "X")] = own
        for cell, cell_map in zip(cells, maps, strict=True):
            factors = dict(zip(partners, cell, strict=True)) | {self.column: own}
            for name, parents in products.items():
                block = reduce(np.kron, [factors[parent] for parent in parents])
                cell_map[:, columns.positions(name, "X")] = block
        return maps

    def _require_levels(self, columns: Columns, partners: list[Hashable]) -> None:
        for name in partners:
            if not columns.has_levels(name):
                raise ValueError(
                    f"{self!r} cannot hold for every value of the numeric column {name!r}, with "
                    "which it interacts. Put that column in Bands, or drop the interaction."
                )
        count = math.prod(columns.width_of(name) + 1 for name in partners)
        if count > _MOST_CELLS:
            raise ValueError(
                f"{self!r} would have to hold in {count:,} combinations of the levels that it "
                f"interacts with, and {_MOST_CELLS:,} is the most. Name fewer interactions."
            )


def _encoded_levels(columns: Columns, name: Hashable) -> Table:
    """A row of indicators for each level or band, and for a missing value."""
    expansion = columns.expansion
    width = columns.width_of(name)
    rows = np.eye(width + 1, width, k=-1)
    bands = expansion.bases.get(name)
    if isinstance(bands, BandEdges) and expansion.has_indicator(name):
        rows[-1] += rows[bands.band(np.array(expansion.fills[name].value))]
    return rows
