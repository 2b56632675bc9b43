"""Mehrotra's predictor-corrector steps on the segments of piecewise quadratic terms.

With ``z = A x``, the conditions are that ``linear + A'u = 0`` for the rows' multipliers u, which
add up their segments' slopes v; that ``z - origin - compliance * v`` is the excess at the upper
limit of v less that at the lower; and that each excess times the slack of its limit is zero.
"""

from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.model.problem import Problem
from lossreg.solvers.interior.coupled import Coupled
from lossreg.solvers.interior.equations import Stack, equations_of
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


class Iterate:
    """The first rows of the stack are the problem's design."""

    def __init__(
        self,
        problem: Problem,
        stack: Stack,
        segments: Segments,
        linear: Vector,
        x: Vector,
        clock: Clock,
    ) -> None:
        scale = problem.n  # The usual size of the objective, and of its curvature.
        self.stack = stack
        self.segments = segments
        self.linear = linear
        self.smooth = problem.loss if problem.loss.pieces is None else None
        self.clock = clock
        self.equations = (
            Coupled(stack, problem) if problem.loss.is_coupled else equations_of(stack, scale)
        )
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
        products = (scale + violations @ self.slacks) / max(len(self.slacks), 1)
        self.excesses = violations + products / self.slacks
        self._is_at_limit = np.zeros(len(self.slacks), bool)

    @property
    def complementarity(self) -> float:
        """The duality gap, once the residuals are gone."""
        return float(self.slacks @ self.excesses)

    def step(self) -> None:
        self._factorize(self._softness())
        predictor = self._direction(np.zeros(len(self.slacks)))
        length = min(self._longest(predictor), 1.0)
        slacks = self.slacks + length * predictor.slacks
        reached = slacks @ (self.excesses + length * predictor.excesses)
        gap = self.complementarity
        target = gap * (reached / gap) ** 3 / len(slacks) if gap > 0 else 0.0
        move = self._direction(target - predictor.slacks * predictor.excesses)

        length = min(_TO_BOUNDARY * self._longest(move), 1.0)
        length, model_error = self._trusted(move.x, length)
        # Near the end, whichever of a slack and its excess falls faster is going to zero.
        self._is_at_limit = move.slacks * self.excesses < move.excesses * self.slacks
        self.x = self.x + length * move.x
        self.slopes += length * move.slopes
        self.slacks += length * move.slacks
        self.excesses += length * move.excesses
        self.infeasibility = (1 - length) * self.infeasibility + model_error
        self._differentiate()

    def crossed_over(self) -> tuple[Vector, Vector, Vector]:
        """The point, the multipliers and the kinks of a crossover. The steps can go on after it."""
        other = copy(self)
        other.slopes = self.slopes.copy()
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
        rates = self.smooth.hessian_times(fitted, change)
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
        self._factorize(
            segments.compliance + barrier * np.where(is_held, _CROSSOVER, 1 / _CROSSOVER)
        )
        for _ in range(_CROSSOVER_STEPS):
            self._differentiate()
            x, slopes = self._solve(np.where(is_held, 0.0, self._residuals))
            self.x = self.x + x
            self.slopes += np.where(is_held, 0.0, slopes)
        # A smooth loss's new gradient has the rounding error of the fitted values. Its linear
        # prediction has not, and so balances the other multipliers exactly.
        predicted = np.empty(0)
        if self.smooth is not None:
            change = self.smooth.hessian_times(self._fitted, self.stack.blocks[0] @ x)
            predicted = self.multipliers[: len(change)] + change
        self._differentiate()
        self.multipliers[: len(predicted)] = predicted
        is_kink = ~is_held & (segments.compliance == 0)
        kinks = np.full(len(self.multipliers), np.nan)
        kinks[segments.rows[is_kink]] = segments.origin[is_kink]
        return kinks

    def _differentiate(self) -> None:
        segments = self.segments
        z = self.stack.times(self.x)
        self._residuals = z[segments.rows] - segments.origin - segments.compliance * self.slopes
        self.multipliers = segments.constant + segments.totals(self.slopes)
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

    def _factorize(self, softness: Vector) -> None:
        self._stiffness = 1 / np.maximum(softness, 1 / self.equations.stiffest)
        self._weights = self._curvatures + self.segments.totals(self._stiffness) + _SOFTEST
        if isinstance(self.equations, Coupled):
            self.equations.fitted = self._fitted
        self.clock.call(partial(self.equations.factorize, self._weights), self.equations.operations)

    def _solve(self, residuals: Vector) -> tuple[Vector, Vector]:
        """The moves of x and the slopes. Each slope moves by its stiffness times its residual."""
        rows = self.segments.rows
        shift = self.segments.totals(self._stiffness * residuals) / self._weights
        x, changes = self.equations.solve(-self._gradient, shift)
        return x, self._stiffness * ((changes / self._weights)[rows] + (residuals - shift[rows]))

    def _direction(self, targets: Vector) -> Direction:
        """Newton's step towards these products of the slacks and their excesses."""
        aims = targets / self.slacks
        pulls = np.bincount(self.limited, self.signs * aims, len(self.slopes))
        x, slopes = self._solve(self._residuals + pulls)
        slacks = self.signs * slopes[self.limited]
        return Direction(x, slopes, slacks, aims - self.excesses * (1 + slacks / self.slacks))

    def _longest(self, move: Direction) -> float:
        """The length at which a slack or an excess would reach zero."""
        fastest = -min(
            np.min(move.slacks / self.slacks, initial=0.0),
            np.min(move.excesses / self.excesses, initial=0.0),
        )
        return 1 / fastest if fastest > 0 else np.inf
