"""Best subsets and stepwise selection."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lossreg.data.dataset import Preparation
from lossreg.data.sample import Sample
from lossreg.errors import warn
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.restriction import pinned
from lossreg.model.unclipping import Result, following_outliers
from lossreg.results.fit import Fit
from lossreg.selection.selection import Selection, SeparatingError, read_keep
from lossreg.selection.subsets import Recipe, Subsets
from lossreg.terms import algebra
from lossreg.terms.regression import Squared

Method = Callable[[Selection], Subsets]

_SQUARED = Squared()


def best_subset(
    X: Any,
    y: Any,
    *,
    loss: algebra.Model = _SQUARED,
    max_size: int | None = None,
    keep: Any = (),
    time_limit: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Subsets:
    """The model with the least loss at each size, proven by branch and bound.

    ``keep`` names columns that are in every model. After ``time_limit`` seconds, each size has the
    best model found so far, with its proven gap.

    >>> best_subset([[1, 0, 2], [0, 1, 1], [1, 1, 0], [2, 0, 1]], [2, 0, 2, 4]).at(1).selected
    [0]
    """
    search = _Search(loss, Preparation(fit_intercept, standardize), keep, max_size, time_limit)
    return search.repeatable(Selection.best, X, y, sample_weight, offset)


def forward_stepwise(
    X: Any,
    y: Any,
    *,
    loss: algebra.Model = _SQUARED,
    max_size: int | None = None,
    keep: Any = (),
    time_limit: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Subsets:
    """From the kept columns, add at each step the column that lowers the loss most.

    >>> forward_stepwise([[1, 0, 2], [0, 1, 1], [1, 1, 0], [2, 0, 1]], [2, 0, 2, 4]).sizes
    array([0, 1, 2, 3])
    """
    search = _Search(loss, Preparation(fit_intercept, standardize), keep, max_size, time_limit)
    return search.repeatable(Selection.forward, X, y, sample_weight, offset)


def backward_stepwise(
    X: Any,
    y: Any,
    *,
    loss: algebra.Model = _SQUARED,
    max_size: int | None = None,
    keep: Any = (),
    time_limit: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Subsets:
    """From all columns, drop at each step the column whose absence raises the loss least.

    >>> backward_stepwise([[1, 0], [0, 1], [1, 1], [2, 0]], [2, 0, 2, 5]).at(1).selected
    [0]
    """
    search = _Search(loss, Preparation(fit_intercept, standardize), keep, max_size, time_limit)
    return search.repeatable(Selection.backward, X, y, sample_weight, offset)


def stepwise(
    X: Any,
    y: Any,
    *,
    loss: algebra.Model = _SQUARED,
    criterion: str = "bic",
    keep: Any = (),
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Fit:
    """From the kept columns, add, drop and swap columns until none of that improves the criterion.

    >>> stepwise([[1, 0], [0, 1], [1, 1], [2, 0], [3, 1]], [2, 0, 2, 4, 6]).selected
    [0]
    """
    search = _Search(loss, Preparation(fit_intercept, standardize), keep)
    method = partial(Selection.both_ways, criterion=criterion)
    return search.run(method, loss._sample(X, y, sample_weight, offset))


@dataclass(frozen=True, eq=False)
class _Search:
    """A search's arguments, apart from the data."""

    loss: algebra.Model
    preparation: Preparation
    keep: Any
    max_size: int | None = None
    time_limit: float | None = None

    def __post_init__(self) -> None:
        loss = self.loss
        if not isinstance(loss, algebra.Model):
            raise TypeError(f"loss must be a loss, such as Squared() or Logistic(), not {loss!r}.")
        if loss._as_objective()._penalties or loss._as_objective()._constraints:
            raise ValueError(
                f"loss must be a loss alone, not {loss!r}. For the best k columns under penalties "
                "or constraints, use objective.subject_to(L0() <= k).fit(X, y)."
            )
        object.__setattr__(self, "keep", read_keep(self.keep))

    def run(self, method: Callable[[Selection], Result], sample: Sample) -> Result:
        def search(problem: CardinalityProblem) -> Result:
            return method(Selection.read(problem, self.keep, self.max_size, self.time_limit))

        problem = self.loss._bind_sample(self.preparation, sample)
        cardinality = CardinalityProblem.of(problem, problem.data.columns.source_numbers())
        while True:
            try:
                return following_outliers(search, cardinality)
            except SeparatingError as error:
                own = error.columns
            (name,) = sample.columns.behind(np.flatnonzero(own)).sources
            warn(
                f"The search leaves out column {name!r}. It separates {_separated(sample)} by "
                f"itself, so no model with it minimizes {problem.label}. To use it, fit with a "
                "penalty."
            )
            cardinality = pinned(cardinality, ~own)

    def repeatable(
        self, method: Method, X: Any, y: Any, sample_weight: Any, offset: Any
    ) -> Subsets:
        """The result keeps the rows as they were given, so that no fold depends on another's."""
        sample = self.loss._sample(X, y, sample_weight, offset)
        found = self.run(method, sample)
        own = replace(sample, matrix=sample.matrix.copy())
        return replace(found, _recipe=Recipe(own, partial(self.run, method)))


def _separated(sample: Sample) -> str:
    """The rows that a column must set apart to leave the loss without a minimizer."""
    if sample.classes is not None:
        return "the classes"
    return "some rows" if sample.y.ndim > 1 or sample.y.all() else "rows where y is 0"
