"""Cross-validation of a path. Each fold traces one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from lossreg.arrays import Vector, read_only
from lossreg.clock import Clock
from lossreg.data.dataset import Dataset, Preparation
from lossreg.data.reduction import condense
from lossreg.data.sample import Sample
from lossreg.errors import NoMinimizerError, UndefinedScoreError, collecting_warnings, warn
from lossreg.model.problem import Problem
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.curves import ClosedForm, PiecewiseLinear
from lossreg.results.fit import Fit
from lossreg.results.path import Path
from lossreg.results.scores import Score
from lossreg.solvers.descent.solver import Descent
from lossreg.solvers.ridge import proven_end
from lossreg.solvers.row_space import is_wide_ridge
from lossreg.solvers.settings import Extent
from lossreg.validation.between import (
    Errors,
    Parabolas,
    around_choices,
    over_folds,
    with_choices,
)
from lossreg.validation.depth import (
    MARGIN,
    deepest_end,
    halfway,
    is_open_ended,
    only_overfits_below,
    scan_of,
    short_of_zero,
    still_falls,
    usual_grid,
)
from lossreg.validation.folds import EachRow, Folds
from lossreg.validation.forecast import can_forecast
from lossreg.validation.relaxed import refits
from lossreg.validation.repetition import Repetition
from lossreg.validation.ridge import FoldErrors, LeaveOneOut
from lossreg.validation.stretches import (
    first_stretch,
    foreseen_stretch,
    next_stretch,
    through_takeover,
)

_KEPT_ENTRIES = 2**17  # Between stretches, all folds together keep designs of at most this size.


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

    def along(
        self, problem: Problem, lambdas: Vector, start: Vector | None = None, spent: float = 0.0
    ) -> Path:
        return self.tracer.path(problem, Extent(lambdas, start=start, spent=spent))

    def _validate(
        self, path: Path, cv: Any, groups: Any, scoring: Any, relaxed: bool, *how: Any
    ) -> CrossValidation:
        sample = path._problem.data.sample()
        score = Score.read(scoring, path._problem, sample)
        folds = Folds.read(sample, cv, groups, *how)
        return PathValidation(self, score, bool(relaxed)).along(path, folds)


class FoldPath(NamedTuple):
    """What is kept of one fold's stretch of a grid."""

    errors: Vector  # At as many of the stretch's first values as the fold reached.
    last: Vector | None = None  # The solution from which the next stretch starts.
    seconds: float = 0.0  # Of the time limit, in this stretch and those before it.
    problem: Problem | None = None  # If it is small enough to keep for the next stretch.


