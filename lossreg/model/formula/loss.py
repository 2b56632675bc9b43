"""A loss whose facts are derived from its CVXPY formula when it meets data."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lossreg.arrays import EPS, Vector, power_of_two
from lossreg.cvx import Expression, cp
from lossreg.data.dataset import Dataset
from lossreg.errors import NoMinimizerError
from lossreg.model.formula.atoms import IDENTITY
from lossreg.model.formula.domain import hidden_limits
from lossreg.model.formula.functions import Formula, formula_of, values
from lossreg.model.formula.nodes import Node, is_same
from lossreg.model.formula.reading import DISAGREEMENT, FormulaError, Reader, refusal, require_dcp
from lossreg.model.losses import Likelihood, Normalized, Scaling, centre_of, clip_outliers
from lossreg.model.user_loss import UserLoss

_ANY_TARGETS = np.outer([-1.0, 1.0], 3.0 ** np.arange(-12, 25, 3)).ravel()
_STARTS = [0.0, *(sign * 2.0**k for k in sorted(range(-30, 31), key=abs) for sign in (1, -1))]
_CHECKED_ROWS = 200
_PROBES = np.array([[-2.7], [-0.6], [0.0], [0.4], [3.1]])  # Fitted values, in the problem's units.
_AGREEMENT = 1e-9


@dataclass(frozen=True)
class FormulaLoss(UserLoss):
    def row_values(self, y: Vector, f: Vector) -> Vector:
        return values(self._tree(y), f)

    @cached_property
    def is_squared_error(self) -> bool:  # type: ignore[override]
        found = self.in_unit(1.0)
        if found is None or found[0].node.degree > 2 or self.link != "identity":
            return False
        quadratics = found[0].node.quadratics()
        return quadratics.terms.ravel().tolist() == [0.0, 0.0, 1.0]

    def likelihood(self) -> Likelihood | None:
        return Likelihood(1.0, has_scale=True) if self.is_squared_error else None

    def why_not_smooth(self) -> str | None:
        """As far as one usual target shows."""
        return formula_of(
            self._tree(np.full(1, 1.0 if self.term.classification else 0.5))
        ).why_not_smooth()

    def in_unit(self, unit: float) -> tuple[Formula, float] | None:
        with suppress(ValueError):
            if node := self._of_residual(self._tree(_ANY_TARGETS), _ANY_TARGETS):
                return formula_of(node).in_unit(unit)
        return None

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        """Each row's term is measured from its infimum, as a function of ``f`` less its target.

        The target is y for a loss of the residual, and otherwise the row's minimizer.
        """
        y, weight, offset = data.y, data.weight, 0.0 if data.offset is None else data.offset
        tree = self._tree(y)
        residual = self._of_residual(tree, y)
        node = residual or tree
        whole, start = formula_of(node), self._start(node, y[: 1 if residual else None])
        infimum, minimizer = whole.lowest(start)
        targets = y + minimizer if residual else minimizer
        known = np.where(np.isfinite(infimum), infimum, 0.0)
        loss = whole.measured_from(minimizer, infimum)
        if scaling.intercept and abs(loss.recession(y).sum()) == len(y):
            raise NoMinimizerError(
                f"{self.term!r} has no minimizer: it falls for ever as the intercept moves."
            )
        level = (0 * y if self.term.classification else targets) - offset
        shift = centre_of(level) if scaling.intercept else 0.0
        centred, outliers = targets - offset - shift, None
        if residual and np.isfinite(loss.slope_range(y[:1])).any():
            centred, unit, outliers = clip_outliers(loss, centred, weight, scaling)
        else:
            unit = power_of_two(weight @ np.abs(centred) / weight.sum())
            unit = float(unit * power_of_two(scaling.stretch))
        self._check(y, tree, loss, targets, known, offset + shift + unit * _PROBES)
        scaled, factor = loss.in_unit(unit)
        constant = float(weight @ (known + np.zeros(len(y))))
        normal = Normalized(scaled, centred / unit, shift, unit, float(factor), outliers, constant)
        if (limits := hidden_limits(scaled.node, len(y))) is None:
            return normal
        relaxed = replace(scaled, node=scaled.node.without_idle_atoms())
        return normal._replace(loss=relaxed, limits=limits + normal.y)

    def _expression(self, y: Vector, f: Expression) -> Expression:
        with np.errstate(all="ignore"):
            return self.term.formula(y.copy(), f)

    def _tree(self, y: Vector) -> Node:
        expression = self._expression(y, f := cp.Variable(len(y)))
        require_dcp(expression, self.term)
        read = Reader(self.term, y.shape, lambda each: IDENTITY if each is f else None)
        node = read.checked(read(expression), "a power")
        if expression.shape != y.shape or not expression.variables():
            raise refusal(self.term, "it must give one value for each row, which depends on f")
        return node

    def _of_residual(self, tree: Node, y: Vector) -> Node | None:
        """The loss as one function of ``f - y``, if that is all it depends on."""
        with suppress(ValueError, ArithmeticError):  # The formula need not take y = 0.
            if not self.term.classification and is_same(tree, self._at_zero.moved(-y), 8 * EPS):
                return self._at_zero
        return None

    @cached_property
    def _at_zero(self) -> Node:
        return self._tree(np.zeros(1))

    def _start(self, node: Node, y: Vector) -> Vector:
        """A point inside the domain of each row's term."""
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

    def _check(
        self, y: Vector, tree: Node, loss: Formula, targets: Vector, infimum: Vector, f: Any
    ) -> None:
        """Compare the derived values and slopes with CVXPY's values, on some of the rows alone."""
        rows = slice(None, None, max(2, len(y) // _CHECKED_ROWS))
        f = f + np.zeros(len(y))
        try:
            with np.errstate(all="ignore"):
                expression = self._expression(
                    np.tile(y[rows], len(f)), cp.Constant(f[:, rows].ravel())
                )
                theirs = np.reshape(expression.value, (len(f), -1))
        except (ValueError, IndexError) as error:
            raise refusal(self.term, f"it fails on some of the rows alone ({error})") from error
        ours = loss.row_values(targets, f) + infimum
        slopes = loss.derivative(targets, f)
        with np.errstate(all="ignore"):
            room = np.abs(ours) + np.abs(infimum) + loss.value_rounding(targets, f) / _AGREEMENT
            room = _AGREEMENT * room + 64 * EPS * np.abs(slopes) * (np.abs(f) + np.abs(targets))
            differs = (np.abs(ours[:, rows] - theirs) > room[:, rows]) | (
                np.isfinite(ours[:, rows]) & ~np.isfinite(theirs)
            )
            # A convex function's chord has a slope between those at its ends.
            rise, run, slack = np.diff(ours, axis=0), np.diff(f, axis=0), room[1:] + room[:-1]
            is_off = (rise < slopes[:-1] * run - slack) | (rise > slopes[1:] * run + slack)
        if differs.any() and not _agree(tree, self._tree(y[rows]), f, rows):
            raise refusal(
                self.term, "a row's value depends on other rows of y, as it does with y.mean()"
            )
        if differs.any() or is_off.any():
            raise refusal(self.term, DISAGREEMENT)


def _agree(whole: Node, part: Node, f: Any, rows: slice) -> bool:
    return np.array_equal(values(whole, f)[:, rows], values(part, f[:, rows]))
