"""A loss whose facts are derived from its CVXPY formula, at the targets that it meets."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, final

import numpy as np

from lossreg.arrays import EPS, Table, Vector, power_of_two
from lossreg.cvx import cp
from lossreg.data.dataset import Dataset
from lossreg.errors import NoMinimizerError
from lossreg.model.formula.atoms import IDENTITY
from lossreg.model.formula.domain import hidden_limits
from lossreg.model.formula.expressions import (
    DISAGREEMENT,
    FormulaError,
    convex_expression,
    refusal,
    value_of,
)
from lossreg.model.formula.functions import STEEP, Formula, formula_of, values
from lossreg.model.formula.nodes import Node, is_same
from lossreg.model.formula.reading import Reader
from lossreg.model.losses import Likelihood, Normalized, Scaling, centre_of, clip_outliers
from lossreg.model.user_loss import UserLoss

_STARTS = [0.0, *(sign * 2.0**k for k in sorted(range(-30, 31), key=abs) for sign in (1, -1))]
_CHECKED_ROWS = 200
_PROBES = np.array([[-2.7], [-0.6], [0.0], [0.4], [3.1]])  # Fitted values, in the problem's units.
# Two ways of computing a number may differ by this share of the terms that it is made of.
_AGREEMENT = 1e-11
_UNDERFLOW = 1e-300
_MIXES_ROWS = "a row's value depends on other rows of y, as it does with y.mean()"


@dataclass(frozen=True, eq=False)
class FormulaLoss(UserLoss):
    """Until it has met y, it states no fact. ``on_targets`` derives them."""

    is_derived = True

    def row_values(self, y: Vector, f: Vector) -> Vector:
        return values(self._tree(y), f)

    def why_not_smooth(self) -> str | None:
        return None

    def on_targets(self, y: Vector) -> "DerivedLoss":
        tree = self._tree(y)
        self._require_separate_rows(y, tree)
        residual = self._of_residual(y, tree)
        return DerivedLoss(self.term, residual is not None, whole=formula_of(residual or tree))

    def _tree(self, y: Vector) -> Node:
        f = cp.Variable(len(y))
        expression = convex_expression(self.term, self.term.formula, y.copy(), f)
        reader = Reader(self.term, y.shape, lambda part: IDENTITY if part is f else None)
        node = reader.read(expression)
        if expression.shape != y.shape or expression.is_constant():
            raise refusal(self.term, "it must give one value for each row, which depends on f")
        return node

    def _require_separate_rows(self, y: Vector, tree: Node) -> None:
        """Raise unless each row's term is the same among other rows, and in another place.

        The distinct targets are read again in three sets: the least, the greatest, and the rest.
        """
        targets, place = np.unique(y, return_inverse=True)
        for part in np.split(np.arange(len(targets)), sorted({1, max(len(targets) - 1, 1)})):
            if not len(part):
                continue
            try:
                alone = self._tree(targets[part])
            except (ValueError, IndexError, ArithmeticError) as error:
                reason = f"{_MIXES_ROWS}, so it fails on some of the rows alone"
                raise refusal(self.term, reason) from error
            rows = np.flatnonzero((part[0] <= place) & (place <= part[-1]))
            among_all = tree.take(rows)
            if not is_same(among_all, alone.take(place[rows] - part[0]), among_all, _AGREEMENT):
                raise refusal(self.term, _MIXES_ROWS)

    def _of_residual(self, y: Vector, tree: Node) -> Node | None:
        """One function of ``f - y`` that is the term of every row, if there is one."""
        if self.term.classification:
            return None
        try:
            at_zero = self._tree(np.zeros(1))
        except (ValueError, ArithmeticError):  # The formula need not take y = 0.
            return None
        return at_zero if is_same(tree, at_zero.moved(-y), at_zero, 16 * EPS) else None


@final
@dataclass(frozen=True, eq=False)
class DerivedLoss(FormulaLoss):
    """A formula's facts on given targets.

    A loss of the residual is from then on that one function, so y may be shifted and scaled.
    """

    whole: Formula = field(kw_only=True)  # A function of the residual, or else of f in each row.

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
        """Each row's term is measured from its infimum, as a function of ``f`` less its target.

        The target is the row's minimizer, which for a loss of the residual is y plus a constant.
        """
        y, weight = data.y, data.weight
        offset = 0.0 if data.offset is None else data.offset
        start = self._start(y[:1] if self.is_residual else y)
        infimum, minimizer = self.whole.lowest(start)
        targets = y + minimizer if self.is_residual else minimizer
        least = np.where(np.isfinite(infimum), infimum, 0.0)
        loss = self.whole.measured_from(minimizer, infimum)
        if scaling.intercept and abs(loss.recession(y).sum()) == len(y):
            raise NoMinimizerError(
                f"{self.term!r} has no minimizer: it falls for ever as the intercept moves."
            )
        shift = 0.0
        if scaling.intercept:
            shift = centre_of((np.zeros(len(y)) if self.term.classification else targets) - offset)
        centred = targets - offset - shift
        if self.is_residual and np.isfinite(loss.slope_range(y[:1])).any():
            centred, unit, outliers = clip_outliers(loss, centred, weight, scaling)
        else:
            unit = power_of_two(weight @ np.abs(centred) / weight.sum())
            unit = float(unit * power_of_two(scaling.stretch))
            outliers = None
        self._check(y, loss, targets, least, offset + shift + unit * _PROBES + np.zeros(len(y)))
        scaled, factor = loss.in_unit(unit)
        constant = float(np.sum(weight * least))
        normal = Normalized(scaled, centred / unit, shift, unit, float(factor), outliers, constant)
        limits = hidden_limits(scaled.node, len(y))
        if limits is None:
            return normal
        relaxed = replace(scaled, node=scaled.node.without_idle_atoms())
        return normal._replace(loss=relaxed, limits=limits + normal.y)

    def _start(self, y: Vector) -> Vector:
        """A point inside the domain of each row's term."""
        node = self.whole.node
        if node.degree <= 2:
            return np.zeros(len(y))
        start = np.full(len(y), np.nan)
        for trial in (origin + step for step in _STARTS for origin in (np.zeros(len(y)), y)):
            margin = np.sqrt(EPS) * np.array([[-1.0], [1.0]]) * (np.abs(trial) + EPS)
            is_inside = np.isfinite(values(node, trial + margin)).all(axis=0)
            start = np.where(np.isnan(start) & is_inside, trial, start)
            if not np.isnan(start).any():
                return start
        raise FormulaError(
            f"{self.term!r} is infinite at every fitted value that was tried, for y = "
            f"{y[np.isnan(start)][0]:g}."
        )

    def _check(self, y: Vector, loss: Formula, targets: Vector, least: Any, f: Table) -> None:
        """Compare the derived values and slopes with CVXPY's values, on some of the rows."""
        rows = slice(None, None, 1 + len(y) // _CHECKED_ROWS)
        least = np.broadcast_to(least, y.shape)[rows]
        loss = loss.take(rows)
        y = y[rows]
        targets = targets[rows]
        f = f[:, rows]
        with np.errstate(all="ignore"):
            expression = self.term.formula(np.tile(y, len(f)), cp.Constant(f.ravel()))
            theirs = value_of(expression).reshape(f.shape)
            ours = loss.row_values(targets, f) + least
            slopes = loss.derivative(targets, f)
            slopes = np.where(np.abs(slopes) < STEEP, slopes, np.nan)
            sizes = np.abs(f) + np.abs(targets) + np.abs(y)
            room = _AGREEMENT * (loss.node.magnitude(f - targets, sizes) + np.abs(least))
            room += _UNDERFLOW
            differs = np.isfinite(ours + room) & ~(np.abs(ours - theirs) <= room)
            # A convex function's chord has a slope between those at its ends.
            rise = np.diff(ours, axis=0)
            run = np.diff(f, axis=0)
            slack = room[1:] + room[:-1]
            is_off = (rise < slopes[:-1] * run - slack) | (rise > slopes[1:] * run + slack)
        if differs.any() or is_off.any():
            raise refusal(self.term, DISAGREEMENT)
