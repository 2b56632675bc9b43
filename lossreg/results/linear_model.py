"""A fitted model, apart from the data that it was fitted to."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from lossreg.arrays import Table, dense
from lossreg.data.blocks import in_memory, is_dask, map_rows
from lossreg.data.columns import Columns
from lossreg.data.features import read_features_like
from lossreg.data.sample import reject_shuffled_index
from lossreg.data.targets import read_offset
from lossreg.model.cumulative import log_probabilities, threshold_names
from lossreg.model.losses import SORTED
from lossreg.model.problem import Problem
from lossreg.results.effects import Effects
from lossreg.results.loading import read_model
from lossreg.results.storage import ONE_VS_REST, Origin, Response, Stored, write_model
from lossreg.results.tables import label, to_frame, unused
from lossreg.text import printable

_INVERSE_LINKS: dict[str, Callable[[Any], Any]] = {
    "identity": np.asarray,
    "log": np.exp,
    "logit": lambda f: np.exp(-np.logaddexp(0.0, -f)),
    SORTED: np.sort,
}


@final
@dataclass(frozen=True, eq=False)
class LinearModel:
    """What prediction needs, and no row of the training data.

    Attributes:
        coef: One coefficient for each of ``columns``. With K outputs, a row of K for each.
        intercept: 0.0 with ``fit_intercept=False``. With K outputs, one for each.
        classes: A classifier's labels. Of two, the first is that of y = -1. Otherwise None.

    >>> from lossreg import Squared
    >>> Squared().fit([[0], [1], [2]], [1, 3, 5]).model.predict([[10]])
    array([21.])
    """

    coef: Table
    intercept: Any
    classes: NDArray[Any] | None
    _columns: Columns = field(repr=False)
    _origin: Origin = field(repr=False)
    _response: Response = field(repr=False)

    @property
    def columns(self) -> list[Hashable]:
        """The name or index of each coefficient's column. A categorical has one per indicator."""
        return list(self._columns.names)

    @property
    def selected(self) -> list[Hashable]:
        """Those of ``columns`` that have a nonzero coefficient."""
        return [self._columns.names[j] for j in self._used.tolist()]

    @property
    def thresholds(self) -> Table | None:
        """For ``Ordinal``: level k or a lower one has the chance ``sigmoid(thresholds[k] - f)``."""
        return self._response.thresholds

    def decision_function(self, X: Any, *, offset: Any = None, unseen: str = "error") -> Table:
        """``offset + intercept + X @ coef``. A frame needs only the selected columns, by name.

        A level that no fitted row had is an error. ``unseen="baseline"`` makes it the first.
        """
        if offset is None and self._response.has_offset:
            raise ValueError(
                "The model was fitted with an offset, so it needs offset= to predict. Pass zeros "
                "to predict without one, as for a unit of exposure. scikit-learn's scorers pass no "
                "offset, so in its searches use the estimator's score method, and not scoring=."
            )
        if is_dask(X):
            offsets = {} if offset is None else {"offset": offset}
            return map_rows(partial(self._of_block, unseen), X, offsets)[0]
        products = read_features_like(X, self._columns, self._used, unseen) @ self.coef[self._used]
        f = np.asarray(products, dtype=np.float64) + self.intercept
        if offset is None:
            return f
        (offset,) = in_memory(offset=offset)
        reject_shuffled_index({"X": X, "offset": offset})
        return f + read_offset(offset, len(f), self._response.outputs, self._response.shares_offset)

    def predict(self, X: Any, *, offset: Any = None, unseen: str = "error") -> NDArray[Any]:
        """Labels for a classifier, and otherwise the inverse link of the fitted values."""
        f = self.decision_function(X, offset=offset, unseen=unseen)
        if self.classes is None:
            return _INVERSE_LINKS[self._response.link](f)
        if self.thresholds is not None:
            f = log_probabilities(self.thresholds, f)
        return self.classes[f.argmax(axis=1) if f.ndim == 2 else (f > 0).astype(np.intp)]

    def predict_proba(self, X: Any, *, offset: Any = None, unseen: str = "error") -> Table:
        """The probabilities of the ``classes``, a column each.

        Where each class was fitted against the rest, their probabilities are scaled to sum to 1.
        """
        if not self._response.has_probabilities:
            raise ValueError(
                f"The loss of {printable(self._origin.objective, 200)} estimates no probabilities. "
                "Logistic(), BinomialDeviance(), Exponential(), Multinomial() and Ordinal() do."
            )
        f = self.decision_function(X, offset=offset, unseen=unseen)
        if self.thresholds is not None:
            return np.exp(log_probabilities(self.thresholds, f))
        factor = self._response.log_odds_factor
        if factor is None:
            return _normalized(f)
        if self._response.link == ONE_VS_REST:
            return _normalized(-np.logaddexp(0.0, -factor * f))
        return np.exp(-np.logaddexp(0.0, np.column_stack([factor * f, -factor * f])))

    def survival(self, X: Any, times: Any, *, offset: Any = None, unseen: str = "error") -> Table:
        """For Cox: the chance of no event up to each time, a row for each row of X."""
        baseline = self._response.baseline
        if baseline is None:
            raise ValueError(
                f"{printable(self._origin.objective, 200)} has no survival curves. Cox() does."
            )
        return baseline.survival(X, self.decision_function(X, offset=offset, unseen=unseen), times)

    def design_matrix(self, X: Any, *, unseen: str = "error") -> Any:
        """X as a frame with one column per coefficient, and categoricals as indicators."""
        every = np.arange(len(self.coef))
        matrix = dense(read_features_like(X, self._columns, every, unseen)).astype(np.float64)
        return to_frame(dict(zip(self.columns, matrix.T, strict=True)), self._columns)

    def effect(self, column: Hashable, values: Any = None) -> Any:
        """A column's part of f, as a frame of ``value`` and ``effect``.

        With a log or logit link, it also has ``ratio``.
        """
        return Effects(self.coef, self._columns, self._response).frame(column, values)

    def plot(self, column: Hashable | None = None, ax: Any = None) -> Any:
        """A column's effect on one Axes, or a panel for each selected column on several."""
        return Effects(self.coef, self._columns, self._response).plot(column, ax)

    def to_frame(self) -> Any:
        """The intercept and the coefficients, in the columns ``name`` and ``coef``.

        With K outputs, each has a column under its own name in place of ``coef``. An ordinal
        model has its thresholds in place of the intercept.
        """
        names = list(map(label, self.columns))
        outputs = list(map(str, self._response.outputs))
        table = np.vstack([self.intercept, self.coef.reshape(len(names), -1)]).T
        first = {unused("name", outputs): [unused("intercept", names), *names]}
        if self.thresholds is not None:
            between = [unused(name, names) for name in threshold_names(self.classes)]
            first = {"name": [*between, *names]}
            table = np.append(self.thresholds, self.coef)[None, :]
        return to_frame(first | dict(zip(outputs or ["coef"], table, strict=True)), self._columns)

    def save(self, file: Any) -> None:
        """Write it as JSON, to a path or an open text file. ``lossreg.load`` reads it back."""
        write_model(self._stored, file)

    def to_sql(self, dialect: str = "duckdb", *, offset: Any = None) -> str | list[str]:
        """The prediction as a SQL expression of the columns of X, in a dialect of sqlglot.

        Two classes give the probability of the second, and K outputs a list of K expressions. A
        classifier without probabilities gives its label. What ``predict`` would refuse gives NULL.
        ``offset`` names the column that holds the offset, or lists one for each output.
        """
        if find_spec("sqlglot") is None:
            raise ImportError("to_sql() needs sqlglot. Install it: pip install sqlglot")
        from lossreg.results.sql.prediction import to_sql

        return to_sql(self._stored, dialect, offset)

    @property
    def _stored(self) -> Stored:
        parts = self._columns, self._origin, self._response
        return Stored(self.coef, self.intercept, self.classes, *parts)

    @property
    def _used(self) -> Any:
        return np.flatnonzero(self.coef.reshape(len(self.coef), -1).any(axis=1))

    def _of_block(self, unseen: str, block: Any, columns: dict[str, Any]) -> list[Table]:
        return [self.decision_function(block, unseen=unseen, **columns)]


