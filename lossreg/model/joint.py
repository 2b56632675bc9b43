"""Losses whose terms depend on several fitted values, so that their Hessians are not diagonal."""

from abc import abstractmethod

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.model.bound_loss import BoundLoss
from lossreg.model.losses import RowLoss


class JointLoss(RowLoss):
    """A term that makes a ``BoundLoss`` of its own."""

    @abstractmethod
    def bound(self, y: Vector, weight: Vector, offset: Vector | None) -> BoundLoss: ...

    def why_not_smooth(self) -> str | None:
        return "its loss is not a sum of terms of one fitted value each"


class CoupledLoss(BoundLoss):
    """It is differentiable, its floor is zero, and it needs no formula for its conjugate.

    The gradient g at f has ``L*(g) = g @ f - L(f)``, and ``L*(0)`` is at most 0. By convexity,
    ``L*(s * g)`` is then at most ``s * L*(g)`` for s up to 1. The certificate keeps to such points.
    """

    is_coupled = True
    floor = 0.0
    is_finite = True

    def conjugate(self, u: Vector, near: Vector) -> float:
        gradient = self.gradient(near)
        largest = np.abs(gradient).argmax()
        share = float(u[largest] / gradient[largest]) if gradient[largest] else 0.0
        if share > 1 + 8 * EPS or not np.allclose(u, share * gradient, 64 * EPS, 0.0):
            return np.inf
        return share * (float(gradient @ near) - self.value(near))
