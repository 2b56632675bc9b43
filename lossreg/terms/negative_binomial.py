"""The loss for counts that vary more than Poisson's."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Vector
from lossreg.cvx import Expression, cp
from lossreg.data.numbers import is_number
from lossreg.data.targets import Target, read_numbers, require_range
from lossreg.model import dispersion
from lossreg.model.losses import Likelihood, Normalized, RowLoss, Scaling, SigmoidLoss, x_log_x
from lossreg.model.sigmoid import LARGEST_EXPONENT, Sigmoid
from lossreg.terms.classification import x_log_x_of_complement
from lossreg.terms.families import LogLinkLoss, Poisson


class _Deviance(LogLinkLoss, SigmoidLoss):
    """Half the negative binomial deviance. With an infinite theta it is Poisson's."""

    power = 1.0

    def read_target(self, y: Any, classification: bool) -> Target:
        target = read_numbers(y)
        require_range(target.y >= 0, target.y, "NegativeBinomial() needs y >= 0")
        return target

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return dispersion.half_deviances(y, f, self._theta)

    def formula(self, y: Vector, f: Expression) -> Expression:
        theta = self._theta
        if theta == np.inf:
            return Poisson().formula(y, f)
        constant = x_log_x(y) - (y + theta) * np.log1p(y / theta)
        return cp.multiply(y + theta, cp.logistic(f - np.log(theta))) - cp.multiply(y, f) + constant

    def sigmoid(self, y: Vector) -> Sigmoid:
        """Where y exceeds theta, the complement is used, so that the slope keeps its digits."""
        theta = self._theta
        if theta == np.inf:
            return Poisson().sigmoid(y)
        rate = np.where(y > theta, -1.0, 1.0)
        offset = np.where(y > theta, theta, -y)
        return Sigmoid(rate, -rate * np.log(theta), rate * (y + theta), offset, saturation=1.0)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return -y, np.full_like(y, self._theta)

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        theta = self._theta
        if theta == np.inf:
            return Poisson().conjugate(y, u)
        return Poisson().conjugate(y, u) + u + theta * x_log_x_of_complement(u / theta)

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0)

    def expected_share(self, y: Vector, f: Vector) -> Any:
        mean = np.exp(np.minimum(f, LARGEST_EXPONENT))
        return (1 + mean / self._theta) / (1 + y / self._theta)

    def normalized(self, y: Vector, weight: Vector, scaling: Scaling) -> Normalized:
        """The loss is proportional to y, theta and the mean together."""
        normal = super().normalized(y, weight, scaling)
        return normal._replace(loss=NegativeBinomial(self._theta / normal.factor))

    @property
    def _theta(self) -> float:
        if self.theta is None:
            raise ValueError(
                "NegativeBinomial() has a formula only once its theta is known. Give one, as in "
                "NegativeBinomial(theta=fit.theta)."
            )
        return self.theta


@final
@dataclass(frozen=True, eq=False, repr=False)
class NegativeBinomial(_Deviance):
    """Half the deviance of counts whose variance is ``mu + mu**2 / theta``, with ``mu = exp(f)``.

    A row has ``(y + theta) * log((mu + theta) / (y + theta)) + y * log(y / mu)``. With None, theta
    is estimated by maximum likelihood, as ``fit.theta``.

    >>> fit = NegativeBinomial().fit([[0]] * 4, [0, 1, 3, 12])
    >>> fit.predict([[0]]).round(6), round(fit.theta, 3)
    (array([4.]), 0.67)
    """

    theta: float | None = None

    def __post_init__(self) -> None:
        if self.theta is None:
            return
        if not (is_number(self.theta) and self.theta > 0):
            raise ValueError(
                f"NegativeBinomial's theta must be positive, or None to estimate it, not "
                f"{self.theta!r}."
            )
        self._set(theta=float(self.theta))

    def on_targets(self, y: Vector) -> RowLoss:
        return _AtEstimate(dispersion.moment_estimate(y)) if self.theta is None else self

    def why_not_smooth(self) -> str | None:
        if self.theta is None:
            return "estimating theta needs all rows at once, so give a theta"
        return None


@final
@dataclass(frozen=True, eq=False, repr=False)
class _AtEstimate(_Deviance):
    """``NegativeBinomial()`` at one value of the theta that it estimates."""

    theta: float

    is_estimated = True

    def with_theta(self, theta: float, is_estimated: bool) -> RowLoss:
        return _AtEstimate(theta) if is_estimated else NegativeBinomial(theta)

    def saturated(self, y: Vector) -> Any:
        return dispersion.saturated(y, self.theta)

    def further_parameters(self, y: Vector) -> int:
        return 1

    def caveat(self) -> str | None:
        if self.theta < np.inf:
            return None
        return "the counts show no overdispersion, so theta is infinite and this is the Poisson fit"

    def __repr__(self) -> str:
        return "NegativeBinomial()"