def load(file: Any) -> LinearModel:
    """The model that ``save`` wrote to a path or an open file. Reading it runs no code."""
    return LinearModel(*read_model(file))


def model_of(problem: Problem, coef: Table, intercept: Any, *outcome: Any) -> LinearModel:
    """``outcome`` is the fit's ``lam``, status and gap."""
    data = problem.data
    loss = problem.user_loss
    link = loss.link if data.classes is None or data.columns.outputs else "identity"
    response = Response(
        link,
        loss.log_odds_factor,
        data.offset is not None,
        data.columns.outputs,
        loss.baseline(data, coef, intercept),
        loss.thresholds(data, coef),
    )
    origin = Origin(problem.full_label or problem.label, *outcome)
    return LinearModel(coef, intercept, data.classes, data.columns.base, origin, response)


def one_vs_rest(models: list[LinearModel], classes: NDArray[Any]) -> LinearModel:
    """One model from those of each class against the rest."""
    first = models[0]
    objectives, lams, statuses, gaps = zip(*(model._origin for model in models), strict=True)
    return LinearModel(
        np.column_stack([model.coef for model in models]),
        np.array([model.intercept for model in models]),
        classes,
        first._columns,
        Origin(objectives[0], lams, statuses, gaps),
        first._response._replace(link=ONE_VS_REST, outputs=tuple(classes.tolist())),
    )


def _normalized(logs: Table) -> Table:
    """The exponentials, scaled so that each row sums to 1."""
    return np.exp(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
