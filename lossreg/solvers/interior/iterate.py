"""Mehrotra's predictor-corrector steps on the segments of piecewise quadratic terms.

With ``z = A x``, the conditions are that ``linear + A'u = 0`` for the rows' multipliers u, which
add up their segments' slopes v; that ``z - origin - compliance * v`` is the excess at the upper
limit of v less that at the lower; and that each excess times the slack of its limit is zero.
The rows of group norms have balls in the place of segments.
"""

from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.interior.balls import BallMove, Balls
from lossreg.solvers.interior.cones import Cones
from lossreg.solvers.interior.coupled import Coupled
from lossreg.solvers.interior.equations import Equations, Stack, equations_of
from lossreg.solvers.interior.segments import Segments

_TO_BOUNDARY = 0.995  # The share of the way to the nearest limit that a step may go.
_TRUSTED_MOVE = 2.0  # Of a fitted value, within which a smooth loss's model is trusted.
_MOST_CURVATURE = 1.5  # Of that loss along a longer step, relative to its model's.
_SOFTEST = 1e-30  # The least weight of a row.
_CROSSOVER = 1e6  # The factor by which the weights of the final segments grow, and the others fall.
_CROSSOVER_STEPS = 3


class Direction(NamedTuple):
    x: Vector
    slopes: Vector
    slacks: Vector
    excesses: Vector
    balls: BallMove


