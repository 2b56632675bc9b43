"""The terms of the augmented Lagrangian. Each keeps its own multipliers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lossreg.arrays import EPS, Matrix, Vector, scale_rows
from lossreg.model.envelope import HasEnvelope, MoreauEnvelope
from lossreg.model.norms import Norm
from lossreg.model.region import Budget
from lossreg.model.separable import Separable

_DUAL_STEPS = 100


class Curvature(NamedTuple):
    """The matrix ``diag(diagonal) + plus' plus - minus' minus``."""

    diagonal: Any
    plus: list[Matrix]
    minus: list[Matrix]


@dataclass(eq=False)
class Block:
    """``function(matrix @ theta)``, or ``function(theta)`` with no matrix.

    A kink is smoothed over a zone of about ``width``, if ``jump`` is the jump in slope there.
    """

    function: HasEnvelope
    matrix: Matrix | None
    jump: Any
    multipliers: Vector
    step: Any = None
    smoothed: MoreauEnvelope = None  # type: ignore[assignment]

    def smooth(self, width: float, least_step: float) -> None:
        self.step = np.maximum(width / self.jump, least_step)

    def image(self, theta: Vector) -> Vector:
        return theta if self.matrix is None else self.matrix @ theta

    def slope(self, z: Vector) -> Vector:
        """The gradient in ``z``. The other methods then refer to this point."""
        self.smoothed = self.function.envelope(z, self.multipliers, self.step)
        return self.smoothed.slope

    def pull_back(self, slope: Vector) -> Vector:
        return slope if self.matrix is None else slope @ self.matrix

    def curvature(self) -> Curvature:
        smoothed = self.smoothed
        if self.matrix is None:
            return Curvature(smoothed.curvature, [], [smoothed.coupling_rows()])
        curved = smoothed.curvature > 0
        rows = scale_rows(np.sqrt(smoothed.curvature[curved]), self.matrix[curved])
        return Curvature(0.0, [rows], [])

    def predicted(self, move: Vector) -> Vector:
        """The slope after ``z`` moves, to first order.

        It satisfies the Newton equations to rounding error. The slope evaluated afresh would not:
        it magnifies the rounding in ``z`` by ``1 / step``.
        """
        return self.smoothed.slope + self.smoothed.hessian_times(move)

    def update(self, move: Vector) -> None:
        self.multipliers = self.predicted(move)

    def pins(self) -> list[Vector]:
        return [self.smoothed.pinned_at] if self.matrix is None else []


class BudgetBlock:
    """``penalty(theta) <= limit``: the penalty's blocks, times the limit's multiplier."""

    def __init__(self, budget: Budget, jump: float) -> None:
        self.parts: list[Separable | Norm] = [budget.penalty.separable, *budget.penalty.norms]
        self.limit, self.jump, self.dual = budget.limit, jump, 0.0
        size = len(budget.penalty.separable.l1)
        self.blocks = [Block(part, None, jump, np.zeros(size)) for part in self.parts]

    def smooth(self, width: float, least_step: float) -> None:
        self.step = max(width / self.jump, least_step)
        for block in self.blocks:
            block.step = self.step

    def image(self, theta: Vector) -> Vector:
        return theta

    def slope(self, z: Vector) -> Vector:
        """The gradient, at the multiplier that a bracketed Newton iteration finds from the last
        one.
        """
        low, high, dual = 0.0, np.inf, self.dual
        if self._excess(0.0, z) > 0:
            dual = dual or self.jump
            for _ in range(_DUAL_STEPS):
                excess = self._excess(dual, z)
                low, high = (dual, high) if excess > 0 else (low, dual)
                if abs(excess) <= 4 * EPS * self.limit or high - low <= 4 * EPS * dual:
                    break
                dual += excess / self._dual_rates()[1]
                if not low < dual < min(high, 100 * self.dual):
                    dual = min(100 * low, np.sqrt(low * high)) if low else high / 100
        return np.sum([block.smoothed.slope for block in self.blocks], axis=0)

    def pull_back(self, slope: Vector) -> Vector:
        return slope

    def curvature(self) -> Curvature:
        parts = [block.curvature() for block in self.blocks]
        diagonal, minus = sum(part.diagonal for part in parts), [part.minus[0] for part in parts]
        if self.dual == 0:
            return Curvature(diagonal, [], minus)
        rates, stiffness = self._dual_rates()
        return Curvature(diagonal, [np.sum(rates, axis=0)[None, :] / np.sqrt(stiffness)], minus)

    def update(self, move: Vector) -> None:
        if self.dual == 0:
            for block in self.blocks:
                block.multipliers = np.zeros(len(move))
            return
        rates, stiffness = self._dual_rates()
        change = float(np.sum(rates, axis=0) @ move) / stiffness
        for block, rate in zip(self.blocks, rates, strict=True):
            block.multipliers = block.predicted(move) + change * rate
        self.dual = max(self.dual + change, 0.0)

    def pins(self) -> list[Vector]:
        return [block.smoothed.pinned_at for block in self.blocks] if self.dual > 0 else []

    def _excess(self, dual: float, z: Vector) -> float:
        """The penalty at the proximal points, less the limit. It falls as the multiplier rises."""
        total, self.dual = -self.limit, dual
        for part, block in zip(self.parts, self.blocks, strict=True):
            block.function = part.times(dual)
            total += part.value(z + self.step * (block.multipliers - block.slope(z)))
        return total

    def _dual_rates(self) -> tuple[list[Vector], float]:
        """How fast each slope rises with the multiplier, and how fast the excess falls."""
        gradients = [block.smoothed.slope / self.dual for block in self.blocks]
        rates = [
            gradient - self.step * block.smoothed.hessian_times(gradient)
            for block, gradient in zip(self.blocks, gradients, strict=True)
        ]
        stiffness = sum(
            float(g @ (rate + EPS * g)) for g, rate in zip(gradients, rates, strict=True)
        )
        return rates, self.step * stiffness or np.inf
