"""Lower bounds on the optimum, by weak duality.

For any multipliers ``u`` of the rows, the optimum is at least

    - sum(w * loss*(u / w)) - R*(-X'u),

where ``*`` is the conjugate and ``R`` is the penalty together with the constraints. ``R*`` is at
most the sum of its terms' conjugates at any split of ``-X'u`` among them. A solver may suggest the
multipliers and the split, but is not trusted: they are made feasible here, and the bound is
evaluated from the data.
"""

from typing import Any

import numpy as np

from lossreg.arrays import EPS, Mask, Matrix, Vector, dense, scale_rows, stack_rows
from lossreg.model.losses import KnownLoss
from lossreg.model.norms import Norm
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers, priced

_PRODUCT_ROUNDING = 8 * EPS  # The error in an inner product, beside its factors' lengths.
_BALANCE_ROUNDS = 12
_BALANCE_LIMIT = 4000  # Beyond this many unpenalized columns, multipliers are not corrected.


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
    low, high = penalty.separable.slope_range(region.lower, region.upper)
    shared = np.any([np.zeros(problem.size, bool), *(norm.covered for norm in penalty.norms)], 0)
    bare = ~shared & ~penalty.separable.covered
    u = _balanced(problem, guess, bare & (theta > region.lower), bare & (theta < region.upper))

    # Split the pull on the coefficients: the norms take their guess, the separable part the rest.
    shares = [norm.covered * v for norm, v in zip(penalty.norms, guess.norms, strict=True)]
    rest = _pull(problem, u) - sum(shares)
    l1 = penalty.separable.l1
    rounding = _pull_rounding(problem, u) + _PRODUCT_ROUNDING * np.abs(shares).sum(axis=0)
    forgiven = np.clip(rest - np.clip(rest, -l1, l1), -rounding, rounding)
    rest = np.where(np.abs(rest) <= l1 + rounding, np.clip(rest, -l1, l1), rest - forgiven)
    shrink = _shrinkage(rest, low, high, penalty.norms, shares)

    u = shrink * u
    slopes = np.clip(u[:n] / problem.weight, *loss.slope_range(problem.y))
    rows, pressed = region.rows, u[n:] != 0
    conjugates: list[Any] = [
        problem.weight @ loss.conjugate(problem.y, slopes),
        np.where(u[n:] > 0, rows.upper, rows.lower)[pressed] @ u[n:][pressed],
        penalty.separable.conjugate(np.clip(shrink * rest, low, high), region.lower, region.upper),
        allowance,
        np.abs(forgiven) @ np.abs(theta),
    ]
    bound = -sum(conjugates) - _PRODUCT_ROUNDING * sum(abs(each) for each in conjugates)
    return (float(bound) if bound > 0 else 0.0), u[:n]  # No objective is negative.


def _pull(problem: Problem, u: Vector) -> Vector:
    n = len(problem.y)
    return -(u[:n] @ problem.X + u[n:] @ problem.region.rows.matrix)


def _pull_rounding(problem: Problem, u: Vector) -> Vector:
    """A pull this small is zero for a matrix that differs from X by rounding alone."""
    n, weight = len(problem.y), problem.weight
    products = problem.data.design.size * np.sqrt(weight.sum() * np.sum(u[:n] ** 2 / weight))
    return _PRODUCT_ROUNDING * (products + np.abs(u[n:]) @ np.abs(problem.region.rows.matrix))


def _balanced(problem: Problem, guess: Multipliers, no_less: Mask, no_more: Mask) -> Vector:
    """The multipliers of all rows, moved within their ranges to cancel forbidden pulls.

    An unpenalized coefficient can bear no pull towards a side on which it has no bound, and
    towards a distant bound the least pull would spoil the gap.
    """
    assert isinstance(problem.loss, KnownLoss)
    rows = problem.region.rows
    low, high = problem.loss.slope_range(problem.y)
    low = np.append(problem.weight * low, np.where(np.isfinite(rows.lower), -np.inf, 0.0))
    high = np.append(problem.weight * high, np.where(np.isfinite(rows.upper), np.inf, 0.0))
    u = np.clip(np.append(guess.rows, guess.linear), low, high)
    ease = np.append(problem.weight, np.ones(len(guess.linear)))
    bare = np.flatnonzero(no_less | no_more)
    X = problem.X if 2 * len(bare) > problem.size else problem.X[:, bare]
    index = np.arange(problem.size) if X is problem.X else bare
    X, no_less, no_more = stack_rows([X, rows.matrix[:, index]]), no_less[index], no_more[index]
    X = dense(X) if 2 * X.size > len(u) * len(index) else X  # As for the intercept alone.
    held = no_less & no_more
    for _ in range(_BALANCE_ROUNDS):
        pull, rounding = -(u @ X), _pull_rounding(problem, u)[index] / 2
        forbidden = (no_less & (pull < -rounding)) | (no_more & (pull > rounding))
        held |= forbidden
        if not forbidden.any() or np.count_nonzero(held) > _BALANCE_LIMIT:
            break
        room = np.minimum(np.minimum(u - low, high - u), ease * np.abs(u / ease).max())
        u = np.clip(u + _least_move(X[:, held], room, pull[held]), low, high)
    return u


def _least_move(columns: Matrix, room: Vector, target: Vector) -> Vector:
    """The move with ``columns' move = target`` that has the least ``sum(move**2 / room)``."""
    root = np.sqrt(room)
    scaled, wide = scale_rows(root, columns), len(target) > len(room)
    values, vectors = np.linalg.eigh(dense(scaled @ scaled.T if wide else scaled.T @ scaled))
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
        borne = np.where(norm.covered, np.clip(rest, low, high), rest)
        gauge = max(gauge, norm.gauge(share + rest - borne))
        rest[:] = borne
    outside = (rest < low) | (rest > high)
    return float(np.min(np.clip(rest, low, high)[outside] / rest[outside], initial=1 / gauge))