@dataclass(frozen=True, eq=False)
class PathValidation:
    """Runs the folds. Each is centred and scaled on its own."""

    recipe: Recipe
    score: Score
    is_relaxed: bool = False

    stops_early: ClassVar[bool] = True  # False where all points cost no more than a few.

    def run(self, problem: Problem, folds: Folds) -> CrossValidation:
        """The path on all the data sets the range of ``lam``, which the folds follow."""
        exact_paths = 1 + len(folds.splits) if self._is_continuous else 1
        extent = replace(self.recipe.extent, exact_paths=exact_paths)
        if self.stops_early and extent.limit is None:
            extent = replace(extent, grid_points=1)  # The rest is solved beside the folds.
        traced: list[tuple[Path, float]] = []

        def trace() -> None:
            clock = Clock(0.0)
            path = self.recipe.tracer.path(problem, extent)
            traced.append((replace(path, _validate=self.recipe._validate), -clock.left))

        cheaper = self._cheaper(problem, folds, beside=trace)
        ((path, seconds),) = traced
        return self._validated(path, folds, cheaper, seconds)

    def along(self, path: Path, folds: Folds) -> CrossValidation:
        cheaper = self._cheaper(path._problem, folds, beside=lambda: None)
        return self._validated(path, folds, cheaper, 0.0)

    def _cheaper(self, problem: Problem, folds: Folds, beside: Callable[[], None]) -> Folds:
        """The same folds on fewer rows, if the loss allows that. ``beside`` is run meanwhile."""
        loss = problem.user_loss
        if loss.is_squared_error and not loss.is_derived:
            return folds.condensed(self.score.is_squared_error, beside)
        beside()
        return folds

    def _validated(
        self, path: Path, folds: Folds, cheaper: Folds, seconds: float
    ) -> CrossValidation:
        """``seconds`` is how much of its time limit the path has taken."""
        result = self._left_one_out(path, folds) or self._by_folds(path, cheaper, seconds)
        if self.is_relaxed:
            result = _choosing_refits(result)
        _warn_if_cut_off(result)
        if path._problem.data.tally is not None:
            return result
        method = _PathMethod(
            self.recipe, self._in_folds(path).recipe.extent, self.score.scoring, self.is_relaxed
        )
        return replace(result, _repeater=Repetition.of(method, folds))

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
        estimate = LeaveOneOut(problem, spectrum)
        if not estimate.is_defined:
            return None
        scan = scan_of(path)
        end = proven_end(problem, spectrum, self.recipe.tracer.tol, scan)
        if end is None:
            return None
        proven = scan[(scan >= end) & estimate.is_accurate(scan)]
        is_cut = len(proven) < len(scan)
        if is_cut and not (path.exact and np.any(proven < path.lambdas[-1])):
            return None
        lambdas = around_choices(path, estimate, proven) if path.exact else scan
        result = CrossValidation.of(lambdas, estimate(lambdas), path, self.score.name)
        return None if is_cut and _least_at(result) < MARGIN * proven[-1] else result

    def _by_folds(self, path: Path, folds: Folds, seconds: float) -> CrossValidation:
        if not (path.exact and self._is_continuous):
            return self._discrete(path, folds, seconds)
        scan = scan_of(path)
        if (end := halfway(path)) is not None:
            result, cut = self._continuous(path, folds, scan, end)
            is_enough = result and cut < end and only_overfits_below(result)
            if result and is_enough and not self._gains_at_zero(result, folds):
                return result
        end = short_of_zero(path, scan)
        result, cut = self._continuous(path, folds, scan, end)
        if result and _least_at(result) == end > max(cut, deepest_end(path)):
            result, cut = self._continuous(path, folds, scan, deepest_end(path))
        if result and not cut and self._gains_at_zero(result, folds):
            result, cut = self._continuous(path, folds, scan, 0.0)
        if result and _least_at(result) >= MARGIN * cut:
            return result
        # A grid goes on where rounding has ended an exact path, but it may stop at a lesser dip.
        on_grid = self._discrete(path, folds, seconds)
        return result if result and result.mean.min() < on_grid.mean.min() else on_grid

    def _continuous(
        self, path: Path, folds: Folds, scan: Vector, end: float
    ) -> tuple[CrossValidation | None, float]:
        """Cross-validate at every ``lam`` down to ``end``. None if a fold's path is not exact.

        The greatest ``lam`` at which rounding has ended a path follows, or else 0.
        """
        scan = scan[scan >= end]
        assess = partial(self._in_folds(path)._everywhere, end, scan)
        every = folds.map(assess, self.recipe.extent.progress)
        found = [each for each in every if each]
        if len(found) < len(every):
            return None, 0.0
        estimate = partial(over_folds, found)
        cuts = [x.edges.end for x in found if isinstance(x, Parabolas) and x.is_cut_by_rounding]
        cuts += [x.end for x in found if isinstance(x, FoldErrors) and x.end > scan[-1]]
        if path._limit == "rounding":
            cuts.append(path._curve.end)
        cut = max(cuts, default=0.0)
        if isinstance(path._curve, ClosedForm):
            lambdas = around_choices(path, estimate, scan[scan >= cut])
        else:
            lambdas = with_choices(path, found)
        return CrossValidation.of(lambdas, estimate(lambdas), path, self.score.name), cut

    def _discrete(self, path: Path, folds: Folds, seconds: float) -> CrossValidation:
        """Cross-validate on a grid, one stretch after another."""
        is_substituted = path._problem.varying.composites or is_wide_ridge(path._problem)
        if path._source == Descent.name and not is_substituted:
            folds = folds.sparse()
        usual = usual_grid(path)
        is_open = is_open_ended(path)
        stretch = first_stretch(path._problem, usual) if is_open and self.stops_early else usual
        constant = self.score.constant(folds.sample, folds.splits)
        grid = np.empty(0)
        errors: dict[int, Vector] = {}
        found = None

        def extend() -> None:
            nonlocal path, seconds
            clock = Clock(0.0)
            path = path._extended(stretch[stretch < path._curve.end], seconds, self.recipe.along)
            seconds -= clock.left

        # The path on all the data goes first, to show how long the folds' first stretch should be.
        while len(stretch) < len(usual) and can_forecast(path):
            extend()
            if not len(more := foreseen_stretch(path, stretch, usual, len(folds.splits))):
                break
            stretch = np.append(stretch, more)
        while True:
            is_short = not path.exact and stretch[-1] < path._curve.end
            found = self._stretch(path, stretch, folds, found, extend if is_short else None)
            grid = np.append(grid, stretch)
            errors = {k: np.append(errors.get(k, []), fold.errors) for k, fold in found.items()}
            result = CrossValidation.on_grid(grid, errors.values(), path, self.score.name, constant)
            if not is_open or len(result.lambdas) < len(grid) or grid[-1] == 0:
                return result
            stretch = next_stretch(result, usual)
            if not len(stretch):
                if not self._gains_at_zero(result, folds):
                    return result
                stretch = through_takeover(result)

    def _gains_at_zero(self, result: CrossValidation, folds: Folds) -> bool:
        """Whether a fixed penalty that has yet to take over does better alone, at ``lam = 0``."""
        if not len(through_takeover(result)):
            return False
        try:
            with collecting_warnings():  # These fits are not part of the result.
                found = self._stretch(result.path, np.zeros(1), folds, None, None)
        except (NoMinimizerError, UndefinedScoreError):
            return False
        errors = np.concatenate([fold.errors for fold in found.values()])
        return len(errors) >= result._folds and errors.mean() < result._changeable.min()

    def _stretch(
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
        on_grid = self._in_folds(path)._on_grid
        most_kept = _KEPT_ENTRIES // len(earlier)
        assessors = {k: partial(on_grid, grid, fold, most_kept) for k, fold in earlier.items()}
        return folds.map_each(assessors, self.recipe.extent.progress, beside)

    def _in_folds(self, path: Path) -> "PathValidation":
        """Without its limit on the size, a search among subsets may be hopeless."""
        max_size = self.recipe.extent.max_size if path._problem.is_combinatorial else np.inf
        return replace(self, recipe=replace(self.recipe, extent=Extent(max_size=max_size)))

    def _problem(self, train: Sample) -> Problem:
        if self.is_relaxed and self.score.loss.is_squared_error and not sp.issparse(train.matrix):
            train = condense(train)  # For the many refits.
        return self.recipe.bind(self.recipe.preparation(train))

    def _on_grid(
        self, grid: Vector, earlier: FoldPath, most_kept: int, train: Sample, test: Sample
    ) -> FoldPath:
        clock = Clock(0.0)
        problem = earlier.problem or self._problem(train)
        extent = replace(
            self.recipe.extent, lambdas=grid, start=earlier.last, spent=earlier.seconds
        )
        path = self.recipe.tracer.path(problem, extent)
        seconds = earlier.seconds - clock.left
        kept = problem if problem.design.stored <= most_kept else None
        reached = path._curve.points
        last = reached.theta(-1)
        is_on_grid = reached.lambdas == grid[: len(reached.lambdas)]
        if not is_on_grid.all():
            reached = reached.take(np.flatnonzero(is_on_grid))
        if not (self.is_relaxed and len(reached.lambdas)):
            return FoldPath(self.score(path._problem, reached, test), last, seconds, kept)
        points, exists = refits(path._problem, reached, path._solver)
        errors = np.where(exists, self.score(path._problem, points, test), np.inf)
        return FoldPath(errors, last, seconds, kept)

    def _everywhere(self, end: float, scan: Vector, train: Sample, test: Sample) -> Errors | None:
        """A fold's error for every ``lam``, or None if its path is not exact after all."""
        extent = replace(self.recipe.extent, lam_min=end, exact_paths=0)
        path = self.recipe.tracer.path(self._problem(train), extent)
        if isinstance(path._curve, PiecewiseLinear):
            errors = Parabolas.of(path._problem, path._curve, test)
            return replace(errors, is_cut_by_rounding=path._limit == "rounding")
        if not path.exact:
            return None
        problem, spectrum = path._problem, path._curve.spectrum
        if spectrum is not None:
            proven = proven_end(problem, spectrum, self.recipe.tracer.tol, scan)
            if proven is not None:
                return FoldErrors.of(problem, spectrum, test, proven)
        return partial(self._along_formula, path, test)

    def _along_formula(self, path: Path, test: Sample, lambdas: Vector) -> Vector:
        return self.score(path._problem, path._curve.at(lambdas), test)


@dataclass(frozen=True, eq=False)
class _PathMethod:
    """What it takes to repeat the cross-validation of a path."""

    recipe: Recipe
    fold_extent: Extent
    scoring: Any
    is_relaxed: bool

    def fit(self, choice: float, train: Sample) -> Fit:
        problem = self.recipe.bind(self.recipe.preparation(train))
        extent = replace(self.fold_extent, lambdas=np.array([choice]))
        fit = self.recipe.tracer.path(problem, extent).at(choice)
        return fit.refit() if self.is_relaxed else fit

    def validate(self, folds: Folds) -> CrossValidation:
        recipe = replace(self.recipe, extent=replace(self.recipe.extent, progress=False))
        problem = recipe.bind(recipe.preparation(folds.sample))
        score = Score.read(self.scoring, problem, folds.sample)
        return PathValidation(recipe, score, self.is_relaxed).run(problem, folds)


def _warn_if_cut_off(result: CrossValidation) -> None:
    """An early end matters only where the error still falls."""
    path = result.path
    end = result.lambdas[-1]
    is_range = len(result.lambdas) > 2 and end > 0 and path._curve.end > 0
    if path._limit and is_range and still_falls(result, 1):
        warn(
            f"The {result._score} still falls where {path._limit} ends the path of "
            f"{path._problem.label}, so a better model may lie below lam = {end:g}."
        )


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


def _least_at(result: CrossValidation) -> float:
    return float(result.lambdas[np.argmin(result.mean)])
