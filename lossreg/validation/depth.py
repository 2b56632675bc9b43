"""How far down a path cross-validation goes. The points at its end cost the most.

The folds' exact paths first end above 0. Any path may end once its error only rises.
"""

from functools import cache, partial

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.errors import warn
from lossreg.model.problem import Problem
from lossreg.results.close_fit import has_closer_fit
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.curves import ClosedForm, Curve, Iterates, PiecewiseLinear
from lossreg.results.extension import (
    continuation,
    end_for_all_columns,
    recent_fall,
)
from lossreg.results.least_value import estimated_least_value, least_value, shed_by_noise
from lossreg.results.path import Path
from lossreg.solvers.first_point import first_lam
from lossreg.solvers.grid import default_grid

MARGIN = 10.0  # The curve reaches at least this factor below its best lam, if the grid does.
# Where more columns than this can be in the model, the cost of a point grows steeply along the
# grid. A narrower margin then suffices, if the error has risen by so many standard errors over it.
_MANY_COLUMNS = 1000
_MANY_IF_SQUARE = 300  # The same, where a model that selects can come close to an exact fit.
_CLOSE_TO_EXACT = 1.5  # It can with fewer rows than this multiple of those that it can fit exactly.
NARROW_MARGIN = 2.0
CLEAR_RISE = 3.0
_LEVELLED = 0.8  # A rise that has levelled off keeps this share of its height.
# To reach the last knot, a grid goes no further below its first value, unless the scales differ.
_DEEPEST = 1e-8
_BELOW_KNOTS = 1e-3  # The folds first end at this share of the last knot on all the data.
_STEEP_FALL = MARGIN / 2  # Of the error, over one margin.
_NEARLY_EXACT = 1e-4
_OVERFITTING = 0.2  # With so many coefficients for each row, overfitting stands out from the noise.
_LITTLE_OPTIMISM = 0.25  # A share of the optimism of least squares.
_FLAT = 1e-3  # A relative fall in the error that is not worth a longer grid.
_ROUNDED = 1e-11  # The share of its first error that rounding can leave to a loss with a kink.


def usual_grid(path: Path) -> Vector:
    """The grid that the path stands for. Its knots, if it has any, may lengthen the default one."""
    lambdas, curve = path.lambdas, path._curve
    if type(curve) is Curve:
        if path._limit:
            return np.array(lambdas)
        rest = default_grid(path._problem, lambdas[0], None)[len(lambdas) :]
        return np.append(lambdas, rest)
    if lambdas[0] == 0 and is_open_ended(path) and path._problem.loss.has_kinked_pieces:
        # With a rare class or many ties, the null model can be optimal at every lam. A fold's need
        # not be, and at lam = 0 it would overfit.
        first = first_lam(path._problem, path._solver.solve)
        return default_grid(path._problem, first, None)
    if lambdas[0] <= curve.end:
        return np.array(lambdas[:1])
    if not isinstance(curve, PiecewiseLinear | Iterates):
        return np.array(lambdas)
    first = lambdas[0]
    last_knot = lambdas[lambdas > 0][-1]
    usual_end = default_grid(path._problem, first, None)[-1]
    if curve.end > 0 and not is_open_ended(path):
        return default_grid(path._problem, first, curve.end)
    deepest = min(_DEEPEST * first, end_for_all_columns(path._problem, first))
    end = max(min(usual_end, last_knot), deepest, curve.end)
    return default_grid(path._problem, first, end)


def is_open_ended(path: Path) -> bool:
    """Whether the user has left it to lossreg where the path ends."""
    return path._limit in (None, "rounding")


def halfway(path: Path) -> float | None:
    """The middle knot of a path on wide data, if a default grid would have ended above it.

    The knots below cost the most, and mostly trade columns in a fit that is nearly exact already.
    """
    problem, curve = path._problem, path._curve
    if type(curve) is not PiecewiseLinear or curve.reciprocal or not is_open_ended(path):
        return None
    middle = float(np.median(path.lambdas))
    is_deep = 0 < middle < end_for_all_columns(problem, path.lambdas[0])
    return middle if is_deep and problem.width > problem.n else None


def short_of_zero(path: Path, scan: Vector) -> float:
    """Where the folds end at first. The proof at 0 can cost as much as all the knots before it.

    That of ridge is cheap if it fits exactly there.
    """
    curve = path._curve
    if isinstance(curve, ClosedForm) and curve.end == 0:
        is_exact_fit = curve.spectrum is not None and curve.spectrum.interpolates
        return 0.0 if is_exact_fit else float(scan[-2])
    knots = path.lambdas[path.lambdas > 0]
    is_linear = type(curve) is PiecewiseLinear and not curve.reciprocal
    if not (is_linear and is_open_ended(path) and len(knots)):
        return curve.end
    end = float(usual_grid(path)[-1])
    if knots[-1] < end:
        return end
    return max(min(_BELOW_KNOTS * float(knots[-1]), end), curve.end)


