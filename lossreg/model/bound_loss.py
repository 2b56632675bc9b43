"""A loss that is bound to its data: a convex function L(f) of the vector of fitted values."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Indices, Mask, Matrix, Table, Vector, clip
from lossreg.cvx import Expression
from lossreg.data.linear_map import LinearMap
from lossreg.model.envelope import MoreauEnvelope
from lossreg.model.losses import KnownLoss, PiecewiseLoss, RowLoss, SigmoidLoss, SmoothLoss
from lossreg.model.pieces import Pieces
from lossreg.model.sigmoid import Sigmoid
from lossreg.semidefinite import damped_cholesky

LARGEST_ROOT = 3000  # The most rows of the dense root of a coupled loss's Hessian.
_ROOT_DAMPING = 1e-11  # It exceeds the rounding error in a coupled loss's Hessian.


class LeastSquares(NamedTuple):
    """The loss ``sum(weight * (target - f)**2) / 2``, up to a constant."""

    weight: Vector
    target: Vector


class Recession(NamedTuple):
    """The loss falls for ever along d if ``gains @ d`` is nowhere negative, and not all zero.

    It must be zero in the entries that are not ``strict``. Where that would take a row for each
    pair of fitted values, ``gains`` has further columns, for free variables that follow d.
    """

    gains: Matrix
    strict: Mask
    cause: str  # Why the loss keeps falling, to be followed by "by unpenalized columns".
    further: Callable[[Vector], Vector] | None = None  # The best of those variables for a given d.

    def along(self, d: Vector) -> Vector:
        return self.gains @ (d if self.further is None else np.append(d, self.further(d)))


class Coupling(ABC):
    """What a loss's Hessian has less than the diagonal matrix that ``derivatives`` gives."""

    @abstractmethod
    def times(self, direction: Vector) -> Vector: ...

    @abstractmethod
    def products(self, design: Any, index: Any) -> Table:
        """``X' C X`` on some columns of the design."""


class BoundLoss(ABC):
    """All that solvers know of a loss. It need not be a sum over rows.

    The abstract members suffice for a differentiable loss to get descent, every backend and a
    duality gap. The others state further structure, which opens further solvers.
    """

    weight: Vector  # The usual size of each entry of the gradient.
    is_coupled = False  # Whether it has a ``coupling``.
    is_lazy = False  # Whether it reads its rows from a Dask input.

    @abstractmethod
    def value(self, f: Vector) -> float: ...

    @abstractmethod
    def expr(self, f: Expression) -> Expression: ...

    @abstractmethod
    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        """The gradient and the Hessian's diagonal, where the loss is differentiable."""

    @abstractmethod
    def conjugate(self, u: Vector, near: Vector) -> float:
        """The greatest ``u @ f - L(f)`` or a bound on it, for ``u`` within ``dual_bounds``.

        ``u`` is usually close to the gradient at the fitted values ``near``.
        """

    @property
    def dual_bounds(self) -> tuple[Vector, Vector]:
        """The box outside which the conjugate is infinite."""
        return -np.inf * self.weight, np.inf * self.weight

    @property
    def floor(self) -> float:
        """A number that the loss is never below."""
        return -np.inf

    @property
    def is_known(self) -> bool:
        """False for a user's loss, which has only ``value``, ``gradient`` and ``expr``."""
        return True

    @property
    def is_finite(self) -> bool:
        """Whether it is known to be finite at all fitted values."""
        return self.pieces is not None or self.sigmoid is not None

    @property
    def closed_edges(self) -> Table | None:
        """If it is finite at some edges of its domain: those, as bounds on the fitted values.

        Beyond them, ``derivatives`` must go on with the slope that the loss has just within.
        """
        return None

    @property
    def pieces(self) -> Pieces | None:
        """Each row's term, if the loss is a sum of piecewise linear-quadratic ones."""
        return None

    @property
    def sigmoid(self) -> Sigmoid | None:
        """The gradient, if it has that form."""
        return None

    @property
    def recession(self) -> Recession | None:
        """None if there is no direction in which it falls for ever."""
        return None

    def coupling(self, f: Vector) -> Coupling | None:
        return None

    def following(self, f: Vector, change: Vector) -> Vector:
        """Fitted values whose gradient is about what the Hessian predicts for this change."""
        return f + change

    def hessian(self, design: LinearMap, f: Vector, index: Any, damping: float = 0.0) -> Table:
        """``X' H X`` on some columns of the design, with ``damping * weight`` added to H."""
        products = design.gram(self.derivatives(f)[1] + damping * self.weight, index)
        coupling = self.coupling(f)
        return products if coupling is None else products - coupling.products(design, index)

    def hessian_root(self, f: Vector) -> Table:
        """A square matrix for which ``root' root`` is H, with enough damping to make it regular."""
        damping = _ROOT_DAMPING * (self.derivatives(f)[1] + self.weight.mean())
        return damped_cholesky(self.dense_hessian(f), damping)

    def dense_hessian(self, f: Vector) -> Table:
        return np.array(list(map(self.hessian_product(f), np.eye(len(f)))))

    def hessian_product(self, f: Vector) -> Callable[[Vector], Vector]:
        """The function that multiplies a change of the fitted values by H."""
        curvatures, coupling = self.derivatives(f)[1], self.coupling(f)
        if coupling is None:
            return lambda change: curvatures * change
        return lambda change: curvatures * change - coupling.times(change)

    @cached_property
    def is_curved(self) -> bool:
        """False if the loss is piecewise linear."""
        return self.pieces is None or self.pieces.is_curved

    @cached_property
    def is_differentiable(self) -> bool:
        return self.is_known and (self.pieces is None or not self.pieces.has_kink)

    @property
    def has_kinked_pieces(self) -> bool:
        """Whether the loss is piecewise quadratic, and has a kink."""
        return self.pieces is not None and not self.is_differentiable

    @cached_property
    def least_squares(self) -> LeastSquares | None:
        """The loss as weighted least squares, if it is a single quadratic piece."""
        if self.pieces is None or self.pieces.breaks or not np.all(self.pieces.curvatures[0]):
            return None
        return LeastSquares(
            self.pieces.curvatures[0], -self.pieces.slopes[0] / self.pieces.curvatures[0]
        )

    def gradient(self, f: Vector) -> Vector:
        """At a kink, some subgradient."""
        return self.derivatives(f)[0]

    def subdifferential(self, f: Vector, reach: Any) -> tuple[Vector, Vector]:
        """The least and the greatest subgradient. A kink counts if it is within ``reach``."""
        if self.pieces is None or self.is_differentiable:
            gradient = self.gradient(f)
            return gradient, gradient
        return self.pieces.subdifferential(f, reach)

    def envelope(self, z: Vector, u: Vector, step: Vector) -> MoreauEnvelope:
        """A loss without pieces is smooth already, and stands for its own Moreau envelope."""
        if self.pieces is not None:
            return self.pieces.envelope(z, u, step)
        return MoreauEnvelope(*self.derivatives(z), np.full(len(z), np.nan))

    def sensitivity(self, f: Vector, error: float) -> float:
        """How far the loss can rise if each fitted value is off by ``error``."""
        return error * float(np.abs(self.gradient(f)).sum())


