"""Where cross-validation is likely to end its grid, judged from the path on all the data alone.

Each stretch of a grid makes every fold build its design and its Hessian anew, and the last points
cost the most. So a stretch should reach as far as the choice will need, and no further.
A wrong forecast costs time. The folds' own errors still decide where the curve ends.
"""

from typing import NamedTuple

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.problem import Problem
from lossreg.results.least_value import estimated_least_value, shed_by_noise
from lossreg.results.vertices import Stretch
from lossreg.validation.depth import (
    CLEAR_RISE,
    MARGIN,
    NARROW_MARGIN,
    can_saturate,
    is_wide,
    may_have_many_columns,
)

_STRIDE = 5  # Where points are cheap, a forecast looks at one in so many.
_TRUSTED_LEVERAGE = 0.5  # Beyond it, an estimate to second order can be far too low.
_AMPLE = 1.2  # It adds this factor to each margin, since falling short costs a further stretch.


def can_forecast(problem: Problem) -> bool:
    """Whether the loss is smooth, and the selected columns can count as degrees of freedom.

    The rows of a large sparse X differ too much in their leverage.
    """
    if problem.is_combinatorial or problem.user_loss.is_estimated:
        return False
    if problem.design.is_sparse and may_have_many_columns(problem):
        return False
    is_plain = problem.is_known and not problem.all_penalties.is_mapped
    return is_plain and problem.loss.is_differentiable and bool(problem.selectable().any())


class Estimate(NamedTuple):
    """The approximate held-out error at one point."""

    lam: float
    error: float
    se: float
    value: float  # Of the objective without the penalty of lam.
    left: float  # About how far that can still fall.
    leverage: float  # The share of the rows' curvature that the model has used up.


class Forecast:
    """It follows a grid as it is solved. ``end`` is the last value needed, once that is known."""

    def __init__(self, grid: Vector, shortest: int, folds: int, share: float = 1.0) -> None:
        self.grid = grid
        self.share = share  # As ``only_overfits_below`` takes it.
        self.shortest = shortest
        # Of the degrees of freedom. A fold has fewer rows, but selects fewer columns too.
        self.inflation = (1 - 1 / max(folds, 2)) ** -0.5
        self.estimates: dict[float, Estimate] = {}
        self.end: float | None = None

    def count_needed(self, problem: Problem, points: Stretch) -> int:
        """How many of these next points the choice will probably need."""
        has_many = may_have_many_columns(problem)
        stride = 1 if has_many else _STRIDE
        # Least squares then forms X'X for each stretch, so it had better go too far than too short.
        errs_long = has_many and problem.loss.least_squares is not None
        inflation = np.sqrt(self.inflation) if errs_long else self.inflation
        for k, lam in enumerate(points.lambdas.tolist()):
            if self.end is not None and lam < self.end:
                return k
            place = np.count_nonzero(self.grid > lam)
            if (place + 1 - self.shortest) % stride == 0:
                theta = np.zeros(problem.size)
                theta[points.support] = points.values[k]
                self.estimates[lam] = estimate(problem, lam, theta, inflation)
                if place + 1 >= self.shortest and self._only_overfits_below(problem, lam, theta):
                    self.end = lam
        return len(points.lambdas)

    def _only_overfits_below(self, problem: Problem, lam: float, theta: Vector) -> bool:
        """The test of that name in ``depth.py``, on the estimates."""
        last = self.estimates[lam]
        best = min(self.estimates.values(), key=lambda each: each.error)
        ratio, shed = best.lam / lam, self.share * (best.value - last.value)
        if may_have_many_columns(problem):
            if problem.loss.least_squares is None and last.leverage > _TRUSTED_LEVERAGE:
                return True  # The folds had better show the rest, in short stretches.
            if last.error > best.error + _AMPLE * CLEAR_RISE * best.se:
                if is_wide(problem) and ratio > _AMPLE * NARROW_MARGIN**2:
                    return True
                return ratio > _AMPLE * NARROW_MARGIN and shed > _AMPLE * last.left
        # Near an exact fit, a further point costs more than a further stretch.
        if ratio <= MARGIN * (1.0 if can_saturate(problem) else _AMPLE):
            return False
        if shed > last.left:
            return True
        if self.share == 1 or problem.size >= problem.n:
            return False
        # Beside a small share, the rough estimate of what is left would seldom be low enough.
        least = estimated_least_value(problem.without_lam(), theta)
        return least is not None and shed > _AMPLE * (last.value - least)


def estimate(problem: Problem, lam: float, theta: Vector, inflation: float) -> Estimate:
    """To second order, if all rows have one leverage. For least squares, that is Wahba's GCV.

    A row that is left out has its fitted value moved by ``step`` times its gradient.
    """
    f = problem.fitted(theta)
    gradient, curvatures = problem.loss.derivatives(f)
    loss = problem.loss.value(f)
    value = loss + problem.fixed.value(theta)
    left = value - problem.floor
    if problem.size < problem.n:
        left = min(left, shed_by_noise(problem, theta, gradient, curvatures))
    total = curvatures.sum()
    terms = gradient**2
    squares = terms.sum()
    if not (0 < total < np.inf and 0 < squares < np.inf):
        return Estimate(lam, np.inf, 0.0, value, left, 1.0)
    bend = terms @ curvatures
    if (coupling := problem.loss.coupling(f)) is not None:
        bend -= gradient @ coupling.times(gradient)
    curvature = bend / squares  # Along the gradient.
    freedom = inflation * _freedom(problem, lam, theta, total / problem.design.outputs)
    leverage = freedom * curvature / total
    if not 0 < leverage < 1:
        return Estimate(lam, np.inf, 0.0, value, left, 1.0)
    step = freedom / total / (1 - leverage)
    error = loss + squares * step * (1 + step * curvature / 2)
    spread = np.sqrt(max(terms @ terms - squares**2 / len(f), 0.0))
    se = spread / (2 * curvature * (1 - leverage) ** 2)  # As if of least squares.
    return Estimate(lam, error, se, value, left, leverage)


def _freedom(problem: Problem, lam: float, theta: Vector, curvature: float) -> float:
    """Each nonzero coefficient counts as the share of its curvature that no L2 term gives."""
    used = np.flatnonzero(theta)
    of_loss = curvature * problem.design.column_sizes()[used] ** 2
    l2 = problem.fixed.separable.l2[used] + lam * problem.varying.separable.l2[used]
    return float(np.sum(of_loss / (of_loss + 2 * l2)))
