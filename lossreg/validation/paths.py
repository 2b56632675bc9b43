"""Cross-validation of a path. Each fold traces one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Vector
from lossreg.data.reduction import condense
from lossreg.data.sample import Sample
from lossreg.errors import warn
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.curves import ClosedForm, PiecewiseLinear
from lossreg.results.extension import continuation, hides_columns, recent_fall
from lossreg.results.path import Path
from lossreg.roots import with_minima
from lossreg.solvers.choice import Chooser
from lossreg.solvers.grid import GRID_SIZE, default_grid
from lossreg.solvers.settings import Extent
from lossreg.validation.between import Errors, Parabolas, choices, table_of, turning_points
from lossreg.validation.folds import Folds
from lossreg.validation.scores import Score

_DEEPEST = 1e-8  # A grid goes no further below its first value to reach the last knot.
_MARGIN = 10.0
_FLAT = 1e-3  # A relative fall in the error that is not worth a longer grid.


@dataclass(frozen=True, eq=False)
class PathValidation:
    """Runs the folds. ``bind`` makes each fold's problem, centred and scaled on its own."""

    bind: Callable[[Sample], Problem]
    chooser: Chooser
    extent: Extent
    score: Score

    def run(self, problem: Problem, folds: Folds) -> CrossValidation:
        """The path on all the data sets the range of ``lam``, which the folds follow."""
        path = self.chooser.path(problem, self.extent)
        # Without its limit on the size, a search among subsets may be hopeless.
        max_size = self.extent.max_size if problem.is_combinatorial else np.inf
        in_folds = replace(self, extent=Extent(max_size=max_size))
        result = None
        if path.exact and self.score.is_squared_error:
            found = folds.map(partial(in_folds._everywhere, path._curve.end), self.extent.progress)
            if all(found):
                result = self._continuous(path, [fold for fold in found if fold])
        result = result or self._discrete(in_folds, path, folds)
        end = result.lambdas[-1]
        is_range = len(result.lambdas) > 2 and end > 0 and path._curve.end > 0
        if path._limit and is_range and _still_falls(problem, result, 1):
            warn(
                f"The {self.score.name} still falls where {path._limit} ends the path of "
                f"{problem.label}, so a better model may lie below lam = {end:g}."
            )
        return result

    def _discrete(self, in_folds: "PathValidation", path: Path, folds: Folds) -> CrossValidation:
        """Cross-validate on a grid. A default grid goes on until the minimum is passed or flat."""
        more, grid, tables = _grid(path), np.empty(0), []
        constant = self.score.constant(folds)
        while True:
            tables.append(folds.map(partial(in_folds._on_grid, more), self.extent.progress))
            grid, errors = np.append(grid, more), map(np.concatenate, zip(*tables, strict=True))
            result = CrossValidation.on_grid(grid, errors, path, self.score.name, constant)
            problem, more = path._problem, continuation(path._problem, grid)
            if path._limit or len(result.lambdas) < len(grid) or not len(more):
                return result
            is_hidden = hides_columns(problem, grid) and not _is_passed(result)
            if not (is_hidden or _still_falls(problem, result)):
                return result
            path = path._extended(more)

    def _on_grid(self, grid: Vector, train: Sample, test: Sample) -> Vector:
        """The errors at as many of the first values as the fold's path reached."""
        path = self.chooser.path(self.bind(train), replace(self.extent, lambdas=grid))
        points = path._curve.points
        reached = points.take(np.flatnonzero(points.lambdas == grid[: len(points.lambdas)]))
        return self.score(path._problem, reached, test)

    def _everywhere(self, end: float, train: Sample, test: Sample) -> Errors | None:
        """A fold's error for every ``lam``, or None if its path is not exact after all."""
        problem, (n, p) = self.bind(train), train.matrix.shape
        is_ridge = problem.loss.least_squares and problem.varying.separable.l2.any()
        if is_ridge and n > 2 * p and not sp.issparse(train.matrix):
            problem = self.bind(condense(train))  # The result holds it, so it should be small.
        path = self.chooser.path(problem, replace(self.extent, lam_min=end))
        if isinstance(path._curve, PiecewiseLinear):
            return Parabolas.of(path._problem, path._curve, test)
        return partial(self._along_formula, path, test) if path.exact else None

    def _along_formula(self, path: Path, test: Sample, lambdas: Vector) -> Vector:
        return self.score(path._problem, path._curve.at(lambdas), test)

    def _continuous(self, path: Path, folds: list[Errors]) -> CrossValidation:
        curve, grid = path._curve, _grid(path)
        if isinstance(curve, ClosedForm):
            scan = curve.scan(path._problem.fitted)
            chosen = choices(folds, with_minima(lambda at: table_of(folds, at).mean(axis=0), scan))
            low = max(min(grid[grid > 0][-1], min(chosen) / _MARGIN), scan[scan > 0][-1])
            grid = np.geomspace(max(grid[0], max(chosen)), low, GRID_SIZE)
        else:
            pieces = [fold for fold in folds if isinstance(fold, Parabolas)]
            end = max(curve.end, *(fold.edges.end for fold in pieces))
            chosen, grid = choices(folds, turning_points(pieces, end)), grid[grid >= end]
        lambdas = np.unique([*grid, *chosen])[::-1]
        return CrossValidation.on_grid(lambdas, table_of(folds, lambdas), path, self.score.name)


def _grid(path: Path) -> Vector:
    """The grid for a path with knots: the default one, or a longer one if the knots go further."""
    lambdas, end = path.lambdas, path._curve.end
    if not isinstance(path._curve, PiecewiseLinear) or lambdas[0] == end:
        return np.array(lambdas if not path.exact or lambdas[0] > end else lambdas[:1])
    first, last_knot = lambdas[0], lambdas[lambdas > 0][-1]
    usual = default_grid(path._problem, first, None)[-1]
    return default_grid(path._problem, first, end or max(min(usual, last_knot), _DEEPEST * first))


def _still_falls(problem: Problem, result: CrossValidation, *recent: int) -> bool:
    """Whether the error still falls. On separable classes it falls for ever, but by tiny shares."""
    errors = result._changeable
    floor = abs(errors[0]) * (_FLAT if problem.data.classes is not None else EPS)
    return recent_fall(errors, *recent) > max(_FLAT * abs(errors.min()), floor)


def _is_passed(result: CrossValidation) -> bool:
    """Whether the error is clearly higher at both ends of the grid than at its minimum."""
    errors = result._changeable
    best = int(np.argmin(errors))
    return bool(min(errors[0], errors[-1]) > errors[best] + np.nan_to_num(result.se[best]))
