"""The multipliers of a solution, in the user's units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.arguments import BoundsArgument, LimitArgument, LinearArgument
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.results.kkt import stationarity
from lossreg.results.multipliers import read_multipliers
from lossreg.results.solution import Solution


@final
@dataclass(frozen=True, eq=False)
class Duals:
    """The multipliers of the optimality conditions.

    Attributes:
        constraints: One entry per argument of ``subject_to``: a number for a limit, one per column
            for ``Bounds``, one per row for ``Linear``, and a list of CVXPY's dual values for a
            function. It is the rate at which the optimum falls as the binding side rises, so it is
            positive for an upper side and negative for a lower one. A limit on ``L0`` has NaN.
    """

    _rows: Vector | None
    constraints: list[Any]

    @property
    def rows(self) -> Vector:
        """Each row's weight times the subgradient of its loss in the fitted value."""
        if self._rows is None:
            raise ValueError("A Dask input keeps no rows, so they have no duals. Pass X.compute().")
        return self._rows

    def __repr__(self) -> str:
        return f"Duals(rows={self._rows!r}, constraints={self.constraints!r})"


class ScaledDuals(NamedTuple):
    """Multipliers in the problem's own units, but for those of the user's functions."""

    rows: Vector
    linear: Vector
    bounds: Vector
    budgets: Sequence[float]
    functions: Sequence[Any] = ()


def of_solution(solution: Solution) -> Duals:
    """For a proven solution of a convex problem."""
    problem, lam, theta = solution.problem, solution.lam, solution.theta
    found = solution.multipliers or read_multipliers(problem, lam, theta, solution.budget_duals)
    rows, linear, _ = np.split(found.rows, problem.n + np.array([0, len(problem.region.rows)]))
    bounds = stationarity(problem, lam, theta, found).bounds
    return in_user_units(problem, ScaledDuals(rows, linear, bounds, found.budget_duals))


def in_user_units(problem: Problem, scaled: ScaledDuals) -> Duals:
    data = problem.data
    rows = None
    if data.tally is None:
        rows = np.zeros((data.row_count, *problem.outputs))
        rows[data.rows] = problem.value_unit / problem.fit_unit * problem.by_row(scaled.rows) + 0.0
    return Duals(rows, list(_by_argument(problem, scaled)))


def _by_argument(problem: Problem, scaled: ScaledDuals) -> Iterator[Any]:
    """A bound that several arguments set has its multiplier in the first of them."""
    region, unit, p = problem.region, problem.value_unit, problem.width
    left = unit * scaled.bounds[:p] / region.units
    for argument in region.arguments:
        if isinstance(argument, BoundsArgument):
            at_upper = (left > 0) & (argument.upper / region.units == region.upper[:p])
            binds = at_upper | ((left < 0) & (argument.lower / region.units == region.lower[:p]))
            yield np.where(binds, left, 0.0).reshape(-1, *problem.outputs)
            left = np.where(binds, 0.0, left)
        elif isinstance(argument, LinearArgument):
            linear = unit * scaled.linear / region.row_units
            yield linear[argument.rows].reshape(-1, *problem.outputs) + 0.0
        elif isinstance(argument, LimitArgument):
            yield _of_limit(problem, argument, scaled, left)
        elif argument.number < len(scaled.functions):
            yield scaled.functions[argument.number]
        else:
            yield []


def _of_limit(problem: Problem, limit: LimitArgument, scaled: ScaledDuals, bounds: Vector) -> float:
    """A limit of zero became bounds, so its multiplier follows from those of the ``bounds``."""
    budget = limit.budget
    if budget is None:
        return np.nan
    if not isinstance(budget, int):
        return _at_zero_limit(budget, bounds / problem.data.penalty_scale)
    if budget >= len(scaled.budgets):
        return 0.0
    return problem.value_unit * scaled.budgets[budget] / problem.region.budgets[budget].unit


def _at_zero_limit(penalty: Regularizer, neg_gradient: Vector) -> float:
    """The least multiplier that holds the coefficients at zero. NaN for a sum of several kinds."""
    l1, covered = penalty.separable.l1, penalty.covered
    if penalty.composites or len(penalty.norms) + int(l1.any()) > 1:
        return np.nan
    if penalty.norms:
        return penalty.norms[0].gauge(neg_gradient)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.nanmax(np.abs(neg_gradient[covered]) / l1[covered], initial=0.0))
