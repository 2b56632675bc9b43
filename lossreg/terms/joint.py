"""Losses in which one term depends on several fitted values."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.cvx import Expression, opaque
from lossreg.data.dataset import Dataset
from lossreg.data.targets import Target, read_classes, read_survival
from lossreg.model.bound_loss import BoundLoss
from lossreg.model.hazards import RiskSets
from lossreg.model.joint import JointLoss
from lossreg.model.losses import Likelihood, Normalized, Scaling
from lossreg.model.risk_sets import PartialLikelihood
from lossreg.model.softmax import Softmax, row_formula, row_losses
from lossreg.terms.loss import Loss


@final
@dataclass(frozen=True, eq=False, repr=False)
class Multinomial(Loss, JointLoss):
    """Logistic regression for K classes: the sum of ``log(sum(exp(f_k))) - f_y``.

    ``coef`` has a column for each class. What no penalty touches sums to zero over the classes.

    >>> Multinomial().fit([[0]] * 4, ["a", "b", "c", "c"]).predict_proba([[0]]).round(6)
    array([[0.25, 0.25, 0.5 ]])
    """

    classification = True
    link = "softmax"

    def expr(self, y: Any, f: Expression) -> Expression:
        """The loss of each row. ``f`` has a column for each of the sorted labels."""
        labels = read_classes(y)
        shape = (len(labels.y), len(labels.outputs))
        if f.shape != shape:
            raise ValueError(f"f needs the shape {shape} of the rows and classes, not {f.shape}.")
        return self.formula(labels.y, opaque(f))

    def read_target(self, y: Any, classification: bool) -> Target:
        return read_classes(y)

    def row_values(self, y: Vector, f: Table) -> Vector:
        return row_losses(y.astype(np.intp), f)

    def formula(self, y: Vector, f: Expression) -> Expression:
        return row_formula(y.astype(np.intp), f)

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0)

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        totals = np.log(np.bincount(data.y.astype(np.intp), data.weight))
        shift = totals - totals.mean() if scaling.intercept else np.zeros(len(totals))
        offset = np.zeros((len(data.y), len(totals))) if data.offset is None else data.offset
        return Normalized(self, data.y, shift, offset=(offset + shift).T.ravel())

    def bound(self, y: Vector, weight: Vector, offset: Vector | None) -> BoundLoss:
        return Softmax(y.astype(np.intp), weight, offset)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Cox(Loss, JointLoss):
    """Minus the log partial likelihood of proportional hazards.

    y has two columns: the time, and whether the event was seen. ``ties`` is ``"efron"`` or
    ``"breslow"``. The intercept is minus the mean of ``X @ coef``, so ``predict`` gives the risk
    ``exp(f)`` relative to the average row. ``survival`` gives the curves.

    >>> y = [[1, 1], [2, 1], [3, 1], [4, 0]]
    >>> Cox().fit([[1], [0], [1], [0]], y).coef.round(4)
    array([0.9406])
    """

    ties: str = "efron"
    link = "log"

    def __post_init__(self) -> None:
        if self.ties not in ("efron", "breslow"):
            raise ValueError(f"Cox's ties must be 'efron' or 'breslow', not {self.ties!r}.")

    def expr(self, y: Any, f: Expression) -> Expression:
        """The whole loss, as a scalar. It has variables of its own, so it must be minimized."""
        return self.formula(read_survival(y).y, opaque(f))

    def read_target(self, y: Any, classification: bool) -> Target:
        return read_survival(y)

    def row_values(self, y: Vector, f: Vector) -> Vector:
        raise ValueError("Cox() is no sum over rows, so a single row has no loss.")

    def formula(self, y: Table, f: Expression) -> Expression:
        loss = self.bound(y, np.ones(len(y)), None)
        return loss.expr(f) + loss.saturated

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, row_scores=self._row_scores)

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        saturated = self.bound(data.y, data.weight, None).saturated
        return Normalized(self, data.y, offset=data.offset, constant=saturated)

    def baseline(self, data: Dataset, coef: Table, intercept: Any) -> tuple[Vector, Vector]:
        design = data.design
        risk_sets = self._risk_sets(data, design @ (design.scale * coef))
        return risk_sets.times, risk_sets.log_hazards() - (design.centre @ coef + intercept)

    def _row_scores(self, data: Dataset, f: Vector, X: Table) -> Table:
        return self._risk_sets(data, f).row_scores(X)

    def _risk_sets(self, data: Dataset, f: Vector) -> RiskSets:
        if data.offset is not None:
            f = f + data.offset
        return RiskSets(data.y, data.weight, f, self.ties == "efron")

    def bound(self, y: Table, weight: Vector, offset: Vector | None) -> PartialLikelihood:
        if not y[:, 1].any():
            raise ValueError(
                "y has no events in its rows of positive weight, so Cox() has nothing to fit."
            )
        return PartialLikelihood(y, weight, 0.0 if offset is None else offset, self.ties == "efron")
