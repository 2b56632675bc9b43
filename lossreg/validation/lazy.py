"""Cross-validation on a Dask input. The folds are those of the same rows in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.clock import Clock
from lossreg.data.blocks import is_dask
from lossreg.data.dask_sample import DaskSample, Demands, HeldRows
from lossreg.data.lazy import LazyDesign, LazySample
from lossreg.data.sample import Sample
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.path import Path
from lossreg.results.scores import Score
from lossreg.results.vertices import Vertices
from lossreg.solvers.choice import Chooser
from lossreg.solvers.grid import warn_of_shortfalls
from lossreg.solvers.passes import solve_together
from lossreg.validation.folds import Folds
from lossreg.validation.paths import validate
from lossreg.validation.splits import Splitting, are_labels, is_splitter, reads_data
from lossreg.validation.validator import FoldPath, Recipe, Validator

_MOST_PARTS = 1000
_CLASS_SCORES = None, "misclassification", "accuracy", "neg_log_loss", "neg_brier_score"
_SQUARED_SCORES = None, "neg_mean_squared_error"


def validate_on_blocks(
    recipe: Recipe, sample: DaskSample, splitting: Splitting, scoring: Any, relaxed: bool
) -> CrossValidation:
    """Least squares reads X once, for the cross products of each set of rows that share folds."""
    is_least_squares = sample.demands.is_least_squares
    _require_mean_score(scoring, sample.demands)
    if relaxed:
        sample.require_in_memory("relaxed=True")
    has_labels = is_dask(splitting.cv) or are_labels(splitting.cv)
    sample = sample.with_columns(groups=splitting.groups, cv=splitting.cv if has_labels else None)
    if sample.blocks.is_shuffled and not has_labels:
        _require_no_positions(splitting.cv)
    held = sample.hold_rows(needs_y=not is_least_squares or is_splitter(splitting.cv))
    folds, parts = _deal(held, splitting)
    if is_least_squares:
        reduced = sample.reduced(held, parts)
        whole = reduced.merged()
        problem = recipe.bind(recipe.preparation(whole))
        validator = Validator(recipe, Score.read(scoring, problem, whole), relaxed)
        return validate(validator, problem, folds.on_equivalent_rows(parts, *reduced.stacked()))
    lazy = sample.lazily(held, parts)
    problem = recipe.bind(lazy.dataset(recipe.preparation))
    score = Score.read(scoring, problem, held.sample)
    return validate(LazyValidator(recipe, score, sample=lazy), problem, folds)


def _require_no_positions(cv: Any) -> None:
    from sklearn.model_selection import PredefinedSplit

    if isinstance(cv, list | tuple | Iterator | PredefinedSplit) or reads_data(cv):
        raise ValueError(
            "cv names rows by their positions, but X comes from a Dask shuffle, which does not fix "
            "the order of its rows. Pass a column of the same frame as cv, with each row's fold, "
            "or as groups. Or call persist() on the frame first."
        )


def _require_mean_score(scoring: Any, demands: Demands) -> None:
    known: tuple[str | None, ...] = (None,)
    if demands.is_classifier:
        known = _CLASS_SCORES
    elif demands.is_least_squares:
        known = _SQUARED_SCORES
    if scoring not in known:
        raise ValueError(
            "On a Dask input, scoring must be a mean over rows that each block can add to: one of "
            f"{', '.join(map(repr, known))}, not {scoring!r}."
        )


def _deal(held: HeldRows, splitting: Splitting) -> tuple[Folds, list[Indices]]:
    """The folds, and the sets of rows that every fold treats alike."""
    cv = held.columns.get("cv", splitting.cv)
    folds = Folds.of(held.sample, splitting._replace(cv=cv, groups=held.columns.get("groups")))
    parts = folds.parts(_MOST_PARTS)
    if parts is None:
        raise ValueError(
            f"On a Dask input, cv can divide the rows into at most {_MOST_PARTS:,} parts."
        )
    return folds, parts


@dataclass(frozen=True, eq=False)
class LazyValidator(Validator):
    """All folds take their Newton steps in the same passes, and one more pass scores them."""

    stops_early: bool = False
    sample: LazySample | None = None

    def stretch(
        self,
        path: Path,
        grid: Vector,
        folds: Folds,
        earlier: dict[int, FoldPath] | None,
        beside: Callable[[], None] | None,
    ) -> dict[int, FoldPath]:
        assert self.sample is not None
        if beside is not None:
            beside()
        rows = self.sample.rows
        fitted = self._fit_folds(path, grid, folds)

        def arguments(block: slice) -> Any:
            own = rows.take(np.arange(block.start, block.stop))
            return self.score, fitted, own, [fold.test[block] for fold in folds.splits]

        totals = self.sample.blocks.reduce(_summed_errors, arguments, partial(np.sum, axis=0))
        weights = [rows.weight @ fold.test for fold in folds.splits]
        return {k: FoldPath(totals[k] / weight) for k, weight in enumerate(weights)}

    def _fit_folds(self, path: Path, grid: Vector, folds: Folds) -> list[tuple[Problem, Vertices]]:
        """Each point starts from the solution on all the rows."""
        recipe = self.recipe
        chooser = recipe.tracer
        assert self.sample is not None and isinstance(chooser, Chooser)
        problems = [
            recipe.bind(self.sample.dataset(recipe.preparation, fold.train))
            for fold in folds.splits
        ]
        points = path._curve.at(np.maximum(grid, path.lambdas[-1]))
        starts = list(zip(*path._problem.to_user(points.values, points.support), strict=True))
        wanted = [
            (problem, lam, problem.from_user(*start))
            for problem in problems
            for lam, start in zip(grid.tolist(), starts, strict=True)
        ]
        found = solve_together(wanted, chooser.context(Clock(chooser.settings.time_limit)))
        warn_of_shortfalls([each for each in found if not each.is_within(chooser.tol)], len(found))
        fitted = []
        for problem in problems:
            own = [(each.lam, each.theta) for each in found if each.problem is problem]
            fitted.append((_without_rows(problem), Vertices.of_points(own)))
        return fitted


def _without_rows(problem: Problem) -> Problem:
    """What it takes to turn ``theta`` into predictions."""
    assert isinstance(problem.design, LazyDesign)
    none: Any = np.zeros(0)
    design = problem.design.without_blocks()
    data = replace(problem.data, design=design, y=none, weight=none, rows=none, offset=None)
    return replace(problem, data=data, loss=None)  # type: ignore[arg-type]


def _summed_errors(block: Matrix, arguments: tuple[Score, Any, Sample, list[Indices]]) -> Any:
    score, fitted, rows, held_out = arguments
    totals = np.zeros((len(fitted), len(fitted[0][1].lambdas)))
    for k, ((problem, points), counts) in enumerate(zip(fitted, held_out, strict=True)):
        test = replace(rows, matrix=block).weighted(rows.weight * counts)
        if len(test.y):
            totals[k] = test.weight.sum() * score(problem, points, test)
    return totals
