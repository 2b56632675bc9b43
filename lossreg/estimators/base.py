"""What the estimators share: scikit-learn's rules for input, and the choice of a model."""

from typing import Any, ClassVar, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from lossreg.arrays import Vector
from lossreg.data.blocks import is_dask
from lossreg.data.numbers import as_column
from lossreg.data.sample import read_weight, reject_shuffled_index, require_weight
from lossreg.data.targets import columns_of
from lossreg.results.criteria import CRITERIA
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.fit import Fit
from lossreg.terms.algebra import Model
from lossreg.terms.joint import Cox
from lossreg.terms.parameters import parameters, with_parameters
from lossreg.terms.regression import Squared
from lossreg.validation.splits import split_rows

BY_FOLDS = ("cv", "one_se")
_WITH_ROWS = ("fit_", "cv_", "subsets_")  # The fitted attributes that hold the training data.


class Chosen(NamedTuple):
    fit: Fit
    cv: CrossValidation | None = None

    @classmethod
    def by_folds(cls, cv: CrossValidation, rule: str) -> "Chosen":
        return cls(cv.best if rule == "cv" else cv.one_se, cv)


class Estimator(BaseEstimator):
    """A frame reaches lossreg as it is, so that its names and categoricals keep their meaning."""

    cv: Any
    scoring: Any
    n_jobs: int | None
    random_state: Any
    fit_intercept: bool
    keep_data: bool
    _objective_name: ClassVar[str]  # The argument whose terms have the nested parameters.
    _default: ClassVar[Model]

    def __getattr__(self, name: str) -> Any:
        if name in _WITH_ROWS and "model_" in vars(self) and not self.keep_data:
            raise AttributeError(
                f"{name} holds the training rows, which keep_data=False dropped. model_ predicts "
                "without them."
            )
        return object.__getattribute__(self, name)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With ``deep``, also the arguments of the terms, as in ``objective__delta``."""
        params = super().get_params(deep)
        if deep and isinstance(objective := params[self._objective_name], Model):
            nested = parameters(objective).items()
            params |= {f"{self._objective_name}__{name}": value for name, value in nested}
        return params

    def set_params(self, **params: Any) -> Self:
        prefix = f"{self._objective_name}__"
        nested = {
            k.removeprefix(prefix): params.pop(k) for k in list(params) if k.startswith(prefix)
        }
        super().set_params(**params)
        if nested:
            objective = getattr(self, self._objective_name) or self._default
            setattr(self, self._objective_name, with_parameters(objective, nested))
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.target_tags.required = True, True
        return tags

    def _read_features(self, X: Any, reset: bool = False, least_rows: int = 1) -> Any:
        if is_dask(X) or nw.dependencies.is_into_dataframe(X):
            # scikit-learn sees no names in a Dask frame, so it gets an empty pandas one with those.
            named = X._meta if nw.dependencies.is_dask_dataframe(X) else X
            validate_data(self, named, reset=reset, skip_check_array=True)
            return X
        formats = ["csc", "csr"]
        return validate_data(
            self, X, reset=reset, accept_sparse=formats, ensure_min_samples=least_rows
        )

    def _read_data(self, X: Any, y: Any, rule: Any, **others: Any) -> tuple[Any, Any]:
        reject_shuffled_index({"X": X, "y": y, **others})
        if not (is_dask(y) or nw.dependencies.is_into_series(y)):
            y = (
                y
                if len(columns_of(y, "y")) > 1 and self._takes_columns()
                else validate_data(self, y=y)
            )
        return self._read_features(X, True, 1 + isinstance(rule, str)), y

    def _takes_columns(self) -> bool:
        """Whether y may have several columns, as for ``Squared`` and ``Cox``."""
        objective = getattr(self, self._objective_name) or self._default
        return isinstance(objective, Model) and isinstance(objective._row_loss(), Squared | Cox)

    def _fold_arguments(self, y: Any, weight: Any, groups: Any, stratified: bool) -> dict[str, Any]:
        """The folds are dealt once, so that all classes share them."""
        if is_dask(y) or len(columns_of(y, "y")) > 1:
            return {
                "cv": self.cv,
                "groups": groups,
                "random_state": self.random_state,
                "scoring": self.scoring,
                "n_jobs": self.n_jobs,
            }
        labels = as_column(y, "y")
        require_weight(weight := read_weight(weight, len(labels)))
        splits = list(split_rows(labels, weight, stratified, self.cv, groups, self.random_state))
        return {"cv": splits, "scoring": self.scoring, "n_jobs": self.n_jobs}

    def _keep(self, fits: list[Fit], **with_rows: Any) -> None:
        """Set ``importances_``, and those attributes that hold the data if ``keep_data`` allows."""
        self.importances_ = np.sum([_importances(fit) for fit in fits], axis=0)
        for name, value in with_rows.items():
            self.__dict__.pop(name, None)
            if self.keep_data:
                setattr(self, name, value)


def require_rule(rule: Any, name: str) -> None:
    if isinstance(rule, str) and rule not in (rules := (*BY_FOLDS, *CRITERIA)):
        raise ValueError(
            f"{name} must be a number or one of {', '.join(map(repr, rules))}, not {rule!r}."
        )


def _importances(fit: Fit) -> Vector:
    """For each column of the user's X, the standard deviation of its part of the fitted values.

    With several outputs it is the root of the sum of their variances.
    """
    problem, columns, count = (
        fit._problem,
        fit._problem.data.columns.base,
        fit._problem.design.outputs,
    )
    theta, share = (
        fit.coef.ravel() / problem.region.units,
        problem.data.weight / problem.data.weight.sum(),
    )
    effects = problem.effects(theta[None, :], np.arange(problem.width)).reshape(-1, count)
    effects = np.sqrt(np.vecdot(effects, effects))
    if problem.loss.is_lazy:  # Indicators count as if they were uncorrelated.
        return problem.fit_unit * np.array(
            [
                np.hypot.reduce(effects[columns.positions(k, "X")], initial=0.0)
                for k in columns.sources
            ]
        )
    if not columns.levels:
        return problem.fit_unit * effects

    def effect(places: list[int]) -> float:
        if len(places) < 2 or not effects[places].any():
            return float(effects[places].sum())
        entries = np.add.outer(count * np.array(places), np.arange(count)).ravel()
        part = problem.by_row(problem.design.part(entries) @ theta[entries])
        return float(
            np.sqrt(np.sum(share @ (part - problem.layout.has_intercept * (share @ part)) ** 2))
        )

    return problem.fit_unit * np.array([effect(columns.positions(k, "X")) for k in columns.sources])
