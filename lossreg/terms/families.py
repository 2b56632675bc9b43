"""Half the deviances of exponential families. Each is zero where the mean equals y."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp, opaque
from lossreg.data.numbers import is_number
from lossreg.data.targets import Target, read_numbers, read_shares, require_range
from lossreg.errors import NoMinimizerError
from lossreg.model.dispersion import half_deviances
from lossreg.model.formula.atoms import Exp
from lossreg.model.formula.conjugate import conjugate
from lossreg.model.formula.nodes import Sum
from lossreg.model.losses import Likelihood, Normalized, Scaling, SigmoidLoss, SmoothLoss, x_log_x
from lossreg.model.sigmoid import LARGEST_EXPONENT, Sigmoid
from lossreg.terms.classification import x_log_x_of_complement
from lossreg.terms.loss import Loss


class LogLinkLoss(Loss, SmoothLoss):
    """The mean is ``exp(f)``, and the variance is proportional to its ``power``."""

    link = "log"
    is_deviance = True
    power: float

    def expr(self, y: Any, f: Expression) -> Expression:
        return self.formula(self.read_target(y, False).y, opaque(f))

    def read_target(self, y: Any, classification: bool) -> Target:
        target = read_numbers(y)
        if self.power == 2:
            require_range(target.y > 0, target.y, f"{type(self).__name__}() needs y > 0")
        else:
            require_range(target.y >= 0, target.y, f"{type(self).__name__}() needs y >= 0")
        return target

    def usual_fit(self, y: Vector, weight: Vector) -> float:
        return float(np.log(weight @ y / weight.sum())) if y.any() else 0.0

    def offset_centre(self, y: Vector, weight: Vector, offset: Vector) -> float:
        """Minus the best intercept, at which ``sum(weight * mu**(1 - power) * (mu - y))`` is 0."""
        expected = _log_weighted_sum(weight, (2 - self.power) * offset)
        observed = _log_weighted_sum(weight * y, (1 - self.power) * offset)
        return expected - observed

    def recession(self, y: Vector) -> Vector:
        return np.where(y == 0, -1.0, 0.0)

    def likelihood(self) -> Likelihood:
        return Likelihood(1.0, has_scale=True, variance_power=self.power)

    def normalized(self, y: Vector, weight: Vector, scaling: Scaling) -> Normalized:
        if not scaling.intercept:
            return Normalized(self, y)
        mean = float(weight @ y / weight.sum())
        if mean == 0:
            raise NoMinimizerError(
                f"{self!r} has no minimizer when y is 0 in every row: the intercept falls for ever."
            )
        return Normalized(self, y / mean, float(np.log(mean)), factor=mean ** (2 - self.power))


@final
@dataclass(frozen=True, eq=False, repr=False)
class Poisson(LogLinkLoss, SigmoidLoss):
    """Half the Poisson deviance: the sum of ``exp(f) - y * f + y * log(y) - y``, for ``y >= 0``.

    >>> Poisson().fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(6)
    array([8.])
    """

    power = 1.0

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return half_deviances(y, f, theta=np.inf)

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
        if_near = u * np.log(size) + (y + u) * np.log1p(np.where(near, u, 0.0) / size)
        return np.where(near, if_near, x_log_x(y + u) - x_log_x(y)) - u

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, may_overdisperse=True)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Gamma(LogLinkLoss, SigmoidLoss):
    """Half the Gamma deviance: the sum of ``y / mu - log(y / mu) - 1``, with ``mu = exp(f)``.

    >>> Gamma().fit([[0], [1], [2]], [1, 2, 4]).predict([[3]]).round(6)
    array([8.])
    """

    power = 2.0

    def row_values(self, y: Vector, f: Vector) -> Vector:
        excess = np.log(y) - f
        with np.errstate(over="ignore"):
            return np.expm1(excess) - excess

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.exp(np.log(y) - f) + f - np.log(y) - 1

    def sigmoid(self, y: Vector) -> Sigmoid:
        ones = np.ones(len(y))
        return Sigmoid(rate=-ones, shift=np.log(y), scale=-ones, offset=ones, saturation=0.0)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return np.full_like(y, -np.inf), np.ones_like(y)

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        return u * np.log(y) + x_log_x_of_complement(u) + u


@final
@dataclass(frozen=True, eq=False, repr=False)
class Tweedie(LogLinkLoss, SigmoidLoss):
    """Half the Tweedie deviance, for amounts that are often zero. With p for ``power``, a row has
    ``y**(2-p) / ((1-p) * (2-p)) - y * mu**(1-p) / (1-p) + mu**(2-p) / (2-p)``,
    where ``mu = exp(f)``.

    >>> Tweedie().fit([[0], [0], [1], [1]], [0, 2, 0, 6]).predict([[1]]).round(6)
    array([3.])
    """

    power: float = 1.5

    def __post_init__(self) -> None:
        if not (is_number(self.power) and 1 < self.power < 2):
            raise ValueError(
                f"Tweedie's power must be strictly between 1 and 2, not {self.power!r}. Poisson() "
                "has the power 1, and Gamma() the power 2."
            )
        self._set(power=float(self.power))

    def row_values(self, y: Vector, f: Vector) -> Vector:
        fall, rise = self._rates
        excess = f - np.log(np.where(y > 0, y, 1.0))  # This form does not cancel near the minimum.
        with np.errstate(over="ignore", invalid="ignore"):
            near = y**rise * (np.expm1(rise * excess) / rise + np.expm1(-fall * excess) / fall)
            return np.where(y > 0, near, np.exp(rise * f) / rise)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return self._node(y).expr(f)

    def sigmoid(self, y: Vector) -> Sigmoid:
        """The derivative is a sum of two exponentials."""
        ones = np.ones(len(y))
        zeros = np.zeros((2, len(y)))
        rate = np.array([(2 - self.power) * ones, np.where(y > 0, 1 - self.power, 0.0)])
        return Sigmoid(rate, shift=zeros, scale=np.array([ones, -y]), offset=zeros, saturation=0.0)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return np.where(y > 0, -np.inf, 0.0), np.full_like(y, np.inf)

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        return self.conjugate_near(y, u, np.zeros(len(y)))

    def conjugate_near(self, y: Vector, u: Vector, near: Vector) -> Vector:
        """The formula's bound cancels near the minimum. There, strong convexity gives another."""
        start = np.clip(near, -LARGEST_EXPONENT, LARGEST_EXPONENT)
        bound, f = conjugate(self._node(y), u, start)
        rows = np.flatnonzero(y > 0)
        rows = rows[np.abs(f[rows] - np.log(y[rows])) < 1]
        y, u, f = y[rows], u[rows], f[rows]
        fall, rise = self._rates
        excess = f - np.log(y)
        slope = y**rise * (np.expm1(rise * excess) - np.expm1(-fall * excess))
        least_curvature = y**rise * (rise / fall) ** (fall - rise)
        bound[rows] = u * f - self.row_values(y, f) + (u - slope) ** 2 / (2 * least_curvature)
        return bound

    @property
    def _rates(self) -> tuple[float, float]:
        """Those in f of the loss's falling and rising exponentials."""
        return self.power - 1, 2 - self.power

    def _node(self, y: Vector) -> Sum:
        fall, rise = self._rates
        atoms = Exp((Sum(np.where(y > 0, -fall, 0.0)),)), Exp((Sum(rise),))
        return Sum(0.0, -(y**rise) / (fall * rise), (y / fall, 1 / rise), atoms)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Binomial(Loss, SigmoidLoss):
    """Half the binomial deviance of a share y, with the numbers of trials as ``sample_weight``.

    A row has ``log(1 + exp(f)) - y * f + y * log(y) + (1 - y) * log(1 - y)``. y may also have two
    columns, the successes and the failures. Their sum then multiplies the row's weight.

    >>> Binomial().fit([[0], [0]], [0.1, 0.5], sample_weight=[10, 30]).predict([[0]]).round(6)
    array([0.4])
    >>> Binomial().fit([[0], [0]], [[1, 9], [15, 15]]).predict([[0]]).round(6)
    array([0.4])
    """

    link = "logit"
    is_deviance = True

    def expr(self, y: Any, f: Expression) -> Expression:
        target = read_shares(y)
        rows = self.formula(target.y, opaque(f))
        return rows if target.trials is None else cp.multiply(target.trials, rows)

    def read_target(self, y: Any, classification: bool) -> Target:
        return read_shares(y)

    def row_values(self, y: Vector, f: Vector) -> Vector:
        linear = np.where(f > 0, (1 - y) * f, -y * f)
        return np.log1p(np.exp(-np.abs(f))) + linear - _entropy(y)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.logistic(f) - cp.multiply(y, f) - _entropy(y)

    def sigmoid(self, y: Vector) -> Sigmoid:
        """Above one half, the complement is used, so that a share near 1 keeps its digits."""
        rate = np.where(y > 0.5, -1.0, 1.0)
        return Sigmoid(rate=rate, shift=0 * y, scale=rate, offset=(y > 0.5) - y, saturation=1.0)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return -y, 1 - y

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        return _entropy(y) - _entropy(np.maximum(np.minimum(y + u, (1 - y) - u), 0.0))

    def recession(self, y: Vector) -> Vector:
        return np.select([y == 1, y == 0], [1.0, -1.0], 0.0)

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, may_overdisperse=True, has_trials=True)

    def normalized(self, y: Vector, weight: Vector, scaling: Scaling) -> Normalized:
        if scaling.intercept and abs(self.recession(y).sum()) == len(y):
            raise NoMinimizerError(f"Binomial() has no minimizer when y is {y[0]:g} in every row.")
        return Normalized(self, y)


def _entropy(share: Vector) -> Vector:
    return -x_log_x(share) - x_log_x_of_complement(share)


def _log_weighted_sum(factors: Vector, exponents: Vector) -> float:
    """The log of ``factors @ exp(exponents)``, for factors that are not negative."""
    counted = factors > 0
    top = exponents[counted].max()
    return float(top + np.log(factors[counted] @ np.exp(exponents[counted] - top)))
