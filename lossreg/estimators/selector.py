"""A subset search as a scikit-learn transformer."""

from numbers import Integral
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from lossreg.arrays import Mask
from lossreg.estimators.base import BY_FOLDS, Chosen, Estimator, require_rule
from lossreg.estimators.rows import Rows
from lossreg.selection.searches import backward_stepwise, best_subset, forward_stepwise
from lossreg.selection.selection import read_keep
from lossreg.terms.algebra import Model
from lossreg.terms.regression import Squared
from lossreg.validation.splits import reads_data, split_by

_SEARCHES = {"forward": forward_stepwise, "backward": backward_stepwise, "best": best_subset}


class SubsetSelector(SelectorMixin, Estimator):
    """Keeps the columns that a subset search chooses. A categorical stays or goes as a whole.

    Args:
        size: The most columns to keep, ``"cv"``, ``"one_se"`` or a criterion such as ``"bic"``.
        search: ``"forward"``, ``"backward"`` or ``"best"``.
        loss: None is ``Squared()``. For two classes, give a classification loss.
        cv: As for ``Subsets.cv``. None is 10 folds, or as many as the data allow.

    The other arguments are those of ``best_subset`` and ``Subsets.cv``.

    Attributes:
        support_: Which columns of X are kept.
        subsets_, fit_, cv_: The search's ``Subsets``, the chosen ``Fit``, and the
            ``CrossValidation`` or None. ``keep_data=False`` drops them, since they hold the rows.
        model_, importances_: As for ``LossRegressor``.

    >>> SubsetSelector(1).fit([[1, 0], [0, 1], [1, 1], [2, 0]], [2, 0, 2, 5]).get_support()
    array([ True, False])
    """

    _objective_name = "loss"
    _default = Squared()

    def __init__(
        self,
        size: int | str = "cv",
        *,
        search: str = "forward",
        loss: Model | None = None,
        max_size: int | None = None,
        keep: Any = (),
        time_limit: float | None = None,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        fit_intercept: bool = True,
        keep_data: bool = True,
    ) -> None:
        self.size = size
        self.search = search
        self.loss = loss
        self.max_size = max_size
        self.keep = keep
        self.time_limit = time_limit
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.fit_intercept = fit_intercept
        self.keep_data = keep_data

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None
    ) -> Self:
        size = self.size
        keep = read_keep(self.keep)
        require_rule(size, "size")
        if not (isinstance(size, str) or (isinstance(size, Integral) and size >= 0)):
            raise ValueError(f"size must be a non-negative integer or a rule's name, not {size!r}.")
        if self.search not in _SEARCHES:
            raise ValueError(f"search must be one of {list(_SEARCHES)}, not {self.search!r}.")
        rows = self._read_rows(Rows(X, y, sample_weight, offset, groups), size)
        subsets = _SEARCHES[self.search](
            rows.X,
            rows.y,
            loss=self.loss or self._default,
            max_size=self.max_size if isinstance(size, str) else size,
            keep=keep,
            time_limit=self.time_limit,
            sample_weight=rows.sample_weight,
            offset=rows.offset,
            fit_intercept=self.fit_intercept,
        )
        if not isinstance(size, str):
            chosen = Chosen(subsets.at(subsets.sizes[-1]))
        elif size in BY_FOLDS:
            folds = self._fold_arguments(rows.groups)
            if reads_data(self.cv):  # The search holds only the numbers of X.
                splits = split_by(self.cv, rows.X, rows.y, rows.groups, len(rows.y))
                folds |= {"cv": splits, "groups": None}
            chosen = Chosen.by_folds(subsets.cv(**folds), size)
        else:
            chosen = Chosen(subsets.select(size))
        columns = subsets._problem.data.columns
        used = chosen.fit.coef != 0
        for name in keep:
            used[columns.positions(name, "keep")] = True
        self.support_ = np.array([used[columns.involving(name)].any() for name in columns.inputs])
        self.model_ = chosen.fit.model
        self._keep([chosen.fit], subsets_=subsets, fit_=chosen.fit, cv_=chosen.cv)
        return self

    def transform(self, X: Any) -> Any:
        """A Dask frame stays one. So does a frame with categoricals, which an array would lose."""
        mask = self._get_support_mask()
        is_lazy = nw.dependencies.is_dask_dataframe(X)
        frame = None if is_lazy else nw.from_native(X, pass_through=True)
        has_levels = isinstance(frame, nw.DataFrame) and self.model_._columns.levels
        if not (has_levels or is_lazy):
            return super().transform(X)
        self._read_features(X)
        kept = np.flatnonzero(mask).tolist()
        return X.iloc[:, kept] if frame is None else frame[:, kept].to_native()

    def _get_support_mask(self) -> Mask:
        check_is_fitted(self, "support_")
        return self.support_
