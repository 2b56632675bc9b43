"""What each fold of a cross-validation does: it repeats a path on its own rows, and scores that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Vector
from lossreg.clock import Clock
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.reduction import condense
from lossreg.data.sample import Sample
from lossreg.model.problem import Problem
from lossreg.results.path import Path
from lossreg.results.scores import Score
from lossreg.results.vertices import Vertices
from lossreg.solvers.settings import Extent
from lossreg.validation.folds import Folds
from lossreg.validation.relaxed import refits

_KEPT_ENTRIES = 300_000  # Between stretches, all folds together keep problems of at most this size.
_VECTORS = 10  # Beside its design, a problem holds about so many for its rows and for its columns.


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

    def problem(self, sample: Sample) -> Problem:
        return self.bind(self.preparation(sample))


class FoldPath(NamedTuple):
    """What is kept of one fold's stretch of a grid."""

    errors: Vector  # At as many of the stretch's first values as the fold reached.
    points: Vertices | None = None  # Solutions from which later stretches can start.
    seconds: float = 0.0  # Of the time limit, in this stretch and those before it.
    problem: Problem | None = None  # If it is small enough to keep for the next stretch.


@dataclass(frozen=True, eq=False)
class Validator:
    """Runs the folds. Each is centred and scaled on its own."""

    recipe: Recipe
    score: Score
    is_relaxed: bool = False
    stops_early: bool = True  # False where all points cost no more than a few.
    keeps_points: bool = False  # Whether a fold returns all its solutions, or only the last.
    may_give_up: bool = False  # As in an ``Extent``.

    @property
    def is_continuous(self) -> bool:
        """Whether exact paths give the error between their knots too."""
        return self.score.is_squared_error and not self.is_relaxed

    @property
    def may_jump(self) -> bool:
        """Whether the error can jump from one ``lam`` to the next, as a count of errors does."""
        return self.is_relaxed or not (self.score.scoring is None or self.score.is_squared_error)

    def stretch(
        self,
        path: Path,
        grid: Vector,
        folds: Folds,
        earlier: dict[int, FoldPath] | None,
        beside: Callable[[], None] | None,
    ) -> dict[int, FoldPath]:
        """Each fold goes on from its ``earlier`` stretch. One that was left out stays out."""
        if earlier is None:
            earlier = dict.fromkeys(range(len(folds.splits)), FoldPath(np.empty(0)))
        extent = replace(self.fold_extent(path), lambdas=grid, may_give_up=self.may_give_up)
        assess = partial(self._assess, extent, _KEPT_ENTRIES // len(earlier))
        assessors = {k: partial(assess, fold) for k, fold in earlier.items()}
        return folds.map_each(assessors, self.recipe.extent.progress, beside)

    def fold_extent(self, path: Path) -> Extent:
        """Without its limit on the size, a search among subsets may be hopeless."""
        max_size = self.recipe.extent.max_size if path._problem.is_combinatorial else np.inf
        return Extent(max_size=max_size)

    def fold_problem(self, train: Sample) -> Problem:
        if self.is_relaxed and self.score.loss.is_squared_error and not sp.issparse(train.matrix):
            train = condense(train)  # For the many refits.
        return self.recipe.problem(train)

    def _assess(
        self, extent: Extent, most_kept: int, earlier: FoldPath, train: Sample, test: Sample
    ) -> FoldPath:
        assert extent.lambdas is not None
        clock = Clock(0.0)
        problem = earlier.problem or self.fold_problem(train)
        start = None if earlier.points is None else earlier.points.theta(-1)
        onward = replace(extent, start=start, spent=earlier.seconds)
        path = self.recipe.tracer.path(problem, onward)
        seconds = earlier.seconds - clock.left
        entries = problem.design.stored + _VECTORS * (problem.n + problem.size)
        kept = problem if entries <= most_kept else None
        reached = path._curve.points
        starts = reached if self.keeps_points else reached.take(np.array([-1]))
        is_on_grid = reached.lambdas == extent.lambdas[: len(reached.lambdas)]
        if not is_on_grid.all():
            reached = reached.take(np.flatnonzero(is_on_grid))
        if not (self.is_relaxed and len(reached.lambdas)):
            return FoldPath(self.score(path._problem, reached, test), starts, seconds, kept)
        points, exists = refits(path._problem, reached, path._solver)
        errors = np.where(exists, self.score(path._problem, points, test), np.inf)
        return FoldPath(errors, starts, seconds, kept)
