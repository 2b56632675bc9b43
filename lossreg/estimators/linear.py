"""Any objective as a scikit-learn regressor or classifier."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from lossreg.arrays import Table
from lossreg.data.features import require_unseen
from lossreg.data.numbers import as_column, non_negative
from lossreg.data.sample import read_weight, reject_shuffled_index, require_rows
from lossreg.data.targets import read_survival
from lossreg.estimators.base import BY_FOLDS, Chosen, Estimator, require_rule
from lossreg.terms import algebra, multiplier
from lossreg.terms.classification import Logistic
from lossreg.terms.penalties import L1
from lossreg.terms.regression import Squared
from lossreg.validation.survival import concordance


class _LossEstimator(Estimator):
    _objective_name = "objective"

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
        unseen: str = "error",
        keep_data: bool = True,
    ) -> None:
        self.objective, self.lam = objective, lam
        self.cv, self.scoring, self.n_jobs, self.random_state = cv, scoring, n_jobs, random_state
        self.lambdas, self.lam_min, self.max_size = lambdas, lam_min, max_size
        self.solver, self.tol = solver, tol
        self.time_limit, self.solver_options = time_limit, solver_options
        self.fit_intercept, self.standardize = fit_intercept, standardize
        self.unseen, self.keep_data = unseen, keep_data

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

    def _chooser(
        self, X: Any, y: Any, weight: Any, groups: Any, offset: Any
    ) -> Callable[[Any], Chosen]:
        """From a target to its chosen fit."""
        require_unseen(self.unseen)
        objective, rule = self._objective(), self._rule()
        names = ["solver", "tol", "time_limit", "solver_options", "fit_intercept", "standardize"]
        names += ["lambdas", "lam_min", "max_size"] * isinstance(rule, str)
        options = {
            "sample_weight": weight,
            "offset": offset,
            **{name: getattr(self, name) for name in names},
        }
        if not isinstance(rule, str):
            return lambda target: Chosen(objective.fit(X, target, lam=rule, **options))
        if rule not in BY_FOLDS:
            return lambda target: Chosen(objective.path(X, target, **options).select(rule))
        options |= self._fold_arguments(y, weight, groups, objective._is_classifier())
        return lambda target: Chosen.by_folds(objective.cv(X, target, **options), rule)


class LossRegressor(RegressorMixin, _LossEstimator):
    """An objective with a regression loss. The default is the lasso, ``Squared() + lam * L1()``.

    Args:
        lam: A number, ``"cv"``, ``"one_se"`` or a criterion such as ``"bic"``. It is unused if the
            objective has no ``lam``.
        cv: As for an objective's ``cv``. None is 10 folds, or as many as the data allow.
        unseen: ``"baseline"`` predicts a level that no fitted row had as the first level.
        keep_data: With False, it holds no training row, and so has neither ``fit_`` nor ``cv_``.

    The other arguments are those of an objective's ``cv``.

    Attributes:
        coef_, intercept_, lam_: Those of ``fit_``, which is the chosen ``Fit``. With K
            responses, ``coef_`` is K x p.
        cv_: The ``CrossValidation``, or None if ``lam`` was set otherwise.
        model_: The ``LinearModel``, which can be saved.
        importances_: For each column of X, the standard deviation of its part of the fit.

    >>> LossRegressor(lam=2, fit_intercept=False).fit([[1, 0], [0, 1]], [3, 0.5]).coef_
    array([2., 0.])
    """

    _default = Squared() + multiplier.lam * L1()

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None
    ) -> Self:
        X, y = self._read_data(
            X, y, self._rule(), sample_weight=sample_weight, groups=groups, offset=offset
        )
        fit, cv = self._chooser(X, y, sample_weight, groups, offset)(y)
        self.model_, self.coef_, self.intercept_, self.lam_ = (
            fit.model,
            fit.coef.T,
            fit.intercept,
            fit.lam,
        )
        self._keep([fit], fit_=fit, cv_=cv)
        return self

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._read_features(X), offset=offset, unseen=self.unseen)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R-squared, or for ``Cox`` the concordance."""
        reject_shuffled_index({"X": X, "y": y, "sample_weight": sample_weight})
        predicted = self.predict(X, offset)
        if self.model_._response.baseline is None:
            return r2_score(y, predicted, sample_weight=sample_weight)
        weight = read_weight(sample_weight, len(predicted))
        require_rows(len(predicted), {"y": len(times := read_survival(y).y)})
        return float(concordance(times, weight, predicted[None, :])[0])


