"""Losses for a numeric target. ``r`` is the residual ``y - f``."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Indices, Table, Vector
from lossreg.cvx import Expression, cp, opaque
from lossreg.data.dataset import Dataset
from lossreg.data.numbers import as_vector, is_number, positive
from lossreg.data.target_kinds import RepeatedNumbers
from lossreg.data.targets import Target, read_numbers, read_responses
from lossreg.model.least_squares import SquaredError
from lossreg.model.losses import (
    SORTED,
    Likelihood,
    Normalized,
    PiecewiseLoss,
    RowLoss,
    Scaling,
    centre_of,
    clip_outliers,
)
from lossreg.model.pieces import Pieces
from lossreg.terms.frozen import plain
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
class Squared(ResidualLoss, SquaredError):
    """Least squares: the sum of ``r**2``. y may have a column for each of several responses.

    >>> Squared().fit([[0], [1], [2]], [1, 3, 5]).coef
    array([2.])
    """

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

    def read_target(self, y: Any, classification: bool) -> Target:
        return read_responses(y)

    def for_outputs(self) -> RowLoss:
        return SeveralSquared()

    def expr(self, y: Any, f: Expression) -> Expression:
        """The loss of each row, summed over the columns of y if it has several."""
        if isinstance(y, cp.Expression):
            return super().expr(y, f)
        target = read_responses(y)
        if not target.outputs:
            return super().expr(y, f)
        return SeveralSquared().formula(target.y, opaque(f))


@final
class SeveralSquared(RowLoss):
    """``Squared()`` for several responses. It is bound as one sum over all their entries."""

    def row_values(self, y: Table, f: Table) -> Vector:
        return np.square(y - f).sum(axis=-1)

    def formula(self, y: Table, f: Expression) -> Expression:
        return cp.sum(cp.square(y - f), axis=1)

    def likelihood(self) -> Likelihood:
        return Likelihood(1.0, has_scale=True)

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        y = data.y.T if data.offset is None else (data.y - data.offset).T
        shift = np.array([centre_of(each) if scaling.intercept else 0.0 for each in y])
        weight = np.tile(data.weight, len(y))
        centred = (y - shift[:, None]).ravel()
        normal = Squared().normalized(centred, weight, scaling._replace(intercept=False))
        return normal._replace(shift=shift)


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


class _Pinball(PiecewiseLoss):
    """``max(tau * r, (tau - 1) * r)``, with one tau or with one for each row."""

    tau: Any

    def row_values(self, y: Vector, f: Vector) -> Vector:
        residuals = y - f
        return residuals * (self._tau - (residuals < 0))

    def formula(self, y: Vector, f: Expression) -> Expression:
        return cp.maximum(cp.multiply(self._tau, y - f), cp.multiply(self._tau - 1, y - f))

    def pieces(self, y: Vector) -> Pieces:
        return Pieces(breaks=[y], slopes=[-self._tau, 1 - self._tau], curvatures=[0.0, 0.0])

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, has_scale=True)

    @property
    def _tau(self) -> Any:
        if isinstance(self.tau, tuple):
            raise ValueError(f"{self!r} has several outputs, so it has no one shape.")
        return self.tau


@final
@dataclass(frozen=True, eq=False, repr=False)
class Quantile(_Pinball, ResidualLoss):
    """Quantile regression: the sum of ``max(tau * r, (tau - 1) * r)``.

    With an increasing list of quantiles, there is an output for each, and their losses are added.
    ``predict`` then sorts each row's values, so that they never cross.

    >>> Quantile(tau=0.9).fit([[0]] * 5, [1, 2, 3, 4, 5]).predict([[0]]).round(9)
    array([5.])
    >>> Quantile([0.1, 0.5, 0.9]).fit([[0]] * 5, [1, 2, 3, 4, 5]).predict([[0]]).round(9)
    array([[1., 3., 5.]])
    """

    tau: Any = 0.5

    def __post_init__(self) -> None:
        is_list = isinstance(self.tau, Iterable) and not isinstance(self.tau, str)
        taus = list(self.tau) if is_list else [self.tau]
        for k, tau in enumerate(taus):
            if not (is_number(tau) and 0 < tau < 1):
                place = f", as entry {k} is" if is_list else ""
                raise ValueError(
                    f"Quantile's tau must be strictly between 0 and 1, not {plain(tau)!r}{place}."
                )
        taus = [float(tau) for tau in taus]
        if not taus or taus != sorted(set(taus)):
            raise ValueError(f"Quantile's tau must be a number or an increasing list, not {taus}.")
        self._set(tau=taus[0] if len(taus) == 1 else tuple(taus))

    def read_target(self, y: Any, classification: bool) -> Target:
        if isinstance(self.tau, tuple):
            return self.for_outputs().read_target(y, classification)
        return read_numbers(y)

    def for_outputs(self) -> RowLoss:
        return SeveralQuantiles(np.array(self.tau))

    def why_not_smooth(self) -> str:
        return "its loss has a kink"

    def expr(self, y: Any, f: Expression) -> Expression:
        """The loss of each row. With several quantiles, ``f`` has a column for each."""
        if not isinstance(self.tau, tuple):
            return super().expr(y, f)
        table = self.read_target(y, False).y
        if f.shape != table.shape:
            raise ValueError(
                f"f needs the shape {table.shape} of the rows and quantiles, not {f.shape}."
            )
        return self.for_outputs().formula(table, opaque(f))

    @property
    def _quantile(self) -> float:
        return self._tau


@final
@dataclass(frozen=True, eq=False)
class _PinballByRow(_Pinball):
    tau: Vector

    def take(self, rows: slice | Indices) -> RowLoss:
        return _PinballByRow(self.tau[rows])


@final
@dataclass(frozen=True, eq=False)
class SeveralQuantiles(RowLoss):
    """``Quantile`` with a list. It is bound as one sum over the entries of all its outputs."""

    taus: Vector

    link = SORTED

    def read_target(self, y: Any, classification: bool) -> Target:
        table = np.tile(read_numbers(y).y[:, None], len(self.taus))
        return Target(table, None, tuple(self.taus.tolist()), RepeatedNumbers())

    def row_values(self, y: Table, f: Table) -> Vector:
        return _PinballByRow(self.taus).row_values(y, f).sum(axis=-1)

    def formula(self, y: Table, f: Expression) -> Expression:
        taus = np.tile(self.taus, (len(y), 1))
        return cp.sum(_PinballByRow(taus).formula(y, f), axis=1)

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, has_scale=True)

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        y = data.y.T if data.offset is None else (data.y - data.offset).T
        shift = np.zeros(len(y))
        if scaling.intercept:
            shift = np.array([centre_of(*each) for each in zip(y, self.taus, strict=True)])
        loss = _PinballByRow(np.repeat(self.taus, y.shape[1]))
        weight = np.tile(data.weight, len(y))
        y, unit, outliers = clip_outliers(loss, (y - shift[:, None]).ravel(), weight, scaling)
        return Normalized(loss, y / unit, shift, unit, unit, outliers)
