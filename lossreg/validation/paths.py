"""Cross-validation of a path. Each fold traces one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import EPS, Vector, read_only
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.reduction import condense
from lossreg.data.sample import Sample
from lossreg.errors import warn
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.curves import ClosedForm, Curve, Iterates, PiecewiseLinear
from lossreg.results.extension import continuation, hides_columns, recent_fall
from lossreg.results.path import Path
from lossreg.roots import with_minima
from lossreg.solvers.grid import GRID_SIZE, default_grid
from lossreg.solvers.ridge import is_accurate
from lossreg.solvers.settings import Extent
from lossreg.validation.between import (
    Errors,
    Estimator,
    Parabolas,
    choices,
    over_folds,
    turning_points,
)
from lossreg.validation.folds import EachRow, Folds
from lossreg.validation.relaxed import refits
from lossreg.validation.ridge import FoldErrors, LeaveOneOut
from lossreg.validation.scores import Score

_DEEPEST = 1e-8  # A grid goes no further below its first value to reach the last knot.
_BELOW_KNOTS = 1e-3  # The folds first end at this share of the last knot on all the data.
_MARGIN = 10.0
_FLAT = 1e-3  # A relative fall in the error that is not worth a longer grid.


class Tracer(Protocol):
    @property
    def tol(self) -> float: ...

    def path(self, problem: Problem, extent: Extent) -> Path: ...


@dataclass(frozen=True, eq=False)
class Recipe:
    """What it takes to repeat a path on other rows."""

    bind: Callable[[Dataset], Problem]
    preparation: Preparation
    tracer: Tracer
    extent: Extent

    def path(self, problem: Problem) -> Path:
        return replace(self.tracer.path(problem, self.extent), _validate=self._validate)

    def _validate(
        self, path: Path, cv: Any, groups: Any, scoring: Any, relaxed: bool, *how: Any
    ) -> CrossValidation:
        sample = path._problem.data.sample()
        score, folds = (
            Score.read(scoring, path._problem, sample),
            Folds.read(sample, cv, groups, *how),
        )
        return PathValidation(self, score, bool(relaxed)).along(path, folds)


@dataclass(frozen=True, eq=False)
class PathValidation:
    """Runs the folds. Each is centred and scaled on its own."""

    recipe: Recipe
    score: Score
    is_relaxed: bool = False

    def run(self, problem: Problem, folds: Folds) -> CrossValidation:
        """The path on all the data sets the range of ``lam``, which the folds follow."""
        paths = 1 + len(folds.splits) * self._is_continuous
        extent = replace(self.recipe.extent, exact_paths=paths)
        return self.along(replace(self.recipe, extent=extent).path(problem), folds)

    def along(self, path: Path, folds: Folds) -> CrossValidation:
        problem = path._problem
        result = self._left_one_out(path, folds) or self._by_folds(path, folds)
        result = _choosing_refits(result) if self.is_relaxed else result
        end = result.lambdas[-1]
        is_range = len(result.lambdas) > 2 and end > 0 and path._curve.end > 0
        if path._limit and is_range and _still_falls(problem, result, 1):
            warn(
                f"The {self.score.name} still falls where {path._limit} ends the path of "
                f"{problem.label}, so a better model may lie below lam = {end:g}."
            )
        return result

    @property
    def _is_continuous(self) -> bool:
        """Whether exact paths give the error between their knots too."""
        return self.score.is_squared_error and not self.is_relaxed

    def _left_one_out(self, path: Path, folds: Folds) -> CrossValidation | None:
        """Ridge needs no further fits, unless each fold standardizes and so has its own penalty."""
        problem, spectrum = path._problem, path._curve.spectrum
        if not (isinstance(folds.splits, EachRow) and self._is_continuous):
            return None
        if spectrum is None or self.recipe.preparation.standardize:
            return None
        estimate, scan = LeaveOneOut(problem, spectrum), _scan(path)
        if not (
            estimate.is_defined and is_accurate(problem, spectrum, self.recipe.tracer.tol, scan)
        ):
            return None
        lambdas = _around_choices(path, estimate, scan) if path.exact else scan
        return CrossValidation.of(lambdas, estimate(lambdas), path, self.score.name)

    def _by_folds(self, path: Path, folds: Folds) -> CrossValidation:
        problem = path._problem
        if problem.user_loss.is_squared_error:
            folds = folds.condensed(also_held_out=self.score.is_squared_error)
        result = None
        if path.exact and self._is_continuous:
            end = _short_of_zero(path)
            result = self._continuous(path, folds, end)
            if result and result.lambdas[np.argmin(result.mean)] == end > path._curve.end:
                result = self._continuous(path, folds, path._curve.end)
        return result or self._discrete(path, folds)

    def _continuous(self, path: Path, folds: Folds, end: float) -> CrossValidation | None:
        """Cross-validate at every ``lam`` down to ``end``. None if a fold's path is not exact."""
        assess = partial(self._in_folds(path)._everywhere, end, scan := _scan(path))
        every = folds.map(assess, self.recipe.extent.progress)
        if len(found := [each for each in every if each]) < len(every):
            return None
        estimate = partial(over_folds, found)
        if isinstance(path._curve, ClosedForm):
            lambdas = _around_choices(path, estimate, scan)
        else:
            lambdas = _with_choices(path, found)
        return CrossValidation.of(lambdas, estimate(lambdas), path, self.score.name)

    def _discrete(self, path: Path, folds: Folds) -> CrossValidation:
        """Cross-validate on a grid. A default grid goes on until the minimum is passed or flat."""
        more, grid, tables = _grid(path), np.empty(0), []
        constant = self.score.constant(folds)
        while True:
            tables.append(self._fold_errors(path, more, folds))
            grid, errors = np.append(grid, more), map(np.concatenate, zip(*tables, strict=True))
            result = CrossValidation.on_grid(grid, errors, path, self.score.name, constant)
            problem, more = path._problem, continuation(path._problem, grid)
            if path._limit or len(result.lambdas) < len(grid) or not len(more):
                return result
            is_hidden = hides_columns(problem, grid) and not _is_passed(result)
            if not (is_hidden or _still_falls(problem, result)):
                return result
            path = path._extended(more)

    def _fold_errors(self, path: Path, grid: Vector, folds: Folds) -> list[Vector]:
        return folds.map(partial(self._in_folds(path)._on_grid, grid), self.recipe.extent.progress)

    def _in_folds(self, path: Path) -> "PathValidation":
        """Without its limit on the size, a search among subsets may be hopeless."""
        max_size = self.recipe.extent.max_size if path._problem.is_combinatorial else np.inf
        return replace(self, recipe=replace(self.recipe, extent=Extent(max_size=max_size)))

    def _path(self, train: Sample, extent: Extent) -> Path:
        recipe = self.recipe
        return recipe.tracer.path(recipe.bind(recipe.preparation(train)), extent)

    def _on_grid(self, grid: Vector, train: Sample, test: Sample) -> Vector:
        """The errors at as many of the first values as the fold's path reached."""
        if self.is_relaxed and self.score.loss.is_squared_error and not sp.issparse(train.matrix):
            train = condense(train, [np.flatnonzero(train.weight)])[0]  # For the many refits.
        path = self._path(train, replace(self.recipe.extent, lambdas=grid))
        points = path._curve.points
        is_on_grid = points.lambdas == grid[: len(points.lambdas)]
        reached = points if is_on_grid.all() else points.take(np.flatnonzero(is_on_grid))
        if not (self.is_relaxed and len(reached.lambdas)):
            return self.score(path._problem, reached, test)
        points, exists = refits(path._problem, reached, path._solver)
        return np.where(exists, self.score(path._problem, points, test), np.inf)

    def _everywhere(self, end: float, scan: Vector, train: Sample, test: Sample) -> Errors | None:
        """A fold's error for every ``lam``, or None if its path is not exact after all."""
        path = self._path(train, replace(self.recipe.extent, lam_min=end))
        if isinstance(path._curve, PiecewiseLinear):
            return Parabolas.of(path._problem, path._curve, test)
        problem, spectrum = path._problem, path._curve.spectrum
        if path.exact and spectrum and is_accurate(problem, spectrum, self.recipe.tracer.tol, scan):
            return FoldErrors.of(problem, spectrum, test)
        return partial(self._along_formula, path, test) if path.exact else None

    def _along_formula(self, path: Path, test: Sample, lambdas: Vector) -> Vector:
        return self.score(path._problem, path._curve.at(lambdas), test)


