"""Cross-validation on a Dask input. The folds are those of the same rows in memory."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lossreg.arrays import Indices, Matrix, Vector
from lossreg.clock import Clock
from lossreg.data.blocks import compute, count_rows
from lossreg.data.columns import Columns
from lossreg.data.lazy import LazyDesign, LazySample
from lossreg.data.reduction import summarize_parts
from lossreg.data.sample import Sample, read_weight
from lossreg.model.problem import Problem
from lossreg.results.path import Path
from lossreg.results.vertices import Vertices
from lossreg.solvers.choice import Chooser
from lossreg.solvers.grid import warn_of_shortfalls
from lossreg.solvers.passes import solve_together
from lossreg.validation.folds import Fold, Folds
from lossreg.validation.paths import PathValidation
from lossreg.validation.scores import Score

_MOST_PARTS = 1000
_OF_CLASSES = None, "misclassification", "accuracy", "neg_log_loss", "neg_brier_score"


def require_mean_score(scoring: Any, is_classifier: bool, is_squared: bool) -> None:
    known = _OF_CLASSES if is_classifier else (None, "neg_mean_squared_error")[: 1 + is_squared]
    if scoring not in known:
        raise ValueError(
            f"On a Dask input, scoring must be a mean over rows that each block can add to: one of "
            f"{', '.join(map(repr, known))}, not {scoring!r}."
        )


def deal(
    rows: Sample, cv: Any, groups: Any, n_jobs: int | None, random_state: Any
) -> tuple[Folds, Indices]:
    """The folds, and a label that is shared by the rows that every fold treats alike."""
    cv, groups = (compute(each)[0] if hasattr(each, "dask") else each for each in (cv, groups))
    folds = Folds.read(rows, cv, groups, n_jobs, random_state)
    if (parts := folds.parts(_MOST_PARTS)) is None:
        raise ValueError(
            f"On a Dask input, cv can divide the rows into at most {_MOST_PARTS:,} parts."
        )
    labels = np.zeros(len(rows.y), np.intp)
    for k, part in enumerate(parts):
        labels[part] = k
    return folds, labels


def squared_folds(
    X: Any, y: Any, sample_weight: Any, offset: Any, *how: Any
) -> tuple[Sample, Folds]:
    """In one pass: equivalent rows for all the data, and folds on equivalent rows for each part."""
    n, (sample_weight,) = count_rows(X), compute(sample_weight)
    weight = read_weight(sample_weight, n)
    folds, labels = deal(Sample(np.empty((n, 0)), Columns(()), np.zeros(n), weight), *how)
    parts = summarize_parts(X, y, sample_weight, offset, labels)
    stacked, like = parts.stacked()
    splits = [Fold(split.train[like], split.test[like]) for split in folds.splits]
    return parts.merged(), Folds(stacked, splits, folds.n_jobs)


@dataclass(frozen=True, eq=False)
class LazyValidation(PathValidation):
    """All folds take their Newton steps in the same passes, and one more pass scores them."""

    sample: LazySample | None = None

    def _fold_errors(self, path: Path, grid: Vector, folds: Folds) -> list[Vector]:
        recipe, chooser, whole = self.recipe, self.recipe.tracer, path._problem
        assert self.sample is not None and isinstance(chooser, Chooser)
        assert isinstance(whole.design, LazyDesign)
        problems = [
            recipe.bind(self.sample.dataset(recipe.preparation, k.train)) for k in folds.splits
        ]
        points = path._curve.at(np.maximum(grid, path.lambdas[-1]))
        starts = list(zip(*whole.to_user(points.values, points.support), strict=True))
        wanted = [
            (x, lam, x.from_user(*start))
            for x in problems
            for lam, start in zip(grid.tolist(), starts, strict=True)
        ]
        found = solve_together(wanted, chooser.context(Clock(chooser.settings.time_limit)))
        warn_of_shortfalls([each for each in found if not each.is_within(chooser.tol)], len(found))
        fitted = [
            (
                _without_rows(x),
                Vertices.of_points([(k.lam, k.theta) for k in found if k.problem is x]),
            )
            for x in problems
        ]
        rows = self.sample.rows

        def arguments(block: slice) -> Any:
            return (
                self.score,
                fitted,
                rows.take(np.arange(block.start, block.stop)),
                [k.test[block] for k in folds.splits],
            )

        totals = np.sum(compute(*whole.design.map_blocks(_summed_errors, arguments)), axis=0)
        return [
            total / (rows.weight @ k.test) for total, k in zip(totals, folds.splits, strict=True)
        ]


def _without_rows(problem: Problem) -> Problem:
    """What it takes to turn ``theta`` into predictions."""
    assert isinstance(problem.design, LazyDesign)
    none: Any = np.zeros(0)
    data = replace(
        problem.data,
        design=replace(problem.design, X=None),
        y=none,
        weight=none,
        rows=none,
        offset=None,
    )
    return replace(problem, data=data, loss=None)  # type: ignore[arg-type]


def _summed_errors(block: Matrix, arguments: tuple[Score, Any, Sample, list[Indices]]) -> Any:
    score, fitted, rows, held_out = arguments
    totals = np.zeros((len(fitted), len(fitted[0][1].lambdas)))
    for k, ((problem, points), counts) in enumerate(zip(fitted, held_out, strict=True)):
        if len((test := replace(rows, matrix=block).weighted(rows.weight * counts)).y):
            totals[k] = test.weight.sum() * score(problem, points, test)
    return totals
