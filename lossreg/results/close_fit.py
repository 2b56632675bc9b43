"""Whether the loss alone has a clearly closer fit than a point of the path has.

Nearly dependent columns give such a fit only at a tiny ``lam``, where y follows their difference.
Each test costs about one product X'X, and allows for overfitting.
"""

import numpy as np

from lossreg.arrays import Vector, clip
from lossreg.data.outputs import columns_of
from lossreg.model.bound_loss import RowSum
from lossreg.model.problem import Problem
from lossreg.results.least_value import DAMPING, LARGEST_MATRIX, squared_newton_decrement
from lossreg.semidefinite import least_squares

_CLEARLY_BETTER = 1.1  # A ratio of errors.
_ROWS_PER_COLUMN = 30  # In a sample of the rows that is large enough to show such a ratio.
_NEARLY_FEASIBLE = 1e-6  # A relative violation.
_TINY_SHARE = 1e-4  # Of the loss at zero.
_MATERIAL_SHARE = 0.03  # Of the variance of the gradient at zero.
_NOISE_MARGIN = 1.5  # A multiple of what the columns would explain by chance.


def has_closer_fit(problem: Problem, theta: Vector) -> bool:
    loss, region = problem.loss, problem.region
    if problem.size >= min(problem.n, LARGEST_MATRIX) or problem.is_combinatorial:
        return False
    if loss.is_lazy or not region.is_known:
        return False
    has_classes = problem.data.classes is not None
    if loss.pieces is not None or (problem.user_loss.link == "identity" and not has_classes):
        return isinstance(loss, RowSum) and _by_least_squares(problem, loss, theta)
    if not (loss.is_differentiable and problem.fixed.is_nothing and region.is_everywhere):
        return False
    if has_classes or loss.is_coupled:
        return _by_score_statistic(problem, theta)
    return _by_pearson_residuals(problem, theta)


def _by_least_squares(problem: Problem, loss: RowSum, theta: Vector) -> bool:
    """On many rows, a sample of them goes first."""
    X, region = columns_of(problem.design)[0], problem.region
    n, p = X.shape
    if problem.size < p * problem.design.outputs:
        return False  # Some column has been left out for only some outputs.
    target = loss.y if loss.offset is None else loss.y - loss.offset
    fitted = problem.fitted(theta)

    def holds_on(rows: slice) -> bool:
        places = np.arange(problem.n).reshape(-1, n)[:, rows]  # A row for each output.
        matrix = X[rows]
        table = np.column_stack([least_squares(matrix, target[own]) for own in places])
        closer = clip(table.ravel(), region.lower, region.upper)
        if not region.violation(closer).relative <= _NEARLY_FEASIBLE:
            return False
        part = loss.take(places.ravel())
        theirs = part.value((matrix @ closer.reshape(table.shape)).T.ravel())
        theirs += problem.fixed.value(closer) - part.floor
        ours = part.value(fitted[places.ravel()]) + problem.fixed.value(theta) - part.floor
        return _is_clearly_less(theirs, ours, problem.size / places.size)

    stride = n // (_ROWS_PER_COLUMN * p)
    return (stride < 2 or holds_on(slice(None, None, stride))) and holds_on(slice(None))


def _by_pearson_residuals(problem: Problem, theta: Vector) -> bool:
    """Newton's step is least squares of those. It lowers their sum of squares by its decrement.

    Where the zeros of y are separable the loss falls for ever, so a tiny one counts as final.
    """
    loss, f = problem.loss, problem.fitted(theta)
    if loss.value(f) - loss.floor < _TINY_SHARE * (loss.value(np.zeros(len(f))) - loss.floor):
        return False
    gradient, curvatures = loss.derivatives(f)
    before = float(gradient**2 @ (1 / (curvatures + DAMPING * loss.weight)))
    after = before - squared_newton_decrement(problem, theta)
    return _is_clearly_less(after, before, problem.size / problem.n)


def _by_score_statistic(problem: Problem, theta: Vector) -> bool:
    """Rao's statistic for each row is the share of the variance that the columns have left unused.

    The variance is that at zero, since nearly separable classes can always shed most of their loss.
    """
    gradient, curvatures = problem.loss.derivatives(np.zeros(problem.n))
    dispersion = gradient @ gradient / curvatures.sum()
    rows = problem.n / problem.design.outputs
    needed = dispersion * (_MATERIAL_SHARE * rows + _NOISE_MARGIN * problem.size)
    return bool(squared_newton_decrement(problem, theta) > needed)


def _is_clearly_less(unpenalized: float, penalized: float, columns_per_row: float) -> bool:
    optimism = (1 - columns_per_row) ** -2  # As in generalized cross-validation.
    return bool(_CLEARLY_BETTER * optimism * unpenalized < penalized)
