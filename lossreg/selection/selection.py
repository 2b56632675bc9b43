"""The searches that choose among a problem's columns, run to a ``Subsets``."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from lossreg.arrays import Mask
from lossreg.clock import Clock, OutOfTimeError
from lossreg.errors import NoMinimizerError, warn
from lossreg.model.cardinality import CardinalityProblem
from lossreg.model.restriction import restrict
from lossreg.results.criteria import Criteria
from lossreg.results.fit import Fit
from lossreg.selection.subsets import Found, Subsets
from lossreg.solvers.choice import Chooser
from lossreg.solvers.existence import require_minimizer
from lossreg.solvers.settings import Extent, Settings
from lossreg.solvers.subsets import steps
from lossreg.solvers.subsets.candidates import Candidates, Incumbents
from lossreg.solvers.subsets.fits import SubsetFit, smallest_fit
from lossreg.solvers.subsets.refit import Refitter
from lossreg.solvers.subsets.scope import NAME
from lossreg.solvers.subsets.search import Searcher

_TOL = Settings().tol
_MOST_TO_REDUCE = 200  # With more features, reducing X costs more than a short walk saves.


class SeparatingError(Exception):
    """These columns, which make one feature, leave the loss without a minimizer by themselves."""

    def __init__(self, columns: Mask) -> None:
        self.columns = columns


@dataclass(frozen=True, eq=False)
class Selection:
    """A search on a ``problem`` whose one cap counts the features beyond the ``kept`` ones."""

    problem: CardinalityProblem
    kept: int
    clock: Clock

    @classmethod
    def read(
        cls,
        problem: CardinalityProblem,
        keep: Iterable[Hashable],
        max_size: int | None,
        time_limit: float | None,
    ) -> "Selection":
        cap_weight = np.ones(len(problem.fixed_cost))
        for name in keep:
            cap_weight[problem.feature[problem.data.columns.positions(name, "keep")]] = 0.0
        kept = int(np.sum(cap_weight == 0))
        most = Extent.read(None, None, max_size, None).max_size
        if most < kept:
            raise ValueError(f"max_size is {max_size}, but keep names {kept} columns.")
        if max_size is None and problem.loss.least_squares:  # Then the fit is exact.
            most = max(problem.n - problem.layout.has_intercept, kept)
        clock = Clock(Settings.read("auto", _TOL, time_limit, None).time_limit)
        return cls(problem.with_cap(cap_weight, min(most - kept, cap_weight.sum())), kept, clock)

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates.of(self.problem, 0.0)

    @cached_property
    def criteria(self) -> Criteria:
        return Criteria(self.problem)

    def best(self) -> Subsets:
        searcher = Searcher(Incumbents(self.candidates, True, _TOL), Chooser(), self.clock)
        searcher.run()

        def models() -> Iterator[Found]:
            for size, bound in enumerate(searcher.incumbents.bounds().tolist()):
                theta = searcher.theta(size)
                incumbent = searcher.incumbents.best[size]
                freedom = searcher.freedom(size)
                yield Found.of(self.kept + size, theta, incumbent.value, freedom, bound)

        found = self._while_defined(models(), "best_subset")
        if searcher.timed_out:
            warn(
                f"The time limit ended best_subset for {self.problem.label}. Each size has the "
                "best model found, and at(size).gap says how far from the best that may be."
            )
        return Subsets(
            self.problem, self._padded(found), self.criteria, NAME, True, searcher.timed_out
        )

    def forward(self) -> Subsets:
        most = self.candidates.most
        walk = steps.forward(self._smallest(tall=4 * most > len(self.candidates)), most)
        found = self._while_defined(
            self._watched(walk, most, "forward_stepwise"), "forward_stepwise"
        )
        return Subsets(self.problem, self._padded(found), self.criteria, "forward_stepwise")

    def backward(self) -> Subsets:
        problem, n = self.problem, self.problem.n
        if problem.size > n:
            raise ValueError(
                f"backward_stepwise starts from a fit with all {problem.width} columns, which "
                f"{n} rows cannot determine. With more columns than rows, use forward_stepwise."
            )
        # No feature is a candidate if max_size allows none.
        whole = replace(self, problem=replace(problem, caps=problem.cap_weights.sum(axis=1)))
        walk = steps.backward(whole._smallest(tall=True))
        models = whole._watched(walk, len(whole.candidates), "backward_stepwise")
        found = whole._while_defined(models, "backward_stepwise")[::-1]
        wanted = [each for each in found if each.size <= self.kept + problem.caps[0]] or found[:1]
        return Subsets(problem, self._padded(wanted), self.criteria, "backward_stepwise")

    def both_ways(self, criterion: str) -> Fit:
        smallest = self._smallest(tall=len(self.candidates) <= _MOST_TO_REDUCE)
        # This raises if the criterion cannot score the problem.
        self.criteria.best(criterion, np.array([smallest.value]), np.array([smallest.rank]))
        walk = steps.both_ways(smallest, partial(self.criteria.scores, criterion))
        last = self._while_defined(self._watched(walk, None, "stepwise"), "stepwise")[-1]
        other = self.criteria.other_reading
        if other is not None and other.objection(criterion) is None:
            *_, rival = steps.both_ways(smallest, partial(other.scores, criterion))
            if not np.array_equal(np.flatnonzero(rival.theta), last.support):
                self.criteria.warn_of_weights(criterion)
        return Subsets(self.problem, [last], self.criteria, "stepwise").at(last.size)

    def _smallest(self, tall: bool) -> SubsetFit:
        refitter = Refitter(self.candidates.problem, 0.0, _TOL, Chooser())
        return smallest_fit(self.candidates, refitter, tall, self.clock)

    def _watched(self, walk: Iterator[SubsetFit], total: int | None, name: str) -> Iterator[Found]:
        with Extent(progress=None).bar(total=total, desc=name, unit=" steps") as bar:
            try:
                for model in walk:
                    model.require_minimizer()
                    size = self.kept + len(model.features)
                    yield Found.of(size, model.theta, model.value, model.rank)
                    bar.update()
                    self.clock.require_time()
            except OutOfTimeError:
                warn(f"The time limit ended {name} for {self.problem.label} at size {size}.")

    def _while_defined(self, models: Iterator[Found], name: str) -> list[Found]:
        """Columns that separate the classes together end the search. What came before is kept."""
        found: list[Found] = []
        try:
            found.extend(models)
        except NoMinimizerError as error:
            self._blame_one_feature(error)
            if not found:
                raise
            warn(f"{name} ends at size {found[-1].size}. With one more column, {error}")
        return found

    def _blame_one_feature(self, error: NoMinimizerError) -> None:
        """Raise ``SeparatingError`` if one candidate, with just the kept columns, is the cause."""
        candidates, columns = self.candidates, self.problem.data.columns

        def has_minimizer(used: Mask) -> bool:
            try:
                require_minimizer(restrict(candidates.problem, used).problem, 0.0, None, self.clock)
            except NoMinimizerError:
                return False
            return True

        places = [columns.positions(name, "X")[0] for name in error.columns]
        suspects = set(candidates.feature[places].tolist()) - {-1}
        if not has_minimizer(candidates.always):
            return
        for feature in sorted(suspects):
            own = candidates.feature == feature
            if not has_minimizer(candidates.always | own):
                raise SeparatingError(own)

    def _padded(self, found: list[Found]) -> list[Found]:
        """Add constant columns to reach the size. They do not change the fit."""
        last = found[-1]
        if last.size != self.kept + len(self.candidates):
            return found
        most = self.kept + int(self.problem.caps[0])
        return found + [last._replace(size=size) for size in range(last.size + 1, most + 1)]


def read_keep(keep: Any) -> tuple[Hashable, ...]:
    names: Any = [keep] if isinstance(keep, str | Integral) else keep
    if not isinstance(names, Iterable):
        raise TypeError(f"keep must be a list of column names, not {keep!r}.")
    names = tuple(names)
    if any(isinstance(name, bool | np.bool_) for name in names):
        raise TypeError("keep takes the names or positions of columns, not a mask.")
    return names
