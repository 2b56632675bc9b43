"""Guesses at the dual solution. The certificate makes them feasible, so none has to be right."""

from dataclasses import dataclass

import numpy as np

from lossreg.arrays import Vector, stack_rows
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer
from lossreg.model.subgradient import ON_KINK, choose_slopes, slope_intervals


@dataclass(frozen=True, eq=False)
class Multipliers:
    rows: Vector  # For the rows of the problem's ``mapped_terms``, one term after the other.
    prices: tuple[float, ...]  # One for each budget. Those left out count as zero.
    norms: tuple[Vector, ...]  # For the norms of the penalty, then those of each budget.
    pull: Vector | None = None  # ``-rows @ design``, if a solver has computed it already.


def priced(problem: Problem, lam: float, prices: tuple[float, ...]) -> tuple[Regularizer, float]:
    """The budgets' Lagrangian: the penalty plus multiplier times each, and the limits' share."""
    penalty, allowance = problem.penalty(lam), 0.0
    for budget, price in zip(problem.region.budgets, prices, strict=False):
        penalty += budget.penalty.times(max(price, 0.0))
        allowance += max(price, 0.0) * budget.limit
    return penalty, allowance


def read_multipliers(
    problem: Problem, lam: float, theta: Vector, prices: tuple[float, ...]
) -> Multipliers:
    """Those that the KKT conditions imply, if ``theta`` is optimal up to rounding error.

    A row on a kink and a tight linear constraint have an interval of multipliers. They are chosen
    so that the negative gradient lies in the subdifferential of the penalty and the bounds.
    """
    region, penalty = problem.region, priced(problem, lam, prices)[0]
    terms, of_loss = problem.mapped_terms(), slope_intervals(problem, theta)
    if problem.loss.is_differentiable and not penalty.norms and len(terms) == 1:  # No choice.
        return Multipliers(of_loss[0], prices, ())
    intervals = np.array(of_loss)
    for term in terms[1:]:
        reach = ON_KINK * (np.abs(term.matrix) @ np.abs(theta) + region.room.min())
        intervals = np.hstack([intervals, term.function.subdifferential(term.map @ theta, reach)])
    own = np.array(penalty.separable.within(region.lower, region.upper).subdifferential(theta))
    boxes = [np.array(norm.slope_box(theta)) for norm in penalty.norms]
    low, high = own + sum(boxes)
    A = extended = stack_rows([term.matrix for term in terms])
    if len(boxes) == 1 and np.any(intervals[0] < intervals[1]):
        # A norm's subgradients v also satisfy v @ theta = norm(theta), which adds one equation.
        tied = (boxes[0][0] < boxes[0][1]) & (theta != 0)
        if tied.any():
            total = np.sort(own[:, tied] * theta[tied], axis=0).sum(axis=1)
            total += penalty.norms[0].value(theta)
            extended = stack_rows([A.T, (A @ (tied * theta))[None, :]]).T
            low, high = np.append(low, total[0]), np.append(high, total[1])
    u = choose_slopes(extended, (intervals[0], intervals[1]), -high, -low)
    return Multipliers(u, prices, shares_of(problem, penalty, theta, -(u @ A)) if boxes else ())


def shares_of(
    problem: Problem, penalty: Regularizer, theta: Vector, pull: Vector
) -> tuple[Vector, ...]:
    """A subgradient of each norm, to match what the separable part leaves of ``pull``."""
    shares, region = [], problem.region
    if penalty.norms:
        boxed = penalty.separable.within(region.lower, region.upper)
        pull = pull - np.clip(pull, *boxed.subdifferential(theta))
    for norm in penalty.norms:
        shares.append(np.clip(pull, *norm.slope_box(theta)))
        pull = pull - shares[-1]
    return tuple(shares)
