"""Losses for a numeric target. ``r`` is the residual ``y - f``."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp, opaque
from lossreg.data.numbers import as_vector, is_number, positive
from lossreg.errors import NoMinimizerError
from lossreg.model.losses import (
    Likelihood,
    Normalized,
    PiecewiseLoss,
    RowLoss,
    Scaling,
    SigmoidLoss,
    centre_of,
    clip_outliers,
    x_log_x,
)
from lossreg.model.pieces import Pieces
from lossreg.model.sigmoid import Sigmoid
from lossreg.terms.loss import Loss


class ResidualLoss(Loss, PiecewiseLoss):
    """A loss that depends on the residual alone."""

    def expr(self, y: Any, f: Expression) -> Expression:
        return self.formula(y if isinstance(y, cp.Expression) else as_vector(y, "y"), opaque(f))

    def in_unit(self, unit: float) -> tuple[RowLoss, float]:
        return self, unit

    def normalized(self, y: Vector, weight: Vector, scaling: Scaling) -> Normalized:
        shift = centre_of(y, self._quantile) if scaling.intercept else 0.0
        y, unit, outliers = clip_outliers(self, y - shift, weight, scaling)
        loss, factor = self.in_unit(unit)
        return Normalized(loss, y / unit, shift, unit, factor, outliers)

    @property
    def _quantile(self) -> float:
        """The quantile of y near which the fitted values lie."""
        return 0.5


@final
@dataclass(frozen=True, eq=False, repr=False)
class Squared(ResidualLoss):
    """Least squares: the sum of ``r**2``.

    >>> Squared().fit([[0], [1], [2]], [1, 3, 5]).coef
    array([2.])
    """

    is_squared_error = True

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return (y - f) ** 2

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.square(y - f)

    def pieces(self, y: Vector) -> Pieces:
        return Pieces(breaks=[], slopes=[-2 * y], curvatures=[2.0])

    def derivative(self, y: Vector, f: Vector) -> Vector:
        return 2 * (f - y)

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        return u * (y + u / 4)

    def slope_range(self, y: Vector) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def in_unit(self, unit: float) -> tuple[RowLoss, float]:
        return self, unit**2

    def likelihood(self) -> Likelihood:
        return Likelihood(1.0, has_scale=True)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Absolute(ResidualLoss):
    """Least absolute deviation: the sum of ``|r|``.

    >>> Absolute().fit([[0], [1], [2], [3], [4]], [0, 1, 50, 3, 4]).coef.round(9)
    array([1.])
    """

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return np.abs(y - f)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.abs(y - f)

    def pieces(self, y: Vector) -> Pieces:
        return Pieces(breaks=[y], slopes=[-1.0, 1.0], curvatures=[0.0, 0.0])

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, has_scale=True)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Huber(ResidualLoss):
    """The sum of ``r**2`` where ``|r| <= delta``, and of ``2 * delta * |r| - delta**2`` elsewhere.

    >>> Huber(delta=1).fit([[0], [1], [2], [3], [4]], [0, 1, 50, 3, 4]).coef.round(9)
    array([1.])
    """

    delta: float = 1.0

    def __post_init__(self) -> None:
        self._set(delta=positive(self.delta, "Huber's delta"))

    def row_values(self, y: Vector, f: Vector) -> Vector:
        size = np.abs(y - f)
        inner = np.minimum(size, self.delta)
        return inner * (2 * size - inner)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.huber(y - f, self.delta)

    def pieces(self, y: Vector) -> Pieces:
        delta = self.delta
        return Pieces([y - delta, y + delta], [-2 * delta, -2 * y, 2 * delta], [0.0, 2.0, 0.0])

    def in_unit(self, unit: float) -> tuple[RowLoss, float]:
        return Huber(self.delta / unit), unit**2


@final
@dataclass(frozen=True, eq=False, repr=False)
class Quantile(ResidualLoss):
    """Quantile regression: the sum of ``max(tau * r, (tau - 1) * r)``.

    >>> Quantile(tau=0.9).fit([[0]] * 5, [1, 2, 3, 4, 5]).predict([[0]]).round(9)
    array([5.])
    """

    tau: float = 0.5

    def __post_init__(self) -> None:
        if not (is_number(self.tau) and 0 < self.tau < 1):
            raise ValueError(f"Quantile's tau must be strictly between 0 and 1, not {self.tau!r}.")
        self._set(tau=float(self.tau))

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return np.maximum(self.tau * (y - f), (self.tau - 1) * (y - f))

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.maximum(self.tau * (y - f), (self.tau - 1) * (y - f))

    def pieces(self, y: Vector) -> Pieces:
        return Pieces(breaks=[y], slopes=[-self.tau, 1 - self.tau], curvatures=[0.0, 0.0])

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, has_scale=True)

    @property
    def _quantile(self) -> float:
        return self.tau


@final
@dataclass(frozen=True, eq=False, repr=False)
class Poisson(Loss, SigmoidLoss):
    """Half the Poisson deviance: the sum of ``exp(f) - y * f + y * log(y) - y``, for ``y >= 0``.

    >>> Poisson().fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(6)
    array([8.])
    """

    link = "log"

    def expr(self, y: Any, f: Expression) -> Expression:
        return self.formula(_counts(as_vector(y, "y")), opaque(f))

    def row_values(self, y: Vector, f: Vector) -> Vector:
        excess = f - np.log(np.where(y > 0, y, 1.0))  # This form does not cancel near the minimum.
        with np.errstate(over="ignore", invalid="ignore"):
            return np.where(y > 0, y * (np.expm1(excess) - excess), np.exp(f))

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.exp(f) - cp.multiply(y, f) + x_log_x(y) - y

    def sigmoid(self, y: Vector) -> Sigmoid:
        return Sigmoid(
            rate=np.ones(len(y)), shift=0 * y, scale=np.ones(len(y)), offset=-y, saturation=0.0
        )

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return -y, np.full_like(y, np.inf)

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        near = np.abs(u) < y / 2
        size = np.where(near, y, 1.0)
        if_near = u * np.log(size) + (y + u) * np.log1p(near * u / size)
        return np.where(near, if_near, x_log_x(y + u) - x_log_x(y)) - u

    def recession(self, y: Vector) -> Vector:
        return np.where(y == 0, -1.0, 0.0)

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0)

    def normalized(self, y: Vector, weight: Vector, scaling: Scaling) -> Normalized:
        mean = float(weight @ _counts(y) / weight.sum())
        if not scaling.intercept:
            return Normalized(self, y)
        if mean == 0:
            raise NoMinimizerError(
                "Poisson() has no minimizer when y is 0 in every row: the intercept falls for ever."
            )
        return Normalized(self, y / mean, shift=float(np.log(mean)), factor=mean)


def _counts(y: Vector) -> Vector:
    if y.min() < 0:
        raise ValueError(f"Poisson() needs y >= 0, but y has the negative value {y.min():g}.")
    return y