def deepest_end(path: Path) -> float:
    """Where the folds end at last: above any knot that is deeper than a default grid ever goes.

    Such a knot is that of a column which the user's penalty weights all but leave out.
    """
    curve = path._curve
    knots = path.lambdas[path.lambdas > 0]
    if type(curve) is not PiecewiseLinear or curve.reciprocal or not is_open_ended(path):
        return curve.end
    count = len(knots)
    while count > 1 and not len(continuation(path._problem, knots[[0, count - 1]])):
        count -= 1
    return curve.end if count == len(knots) else _BELOW_KNOTS * float(knots[count - 1])


def scan_of(path: Path) -> Vector:
    """The values of ``lam`` among which the least error is first sought."""
    curve = path._curve
    return curve.scan(path._problem.fitted) if isinstance(curve, ClosedForm) else path.lambdas


def still_falls(result: CrossValidation, *recent: int) -> bool:
    errors = result._reducible
    least_fall = max(_FLAT * abs(errors.min()), _negligible_error(result))
    return not has_vanished(result) and recent_fall(errors, *recent) > least_fall


def has_vanished(result: CrossValidation) -> bool:
    """Whether so little error is left that no smaller ``lam`` can gain anything."""
    return bool(0 <= result._reducible[-1] <= _negligible_error(result))


def _negligible_error(result: CrossValidation) -> float:
    """About that of rounding. On separable classes the error falls for ever, by tiny shares."""
    problem, first = result.path._problem, abs(float(result._reducible[0]))
    if problem.data.classes is not None:
        return _FLAT * first
    return (_ROUNDED if problem.loss.has_kinked_pieces else EPS) * first


def warn_if_still_falling(result: CrossValidation, limit: str) -> None:
    """The ``limit`` has ended the curve early, which matters only where the error still falls.

    Rounding also matters where a slower fall has drawn the grid on, unless the fit is nearly exact.
    """
    end = result.lambdas[-1]
    if len(result.lambdas) <= 2 or end == 0:
        return
    is_drawn_on = limit == "rounding" and not (result.path.exact or is_nearly_exact(result))
    if still_falls(result, 1) or (is_drawn_on and still_falls(result)):
        warn(
            f"The {result._score} still falls where {limit} ends the path of "
            f"{result.path._problem.label}, so a better model may lie below lam = {end:g}."
        )


def is_mostly_shrinkage(result: CrossValidation) -> bool:
    """Whether the error has fallen about as fast as ``lam`` over the last margin, or faster.

    Then y is almost an exact function of the columns, and the least error is far below.
    """
    grid, errors = result.lambdas, result._reducible
    before = errors[grid >= (1 - 8 * EPS) * MARGIN * grid[-1]]
    return bool(len(before) and 0 < _STEEP_FALL * errors[-1] <= before[-1])


def misses_close_fit(result: CrossValidation) -> bool:
    """Whether a closer fit lies below the curve's end, as where y is a total less its parts.

    The error can rise for many factors of 10 before nearly dependent columns give that fit. The
    folds may reach it later than the path on all the data, so a point above the end is compared.
    """
    path, end = result.path, result.lambdas[-1]
    problem = path._problem
    if may_have_many_columns(problem) or has_vanished(result):
        return False
    from_best = result.lambdas[np.argmin(result._changeable) :]
    above = from_best[from_best <= end / _BELOW_KNOTS][:1]
    if not (end > 0 and is_open_ended(path) and path._curve.covers(above).all()):
        return False
    return has_closer_fit(problem, path._curve.at(above).theta(0))


def has_yet_to_overfit(result: CrossValidation) -> bool:
    """Whether the last fit shows little of the optimism that so many columns must bring.

    A factor that the columns share then sets the range of ``lam``, and the other directions are
    still held down. The error stands still until they are free.
    """
    path, errors = result.path, result._reducible
    problem, ends = path._problem, result.lambdas[[0, -1]]
    is_free = problem.fixed.is_nothing and problem.region.is_everywhere
    if not is_free or problem.is_combinatorial or problem.size < _OVERFITTING * problem.n:
        return False
    if not path._curve.covers(ends).all():
        return False
    points = path._curve.at(ends)
    first, last = (problem.loss_value(points.theta(k)) - problem.floor for k in range(2))
    optimism = 1 - max(1 - problem.size / problem.n, 0.0) ** 2  # That of least squares.
    return bool(last * errors[0] > (1 - _LITTLE_OPTIMISM * optimism) * first * errors[-1] > 0)


