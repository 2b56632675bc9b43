"""A fitted model, apart from the data that it was fitted to."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, Vector, dense
from lossreg.data.blocks import compute, is_dask, map_blocks
from lossreg.data.columns import Columns
from lossreg.data.features import read_features_like
from lossreg.model.problem import Problem
from lossreg.results.storage import Origin, Stored, read_model, write_model
from lossreg.results.tables import label, to_frame, unused
from lossreg.text import printable

_INVERSE_LINKS = {
    "identity": np.asarray,
    "log": np.exp,
    "logit": lambda f: np.exp(-np.logaddexp(0.0, -f)),
}


@final
@dataclass(frozen=True, eq=False)
class LinearModel:
    """What prediction needs, and no row of the training data.

    Attributes:
        coef: One coefficient for each of ``columns``.
        intercept: 0.0 with ``fit_intercept=False``.
        classes: A classifier's two labels: that of y = -1, then that of y = +1. Otherwise None.

    >>> from lossreg import Squared
    >>> Squared().fit([[0], [1], [2]], [1, 3, 5]).model.predict([[10]])
    array([21.])
    """

    coef: Vector
    intercept: float
    classes: NDArray[Any] | None
    _columns: Columns = field(repr=False)
    _origin: Origin = field(repr=False)
    _link: str = field(repr=False)
    _log_odds_factor: float | None = field(repr=False)

    @property
    def columns(self) -> list[Hashable]:
        """The name or index of each coefficient's column. A categorical has one per indicator."""
        return list(self._columns.names)

    @property
    def selected(self) -> list[Hashable]:
        """Those of ``columns`` that have a nonzero coefficient."""
        return [self._columns.names[j] for j in np.flatnonzero(self.coef).tolist()]

    def decision_function(self, X: Any, *, unseen: str = "error") -> Vector:
        """``intercept + X @ coef``. A frame needs only the selected columns, matched by name.

        A level that no fitted row had is an error. ``unseen="baseline"`` makes it the first.
        """
        if is_dask(X):
            return np.concatenate(compute(*map_blocks(partial(self._of_block, unseen), X)))
        used = np.flatnonzero(self.coef)
        products = read_features_like(X, self._columns, used, unseen) @ self.coef[used]
        return np.asarray(products, dtype=np.float64) + self.intercept

    def predict(self, X: Any, *, unseen: str = "error") -> NDArray[Any]:
        """Labels for a classifier, and otherwise the inverse link of the fitted values."""
        f = self.decision_function(X, unseen=unseen)
        if self.classes is not None:
            return self.classes[(f > 0).astype(np.intp)]
        return _INVERSE_LINKS[self._link](f)

    def predict_proba(self, X: Any, *, unseen: str = "error") -> Table:
        """The probabilities of the two ``classes``, a column each."""
        if self._log_odds_factor is None:
            raise ValueError(
                f"The loss of {printable(self._origin.objective, 200)} estimates no probabilities. "
                "Logistic(), BinomialDeviance() and Exponential() do."
            )
        log_odds = self._log_odds_factor * self.decision_function(X, unseen=unseen)
        return np.exp(-np.logaddexp(0.0, np.column_stack([log_odds, -log_odds])))

    def design_matrix(self, X: Any, *, unseen: str = "error") -> Any:
        """X as a frame with one column per coefficient, and categoricals as indicators."""
        every = np.arange(len(self.coef))
        matrix = dense(read_features_like(X, self._columns, every, unseen)).astype(np.float64)
        return to_frame(dict(zip(self.columns, matrix.T, strict=True)), self._columns)

    def to_frame(self) -> Any:
        """The intercept and the coefficients, in the columns ``name`` and ``coef``."""
        names, coef = list(map(label, self.columns)), np.append(self.intercept, self.coef)
        return to_frame({"name": [unused("intercept", names), *names], "coef": coef}, self._columns)

    def save(self, file: Any) -> None:
        """Write it as JSON, to a path or an open text file. ``lossreg.load`` reads it back."""
        write_model(Stored(*vars(self).values()), file)

    def _of_block(self, unseen: str, block: Any) -> Vector:
        return self.decision_function(block, unseen=unseen) if block.shape[0] else np.empty(0)


def load(file: Any) -> LinearModel:
    """The model that ``save`` wrote to a path or an open file. Reading it runs no code."""
    return LinearModel(*read_model(file))


def model_of(problem: Problem, coef: Vector, intercept: float, *outcome: Any) -> LinearModel:
    """``outcome`` is the fit's ``lam``, status and gap."""
    data, loss = problem.data, problem.user_loss
    origin = Origin(problem.full_label or problem.label, *outcome)
    links = loss.link if data.classes is None else "identity", loss.log_odds_factor
    return LinearModel(coef, intercept, data.classes, data.columns, origin, *links)
