"""A loss that a user wrote as a CVXPY expression. Only its values tell anything about it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import Table, Vector, power_of_two
from lossreg.cvx import Expression, cp, opaque
from lossreg.data.dataset import Dataset
from lossreg.model.losses import (
    LINKS,
    Normalized,
    RowLoss,
    Scaling,
    centre_of,
    clip_outliers,
    evaluate,
    require_convex,
)
from lossreg.model.outliers import robust_spread

_PROBES = np.outer([-1, 1], 2.0 ** np.arange(-30, 31, 10)).ravel()  # Residuals, in spreads of y.
_SAME = 1e-12  # Values with this relative difference are equal.


@dataclass(frozen=True)
class UserLoss(RowLoss):
    term: Any
    # Whether it is a function of ``f - y`` on the targets that it has met. If so, y may be shifted
    # and scaled, and the user's expression is given a y of zeros in place of such made-up targets.
    is_residual: bool = False
    obstacle: str | None = None  # For a formula, why no facts were derived from it.

    def formula(self, y: Vector, f: Expression) -> Expression:
        if self.is_residual:
            f = f - y
            y = np.zeros(y.shape)
        return require_convex(self.term.expr(y.copy(), opaque(f)), y.shape, self.term)

    def row_values(self, y: Vector, f: Vector) -> Vector:
        """``f`` may have a row for each of several fits."""
        targets = np.broadcast_to(y, f.shape).ravel()
        return evaluate(self.formula(targets, cp.Constant(f.ravel())), self.term).reshape(f.shape)

    @property
    def link(self) -> str:  # type: ignore[override]
        return read_link(self.term)

    @property
    def log_odds_factor(self) -> float | None:  # type: ignore[override]
        return 1.0 if self.term.classification and self.link == "logit" else None

    def on_targets(self, y: Vector) -> "UserLoss":
        general = replace(self, is_residual=False)
        if self.term.classification:
            return general
        residual = replace(self, is_residual=True)
        try:
            with np.errstate(all="ignore"):
                agree = all(
                    np.allclose(general.row_values(y, f), residual.row_values(y, f), _SAME, 0.0)
                    for f in (y - r for r in _spread(y - centre_of(y)) * _PROBES)
                )
        except (ValueError, ArithmeticError):  # The expression need not take y = 0.
            return general
        return residual if agree else general

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        """Backends fail on a y near 1e9, so y is centred and scaled if the loss allows that."""
        if not self.is_residual:
            return Normalized(self, data.y, offset=data.offset)
        y = data.y if data.offset is None else data.y - data.offset
        shift = centre_of(y) if scaling.intercept else 0.0
        centred, unit, outliers = clip_outliers(self, y - shift, data.weight, scaling)
        factor = self._homogeneity(len(y), _spread(y - shift), unit)
        if factor is None:
            unit = factor = 1.0
        return Normalized(self, centred / unit, shift, unit, factor, outliers)

    def _homogeneity(self, n: int, spread: float, unit: float) -> float | None:
        """The factor by which the loss grows when every residual does by ``unit``, if any."""

        def losses(size: float) -> Table:
            return np.array([self.row_values(np.full(n, r), np.zeros(n)) for r in size * _PROBES])

        with np.errstate(all="ignore"):
            scaled = losses(spread / unit)
            original = losses(spread)
            factor = float(original.max() / scaled.max())
            return factor if np.allclose(factor * scaled, original, _SAME, 0.0) else None


def _spread(centred: Vector) -> float:
    return float(power_of_two(robust_spread(centred)))


def read_link(term: Any) -> str:
    link = term.link if isinstance(term.link, str) else "identity"
    if link not in LINKS:
        raise ValueError(f"link must be one of {', '.join(map(repr, LINKS))}, not {link!r}.")
    if term.classification and link == "log":
        raise ValueError("A classification loss predicts labels, so its link cannot be 'log'.")
    return link
