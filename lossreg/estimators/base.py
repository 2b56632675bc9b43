"""What the estimators share: scikit-learn's rules for input, and the choice of a model."""

from typing import Any, ClassVar, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from lossreg.arrays import Vector
from lossreg.data.blocks import is_dask
from lossreg.data.sample import reject_shuffled_index
from lossreg.data.targets import columns_of
from lossreg.estimators.rows import Rows, with_index
from lossreg.results.criteria import CRITERIA
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.fit import Fit
from lossreg.terms.algebra import Model
from lossreg.terms.parameters import parameters, with_parameters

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
        objective = params[self._objective_name]
        if deep and isinstance(objective, Model):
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
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._imputes()
        tags.target_tags.required = True
        return tags

    def _imputes(self) -> bool:
        objective = getattr(self, self._objective_name)
        plan = objective._plan() if isinstance(objective, Model) else None
        return plan is not None and plan.imputes_any

    def _read_features(self, X: Any, reset: bool = False, least_rows: int = 1) -> Any:
        if is_dask(X) or nw.dependencies.is_into_dataframe(X):
            # scikit-learn sees no names in a Dask frame, so it gets an empty pandas one with those.
            named = X._meta if nw.dependencies.is_dask_dataframe(X) else X
            validate_data(self, named, reset=reset, skip_check_array=True)
            return X
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse=["csc", "csr"],
            ensure_min_samples=least_rows,
            ensure_all_finite="allow-nan" if self._imputes() else True,
        )

    def _read_rows(self, rows: Rows, rule: Any) -> Rows:
        """A y of several columns reaches the loss as it is, which knows whether it takes one."""
        if is_dask(rows.X):
            reject_shuffled_index(rows._asdict())
        else:
            rows = rows.computed()
        y = rows.y
        if not (is_dask(y) or nw.dependencies.is_into_series(y) or len(columns_of(y, "y")) > 1):
            y = with_index(validate_data(self, y=y), y, rows.X)
        X = self._read_features(rows.X, reset=True, least_rows=2 if isinstance(rule, str) else 1)
        return rows._replace(X=X, y=y)

    def _fold_arguments(self, groups: Any) -> dict[str, Any]:
        names = "cv", "scoring", "n_jobs", "random_state"
        return {"groups": groups, **{name: getattr(self, name) for name in names}}

    def _keep(self, fits: list[Fit], **with_rows: Any) -> None:
        """Set ``importances_``, and those attributes that hold the data if ``keep_data`` allows."""
        self.importances_ = np.sum([_importances(fit) for fit in fits], axis=0)
        for name, value in with_rows.items():
            self.__dict__.pop(name, None)
            if self.keep_data:
                setattr(self, name, value)


def require_rule(rule: Any, name: str) -> None:
    rules = *BY_FOLDS, *CRITERIA
    if isinstance(rule, str) and rule not in rules:
        raise ValueError(
            f"{name} must be a number or one of {', '.join(map(repr, rules))}, not {rule!r}."
        )


def _importances(fit: Fit) -> Vector:
    """For each column of the user's X, the standard deviation of its part of the fitted values.

    Its part includes its interactions. With several outputs it is the root of the sum of their
    variances.
    """
    problem = fit._problem
    columns = problem.data.columns.base
    count = problem.design.outputs
    theta = fit.coef.ravel() / problem.region.units
    effects = problem.effects(theta[None, :], np.arange(problem.width)).reshape(-1, count)
    effects = np.sqrt(np.vecdot(effects, effects))
    if not columns.groups:
        return problem.fit_unit * effects
    share = problem.data.weight / problem.data.weight.sum()

    def effect(places: list[int]) -> float:
        """On a Dask input, indicators count as if they were uncorrelated."""
        if len(places) < 2 or not effects[places].any() or problem.loss.is_lazy:
            return float(np.hypot.reduce(effects[places], initial=0.0))
        entries = np.add.outer(count * np.array(places), np.arange(count)).ravel()
        part = problem.by_row(problem.design.part(entries) @ theta[entries])
        if problem.layout.has_intercept:
            part = part - share @ part
        return float(np.sqrt(np.sum(share @ part**2)))

    return problem.fit_unit * np.array([effect(columns.involving(name)) for name in columns.inputs])
