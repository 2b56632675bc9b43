"""The facts that a loss can state about itself. Solvers read these, never a class name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lossreg.arrays import Indices, Table, Vector, power_of_two
from lossreg.cvx import Expression, cp
from lossreg.data.dataset import Dataset
from lossreg.data.targets import Target, read_numbers, read_two_classes
from lossreg.model.hazards import Baseline
from lossreg.model.outliers import Outliers
from lossreg.model.pieces import Pieces
from lossreg.model.sigmoid import Sigmoid

LINKS = "identity", "log", "logit"
SORTED = "sorted"  # The link of several quantiles: each row's fitted values are put in order.
_DIFFERENCE_STEP = 1e-6


class Normalized(NamedTuple):
    """The original loss at ``shift + unit * f`` equals ``factor`` times this ``loss`` at ``f``.

    Summed over the rows, the original is greater by ``constant``, and by that of any ``outliers``.
    """

    loss: "RowLoss"
    y: Vector
    shift: Any = 0.0  # With several outputs, one for each.
    unit: float = 1.0
    factor: float = 1.0
    outliers: Outliers | None = None
    constant: float = 0.0
    offset: Vector | None = None  # It is added to ``f``.


class Scaling(NamedTuple):
    """What decides the units of a problem, apart from y."""

    intercept: bool
    stretch: float = 1.0  # Constraints force a fit of this many times the size of y.
    limit: float = 0.0  # No target within this distance of the centre of y may be clipped.


class Likelihood(NamedTuple):
    """Minus twice the log-likelihood is ``weight * loss``, up to a constant.

    Where the noise has a scale that is estimated too, it is ``weight * n * log(loss / n)``.
    """

    weight: float
    has_scale: bool = False
    variance_power: float | None = None  # If given, the variance is the scale times the mean to it.
    may_overdisperse: bool = False  # The mean fixes the variance, which the data may exceed.
    has_trials: bool = False  # The sample weights are the numbers of trials.
    # For a loss that couples the rows: from the data, f and some columns to each row's score.
    row_scores: Callable[[Dataset, Vector, Table], Table] | None = None


class RowLoss(ABC):
    """The least that is known of a loss: its value and its CVXPY form, row by row."""

    is_squared_error: ClassVar[bool] = False
    is_derived: ClassVar[bool] = False  # Its facts are read off y, so no other rows may stand in.
    floor: float = -np.inf  # No row's loss is below it.
    link: ClassVar[str] = "identity"  # One of LINKS. A regression predicts its inverse at ``f``.
    log_odds_factor: float | None = None  # The log odds are this multiple of ``f``.
    is_deviance: ClassVar[bool] = False  # Half that of a count, an amount or a share.
    theta: float | None = None  # A negative binomial's.
    is_estimated: ClassVar[bool] = False  # Whether ``theta`` is estimated with the coefficients.

    @abstractmethod
    def row_values(self, y: Vector, f: Vector) -> Vector: ...

    @abstractmethod
    def formula(self, y: Vector, f: Expression) -> Expression: ...

    def derivative(self, y: Vector, f: Vector) -> Vector:
        """A subgradient of each row's loss. This default is a central difference."""
        above = self.row_values(y, f + _DIFFERENCE_STEP)
        below = self.row_values(y, f - _DIFFERENCE_STEP)
        return (above - below) / (2 * _DIFFERENCE_STEP)

    def recession(self, y: Vector) -> Vector:
        """The sign of the direction in which a row's loss falls for ever, or 0 if it has none."""
        return np.zeros_like(y)

    def value_rounding(self, y: Vector, f: Vector) -> Any:
        """The error in each row's value, where terms of the formula cancel."""
        return 0.0

    def on_targets(self, y: Vector) -> "RowLoss":
        """The loss with the facts that hold for these targets. A built-in one states its own."""
        return self

    def usual_fit(self, y: Vector, weight: Vector) -> float:
        """A fitted value near which the loss has its usual size, for a normalized y."""
        return 0.0

    def offset_centre(self, y: Vector, weight: Vector, offset: Vector) -> float:
        """What to take from the offset, so that a fit of zero is near the best intercept."""
        return centre_of(offset)

    def normalized(self, y: Vector, weight: Vector, scaling: Scaling) -> Normalized:
        """The same loss in units where the fit is of order 1."""
        return Normalized(self, y)

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        """A loss of the residual takes an offset from y. For any other, it is centred."""
        if data.offset is None:
            return self.normalized(data.y, data.weight, scaling)
        if self.in_unit(1.0) is not None:
            return self.normalized(data.y - data.offset, data.weight, scaling)
        normal = self.normalized(data.y, data.weight, scaling)
        centre = 0.0
        if scaling.intercept:
            centre = self.offset_centre(normal.y, data.weight, data.offset)
        return normal._replace(
            shift=normal.shift - centre, offset=(data.offset - centre) / normal.unit
        )

    def read_target(self, y: Any, classification: bool) -> Target:
        return read_two_classes(y) if classification else read_numbers(y)

    def for_outputs(self) -> "RowLoss":
        """The loss for a y that has several outputs."""
        return self

    def why_not_smooth(self) -> str | None:
        """Why it is not a sum over rows with a known derivative, or None if it is."""
        return "its loss is solved by a CVXPY backend"

    def take(self, rows: slice | Indices) -> "RowLoss":
        """For some of the rows, if it has numbers of its own for each."""
        return self

    def in_unit(self, unit: float) -> "tuple[RowLoss, float] | None":
        """For a loss of the residual alone: a loss and a factor that give it from ``r / unit``."""
        return None

    def likelihood(self) -> "Likelihood | None":
        """How the loss is minus a log-likelihood, if it is one."""
        return None

    def expected_share(self, y: Vector, f: Vector) -> Any:
        """Each row's expected curvature over its own, unless a ``variance_power`` gives that."""
        return 1.0

    def further_parameters(self, y: Vector) -> int:
        """How many it estimates beside the coefficients and intercepts, and any scale."""
        return 0

    def caveat(self) -> str | None:
        """What a user must be told of a fit that ends at this loss."""
        return None

    @property
    def strata_columns(self) -> tuple[Hashable, ...]:
        """The columns of X that it reads itself, and that get no coefficients."""
        return ()

    def baseline(self, data: Dataset, coef: Table, intercept: Any) -> Baseline | None:
        """For a model of hazards."""
        return None

    def thresholds(self, data: Dataset, coef: Table) -> Vector | None:
        """For ordered levels: the best ones for these coefficients."""
        return None

    def with_theta(self, theta: float, is_estimated: bool) -> "RowLoss":
        return self

    def saturated(self, y: Vector) -> Any:
        """What minus each row's log-likelihood has beyond its loss, if that varies between fits."""
        return 0.0


