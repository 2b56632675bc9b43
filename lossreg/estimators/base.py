"""What the estimators share: scikit-learn's rules for input, and the choice of a model."""

from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from lossreg.data.blocks import is_dask
from lossreg.data.numbers import as_column
from lossreg.data.sample import read_weight, reject_shuffled_index, require_weight
from lossreg.results.criteria import CRITERIA
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.fit import Fit
from lossreg.validation.folds import split_rows

BY_FOLDS = ("cv", "one_se")
_FOLDS = 10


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
            y = validate_data(self, y=y)
        return self._read_features(X, True, 1 + isinstance(rule, str)), y

    def _fold_arguments(self, y: Any, weight: Any, groups: Any, stratified: bool) -> dict[str, Any]:
        """The folds are dealt once, so that all classes share them."""
        labels = as_column(y, "y")
        weight, cv = read_weight(weight, len(labels)), self.cv
        require_weight(weight)
        if cv is None:
            limits = [_FOLDS, int(np.count_nonzero(weight))]
            if stratified:
                limits.append(np.unique(labels[weight > 0], return_counts=True)[1].min())
            if groups is not None:
                limits.append(len(set(as_column(groups, "groups"))))
            cv = max(int(min(limits)), 2)
        splits = list(split_rows(labels, weight, stratified, cv, groups, self.random_state))
        return {"cv": splits, "scoring": self.scoring, "n_jobs": self.n_jobs}


def require_rule(rule: Any, name: str) -> None:
    if isinstance(rule, str) and rule not in (rules := (*BY_FOLDS, *CRITERIA)):
        raise ValueError(
            f"{name} must be a number or one of {', '.join(map(repr, rules))}, not {rule!r}."
        )