def is_nearly_exact(result: CrossValidation) -> bool:
    """Whether so little of the first error is left that rounding may defeat the solvers below."""
    errors = result._reducible
    return bool(0 <= errors.min() <= _NEARLY_EXACT * errors[0] < np.inf)


def has_clear_rise(result: CrossValidation) -> bool:
    """Whether the last error is well above the least."""
    errors = result._changeable
    best = np.argmin(errors)
    return bool(errors[-1] > errors[best] + CLEAR_RISE * result.se[best])


def _ends_high(result: CrossValidation) -> bool:
    """Whether the last error is the highest since the least, or a clear rise has levelled off.

    The error wavers where it is a count, or where the folds' solutions are not unique.
    """
    errors = result._changeable
    best = np.argmin(errors)
    highest = errors[best:].max()
    has_levelled = errors[-1] - errors[best] >= _LEVELLED * (highest - errors[best])
    return bool(errors[-1] >= highest or (has_levelled and has_clear_rise(result)))


def only_overfits_below(result: CrossValidation, share: float = 1.0) -> bool:
    """Whether no smaller ``lam`` is likely to beat the best one.

    The error must have risen over a whole margin below it. That alone can mislead: two correlated
    columns may help only through their difference, and so enter very late. So the fit on all the
    data must also have less loss left to shed, down to ``lam = 0``, than this ``share`` of what it
    shed over that margin. On wide data noise alone can shed it all, and a second margin will do.
    """
    grid, errors, path = result.lambdas, result._changeable, result.path
    best = int(np.argmin(errors))
    is_narrow = has_clear_rise(result) and may_have_many_columns(path._problem)
    margin = NARROW_MARGIN if is_narrow else MARGIN
    if grid[-1] > grid[best] / margin or not _ends_high(result):
        return False
    ends = np.array([grid[best], grid[-1]])
    if not path._curve.covers(ends).all():
        return False
    problem = path._problem.without_lam()
    points = path._curve.at(ends)
    chosen, last = points.theta(0), points.theta(1)
    at_best, at_last = problem.value(chosen, 0.0), problem.value(last, 0.0)
    find_least = cache(partial(least_value, problem, last))  # It costs as much as many points.
    at_zero = np.inf
    if path._curve.end == 0:
        at_zero = problem.value(path._curve.vertices.theta(-1), 0.0)
    elif is_narrow and problem.loss.least_squares and problem.size < problem.n:
        at_zero = find_least()
    if _gains_by_gcv(problem, at_zero, at_best, chosen):
        return False
    if is_narrow and share == 1 and grid[-1] <= grid[best] / margin**2 and is_wide(problem):
        return True
    enough = at_last - share * (at_best - at_last)
    if problem.floor >= enough:
        return True
    if problem.size >= problem.n:  # The loss can then fall to its floor.
        return False
    if may_have_many_columns(problem) and problem.loss.is_differentiable:
        derivatives = problem.loss.derivatives(problem.fitted(last))
        if at_last - shed_by_noise(problem, last, *derivatives) < enough:
            return False  # The least value is unlikely to suffice.
    estimate = estimated_least_value(problem, last)
    if estimate is not None and (estimate >= enough or problem.loss.is_coupled):
        return estimate >= enough
    return find_least() >= enough


def _gains_by_gcv(problem: Problem, at_zero: float, at_best: float, best: Vector) -> bool:
    """Whether the fit at ``lam = 0`` has less error than the best, by generalized cross-validation.

    Near an exact fit, the other columns soon shed the loss that a late pair of columns explains.
    """
    if problem.size >= problem.n or problem.data.classes is not None:
        return False
    spare = problem.n - np.count_nonzero(best)
    return bool(at_zero / (problem.n - problem.size) ** 2 < at_best / spare**2)


def is_wide(problem: Problem) -> bool:
    """Whether it has as many coefficients as rows of X."""
    return problem.size >= problem.n / problem.design.outputs


def may_have_many_columns(problem: Problem) -> bool:
    """Whether so many can be in the model that a point's cost grows steeply along the grid.

    A wide table needs more than a square one, since its default grid is shorter.
    """
    is_square = problem.width <= problem.n and can_saturate(problem)
    many = _MANY_IF_SQUARE if is_square and problem.selectable().any() else _MANY_COLUMNS
    return min(problem.n, problem.width) > many


def can_saturate(problem: Problem) -> bool:
    """Whether the fit can be nearly exact. Each coefficient fits one value, or separates two."""
    if problem.loss.least_squares is not None:
        return problem.n < _CLOSE_TO_EXACT * problem.size
    return problem.n / problem.design.outputs < _CLOSE_TO_EXACT * 2 * problem.size
