"""How far a point is from its KKT conditions."""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers, neg_gradient_of, read_multipliers, with_budgets

_RESOLUTION = 1e-7  # The zone around a kink in which its whole subdifferential counts.
_ROUNDS = 30
_LEAST_LAM = 1e-4
_ROUGH_KINK = 1e-8  # Other solvers' points are on a kink if they are this close.


class Stationarity(NamedTuple):
    residual: Vector  # The negative gradient, less the nearest subgradient of penalty and bounds.
    bounds: Vector  # The bounds' part of that subgradient.


def stationarity(problem: Problem, lam: float, theta: Vector, guess: Multipliers) -> Stationarity:
    """The projection on a subdifferential is the slope of a narrow Moreau envelope.

    With several parts, each in turn takes what it can of the rest.
    """
    region = problem.region
    penalty = with_budgets(problem, lam, guess.budget_duals)[0]
    rest = neg_gradient_of(problem, penalty, guess.rows)
    step = _RESOLUTION * region.extent.min() / (np.abs(rest).max() + _RESOLUTION * problem.n)
    boxed = penalty.separable.within(region.lower, region.upper)
    shares = [np.zeros(problem.size)] * len(penalty.norms)
    shares = list(guess.norms or shares)
    own = np.zeros(problem.size)
    rest = rest - sum(shares)
    for _ in range(_ROUNDS if penalty.norms else 1):
        before = own
        own = np.clip(rest + own, *boxed.subdifferential(theta))
        rest = rest + before - own
        change = np.abs(own - before).max()
        for k, norm in enumerate(penalty.norms):
            share = norm.envelope(theta, rest + shares[k], step * norm.metric).slope
            change = max(change, np.abs(share - shares[k]).max())
            rest = rest + shares[k] - share
            shares[k] = share
        if change <= _RESOLUTION * np.abs(rest).max() or (len(shares) == 1 and not own.any()):
            break
    unbounded = penalty.separable.within(np.full(len(own), -np.inf), np.full(len(own), np.inf))
    return Stationarity(rest, own - np.clip(own, *unbounded.subdifferential(theta)))


def kkt_violation(
    problem: Problem, lam: float, theta: Vector, budget_duals: tuple[float, ...]
) -> float:
    """The largest entry of the residual, in the units of the penalized coefficients, over ``lam``.

    Near zero, ``lam`` counts as a small share of the largest gradient at the origin.
    """
    region = problem.region
    near = _ROUGH_KINK * min(np.abs(theta).max(), 1.0)
    for special in (np.zeros(len(theta)), region.lower, region.upper):
        theta = np.where(np.abs(theta - special) <= near, special, theta)
    guess = read_multipliers(problem, lam, theta, budget_duals, _ROUGH_KINK)
    units = problem.layout.padded(region.units * problem.data.penalty_scale, problem.fit_unit)
    residual = stationarity(problem, lam, theta, guess).residual
    at_origin = problem.loss.gradient(problem.fitted(region.projected_zero)) @ problem.design
    least = _LEAST_LAM * max(np.abs(at_origin / units).max(), _LEAST_LAM * problem.n / units.max())
    return float(np.abs(residual / units).max() / max(lam / problem.value_unit, least))
