"""A multinomial loss is the same when one column's coefficients all shift by the same amount.

Where no penalty or constraint minds that shift, the minimizer is not unique. Solvers may hold the
first class's coefficient at zero, and results have the coefficients sum to zero.
"""

from dataclasses import replace

import numpy as np

from lossreg.arrays import Mask, Vector
from lossreg.model.problem import Problem


def free_shifts(problem: Problem, lam: float) -> Mask:
    """For each column of X and the intercept, whether its shift changes nothing. Or empty."""
    if problem.user_loss.link != "softmax" or not problem.data.columns.outputs:
        return np.zeros(0, bool)
    region = problem.region
    is_held = problem.penalty(lam).involved | np.isfinite(region.lower) | np.isfinite(region.upper)
    is_held |= region.rows.matrix.any(axis=0)
    is_held[: problem.width] |= bool(region.functions)
    for budget in region.budgets:
        is_held |= budget.penalty.involved
    return np.count_nonzero(is_held.reshape(-1, problem.design.outputs), axis=1) == 0


def centred(theta: Vector, is_free: Mask) -> Vector:
    table = theta.reshape(len(is_free), -1)
    return (table - (is_free * table.mean(axis=1))[:, None]).ravel()


def first_at_zero(theta: Vector, is_free: Mask) -> Vector:
    table = theta.reshape(len(is_free), -1)
    return (table - (is_free * table[:, 0])[:, None]).ravel()


def with_first_held(problem: Problem, is_free: Mask) -> Problem:
    """It has the same optimum."""
    region, held = problem.region, problem.design.outputs * np.flatnonzero(is_free)
    lower, upper = region.lower.copy(), region.upper.copy()
    lower[held] = upper[held] = 0.0
    return problem.within(replace(region, lower=lower, upper=upper))
