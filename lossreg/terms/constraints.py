"""Linear constraints on the coefficients, in the user's units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, final

import narwhals.stable.v2 as nw
import numpy as np

from lossreg.arrays import Vector
from lossreg.errors import InfeasibleError
from lossreg.model.arguments import BoundsArgument, LinearArgument
from lossreg.model.problem import Problem
from lossreg.terms.algebra import Constraint
from lossreg.terms.frozen import entries_of, freeze_numbers
from lossreg.terms.matrices import ColumnMap, Differences, GivenMatrix

_MOST_SHOWN = 10_000  # A larger matrix is shown by its shape.


def _freeze_limits(lower: Any, upper: Any) -> dict[str, Any]:
    limits = {}
    for name, given, open_end in [("lower", lower, -math.inf), ("upper", upper, math.inf)]:
        limits[name] = freeze_numbers(given, name, missing=open_end)
        if any(value == -open_end for _, value in entries_of(limits[name])):
            raise InfeasibleError(f"The constraint is infeasible: {name} is {-open_end}.")
    return limits


@final
@dataclass(frozen=True, eq=False, repr=False)
class Bounds(Constraint):
    """``lower <= coef <= upper``. Each is a number, a sequence, or a mapping by column name.

    >>> from lossreg import Squared
    >>> non_negative = Squared().subject_to(Bounds(lower=0))
    >>> non_negative.fit([[1, 0], [0, 1]], [3, -2], fit_intercept=False).coef
    array([3., 0.])
    """

    lower: Any = None
    upper: Any = None

    def __post_init__(self) -> None:
        self._set(**_freeze_limits(self.lower, self.upper))

    def apply(self, problem: Problem) -> Problem:
        columns = problem.data.columns
        lower = columns.numbers(self.lower, -np.inf, "Bounds' lower")
        upper = columns.numbers(self.upper, np.inf, "Bounds' upper")
        region = problem.region.with_bounds(lower, upper)
        return problem.within(region.with_argument(BoundsArgument(lower, upper)))


@final
@dataclass(frozen=True, eq=False, repr=False)
class Linear(Constraint):
    """``lower <= A @ coef <= upper``.

    ``A`` is a matrix, a single row, or ``Differences``. A frame or a mapping is matched with the
    columns by name, with zeros for those it leaves out. ``lower`` and ``upper`` are numbers, or one
    for each row. With several outputs, it holds for each of them.

    >>> from lossreg import Squared
    >>> sum_to_one = Squared().subject_to(Linear([1, 1], lower=1, upper=1))
    >>> sum_to_one.fit([[1, 0], [0, 1]], [3, 2], fit_intercept=False).coef.round(9)
    array([1., 0.])
    """

    A: Any
    lower: Any = None
    upper: Any = None

    def __post_init__(self) -> None:
        self._set(**_freeze_limits(_by_position(self.lower), _by_position(self.upper)))
        if not isinstance(self.A, ColumnMap):
            self._set(A=GivenMatrix(self.A, "Linear's A", _MOST_SHOWN))
        if not isinstance(self.A, Differences):
            self._limits(len(self.A))

    def apply(self, problem: Problem) -> Problem:
        columns = problem.data.columns
        matrix = self.A.matrix(replace(columns.base, penalty_scale=None))  # Never standardized.
        limits = (np.repeat(each, problem.design.outputs) for each in self._limits(matrix.shape[0]))
        region = problem.region.with_rows(columns.for_each_output(matrix), *limits)
        rows = slice(len(problem.region.rows), len(region.rows))
        return problem.within(region.with_argument(LinearArgument(rows)))

    def _limits(self, rows: int) -> tuple[Vector, Vector]:
        """One of each for so many rows. It raises if they do not fit."""
        for name, limit in [("lower", self.lower), ("upper", self.upper)]:
            if isinstance(limit, Mapping) or np.shape(limit) not in [(), (rows,)]:
                raise ValueError(f"A has {rows} rows, so {name} needs as many numbers.")
        lower = np.full(rows, -np.inf if self.lower is None else self.lower)
        upper = np.full(rows, np.inf if self.upper is None else self.upper)
        if np.any(lower > upper):
            row = np.argmax(lower > upper)
            raise InfeasibleError(f"Linear is infeasible: lower is above upper in row {row}.")
        return lower, upper


def _by_position(limit: Any) -> Any:
    return limit.to_numpy() if nw.dependencies.is_pandas_series(limit) else limit
