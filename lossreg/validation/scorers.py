"""Fitted points, dressed as estimators for scikit-learn's scorers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metaestimators import available_if

from lossreg.arrays import Table, Vector
from lossreg.data.sample import Sample
from lossreg.model.problem import Problem
from lossreg.results.prediction import fitted_values, predictions, probabilities
from lossreg.results.vertices import Vertices


def negated_scores(
    scoring: Any, problem: Problem, points: Vertices, test: Sample, is_weighted: bool
) -> Vector:
    scorer, labels = get_scorer(scoring), test.labels()
    weights = {"sample_weight": test.weight} if is_weighted else {}
    kind = _Regressor if test.classes is None else _Classifier
    scores = []
    for theta in points.values:
        coefs, intercepts = problem.to_user(theta[None, :], points.support)
        model = kind(problem, coefs[0], float(intercepts[0]))
        scores.append(scorer(model, test.matrix, labels, **weights))
    if np.isnan(scores).any():
        raise ValueError(
            f"scoring={scoring!r} is undefined (NaN) on a fold of {len(labels)} held-out rows. "
            "Use fewer folds, or another score."
        )
    return -np.array(scores, dtype=np.float64)


class _Fitted(BaseEstimator):
    def __init__(self, problem: Problem, coef: Vector, intercept: float) -> None:
        self.problem, self.coef, self.intercept = problem, coef, intercept
        self.coef_, self.intercept_ = coef, intercept

    def predict(self, X: Any) -> NDArray[Any]:
        return predictions(self.problem, self._values(X))

    def _values(self, X: Any) -> Vector:
        return fitted_values(X, self.problem.data.columns, self.coef, self.intercept)


class _Regressor(RegressorMixin, _Fitted):
    pass


class _Classifier(ClassifierMixin, _Fitted):
    """scikit-learn takes the classes to be sorted, which an ordered categorical's need not be."""

    @property
    def classes_(self) -> NDArray[Any]:
        assert self.problem.data.classes is not None
        return np.sort(self.problem.data.classes)

    def decision_function(self, X: Any) -> Vector:
        is_sorted = np.array_equal(self.classes_, np.asarray(self.problem.data.classes))
        return self._values(X) if is_sorted else -self._values(X)

    @available_if(lambda self: self.problem.loss.log_odds(np.zeros(1)) is not None)
    def predict_proba(self, X: Any) -> Table:
        return probabilities(self.problem, self.decision_function(X))
