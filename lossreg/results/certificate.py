"""Lower bounds on the optimum, by weak duality.

For any multipliers ``u`` of the rows, the optimum is at least

    - sum(w * loss*(u / w)) - R*(-X'u),

where ``*`` is the conjugate and ``R`` is the penalty together with the constraints. ``R*`` is at
most the sum of its terms' conjugates at any split of ``-X'u`` among them. A solver may suggest the
multipliers and the split, but is not trusted: they are made feasible here, and the bound is
evaluated from the data.
"""

import math
from typing import Any

import numpy as np

from lossreg.arrays import EPS, Mask, Matrix, Vector, clip, dense, eigh, scale_rows, stack_rows
from lossreg.model.losses import KnownLoss
from lossreg.model.norms import Norm
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers, priced

_PRODUCT_ROUNDING = 8 * EPS  # The error in an inner product, beside its factors' lengths.
_BALANCE_ROUNDS = 12
_BALANCE_LIMIT = 4000  # Beyond this many rows and unpenalized columns, no multiplier is corrected.


def lower_bound(problem: Problem, lam: float, theta: Vector, guess: Multipliers) -> float:
    """A number that the optimum is not below. It holds whatever ``theta`` is."""
    return dual_point(problem, lam, theta, guess)[0]


def dual_point(
    problem: Problem, lam: float, theta: Vector, guess: Multipliers
) -> tuple[float, Vector]:
    """The lower bound, and the rows' multipliers that give it."""
    loss, region, n = problem.loss, problem.region, len(problem.y)
    assert isinstance(loss, KnownLoss)
    penalty, allowance = priced(problem, lam, guess.prices)
    separable, bare = penalty.separable, ~penalty.covered
    low, high = separable.slope_range(region.lower, region.upper)
    no_less, no_more = bare & (theta > region.lower), bare & (theta < region.upper)
    u, rest, rounding = _feasible(problem, guess, no_less, no_more)

    # Split the pull on the coefficients: the norms take their guess, the separable part the rest.
    shares = [norm.covered * v for norm, v in zip(penalty.norms, guess.norms, strict=True)]
    for share in shares:
        rest, rounding = rest - share, rounding + _PRODUCT_ROUNDING * np.abs(share)
    borne = clip(rest, -separable.l1, separable.l1)
    forgiven = clip(rest - borne, -rounding, rounding)
    rest = np.where(np.abs(rest) <= separable.l1 + rounding, borne, rest - forgiven)
    shrink = _shrinkage(rest, low, high, penalty.norms, shares)

    u = shrink * u
    slopes = clip(u[:n] / problem.weight, *problem.slope_range)
    conjugates: list[Any] = [
        problem.weight @ loss.conjugate(problem.y, slopes),
        separable.conjugate(clip(shrink * rest, low, high), region.lower, region.upper),
        allowance,
        np.abs(forgiven) @ np.abs(theta),
    ]
    if len(u) > n:
        rows, pressed = region.rows, u[n:] != 0
        conjugates.append(np.where(u[n:] > 0, rows.upper, rows.lower)[pressed] @ u[n:][pressed])
    bound = -sum(conjugates) - _PRODUCT_ROUNDING * sum(map(abs, conjugates))
    return (float(bound) if bound > 0 else 0.0), u[:n]  # No objective is negative.


def _pull(problem: Problem, u: Vector) -> Vector:
    n = len(problem.y)
    pull = u[:n] @ problem.X
    return -(pull + u[n:] @ problem.region.rows.matrix if len(u) > n else pull)


def _pull_rounding(problem: Problem, u: Vector) -> Vector:
    """A pull this small is zero for a matrix that differs from X by rounding alone."""
    n, weight = len(problem.y), problem.weight
    products = problem.data.design.size * math.sqrt(weight.sum() * (u[:n] @ (u[:n] / weight)))
    if len(u) > n:
        products += np.abs(u[n:]) @ np.abs(problem.region.rows.matrix)
    return _PRODUCT_ROUNDING * products