class LossClassifier(ClassifierMixin, _LossEstimator):
    """An objective with a classification loss. The default is ``Logistic() + lam * L1()``.

    ``Multinomial()`` fits one model for all classes. With any other loss, each of three or more
    classes is fitted against the rest, with its own choice of ``lam``.

    The arguments are those of ``LossRegressor``, and ``class_weight``: a weight for each label, or
    ``"balanced"``. It multiplies ``sample_weight``.

    Attributes:
        classes_: The labels, sorted.
        coef_, intercept_, lam_, fit_, cv_, model_: One entry for each model. With
            ``Multinomial()``, ``coef_`` and ``intercept_`` have one for each class.
        importances_: As for ``LossRegressor``, summed over the classes.

    >>> LossClassifier(lam=0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"]).predict([[5]])
    array(['b'], dtype='<U1')
    """

    _default = Logistic() + multiplier.lam * L1()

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
        unseen: str = "error",
        keep_data: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
    ) -> None:
        super().__init__(
            objective,
            lam,
            cv=cv,
            scoring=scoring,
            n_jobs=n_jobs,
            random_state=random_state,
            lambdas=lambdas,
            lam_min=lam_min,
            max_size=max_size,
            solver=solver,
            tol=tol,
            time_limit=time_limit,
            solver_options=solver_options,
            fit_intercept=fit_intercept,
            standardize=standardize,
            unseen=unseen,
            keep_data=keep_data,
        )
        self.class_weight = class_weight

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None
    ) -> Self:
        X, y = self._read_data(
            X, y, self._rule(), sample_weight=sample_weight, groups=groups, offset=offset
        )
        check_classification_targets(y := as_column(y, "y"))
        classes = np.unique(y)
        choose = self._chooser(X, y, self._weights(y, classes, sample_weight), groups, offset)
        if len(classes) <= 2 or self._is_multinomial():
            chosen = [choose(y)]
        else:
            chosen = [_against_the_rest(choose, y, label) for label in classes.tolist()]
        fits, cvs = map(list, zip(*chosen, strict=True))
        self.classes_, self.model_ = classes, [each.fit.model for each in chosen]
        self._keep(fits, fit_=fits, cv_=cvs)
        self.coef_, self.intercept_, self.lam_ = (
            np.array([getattr(each.fit, name) for each in chosen])
            for name in ("coef", "intercept", "lam")
        )
        if self._is_multinomial():
            self.coef_, self.intercept_ = self.coef_[0].T, self.intercept_[0]
        return self

    def decision_function(self, X: Any, offset: Any = None) -> Table:
        """A vector for two classes, and else a column for each."""
        check_is_fitted(self, "model_")
        X = self._read_features(X)
        f = np.column_stack(
            [each.decision_function(X, offset=offset, unseen=self.unseen) for each in self.model_]
        )
        return f[:, 1] - f[:, 0] if f.shape[1] == 2 else f[:, 0] if f.shape[1] == 1 else f

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        f = self.decision_function(X, offset)
        return self.classes_[(f > 0).astype(np.intp) if f.ndim == 1 else f.argmax(axis=1)]

    @available_if(
        lambda self: (
            self._is_multinomial() or self._objective()._row_loss().log_odds_factor is not None
        )
    )
    def predict_proba(self, X: Any, offset: Any = None) -> Table:
        """Where each class is fitted against the rest, those probabilities scaled to sum to 1."""
        f = self.decision_function(X, offset)
        if self._is_multinomial() and f.ndim == 2:
            return softmax(f, axis=1)
        factor = self.model_[0]._response.log_odds_factor or 1.0
        log_odds = factor * (f if f.ndim == 2 else np.outer(f, [-1, 1]))
        return softmax(-np.logaddexp(0.0, -log_odds), axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        reject_shuffled_index({"X": X, "y": y, "sample_weight": sample_weight})
        return accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight)

    def _is_multinomial(self) -> bool:
        return self._objective()._row_loss().link == "softmax"

    def _weights(self, y: NDArray[Any], classes: NDArray[Any], sample_weight: Any) -> Any:
        if self.class_weight is None:
            return sample_weight
        weight, places = read_weight(sample_weight, len(y)), np.searchsorted(classes, y)
        if isinstance(self.class_weight, Mapping):
            for label in self.class_weight.keys() - set(classes.tolist()):
                raise ValueError(f"class_weight has {label!r}, but y has {classes.tolist()}.")
            factors = np.array(
                [
                    non_negative(
                        self.class_weight.get(label, 1.0), f"The class_weight of {label!r}"
                    )
                    for label in classes.tolist()
                ]
            )
        elif self.class_weight == "balanced":
            totals = np.bincount(places, weight)
            factors = weight.sum() / len(classes) / np.where(totals > 0, totals, np.inf)
        else:
            raise ValueError(
                f"class_weight must be None, 'balanced' or a dict, not {self.class_weight!r}."
            )
        return weight * factors[places]


def _against_the_rest(choose: Callable[[Any], Chosen], y: NDArray[Any], label: Any) -> Chosen:
    try:
        return choose(y == label)
    except ValueError as error:
        raise type(error)(
            f"With the class {label!r} as True, and the rest as False: {error}"
        ) from error
