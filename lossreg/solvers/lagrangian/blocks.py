"""The terms of the augmented Lagrangian. Each keeps its own multipliers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Matrix, Vector, gram, scale_rows
from lossreg.data.linear_map import LinearMap
from lossreg.model.bound_loss import LARGEST_ROOT, BoundLoss
from lossreg.model.envelope import MoreauEnvelope
from lossreg.model.pieces import Pieces
from lossreg.model.region import Budget

_DUAL_STEPS = 100  # Of the search for a budget's multiplier.
_DUAL_GROWTH = 100  # The most by which one of them multiplies or divides it.


class TooLargeError(Exception):
    """Newton's equations are too large to factorize."""


class Rows:
    """The matrix ``A' diag(weights) A``, which is kept while the weights stay the same."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix
        self.weights = np.ones(matrix.shape[0])
        self._products: Matrix | None = None
        self.stored = matrix.size
        self.is_sparse = sp.issparse(matrix)

    def weighted(self, weights: Vector) -> "Rows":
        if not np.array_equal(weights, self.weights):
            self.weights = weights
            self._products = None
        return self

    def __len__(self) -> int:
        return int(np.count_nonzero(self.weights))

    def roots(self) -> Matrix:
        """The rows that have a weight, times its root."""
        used = np.flatnonzero(self.weights > 0)
        return scale_rows(np.sqrt(self.weights[used]), self.matrix[used])

    def products(self) -> Matrix:
        if self._products is None:
            if sp.issparse(self.matrix):
                self._products = self.matrix.T @ scale_rows(self.weights, self.matrix)
            elif 2 * len(self) > len(self.weights):
                self._products = gram(self.matrix, self.weights)
            else:
                roots = self.roots()
                self._products = roots.T @ roots
        return self._products


class Curvature(NamedTuple):
    """The matrix ``diag(diagonal) + sum(plus) - sum(minus)``."""

    diagonal: Any
    plus: list[Rows]
    minus: list[Rows]


class Block:
    """``function(matrix @ theta)``, or ``function(theta)`` with no matrix.

    A kink is smoothed over a zone of about ``width``, if ``jump`` is the jump in slope there.
    """

    def __init__(self, function: Any, matrix: Matrix | None, jump: Any, size: int) -> None:
        self.function = function
        self.matrix = matrix
        self.jump = jump
        self.metric = getattr(function, "metric", 1.0)
        self.multipliers = np.zeros(size if matrix is None else matrix.shape[0])
        self.step: Any = None
        self.smoothed: MoreauEnvelope
        if matrix is not None:
            self.adjoint = matrix.T
            self.rows = Rows(matrix)
            is_diagonal = sp.issparse(matrix) and matrix.count_nonzero(axis=1).max() <= 1
            self.squares = self.adjoint.power(2) if is_diagonal else None

    def smooth(self, width: float, least_step: float) -> None:
        self.step = np.maximum(width / self.jump, least_step) * self.metric

    @property
    def pieces(self) -> Pieces | None:
        function = self.function
        return function if isinstance(function, Pieces) else getattr(function, "pieces", None)

    def argument(self, theta: Vector) -> Vector:
        return theta if self.matrix is None else self.matrix @ theta

    def slope(self, z: Vector) -> Vector:
        """The gradient in ``z``. The other methods then refer to this point."""
        self.smoothed = self.function.envelope(z, self.multipliers, self.step)
        return self.smoothed.slope

    def pull_back(self, slope: Vector) -> Vector:
        return slope if self.matrix is None else self.adjoint @ slope

    def curvature(self) -> Curvature:
        curvature = self.smoothed.curvature
        coupling = self.smoothed.coupling_rows()
        minus = []
        if len(coupling):
            minus.append(Rows(coupling if self.matrix is None else coupling @ self.matrix))
        if self.matrix is None:
            return Curvature(curvature, [], minus)
        if self.squares is not None:
            return Curvature(self.squares @ curvature, [], minus)
        return Curvature(0.0, [self.rows.weighted(curvature)], minus)

    def predicted(self, move: Vector) -> Vector:
        """The slope after ``z`` moves, to first order.

        It satisfies the Newton equations to rounding error. The slope evaluated afresh would not:
        it magnifies the rounding in ``z`` by ``1 / step``.
        """
        return self.smoothed.slope + self.smoothed.hessian_times(move)

    def update(self, move: Vector) -> float:
        """Returns how far ``z`` is from its proximal point, which is zero at the solution."""
        before = self.multipliers
        self.multipliers = self.predicted(move)
        return float(np.abs(self.step * (self.multipliers - before)).max())

    def pins(self) -> list[Vector]:
        return [self.smoothed.pinned_at] if self.matrix is None else []


class OperatorRows(Rows):
    """A loss's Hessian on a design that is never written out."""

    def __init__(self, loss: BoundLoss, design: LinearMap, f: Vector) -> None:
        self.loss = loss
        self.design = design
        self.f = f
        self.stored = design.stored
        self.is_sparse = False

    def __len__(self) -> int:
        count, size = self.design.shape
        return count if count <= LARGEST_ROOT else size

    def roots(self) -> Matrix:
        if len(self.f) > LARGEST_ROOT:
            raise TooLargeError
        return self.loss.hessian_root(self.f) @ self.design

    def products(self) -> Matrix:
        return self.loss.hessian(self.design, self.f, slice(None))


