"""Fitted points, wrapped as estimators for scikit-learn's scorers."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from lossreg.arrays import Indices, Table, Vector
from lossreg.data.sample import Sample
from lossreg.errors import UndefinedScoreError
from lossreg.model.cumulative import log_probabilities
from lossreg.model.problem import Problem
from lossreg.parallel import one_at_a_time
from lossreg.results.linear_model import LinearModel, model_of
from lossreg.results.vertices import Vertices


def negated_scores(
    scoring: Any, problem: Problem, points: Vertices, test: Sample, is_weighted: bool
) -> Vector:
    scorer = get_scorer(scoring)
    labels = test.labels()
    weights = {"sample_weight": test.weight} if is_weighted else {}
    kind = _Regressor if test.classes is None else _Classifier
    columns = test.columns.as_encoded()
    scores = []
    for theta in points.values:
        fitted = model_of(problem, *problem.point_to_user(theta, points.support))
        model = kind(replace(fitted, _columns=columns), test.offset)
        try:
            with one_at_a_time():
                scores.append(scorer(model, test.matrix, labels, **weights))
        except ValueError as error:
            if not test.absent_class():
                raise
            raise UndefinedScoreError(
                f"scoring={scoring!r} fails on held-out rows {_lacking(test)}: {error}"
            ) from error
    if np.isnan(scores).any():
        raise UndefinedScoreError(
            f"scoring={scoring!r} is undefined (NaN) on a fold of {len(labels)} held-out rows. "
            "Use fewer folds, or another score."
        )
    return -np.array(scores, dtype=np.float64)


def takes_weights(scoring: Any) -> bool:
    scorer = get_scorer(scoring)
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


class _Fitted(BaseEstimator):
    def __init__(self, model: LinearModel, offset: Any) -> None:
        self.model = model
        self.offset = offset
        self.coef_ = model.coef
        self.intercept_ = model.intercept

    def predict(self, X: Any) -> NDArray[Any]:
        return self.model.predict(X, offset=self.offset)


class _Regressor(RegressorMixin, _Fitted):
    pass


class _Classifier(ClassifierMixin, _Fitted):
    """scikit-learn takes the classes to be sorted, which an ordered categorical's need not be."""

    @property
    def classes_(self) -> NDArray[Any]:
        return np.sort(np.asarray(self.model.classes))

    def decision_function(self, X: Any) -> Vector:
        f = self.model.decision_function(X, offset=self.offset)
        if self.model.thresholds is not None:
            f = log_probabilities(self.model.thresholds, f)
        if f.ndim == 1:
            return f if self._order[0] == 0 else -f
        f = f[:, self._order]
        return f[:, 1] - f[:, 0] if f.shape[1] == 2 else f

    @available_if(lambda self: self.model._response.has_probabilities)
    def predict_proba(self, X: Any) -> Table:
        return self.model.predict_proba(X, offset=self.offset)[:, self._order]

    @property
    def _order(self) -> Indices:
        return np.argsort(np.asarray(self.model.classes))


def _lacking(test: Sample) -> str:
    if test.outputs or test.kind.has_thresholds:
        return f"without the class {test.absent_class()}"
    return f"that are all of the class {test.labels().tolist()[0]!r}"