def _feasible(
    problem: Problem, guess: Multipliers, no_less: Mask, no_more: Mask
) -> tuple[Vector, Vector, Vector]:
    """The multipliers of all rows, with their pull on the coefficients and its rounding.

    An unpenalized coefficient can bear no pull towards a side on which it has no bound, and
    towards a distant bound the least pull would spoil the gap.
    """
    rows, given = problem.region.rows, guess.rows
    low, high = (problem.weight * end for end in problem.slope_range)
    if len(rows.matrix):
        low = np.append(low, np.where(np.isfinite(rows.lower), -np.inf, 0.0))
        high = np.append(high, np.where(np.isfinite(rows.upper), np.inf, 0.0))
        given = np.append(given, guess.linear)
    u = clip(given, low, high)
    pull = guess.pull if guess.pull is not None and (u == given).all() else _pull(problem, u)
    rounding = _pull_rounding(problem, u)
    if not _forbidden(pull, rounding, no_less, no_more).any():
        return u, pull, rounding
    u = _balanced(problem, u, low, high, no_less, no_more)
    return u, _pull(problem, u), _pull_rounding(problem, u)


def _forbidden(pull: Vector, rounding: Vector, no_less: Mask, no_more: Mask) -> Mask:
    return np.where(pull < 0, no_less, no_more) & (2 * np.abs(pull) > rounding)


def _balanced(
    problem: Problem, u: Vector, low: Vector, high: Vector, no_less: Mask, no_more: Mask
) -> Vector:
    """The multipliers, moved within their ranges to cancel forbidden pulls."""
    rows = problem.region.rows
    ease = np.append(problem.weight, np.ones(len(rows.matrix)))
    bare = np.flatnonzero(no_less | no_more)
    X = problem.X if 2 * len(bare) > problem.size else problem.X[:, bare]
    index = np.arange(problem.size) if X is problem.X else bare
    X, no_less, no_more = stack_rows([X, rows.matrix[:, index]]), no_less[index], no_more[index]
    X = dense(X) if 2 * X.size > len(u) * len(index) else X  # As for the intercept alone.
    held = no_less & no_more
    for _ in range(_BALANCE_ROUNDS):
        pull = -(u @ X)
        forbidden = _forbidden(pull, _pull_rounding(problem, u)[index], no_less, no_more)
        held |= forbidden
        if not forbidden.any() or min(int(held.sum()), len(u)) > _BALANCE_LIMIT:
            break
        room = np.minimum(np.minimum(u - low, high - u), ease * np.abs(u / ease).max())
        u = clip(u + _least_move(X[:, held], room, pull[held]), low, high)
    return u


def _least_move(columns: Matrix, room: Vector, target: Vector) -> Vector:
    """The move with ``columns' move = target`` that has the least ``sum(move**2 / room)``."""
    root = np.sqrt(room)
    scaled, wide = scale_rows(root, columns), len(target) > len(room)
    values, vectors = eigh(dense(scaled @ scaled.T if wide else scaled.T @ scaled))
    kept = values > len(target) * EPS * values[-1]
    vectors, right = vectors[:, kept], scaled @ target if wide else target
    solved = vectors @ (right @ vectors / values[kept])
    return root * (solved if wide else scaled @ solved)


def _shrinkage(
    rest: Vector, low: Vector, high: Vector, norms: tuple[Norm, ...], shares: list[Vector]
) -> float:
    """The factor that brings every conjugate within its domain.

    First, what the separable part cannot bear of ``rest`` moves to the norms, in place.
    """
    gauge = 1.0
    for norm, share in zip(norms, shares, strict=True):
        borne = np.where(norm.covered, clip(rest, low, high), rest)
        gauge = max(gauge, norm.gauge(share + rest - borne))
        rest[:] = borne
    inside = clip(rest, low, high)
    outside = (rest < low) | (rest > high)
    return float((inside[outside] / rest[outside]).min(initial=1 / gauge))
