"""Carrying a default grid further down, for a choice of ``lam`` that may lie below its end.

A default grid spans a fixed ratio below its first value. The column on the largest scale sets that
value, so columns on far smaller scales may not have entered by the end.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem

_RECENT = 10  # The last points of a grid, in which a minimum does not count as passed.
_MORE = 25  # The points that are added at a time.
_DEEPEST = 1e-12  # Relative to the first lam of the column on the smallest scale.
_SIMILAR = 10.0  # Columns whose scales are within this factor all enter on a default grid.


def recent_fall(scores: Vector, recent: int = _RECENT) -> float:
    """How far the last few scores are below all earlier ones."""
    recent = min(recent, len(scores) - 1)
    return float(scores[:-recent].min() - scores[-recent:].min()) if recent else 0.0


def hides_columns(problem: Problem, lambdas: Vector) -> bool:
    """Whether the grid ends before the columns on the smallest scale have had their range."""
    return bool(lambdas[-1] > _SIMILAR * ratio_for_all_columns(problem) * lambdas[0])


def ratio_for_all_columns(problem: Problem) -> float:
    """The last value over the first, for a grid that gives the smallest scale a default range."""
    return default_ratio(problem) / _scale_ratio(problem)


def continuation(problem: Problem, lambdas: Vector) -> Vector:
    """The next values of a log-spaced grid. There are none once it has gone deep enough."""
    if len(lambdas) < 2 or lambdas[-1] <= _DEEPEST / _scale_ratio(problem) * lambdas[0]:
        return np.empty(0)
    return lambdas[-1] * (lambdas[-1] / lambdas[-2]) ** np.arange(1, _MORE + 1)


def default_ratio(problem: Problem) -> float:
    """The last value of a default grid over its first."""
    return 1e-2 if problem.width > problem.n else 1e-4


def _scale_ratio(problem: Problem) -> float:
    """How much heavier the columns' scales make the penalty on some than on others.

    The user's own weights may make up for the scales. They never add to the ratio, since a heavy
    weight means that a column should enter late or not at all.
    """
    varying = problem.varying
    size = np.where(problem.design.rms > 0, problem.design.rms, np.inf)
    kinks = np.max([varying.separable.l1, *(norm.weights for norm in varying.norms)], axis=0)
    for user in varying.written:
        kinks += user.function.factor * abs(user.matrix).sum(axis=0)
    for each in varying.composites:
        kinks += each.function.weight @ abs(each.matrix)
    units = problem.layout.padded(problem.region.units * problem.data.penalty_scale)
    if kinks.any():
        weighted = kinks / size
        unweighted = units / size
    else:
        weighted = varying.separable.l2 / size**2
        unweighted = (units / size) ** 2
    is_penalized = (weighted > 0) & (unweighted > 0)
    if not is_penalized.any():
        return 1.0
    ratios = [
        each[is_penalized].max() / each[is_penalized].min() for each in (weighted, unweighted)
    ]
    return float(min(ratios))
