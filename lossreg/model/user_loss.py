"""A loss that a user wrote as a CVXPY expression. Only its values tell anything about it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lossreg.arrays import Vector, power_of_two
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
_SAME = 1e-12


@dataclass(frozen=True)
class UserLoss(RowLoss):
    term: Any

    def formula(self, y: Vector, f: Expression) -> Expression:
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

    def normalized(self, y: Vector, weight: Vector, scaling: Scaling) -> Normalized:
        """Backends fail on a y near 1e9, so y is centred and scaled if the loss allows that."""
        shift = centre_of(y) if scaling.intercept else 0.0
        spread = float(power_of_two(robust_spread(y - shift)))
        if self.term.classification or not self._depends_on_residual(y, spread):
            return Normalized(self, y)
        y, unit, outliers = clip_outliers(self, y - shift, weight, scaling)
        factor = self._homogeneity(len(y), spread, unit)
        if factor is None:
            unit = factor = 1.0
        return Normalized(self, y / unit, shift, unit, factor, outliers)

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        if data.offset is None:
            return self.normalized(data.y, data.weight, scaling)
        spread = float(power_of_two(robust_spread(data.y - centre_of(data.y))))
        if not self.term.classification and self._depends_on_residual(data.y, spread):
            return self.normalized(data.y - data.offset, data.weight, scaling)
        return Normalized(self, data.y, offset=data.offset)

    def _depends_on_residual(self, y: Vector, spread: float) -> bool:
        """Whether the loss of y at f is that of ``y - f`` at 0."""
        zeros = np.zeros(len(y))
        try:
            with np.errstate(all="ignore"):
                pairs = ((y, y - residual) for residual in spread * _PROBES)
                return all(
                    np.allclose(self.row_values(y, f), self.row_values(y - f, zeros), _SAME, 0.0)
                    for y, f in pairs
                )
        except ValueError:  # The expression takes no negative y, so it depends on y itself.
            return False

    def _homogeneity(self, n: int, spread: float, unit: float) -> float | None:
        """The factor by which the loss grows when every residual does by ``unit``, if any."""
        with np.errstate(all="ignore"):
            scaled, original = (
                np.array([self.row_values(np.full(n, r), np.zeros(n)) for r in size * _PROBES])
                for size in (spread / unit, spread)
            )
            factor = float(original.max() / scaled.max())
            return factor if np.allclose(factor * scaled, original, _SAME, 0.0) else None


def read_link(term: Any) -> str:
    link = term.link if isinstance(term.link, str) else "identity"
    if link not in LINKS:
        raise ValueError(f"link must be one of {', '.join(map(repr, LINKS))}, not {link!r}.")
    if term.classification and link == "log":
        raise ValueError("A classification loss predicts labels, so its link cannot be 'log'.")
    return link
