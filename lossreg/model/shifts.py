"""A multinomial loss is the same when one column's coefficients all shift by the same amount.

Where no penalty or constraint minds that shift, the minimizer is not unique. Solvers may hold the
first class's coefficient at zero, and results have the coefficients sum to zero. A shift can always
meet bounds that are on one side only, so it is free with those too. The sum is then as near to zero
as they allow.

Where only an L1 term minds it, the best shift puts a median at zero. An even number of classes has
a range of medians, of which the lowest is taken.
"""

from dataclasses import replace

import numpy as np

from lossreg.arrays import Indices, Mask, Table, Vector, clip
from lossreg.data.outputs import OutputDesign
from lossreg.model.problem import Problem


def free_shifts(problem: Problem, lam: float) -> Mask:
    """For each column of X and the intercept, whether its shift changes nothing. Or empty."""
    if not has_shifts(problem):
        return np.zeros(0, bool)
    region = problem.region
    is_held = problem.penalty(lam).involved | _constrained(problem)
    masks = np.array([is_held, np.isfinite(region.lower), np.isfinite(region.upper)])
    by_column = masks.reshape(3, -1, problem.design.outputs)
    is_tied, has_lower, has_upper = np.count_nonzero(by_column, axis=2) > 0
    return ~(is_tied | (has_lower & has_upper))


def l1_shifts(problem: Problem, lam: float) -> Indices:
    """A row of K entries of ``theta`` for each column whose shift changes only an L1 term.

    On a strong set, a column that lacks some of its entries is left out.
    """
    if not has_shifts(problem):
        return np.empty((0, 1), np.intp)
    design = problem.design
    penalty = problem.penalty(lam)
    assert isinstance(design, OutputDesign)
    l1 = penalty.separable.l1
    others = replace(penalty, separable=replace(penalty.separable, l1=0 * l1))
    is_bounded = np.isfinite(problem.region.lower) | np.isfinite(problem.region.upper)
    entries = np.flatnonzero((l1 > 0) & ~(others.involved | is_bounded | _constrained(problem)))
    columns = design.source[entries]
    table = entries[np.bincount(columns)[columns] == design.outputs].reshape(-1, design.outputs)
    return table[np.ptp(l1[table], axis=1) == 0]


def has_shifts(problem: Problem) -> bool:
    return problem.user_loss.link == "softmax" and bool(problem.data.columns.outputs)


def _constrained(problem: Problem) -> Mask:
    """The entries of ``theta`` that are in a constraint other than their bounds."""
    region = problem.region
    is_held = region.in_rows
    if region.functions:
        is_held[: problem.width] = True
    for budget in region.budgets:
        is_held |= budget.penalty.involved
    return is_held


def identified(problem: Problem, lam: float, theta: Vector) -> Vector:
    """The minimizer that is reported."""
    table = theta.reshape(1, -1, problem.design.outputs)
    return identified_columns(problem, lam, np.arange(table.shape[1]), table).ravel()


def identified_columns(problem: Problem, lam: float, columns: Indices, table: Table) -> Table:
    """The same for a table whose axes are the points, these columns of X, and the classes."""
    classes, region = problem.design.outputs, problem.region
    lower, upper = (bound.reshape(-1, classes)[columns] for bound in (region.lower, region.upper))
    table = table.copy()

    is_free = free_shifts(problem, lam)[columns]
    free, lower, upper = table[:, is_free], lower[is_free], upper[is_free]
    shifts = clip(-free.mean(axis=-1), (lower - free).max(axis=-1), (upper - free).min(axis=-1))
    table[:, is_free] = clip(free + shifts[..., None], lower, upper)

    has_l1 = np.isin(columns, l1_shifts(problem, lam)[:, 0] // classes)
    table[:, has_l1] -= np.sort(table[:, has_l1])[..., (classes - 1) // 2, None]
    return table


def first_at_zero(theta: Vector, is_free: Mask) -> Vector:
    table = theta.reshape(len(is_free), -1)
    return (table - np.where(is_free, table[:, 0], 0.0)[:, None]).ravel()


def with_first_held(problem: Problem, is_free: Mask) -> Problem:
    """It has the same optimum."""
    region = problem.region
    held = problem.design.outputs * np.flatnonzero(is_free)
    is_shifted = np.repeat(is_free, problem.design.outputs)
    lower = np.where(is_shifted, -np.inf, region.lower)
    upper = np.where(is_shifted, np.inf, region.upper)
    lower[held] = upper[held] = 0.0
    return problem.within(replace(region, lower=lower, upper=upper))
