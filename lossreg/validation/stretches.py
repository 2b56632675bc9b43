"""The stretches in which cross-validation solves a default grid.

It ends early once the minimum of the error is clearly passed, and goes on past its usual end while
the error still falls.

On wide data the fit soon becomes exact, and then stands still while the penalty of ``lam`` picks
among the exact fits. A light fixed penalty takes over far below that, and may pick a better one.
"""

import numpy as np

from lossreg.arrays import Vector
from lossreg.model.mapped import is_smooth
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.extension import continuation, hides_columns
from lossreg.results.path import Path
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.grid import GRID_SIZE
from lossreg.solvers.row_space import is_wide_ridge
from lossreg.solvers.simplex.solver import Simplex
from lossreg.solvers.substitution import substitution
from lossreg.validation.depth import (
    MARGIN,
    NARROW_MARGIN,
    can_saturate,
    has_clear_rise,
    has_vanished,
    has_yet_to_overfit,
    is_mostly_shrinkage,
    is_open_ended,
    is_wide,
    may_have_many_columns,
    only_overfits_below,
    still_falls,
)

_FIRST_STRETCH = GRID_SIZE // 2 + 1  # Half of the range of a default grid.
_SHORTEST_STRETCH = 5
_FIRST_RANGE = 30.0  # The most by which lam falls in the first stretch, near an exact fit.
_DENSE_RANGE = 3.0  # That of each later one, if it must build a dense design and Hessian anew.
HIDDEN_SHARE = 0.1  # Columns on a small scale may be the only ones that matter.
_TAKEOVER_RANGE = 1e-3  # A fixed penalty has taken over this far below where it equals the other.
_TAKEOVER_RATIO = 3.0  # Between the values of lam there, where a model may use every column.
FEW_COLUMNS = 100  # With no more, a point costs less than starting a further stretch.
_STEPS_PER_MARGIN = 3  # Where the least error is still far below.


def first_stretch(path: Path, usual: Vector) -> Vector:
    """Near an exact fit with many columns, half of a tall table's range can be far too much.

    Ridge on wide data mostly needs more than its usual range, and decomposes X for each stretch.
    A fold's exact path starts from the top for each, so one is enough if few knots are left.
    """
    problem = path._problem
    if not path.exact and _is_decomposed(problem):
        return np.append(usual, usual[1:] * usual[-1] / usual[0])
    stretch = usual[:_FIRST_STRETCH]
    if path.exact and is_wide(problem) and stretch[-1] <= np.median(path.lambdas):
        return usual
    if can_saturate(problem) and _grows_dearer(problem):
        return stretch[: 1 + np.count_nonzero(stretch > stretch[0] / _FIRST_RANGE)]
    return stretch


def has_costly_points(path: Path) -> bool:
    """Whether the folds gain by skipping values of the grid, though they must go back for some.

    Descent predicts the lasso's next point well, and the simplex method visits every knot anyway.
    """
    problem = path._problem
    if path.exact or problem.is_combinatorial or problem.loss.is_lazy:
        return False
    if problem.user_loss.is_estimated:  # Each point takes several fits.
        return True
    if problem.width <= FEW_COLUMNS or path._source == Simplex.name or _is_decomposed(problem):
        return False
    if path._source == Descent.name and _is_fusion(problem):  # It is the lasso of the differences.
        return False
    is_plain = problem.all_penalties.is_separable and problem.region.is_box
    is_bounded_ridge = not (problem.selectable().any() or problem.region.is_everywhere)
    return is_bounded_ridge or not (is_plain and problem.loss.is_differentiable)


def shortest_stretch(problem: Problem) -> int:
    """A forecast may make the first stretch less than half of the grid only if points grow dear."""
    return _SHORTEST_STRETCH if may_have_many_columns(problem) else _FIRST_STRETCH


