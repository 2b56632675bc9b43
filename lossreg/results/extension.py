"""Carrying a default grid further down, for a choice of ``lam`` that may lie below its end.

A default grid spans a fixed ratio below its first value, and much can lie below its end:

- The column on the largest scale sets that value, so those on far smaller scales enter later.
- A kink and an L2 term have ranges of their own, whose distance depends on the unit of y.
- A penalty of differences starts with its smoothest direction, and frees single columns later.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.formula.general import GeneralSum
from lossreg.model.mapped import is_smooth
from lossreg.model.problem import Problem
from lossreg.model.regularizer import Regularizer

_RECENT = 10  # The last points of a grid, in which a minimum does not count as passed.
_MORE = 25  # The points that are added at a time.
_WIDER_STEPS = 50  # A further range has so many points, and the way down to it has no more.
_DEEPEST = 1e-12  # Relative to the lam at which the last column begins its range.
_HEAVY_RIDGE = 20.0  # An L2 term starts its range at this multiple of the loss's curvature.
_CONSTANT = 1e-12  # A variance of less than this share of the mean square is rounding error.
_SIMILAR = 10.0  # Columns whose scales are within this factor all enter on a default grid.


def recent_fall(scores: Vector, recent: int = _RECENT) -> float:
    """How far the last few scores are below all earlier ones."""
    recent = min(recent, len(scores) - 1)
    return float(scores[:-recent].min() - scores[-recent:].min()) if recent else 0.0


def hides_columns(problem: Problem, lambdas: Vector) -> bool:
    """Whether the grid ends before every column has had its range."""
    return bool(lambdas[-1] > _hidden_above(problem, lambdas[0]))


def _hidden_above(problem: Problem, first: float) -> float:
    """A grid from ``first`` hides some column if it ends above this value."""
    return _SIMILAR * end_for_all_columns(problem, first)


def end_for_all_columns(problem: Problem, first: float) -> float:
    """The last value of a grid from ``first`` that gives every column a default range."""
    return default_ratio(problem) * _last_start(problem, first)


def continuation(problem: Problem, lambdas: Vector) -> Vector:
    """The next values of a default grid. There are none once it has gone deep enough.

    While some column has not had its range, they go to the end of that range, in wider steps.
    """
    start = _last_start(problem, lambdas[0])
    if len(lambdas) < 2 or lambdas[-1] <= _DEEPEST * start:
        return np.empty(0)
    ratio = lambdas[1] / lambdas[0]
    end = _hidden_above(problem, lambdas[0])
    if lambdas[-1] <= end:
        return lambdas[-1] * ratio ** np.arange(1, _MORE + 1)
    ratio = min(ratio, default_ratio(problem) ** (1 / _WIDER_STEPS))
    values = lambdas[-1:]
    if start < lambdas[-1] * ratio**_WIDER_STEPS:
        values = np.geomspace(lambdas[-1], start, _WIDER_STEPS + 1)
    count = np.floor(np.log(end / values[-1]) / np.log(ratio)) + 1
    return np.append(values[1:], values[-1] * ratio ** np.arange(1, count + 1))


def default_ratio(problem: Problem) -> float:
    """The last value of a default grid over its first."""
    return 1e-2 if problem.width > problem.n else 1e-4


def _last_start(problem: Problem, first: float) -> float:
    """The ``lam`` at which the last column begins its range, if the first does so at ``first``."""
    size = np.where(problem.design.rms > 0, problem.design.rms, np.inf)
    units = problem.layout.padded(problem.region.units * problem.data.penalty_scale) / size
    kinks = _kinks(problem.varying) / size
    curvatures = _curvatures(problem.varying) / size**2
    of_kinks = _scale_ratio(kinks, units)
    of_curvatures = _scale_ratio(curvatures, units**2)
    starts = [first / (of_kinks if kinks.any() else of_curvatures)]
    # In the solvers' units, the loss has a gradient and a curvature of about n.
    if problem.varying.composites or (kinks.any() and curvatures.any()):
        if kinks.any():
            starts.append(problem.n / kinks[kinks > 0].min() / of_kinks)
        if curvatures.any():
            least = curvatures[curvatures > 0].min()
            starts.append(_HEAVY_RIDGE * problem.n / least / of_curvatures)
    return float(min(starts)) * _least_varying_share(problem)


def _least_varying_share(problem: Problem) -> float:
    """The least variance of a column over its mean square. It is 1 for centred columns.

    Without an intercept the means set the first value, and the variation counts far below that.
    """
    if problem.layout.has_intercept:
        return 1.0
    shares = 1 - (problem.design.means() / problem.design.column_sizes()) ** 2
    return float(shares[shares > _CONSTANT].min(initial=1.0))


def _kinks(penalty: Regularizer) -> Vector:
    """About the slope of the penalty in each entry of ``theta``, just beside zero."""
    kinks = np.max([penalty.separable.l1, *(norm.weights for norm in penalty.norms)], axis=0)
    for user in penalty.written:
        kinks += user.function.factor * abs(user.matrix).sum(axis=0)
    for each in penalty.composites:
        if not is_smooth(each.function):
            kinks += each.function.weight @ abs(each.matrix)
    return kinks


def _curvatures(penalty: Regularizer) -> Vector:
    """About the greatest second derivative of the penalty in each entry of ``theta``."""
    curvatures = 2 * penalty.separable.l2
    for each in penalty.composites:
        function = each.function
        if function.pieces is not None:
            own = function.pieces.table(len(each))[:, :, 2].max(axis=1)
        else:
            own = function.weight * isinstance(function, GeneralSum)
        curvatures += own @ each.matrix**2
    return curvatures


def _scale_ratio(weighted: Vector, unweighted: Vector) -> float:
    """How much heavier the columns' scales make the penalty on some than on others.

    The user's own weights may make up for the scales. They never add to the ratio, since a heavy
    weight means that a column should enter late or not at all.
    """
    is_penalized = (weighted > 0) & (unweighted > 0)
    if not is_penalized.any():
        return 1.0
    ratios = [
        each[is_penalized].max() / each[is_penalized].min() for each in (weighted, unweighted)
    ]
    return float(min(ratios))
