"""A problem on some of its columns, with the other coefficients at zero."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from lossreg.arrays import Indices, Mask, Vector
from lossreg.data.linear_map import LinearMap
from lossreg.model.composite import Composite
from lossreg.model.mapped import Mapped, Piecewise
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer

AnyProblem = TypeVar("AnyProblem", bound=Problem)


class Restriction(NamedTuple):
    problem: Problem
    places: Indices  # The place of each entry of its ``theta`` in the whole one.
    size: int

    @classmethod
    def whole(cls, problem: Problem) -> "Restriction":
        return cls(problem, np.arange(problem.size), problem.size)

    def lift(self, theta: Vector) -> Vector:
        """A point, or each row of a table, with zeros for the other columns."""
        whole = np.zeros((*theta.shape[:-1], self.size))
        whole[..., self.places] = theta
        return whole


def pinned(problem: AnyProblem, used: Mask) -> AnyProblem:
    """The problem of the same size, in which bounds hold the unused coefficients at zero."""
    reach = np.where(used[: problem.width], np.inf, 0.0)
    return problem.within(problem.region.with_bounds(-reach, reach))


def relaxed(problem: Problem, used: Mask) -> Problem:
    """The loss alone on these columns, keeping the bounds and the linear constraints."""
    alone = replace(
        problem.without_lam(),
        label=f"the refit of {problem.label}",
        full_label=problem.full_label and f"the refit of {problem.full_label}",
        fixed=Regularizer.zero(problem.size),
        region=replace(problem.region, budgets=(), functions=()),
    )
    return pinned(alone, used)


def restrict(problem: Problem, used: Mask) -> Restriction:
    """The intercept is always used. The bounds of the unused columns must allow zero."""
    columns = np.flatnonzero(used[: problem.width])
    if not problem.is_known:  # A user's term needs every coefficient.
        return Restriction.whole(pinned(problem, used))
    if len(columns) == problem.width:
        return Restriction.whole(problem)
    if not len(columns):  # A problem has at least one column.
        problem = pinned(problem, used)
        columns = np.zeros(1, np.intp)
    index = problem.layout.with_intercept(columns)
    data = problem.data
    region = problem.region
    data = replace(
        data,
        design=data.design.take(columns),
        columns=data.columns.take(columns),
        penalty_scale=data.penalty_scale[columns],
    )
    region = replace(
        region,
        units=region.units[columns],
        lower=region.lower[index],
        upper=region.upper[index],
        rows=region.rows.take(index),
        budgets=tuple(replace(each, penalty=each.penalty.take(index)) for each in region.budgets),
    )
    fixed = problem.fixed.take(index)
    varying = problem.varying.take(index)
    smaller = replace(problem, data=data, region=region, fixed=fixed, varying=varying)
    return Restriction(smaller, index, problem.size)


def without_empty_rows(problem: Problem) -> tuple[Problem, Mask]:
    """Without the rows of the penalties' maps that have no entry, as many have on a few columns.

    The mask of the rows of ``mapped_terms`` that remain follows. The others have zero multipliers.
    """
    masks = [np.ones(problem.n + len(problem.region.rows), bool)]
    penalties = []
    for penalty in (problem.fixed, problem.varying):
        own = list(map(_needed_rows, penalty.composites))
        terms = tuple(map(on_rows, penalty.composites, own))
        penalties.append(replace(penalty, composites=terms))
        masks += own
    return replace(problem, fixed=penalties[0], varying=penalties[1]), np.concatenate(masks)


def _needed_rows(term: Composite[Mapped]) -> Mask:
    """An empty row may go if its function is zero there, and nowhere less."""
    function = term.function
    has_entry = term.matrix.count_nonzero(axis=1) > 0
    is_least_at_zero = function.floor == 0 and function.value(np.zeros(len(term))) == 0
    if isinstance(function, Piecewise) and is_least_at_zero and has_entry.any():
        return has_entry
    return np.ones(len(term), bool)


def on_rows(term: Composite[Mapped], is_needed: Mask) -> Composite[Mapped]:
    if is_needed.all():
        return term
    assert isinstance(term.function, Piecewise)
    rows = np.flatnonzero(is_needed)
    return Composite(term.function.take(rows), LinearMap(term.matrix[rows]))
