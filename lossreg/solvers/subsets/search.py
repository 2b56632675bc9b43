"""Branch and bound as a solver."""

import time
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from lossreg.arrays import Vector
from lossreg.clock import Clock, paused
from lossreg.errors import BackendError, InfeasibleError
from lossreg.model.cardinality import CardinalityProblem
from lossreg.results.solution import Solution
from lossreg.solvers.interface import Auto
from lossreg.solvers.settings import Extent
from lossreg.solvers.subsets.candidates import Candidates, Incumbent, Incumbents
from lossreg.solvers.subsets.factor import Squares
from lossreg.solvers.subsets.fits import rank_of
from lossreg.solvers.subsets.general import GeneralSearch, try_subset
from lossreg.solvers.subsets.refit import Refitter
from lossreg.solvers.subsets.scope import NAME, has_bounds, is_compiled, require_hope

_REFITS = 400  # Beyond this many, the constraints matter too much to be left out of the bounds.
_SECONDS_PER_REPORT = 0.1
_GRACE_SECONDS = 0.5  # To finish the fit that is under way when the time is up.


class Search(Protocol):
    @property
    def nodes(self) -> int: ...

    @property
    def effort(self) -> float:
        """The work so far, in units of roughly a second."""

    @property
    def has_start(self) -> bool:
        """Whether its heuristic is over, and a feasible subset is known."""

    def step(self) -> bool:
        """Search for a moment. Returns whether any of the tree is left."""

    def abandon(self) -> None:
        """Record a lower bound on the subsets that were not seen."""


@dataclass(eq=False)
class Searcher:
    """Runs the search that suits a problem, and keeps its incumbents."""

    incumbents: Incumbents
    auto: Auto
    clock: Clock
    progress: bool | None = None
    timed_out: bool = False
    squares: Squares | None = None  # The least squares problem, if that is the whole convex part.

    def __post_init__(self) -> None:
        self.candidates, self.refits = self.incumbents.candidates, 0
        clock = self.clock.extended(_GRACE_SECONDS)
        self.refitter = Refitter(
            self.candidates.problem, self.candidates.lam, self.incumbents.tol, self.auto, clock
        )

    def run(self, first_only: bool = False) -> None:
        """With ``first_only``, stop soon after the first feasible subset, and prove no bounds."""
        candidates, incumbents = self.candidates, self.incumbents
        if not first_only and (
            incumbents.by_size or not (candidates.costs.any() or has_bounds(candidates))
        ):
            self._require_hope(
                candidates.most
                if has_bounds(candidates)
                else min(candidates.most, candidates.problem.n)
            )
        with Extent(progress=self.progress).bar(desc="search", unit=" nodes") as bar:
            if is_compiled(candidates) and self._follow(self._triangular(), bar, first_only):
                return
            self._follow(GeneralSearch(incumbents, self.refitter), bar, first_only)

    def theta(self, size: int, exists: bool = False) -> Vector:
        """The best model under a size. ``exists`` skips the check that it is a minimizer."""
        incumbent, label = self.incumbents.best[size], self.candidates.problem.label
        used = self.candidates.columns(incumbent.features)
        if incumbent.value == np.inf:
            if self.incumbents.bounds()[-1] == np.inf:
                raise InfeasibleError.of(label)
            raise BackendError(f"The search for {label} ended before it found a feasible model.")
        if incumbent.theta is None:
            assert self.squares is not None
            return self.squares.solve(used)
        if not exists:
            self.refitter.require_minimizer(used, incumbent.theta)
        return incumbent.theta

    def freedom(self, size: int) -> int:
        used = self.candidates.columns(self.incumbents.best[size].features)
        if self.squares is None:
            return rank_of(self.candidates.problem, used)
        if self.candidates.always.any() or np.any(self.candidates.widths > 1):
            return self.squares.rank(used)
        # No selected feature is redundant.
        return int(used.sum()) + self.candidates.problem.layout.has_intercept

    def first_model(self, problem: CardinalityProblem) -> Solution:
        """A feasible model, by a heuristic if that finds one."""
        self.run(first_only=True)
        return Solution(problem, self.candidates.lam, self.theta(-1, exists=True), NAME)

    def solution(self, problem: CardinalityProblem, size: int, name: str) -> Solution:
        """The best subset under a size. Its objective is computed afresh from the data."""
        incumbent, lam = self.incumbents.best[size], self.candidates.lam
        theta, bound = self.theta(size), float(self.incumbents.bounds()[size])
        if not problem.is_known:
            closed = bound >= incumbent.value - self.incumbents.tol * abs(
                incumbent.value
            ) - problem.rounding(theta)
            return Solution(problem, lam, theta, name, converged=closed, timed_out=self.timed_out)
        return Solution(
            problem, lam, theta, name, max(bound, problem.floor), timed_out=self.timed_out
        )

    def _triangular(self) -> Search:
        with paused():
            from lossreg.solvers.subsets.triangular import TriangularSearch, relaxation

        squares = relaxation(self.candidates)
        self.squares = squares if self.candidates.problem.region.is_everywhere else None
        return TriangularSearch(self.incumbents, squares, self._settle, self.refitter.clock)

    def _settle(self, incumbent: Incumbent) -> None:
        if self.squares is not None:
            self.incumbents.offer(incumbent)
        elif self.clock.expired and self.incumbents.cutoffs[-1] < np.inf:
            self.incumbents.record_bound(len(incumbent.features), incumbent.value)
        else:
            try_subset(
                self.incumbents, self.refitter, incumbent.features, self.incumbents.best[-1].theta
            )
            self.refits += 1

    def _follow(self, search: Search, bar: Any, first_only: bool) -> bool:
        """Run a search to its end. Returns False if it gave way to the general one."""
        incumbents, shown, reported = self.incumbents, 0, time.monotonic()
        # Bounds can prune a vast tree to a few nodes, so a search is tried before it is refused.
        on_trial = not first_only and not incumbents.by_size
        if on_trial and not has_bounds(self.candidates) and is_compiled(self.candidates):
            self._require_hope(incumbents.most)
        while len(self.candidates) and not (first_only and search.has_start) and search.step():
            if self.clock.expired and (incumbents.cutoffs[-1] < np.inf or search.effort > 1):
                self.timed_out = True
                search.abandon()
                break
            if on_trial and search.effort > 1:
                on_trial = False
                self._require_hope(incumbents.most)
            if self.refits > _REFITS and not isinstance(search, GeneralSearch):
                return False
            if time.monotonic() > reported + _SECONDS_PER_REPORT:
                bar.update(search.nodes - shown)
                shown, reported = search.nodes, time.monotonic()
        bar.update(search.nodes - shown)
        return True

    def _require_hope(self, most: int) -> None:
        if not self.clock.is_limited:
            require_hope(self.candidates, most)


def solve(
    problem: CardinalityProblem,
    lam: float,
    tol: float,
    clock: Clock,
    auto: Auto,
    progress: bool | None = None,
) -> Solution:
    incumbents = Incumbents(Candidates.of(problem, lam), False, tol)
    searcher = Searcher(incumbents, auto, clock, progress)
    searcher.run()
    return searcher.solution(problem, -1, NAME)
