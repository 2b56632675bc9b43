"""Losses in which one term depends on several fitted values."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.cvx import Expression, opaque
from lossreg.data.dataset import Dataset
from lossreg.data.targets import Target, read_classes, read_survival
from lossreg.data.times import EVENT, STRATUM
from lossreg.model.bound_loss import BoundLoss
from lossreg.model.hazards import Baseline
from lossreg.model.joint import JointLoss
from lossreg.model.losses import Likelihood, Normalized, Scaling
from lossreg.model.risk_sets import PartialLikelihood
from lossreg.model.softmax import Softmax, row_formula, row_losses
from lossreg.terms.frozen import plain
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

    y has two columns: the time, and whether the event was seen. Or it has three: start, stop and
    event, and a row is at risk where ``start < t <= stop``.

    The intercept is minus the mean of ``X @ coef``, so ``predict`` gives the risk ``exp(f)``
    relative to the average row. ``survival`` gives the curves.

    Args:
        ties: ``"efron"`` or ``"breslow"``.
        strata: A column of X, or a list of them. They get no coefficients. The rows that agree in
            them form a stratum, which has its own risk sets and baseline hazard.

    >>> y = [[1, 1], [2, 1], [3, 1], [4, 0]]
    >>> Cox().fit([[1], [0], [1], [0]], y).coef.round(4)
    array([0.9406])
    """

    ties: str = "efron"
    strata: Any = None
    link = "log"

    def __post_init__(self) -> None:
        if self.ties not in ("efron", "breslow"):
            raise ValueError(f"Cox's ties must be 'efron' or 'breslow', not {self.ties!r}.")
        if self.strata is None:
            return
        is_list = isinstance(self.strata, Iterable) and not isinstance(self.strata, str)
        names = tuple(map(plain, self.strata if is_list else [self.strata]))
        if not all(isinstance(name, Hashable) for name in names) or len(set(names)) < len(names):
            raise ValueError(
                "Cox's strata must name columns of X, each once. To stratify by a label for each "
                "row, add those labels to X as a column, and name that."
            )
        self._set(strata=names or None)

    @property
    def strata_columns(self) -> tuple[Hashable, ...]:
        return self.strata or ()

    def expr(self, y: Any, f: Expression) -> Expression:
        """The whole loss, as a scalar. It has variables of its own, so it must be minimized."""
        if self.strata is not None:
            raise ValueError(
                f"{self!r} reads its strata from X, which expr is not given. Use compile(X, y), or "
                "add the expr of Cox() on the rows of each stratum."
            )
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

    def baseline(self, data: Dataset, coef: Table, intercept: Any) -> Baseline:
        design = data.design
        loss = self.bound(data.y, data.weight, data.offset)
        log_hazards = loss.log_hazards(design @ (design.scale * coef))
        log_hazards -= design.centre @ coef + intercept
        strata = data.kind.baselines
        if strata is None:
            return Baseline(loss.times, log_hazards)
        seen = np.unique(data.y[:, STRATUM].astype(np.intp))
        counts = np.bincount(loss.event_times.strata, minlength=len(strata.labels))[seen]
        strata = strata._replace(labels=tuple(strata.labels[k] for k in seen.tolist()))
        return Baseline(loss.times, log_hazards, strata, tuple(counts.tolist()))

    def _row_scores(self, data: Dataset, f: Vector, X: Table) -> Table:
        return self.bound(data.y, data.weight, data.offset).row_scores(f, X)

    def bound(self, y: Table, weight: Vector, offset: Vector | None) -> PartialLikelihood:
        if not y[:, EVENT].any():
            raise ValueError(
                "y has no events in its rows of positive weight, so Cox() has nothing to fit."
            )
        return PartialLikelihood(y, weight, 0.0 if offset is None else offset, self.ties == "efron")
