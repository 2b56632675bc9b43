"""Any objective as a scikit-learn regressor or classifier."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from lossreg.arrays import Table, Vector
from lossreg.data.blocks import in_memory, is_dask, is_shuffled
from lossreg.data.features import require_unseen
from lossreg.data.numbers import non_negative
from lossreg.data.sample import (
    fit_bytes,
    read_weight,
    reject_shuffled_index,
    require_weight,
)
from lossreg.errors import collecting_warnings, warn
from lossreg.estimators import scores
from lossreg.estimators.base import BY_FOLDS, Chosen, Estimator, require_rule
from lossreg.estimators.rows import LabelledRows, Rows, predictions
from lossreg.model.cumulative import log_probabilities
from lossreg.model.losses import SORTED
from lossreg.parallel import run_jobs
from lossreg.results.linear_model import one_vs_rest
from lossreg.terms import algebra, multiplier
from lossreg.terms.classification import Logistic
from lossreg.terms.ordinal import Ordinal
from lossreg.terms.penalties import L1
from lossreg.terms.regression import Squared
from lossreg.validation.splits import reads_data, split_by, split_rows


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
        self.objective = objective
        self.lam = lam
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.lambdas = lambdas
        self.lam_min = lam_min
        self.max_size = max_size
        self.solver = solver
        self.tol = tol
        self.time_limit = time_limit
        self.solver_options = solver_options
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.unseen = unseen
        self.keep_data = keep_data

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

    def _choose(self, rows: Rows, fold_arguments: dict[str, Any]) -> Chosen:
        require_unseen(self.unseen)
        objective = self._objective()
        rule = self._rule()
        names = ["solver", "tol", "time_limit", "solver_options", "fit_intercept", "standardize"]
        if isinstance(rule, str):
            names += ["lambdas", "lam_min", "max_size"]
        options = {name: getattr(self, name) for name in names}
        options |= {"sample_weight": rows.sample_weight, "offset": rows.offset}
        if not isinstance(rule, str):
            return Chosen(objective.fit(rows.X, rows.y, lam=rule, **options))
        if rule not in BY_FOLDS:
            return Chosen(objective.path(rows.X, rows.y, **options).select(rule))
        return Chosen.by_folds(objective.cv(rows.X, rows.y, **options, **fold_arguments), rule)

    def _predictions(self, predict: Callable[..., Any], rows: Rows) -> tuple[Any, Any, Any]:
        """By a method of ``model_``. They come with y and the weights, in one order."""
        reject_shuffled_index(rows._asdict())
        rows = rows._replace(X=self._read_features(rows.X))
        return predictions(partial(predict, unseen=self.unseen), rows)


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
        rows = self._read_rows(Rows(X, y, sample_weight, offset, groups), self._rule())
        fit, cv = self._choose(rows, self._fold_arguments(rows.groups))
        self.model_ = fit.model
        self.coef_ = fit.coef.T
        self.intercept_ = fit.intercept
        self.lam_ = fit.lam
        loss = fit._problem.user_loss
        self._deviance = loss if loss.is_deviance else None
        self._keep([fit], fit_=fit, cv_=cv)
        return self

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._read_features(X), offset=offset, unseen=self.unseen)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """R-squared, or what suits the loss.

        Counts, amounts and shares get the share of the deviance that is explained, several
        quantiles that of their losses, and ``Cox`` the concordance.
        """
        check_is_fitted(self, "model_")
        rows = Rows(X, y, sample_weight, offset)
        response = self.model_._response
        if response.baseline is not None:
            found = self._predictions(self.model_.decision_function, rows)
            return scores.concordance_of(response.baseline.strata, X, *found)
        if self._deviance is not None:
            found = self._predictions(self.model_.decision_function, rows)
            return scores.deviance_explained(self._deviance, *found)
        predicted, y, weight = self._predictions(self.model_.predict, rows)
        if response.link == SORTED:
            return scores.pinball_explained(response.outputs, predicted, y, weight)
        return r2_score(y, predicted, sample_weight=weight)

    def survival(self, X: Any, times: Any, offset: Any = None) -> Table:
        """For ``Cox``: the chance of no event up to each time, a row for each row of X."""
        check_is_fitted(self, "model_")
        return self.model_.survival(
            self._read_features(X), times, offset=offset, unseen=self.unseen
        )


class LossClassifier(ClassifierMixin, _LossEstimator):
    """An objective with a classification loss. The default is ``Logistic() + lam * L1()``.

    ``Multinomial()`` and ``Ordinal()`` fit one model for all classes. With any other loss, each of
    three or more classes is fitted against the rest, with its own choice of ``lam``.

    The arguments are those of ``LossRegressor``, and ``class_weight``: a weight for each label, or
    ``"balanced"``. It multiplies ``sample_weight``.

    Attributes:
        classes_: The labels, sorted.
        coef_, intercept_, lam_, fit_, cv_: One entry for each fit. With ``Multinomial()``,
            ``coef_`` and ``intercept_`` have one for each class.
        model_: One ``LinearModel`` for all classes, which can be saved.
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
        given = self._read_rows(Rows(X, y, sample_weight, offset, groups), self._rule())
        labelled = LabelledRows.read(given)
        check_classification_targets(labelled.labels)
        classes = np.unique(labelled.labels)
        if self.class_weight is not None:
            labelled = labelled.weighted(classes, self._class_factors(labelled, classes))
        if self._is_ordinal():  # Its y keeps the declared order.
            labelled = labelled._replace(rows=labelled.rows._replace(y=y))
        if len(classes) <= 2 or self._is_multinomial() or self._is_ordinal():
            chosen = [self._choose(labelled.rows, self._fold_arguments(labelled.rows.groups))]
            self.model_ = chosen[0].fit.model
        else:
            chosen = self._each_against_the_rest(labelled, classes)
            self.model_ = one_vs_rest([each.fit.model for each in chosen], classes)
        fits = [each.fit for each in chosen]
        self.classes_ = classes
        self.coef_ = np.atleast_2d(self.model_.coef.T).copy()
        self.intercept_ = np.atleast_1d(self.model_.intercept).copy()
        self.lam_ = np.array([fit.lam for fit in fits])
        self._keep(fits, fit_=fits, cv_=[each.cv for each in chosen])
        return self

    def decision_function(self, X: Any, offset: Any = None) -> Table:
        """A vector for two classes, and else a column for each."""
        check_is_fitted(self, "model_")
        f = self.model_.decision_function(self._read_features(X), offset=offset, unseen=self.unseen)
        if self.model_.thresholds is not None:
            f = log_probabilities(self.model_.thresholds, f)[
                :, np.argsort(np.asarray(self.model_.classes))
            ]
        return f[:, 1] - f[:, 0] if f.shape[1:] == (2,) else f

    def predict(self, X: Any, offset: Any = None) -> NDArray[Any]:
        check_is_fitted(self, "model_")
        return self.model_.predict(self._read_features(X), offset=offset, unseen=self.unseen)

    def _has_probabilities(self) -> bool:
        return self._is_multinomial() or self._objective()._row_loss().log_odds_factor is not None

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Table:
        """Where each class is fitted against the rest, those probabilities scaled to sum to 1."""
        check_is_fitted(self, "model_")
        table = self.model_.predict_proba(self._read_features(X), offset=offset, unseen=self.unseen)
        return table[:, np.argsort(np.asarray(self.model_.classes))]

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        check_is_fitted(self, "model_")
        rows = Rows(X, y, sample_weight, offset)
        predicted, y, weight = self._predictions(self.model_.predict, rows)
        return accuracy_score(y, predicted, sample_weight=weight)

    def _is_multinomial(self) -> bool:
        return self._objective()._row_loss().link == "softmax"

    def _is_ordinal(self) -> bool:
        return isinstance(self._objective()._row_loss(), Ordinal)

    def _class_factors(self, labelled: LabelledRows, classes: NDArray[Any]) -> Vector:
        labels = classes.tolist()
        weight = read_weight(labelled.weight, len(labelled.labels))
        if isinstance(self.class_weight, Mapping):
            unknown = [label for label in self.class_weight if label not in labels]
            if unknown:
                raise ValueError(f"class_weight has {unknown[0]!r}, but y has {labels}.")
            given = {label: self.class_weight.get(label, 1.0) for label in labels}
            return np.array([non_negative(given[k], f"The class_weight of {k!r}") for k in labels])
        if self.class_weight != "balanced":
            raise ValueError(
                f"class_weight must be None, 'balanced' or a dict, not {self.class_weight!r}."
            )
        totals = np.bincount(np.searchsorted(classes, labelled.labels), weight)
        return weight.sum() / len(classes) / np.where(totals > 0, totals, np.inf)

    def _each_against_the_rest(self, labelled: LabelledRows, classes: NDArray[Any]) -> list[Chosen]:
        """The classes run side by side, unless their folds or their Dask blocks do."""
        rows = labelled.rows
        has_folds = self._rule() in BY_FOLDS
        fold_arguments = self._shared_folds(labelled) if has_folds else {}
        jobs = [
            partial(self._against_the_rest, rows._replace(y=rows.y == label), label, fold_arguments)
            for label in classes
        ]
        if is_dask(rows.X) or has_folds:
            done = [job() for job in jobs]
        else:
            done = run_jobs(jobs, self.n_jobs, fit_bytes(rows.X))
        for _, messages in done:
            for message in messages:
                warn(message)
        return [chosen for chosen, _ in done]

    def _against_the_rest(
        self, rows: Rows, label: Any, fold_arguments: dict[str, Any]
    ) -> tuple[Chosen, list[str]]:
        """The chosen fit, and its warnings."""
        shown = label.item() if isinstance(label, np.generic) else label
        context = f"With the class {shown!r} as True, and the rest as False"
        try:
            with collecting_warnings() as messages:
                chosen = self._choose(rows, fold_arguments)
        except ValueError as error:
            raise type(error)(f"{context}: {error}") from error
        return chosen, [f"{context}: {message}" for message in messages]

    def _shared_folds(self, labelled: LabelledRows) -> dict[str, Any]:
        """They are dealt once, for all classes. After a Dask shuffle, each class has its own."""
        rows, labels, weight = labelled
        if is_shuffled(rows.X):
            return self._fold_arguments(rows.groups)
        (cv,) = in_memory(cv=self.cv)
        reject_shuffled_index({"X": rows.X, "cv": cv})
        weight = read_weight(weight, len(labels))
        require_weight(weight)
        if reads_data(cv):
            splits = split_by(cv, rows.X, rows.y, rows.groups, len(labels))
        else:
            splits = list(split_rows(labels, weight, True, cv, rows.groups, self.random_state))
        return self._fold_arguments(None) | {"cv": splits}
