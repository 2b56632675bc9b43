"""An objective bound to data."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self, final

import numpy as np

from lossreg.arrays import EPS, Indices, Mask, Table, Vector, power_of_two
from lossreg.data.dataset import Dataset
from lossreg.data.design import Design
from lossreg.data.lazy import LazyDesign
from lossreg.data.linear_map import Layout
from lossreg.errors import InfeasibleError
from lossreg.model.bound_loss import BoundLoss, RowSum
from lossreg.model.composite import Composite
from lossreg.model.lazy_loss import LazyLoss
from lossreg.model.losses import KnownLoss, Normalized, RowLoss, Scaling, centre_of
from lossreg.model.outliers import Outliers
from lossreg.model.region import Region, Violation
from lossreg.model.regularizer import PenaltyAt, Regularizer

_BLOCK_ENTRIES = 2**14
_EITHER_SIDE = np.array([[-1.0], [1.0]])
_UNUSUAL = 1e12  # A row's loss this far above most others has grown exponentially.
_FIT_ROUNDING = 32 * EPS  # The error in a fitted value, relative to the sum of its terms' sizes.
# However large the coefficients, rounding excuses at most this share of the loss's rise when every
# fitted value moves by 1.
_ROUNDING_CAP = 1e-11
EXACT_FIT = 1e-24  # A loss per unit weight that is zero for all purposes: (1e-12) ** 2.


@dataclass(frozen=True, eq=False)
class Problem(ABC):
    """What all problems are made of: ``loss(design @ theta)``, two penalties and a region.

    ``theta`` holds the coefficients and then the intercept, if there is one. Columns, fitted values
    and a row's loss are all of order one, so solvers' tolerances are relative to the data. Only
    ``lam`` keeps the user's scale.
    """

    label: str
    data: Dataset
    loss: BoundLoss
    fixed: Regularizer
    varying: Regularizer
    has_lam: bool
    region: Region
    fit_shift: Any  # The user's f is ``fit_shift + fit_unit * X @ theta``.
    fit_unit: float
    value_unit: float  # The user's loss and penalties are this many times ours.
    loss_factor: float  # The user's objective has this multiple of the summed loss.
    user_loss: RowLoss  # In the user's units.
    scaling: Scaling
    outliers: Outliers | None
    loss_constant: float  # What the user's summed loss has beyond ours.
    full_label: str = field(default="", kw_only=True)  # The label in full, where that is cut short.

    is_combinatorial: ClassVar[bool] = False
    bounds_gradient: ClassVar[bool] = False  # If so, the L1 weights limit the loss's gradient.

    def rescaled(self, scaling: Scaling) -> Self:
        """The same problem in other units."""
        new = ConvexProblem.unpenalized(
            self.label, self.data, self.user_loss, self.loss_factor, scaling
        )
        growth = new.fit_unit / self.fit_unit
        ratio = self.value_unit / new.value_unit
        units = np.full(self.size, growth)
        terms: dict[str, Any] = {
            "fixed": self.fixed.in_units(units).times(ratio),
            "varying": self.varying.in_units(units).times(ratio),
            "has_lam": self.has_lam,
            "full_label": self.full_label,
            "region": self.region.in_unit(growth),
        }
        return replace(self, **(new.parts() | terms))

    def converted(self, penalty: Regularizer) -> Regularizer:
        """A penalty on the user's coefficients as a function of ``theta``, with the same values."""
        return penalty.in_units(self.layout.padded(self.region.units * self.data.penalty_scale))

    @property
    def all_penalties(self) -> Regularizer:
        """The sum of the fixed one, that of ``lam``, and those that have a limit."""
        return sum((each.penalty for each in self.region.budgets), self.fixed + self.varying)

    def with_penalty(self, penalty: Regularizer, varies: bool) -> Self:
        penalty = self.converted(penalty).times(1 / self.value_unit)
        if varies:
            return replace(self, varying=self.varying + penalty, has_lam=True)
        return replace(self, fixed=self.fixed + penalty)

    def within(self, region: Region) -> Self:
        is_empty = region.lower > region.upper
        if is_empty.any():
            j = int(np.argmax(is_empty))
            low, high = region.units[j] * region.lower[j], region.units[j] * region.upper[j]
            raise InfeasibleError(
                f"The constraints are infeasible: the coefficient of column "
                f"{self.data.columns.names[j]!r} has the lower bound {low:g}, above its upper "
                f"bound {high:g}."
            )
        return replace(self, region=region)

    def convex(self) -> "ConvexProblem":
        """The convex problem of the same loss, penalties and region."""
        return ConvexProblem(**self.parts())

    def parts(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Problem)}

    def without_lam(self) -> "ConvexProblem":
        """The problem without the penalty that ``lam`` multiplies."""
        return replace(self.convex(), varying=Regularizer.zero(self.size), has_lam=False)

    @property
    def objective_unit(self) -> float:
        """The user's objective is this many times ``value``."""
        return self.value_unit

    @property
    def constant(self) -> float:
        """What the user's objective has beyond ``objective_unit * value``."""
        return self.loss_factor * self.loss_constant

    @property
    def design(self) -> Design:
        return self.data.design

    @property
    def layout(self) -> Layout:
        return self.data.design.layout

    @property
    def n(self) -> int:
        return len(self.loss.weight)

    @property
    def size(self) -> int:
        return len(self.region.lower)

    @property
    def width(self) -> int:
        """The number of coefficients, without the intercept."""
        return len(self.region.units)

    @cached_property
    def is_known(self) -> bool:
        """Whether every term is built in, so that a duality gap can be computed."""
        by_user = self.fixed.written or self.varying.written
        return self.loss.is_known and self.region.is_known and not by_user

    @cached_property
    def idle(self) -> Mask:
        """The coefficients of columns of zeros that nothing ties to others, and so stay at zero."""
        penalties = [self.fixed, self.varying, *(budget.penalty for budget in self.region.budgets)]
        idle = (self.design.rms == 0) & ~self.region.in_rows & self.is_known
        for each in (each for penalty in penalties for each in penalty.composites):
            idle[each.matrix.indices] = False
        return idle

    @cached_property
    def is_finite_at_zero(self) -> bool:
        """Whether the native solvers' first point is in the loss's domain."""
        return self.loss.is_finite or bool(np.isfinite(self.loss_value(self.region.projected_zero)))

    @cached_property
    def penalty(self) -> PenaltyAt:
        """The convex penalty at a value of ``lam``."""
        return PenaltyAt(self.fixed, self.varying)

    def mapped_terms(self, penalty: Regularizer) -> list[Composite[Any]]:
        """The loss, and the other terms whose multipliers the duality gap needs."""
        terms: list[Composite[Any]] = [Composite(self.loss, self.design)]
        if len(self.region.rows):
            terms.append(self.region.rows)
        return [*terms, *penalty.composites]

    def fitted(self, theta: Vector) -> Vector:
        """The last result is kept, since a point's value and its gap both need it."""
        last_theta, f = vars(self).get("_last_fit", (None, None))
        key = theta.tobytes()
        if last_theta != key:
            f = self.design @ theta
            vars(self)["_last_fit"] = key, f
        return f.copy()

    def loss_value(self, theta: Vector) -> float:
        return self.loss.value(self.fitted(theta))

    @abstractmethod
    def value(self, theta: Vector, lam: float) -> float:
        """The objective, in units of ``objective_unit``."""

    def convex_value(self, theta: Vector, lam: float) -> float:
        return self.loss_value(theta) + self.penalty(lam).value(theta)

    @property
    def floor(self) -> float:
        """A number that ``value`` is never below."""
        if not self.is_known or self.varying.floor < 0:
            return -np.inf
        return self.loss.floor + self.fixed.floor

    def unchangeable(self, theta: Vector) -> float:
        """The part of ``value`` that is due to outliers, and is the same for all nearby fits."""
        if self.outliers is None:
            return 0.0
        loss = self.loss
        f = self.fitted(theta)
        assert isinstance(loss, RowSum)
        moderated = replace(loss, y=self.outliers.moderated(loss.y, f, self.fit_unit))
        return loss.value(f) - moderated.value(f)

    def magnitude(self, value: float, theta: Vector | None) -> float:
        """The part of a value that the fit can change, or the user's objective if that is less.

        Tolerances are relative to it.
        """
        changeable = value - (0.0 if theta is None else self.unchangeable(theta))
        return min(abs(changeable), abs(value + self.constant / self.objective_unit))

    @cached_property
    def changeable_share(self) -> float:
        """The least share of ``value`` that is not ``unchangeable``, at any fit."""
        if self.outliers is None:
            return 1.0
        assert isinstance(self.loss, RowSum)
        return self.outliers.least_share(self.loss.term.row_values, self.loss.y, self.fit_unit)

    def require_unreached(self, theta: Vector) -> None:
        """Raise ``LimitReachedError`` if the fit comes near a clipped target."""
        if self.outliers is not None and len(self.outliers.rows):
            self.outliers.require_unreached(self.fit_unit * self.fitted(theta)[self.outliers.rows])

    def varying_value(self, theta: Vector) -> float:
        """The penalty that ``lam`` multiplies, in the unit of ``value``."""
        return self.varying.value(theta)

    def selectable(self) -> Mask:
        """The columns that a large ``lam`` sets to zero. A user's penalty counts for all."""
        varying = self.varying
        masks = [varying.separable.l1 > 0, np.full(self.size, bool(varying.written))]
        masks += [norm.sparsifies for norm in varying.norms]
        return np.any(masks, axis=0)[: self.width]

    def violation(self, theta: Vector, lam: float) -> Violation:
        return self.region.violation(theta)

    def fit_rounding(self, theta: Vector) -> float:
        """The error in a fitted value. The 1 stands for the target that it is compared with."""
        return _FIT_ROUNDING * float(1 + self.design.rms @ np.abs(theta))

    def rounding(self, theta: Vector) -> float:
        """How far rounding in the fitted values can move the objective.

        This much of a gap is excused. So it comes from the loss's terms at ``theta`` alone, and
        never from the problem's units, which are guessed before any fit is known.
        """
        f = self.fitted(theta)
        error = self.fit_rounding(theta)
        change = abs(self.loss.sensitivity(f, error))
        if error > _ROUNDING_CAP:
            change = min(change, _ROUNDING_CAP * self.loss.sensitivity(f, 1.0))
        return change + EXACT_FIT * float(self.loss.weight.sum())

    def penalty_rounding(self, theta: Vector, lam: float) -> float:
        """What the penalty owes to entries of ``D @ theta`` that are zero but for rounding."""
        return self.penalty(lam).rounding(theta, _FIT_ROUNDING)

    def curvature(self, theta: Vector) -> float:
        """The sum of the loss's second derivatives, where it has them."""
        if not self.loss.is_known or self.loss.is_lazy:
            return 0.0
        return float(self.loss.derivatives(self.fitted(theta))[1].sum())

    def to_user(self, thetas: Table, support: Indices) -> tuple[Table, Table]:
        """Coefficients and intercepts, from rows that hold the entries ``support`` of ``theta``."""
        return self.coefs(thetas, support), self.intercepts(thetas, support)

    def point_to_user(self, values: Vector, support: Indices) -> tuple[Table, Any]:
        (coef,), (intercept,) = self.to_user(values[None, :], support)
        return coef, intercept if self.outputs else float(intercept)

    @property
    def outputs(self) -> tuple[int, ...]:
        """The last axis of the user's coefficients: K with several outputs, and otherwise none."""
        return (self.design.outputs,) if self.design.outputs > 1 else ()

    def by_row(self, values: Vector) -> Table:
        """One value for each fitted value, as the user has them: a row for each row of X."""
        return values.reshape(*self.outputs, -1).T

    def coefs(self, thetas: Table, support: Indices) -> Table:
        columns = self.layout.coefficients(support)
        coefs = np.zeros((len(thetas), self.width))
        units = self.region.units[columns]
        height = max(1, _BLOCK_ENTRIES // (len(columns) + 1))
        for start in range(0, len(thetas), height):
            rows = slice(start, start + height)
            coefs[rows, columns] = thetas[rows, : len(columns)] * units + 0.0  # No negative zeros.
        return coefs.reshape(len(thetas), -1, *self.outputs) if self.outputs else coefs

    def effects(self, thetas: Table, support: Indices) -> Table:
        """How far each coefficient moves the fit: its size times its column's spread."""
        columns = self.layout.coefficients(support)
        return np.abs(thetas[:, : len(columns)]) * self.design.deviations()[columns]

    def intercepts(self, thetas: Table, support: Indices) -> Table:
        columns = self.layout.coefficients(support)
        count = self.design.outputs
        if self.data.has_implied_intercept:
            return thetas @ (-self.region.units * self.data.column_means)[columns] + 0.0
        if not self.layout.has_intercept:
            return np.zeros((len(thetas), *self.outputs))
        shifts = -self.region.units[columns] * self.design.centre[columns]
        shifts = np.append(shifts, np.full(len(support) - len(columns), self.fit_unit))
        if not self.outputs:
            return self.fit_shift + thetas @ shifts + 0.0
        levels = self.fit_shift + thetas @ (shifts[:, None] * np.eye(count)[support % count])
        if self.user_loss.link == "softmax":  # A common shift changes no probability.
            return levels - levels.mean(axis=1)[:, None]
        return levels

    def from_user(self, coef: Table, intercept: Any) -> Vector:
        centre = np.vecdot(coef.T, self.design.centre.reshape(coef.shape).T)
        level = (intercept + centre - self.fit_shift) / self.fit_unit
        return np.append(coef.ravel() / self.region.units, level)[: self.size]


@final
@dataclass(frozen=True, eq=False)
class ConvexProblem(Problem):
    """Minimize ``loss(design @ theta) + fixed(theta) + lam * varying(theta)`` in the region."""

    @classmethod
    def unpenalized(
        cls, label: str, data: Dataset, loss: RowLoss, factor: float, scaling: Scaling | None = None
    ) -> "ConvexProblem":
        """``factor`` times the loss."""
        loss = loss.on_targets(data.y)
        design = data.design
        scaling = scaling or Scaling(
            design.layout.has_intercept, limit=np.inf if isinstance(design, LazyDesign) else 0.0
        )
        normal = loss.normalized_on(data, scaling)
        weight = np.tile(factor * normal.factor * data.weight, design.outputs)
        value_unit = float(power_of_two(_usual_loss(normal, weight) / design.shape[0]))
        nothing = Regularizer.zero(len(design.rms))
        # A loss that is more than a sum of smooth or piecewise rows binds itself to the data.
        bind = getattr(normal.loss, "bound", partial(RowSum, normal.loss))
        bound = bind(normal.y, weight / value_unit, normal.offset)
        if isinstance(design, LazyDesign):
            bound = _lazy(label, bound, design)
            normal = normal._replace(outliers=None)
        region = Region.everywhere(normal.unit / design.scale, len(design.rms))
        return cls(
            label=label,
            data=data,
            loss=bound,
            fixed=nothing,
            varying=nothing,
            has_lam=False,
            region=region,
            fit_shift=data.y_origin + normal.shift,
            fit_unit=normal.unit,
            value_unit=value_unit,
            loss_factor=factor,
            user_loss=loss,
            scaling=scaling,
            outliers=normal.outliers,
            loss_constant=normal.constant + (normal.outliers.constant if normal.outliers else 0.0),
        )

    def value(self, theta: Vector, lam: float) -> float:
        return self.convex_value(theta, lam)


def _usual_loss(normal: Normalized, weight: Vector) -> float:
    """The summed loss where each fitted value is off by about 1.

    The offset is left out. The fit may well cancel it, and an exponential would magnify it.
    """
    if not isinstance(normal.loss, KnownLoss):
        return float(weight.sum())
    y = normal.y
    if normal.outliers is not None:
        y = np.where(np.abs(y) < normal.outliers.limit / normal.unit, y, 0.0)
    values = np.abs(normal.loss.row_values(y, normal.loss.usual_fit(y, weight) + _EITHER_SIDE))
    values = np.where(values < np.inf, values, 1.0).mean(axis=0)
    lower_quartile = centre_of(values, 0.25)
    if lower_quartile > 0:
        values = np.minimum(values, _UNUSUAL * lower_quartile)
    return float(weight @ values)


def _lazy(label: str, rows: BoundLoss, design: LazyDesign) -> LazyLoss:
    if not (isinstance(rows, RowSum) and rows.is_differentiable and rows.floor == 0):
        raise ValueError(f"On a Dask input, the loss of {label} must be smooth and bounded below.")
    return LazyLoss(rows, design, np.ones(len(design.rms)))
