"""The folds' errors on a grid, as they grow from one stretch to the next.

Where points are costly, the folds first skip most values of a default grid. They then fill in
those beside ``best`` and ``one_se``, so that each is chosen from among its nearest neighbours.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lossreg.arrays import Indices, Vector
from lossreg.errors import collecting_warnings
from lossreg.results.cross_validation import CrossValidation
from lossreg.results.path import Path
from lossreg.results.vertices import Vertices
from lossreg.validation.folds import Folds
from lossreg.validation.validator import FoldPath, Validator

_WIDEST_STEP = 1.4  # The greatest ratio of two values of lam between which others are skipped.
_HEAVIER = 2.0 ** np.arange(12, 0, -1)  # The multiples of the first lam that may be tried too.
_TIED = 1e-7  # Errors that differ by a smaller share are those of one model.

# From some values of lam and the folds' earlier stretch, to their next.
Run = Callable[[Vector, dict[int, FoldPath] | None], dict[int, FoldPath]]


class FoldCurves:
    """The folds solve every value of the grid."""

    def __init__(self, validator: Validator, folds: Folds) -> None:
        self._validator = validator
        self._folds = folds
        self._constants = validator.score.constants(folds.sample, folds.splits)
        self._grid = np.empty(0)
        self._solved = np.empty(0, np.intp)  # The place in the grid of each of the errors.
        self._errors: dict[int, Vector] = {}
        self._latest: dict[int, FoldPath] | None = None
        self.is_cut_short = False  # Whether a fold has ended before its stretch did.

    def extend(
        self, path: Path, stretch: Vector, beside: Callable[[], None] | None, may_give_up: bool
    ) -> None:
        """Go on down the grid. ``beside`` is further work, which shares the folds' threads."""
        first = len(self._grid)
        self._grid = np.append(self._grid, stretch)
        self._solve(self._run(path, beside, may_give_up), self._places_from(first))

    def outline(self, path: Path) -> CrossValidation:
        """For judging where to end. A value that was skipped repeats the error before it."""
        count = self._solved[-1] + 1
        before = np.searchsorted(self._solved, np.arange(count), "right") - 1
        errors = {k: each[before] for k, each in self._errors.items()}
        return self._validation(path, self._grid[:count], errors)

    def result(self, path: Path) -> CrossValidation:
        """At the values that every fold has solved."""
        return self._validation(path, self._grid[self._solved], self._errors)

    def with_heavier(self, result: CrossValidation) -> CrossValidation:
        """The result, with values above the grid if one of them has less error than its best.

        The grid starts where the fit on all the data is about null. A fold's fit can be far from
        null there, and the first error then overstates that of the simplest model.
        """
        assert self._latest is not None
        heavier = self._grid[0] * _HEAVIER
        anew = {k: fold._replace(points=None) for k, fold in self._latest.items()}
        with collecting_warnings() as messages:
            found = self._validator.stretch(result.path, heavier, self._folds, anew, None)
        if messages or any(len(fold.errors) < len(heavier) for fold in found.values()):
            return result
        means = np.mean([fold.errors for fold in found.values()], axis=0)
        tied = means.min() + _TIED * abs(means.min())
        if not tied < result._changeable.min():
            return result
        first = np.flatnonzero(means <= tied)[-1]
        errors = {k: np.append(found[k].errors[first:], each) for k, each in self._errors.items()}
        return self._validation(result.path, np.append(heavier[first:], result.lambdas), errors)

    def _places_from(self, first: int) -> Indices:
        return np.arange(first, len(self._grid))

    def _run(
        self, path: Path, beside: Callable[[], None] | None = None, may_give_up: bool = False
    ) -> Run:
        validator = replace(self._validator, may_give_up=may_give_up)
        return lambda grid, earlier: validator.stretch(path, grid, self._folds, earlier, beside)

    def _solve(self, run: Run, places: Indices) -> None:
        errors = self._errors_at(run, places)
        count = min(map(len, errors.values()))
        self.is_cut_short = count < len(places)
        at = np.searchsorted(self._solved, places[0])
        self._solved = np.insert(self._solved, at, places[:count])
        self._errors = {
            k: np.insert(self._errors.get(k, np.empty(0)), at, each[:count])
            for k, each in errors.items()
        }

    def _errors_at(self, run: Run, places: Indices) -> dict[int, Vector]:
        self._latest = run(self._grid[places], self._latest)
        return {k: fold.errors for k, fold in self._latest.items()}

    def _validation(
        self, path: Path, lambdas: Vector, errors: dict[int, Vector]
    ) -> CrossValidation:
        name = self._validator.score.name
        return CrossValidation.on_grid(lambdas, errors, path, name, self._constants)


class SkippingFoldCurves(FoldCurves):
    """Each fold keeps its solutions, to go back to the values that it has skipped."""

    def __init__(self, validator: Validator, folds: Folds) -> None:
        super().__init__(replace(validator, keeps_points=True), folds)
        self._starts: dict[tuple[int, int], Vertices] = {}  # By fold and place.

    def result(self, path: Path) -> CrossValidation:
        """The values that could change a choice are solved first."""
        result = super().result(path)
        while not self.is_cut_short and len(more := _skipped_beside_choice(result, self._solved)):
            self._solve(self._run(path), more)
            result = super().result(path)
        return result

    def _places_from(self, first: int) -> Indices:
        """They include both ends of the grid."""
        grid = self._grid
        places = [len(grid) - 1]
        for k in reversed(range(first, len(grid) - 1)):
            if k == 0 or grid[k - 1] > _WIDEST_STEP * grid[places[-1]]:
                places.append(k)
        return np.array(places[::-1])

    def _errors_at(self, run: Run, places: Indices) -> dict[int, Vector]:
        """A fold repeats the solution above, since a single value would not count as a grid."""
        above = self._solved[self._solved < places[0]][-1:]
        if self._latest is not None:
            self._latest = {
                k: fold._replace(points=self._starts[k, above[0]])
                for k, fold in self._latest.items()
            }
        places = np.append(above, places)
        errors = super()._errors_at(run, places)
        assert self._latest is not None
        for k, fold in self._latest.items():
            assert fold.points is not None
            for row, place in enumerate(places[: len(fold.errors)].tolist()):
                self._starts.setdefault((k, place), fold.points.take(slice(row, row + 1)))
        return {k: each[len(above) :] for k, each in errors.items()}


def _skipped_beside_choice(result: CrossValidation, solved: Indices) -> Indices:
    """The run of skipped places that is likeliest to hold a better choice. It may be empty."""
    errors, choices = result._changeable, result._choices
    best = choices["best"]
    neighbours = [k for k in (best - 1, best + 1) if 0 <= k < len(solved)]
    pairs = [sorted([k, best]) for k in sorted(neighbours, key=lambda k: errors[k])]
    if choices.get("one_se"):
        pairs.append([choices["one_se"] - 1, choices["one_se"]])
    runs = (np.arange(solved[above] + 1, solved[below]) for above, below in pairs)
    return next((run for run in runs if len(run)), np.empty(0, np.intp))