class OperatorBlock(Block):
    """A smooth loss that is coupled, or has several outputs."""

    def __init__(self, loss: BoundLoss, design: LinearMap) -> None:
        super().__init__(loss, None, 1.0, design.shape[0])
        self.design = design

    def argument(self, theta: Vector) -> Vector:
        return self.design @ theta

    def slope(self, z: Vector) -> Vector:
        self.f = z
        self.gradient = self.function.gradient(z)
        return self.gradient

    def pull_back(self, slope: Vector) -> Vector:
        return slope @ self.design

    def curvature(self) -> Curvature:
        return Curvature(0.0, [OperatorRows(self.function, self.design, self.f)], [])

    def predicted(self, move: Vector) -> Vector:
        return self.gradient + self.function.hessian_product(self.f)(move)

    def pins(self) -> list[Vector]:
        return []


class BudgetBlock:
    """``penalty(theta) <= limit``: the penalty's blocks, times the limit's multiplier.

    Its ``z`` holds those of all the blocks, one after the other.
    """

    def __init__(self, budget: Budget, jump: float) -> None:
        penalty = budget.penalty
        size = len(penalty.separable.l1)
        self.limit = budget.limit
        self.jump = jump
        self.dual = 0.0
        self.separable = Block(penalty.separable, None, jump, size)
        self.norms = [Block(norm, None, jump, size) for norm in penalty.norms]
        self.mapped = [Block(each.function, each.matrix, jump, size) for each in penalty.composites]
        self.blocks = [self.separable, *self.norms, *self.mapped]
        self.parts = [block.function for block in self.blocks]
        self.ends = np.cumsum([len(block.multipliers) for block in self.blocks[:-1]], dtype=int)

    def smooth(self, width: float, least_step: float) -> None:
        for block in self.blocks:
            block.smooth(width, least_step)

    def argument(self, theta: Vector) -> Vector:
        return np.concatenate([block.argument(theta) for block in self.blocks])

    def slope(self, z: Vector) -> Vector:
        """The gradient, at the multiplier for which the proximal points keep to the limit."""
        last = self.dual
        if self._excess(0.0, z) > 0:
            self._find_dual(last or self.jump, z)
        return np.concatenate([block.smoothed.slope for block in self.blocks])

    def pull_back(self, slope: Vector) -> Vector:
        return np.sum([block.pull_back(part) for block, part in self._split(slope)], axis=0)

    def curvature(self) -> Curvature:
        parts = [block.curvature() for block in self.blocks]
        plus = [rows for part in parts for rows in part.plus]
        if self.dual > 0:
            rates, stiffness = self._dual_rates()
            plus.append(Rows(self.pull_back(rates)[None, :] / np.sqrt(stiffness)))
        minus = [rows for part in parts for rows in part.minus]
        return Curvature(sum(part.diagonal for part in parts), plus, minus)

    def update(self, move: Vector) -> float:
        if self.dual == 0:
            for block in self.blocks:
                block.multipliers = np.zeros(len(block.multipliers))
            return 0.0
        rates, stiffness = self._dual_rates()
        change = float(rates @ move) / stiffness
        distances = []
        for (block, own), rate in zip(self._split(move), np.split(rates, self.ends), strict=True):
            before = block.multipliers
            block.multipliers = block.predicted(own) + change * rate
            distances.append(np.abs(block.step * (block.multipliers - before)).max())
        self.dual = max(self.dual + change, 0.0)
        return float(max(distances))

    def pins(self) -> list[Vector]:
        return [pins for block in self.blocks for pins in block.pins()] if self.dual > 0 else []

    def _split(self, z: Vector) -> Iterator[tuple[Block, Vector]]:
        return zip(self.blocks, np.split(z, self.ends), strict=True)

    def _find_dual(self, dual: float, z: Vector) -> None:
        """The root of the excess, by Newton's method within a bracket."""
        low, high = 0.0, np.inf
        for _ in range(_DUAL_STEPS):
            excess = self._excess(dual, z)
            if excess > 0:
                low = dual
            else:
                high = dual
            if abs(excess) <= 4 * EPS * self.limit or high - low <= 4 * EPS * dual:
                return
            newton = dual + excess / self._dual_rates()[1]
            if low < newton < min(high, _DUAL_GROWTH * dual):
                dual = newton
            elif low > 0:
                dual = min(_DUAL_GROWTH * low, np.sqrt(low * high))
            else:
                dual = high / _DUAL_GROWTH

    def _excess(self, dual: float, z: Vector) -> float:
        """The penalty at the proximal points, less the limit. It falls as the multiplier rises."""
        self.dual = dual
        total = -self.limit
        for part, (block, own) in zip(self.parts, self._split(z), strict=True):
            block.function = part.times(dual)
            total += part.value(own + block.step * (block.multipliers - block.slope(own)))
        return total

    def _dual_rates(self) -> tuple[Vector, float]:
        """How fast each slope rises with the multiplier, and how fast the excess falls."""
        rates = []
        stiffness = 0.0
        for block in self.blocks:
            gradient = block.smoothed.slope / self.dual
            rates.append(gradient - block.smoothed.hessian_times(block.step * gradient))
            stiffness += float((block.step * gradient) @ (rates[-1] + EPS * gradient))
        return np.concatenate(rates), stiffness or np.inf
