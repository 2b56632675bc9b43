"""Losses for two classes, with y as -1 and +1. ``y * f`` is the margin."""

from dataclasses import dataclass
from typing import Any, ClassVar, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp, opaque
from lossreg.data.labels import read_signs
from lossreg.model.losses import (
    KnownLoss,
    Likelihood,
    PiecewiseLoss,
    SigmoidLoss,
    x_log_x,
)
from lossreg.model.pieces import Pieces
from lossreg.model.sigmoid import Sigmoid
from lossreg.terms.loss import Loss


class MarginLoss(Loss, KnownLoss):
    """A loss that depends on the margin alone."""

    classification = True

    def expr(self, y: Any, f: Expression) -> Expression:
        """The loss of each row. ``y`` holds -1 and +1, or any two labels."""
        return self.formula(y if isinstance(y, cp.Expression) else read_signs(y), opaque(f))


@final
@dataclass(frozen=True, eq=False, repr=False)
class Hinge(MarginLoss, PiecewiseLoss):
    """The support vector machine's loss: the sum of ``max(0, 1 - y * f)``.

    >>> from lossreg import L2
    >>> (Hinge() + 0.1 * L2()).fit([[-2], [2]], ["no", "yes"]).coef.round(9)
    array([0.5])
    """

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return np.maximum(1 - y * f, 0.0)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.pos(1 - cp.multiply(y, f))

    def pieces(self, y: Vector) -> Pieces:
        slopes = [np.minimum(-y, 0.0), np.maximum(-y, 0.0)]
        return Pieces(breaks=[y], slopes=slopes, curvatures=[0.0, 0.0])


@final
@dataclass(frozen=True, eq=False, repr=False)
class SquaredHinge(MarginLoss, PiecewiseLoss):
    """The sum of ``max(0, 1 - y * f)**2``.

    >>> from lossreg import L2
    >>> (SquaredHinge() + 2 * L2()).fit([[-1], [1]], ["no", "yes"]).coef.round(9)
    array([0.5])
    """

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return np.maximum(1 - y * f, 0.0) ** 2

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.square(cp.pos(1 - cp.multiply(y, f)))

    def pieces(self, y: Vector) -> Pieces:
        below, above = np.where(y > 0, 2.0, 0.0), np.where(y < 0, 2.0, 0.0)
        return Pieces(breaks=[y], slopes=[-below, above], curvatures=[below, above])


@final
@dataclass(frozen=True, eq=False, repr=False)
class Exponential(MarginLoss, SigmoidLoss):
    """AdaBoost's loss: the sum of ``exp(-y * f)``. ``f`` estimates half the log odds.

    >>> Exponential().fit([[0]] * 4, [0, 1, 1, 1]).predict_proba([[0]]).round(9)
    array([[0.25, 0.75]])
    """

    log_odds_factor = 2.0

    def row_values(self, y: Vector, f: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return np.exp(-y * f)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.exp(-cp.multiply(y, f))

    def sigmoid(self, y: Vector) -> Sigmoid:
        return Sigmoid(rate=-y, shift=0 * y, scale=-y, offset=0 * y, saturation=0.0)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return np.where(y > 0, -np.inf, 0.0), np.where(y > 0, 0.0, np.inf)

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        return x_log_x(np.abs(u)) - np.abs(u)

    def recession(self, y: Vector) -> Vector:
        return y


class LogLoss(MarginLoss, SigmoidLoss):
    """The sum of ``log(1 + exp(-steepness * y * f))``."""

    steepness: ClassVar[float]

    def row_values(self, y: Vector, f: Vector) -> Vector:
        margin = self.steepness * y * f  # Several times faster than logaddexp.
        return np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0.0)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.logistic(-self.steepness * cp.multiply(y, f))

    def sigmoid(self, y: Vector) -> Sigmoid:
        rate = -self.steepness * y
        return Sigmoid(rate=rate, shift=0 * y, scale=rate, offset=0 * y, saturation=1.0)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return np.minimum(-self.steepness * y, 0.0), np.maximum(-self.steepness * y, 0.0)

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        wrong = np.abs(u) / self.steepness
        return x_log_x(wrong) + x_log_x_of_complement(wrong)

    def recession(self, y: Vector) -> Vector:
        return y

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Logistic(LogLoss):
    """Logistic regression: the sum of ``log(1 + exp(-y * f))``. ``f`` estimates the log odds.

    >>> round(Logistic().fit([[0]] * 4, [0, 1, 1, 1]).intercept, 6)  # log(3)
    1.098612
    """

    steepness = log_odds_factor = 1.0


@final
@dataclass(frozen=True, eq=False, repr=False)
class BinomialDeviance(LogLoss):
    """The sum of ``log(1 + exp(-2 * y * f))``. ``f`` estimates half the log odds.

    >>> round(BinomialDeviance().fit([[0]] * 4, [0, 1, 1, 1]).intercept, 6)  # log(3) / 2
    0.549306
    """

    steepness = log_odds_factor = 2.0


def x_log_x_of_complement(x: Vector) -> Vector:
    """``(1 - x) * log(1 - x)``, with all its digits where x is small."""
    return (1 - x) * np.log1p(-np.where(x < 1, x, 0.0))