def next_stretch(result: CrossValidation, usual: Vector) -> Vector:
    """The values of ``lam`` to solve next. There are none once the choice needs no more."""
    grid, problem = result.lambdas, result.path._problem
    rest = usual[len(grid) :]
    best = int(np.argmin(result._changeable))
    is_hidden = hides_columns(problem, usual if len(rest) else grid)
    may_gain = len(rest) or is_hidden
    if may_gain and only_overfits_below(result, HIDDEN_SHARE if is_hidden else 1.0):
        return np.empty(0)
    if len(rest):
        if _grows_dearer(problem):
            if problem.design.is_sparse or has_clear_rise(result):
                return rest[: _short_count(problem, grid, rest, best)]
            return rest[: _count_below(grid, rest, grid[-1] / _DENSE_RANGE)]
        if best == len(grid) - 1:
            return rest
        to_margin = _count_below(grid, rest, grid[best] / MARGIN)
        return rest[: max(to_margin, _SHORTEST_STRETCH)] if to_margin else rest
    if has_vanished(result):
        return np.empty(0)
    if not (is_hidden or still_falls(result)):
        return _long_steps(result) if has_yet_to_overfit(result) else np.empty(0)
    return _long_steps(result) if is_mostly_shrinkage(result) else continuation(problem, grid)


def toward_close_fit(result: CrossValidation, usual: Vector) -> Vector:
    """The next stretch on the way to ``lam = 0``, where the curve itself calls for none."""
    if len(rest := usual[len(result.lambdas) :]):
        return rest
    steps = _long_steps(result)
    has_minimizer_at_zero = result.path._problem.loss.recession is None
    return np.zeros(1) if has_minimizer_at_zero and not len(steps) else steps


def _long_steps(result: CrossValidation) -> Vector:
    """A further margin below the usual grid, unless the curve has gone deep enough."""
    grid = result.lambdas
    if not len(continuation(result.path._problem, grid)):
        return np.empty(0)
    return np.geomspace(grid[-1], grid[-1] / MARGIN, _STEPS_PER_MARGIN + 1)[1:]


def through_takeover(result: CrossValidation) -> Vector:
    """The values of ``lam`` down to 0 over which a fixed penalty has yet to take over, if any."""
    path, end = result.path, float(result.lambdas[-1])
    problem, ends = path._problem, result.lambdas[-1:]
    if problem.is_combinatorial or not is_open_ended(path) or not path._curve.covers(ends).all():
        return np.empty(0)
    if not can_saturate(problem) or (problem.varying.involved & ~problem.fixed.involved).any():
        return np.empty(0)
    theta = path._curve.at(ends).theta(0)
    varying = problem.varying_value(theta)
    last = _TAKEOVER_RANGE * problem.fixed.value(theta) / varying if varying > 0 else end
    if not 0 < last < end / MARGIN:
        return np.empty(0)
    count = np.ceil(np.log(end / last) / np.log(_TAKEOVER_RATIO))
    return np.append(end / _TAKEOVER_RATIO ** np.arange(1, count + 1), 0.0)


def _is_fusion(problem: Problem) -> bool:
    terms = problem.varying.composites
    is_kinked = all(x.function.pieces is not None and not is_smooth(x.function) for x in terms)
    are_of_pairs = all(x.matrix.count_nonzero(axis=1).max() <= 2 for x in terms)
    return bool(terms) and is_kinked and are_of_pairs


def _is_decomposed(problem: Problem) -> bool:
    """Whether it is ridge on wide data, perhaps after a substitution."""
    if problem.width <= problem.n:
        return False
    plain = substitution(problem)
    return is_wide_ridge(plain.problem if plain else problem)


def _short_count(problem: Problem, grid: Vector, rest: Vector, best: int) -> int:
    """Up to the narrow margin, and then in steps. Away from an exact fit, those can lengthen."""
    if count := _count_below(grid, rest, grid[best] / NARROW_MARGIN):
        return count
    if not can_saturate(problem):
        return max(_SHORTEST_STRETCH, (len(grid) - best) // 2)
    further = _count_below(grid, rest, grid[best] / NARROW_MARGIN**2)
    return min(further or _SHORTEST_STRETCH, _SHORTEST_STRETCH)


def _grows_dearer(problem: Problem) -> bool:
    """A penalty that never selects has all its many columns in the model from the start."""
    is_smooth = not (problem.selectable().any() or problem.varying.is_mapped)
    return may_have_many_columns(problem) and not is_smooth


def _count_below(grid: Vector, rest: Vector, goal: float) -> int:
    """How many of the ``rest`` it takes to get below the goal."""
    return int(np.count_nonzero(rest > goal)) + 1 if grid[-1] > goal else 0
