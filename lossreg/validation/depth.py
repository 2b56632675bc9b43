"""How far down a path cross-validation goes. The points at its end cost the most.

A grid is solved in stretches. It ends early once the minimum of the error is clearly passed, and
goes on past its usual end while the error still falls. The folds' exact paths first end above 0.

On wide data the fit soon becomes exact, and then stands still while the penalty of ``lam`` picks
among the exact fits. A light fixed penalty takes over far below that, and may pick a better one.
"""

import numpy as np

from lossreg.arrays import EPS, Vector
from lossreg.model.problem import Problem
from lossreg.results.certificate import with_bound
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.curves import ClosedForm, Curve, Iterates, PiecewiseLinear
from lossreg.results.extension import (
    continuation,
    end_for_all_columns,
    hides_columns,
    recent_fall,
)
from lossreg.results.path import Path
from lossreg.results.solution import Solution
from lossreg.solvers.grid import GRID_SIZE, default_grid

FIRST_STRETCH = GRID_SIZE // 2 + 1  # Half of the range of a default grid.
MARGIN = 10.0  # The curve reaches at least this factor below its best lam, if the grid does.
_SHORTEST_STRETCH = 5
# Where more columns than this can be in the model, the cost of a point grows steeply along the
# grid. Stretches are then short, and a narrower margin suffices if the error has risen by so many
# standard errors over it.
_MANY_COLUMNS = 1000
_NARROW_MARGIN = 2.0
_CLEAR_RISE = 3.0
# To reach the last knot, a grid goes no further below its first value, unless the scales differ.
_DEEPEST = 1e-8
_BELOW_KNOTS = 1e-3  # The folds first end at this share of the last knot on all the data.
_HIDDEN_SHARE = 0.1  # Columns on a small scale may be the only ones that matter.
_TAKEOVER_RANGE = 1e-3  # A fixed penalty has taken over this far below where it equals the other.
_TAKEOVER_POINTS = 50
_FLAT = 1e-3  # A relative fall in the error that is not worth a longer grid.


def usual_grid(path: Path) -> Vector:
    """The grid that the path stands for. Its knots, if it has any, may lengthen the default one."""
    lambdas, curve = path.lambdas, path._curve
    if type(curve) is Curve:
        if path._limit:
            return np.array(lambdas)
        rest = default_grid(path._problem, lambdas[0], None)[len(lambdas) :]
        return np.append(lambdas, rest)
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


def next_stretch(result: CrossValidation, usual: Vector) -> Vector:
    """The values of ``lam`` to solve next. There are none once the choice needs no more."""
    grid, problem = result.lambdas, result.path._problem
    rest = usual[len(grid) :]
    best = int(np.argmin(result._changeable))
    is_hidden = hides_columns(problem, usual if len(rest) else grid)
    may_gain = len(rest) or is_hidden
    if may_gain and only_overfits_below(result, _HIDDEN_SHARE if is_hidden else 1.0):
        return np.empty(0)
    if len(rest):
        if _may_have_many_columns(problem):
            return rest[: _count_to_margin(grid, rest, best, _NARROW_MARGIN) or _SHORTEST_STRETCH]
        if best == len(grid) - 1:
            return rest
        to_margin = _count_to_margin(grid, rest, best, MARGIN)
        return rest[: max(to_margin, _SHORTEST_STRETCH)] if to_margin else rest
    if is_hidden or still_falls(result):
        return continuation(problem, grid)
    return np.empty(0)


def through_takeover(result: CrossValidation) -> Vector:
    """The values of ``lam`` down to 0 over which a fixed penalty has yet to take over, if any."""
    path, end = result.path, float(result.lambdas[-1])
    problem, ends = path._problem, result.lambdas[-1:]
    if problem.is_combinatorial or not is_open_ended(path) or not path._curve.covers(ends).all():
        return np.empty(0)
    can_fit_exactly = 2 * problem.size > problem.n  # So many columns can separate two classes.
    if not can_fit_exactly or (problem.varying.involved & ~problem.fixed.involved).any():
        return np.empty(0)
    theta = path._curve.at(ends).theta(0)
    varying = problem.varying_value(theta)
    last = _TAKEOVER_RANGE * problem.fixed.value(theta) / varying if varying > 0 else end
    if not 0 < last < end / MARGIN:
        return np.empty(0)
    return np.append(np.geomspace(end, last, _TAKEOVER_POINTS)[1:], 0.0)


def still_falls(result: CrossValidation, *recent: int) -> bool:
    """Whether the error still falls. On separable classes it falls for ever, but by tiny shares."""
    errors = result._changeable
    has_classes = result.path._problem.data.classes is not None
    floor = abs(errors[0]) * (_FLAT if has_classes else EPS)
    return recent_fall(errors, *recent) > max(_FLAT * abs(errors.min()), floor)


def _count_to_margin(grid: Vector, rest: Vector, best: int, margin: float) -> int:
    """How many of the ``rest`` it takes to get this factor below the best value."""
    goal = grid[best] / margin
    return int(np.count_nonzero(rest > goal)) + 1 if grid[-1] > goal else 0


def only_overfits_below(result: CrossValidation, share: float = 1.0) -> bool:
    """Whether no smaller ``lam`` is likely to beat the best one.

    The error must have risen over a whole margin below it. That alone can mislead: two correlated
    columns may help only through their difference, and so enter very late. So the fit on all the
    data must also have less loss left to shed, down to ``lam = 0``, than this ``share`` of what it
    shed over that margin.
    """
    grid, errors, path = result.lambdas, result._changeable, result.path
    best = int(np.argmin(errors))
    is_clear = errors[-1] > errors[best] + _CLEAR_RISE * result.se[best]
    margin = _NARROW_MARGIN if is_clear and _may_have_many_columns(path._problem) else MARGIN
    if grid[-1] > grid[best] / margin or errors[-1] < errors[best:].max():
        return False
    ends = np.array([grid[best], grid[-1]])
    if not path._curve.covers(ends).all():
        return False
    problem = path._problem.without_lam()
    points = path._curve.at(ends)
    at_best = problem.value(points.theta(0), 0.0)
    last = Solution(problem, 0.0, points.theta(1), "")
    enough = last.value - share * (at_best - last.value)
    if problem.floor >= enough:
        return True
    if problem.size >= problem.n:  # The loss can then fall to its floor.
        return False
    bound = with_bound(last).bound
    return bound is not None and bound >= enough


def _may_have_many_columns(problem: Problem) -> bool:
    return min(problem.n, problem.width) > _MANY_COLUMNS