class Iterate:
    """The first rows of the stack are the problem's design, and the last those of the balls."""

    def __init__(
        self,
        problem: Problem,
        stack: Stack,
        segments: Segments,
        balls: Balls,
        linear: Vector,
        x: Vector,
        clock: Clock,
    ) -> None:
        scale = problem.n  # The usual size of the objective, and of its curvature.
        self.stack = stack
        self.segments = segments
        self.balls = balls
        self.linear = linear
        self.problem = problem
        self.smooth = problem.loss if problem.loss.pieces is None else None
        self.clock = clock
        self._grouped = slice(len(segments.constant) - len(balls.group), None)
        self._plain = None if len(balls) or problem.loss.is_coupled else equations_of(stack, scale)
        self.x = x
        self.infeasibility = 1.0  # The share of the first residuals that is left.

        low, high = segments.low, segments.high
        has_low, has_high = np.isfinite(low), np.isfinite(high)
        # Each finite limit has a segment, a slack, and an excess. The sign is +1 for a lower one.
        self.limited = np.append(np.flatnonzero(has_low), np.flatnonzero(has_high))
        self.signs = np.append(np.ones(has_low.sum()), -np.ones(has_high.sum()))
        self.limits = np.append(low[has_low], high[has_high])
        inset = np.minimum((high - low) / 2, np.sqrt(scale))
        self.slopes = np.zeros(len(low))
        np.maximum(self.slopes, low + inset, out=self.slopes, where=has_low)
        np.minimum(self.slopes, high - inset, out=self.slopes, where=has_high)
        self.slacks = self.signs * (self.slopes[self.limited] - self.limits)
        self._differentiate()
        violations = np.maximum(-self.signs * self._residuals[self.limited], 0.0)
        products = (scale + violations @ self.slacks) / max(len(self.slacks) + len(balls), 1)
        balls.start_at(self._z[self._grouped], products)
        self.excesses = violations + products / self.slacks
        self._is_at_limit = np.zeros(len(self.slacks), bool)

    @property
    def complementarity(self) -> float:
        """The duality gap, once the residuals are gone."""
        return float(self.slacks @ self.excesses) + self.balls.complementarity

    def step(self) -> None:
        balls = self.balls
        self._factorize(self._softness(), 1.0)
        predictor = self._direction(np.zeros(len(self.slacks)), balls.aims(0.0, None))
        length = min(self._longest(predictor), 1.0)
        slacks = self.slacks + length * predictor.slacks
        reached = slacks @ (self.excesses + length * predictor.excesses)
        reached += balls.reached(predictor.balls, length)
        gap = self.complementarity
        target = gap * (reached / gap) ** 3 / (len(slacks) + len(balls)) if gap > 0 else 0.0
        targets = target - predictor.slacks * predictor.excesses
        move = self._direction(targets, balls.aims(target, predictor.balls))

        length = min(_TO_BOUNDARY * self._longest(move), 1.0)
        length, model_error = self._trusted(move.x, length)
        # Near the end, whichever of a slack and its excess falls faster is going to zero.
        self._is_at_limit = move.slacks * self.excesses < move.excesses * self.slacks
        self.x = self.x + length * move.x
        self.slopes += length * move.slopes
        self.slacks += length * move.slacks
        self.excesses += length * move.excesses
        balls.advance(move.balls, length)
        self.infeasibility = (1 - length) * self.infeasibility + model_error
        self._differentiate()

    def crossed_over(self) -> tuple[Vector, Vector, Vector]:
        """The point, the multipliers and the kinks of a crossover. The steps can go on after it."""
        other = copy(self)
        other.slopes = self.slopes.copy()
        other.balls = copy(self.balls)
        kinks = other._cross_over()
        return other.x, other.multipliers, kinks

    def _trusted(self, move: Vector, length: float) -> tuple[float, float]:
        """The length, halved while a smooth loss is far more curved than its quadratic model.

        The relative error of the model's gradient at that length follows.
        """
        if self.smooth is None:
            return length, 0.0
        X = self.stack.blocks[0]
        fitted, change = X @ self.x, X @ move
        gradient = self.smooth.derivatives(fitted)[0]
        rates = self.smooth.hessian_product(fitted)(change)
        while True:
            actual = self.smooth.derivatives(fitted + length * change)[0] - gradient
            predicted = length * rates
            is_long = length * np.abs(change).max() > _TRUSTED_MOVE
            if not is_long or actual @ change <= _MOST_CURVATURE * (predicted @ change):
                error = np.abs(actual - predicted).sum()
                return length, error / (np.abs(gradient).sum() + error) if error else 0.0
            length /= 2

    def _cross_over(self) -> Vector:
        """Put each slope on its limit, or else its row on its segment.

        Returns the kink that each row is on, or NaN.
        """
        segments = self.segments
        is_held = np.zeros(len(self.slopes), bool)
        is_held[self.limited[self._is_at_limit]] = True
        barrier = self._softness() - segments.compliance
        self.slopes[self.limited[self._is_at_limit]] = self.limits[self._is_at_limit]
        is_zero = self.balls.are_zero()
        self._factorize(
            segments.compliance + barrier * np.where(is_held, _CROSSOVER, 1 / _CROSSOVER),
            np.where(is_zero, _CROSSOVER, 1.0),
        )
        for _ in range(_CROSSOVER_STEPS):
            self._differentiate()
            residuals = np.where(is_held, 0.0, self._residuals), is_zero * self._z[self._grouped]
            x, slopes, of_balls = self._solve(*residuals)
            self.balls.add_to_slopes(of_balls)
            self.x = self.x + x
            self.slopes += np.where(is_held, 0.0, slopes)
        # A smooth loss's new gradient has the rounding error of the fitted values. Its linear
        # prediction has not, and so balances the other multipliers exactly.
        predicted = np.empty(0)
        if self.smooth is not None:
            change = self.smooth.hessian_product(self._fitted)(self.stack.blocks[0] @ x)
            predicted = self.multipliers[: len(change)] + change
        self._differentiate()
        self.multipliers[: len(predicted)] = predicted
        is_kink = ~is_held & (segments.compliance == 0)
        kinks = np.full(len(self.multipliers), np.nan)
        kinks[segments.rows[is_kink]] = segments.origin[is_kink]
        kinks[self._grouped][is_zero] = 0.0
        return kinks

    def _differentiate(self) -> None:
        segments = self.segments
        z = self._z = self.stack.times(self.x)
        self._residuals = z[segments.rows] - segments.origin - segments.compliance * self.slopes
        self.multipliers = segments.constant + segments.totals(self.slopes)
        self.multipliers[self._grouped] = self.balls.slopes
        self._curvatures = np.zeros(len(z))
        n = self.stack.blocks[0].shape[0]
        self._fitted = z[:n]
        if self.smooth is not None:
            self.multipliers[:n], self._curvatures[:n] = self.smooth.derivatives(self._fitted)
        self._gradient = self.linear + self.stack.adjoint_times(self.multipliers)

    def _softness(self) -> Vector:
        """How far z must move to change each slope by 1."""
        barrier = np.bincount(self.limited, self.excesses / self.slacks, len(self.slopes))
        return self.segments.compliance + barrier

    def _factorize(self, softness: Vector, stiffening: Vector | float) -> None:
        """The weights of the balls' rows are multiplied by ``stiffening``."""
        self._root, of_balls = self.balls.linearize()
        self.equations = self._plain or self._new_equations()
        least = 1 / self.equations.stiffest
        self._stiffness = 1 / np.maximum(softness, least)
        self._weights = self._curvatures + self.segments.totals(self._stiffness) + _SOFTEST
        self._weights[self._grouped] = 1 / np.maximum(of_balls / stiffening, least)
        self.clock.call(partial(self.equations.factorize, self._weights), self.equations.operations)

    def _new_equations(self) -> Equations:
        """The roots of the balls and of a coupled loss change in every step."""
        *blocks, grouped = self.stack.blocks
        stack = Stack([*blocks, self._root @ grouped])
        problem = self.problem
        if not problem.loss.is_coupled:
            return equations_of(stack, problem.n)
        curvature = self._curvatures.sum() + _SOFTEST * problem.n
        coupled = partial(Coupled, stack, problem, self._fitted, curvature)
        n, p = problem.design.shape
        return self.clock.call(coupled, 2.0 * min(n, p) * n * p)

    def _solve(self, residuals: Vector, of_balls: Vector) -> tuple[Vector, Vector, Vector]:
        """The moves of x, and of the slopes of the segments and of the balls.

        Each slope moves by its stiffness times its residual.
        """
        rows = self.segments.rows
        shift = self.segments.totals(self._stiffness * residuals) / self._weights
        shift[self._grouped] = self._root @ of_balls
        x, changes = self.equations.solve(-self._gradient, shift)
        slopes = self._stiffness * ((changes / self._weights)[rows] + (residuals - shift[rows]))
        return x, slopes, self._root @ changes[self._grouped]

    def _direction(self, targets: Vector, of_balls: Cones) -> Direction:
        """Newton's step towards these products of slacks and excesses, and these balls' aims."""
        aims = targets / self.slacks
        pulls = np.bincount(self.limited, self.signs * aims, len(self.slopes))
        residuals = self._residuals + pulls, self._z[self._grouped] - of_balls.tail
        x, slopes, in_balls = self._solve(*residuals)
        slacks = self.signs * slopes[self.limited]
        excesses = aims - self.excesses * (1 + slacks / self.slacks)
        return Direction(x, slopes, slacks, excesses, self.balls.move(of_balls, in_balls))

    def _longest(self, move: Direction) -> float:
        """The length at which a slack or an excess would reach zero, or leave its cone."""
        fastest = -min(
            np.min(move.slacks / self.slacks, initial=0.0),
            np.min(move.excesses / self.excesses, initial=0.0),
            -self.balls.fastest_exit(move.balls),
        )
        return 1 / fastest if fastest > 0 else np.inf
