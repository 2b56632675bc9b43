"""Moving multipliers until they leave no gradient on the unpenalized coefficients."""

from collections.abc import Iterator
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import (
    EPS,
    Indices,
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
from lossreg.data.linear_map import LinearMap
from lossreg.model.composite import Composite
from lossreg.model.problem import Problem
from lossreg.results.multipliers import Multipliers
from lossreg.semidefinite import (
    COLUMNS_PER_LONG_ROW,
    cross_products,
    damped_solver,
    is_nearly_thin,
    is_thin,
    woodbury_solver,
)

PRODUCT_ROUNDING = 8 * EPS  # The error in an inner product, relative to its factors' lengths.
_CANCELLED = 1e-12  # A multiplier that a projection leaves this share of was meant to be zero.
_PROJECTION_ROUNDS = 12
_ROUGH_SHARE = 0.01  # A move by a less accurate solver may leave this share of the gradient.
_PROPORTIONAL_ROUNDS = 4
_NEAR = 10  # A gradient within this multiple of its rounding error needs only a tiny move.
_DAMPING = 1e-11  # It keeps a Newton step short along directions that the loss cannot see.
_LONGEST_STEP = 2.0  # In the fitted values.
_PROJECTION_LIMIT = 4000  # With more rows and unpenalized columns, multipliers are not projected.


class MappedTerms:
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
        return bool(np.any(excess > PRODUCT_ROUNDING * np.abs(u)))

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
        if self.loss.is_coupled:  # Its multipliers have the rounding error of the fitted values.
            rows = np.abs(rows) + self.loss.derivatives(self.fitted)[1] * np.abs(self.fitted)
        sizes = loss.map.adjoint_sizes(rows)
        # The other multipliers solve equations in the loss's gradient, and share its error.
        for term, part in others:
            sizes = sizes + term.map.adjoint_sizes(np.abs(part) + np.abs(rows).sum())
        return PRODUCT_ROUNDING * sizes

    def feasible(
        self, guess: Multipliers, can_fall: Mask, can_rise: Mask
    ) -> tuple[Vector, Vector, Vector]:
        """Dual feasible multipliers, their negative gradient, and its rounding error.

        Dual feasibility needs a gradient of zero for each free, unpenalized coefficient. One with a
        distant bound is treated alike, since any gradient towards that bound would widen the gap.
        """
        u = clip(guess.rows, self.low, self.high)
        if self.loss.is_coupled:
            if guess.fitted is not None:
                self.fitted = guess.fitted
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

        If that leaves too little room, or little but rounding error, the last rounds move each in
        proportion to its size, beyond its bounds if need be. Shrinking all then brings it back.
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
        rounding = self.rounding(u)[index]
        is_within = True
        for count in range(1, 1 + _PROJECTION_ROUNDS + _PROPORTIONAL_ROUNDS):
            violating = _violates(neg_gradient, rounding, can_fall, can_rise)
            zeroed |= violating
            is_large = min(int(zeroed.sum()), len(u)) > _PROJECTION_LIMIT
            if not violating.any() or (is_large and not is_nearly_thin(A)):
                break
            room = np.minimum(u - self.low, self.high - u)
            room = np.minimum(room, weight * np.abs(u / weight).max())
            columns = A if zeroed.all() else A[:, zeroed]
            room = room if is_within else np.abs(u)
            rough = _rough_solution(columns, room, neg_gradient[zeroed])
            if rough is not None:
                move = room * (columns @ rough)
            elif is_large and not is_thin(columns):
                break
            else:
                move = _least_move(columns, room, neg_gradient[zeroed])
            u = np.where(np.abs(u + move) <= _CANCELLED * np.abs(u), 0.0, u + move)
            u = clip(u, self.low, self.high) if is_within else u
            neg_gradient = -accurate_product(u, A)
            rounding = self.rounding(u)[index]
            is_far = _violates(neg_gradient, _NEAR * rounding, can_fall, can_rise).any()
            is_within = is_within and bool(is_far) and count < _PROJECTION_ROUNDS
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
            if not violating.any():
                break
            index = np.flatnonzero(zeroed)
            room = n * np.minimum(np.minimum(u - self.low, self.high - u)[n:], weight)
            step = self._newton_step(columns, index, A[:, index], room, neg_gradient[index])
            if step is None:
                break
            move = np.zeros(len(free))
            move[index] = step
            change = columns @ move
            length = 1 / max(np.abs(change).max() / _LONGEST_STEP, 1.0)
            self.fitted = self.loss.following(self.fitted, length * change)
            u[:n] = self.loss.gradient(self.fitted)
            u[n:] = clip(u[n:] + length * room * (A @ move), self.low[n:], self.high[n:])
            neg_gradient = -(columns.accurate_adjoint(u[:n]) + u[n:] @ A)
        return u, free, neg_gradient

    def _newton_step(
        self, X: LinearMap, index: Indices, A: Matrix, room: Vector, target: Vector
    ) -> Vector | None:
        """Solve with the Hessian on these columns plus ``A' diag(room) A``. None if too large."""
        n = len(self.fitted)
        is_wide = COLUMNS_PER_LONG_ROW * n <= len(index) and n <= _PROJECTION_LIMIT
        if is_wide and A.shape[0] and is_thin(A):
            long = sp.csr_array((self.loss.hessian_root(self.fitted) @ X)[:, index])
            rows = sp.vstack([long, A], format="csr")
            rough = _rough_solution(rows, np.append(np.ones(n), room), target)
            if rough is not None:
                return rough
        if len(index) > _PROJECTION_LIMIT:
            return None
        products = self.loss.hessian(X, self.fitted, index, _DAMPING) + gram(A, room)
        return damped_solver(products)(target)


def _violates(neg_gradient: Vector, rounding: Vector, can_fall: Mask, can_rise: Mask) -> Mask:
    return np.where(neg_gradient < 0, can_fall, can_rise) & (np.abs(neg_gradient) > rounding)


def _rough_solution(columns: Matrix, room: Vector, target: Vector) -> Vector | None:
    """Solve with ``columns' diag(room) columns`` by a quicker solver. None if that misses."""
    if len(target) > len(room) or is_thin(columns) or not is_nearly_thin(columns):
        return None
    with np.errstate(all="ignore"):  # Conjugate gradients may break down, and then they miss.
        solution = woodbury_solver(columns, room)(target)
        miss = np.abs((room * (columns @ solution)) @ columns - target).max()
    return solution if miss <= _ROUGH_SHARE * np.abs(target).max() else None


def _least_move(columns: Matrix, room: Vector, target: Vector) -> Vector:
    """The move with ``columns' move = target`` that has the least ``sum(move**2 / room)``."""
    if len(target) <= len(room):
        return room * (columns @ damped_solver(cross_products(columns, room))(target))
    root = np.sqrt(room)
    scaled = scale_rows(root, columns)
    return root * damped_solver(scaled @ scaled.T)(scaled @ target)