class KnownLoss(RowLoss):
    """A loss whose conjugate is known, so that answers can be proven."""

    floor = 0.0

    @abstractmethod
    def conjugate(self, y: Vector, u: Vector) -> Vector:
        """The greatest ``u * f - loss(f)`` of each row, for ``u`` in ``slope_range``."""

    def conjugate_near(self, y: Vector, u: Vector, near: Vector) -> Vector:
        """For a loss that must search for its conjugate, and can start at ``near``."""
        return self.conjugate(y, u)

    @abstractmethod
    def slope_range(self, y: Vector) -> tuple[Vector, Vector]: ...


class PiecewiseLoss(KnownLoss):
    """A loss made of linear and quadratic pieces. Every other fact follows from those."""

    @abstractmethod
    def pieces(self, y: Vector) -> Pieces: ...

    def conjugate(self, y: Vector, u: Vector) -> Vector:
        points = self.pieces(y).stationary_points(u)
        return np.max([u * f - self.row_values(y, f) for f in points], axis=0)

    def slope_range(self, y: Vector) -> tuple[Vector, Vector]:
        return self.pieces(y).slope_range()

    def why_not_smooth(self) -> str | None:
        return "its loss has a kink" if self.pieces(np.ones(1)).has_kink else None

    def derivative(self, y: Vector, f: Vector) -> Vector:
        return self.pieces(y).derivative(f)


class SmoothLoss(KnownLoss):
    """A loss with two derivatives everywhere."""

    @abstractmethod
    def derivatives(self, y: Vector, f: Vector) -> tuple[Vector, Vector]:
        """The first and second derivatives of each row's loss."""

    def derivative(self, y: Vector, f: Vector) -> Vector:
        return self.derivatives(y, f)[0]

    def why_not_smooth(self) -> str | None:
        return None


class SigmoidLoss(SmoothLoss):
    """A loss whose derivative is a ``Sigmoid``, which descent evaluates in its compiled loop."""

    @abstractmethod
    def sigmoid(self, y: Vector) -> Sigmoid: ...

    def derivatives(self, y: Vector, f: Vector) -> tuple[Vector, Vector]:
        return self.sigmoid(y)(f)


def centre_of(y: Vector, quantile: float = 0.5) -> float:
    """A value of y, which unlike the mean turns a constant target into exact zeros."""
    rank = min(int(quantile * len(y)), len(y) - 1)
    return float(np.partition(y, rank)[rank])


def clip_outliers(
    loss: RowLoss, y: Vector, weight: Vector, scaling: Scaling
) -> tuple[Vector, float, Outliers | None]:
    """For a loss of the residual and a centred y, return the clipped y, its unit and outliers."""
    outliers = None
    sizes = np.abs(y)
    if not loss.is_squared_error:
        zeros = np.zeros(len(y))
        outliers = Outliers.find(lambda r: loss.row_values(r, zeros), y, weight, scaling.limit)
    if outliers is not None:
        y = np.clip(y, -outliers.limit, outliers.limit)
        sizes[outliers.rows] = 0.0
    unit = power_of_two(weight @ sizes / weight.sum()) * power_of_two(scaling.stretch)
    return y, float(unit), outliers


def evaluate(expression: Expression, what: object) -> Vector:
    """The value of a user's expression of constants."""
    if expression.variables():
        raise ValueError(
            f"The expr of {what!r} brings in a CVXPY variable of its own, so it has no value at "
            "given coefficients. Write it with atoms alone."
        )
    return np.asarray(expression.value, dtype=np.float64)


def require_convex(expression: object, shape: tuple[int, ...], what: object) -> Expression:
    """Return a user's expression, or raise if CVXPY cannot show that it is convex."""
    if not isinstance(expression, cp.Expression) or expression.size != np.prod(shape):
        wanted = f"vector with one entry per row ({shape[0]})" if shape else "scalar"
        raise ValueError(f"The expr of {what!r} must return a CVXPY {wanted}, not {expression!r}.")
    if not expression.is_convex():
        raise ValueError(f"The expr of {what!r} is not convex by CVXPY's rules (DCP).")
    return expression if expression.shape == shape else cp.reshape(expression, shape, order="F")


def x_log_x(x: Vector) -> Vector:
    return x * np.log(np.where(x > 0, x, 1.0))
