"""The loss for labels that have an order."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from lossreg.arrays import Table, Vector
from lossreg.cvx import Expression, opaque
from lossreg.data.dataset import Dataset
from lossreg.data.targets import Target, read_ordered
from lossreg.model.cumulative import CumulativeLogit
from lossreg.model.joint import JointLoss
from lossreg.model.losses import Likelihood, Normalized, Scaling, centre_of
from lossreg.terms.loss import Loss


@final
@dataclass(frozen=True, eq=False, repr=False)
class Ordinal(Loss, JointLoss):
    """Proportional odds: the chance of level k or a lower one is ``sigmoid(c[k] - f)``.

    The loss is minus the log-likelihood. The thresholds c are ``fit.thresholds``, and there is no
    other intercept. y holds numbers, or is an ordered categorical.

    >>> fit = Ordinal().fit([[0]] * 4, [1, 2, 2, 3])
    >>> fit.thresholds.round(6), fit.predict_proba([[0]]).round(6)
    (array([-1.098612,  1.098612]), array([[0.25, 0.5 , 0.25]]))
    """

    classification = True
    log_odds_factor = 1.0

    def expr(self, y: Any, f: Expression) -> Expression:
        """The whole loss, as a scalar. Its thresholds are variables, so it must be minimized."""
        return self.formula(read_ordered(y).y, opaque(f))

    def read_target(self, y: Any, classification: bool) -> Target:
        return read_ordered(y)

    def row_values(self, y: Vector, f: Vector) -> Vector:
        raise ValueError("A row of Ordinal() has no loss without the thresholds.")

    def formula(self, y: Vector, f: Expression) -> Expression:
        return self.bound(y, np.ones(len(y)), None).expr(f)

    def likelihood(self) -> Likelihood:
        return Likelihood(2.0, row_scores=self._row_scores)

    def further_parameters(self, y: Vector) -> int:
        return len(np.unique(y)) - 1

    def normalized_on(self, data: Dataset, scaling: Scaling) -> Normalized:
        offset = None if data.offset is None else data.offset - centre_of(data.offset)
        return Normalized(self, data.y, offset=offset)

    def thresholds(self, data: Dataset, coef: Table) -> Vector:
        assert data.classes is not None
        design = data.design
        loss = self.bound(data.y, data.weight, data.offset)
        centred = loss.thresholds(design @ (design.scale * coef), len(data.classes))
        return centred + design.centre @ coef

    def bound(self, y: Vector, weight: Vector, offset: Vector | None) -> CumulativeLogit:
        if y.min() == y.max():
            raise ValueError(
                "y has only one level in its rows of positive weight, and Ordinal() needs two."
            )
        offset = np.zeros(len(y)) if offset is None else offset
        return CumulativeLogit(y.astype(np.intp), weight, offset)

    def _row_scores(self, data: Dataset, f: Vector, X: Table) -> Table:
        return self.bound(data.y, data.weight, data.offset).row_scores(f, X)
