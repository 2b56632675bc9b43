"""Lower bounds on the optimum, by weak duality. Nothing here changes a solver's point.

Write the objective as ``sum_k g_k(A_k theta) + R(theta)``. The ``g_k`` are the loss, the linear
constraints and the penalties of linear maps, and ``R`` is the other penalties within the bounds.
For any multipliers ``u_k``, the optimum is at least

    -sum_k g_k*(u_k) - R*(-sum_k A_k' u_k),

where ``*`` is the convex conjugate. ``R*`` is at most the sum of its parts' conjugates, at any
split of its argument among them. A solver may suggest the multipliers and the split, but is not
trusted: they are made dual feasible here, and the bound is evaluated from the data.
"""

from dataclasses import replace

import numpy as np

from lossreg.arrays import Vector, clip
from lossreg.model.norms import Norm
from lossreg.model.problem import Problem
from lossreg.model.separable import Separable
from lossreg.results.dual_feasibility import PRODUCT_ROUNDING, MappedTerms
from lossreg.results.multipliers import Multipliers, read_multipliers, with_budgets
from lossreg.results.solution import Solution


def with_bound(solution: Solution) -> Solution:
    """The same point, with the lower bound that its own multipliers give."""
    problem, lam, theta = solution.problem, solution.lam, solution.theta
    if not problem.is_known:
        return solution
    is_wide = lam == 0 and problem.size >= problem.n
    if is_wide and solution.value - problem.floor <= solution.rounding:
        return replace(solution, bound=problem.floor)  # An exact fit, whose multipliers are zero.
    guess = read_multipliers(problem, lam, theta, solution.budget_duals)
    bound, multipliers = dual_point(problem, lam, theta, guess)
    return replace(solution, bound=bound, multipliers=multipliers)


def dual_point(
    problem: Problem, lam: float, theta: Vector, guess: Multipliers
) -> tuple[float, Multipliers]:
    """A lower bound that holds whatever ``theta`` is, and the multipliers that give it."""
    penalty, limit_terms = with_budgets(problem, lam, guess.budget_duals)
    region = problem.region
    mapped = MappedTerms(problem, problem.mapped_terms(penalty), theta)
    boxed = penalty.separable.within(region.lower, region.upper)
    low, high = boxed.dual_bounds
    unpenalized = ~penalty.covered
    can_fall = unpenalized & (theta > region.lower)
    can_rise = unpenalized & (theta < region.upper)
    u, rest, rounding = mapped.feasible(guess, can_fall, can_rise)

    # Split the negative gradient: the norms take their guess, and the separable part the rest.
    shares = [norm.covered * v for norm, v in zip(penalty.norms, guess.norms, strict=True)]
    for share in shares:
        rest = rest - share
        rounding = rounding + PRODUCT_ROUNDING * np.abs(share)
    rest, noise = _without_noise(rest, rounding, penalty.separable, theta)

    shrink = _shrinkage(rest, low, high, penalty.norms, shares)
    gauges = [term.function.gauge(part) for term, part in list(mapped.split(u))[1:]]
    shrink = min(shrink, 1 / max([1.0, *gauges]), _share_within(u, mapped.low, mapped.high))
    u = shrink * u
    conjugates = [
        term.function.conjugate(part, mapped.near(term)) for term, part in mapped.split(u)
    ]
    conjugates += [boxed.conjugate(clip(shrink * rest, low, high), theta), limit_terms]
    if shrink < 1 and mapped.is_outside_dual_bounds(u):
        conjugates.append(np.inf)  # Zero is outside the dual bounds of a term that has no floor.
    conjugates.append(float(np.abs(noise) @ np.abs(theta)))
    bound = -sum(conjugates) - PRODUCT_ROUNDING * sum(map(abs, conjugates))
    multipliers = Multipliers(u, guess.budget_duals, guess.norms)
    return (bound if bound > problem.floor else problem.floor), multipliers


def _without_noise(
    rest: Vector, rounding: Vector, separable: Separable, theta: Vector
) -> tuple[Vector, Vector]:
    """The gradient less its rounding error, and that error, for which the bound must pay.

    So only what exceeds the slope of the separable part counts as an error.
    """
    slope = separable.l1 + 2 * separable.l2 * np.abs(theta)
    within_slope = clip(rest, -slope, slope)
    noise = clip(rest - within_slope, -rounding, rounding)
    return np.where(np.abs(rest) <= slope + rounding, within_slope, rest - noise), noise


def _shrinkage(
    rest: Vector, low: Vector, high: Vector, norms: tuple[Norm, ...], shares: list[Vector]
) -> float:
    """The factor on the multipliers that makes every conjugate finite.

    First, what lies outside the separable part's dual bounds moves from ``rest`` to the norms.
    """
    gauge = 1.0
    for norm, share in zip(norms, shares, strict=True):
        kept = np.where(norm.covered, clip(rest, low, high), rest)
        excess = rest - kept  # Added to ``rest`` first, a light norm's share would lose its digits.
        gauge = max(gauge, norm.gauge(share + excess))
        rest[:] = kept
    return min(_share_within(rest, low, high), 1 / gauge)


def _share_within(v: Vector, low: Vector, high: Vector) -> float:
    """The largest factor up to 1 that brings ``v`` within limits around zero."""
    inside = clip(v, low, high)
    outside = ((inside != v) & (v != 0)).nonzero()[0]
    return max(float(np.minimum.reduce(inside[outside] / v[outside], initial=1.0)), 0.0)
