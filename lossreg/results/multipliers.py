"""Guesses at the dual solution. The certificate makes them feasible, so none has to be right."""

from dataclasses import dataclass

import numpy as np

from lossreg.arrays import Vector, stack_rows
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.subgradient import ON_KINK, choose_slopes, slope_intervals


@dataclass(frozen=True, eq=False)
class Multipliers:
    rows: Vector
    linear: Vector
    prices: tuple[float, ...]  # One for each budget. Those left out count as zero.
    norms: tuple[Vector, ...]  # For the norms of the penalty, then those of each budget.
    pull: Vector | None = None  # ``-rows @ X``, if just that product has been taken already.


def priced(problem: Problem, lam: float, prices: tuple[float, ...]) -> tuple[Regularizer, float]:
    """The penalty with each budget's added at its price, and what the budgets allow at those."""
    penalty, allowance = problem.penalty(lam), 0.0
    for budget, price in zip(problem.region.budgets, prices, strict=False):
        penalty += budget.penalty.times(max(price, 0.0))
        allowance += max(price, 0.0) * budget.limit
    return penalty, allowance


def read_multipliers(
    problem: Problem, lam: float, theta: Vector, prices: tuple[float, ...]
) -> Multipliers:
    """Those that the optimality conditions imply, if ``theta`` is optimal to rounding error.

    Rows on a kink and tight linear constraints have a choice of multiplier. It is made so that the
    pull on each coefficient is one that the penalty and the bounds can bear there.
    """
    region, penalty, n = problem.region, priced(problem, lam, prices)[0], len(problem.y)
    if problem.is_differentiable and not (penalty.norms or len(region.rows.matrix)):  # No choice.
        return Multipliers(slope_intervals(problem, theta)[0], np.empty(0), prices, ())
    intervals = np.array(slope_intervals(problem, theta))
    own = np.array(penalty.separable.slope_box(theta, region.lower, region.upper))
    boxes = [np.array(norm.slope_box(theta)) for norm in penalty.norms]
    (low, high), X, rows = own + sum(boxes), problem.X, region.rows
    if len(rows.matrix):
        values, reach = (
            rows.matrix @ theta,
            ON_KINK * (np.abs(rows.matrix) @ np.abs(theta) + region.room.min()),
        )
        pressed = [
            np.where(values <= rows.lower + reach, -np.inf, 0.0),
            np.where(values >= rows.upper - reach, np.inf, 0.0),
        ]
        X, intervals = stack_rows([X, rows.matrix]), np.hstack([intervals, pressed])
    extended = X
    if len(boxes) == 1 and np.any(intervals[0] < intervals[1]):
        # Within its box, a norm's slopes are tied by one equation: they sum to its value.
        tied = (boxes[0][0] < boxes[0][1]) & (theta != 0)
        if tied.any():
            total = np.sort(own[:, tied] * theta[tied], axis=0).sum(axis=1) + penalty.norms[
                0
            ].value(theta)
            extended = stack_rows([X.T, (X @ (tied * theta))[None, :]]).T
            low, high = np.append(low, total[0]), np.append(high, total[1])
    slopes = choose_slopes(extended, (intervals[0], intervals[1]), -high, -low)
    shares = shares_of(problem, penalty, theta, -(slopes @ X)) if boxes else ()
    return Multipliers(slopes[:n], slopes[n:], prices, shares)


def shares_of(
    problem: Problem, penalty: Regularizer, theta: Vector, pull: Vector
) -> tuple[Vector, ...]:
    """The part of the pull on the coefficients that each norm bears, after the separable part."""
    shares, region = [], problem.region
    if penalty.norms:
        pull = pull - np.clip(pull, *penalty.separable.slope_box(theta, region.lower, region.upper))
    for norm in penalty.norms:
        shares.append(np.clip(pull, *norm.slope_box(theta)))
        pull = pull - shares[-1]
    return tuple(shares)