def _choosing_refits(result: CrossValidation) -> CrossValidation:
    """A model whose refit on all the data has no minimizer cannot be chosen."""
    path, problem = result.path, result.path._problem
    mean, changeable = result.mean, result._changeable
    if problem.is_known and problem.loss.recession is not None:
        held = np.isfinite(mean) & path._curve.covers(result.lambdas)
        exists = np.ones(len(mean), bool)
        exists[held] = refits(problem, path._curve.at(result.lambdas[held]), path._solver)[1]
        mean, changeable = (
            read_only(np.where(exists, each, np.inf)) for each in (mean, changeable)
        )
    return replace(result, mean=mean, _changeable=changeable, _is_relaxed=True)


def _short_of_zero(path: Path) -> float:
    """Where the folds end at first. The proof at 0 can cost as much as all the knots before it."""
    curve, knots = path._curve, path.lambdas[path.lambdas > 0]
    if curve.end > 0 or type(curve) is not PiecewiseLinear or curve.reciprocal or not len(knots):
        return curve.end
    return min(_BELOW_KNOTS * float(knots[-1]), float(_grid(path)[-1]))


def _scan(path: Path) -> Vector:
    """The values of ``lam`` among which the least error is first sought."""
    curve = path._curve
    return curve.scan(path._problem.fitted) if isinstance(curve, ClosedForm) else path.lambdas


def _around_choices(path: Path, estimate: Estimator, scan: Vector) -> Vector:
    """For a closed form: both choices, and a grid that reaches past them."""
    chosen, grid = choices(estimate, with_minima(lambda at: estimate(at).mean, scan)), _grid(path)
    low = max(min(grid[grid > 0][-1], min(chosen) / _MARGIN), scan[scan > 0][-1])
    grid = np.geomspace(max(grid[0], max(chosen)), low, GRID_SIZE)
    return np.unique([*grid, *chosen])[::-1]


def _with_choices(path: Path, folds: list[Errors]) -> Vector:
    """For a path with knots: its grid as far as all folds reach, and both choices."""
    pieces, grid = [fold for fold in folds if isinstance(fold, Parabolas)], _grid(path)
    end = max(path._curve.end, *(fold.edges.end for fold in pieces))
    chosen = choices(partial(over_folds, folds), turning_points(pieces, end))
    return np.unique([*grid[grid >= end], *chosen])[::-1]


def _grid(path: Path) -> Vector:
    """The grid for a path with knots: the default one, or a longer one if the knots go further."""
    lambdas, end = path.lambdas, path._curve.end
    if not isinstance(path._curve, PiecewiseLinear | Iterates) or lambdas[0] == end:
        return np.array(lambdas if type(path._curve) is Curve or lambdas[0] > end else lambdas[:1])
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
