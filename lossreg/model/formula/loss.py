"""A loss whose facts are derived from its CVXPY formula, at the targets that it meets."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, final

import numpy as np

from lossreg.arrays import EPS, Indices, Vector, power_of_two
from lossreg.cvx import Expression, cp
from lossreg.data.dataset import Dataset
from lossreg.errors import NoMinimizerError
from lossreg.model.formula.atoms import IDENTITY, Exp
from lossreg.model.formula.checks import (
    mixes_fitted_values,
    require_agreement,
    require_separate_targets,
)
from lossreg.model.formula.curved_atoms import XExp
from lossreg.model.formula.expressions import UnderivedError, convex_expression, refusal
from lossreg.model.formula.functions import Formula, formula_of
from lossreg.model.formula.general import GeneralFormula
from lossreg.model.formula.nodes import Node, have_same_atoms, have_same_numbers, values
from lossreg.model.formula.reading import (
    OtherEntriesError,
    point_inside,
    read,
    warn_of_even_powers,
)
from lossreg.model.losses import Likelihood, Normalized, Scaling, centre_of, clip_outliers
from lossreg.model.user_loss import UserLoss
from lossreg.roots import root

_LARGEST_RATE = 4.0  # An exponential's argument changes by at most this over one unit of the fit.
_SHIFT_ACCURACY = 1e-3


@dataclass(frozen=True, eq=False)
class FormulaLoss(UserLoss):
    """Until it has met y, it states no fact. ``on_targets`` derives them."""

    is_derived = True

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return values(self._tree(y), f)

    def why_not_smooth(self) -> str | None:
        return None

    def on_targets(self, y: Vector) -> UserLoss:
        try:
            return self._derived(y)
        except UnderivedError as error:
            obstacle = str(error)
        if mixes_fitted_values(self._expression, y):
            raise refusal(self.term, f"a row's value depends on other rows of f, and {obstacle}")
        require_separate_targets(self.term, self._expression, y)
        return UserLoss(self.term, obstacle=obstacle).on_targets(y)

    def _derived(self, y: Vector) -> "DerivedLoss":
        tree = self._tree(y)
        warn_of_even_powers(tree)
        require_separate_targets(self.term, self._expression, y, self._tree, tree)
        residual = self._of_residual(y, tree)
        node = residual or tree
        own = y[:1] if residual else y
        start = np.zeros(len(own))
        if node.degree > 2:
            start = point_inside(node, [start, own])
        is_plain = node.degree <= 2 or node.is_smooth
        whole = formula_of(node) if is_plain else GeneralFormula(node.as_sum(), inside=start)
        infimum, minimizer = whole.lowest(start)
        derived = DerivedLoss(
            self.term,
            is_residual=residual is not None,
            whole=whole,
            centred=whole.measured_from(minimizer, infimum),
            targets=y + minimizer if residual else minimizer,
            least=np.where(np.isfinite(infimum), infimum, 0.0),
        )
        require_agreement(self.term.formula, y, derived.centred, derived.targets, derived.least)
        return derived

    def _expression(self, y: Vector) -> tuple[Expression, Expression]:
        """The formula, and the variable f in it."""
        f = cp.Variable(len(y))
        expression = convex_expression(self.term, self.term.formula, y.copy(), f)
        if expression.shape != y.shape or expression.is_constant():
            raise refusal(self.term, "it must give one value for each row, which depends on f")
        return expression, f

    def _tree(self, y: Vector) -> Node:
        expression, f = self._expression(y)
        rows = np.arange(len(y))

        def leaf(part: Expression, entries: Indices) -> Node | None:
            if part is not f:
                return None
            if not np.array_equal(entries, rows):
                raise OtherEntriesError
            return IDENTITY

        return read(expression, rows, leaf)

    def _of_residual(self, y: Vector, tree: Node) -> Node | None:
        """One function of ``f - y`` that is the term of every row, if there is one."""
        if self.term.classification:
            return None
        try:
            at_zero = self._tree(np.zeros(2))
        except (ValueError, ArithmeticError, UnderivedError):  # It need not take y = 0.
            return None
        if not have_same_atoms(tree, at_zero):
            return None
        return at_zero if have_same_numbers(tree, at_zero.moved(-y), at_zero, 16 * EPS) else None


@final
@dataclass(frozen=True, eq=False)
class DerivedLoss(FormulaLoss):
    """A formula's facts on given targets. Each row's loss is ``least + centred(f - targets)``.

    A loss of the residual is from then on that one function, so y may be shifted and scaled.
    """

    whole: Formula = field(kw_only=True)  # A function of the residual, or else of f in each row.
    centred: Formula = field(kw_only=True)
    targets: Vector = field(kw_only=True)  # The minimizers, where the rows have any.
    least: Vector = field(kw_only=True)

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return self.whole.row_values(y, f) if self.is_residual else super().row_values(y, f)

    @cached_property
    def is_squared_error(self) -> bool:  # type: ignore[override]
        if not self.is_residual or self.whole.node.degree > 2 or self.link != "identity":
            return False
        return self.whole.node.quadratics().terms.ravel().tolist() == [0.0, 0.0, 1.0]

    def likelihood(self) -> Likelihood | None:
        return Likelihood(1.0, has_scale=True) if self.is_squared_error else None

    def why_not_smooth(self) -> str | None:
        return self.whole.why_not_smooth()

    def in_unit(self, unit: float) -> tuple[Formula, float] | None:
        return self.whole.in_unit(unit) if self.is_residual else None

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        loss = self.centred
        weight = data.weight
        offset = 0.0 if data.offset is None else data.offset
        if scaling.intercept and abs(loss.recession(data.y).sum()) == len(data.y):
            raise NoMinimizerError(
                f"{self.term!r} has no minimizer: it falls for ever as the intercept moves."
            )
        targets = self.targets - offset
        shift = self._shift(targets, weight, offset) if scaling.intercept else 0.0
        targets = targets - shift
        if self.is_residual and np.isfinite(loss.slope_range(targets[:1])).any():
            targets, unit, outliers = clip_outliers(loss, targets, weight, scaling)
        else:
            unit = power_of_two(weight @ np.abs(targets) / weight.sum())
            unit = float(unit * power_of_two(scaling.stretch))
            outliers = None
        unit = min(unit, _largest_unit(loss.node))
        scaled, factor = loss.in_unit(unit)
        constant = float(np.sum(weight * self.least))
        return Normalized(scaled, targets / unit, shift, unit, float(factor), outliers, constant)

    def _shift(self, targets: Vector, weight: Vector, offset: Any) -> float:
        """Where solvers start the intercept. Without pieces, the loss may be vast elsewhere."""
        if self.term.classification:
            return centre_of(np.zeros(len(targets)) - offset)
        centre = centre_of(targets)
        if self.centred.node.degree <= 2:
            return centre
        targets = targets - centre

        def slope(shift: float) -> float:
            slopes = self.centred.derivative(targets, np.full(len(targets), shift))
            return float(np.arcsinh(weight @ slopes))

        low, high = ((end, slope(end)) for end in (targets.min(), targets.max()))
        return centre + root(slope, low, high, _SHIFT_ACCURACY) if low[1] < 0 < high[1] else centre


def _largest_unit(node: Node) -> float:
    """An exponential has a scale of its own, however widely the targets are spread."""
    rate = 0.0
    for each in node.walk():
        if isinstance(each, Exp | XExp):
            with np.errstate(all="ignore"):
                sizes = [each.args[0].magnitude(np.zeros(1), size) for size in (0.0, 1.0)]
                rate = np.fmax(rate, np.median(sizes[1] - sizes[0]))
    return float(power_of_two(_LARGEST_RATE / rate)) if 0 < rate < np.inf else np.inf
