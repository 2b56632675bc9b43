"""Cross-validation of a path. Each fold traces one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lossreg.arrays import read_only
from lossreg.clock import Clock
from lossreg.data.sample import Sample
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.fit import Fit
from lossreg.results.path import Path
from lossreg.results.scores import Score
from lossreg.solvers.settings import Extent
from lossreg.validation.depth import warn_if_still_falling
from lossreg.validation.exact import left_one_out, on_exact_paths
from lossreg.validation.folds import Folds
from lossreg.validation.grids import FullPath, on_grid
from lossreg.validation.relaxed import refits
from lossreg.validation.repetition import Repetition
from lossreg.validation.validator import Recipe, Validator


def trace(recipe: Recipe, problem: Problem, extent: Extent | None = None) -> Path:
    """A path whose own ``cv`` follows the recipe."""
    path = recipe.tracer.path(problem, extent or recipe.extent)
    return replace(path, _validate=partial(_validate_path, recipe))


def validate(validator: Validator, problem: Problem, folds: Folds) -> CrossValidation:
    """The path on all the data sets the range of ``lam``, which the folds follow."""
    recipe = validator.recipe
    if _is_least_squares(problem) and folds.are_cheap_once_condensed():
        validator = replace(validator, stops_early=False)
    exact_paths = 1 + len(folds.splits) if validator.is_continuous else 1
    extent = replace(recipe.extent, exact_paths=exact_paths)
    if validator.stops_early and extent.limit is None:
        extent = replace(extent, grid_points=1)  # A grid goes on in stretches.
    traced: list[FullPath] = []

    def trace_all_rows() -> None:
        clock = Clock(0.0)
        path = trace(recipe, problem, extent)
        traced.append(FullPath(recipe.tracer, path, -clock.left))

    cheaper = _cheaper(validator, problem, folds, beside=trace_all_rows)
    return _validated(validator, traced[0], folds, cheaper)


def _validate_path(
    recipe: Recipe, path: Path, cv: Any, groups: Any, scoring: Any, relaxed: bool, *how: Any
) -> CrossValidation:
    sample = path._problem.data.sample()
    validator = Validator(recipe, Score.read(scoring, path._problem, sample), bool(relaxed))
    folds = Folds.read(sample, cv, groups, *how)
    cheaper = _cheaper(validator, path._problem, folds, beside=lambda: None)
    return _validated(validator, FullPath(recipe.tracer, path, 0.0), folds, cheaper)


def _cheaper(
    validator: Validator, problem: Problem, folds: Folds, beside: Callable[[], None]
) -> Folds:
    """The same folds on fewer rows, if the loss allows that. ``beside`` is run meanwhile."""
    if _is_least_squares(problem):
        return folds.condensed(validator.score.is_squared_error, beside)
    beside()
    return folds


def _is_least_squares(problem: Problem) -> bool:
    return problem.user_loss.is_squared_error and not problem.user_loss.is_derived


def _validated(
    validator: Validator, full: FullPath, folds: Folds, cheaper: Folds
) -> CrossValidation:
    path = full.path
    route = on_exact_paths if path.exact and validator.is_continuous else on_grid
    result = left_one_out(validator, path, folds) or route(validator, full, cheaper)
    if validator.is_relaxed:
        result = _choosing_refits(result)
    if result.path._limit and result.path._curve.end > 0:
        warn_if_still_falling(result, result.path._limit)
    if path._problem.data.tally is not None:
        return result
    method = _PathMethod(
        validator.recipe, validator.fold_extent(path), validator.score.scoring, validator.is_relaxed
    )
    return replace(result, _repeater=Repetition.of(method, folds))


@dataclass(frozen=True, eq=False)
class _PathMethod:
    """What it takes to repeat the cross-validation of a path."""

    recipe: Recipe
    fold_extent: Extent
    scoring: Any
    is_relaxed: bool

    def fit(self, choice: float, train: Sample) -> Fit:
        problem = self.recipe.problem(train)
        extent = replace(self.fold_extent, lambdas=np.array([choice]))
        fit = self.recipe.tracer.path(problem, extent).at(choice)
        return fit.refit() if self.is_relaxed else fit

    def validate(self, folds: Folds) -> CrossValidation:
        recipe = replace(self.recipe, extent=replace(self.recipe.extent, progress=False))
        problem = recipe.problem(folds.sample)
        score = Score.read(self.scoring, problem, folds.sample)
        return validate(Validator(recipe, score, self.is_relaxed), problem, folds)


def _choosing_refits(result: CrossValidation) -> CrossValidation:
    """A model whose refit on all the data has no minimizer cannot be chosen."""
    path, problem = result.path, result.path._problem
    mean, changeable = result.mean, result._changeable
    if problem.is_known and problem.loss.recession is not None:
        held = np.isfinite(mean) & path._curve.covers(result.lambdas)
        exists = np.ones(len(mean), bool)
        exists[held] = refits(problem, path._curve.at(result.lambdas[held]), path._solver)[1]
        mean = read_only(np.where(exists, mean, np.inf))
        changeable = read_only(np.where(exists, changeable, np.inf))
    return replace(result, mean=mean, _changeable=changeable, _is_relaxed=True)
