"""The terms of the augmented Lagrangian. Each keeps its own multipliers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Matrix, Vector, scale_rows
from lossreg.model.norms import Norm
from lossreg.model.region import Budget
from lossreg.model.response import Response, Responsive
from lossreg.model.separable import Separable

_PRICE_STEPS = 100


class Curvature(NamedTuple):
    """The matrix ``diag(diagonal) + plus' plus - minus' minus``."""

    diagonal: Any
    plus: list[Matrix]
    minus: list[Matrix]


@dataclass(eq=False)
class Block:
    """``function(matrix @ theta)``, or ``function(theta)`` with no matrix.

    A kink is smoothed over a zone of about ``width``, if ``strength`` is the jump in slope there.
    """

    function: Responsive
    matrix: Matrix | None
    strength: Any
    multipliers: Vector
    step: Any = None
    response: Response = None  # type: ignore[assignment]

    def smooth(self, width: float, least_step: float) -> None:
        self.step = np.maximum(width / self.strength, least_step)

    def image(self, theta: Vector) -> Vector:
        return theta if self.matrix is None else self.matrix @ theta

    def slope(self, z: Vector) -> Vector:
        """The gradient in ``z``, which also becomes the point that the other methods speak of."""
        self.response = self.function.respond(z, self.multipliers, self.step)
        return self.response.slope

    def pull_back(self, slope: Vector) -> Vector:
        return slope if self.matrix is None else slope @ self.matrix

    def curvature(self) -> Curvature:
        response = self.response
        if self.matrix is None:
            return Curvature(response.curvature, [], [response.coupling_rows()])
        curved = response.curvature > 0
        rows = scale_rows(np.sqrt(response.curvature[curved]), self.matrix[curved])
        return Curvature(0.0, [rows], [])

    def predicted(self, move: Vector) -> Vector:
        """The slope after ``z`` moves, to first order.

        It satisfies the Newton equations to rounding error. The slope evaluated afresh would not:
        it magnifies the rounding in ``z`` by ``1 / step``.
        """
        return self.response.slope + self.response.hessian_times(move)

    def update(self, move: Vector) -> None:
        self.multipliers = self.predicted(move)

    def pins(self) -> list[Vector]:
        return [self.response.pinned_at] if self.matrix is None else []


class BudgetBlock:
    """``penalty(theta) <= limit``: the penalty's blocks, times the price that meets the limit."""

    def __init__(self, budget: Budget, strength: float) -> None:
        self.parts: list[Separable | Norm] = [budget.penalty.separable, *budget.penalty.norms]
        self.limit, self.strength, self.price = budget.limit, strength, 0.0
        size = len(budget.penalty.separable.l1)
        self.blocks = [Block(part, None, strength, np.zeros(size)) for part in self.parts]

    def smooth(self, width: float, least_step: float) -> None:
        self.step = max(width / self.strength, least_step)
        for block in self.blocks:
            block.step = self.step

    def image(self, theta: Vector) -> Vector:
        return theta

    def slope(self, z: Vector) -> Vector:
        """The price is found by Newton's method from the last one, within a bracket."""
        low, high, price = 0.0, np.inf, self.price
        if self._overspend(0.0, z) > 0:
            price = price or self.strength
            for _ in range(_PRICE_STEPS):
                excess = self._overspend(price, z)
                low, high = (price, high) if excess > 0 else (low, price)
                if abs(excess) <= 4 * EPS * self.limit or high - low <= 4 * EPS * price:
                    break
                price += excess / self._price_rates()[1]
                if not low < price < min(high, 100 * self.price):
                    price = min(100 * low, np.sqrt(low * high)) if low else high / 100
        return np.sum([block.response.slope for block in self.blocks], axis=0)

    def pull_back(self, slope: Vector) -> Vector:
        return slope

    def curvature(self) -> Curvature:
        parts = [block.curvature() for block in self.blocks]
        diagonal, minus = sum(part.diagonal for part in parts), [part.minus[0] for part in parts]
        if self.price == 0:
            return Curvature(diagonal, [], minus)
        rates, stiffness = self._price_rates()
        return Curvature(diagonal, [np.sum(rates, axis=0)[None, :] / np.sqrt(stiffness)], minus)

    def update(self, move: Vector) -> None:
        if self.price == 0:
            for block in self.blocks:
                block.multipliers = np.zeros(len(move))
            return
        rates, stiffness = self._price_rates()
        change = float(np.sum(rates, axis=0) @ move) / stiffness
        for block, rate in zip(self.blocks, rates, strict=True):
            block.multipliers = block.predicted(move) + change * rate
        self.price = max(self.price + change, 0.0)

    def pins(self) -> list[Vector]:
        return [block.response.pinned_at for block in self.blocks] if self.price > 0 else []

    def _overspend(self, price: float, z: Vector) -> float:
        """The penalty at the proximal points, less the limit. It falls as the price rises."""
        total, self.price = -self.limit, price
        for part, block in zip(self.parts, self.blocks, strict=True):
            block.function = part.times(price)
            total += part.value(z + self.step * (block.multipliers - block.slope(z)))
        return total

    def _price_rates(self) -> tuple[list[Vector], float]:
        """How fast each slope rises with the price, and how fast the overspend falls."""
        gradients = [block.response.slope / self.price for block in self.blocks]
        rates = [
            gradient - self.step * block.response.hessian_times(gradient)
            for block, gradient in zip(self.blocks, gradients, strict=True)
        ]
        stiffness = sum(
            float(g @ (rate + EPS * g)) for g, rate in zip(gradients, rates, strict=True)
        )
        return rates, self.step * stiffness or np.inf
