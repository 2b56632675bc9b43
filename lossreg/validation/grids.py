"""Cross-validation on a grid, one stretch after another."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.errors import NoMinimizerError, UndefinedScoreError, UnprovenError, collecting_warnings
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.extension import hides_columns
from lossreg.results.path import Path
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.row_space import is_wide_ridge
from lossreg.solvers.settings import Extent
from lossreg.solvers.substitution import substitution
from lossreg.validation.depth import (
    MARGIN,
    is_nearly_exact,
    is_open_ended,
    misses_close_fit,
    usual_grid,
    warn_if_still_falling,
)
from lossreg.validation.fold_curves import FoldCurves, SkippingFoldCurves
from lossreg.validation.folds import Folds
from lossreg.validation.forecast import Forecast, can_forecast
from lossreg.validation.stretches import (
    HIDDEN_SHARE,
    first_stretch,
    has_costly_points,
    next_stretch,
    shortest_stretch,
    through_takeover,
    toward_close_fit,
)
from lossreg.validation.validator import FoldPath, Tracer, Validator


@dataclass
class FullPath:
    """The path on all the data, which grows with those of the folds."""

    tracer: Tracer
    path: Path
    seconds: float  # How much of its time limit it has taken.
    is_out_of_time: bool = False

    def extend(
        self, grid: Vector, forecast: Forecast | None = None, may_give_up: bool = False
    ) -> None:
        """Solve the rest of this grid, or as much of it as the forecast needs."""
        count_needed = None if forecast is None else forecast.count_needed

        def along(problem: Problem, lambdas: Vector, start: Vector | None = None) -> Path:
            extent = Extent(lambdas, count_needed=count_needed, start=start, spent=self.seconds)
            more = self.tracer.path(problem, replace(extent, may_give_up=may_give_up))
            self.is_out_of_time = more._limit == "time_limit"
            return more

        if self.is_out_of_time:
            return
        clock = Clock(0.0)
        self.path = self.path._extended(grid[grid < self.path._curve.end], along)
        self.seconds -= clock.left


def on_grid(validator: Validator, full: FullPath, folds: Folds) -> CrossValidation:
    path = full.path
    if _suits_sparse_columns(path):
        folds = folds.sparse()
    usual = usual_grid(path)
    is_open = is_open_ended(path)
    has_forecast = is_open and validator.stops_early and can_forecast(path._problem)
    stretch = usual
    if has_forecast:
        stretch = _needed_part(full, np.empty(0), usual, len(folds.splits))
    elif is_open and validator.stops_early:
        stretch = first_stretch(path, usual)
    may_skip = is_open and not validator.may_jump and has_costly_points(path)
    curves = SkippingFoldCurves(validator, folds) if may_skip else FoldCurves(validator, folds)
    may_give_up = False
    while len(stretch):
        before = full.path
        is_short = not path.exact and stretch[-1] < before._curve.end
        beside = partial(full.extend, stretch, may_give_up=may_give_up) if is_short else None
        try:
            curves.extend(before, stretch, beside, may_give_up)
        except UnprovenError:
            full.path = before
            warn_if_still_falling(curves.outline(before), "rounding")
            break
        if not is_open or curves.is_cut_short or stretch[-1] == 0:
            break
        outline = curves.outline(full.path)
        is_past_usual = stretch[-1] <= usual[-1]
        is_hidden = is_past_usual and hides_columns(path._problem, outline.lambdas)
        seeks_columns = is_hidden and not is_nearly_exact(outline)
        may_give_up = is_past_usual and not seeks_columns
        stretch = next_stretch(outline, usual)
        if len(stretch) and seeks_columns and has_forecast and not path.exact:
            stretch = _needed_part(full, outline.lambdas, stretch, len(folds.splits))
        elif not len(stretch) and gains_by_close_fit(validator, outline, folds):
            stretch = toward_close_fit(outline, usual)
        elif not len(stretch) and gains_by_takeover(validator, outline, folds):
            stretch = through_takeover(outline)
    result = curves.result(full.path)
    return curves.with_heavier(result) if is_open and _may_gain_above(result) else result


def _may_gain_above(result: CrossValidation) -> bool:
    """Whether the first model is within a standard error of the best. Passes cost too much."""
    is_chosen = min(result._choices.values()) == 0
    return is_chosen and 0 < result.lambdas[0] < np.inf and not result.path._problem.loss.is_lazy


def _suits_sparse_columns(path: Path) -> bool:
    """Whether the folds spend their time on a loss's gradient and Hessian, in the given columns."""
    problem = path._problem
    is_smooth = problem.loss.is_differentiable and problem.loss.pieces is None
    is_tall = problem.n > problem.size and not problem.is_combinatorial
    if path._source != Descent.name and not (is_smooth and is_tall):
        return False
    return not is_wide_ridge(problem) and substitution(problem) is None


def gains_by_close_fit(validator: Validator, result: CrossValidation, folds: Folds) -> bool:
    """Whether the curve should go on to a closer fit.

    With rows of high leverage, the loss alone can be closer and yet predict worse. So the folds
    must confirm it, unless that loss may have no minimizer.
    """
    if not misses_close_fit(result):
        return False
    if result.path._problem.loss.recession is not None:
        return True
    # Given a start, a fold goes straight to its fit, and does not trace the knots above it.
    start = FoldPath(np.empty(0), result.path._curve.vertices.take(slice(1)))
    starts = dict.fromkeys(range(len(folds.splits)), start)
    return _is_better_at_zero(validator, result, folds, starts)


def gains_by_takeover(validator: Validator, result: CrossValidation, folds: Folds) -> bool:
    """Whether a fixed penalty that has yet to take over does better alone, at ``lam = 0``."""
    return len(through_takeover(result)) > 0 and _is_better_at_zero(validator, result, folds)


def _is_better_at_zero(
    validator: Validator,
    result: CrossValidation,
    folds: Folds,
    starts: dict[int, FoldPath] | None = None,
) -> bool:
    try:
        with collecting_warnings():  # These fits are not part of the result.
            found = validator.stretch(result.path, np.zeros(1), folds, starts, None)
    except (NoMinimizerError, UndefinedScoreError):
        return False
    errors = np.concatenate([fold.errors for fold in found.values()])
    return len(errors) >= result._folds and errors.mean() < result._changeable.min()


def _needed_part(full: FullPath, done: Vector, stretch: Vector, folds: int) -> Vector:
    """The path on all the data goes first, to forecast how much of a stretch the folds need.

    That is the usual grid, or else the way on to the columns that the values ``done`` still hide.
    """
    problem, curve = full.path._problem, full.path._curve
    grid = np.append(done, stretch)
    if len(done):
        shortest = int(np.count_nonzero(grid > done[-1] / MARGIN))
        forecast = Forecast(grid, shortest, folds, HIDDEN_SHARE)
    else:
        forecast = Forecast(grid, shortest_stretch(problem), folds)
    forecast.count_needed(problem, curve.at(grid[curve.covers(grid)]).stretch)
    if forecast.end is None:
        full.extend(grid, forecast)
    return stretch if forecast.end is None else stretch[stretch >= forecast.end]
