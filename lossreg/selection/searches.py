"""Best subsets and stepwise selection."""

from typing import Any

from lossreg.model.counted import CountedProblem
from lossreg.results.fit import Fit
from lossreg.selection.selection import Selection
from lossreg.selection.subsets import Subsets
from lossreg.terms import algebra
from lossreg.terms.regression import Squared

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
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Subsets:
    """The model with the least loss at each size, proven by branch and bound.

    ``keep`` names columns that are in every model. After ``time_limit`` seconds, each size has the
    best model found so far, with its proven gap.

    >>> best_subset([[1, 0, 2], [0, 1, 1], [1, 1, 0], [2, 0, 1]], [2, 0, 2, 4]).at(1).selected
    [0]
    """
    problem = _bind(loss, X, y, sample_weight, fit_intercept, standardize)
    return Selection.read(problem, keep, max_size, time_limit).best()


def forward_stepwise(
    X: Any,
    y: Any,
    *,
    loss: algebra.Model = _SQUARED,
    max_size: int | None = None,
    keep: Any = (),
    time_limit: float | None = None,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Subsets:
    """From the kept columns, add at each step the column that lowers the loss most.

    >>> forward_stepwise([[1, 0, 2], [0, 1, 1], [1, 1, 0], [2, 0, 1]], [2, 0, 2, 4]).sizes
    array([0, 1, 2, 3])
    """
    problem = _bind(loss, X, y, sample_weight, fit_intercept, standardize)
    return Selection.read(problem, keep, max_size, time_limit).forward()


def backward_stepwise(
    X: Any,
    y: Any,
    *,
    loss: algebra.Model = _SQUARED,
    max_size: int | None = None,
    keep: Any = (),
    time_limit: float | None = None,
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Subsets:
    """From all columns, drop at each step the column whose absence raises the loss least.

    >>> backward_stepwise([[1, 0], [0, 1], [1, 1], [2, 0]], [2, 0, 2, 5]).at(1).selected
    [0]
    """
    problem = _bind(loss, X, y, sample_weight, fit_intercept, standardize)
    return Selection.read(problem, keep, max_size, time_limit).backward()


def stepwise(
    X: Any,
    y: Any,
    *,
    loss: algebra.Model = _SQUARED,
    criterion: str = "bic",
    keep: Any = (),
    sample_weight: Any = None,
    fit_intercept: bool = True,
    standardize: bool = False,
) -> Fit:
    """From the kept columns, add, drop and swap columns until none of that improves the criterion.

    >>> stepwise([[1, 0], [0, 1], [1, 1], [2, 0], [3, 1]], [2, 0, 2, 4, 6]).selected
    [0]
    """
    problem = _bind(loss, X, y, sample_weight, fit_intercept, standardize)
    return Selection.read(problem, keep, None, None).both_ways(criterion)


def _bind(
    loss: Any, X: Any, y: Any, sample_weight: Any, fit_intercept: bool, standardize: bool
) -> CountedProblem:
    if not isinstance(loss, algebra.Model):
        raise TypeError(f"loss must be a loss, such as Squared() or Logistic(), not {loss!r}.")
    if loss._as_objective()._penalties or loss._as_objective()._constraints:
        raise ValueError(
            f"loss must be a loss alone, not {loss!r}. For the best k columns under penalties or "
            "constraints, use objective.subject_to(L0() <= k).fit(X, y)."
        )
    problem = loss._problem(X, y, sample_weight, fit_intercept, standardize)
    return CountedProblem.of(problem, problem.data.columns.source_numbers())
