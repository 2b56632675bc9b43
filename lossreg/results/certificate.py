"""Lower bounds on the optimum, by weak duality. Nothing here changes a solver's point.

Write the objective as ``sum_k g_k(A_k theta) + R(theta)``. The ``g_k`` are the loss, the linear
constraints and the penalties of linear maps, and ``R`` is the other penalties within the bounds.
For any multipliers ``u_k``, the optimum is at least

    -sum_k g_k*(u_k) - R*(-sum_k A_k' u_k),

where ``*`` is the convex conjugate. ``R*`` is at most the sum of its parts' conjugates, at any
split of its argument among them. A solver may suggest the multipliers and the split, but is not
trusted: they are made dual feasible here, and the bound is evaluated from the data.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    EPS,
    Mask,
    Matrix,
    Vector,
    accurate_product,
    clip,
    dense,
    gram,
    scale_rows,
    stack_rows,
)
from lossreg.model.composite import Composite
from lossreg.model.norms import Norm
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers, read_multipliers, with_budgets
from lossreg.results.solution import Solution
from lossreg.semidefinite import (
    cross_products,
    damped_solver,
    is_nearly_thin,
    is_thin,
    woodbury_solver,
)

_PRODUCT_ROUNDING = 8 * EPS  # The error in an inner product, relative to its factors' lengths.
_CANCELLED = 1e-12  # A multiplier that a projection leaves this share of was meant to be zero.
_PROJECTION_ROUNDS = 12
_ROUGH_SHARE = 0.01  # A move by a less accurate solver may leave this share of the gradient.
_PROPORTIONAL_ROUNDS = 4
_DAMPING = 1e-11  # It keeps a Newton step short along directions that the loss cannot see.
_LONGEST_STEP = 2.0  # In the fitted values.
_PROJECTION_LIMIT = 4000  # With more rows and unpenalized columns, multipliers are not projected.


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
    mapped = _Mapped(problem, problem.mapped_terms(penalty), theta)
    boxed = penalty.separable.within(region.lower, region.upper)
    l1 = penalty.separable.l1
    low, high = boxed.dual_bounds
    unpenalized = ~penalty.covered
    can_fall = unpenalized & (theta > region.lower)
    can_rise = unpenalized & (theta < region.upper)
    u, rest, rounding = mapped.feasible(guess, can_fall, can_rise)

    # Split the negative gradient: the norms take their guess, and the separable part the rest.
    shares = [norm.covered * v for norm, v in zip(penalty.norms, guess.norms, strict=True)]
    for share in shares:
        rest = rest - share
        rounding = rounding + _PRODUCT_ROUNDING * np.abs(share)
    within_l1 = clip(rest, -l1, l1)
    noise = clip(rest - within_l1, -rounding, rounding)
    rest = np.where(np.abs(rest) <= l1 + rounding, within_l1, rest - noise)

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
    bound = -sum(conjugates) - _PRODUCT_ROUNDING * sum(map(abs, conjugates))
    multipliers = Multipliers(u, guess.budget_duals, guess.norms)
    return (bound if bound > problem.floor else problem.floor), multipliers


class _Mapped:
    """The terms ``g_k(A_k theta)``, with their multipliers stacked into one vector ``u``."""

    def __init__(self, problem: Problem, terms: list[Composite[Any]], theta: Vector) -> None:
        self.problem = problem
        self.terms = terms
        self.theta = theta
        self.loss = problem.loss
        lows, highs = zip(*[term.function.dual_bounds for term in self.terms], strict=True)
        self.low = reduce(np.append, lows)
        self.high = reduce(np.append, highs)

    def split(self, u: Vector) -> Iterator[tuple[Composite[Any], Vector]]:
        for term in self.terms:
            yield term, u[: len(term)]
            u = u[len(term) :]

    def is_outside_dual_bounds(self, u: Vector) -> bool:
        excess = np.abs(clip(u, self.low, self.high) - u)
        return bool(np.any(excess > _PRODUCT_ROUNDING * np.abs(u)))

    def near(self, term: Composite[Any]) -> Vector:
        """Where the term's multipliers are nearly its gradient, and a coupled loss's exactly."""
        return self.fitted if term is self.terms[0] else term.map @ self.theta

    @cached_property
    def fitted(self) -> Vector:
        return self.problem.fitted(self.theta)

    def neg_gradient(self, u: Vector) -> Vector:
        return -reduce(np.add, (part @ term.map for term, part in self.split(u)))

    def rounding(self, u: Vector) -> Vector:
        """A product this small is zero for matrices that differ from ours by rounding alone."""
        (loss, rows), *others = self.split(u)
        sizes = loss.map.adjoint_sizes(rows)
        # The other multipliers solve equations in the loss's gradient, and share its error.
        for term, part in others:
            sizes = sizes + term.map.adjoint_sizes(np.abs(part) + np.abs(rows).sum())
        return _PRODUCT_ROUNDING * sizes

    def feasible(
        self, guess: Multipliers, can_fall: Mask, can_rise: Mask
    ) -> tuple[Vector, Vector, Vector]:
        """Dual feasible multipliers, their negative gradient, and its rounding error.

        Dual feasibility needs a gradient of zero for each free, unpenalized coefficient. One with a
        distant bound is treated alike, since any gradient towards that bound would widen the gap.
        """
        u = clip(guess.rows, self.low, self.high)
        if self.loss.is_coupled:
            u[: len(self.fitted)] = self.loss.gradient(self.fitted)
        is_known = guess.neg_gradient is not None and not np.count_nonzero(u != guess.rows)
        neg_gradient = guess.neg_gradient if is_known else self.neg_gradient(u)
        rounding = self.rounding(u)
        assert neg_gradient is not None
        if not np.count_nonzero(_violates(neg_gradient, rounding, can_fall, can_rise)):
            return u, neg_gradient, rounding
        is_matrix = not (self.loss.is_coupled or self.terms[0].map.outputs > 1)
        project = self._projected if is_matrix else self._after_newton_steps
        u, index, projected = project(u, can_fall, can_rise)
        neg_gradient = self.neg_gradient(u)
        neg_gradient[index] = projected  # Those products are more accurate.
        return u, neg_gradient, self.rounding(u)

    def _projected(self, u: Vector, can_fall: Mask, can_rise: Mask) -> tuple[Vector, Any, Vector]:
        """The multipliers, moved within their bounds until those gradients vanish.

        The entries that it has looked at follow, and then their negative gradient.

        If that leaves too little room, the last rounds move each in proportion to its size, beyond
        its bounds if need be. Shrinking all of them then brings it back.
        """
        weight = np.concatenate([term.function.weight for term in self.terms])
        index: Any = np.flatnonzero(can_fall | can_rise)
        index = slice(None) if 2 * len(index) > len(can_fall) else index  # Dense X is not copied.
        A = stack_rows([term.map.columns(index) for term in self.terms])
        A = dense(A) if 2 * A.size > A.shape[0] * A.shape[1] else A  # As for the intercept alone.
        can_fall = can_fall[index]
        can_rise = can_rise[index]
        zeroed = can_fall & can_rise
        neg_gradient = -accurate_product(u, A)
        for count in range(_PROJECTION_ROUNDS + _PROPORTIONAL_ROUNDS):
            violating = _violates(neg_gradient, self.rounding(u)[index], can_fall, can_rise)
            zeroed |= violating
            is_large = min(int(zeroed.sum()), len(u)) > _PROJECTION_LIMIT
            if not violating.any() or (is_large and not is_nearly_thin(A)):
                break
            room = np.minimum(u - self.low, self.high - u)
            room = np.minimum(room, weight * np.abs(u / weight).max())
            is_within = count < _PROJECTION_ROUNDS
            columns = A if zeroed.all() else A[:, zeroed]
            room = room if is_within else np.abs(u)
            move = _rough_move(columns, room, neg_gradient[zeroed])
            if move is None and is_large and not is_thin(columns):
                break
            if move is None:
                move = _least_move(columns, room, neg_gradient[zeroed])
            u = np.where(np.abs(u + move) <= _CANCELLED * np.abs(u), 0.0, u + move)
            u = clip(u, self.low, self.high) if is_within else u
            neg_gradient = -accurate_product(u, A)
        return u, index, neg_gradient

    def _after_newton_steps(
        self, u: Vector, can_fall: Mask, can_rise: Mask
    ) -> tuple[Vector, Any, Vector]:
        """The same, where the loss's multipliers stay its gradient at fitted values that move."""
        design = self.terms[0].map
        n = len(self.fitted)
        free = np.flatnonzero(can_fall | can_rise)
        others = [sp.csr_array(term.map.columns(free)) for term in self.terms[1:]]
        A = sp.vstack([sp.csr_array((0, len(free))), *others], format="csr")
        weight = np.concatenate([term.function.weight for term in self.terms])[n:]
        columns = design.part(free)
        zeroed = (can_fall & can_rise)[free]
        u = u.copy()
        u[:n] = self.loss.gradient(self.fitted)
        neg_gradient = -(columns.accurate_adjoint(u[:n]) + u[n:] @ A)
        for _ in range(_PROJECTION_ROUNDS):
            violating = _violates(
                neg_gradient, self.rounding(u)[free], can_fall[free], can_rise[free]
            )
            zeroed |= violating
            if not violating.any() or zeroed.sum() > _PROJECTION_LIMIT:
                break
            index = np.flatnonzero(zeroed)
            move = np.zeros(len(free))
            room = n * np.minimum(np.minimum(u - self.low, self.high - u)[n:], weight)
            products = self.loss.hessian(columns, self.fitted, index, _DAMPING)
            products = products + gram(A[:, index], room)
            move[index] = damped_solver(products)(neg_gradient[index])
            change = columns @ move
            length = 1 / max(np.abs(change).max() / _LONGEST_STEP, 1.0)
            self.fitted = self.fitted + length * change
            u[:n] = self.loss.gradient(self.fitted)
            u[n:] = clip(u[n:] + length * room * (A @ move), self.low[n:], self.high[n:])
            neg_gradient = -(columns.accurate_adjoint(u[:n]) + u[n:] @ A)
        return u, free, neg_gradient


