"""Any objective as a scikit-learn regressor or classifier."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from lossreg.arrays import Table
from lossreg.data.numbers import as_column
from lossreg.estimators.base import BY_FOLDS, Chosen, Estimator, require_rule
from lossreg.terms import algebra
from lossreg.terms.classification import Logistic
from lossreg.terms.penalties import L1
from lossreg.terms.regression import Squared


class _LossEstimator(Estimator):
    _default: ClassVar[algebra.Model]

    def __init__(
        self,
        objective: algebra.Model | None = None,
        lam: float | str = "cv",
        *,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        lambdas: Any = None,
        lam_min: float | None = None,
        max_size: int | None = None,
        solver: str = "auto",
        tol: float = 1e-8,
        time_limit: float | None = None,
        solver_options: Mapping[str, Any] | None = None,
        fit_intercept: bool = True,
        standardize: bool = False,
    ) -> None:
        self.objective, self.lam = objective, lam
        self.cv, self.scoring, self.n_jobs, self.random_state = cv, scoring, n_jobs, random_state
        self.lambdas, self.lam_min, self.max_size = lambdas, lam_min, max_size
        self.solver, self.tol = solver, tol
        self.time_limit, self.solver_options = time_limit, solver_options
        self.fit_intercept, self.standardize = fit_intercept, standardize

    def _objective(self) -> algebra.Model:
        objective = self._default if self.objective is None else self.objective
        if not isinstance(objective, algebra.Model):
            raise TypeError(f"objective must be like {self._default!r}, not {objective!r}.")
        if objective._is_classifier() != self._default._is_classifier():
            other = "LossClassifier" if objective._is_classifier() else "LossRegressor"
            raise ValueError(f"The loss of {objective!r} is for {other}.")
        return objective

    def _rule(self) -> float | str | None:
        """How ``lam`` is set, or None if the objective has none."""
        if not any(m.has_lam for m, _ in self._objective()._as_objective()._penalties):
            return None
        require_rule(self.lam, "lam")
        return self.lam

    def _choose(self, X: Any, y: Any, targets: list[Any], weight: Any, groups: Any) -> list[Chosen]:
        objective, rule = self._objective(), self._rule()
        names = ["solver", "tol", "time_limit", "solver_options", "fit_intercept", "standardize"]
        names += ["lambdas", "lam_min", "max_size"] * isinstance(rule, str)
        options = {"sample_weight": weight, **{name: getattr(self, name) for name in names}}
        if not isinstance(rule, str):
            return [Chosen(objective.fit(X, each, lam=rule, **options)) for each in targets]
        if rule not in BY_FOLDS:
            return [Chosen(objective.path(X, each, **options).select(rule)) for each in targets]
        options |= self._fold_arguments(y, weight, groups, objective._is_classifier())
        return [Chosen.by_folds(objective.cv(X, each, **options), rule) for each in targets]


class LossRegressor(RegressorMixin, _LossEstimator):
    """An objective with a regression loss. The default is the lasso, ``Squared() + lam * L1()``.

    Args:
        lam: A number, ``"cv"``, ``"one_se"`` or a criterion such as ``"bic"``. It is unused if the
            objective has no ``lam``.
        cv: As for an objective's ``cv``. None is 10 folds, or as many as the data allow.

    The other arguments are those of an objective's ``cv``.

    Attributes:
        coef_, intercept_, lam_: Those of ``fit_``, which is the chosen ``Fit``.
        cv_: The ``CrossValidation``, or None if ``lam`` was set otherwise.

    >>> LossRegressor(lam=2, fit_intercept=False).fit([[1, 0], [0, 1]], [3, 0.5]).coef_
    array([2., 0.])
    """

    _default = Squared() + algebra.lam * L1()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y = self._read_data(X, y, self._rule(), sample_weight=sample_weight, groups=groups)
        ((self.fit_, self.cv_),) = self._choose(X, y, [y], sample_weight, groups)
        self.coef_, self.intercept_, self.lam_ = self.fit_.coef, self.fit_.intercept, self.fit_.lam
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self, "fit_")
        return self.fit_.predict(self._read_features(X))


class LossClassifier(ClassifierMixin, _LossEstimator):
    """An objective with a classification loss. The default is ``Logistic() + lam * L1()``.

    Beyond two classes, each is fitted against the rest, with its own choice of ``lam``. The
    arguments are those of ``LossRegressor``.

    Attributes:
        classes_: The labels, sorted.
        coef_, intercept_, lam_, fit_, cv_: One entry for two classes, and else one for each class.

    >>> LossClassifier(lam=0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"]).predict([[5]])
    array(['b'], dtype='<U1')
    """

    _default = Logistic() + algebra.lam * L1()

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y = self._read_data(X, y, self._rule(), sample_weight=sample_weight, groups=groups)
        check_classification_targets(y := as_column(y, "y"))
        classes = np.unique(y)
        targets = [y] if len(classes) <= 2 else [y == label for label in classes]
        chosen = self._choose(X, y, targets, sample_weight, groups)
        self.classes_, (self.fit_, self.cv_) = classes, map(list, zip(*chosen, strict=True))
        self.coef_, self.intercept_, self.lam_ = (
            np.array([getattr(each.fit, name) for each in chosen])
            for name in ("coef", "intercept", "lam")
        )
        return self

    def decision_function(self, X: Any) -> Table:
        """A vector for two classes, and else a column for each."""
        check_is_fitted(self, "fit_")
        X = self._read_features(X)
        f = np.column_stack([fit.decision_function(X) for fit in self.fit_])
        return f[:, 0] if len(self.fit_) == 1 else f

    def predict(self, X: Any) -> NDArray[Any]:
        f = self.decision_function(X)
        return self.classes_[(f > 0).astype(np.intp) if f.ndim == 1 else f.argmax(axis=1)]

    @available_if(lambda self: self._objective()._row_loss().log_odds_factor is not None)
    def predict_proba(self, X: Any) -> Table:
        """Beyond two classes, each one's probability against the rest, scaled to sum to 1."""
        f = self.decision_function(X)
        log_odds = self.fit_[0].model._log_odds_factor * (
            f if f.ndim == 2 else np.outer(f, [-1, 1])
        )
        return softmax(-np.logaddexp(0.0, -log_odds), axis=1)