@dataclass(frozen=True, eq=False)
class RowSum(BoundLoss):
    """``weight @ term.row_values(y, f + offset)``."""

    term: RowLoss
    y: Vector
    weight: Vector
    offset: Vector | None = None

    def value(self, f: Vector) -> float:
        return float(self.weight @ self.term.row_values(self.y, self._plus_offset(f)))

    def take(self, rows: slice | Indices) -> Self:
        offset = None if self.offset is None else self.offset[rows]
        term = self.term.take(rows)
        return replace(self, term=term, y=self.y[rows], weight=self.weight[rows], offset=offset)

    def expr(self, f: Expression) -> Expression:
        return self.weight @ self.term.formula(self.y, self._plus_offset(f))

    def gradient(self, f: Vector) -> Vector:
        return self.weight * self.term.derivative(self.y, self._plus_offset(f))

    def derivatives(self, f: Vector) -> tuple[Vector, Vector]:
        if self.pieces is not None:
            return self.pieces.derivatives(f)
        if self.sigmoid is not None:
            return self.sigmoid(f)
        assert isinstance(self.term, SmoothLoss)
        first, second = self.term.derivatives(self.y, self._plus_offset(f))
        return self.weight * first, self.weight * second

    def conjugate(self, u: Vector, near: Vector) -> float:
        assert isinstance(self.term, KnownLoss)
        slopes = clip(u / self.weight, *self.term.slope_range(self.y))
        total = self.weight @ self.term.conjugate_near(self.y, slopes, self._plus_offset(near))
        return float(total if self.offset is None else total - u @ self.offset)

    @property
    def dual_bounds(self) -> tuple[Vector, Vector]:
        assert isinstance(self.term, KnownLoss)
        low, high = self.term.slope_range(self.y)
        return self.weight * low, self.weight * high

    @cached_property
    def floor(self) -> float:
        return self.term.floor * float(self.weight.sum())

    @property
    def is_known(self) -> bool:
        return isinstance(self.term, KnownLoss)

    @cached_property
    def pieces(self) -> Pieces | None:
        if not isinstance(self.term, PiecewiseLoss):
            return None
        pieces = self.term.pieces(self.y)
        if self.offset is not None:
            pieces = pieces.shifted(-self.offset)
        return pieces.times(self.weight)

    @cached_property
    def sigmoid(self) -> Sigmoid | None:
        if not isinstance(self.term, SigmoidLoss):
            return None
        sigmoid = self.term.sigmoid(self.y).times(self.weight)
        if self.offset is None:
            return sigmoid
        return sigmoid._replace(shift=sigmoid.shift + sigmoid.rate * self.offset)

    @cached_property
    def recession(self) -> Recession | None:
        signs = self.term.recession(self.y)
        if not signs.any():
            return None
        if np.array_equal(signs, self.y):  # The targets are the labels -1 and +1.
            cause = "the classes are separable"
        elif self.y[signs != 0].any():
            cause = "some rows are separable"
        else:
            cause = "some rows where y is 0 are separable"
        gains = sp.diags_array(np.where(signs == 0, 1.0, signs), format="csr")
        return Recession(gains, signs != 0, cause)

    def _plus_offset(self, f: Any) -> Any:
        return f if self.offset is None else f + self.offset

    def sensitivity(self, f: Vector, error: float) -> float:
        f = self._plus_offset(f)
        here, below, above = (self.term.row_values(self.y, f + k * error) for k in (0, -1, 1))
        rise = np.maximum(below, above) - here + self.term.value_rounding(self.y, f)
        return float(self.weight @ rise)