def _violates(neg_gradient: Vector, rounding: Vector, can_fall: Mask, can_rise: Mask) -> Mask:
    return np.where(neg_gradient < 0, can_fall, can_rise) & (np.abs(neg_gradient) > rounding)


def _rough_move(columns: Matrix, room: Vector, target: Vector) -> Vector | None:
    """The least move by a quicker solver, if the columns suit it and it comes near the target."""
    if len(target) > len(room) or is_thin(columns) or not is_nearly_thin(columns):
        return None
    with np.errstate(all="ignore"):  # Conjugate gradients may break down, and the move then misses.
        move = room * (columns @ woodbury_solver(columns, room)(target))
        miss = np.abs(move @ columns - target).max()
    return move if miss <= _ROUGH_SHARE * np.abs(target).max() else None


def _least_move(columns: Matrix, room: Vector, target: Vector) -> Vector:
    """The move with ``columns' move = target`` that has the least ``sum(move**2 / room)``."""
    if len(target) <= len(room):
        return room * (columns @ damped_solver(cross_products(columns, room))(target))
    root = np.sqrt(room)
    scaled = scale_rows(root, columns)
    return root * damped_solver(scaled @ scaled.T)(scaled @ target)


def _shrinkage(
    rest: Vector, low: Vector, high: Vector, norms: tuple[Norm, ...], shares: list[Vector]
) -> float:
    """The factor on the multipliers that makes every conjugate finite.

    First, what lies outside the separable part's dual bounds moves from ``rest`` to the norms.
    """
    gauge = 1.0
    for norm, share in zip(norms, shares, strict=True):
        kept = np.where(norm.covered, clip(rest, low, high), rest)
        gauge = max(gauge, norm.gauge(share + rest - kept))
        rest[:] = kept
    return min(_share_within(rest, low, high), 1 / gauge)


def _share_within(v: Vector, low: Vector, high: Vector) -> float:
    """The largest factor up to 1 that brings ``v`` within limits around zero."""
    inside = clip(v, low, high)
    outside = ((inside != v) & (v != 0)).nonzero()[0]
    return max(float(np.minimum.reduce(inside[outside] / v[outside], initial=1.0)), 0.0)
